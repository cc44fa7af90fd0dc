//! What the REST API sends and takes. Doc comments here become the OpenAPI descriptions.

mod access;
mod memory;
mod search;
mod sources;
mod storage;
mod summary;
mod usage;
mod views;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::access::{
    Director, Enrolment, EnrolmentRequest, Limit, Right, Role, Session, Tenant, TenantSettings,
    Token, TokenRequest,
};
pub use self::memory::{
    Memory, MemoryDevice, Piece, PieceState, Region, RegionAttachment, RegionPiece, RegionState,
};
pub use self::search::{Search, Searchable};
pub use self::sources::{MissingClient, Source};
pub use self::storage::{Contents, Mount, Path, PathKind, Verified, Volume, VolumeState};
pub use self::summary::{
    Concern, FabricSummary, MemoryStock, Noun, Stock, Summary, Tally, Trouble,
};
pub use self::usage::{IdleDevice, Queued, Renewal, Usage, UsageReport};
pub use self::views::{DeviceViews, HostView, OwnedClaim, PortBinding, PortState, SwitchView};
use crate::document::distinct;
use crate::limits::DEVICES_PER_HOST;
use crate::{
    Adapter, ByteSize, Capabilities, ChassisName, Code, CompositionId, CompositionName, DeviceId,
    DeviceRef, FabricName, Finding, HostMemory, HostName, HotplugPort, Kind, Labels, Link, Open,
    PciId, Port, Power, Problem, Reason, RegionName, Spec, Switch, SwitchName, Telemetry,
    TenantName, VolumeName,
};

/// Part of a list, in a stable order.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` for the rest, or null at the end.
    pub next: Option<String>,
}

keywords! {
    /// More may be added.
    DeviceState, "device state" {
        Free = "free",
        Claimed = "claimed",
        Reserved = "reserved",
        Dirty = "dirty",
        Foreign = "foreign",
        Quarantined = "quarantined",
        Maintenance = "maintenance",
        Unreachable = "unreachable",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Device {
    pub id: DeviceId,
    pub kind: Kind,
    pub vendor: Option<String>,
    pub model: String,
    #[schema(value_type = DeviceState)]
    pub state: Open<DeviceState>,
    /// Why it is neither free nor claimed, or why a claimed memory device lends no more.
    pub reason: Option<String>,
    pub fabric: FabricName,
    pub chassis: ChassisName,
    pub slot: u32,
    pub switch: SwitchName,
    pub port: Port,
    /// Devices behind the same port, which are lent together with this one.
    pub shares_port_with: Vec<DeviceId>,
    /// The hosts that claim it or, for a foreign device, that it is bound to.
    pub hosts: Vec<HostName>,
    /// Its owner. A user sees only their own tenant's.
    pub tenant: Option<TenantName>,
    pub composition: Option<CompositionName>,
    /// The tenant that it is set aside for. A user sees only their own.
    pub reserved_for: Option<TenantName>,
    /// The volume that it is a drive of, whether that is composed or idle.
    pub volume: Option<VolumeName>,
    pub pci_id: PciId,
    /// Null until the switch or a host has read it.
    pub serial: Option<String>,
    pub uuid: Option<String>,
    pub size_bytes: Option<ByteSize>,
    /// How much of a memory device could be lent now.
    pub free_bytes: Option<ByteSize>,
    pub memory: Option<MemoryDevice>,
    /// The sizes of its memory BARs, where known.
    pub bars_bytes: Vec<ByteSize>,
    /// Its rated power, where known.
    pub power_watts: Option<u32>,
    /// Why it is quarantined. One that is claimed stays so, and is withheld once it is released.
    pub quarantine: Option<String>,
    /// Why it, or its chassis, is in maintenance. The same holds of that.
    pub maintenance: Option<String>,
    /// Whether it may hold a user's data.
    pub needs_cleaning: bool,
    /// What its switch says of it and its link, if anything.
    pub telemetry: Option<Telemetry>,
    pub findings: Vec<Finding>,
}

keywords! {
    /// More may be added.
    AgentState, "agent state" {
        Online = "online",
        Offline = "offline",
        /// Connected, but unable to act; `problem` says why.
        Impaired = "impaired",
        Unenrolled = "unenrolled",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AgentStatus {
    #[schema(value_type = AgentState)]
    pub state: Open<AgentState>,
    pub problem: Option<String>,
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub name: HostName,
    pub agent: AgentStatus,
    pub labels: Labels,
    /// Why the request's tenant cannot use it: it is another's, or serves another now.
    pub closed: Option<String>,
    pub adapters: Vec<HostAdapter>,
    /// The devices that it claims.
    pub devices: Vec<DeviceId>,
    /// The compositions on it that belong to the request's tenant.
    pub compositions: Vec<CompositionName>,
    pub kernel: Option<String>,
    /// Null until its agent has reported.
    pub hot_plug: Option<bool>,
    pub max_devices: Option<u32>,
    pub ports: Vec<HotplugPort>,
    /// Null until its agent has reported.
    pub memory: Option<HostMemory>,
    /// The pooled memory that it claims, regions included.
    #[serde(default)]
    pub claimed_memory_bytes: ByteSize,
    /// Whether its pooled devices start without a driver. Null until its agent has reported.
    pub gated: Option<bool>,
    /// It cleans its fabrics' devices, and takes no compositions.
    pub cleaning: bool,
    /// It runs no agent, so it changes only while off and nothing on it is confirmed.
    pub agentless: bool,
    /// It has been declared off, and must stay off until this is false again.
    pub keep_off: bool,
    /// Whether Laneyard can restart it.
    #[serde(default)]
    pub has_bmc: bool,
    /// Laneyard is switching it off and on through its BMC.
    #[serde(default)]
    pub restarting: bool,
    /// What its BMC says. That is asked only while it holds something and its agent is away, or
    /// while it is restarting; otherwise this is null.
    #[schema(value_type = Option<Power>)]
    pub power: Option<Open<Power>>,
    /// Why it takes no new devices.
    pub maintenance: Option<String>,
    pub findings: Vec<Finding>,
}

/// What an administrator says of a host. What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostSettings {
    pub cleaning: Option<bool>,
    pub agentless: Option<bool>,
}

/// A host, and what is being taken from it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reclamation {
    pub host: Host,
    /// Its devices before the request, with their owners.
    pub devices: Vec<Device>,
    /// The drives among them that will be erased.
    pub erases: Vec<DeviceId>,
}

/// Why something is withheld from the pool.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Withholding {
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostAdapter {
    pub fabric: FabricName,
    pub port: Port,
    pub hotplug_ports: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fabric {
    pub name: FabricName,
    /// Until it is adopted, a fabric is only observed.
    pub adopted: bool,
    /// Its agents have had orders that the database does not know of, as after a restore. Nothing
    /// on it changes until it is adopted again.
    pub frozen: bool,
    pub agent: AgentStatus,
    pub driver: Option<String>,
    /// Null until its agent has reported.
    pub capabilities: Option<Capabilities>,
    /// By the name of a switch or a port. Empty while its agent is away.
    #[serde(default)]
    pub telemetry: BTreeMap<String, Telemetry>,
    pub switches: Vec<Switch>,
    pub links: Vec<Link>,
    pub chassis: Vec<FabricChassis>,
    pub adapters: Vec<Adapter>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FabricChassis {
    pub name: ChassisName,
    pub slots: Vec<FabricSlot>,
    pub power_budget_watts: Option<u32>,
    /// The rated power of its lent devices.
    pub power_lent_watts: u32,
    /// Why its devices are not lent.
    pub maintenance: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FabricSlot {
    pub number: u32,
    pub port: Port,
    pub devices: Vec<DeviceId>,
}

/// What adopting a fabric does to its devices. It changes no binding.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Adoption {
    pub fabric: Fabric,
    pub devices: Vec<Device>,
    /// The drives that will be erased, and the memory devices whose unlent chunks will be.
    pub erases: Vec<DeviceId>,
}

keywords! {
    /// More may be added.
    CompositionState, "composition state" {
        Queued = "queued",
        Composing = "composing",
        Ready = "ready",
        Degraded = "degraded",
        Decomposing = "decomposing",
        Failed = "failed",
    }
}

keywords! {
    /// More may be added.
    Phase, "claim phase" {
        Binding = "binding",
        Preparing = "preparing",
        Ready = "ready",
        Draining = "draining",
        Cleaning = "cleaning",
        Unbinding = "unbinding",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Composition {
    pub id: CompositionId,
    pub name: CompositionName,
    pub tenant: TenantName,
    #[schema(value_type = CompositionState)]
    pub state: Open<CompositionState>,
    // Kept as JSON so that an old client passes on the keys of a newer director.
    #[schema(value_type = Spec)]
    pub spec: serde_json::Value,
    /// The hosts that `spec.hosts` came to.
    pub hosts: Vec<HostName>,
    /// Rises with each accepted change.
    pub revision: u64,
    /// The last revision that was carried out in full.
    pub ready_revision: Option<u64>,
    /// Why `revision` failed and was rolled back. The next accepted change clears it.
    pub last_error: Option<Problem>,
    /// For `If-Match`. It changes with the request, not with progress.
    pub etag: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub created_by: String,
    /// When its lease ends. Null if it has none, or has yet to be ready.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Null unless it is `queued`.
    pub queue: Option<Queued>,
    pub claims: Vec<Claim>,
    /// The drives that it is giving up, and the devices of such dax memory. They will be erased.
    pub erases: Vec<DeviceId>,
    #[serde(default)]
    pub memory: Vec<Memory>,
    pub mounts: Vec<Mount>,
    /// From each GPU to its host's mounts, NICs and other GPUs. At most 4,096, mounts first.
    pub paths: Vec<Path>,
    /// Only in a dry run: why these hosts and devices were chosen, in sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
}

impl Composition {
    /// Whether it has a device or a mount on a host, be it one that is leaving.
    pub fn is_on(&self, host: &HostName) -> bool {
        self.claims.iter().any(|it| it.host == *host)
            || self.mounts.iter().any(|it| it.host == *host)
    }
}

keywords! {
    /// The steps to a usable device, in order. Each can fail alone. More may be added.
    Milestone, "milestone" {
        /// The switch has bound it.
        Bound = "bound",
        /// The host's kernel lists it.
        Enumerated = "enumerated",
        /// Its BARs are placed and its driver works.
        DriverReady = "driver_ready",
        /// The host's `after_attach` hook has told the site's scheduler. Only where there is one.
        Advertised = "advertised",
    }
}

/// The attachment of one device, or of one range of a memory device's chunks, to one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Claim {
    pub device: DeviceId,
    pub kind: Kind,
    pub model: String,
    pub fabric: FabricName,
    pub chassis: ChassisName,
    pub switch: SwitchName,
    pub host: HostName,
    #[schema(value_type = Phase)]
    pub phase: Open<Phase>,
    /// The last step that it has passed on its way up.
    #[schema(value_type = Option<Milestone>)]
    pub reached: Option<Open<Milestone>>,
    /// It is `ready` on the switch's word alone, because the host runs no agent.
    pub unconfirmed: bool,
    /// The volume that it is a drive of.
    pub volume: Option<VolumeName>,
    /// It waits for its host to be switched off.
    pub needs_power_off: bool,
    /// When it entered this phase.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// Whether it is on its way off this host, or will be once the additions are ready.
    pub leaving: bool,
    /// The host that it goes to once it has left this one.
    pub moving_to: Option<HostName>,
    /// What must happen next, or what is wrong. Null when ready and well.
    pub waiting_for: Option<String>,
    /// `device_busy` while something on the host keeps it from leaving.
    #[schema(value_type = Option<Code>)]
    pub code: Option<Open<Code>>,
    pub uuid: Option<String>,
    /// Its PCI address on the host, which may differ after any attach or boot.
    pub address: Option<String>,
    pub device_path: Option<String>,
    /// Where its chunks begin on a memory device.
    pub offset_bytes: Option<ByteSize>,
    pub size_bytes: Option<ByteSize>,
    /// What `size_bytes` is being cut down to, for which it must leave its host and come back.
    pub shrinks_to_bytes: Option<ByteSize>,
    /// The region that its chunks are part of.
    pub region: Option<RegionName>,
    /// Where its chunks are online as RAM.
    pub numa_node: Option<u32>,
}

/// Devices to move, remove or adopt.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeviceList {
    #[serde(deserialize_with = "distinct::<_, _, { DEVICES_PER_HOST as usize }>")]
    pub ids: Vec<DeviceRef>,
}

/// One line of history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub sequence: u64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// `TENANT/TOKEN`, `host:NAME`, `fabric:NAME` or `director`.
    pub actor: String,
    /// Such as `composition.ready` or `claim.draining`. More may be added.
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    /// Null for what concerns the whole site, which only administrators see.
    pub tenant: Option<TenantName>,
    pub composition: Option<CompositionName>,
    pub device: Option<DeviceId>,
    pub host: Option<HostName>,
    pub fabric: Option<FabricName>,
}

/// What the checker finds wrong with the director's records. It should be nothing.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckReport {
    pub violations: Vec<String>,
}
