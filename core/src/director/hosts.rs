//! What only an administrator can say of a host: what it is for, that it is off, that it is dead.

use std::collections::BTreeSet;

use laneyard_api::agent::AgentId;
use laneyard_api::rest::{HostSettings, Phase};
use laneyard_api::{Code, HostName, Problem, count_of, list};

use super::{claims, compose, memory, power};
use crate::model::records::{Aim, Allocation, Bank, Claim, Goal, Host};
use crate::model::{Subject, Transaction};

pub(super) fn learn_of(tx: &mut Transaction, name: &HostName) {
    if !tx.hosts.contains_key(name) {
        let (cleaning, agentless, keep_off) = Default::default();
        tx.put(Host {
            name: name.clone(),
            facts: None,
            cleaning,
            agentless,
            keep_off,
            maintenance: None,
            has_cold_fabric: false,
            power: None,
        });
    }
}

/// Follows a change to the inventory of a fabric that it is, or was, cabled to.
pub(super) fn notice_cabling(tx: &mut Transaction, name: &HostName) {
    let inventories = tx.adapters(name).into_iter().map(|(it, _)| &tx.fabrics[it].inventory);
    let has_cold_fabric = inventories.flatten().any(|it| !it.capabilities.hot_plug);
    tx.put(Host { has_cold_fabric, ..Host::clone(&tx.hosts[name]) });
    tx.hosts_to_review.insert(name.clone());
}

pub(super) fn announce(tx: &mut Transaction, kind: &str, host: &HostName, message: String) {
    tx.event(kind, Subject::Agent(&AgentId::Host(host.clone())), message);
}

fn refuse_if_alive(tx: &Transaction, name: &HostName, so: &str) -> Result<(), Problem> {
    match tx.session(&AgentId::Host(name.clone())) {
        Some(_) => Err(Code::Conflict.because(format!(
            "the agent of {name} is connected, so {so}. One that has just died is noticed within \
             30 seconds"
        ))),
        None => Ok(()),
    }
}

pub(super) fn configure(
    tx: &mut Transaction,
    name: &HostName,
    settings: HostSettings,
) -> Result<(), Problem> {
    let old = tx.host(name)?.clone();
    let cleaning = settings.cleaning.unwrap_or(old.cleaning);
    let agentless = settings.agentless.unwrap_or(old.agentless);
    if agentless {
        refuse_if_alive(tx, name, "it does run one")?;
    }
    if cleaning && (Host { agentless, ..old.clone() }).changes_only_while_off() {
        return Err(Code::Conflict.because("a cleaning host needs an agent, and hot-plug"));
    }
    if cleaning && !old.cleaning && !tx.tenants_on(name).is_empty() {
        return Err(Code::Conflict.because(format!(
            "a cleaning host sees every tenant's data, so it can have no compositions; {name} has {}",
            list(tx.compositions_on(name))
        )));
    }
    for (was, is, what) in
        [(old.cleaning, cleaning, "a cleaning host"), (old.agentless, agentless, "agentless")]
    {
        if was != is {
            let now = if is { "now" } else { "no longer" };
            announce(tx, "host.configured", name, format!("{name} is {now} {what}"));
        }
    }
    tx.put(Host { cleaning, agentless, ..old });
    Ok(())
}

/// A host that is off uses nothing, so the changes that wait for it go ahead.
pub(super) fn declare_off(
    tx: &mut Transaction,
    name: &HostName,
    keep_off: bool,
) -> Result<(), Problem> {
    let host = tx.host(name)?.clone();
    if keep_off {
        refuse_if_alive(tx, name, "it is not off")?;
        power::check_off(tx, &host, false)?;
    } else {
        power::call_off(tx, name);
        tx.hosts_to_review.insert(name.clone());
    }
    if keep_off != host.keep_off {
        let (kind, what) = if keep_off { ("host.off", "is off") } else { ("host.on", "may be on") };
        announce(tx, kind, name, format!("declared that {name} {what}"));
        tx.put(Host { keep_off, ..host });
    }
    Ok(())
}

/// The word that a host is off would go stale, so it lapses once nothing waits for it.
pub(super) fn review(tx: &mut Transaction, name: &HostName) {
    let host = &tx.hosts[name];
    let is_settled = |id| {
        let is_bound = |phase| matches!(phase, Phase::Preparing | Phase::Ready);
        // Until the fabric agent has answered, it may still be acting on its leave to bind.
        let claim = tx.claim(id).filter(|claim| tx.fabric_answer(claim).is_some());
        // Its turn cannot come until the host has run again.
        let is_queued = |it: &Claim| it.phase == Phase::Binding && tx.ahead_of(it).is_some();
        claim.is_some_and(|it| it.host == *name && (is_bound(it.phase) || is_queued(it)))
    };
    let is_lent = |it: &Bank| matches!(it.phase, Phase::Preparing | Phase::Ready);
    if host.keep_off
        && tx.load_of(name).all(|device| is_settled(device.id))
        && tx.banks_on(name).all(is_lent)
    {
        tx.put(Host { keep_off: false, ..Host::clone(host) });
        announce(tx, "host.on", name, format!("the switch has finished, so {name} may be started"));
    }
}

/// Its agent has connected, which outranks what was said of it.
pub(super) fn notice_life(tx: &mut Transaction, name: &HostName) {
    let host = Host::clone(&tx.hosts[name]);
    if host.keep_off {
        announce(tx, "host.on", name, format!("{name} was started before the switch had finished"));
    }
    if host.agentless {
        announce(tx, "host.configured", name, format!("{name} runs an agent after all"));
    }
    let power = power::after_life(tx, host.power.clone());
    tx.put(Host { keep_off: false, agentless: false, power, ..host });
}

/// Takes everything from a dead host. What was moving elsewhere keeps its data.
pub(super) fn reclaim(tx: &mut Transaction, name: &HostName) -> Result<(), Problem> {
    let host = tx.host(name)?;
    refuse_if_alive(tx, name, "it is not dead; use `laneyard decompose`, with --force if need be")?;
    power::check_off(tx, host, true)?;
    let devices: BTreeSet<_> = tx.load_of(name).map(|device| device.id).collect();
    let keys: BTreeSet<_> = (devices.iter())
        .filter_map(|id| {
            tx.allocation(*id).filter(|it| it.goal.host() == Some(name))?.composition()
        })
        .chain(tx.compositions_on(name))
        .chain(
            tx.banks_on(name)
                .filter(|it| it.aim != Aim::Release)
                .filter_map(|it| it.owner.as_ref()),
        )
        .cloned()
        .collect();
    if !devices.is_empty() || !keys.is_empty() || tx.banks_on(name).next().is_some() {
        announce(
            tx,
            "host.reclaimed",
            name,
            format!("reclaimed {name}, which had {}", count_of(devices.len(), "device")),
        );
    }
    for key in keys {
        compose::decompose(tx, &key, Some(name));
    }
    for job in tx.banks_on(name).filter(|it| it.owner.is_none()).cloned().collect::<Vec<_>>() {
        tx.put(Bank { aim: Aim::Release, ..job });
    }
    memory::banks::force(tx.banks_on(name)).into_iter().for_each(|bank| tx.put(bank));
    for id in devices {
        if let Some(job) = tx.allocation(id).filter(|it| it.composition().is_none()) {
            tx.put(Allocation { goal: Goal::Release, ..job.clone() });
        }
        if tx.claim(id).is_some_and(|claim| claim.host == *name) {
            claims::force(tx, id);
        }
    }
    Ok(())
}
