//! The fabric agent's decisions.
//!
//! A switch checks no generations, so this machine stands in for it: one command at a time for a
//! port, written in the journal before it is issued. Rule 8: a port has no answer while a command
//! is outstanding, nor until the switch has been read after the command ended.

mod memory;
mod power;

use std::collections::BTreeMap;
use std::time::Duration;

use laneyard_api::agent::{
    Answer, Binding, FabricDesired, FabricEntry, FabricOutcome, FabricReport, FabricWant, Loan,
    PowerEntry, PowerWant,
};
use laneyard_api::{Hop, HostName, Inventory, Port, Power, Telemetry};
use serde::{Deserialize, Serialize};

pub use self::memory::MemoryCommand;
use self::memory::{Facts, Lender};
use self::power::Warden;
pub use self::power::{PowerCall, Started};
use super::{Refusal, is_newer};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// How many binds must fail before the director is told so.
const ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub desired: Option<FabricDesired>,
    /// Commands that may not have ended.
    pub journal: BTreeMap<Port, Command>,
    #[serde(default)]
    pub memory_journal: Vec<MemoryCommand>,
    #[serde(default)]
    pub started: Started,
}

impl Ledger {
    fn power_entries(&self) -> &[PowerEntry] {
        self.desired.as_ref().map_or(&[], |desired| &desired.power)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// With a slot, under that hot-plug port of the host and no other.
    Bind {
        upstream: Port,
        slot: Option<u16>,
    },
    Unbind {
        upstream: Port,
    },
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bind { upstream, .. } => write!(f, "bind to {upstream}"),
            Self::Unbind { upstream } => write!(f, "unbind from {upstream}"),
        }
    }
}

/// Why a command did not simply succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// It has ended, and will have no later effect.
    #[error("{0}")]
    Refused(String),
    /// It may yet take effect.
    #[error("{0}")]
    Unknown(String),
}

/// One reading of the whole fabric.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observation {
    pub inventory: Inventory,
    /// Every port that is not known to be unbound. A memory device's is here only while its loans
    /// cannot be read, as `Unknown`.
    pub bindings: BTreeMap<Port, Binding>,
    pub hops: Vec<Hop>,
    /// By the name of a switch or a port.
    pub telemetry: BTreeMap<String, Telemetry>,
    /// Every piece of memory that a host has, be it a whole device.
    pub loans: Vec<Loan>,
}

#[derive(Clone, Debug)]
pub enum Input {
    Disconnected,
    /// The result of `Issue` or `Settle`.
    Finished(Port, Result<(), CommandError>),
    MemoryFinished(MemoryCommand, Result<(), CommandError>),
    Observed(Result<Observation, String>),
    /// The result of `Power`. What it says of the host counts only for a reading.
    Power(HostName, Result<Power, String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Save(Ledger),
    Issue(Port, Command),
    /// Find out that a command of unknown fate has ended.
    Settle(Port, Command),
    IssueMemory(MemoryCommand),
    SettleMemory(MemoryCommand),
    Observe,
    Power(HostName, PowerCall),
}

#[derive(Clone, Debug, Default)]
struct PortState {
    running: bool,
    /// The number of the first reading that is new enough to answer from.
    fresh_from: u64,
    attempts: u32,
    failure: Option<String>,
    not_before: Duration,
}

/// The latest, with its number.
type Reading = Option<(u64, Result<Observation, String>)>;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    ledger: Ledger,
    unsaved: bool,
    /// Without its journal the agent cannot know what is outstanding, so it only reports.
    lost: bool,
    /// Whether the present session has confirmed the desired state.
    connected: bool,
    ports: BTreeMap<Port, PortState>,
    lender: Lender,
    warden: Warden,
    readings_begun: u64,
    reading_under_way: bool,
    reading: Reading,
    next_reading: Duration,
}

impl Machine {
    /// `None` is a ledger that has been lost.
    pub fn new(ledger: Option<Ledger>) -> Self {
        Self { lost: ledger.is_none(), ledger: ledger.unwrap_or_default(), ..Self::default() }
    }

    pub fn accept(&mut self, desired: FabricDesired) -> Result<(), Refusal> {
        self.connected = false;
        // Rule 2.
        if is_newer(&desired, self.ledger.desired.as_ref(), |it| it.stamp)? && !self.lost {
            let known: BTreeMap<_, _> =
                self.entries().map(|it| (it.device, it.generation)).collect();
            let is_new = |it: &&FabricEntry| known.get(&it.device) != Some(&it.generation);
            for entry in desired.entries.iter().filter(is_new) {
                let port = self.ports.entry(entry.port.clone()).or_default();
                let (running, fresh_from) = (port.running, self.readings_begun + 1);
                *port = PortState { running, fresh_from, ..PortState::default() };
            }
            self.ledger.desired = Some(desired);
            self.unsaved = true;
        }
        let entries = self.ledger.desired.as_ref().map_or(&[][..], |it| &it.memory);
        self.lender.follow(entries, self.readings_begun + 1);
        self.warden.follow(self.ledger.power_entries());
        self.connected = true;
        Ok(())
    }

    pub fn handle(&mut self, input: Input, now: Duration) {
        match input {
            Input::Disconnected => self.connected = false,
            Input::Finished(port, result) => {
                if !matches!(result, Err(CommandError::Unknown(_))) {
                    self.ledger.journal.remove(&port);
                    self.unsaved = true;
                }
                let state = self.ports.entry(port).or_default();
                state.not_before = now + retry_delay(state.attempts);
                state.running = false;
                state.fresh_from = self.readings_begun + 1;
                state.failure = result.err().map(|error| error.to_string());
            }
            Input::MemoryFinished(command, result) => {
                if !matches!(result, Err(CommandError::Unknown(_))) {
                    self.ledger.memory_journal.retain(|other| *other != command);
                    self.unsaved = true;
                }
                self.lender.finish(command, result, (now, self.readings_begun + 1));
            }
            Input::Power(host, result) => {
                let seen_on = self.warden.finish(&host, result, now);
                let mut entries = self.ledger.power_entries().iter();
                let is_to_start = entries.any(|it| it.host == host && it.want == PowerWant::On);
                if let Some(generation) = seen_on.filter(|_| is_to_start) {
                    self.ledger.started.insert(host, generation);
                    self.unsaved = true;
                }
            }
            Input::Observed(result) => {
                self.reading_under_way = false;
                self.reading = Some((self.readings_begun, result));
                self.next_reading = now + LOOK_EVERY;
            }
        }
    }

    /// What to do now, in order.
    pub fn actions(&mut self, now: Duration) -> Vec<Action> {
        let mut actions = Vec::new();
        for (port, command) in self.work() {
            let state = self.ports.entry(port.clone()).or_default();
            let Some(command) = command else {
                (state.attempts, state.not_before) = (0, Duration::ZERO);
                continue;
            };
            if state.not_before <= now {
                state.running = true;
                state.attempts += 1;
                if self.ledger.journal.insert(port.clone(), command.clone()).is_some() {
                    actions.push(Action::Settle(port, command));
                } else {
                    self.unsaved = true;
                    actions.push(Action::Issue(port, command));
                }
            }
        }
        if self.may_act() {
            let facts = memory_facts(&self.ledger, &self.reading);
            for action in self.lender.actions(facts, now) {
                if let Action::IssueMemory(command) = &action {
                    self.ledger.memory_journal.push(command.clone());
                    self.unsaved = true;
                }
                actions.push(action);
            }
            let ledger = &self.ledger;
            actions.extend(self.warden.actions(ledger.power_entries(), &ledger.started, now));
        }
        if std::mem::take(&mut self.unsaved) {
            // Rule 3.
            actions.insert(0, Action::Save(self.ledger.clone()));
        }
        let is_stale = self.ports.values().any(|port| port.fresh_from > self.readings_begun)
            || self.lender.fresh_from() > self.readings_begun;
        if !self.reading_under_way && (is_stale || self.next_reading <= now) {
            self.readings_begun += 1;
            self.reading_under_way = true;
            actions.push(Action::Observe);
        }
        actions
    }

    /// When `actions` will have something more to do, if no input comes first.
    pub fn next_wake(&self) -> Option<Duration> {
        let retries = self.work().into_iter().filter(|(_, command)| command.is_some());
        let retries = retries.filter_map(|(port, _)| Some(self.ports.get(&port)?.not_before));
        let memory = self.lender.next_wake(memory_facts(&self.ledger, &self.reading));
        let power = self.warden.next_wake(self.ledger.power_entries(), &self.ledger.started);
        (retries.chain([memory, power].into_iter().flatten().filter(|_| self.may_act())))
            .chain((!self.reading_under_way).then_some(self.next_reading))
            .min()
    }

    fn may_act(&self) -> bool {
        self.connected && self.ledger.desired.as_ref().is_some_and(|it| it.adopted)
    }

    /// The ports that are open to a command, each with the one that it needs.
    fn work(&self) -> BTreeMap<Port, Option<Command>> {
        if !self.may_act() {
            return BTreeMap::new();
        }
        let mut ports: BTreeMap<&Port, Vec<&FabricEntry>> = BTreeMap::new();
        for entry in self.entries() {
            ports.entry(&entry.port).or_default().push(entry);
        }
        let settled = ports.into_iter().filter_map(|(port, entries)| {
            Some((port.clone(), command_for(&entries, self.settled(port)?)))
        });
        let is_idle = |port: &Port| self.ports.get(port).is_none_or(|state| !state.running);
        let doubtful = self.ledger.journal.iter().filter(|(port, _)| is_idle(port));
        settled
            .chain(doubtful.map(|(port, command)| (port.clone(), Some(command.clone()))))
            .collect()
    }

    fn entries(&self) -> impl Iterator<Item = &FabricEntry> {
        self.ledger.desired.iter().flat_map(|desired| &desired.entries)
    }

    /// The latest reading, if it can be trusted for this port.
    fn settled(&self, port: &Port) -> Option<&Observation> {
        let (number, reading) = self.reading.as_ref()?;
        let is_fresh = self.ports.get(port).is_none_or(|state| state.fresh_from <= *number);
        // Rule 8.
        reading.as_ref().ok().filter(|_| is_fresh && !self.ledger.journal.contains_key(port))
    }

    pub fn inventory(&self) -> Option<&Inventory> {
        self.reading.as_ref()?.1.as_ref().ok().map(|reading| &reading.inventory)
    }

    /// Nothing until the switch has been read.
    pub fn report(&self) -> Option<FabricReport> {
        let reading = match &self.reading.as_ref()?.1 {
            Ok(reading) => reading,
            Err(why) => {
                let problem = Some(format!("the switch cannot be read: {why}"));
                return Some(FabricReport { problem, ..FabricReport::default() });
            }
        };
        let mut bindings = reading.bindings.clone();
        let outstanding = self.ledger.journal.keys().map(|port| (port.clone(), Binding::Unknown));
        bindings.extend(outstanding);
        let answers = self.entries().filter_map(|entry| {
            Some((
                entry.device,
                Answer { generation: entry.generation, outcome: self.answer(entry)? },
            ))
        });
        let lost = "its ledger is lost, so it only reports; enrol it again";
        let problem = self.lost.then(|| lost.to_owned());
        Some(FabricReport {
            problem,
            bindings,
            answers: answers.collect(),
            hops: reading.hops.clone(),
            telemetry: reading.telemetry.clone(),
            loans: reading.loans.clone(),
            memory: self.lender.answers(memory_facts(&self.ledger, &self.reading)),
            power: self.warden.answers(self.ledger.power_entries(), &self.ledger.started),
        })
    }

    fn answer(&self, entry: &FabricEntry) -> Option<FabricOutcome> {
        let state = self.ports.get(&entry.port).cloned().unwrap_or_default();
        let retrying = state.failure.as_ref().map(|why| format!("the switch, after this: {why}"));
        let Some(reading) = self.settled(&entry.port) else {
            return retrying.map(FabricOutcome::Waiting);
        };
        let binding = reading.bindings.get(&entry.port);
        match (entry.want, binding) {
            (_, Some(Binding::Unknown)) => Some(FabricOutcome::Waiting(format!(
                "the switch to tell about port {}",
                entry.port
            ))),
            (want, Some(Binding::Bound { upstream, landing })) if *upstream == entry.upstream => {
                match want {
                    FabricWant::Bind | FabricWant::Hold => Some(FabricOutcome::Bound(*landing)),
                    FabricWant::Unbind => retrying.map(FabricOutcome::Waiting),
                }
            }
            (FabricWant::Hold | FabricWant::Unbind, _) => Some(FabricOutcome::Unbound),
            (FabricWant::Bind, Some(Binding::Bound { upstream, .. })) => {
                Some(FabricOutcome::Failed(format!("someone else has bound it to port {upstream}")))
            }
            (FabricWant::Bind, None) => match wrong_occupant(entry, &reading.inventory) {
                Some(why) => Some(FabricOutcome::Failed(why)),
                None if state.attempts < ATTEMPTS => retrying.map(FabricOutcome::Waiting),
                None => Some(FabricOutcome::Failed(match state.failure {
                    Some(why) => format!("the switch would not bind it: {why}"),
                    None => "the switch took the command, but shows no binding".to_owned(),
                })),
            },
        }
    }
}

fn retry_delay(attempts: u32) -> Duration {
    FIRST_RETRY.saturating_mul(1 << attempts.saturating_sub(1).min(8)).min(LAST_RETRY)
}

fn memory_facts<'a>(ledger: &'a Ledger, reading: &'a Reading) -> Facts<'a> {
    Facts {
        entries: ledger.desired.as_ref().map_or(&[], |desired| &desired.memory),
        journal: &ledger.memory_journal,
        reading: reading.as_ref().and_then(|(number, it)| Some((*number, it.as_ref().ok()?))),
    }
}

/// `entries` are all those of one port. A binding to any other host is not ours to undo.
fn command_for(entries: &[&FabricEntry], reading: &Observation) -> Option<Command> {
    let FabricEntry { port, upstream, slot, .. } = entries.first()?;
    let all = |want| entries.iter().all(|entry| entry.want == want);
    let is_as_known = || entries.iter().all(|it| wrong_occupant(it, &reading.inventory).is_none());
    match reading.bindings.get(port) {
        None if all(FabricWant::Bind) && is_as_known() => {
            Some(Command::Bind { upstream: upstream.clone(), slot: *slot })
        }
        Some(Binding::Bound { upstream: to, .. }) if to == upstream && all(FabricWant::Unbind) => {
            Some(Command::Unbind { upstream: upstream.clone() })
        }
        _ => None,
    }
}

fn wrong_occupant(entry: &FabricEntry, inventory: &Inventory) -> Option<String> {
    let slot = inventory.slots().find(|(_, slot)| slot.port == entry.port);
    let endpoints = slot.map(|(_, slot)| &slot.endpoints[..]).unwrap_or_default();
    let could_be =
        |serial: &Option<_>| serial.is_none() || entry.serial.is_none() || *serial == entry.serial;
    match endpoints {
        [] => Some("its slot is empty".to_owned()),
        _ if endpoints.iter().any(|endpoint| could_be(&endpoint.serial)) => None,
        _ => Some("its slot holds a device with another serial".to_owned()),
    }
}
