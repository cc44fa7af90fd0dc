//! Stopping the site's services that keep devices open, such as exporters, and starting them again.
//!
//! One exporter holds every GPU, so it is stopped once for all that are leaving. Its name is in the
//! ledger before it is stopped, so that it is started again whatever becomes of the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use laneyard_api::agent::EntryId;

/// The longest that one device keeps a service stopped. By then it is blocked, or never will be.
const LONGEST_QUIET: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Stop,
    Start,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Services {
    /// Until when each entry needs each service stopped.
    quiet: BTreeMap<(EntryId, String), Duration>,
    running: BTreeMap<String, Signal>,
    /// Those that this run of the agent has stopped. The ledger may know of others.
    stopped: BTreeSet<String>,
    retries: BTreeMap<String, Duration>,
}

impl Services {
    pub(super) fn ask_for_quiet(&mut self, entry: &EntryId, service: &str, now: Duration) {
        self.quiet.entry((entry.clone(), service.to_owned())).or_insert(now + LONGEST_QUIET);
    }

    pub(super) fn end_quiet(&mut self, entry: &EntryId) {
        self.quiet.retain(|(other, _), _| other != entry);
    }

    pub(super) fn signals(
        &mut self,
        ledger: &BTreeSet<String>,
        now: Duration,
    ) -> Vec<(String, Signal)> {
        self.quiet.retain(|_, until| now < *until);
        self.retries.retain(|_, at| now < *at);
        let wanted: BTreeSet<_> = self.quiet.keys().map(|(_, name)| name.clone()).collect();
        let stops = wanted.difference(&self.stopped).map(|name| (name.clone(), Signal::Stop));
        let starts = ledger.difference(&wanted).filter(|name| !self.retries.contains_key(*name));
        let mut signals: Vec<_> =
            stops.chain(starts.map(|name| (name.clone(), Signal::Start))).collect();
        signals.retain(|(name, _)| !self.running.contains_key(name));
        self.running.extend(signals.iter().cloned());
        signals
    }

    /// Returns whether the ledger has changed.
    pub(super) fn finish(
        &mut self,
        name: &str,
        result: Result<(), String>,
        ledger: &mut BTreeSet<String>,
        now: Duration,
    ) -> bool {
        if self.running.remove(name) == Some(Signal::Stop) {
            // Whether it worked shows in the next look at the device.
            self.stopped.insert(name.to_owned());
            return false;
        }
        self.stopped.remove(name);
        if result.is_err() {
            self.retries.insert(name.to_owned(), now + RETRY);
        }
        result.is_ok() && ledger.remove(name)
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.quiet.values().chain(self.retries.values()).copied().min()
    }
}
