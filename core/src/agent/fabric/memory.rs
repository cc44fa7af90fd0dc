//! The fabric agent's decisions about memory. The rules are those for ports, applied to ranges:
//! chunks have one command at a time, and no answer until they have been read after it ended.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use laneyard_api::agent::{Answer, Expected, Loan, MemoryEntry, MemoryOutcome, MemoryTask};
use laneyard_api::{Generation, Port, Span, Uuid};
use serde::{Deserialize, Serialize};

use super::{ATTEMPTS, Action, CommandError, Observation, retry_delay};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryCommand {
    Lend(Loan),
    Withdraw(Loan),
    /// It succeeds only once the device has said that these chunks are clear.
    Sanitize(Port, Span),
}

impl MemoryCommand {
    pub fn chunks(&self) -> (&Port, Span) {
        match self {
            Self::Lend(loan) | Self::Withdraw(loan) => (&loan.port, loan.span),
            Self::Sanitize(port, span) => (port, *span),
        }
    }

    fn touches(&self, (port, span): (&Port, Span)) -> bool {
        self.chunks().0 == port && self.chunks().1.overlaps(span)
    }
}

impl fmt::Display for MemoryCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lend(loan) => write!(f, "lend {loan}"),
            Self::Withdraw(loan) => write!(f, "end the loan of {loan}"),
            Self::Sanitize(port, span) => write!(f, "sanitize {span} of port {port}"),
        }
    }
}

/// What the state machine knows when it decides.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) entries: &'a [MemoryEntry],
    /// Commands that may not have ended.
    pub(super) journal: &'a [MemoryCommand],
    /// The latest reading, with its number.
    pub(super) reading: Option<(u64, &'a Observation)>,
}

/// The attempts at one command.
#[derive(Clone, Debug, Default)]
struct Effort {
    /// The entry that it is for. A result counts for no other.
    purpose: Option<(Uuid, Generation)>,
    running: bool,
    /// The number of the first reading that began after it ended.
    fresh_from: u64,
    attempts: u32,
    failure: Option<String>,
    /// Whether the driver has vouched for it. Only that shows a sanitize to have happened.
    succeeded: bool,
    not_before: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Lender {
    efforts: BTreeMap<MemoryCommand, Effort>,
    /// Each entry's generation, and the first reading that began after it came.
    entries: BTreeMap<Uuid, (Generation, u64)>,
}

/// Where one loan, or one sanitize, stands.
enum Standing {
    /// A command is outstanding, or the chunks have not been read since.
    Unsettled,
    Unreadable,
    Done,
    Needs(MemoryCommand),
    Blocked(String),
}

impl Lender {
    /// `next_reading` is the number that the next one to begin will have.
    pub(super) fn follow(&mut self, entries: &[MemoryEntry], next_reading: u64) {
        let old = std::mem::take(&mut self.entries);
        for MemoryEntry { id, generation, .. } in entries {
            let known = old.get(id).copied().filter(|known| known.0 == *generation);
            self.entries.insert(*id, known.unwrap_or((*generation, next_reading)));
        }
    }

    pub(super) fn finish(
        &mut self,
        command: MemoryCommand,
        result: Result<(), CommandError>,
        (now, next_reading): (Duration, u64),
    ) {
        let effort = self.efforts.entry(command).or_default();
        (effort.running, effort.fresh_from) = (false, next_reading);
        effort.not_before = now + retry_delay(effort.attempts);
        effort.succeeded &= result.is_ok();
        effort.failure = result.err().map(|error| error.to_string());
    }

    /// The number of the earliest reading that will be good for everything.
    pub(super) fn fresh_from(&self) -> u64 {
        let entries = self.entries.values().map(|(_, reading)| *reading);
        entries.chain(self.efforts.values().map(|effort| effort.fresh_from)).max().unwrap_or(0)
    }

    /// The commands that could be given, each with the entry that needs it and when it is due.
    fn work<'a>(
        &self,
        facts: Facts<'a>,
    ) -> Vec<(MemoryCommand, Option<&'a MemoryEntry>, Duration)> {
        let due = |effort: Option<&Effort>| effort.map_or(Duration::ZERO, |it| it.not_before);
        let is_idle = |it: &&MemoryCommand| self.efforts.get(it).is_none_or(|it| !it.running);
        let doubtful = facts.journal.iter().filter(is_idle);
        let mut work: Vec<_> =
            doubtful.map(|it| (it.clone(), None, due(self.efforts.get(it)))).collect();
        for entry in facts.entries.iter().filter(|it| !matches!(it.task, MemoryTask::Hold(_))) {
            for standing in self.standings(facts, entry) {
                let Standing::Needs(command) = standing else { continue };
                let effort = self.effort_for(entry, &command);
                // A sanitize can take minutes, so one that keeps failing is left to a person.
                let is_hopeless = matches!(command, MemoryCommand::Sanitize(..))
                    && effort.is_some_and(|it| it.attempts >= ATTEMPTS);
                work.extend((!is_hopeless).then(|| (command, Some(entry), due(effort))));
            }
        }
        work
    }

    fn effort_for(&self, entry: &MemoryEntry, command: &MemoryCommand) -> Option<&Effort> {
        self.efforts.get(command).filter(|it| it.purpose == Some((entry.id, entry.generation)))
    }

    pub(super) fn next_wake(&self, facts: Facts) -> Option<Duration> {
        self.work(facts).into_iter().map(|(.., due)| due).min()
    }

    /// The caller journals each command that is issued.
    pub(super) fn actions(&mut self, facts: Facts, now: Duration) -> Vec<Action> {
        self.forget(facts);
        let mut actions = Vec::new();
        for (command, entry, due) in self.work(facts) {
            let clashes = |it: &Action| matches!(it, Action::IssueMemory(other) if other.touches(command.chunks()));
            if now < due || actions.iter().any(clashes) {
                continue;
            }
            let effort = self.efforts.entry(command.clone()).or_default();
            let purpose = entry.map(|entry| (entry.id, entry.generation));
            if purpose.is_some() && effort.purpose != purpose {
                *effort = Effort { purpose, ..Effort::default() };
            }
            // To settle a command says that it has ended, not that it worked.
            (effort.running, effort.succeeded) = (true, entry.is_some());
            effort.attempts += u32::from(entry.is_some());
            actions.push(match entry {
                Some(_) => Action::IssueMemory(command),
                None => Action::SettleMemory(command),
            });
        }
        actions
    }

    /// Drops the efforts that have no more bearing: those for nothing, and those that have worked.
    fn forget(&mut self, facts: Facts) {
        let Some((number, reading)) = facts.reading else { return };
        self.efforts.retain(|command, effort| {
            let is_lent = |loan: &Loan| reading.loans.iter().any(|it| it.is(loan));
            let has_worked = match command {
                MemoryCommand::Lend(loan) => is_lent(loan),
                MemoryCommand::Withdraw(loan) => !is_lent(loan),
                // Someone has had the chunks since, so it must be done again.
                MemoryCommand::Sanitize(port, span) => {
                    reading.loans.iter().any(|it| it.touches(port, *span))
                }
            };
            let is_current =
                |(id, generation)| self.entries.get(&id).is_some_and(|it| it.0 == generation);
            facts.journal.contains(command)
                || number < effort.fresh_from
                || effort.purpose.is_some_and(is_current) && !has_worked
        });
    }

    /// The latest reading, if it can be trusted for these chunks of this entry.
    fn settled<'a>(
        &self,
        facts: Facts<'a>,
        entry: &MemoryEntry,
        chunks: (&Port, Span),
    ) -> Option<&'a Observation> {
        let (number, reading) = facts.reading?;
        let mut efforts = self.efforts.iter().filter(|(command, _)| command.touches(chunks));
        let is_fresh = self.entries.get(&entry.id).is_none_or(|(_, from)| *from <= number)
            && efforts.all(|(_, effort)| effort.fresh_from <= number);
        (is_fresh && !facts.journal.iter().any(|it| it.touches(chunks))).then_some(reading)
    }

    fn standings(&self, facts: Facts, entry: &MemoryEntry) -> Vec<Standing> {
        let judge = |chunks: (&Port, Span), judge: &dyn Fn(&Observation) -> Standing| match self
            .settled(facts, entry, chunks)
        {
            None => Standing::Unsettled,
            Some(reading) if reading.bindings.contains_key(chunks.0) => Standing::Unreadable,
            Some(reading) => judge(reading),
        };
        let each = |loans: &[(Loan, Expected)], how: fn(&Loan, &Expected, &Observation) -> _| {
            let one = |(loan, expected): &(Loan, _)| {
                judge((&loan.port, loan.span), &|reading| how(loan, expected, reading))
            };
            loans.iter().map(one).collect()
        };
        match &entry.task {
            MemoryTask::Lend(loans) => each(loans, to_lend),
            MemoryTask::Hold(loans) | MemoryTask::Withdraw(loans) => each(loans, to_withdraw),
            MemoryTask::Sanitize(port, span, expected) => {
                let command = MemoryCommand::Sanitize(port.clone(), *span);
                let is_done = self.effort_for(entry, &command).is_some_and(|it| it.succeeded);
                vec![judge((port, *span), &|reading| {
                    let user = reading.loans.iter().find(|it| it.touches(port, *span));
                    match stranger(port, expected, reading).or(user.map(taken)) {
                        Some(why) => Standing::Blocked(why),
                        None if is_done => Standing::Done,
                        None => Standing::Needs(command.clone()),
                    }
                })]
            }
        }
    }

    pub(super) fn answers(&self, facts: Facts) -> BTreeMap<Uuid, Answer<MemoryOutcome>> {
        let answers = facts.entries.iter().filter_map(|entry| {
            let outcome = self.answer(facts, entry)?;
            Some((entry.id, Answer { generation: entry.generation, outcome }))
        });
        answers.collect()
    }

    fn answer(&self, facts: Facts, entry: &MemoryEntry) -> Option<MemoryOutcome> {
        let standings = self.standings(facts, entry);
        let mut efforts =
            self.efforts.values().filter(|it| it.purpose == Some((entry.id, entry.generation)));
        let retrying = efforts.find_map(|effort| effort.failure.as_ref());
        let mut pending =
            retrying.map(|why| MemoryOutcome::Waiting(format!("the device, after this: {why}")));
        for standing in &standings {
            match (standing, &entry.task) {
                (Standing::Blocked(why), MemoryTask::Sanitize(..)) => {
                    pending = Some(MemoryOutcome::Waiting(format!("this to change: {why}")));
                }
                (Standing::Blocked(why), _) => return Some(MemoryOutcome::Failed(why.clone())),
                (Standing::Unreadable, _) => {
                    pending = Some(MemoryOutcome::Waiting("the device to be readable".to_owned()));
                }
                (Standing::Needs(command), MemoryTask::Lend(_) | MemoryTask::Sanitize(..)) => {
                    let effort = self.effort_for(entry, command);
                    if let Some(effort) = effort.filter(|it| it.attempts >= ATTEMPTS) {
                        let silent = "the device took the command, but shows nothing for it";
                        let why = effort.failure.as_deref().unwrap_or(silent);
                        return Some(MemoryOutcome::Failed(why.to_owned()));
                    }
                }
                _ => {}
            }
        }
        let is_known = |it: &Standing| matches!(it, Standing::Done | Standing::Needs(_));
        let is_done = standings.iter().all(|it| matches!(it, Standing::Done));
        match entry.task {
            MemoryTask::Lend(_) if is_done => Some(MemoryOutcome::Lent),
            MemoryTask::Sanitize(..) if is_done => Some(MemoryOutcome::Sanitized),
            MemoryTask::Hold(_) | MemoryTask::Withdraw(_) if is_done => {
                Some(MemoryOutcome::Withdrawn)
            }
            MemoryTask::Hold(_) if standings.iter().all(is_known) => Some(MemoryOutcome::Lent),
            _ => pending,
        }
    }
}

fn taken(loan: &Loan) -> String {
    format!("someone else has lent {loan}")
}

/// Why the device behind a port is not the one that an entry means.
fn stranger(port: &Port, expected: &Expected, reading: &Observation) -> Option<String> {
    let slot = reading.inventory.slots().find(|(_, slot)| slot.port == *port);
    let Some((endpoint, memory)) =
        slot.and_then(|(_, slot)| slot.endpoints.first()).map(|it| (it, it.memory.as_ref()))
    else {
        return Some("its slot is empty".to_owned());
    };
    let epoch = memory.and_then(|memory| memory.power_epoch);
    if endpoint.serial.as_ref().zip(expected.serial.as_ref()).is_some_and(|(a, b)| a != b) {
        return Some("its slot holds a device with another serial".to_owned());
    }
    let has_lost_power = epoch.zip(expected.power_epoch).is_some_and(|(now, then)| now != then);
    has_lost_power.then(|| "the device has lost its contents".to_owned())
}

fn to_lend(loan: &Loan, expected: &Expected, reading: &Observation) -> Standing {
    let is_ours = |it: &Loan| it.is(loan) && (it.slot, it.access) == (loan.slot, loan.access);
    let here = || reading.loans.iter().filter(|it| it.touches(&loan.port, loan.span));
    let rival = here().find(|it| !is_ours(it) && !loan.can_share_with(it));
    match stranger(&loan.port, expected, reading).or(rival.map(taken)) {
        Some(why) => Standing::Blocked(why),
        None if here().any(is_ours) => Standing::Done,
        None => Standing::Needs(MemoryCommand::Lend(loan.clone())),
    }
}

/// A loan to any other host, or from any other device, is not ours to end.
fn to_withdraw(loan: &Loan, expected: &Expected, reading: &Observation) -> Standing {
    let serial_only = Expected { power_epoch: None, ..expected.clone() };
    let is_lent = stranger(&loan.port, &serial_only, reading).is_none()
        && reading.loans.iter().any(|it| it.is(loan));
    if is_lent { Standing::Needs(MemoryCommand::Withdraw(loan.clone())) } else { Standing::Done }
}
