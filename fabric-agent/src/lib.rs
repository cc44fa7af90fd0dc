//! The fabric agent: the core's state machine, run against a switch through a [`Driver`].

mod cabling;
mod config;
pub mod conformance;
pub mod cxl;
pub mod fake;
mod http;
pub mod liqid;
mod managed;
pub mod probe;
mod protocol;
pub mod qemu;
pub mod redfish;
pub mod switchtec;
mod tape;

use std::convert::Infallible;
use std::sync::Arc;

use laneyard_agent::{Agent, Error, Settings, Status};
use laneyard_api::agent::{AgentMessage, DirectorMessage};
use laneyard_api::{HostName, Port, Power};
use laneyard_core::agent::fabric::{Action, Input, Ledger, Machine};
pub use laneyard_core::agent::fabric::{
    Command, CommandError, MemoryCommand, Observation, PowerCall,
};
use tokio::task::JoinSet;

pub use self::config::{AnyDriver, Config, Fabric};
pub use self::protocol::Context;
pub use self::tape::{Exchange, Tape};

/// A fabric, as the agent sees it. Every method ends in bounded time, and a port has one call at a time.
pub trait Driver: Send + Sync + 'static {
    /// Reads the whole fabric and changes nothing.
    fn observe(&self) -> impl Future<Output = Result<Observation, String>> + Send;

    /// A time-out is [`CommandError::Unknown`], never a refusal.
    fn issue(
        &self,
        port: &Port,
        command: &Command,
    ) -> impl Future<Output = Result<(), CommandError>> + Send;

    /// Succeeds once a command that may have been issued can have no later effect.
    fn settle(
        &self,
        port: &Port,
        command: &Command,
    ) -> impl Future<Output = Result<(), CommandError>> + Send;

    /// As `issue`. Calls that overlap in time never overlap in chunks, but may be for one device.
    fn issue_memory(
        &self,
        command: &MemoryCommand,
    ) -> impl Future<Output = Result<(), CommandError>> + Send;

    /// As `settle`.
    fn settle_memory(
        &self,
        command: &MemoryCommand,
    ) -> impl Future<Output = Result<(), CommandError>> + Send;

    /// Calls the BMC of a host whose adapter says that it has one. Only a reading's result is taken
    /// as the host's state.
    fn power(
        &self,
        host: &HostName,
        _: PowerCall,
    ) -> impl Future<Output = Result<Power, String>> + Send {
        std::future::ready(Err(format!("this driver cannot reach the BMC of {host}")))
    }
}

/// Returns only if the agent cannot enrol or cannot keep its ledger.
pub async fn run(settings: &Settings, driver: Arc<impl Driver>) -> Result<Infallible, Error> {
    // The journal outlives a new enrolment, because the switch may still be at work on it.
    let forget = |ledger| Ledger { desired: None, ..ledger };
    let (mut agent, ledger) = Agent::start(settings, None, forget).await?;
    let stamp = |ledger: &Ledger| ledger.desired.as_ref().map(|desired| desired.stamp);
    let mut last = ledger.as_ref().and_then(stamp);
    let (mut machine, mut tasks) = (Machine::new(ledger), JoinSet::new());
    let (mut trouble, mut inventory) = (None, None::<Arc<AgentMessage>>);
    loop {
        for action in machine.actions(agent.now()) {
            let driver = Arc::clone(&driver);
            match action {
                Action::Save(ledger) => {
                    agent.save(&ledger).await?;
                    last = stamp(&ledger);
                }
                Action::Observe => {
                    drop(tasks.spawn(async move { Input::Observed(driver.observe().await) }))
                }
                Action::Issue(port, command) => {
                    tracing::info!("port {port}: {command}");
                    tasks.spawn(async move { finished(driver.issue(&port, &command).await, port) });
                }
                Action::Settle(port, command) => {
                    tracing::info!("port {port}: finding out what became of `{command}`");
                    tasks
                        .spawn(async move { finished(driver.settle(&port, &command).await, port) });
                }
                Action::Power(host, call) => {
                    if call != PowerCall::Read {
                        let what = if call == PowerCall::Start { "start" } else { "shut down" };
                        tracing::info!("asking the BMC of {host} to {what}");
                    }
                    tasks.spawn(async move {
                        Input::Power(host.clone(), driver.power(&host, call).await)
                    });
                }
                Action::IssueMemory(command) => {
                    tracing::info!("{command}");
                    tasks.spawn(async move { ended(driver.issue_memory(&command).await, command) });
                }
                Action::SettleMemory(command) => {
                    tracing::info!("finding out what became of `{command}`");
                    tasks
                        .spawn(async move { ended(driver.settle_memory(&command).await, command) });
                }
            }
        }
        agent.report(!tasks.is_empty(), || {
            let is_known = |new| matches!(inventory.as_deref(), Some(AgentMessage::Inventory(old)) if old == new);
            if !machine.inventory().is_some_and(is_known) {
                inventory = machine.inventory().cloned().map(AgentMessage::Inventory).map(Arc::new);
            }
            let report = machine.report().map(AgentMessage::FabricReport);
            Status { last, description: inventory.clone(), survey: None, report, vitals: None }
        });

        let alarm = agent.alarm(machine.next_wake());
        tokio::select! {
            orders = agent.link.next_orders() => match orders {
                Some(DirectorMessage::Fabric(desired)) => {
                    if let Err(refusal) = machine.accept(desired) {
                        tracing::error!("refusing the director's orders: {refusal}");
                    }
                }
                _ => machine.handle(Input::Disconnected, agent.now()),
            },
            Some(first) = tasks.join_next() => {
                // All that have finished, so that they share one save.
                for input in std::iter::successors(Some(first), |_| tasks.try_join_next()) {
                    let input = input?;
                    if let Input::Observed(reading) = &input {
                        log_change(&mut trouble, reading.as_ref().err());
                    }
                    machine.handle(input, agent.now());
                }
            }
            () = alarm => {}
        }
    }
}

/// The switch is read every few seconds, so only a change in how that goes is news.
fn log_change(known: &mut Option<String>, trouble: Option<&String>) {
    match trouble {
        _ if known.as_ref() == trouble => {}
        Some(why) => tracing::warn!("the switch cannot be read: {why}"),
        None => tracing::info!("the switch can be read again"),
    }
    *known = trouble.cloned();
}

fn finished(result: Result<(), CommandError>, port: Port) -> Input {
    if let Err(why) = &result {
        tracing::warn!("port {port}: {why}");
    }
    Input::Finished(port, result)
}

fn ended(result: Result<(), CommandError>, command: MemoryCommand) -> Input {
    if let Err(why) = &result {
        tracing::warn!("{command}: {why}");
    }
    Input::MemoryFinished(command, result)
}

/// For a name that is known to be valid, such as that of a switch used for its chassis.
fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(valid: &str) -> T {
    valid.parse().expect("all kinds of name have one form")
}
