//! The part of a path that only the fabric knows: its switches, and the links that flows share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use laneyard_api::machine::LinkState;
use laneyard_api::{
    Ceiling, DeviceId, HostName, Inventory, Kind, Link, PathClass, SwitchName, Throughput,
};
use laneyard_topology::{line_rate, rated_read};

use crate::model::Model;

/// A link, and whether it is crossed from its `from` end. Each way has lanes of its own.
type Crossing<'a> = (&'a Link, bool);

/// The fewest links from one switch to another.
fn route<'a>(inventory: &'a Inventory, from: &'a SwitchName, to: &SwitchName) -> Vec<Crossing<'a>> {
    let (mut seen, mut next) = (BTreeSet::from([from]), VecDeque::from([(from, Vec::new())]));
    while let Some((here, so_far)) = next.pop_front() {
        if here == to {
            return so_far;
        }
        for link in &inventory.links {
            let ways = [(&link.from, &link.to, true), (&link.to, &link.from, false)];
            for (near, far, is_forward) in ways {
                if near.switch == *here && seen.insert(&far.switch) {
                    next.push_back((&far.switch, [&so_far[..], &[(link, is_forward)]].concat()));
                }
            }
        }
    }
    Vec::new()
}

/// From one device to another, by way of a host's adapter if one is given.
fn crossings<'a>(
    model: &'a Model,
    ends: [DeviceId; 2],
    by_way_of: Option<&HostName>,
) -> Vec<Crossing<'a>> {
    let [from, to] = ends.map(|id| &model.devices[&id].place);
    let inventory = model.fabrics[&from.fabric].inventory.as_ref();
    let Some(inventory) = inventory.filter(|_| from.fabric == to.fabric) else { return Vec::new() };
    let turn = by_way_of.and_then(|host| model.adapter(host, &from.fabric));
    let turn = turn.map_or(&to.port.switch, |adapter| &adapter.port.switch);
    [route(inventory, &from.port.switch, turn), route(inventory, turn, &to.port.switch)].concat()
}

pub(super) fn class(model: &Model, one: DeviceId, other: DeviceId) -> PathClass {
    let [one, other] = [one, other].map(|id| &model.devices[&id].place);
    match (one.fabric == other.fabric, one.port.switch == other.port.switch) {
        (true, true) => PathClass::Pix,
        (true, false) => PathClass::Pxb,
        (false, _) => PathClass::Unknown,
    }
}

/// The switches between a GPU and some other devices, each once.
pub(crate) fn switches(model: &Model, gpu: DeviceId, others: &[DeviceId]) -> Vec<SwitchName> {
    let mut all = vec![model.devices[&gpu].place.port.switch.clone()];
    for other in others {
        let links = crossings(model, [gpu, *other], None).into_iter();
        let far = links.map(|(link, is_forward)| if is_forward { &link.to } else { &link.from });
        for port in far.chain([&model.devices[other].place.port]) {
            all.extend((!all.contains(&port.switch)).then(|| port.switch.clone()));
        }
    }
    all
}

/// The most that some flows can carry in all, if each carries the same.
fn shared<'a>(flows: impl Iterator<Item = Vec<Crossing<'a>>>) -> Option<Ceiling> {
    let (mut loads, mut count) = (BTreeMap::new(), 0_u64);
    for flow in flows {
        count += 1;
        for (link, is_forward) in flow {
            loads.entry((&link.from, is_forward)).or_insert((link, 0)).1 += 1;
        }
    }
    let limits = loads.into_values().filter_map(|(link, sharers): (&Link, u64)| {
        let (generation, lanes) = (link.generation?, link.lanes?.try_into().ok()?);
        let rate = line_rate(LinkState { generation: Some(generation), lanes: Some(lanes) })?;
        Some(Ceiling {
            bytes_per_second: rate.saturating_mul(count) / sharers,
            narrowest_link: format!("{} to {}, Gen{generation} x{lanes}", link.from, link.to),
            address: None,
            ports: vec![link.from.clone(), link.to.clone()],
        })
    });
    limits.min_by_key(|limit| limit.bytes_per_second)
}

/// A stripe goes at the pace of its slowest drive.
fn of_drives(model: &Model, drives: &[DeviceId]) -> Option<Ceiling> {
    let drives = drives.iter().filter(|id| id.kind == Kind::Nvme);
    let slowest = drives.clone().map(|id| rated_read(model.devices[id].pci_id)).min()?;
    Some(Ceiling {
        bytes_per_second: slowest.0.saturating_mul(drives.clone().count() as u64),
        narrowest_link: format!("the drives, at about {} each", Throughput(slowest.0)),
        address: None,
        ports: drives.map(|id| model.devices[id].place.port.clone()).collect(),
    })
}

/// What limits one GPU as it reads from some devices. Those in `through_host` go up to it and back.
pub(super) fn path_ceiling(
    model: &Model,
    host: &HostName,
    gpu: DeviceId,
    others: &[DeviceId],
    through_host: &BTreeSet<DeviceId>,
) -> impl Iterator<Item = Ceiling> + use<> {
    let flow =
        |id: &DeviceId| crossings(model, [*id, gpu], through_host.contains(id).then_some(host));
    shared(others.iter().map(flow)).into_iter().chain(of_drives(model, others))
}

/// What limits all of these GPUs together, as they read evenly and directly from some drives.
pub(crate) fn mount_ceiling(
    model: &Model,
    gpus: &[DeviceId],
    drives: &[DeviceId],
) -> Option<Ceiling> {
    let pairs = drives.iter().flat_map(|drive| gpus.iter().map(|gpu| [*drive, *gpu]));
    let links = shared(pairs.map(|ends| crossings(model, ends, None)));
    links.into_iter().chain(of_drives(model, drives)).min_by_key(|it| it.bytes_per_second)
}
