//! The host agent's decisions: which entries to work on, in what order, and when to look again.
//!
//! An entry has one look or step at a time, whatever its generation, so nothing is reported as
//! released while earlier work on it is still running. `device`, `mount` and `memory` choose
//! the steps.

mod device;
mod errands;
pub mod gate;
mod mapping;
mod memory;
mod mount;
mod orphans;
mod procedure;
mod services;
mod sight;
mod stack;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneyard_api::agent::{
    Answer, Cleaning, EntryId, HostDesired, HostEntry, HostItem, HostOutcome, HostReport, HostWant,
};
use laneyard_api::{Address, Generation, MountPoint, machine};
use serde::{Deserialize, Serialize};

pub use self::errands::{Effort, Work};
pub use self::mapping::{Exposure, Mapping, MemoryStep, Range};
use self::procedure::{Next, Procedure};
use self::services::Services;
pub use self::services::Signal;
pub use self::sight::{Access, Presence, Setback, Sight, Step, StepResult, User};
pub use self::stack::{Array, Content, MountStep, Point, Stack};
pub use self::survey::Survey;
use self::survey::Surveys;
use super::{Refusal, is_newer};

/// How long a step may take before the director is told what is being waited for.
const SLOW: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub desired: Option<HostDesired>,
    /// The site's services that may have been stopped, and so must be started again.
    #[serde(default)]
    pub stopped: BTreeSet<String>,
    /// So that a restart neither erases a drive twice nor reopens one that it has called released.
    #[serde(default)]
    pub cleaned: BTreeMap<EntryId, Answer<Cleaning>>,
    /// Sources that it must release though no entry asks it to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<HostEntry>,
}

#[derive(Clone, Debug)]
pub enum Input {
    Disconnected,
    Seen(EntryId, Sight),
    Done(EntryId, StepResult),
    Signalled(String, Result<(), String>),
    Surveyed(Box<Survey>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Save(Ledger),
    /// Find the entry's device, and change nothing.
    Look(HostEntry),
    Do(HostEntry, Step),
    /// Let go of whatever is kept for an entry that has gone.
    Forget(EntryId),
    Signal(String, Signal),
    /// Read the machine, with the devices and mounts that are ready.
    Survey(Vec<Address>, Vec<MountPoint>),
}

#[derive(Clone, Debug)]
struct Progress {
    generation: Generation,
    procedure: Procedure,
    outcome: Option<HostOutcome>,
    /// The step to take next, or `None` for a look.
    step: Option<Step>,
    /// Never, once it is released.
    due: Option<Duration>,
}

#[derive(Clone, Debug)]
struct Running {
    generation: Generation,
    step: Option<Step>,
    since: Duration,
    /// When to say that it has not ended.
    alarm: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    ledger: Ledger,
    unsaved: bool,
    /// Whether the present session has confirmed the desired state. Until it has, the gate stays
    /// as it is: the director may have given the devices away since.
    connected: bool,
    /// How long a device may take to come up, and a step to end.
    patience: Duration,
    /// The shortest pause before another look at a device that is ready.
    rest: Duration,
    running: BTreeMap<EntryId, Running>,
    progress: BTreeMap<EntryId, Progress>,
    services: Services,
    surveys: Surveys,
}

impl Machine {
    pub fn new(ledger: Ledger, patience: Duration) -> Self {
        Self {
            ledger,
            unsaved: false,
            connected: false,
            patience,
            rest: Duration::ZERO,
            running: BTreeMap::new(),
            progress: BTreeMap::new(),
            services: Services::default(),
            surveys: Surveys::new(),
        }
    }

    /// Looks at ready devices, and at the whole machine, no more often than this.
    pub fn resting(self, rest: Duration) -> Self {
        Self { rest, ..self }
    }

    pub fn accept(&mut self, desired: HostDesired) -> Result<(), Refusal> {
        self.connected = false;
        // Rule 4.
        if is_newer(&desired, self.ledger.desired.as_ref(), |it| it.stamp)? {
            let current: BTreeMap<_, _> =
                desired.entries.iter().map(|it| (&it.id, it.generation)).collect();
            self.ledger.cleaned.retain(|id, done| current.get(id) == Some(&done.generation));
            let is_released =
                |it: &&HostEntry| matches!(self.outcome(&it.id), Some(HostOutcome::Released(_)));
            self.ledger.orphans =
                orphans::left_by(entries(&self.ledger).filter(|it| !is_released(it)), &desired);
            self.ledger.desired = Some(desired);
            self.unsaved = true;
        }
        self.connected = true;
        Ok(())
    }

    pub fn handle(&mut self, input: Input, now: Duration) {
        match input {
            Input::Disconnected => self.connected = false,
            Input::Seen(id, sight) => {
                self.advance(&id, now, |procedure, entry, _| {
                    Some(procedure.next(entry, sight, now))
                });
            }
            Input::Done(id, result) => self.advance(&id, now, |procedure, _, step| {
                procedure.after(step?, result, now).map(Next::Say)
            }),
            Input::Signalled(name, result) => {
                self.unsaved |= self.services.finish(&name, result, &mut self.ledger.stopped, now);
            }
            Input::Surveyed(survey) => self.surveys.finish(*survey, now, self.rest),
        }
    }

    /// Ends an entry's look or step. If `decide` has nothing to say, the next thing is a look.
    fn advance(
        &mut self,
        id: &EntryId,
        now: Duration,
        decide: impl FnOnce(&mut Procedure, &HostEntry, Option<Step>) -> Option<Next>,
    ) {
        let Some(ended) = self.running.remove(id) else { return };
        let entry =
            entries(&self.ledger).find(|it| it.id == *id && it.generation == ended.generation);
        let Some((entry, progress)) = entry.zip(self.progress.get_mut(id)) else { return };
        (progress.step, progress.due) = (None, Some(now));
        let (next, want) = (decide(&mut progress.procedure, entry, ended.step), entry.want);
        let subject = match &next {
            Some(Next::Say(outcome)) => survey::subject(entry, outcome),
            _ => None,
        };
        let cleaned = progress.procedure.cleaning().cloned();
        let cleaned = cleaned.map(|outcome| Answer { generation: ended.generation, outcome });
        if self.ledger.cleaned.get(id) != cleaned.as_ref() {
            self.ledger.cleaned.remove(id);
            self.ledger.cleaned.extend(cleaned.map(|cleaned| (id.clone(), cleaned)));
            self.unsaved = true;
        }
        let outcome = match next {
            None => return,
            Some(Next::Do(step)) => {
                // Whatever it was, it is no longer what the last survey saw.
                if !matches!(
                    step,
                    Step::Mount(MountStep::Verify | MountStep::Start(_) | MountStep::Halt)
                ) {
                    self.surveys.set_ready(id, None, now);
                }
                if let Some(outcome) = progress.procedure.meanwhile(want, step) {
                    progress.outcome = Some(outcome);
                }
                return progress.step = Some(step);
            }
            Some(Next::Quiet(service)) => {
                self.services.ask_for_quiet(id, &service, now);
                HostOutcome::Waiting(format!("service {service} to stop"))
            }
            Some(Next::Say(outcome)) => outcome,
        };
        let (outcome, pause) = progress.procedure.conclude(want, outcome, now);
        if !matches!(outcome, HostOutcome::Waiting(_) | HostOutcome::Drained) {
            self.services.end_quiet(id);
        }
        self.surveys.set_ready(id, subject, now);
        let rest =
            if matches!(outcome, HostOutcome::Ready(_)) { self.rest } else { Duration::ZERO };
        (progress.outcome, progress.due) = (Some(outcome), pause.map(|it| now + it.max(rest)));
    }

    /// What to do now, in order.
    pub fn actions(&mut self, now: Duration) -> Vec<Action> {
        let mut actions = self.follow_entries(now);
        self.notice_delays(now);
        self.hold_back(now);
        let due: Vec<_> =
            self.work().filter(|(_, at)| *at <= now).map(|(it, _)| it.clone()).collect();
        for entry in due {
            let step = self.progress.get_mut(&entry.id).and_then(|progress| progress.step.take());
            let alarm =
                Some(now + if step.is_some() { SLOW.min(self.patience) } else { self.patience });
            let running = Running { generation: entry.generation, step, since: now, alarm };
            self.running.insert(entry.id.clone(), running);
            actions.push(match step {
                Some(step) => Action::Do(entry, step),
                None => Action::Look(entry),
            });
        }
        for (name, signal) in self.services.signals(&self.ledger.stopped, now) {
            self.unsaved |= self.ledger.stopped.insert(name.clone());
            actions.push(Action::Signal(name, signal));
        }
        actions.extend(self.surveys.begin(now));
        if std::mem::take(&mut self.unsaved) {
            actions.insert(0, Action::Save(self.ledger.clone()));
        }
        actions
    }

    /// Starts afresh on entries that have changed, and forgets those that have gone.
    fn follow_entries(&mut self, now: Duration) -> Vec<Action> {
        let current: BTreeMap<_, _> = entries(&self.ledger).map(|it| (&it.id, it)).collect();
        let is_gone =
            |id: &EntryId, _: &mut _| !current.contains_key(id) && !self.running.contains_key(id);
        let gone: Vec<_> = self.progress.extract_if(.., is_gone).map(|(id, _)| id).collect();
        for (id, entry) in current {
            match self.progress.get_mut(id).filter(|it| it.generation == entry.generation) {
                // A step is as fresh as the look that chose it, so it is not kept for later.
                Some(progress) if !self.connected => {
                    progress.step = None;
                    progress.procedure.wait_afresh();
                }
                Some(_) => {}
                None => {
                    let cleaned = self.ledger.cleaned.get(id).map(|done| done.outcome.clone());
                    let (generation, procedure) =
                        (entry.generation, Procedure::new(entry, self.patience, cleaned));
                    self.surveys.set_ready(id, None, now);
                    let fresh = Progress {
                        generation,
                        procedure,
                        outcome: None,
                        step: None,
                        due: Some(now),
                    };
                    self.progress.insert(id.clone(), fresh);
                }
            }
        }
        for id in &gone {
            self.services.end_quiet(id);
            self.surveys.set_ready(id, None, now);
        }
        gone.into_iter().map(Action::Forget).collect()
    }

    /// Work that hangs is never abandoned, since it may yet take effect. It is only reported.
    fn notice_delays(&mut self, now: Duration) {
        for entry in entries(&self.ledger) {
            let running = self.running.get_mut(&entry.id);
            let Some((running, progress)) = running.zip(self.progress.get_mut(&entry.id)) else {
                continue;
            };
            let is_unanswered = progress.outcome.is_none() && running.alarm.is_none();
            if running.alarm.is_some_and(|at| at <= now) || is_unanswered {
                let deadline = running.since + self.patience;
                running.alarm = Some(deadline).filter(|deadline| now < *deadline);
                let overdue = running.alarm.is_none().then_some(self.patience);
                progress.outcome =
                    (procedure::delayed(entry, running.step, overdue)).or(progress.outcome.take());
            }
        }
    }

    /// An entry that may not run has nothing of its own to say, and must look again when it may.
    fn hold_back(&mut self, now: Duration) {
        let held = entries(&self.ledger).filter(|it| !self.is_next(it));
        let held: Vec<_> = held.map(|entry| (entry.id.clone(), self.obstacle(entry))).collect();
        for (id, obstacle) in held {
            if let Some(progress) = self.progress.get_mut(&id) {
                (progress.step, progress.outcome) = (None, obstacle);
                self.surveys.set_ready(&id, None, now);
            }
        }
    }

    /// A drive is as busy as the mount on it, so that force can take it all the same.
    fn obstacle(&self, entry: &HostEntry) -> Option<HostOutcome> {
        self.dependants(entry).filter(|_| entry.want != HostWant::Use).find_map(|other| {
            let is_obstacle = |outcome: &&HostOutcome| {
                use HostOutcome::{Busy, Failed, Stuck, Waiting};
                matches!(outcome, Busy(_) | Failed(_) | Stuck(_) | Waiting(_))
            };
            self.outcome(&other.id).filter(is_obstacle).cloned()
        })
    }

    fn outcome(&self, id: &EntryId) -> Option<&HostOutcome> {
        self.progress.get(id)?.outcome.as_ref()
    }

    fn dependants<'a>(&'a self, entry: &'a HostEntry) -> impl Iterator<Item = &'a HostEntry> {
        entries(&self.ledger).filter(|other| other.needs.contains(&entry.id))
    }

    /// When `actions` will have something more to do, if no input comes first.
    pub fn next_wake(&self) -> Option<Duration> {
        let alarms = entries(&self.ledger).filter_map(|it| self.running.get(&it.id)?.alarm);
        (self.work().map(|(_, at)| at).chain(alarms))
            .chain(self.services.next_wake())
            .chain(self.surveys.next_wake())
            .min()
    }

    /// The entries that may run, and when each is due.
    fn work(&self) -> impl Iterator<Item = (&HostEntry, Duration)> {
        entries(&self.ledger)
            .filter(|it| self.connected && !self.running.contains_key(&it.id) && self.is_next(it))
            .filter_map(|entry| Some((entry, self.progress.get(&entry.id)?.due?)))
    }

    /// Entries come up in order and go down in reverse.
    fn is_next(&self, entry: &HostEntry) -> bool {
        let outcome = |id| self.outcome(id);
        match (entry.want, &entry.item) {
            (HostWant::Use, _) | (HostWant::Drain, HostItem::Mount(_)) => {
                entry.needs.iter().all(|id| matches!(outcome(id), Some(HostOutcome::Ready(_))))
            }
            _ => (self.dependants(entry))
                .all(|other| matches!(outcome(&other.id), Some(HostOutcome::Released(_)))),
        }
    }

    /// To be sent before the report.
    pub fn survey(&self) -> Option<&Arc<machine::Machine>> {
        self.surveys.machine()
    }

    pub fn report(&self) -> HostReport {
        let (strays, surveyed) = (self.surveys.held().to_vec(), self.surveys.covered().clone());
        let mut report = HostReport { strays, surveyed, ..HostReport::default() };
        for HostEntry { id, item, .. } in entries(&self.ledger) {
            if let HostItem::Device(item) = item {
                report.strays.retain(|(slot, _)| item.slot != Some(*slot));
            }
            let Some(Progress { generation, outcome, procedure, .. }) = self.progress.get(id)
            else {
                continue;
            };
            let answer = outcome.clone().map(|outcome| Answer { generation: *generation, outcome });
            if let Some(answer) = answer {
                report.answers.insert(id.clone(), answer);
                report.reached.extend(procedure.reached().map(|reached| (id.clone(), reached)));
                report.transfers.extend(procedure.transfers().map(|it| (id.clone(), it.clone())));
            }
        }
        report
    }
}

fn entries(ledger: &Ledger) -> impl Iterator<Item = &HostEntry> {
    ledger.desired.iter().flat_map(|desired| &desired.entries).chain(&ledger.orphans)
}
