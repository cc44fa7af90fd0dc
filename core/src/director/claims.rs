//! The life of a claim. No other module changes one.
//!
//! ```text
//! binding -> preparing -> ready -> draining -> unbinding -> (gone)
//!    ^  \________\__________________/^  |
//!    |        cancelled                 | release withdrawn
//!    +----------------------------------+
//! ```
//!
//! Every step forward rests on an agent's answer to the claim's current generation. What binds
//! together moves together, so the unit of work is a port.

use laneyard_api::DeviceId;
use laneyard_api::agent::{FabricOutcome, HostOutcome, HostWant};
use laneyard_api::rest::Phase;

use super::inventory;
use crate::model::records::{Allocation, Claim, FabricPort, HostOrder};
use crate::model::{Model, Subject, Transaction};

/// Takes each claim on a port one step. Any change brings the port back for another.
pub(super) fn advance(tx: &mut Transaction, port: &FabricPort) {
    let devices: Vec<DeviceId> = tx.devices_at(port).map(|device| device.id).collect();
    for &device in &devices {
        let Some(allocation) = tx.allocation(device).cloned() else { continue };
        match tx.claim(device).cloned() {
            None => begin(tx, allocation, port),
            Some(claim) if claim.phase == Phase::Unbinding => end(tx, &allocation, claim),
            Some(claim) if allocation.goal.host() == Some(&claim.host) => attach(tx, claim),
            Some(claim) => drain(tx, claim),
        }
    }

    let claims: Vec<Claim> = devices.iter().filter_map(|id| tx.claim(*id)).cloned().collect();
    if claims.iter().all(|claim| is_drained(tx, claim)) {
        for claim in claims {
            let fabric_generation = tx.new_generation;
            enter(tx, Phase::Unbinding, Claim { fabric_generation, order: None, ..claim });
        }
    }
}

fn begin(tx: &mut Transaction, allocation: Allocation, port: &FabricPort) {
    let Some(host) = allocation.goal.host().cloned() else {
        return tx.delete(allocation);
    };
    let in_the_way = |other: &Claim| other.host != host || other.phase == Phase::Unbinding;
    if tx.devices_at(port).filter_map(|device| tx.claim(device.id)).any(in_the_way) {
        return;
    }
    let (fabric, port) = port.clone();
    // Without an adapter the allocation stays unclaimed, which `progress` takes as a fault.
    let Some(upstream) = tx.adapter(&host, &fabric).map(|adapter| adapter.port.clone()) else {
        return;
    };
    let claim = Claim {
        allocation: allocation.id,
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
    enter(tx, Phase::Binding, claim);
}

fn attach(tx: &mut Transaction, claim: Claim) {
    let generation = tx.new_generation;
    let order_use = |slot| Some(HostOrder { want: HostWant::Use, generation, slot });
    let fabric = tx.fabric_answer(&claim).cloned();
    match (claim.phase, fabric) {
        (Phase::Draining, _) => {
            // The host hears at once that it is to keep the device after all.
            let order = claim.order.and_then(|order| order_use(order.slot));
            enter(tx, Phase::Binding, Claim { fabric_generation: generation, order, ..claim });
        }
        (Phase::Binding, Some(FabricOutcome::Bound(landing))) => {
            enter(tx, Phase::Preparing, Claim { order: order_use(landing.slot), ..claim });
        }
        (_, Some(FabricOutcome::Failed(why))) => set_fault(tx, claim, Some(why)),
        (Phase::Binding, _) => {}
        // The switch lost the binding, and it has come back under another of the host's ports.
        (_, Some(FabricOutcome::Bound(landing)))
            if claim.order.is_some_and(|order| order.slot != landing.slot) =>
        {
            enter(tx, Phase::Preparing, Claim { order: order_use(landing.slot), ..claim });
        }
        _ => follow_host(tx, claim),
    }
}

fn follow_host(tx: &mut Transaction, claim: Claim) {
    let (device, was_ready) = (claim.device(), claim.phase == Phase::Ready);
    match tx.host_answer(&claim).cloned() {
        Some(HostOutcome::Ready(found)) => {
            inventory::learn_from_host(tx, device, &found);
            let (address, device_path) = (Some(found.address), found.device_path);
            let claim = Claim { address, device_path, ..claim };
            if was_ready { set_fault(tx, claim, None) } else { enter(tx, Phase::Ready, claim) }
        }
        Some(HostOutcome::Stranger { serial }) => {
            if !was_ready {
                inventory::replace_with_stranger(tx, device, &serial);
            }
            set_fault(tx, claim, Some(format!("its slot holds another device, serial {serial}")));
        }
        Some(HostOutcome::Failed(why)) => set_fault(tx, claim, Some(why)),
        Some(HostOutcome::Waiting(what)) if was_ready => {
            set_fault(tx, claim, Some(format!("the host is waiting for {what}")));
        }
        None if was_ready && tx.observed.silent.contains(&claim.host) => {
            set_fault(tx, claim, Some("the host's agent has gone silent".to_owned()));
        }
        _ => {}
    }
}

/// The fabric holds still before the host lets go. Otherwise a bind in flight could land after
/// the host had found nothing to release.
fn drain(tx: &mut Transaction, claim: Claim) {
    let generation = tx.new_generation;
    if claim.phase != Phase::Draining {
        return enter(tx, Phase::Draining, Claim { fabric_generation: generation, ..claim });
    }
    let slot = match (claim.order, tx.fabric_answer(&claim)) {
        (Some(HostOrder { want: HostWant::Release, .. }), _) => return,
        (_, Some(FabricOutcome::Bound(landing))) => landing.slot,
        (Some(_), Some(FabricOutcome::Unbound)) => None,
        _ => return,
    };
    tx.put(Claim { order: Some(HostOrder { want: HostWant::Release, generation, slot }), ..claim });
}

fn is_drained(model: &Model, claim: &Claim) -> bool {
    claim.phase == Phase::Draining
        && match claim.order.map(|order| order.want) {
            Some(HostWant::Release) => model.host_answer(claim) == Some(&HostOutcome::Released),
            Some(HostWant::Use) => false,
            None => model.fabric_answer(claim) == Some(&FabricOutcome::Unbound),
        }
}

/// Rule 7: the agent's settled answer frees a device. What the inventory shows does not.
fn end(tx: &mut Transaction, allocation: &Allocation, claim: Claim) {
    if tx.fabric_answer(&claim) == Some(&FabricOutcome::Unbound) {
        let (device, host) = (claim.device(), &claim.host);
        let about = Subject::Claim(allocation.composition(), device, host);
        tx.event("claim.released", about, format!("{device} has left {host}"));
        tx.delete(claim);
    }
}

fn enter(tx: &mut Transaction, phase: Phase, claim: Claim) {
    let message = format!("{} on {} is {phase}", claim.device(), claim.host);
    record(tx, &format!("claim.{phase}"), &claim, message);
    tx.put(Claim { phase, since: tx.now, fault: None, ..claim });
}

fn set_fault(tx: &mut Transaction, claim: Claim, fault: Option<String>) {
    let name = format!("{} on {}", claim.device(), claim.host);
    if fault.is_some() && claim.phase != Phase::Ready {
        inventory::note_failure(tx, claim.device(), &claim.host);
    }
    match (&claim.fault, &fault) {
        (None, Some(why)) => record(tx, "claim.fault", &claim, format!("{name}: {why}")),
        (Some(_), None) => record(tx, "claim.ready", &claim, format!("{name} is ready again")),
        _ => {}
    }
    tx.put(Claim { fault, ..claim });
}

fn record(tx: &mut Transaction, kind: &str, claim: &Claim, message: String) {
    let owner = tx.allocations[&claim.allocation].composition().clone();
    tx.event(kind, Subject::Claim(&owner, claim.device(), &claim.host), message);
}
