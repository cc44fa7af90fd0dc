//! The steps that bring pooled memory up and take it down, each chosen from a fresh look.
//!
//! ```text
//! up:    map, and then put online or open
//! down:  take offline, or else block new users and look again; unmap
//! clean: map, open, block, zero, unmap
//! ```
//!
//! Nothing is unmapped with a block online: Linux would say yes, and keep the memory until it
//! restarts. Unmapped pieces need no gate, since only this agent maps them.

use std::time::Duration;

use laneyard_api::MemoryMode;
use laneyard_api::agent::{Cleaning, HostOutcome, HostWant, MemoryItem};

use super::procedure::Next;
use super::{Exposure, Mapping, MemoryStep, Range, Setback, Sight, Step, StepResult};

const ATTEMPTS: u32 = 4;
const WATCH: Duration = Duration::from_secs(2);
const FIXED: &str = "the host's firmware has made ordinary RAM of it, which cannot be given back \
                     while the host runs";

#[derive(Clone, Debug)]
pub(super) struct Procedure {
    want: HostWant,
    patience: Duration,
    /// The instance that the last look found, and the one that has been given its owner.
    found: Option<u64>,
    opened: Option<u64>,
    last_step: Option<MemoryStep>,
    failures: u32,
    /// Why it could not be given up. Its users get it back whole before that is said.
    refusal: Option<String>,
    waiting_since: Option<Duration>,
    cleaning: Option<Cleaning>,
}

fn take(step: MemoryStep) -> Next {
    Next::Do(Step::Memory(step))
}

fn waiting(what: impl Into<String>) -> Next {
    Next::Say(HostOutcome::Waiting(what.into()))
}

fn fail(why: impl Into<String>) -> Next {
    Next::Say(HostOutcome::Failed(why.into()))
}

impl Procedure {
    pub(super) fn new(want: HostWant, patience: Duration, cleaning: Option<Cleaning>) -> Self {
        let (found, opened, last_step, failures, refusal, waiting_since) = Default::default();
        Self {
            want,
            patience,
            found,
            opened,
            last_step,
            failures,
            refusal,
            waiting_since,
            cleaning,
        }
    }

    pub(super) fn cleaning(&self) -> Option<&Cleaning> {
        self.cleaning.as_ref()
    }

    pub(super) fn wait_afresh(&mut self) {
        self.waiting_since = None;
    }

    pub(super) fn next(&mut self, item: &MemoryItem, sight: Sight, now: Duration) -> Next {
        let next = match (sight, self.want) {
            (Sight::Mapping(mapping), HostWant::Use) => self.bring_up(item, *mapping),
            (Sight::Mapping(mapping), HostWant::Clean) => self.clean(item, &mapping, now),
            (Sight::Mapping(mapping), _) => self.take_down(item, &mapping),
            (Sight::Unknown(why), _) => fail(why),
            _ => waiting("a step that the agent began before its restart"),
        };
        // A step that has changed nothing is not repeated without a pause.
        match (self.last_step.take(), next) {
            (Some(last), Next::Do(Step::Memory(step))) if step == last => waiting(step.awaited()),
            (_, next) => next,
        }
    }

    fn bring_up(&mut self, item: &MemoryItem, mapping: Mapping) -> Next {
        let (exposure, place) = match &mapping.range {
            Range::None => return map(&mapping),
            Range::Fixed => return fail(FIXED),
            Range::Broken(exposure) => return self.clear_away(item, *exposure, &mapping),
            Range::Whole { instance, exposure, place } => {
                self.found = Some(*instance);
                (*exposure, place.clone())
            }
        };
        match (item.mode, exposure) {
            (MemoryMode::Ram, Exposure::Ram { online: 1.., offline: 0 }) => {
                return mapping.unmovable.map_or(Next::Say(HostOutcome::Mapped(place)), fail);
            }
            (MemoryMode::Ram, _) => return take(MemoryStep::Online),
            (MemoryMode::Dax, Exposure::Ram { online: 1.., .. }) => {
                return fail(
                    "something on the host has put it online as RAM; look for a udev rule that \
                     does so with all new memory",
                );
            }
            (MemoryMode::Dax, Exposure::Dax) if self.opened == self.found => {}
            (MemoryMode::Dax, _) => return take(MemoryStep::Open),
        }
        Next::Say(HostOutcome::Mapped(place))
    }

    fn clear_away(&mut self, item: &MemoryItem, exposure: Exposure, mapping: &Mapping) -> Next {
        match self.secure(item, exposure, mapping) {
            Some(Next::Say(HostOutcome::Busy(why))) => {
                fail(format!("an earlier mapping of it is in the way: {why}"))
            }
            next => next.unwrap_or(take(MemoryStep::Unmap)),
        }
    }

    fn take_down(&mut self, item: &MemoryItem, mapping: &Mapping) -> Next {
        match mapping.range {
            Range::None => Next::Say(HostOutcome::Released(self.cleaning.clone())),
            Range::Fixed => Next::Say(HostOutcome::Vital(FIXED.to_owned())),
            Range::Broken(exposure) | Range::Whole { exposure, .. } => {
                self.secure(item, exposure, mapping).unwrap_or(take(MemoryStep::Unmap))
            }
        }
    }

    /// Nothing once it has no user and can get none.
    fn secure(&mut self, item: &MemoryItem, exposure: Exposure, mapping: &Mapping) -> Option<Next> {
        let is_whole = matches!(mapping.range, Range::Whole { .. });
        let Some(obstacle) = self.refusal.take().or(mapping.users.first().cloned()) else {
            return match exposure {
                Exposure::Ram { online: 1.., .. } => Some(take(MemoryStep::Offline)),
                Exposure::Dax => Some(take(MemoryStep::Block)),
                Exposure::Ram { .. } | Exposure::Blocked | Exposure::Hidden => None,
            };
        };
        let undo = match exposure {
            _ if !is_whole || self.want == HostWant::Clean => None,
            Exposure::Ram { online: 1.., offline: 1.. } if item.mode == MemoryMode::Ram => {
                Some(MemoryStep::Online)
            }
            Exposure::Blocked => Some(MemoryStep::Open),
            _ => None,
        };
        match undo.filter(|step| self.last_step != Some(*step)) {
            Some(step) => {
                self.refusal = Some(obstacle);
                Some(take(step))
            }
            None => Some(Next::Say(HostOutcome::Busy(obstacle))),
        }
    }

    fn clean(&mut self, item: &MemoryItem, mapping: &Mapping, now: Duration) -> Next {
        // Someone could have written to it since.
        if let Range::Whole {
            exposure: Exposure::Dax | Exposure::Ram { online: 1.., .. }, ..
        } = mapping.range
        {
            self.cleaning.take_if(|cleaning| matches!(cleaning, Cleaning::Done { .. }));
        }
        let next = match mapping.range {
            _ if self.cleaning.is_some() => return self.take_down(item, mapping),
            Range::None => map(mapping),
            Range::Fixed | Range::Broken(_) => self.take_down(item, mapping),
            Range::Whole { exposure, .. } => match self.secure(item, exposure, mapping) {
                None if exposure == Exposure::Blocked => take(MemoryStep::Zero),
                next => next.unwrap_or(take(MemoryStep::Open)),
            },
        };
        let is_out_of_patience =
            self.waiting_since.is_some_and(|since| now >= since + self.patience);
        self.cleaning = Some(Cleaning::Skipped(match next {
            Next::Say(HostOutcome::Failed(why)) => why,
            Next::Say(HostOutcome::Waiting(what)) if is_out_of_patience => {
                format!("it waited in vain for {what}")
            }
            next => return next,
        }));
        self.take_down(item, mapping)
    }

    /// After a reboot it must not pass for ready while it is being set up again.
    pub(super) fn meanwhile(&self, step: MemoryStep) -> Option<HostOutcome> {
        let is_news = match self.want {
            HostWant::Use => matches!(step, MemoryStep::Map | MemoryStep::Online),
            _ => matches!(step, MemoryStep::Offline | MemoryStep::Zero),
        };
        (is_news && self.failures == 0).then(|| HostOutcome::Waiting(step.awaited().to_owned()))
    }

    /// Takes in how a step went. Unless there is something to say, a look follows at once.
    pub(super) fn after(&mut self, step: MemoryStep, result: StepResult) -> Option<HostOutcome> {
        self.last_step = Some(step);
        let why = match (step, result) {
            (MemoryStep::Zero, result) => {
                self.cleaning = Some(match result {
                    Ok(method) => {
                        Cleaning::Done { method: method.unwrap_or_default(), serial: None }
                    }
                    Err(Setback::Failed(why)) => Cleaning::Failed(why),
                    Err(Setback::Unable(why)) => Cleaning::Skipped(why),
                });
                return None;
            }
            (_, Ok(_)) => {
                self.opened = if step == MemoryStep::Open { self.found } else { self.opened };
                self.failures = if self.refusal.is_some() { self.failures } else { 0 };
                return None;
            }
            (_, Err(why)) => why.to_string(),
        };
        self.failures = self.failures.saturating_add(1);
        if matches!(step, MemoryStep::Offline | MemoryStep::Block | MemoryStep::Unmap) {
            self.refusal = Some(why);
        } else if self.refusal.is_some() {
            // What could not be put back is no reason to keep quiet about the refusal.
        } else if self.failures < ATTEMPTS {
            self.last_step = None;
            return Some(HostOutcome::Waiting(format!("{}, after this: {why}", step.awaited())));
        } else if self.want == HostWant::Clean {
            self.cleaning = Some(Cleaning::Skipped(why));
        } else {
            self.last_step = None;
            return Some(HostOutcome::Failed(why));
        }
        None
    }

    /// What to tell the director, and how long to wait before the next look.
    pub(super) fn conclude(
        &mut self,
        outcome: HostOutcome,
        now: Duration,
    ) -> (HostOutcome, Option<Duration>) {
        // Each attempt at going offline moves pages about, so they come ever more seldom.
        let backoff = Duration::from_millis(500) * (1 << self.failures.min(6));
        let HostOutcome::Waiting(what) = outcome else {
            self.waiting_since = None;
            let pause = match outcome {
                HostOutcome::Released(_) => None,
                HostOutcome::Busy(_) => Some(backoff),
                _ => Some(backoff.max(WATCH)),
            };
            return (outcome, pause);
        };
        let waited = now - *self.waiting_since.get_or_insert(now);
        if waited >= self.patience && self.want == HostWant::Use {
            let why = format!("waited {} s for {what}", self.patience.as_secs());
            return (HostOutcome::Failed(why), Some(WATCH));
        }
        let eager = (waited / 8).clamp(Duration::from_millis(10), backoff);
        (HostOutcome::Waiting(what), Some(if self.failures > 0 { backoff } else { eager }))
    }
}

fn map(mapping: &Mapping) -> Next {
    match (&mapping.obstacle, &mapping.missing) {
        (Some(why), _) => fail(why),
        (_, Some(what)) => waiting(what),
        (None, None) => take(MemoryStep::Map),
    }
}

/// Nothing, if what was last said still holds.
pub(super) fn delayed(step: Option<Step>, overdue: Option<Duration>) -> Option<HostOutcome> {
    let what = step.map_or("the kernel to answer about it", Step::awaited);
    match (step, overdue) {
        // With terabytes these rightly take long, and each block has a deadline of its own.
        (Some(Step::Memory(MemoryStep::Offline | MemoryStep::Online | MemoryStep::Zero)), _) => {
            None
        }
        (_, None) => Some(HostOutcome::Waiting(what.to_owned())),
        (_, Some(deadline)) => Some(HostOutcome::Stuck(format!(
            "{what}, which has hung for over {} s",
            deadline.as_secs()
        ))),
    }
}
