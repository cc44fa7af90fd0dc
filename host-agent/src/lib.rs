//! The host agent: the core's state machine, run against an operating system through a [`Backend`].

mod config;
mod files;
mod linux;
mod probe;
mod vitals;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::{Agent, Error, Settings, Status, default_state_dir};
use laneyard_api::agent::{
    AgentId, AgentMessage, DirectorMessage, EntryId, HostEntry, HostOrders, Secrets, Vitals,
};
use laneyard_api::{Address, HostFacts, MountPoint};
use laneyard_core::agent::host::{Action, Input, Ledger, Machine};
pub use laneyard_core::agent::host::{Sight, Signal, Step, StepResult, Survey};
use tokio::task::JoinSet;

pub use self::config::Config;
pub use self::files::LiveFiles;
use self::linux::Linux;
pub use self::linux::{fake, gate, zero};
pub use self::probe::{Gpu, probe, verify};
pub use self::vitals::Patient;

/// How long a device may take to come up, unless the configuration says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// An entry has one call at a time. A call may hang for good, but must not hold up another entry's.
pub trait Backend: Send + Sync + 'static {
    const VITALS_EVERY: Duration;

    /// The shortest pause between looks at what is at rest. For hosts that share a machine.
    fn rest(&self) -> Duration {
        Duration::ZERO
    }

    /// Quick, for it is asked after every survey, which is when it may change.
    fn facts(&self) -> HostFacts;

    fn boot_id(&self) -> Option<String>;

    /// The sources' secrets, which are to be kept in memory only.
    fn entrust(&self, secrets: Secrets);

    fn look(&self, entry: &HostEntry) -> impl Future<Output = Sight> + Send;

    fn perform(&self, entry: &HostEntry, step: Step) -> impl Future<Output = StepResult> + Send;

    /// Lets go of whatever is kept for an entry that has gone.
    fn forget(&self, entry: &EntryId);

    fn signal(
        &self,
        service: &str,
        signal: Signal,
    ) -> impl Future<Output = Result<(), String>> + Send;

    /// Must end. It need show no other endpoints and mounts than paths can run between, and these.
    fn survey(
        &self,
        devices: Vec<Address>,
        mounts: Vec<MountPoint>,
    ) -> impl Future<Output = Survey> + Send;

    /// If this hangs, there are no more readings, and nothing else is held up.
    fn vitals(&self, of: Vec<(EntryId, Patient)>) -> impl Future<Output = Vitals> + Send;
}

impl Config {
    pub async fn run(self) -> Result<Infallible, Error> {
        let backend = Linux::new(&self)?;
        let Self { name, director, token, state_dir, ready_within, .. } = self;
        let state_dir = state_dir.unwrap_or_else(|| default_state_dir("host-agent"));
        let settings = Settings { id: AgentId::Host(name), director, token, state_dir };
        run(&settings, backend, ready_within.map_or(PATIENCE, |period| period.0)).await
    }
}

/// Returns only if the agent cannot enrol or cannot keep its ledger.
pub async fn run<B: Backend>(
    settings: &Settings,
    backend: B,
    patience: Duration,
) -> Result<Infallible, Error> {
    // Services that it has stopped must be started again, whoever its director is.
    let forget = |ledger: Ledger| Ledger { stopped: ledger.stopped, ..Ledger::default() };
    let (mut agent, ledger) = Agent::start(settings, backend.boot_id(), forget).await?;
    // The gate holds whatever is not confirmed, so a lost ledger is simply filled again.
    let ledger = ledger.unwrap_or_default();
    let stamp = |ledger: &Ledger| ledger.desired.as_ref().map(|desired| desired.stamp);
    let (mut last, mut facts) =
        (stamp(&ledger), Arc::new(AgentMessage::HostFacts(backend.facts())));
    let entries_of =
        |ledger: &Ledger| ledger.desired.clone().map(|it| it.entries).unwrap_or_default();
    let (mut entries, mut vitals, mut reading) = (entries_of(&ledger), None, JoinSet::new());
    let mut rounds = tokio::time::interval(B::VITALS_EVERY.max(backend.rest()));
    rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut machine, backend, mut tasks) =
        (Machine::new(ledger, patience).resting(backend.rest()), Arc::new(backend), JoinSet::new());
    loop {
        for action in machine.actions(agent.now()) {
            match action {
                Action::Save(ledger) => {
                    agent.save(&ledger).await?;
                    (last, entries) = (stamp(&ledger), entries_of(&ledger));
                }
                Action::Forget(entry) => backend.forget(&entry),
                action => drop(tasks.spawn(carry_out(Arc::clone(&backend), action))),
            }
        }
        agent.report(!tasks.is_empty(), || Status {
            last,
            description: Some(facts.clone()),
            survey: machine.survey().cloned().map(AgentMessage::HostSurvey),
            report: Some(AgentMessage::HostReport(machine.report())),
            vitals: vitals.clone(),
        });

        let alarm = agent.alarm(machine.next_wake());
        tokio::select! {
            orders = agent.link.next_orders() => match orders {
                Some(DirectorMessage::Host(HostOrders { desired, secrets })) => match machine.accept(desired) {
                    Ok(()) => backend.entrust(secrets),
                    Err(refusal) => tracing::error!("refusing the director's orders: {refusal}"),
                },
                _ => machine.handle(Input::Disconnected, agent.now()),
            },
            Some(first) = tasks.join_next() => {
                // All that have finished, so that they share one save and one report.
                for input in std::iter::successors(Some(first), |_| tasks.try_join_next()) {
                    let Some(input) = input? else { continue };
                    if matches!(input, Input::Surveyed(_)) {
                        facts = Arc::new(AgentMessage::HostFacts(backend.facts()));
                    }
                    machine.handle(input, agent.now());
                }
            }
            _ = rounds.tick(), if reading.is_empty() && !entries.is_empty() => {
                let (backend, patients) = (Arc::clone(&backend), vitals::patients(&entries, &machine.report()));
                reading.spawn(async move { backend.vitals(patients).await });
            }
            Some(read) = reading.join_next() => vitals = Some(AgentMessage::HostVitals(read?.into())),
            () = alarm => {}
        }
    }
}

async fn carry_out(backend: Arc<impl Backend>, action: Action) -> Option<Input> {
    Some(match action {
        Action::Look(entry) => Input::Seen(entry.id.clone(), backend.look(&entry).await),
        Action::Do(entry, step) => {
            let result = backend.perform(&entry, step).await;
            match &result {
                Ok(Some(how)) => tracing::info!("{}: {step:?}: {how}", entry.id),
                Ok(None) => tracing::debug!("{}: {step:?}", entry.id),
                Err(why) => tracing::warn!("{}: {step:?}: {why}", entry.id),
            }
            Input::Done(entry.id, result)
        }
        Action::Signal(service, signal) => {
            let result = backend.signal(&service, signal).await;
            match &result {
                Ok(()) => tracing::info!("service {service}: {signal:?}"),
                Err(why) => tracing::warn!("service {service}: {signal:?}: {why}"),
            }
            Input::Signalled(service, result)
        }
        Action::Survey(devices, mounts) => {
            Input::Surveyed(backend.survey(devices, mounts).await.into())
        }
        Action::Save(_) | Action::Forget(_) => return None,
    })
}
