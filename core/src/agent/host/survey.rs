//! Reading the whole machine: now and then, and at once when something has become ready, so that
//! the director never judges a path by a reading from before its ends were there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use laneyard_api::agent::{EntryId, HostEntry, HostItem, HostOutcome};
use laneyard_api::machine::Machine;
use laneyard_api::{Address, MountPoint, PciId};

use super::Action;

const EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// What the gate holds, by slot number.
    pub held: Vec<(u16, PciId)>,
    pub machine: Machine,
}

/// Where a survey finds an entry that is ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Device(Address),
    Mount(MountPoint),
}

pub(super) fn subject(entry: &HostEntry, outcome: &HostOutcome) -> Option<Subject> {
    match (&entry.item, outcome) {
        (_, HostOutcome::Ready(found)) => found.address.parse().ok().map(Subject::Device),
        (HostItem::Mount(item), HostOutcome::Mounted(_)) => {
            Some(Subject::Mount(item.point.clone()))
        }
        _ => None,
    }
}

#[derive(Clone, Debug)]
pub(super) struct Surveys {
    ready: BTreeMap<EntryId, Subject>,
    /// Those that have been ready since the running survey began.
    running: Option<BTreeSet<EntryId>>,
    covered: BTreeSet<EntryId>,
    due: Duration,
    held: Vec<(u16, PciId)>,
    machine: Option<Arc<Machine>>,
}

impl Surveys {
    pub(super) fn new() -> Self {
        let (ready, running, covered, due, held, machine) = Default::default();
        Self { ready, running, covered, due, held, machine }
    }

    pub(super) fn set_ready(&mut self, id: &EntryId, subject: Option<Subject>, now: Duration) {
        if self.ready.get(id) == subject.as_ref() {
            return;
        }
        self.ready.remove(id);
        self.covered.remove(id);
        self.running.iter_mut().for_each(|running| _ = running.remove(id));
        if let Some(subject) = subject {
            self.ready.insert(id.clone(), subject);
            self.due = now;
        }
    }

    pub(super) fn begin(&mut self, now: Duration) -> Option<Action> {
        self.next_wake().filter(|at| *at <= now)?;
        (self.running, self.due) = (Some(self.ready.keys().cloned().collect()), Duration::MAX);
        let (mut devices, mut mounts) = (Vec::new(), Vec::new());
        for subject in self.ready.values() {
            match subject {
                Subject::Device(address) => devices.push(*address),
                Subject::Mount(point) => mounts.push(point.clone()),
            }
        }
        Some(Action::Survey(devices, mounts))
    }

    pub(super) fn finish(
        &mut self,
        Survey { held, machine }: Survey,
        now: Duration,
        rest: Duration,
    ) {
        (self.covered, self.held) = (self.running.take().unwrap_or_default(), held);
        self.due = self.due.min(now + EVERY.max(rest));
        // The same `Arc` is cheap to find unchanged, and then is not sent again.
        if self.machine.as_deref() != Some(&machine) {
            self.machine = Some(Arc::new(machine));
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.running.is_none().then_some(self.due)
    }

    pub(super) fn held(&self) -> &[(u16, PciId)] {
        &self.held
    }

    pub(super) fn covered(&self) -> &BTreeSet<EntryId> {
        &self.covered
    }

    pub(super) fn machine(&self) -> Option<&Arc<Machine>> {
        self.machine.as_ref()
    }
}
