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
mod files;
mod hardware;
mod health;
mod ids;
mod interned;
pub mod limits;
pub mod machine;
mod memory;
mod path;
mod problem;
pub mod rest;
mod sizing;
mod source;
mod spec;
mod storage;
mod transfer;
mod units;
mod words;

pub use address::Address;
pub use cxl::{DECODER_BYTES, HostMemory, LocalMemory, MemoryFacts, Partitioning, Span};
pub use files::{FileOwner, MountPoint, Uuid};
pub use hardware::{
    Adapter, Bar, Capabilities, Chassis, Endpoint, Gate, Hop, HostFacts, HotplugPort, Inventory,
    Link, PciId, Port, Power, Slot, Switch, Telemetry,
};
pub use health::{Finding, FindingCode, HostCheck, ModelFit, Severity};
pub use ids::{
    ChassisName, CompositionId, CompositionName, DeviceId, FabricName, Fingerprint, Generation,
    HostName, Kind, RegionName, SourceName, SwitchName, TenantName, TermId, TokenName, VolumeName,
};
pub use interned::Interned;
pub use memory::{MemoryMode, MemoryRequest, RegionSpec};
pub use path::{Ceiling, GdsRoute, Judgement, PathClass, Proof, Verdict, Verification};
pub use problem::{Code, Obstacle, ObstacleKind, Problem};
pub use sizing::{LinkShape, PartEstimate, SizeEstimate, SizeRequest, SizedPart};
pub use source::{
    Secret, SourceClient, SourceFields, SourceKind, SourceRequest, SourceSpec, SourceTransport,
};
pub use spec::{DeviceRequest, Hosts, Locality, Spec};
pub use storage::{
    DriveRequest, Filesystem, Gds, Layout, Raid, Redundancy, StorageRequest, VolumeSpec,
};
pub use text::{Invalid, Open, count_of, did_you_mean, list};
pub use transfer::{
    Checkpoints, Fetching, Location, Prefix, RECORDS_FOLDER, Sending, StageIn, Transfers,
};
pub use units::{ByteSize, Capacity, Number, Period, Throughput};
pub use words::{DeviceRef, Labels, ModelQuery, Reason};
