//! What each agent is told. It is made from stored records alone, so one generation always gives
//! one desired state.

use laneyard_api::agent::{
    AgentId, DeviceItem, DirectorMessage, FabricDesired, FabricEntry, FabricWant, HostDesired,
    HostEntry, HostItem, HostWant, MountItem, PowerEntry, PowerWant, Stamp,
};
use laneyard_api::rest::Phase;
use laneyard_api::{FabricName, HostName};

use super::memory::orders;
use crate::model::Model;
use crate::model::records::{Bank, Claim, Mount, PowerStage};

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
            DirectorMessage::Host(HostDesired { stamp, entries })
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
            bars: device.bars.clone(),
        }),
    })
}

fn mount_entry(model: &Model, mount: &Mount) -> Option<HostEntry> {
    let array = model.array(mount);
    let claims = array.drives.iter().filter_map(|id| model.claim(*id));
    let entries = claims.filter(|it| it.host == mount.host).filter_map(|it| host_entry(model, it));
    let drives = entries.filter_map(|entry| match entry.item {
        HostItem::Device(item) => Some(item),
        HostItem::Mount(_) | HostItem::Memory(_) => None,
    });
    Some(HostEntry {
        id: mount.id.into(),
        generation: mount.generation,
        want: super::mounts::want(mount)?,
        needs: array.drives.iter().map(|id| (*id).into()).collect(),
        item: HostItem::Mount(MountItem {
            point: mount.point.clone(),
            drives: drives.collect(),
            format: array.format,
            may_make: !array.is_made,
            read_only: mount.request.read_only,
            owner: mount.request.owner,
            cufile: mount.cufile.clone(),
            verify: mount.trial.clone(),
        }),
    })
}
