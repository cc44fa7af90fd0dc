//! What is known of one machine, whether it was read live or from a capture.
//!
//! `None` always means that a fact could not be read, never that all is well.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Address, Bar, PciId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub functions: BTreeMap<Address, Function>,
}

/// One PCI function: a bridge or an endpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    pub driver: Option<String>,
}

/// What a function hangs from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortRole {
    Endpoint,
    RootPort,
    UpstreamPort,
    DownstreamPort,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkState {
    /// 1 for 2.5 GT/s, up to 6 for 64 GT/s.
    pub generation: Option<u8>,
    pub lanes: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acs {
    /// Its capabilities were all read, and this is not among them.
    Absent,
    Control(u16),
}

/// What the IOMMU does to a function's DMA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Iommu {
    Off,
    Passthrough,
    Translating,
}
