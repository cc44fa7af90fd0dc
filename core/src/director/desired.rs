//! What each agent is told. It is made from stored records alone, so one generation always gives
//! one desired state.

use laneyard_api::agent::{
    AgentId, DeviceItem, DirectorMessage, FabricDesired, FabricEntry, FabricWant, HostDesired,
    HostEntry, HostItem, Stamp,
};
use laneyard_api::rest::Phase;

use crate::model::Model;
use crate::model::records::Claim;

/// Nothing for an agent that is offline or fenced off. `model` must have been stored.
pub fn desired(model: &Model, agent: &AgentId) -> Option<DirectorMessage> {
    model.observed.sessions.get(agent).filter(|session| session.fenced.is_none())?;
    let stamp = Stamp { term: model.terms.get_max()?.1.id, generation: model.generation };
    let claims = model.claims_at(agent);
    Some(match agent {
        AgentId::Fabric(name) => DirectorMessage::Fabric(FabricDesired {
            stamp,
            adopted: model.fabrics.get(name)?.adopted,
            entries: claims.map(|claim| fabric_entry(model, claim)).collect(),
        }),
        AgentId::Host(_) => DirectorMessage::Host(HostDesired {
            stamp,
            entries: claims.filter_map(|claim| host_entry(model, claim)).collect(),
        }),
    })
}

fn fabric_entry(model: &Model, claim: &Claim) -> FabricEntry {
    FabricEntry {
        device: claim.device(),
        generation: claim.fabric_generation,
        want: match claim.phase {
            Phase::Binding | Phase::Preparing | Phase::Ready => FabricWant::Bind,
            Phase::Draining | Phase::Cleaning => FabricWant::Hold,
            Phase::Unbinding => FabricWant::Unbind,
        },
        port: claim.port.clone(),
        upstream: claim.upstream.clone(),
        serial: model.devices[&claim.device()].serial.clone(),
    }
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
            slot: order.slot,
            index: device.place.index,
            bars: device.bars.clone(),
        }),
    })
}
