//! The work on one entry, whichever kind it is.

use std::time::Duration;

use laneyard_api::Transfers;
use laneyard_api::agent::{Cleaning, HostEntry, HostItem, HostOutcome, HostWant};
use laneyard_api::rest::Milestone;

use super::{Sight, Step, StepResult, device, memory, mount};

pub(super) enum Next {
    Do(Step),
    /// Have one of the site's services stopped.
    Quiet(String),
    Say(HostOutcome),
}

#[derive(Clone, Debug)]
pub(super) enum Procedure {
    Device(Box<device::Procedure>),
    Mount(Box<mount::Procedure>),
    Memory(memory::Procedure),
}

impl Procedure {
    pub(super) fn new(entry: &HostEntry, patience: Duration, cleaning: Option<Cleaning>) -> Self {
        match entry.item {
            HostItem::Device(_) => Self::Device(device::Procedure::new(patience, cleaning).into()),
            HostItem::Mount(_) => Self::Mount(mount::Procedure::new(entry.want, patience).into()),
            HostItem::Memory(_) => {
                Self::Memory(memory::Procedure::new(entry.want, patience, cleaning))
            }
        }
    }

    fn device(&self) -> Option<&device::Procedure> {
        match self {
            Self::Device(procedure) => Some(procedure),
            Self::Mount(_) | Self::Memory(_) => None,
        }
    }

    pub(super) fn cleaning(&self) -> Option<&Cleaning> {
        match self {
            Self::Memory(procedure) => procedure.cleaning(),
            _ => self.device()?.cleaning(),
        }
    }

    pub(super) fn reached(&self) -> Option<Milestone> {
        self.device()?.reached()
    }

    pub(super) fn transfers(&self) -> Option<&Transfers> {
        let Self::Mount(procedure) = self else { return None };
        procedure.transfers()
    }

    /// Time without a director is not the entry's delay.
    pub(super) fn wait_afresh(&mut self) {
        match self {
            Self::Device(procedure) => procedure.wait_afresh(),
            Self::Mount(procedure) => procedure.wait_afresh(),
            Self::Memory(procedure) => procedure.wait_afresh(),
        }
    }

    pub(super) fn next(&mut self, entry: &HostEntry, sight: Sight, now: Duration) -> Next {
        match (self, &entry.item) {
            (Self::Device(procedure), HostItem::Device(item)) => {
                procedure.next(item, entry.want, sight, now)
            }
            (Self::Mount(procedure), HostItem::Mount(item)) => procedure.next(item, sight),
            (Self::Memory(procedure), HostItem::Memory(item)) => procedure.next(item, sight, now),
            _ => Next::Say(HostOutcome::Failed("its entry has changed its kind".to_owned())),
        }
    }

    /// What to tell the director as a step begins, if that cannot wait.
    pub(super) fn meanwhile(&self, want: HostWant, step: Step) -> Option<HostOutcome> {
        match (self, step) {
            (Self::Mount(procedure), Step::Mount(step)) if want == HostWant::Use => {
                procedure.meanwhile(step)
            }
            (Self::Memory(procedure), Step::Memory(step)) => procedure.meanwhile(step),
            _ => None,
        }
    }

    /// Takes in how a step went. Unless there is something to say, a look follows at once.
    pub(super) fn after(
        &mut self,
        step: Step,
        result: StepResult,
        now: Duration,
    ) -> Option<HostOutcome> {
        match (self, step) {
            (Self::Device(procedure), _) => procedure.after(step, result, now),
            (Self::Mount(procedure), Step::Mount(step)) => procedure.after(step, result),
            (Self::Memory(procedure), Step::Memory(step)) => procedure.after(step, result),
            (Self::Mount(_) | Self::Memory(_), _) => None,
        }
    }

    /// What to tell the director, and how long to wait before the next look.
    pub(super) fn conclude(
        &mut self,
        want: HostWant,
        outcome: HostOutcome,
        now: Duration,
    ) -> (HostOutcome, Option<Duration>) {
        match self {
            Self::Device(procedure) => procedure.conclude(want, outcome, now),
            Self::Mount(procedure) => procedure.conclude(outcome, now),
            Self::Memory(procedure) => procedure.conclude(outcome, now),
        }
    }
}

/// What to say of a step, or a look, that has not ended. `overdue` is the deadline that it missed.
pub(super) fn delayed(
    entry: &HostEntry,
    step: Option<Step>,
    overdue: Option<Duration>,
) -> Option<HostOutcome> {
    match (&entry.item, step) {
        (_, Some(Step::Mount(step))) => mount::delayed(Some(step), overdue),
        (HostItem::Mount(_), _) => mount::delayed(None, overdue),
        (HostItem::Memory(_), step) => memory::delayed(step, overdue),
        (HostItem::Device(_), _) => Some(device::delayed(entry.want, step, overdue)),
    }
}
