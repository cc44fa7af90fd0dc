//! What is known of one machine, whether it was read live or from a capture.
//!
//! `None` always means that a fact could not be read, never that all is well. What may also be
//! known not to exist is a [`Fact`].

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Address, Bar, PciId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    #[serde(deserialize_with = "crate::document::snug_map")]
    pub functions: BTreeMap<Address, Function>,
    /// Whether the tree is NCCL's: one function for each switch, and no root ports or host bridges.
    pub is_outline: bool,
    /// Its release, such as `6.8.0-64-generic`.
    pub kernel: Option<String>,
    pub cpu: Cpu,
    /// What most functions get, and so what one that arrives will get.
    pub iommu: Option<Iommu>,
    /// Whether the kernel was built with `CONFIG_PCI_P2PDMA`.
    pub has_p2pdma: Option<bool>,
    /// Whether a kernel older than 6.2 has been given its direct I/O to peer memory.
    pub has_p2pdma_backport: Option<bool>,
    /// Whether the NVMe driver's own multipath is on.
    pub nvme_multipath: Option<bool>,
    /// Absent while the module is not loaded.
    pub nvidia: Fact<NvidiaDriver>,
    pub nvidia_fs: Fact<NvidiaFs>,
    /// Whether a module lets RDMA adapters register GPU memory, as `nvidia_peermem` does.
    pub has_peermem: Option<bool>,
    /// Whether `amdgpu` has the storage calls that hipFile uses. Read only beside an AMD GPU.
    pub has_amd_storage: Option<bool>,
    /// Absent where there is no cufile.json, so that libcufile's defaults hold.
    pub cufile: Fact<CufileSettings>,
    pub mounts: Vec<MountFacts>,
    /// Those of its RDMA NICs. Only a host agent reads them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rdma_addresses: Vec<std::net::IpAddr>,
}

/// Something that a machine may lack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact<T> {
    /// It could not be read.
    #[default]
    Unknown,
    Absent,
    Present(T),
}

impl<T> Fact<T> {
    pub fn present(&self) -> Option<&T> {
        match self {
            Self::Present(value) => Some(value),
            Self::Unknown | Self::Absent => None,
        }
    }
}

impl<T> From<Option<T>> for Fact<T> {
    fn from(read: Option<T>) -> Self {
        read.map_or(Self::Unknown, Self::Present)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    /// As `uname -m` prints it.
    pub architecture: Option<String>,
    /// On x86, such as `GenuineIntel` or `AuthenticAMD`.
    pub vendor: Option<String>,
    pub family: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NvidiaDriver {
    /// Such as `575.57.08`.
    pub version: Option<String>,
    /// Whether it is the open kernel module.
    pub is_open: Option<bool>,
    /// Its `RegistryDwords` parameter, such as `RMForceStaticBar1=1;ForceP2P=0`.
    pub registry: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NvidiaFs {
    pub version: Option<String>,
    /// The storage drivers that have registered with it, such as `nvme`.
    pub modules: Option<BTreeSet<String>>,
    /// The GPUs, drives and NICs in its `peer_distance` table, which it fills once, as it loads.
    pub ranked: Option<BTreeSet<Address>>,
}

/// What the rules need of a cufile.json. The default is what libcufile does without one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CufileSettings {
    /// Why libcufile would reject the file.
    pub fault: Option<String>,
    pub force_compat_mode: bool,
    /// `properties.use_pci_p2pdma` and `block.nvme.use_pci_p2pdma`.
    pub use_p2pdma: bool,
    pub use_p2pdma_for_nvme: bool,
    /// The entries of `denylist`, under `drivers`, `devices`, `mounts` and `filesystems`.
    pub denied: BTreeMap<String, Vec<String>>,
    /// Whether any `rdma_dev_addr_list` has an entry.
    pub has_rdma_addresses: bool,
}

/// A mounted file system, and what lies under it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MountFacts {
    pub mount_point: String,
    /// Such as `/dev/md0`. Empty unless it is a device, since other sources can hold passwords.
    pub device: String,
    /// As the mount table spells it.
    pub file_system: String,
    /// Those without a value, and the few with one that the rules read.
    pub options: Vec<String>,
    /// What lies between the file system and its members, from the top down.
    pub layers: Vec<Layer>,
    /// Empty where they could not be found. For a remote file system, the NICs that it must use;
    /// with none, each GPU is judged with its best.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    /// An md array, with its level as sysfs spells it: `raid0`, `raid1`.
    Raid(String),
    /// LVM, dm-crypt or dm-multipath.
    DeviceMapper,
}

/// A disk at the bottom of a mount.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// Such as `nvme0n1`.
    pub name: String,
    pub transport: Option<Transport>,
    /// What does its DMA: its controller or, if it is remote, a NIC.
    pub function: Option<Address>,
    /// Whether its blocks carry integrity metadata.
    pub has_integrity: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    /// A local NVMe drive.
    Pcie,
    Rdma,
    Tcp,
    /// SATA, SAS, virtio, Fibre Channel, a loop device and so on.
    Other,
}

impl MountFacts {
    /// A file system that is yet to be made on local drives: on RAID 0, if there are several.
    pub fn planned(mount_point: &str, file_system: &str, drives: &[Address]) -> Self {
        let member = |drive: &Address| Member {
            name: drive.to_string(),
            transport: Some(Transport::Pcie),
            function: Some(*drive),
            has_integrity: Some(false),
        };
        Self {
            mount_point: mount_point.to_owned(),
            device: String::new(),
            file_system: file_system.to_owned(),
            options: Vec::from_iter((file_system == "ext4").then(|| "data=ordered".to_owned())),
            layers: Vec::from_iter((drives.len() > 1).then(|| Layer::Raid("raid0".to_owned()))),
            members: drives.iter().map(member).collect(),
        }
    }
}

/// One PCI function: a bridge or an endpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Function {
    pub upstream: Upstream,
    pub id: Option<PciId>,
    /// Class, subclass and programming interface.
    pub class: Option<u32>,
    /// What the capture calls it.
    pub name: Option<String>,
    pub numa_node: Option<u32>,
    pub role: Option<PortRole>,
    /// Its link as it runs now, and the most that this end supports.
    pub link: LinkState,
    pub link_limit: LinkState,
    pub max_payload_bytes: Option<u16>,
    pub acs: Option<Acs>,
    pub iommu: Option<Iommu>,
    /// The memory BARs that have an address.
    pub bars: Option<Vec<Bar>>,
    /// Whether any memory BAR has none.
    pub has_unplaced_bar: Option<bool>,
    pub driver: Fact<String>,
    /// A NIC's best RDMA port.
    pub rdma: Fact<RdmaPort>,
    /// It has not arrived yet. Its driver, BARs, ACS, link and RDMA port are taken to be sound
    /// unless they are given.
    pub is_planned: bool,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(default)]
pub struct RdmaPort {
    pub is_active: bool,
    pub gigabits_per_second: Option<u32>,
    /// That of its interface, if it is RoCE. On InfiniBand the subnet manager sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ethernet_mtu: Option<u32>,
}

/// What a function hangs from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Upstream {
    Bridge(Address),
    /// Its bus is a root bus.
    HostBridge,
    /// The capture leaves it out, as a selection of devices or a cut-off one does.
    #[default]
    Unknown,
}

/// The port type in a function's PCI Express capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortRole {
    Endpoint,
    RootPort,
    UpstreamPort,
    DownstreamPort,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkState {
    /// 1 for 2.5 GT/s, up to 6 for 64 GT/s.
    pub generation: Option<u8>,
    pub lanes: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acs {
    /// Its capabilities were all read, and this is not among them.
    Absent,
    Control(u16),
}

/// What the IOMMU does to a function's DMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Iommu {
    Off,
    Passthrough,
    Translating,
}
