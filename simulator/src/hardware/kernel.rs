//! A host's kernel. Like Linux, it gives a driver to whatever it finds unless the gate's boot steps
//! have told it not to, lets anyone use what has a driver, and removes a device that is in use.

use laneyard_api::agent::{Attachment, DeviceItem, HostItem};
use laneyard_api::{Bar, ByteSize, Fingerprint, Gate, HostName, Kind, Port};
use laneyard_core::agent::host::gate::{AT_BOOT, BootStep};
use laneyard_core::agent::host::{
    Access, Presence, Setback, Sight, Signal, Step, StepResult, User,
};
use serde::{Deserialize, Serialize};

use super::survey::unit_address;
use super::{Card, Deed, Flaw, Hardware, Unit};

pub const EXPORTER: &str = "dcgm-exporter";

/// A device that a kernel has found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub(super) arrival: u64,
    has_driver: bool,
    pub(super) is_blocked: bool,
    pub has_job: bool,
    is_exported: bool,
    #[serde(default)]
    pub(super) is_in_array: bool,
    #[serde(default)]
    pub is_mounted: bool,
}

impl Unit {
    pub fn is_in_use(&self) -> bool {
        self.function.as_ref().is_some_and(|it| it.has_job || it.is_exported || it.is_mounted)
    }

    pub fn has_driver(&self) -> bool {
        self.function.as_ref().is_some_and(|it| it.has_driver)
    }

    pub fn is_open(&self) -> bool {
        self.function.as_ref().is_some_and(|it| it.has_driver && !it.is_blocked)
    }

    pub(super) fn erase(&mut self, port: Port, index: usize) -> Deed {
        self.label = None;
        let unsent_checkpoints = std::mem::take(&mut self.shelf).unsent();
        Deed::Erased { port, index, data: self.data.take(), unsent_checkpoints }
    }

    fn uuid(&self) -> Option<String> {
        let hex = (self.kind == Kind::Gpu).then(|| Fingerprint::of(&self.serial).hex())?;
        let parts = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]];
        Some(format!("GPU-{}", parts.join("-")))
    }
}

impl Hardware {
    pub(super) fn ports_of(&self, host: &HostName) -> Vec<Port> {
        let upstream = &self.servers[host].condition.upstream;
        let bound = self
            .cards
            .iter()
            .filter(|(_, it)| it.bound.as_ref().is_some_and(|it| it.upstream == *upstream));
        bound.map(|(port, _)| port.clone()).collect()
    }

    pub(super) fn forget_all(&mut self, host: &HostName) {
        for port in self.ports_of(host) {
            self.card(&port).units.iter_mut().for_each(|unit| unit.function = None);
        }
    }

    pub fn set_power(&mut self, host: &HostName, is_on: bool) {
        self.forget_all(host);
        let condition = &mut self.server(host).condition;
        condition.mounts.clear();
        condition.remotes.clear();
        (condition.is_on, condition.exporter) = (is_on, condition.exporter.map(|_| true));
        self.boot_memory(host);
        for port in self.ports_of(host) {
            self.find(&port, None, BootStep::HoldPresent);
        }
    }

    /// Hot-plug notices what the switch has bound.
    pub fn enumerate(&mut self, port: &Port) {
        if self.host_of(port).is_some_and(|host| self.servers[host].facts.hot_plug) {
            self.find(port, None, BootStep::HoldArrivals);
        }
    }

    fn find(&mut self, port: &Port, only: Option<usize>, held_by: BootStep) {
        let Some(host) = self.host_of(port).filter(|it| self.servers[*it].condition.is_on).cloned()
        else {
            return;
        };
        let server = &self.servers[&host];
        let is_held =
            server.has_agent && server.facts.gate == Gate::Armed && AT_BOOT.contains(&held_by);
        self.counter += 1;
        let (arrival, card) = (self.counter, self.card(port));
        for (index, unit) in card.units.iter_mut().enumerate() {
            if !card.flaws.contains(&Flaw::Pull) && only.is_none_or(|only| only == index) {
                unit.function.get_or_insert(Function {
                    arrival,
                    has_driver: !is_held,
                    ..Function::default()
                });
            }
        }
        self.let_exporter_in(&host);
    }

    /// The card under an entry's hot-plug port, which need not be the one that the entry means.
    pub fn card_under(&self, host: &HostName, item: &DeviceItem) -> Option<Port> {
        let mut found = self.cards_under(host, item).into_iter();
        found.next().filter(|_| found.next().is_none())
    }

    /// Several, if the entry does not say which slot and the kernel has several that fit.
    fn cards_under(&self, host: &HostName, item: &DeviceItem) -> Vec<Port> {
        let upstream = &self.servers[host].condition.upstream;
        let could_be = |card: &Card| {
            let Some(bound) = &card.bound else { return false };
            let is_alike = |it: &Unit| it.function.is_some() && it.endpoint.pci_id == item.pci_id;
            let fits = match &item.besides {
                Some(taken) => !taken.contains(&bound.slot) && card.units.iter().any(is_alike),
                None => Some(bound.slot) == item.slot,
            };
            fits && bound.upstream == *upstream
        };
        self.cards.iter().filter(|(_, card)| could_be(card)).map(|(port, _)| port.clone()).collect()
    }

    pub(super) fn locate(&self, host: &HostName, item: &DeviceItem) -> Option<(Port, usize)> {
        let port = self.card_under(host, item)?;
        let units = self.cards[&port].units.iter().enumerate();
        let (index, _) =
            units.filter(|(_, it)| it.endpoint.pci_id == item.pci_id).nth(item.index)?;
        Some((port, index))
    }

    /// Whether a look, or this step, would hang.
    pub fn would_hang(&self, host: &HostName, item: &HostItem, step: Option<Step>) -> bool {
        let HostItem::Device(item) = item else { return false };
        let flaw = match step {
            None => Flaw::Wedge,
            Some(Step::Remove) => Flaw::Hang,
            Some(_) => return false,
        };
        self.card_under(host, item).is_some_and(|port| self.cards[&port].flaws.contains(&flaw))
    }

    pub fn look(&self, host: &HostName, item: &HostItem) -> Sight {
        match item {
            HostItem::Device(item) => self.look_at_device(host, item),
            HostItem::Mount(item) => match &item.source {
                Some(source) => self.look_at_source(host, item, source),
                None => self.look_at_mount(host, item),
            },
            HostItem::Memory(item) => self.look_at_memory(host, item),
        }
    }

    fn look_at_device(&self, host: &HostName, item: &DeviceItem) -> Sight {
        if item.besides.is_some() && self.cards_under(host, item).len() > 1 {
            return Sight::Unknown(
                "several slots have such a device, and it cannot tell them apart".to_owned(),
            );
        }
        let Some((port, index)) = self.locate(host, item) else { return Sight::Absent };
        let card = &self.cards[&port];
        let slot = card.bound.as_ref().map_or(0, |it| it.slot);
        let unit = &card.units[index];
        let Some(function) = &unit.function else { return Sight::Absent };
        let facts = &self.servers[host].facts;
        let window = facts.ports.iter().find(|it| it.slot == slot && facts.hot_plug);
        let fits = |bar: &Bar| {
            let window = window.and_then(|it| it.prefetchable_window_bytes);
            !card.flaws.contains(&Flaw::Bar) && window.is_none_or(|window| bar.size <= window)
        };
        let (mut bars, unplaced): (Vec<_>, Vec<_>) = unit.bars.iter().copied().partition(fits);
        for bar in bars.iter_mut().filter(|_| card.flaws.contains(&Flaw::Shrink)) {
            bar.size = bar.size.min(ByteSize(256 << 20));
        }
        let number = usize::from(slot) + 256 * index;
        let path = match unit.kind {
            Kind::Gpu => Some(format!("/dev/nvidia{}", number.saturating_sub(1))),
            Kind::Nvme => Some(format!("/dev/nvme{number}n1")),
            _ => None,
        };
        let node = path.as_deref().unwrap_or("it");
        let user = |pid, command: &str, service: Option<&str>| User {
            what: format!("process {pid} ({command}) has {node} open"),
            service: service.map(str::to_owned),
        };
        let job = function.has_job.then(|| user(4242, "python", None));
        let exporter = function.is_exported.then(|| user(911, EXPORTER, Some(EXPORTER)));
        let mount =
            function.is_mounted.then(|| User { what: format!("{node} is mounted"), service: None });
        Sight::Present(Box::new(Presence {
            arrival: function.arrival,
            access: match (function.has_driver, function.is_blocked) {
                (false, _) => Access::Gated,
                (true, false) => Access::Open,
                (true, true) => Access::Blocked,
            },
            attachment: Attachment {
                address: unit_address(slot, index).to_string(),
                slot: Some(slot),
                serial: function.has_driver.then(|| unit.serial.clone()),
                uuid: unit.uuid().filter(|_| function.has_driver),
                device_path: path.clone(),
                bars,
                hops: Vec::new(),
                in_use: function.has_job,
            },
            unplaced: unplaced.into_iter().map(Some).collect(),
            starting: None,
            broken: card
                .flaws
                .contains(&Flaw::Broken)
                .then(|| "it has fallen off the bus (a simulated fault)".to_owned()),
            users: job.into_iter().chain(exporter).chain(mount).collect(),
            vital: None,
            needless: Vec::new(),
        }))
    }

    pub fn perform(&mut self, host: &HostName, item: &HostItem, step: Step) -> StepResult {
        match (item, step) {
            (HostItem::Mount(item), Step::Mount(step)) => match &item.source {
                Some(source) => self.work_on_source(host, item, source, step),
                None => self.work_on_mount(host, item, step),
            },
            (HostItem::Device(item), _) => self.work_on_device(host, item, step),
            (HostItem::Memory(item), Step::Memory(step)) => self.work_on_memory(host, item, step),
            (HostItem::Mount(_) | HostItem::Memory(_), _) => {
                Err(Setback::Unable("that step is for a device".to_owned()))
            }
        }
    }

    fn work_on_device(&mut self, host: &HostName, item: &DeviceItem, step: Step) -> StepResult {
        let fail = |why: &str| Err(Setback::Failed(format!("{why} (a simulated fault)")));
        let gone = || Setback::Unable("it has gone".to_owned());
        if step == Step::Retract {
            self.server(host)
                .advertised
                .iter_mut()
                .for_each(|it| it.retain(|it| Some(it) != item.serial.as_ref()));
            return Ok(None);
        }
        let (port, index) = self.locate(host, item).ok_or_else(gone)?;
        if step == Step::Rescan {
            self.find(&port, Some(index), BootStep::HoldArrivals);
            return Ok(None);
        }
        let (Some(card), Some(server)) = (self.cards.get_mut(&port), self.servers.get_mut(host))
        else {
            return Err(gone());
        };
        let (has, unit) = (|flaw| card.flaws.contains(&flaw), &mut card.units[index]);
        if unit.is_in_use()
            && matches!(step, Step::Erase | Step::Close | Step::Reset | Step::Remove)
        {
            self.deeds.push(Deed::Hurt(port.clone(), "taken from its driver, or erased,"));
        }
        let function = unit.function.as_mut().ok_or_else(gone)?;
        match step {
            Step::Prove if has(Flaw::Driver) => return fail("the driver finds no device"),
            Step::Block if has(Flaw::Persistence) => {
                return fail("its persistence mode is unknown");
            }
            Step::Erase if !function.has_driver => return Err(gone()),
            Step::Erase | Step::Reset if has(Flaw::Wipe) => {
                return fail("what was written before can still be read");
            }
            Step::Erase | Step::Reset => {
                self.deeds.push(unit.erase(port, index));
                let method =
                    if step == Step::Erase { "sanitize, read back" } else { "function reset" };
                return Ok(Some(format!("{method} (simulated)")));
            }
            Step::Announce => {
                return Ok(server
                    .advertised
                    .as_mut()
                    .map(|it| it.insert(unit.serial.clone()).to_string()));
            }
            Step::Open => (function.has_driver, function.is_blocked) = (true, false),
            Step::Block if function.is_mounted => return fail("it is mounted"),
            Step::Block => {
                (function.is_blocked, function.is_in_array) = (function.has_driver, false)
            }
            Step::Close => {
                *function = Function { arrival: function.arrival, ..Function::default() }
            }
            Step::Remove => unit.function = None,
            Step::Prove | Step::Rescan | Step::Retract | Step::Mount(_) | Step::Memory(_) => {}
        }
        self.let_exporter_in(host);
        Ok(None)
    }

    pub fn signal(&mut self, host: &HostName, signal: Signal) {
        let exporter = &mut self.server(host).condition.exporter;
        *exporter = exporter.map(|_| signal == Signal::Start);
        self.let_exporter_in(host);
    }

    /// A running exporter opens every GPU that it can, and a stopped one holds none.
    pub fn let_exporter_in(&mut self, host: &HostName) {
        let is_running = self.servers[host].condition.exporter == Some(true);
        for port in self.ports_of(host) {
            for unit in self.card(&port).units.iter_mut().filter(|unit| unit.kind == Kind::Gpu) {
                let is_open = unit.is_open();
                unit.function
                    .iter_mut()
                    .for_each(|it| it.is_exported = is_running && (is_open || it.is_exported));
            }
        }
    }

    /// A job takes any device that is open, whatever the director thinks. Returns whether it did.
    pub fn set_job(&mut self, port: &Port, index: usize, is_running: bool) -> bool {
        let unit = &mut self.card(port).units[index];
        let can = !is_running || unit.is_open();
        unit.function.iter_mut().filter(|_| can).for_each(|it| it.has_job = is_running);
        can
    }
}
