//! The simulator's fabric driver: the fake switch in real time, with the tricks that it can play.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use laneyard_api::agent::Loan;
use laneyard_api::{HostName, Port, Power};
use laneyard_fabric_agent::fake::Trick;
use laneyard_fabric_agent::{Command, CommandError, Driver, MemoryCommand, Observation, PowerCall};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::backends::Rig;
use crate::hardware::Hardware;

const SLOW_COMMAND: Duration = Duration::from_secs(5);
const LATE_COMMAND: Duration = Duration::from_secs(10);
const NONSENSE: &str = "its replies make no sense (a simulated fault)";

#[derive(Default)]
pub(super) struct Pace {
    pub(super) is_slow: bool,
    pub(super) trick: watch::Sender<Option<Trick>>,
    /// The ports of commands that have timed out, and are yet to land.
    outstanding: BTreeSet<(Port, Option<MemoryCommand>)>,
    /// How many commands it has been sent.
    sent: usize,
}

/// A rack's PCIe switch or, with `true`, its CXL switch.
#[derive(Clone)]
pub(super) struct Switch(pub(super) Arc<Rig>, pub(super) bool);

#[derive(Clone)]
enum Order {
    Port(Port, Command),
    Memory(MemoryCommand),
}

impl Order {
    fn key(&self) -> (Port, Option<MemoryCommand>) {
        match self {
            Self::Port(port, _) => (port.clone(), None),
            Self::Memory(command) => (command.chunks().0.clone(), Some(command.clone())),
        }
    }

    /// Whether the hardware is as this would leave it. It fails if someone else is in the way.
    fn is_met(&self, hardware: &Hardware) -> Result<bool, String> {
        let host_of =
            |port| hardware.cards.get(port).and_then(|it| Some(&it.bound.as_ref()?.upstream));
        let is_lent = |loan: &Loan| hardware.cxl.loans().any(|it| it.is(loan));
        match self {
            Self::Port(port, Command::Bind { upstream, .. }) => match host_of(port) {
                Some(other) if other != upstream => Err(format!("it is bound to {other}")),
                host => Ok(host.is_some()),
            },
            Self::Port(port, Command::Unbind { upstream }) => Ok(host_of(port) != Some(upstream)),
            Self::Memory(MemoryCommand::Lend(loan)) if !is_lent(loan) => {
                let mut here = hardware.cxl.loans().filter(|it| it.touches(&loan.port, loan.span));
                let rival = here.find(|it| !loan.can_share_with(it));
                rival.map_or(Ok(false), |it| Err(format!("there is a loan of {it}")))
            }
            Self::Memory(MemoryCommand::Lend(_)) => Ok(true),
            Self::Memory(MemoryCommand::Withdraw(loan)) => Ok(!is_lent(loan)),
            Self::Memory(MemoryCommand::Sanitize(..)) => Ok(false),
        }
    }
}

impl Switch {
    fn trick(&self) -> Option<Trick> {
        *self.0.pace(self.1).trick.borrow()
    }

    fn is_talking_nonsense(&self) -> bool {
        matches!(self.trick(), Some(Trick::Garbage | Trick::Short))
    }

    async fn land(&self, order: &Order) -> Result<(), CommandError> {
        let result = match (order, &mut *self.0.hardware()) {
            (Order::Port(port, command), hardware) => {
                hardware.carry_out(port, command).map(|()| hardware.enumerate(port))
            }
            (Order::Memory(command), hardware) => hardware.carry_out_memory(command),
        };
        self.0.save().await.map_err(|error| CommandError::Unknown(error.to_string()))?;
        result.map_err(CommandError::Refused)
    }

    async fn send(&self, order: Order, millis: u64) -> Result<(), CommandError> {
        use CommandError::{Refused, Unknown};
        self.0.take_time(millis, order.key().0.number).await;
        if self.0.pace(self.1).is_slow {
            sleep(SLOW_COMMAND).await;
        }
        if self.is_talking_nonsense() {
            return Err(Refused(NONSENSE.to_owned()));
        }
        if order.is_met(&self.0.hardware()).map_err(Refused)? {
            return Ok(());
        }
        self.0.pace(self.1).sent += 1;
        let timed_out = Err(Unknown("the command timed out (a simulated fault)".to_owned()));
        match self.trick() {
            Some(Trick::Slow) => {
                self.0.pace(self.1).outstanding.insert(order.key());
                tokio::spawn(self.clone().land_late(order));
                return timed_out;
            }
            Some(Trick::LoseReply) => return self.land(&order).await.and(timed_out),
            Some(Trick::ChangeNothing) => {}
            _ if matches!(order, Order::Memory(MemoryCommand::Sanitize(..))) => {
                return self.land(&order).await;
            }
            _ => self.land(&order).await?,
        }
        let unchanged = || Refused("the switch reported success, but shows no change".to_owned());
        order.is_met(&self.0.hardware()).map_err(Refused)?.then_some(()).ok_or_else(unchanged)
    }

    async fn land_late(self, order: Order) {
        let mut trick = self.0.pace(self.1).trick.subscribe();
        let _ = timeout(LATE_COMMAND, trick.wait_for(|it| *it != Some(Trick::Slow))).await;
        // Nobody is waiting for the result any more.
        let _ = self.land(&order).await;
        self.0.pace(self.1).outstanding.remove(&order.key());
    }

    async fn conclude(&self, order: Order) -> Result<(), CommandError> {
        if self.0.pace(self.1).outstanding.contains(&order.key()) {
            return Err(CommandError::Unknown("it is still at work on a command".to_owned()));
        }
        self.0.save().await.map_err(|error| CommandError::Unknown(error.to_string()))
    }
}

impl Driver for Switch {
    async fn observe(&self) -> Result<Observation, String> {
        match self.1 {
            _ if self.is_talking_nonsense() => Err(NONSENSE.to_owned()),
            true => self.0.hardware().cxl.observe(),
            false => self.0.hardware().observe(),
        }
    }

    async fn issue(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        self.send(Order::Port(port.clone(), command.clone()), 300).await
    }

    async fn settle(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        self.conclude(Order::Port(port.clone(), command.clone())).await
    }

    async fn issue_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        let millis = if matches!(command, MemoryCommand::Sanitize(..)) { 600 } else { 200 };
        self.send(Order::Memory(command.clone()), millis).await
    }

    async fn settle_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        self.conclude(Order::Memory(command.clone())).await
    }

    async fn power(&self, host: &HostName, call: PowerCall) -> Result<Power, String> {
        if call != PowerCall::Read {
            self.0.take_time(1000, 0).await;
            let (done, heard) = oneshot::channel();
            let press = (host.clone(), call == PowerCall::Start, done);
            self.0.presses.send(press).await.map_err(|_| "the demo is stopping")?;
            heard.await.map_err(|_| "the demo is stopping")?;
        }
        Ok(self.0.hardware().power(host))
    }
}

#[cfg(test)]
mod tests {
    use laneyard_agent::StateDir;
    use laneyard_fabric_agent::conformance::{self, Bench};

    use super::*;
    use crate::Rack;

    impl Bench for Switch {
        type Driver = Self;

        fn start(&self, _: Duration) -> Self {
            self.clone()
        }

        fn play(&self, trick: Option<Trick>) {
            self.0.pace(self.1).trick.send_replace(trick);
        }

        fn grants(&self) -> usize {
            let hardware = self.0.hardware();
            hardware.bound_ports().len() + hardware.cxl.loans().count()
        }

        fn writes(&self) -> usize {
            self.0.pace(self.1).sent
        }

        fn is_busy(&self) -> bool {
            !self.0.pace(self.1).outstanding.is_empty()
        }
    }

    #[tokio::test]
    async fn both_of_the_default_racks_switches_conform() {
        let folder = tempfile::tempdir().unwrap();
        let (hardware, state) =
            (Rack::default().build().unwrap(), StateDir::open(folder.path()).unwrap());
        let rig = Arc::new(
            Rig::new(hardware, None, Some(state), true, tokio::sync::mpsc::channel(1).0).unwrap(),
        );
        for is_cxl in [false, true] {
            assert!(conformance::check(&Switch(Arc::clone(&rig), is_cxl)).await >= 1);
        }
    }
}
