//! The life of a claim. No other module changes one.
//!
//! ```text
//! binding -> preparing -> ready -> draining -> cleaning -> unbinding -> (gone)
//!    ^  \________\__________________/^ | \___________________/^
//!    |        cancelled                |     nothing to clean
//!    +---------------------------------+
//!             release withdrawn
//! ```
//!
//! Every step forward rests on an agent's answer to the claim's current generation, or on an
//! administrator's word. What binds together moves together, so the unit of work is a port.

mod down;
mod up;

use laneyard_api::agent::{AgentId, FabricOutcome};
use laneyard_api::rest::Phase;
use laneyard_api::{DeviceId, FabricName, Kind};

use super::cleaning;
use crate::model::records::{Allocation, Claim, FabricPort, HostOrder};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

/// Takes each claim on a port one step. Any change brings the port back for another.
pub(super) fn advance(tx: &mut Transaction, port: &FabricPort) {
    let devices: Vec<DeviceId> = tx.devices_at(port).map(|device| device.id).collect();
    for &device in &devices {
        let Some(allocation) = tx.allocation(device).cloned() else { continue };
        match tx.claim(device).cloned() {
            None => begin(tx, allocation, port),
            Some(claim) if claim.phase == Phase::Unbinding => end(tx, claim),
            Some(claim) if claim.phase == Phase::Cleaning => {}
            Some(claim) if allocation.goal.host() == Some(&claim.host) => up::attach(tx, claim),
            Some(claim)
                if claim.phase != Phase::Draining
                    && tx.is_held_for_sending(&tx.devices[&device]) =>
            {
                up::attach(tx, claim);
            }
            Some(claim) => down::drain(tx, claim),
        }
    }
    let claims = devices.iter().filter_map(|id| tx.claim(*id)).cloned().collect();
    down::leave_together(tx, claims);
}

fn begin(tx: &mut Transaction, allocation: Allocation, port: &FabricPort) {
    let device = allocation.id.device;
    let Some(host) = allocation.goal.host().cloned() else {
        if allocation.composition().is_some() {
            cleaning::discard(tx, device);
        }
        return tx.delete(allocation);
    };
    let in_the_way = |other: &Claim| other.host != host || other.phase >= Phase::Cleaning;
    if tx.devices_at(port).filter_map(|device| tx.claim(device.id)).any(in_the_way) {
        return;
    }
    let (fabric, port) = port.clone();
    // Without an adapter the allocation stays unclaimed, which `progress` takes as a fault.
    let Some(upstream) = tx.adapter(&host, &fabric).map(|adapter| adapter.port.clone()) else {
        return;
    };
    let finds_slot = tx.must_find_slots(&host, &fabric);
    let asks_for_nics =
        |key| tx.compositions[key].shape.spec.devices.iter().any(|it| it.kind == Kind::Nic);
    let mut claim = Claim {
        allocation: allocation.id,
        slot: planner::slot_for(tx, &host, &tx.devices[&device]),
        is_parked: true,
        finds_slot,
        is_forced: false,
        is_for_sources: device.kind == Kind::Nic
            && !allocation.composition().is_none_or(asks_for_nics),
        host,
        fabric,
        port,
        upstream,
        phase: Phase::Binding,
        since: tx.now,
        fabric_generation: tx.new_generation,
        order: None,
        fault: None,
        address: None,
        device_path: None,
    };
    claim.is_parked = up::must_park(tx, &claim);
    enter(tx, Phase::Binding, claim);
}

/// Rule 7: the agent's settled answer says so. What the switch shows does not.
fn is_unbound(model: &Model, claim: &Claim) -> bool {
    model.fabric_answer(claim) == Some(&FabricOutcome::Unbound)
}

fn end(tx: &mut Transaction, claim: Claim) {
    if is_unbound(tx, &claim) {
        record(tx, "claim.released", &claim, format!("{} has left {}", claim.device(), claim.host));
        tx.delete(claim);
    }
}

/// Lets a claim that is leaving go on without its host's word, if it cannot have that.
pub(super) fn force(tx: &mut Transaction, device: DeviceId) {
    let is_leaving = |claim: &&Claim| {
        let goal = tx.allocation(device).and_then(|allocation| allocation.goal.host());
        goal != Some(&claim.host) || claim.phase == Phase::Cleaning
    };
    if let Some(claim) = tx.claim(device).filter(is_leaving).cloned() {
        tx.put(Claim { is_forced: true, ..claim });
    }
}

/// After a restore: drops a claim that cannot be trusted, and leaves its binding as it is.
pub(super) fn disown(tx: &mut Transaction, device: DeviceId) {
    if let Some(claim) = tx.claim(device).cloned() {
        let message =
            format!("the record of {device} on {} is out of date, and dropped", claim.host);
        record(tx, "claim.dropped", &claim, message);
        tx.delete(claim);
    }
}

/// After a restore: gives a fabric's claims generations that no agent can have answered.
pub(super) fn renumber(tx: &mut Transaction, fabric: &FabricName) {
    let agent = AgentId::Fabric(fabric.clone());
    for claim in tx.claims_at(&agent).cloned().collect::<Vec<_>>() {
        let generation = tx.new_generation;
        let order = claim.order.map(|order| HostOrder { generation, ..order });
        tx.put(Claim { fabric_generation: generation, order, ..claim });
    }
}

fn enter(tx: &mut Transaction, phase: Phase, claim: Claim) {
    let message = format!("{} on {} is {phase}", claim.device(), claim.host);
    record(tx, &format!("claim.{phase}"), &claim, message);
    tx.put(Claim { phase, since: tx.now, fault: None, ..claim });
}

fn record(tx: &mut Transaction, kind: &str, claim: &Claim, message: String) {
    let owner = tx.allocations[&claim.allocation].composition().cloned();
    tx.event(kind, Subject::Claim(owner.as_ref(), claim.device(), &claim.host), message);
}

fn is_a_job(model: &Model, claim: &Claim) -> bool {
    model.allocations[&claim.allocation].composition().is_none()
}
