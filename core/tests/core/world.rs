//! The director, a fabric agent and some host agents, joined by a queue of things yet to happen.
//! Taken in order it is a well-behaved site; taken at random, a hostile one.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::{
    AgentId, AgentMessage, Answer, DirectorMessage, Hello, HostEntry, PROTOCOL_VERSION,
};
use laneyard_api::rest::{Composition, Device};
use laneyard_api::{
    DeviceRef, Fingerprint, HostFacts, Inventory, Labels, Port, Problem, TermId, document, list,
};
use laneyard_core::agent::fabric::{self, CommandError};
use laneyard_core::agent::host;
use laneyard_core::records::{CompositionKey, Record};
use laneyard_core::{Action, Input, Model, SessionId, check, desired, step, view};

use crate::hardware::Hardware;

/// Hosts are agents 0, 1 and so on.
pub(crate) const FABRIC: usize = usize::MAX;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) enum Pending {
    Orders(usize, DirectorMessage),
    Message(usize, SessionId, AgentMessage),
    /// The switch gets round to a port's command.
    Command(Port),
    Finished(Port, Result<(), CommandError>),
    Settle(Port),
    Observed(fabric::Observation),
    Run(usize, HostEntry),
}

pub(crate) struct World {
    pub(crate) model: Model,
    pub(crate) hardware: Hardware,
    pub(crate) queue: Vec<Pending>,
    pub(crate) now: Duration,
    /// Ports whose command the present run of the fabric agent is waiting for.
    pub(crate) awaited: BTreeSet<Port>,
    pub(crate) fabric: (fabric::Machine, fabric::Ledger),
    pub(crate) hosts: Vec<(host::Machine, host::Ledger)>,
    last_sent: Vec<(usize, AgentMessage)>,
    counter: u64,
}

pub(crate) fn key(name: &str) -> CompositionKey {
    let (tenant, name) = name.split_once('/').unwrap_or(("default", name));
    CompositionKey { tenant: tenant.parse().unwrap(), name: name.parse().unwrap() }
}

pub(crate) fn id(agent: usize) -> AgentId {
    if agent == FABRIC { "fabric:f".to_owned() } else { format!("host:h{}", agent + 1) }
        .parse()
        .unwrap()
}

fn references(ids: &str) -> Vec<DeviceRef> {
    ids.split(' ').map(|id| id.parse().unwrap()).collect()
}

impl World {
    pub(crate) fn new(inventory: Inventory) -> Self {
        let mut world = Self::unadopted(inventory);
        world.act(Action::Adopt("f".parse().unwrap())).unwrap();
        world.settle();
        world
    }

    pub(crate) fn unadopted(inventory: Inventory) -> Self {
        let host = (host::Machine::new(Default::default(), PATIENCE), Default::default());
        let mut world = Self {
            model: Model::default(),
            hosts: vec![host; inventory.adapters.len()],
            fabric: (fabric::Machine::new(Some(Default::default())), Default::default()),
            hardware: Hardware { inventory, ..Hardware::default() },
            queue: Vec::new(),
            now: Duration::ZERO,
            awaited: BTreeSet::new(),
            last_sent: Vec::new(),
            counter: 0,
        };
        world.input(Input::Takeover(TermId(0))).unwrap();
        for index in world.agents() {
            let (agent, secret) = (id(index), Fingerprint::of(id(index).name()));
            world
                .act(Action::Invite { agent: agent.clone(), secret, expires_at: Timestamp::MAX })
                .unwrap();
            world.input(Input::Enrol { agent, secret, key: secret, certificate: secret }).unwrap();
            world.connect(index);
        }
        world.settle();
        world
    }

    pub(crate) fn agents(&self) -> Vec<usize> {
        (0..self.hosts.len()).chain([FABRIC]).collect()
    }

    pub(crate) fn input(&mut self, input: Input) -> Result<(), Problem> {
        let step = step(&self.model, input, Timestamp::UNIX_EPOCH + self.now);
        let step = step.inspect_err(|problem| assert!(problem.status < 500, "{problem}"))?;
        self.model = step.model;
        for agent in self.agents().into_iter().filter(|agent| step.notify.contains(&id(*agent))) {
            self.queue.extend(
                desired(&self.model, &id(agent)).map(|orders| Pending::Orders(agent, orders)),
            );
        }
        Ok(())
    }

    pub(crate) fn act(&mut self, action: Action) -> Result<(), Problem> {
        self.input(Input::Request { actor: "test".into(), action })
    }

    pub(crate) fn put(&mut self, name: &str, spec: &str) -> Result<(), Problem> {
        let spec = document::read(format!("{{{spec}}}").as_bytes()).unwrap();
        self.act(Action::Compose {
            key: key(name),
            only_if: Default::default(),
            spec,
            may_resize: true,
        })
    }

    pub(crate) fn delete(&mut self, name: &str, host: Option<&str>) {
        let host = host.map(|host| host.parse().unwrap());
        self.act(Action::Decompose { key: key(name), only_if: Default::default(), host }).unwrap();
    }

    pub(crate) fn move_to(&mut self, name: &str, ids: &str) -> Result<(), Problem> {
        self.act(Action::Move {
            key: key(name),
            only_if: Default::default(),
            devices: references(ids),
        })
    }

    pub(crate) fn remove(&mut self, name: &str, ids: &str) -> Result<(), Problem> {
        self.act(Action::Remove {
            key: key(name),
            only_if: Default::default(),
            devices: references(ids),
        })
    }

    /// Composes, lets everything happen, and says what came of it.
    pub(crate) fn compose(&mut self, name: &str, spec: &str) -> String {
        self.put(name, spec).unwrap();
        self.outcome(name)
    }

    /// Lets everything happen, and returns "STATE: DEVICE@HOST, ...".
    pub(crate) fn outcome(&mut self, name: &str) -> String {
        self.settle();
        self.get(name).map_or("gone".to_owned(), |it| {
            format!(
                "{}: {}",
                it.state,
                list(it.claims.iter().map(|it| format!("{}@{}", it.device, it.host)))
            )
        })
    }

    pub(crate) fn get(&self, name: &str) -> Option<Composition> {
        self.model.composition(&key(name)).ok().map(|it| view::composition(&self.model, it))
    }

    pub(crate) fn device(&self, id: &str) -> Device {
        view::device(&self.model, self.model.device(&id.parse().unwrap()).unwrap(), None)
    }

    pub(crate) fn connect(&mut self, agent: usize) {
        self.counter += 1;
        self.last_sent.retain(|(from, _)| *from != agent);
        let last = match self.hosts.get(agent) {
            Some((_, ledger)) => ledger.desired.as_ref().map(|it| it.stamp),
            None => self.fabric.1.desired.as_ref().map(|it| it.stamp),
        };
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            version: "0".into(),
            instance: 0,
            boot_id: None,
            last,
        };
        let (session, certificate) = (SessionId(self.counter), Fingerprint::of(id(agent).name()));
        self.input(Input::Connected { agent: id(agent), session, certificate, hello }).unwrap();
    }

    pub(crate) fn cut_off(&mut self, agent: usize) {
        match self.hosts.get_mut(agent) {
            Some((machine, _)) => machine.handle(host::Input::Disconnected, self.now),
            None => self.fabric.0.handle(fabric::Input::Disconnected, self.now),
        }
        if let Some(session) = self.model.session(&id(agent)) {
            self.input(Input::Disconnected { agent: id(agent), session }).unwrap();
        }
    }

    /// Only the ledger survives, and what the switch has already been given.
    pub(crate) fn restart_agent(&mut self, agent: usize) {
        self.cut_off(agent);
        if let Some((machine, ledger)) = self.hosts.get_mut(agent) {
            *machine = host::Machine::new(ledger.clone(), PATIENCE);
            self.queue.retain(|it| !matches!(it, Pending::Run(host, _) if *host == agent));
        } else {
            self.fabric.0 = fabric::Machine::new(Some(self.fabric.1.clone()));
            self.awaited.clear();
            self.queue.retain(|it| {
                !matches!(it, Pending::Finished(..) | Pending::Settle(_) | Pending::Observed(_))
            });
        }
        self.connect(agent);
    }

    pub(crate) fn restart_director(&mut self, stored: &Model) {
        self.agents().into_iter().for_each(|agent| self.cut_off(agent));
        let read_back = |record| match record {
            Record::Composition(it) => {
                Record::Composition(serde_json::from_value(serde_json::json!(it)).unwrap())
            }
            other => other,
        };
        self.model =
            Model::load(stored.generation(), stored.sequence(), stored.records().map(read_back));
        self.input(Input::Takeover(TermId(self.counter))).unwrap();
        self.agents().into_iter().for_each(|agent| self.connect(agent));
    }

    pub(crate) fn happen(&mut self, pending: Pending) {
        match pending {
            Pending::Orders(agent, _) if self.model.session(&id(agent)).is_none() => {}
            Pending::Orders(_, DirectorMessage::Fabric(orders)) => {
                drop(self.fabric.0.accept(orders))
            }
            Pending::Orders(agent, DirectorMessage::Host(orders)) => {
                drop(self.hosts[agent].0.accept(orders))
            }
            Pending::Orders(_, DirectorMessage::Dismissed(why)) => panic!("{why}"),
            Pending::Message(agent, session, message) => {
                self.input(Input::Message { agent: id(agent), session, message }).unwrap();
            }
            Pending::Command(port) => {
                let at =
                    self.hardware.pending.iter().position(|(other, _)| *other == port).unwrap();
                let (_, command) = self.hardware.pending.remove(at);
                self.hardware.carry_out(&port, command);
                self.queue
                    .extend(self.awaited.take(&port).map(|port| Pending::Finished(port, Ok(()))));
            }
            Pending::Settle(port)
                if self.hardware.pending.iter().any(|(other, _)| *other == port) =>
            {
                self.queue.push(Pending::Finished(port, Err(CommandError::Unknown("busy".into()))));
            }
            Pending::Settle(port) => self.queue.push(Pending::Finished(port, Ok(()))),
            Pending::Finished(port, result) => {
                self.fabric.0.handle(fabric::Input::Finished(port, result), self.now)
            }
            Pending::Observed(reading) => {
                self.fabric.0.handle(fabric::Input::Observed(Ok(reading)), self.now)
            }
            Pending::Run(agent, entry) => {
                let answer = Answer {
                    generation: entry.generation,
                    outcome: self.hardware.converge(agent, &entry),
                };
                self.hosts[agent].0.handle(host::Input::Finished(entry.id, answer), self.now);
            }
        }
    }

    /// Lets the agents act and report.
    pub(crate) fn turn(&mut self) {
        for action in self.fabric.0.actions(self.now) {
            match action {
                fabric::Action::Save(ledger) => self.fabric.1 = ledger,
                fabric::Action::Observe => {
                    self.queue.push(Pending::Observed(self.hardware.observe()))
                }
                fabric::Action::Settle(port, _) => self.queue.push(Pending::Settle(port)),
                fabric::Action::Issue(port, command) => {
                    assert!(
                        self.hardware.pending.iter().all(|(other, _)| *other != port),
                        "two commands for {port}"
                    );
                    self.hardware.pending.push((port.clone(), command));
                    self.awaited.insert(port.clone());
                    self.queue.push(Pending::Command(port));
                }
            }
        }
        self.send(FABRIC, self.fabric.0.inventory().cloned().map(AgentMessage::Inventory));
        self.send(FABRIC, self.fabric.0.report().map(AgentMessage::FabricReport));
        for agent in 0..self.hosts.len() {
            for action in self.hosts[agent].0.actions(self.now) {
                match action {
                    host::Action::Save(ledger) => self.hosts[agent].1 = ledger,
                    host::Action::Run(entry) => self.queue.push(Pending::Run(agent, entry)),
                }
            }
            let mut labels = Labels::default();
            labels.insert("side", if agent % 2 == 0 { "left" } else { "right" }).unwrap();
            let facts = HostFacts {
                labels,
                kernel: None,
                hot_plug: true,
                max_devices: None,
                ports: vec![],
            };
            self.send(agent, Some(AgentMessage::HostFacts(facts)));
            self.send(agent, Some(AgentMessage::HostReport(self.hosts[agent].0.report())));
        }
    }

    fn send(&mut self, agent: usize, message: Option<AgentMessage>) {
        let Some((session, message)) = self.model.session(&id(agent)).zip(message) else { return };
        let news = (agent, message.clone());
        if !self.last_sent.contains(&news) {
            let kind = std::mem::discriminant;
            self.last_sent.retain(|(from, old)| *from != agent || kind(old) != kind(&news.1));
            self.last_sent.push(news);
            self.queue.push(Pending::Message(agent, session, message));
        }
    }

    /// Lets things happen in order, except those that `is_held` keeps back.
    pub(crate) fn run_except(&mut self, is_held: impl Fn(&Pending) -> bool) {
        self.turn();
        while let Some(at) = self.queue.iter().position(|it| !is_held(it)) {
            let pending = self.queue.remove(at);
            self.happen(pending);
            self.turn();
        }
        assert_eq!(check(&self.model), [""; 0]);
    }

    pub(crate) fn pass_time(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.input(Input::Tick).unwrap();
    }

    pub(crate) fn settle(&mut self) {
        for _ in 0..3 {
            self.pass_time(31);
            self.run_except(|_| false);
        }
    }
}
