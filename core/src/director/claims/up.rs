//! A claim on its way to `ready`, and what may befall it there.

use laneyard_api::agent::{Attachment, FabricOutcome, HostOutcome, HostWant};
use laneyard_api::rest::Phase;

use super::{enter, is_a_job, record};
use crate::director::{cleaning, health, inventory, withholding};
use crate::model::records::{Allocation, Claim, Goal, HostOrder};
use crate::model::{Model, Transaction};

/// A binding that has been lost is not made again behind the director's back either.
pub(super) fn must_park(model: &Model, claim: &Claim) -> bool {
    let (host, is_binding) = (&model.hosts[&claim.host], claim.phase == Phase::Binding);
    (host.changes_only_while_off() && !(host.keep_off && is_binding))
        || (claim.finds_slot && !is_binding)
        || model.ahead_of(claim).is_some()
}

pub(super) fn attach(tx: &mut Transaction, claim: Claim) {
    if tx.hosts[&claim.host].keep_off {
        tx.hosts_to_review.insert(claim.host.clone());
    }
    let (generation, is_agentless) = (tx.new_generation, tx.hosts[&claim.host].agentless);
    if claim.phase == Phase::Draining {
        // The host hears at once that it is to keep the device after all.
        let order = claim.order.map(|order| HostOrder { want: HostWant::Use, generation, ..order });
        if order.is_some() {
            cleaning::soil(tx, claim.device());
        }
        let claim = Claim { fabric_generation: generation, order, is_forced: false, ..claim };
        return enter(tx, Phase::Binding, claim);
    }
    if claim.is_parked != must_park(tx, &claim) {
        return tx.put(Claim {
            is_parked: !claim.is_parked,
            fabric_generation: generation,
            ..claim
        });
    }
    // It could land in the slot of a twin whose binding is lost, and be opened in its stead.
    if claim.finds_slot && !claim.is_parked {
        cleaning::soil(tx, claim.device());
    }
    let is_told_right = claim.order.is_some() != is_agentless;
    match (claim.phase, tx.fabric_answer(&claim).cloned()) {
        (_, Some(FabricOutcome::Failed(why))) => set_fault(tx, claim, Some(why)),
        _ if !tx.devices[&claim.device()].present && !is_a_job(tx, &claim) => {
            set_fault(tx, claim, Some("it has left its slot".to_owned()));
        }
        // Unless it is new, the switch lost the binding and it has come back under another port.
        (phase, Some(FabricOutcome::Bound(landing)))
            if phase == Phase::Binding
                || claim.slot != claim.slot_at(landing)
                || !is_told_right =>
        {
            open(tx, Claim { slot: claim.slot_at(landing), ..claim });
        }
        // Next time it may land elsewhere.
        (Phase::Binding, Some(FabricOutcome::Unbound)) if claim.finds_slot => {
            tx.put(Claim { slot: None, order: None, ..claim });
        }
        (Phase::Binding, _) => {}
        (_, Some(FabricOutcome::Unbound)) => {
            let slot = claim.slot.filter(|_| !claim.finds_slot);
            enter(tx, Phase::Binding, Claim { slot, order: None, ..claim })
        }
        _ if claim.order.is_none() => set_fault(tx, claim, None),
        _ => follow_host(tx, claim),
    }
}

/// The switch has bound it.
fn open(tx: &mut Transaction, claim: Claim) {
    if is_a_job(tx, &claim) {
        return end_job(tx, claim);
    }
    cleaning::soil(tx, claim.device());
    if tx.hosts[&claim.host].agentless {
        return enter(tx, Phase::Ready, Claim { order: None, ..claim });
    }
    let order = HostOrder { want: HostWant::Use, generation: tx.new_generation, slot: claim.slot };
    enter(tx, Phase::Preparing, Claim { order: Some(order), ..claim });
}

/// A cleaning job is a claim that leaves as soon as it has arrived, or has failed to.
fn end_job(tx: &mut Transaction, claim: Claim) {
    let on_port = tx.devices_at(&claim.fabric_port()).filter_map(|device| tx.allocation(device.id));
    for job in on_port.cloned().collect::<Vec<_>>() {
        tx.put(Allocation { goal: Goal::Release, ..job });
    }
    tx.put(claim);
}

fn follow_host(tx: &mut Transaction, claim: Claim) {
    let (device, was_ready) = (claim.device(), claim.phase == Phase::Ready);
    let fault = match tx.host_answer(&claim).cloned() {
        // The host must know its slot for good before a device like it may follow.
        Some(HostOutcome::Ready(Attachment { slot: slot @ Some(_), .. })) if claim.is_unfound() => {
            let order = HostOrder { want: HostWant::Use, generation: tx.new_generation, slot };
            return tx.put(Claim { slot, order: Some(order), ..claim });
        }
        Some(HostOutcome::Ready(found)) => {
            cleaning::soil(tx, device);
            inventory::learn_from_host(tx, device, &found);
            let (address, device_path) = (Some(found.address), found.device_path);
            let claim = Claim { address, device_path, ..claim };
            return if was_ready {
                set_fault(tx, claim, None)
            } else {
                enter(tx, Phase::Ready, claim)
            };
        }
        Some(HostOutcome::Stranger { serial, uuid }) => {
            inventory::meet_stranger(tx, &claim, serial, uuid)
        }
        Some(HostOutcome::NoRoom { why, bars }) => {
            inventory::learn_bars(tx, device, &bars);
            format!(
                "{why}. The host is at fault, not the device: reserve more in its firmware setup, \
                 or with the kernel option `pci=realloc,hpmmioprefsize=`"
            )
        }
        Some(HostOutcome::Broken(why)) => {
            // Once only, so that an administrator's admission stands while the fault does.
            if claim.fault.as_ref() != Some(&why) {
                withholding::quarantine(tx, device, format!("on {}, {why}", claim.host));
            }
            why
        }
        Some(HostOutcome::Failed(why)) if was_ready => why,
        Some(HostOutcome::Failed(why)) => health::miscabling(tx, &claim).unwrap_or(why),
        Some(HostOutcome::Waiting(what) | HostOutcome::Stuck(what)) if was_ready => {
            format!("the host is waiting for {what}")
        }
        Some(HostOutcome::Stuck(what)) => format!("the host is waiting for {what}"),
        None if was_ready && tx.observed.silent.contains(&claim.host) => {
            "the host's agent has gone silent".to_owned()
        }
        _ => return,
    };
    set_fault(tx, claim, Some(fault));
}

fn set_fault(tx: &mut Transaction, claim: Claim, fault: Option<String>) {
    let name = format!("{} on {}", claim.device(), claim.host);
    match (&claim.fault, &fault) {
        (None, Some(why)) => record(tx, "claim.fault", &claim, format!("{name}: {why}")),
        (Some(_), None) => record(tx, "claim.ready", &claim, format!("{name} is ready again")),
        _ => {}
    }
    match fault {
        Some(why) if is_a_job(tx, &claim) => {
            cleaning::note_attempt(tx, &claim, why);
            end_job(tx, claim);
        }
        fault => {
            if fault.is_some() && claim.phase != Phase::Ready {
                tx.change_device(claim.device(), |it| it.failed_on = Some(claim.host.clone()));
            }
            tx.put(Claim { fault, ..claim });
        }
    }
}
