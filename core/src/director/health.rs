//! Noticing, from agents' reports, links that are narrow or noisy and hosts that are miscabled.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use jiff::Timestamp;
use laneyard_api::HostName;
use laneyard_api::agent::{AgentId, HostOutcome};

use super::withholding::{self, Target};
use crate::model::records::Claim;
use crate::model::{Noise, Report, Session, Subject, Transaction, Watch};
use crate::view::{link_findings, strays};

/// How long after its count of errors last grew a link is taken to be well again.
const CALM: Duration = Duration::from_secs(3600);

/// Follows the links from one report of a session to the next. Each new finding is one line of
/// history.
pub(super) fn watch_links(
    tx: &mut Transaction,
    agent: &AgentId,
    before: &Session,
    session: &mut Session,
) {
    let (known, mut noise) = (before.watches(|_| true), OrdMap::new());
    for (name, Watch { hop, new_errors }) in session.watches(|_| true) {
        let old = known.get(name).copied();
        // Errors from before the watch began may be years old, so only growth counts.
        let growth = old.and_then(|old| hop.errors?.checked_sub(old.hop.errors?)).unwrap_or(0);
        let new_errors = new_errors.saturating_add(growth);
        for finding in link_findings(Watch { hop, new_errors }) {
            if !old.into_iter().flat_map(link_findings).any(|known| known.code == finding.code) {
                tx.event(format!("link.{}", finding.code), Subject::Agent(agent), finding.detail);
            }
        }
        let grown = (growth > 0).then_some(Noise { new_errors, grew_at: tx.now });
        noise.extend(grown.or(before.noise.get(name).copied()).map(|it| (name.to_owned(), it)));
    }
    if !noise.is_empty() {
        tx.observed_mut().noisy.insert(agent.clone());
    }
    session.noise = noise;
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
        let is_recent = |it: &Noise| now.duration_since(it.grew_at).unsigned_abs() < CALM;
        let noise = std::mem::take(&mut session.noise).into_iter();
        session.noise = noise.filter(|(_, it)| is_recent(it)).collect();
        if !session.noise.is_empty() {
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
