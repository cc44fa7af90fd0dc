//! What a host's BMC is used for: to restart a host that changes only while off, when a request
//! allows that, and to prove that a silent host is off, so that its devices can leave.
//!
//! ```text
//! (none) -> stopping -> stopped -> starting -> (none)        (none) <-> watching
//! ```
//!
//! The BMC's word stands in for an administrator's `keep_off`. It counts only for the job's current
//! generation, and only while the host's agent is away, which also catches a BMC that is another
//! host's.

use laneyard_api::agent::{AgentId, PowerOutcome};
use laneyard_api::rest::Phase;
use laneyard_api::{Code, CompositionId, FabricName, HostName, Problem};

use super::hosts::announce;
use crate::model::records::{
    Aim, Claim, Composition, CompositionKey, Host, PowerJob, PowerStage, Stage,
};
use crate::model::{Model, Transaction};

/// The leave lasts for the change that is under way, and no later one.
pub(super) fn allow_restart(tx: &mut Transaction, key: &CompositionKey, id: &CompositionId) {
    let is_it = |it: &&Composition| it.id == *id && it.stage != Stage::Settled;
    let Some(composition) = tx.composition(key).ok().filter(is_it).cloned() else { return };
    let claims = tx.allocations_of(key).filter_map(|allocation| tx.claim(allocation.id.device));
    let hosts: Vec<_> = claims.map(|claim| claim.host.clone()).collect();
    tx.hosts_to_review.extend(hosts);
    tx.put(Composition { may_restart: true, ..composition });
}

/// Takes a host's job one step. Any change brings the host back for another.
pub(super) fn review(tx: &mut Transaction, name: &HostName) {
    if tx.hosts[name].power.is_none() && tx.bmc_of(name).is_none() {
        return;
    }
    let host = Host::clone(&tx.hosts[name]);
    let is_away = tx.session(&AgentId::Host(name.clone())).is_none();
    let is_off = is_away && tx.power_answer(&host) == Some(&PowerOutcome::Off);
    let Some(job) = host.power.clone() else {
        if let Some(fabric) = tx.bmc_of(name).cloned() {
            begin(tx, host, fabric);
        }
        return;
    };
    if tx.is_frozen(&job.fabric) {
        return;
    }
    match job.stage {
        _ if tx.bmc_of(name) != Some(&job.fabric) => end(tx, host),
        PowerStage::Watching if !is_away || !holds_anything(tx, name) => end(tx, host),
        PowerStage::Watching if is_restart_due(tx, &host) => begin(tx, host, job.fabric),
        PowerStage::Watching if is_off && !host.keep_off && is_giving_back(tx, &host) => {
            hold_off(tx, host);
        }
        PowerStage::Stopping if is_off => {
            hold_off(tx, Host { power: Some(at(tx, PowerStage::Stopped, job)), ..host });
        }
        PowerStage::Stopping if !tx.claims_on(name).any(|it| still_wants_restart(tx, it)) => {
            let message = format!("{name} need not restart after all; start it if it shuts down");
            announce(tx, "host.restart_dropped", name, message);
            tx.put(Host { power: Some(at(tx, PowerStage::Starting, job)), ..host });
        }
        PowerStage::Stopped if host.keep_off => {}
        PowerStage::Stopped if job.was_off && !tx.claims_on(name).any(is_arriving) => end(tx, host),
        PowerStage::Stopped => {
            announce(tx, "host.starting", name, format!("asking the BMC of {name} to start it"));
            tx.put(Host { power: Some(at(tx, PowerStage::Starting, job)), ..host });
        }
        PowerStage::Starting if tx.power_answer(&host) == Some(&PowerOutcome::On) => end(tx, host),
        PowerStage::Watching | PowerStage::Stopping | PowerStage::Starting => {}
    }
}

fn is_arriving(claim: &Claim) -> bool {
    matches!(claim.phase, Phase::Binding | Phase::Preparing)
}

fn at(tx: &Transaction, stage: PowerStage, job: PowerJob) -> PowerJob {
    PowerJob { stage, generation: tx.new_generation, ..job }
}

fn begin(tx: &mut Transaction, host: Host, fabric: FabricName) {
    let name = &host.name;
    let stage = if is_restart_due(tx, &host) {
        let message = format!("asking {name} to shut down, so that its devices can change");
        announce(tx, "host.stopping", name, message);
        PowerStage::Stopping
    } else if is_unheard(tx, &host) && holds_anything(tx, name) {
        PowerStage::Watching
    } else {
        return;
    };
    let was_off = tx.power_answer(&host) == Some(&PowerOutcome::Off);
    let job = PowerJob { fabric, stage, generation: tx.new_generation, was_off };
    tx.put(Host { power: Some(job), ..host });
}

fn end(tx: &mut Transaction, host: Host) {
    tx.put(Host { power: None, ..host });
}

fn hold_off(tx: &mut Transaction, host: Host) {
    let message = format!("the BMC of {} says that it is off", host.name);
    announce(tx, "host.off", &host.name, message);
    tx.put(Host { keep_off: true, ..host });
}

fn holds_anything(model: &Model, name: &HostName) -> bool {
    model.load_of(name).next().is_some() || model.banks_on(name).next().is_some()
}

/// Whether no word is to be expected from it.
fn is_unheard(model: &Model, host: &Host) -> bool {
    let is_away = model.session(&AgentId::Host(host.name.clone())).is_none();
    is_away && (host.agentless || model.observed.silent.contains(&host.name))
}

/// Whether something waits only for its word. One that changes only while off is left to the
/// person who switched it off, since nothing would tell them to keep it so.
fn is_giving_back(model: &Model, host: &Host) -> bool {
    let is_leaving = |phase| matches!(phase, Phase::Draining | Phase::Cleaning);
    let mut banks = model.banks_on(&host.name).filter(|bank| bank.aim == Aim::Release);
    !host.changes_only_while_off()
        && (model.claims_on(&host.name).any(|it| is_leaving(it.phase) && it.order.is_some())
            || banks.any(|it| is_leaving(it.phase) && it.order.is_some()))
}

fn asks_for_restart(model: &Model, claim: &Claim) -> bool {
    model.needs_power_off(claim) && model.may_restart_for(claim)
}

/// This must not rest on the host's answers, which the shutdown itself takes away.
fn still_wants_restart(model: &Model, claim: &Claim) -> bool {
    matches!(claim.phase, Phase::Binding | Phase::Draining | Phase::Cleaning)
        && model.may_restart_for(claim)
}

/// It waits for the host to finish with whatever else is leaving, such as an erase, and to be known
/// to be on or off.
fn is_restart_due(model: &Model, host: &Host) -> bool {
    let name = &host.name;
    let is_at_work = |claim: &Claim| {
        matches!(claim.phase, Phase::Draining | Phase::Cleaning) && !model.needs_power_off(claim)
    };
    host.changes_only_while_off()
        && !host.keep_off
        && model.claims_on(name).any(|claim| asks_for_restart(model, claim))
        && !model.claims_on(name).any(is_at_work)
        && (model.host_report(name).is_some() || model.power_answer(host).is_some())
        && model.tenants_on(name).len() == 1
}

/// Its agent has connected, so nothing that the BMC has said before counts.
pub(super) fn after_life(tx: &Transaction, job: Option<PowerJob>) -> Option<PowerJob> {
    job.filter(|it| it.stage == PowerStage::Stopping).map(|it| at(tx, PowerStage::Stopping, it))
}

/// An administrator wants the host on, so no request may have it off.
pub(super) fn call_off(tx: &mut Transaction, name: &HostName) {
    let owners = tx.claims_on(name).filter_map(|it| tx.allocations[&it.allocation].composition());
    for key in owners.cloned().collect::<Vec<_>>() {
        tx.put(Composition { may_restart: false, ..Composition::clone(&tx.compositions[&key]) });
    }
}

/// After a restore: the lost history may have finished any of this, and put the host to work.
pub(super) fn forget(tx: &mut Transaction, fabric: &FabricName) {
    let adapters = tx.fabrics[fabric].inventory.iter().flat_map(|inventory| &inventory.adapters);
    for name in adapters.map(|adapter| adapter.host.clone()).collect::<Vec<_>>() {
        call_off(tx, &name);
        let host = Host::clone(&tx.hosts[&name]);
        if host.power.as_ref().is_some_and(|job| job.fabric == *fabric) {
            tx.put(Host { power: None, keep_off: false, ..host });
        }
    }
}

/// Refuses an administrator's word that a host is off, if its BMC says otherwise. With `needs_proof`
/// it is refused too if the BMC says nothing.
pub(super) fn check_off(model: &Model, host: &Host, needs_proof: bool) -> Result<(), Problem> {
    let name = &host.name;
    let why = match model.power_answer(host) {
        _ if host.is_restarting() => format!("{name} is being restarted through its BMC"),
        Some(PowerOutcome::Off) => return Ok(()),
        Some(PowerOutcome::On) => format!("the BMC of {name} says that it is on; switch it off"),
        _ if !needs_proof || model.bmc_of(name).is_none() || !holds_anything(model, name) => {
            return Ok(());
        }
        Some(PowerOutcome::Unknown(why)) => {
            format!("the BMC of {name} does not say that it is off: {why}")
        }
        None => format!(
            "the BMC of {name} has not said that it is off; it is asked once the host has been \
             silent for 30 seconds"
        ),
    };
    let or = if needs_proof { ". `laneyard decompose --force` needs no proof" } else { "" };
    Err(Code::Conflict.because(why + or))
}
