//! The words that Laneyard's parts exchange: ids, REST types, agent messages and error codes.
//!
//! Pure: no clock, no randomness, no I/O. A value of one of these types has been validated, so
//! the code that receives it need not check again.

#[macro_use]
mod text;

mod address;
pub mod agent;
mod cxl;
pub mod doctor;
pub mod document;
mod hardware;
mod health;
mod ids;
pub mod limits;
pub mod machine;
mod memory;
mod path;
mod problem;
pub mod rest;
mod spec;
mod storage;
mod units;
mod words;

pub use address::Address;
pub use cxl::{DECODER_BYTES, HostMemory, LocalMemory, MemoryFacts, Partitioning, Span};
pub use hardware::{
    Adapter, Bar, Capabilities, Chassis, Endpoint, Gate, Hop, HostFacts, HotplugPort, Inventory,
    Link, PciId, Port, Power, Slot, Switch, Telemetry,
};
pub use health::{Finding, FindingCode, HostCheck, ModelFit, Severity};
pub use ids::{
    ChassisName, CompositionId, CompositionName, DeviceId, FabricName, Fingerprint, Generation,
    HostName, Kind, RegionName, SwitchName, TenantName, TermId, TokenName, VolumeName,
};
pub use memory::{MemoryMode, MemoryRequest, RegionSpec};
pub use path::{Ceiling, GdsRoute, Judgement, PathClass, Proof, Verdict, Verification};
pub use problem::{Code, Obstacle, ObstacleKind, Problem};
pub use spec::{DeviceRequest, Hosts, Locality, Spec};
pub use storage::{
    DriveRequest, FileOwner, Filesystem, Gds, Layout, MountPoint, Raid, Redundancy, StorageRequest,
    Uuid, VolumeSpec,
};
pub use text::{Invalid, Open, count_of, did_you_mean, list};
pub use units::{ByteSize, Capacity, Number, Period, Throughput};
pub use words::{DeviceRef, Labels, ModelQuery, Reason};
