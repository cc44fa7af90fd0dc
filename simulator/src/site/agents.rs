//! The agents' shells, faked: a ledger that survives, a link, and calls into the hardware.

use std::time::Duration;

use laneyard_api::agent::{AgentMessage, DirectorMessage, Hello, PROTOCOL_VERSION};
use laneyard_api::{Fingerprint, HostName, Port};
use laneyard_core::agent::fabric::{CommandError, MemoryCommand, PowerCall};
use laneyard_core::agent::host::Sight;
use laneyard_core::agent::{fabric, host};
use laneyard_core::{Input, SessionId};

use super::{CXL, Outstanding, Pending, Site, Unfinished, memory};

const PATIENCE: Duration = Duration::from_secs(60);

/// An agent's end of its session, with the last message of each kind that it sent.
#[derive(Clone, Default)]
struct Link {
    session: Option<SessionId>,
    sent: [Option<AgentMessage>; 3],
}

pub struct FabricAgent {
    pub machine: fabric::Machine,
    pub ledger: fabric::Ledger,
    link: Link,
}

pub struct HostAgent {
    pub name: HostName,
    pub machine: host::Machine,
    pub ledger: host::Ledger,
    link: Link,
}

impl FabricAgent {
    pub(super) fn new(ledger: fabric::Ledger) -> Self {
        Self { machine: fabric::Machine::new(Some(ledger.clone())), ledger, link: Link::default() }
    }
}

impl HostAgent {
    pub(super) fn new(name: &HostName) -> Self {
        let (ledger, link) = (host::Ledger::default(), Link::default());
        Self {
            name: name.clone(),
            machine: host::Machine::new(ledger.clone(), PATIENCE),
            ledger,
            link,
        }
    }
}

impl Site {
    fn link(&mut self, agent: usize) -> &mut Link {
        if agent < self.hosts.len() {
            &mut self.hosts[agent].link
        } else {
            &mut self.fabric_agent(agent).link
        }
    }

    fn fabric_agent(&mut self, agent: usize) -> &mut FabricAgent {
        if agent == CXL { &mut self.cxl } else { &mut self.fabric }
    }

    fn is_running(&self, agent: usize) -> bool {
        let server = self.hosts.get(agent).map(|host| &self.hardware.servers[&host.name]);
        server.is_none_or(|server| server.has_agent && server.condition.is_on)
    }

    /// The agent's side of a session's end.
    pub(super) fn hang_up(&mut self, agent: usize) -> Option<SessionId> {
        let now = self.now;
        match self.hosts.get_mut(agent) {
            Some(host) => host.machine.handle(host::Input::Disconnected, now),
            None => self.fabric_agent(agent).machine.handle(fabric::Input::Disconnected, now),
        }
        self.turn(agent);
        std::mem::take(self.link(agent)).session
    }

    fn disconnect(&mut self, agent: usize) {
        if let Some(session) = self.hang_up(agent) {
            let _ = self.input(Input::Disconnected { agent: self.id(agent), session });
        }
    }

    pub fn cut(&mut self, agent: usize) {
        self.cut_off.insert(agent);
        self.disconnect(agent);
    }

    pub fn connect(&mut self, agent: usize) {
        self.cut_off.remove(&agent);
        if !self.is_running(agent) {
            return;
        }
        self.hang_up(agent);
        let last = match self.hosts.get(agent) {
            Some(host) => host.ledger.desired.as_ref().map(|it| it.stamp),
            None => self.fabric_agent(agent).ledger.desired.as_ref().map(|it| it.stamp),
        };
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            version: "0".into(),
            instance: 0,
            boot_id: None,
            last,
        };
        self.counter += 1;
        let (id, session) = (self.id(agent), SessionId(self.counter));
        let certificate = Fingerprint::of(id.name());
        if self.input(Input::Connected { agent: id, session, certificate, hello }).is_ok() {
            self.link(agent).session = Some(session);
            self.turn(agent);
        }
    }

    /// Only the ledger survives, and what the switch or the kernel has already been given.
    pub fn restart_agent(&mut self, agent: usize) {
        let session = self.link(agent).session;
        self.queue.append(&mut self.hung);
        if let Some(host) = self.hosts.get_mut(agent) {
            (host.machine, host.link) =
                (host::Machine::new(host.ledger.clone(), PATIENCE), Link::default());
            self.queue.retain_mut(|pending| match pending {
                Pending::Work { agent: owner, action, is_orphan } if *owner == agent => {
                    *is_orphan = true;
                    matches!(action, host::Action::Do(..))
                }
                Pending::Host(owner, _) => *owner != agent,
                _ => true,
            });
        } else if agent == CXL {
            self.cxl = FabricAgent::new(self.cxl.ledger.clone());
            self.unfinished.iter_mut().for_each(|command| command.is_awaited = false);
            self.queue.retain(|it| !matches!(it, Pending::Cxl(_) | Pending::MemorySettle(_)));
        } else {
            self.fabric = FabricAgent::new(self.fabric.ledger.clone());
            self.outstanding.iter_mut().for_each(|command| command.is_awaited = false);
            self.queue.retain(|it| {
                !matches!(it, Pending::Fabric(_) | Pending::Settle(_) | Pending::Power(..))
            });
        }
        if let Some(session) = session {
            let _ = self.input(Input::Disconnected { agent: self.id(agent), session });
        }
        self.queue.push(Pending::Connect(agent));
    }

    /// Switching on a host that is on restarts it.
    pub fn set_power(&mut self, agent: usize, is_on: bool) {
        self.hardware.set_power(&self.host_name(agent), is_on);
        self.restart_agent(agent);
        self.queue
            .retain(|it| !matches!(it, Pending::Work { agent: owner, .. } if *owner == agent));
    }

    /// A BMC does as it has been asked.
    pub(super) fn press(&mut self, host: HostName, is_on: bool) {
        let agent = self.hosts.iter().position(|it| it.name == host);
        if let Some(agent) = agent.filter(|_| self.hardware.servers[&host].condition.is_on != is_on)
        {
            self.presses.push((host.clone(), is_on));
            self.set_power(agent, is_on);
        }
        let power = Ok(self.hardware.power(&host));
        self.queue.push(Pending::Fabric(fabric::Input::Power(host, power)));
    }

    pub(super) fn deliver(&mut self, agent: usize, orders: DirectorMessage) {
        if self.link(agent).session.is_none() {
            return;
        }
        let accepted = match orders {
            DirectorMessage::Fabric(orders) => {
                self.fabric_agent(agent).machine.accept(orders).is_ok()
            }
            DirectorMessage::Host(orders) => {
                self.hosts[agent].machine.accept(orders.desired).is_ok()
            }
            DirectorMessage::Dismissed(_) => false,
        };
        // A session never goes back in time, so these were from another, and it dials again.
        self.queue.extend((!accepted).then_some(Pending::Connect(agent)));
        self.turn(agent);
    }

    /// Lets an agent act and report.
    pub fn turn(&mut self, agent: usize) {
        if !self.is_running(agent) {
            return;
        }
        let is_whole =
            if agent < self.hosts.len() { self.host_turn(agent) } else { self.fabric_turn(agent) };
        if !is_whole {
            self.crashes.push((agent, false));
            return self.restart_agent(agent);
        }
        let Some(session) = self.link(agent).session else { return };
        let news = match self.hosts.get(agent) {
            Some(host) => {
                let facts =
                    || AgentMessage::HostFacts(self.hardware.servers[&host.name].facts.clone());
                [
                    host.link.sent[0].is_none().then(facts),
                    host.machine.survey().cloned().map(AgentMessage::HostSurvey),
                    Some(AgentMessage::HostReport(host.machine.report())),
                ]
            }
            None => {
                let FabricAgent { machine, link, .. } = self.fabric_agent(agent);
                let is_sent = |it: &&_| matches!(&link.sent[0], Some(AgentMessage::Inventory(sent)) if sent == *it);
                let inventory = machine.inventory().filter(|it| !is_sent(it));
                [
                    inventory.cloned().map(AgentMessage::Inventory),
                    None,
                    machine.report().map(AgentMessage::FabricReport),
                ]
            }
        };
        for (kind, message) in news.into_iter().enumerate() {
            if message.is_some() && self.link(agent).sent[kind] != message {
                self.link(agent).sent[kind].clone_from(&message);
                self.queue.extend(message.map(|message| Pending::Message(agent, session, message)));
            }
        }
    }

    /// Cuts an agent's work short if it is doomed. Returns whether it survives.
    fn survives<A>(&mut self, agent: usize, actions: &mut Vec<A>) -> bool {
        let doom = self.doom.take_if(|(who, _)| *who == agent && actions.len() > 1);
        doom.inspect(|(_, done)| actions.truncate(*done)).is_none()
    }

    fn fabric_turn(&mut self, agent: usize) -> bool {
        let now = self.now;
        let mut actions = self.fabric_agent(agent).machine.actions(now);
        let survives = self.survives(agent, &mut actions);
        for action in actions {
            match action {
                fabric::Action::Save(ledger) => self.fabric_agent(agent).ledger = ledger,
                fabric::Action::Observe if agent == CXL => {
                    self.queue
                        .push(Pending::Cxl(fabric::Input::Observed(self.hardware.cxl.observe())));
                }
                fabric::Action::SettleMemory(command) => {
                    self.queue.push(Pending::MemorySettle(command))
                }
                fabric::Action::IssueMemory(command) => {
                    let is_waived = memory::is_forced(&self.stored, &command);
                    self.queue.push(Pending::MemoryCommand(command.clone()));
                    self.unfinished.push(Unfinished { command, is_awaited: true, is_waived });
                }
                fabric::Action::Observe => {
                    self.queue
                        .push(Pending::Fabric(fabric::Input::Observed(self.hardware.observe())));
                }
                fabric::Action::Power(host, PowerCall::Read) => {
                    let power = Ok(self.hardware.power(&host));
                    self.queue.push(Pending::Fabric(fabric::Input::Power(host, power)));
                }
                fabric::Action::Power(host, call) => {
                    self.queue.push(Pending::Power(host, call == PowerCall::Start));
                }
                fabric::Action::Settle(port, _) => self.queue.push(Pending::Settle(port)),
                fabric::Action::Issue(port, command) => {
                    let is_forced = self.judge.is_forced(&port);
                    self.queue.push(Pending::Command(port.clone()));
                    self.outstanding.push(Outstanding {
                        port,
                        command,
                        is_awaited: true,
                        is_forced,
                        is_lost: false,
                    });
                }
            }
        }
        survives
    }

    pub(super) fn carry_out(&mut self, port: &Port) {
        let Some(at) = self.outstanding.iter().position(|it| it.port == *port) else { return };
        let outstanding = self.outstanding.remove(at);
        let result = self.hardware.carry_out(port, &outstanding.command);
        if result.is_ok() && matches!(outstanding.command, fabric::Command::Bind { .. }) {
            self.queue.push(Pending::Enumerate(port.clone()));
        }
        if outstanding.is_awaited {
            let result = result.clone().map_err(CommandError::Refused);
            self.queue.push(Pending::Fabric(fabric::Input::Finished(port.clone(), result)));
        }
        self.judge.examine(
            &mut self.hardware,
            &self.stored,
            result.is_ok().then_some(&outstanding),
        );
    }

    /// The fabric agent gives up waiting for a command, which will land all the same.
    pub fn time_out(&mut self) -> bool {
        let Some(command) = self.outstanding.iter_mut().find(|it| it.is_awaited) else {
            return false;
        };
        command.is_awaited = false;
        let late = Err(CommandError::Unknown("it timed out".to_owned()));
        self.queue.push(Pending::Fabric(fabric::Input::Finished(command.port.clone(), late)));
        true
    }

    pub(super) fn carry_out_memory(&mut self, command: &MemoryCommand) {
        let Some(at) = self.unfinished.iter().position(|it| it.command == *command) else { return };
        let (taken, result) = (self.unfinished.remove(at), self.hardware.carry_out_memory(command));
        self.memory_judge.examine(
            &mut self.hardware,
            &self.stored,
            result.is_ok().then_some(&taken),
        );
        let ended =
            fabric::Input::MemoryFinished(taken.command, result.map_err(CommandError::Refused));
        self.queue.extend(taken.is_awaited.then_some(Pending::Cxl(ended)));
    }

    /// As `time_out`, for a memory device's command.
    pub fn time_out_memory(&mut self) -> bool {
        let Some(taken) = self.unfinished.iter_mut().find(|it| it.is_awaited) else { return false };
        taken.is_awaited = false;
        let late = Err(CommandError::Unknown("it timed out".to_owned()));
        self.queue.push(Pending::Cxl(fabric::Input::MemoryFinished(taken.command.clone(), late)));
        true
    }

    fn host_turn(&mut self, agent: usize) -> bool {
        let mut actions = self.hosts[agent].machine.actions(self.now);
        let survives = self.survives(agent, &mut actions);
        for action in actions {
            match action {
                host::Action::Save(ledger) => self.hosts[agent].ledger = ledger,
                host::Action::Forget(_) => {}
                // Taken at once and delivered later, so that what it shows is as stale as can be.
                host::Action::Look(_) | host::Action::Survey(..) => self.work(agent, action, false),
                action => self.queue.push(Pending::Work { agent, action, is_orphan: false }),
            }
        }
        survives
    }

    pub(super) fn work(&mut self, agent: usize, action: host::Action, is_orphan: bool) {
        let name = self.host_name(agent);
        let input = match &action {
            host::Action::Look(entry) | host::Action::Do(entry, _) => {
                let (item, id) = (&entry.item, entry.id.clone());
                let step = if let host::Action::Do(_, step) = action { Some(step) } else { None };
                let is_earlier = |it: &Pending| {
                    matches!(it, Pending::Work { agent: owner, action: host::Action::Do(other, _), is_orphan: true }
                        if *owner == agent && other.id == id)
                };
                match step {
                    None if self.queue.iter().chain(&self.hung).any(is_earlier) => {
                        host::Input::Seen(id, Sight::Working)
                    }
                    _ if self.hardware.would_hang(&name, item, step) => {
                        return self.hung.push(Pending::Work { agent, action, is_orphan });
                    }
                    None => {
                        self.hardware.copy_on(&name, item, 50);
                        host::Input::Seen(id, self.hardware.look(&name, item))
                    }
                    Some(step) => host::Input::Done(id, self.hardware.perform(&name, item, step)),
                }
            }
            host::Action::Signal(service, signal) => {
                self.hardware.signal(&name, *signal);
                host::Input::Signalled(service.clone(), Ok(()))
            }
            host::Action::Survey(..) => host::Input::Surveyed(self.hardware.survey(&name).into()),
            host::Action::Save(_) | host::Action::Forget(_) => return,
        };
        self.queue.extend((!is_orphan).then_some(Pending::Host(agent, input)));
    }
}
