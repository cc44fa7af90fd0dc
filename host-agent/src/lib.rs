//! The host agent: the core's state machine, run against an operating system through a [`Backend`].

mod linux;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::{Agent, DirectorUrl, Error, Settings, Status, default_state_dir};
use laneyard_api::agent::{
    AgentId, AgentMessage, Answer, DirectorMessage, EnrolmentToken, HostEntry, HostOutcome,
};
use laneyard_api::document::distinct;
use laneyard_api::limits::DEVICES_PER_HOST;
use laneyard_api::{HostFacts, HostName, Labels, Number, PciId, Period};
use laneyard_core::agent::host::{Action, Input, Ledger, Machine};
use serde::Deserialize;
use tokio::task::JoinSet;

use self::linux::Linux;
pub use self::linux::fake;

/// How long a device may take to come up, unless the configuration says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub trait Backend: Send + Sync + 'static {
    fn facts(&self) -> HostFacts;

    fn boot_id(&self) -> Option<String>;

    /// Takes an entry as far towards what it wants as it can go now. It is called again and
    /// again, so it must be safe to repeat; an entry has one call at a time.
    fn converge(&self, entry: &HostEntry) -> impl Future<Output = HostOutcome> + Send;
}

/// The host agent's configuration file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    name: HostName,
    director: DirectorUrl,
    token: Option<EnrolmentToken>,
    state_dir: Option<PathBuf>,
    labels: Option<Labels>,
    max_devices: Option<Number<0, DEVICES_PER_HOST>>,
    hot_plug: Option<bool>,
    ready_within: Option<Period>,
    /// Devices that are ready without a driver.
    #[serde(default, deserialize_with = "distinct::<_, _, 256>")]
    driverless: Vec<PciId>,
    /// Where the host's `sys`, `proc` and `dev` are, for an agent in a container.
    root: Option<PathBuf>,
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
pub async fn run(
    settings: &Settings,
    backend: impl Backend,
    patience: Duration,
) -> Result<Infallible, Error> {
    let (mut agent, ledger) =
        Agent::start(settings, backend.boot_id(), |_| Ledger::default()).await?;
    // A host has no commands in flight to forget, so a lost ledger is simply filled again.
    let ledger = ledger.unwrap_or_default();
    let stamp = |ledger: &Ledger| ledger.desired.as_ref().map(|desired| desired.stamp);
    let (mut last, facts) = (stamp(&ledger), AgentMessage::HostFacts(backend.facts()));
    let (mut machine, backend, mut tasks) =
        (Machine::new(ledger, patience), Arc::new(backend), JoinSet::new());
    loop {
        for action in machine.actions(agent.now()) {
            match action {
                Action::Save(ledger) => {
                    agent.save(&ledger).await?;
                    last = stamp(&ledger);
                }
                Action::Run(entry) => {
                    let backend = Arc::clone(&backend);
                    tasks.spawn(async move {
                        let outcome = backend.converge(&entry).await;
                        Input::Finished(entry.id, Answer { generation: entry.generation, outcome })
                    });
                }
            }
        }
        let report = Some(AgentMessage::HostReport(machine.report()));
        agent.link.publish(Status { last, description: Some(facts.clone()), report });

        let alarm = agent.alarm(machine.next_wake());
        tokio::select! {
            orders = agent.link.next_orders() => match orders {
                Some(DirectorMessage::Host(desired)) => {
                    if let Err(refusal) = machine.accept(desired) {
                        tracing::error!("refusing the director's orders: {refusal}");
                    }
                }
                _ => machine.handle(Input::Disconnected, agent.now()),
            },
            Some(input) = tasks.join_next() => machine.handle(input?, agent.now()),
            () = alarm => {}
        }
    }
}
