//! What `laneyard doctor` says of one machine. Null always means unknown.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Address, ByteSize, Finding, Judgement, PciId, Verification};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MachineReport {
    /// What the capture was found to hold. Empty for a machine that was read live.
    pub formats: Vec<String>,
    /// What was wrong with the capture, or was left out of the report.
    pub warnings: Vec<String>,
    pub system: SystemSummary,
    pub gpus: Vec<Part>,
    pub nvme: Vec<Part>,
    pub nics: Vec<Part>,
    /// Those above a GPU, a drive or a NIC.
    pub bridges: Vec<Part>,
    pub mounts: Vec<MountSummary>,
    /// From each GPU to each other GPU, drive and NIC. A drive is judged as if it held XFS.
    pub paths: Vec<FunctionPath>,
    /// From each GPU to each mount.
    pub mount_paths: Vec<MountPath>,
    /// Those of all paths, each said once: the gravest first, then those on the most paths.
    pub findings: Vec<Finding>,
    /// The only part that is measured. Null unless that was asked for.
    pub verification: Option<VerifiedPath>,
}

/// A version or a state, in words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SystemSummary {
    pub kernel: Option<String>,
    /// `off`, `passthrough` or `translating`.
    pub iommu: Option<String>,
    pub nvidia_driver: Option<String>,
    pub nvidia_fs: Option<String>,
}

/// A PCI function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Part {
    pub address: Address,
    pub pci_id: Option<PciId>,
    pub model: Option<String>,
    /// Null on a root bus too.
    pub bridge: Option<Address>,
    /// The root bus that it is on or under, such as `0000:16`.
    pub root_bus: Option<String>,
    pub numa_node: Option<u32>,
    /// Of the link above it, as that will run under load. Null for a port.
    pub link_generation: Option<u8>,
    pub link_lanes: Option<u8>,
    pub acs_redirect: Option<bool>,
    pub driver: Option<String>,
    /// A GPU's largest prefetchable BAR.
    pub bar1_bytes: Option<ByteSize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MountSummary {
    pub mount: String,
    pub file_system: String,
    /// Such as `raid0` or `device-mapper`, from the top down.
    pub layers: Vec<String>,
    pub disks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FunctionPath {
    pub from: Address,
    pub to: Address,
    #[serde(flatten)]
    pub judgement: Judgement,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MountPath {
    pub from: Address,
    pub mount: String,
    #[serde(flatten)]
    pub judgement: Judgement,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct VerifiedPath {
    pub directory: String,
    /// Null if the machine showed no GPU, or not the folder's mount.
    pub predicted: Option<MountPath>,
    pub measured: Verification,
}
