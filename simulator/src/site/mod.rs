//! The director's and the agents' real state machines, joined by a queue of things yet to happen.
//! Taken in order it is a well-behaved site; taken at random, a hostile one. Either way the
//! promises are judged after every event, by the hardware and not by what anyone believes.

mod agents;
mod director;
mod judge;
mod memory;
mod operator;

use std::collections::BTreeSet;
use std::time::Duration;

use laneyard_api::agent::{AgentId, AgentMessage, DirectorMessage};
use laneyard_api::{FabricName, Fingerprint, HostName, Port};
use laneyard_core::agent::{fabric, host};
use laneyard_core::{Action, Input, Model, SessionId, check};

pub use self::agents::{FabricAgent, HostAgent};
pub use self::director::Backup;
pub use self::judge::BROKEN;
use self::judge::Judge;
use self::memory::MemoryJudge;
pub use self::memory::Unfinished;
pub use self::operator::key;
use crate::hardware::Hardware;

/// Hosts are agents 0, 1 and so on, in the order of their names.
pub const FABRIC: usize = usize::MAX;
/// The agent of the fabric for memory, in a rack that has some.
pub const CXL: usize = usize::MAX - 2;
const CXL_NAME: &str = "cxl";
/// Stands for the director where an agent's number is expected.
pub const DIRECTOR: usize = usize::MAX - 1;

#[derive(Clone, Debug)]
pub enum Pending {
    Orders(usize, DirectorMessage),
    Message(usize, SessionId, AgentMessage),
    Connect(usize),
    /// The switch gets round to a port's command.
    Command(Port),
    Settle(Port),
    /// A host's kernel notices a card.
    Enumerate(Port),
    Fabric(fabric::Input),
    /// A BMC gets round to switching its host on, or off.
    Power(HostName, bool),
    /// A memory device gets round to a command.
    MemoryCommand(fabric::MemoryCommand),
    MemorySettle(fabric::MemoryCommand),
    Cxl(fabric::Input),
    /// A host's kernel gets round to something. An orphan's agent has died since it asked.
    Work {
        agent: usize,
        action: host::Action,
        is_orphan: bool,
    },
    Host(usize, host::Input),
}

/// A command that the switch has taken but not carried out.
#[derive(Clone, Debug)]
pub struct Outstanding {
    pub port: Port,
    command: fabric::Command,
    /// Whether the present run of the fabric agent is waiting for it.
    is_awaited: bool,
    is_forced: bool,
    /// It was ordered by a history that the database has since lost.
    is_lost: bool,
}

pub struct Site {
    /// As the running director has it.
    pub model: Model,
    /// As the database has it.
    stored: Model,
    pub hardware: Hardware,
    pub queue: Vec<Pending>,
    /// Work that hangs in a kernel.
    hung: Vec<Pending>,
    pub outstanding: Vec<Outstanding>,
    pub unfinished: Vec<Unfinished>,
    pub now: Duration,
    pub fabric: FabricAgent,
    pub cxl: FabricAgent,
    pub hosts: Vec<HostAgent>,
    /// Agents that the network does not reach.
    pub cut_off: BTreeSet<usize>,
    /// Who is to crash in their next piece of work, and after how many of its effects.
    pub doom: Option<(usize, usize)>,
    /// How the dooms have fallen: for the director, whether its commit was stored.
    pub(crate) crashes: Vec<(usize, bool)>,
    /// The kind and message of each line of history.
    pub history: Vec<(String, String)>,
    /// How many rows have been inserted, updated or deleted.
    pub rows_written: usize,
    /// Each time that a BMC has switched its host on, or off.
    pub presses: Vec<(HostName, bool)>,
    judge: Judge,
    memory_judge: MemoryJudge,
    counter: u64,
}

impl Site {
    /// With every agent enrolled, and the fabrics adopted: `f` and, for memory, `cxl`.
    pub fn new(hardware: Hardware) -> Self {
        let mut site = Self::unadopted(hardware);
        for name in site.fabrics() {
            site.must(Action::AdoptFabric { name, erase_drives: false });
        }
        site.run_except(|_| false);
        site
    }

    pub fn unadopted(hardware: Hardware) -> Self {
        let mut site = Self {
            model: Model::default(),
            stored: Model::default(),
            hosts: hardware.servers.keys().map(HostAgent::new).collect(),
            fabric: FabricAgent::new(fabric::Ledger::default()),
            cxl: FabricAgent::new(fabric::Ledger::default()),
            unfinished: Vec::new(),
            memory_judge: MemoryJudge::default(),
            hardware,
            queue: Vec::new(),
            hung: Vec::new(),
            outstanding: Vec::new(),
            now: Duration::ZERO,
            cut_off: BTreeSet::new(),
            doom: None,
            crashes: Vec::new(),
            history: Vec::new(),
            rows_written: 0,
            presses: Vec::new(),
            judge: Judge::default(),
            counter: 0,
        };
        site.restart_director();
        for agent in site.agents() {
            let (agent, expires_at) = (site.id(agent), jiff::Timestamp::MAX);
            let secret = Fingerprint::of(agent.name());
            site.must(Action::Invite { agent: agent.clone(), secret, expires_at });
            let _ = site.input(Input::Enrol { agent, secret, key: secret, certificate: secret });
        }
        site.run_except(|_| false);
        for (host, server) in site.hardware.servers.clone() {
            let settings = laneyard_api::rest::HostSettings {
                agentless: Some(!server.has_agent),
                cleaning: None,
            };
            site.must(Action::ConfigureHost { host, settings });
        }
        site
    }

    /// The fabrics', and those of the hosts that run one.
    pub fn agents(&self) -> Vec<usize> {
        let has_agent = |agent: &usize| self.hardware.servers[&self.hosts[*agent].name].has_agent;
        (0..self.hosts.len())
            .filter(has_agent)
            .chain([FABRIC])
            .chain((!self.hardware.cxl.modules.is_empty()).then_some(CXL))
            .collect()
    }

    pub fn fabrics(&self) -> Vec<FabricName> {
        let name = |agent| match self.id(agent) {
            AgentId::Fabric(name) => Some(name),
            AgentId::Host(_) => None,
        };
        self.agents().into_iter().filter_map(name).collect()
    }

    pub fn id(&self, agent: usize) -> AgentId {
        match self.hosts.get(agent) {
            Some(host) => AgentId::Host(host.name.clone()),
            None => AgentId::Fabric(operator::name(if agent == CXL { CXL_NAME } else { "f" })),
        }
    }

    pub fn host_name(&self, agent: usize) -> HostName {
        self.hosts[agent].name.clone()
    }

    pub fn happen(&mut self, pending: Pending) {
        match pending {
            Pending::Orders(agent, orders) => self.deliver(agent, orders),
            Pending::Message(agent, session, message) => {
                // A refusal here is a director that crashed on the way.
                let _ = self.input(Input::Message { agent: self.id(agent), session, message });
            }
            Pending::Connect(agent) if self.cut_off.contains(&agent) => {}
            Pending::Connect(agent) => self.connect(agent),
            Pending::Command(port) => self.carry_out(&port),
            Pending::Settle(port) => {
                let is_busy = self.outstanding.iter().any(|it| it.port == port);
                let busy = fabric::CommandError::Unknown("the switch is still at it".to_owned());
                let result = if is_busy { Err(busy) } else { Ok(()) };
                self.queue.push(Pending::Fabric(fabric::Input::Finished(port, result)));
            }
            Pending::Power(host, is_on) => self.press(host, is_on),
            Pending::Enumerate(port) => self.hardware.enumerate(&port),
            Pending::Fabric(input) => {
                self.fabric.machine.handle(input, self.now);
                self.turn(FABRIC);
            }
            Pending::MemoryCommand(command) => self.carry_out_memory(&command),
            Pending::MemorySettle(command) => {
                let is_busy = self.unfinished.iter().any(|it| it.command == command);
                let busy = fabric::CommandError::Unknown("the device is still at it".to_owned());
                let result = if is_busy { Err(busy) } else { Ok(()) };
                self.queue.push(Pending::Cxl(fabric::Input::MemoryFinished(command, result)));
            }
            Pending::Cxl(input) => {
                self.cxl.machine.handle(input, self.now);
                self.turn(CXL);
            }
            Pending::Work { agent, action, is_orphan } => self.work(agent, action, is_orphan),
            Pending::Host(agent, input) => {
                self.hosts[agent].machine.handle(input, self.now);
                self.turn(agent);
            }
        }
        self.memory_judge.examine(&mut self.hardware, &self.stored, None);
        self.judge.examine(&mut self.hardware, &self.stored, None);
    }

    /// Lets things happen in order, except those that `is_held` keeps back.
    ///
    /// # Panics
    /// If a promise has been broken, or the work never ends.
    pub fn run_except(&mut self, is_held: impl Fn(&Pending) -> bool) {
        self.agents().into_iter().for_each(|agent| self.turn(agent));
        let mut budget = 0..100_000;
        while let Some(at) = self.queue.iter().position(|it| !is_held(it)) {
            assert!(budget.next().is_some(), "the work never ends: {:?}", self.queue[at]);
            let pending = self.queue.remove(at);
            self.happen(pending);
        }
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.now += time;
        self.queue.append(&mut self.hung);
        let _ = self.input(Input::Tick);
        self.agents().into_iter().for_each(|agent| self.turn(agent));
    }

    /// Lets time pass until nothing has been stored for longer than any deadline.
    ///
    /// # Panics
    /// If that never comes, or the director's records are then inconsistent.
    pub fn settle(&mut self) {
        self.run_except(|_| false);
        let (mut quiet, mut budget) = (0, 0..200);
        while quiet < 4 {
            assert!(
                budget.next().is_some(),
                "the site never comes to rest: {:?}",
                self.history.last_chunk::<3>()
            );
            let before = self.stored.generation();
            self.pass_time(Duration::from_secs(31));
            self.run_except(|_| false);
            quiet = if self.stored.generation() == before { quiet + 1 } else { 0 };
        }
        assert_eq!(check(&self.model), [""; 0]);
    }
}
