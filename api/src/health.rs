//! What is wrong, or worth knowing, about a host, a fabric or a device.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{HostName, HotplugPort, Kind, Open};

keywords! {
    /// More may be added.
    Severity, "severity" {
        /// It keeps work from being done. On a path, it blocks the direct route.
        Problem = "problem",
        /// Work goes on, but slower or less safely.
        Warning = "warning",
        /// It could not be read.
        Unknown = "unknown",
    }
}

keywords! {
    /// Stable; more may be added.
    FindingCode, "finding code" {
        AgentAway = "agent_away",
        NoAgent = "no_agent",
        NotCabled = "not_cabled",
        Maintenance = "maintenance",
        NoHotPlug = "no_hot_plug",
        NoGate = "no_gate",
        CannotErase = "cannot_erase",
        PortsUnknown = "ports_unknown",
        NoRoom = "no_room",
        Stuck = "stuck",
        Stray = "stray",
        NarrowLink = "narrow_link",
        LinkErrors = "link_errors",
        Frozen = "frozen",
        MirrorDegraded = "mirror_degraded",
        SharedLink = "shared_link",
        DeviceFault = "device_fault",
        SlowLink = "slow_link",
        TreeUnknown = "tree_unknown",
        AcsRedirect = "acs_redirect",
        Iommu = "iommu",
        HostBridge = "host_bridge",
        GpuModel = "gpu_model",
        GpuDriver = "gpu_driver",
        UnplacedBar = "unplaced_bar",
        SmallBar = "small_bar",
        NvidiaFs = "nvidia_fs",
        StorageDriver = "storage_driver",
        StalePeerTable = "stale_peer_table",
        KernelP2pdma = "kernel_p2pdma",
        DriverRegistry = "driver_registry",
        NvmeMultipath = "nvme_multipath",
        CufileSettings = "cufile_settings",
        FileSystem = "file_system",
        Raid = "raid",
        DeviceMapper = "device_mapper",
        Integrity = "integrity",
        Transport = "transport",
        RdmaPort = "rdma_port",
        Mtu = "mtu",
        Pnfs = "pnfs",
        UnusedNic = "unused_nic",
        SkippedObjects = "skipped_objects",
        UnsentCheckpoints = "unsent_checkpoints",
        PeerMemory = "peer_memory",
        CxlWindow = "cxl_window",
        MemoryHotPlug = "memory_hot_plug",
        AutoOnline = "auto_online",
        FirmwareMemory = "firmware_memory",
        DecoderOrder = "decoder_order",
        MovableMemory = "movable_memory",
        Poison = "poison",
        ContentsLost = "contents_lost",
        NoCoherence = "no_coherence",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    #[schema(value_type = Severity)]
    pub severity: Open<Severity>,
    #[schema(value_type = FindingCode)]
    pub code: Open<FindingCode>,
    /// What was seen.
    pub detail: String,
    /// What to do about it.
    pub fix: String,
    /// Whether the fix takes a reboot.
    #[serde(default)]
    pub needs_reboot: bool,
    /// The file or register that was read.
    #[serde(default)]
    pub source: Option<String>,
}

impl FindingCode {
    pub fn found(self, severity: Severity, detail: impl ToString, fix: impl ToString) -> Finding {
        let (detail, fix) = (detail.to_string(), fix.to_string());
        let (severity, code) = (severity.into(), self.into());
        Finding { severity, code, detail, fix, needs_reboot: false, source: None }
    }
}

/// What a host can be given, judged as the planner judges it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostCheck {
    pub host: HostName,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// The hot-plug ports that the fabric may fill.
    pub ports: Vec<HotplugPort>,
    pub models: Vec<ModelFit>,
    /// Whether `gds: require` would be refused there, whatever the devices. `findings` say why.
    #[serde(default)]
    pub gds_blocked: bool,
}

/// How many devices of one model a host could have at once, with nothing else lent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelFit {
    pub kind: Kind,
    pub model: String,
    pub in_reach: usize,
    pub fits: usize,
    /// What keeps out the next one.
    pub limit: Option<String>,
    /// False if some have not been on a host yet, so that their BARs could not be checked.
    pub bars_known: bool,
}
