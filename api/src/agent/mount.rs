//! A file system as a host agent is told of it, and as the agent finds it.

use serde::{Deserialize, Serialize};

use super::{DeviceItem, Errand, SourceItem};
use crate::{
    Address, CompositionId, FileOwner, Filesystem, Generation, MountPoint, Raid, Uuid, Verification,
};

/// What is on some drives, or is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format {
    pub filesystem: Filesystem,
    pub uuid: Uuid,
    /// None on a single drive.
    pub raid: Option<Raid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountItem {
    pub point: MountPoint,
    /// Those that the host has entries for, in the array's order.
    pub drives: Vec<DeviceItem>,
    /// None for an imported volume that no host has looked at yet.
    pub format: Option<Format>,
    /// Whether it may be made, on drives that are blank. False for good once it has been ready.
    pub may_make: bool,
    pub read_only: bool,
    pub owner: Option<FileOwner>,
    pub cufile: Option<Cufile>,
    pub verify: Option<Trial>,
    /// With one, it has no drives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceItem>,
    /// A source that is in use is detached all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
    /// Each starts once those before it have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errands: Vec<Errand>,
}

/// The cufile.json that a composition's mounts share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cufile {
    pub composition: CompositionId,
    pub allow_compat: bool,
    pub has_array: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_source: bool,
}

impl Cufile {
    pub const FOLDER: &str = "/run/laneyard/cufile";

    /// Where it is on the host.
    pub fn path(&self) -> String {
        format!("{}/{}.json", Self::FOLDER, self.composition)
    }
}

/// An order to measure a mount, from each of these GPUs in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub asked: Generation,
    pub gpus: Vec<Address>,
}

/// With no GPU to try, there is one result, and it has no address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measured {
    pub asked: Generation,
    pub results: Vec<(Option<Address>, Verification)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mounted {
    /// None for a network file system.
    pub format: Option<Format>,
    pub device_path: String,
    /// Differs each time that it is mounted, in this boot or another.
    pub instance: u64,
    /// How many drives its mirror is without.
    pub missing_drives: u32,
    pub measured: Option<Measured>,
    /// The NIC that the host routes its one server through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic: Option<Address>,
    /// pNFS was asked for, and the server has offered no layout that the host can use.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_pnfs: bool,
}
