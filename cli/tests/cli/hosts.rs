//! Real host agents, in this process, over simulated kernels that see what a [`Board`] grants them.

use std::sync::{Arc, Mutex, MutexGuard};

use laneyard_agent::Settings;
use laneyard_api::agent::{AgentId, EntryId, HostEntry, Loan};
use laneyard_api::{Address, HostFacts, HostName, MountPoint, Port, document};
use laneyard_fabric_agent::Command;
use laneyard_fabric_agent::MemoryCommand::{Lend, Sanitize, Withdraw};
use laneyard_fabric_agent::fake::{Board, Grant, Order};
use laneyard_host_agent::{Backend, PATIENCE, Sight, Signal, Step, StepResult, Survey};
use laneyard_lab::Site;
use laneyard_simulator::Rack;
use laneyard_simulator::hardware::{Deed, Hardware};
use tokio::runtime::Runtime;

/// The board's cards, in the order of their ports.
const RACK: &str = "
hosts: [{name: h1, ports: 3}, {name: h2, ports: 3}]
chassis:
  - {name: a, devices: [{kind: gpu, model: H100, count: 2}, {kind: nvme, model: PM174X}]}
  - {name: m, devices: [{kind: memory, size: 4GiB, partitioning: logical}, {kind: memory, size: 4GiB}]}";

struct Kernels {
    hardware: Hardware,
    /// How many of the board's orders they have noticed.
    noticed: usize,
}

pub(crate) struct Hosts {
    board: Board,
    kernels: Mutex<Kernels>,
}

struct Host(Arc<Hosts>, HostName);

fn host_name(host: u8) -> HostName {
    format!("h{}", host + 1).parse().unwrap()
}

impl Hosts {
    pub(crate) fn new(board: &Board) -> Arc<Self> {
        let mut hardware = document::read::<Rack>(RACK.as_bytes()).unwrap().build().unwrap();
        let mut cards = board.state().cards.clone().into_values();
        for (card, real) in hardware.cards.values_mut().zip(&mut cards) {
            assert_eq!(card.units[0].endpoint.pci_id, real.pci_id);
            card.units[0].serial = real.serial;
        }
        for (slot, real) in hardware.cxl.layout.chassis[0].slots.iter_mut().zip(cards) {
            slot.endpoints[0].serial = Some(real.serial);
        }
        let kernels = Kernels { hardware, noticed: 0 };
        Arc::new(Self { board: board.clone(), kernels: kernels.into() })
    }

    /// The agent runs until the runtime is dropped.
    pub(crate) fn start(self: &Arc<Self>, site: &Site, runtime: &Runtime, name: &str) {
        let token = site.json(&format!("hosts enrol {name}"))["token"].as_str().unwrap().parse();
        let settings = Settings {
            id: AgentId::Host(name.parse().unwrap()),
            director: site.listed("directors", "url").join(",").parse().unwrap(),
            token: Some(token.unwrap()),
            state_dir: site.path(format!("{name}-state")),
        };
        let host = Host(Arc::clone(self), name.parse().unwrap());
        runtime.spawn(async move { laneyard_host_agent::run(&settings, host, PATIENCE).await });
        site.await_agent("host", name);
    }

    fn port(&self, hardware: &Hardware, card: u8) -> Port {
        let position = self.board.state().cards.keys().position(|it| *it == card).unwrap();
        hardware.cards.keys().chain(hardware.cxl.modules.keys()).nth(position).unwrap().clone()
    }

    fn follow(&self, hardware: &mut Hardware, grant: &Grant, is_given: bool) {
        let (port, host) = (self.port(hardware, grant.card), host_name(grant.host));
        let slot = grant.place.map(u16::from);
        if let Some(span) = grant.span {
            let upstream = hardware.cxl.upstream(&host).unwrap().clone();
            let loan = Loan { port, span, upstream, slot, tag: grant.tag, access: grant.access };
            return hardware
                .carry_out_memory(&if is_given { Lend(loan) } else { Withdraw(loan) })
                .unwrap();
        }
        let upstream = hardware.servers[&host].condition.upstream.clone();
        let command =
            if is_given { Command::Bind { upstream, slot } } else { Command::Unbind { upstream } };
        hardware.carry_out(&port, &command).unwrap();
        hardware.enumerate(&port);
    }

    /// The kernels, once they have noticed all that the board has done.
    fn kernels(&self) -> MutexGuard<'_, Kernels> {
        let mut kernels = self.kernels.lock().unwrap();
        let Kernels { hardware, noticed } = &mut *kernels;
        let news = self.board.state().done[*noticed..].to_vec();
        *noticed += news.len();
        for order in news {
            match order {
                Order::Give(grant) => self.follow(hardware, &grant, true),
                Order::Take(grant) => self.follow(hardware, &grant, false),
                Order::Sanitize(card, span) => {
                    hardware.carry_out_memory(&Sanitize(self.port(hardware, card), span)).unwrap();
                }
            }
        }
        kernels
    }

    /// Starts or ends a job on the card at a port of the board.
    pub(crate) fn set_job(&self, card: u8, is_running: bool) {
        let hardware = &mut self.kernels().hardware;
        assert!(hardware.set_job(&self.port(hardware, card), 0, is_running), "{card} is not open");
    }

    pub(crate) fn write_to(&self, card: u8) {
        let hardware = &mut self.kernels().hardware;
        let port = self.port(hardware, card);
        hardware.cards.get_mut(&port).unwrap().units[0].data = Some(1);
    }

    pub(crate) fn has_data(&self, card: u8) -> bool {
        let hardware = &self.kernels().hardware;
        hardware.cards[&self.port(hardware, card)].units[0].data.is_some()
    }

    pub(crate) fn deeds(&self) -> Vec<Deed> {
        self.kernels().hardware.deeds.clone()
    }

    /// Whatever has been taken from under a user.
    pub(crate) fn harm(&self) -> Vec<Deed> {
        self.deeds().into_iter().filter(|deed| matches!(deed, Deed::Hurt(..))).collect()
    }
}

impl Backend for Host {
    const VITALS_EVERY: std::time::Duration = std::time::Duration::from_secs(30);

    fn facts(&self) -> HostFacts {
        self.0.kernels().hardware.servers[&self.1].facts.clone()
    }

    fn boot_id(&self) -> Option<String> {
        None
    }

    async fn look(&self, entry: &HostEntry) -> Sight {
        self.0.kernels().hardware.look(&self.1, &entry.item)
    }

    async fn perform(&self, entry: &HostEntry, step: Step) -> StepResult {
        self.0.kernels().hardware.perform(&self.1, &entry.item, step)
    }

    fn entrust(&self, _: laneyard_api::agent::Secrets) {}

    fn forget(&self, _: &EntryId) {}

    async fn signal(&self, _: &str, signal: Signal) -> Result<(), String> {
        self.0.kernels().hardware.signal(&self.1, signal);
        Ok(())
    }

    async fn survey(&self, _: Vec<Address>, _: Vec<MountPoint>) -> Survey {
        self.0.kernels().hardware.survey(&self.1)
    }

    async fn vitals(
        &self,
        _: Vec<(EntryId, laneyard_host_agent::Patient)>,
    ) -> laneyard_api::agent::Vitals {
        Default::default()
    }
}
