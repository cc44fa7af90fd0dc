//! The host agent's decisions: which entries to work on, in what order, and when to look again.
//!
//! An entry has one task at a time, whatever its generation, so nothing is reported as released
//! while earlier work on it is still running.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use laneyard_api::Generation;
use laneyard_api::agent::{
    Answer, EntryId, HostDesired, HostEntry, HostOutcome, HostReport, HostWant,
};
use serde::{Deserialize, Serialize};

use super::{Refusal, is_newer};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub desired: Option<HostDesired>,
}

#[derive(Debug)]
pub enum Input {
    Disconnected,
    Finished(EntryId, Answer<HostOutcome>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Save(Ledger),
    /// Take one step towards what the entry wants, and say where it stands.
    Run(HostEntry),
}

#[derive(Clone, Debug)]
struct Progress {
    generation: Generation,
    outcome: HostOutcome,
    /// When it last was not waiting, or began.
    waiting_since: Duration,
    /// Never, once it is released.
    again_at: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    ledger: Ledger,
    unsaved: bool,
    /// Whether the present session has confirmed the desired state.
    connected: bool,
    /// How long a device may take to come up.
    patience: Duration,
    running: BTreeSet<EntryId>,
    progress: BTreeMap<EntryId, Progress>,
}

impl Machine {
    pub fn new(ledger: Ledger, patience: Duration) -> Self {
        let (running, progress) = Default::default();
        Self { ledger, unsaved: false, connected: false, patience, running, progress }
    }

    pub fn accept(&mut self, desired: HostDesired) -> Result<(), Refusal> {
        self.connected = false;
        if is_newer(&desired, self.ledger.desired.as_ref(), |it| it.stamp)? {
            let current: BTreeMap<_, _> =
                desired.entries.iter().map(|it| (&it.id, it.generation)).collect();
            self.progress.retain(|id, progress| current.get(id) == Some(&progress.generation));
            self.ledger.desired = Some(desired);
            self.unsaved = true;
        }
        self.connected = true;
        Ok(())
    }

    pub fn handle(&mut self, input: Input, now: Duration) {
        let Input::Finished(id, Answer { generation, outcome }) = input else {
            self.connected = false;
            return;
        };
        self.running.remove(&id);
        let Some(entry) = self.entries().find(|it| it.id == id && it.generation == generation)
        else {
            return;
        };
        let waiting_since = match (self.progress.get(&id), &outcome) {
            (Some(before), HostOutcome::Waiting(_)) => before.waiting_since,
            _ => now,
        };
        let is_overdue = entry.want == HostWant::Use && now >= waiting_since + self.patience;
        let outcome = match outcome {
            HostOutcome::Waiting(what) if is_overdue => {
                HostOutcome::Failed(format!("waited {} s for {what}", self.patience.as_secs()))
            }
            outcome => outcome,
        };
        let pause = match outcome {
            HostOutcome::Released => None,
            // A device that is about to appear is noticed at once, and a slow one costs little.
            HostOutcome::Waiting(_) => Some(
                ((now - waiting_since) / 8)
                    .clamp(Duration::from_millis(10), Duration::from_millis(500)),
            ),
            HostOutcome::Busy(_) => Some(Duration::from_millis(500)),
            _ => Some(Duration::from_secs(2)),
        };
        let again_at = pause.map(|pause| now + pause);
        self.progress.insert(id, Progress { generation, outcome, waiting_since, again_at });
    }

    /// What to do now, in order.
    pub fn actions(&mut self, now: Duration) -> Vec<Action> {
        let due = self.work().filter(|(_, at)| *at <= now);
        let due: Vec<HostEntry> = due.map(|(entry, _)| entry.clone()).collect();
        self.running.extend(due.iter().map(|entry| entry.id.clone()));
        let save = std::mem::take(&mut self.unsaved).then(|| Action::Save(self.ledger.clone()));
        save.into_iter().chain(due.into_iter().map(Action::Run)).collect()
    }

    /// When `actions` will have something more to do, if no input comes first.
    pub fn next_wake(&self) -> Option<Duration> {
        self.work().map(|(_, at)| at).min()
    }

    /// The entries that may run, and when each is due.
    fn work(&self) -> impl Iterator<Item = (&HostEntry, Duration)> {
        (self.entries())
            .filter(|entry| {
                self.connected && !self.running.contains(&entry.id) && self.is_next(entry)
            })
            .filter_map(|entry| match self.progress.get(&entry.id) {
                Some(progress) => Some((entry, progress.again_at?)),
                None => Some((entry, Duration::ZERO)),
            })
    }

    /// Entries come up in order and go down in reverse.
    fn is_next(&self, entry: &HostEntry) -> bool {
        let outcome = |id| self.progress.get(id).map(|progress| &progress.outcome);
        match entry.want {
            HostWant::Use => {
                entry.needs.iter().all(|id| matches!(outcome(id), Some(HostOutcome::Ready(_))))
            }
            HostWant::Release => (self.entries().filter(|other| other.needs.contains(&entry.id)))
                .all(|other| outcome(&other.id) == Some(&HostOutcome::Released)),
        }
    }

    fn entries(&self) -> impl Iterator<Item = &HostEntry> {
        self.ledger.desired.iter().flat_map(|desired| &desired.entries)
    }

    pub fn report(&self) -> HostReport {
        let answers = self.progress.iter().map(|(id, Progress { generation, outcome, .. })| {
            (id.clone(), Answer { generation: *generation, outcome: outcome.clone() })
        });
        HostReport { problem: None, answers: answers.collect() }
    }
}
