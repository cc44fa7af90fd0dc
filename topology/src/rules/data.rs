//! The lists that the rules consult. They age: new products and kernels add to them.

use std::ops::RangeInclusive;

/// NVIDIA's architectures, as far as the rules tell them apart, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Era {
    BeforePascal,
    PascalToTuring,
    AmpereOrAda,
    HopperOrLater,
}

/// By PCI device id.
pub(super) const ERAS: &[(RangeInclusive<u16>, Era)] = &[
    (0x0000..=0x15ef, Era::BeforePascal),
    (0x15f0..=0x15ff, Era::PascalToTuring),
    (0x1600..=0x1aff, Era::BeforePascal),
    (0x1b00..=0x1fff, Era::PascalToTuring),
    (0x2000..=0x217f, Era::AmpereOrAda),
    (0x2180..=0x21ff, Era::PascalToTuring),
    (0x2200..=0x22ff, Era::AmpereOrAda),
    (0x2300..=0x23ff, Era::HopperOrLater),
    (0x2400..=0x28ff, Era::AmpereOrAda),
    (0x2900..=0xffff, Era::HopperOrLater),
];

/// NVIDIA's data-centre and professional GPUs: device id, name and GiB of memory.
pub(crate) const PROFESSIONAL: &[(u16, &str, u64)] = &[
    (0x15f7, "P100 PCIe 12GB", 12),
    (0x15f8, "P100 PCIe 16GB", 16),
    (0x15f9, "P100 SXM2 16GB", 16),
    (0x1db1, "V100 SXM2 16GB", 16),
    (0x1db4, "V100 PCIe 16GB", 16),
    (0x1db5, "V100 SXM2 32GB", 32),
    (0x1db6, "V100 PCIe 32GB", 32),
    (0x1db8, "V100 SXM3 32GB", 32),
    (0x1eb8, "T4", 16),
    (0x20b0, "A100 SXM4 40GB", 40),
    (0x20b2, "A100 SXM4 80GB", 80),
    (0x20b5, "A100 PCIe 80GB", 80),
    (0x20b7, "A30", 24),
    (0x20f1, "A100 PCIe 40GB", 40),
    (0x20f3, "A800 SXM4 80GB", 80),
    (0x20f5, "A800 PCIe 80GB", 80),
    (0x2230, "RTX A6000", 48),
    (0x2231, "RTX A5000", 24),
    (0x2235, "A40", 48),
    (0x2236, "A10", 24),
    (0x2237, "A10G", 24),
    (0x2321, "H100 NVL", 94),
    (0x2322, "H800 PCIe", 80),
    (0x2324, "H800", 80),
    (0x2329, "H20", 96),
    (0x2330, "H100 SXM5 80GB", 80),
    (0x2331, "H100 PCIe", 80),
    (0x2335, "H200 SXM 141GB", 141),
    (0x233b, "H200 NVL", 141),
    (0x2342, "GH200", 96),
    (0x2348, "GH200 144GB", 144),
    (0x24b0, "RTX A4000", 16),
    (0x26b1, "RTX 6000 Ada", 48),
    (0x26b2, "RTX 5000 Ada", 32),
    (0x26b3, "RTX 5880 Ada", 48),
    (0x26b5, "L40", 48),
    (0x26b9, "L40S", 48),
    (0x26ba, "L20", 48),
    (0x27b0, "RTX 4000 SFF Ada", 20),
    (0x27b1, "RTX 4500 Ada", 24),
    (0x27b2, "RTX 4000 Ada", 20),
    (0x27b8, "L4", 24),
    (0x28b0, "RTX 2000 Ada", 16),
    (0x2901, "B200", 180),
    (0x2941, "GB200", 186),
    (0x2bb1, "RTX PRO 6000 Blackwell", 96),
    (0x2bb3, "RTX PRO 5000 Blackwell", 48),
    (0x2bb5, "RTX PRO 6000 Blackwell Server", 96),
    (0x2c31, "RTX PRO 4500 Blackwell", 32),
    (0x2c34, "RTX PRO 4000 Blackwell", 24),
    (0x3182, "B300", 270),
    (0x31c2, "GB300", 279),
];

/// The GeForce cards that are newer than the `pci-ids` database.
pub(super) const GEFORCE: &[u16] = &[
    0x2684, 0x2685, 0x2689, 0x2702, 0x2704, 0x2705, 0x2709, 0x2717, 0x2757, 0x2782, 0x2783, 0x2786,
    0x2788, 0x27a0, 0x27e0, 0x2803, 0x2805, 0x2808, 0x2820, 0x2822, 0x2860, 0x2882, 0x28a0, 0x28a1,
    0x28a3, 0x28e0, 0x28e1, 0x28e3, 0x2b85, 0x2b87, 0x2b8c, 0x2c02, 0x2c05, 0x2c18, 0x2c19, 0x2c58,
    0x2c59, 0x2d04, 0x2d05, 0x2d18, 0x2d19, 0x2d58, 0x2d59, 0x2d83, 0x2d98, 0x2dd8, 0x2f04, 0x2f18,
    0x2f58,
];

/// Words in a model's name that tell its range. `GL` ends the names of professional chips.
pub(super) const CONSUMER_WORDS: [&str; 3] = ["GeForce", "TITAN", "CMP "];
pub(super) const PROFESSIONAL_WORDS: [&str; 5] = ["GL [", "Tesla", "Quadro", "RTX A", "RTX PRO"];

/// Intel's host bridges that Linux 6.12 trusts with peer-to-peer DMA, in `drivers/pci/p2pdma.c`.
pub(super) const TRUSTED_HOST_BRIDGES: &[u16] = &[0x2020, 0x2030, 0x2031, 0x2032, 0x2033, 0x09a2];
/// Those that it trusts only while the traffic stays within one of them.
pub(super) const LOCALLY_TRUSTED_HOST_BRIDGES: &[u16] = &[0x3c00, 0x3c01, 0x2f00, 0x2f01];
/// It trusts every AMD processor from this family on, which is Zen.
pub(super) const TRUSTED_AMD_FAMILY: u32 = 0x17;

/// The remote file systems that nvidia-fs can serve, each with the module that must register.
pub(super) const NVFS_REMOTES: &[(&str, &str)] = &[
    ("lustre", "lnet"),
    ("nfs", "rpcrdma"),
    ("nfs4", "rpcrdma"),
    ("beegfs", "beegfs"),
    ("gpfs", "mmfslinux"),
    ("wekafs", "wekafsio"),
];
/// Those of them that also need libcufile's own RDMA.
pub(super) const USERSPACE_RDMA_REMOTES: [&str; 2] = ["gpfs", "wekafs"];
