//! The paths from a composition's GPUs, judged from its host's last survey and the fabric's cabling.
//!
//! Nothing here is stored, so every change and every boot is judged afresh. The same code serves a
//! plan: a device that has not arrived is put into the host's tree where it will land.

mod fabric;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use laneyard_api::agent::{Cufile, EntryId, HostOutcome};
use laneyard_api::machine::{Fact, Function, Layer, Machine, MountFacts, PortRole, Upstream};
use laneyard_api::{
    Address, DeviceId, Filesystem, FindingCode, Gds, HostName, Judgement, Kind, MountPoint, Open,
    PathClass, Severity, SourceKind, SourceTransport, Verdict,
};
use laneyard_topology::{self as topology, Product};

pub(crate) use self::fabric::{mount_ceiling, switches};
use crate::model::Model;
use crate::model::records::{Array, CompositionKey, Device, Goal, Mount};
use crate::planner;

/// No machine has this PCI domain, so it can hold the devices that are only planned.
const PLANNED: u32 = 0xfff_ffff;

/// One host, with some devices in place.
pub(crate) struct Scene<'a> {
    model: &'a Model,
    host: &'a HostName,
    /// None while its agent is away, or if it has none.
    machine: Option<Machine>,
    addresses: BTreeMap<DeviceId, Address>,
}

/// The cufile.json for a composition's mounts on a machine. The host writes what the director
/// judges by, because both call this.
pub fn cufile_json(machine: &Machine, cufile: &Cufile) -> String {
    let drive = Address { domain: PLANNED, bus: 0, device: 0, function: 0 };
    let widths = 1..=1 + usize::from(cufile.has_array);
    let local = widths.map(|it| MountFacts::planned("", "xfs", &vec![drive; it]));
    let remote =
        cufile.has_source.then(|| sources::planned("", SourceKind::Nfs, SourceTransport::Rdma));
    let mounts: Vec<_> = local.chain(remote).collect();
    topology::cufile_json(machine, &mounts, cufile.allow_compat)
}

/// Where a device is on its host, while the host says that it is ready.
pub(crate) fn address(model: &Model, id: DeviceId) -> Option<Address> {
    match model.host_answer(model.claim(id)?)? {
        HostOutcome::Ready(found) => found.address.parse().ok(),
        _ => None,
    }
}

/// Whether the host's last survey shows an entry as it is now.
pub(crate) fn is_surveyed(model: &Model, host: &HostName, entry: EntryId) -> bool {
    model.host_report(host).is_some_and(|report| report.surveyed.contains(&entry))
}

/// The devices that a composition has on a host, or is to have, which paths can end at.
pub(crate) fn ends<'a>(model: &'a Model, key: &CompositionKey, host: &HostName) -> Vec<&'a Device> {
    let is_staying = |device: &&Device| {
        model.allocation(device.id).is_some_and(|it| {
            let is_here =
                matches!(&it.goal, Goal::Keep(to) | Goal::Add { host: to, .. } if to == host);
            is_here && it.composition() == Some(key)
        })
    };
    let all = model.load_of(host).filter(is_staying).map(|device| (device.id, device));
    all.collect::<BTreeMap<_, _>>().into_values().collect()
}

pub(crate) fn gpus_beside<'a>(
    model: &'a Model,
    mount: &Mount,
) -> impl Iterator<Item = DeviceId> + use<'a> {
    let ids = ends(model, &mount.owner, &mount.host).into_iter().map(|device| device.id);
    ids.filter(|id| id.kind == Kind::Gpu)
}

/// Why some GPU has no direct path to a mount that requires one. What is unknown is not direct.
pub(crate) fn shortcoming(model: &Model, mount: &Mount, gpus: &[DeviceId]) -> Option<String> {
    if mount.request.gds != Gds::Require || gpus.is_empty() {
        return None;
    }
    let devices = ends(model, &mount.owner, &mount.host);
    let scene = Scene::new(model, &mount.host, &devices, mount.cufile.as_ref());
    gpus.iter().find_map(|gpu| {
        let judgement = scene.to_mount(*gpu, mount);
        let is_direct =
            [Verdict::Ready, Verdict::Degraded].map(Open::from).contains(&judgement.verdict);
        (!is_direct).then(|| obstacle(*gpu, &mount.point, &judgement))
    })
}

/// The same for the GPUs that a composition has for good. Nothing while that cannot be told.
pub(crate) fn detour(model: &Model, mount: &Mount) -> Option<Option<String>> {
    if mount.request.gds != Gds::Require {
        return Some(None);
    }
    let is_kept = |id: &DeviceId| model.allocation(*id).is_some_and(|it| !it.goal.is_addition());
    let (seen, unseen): (Vec<_>, Vec<_>) = (gpus_beside(model, mount).filter(is_kept))
        .partition(|id| is_surveyed(model, &mount.host, (*id).into()));
    if !is_surveyed(model, &mount.host, mount.id.into()) {
        return None;
    }
    shortcoming(model, mount, &seen).map(Some).or(unseen.is_empty().then_some(None))
}

/// What is in the way of a path that is not direct, with the fix for each thing.
pub(crate) fn obstacle(gpu: DeviceId, point: &MountPoint, judgement: &Judgement) -> String {
    let is_blocked = judgement.verdict.is(Verdict::CompatOnly);
    let (severity, how) = match is_blocked {
        true => (Severity::Problem, "has no direct path"),
        false => (Severity::Unknown, "is not known to have a direct path"),
    };
    let findings = judgement.findings.iter().filter(|it| it.severity.is(severity)).map(|it| {
        let reboot = if it.needs_reboot { ", which needs a reboot" } else { "" };
        format!("{} (to fix it: {}{reboot})", it.detail, it.fix)
    });
    format!("{gpu} {how} to {point}: {}", findings.collect::<Vec<_>>().join("; "))
}

impl<'a> Scene<'a> {
    pub(crate) fn new(
        model: &'a Model,
        host: &'a HostName,
        devices: &[&Device],
        cufile: Option<&Cufile>,
    ) -> Self {
        let mut scene = Self { model, host, machine: None, addresses: BTreeMap::new() };
        let Some(mut machine) = model.survey(host) else { return scene };
        let (present, planned): (Vec<&Device>, Vec<_>) =
            devices.iter().partition(|device| !scene.is_planned(device.id));
        scene
            .addresses
            .extend(present.iter().filter_map(|it| Some((it.id, address(model, it.id)?))));
        let ports = planner::landings(model, host, &planned);
        for (device, number) in planned.into_iter().zip(0_u16..) {
            let [function, bus] = number.to_be_bytes();
            let address = Address { domain: PLANNED, bus, device: 0, function };
            let port = ports.get(&device.id).filter(|port| machine.functions.contains_key(port));
            machine.functions.insert(address, arrival(device, port));
            scene.addresses.insert(device.id, address);
            // It is taken to get an address, as it is taken to get its driver.
            machine
                .rdma_addresses
                .extend((device.id.kind == Kind::Nic).then_some(IpAddr::from([0; 4])));
        }
        if let Some(cufile) = cufile {
            let text = cufile_json(&machine, cufile);
            machine.cufile = Fact::Present(topology::read_cufile_json(text.as_bytes()));
        }
        Self { machine: Some(machine), ..scene }
    }

    pub(crate) fn is_planned(&self, id: DeviceId) -> bool {
        let is_here = self.model.claim(id).is_some_and(|claim| claim.host == *self.host);
        !(is_here
            && is_surveyed(self.model, self.host, id.into())
            && address(self.model, id).is_some())
    }

    /// What the host has read of a mount, if it has.
    pub(crate) fn facts_of(&self, mount: &Mount) -> Option<&MountFacts> {
        let mounts = &self.machine.as_ref()?.mounts;
        let found = mounts.iter().rfind(|facts| facts.mount_point == mount.point.as_str());
        found.filter(|_| is_surveyed(self.model, self.host, mount.id.into()))
    }

    pub(crate) fn to_mount(&self, gpu: DeviceId, mount: &Mount) -> Judgement {
        match self.model.source_under(mount) {
            Some(source) => self.to_source(gpu, &mount.point, &source.spec, Some(mount)),
            None => self.to_drives(gpu, &mount.point, self.model.array(mount), Some(mount)),
        }
    }

    pub(crate) fn to_drives(
        &self,
        gpu: DeviceId,
        point: &MountPoint,
        array: &Array,
        mount: Option<&Mount>,
    ) -> Judgement {
        self.judge(gpu, &array.drives, |machine, gpu, drives| {
            if let Some(facts) = mount.and_then(|mount| self.facts_of(mount)) {
                return topology::judge_mount(machine, gpu, facts);
            }
            let filesystem = array.format.map_or(Filesystem::Xfs, |format| format.filesystem);
            let mut facts = MountFacts::planned(point.as_str(), filesystem.as_str(), drives);
            if let Some(raid) = array.format.and_then(|format| format.raid) {
                facts.layers = vec![Layer::Raid(raid.to_string())];
            }
            topology::judge_mount(machine, gpu, &facts)
        })
    }

    /// To a NIC or another GPU.
    pub(crate) fn to_device(&self, gpu: DeviceId, other: DeviceId) -> Judgement {
        let judge =
            if other.kind == Kind::Gpu { topology::judge_peer } else { topology::judge_nic };
        self.judge(gpu, &[other], |machine, gpu, others| judge(machine, gpu, others[0]))
    }

    /// A host sees the tree that its fabric shows it, which may hide switches and cables.
    fn judge(
        &self,
        gpu: DeviceId,
        others: &[DeviceId],
        on_host: impl FnOnce(&Machine, Address, &[Address]) -> Judgement,
    ) -> Judgement {
        let ends = [gpu].into_iter().chain(others.iter().copied());
        let addresses = ends.map(|id| self.addresses.get(&id).copied());
        let (mut judgement, mut through_host) = (unsurveyed(self.host), BTreeSet::new());
        if let Some((machine, all)) =
            self.machine.as_ref().zip(addresses.collect::<Option<Vec<_>>>())
        {
            judgement = on_host(machine, all[0], &all[1..]);
            let is_indirect = |address| {
                judgement.verdict.is(Verdict::CompatOnly)
                    || topology::crosses_host_bridge(machine, all[0], address) == Some(true)
            };
            through_host.extend(
                others.iter().zip(&all[1..]).filter(|it| is_indirect(*it.1)).map(|it| *it.0),
            );
        }
        let classes = others.iter().map(|other| fabric::class(self.model, gpu, *other));
        let in_fabric = classes.max().unwrap_or(PathClass::Unknown);
        let known = PathClass::ALL.iter().filter(|it| judgement.class.is(**it)).chain([&in_fabric]);
        let class = known.filter(|it| **it != PathClass::Unknown).max();
        judgement.class = class.copied().unwrap_or(PathClass::Unknown).into();
        if let Some(ceiling) = &mut judgement.estimated_ceiling {
            let ends = self.addresses.iter().filter(|(_, it)| Some(**it) == ceiling.address);
            ceiling.ports = ends.map(|(id, _)| self.model.devices[id].place.port.clone()).collect();
        }
        let ceilings = fabric::path_ceiling(self.model, self.host, gpu, others, &through_host);
        // Of two that are as narrow, the first is named, and a cable is the one that others share.
        let ceilings = ceilings.chain(judgement.estimated_ceiling.take());
        judgement.estimated_ceiling = ceilings.min_by_key(|it| it.bytes_per_second);
        self.doubt_the_faulty([gpu].iter().chain(others), &mut judgement);
        self.name_the_planned(judgement)
    }

    /// A device with a fault is in no survey, and must not pass for one that is yet to arrive.
    fn doubt_the_faulty<'b>(
        &self,
        ends: impl Iterator<Item = &'b DeviceId>,
        judgement: &mut Judgement,
    ) {
        let claims = ends.filter_map(|id| self.model.claim(*id)).filter(|it| it.host == *self.host);
        let mut faults = claims.filter_map(|claim| Some((claim.device(), claim.fault.as_ref()?)));
        if let Some((id, why)) =
            faults.next().filter(|_| !judgement.verdict.is(Verdict::CompatOnly))
        {
            let (detail, fix) = (format!("{id} has a fault: {why}"), "mend or replace it");
            judgement
                .findings
                .insert(0, FindingCode::DeviceFault.found(Severity::Unknown, detail, fix));
            (judgement.verdict, judgement.estimated_ceiling) = (Verdict::Unknown.into(), None);
        }
    }

    fn name_the_planned(&self, mut judgement: Judgement) -> Judgement {
        let planned = self.addresses.iter().filter(|(_, address)| address.domain == PLANNED);
        for (id, address) in planned.filter(|_| !judgement.findings.is_empty()).collect::<Vec<_>>()
        {
            let (address, id) = (address.to_string(), id.to_string());
            for finding in &mut judgement.findings {
                finding.detail = finding.detail.replace(&address, &id);
                finding.source.take_if(|source| source.contains(&address));
            }
        }
        judgement
    }
}

fn arrival(device: &Device, port: Option<&Address>) -> Function {
    Function {
        upstream: port.map_or(Upstream::Unknown, |port| Upstream::Bridge(*port)),
        id: Some(device.pci_id),
        class: Some(Product::unknown(device.id.kind).endpoint(None, Vec::new()).class),
        name: Some(device.model.to_string()),
        role: Some(PortRole::Endpoint),
        bars: Some(device.bars.to_vec()).filter(|bars| !bars.is_empty()),
        is_planned: true,
        ..Function::default()
    }
}

fn unsurveyed(host: &HostName) -> Judgement {
    let detail = format!("{host} has no agent connected, so its settings cannot be read");
    let fix = "start its agent, or run `laneyard doctor` there";
    Judgement {
        class: PathClass::Unknown.into(),
        route: None,
        estimated_ceiling: None,
        verdict: Verdict::Unknown.into(),
        findings: vec![FindingCode::AgentAway.found(Severity::Unknown, detail, fix)],
    }
}
