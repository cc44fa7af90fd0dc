//! A rack's switch, cards and hosts, with no clock of their own. Like real ones they know nothing of
//! claims or generations and do as they are told, however harmful. What they did is kept for a judge.

mod copies;
mod cxl;
mod kernel;
mod memory;
mod sources;
mod storage;
mod survey;
mod switch;

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::agent::Format;
use laneyard_api::{
    Bar, Endpoint, Filesystem, Fingerprint, HostFacts, HostName, Inventory, Kind, MountPoint, Port,
    Span, Uuid,
};
use serde::{Deserialize, Serialize};

pub use self::copies::Shelf;
pub use self::cxl::{Cxl, Module};
pub use self::kernel::{EXPORTER, Function};
pub use self::memory::MappedRange;
pub use self::sources::Remote;
pub use self::storage::{Label, Mounting};
pub(crate) use self::survey::port_address;
pub use self::survey::{Route, Setup};

/// A lasting way for a card to go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// The switch refuses to bind it.
    Bind,
    /// No host finds room for its BAR.
    Bar,
    /// The kernel shrinks its BAR.
    Shrink,
    /// Its driver takes it, but does not work.
    Driver,
    /// It has fallen off the bus.
    Broken,
    /// Reading its state hangs.
    Wedge,
    /// Removing it hangs.
    Hang,
    /// It will not let new users be kept out, as when persistence cannot be turned off.
    Persistence,
    /// Erasing or resetting it does nothing.
    Wipe,
    /// Making a file system on it fails.
    Mkfs,
    /// Its link trains at x4.
    Narrow,
    /// Its link's count of errors grows.
    Errors,
    /// It is out of its slot.
    Pull,
}

/// What is in one slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub units: Vec<Unit>,
    pub bound: Option<Bound>,
    pub flaws: BTreeSet<Flaw>,
    errors: u64,
}

/// One device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    /// As the switch sees it, which may be without serial or BARs.
    pub endpoint: Endpoint,
    pub kind: Kind,
    pub serial: String,
    pub bars: Vec<Bar>,
    /// A mark for whoever wrote to it last.
    pub data: Option<u64>,
    pub label: Option<Label>,
    #[serde(default)]
    pub shelf: Shelf,
    /// What its host's kernel has made of it.
    pub function: Option<Function>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub upstream: Port,
    pub slot: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub facts: HostFacts,
    pub has_agent: bool,
    /// Whether it has an `after_attach` hook, and the serials that this has told the scheduler of.
    pub advertised: Option<BTreeSet<String>>,
    pub condition: Condition,
}

/// What can change about a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// Where its cable really goes.
    pub upstream: Port,
    pub is_on: bool,
    /// Whether it has an exporter that opens every GPU, and whether that is running.
    pub exporter: Option<bool>,
    #[serde(default)]
    pub setup: Setup,
    #[serde(default)]
    pub mounts: BTreeMap<MountPoint, Mounting>,
    #[serde(default)]
    pub ranges: Vec<MappedRange>,
    #[serde(default)]
    pub remotes: BTreeMap<MountPoint, Remote>,
    /// It reaches no source.
    #[serde(default)]
    pub has_outage: bool,
    /// The newest checkpoint that it has sent to each folder of a store.
    #[serde(default)]
    pub sent: BTreeMap<String, u32>,
}

/// Something that the hardware did as it was told, and which may break a promise.
#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    /// A device was taken from under a user.
    Hurt(Port, &'static str),
    /// A host that cannot bear it was changed while it ran.
    ChangedLive(Port),
    Erased {
        port: Port,
        index: usize,
        data: Option<u64>,
        unsent_checkpoints: u32,
    },
    /// Chunks of memory were sanitized or zeroed, with these marks on them.
    Cleared {
        port: Port,
        marks: Vec<(Span, Uuid)>,
    },
    Read {
        port: Port,
        by: Uuid,
        found: Vec<(Span, Uuid)>,
    },
}

#[derive(Clone, Debug)]
pub struct Hardware {
    /// The cabling and slots. What is in the slots is in `cards`.
    layout: Inventory,
    pub cards: BTreeMap<Port, Card>,
    pub servers: BTreeMap<HostName, Server>,
    pub cxl: Cxl,
    /// The switch has no power, and cannot be read.
    pub is_dark: bool,
    pub deeds: Vec<Deed>,
    /// How many commands the switch has carried out.
    pub commands: usize,
    /// Numbers arrivals and replacements.
    pub counter: u64,
}

pub(crate) fn serial(port: &Port, index: usize, swaps: u64) -> String {
    let place =
        if swaps == 0 { format!("{port}/{index}") } else { format!("{port}/{index}/{swaps}") };
    format!("SIM{}", Fingerprint::of(place).hex()[..12].to_uppercase())
}

impl Hardware {
    /// `hosts` has each host's facts, and whether it runs an agent.
    pub fn new(layout: Inventory, mut hosts: BTreeMap<HostName, (HostFacts, bool)>) -> Self {
        let card = |slot: &laneyard_api::Slot| {
            let units = slot.endpoints.iter().enumerate().map(|(index, endpoint)| Unit {
                serial: endpoint.serial.clone().unwrap_or_else(|| serial(&slot.port, index, 0)),
                kind: laneyard_topology::identify(endpoint).kind,
                bars: endpoint.bars.clone(),
                endpoint: endpoint.clone(),
                data: None,
                label: None,
                shelf: Shelf::default(),
                function: None,
            });
            Card { units: units.collect(), bound: None, flaws: BTreeSet::new(), errors: 0 }
        };
        let servers = layout.adapters.iter().filter_map(|adapter| {
            let (facts, has_agent) = hosts.remove(&adapter.host)?;
            let condition = Condition {
                upstream: adapter.port.clone(),
                is_on: true,
                exporter: None,
                setup: Setup::default(),
                mounts: BTreeMap::new(),
                ranges: Vec::new(),
                remotes: BTreeMap::new(),
                has_outage: false,
                sent: BTreeMap::new(),
            };
            Some((adapter.host.clone(), Server { facts, has_agent, advertised: None, condition }))
        });
        Self {
            cards: layout.slots().map(|(_, slot)| (slot.port.clone(), card(slot))).collect(),
            servers: servers.collect(),
            layout,
            cxl: Cxl::default(),
            is_dark: false,
            deeds: Vec::new(),
            commands: 0,
            counter: 0,
        }
    }

    /// # Panics
    /// If the rack has no such slot.
    pub fn card(&mut self, port: &Port) -> &mut Card {
        self.cards.get_mut(port).expect("the rack has this slot")
    }

    /// # Panics
    /// If the rack has no such host.
    pub fn server(&mut self, host: &HostName) -> &mut Server {
        self.servers.get_mut(host).expect("the rack has this host")
    }

    /// The host that a card really reaches.
    pub fn host_of(&self, port: &Port) -> Option<&HostName> {
        let upstream = &self.cards.get(port)?.bound.as_ref()?.upstream;
        self.servers.iter().find(|(_, it)| it.condition.upstream == *upstream).map(|(name, _)| name)
    }

    pub fn set_flaw(&mut self, port: &Port, flaw: Flaw, has_it: bool) {
        if self.cxl.modules.contains_key(port) {
            return self.set_memory_flaw(port, flaw, has_it);
        }
        let card = self.card(port);
        if has_it {
            card.flaws.insert(flaw)
        } else {
            card.flaws.remove(&flaw)
        };
        if flaw == Flaw::Pull && has_it {
            for unit in &mut card.units {
                unit.function = None;
                unit.data.take_if(|_| unit.kind != Kind::Nvme);
            }
        }
    }

    /// Puts another device of the same model in a unit's place. A drive has a file system, with this
    /// data in it.
    pub fn swap(&mut self, port: &Port, index: usize, data: u64) {
        self.counter += 1;
        let serial = serial(port, index, self.counter);
        let unit = &mut self.card(port).units[index];
        unit.endpoint.serial = unit.endpoint.serial.is_some().then(|| serial.clone());
        (unit.endpoint.is_blank, unit.shelf) = (false, Shelf::default());
        let format = Format { filesystem: Filesystem::Ext4, uuid: Uuid::of(&serial), raid: None };
        unit.label =
            (unit.kind == Kind::Nvme).then_some(Label { format, width: 1, has_filesystem: true });
        (unit.serial, unit.function, unit.data) =
            (serial, None, (unit.kind == Kind::Nvme).then_some(data));
    }

    /// Exchanges two hosts' cables, or puts each back where the fabric agent takes it to be.
    pub fn miscable(&mut self, one: &HostName, other: &HostName, is_crossed: bool) {
        for (host, in_place_of) in [(one, other), (other, one)] {
            let owner = if is_crossed { in_place_of } else { host };
            let Some(adapter) = self.layout.adapters.iter().find(|it| it.host == *owner).cloned()
            else {
                continue;
            };
            if self.servers[host].condition.upstream != adapter.port {
                self.forget_all(host);
                self.server(host).condition.upstream = adapter.port;
            }
        }
    }
}
