//! The steps that bring one device up and take it down, each chosen from a fresh look.
//!
//! ```text
//! up:    open the gate, prove the driver, tell the scheduler
//! down:  look for users, block new ones, look again, erase, close the gate, reset, remove
//! ```
//!
//! The second look is what makes it safe: a user who slipped in after the first is seen, and none
//! can follow. Removing a GPU that has a user hangs the kernel, so that is never begun.

use std::time::Duration;

use laneyard_api::agent::{Cleaning, DeviceItem, HostOutcome, HostWant};
use laneyard_api::rest::Milestone;
use laneyard_api::{Bar, Kind, list};

use super::procedure::Next;
use super::{Access, Presence, Setback, Sight, Step, StepResult};

/// How long hot-plug gets to finish by itself: the kernel lists a device before it places BARs.
const GRACE: Duration = Duration::from_secs(5);
/// How long a service that has been told to stop may take to let go.
const QUIET_WITHIN: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

fn waiting(what: impl Into<String>) -> Next {
    Next::Say(HostOutcome::Waiting(what.into()))
}

/// What has been done to the device since the kernel last found it.
#[derive(Clone, Debug, Default)]
struct Visit {
    arrival: u64,
    since: Duration,
    opened: bool,
    proved: bool,
    /// Whether there was a hook to run, once that has been tried.
    announced: Option<bool>,
    blocked: bool,
    // Kept, because a gated device tells neither.
    serial: Option<String>,
    uuid: Option<String>,
}

impl Visit {
    fn is_stranger(&self, item: &DeviceItem) -> bool {
        let differs = |known: &Option<_>, seen: &Option<_>| {
            known.is_some() && seen.is_some() && known != seen
        };
        differs(&item.serial, &self.serial) || differs(&item.uuid, &self.uuid)
    }
}

/// The work on one generation of one entry. Losing it, as in a restart, only repeats steps.
#[derive(Clone, Debug, Default)]
pub(super) struct Procedure {
    patience: Duration,
    visit: Option<Visit>,
    /// When it began to wait, if the last thing that it said was that it waits.
    waiting_since: Option<Duration>,
    absent_since: Option<Duration>,
    quiet_since: Option<Duration>,
    last_step: Option<Step>,
    failures: u32,
    /// Why a step on the way down would not go.
    refusal: Option<String>,
    cleaning: Option<Cleaning>,
    must_retract: bool,
}

impl Procedure {
    pub(super) fn new(patience: Duration, cleaning: Option<Cleaning>) -> Self {
        Self { patience, cleaning, ..Self::default() }
    }

    pub(super) fn cleaning(&self) -> Option<&Cleaning> {
        self.cleaning.as_ref()
    }

    /// Time without a director is not the device's delay.
    pub(super) fn wait_afresh(&mut self) {
        self.waiting_since = None;
    }

    pub(super) fn reached(&self) -> Option<Milestone> {
        Some(match self.visit.as_ref()? {
            Visit { announced: Some(true), .. } => Milestone::Advertised,
            Visit { proved: true, .. } => Milestone::DriverReady,
            Visit { .. } => Milestone::Enumerated,
        })
    }

    pub(super) fn next(
        &mut self,
        item: &DeviceItem,
        want: HostWant,
        sight: Sight,
        now: Duration,
    ) -> Next {
        let next = match sight {
            Sight::Unknown(why) => Next::Say(HostOutcome::Failed(why)),
            Sight::Stack(_) | Sight::Mapping(_) => {
                Next::Say(HostOutcome::Failed("it is not a device".to_owned()))
            }
            Sight::Working => waiting("a step that the agent began before its restart"),
            Sight::Absent => self.absent(want, now),
            Sight::Present(found) => {
                let known = self.visit.take().filter(|visit| visit.arrival == found.arrival);
                let mut visit = known.unwrap_or(Visit {
                    arrival: found.arrival,
                    since: now,
                    ..Visit::default()
                });
                visit.serial = found.attachment.serial.clone().or(visit.serial);
                visit.uuid = found.attachment.uuid.clone().or(visit.uuid);
                self.absent_since = None;
                let next = match want {
                    HostWant::Use => self.bring_up(item, *found, &mut visit, now),
                    _ => self.take_down(want, item, &found, &visit, now),
                };
                self.visit = Some(visit);
                next
            }
        };
        // A step that has changed nothing is not repeated without a pause.
        match (self.last_step.take(), next) {
            (Some(last), Next::Do(step)) if step == last => waiting(step.awaited()),
            (_, next) => next,
        }
    }

    fn absent(&mut self, want: HostWant, now: Duration) -> Next {
        self.visit = None;
        if want == HostWant::Clean && self.cleaning.is_none() && self.is_out_of_patience(now) {
            self.cleaning = Some(Cleaning::Skipped("the kernel has not found it".to_owned()));
        }
        if want == HostWant::Use || (want == HostWant::Clean && self.cleaning.is_none()) {
            // One that was removed for a release, since withdrawn, comes back only by a rescan.
            let is_overdue = now >= *self.absent_since.get_or_insert(now) + GRACE;
            return if is_overdue {
                Next::Do(Step::Rescan)
            } else {
                waiting(Step::Rescan.awaited())
            };
        }
        // Rule 11 keeps this true: if the kernel finds it after all, it finds it gated.
        match self.must_retract {
            true => Next::Do(Step::Retract),
            false => Next::Say(HostOutcome::Released(self.cleaning.clone())),
        }
    }

    fn bring_up(
        &mut self,
        item: &DeviceItem,
        found: Presence,
        visit: &mut Visit,
        now: Duration,
    ) -> Next {
        if visit.is_stranger(item) {
            // Its driver had to start for it to be known. It may hold anyone's data.
            return match self.secure(&found, visit, now) {
                None if found.access != Access::Gated => Next::Do(Step::Close),
                Some(Next::Do(step)) => Next::Do(step),
                _ => Next::Say(HostOutcome::Stranger {
                    serial: visit.serial.clone(),
                    uuid: visit.uuid.clone(),
                }),
            };
        }
        if let Some(why) = found.broken {
            return Next::Say(HostOutcome::Broken(why));
        }
        match no_room(item, &found) {
            Some(_) if now < visit.since + GRACE => return waiting("the kernel to place its BARs"),
            Some(outcome) => return Next::Say(outcome),
            None => {}
        }
        match found.starting {
            _ if found.access != Access::Open => return Next::Do(Step::Open),
            Some(_) if !visit.opened => return Next::Do(Step::Open),
            Some(what) => return waiting(what),
            None => {}
        }
        if !visit.proved && found.needless.contains(&Step::Prove) {
            (visit.proved, self.failures) = (true, 0);
        }
        match visit {
            Visit { proved: false, .. } => Next::Do(Step::Prove),
            Visit { announced: None, .. } if !found.needless.contains(&Step::Announce) => {
                Next::Do(Step::Announce)
            }
            _ => Next::Say(HostOutcome::Ready(found.attachment)),
        }
    }

    fn take_down(
        &mut self,
        want: HostWant,
        item: &DeviceItem,
        found: &Presence,
        visit: &Visit,
        now: Duration,
    ) -> Next {
        self.must_retract = true;
        // Someone could have written to it since.
        if matches!(found.access, Access::Open | Access::Ajar) {
            self.cleaning.take_if(|cleaning| matches!(cleaning, Cleaning::Done { .. }));
        }
        if want == HostWant::Clean
            && self.cleaning.is_none()
            && let Some(next) = self.prepare_to_clean(item, found, visit, now)
        {
            return next;
        }
        // Rule 9.
        if let Some(next) = self.secure(found, visit, now) {
            return next;
        }
        match (want, &self.cleaning, found.access) {
            (HostWant::Drain, ..) => Next::Say(HostOutcome::Drained),
            (HostWant::Clean, None, _) if item.kind == Kind::Nvme => Next::Do(Step::Erase),
            (HostWant::Clean, None, Access::Gated) => Next::Do(Step::Reset),
            (HostWant::Clean, _, Access::Blocked) => Next::Do(Step::Close),
            _ => Next::Do(Step::Remove),
        }
    }

    /// A drive is erased through its driver, and only once it has given the right serial number.
    fn prepare_to_clean(
        &mut self,
        item: &DeviceItem,
        found: &Presence,
        visit: &Visit,
        now: Duration,
    ) -> Option<Next> {
        let skipped = |why: &str| Cleaning::Skipped(why.to_owned());
        let is_unnamed = item.serial.is_some() && found.attachment.serial.is_none();
        let pending = match &found.starting {
            _ if no_room(item, found).is_some() => Some(waiting("the kernel to place its BARs")),
            _ if found.access == Access::Gated => Some(Next::Do(Step::Open)),
            Some(_) if !visit.opened => Some(Next::Do(Step::Open)),
            Some(what) => Some(waiting(what)),
            None => None,
        };
        self.cleaning = match (&found.broken, pending) {
            _ if visit.is_stranger(item) => {
                Some(Cleaning::Stranger { serial: visit.serial.clone(), uuid: visit.uuid.clone() })
            }
            (Some(why), _) => Some(Cleaning::Failed(why.clone())),
            _ if item.kind != Kind::Nvme => None,
            (_, Some(_)) if self.is_out_of_patience(now) => Some(skipped("it did not come up")),
            (_, Some(next)) => return Some(next),
            (_, None) => is_unnamed.then(|| skipped("its serial number cannot be read")),
        };
        None
    }

    /// Nothing once the device has no user and can get none.
    fn secure(&mut self, found: &Presence, visit: &Visit, now: Duration) -> Option<Next> {
        if let Some(why) = &found.vital {
            return Some(Next::Say(HostOutcome::Vital(why.clone())));
        }
        // A service is stopped only when nothing else is in the way.
        let user = found.users.iter().min_by_key(|user| user.service.is_some());
        if let Some((user, service)) = user.and_then(|it| Some((it, it.service.as_ref()?)))
            && self.refusal.is_none()
        {
            if now < *self.quiet_since.get_or_insert(now) + QUIET_WITHIN {
                return Some(Next::Quiet(service.clone()));
            }
            self.refusal = Some(format!("{}, though {service} was told to stop", user.what));
            self.failures = u32::MAX;
        }
        self.quiet_since = None;
        match (self.refusal.as_ref().or(user.map(|user| &user.what)).cloned(), found.access) {
            // Its user gets it back whole: a job's next process must be able to open it too.
            (Some(obstacle), Access::Blocked | Access::Ajar) => {
                // Kept, because some users show only while it is blocked.
                if self.refusal.replace(obstacle).is_none() {
                    self.failures = self.failures.saturating_add(1);
                }
                Some(Next::Do(Step::Open))
            }
            (Some(obstacle), _) => {
                self.refusal = None;
                Some(Next::Say(HostOutcome::Busy(obstacle)))
            }
            (None, Access::Gated) => None,
            (None, Access::Blocked) if visit.blocked => None,
            (None, _) => Some(Next::Do(Step::Block)),
        }
    }

    /// Takes in how a step went. Unless there is something to say, a look follows at once.
    pub(super) fn after(
        &mut self,
        step: Step,
        result: StepResult,
        now: Duration,
    ) -> Option<HostOutcome> {
        let mut unseen = Visit::default();
        let visit = self.visit.as_mut().unwrap_or(&mut unseen);
        self.last_step = Some(step);
        match (step, result) {
            (Step::Rescan, _) => self.absent_since = Some(now),
            (Step::Mount(_) | Step::Memory(_), _) => {}
            (Step::Retract, _) => self.must_retract = false,
            (Step::Erase | Step::Reset, result) => {
                self.cleaning = Some(match result {
                    Ok(method) => Cleaning::Done {
                        method: method.unwrap_or_default(),
                        serial: visit.serial.clone(),
                    },
                    Err(Setback::Failed(why)) => Cleaning::Failed(why),
                    Err(Setback::Unable(why)) => Cleaning::Skipped(why),
                });
            }
            (Step::Open, Ok(_)) => (visit.opened, visit.blocked) = (true, false),
            (Step::Prove, Ok(_)) => (visit.proved, self.failures) = (true, 0),
            (Step::Announce, Ok(hook)) => {
                (visit.announced, self.failures) = (Some(hook.is_some()), 0)
            }
            (Step::Block, Ok(_)) => visit.blocked = true,
            (Step::Close | Step::Remove, Ok(_)) => self.failures = 0,
            (Step::Block | Step::Close | Step::Remove, Err(why)) => {
                (self.refusal, self.failures) =
                    (Some(why.to_string()), self.failures.saturating_add(1));
            }
            (Step::Open | Step::Prove | Step::Announce, Err(why)) => {
                (self.last_step, self.failures) = (None, self.failures.saturating_add(1));
                return Some(HostOutcome::Waiting(format!(
                    "{}, after this: {why}",
                    step.awaited()
                )));
            }
        }
        None
    }

    fn is_out_of_patience(&self, now: Duration) -> bool {
        self.waiting_since.is_some_and(|since| now >= since + self.patience)
    }

    /// What to tell the director, and how long to wait before the next look.
    pub(super) fn conclude(
        &mut self,
        want: HostWant,
        outcome: HostOutcome,
        now: Duration,
    ) -> (HostOutcome, Option<Duration>) {
        let backoff = (Duration::from_millis(500) * (1 << self.failures.min(8))).min(LONGEST_PAUSE);
        let HostOutcome::Waiting(what) = outcome else {
            self.waiting_since = None;
            let pause = match outcome {
                HostOutcome::Released(_) => None,
                HostOutcome::Busy(_) => Some(backoff),
                _ => Some(Duration::from_secs(2)),
            };
            return (outcome, pause);
        };
        let waited = now - *self.waiting_since.get_or_insert(now);
        let left = self.patience.checked_sub(waited).filter(|left| !left.is_zero());
        // A device that is about to appear is noticed at once, and a slow one costs little.
        let eager = (waited / 8).max(Duration::from_millis(10));
        let pause = if self.failures > 0 { backoff } else { eager.min(backoff) };
        match left {
            None if want == HostWant::Use => (gave_up(self.patience, &what), Some(pause * 2)),
            _ => (HostOutcome::Waiting(what), Some(pause.min(left.unwrap_or(pause)))),
        }
    }
}

fn gave_up(patience: Duration, what: &str) -> HostOutcome {
    HostOutcome::Failed(format!("waited {} s for {what}", patience.as_secs()))
}

/// What to say of a step, or a look, that has not ended. `overdue` is the deadline that it missed.
pub(super) fn delayed(
    want: HostWant,
    step: Option<Step>,
    overdue: Option<Duration>,
) -> HostOutcome {
    let what = step.map_or("the kernel to answer about it", Step::awaited);
    match (overdue, step) {
        // A sanitize may rightly take hours.
        (None, _) | (_, Some(Step::Erase)) => HostOutcome::Waiting(what.to_owned()),
        (Some(deadline), None) if want == HostWant::Use => {
            HostOutcome::Broken(format!("reading its state has hung for {} s", deadline.as_secs()))
        }
        (Some(deadline), Some(Step::Open | Step::Prove | Step::Announce)) => {
            gave_up(deadline, what)
        }
        (Some(deadline), _) => {
            HostOutcome::Stuck(format!("{what}, which has hung for over {} s", deadline.as_secs()))
        }
    }
}

/// Known BARs are compared by size too, because a kernel short of room may shrink one.
fn no_room(item: &DeviceItem, found: &Presence) -> Option<HostOutcome> {
    let sized = |bars: &[Bar]| {
        let mut sizes: Vec<_> = bars.iter().map(|bar| bar.size).collect();
        sizes.sort();
        sizes
    };
    let (mut missing, mut spare) = (sized(&item.bars), sized(&found.attachment.bars));
    missing
        .retain(|size| spare.iter().position(|it| it >= size).map(|at| spare.remove(at)).is_none());
    let unplaced: Vec<_> = found.unplaced.iter().flatten().copied().collect();
    let is_shrunken = found.unplaced.is_empty() && found.attachment.bars.len() >= item.bars.len();
    if missing.is_empty() {
        missing = sized(&unplaced);
    }
    let what = match (&missing[..], spare.last()) {
        ([], _) if found.unplaced.is_empty() && !found.attachment.bars.is_empty() => return None,
        ([], _) => "its BARs".to_owned(),
        ([size], Some(less)) if is_shrunken => format!("its {size} BAR, and shrank it to {less}"),
        ([size], _) => format!("its {size} BAR"),
        _ => format!("its BARs of {}", list(missing)),
    };
    let address = &found.attachment.address;
    let is_whole = !unplaced.is_empty() && unplaced.len() == found.unplaced.len();
    Some(HostOutcome::NoRoom {
        why: format!("the kernel found no room at {address} for {what}"),
        bars: if is_whole { [&found.attachment.bars[..], &unplaced].concat() } else { Vec::new() },
    })
}
