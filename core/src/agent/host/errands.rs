//! A mounted file system's copies: which to start or stop, and what to say while they run.

use std::collections::BTreeMap;

use laneyard_api::agent::{ErrandKind, HostOutcome, MountItem};
use laneyard_api::{Transfers, count_of};

use super::procedure::Next;
use super::{MountStep, Step};

/// What a look finds of a mount's copies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Those that have been started just as the entry has them now.
    pub efforts: BTreeMap<ErrandKind, Effort>,
    /// Whether there are others.
    pub has_outdated: bool,
    pub progress: Transfers,
    /// The finished checkpoints without a verified copy. Counted only for a drain, and then on the
    /// drives themselves, since a sender's count is a moment old.
    pub unsent: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effort {
    Running,
    Done,
    /// After a while it is forgotten, and so tried again.
    Failed(String),
}

fn take(step: MountStep) -> Option<Next> {
    Some(Next::Do(Step::Mount(step)))
}

/// Nothing, once only the sender is left and that has been started.
pub(super) fn next(item: &MountItem, work: &Work) -> Option<Next> {
    if work.has_outdated {
        return take(MountStep::Halt);
    }
    item.errands.iter().map(|errand| errand.kind()).find_map(|kind| {
        let (awaited, name) = match kind {
            ErrandKind::Stage => ("its data to be staged in", "stage-in"),
            ErrandKind::Restore | ErrandKind::Send => {
                ("the store of its checkpoints", "checkpoints")
            }
        };
        let outcome = match work.efforts.get(&kind) {
            None => return take(MountStep::Start(kind)),
            // A job goes on while its checkpoints cannot be sent.
            Some(_) if kind == ErrandKind::Send => return None,
            Some(Effort::Done) => return None,
            Some(Effort::Running) => HostOutcome::Waiting(awaited.to_owned()),
            Some(Effort::Failed(why)) => HostOutcome::Failed(format!("{name}: {why}")),
        };
        Some(Next::Say(outcome))
    })
}

/// The same for a drain, which also waits for the sender to catch up.
pub(super) fn next_before_leaving(item: &MountItem, work: &Work) -> Option<Next> {
    let unsent = || format!("{} to be sent", count_of(work.unsent, "checkpoint"));
    next(item, work)
        .or_else(|| (work.unsent > 0).then(|| Next::Say(HostOutcome::Waiting(unsent()))))
}
