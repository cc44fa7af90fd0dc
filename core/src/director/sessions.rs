//! Agents coming, reporting and going. Nothing in this file, and no timer anywhere, releases a
//! claim.

use std::sync::Arc;

use laneyard_api::agent::{AgentId, AgentMessage, Hello, PROTOCOL_VERSION, SILENCE, Stamp};
use laneyard_api::rest::Phase;
use laneyard_api::{Code, Fingerprint, Problem, TenantName, TermId};

use super::{adoption, health, hosts, inventory, memory, progress, tenants};
use crate::model::records::{Claim, Host, Term};
use crate::model::{Model, Report, Session, SessionId, Subject, Transaction};

pub(super) fn take_over(tx: &mut Transaction, term: TermId) {
    tx.put(Term { id: term, first: tx.new_generation });
    tx.event("director.started", Subject::Site, "the director started".to_owned());
    tenants::create(tx, TenantName::default());
    // Those from before usage was metered start their meters now.
    let unmetered = tx.compositions.values().filter(|it| it.meter.holdings.is_empty());
    tx.compositions_to_review = unmetered.map(|it| it.key.clone()).collect();
    tx.observed_mut().away = tx.hosts.keys().map(|host| (host.clone(), tx.now)).collect();
}

pub(super) fn connect(
    tx: &mut Transaction,
    agent: &AgentId,
    id: SessionId,
    certificate: Fingerprint,
    hello: Hello,
) -> Result<(), Problem> {
    if tx.agent(agent).and_then(|agent| agent.certificate) != Some(certificate) {
        return Err(Code::Unauthenticated.because(format!("this is not {agent}'s certificate")));
    }
    let oldest = PROTOCOL_VERSION - 1;
    if !(oldest..=PROTOCOL_VERSION).contains(&hello.protocol) {
        let behind = if hello.protocol < oldest { "agent" } else { "directors" };
        return Err(Code::InvalidRequest.because(format!(
            "the agent speaks protocol {}, but the director speaks {oldest} and {PROTOCOL_VERSION}; \
             upgrade the {behind}",
            hello.protocol
        )));
    }
    let live = tx.observed.sessions.get(agent).map(|live| Session::clone(live));
    let (kind, name) = (agent.kind(), agent.name());
    // A restarted agent replaces its old run once. A run that comes back after that is a twin.
    if let Some(live) = live.clone().filter(|live| live.displaced == Some(hello.instance)) {
        let alarm = "two agents are running with its certificate; stop one and restart the other";
        if live.fenced.as_deref() != Some(alarm) {
            tx.event("agent.duplicate", Subject::Agent(agent), format!("{kind} {name}: {alarm}"));
            let fenced = Some(alarm.to_owned());
            tx.observed_mut().put(agent, Session { fenced, ..live });
        }
        return Ok(());
    }
    tx.event("agent.online", Subject::Agent(agent), format!("{} connected", agent.in_words()));
    if let Some(stamp) = hello.last.filter(|stamp| !is_in_history(tx, *stamp)) {
        adoption::notice_lost_orders(tx, agent, stamp);
    }
    match agent {
        AgentId::Host(name) => hosts::notice_life(tx, name),
        AgentId::Fabric(name) if tx.observed.vouched.contains(name) => {}
        AgentId::Fabric(name) => {
            tx.observed_mut().vouched.insert(name.clone());
            adoption::notify_hosts(tx, name);
        }
    }
    let Hello { instance, version, .. } = hello;
    let displaced = live.map(|live| live.instance).filter(|old| *old != instance);
    let session = Session {
        id,
        instance,
        displaced,
        version,
        fenced: None,
        report: None,
        survey: None,
        noise: Default::default(),
        vitals: Default::default(),
        idle: Default::default(),
    };
    tx.observed_mut().put(agent, session);
    tx.notify(agent.clone());
    Ok(())
}

/// Generations alone cannot fence a restored database, which would count through them again.
fn is_in_history(model: &Model, stamp: Stamp) -> bool {
    let term = model.terms.range(..=stamp.generation).next_back();
    term.is_some_and(|(_, term)| term.id == stamp.term) && stamp.generation <= model.generation
}

pub(super) fn receive(
    tx: &mut Transaction,
    agent: &AgentId,
    id: SessionId,
    message: AgentMessage,
) -> Result<(), Problem> {
    let Some(session) = tx.observed.sessions.get(agent).filter(|live| live.id == id) else {
        return Ok(());
    };
    let session = Session::clone(session);
    let report = match (agent, message) {
        (AgentId::Fabric(fabric), AgentMessage::Inventory(inventory)) => {
            return inventory::merge(tx, fabric, inventory);
        }
        (AgentId::Host(name), AgentMessage::HostFacts(facts)) => {
            tx.put(Host { facts: Some(facts), ..Host::clone(&tx.hosts[name]) });
            return Ok(());
        }
        (AgentId::Host(_), AgentMessage::HostSurvey(machine)) => {
            let survey = Some(Arc::new(Arc::unwrap_or_clone(machine).into()));
            tx.observed_mut().put(agent, Session { survey, ..session });
            tx.revisit_claims_but(agent, is_at_rest);
            return Ok(());
        }
        (AgentId::Host(_), AgentMessage::HostVitals(vitals)) => {
            tx.observed_mut().put(agent, Session { vitals, ..session });
            return Ok(());
        }
        (AgentId::Fabric(_), AgentMessage::FabricReport(report)) => {
            let watched = report.power.keys().filter(|host| tx.hosts.contains_key(*host));
            let watched: Vec<_> = watched.cloned().collect();
            tx.hosts_to_review.extend(watched);
            Report::Fabric(Arc::new(report))
        }
        (AgentId::Host(host), AgentMessage::HostReport(report)) => {
            tx.observed_mut().away.remove(host);
            tx.observed_mut().silent.remove(host);
            progress::revisit_additions(tx, host);
            Report::Host(Arc::new(report))
        }
        _ => return Err(Code::Forbidden.because(format!("{agent} may not send this message"))),
    };
    let (old, was_impaired) = (session.clone(), session.problem().is_some());
    let mut session = Session { report: Some(report.clone()), ..session };
    health::watch_links(tx, agent, &old, &mut session);
    let before = old.report.filter(|_| !was_impaired && session.problem().is_none());
    health::watch_use(&mut session, tx.now);
    if let Some(why) = session.problem().filter(|_| !was_impaired) {
        let message = format!("{} cannot act: {why}", agent.in_words());
        tx.event("agent.impaired", Subject::Agent(agent), message);
    }
    tx.observed_mut().put(agent, session);
    if let AgentId::Fabric(name) = agent {
        adoption::notice_foreign(tx, name);
        memory::health::notice_foreign(tx, name);
    }
    // A report repeats all that still holds, and following that up would cost more than the rest.
    let is_old_news = |it: &Claim| before.as_ref().is_some_and(|old| old.agrees_on(&report, it));
    tx.revisit_claims_but(agent, |claim| is_at_rest(claim) && is_old_news(claim));
    Ok(())
}

/// Whether only a new answer about its own device could move it.
fn is_at_rest(claim: &Claim) -> bool {
    claim.phase == Phase::Ready && claim.fault.is_none() && !claim.finds_slot
}

pub(super) fn disconnect(tx: &mut Transaction, agent: &AgentId, id: SessionId) {
    if tx.session(agent) != Some(id) {
        return;
    }
    let now = tx.now;
    tx.observed_mut().sessions.remove(agent);
    if let AgentId::Host(host) = agent {
        tx.observed_mut().away.entry(host.clone()).or_insert(now);
    }
    let message = format!("{} disconnected", agent.in_words());
    tx.event("agent.offline", Subject::Agent(agent), message);
    tx.revisit_claims(agent);
    tx.notify(agent.clone());
}

/// Ready is the host's word, so it lapses when the host has said nothing for a while.
pub(super) fn notice_silence(tx: &mut Transaction) {
    for (host, since) in tx.observed.away.clone() {
        if tx.now.duration_since(since).unsigned_abs() >= SILENCE {
            tx.observed_mut().away.remove(&host);
            tx.observed_mut().silent.insert(host.clone());
            tx.revisit_claims(&AgentId::Host(host));
        }
    }
}
