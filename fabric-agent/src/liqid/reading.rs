//! A rack in Laneyard's terms, with the serials and firmware that only a reading needs.

use std::collections::BTreeMap;

use laneyard_api::limits::TEXT_BYTES;
use laneyard_api::{ByteSize, Capabilities, Endpoint, PciId, Port, Telemetry};

use super::api::Api;
use super::config::Groups;
use super::rack::{Device, Rack, Seat, first_port_of};
use super::topology::Facing;
use super::wire::{Info, SORTS, Version};
use crate::protocol::{Holder, PortReading, Reading, Role, UNIDENTIFIED, endpoint};

/// What is kept from Laneyard without being on a host is shown as bound to one of these, with the
/// Director's id as its port number, which makes it foreign.
const GROUP: &str = "liqid-group";
const MACHINE: &str = "liqid-machine";

pub(super) async fn read(api: &Api, ours: &Groups, serials: bool) -> Result<Reading, String> {
    let rack = Rack::read(api).await?;
    let infos = read_infos(api, &rack, serials).await?;
    let versions = api.list_if_offered::<Version>("version").await?.unwrap_or_default();
    let versions =
        versions.into_iter().filter_map(|it| Some([it.component?, it.version?].join(" ")));
    let firmware = versions.reduce(|all, next| format!("{all}, {next}"));

    let is_attached = |name: &str| matches!(rack.seat(name), Seat::Machine(_));
    let mut unplaced = rack.devices.iter().filter(|it| !rack.topology.occupants.contains_key(it.0));
    // Leaving it out would say that its host no longer has it.
    if let Some((name, _)) = unplaced.find(|(name, it)| !it.sort.is_host() && is_attached(name)) {
        return Err(format!(
            "{name:.32?} is in a machine, but the topology does not show its port"
        ));
    }

    let names: BTreeMap<_, _> = rack.topology.occupants.iter().map(|(a, b)| (b, a)).collect();
    let ports = rack.topology.ports.iter().map(|(port, (facing, link))| {
        let name = names.get(port).map(|it| it.as_str());
        let info = name.and_then(|name| infos.get(name));
        let role = match facing {
            Facing::Host if name.and_then(first_port_of).is_none() => {
                Role::Host { places: Vec::new() }
            }
            // A host's second port is listed only for the state of its link.
            Facing::Host | Facing::Fabric => Role::Fabric { peer: None },
            Facing::Device => Role::Device {
                endpoints: Vec::from_iter(
                    name.and_then(|it| described(rack.devices.get(it)?, info)),
                ),
                holder: name.map_or(Holder::Nobody, |name| holder(&rack, ours, name)),
            },
        };
        let telemetry =
            Telemetry { firmware: info.and_then(|it| it.fw_rev.clone()), ..link.clone() };
        let label = name.map(|name| label(&rack, name, info));
        (port.clone(), PortReading { role, label, telemetry })
    });
    let running = Telemetry { firmware, ..Telemetry::default() };
    Ok(Reading {
        capabilities: Capabilities {
            hot_plug: true,
            serials: infos.values().any(|it| it.serial_num.is_some()),
            memory: false,
            sharing: false,
            telemetry: true,
        },
        switches: rack.topology.switches.iter().map(|it| (it.clone(), running.clone())).collect(),
        ports: ports.collect(),
        loans: Vec::new(),
    })
}

/// By name, without the words that stand in for what the Director does not know.
async fn read_infos(
    api: &Api,
    rack: &Rack,
    serials: bool,
) -> Result<BTreeMap<String, Info>, String> {
    let mut infos = Vec::new();
    for sort in SORTS.iter().filter(|sort| rack.devices.values().any(|it| it.sort == *sort)) {
        let path = format!("device/info/{}", sort.info_path);
        infos.extend(api.list_if_offered::<Info>(&path).await?.unwrap_or_default());
    }
    let mut bearers = BTreeMap::new();
    for info in &infos {
        *bearers.entry(info.serial_num.clone()).or_insert(0) += 1;
    }
    let tidied = infos.into_iter().map(|Info { name, serial_num, fw_rev, udesc }| {
        // One that two devices have would identify neither.
        let is_unique = bearers[&serial_num] == 1;
        let serial_num = meant(serial_num).filter(|_| serials && is_unique);
        (name.clone(), Info { name, serial_num, fw_rev: meant(fw_rev), udesc: meant(udesc) })
    });
    Ok(tidied.collect())
}

fn meant(text: Option<String>) -> Option<String> {
    let is_filler = |text: &str| {
        ["n/a", "na", "none", "null", "unknown"].contains(&text.to_lowercase().as_str())
            || text.trim_start_matches("0x").chars().all(|it| matches!(it, '0' | '-'))
    };
    text.filter(|text| !is_filler(text.trim()))
}

fn described(Device { sort, status }: &Device, info: Option<&Info>) -> Option<Endpoint> {
    let (kind, class) = sort.kind?;
    let ids = status.vid.get().filter(|vendor| *vendor != 0).zip(status.did.get());
    let pci_id = ids.map_or(UNIDENTIFIED, |(vendor, device)| PciId { vendor, device });
    let bytes = status.mebibytes.as_u64().and_then(|it| it.checked_mul(1 << 20));
    Some(Endpoint {
        kind: Some(kind),
        serial: info.and_then(|it| it.serial_num.clone()),
        size_bytes: bytes.filter(|it| *it > 0).map(ByteSize),
        ..endpoint(pci_id, class)
    })
}

fn holder(rack: &Rack, ours: &Groups, name: &str) -> Holder {
    let held = |upstream| Holder::Host { upstream, place: None };
    let kept = |by, number| held(Port { switch: crate::name(by), number });
    match rack.seat(name) {
        Seat::Free => Holder::Nobody,
        Seat::Group(id) if ours.contains(&rack.groups[&id].group_name) => Holder::Nobody,
        Seat::Group(id) => kept(GROUP, id),
        Seat::Machine(id) if rack.is_hostless(id) => kept(MACHINE, id),
        Seat::Machine(id) => rack.upstream(id).cloned().map_or(Holder::Unknown, held),
        Seat::Unknown => Holder::Unknown,
    }
}

/// Such as `pcpu0, node-1, machine m1, group research`.
fn label(rack: &Rack, name: &str, info: Option<&Info>) -> String {
    let (machine, group) = match rack.seat(name) {
        Seat::Machine(id) => (Some(&rack.machines[&id]), Some(rack.machines[&id].grp_id)),
        Seat::Group(id) => (None, Some(id)),
        Seat::Free | Seat::Unknown => (None, None),
    };
    let parts = [
        Some(name.to_owned()),
        info.and_then(|it| it.udesc.clone()),
        machine.map(|it| format!("machine {}", it.mach_name)),
        group.map(|id| format!("group {}", rack.groups[&id].group_name)),
    ];
    let label = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    label.chars().filter(|it| !it.is_control()).take(TEXT_BYTES).collect()
}
