//! Volumes and mounts, as they are stored.

use std::fmt;

use jiff::Timestamp;
use laneyard_api::agent::{Cufile, Format, Rank, Trial};
use laneyard_api::rest::{Phase, Verified};
use laneyard_api::{
    DeviceId, Fetching, Generation, HostName, Location, MountPoint, Raid, StorageRequest,
    TenantName, Uuid, VolumeName, VolumeSpec,
};
use serde::{Deserialize, Serialize};

use super::{CompositionKey, SourceKey};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct VolumeKey {
    pub tenant: TenantName,
    pub name: VolumeName,
}

impl fmt::Display for VolumeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "volume {}", self.name)
    }
}

/// Each of its drives names it too, and no drive that names a volume is ever cleaned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub key: VolumeKey,
    pub spec: VolumeSpec,
    pub array: Array,
    pub etag: String,
    pub created_at: Timestamp,
    pub created_by: String,
    /// The end of its grace period, if it was scratch whose lease ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Where checkpoints on it were to go, if its last host did not say that they had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsent_to: Option<Location>,
}

/// Some drives, and the one file system on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub drives: Vec<DeviceId>,
    /// None for an import that no host has looked at yet.
    pub format: Option<Format>,
    /// Once it has been ready it may hold data, and is never formatted again.
    pub is_made: bool,
    /// The drive that its mirror has gone on without. What that holds is out of date for good.
    pub lost: Option<DeviceId>,
}

/// What a source's mount is on.
pub(crate) static NO_DRIVES: Array =
    Array { drives: Vec::new(), format: None, is_made: true, lost: None };

impl Array {
    pub(crate) fn is_mirror(&self) -> bool {
        matches!(self.format.and_then(|it| it.raid), Some(Raid::Raid1 | Raid::Raid10))
    }
}

/// A file system that one host of a composition has, or is to have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub id: Uuid,
    pub owner: CompositionKey,
    pub host: HostName,
    /// The entry's own or, with `layout: separate`, a folder in it.
    pub point: MountPoint,
    pub request: StorageRequest,
    pub backing: Backing,
    pub aim: Aim,
    /// In `binding` the host has not been told of it, because another mount is in its way.
    pub phase: Phase,
    /// When the host agent's entry last changed. Answers to earlier ones do not count.
    pub generation: Generation,
    pub cufile: Option<Cufile>,
    pub fault: Option<String>,
    /// Why it has no direct path from some GPU, though its entry requires one.
    pub detour: Option<String>,
    pub is_forced: bool,
    pub device_path: Option<String>,
    /// What the host calls this one mounting of it. Measurements hold only for that.
    pub instance: Option<u64>,
    pub trial: Option<Trial>,
    /// By the GPU that it was read with, if any.
    pub verified: Vec<(Option<DeviceId>, Verified)>,
    #[serde(default, skip_serializing_if = "Copies::is_empty")]
    pub copies: Copies,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    Scratch(Array),
    Volume(VolumeKey),
    Source(SourceKey),
}

/// What the owner of a mount or a bank wants of it, as a `Goal` is of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    Add,
    Keep,
    Retire,
    Release,
}

impl Mount {
    /// Those that it mounts, or copies from or to.
    pub(crate) fn sources(&self) -> impl Iterator<Item = SourceKey> {
        self.request.sources().map(|name| self.owner.source(name))
    }

    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.aim, Aim::Retire | Aim::Release)
    }

    pub(crate) fn is_well(&self) -> bool {
        self.phase == Phase::Ready && self.fault.is_none() && self.detour.is_none()
    }
}

/// How a mount's stage-in and checkpoints stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Copies {
    pub rank: Option<Rank>,
    /// Each is set once it is done. `restored` also says that the store takes checkpoints.
    pub staged: Option<Fetching>,
    pub restored: Option<Fetching>,
    pub newest_sent: Option<String>,
    /// While this is set, its drives stay on their host.
    pub may_have_unsent: bool,
    /// When a release stops waiting for that.
    pub sends_until: Option<Timestamp>,
}

impl Copies {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
