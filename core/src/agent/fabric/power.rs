//! The fabric agent's decisions about hosts' power. A BMC has one call at a time, and an entry is
//! answered only from a reading that began after it came.

use std::collections::BTreeMap;
use std::time::Duration;

use laneyard_api::agent::{Answer, PowerEntry, PowerOutcome, PowerWant};
use laneyard_api::{Generation, HostName, Power};

use super::Action;

/// A BMC is a small computer, and some fall over if they are asked too often.
const LOOK_EVERY: Duration = Duration::from_secs(3);
/// A host that is still booting may miss a request to shut down.
const ASK_AGAIN: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerCall {
    Read,
    ShutDown,
    Start,
}

#[derive(Clone, Debug, Default)]
struct Watch {
    generation: Generation,
    seen: Option<Result<Power, String>>,
    /// Why the last request to switch it failed.
    failure: Option<String>,
    look_at: Duration,
    ask_at: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Warden {
    watches: BTreeMap<HostName, Watch>,
    /// With the generation that each is for.
    calls: BTreeMap<HostName, (PowerCall, Generation)>,
}

/// The entries under which a host has been seen to be on. If it is off again, someone wants it so.
pub type Started = BTreeMap<HostName, Generation>;

impl Warden {
    pub(super) fn follow(&mut self, entries: &[PowerEntry]) {
        let mut old = std::mem::take(&mut self.watches);
        for PowerEntry { host, generation, .. } in entries {
            let known = old.remove(host).filter(|watch| watch.generation == *generation);
            let new = || Watch { generation: *generation, ..Watch::default() };
            self.watches.insert(host.clone(), known.unwrap_or_else(new));
        }
    }

    /// Returns the generation under which the host has now been seen to be on, if it has.
    pub(super) fn finish(
        &mut self,
        host: &HostName,
        result: Result<Power, String>,
        now: Duration,
    ) -> Option<Generation> {
        let (call, generation) = self.calls.remove(host)?;
        let watch = self.watches.get_mut(host).filter(|it| it.generation == generation)?;
        if call != PowerCall::Read {
            watch.ask_at = now + if result.is_ok() { ASK_AGAIN } else { RETRY };
            (watch.failure, watch.look_at) = (result.err(), now);
            return None;
        }
        watch.look_at = now + LOOK_EVERY;
        (*watch.seen.insert(result) == Ok(Power::On)).then_some(generation)
    }

    /// The next call for an entry, and when it is due.
    fn next(&self, entry: &PowerEntry, started: &Started) -> Option<(Duration, PowerCall)> {
        let watch = self.watches.get(&entry.host)?;
        if self.calls.contains_key(&entry.host) || has_started(entry, started) {
            return None;
        }
        let switch = match (entry.want, &watch.seen) {
            (PowerWant::Off, Some(Ok(Power::On))) => Some(PowerCall::ShutDown),
            (PowerWant::On, Some(Ok(Power::Off))) => Some(PowerCall::Start),
            _ => None,
        };
        let switch = switch.filter(|_| watch.ask_at < watch.look_at).map(|it| (watch.ask_at, it));
        Some(switch.unwrap_or((watch.look_at, PowerCall::Read)))
    }

    pub(super) fn next_wake(&self, entries: &[PowerEntry], started: &Started) -> Option<Duration> {
        entries.iter().filter_map(|entry| Some(self.next(entry, started)?.0)).min()
    }

    pub(super) fn actions(
        &mut self,
        entries: &[PowerEntry],
        started: &Started,
        now: Duration,
    ) -> Vec<Action> {
        let due = entries.iter().filter_map(|entry| {
            let (_, call) = self.next(entry, started).filter(|(due, _)| *due <= now)?;
            self.calls.insert(entry.host.clone(), (call, entry.generation));
            Some(Action::Power(entry.host.clone(), call))
        });
        due.collect()
    }

    pub(super) fn answers(
        &self,
        entries: &[PowerEntry],
        started: &Started,
    ) -> BTreeMap<HostName, Answer<PowerOutcome>> {
        let outcome = |entry: &PowerEntry| {
            if has_started(entry, started) {
                return Some(PowerOutcome::On);
            }
            let watch = self.watches.get(&entry.host)?;
            Some(match (watch.seen.as_ref()?, &watch.failure) {
                (Ok(Power::Off), _) if entry.want != PowerWant::On => PowerOutcome::Off,
                (Err(why), _) | (_, Some(why)) => PowerOutcome::Unknown(why.clone()),
                (Ok(Power::Off), None) => PowerOutcome::Off,
                (Ok(Power::On), None) => PowerOutcome::On,
                (Ok(Power::Unknown), None) => PowerOutcome::Unknown("it is changing".to_owned()),
            })
        };
        let answers = entries.iter().filter_map(|entry| {
            let answer = Answer { generation: entry.generation, outcome: outcome(entry)? };
            Some((entry.host.clone(), answer))
        });
        answers.collect()
    }
}

fn has_started(entry: &PowerEntry, started: &Started) -> bool {
    started.get(&entry.host) == Some(&entry.generation)
}
