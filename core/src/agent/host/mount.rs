//! The steps that bring one file system up and take it down, each chosen from a fresh look.
//!
//! ```text
//! up:     create or assemble the array, or connect; format, mount, tune, copy in
//! drain:  come up if need be, send the checkpoints, look for users, unmount
//! down:   look for users, unmount, stop the array or disconnect, tidy
//! ```
//!
//! The drives are the only record of how far it has come, so a crash, a reboot or a lost ledger
//! costs nothing. Writing to them takes both the director's leave and a look that finds no data.

use std::time::Duration;

use laneyard_api::agent::{HostOutcome, HostWant, MountItem};
use laneyard_api::{Transfers, Uuid};

use super::procedure::Next;
use super::{Array, Content, MountStep, Point, Setback, Sight, Stack, Step, StepResult, errands};

/// udev opens every new disk for a moment, which makes a first attempt fail now and then.
const ATTEMPTS: u32 = 4;
const WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(super) struct Procedure {
    want: HostWant,
    patience: Duration,
    /// The instance that the last look found mounted, and the one that has been tuned.
    mounted: Option<u64>,
    tuned: Option<u64>,
    last_step: Option<MountStep>,
    failures: u32,
    waiting_since: Option<Duration>,
    /// Whether what it waits for is a copy, which has deadlines of its own.
    is_copying: bool,
    transfers: Transfers,
    /// It has been unmounted with no checkpoint left to send.
    is_drained: bool,
}

fn fail(why: String) -> Next {
    Next::Say(HostOutcome::Failed(why))
}

fn take(step: MountStep) -> Next {
    Next::Do(Step::Mount(step))
}

impl Procedure {
    pub(super) fn new(want: HostWant, patience: Duration) -> Self {
        let (mounted, tuned, last_step, failures, waiting_since) = Default::default();
        let (is_copying, transfers, is_drained) = Default::default();
        Self {
            want,
            patience,
            mounted,
            tuned,
            last_step,
            failures,
            waiting_since,
            is_copying,
            transfers,
            is_drained,
        }
    }

    pub(super) fn transfers(&self) -> Option<&Transfers> {
        Some(&self.transfers).filter(|it| **it != Transfers::default())
    }

    pub(super) fn wait_afresh(&mut self) {
        self.waiting_since = None;
    }

    pub(super) fn next(&mut self, item: &MountItem, sight: Sight) -> Next {
        self.is_copying = false;
        let next = match sight {
            Sight::Stack(stack) => {
                // What a drain has sent last must still be told once it has unmounted.
                if !self.is_drained {
                    self.transfers = stack.work.progress.clone();
                }
                match self.want {
                    HostWant::Use => self.bring_up(item, *stack),
                    HostWant::Drain => self.drain(item, *stack),
                    HostWant::Clean | HostWant::Release => take_down(item, &stack),
                }
            }
            Sight::Unknown(why) => fail(why),
            Sight::Working | Sight::Absent | Sight::Present(_) | Sight::Mapping(_) => Next::Say(
                HostOutcome::Waiting("a step that the agent began before its restart".to_owned()),
            ),
        };
        // A step that has changed nothing is not repeated without a pause.
        match (self.last_step.take(), next) {
            (Some(last), Next::Do(Step::Mount(step)))
                if step == last && step != MountStep::Verify =>
            {
                Next::Say(HostOutcome::Waiting(step.awaited().to_owned()))
            }
            (_, next) => next,
        }
    }

    fn bring_up(&mut self, item: &MountItem, stack: Stack) -> Next {
        let mounted = match (stack.point, stack.users.first()) {
            (Point::Mounted(mounted), _) => mounted,
            (Point::Unusable(why), _) => return fail(why),
            (Point::Stale, None) => return take(MountStep::Unmount),
            (Point::Stale, Some(user)) => {
                let gone = if item.source.is_some() { "source" } else { "drives" };
                return fail(format!("its {gone} went away while it was mounted, and {user}"));
            }
            (Point::Free, _) if stack.array == Array::Broken => return take(MountStep::Stop),
            (Point::Free, _) => return build(item, stack.array, stack.content),
        };
        if item.format.is_some_and(|format| Some(format.uuid) != mounted.format.map(|it| it.uuid)) {
            return fail(format!("another file system is mounted at {}", item.point));
        }
        self.mounted = Some(mounted.instance);
        let measured = mounted.measured.as_ref().map(|it| it.asked);
        if self.tuned != self.mounted {
            take(MountStep::Tune)
        } else if let Some(why) = stack.outage {
            fail(why)
        } else if let Some(next) = errands::next(item, &stack.work) {
            self.is_copying = true;
            next
        } else if item.verify.as_ref().is_some_and(|trial| Some(trial.asked) != measured) {
            take(MountStep::Verify)
        } else {
            Next::Say(HostOutcome::Mounted(mounted))
        }
    }

    /// Only the mounted file system can show that it has no checkpoint left to send.
    fn drain(&mut self, item: &MountItem, stack: Stack) -> Next {
        match stack.point {
            Point::Mounted(_) => {
                let sending = errands::next_before_leaving(item, &stack.work);
                self.is_copying = sending.is_some();
                sending.unwrap_or_else(|| unmount(item, &stack, MountStep::UnmountIfSent))
            }
            _ if self.is_drained => Next::Say(HostOutcome::Drained),
            _ => self.bring_up(item, stack),
        }
    }

    /// After a reboot its drives are ready before it is, and the director must not think it so.
    pub(super) fn meanwhile(&self, step: MountStep) -> Option<HostOutcome> {
        (!step.leaves_it_mounted() && self.failures == 0)
            .then(|| HostOutcome::Waiting(step.awaited().to_owned()))
    }

    pub(super) fn after(&mut self, step: MountStep, result: StepResult) -> Option<HostOutcome> {
        let Err(why) = result else {
            self.tuned = if step == MountStep::Tune { self.mounted } else { self.tuned };
            self.is_drained |= step == MountStep::UnmountIfSent;
            (self.last_step, self.failures) = (Some(step), 0);
            return None;
        };
        self.failures = self.failures.saturating_add(1);
        Some(match step {
            // The kernel knows of users that no look can find.
            MountStep::Unmount | MountStep::Stop if self.want == HostWant::Release => {
                HostOutcome::Busy(why.to_string())
            }
            MountStep::UnmountIfSent if matches!(why, Setback::Failed(_)) => {
                HostOutcome::Busy(why.to_string())
            }
            _ if self.failures >= ATTEMPTS => HostOutcome::Failed(why.to_string()),
            _ => HostOutcome::Waiting(format!("{}, after this: {why}", step.awaited())),
        })
    }

    pub(super) fn conclude(
        &mut self,
        outcome: HostOutcome,
        now: Duration,
    ) -> (HostOutcome, Option<Duration>) {
        let backoff = Duration::from_millis(250) * (1 << self.failures.min(5));
        let HostOutcome::Waiting(what) = outcome else {
            self.waiting_since = None;
            let pause = match outcome {
                HostOutcome::Released(_) => None,
                HostOutcome::Busy(_) => Some(backoff * 2),
                _ => Some(backoff.max(WATCH)),
            };
            return (outcome, pause);
        };
        self.waiting_since.take_if(|_| self.is_copying);
        if now < *self.waiting_since.get_or_insert(now) + self.patience {
            return (HostOutcome::Waiting(what), Some(backoff));
        }
        let why = format!("waited {} s for {what}", self.patience.as_secs());
        (HostOutcome::Failed(why), Some(WATCH))
    }
}

/// The next step towards something to mount.
fn build(item: &MountItem, array: Array, content: Content) -> Next {
    let new = item.format.filter(|_| item.may_make);
    let is_new = |uuid: Uuid| new.is_some_and(|format| format.uuid == uuid);
    let is_unused = match content {
        Content::Unfinished(uuid) => is_new(uuid),
        _ => content == Content::Blank,
    };
    let found = match (content, array) {
        (Content::Unread(what), _) => return Next::Say(HostOutcome::Waiting(what)),
        (Content::Unconnected, _) => return take(MountStep::Connect),
        (Content::Remote, _) => return take(MountStep::Mount),
        (Content::Filesystem(found), _) if item.format.is_none_or(|it| it.uuid == found.uuid) => {
            return take(MountStep::Mount);
        }
        (Content::Members(uuid), _) if new.is_none() || is_new(uuid) => {
            return take(MountStep::Assemble);
        }
        (_, Array::Running(uuid)) if is_unused && is_new(uuid) => return take(MountStep::Format),
        (_, Array::None) if is_unused && let Some(format) = new => {
            return take(if format.raid.is_some() { MountStep::Create } else { MountStep::Format });
        }
        (Content::Filesystem(found), _) => format!("another file system, {}", found.uuid),
        (Content::Other(what), _) => what,
        (Content::Members(uuid), _) => format!("another array, {uuid}"),
        (Content::Unfinished(_), _) => "only part of an array or file system".to_owned(),
        (Content::Blank, _) => "no file system".to_owned(),
    };
    let expected = item.format.filter(|_| new.is_none()).map(|it| format!(", not {}", it.uuid));
    let holder = if item.source.is_some() { "its namespace holds" } else { "its drives hold" };
    fail(format!("{holder} {found}{}; nothing was formatted", expected.unwrap_or_default()))
}

fn unmount(item: &MountItem, stack: &Stack, step: MountStep) -> Next {
    match stack.users.first().filter(|_| !item.is_forced) {
        Some(user) => Next::Say(HostOutcome::Busy(format!("{} is in use: {user}", item.point))),
        None => take(step),
    }
}

fn take_down(item: &MountItem, stack: &Stack) -> Next {
    match stack.point {
        Point::Mounted(_) | Point::Stale => unmount(item, stack, MountStep::Unmount),
        _ if stack.is_connected => take(MountStep::Disconnect),
        _ if stack.array != Array::None => take(MountStep::Stop),
        _ if stack.has_leftovers => take(MountStep::Tidy),
        _ => Next::Say(HostOutcome::Released(None)),
    }
}

/// Nothing, if what was last said still holds.
pub(super) fn delayed(step: Option<MountStep>, overdue: Option<Duration>) -> Option<HostOutcome> {
    let what = step.map_or("its drives to answer", MountStep::awaited);
    match (step, overdue) {
        // It has a deadline of its own, and the mount is as ready as it was.
        (Some(MountStep::Verify), _) => None,
        // On large drives this may rightly take minutes.
        (Some(MountStep::Format), _) | (_, None) => Some(HostOutcome::Waiting(what.to_owned())),
        (_, Some(deadline)) => Some(HostOutcome::Stuck(format!(
            "{what}, which has hung for over {} s",
            deadline.as_secs()
        ))),
    }
}
