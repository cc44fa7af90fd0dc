//! Memory devices' chunks, a composition's memory, and regions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Phase;
use crate::{
    ByteSize, CompositionName, DeviceId, FabricName, Finding, HostName, Labels, MemoryMode, Open,
    Partitioning, RegionName, RegionSpec, Span, TenantName,
};

/// How a memory device can be divided, and how it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MemoryDevice {
    #[schema(value_type = Partitioning)]
    pub partitioning: Open<Partitioning>,
    pub chunk_bytes: ByteSize,
    pub alignment_bytes: ByteSize,
    pub max_pieces: u32,
    /// How many hosts can map one piece. With 1 it cannot hold a region.
    pub max_sharers: u32,
    pub enforces_read_only: bool,
    /// Whether it clears a piece by itself. If not, a host writes the zeros, which is slow.
    pub can_sanitize: bool,
    /// Whatever is not free, by offset.
    pub pieces: Vec<Piece>,
    /// The chunks that have failed, and are not lent again.
    pub poisoned: Vec<Span>,
}

keywords! {
    /// More may be added.
    PieceState, "piece state" {
        Claimed = "claimed",
        /// Part of a region that no host has.
        Reserved = "reserved",
        Dirty = "dirty",
        Foreign = "foreign",
    }
}

/// A range of chunks with one owner. A user sees only their own tenant's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Piece {
    #[serde(flatten)]
    #[schema(inline)]
    pub span: Span,
    #[schema(value_type = PieceState)]
    pub state: Open<PieceState>,
    pub hosts: Vec<HostName>,
    pub tenant: Option<TenantName>,
    pub composition: Option<CompositionName>,
    pub region: Option<RegionName>,
    /// What dirty chunks wait for.
    pub reason: Option<String>,
}

/// What one of a composition's `memory` entries comes to on one host. Its claims have the detail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Memory {
    pub host: HostName,
    #[schema(value_type = MemoryMode)]
    pub mode: Open<MemoryMode>,
    pub region: Option<RegionName>,
    pub read_only: bool,
    /// Over how many devices it is striped.
    pub interleave: u32,
    /// Null for a region.
    pub requested_bytes: Option<ByteSize>,
    /// What the host has, or will have once the change is carried out.
    pub size_bytes: ByteSize,
    /// Why that is more than was asked for.
    pub rounding: Option<String>,
    /// That of its least ready claim.
    #[schema(value_type = Phase)]
    pub phase: Open<Phase>,
    /// Where RAM is, once it is ready.
    pub numa_nodes: Vec<u32>,
    /// Where dax memory is, once it is ready. What a resize adds has a file of its own.
    pub device_paths: Vec<String>,
    pub findings: Vec<Finding>,
}

keywords! {
    /// More may be added.
    RegionState, "region state" {
        Idle = "idle",
        /// Some host has it, or is still letting go of it.
        Composed = "composed",
        /// It is idle, and `reason` keeps it from being composed.
        Unavailable = "unavailable",
        /// Its contents have gone. It can only be deleted.
        Lost = "lost",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Region {
    pub name: RegionName,
    pub tenant: TenantName,
    #[schema(value_type = RegionState)]
    pub state: Open<RegionState>,
    /// What is wrong with it.
    pub reason: Option<String>,
    #[schema(value_type = RegionSpec)]
    pub spec: serde_json::Value,
    pub size_bytes: ByteSize,
    /// Why that is more than was asked for.
    pub rounding: Option<String>,
    pub fabric: FabricName,
    /// In the order of its stripes.
    pub pieces: Vec<RegionPiece>,
    pub max_hosts: u32,
    /// Whether a host can be given it `read_only`.
    pub enforces_read_only: bool,
    pub attachments: Vec<RegionAttachment>,
    /// Such as that hosts' caches are not kept coherent.
    pub findings: Vec<Finding>,
    pub labels: Labels,
    pub etag: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub created_by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RegionPiece {
    pub device: DeviceId,
    #[serde(flatten)]
    #[schema(inline)]
    pub span: Span,
}

/// One host that maps a region.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RegionAttachment {
    pub host: HostName,
    pub composition: CompositionName,
    #[schema(value_type = Phase)]
    pub phase: Open<Phase>,
    pub read_only: bool,
    pub device_path: Option<String>,
}
