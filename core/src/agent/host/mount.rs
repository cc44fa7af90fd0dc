//! The steps that bring one file system up and take it down, each chosen from a fresh look.
//!
//! ```text
//! up:    create or assemble the array, format, mount, tune
//! down:  look for users, unmount, stop the array, tidy
//! ```
//!
//! The drives are the only record of how far it has come, so a crash, a reboot or a lost ledger
//! costs nothing. Writing to them takes both the director's leave and a look that finds no data.

use std::time::Duration;

use laneyard_api::Uuid;
use laneyard_api::agent::{HostOutcome, HostWant, MountItem};

use super::procedure::Next;
use super::{Array, Content, MountStep, Point, Sight, Stack, Step, StepResult};

/// udev opens every new disk for a moment, which makes a first attempt fail now and then.
const ATTEMPTS: u32 = 4;
const WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(super) struct Procedure {
    is_wanted: bool,
    patience: Duration,
    /// The instance that the last look found mounted, and the one that has been tuned.
    mounted: Option<u64>,
    tuned: Option<u64>,
    last_step: Option<MountStep>,
    failures: u32,
    waiting_since: Option<Duration>,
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
        let is_wanted = want == HostWant::Use;
        Self { is_wanted, patience, mounted, tuned, last_step, failures, waiting_since }
    }

    pub(super) fn wait_afresh(&mut self) {
        self.waiting_since = None;
    }

    pub(super) fn next(&mut self, item: &MountItem, sight: Sight) -> Next {
        let next = match sight {
            Sight::Stack(stack) if self.is_wanted => self.bring_up(item, *stack),
            Sight::Stack(stack) => take_down(item, &stack),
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
                return fail(format!("its drives went away while it was mounted, and {user}"));
            }
            (Point::Free, _) if stack.array == Array::Broken => return take(MountStep::Stop),
            (Point::Free, _) => return build(item, stack.array, stack.content),
        };
        if item.format.is_some_and(|format| format.uuid != mounted.format.uuid) {
            return fail(format!("another file system is mounted at {}", item.point));
        }
        self.mounted = Some(mounted.instance);
        let measured = mounted.measured.as_ref().map(|it| it.asked);
        if self.tuned != self.mounted {
            take(MountStep::Tune)
        } else if item.verify.as_ref().is_some_and(|trial| Some(trial.asked) != measured) {
            take(MountStep::Verify)
        } else {
            Next::Say(HostOutcome::Mounted(mounted))
        }
    }

    /// After a reboot its drives are ready before it is, and the director must not think it so.
    pub(super) fn meanwhile(&self, step: MountStep) -> Option<HostOutcome> {
        let is_mounted = matches!(step, MountStep::Tune | MountStep::Verify);
        (!is_mounted && self.failures == 0).then(|| HostOutcome::Waiting(step.awaited().to_owned()))
    }

    pub(super) fn after(&mut self, step: MountStep, result: StepResult) -> Option<HostOutcome> {
        let Err(why) = result else {
            self.tuned = if step == MountStep::Tune { self.mounted } else { self.tuned };
            (self.last_step, self.failures) = (Some(step), 0);
            return None;
        };
        self.failures = self.failures.saturating_add(1);
        Some(match step {
            // The kernel knows of users that no look can find.
            MountStep::Unmount | MountStep::Stop if !self.is_wanted => {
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
    fail(format!("its drives hold {found}{}; nothing was formatted", expected.unwrap_or_default()))
}

fn take_down(item: &MountItem, stack: &Stack) -> Next {
    match (&stack.point, stack.users.first()) {
        (Point::Mounted(_) | Point::Stale, Some(user)) => {
            Next::Say(HostOutcome::Busy(format!("{} is in use: {user}", item.point)))
        }
        (Point::Mounted(_) | Point::Stale, None) => take(MountStep::Unmount),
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
