//! What the director stores. These types, as JSON, are the database's format: a new field needs a
//! default, and no field may change its meaning.

mod access;
mod memory;
mod sources;
mod storage;
mod time;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use laneyard_api::agent::{HostWant, Landing};
use laneyard_api::rest::{CompositionState, Phase};
use laneyard_api::{
    Bar, ByteSize, ChassisName, CompositionId, CompositionName, DeviceId, FabricName, Fingerprint,
    Gate, Generation, HostFacts, HostName, Interned, Inventory, MemoryFacts, PciId, Port, Problem,
    Span, Spec, TenantName, TermId,
};
use serde::{Deserialize, Serialize};

pub use self::access::{Agent, Invitation, SignIn, Tenant, Token};
pub use self::memory::{Bank, Holder, Piece, Region, RegionKey, Seat, Stripe, Terms, Waste};
pub use self::sources::{Source, SourceKey};
pub(crate) use self::storage::NO_DRIVES;
pub use self::storage::{Aim, Array, Backing, Copies, Mount, Volume, VolumeKey};
pub use self::time::{Holding, Lease, Meter, Ticket, Usage};

macro_rules! record {
    ($($kind:ident),+) => {
        /// One row of the database.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Record {
            $($kind(Arc<$kind>),)+
        }

        $(impl From<$kind> for Record {
            fn from(record: $kind) -> Self {
                Self::$kind(Arc::new(record))
            }
        })+
    };
}

record!(
    Term,
    Tenant,
    Token,
    Agent,
    Fabric,
    Host,
    Device,
    Composition,
    Allocation,
    Claim,
    Volume,
    Mount,
    Piece,
    Bank,
    Region,
    Source,
    Usage
);

/// One director's time in charge. It owns the generations from `first` up to the next term's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub id: TermId,
    pub first: Generation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fabric {
    pub name: FabricName,
    pub adopted: bool,
    /// Absent until its agent has reported. Where the switch reads a slot's serials, what is in
    /// that slot is left out, since the devices' own records say it.
    pub inventory: Option<Inventory>,
    /// Of the whole inventory, so that the same one is not merged again.
    #[serde(default)]
    pub digest: Option<Fingerprint>,
    /// Its agents have had orders that this database has lost. They get none until it is adopted.
    #[serde(default)]
    pub frozen: bool,
    /// When it was last frozen. Lost orders from before then have been allowed for.
    #[serde(default)]
    pub frozen_at: Generation,
    /// Why each of these chassis lends nothing.
    #[serde(default)]
    pub maintenance: BTreeMap<ChassisName, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: HostName,
    /// Absent until its agent has reported.
    pub facts: Option<HostFacts>,
    // An administrator's word rather than the agent's, since a host's root may not be trusted.
    #[serde(default)]
    pub cleaning: bool,
    #[serde(default)]
    pub agentless: bool,
    /// It has been declared off. That holds until the switch has done what was waiting for it.
    #[serde(default)]
    pub keep_off: bool,
    pub maintenance: Option<String>,
    /// One of its fabrics cannot change under a running host.
    #[serde(default)]
    pub has_cold_fabric: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<PowerJob>,
}

/// What a host's BMC is being used for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PowerJob {
    /// The one whose agent reaches the BMC.
    pub fabric: FabricName,
    pub stage: PowerStage,
    /// Answers to earlier orders do not count.
    pub generation: Generation,
    /// It was found off, so it is started only if it must confirm new devices.
    pub was_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PowerStage {
    Watching,
    Stopping,
    Stopped,
    Starting,
}

impl Host {
    pub(crate) fn changes_only_while_off(&self) -> bool {
        self.agentless
            || self.has_cold_fabric
            || self.facts.as_ref().is_some_and(|facts| !facts.hot_plug)
    }

    pub(crate) fn is_restarting(&self) -> bool {
        self.power.as_ref().is_some_and(|job| job.stage != PowerStage::Watching)
    }

    pub(crate) fn is_gated(&self) -> bool {
        !self.agentless && self.facts.as_ref().is_some_and(|facts| facts.gate == Gate::Armed)
    }
}

/// One physical device. It is never deleted, so its id never passes to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    pub place: Place,
    /// False once its slot is empty or holds something else.
    pub present: bool,
    pub pci_id: PciId,
    pub vendor: Option<Interned<String>>,
    pub model: Interned<String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    pub size_bytes: Option<ByteSize>,
    pub bars: Interned<Vec<Bar>>,
    pub power_watts: Option<u32>,
    /// Why it is withheld from the pool.
    pub quarantine: Option<String>,
    /// Where it last failed to come up. That host is given it again only if nothing else will do.
    pub failed_on: Option<HostName>,
    pub maintenance: Option<String>,
    pub dirt: Option<Dirt>,
    /// While it has one, it is lent only with that volume, and nothing cleans it.
    pub volume: Option<VolumeKey>,
    /// What its driver last said of a memory device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Box<MemoryFacts>>,
    /// The chunks that have ever had poison, in order, until an administrator admits them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub poisoned: Vec<Span>,
}

impl Device {
    pub fn vendor(&self) -> Option<&str> {
        self.vendor.as_ref().map(|it| it.as_str())
    }

    /// Its serial and its UUID, in lower case.
    pub(super) fn aliases(&self) -> impl Iterator<Item = String> {
        self.serial.iter().chain(&self.uuid).map(|it| it.to_lowercase())
    }

    /// Whether it will be cleaned as soon as a host can take it.
    pub(crate) fn is_waste(&self) -> bool {
        self.quarantine.is_none() && self.dirt.as_ref().is_some_and(|dirt| dirt.is_waste)
    }
}

/// Says that a device may hold someone's data. It is stored before that can become true.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dirt {
    /// Whose, if that is known.
    pub tenant: Option<TenantName>,
    /// Whether nobody has a use for the data, so that it is cleaned under a claim of its own.
    pub is_waste: bool,
    /// The hosts that have had such a claim and could not clean it, each with the reason.
    pub tried: Vec<(HostName, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub fabric: FabricName,
    pub chassis: ChassisName,
    pub slot: u32,
    pub port: Port,
    /// Its place among the devices with the same PCI id behind that port.
    pub index: usize,
}

/// A port, named across fabrics.
pub(crate) type FabricPort = (FabricName, Port);

impl Place {
    pub(crate) fn fabric_port(&self) -> FabricPort {
        (self.fabric.clone(), self.port.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CompositionKey {
    pub tenant: TenantName,
    pub name: CompositionName,
}

impl fmt::Display for CompositionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Composition {
    pub key: CompositionKey,
    pub id: CompositionId,
    pub shape: Shape,
    /// The last shape whose additions all became ready: what a failed change falls back to.
    pub proven: Option<Shape>,
    pub stage: Stage,
    /// What `stage` and the claims' health came to when last reviewed.
    pub state: CompositionState,
    pub revision: u64,
    pub ready_revision: Option<u64>,
    pub last_error: Option<Problem>,
    pub etag: String,
    /// It may hold less than its spec asks for, because a restored database had lost devices.
    #[serde(default)]
    pub has_lost_devices: bool,
    /// The change that is under way may restart the hosts that change only while off.
    #[serde(default)]
    pub may_restart: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// Only while it is queued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Ticket>,
    #[serde(default)]
    pub meter: Meter,
    pub created_at: Timestamp,
    pub created_by: String,
}

/// A spec, and the hosts that it came to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    #[serde(deserialize_with = "Spec::stored")]
    pub spec: Spec,
    pub hosts: Vec<HostName>,
    /// What banks know each of its memory entries by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory_numbers: Vec<usize>,
}

/// How far the latest change has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It holds nothing, and has no hosts yet.
    Queued,
    /// Nothing has been given up yet, so the change can still be rolled back.
    Adding,
    Releasing,
    Settled,
    Decomposing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AllocationId {
    pub device: DeviceId,
    pub first_chunk: u32,
}

/// A whole device, given to one owner. It is stored as the range of all chunks, beside the pieces
/// of memory devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub id: AllocationId,
    pub last_chunk: u32,
    pub owner: Owner,
    pub goal: Goal,
}

impl AllocationId {
    pub(crate) fn whole(device: DeviceId) -> Self {
        Self { device, first_chunk: 0 }
    }
}

impl Allocation {
    pub fn whole(device: DeviceId, owner: impl Into<Owner>, goal: Goal) -> Self {
        Self { id: AllocationId::whole(device), last_chunk: u32::MAX, owner: owner.into(), goal }
    }

    pub fn composition(&self) -> Option<&CompositionKey> {
        match &self.owner {
            Owner::Composition(key) => Some(key),
            Owner::Cleaning => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Composition(CompositionKey),
    /// A job that puts it on a host only to have it cleaned there.
    Cleaning,
}

impl From<CompositionKey> for Owner {
    fn from(key: CompositionKey) -> Self {
        Self::Composition(key)
    }
}

/// Where an allocation's owner wants it. Claims follow, one safe step at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// On this host, but given up again if any addition fails.
    Add {
        host: HostName,
        moved_from: Option<Origin>,
    },
    Keep(HostName),
    /// On this host until the additions are ready.
    Retire(HostName),
    Release,
}

impl Goal {
    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::Add { host, .. } | Self::Keep(host) | Self::Retire(host) => Some(host),
            Self::Release => None,
        }
    }

    pub(crate) fn is_addition(&self) -> bool {
        matches!(self, Self::Add { .. })
    }
}

/// Where a moved device goes back to if it does not come up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub key: CompositionKey,
    pub id: CompositionId,
    pub host: HostName,
}

/// An allocation's attachment to one host. It exists from before the bind until after the unbind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub allocation: AllocationId,
    pub host: HostName,
    // Copied when it is made, so that it can be undone whatever becomes of the inventory.
    pub fabric: FabricName,
    pub port: Port,
    pub upstream: Port,
    /// The host's hot-plug port: the one chosen for it, and then the one that it is under.
    pub slot: Option<u16>,
    pub phase: Phase,
    pub since: Timestamp,
    /// When the fabric agent's entry last changed. Answers to earlier ones do not count.
    pub fabric_generation: Generation,
    pub order: Option<HostOrder>,
    pub fault: Option<String>,
    pub address: Option<String>,
    pub device_path: Option<String>,
    /// It may not be bound just now: its host must be off, or it must wait its turn.
    #[serde(default)]
    pub is_parked: bool,
    /// Its fabric does not say where it lands, so its slot is what the host has found.
    #[serde(default)]
    pub finds_slot: bool,
    /// An administrator has let it go without the host's word.
    #[serde(default)]
    pub is_forced: bool,
    /// A NIC that the planner added, and no user asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_sources: bool,
}

/// What the host agent has been told about a claim.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostOrder {
    pub want: HostWant,
    /// Answers to earlier orders do not count.
    pub generation: Generation,
    pub slot: Option<u16>,
}

impl Claim {
    pub fn device(&self) -> DeviceId {
        self.allocation.device
    }

    pub(crate) fn fabric_port(&self) -> FabricPort {
        (self.fabric.clone(), self.port.clone())
    }

    /// Its slot, once the fabric has said where it has landed.
    pub(crate) fn slot_at(&self, landing: Landing) -> Option<u16> {
        landing.slot.or(self.slot.filter(|_| self.finds_slot))
    }

    /// Whether its host has yet to find out where it has landed.
    pub(crate) fn is_unfound(&self) -> bool {
        self.finds_slot && self.slot.is_none()
    }

    pub(crate) fn is_well_on(&self, host: &HostName) -> bool {
        self.host == *host && self.phase == Phase::Ready && self.fault.is_none()
    }
}
