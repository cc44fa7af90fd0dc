//! A host's decoders. Linux spends one on each range, and uses them as a stack: once a range has
//! gone from under a newer one, it maps nothing more until the newer one has gone too.
//!
//! Extents share one range, so none of this concerns them.

use laneyard_api::{Finding, FindingCode, Severity};

use crate::model::Model;
use crate::model::records::{Bank, Host};

#[derive(Clone)]
pub(super) struct Decoders {
    pub(super) used: u32,
    most: u32,
    /// Why no more can be used just now, however many are left.
    blocked: Option<String>,
}

fn stacked<'a>(model: &'a Model, host: &Host) -> impl Iterator<Item = &'a Bank> + use<'a> {
    model.banks_on(&host.name).filter(|bank| bank.seats[0].slot.is_some())
}

/// The newest range, if an older one has gone from under it.
pub(crate) fn gap(model: &Model, host: &Host) -> Option<Finding> {
    let mapped = || stacked(model, host).filter(|bank| bank.order.is_some());
    let top = mapped().max_by_key(|bank| bank.position())?;
    (top.position()? as usize >= mapped().count()).then(|| {
        let detail = format!(
            "{} has given up older memory while keeping {top}, and its kernel maps no more until \
             that has gone too",
            host.name
        );
        let fix = "To give it more, first give up its newest memory, or restart it";
        FindingCode::DecoderOrder.found(Severity::Warning, detail, fix)
    })
}

impl Decoders {
    /// None where the host has no such limit, or has not said.
    pub(super) fn idle(host: &Host) -> Option<Self> {
        Some(Self { used: 0, most: host.facts.as_ref()?.memory.max_ranges?, blocked: None })
    }

    pub(super) fn now(model: &Model, host: &Host) -> Option<Self> {
        let is_away = |it: &&Bank| {
            let is_returning = it.place.is_some() && it.phase < laneyard_api::rest::Phase::Ready;
            !it.is_leaving() && (it.planned.is_some() || it.kept < it.each || is_returning)
        };
        let away = stacked(model, host).find(is_away);
        let away = away.map(|bank| format!("{} must first finish resizing {bank}", host.name));
        Some(Self {
            used: stacked(model, host).count().try_into().unwrap_or(u32::MAX),
            blocked: gap(model, host).map(|found| found.detail).or(away),
            ..Self::idle(host)?
        })
    }

    pub(super) fn obstacle(&self, host: &Host) -> Option<String> {
        let full = || {
            format!(
                "{} can map only {} at once, each a piece or a set of interleaved pieces",
                host.name,
                laneyard_api::count_of(self.most, "range")
            )
        };
        self.blocked.clone().or_else(|| (self.used >= self.most).then(full))
    }
}

/// The banks that were mapped after this one.
pub(super) fn above<'a>(model: &'a Model, bank: &'a Bank) -> impl Iterator<Item = &'a Bank> {
    let is_newer =
        |it: &&Bank| it.id != bank.id && it.position().is_none_or(|at| Some(at) > bank.position());
    stacked(model, &model.hosts[&bank.host]).filter(|_| bank.position().is_some()).filter(is_newer)
}
