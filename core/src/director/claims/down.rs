//! A claim on its way off its host: hold the fabric still, block users, clean, remove, unbind.

use laneyard_api::agent::{Cleaning, FabricOutcome, HostOutcome, HostWant};
use laneyard_api::rest::Phase;

use super::{enter, is_a_job, is_unbound, record};
use crate::director::{cleaning, withholding};
use crate::model::records::{Claim, HostOrder};
use crate::model::{Model, Transaction};

/// The fabric holds still before the host lets go. Otherwise, on a host without a gate, a bind in
/// flight could land after the host had found nothing to release.
pub(super) fn drain(tx: &mut Transaction, claim: Claim) {
    let generation = tx.new_generation;
    if claim.phase != Phase::Draining {
        return enter(tx, Phase::Draining, Claim { fabric_generation: generation, ..claim });
    }
    let slot = match (want(&claim), tx.fabric_answer(&claim)) {
        _ if !claim.is_forced && tx.may_be_in_a_lost_slot(&claim) => return,
        (None | Some(HostWant::Use), Some(FabricOutcome::Bound(landing))) => {
            claim.slot_at(*landing)
        }
        // A twin may have landed there and been opened in its stead, and must be drained so too.
        (Some(HostWant::Use), Some(FabricOutcome::Unbound)) => {
            claim.slot.filter(|_| tx.twins_of(&claim).any(Claim::is_unfound))
        }
        _ => return,
    };
    if is_a_job(tx, &claim) {
        return;
    }
    if !tx.hosts[&claim.host].is_gated() {
        cleaning::soil(tx, claim.device());
    }
    tx.put(Claim { order: Some(HostOrder { want: HostWant::Drain, generation, slot }), ..claim });
}

fn want(claim: &Claim) -> Option<HostWant> {
    claim.order.map(|order| order.want)
}

/// `claims` are all those of one port. None is cleaned while another's user could call it off.
pub(super) fn leave_together(tx: &mut Transaction, claims: Vec<Claim>) {
    if !claims.iter().all(|claim| matches!(claim.phase, Phase::Draining | Phase::Cleaning)) {
        return;
    }
    if let Some(claim) = claims.iter().find(|claim| has_early_result(tx, claim)) {
        return take_early_result(tx, claim.clone());
    }
    if claims.iter().all(|claim| may_unbind(tx, claim)) {
        return claims.into_iter().for_each(|claim| unbind(tx, claim));
    }
    let is_idle = |claim| is_blocked(tx, claim) || has_left(tx, claim) || is_overruled(tx, claim);
    if !claims.iter().any(|claim| is_blocked(tx, claim)) || !claims.iter().all(is_idle) {
        return;
    }
    let is_due = |claim: &Claim| is_blocked(tx, claim) && cleaning::is_due(tx, claim);
    let due: Vec<_> = claims.iter().map(is_due).collect();
    for (claim, is_due) in claims.into_iter().zip(&due) {
        let want = if *is_due { HostWant::Clean } else { HostWant::Release };
        let slot = claim.order.map_or(claim.slot, |order| order.slot);
        let claim =
            Claim { order: Some(HostOrder { want, generation: tx.new_generation, slot }), ..claim };
        if due.contains(&true) { enter(tx, Phase::Cleaning, claim) } else { tx.put(claim) }
    }
}

/// Whether it has no users and can get none. Under a cleaning job the gate has never been opened.
fn is_blocked(model: &Model, claim: &Claim) -> bool {
    match want(claim) {
        None if is_a_job(model, claim) => {
            matches!(model.fabric_answer(claim), Some(FabricOutcome::Bound(_)))
        }
        Some(HostWant::Drain) => model.host_answer(claim) == Some(&HostOutcome::Drained),
        _ => false,
    }
}

/// Rule 6: the host must say so. However long it is silent, it may be using the device.
fn has_left(model: &Model, claim: &Claim) -> bool {
    match want(claim) {
        None => is_unbound(model, claim),
        Some(HostWant::Use) => false,
        Some(_) => matches!(model.host_answer(claim), Some(HostOutcome::Released(_))),
    }
}

/// Force takes only what cannot be had the ordinary way, and never what the host needs to live.
fn is_overruled(model: &Model, claim: &Claim) -> bool {
    let is_hopeless = match model.host_answer(claim) {
        None => model.host_report(&claim.host).is_none() && !model.is_frozen(&claim.fabric),
        Some(HostOutcome::Busy(_) | HostOutcome::Stuck(_) | HostOutcome::Failed(_)) => true,
        Some(_) => false,
    };
    claim.is_forced && is_hopeless && is_told_to_leave(claim)
}

fn is_told_to_leave(claim: &Claim) -> bool {
    want(claim).is_some_and(|want| want != HostWant::Use)
}

fn may_unbind(model: &Model, claim: &Claim) -> bool {
    let host = &model.hosts[&claim.host];
    let can_change_now =
        !host.changes_only_while_off() || claim.is_forced || is_unbound(model, claim);
    (has_left(model, claim) && can_change_now)
        || (host.keep_off && is_told_to_leave(claim))
        || is_overruled(model, claim)
}

fn cleaning_result(model: &Model, claim: &Claim) -> Option<Cleaning> {
    match model.host_answer(claim) {
        Some(HostOutcome::Released(result)) if want(claim) == Some(HostWant::Clean) => {
            result.clone()
        }
        _ => None,
    }
}

/// Whether its host has said what came of cleaning it, and that cannot be left until the unbind.
fn has_early_result(model: &Model, claim: &Claim) -> bool {
    // A host that must be switched off first will not be there to say it again.
    let is_early = claim.finds_slot || model.hosts[&claim.host].changes_only_while_off();
    is_early && cleaning_result(model, claim).is_some()
}

/// A twin that has landed in the slot of a lost binding would have been cleaned in its stead. So
/// where the fabric does not choose slots, it must show afterwards that the binding has held.
fn take_early_result(tx: &mut Transaction, claim: Claim) {
    let (Some(order), generation) = (claim.order, tx.new_generation) else { return };
    let has_held = match tx.fabric_answer(&claim) {
        _ if !claim.finds_slot => true,
        _ if claim.fabric_generation <= order.generation => {
            return tx.put(Claim { fabric_generation: generation, ..claim });
        }
        Some(FabricOutcome::Bound(_)) => true,
        Some(FabricOutcome::Unbound) => false,
        _ => return,
    };
    cleaning::conclude(tx, &claim, cleaning_result(tx, &claim).filter(|_| has_held));
    let order = HostOrder { want: HostWant::Release, generation, ..order };
    tx.put(Claim { order: Some(order), ..claim });
}

fn unbind(tx: &mut Transaction, claim: Claim) {
    if is_overruled(tx, &claim) && !tx.hosts[&claim.host].keep_off {
        let message = format!("took {} from {} by force", claim.device(), claim.host);
        record(tx, "claim.forced", &claim, message);
        // It could hang the host that cleans it too.
        if let Some(HostOutcome::Stuck(what)) = tx.host_answer(&claim) {
            let why = format!("it was taken from {} while waiting for {what}", claim.host);
            withholding::quarantine(tx, claim.device(), why);
        }
    }
    cleaning::conclude(tx, &claim, cleaning_result(tx, &claim));
    enter(
        tx,
        Phase::Unbinding,
        Claim { fabric_generation: tx.new_generation, order: None, ..claim },
    );
}
