//! What each agent is told. It is made from stored records alone, so one generation always gives
//! one desired state.

use laneyard_api::agent::{
    AgentId, DeviceItem, DirectorMessage, FabricDesired, FabricEntry, FabricWant, HostDesired,
    HostEntry, HostItem, HostOrders, HostWant, MountItem, PowerEntry, PowerWant, Stamp,
};
use laneyard_api::rest::Phase;
use laneyard_api::{DeviceId, FabricName, HostName, Kind};

use super::copies;
use super::memory::orders;
use crate::model::Model;
use crate::model::records::{Aim, Allocation, Bank, Claim, Goal, Mount, PowerStage};

/// Nothing for an agent that is offline, fenced off or on a frozen fabric. `model` must have been
/// stored.
pub fn desired(model: &Model, agent: &AgentId) -> Option<DirectorMessage> {
    model.observed.sessions.get(agent).filter(|session| session.fenced.is_none())?;
    let stamp = Stamp { term: model.terms.get_max()?.1.id, generation: model.generation };
    if is_withheld(model, agent) {
        return None;
    }
    let claims = model.claims_at(agent);
    Some(match agent {
        AgentId::Fabric(name) => DirectorMessage::Fabric(FabricDesired {
            stamp,
            adopted: model.fabrics.get(name)?.adopted,
            entries: claims.map(|claim| fabric_entry(model, claim)).collect(),
            memory: orders::for_fabric(model, name),
            power: power_entries(model, name),
        }),
        AgentId::Host(name) => {
            let devices = claims.filter_map(|claim| host_entry(model, claim));
            let mounts = model.mounts_on(name).filter_map(|mount| mount_entry(model, mount));
            let banks = model.banks_on(name).filter_map(|bank| orders::for_host(model, bank));
            let entries = devices.chain(mounts).chain(banks).collect();
            let named = |mount| Mount::sources(mount).filter_map(|key| model.sources.get(&key));
            let sources = model.mounts_on(name).flat_map(named);
            let secrets = sources.filter_map(|it| Some((it.id, it.secret.clone()?))).collect();
            DirectorMessage::Host(HostOrders { desired: HostDesired { stamp, entries }, secrets })
        }
    })
}

/// A host that has lost its ledger cannot tell orders from a restored database, so it is told to
/// erase or format nothing until the fabric agent has shown that the database is not behind.
fn is_withheld(model: &Model, agent: &AgentId) -> bool {
    let is_in_doubt = |claim: &Claim| {
        let mount = || model.mount_over(&model.devices[&claim.device()]);
        !model.observed.vouched.contains(&claim.fabric)
            && (claim.order.is_some_and(|order| order.want == HostWant::Clean)
                || mount().is_some_and(|mount| !model.array(mount).is_made))
    };
    let is_unvouched = |bank: &Bank| {
        !model.observed.vouched.contains(&bank.fabric) && bank.want() == Some(HostWant::Clean)
    };
    match agent {
        AgentId::Fabric(name) => model.is_frozen(name),
        AgentId::Host(name) => {
            is_frozen(model, name)
                || model.claims_at(agent).any(is_in_doubt)
                || model.banks_on(name).any(is_unvouched)
        }
    }
}

/// A host goes on with the fabrics that have been adopted again, unless it has something of one that
/// has not.
fn is_frozen(model: &Model, host: &HostName) -> bool {
    let (adapters, agent) = (model.adapters(host), AgentId::Host(host.clone()));
    let frozen = adapters.iter().filter(|(fabric, _)| model.is_frozen(fabric)).count();
    frozen > 0
        && (frozen == adapters.len()
            || model.claims_at(&agent).any(|claim| model.is_frozen(&claim.fabric))
            || model.banks_on(host).any(|bank| model.is_frozen(&bank.fabric))
            || model.mounts_on(host).any(|mount| model.is_on_frozen_fabric(mount)))
}

fn fabric_entry(model: &Model, claim: &Claim) -> FabricEntry {
    FabricEntry {
        device: claim.device(),
        generation: claim.fabric_generation,
        want: match claim.phase {
            Phase::Binding | Phase::Preparing | Phase::Ready if !claim.is_parked => {
                FabricWant::Bind
            }
            Phase::Unbinding => FabricWant::Unbind,
            _ => FabricWant::Hold,
        },
        port: claim.port.clone(),
        upstream: claim.upstream.clone(),
        slot: claim.slot,
        serial: model.devices[&claim.device()].serial.clone(),
    }
}

fn power_entries(model: &Model, fabric: &FabricName) -> Vec<PowerEntry> {
    let adapters = model.fabrics[fabric].inventory.iter().flat_map(|inventory| &inventory.adapters);
    let entries = adapters.filter(|adapter| adapter.has_bmc).filter_map(|adapter| {
        let job = model.hosts[&adapter.host].power.as_ref().filter(|job| job.fabric == *fabric)?;
        let want = match job.stage {
            PowerStage::Watching | PowerStage::Stopped => PowerWant::Watch,
            PowerStage::Stopping => PowerWant::Off,
            PowerStage::Starting => PowerWant::On,
        };
        Some(PowerEntry { host: adapter.host.clone(), generation: job.generation, want })
    });
    entries.collect()
}

fn host_entry(model: &Model, claim: &Claim) -> Option<HostEntry> {
    let (order, device) = (claim.order?, &model.devices[&claim.device()]);
    Some(HostEntry {
        id: device.id.into(),
        generation: order.generation,
        want: order.want,
        needs: Vec::new(),
        item: HostItem::Device(DeviceItem {
            kind: device.id.kind,
            pci_id: device.pci_id,
            serial: device.serial.clone(),
            uuid: device.uuid.clone(),
            slot: order.slot,
            besides: claim.is_unfound().then(|| model.slots_besides(claim)),
            shares_port: (model.devices_at(&claim.fabric_port()))
                .any(|other| other.id != device.id && model.claim(other.id).is_some()),
            index: device.place.index,
            bars: device.bars.to_vec(),
            is_for_sources: claim.is_for_sources && !is_needed_by_a_source(model, claim),
        }),
    })
}

/// As when it is removed by name, from under a mount that stays.
fn is_needed_by_a_source(model: &Model, claim: &Claim) -> bool {
    let owner = model.allocations[&claim.allocation].composition();
    let mut mounts = model.mounts_on(&claim.host).filter(|it| Some(&it.owner) == owner);
    mounts.any(|it| it.request.source.is_some() && it.aim != Aim::Release)
}

/// The composition's NICs that a source may come through. One that is leaving before it is no
/// longer waited for.
fn nics_under(model: &Model, mount: &Mount) -> Vec<DeviceId> {
    let is_under = |it: &&Allocation| match (&it.goal, mount.aim) {
        (_, Aim::Release) => model.claim(it.id.device).is_some_and(|it| it.host == mount.host),
        (Goal::Add { host, .. } | Goal::Keep(host), _) => *host == mount.host,
        (Goal::Retire(_) | Goal::Release, _) => false,
    };
    let nics = model.allocations_of(&mount.owner).filter(|it| it.id.device.kind == Kind::Nic);
    nics.filter(is_under).map(|it| it.id.device).collect()
}

fn mount_entry(model: &Model, mount: &Mount) -> Option<HostEntry> {
    let array = model.array(mount);
    let claims = array.drives.iter().filter_map(|id| model.claim(*id));
    let entries = claims.filter(|it| it.host == mount.host).filter_map(|it| host_entry(model, it));
    let drives = entries.filter_map(|entry| match entry.item {
        HostItem::Device(item) => Some(item),
        HostItem::Mount(_) | HostItem::Memory(_) => None,
    });
    let source = model.source_under(mount);
    let needs = if source.is_some() { nics_under(model, mount) } else { array.drives.clone() };
    Some(HostEntry {
        id: mount.id.into(),
        generation: mount.generation,
        want: super::mounts::want(mount)?,
        needs: needs.into_iter().map(Into::into).collect(),
        item: HostItem::Mount(Box::new(MountItem {
            point: mount.point.clone(),
            drives: drives.collect(),
            format: array.format,
            may_make: !array.is_made,
            read_only: model.is_read_only(mount),
            owner: mount.request.owner,
            cufile: mount.cufile.clone(),
            verify: mount.trial.clone(),
            source: source.map(|it| it.item()),
            is_forced: mount.is_forced && source.is_some(),
            errands: copies::errands(model, mount),
        })),
    })
}
