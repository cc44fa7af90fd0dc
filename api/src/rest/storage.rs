//! Mounts, paths and volumes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Phase;
use crate::{
    ByteSize, Ceiling, Code, CompositionName, DeviceId, FabricName, Filesystem, Finding, Gds,
    HostName, Judgement, Labels, MountPoint, Open, Raid, SourceName, SwitchName, TenantName,
    Transfers, Uuid, Verification, VolumeName, VolumeSpec,
};

/// One file system on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Mount {
    pub host: HostName,
    pub mount: MountPoint,
    /// `binding` until its drives are ready, and then `preparing`, `ready` or `draining`.
    #[schema(value_type = Phase)]
    pub phase: Open<Phase>,
    /// What must happen next, or what is wrong. Null when ready and well.
    pub waiting_for: Option<String>,
    /// `device_busy` while something on the host keeps it mounted.
    #[schema(value_type = Option<Code>)]
    pub code: Option<Open<Code>>,
    /// Whether it is being unmounted, or will be once the additions are ready.
    pub leaving: bool,
    /// For scratch, both this and `source` are null.
    pub volume: Option<VolumeName>,
    #[serde(default)]
    pub source: Option<SourceName>,
    pub drives: Vec<DeviceId>,
    #[serde(flatten)]
    #[schema(inline)]
    pub contents: Contents,
    pub device_path: Option<String>,
    #[schema(value_type = Gds)]
    pub gds: Open<Gds>,
    pub read_only: bool,
    /// On the host. Jobs should have it as `CUFILE_ENV_PATH_JSON`. Null with `gds: off`.
    pub cufile_json: Option<String>,
    /// For all its GPUs together, reading evenly: the drives' ratings and the links that they share.
    pub estimated_ceiling: Option<Ceiling>,
    /// What it gives less of than was asked for.
    pub findings: Vec<Finding>,
    /// Whether a measurement has been asked for, and has not ended.
    pub verifying: bool,
    /// The last measurement, if it had no GPU to read with. Others are on their paths.
    pub verified: Option<Verified>,
    #[serde(flatten)]
    #[schema(inline)]
    pub transfers: Transfers,
    /// While its release waits for checkpoints: when its drives become a volume instead.
    #[serde(default)]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub sends_until: Option<Timestamp>,
}

/// What is on a mount's or volume's drives. Null for a source, and for an import that no host has
/// looked at yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Contents {
    #[schema(value_type = Option<Filesystem>)]
    pub filesystem: Option<Open<Filesystem>>,
    /// Null on a single drive.
    #[schema(value_type = Option<Raid>)]
    pub raid: Option<Open<Raid>>,
    /// Null until it has been ready. From then on it is never formatted.
    pub uuid: Option<Uuid>,
    /// What its drives hold together, a mirror's counted once.
    pub size_bytes: Option<ByteSize>,
}

keywords! {
    /// More may be added.
    PathKind, "kind of path" {
        /// GPUDirect Storage.
        Mount = "mount",
        /// GPUDirect RDMA.
        Nic = "nic",
        /// GPUDirect P2P. Each pair is listed once.
        Gpu = "gpu",
    }
}

/// A route from a GPU. All of it is predicted, except for `verified`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Path {
    pub host: HostName,
    pub from: DeviceId,
    /// A mount point or a device id.
    pub to: String,
    #[schema(value_type = PathKind)]
    pub kind: Open<PathKind>,
    /// The fabric's switches on the way, the GPU's first.
    pub switches: Vec<SwitchName>,
    #[serde(flatten)]
    #[schema(inline)]
    pub judgement: Judgement,
    /// True until the host has both ends, and has been read with them in place.
    pub planned: bool,
    /// Null until it has been measured, and again once either end has been set up anew.
    pub verified: Option<Verified>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Verified {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[serde(flatten)]
    #[schema(inline)]
    pub result: Verification,
}

keywords! {
    /// More may be added.
    VolumeState, "volume state" {
        Idle = "idle",
        /// A composition has it, or is still letting go of it.
        Composed = "composed",
        /// It is idle, and `reason` keeps it from being composed.
        Unavailable = "unavailable",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub name: VolumeName,
    pub tenant: TenantName,
    #[schema(value_type = VolumeState)]
    pub state: Open<VolumeState>,
    /// What is wrong with its drives, or that it may have unsent checkpoints.
    pub reason: Option<String>,
    #[schema(value_type = VolumeSpec)]
    pub spec: serde_json::Value,
    pub fabric: FabricName,
    pub drives: Vec<DeviceId>,
    /// Reserved with it and erased with it: one that its mirror has lost, and any on the same ports.
    pub other_drives: Vec<DeviceId>,
    #[serde(flatten)]
    #[schema(inline)]
    pub contents: Contents,
    pub composition: Option<CompositionName>,
    pub host: Option<HostName>,
    pub mount: Option<MountPoint>,
    /// Such as what its mirror costs.
    pub findings: Vec<Finding>,
    pub labels: Labels,
    pub etag: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub created_by: String,
    /// When it will be deleted, if it was scratch whose lease ended. Composing it makes this null.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}
