//! Noticing, from agents' reports, links that are narrow or noisy and hosts that are miscabled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, HostOutcome};
use laneyard_api::{Hop, HostName};

use super::withholding::{self, Target};
use crate::model::records::Claim;
use crate::model::{Report, Session, Subject, Transaction, Watch};
use crate::view::{link_findings, strays};

/// How long after its count of errors last grew a link is taken to be well again.
const CALM: Duration = Duration::from_secs(3600);

fn hops(report: &Report) -> BTreeMap<&str, &Hop> {
    let hops: Vec<_> = match report {
        Report::Fabric(report) => report.hops.iter().collect(),
        Report::Host(report) => (report.answers.values())
            .filter_map(|answer| match &answer.outcome {
                HostOutcome::Ready(found) => Some(&found.hops),
                _ => None,
            })
            .flatten()
            .collect(),
    };
    hops.into_iter().map(|hop| (hop.name.as_str(), hop)).collect()
}

/// Follows the links in a session's report. Each new finding is one line of history.
pub(super) fn watch_links(tx: &mut Transaction, agent: &AgentId, session: &mut Session) {
    let before = std::mem::take(&mut session.watches);
    for (name, hop) in session.report.iter().flat_map(hops) {
        let old = before.get(name);
        // Errors from before the watch began may be years old, so only growth counts.
        let growth = old.and_then(|old| hop.errors?.checked_sub(old.hop.errors?)).unwrap_or(0);
        let new_errors = old.map_or(0, |old| old.new_errors).saturating_add(growth);
        let grew_at = if growth > 0 { Some(tx.now) } else { old.and_then(|old| old.grew_at) };
        let watch = Watch { hop: hop.clone(), new_errors, grew_at };
        for finding in link_findings(&watch) {
            if !old.into_iter().flat_map(link_findings).any(|known| known.code == finding.code) {
                tx.event(format!("link.{}", finding.code), Subject::Agent(agent), finding.detail);
            }
        }
        session.watches.insert(name.to_owned(), watch);
    }
    if session.watches.values().any(|watch| watch.grew_at.is_some()) {
        tx.observed_mut().noisy.insert(agent.clone());
    }
}

pub(super) fn watch_use(session: &mut Session, now: Timestamp) {
    let Some(Report::Host(report)) = &session.report else { return };
    let idle = report.answers.iter().filter_map(|(entry, answer)| match &answer.outcome {
        HostOutcome::Ready(found) if !found.in_use => entry.device(),
        _ => None,
    });
    session.idle = idle.map(|id| (id, session.idle.get(&id).copied().unwrap_or(now))).collect();
}

pub(super) fn forget_old_errors(tx: &mut Transaction) {
    let now = tx.now;
    for agent in std::mem::take(&mut tx.observed_mut().noisy) {
        let Some(session) = tx.observed_mut().sessions.get_mut(&agent).map(Arc::make_mut) else {
            continue;
        };
        for (name, watch) in session.watches.clone() {
            if watch.grew_at.is_some_and(|at| now.duration_since(at).unsigned_abs() >= CALM) {
                session.watches.insert(name, Watch { new_errors: 0, grew_at: None, ..watch });
            }
        }
        if session.watches.values().any(|watch| watch.grew_at.is_some()) {
            tx.observed_mut().noisy.insert(agent);
        }
    }
}

/// If a device that its host cannot find has turned up on another, says so.
pub(super) fn miscabling(tx: &mut Transaction, claim: &Claim) -> Option<String> {
    let was_found = tx.host_report(&claim.host)?.reached.contains_key(&claim.device().into());
    let (pci_id, inventory) =
        (tx.devices[&claim.device()].pci_id, tx.fabrics[&claim.fabric].inventory.as_ref()?);
    let is_it = |(slot, id): &(u16, _)| *id == pci_id && claim.slot.is_none_or(|own| own == *slot);
    let mut others =
        inventory.adapters.iter().map(|it| &it.host).filter(|it| !was_found && **it != claim.host);
    let other = others.find(|host| strays(tx, host).iter().any(is_it))?.clone();
    let why = format!("it has turned up on {other}, where it stays gated");
    Some(blame_cabling(tx, &claim.host, &why))
}

/// Whatever is bound for this host goes astray, so it is given nothing more until that is mended.
pub(super) fn blame_cabling(tx: &mut Transaction, host: &HostName, evidence: &str) -> String {
    let why = format!("{host} is miscabled: a device was bound for it, but {evidence}");
    if tx.hosts[host].maintenance.is_none() {
        tx.event("host.miscabled", Subject::Agent(&AgentId::Host(host.clone())), why.clone());
        // The host is known, so this cannot be refused.
        let _ = withholding::maintain(
            tx,
            Target::Host(host.clone()),
            Some("it is miscabled".to_owned()),
        );
    }
    why
}
