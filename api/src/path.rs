//! What Laneyard predicts of a path from a GPU, and what it has measured there.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Address, Finding, Open, Port};

keywords! {
    /// How far apart two devices are, nearest first, in `nvidia-smi topo`'s words.
    PathClass, "path class" {
        /// At most one switch.
        #[schema(rename = "PIX")]
        Pix = "PIX",
        /// Several switches, and no host bridge.
        #[schema(rename = "PXB")]
        Pxb = "PXB",
        /// One host bridge.
        #[schema(rename = "PHB")]
        Phb = "PHB",
        /// Two host bridges of one NUMA node.
        #[schema(rename = "NODE")]
        Node = "NODE",
        /// Two NUMA nodes.
        #[schema(rename = "SYS")]
        Sys = "SYS",
        Unknown = "unknown",
    }
}

keywords! {
    /// What the rules predict, best first. More may be added.
    Verdict, "verdict" {
        Ready = "ready",
        /// Direct, but slowed.
        Degraded = "degraded",
        /// Nothing is known to be in the way, but something could not be read.
        Unknown = "unknown",
        /// Data goes through host memory.
        #[schema(rename = "compat-only")]
        CompatOnly = "compat-only",
    }
}

keywords! {
    /// What carries GPUDirect Storage. More may be added.
    GdsRoute, "GDS route" {
        /// The `nvidia_fs` module, with a storage driver that is patched for it.
        Nvfs = "nvfs",
        /// The kernel's own peer-to-peer DMA.
        P2pdma = "p2pdma",
        /// AMD's hipFile.
        Hipfile = "hipfile",
    }
}

/// An estimate of the most that a path can carry one way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Ceiling {
    pub bytes_per_second: u64,
    /// Such as `0000:17:01.0, Gen4 x4`.
    pub narrowest_link: String,
    /// That link's lower end, where it was found in a host's tree.
    #[serde(default)]
    pub address: Option<Address>,
    /// Where it is on a fabric: both ends of a cable, or the ports of devices. It may be nowhere.
    #[serde(default)]
    pub ports: Vec<Port>,
}

/// A prediction from the rules. Nothing in it has been measured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Judgement {
    #[schema(value_type = PathClass)]
    pub class: Open<PathClass>,
    /// Null unless it leads to storage, and a direct route may be open.
    #[schema(value_type = Option<GdsRoute>)]
    pub route: Option<Open<GdsRoute>>,
    pub estimated_ceiling: Option<Ceiling>,
    #[schema(value_type = Verdict)]
    pub verdict: Open<Verdict>,
    /// The gravest first.
    pub findings: Vec<Finding>,
}

keywords! {
    /// What a measurement showed. More may be added.
    Proof, "proof" {
        /// With the fallback forbidden, the GPU received the bytes that were written.
        Direct = "direct",
        /// The direct read was refused, hung or brought other bytes.
        Failed = "failed",
        /// No direct read could be tried.
        Unverified = "unverified",
    }
}

/// A measurement, never a prediction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Verification {
    #[schema(value_type = Proof)]
    pub proof: Open<Proof>,
    pub detail: String,
    /// The size of the scratch file.
    pub bytes: u64,
    /// From the file into the GPU's memory.
    pub direct_bytes_per_second: Option<u64>,
    /// From the file into host memory, with O_DIRECT.
    pub plain_bytes_per_second: Option<u64>,
}
