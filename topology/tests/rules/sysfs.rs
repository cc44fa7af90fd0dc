//! A made-up server, as the files that Linux would show for it.

use std::collections::BTreeMap;

pub(crate) const GPU: &str = "0000:13:00.0";
pub(crate) const GPU_PORT: &str = "0000:12:00.0";
pub(crate) const DRIVE: &str = "0000:14:00.0";
pub(crate) const SECOND_DRIVE: &str = "0000:15:00.0";
pub(crate) const NIC: &str = "0000:16:00.0";
pub(crate) const NEAR_GPU: &str = "0000:17:00.0";
/// On the other socket, with no switch.
pub(crate) const FAR_GPU: &str = "0000:81:00.0";

#[derive(Clone)]
pub(crate) enum Entry {
    File(Vec<u8>),
    Link(String),
}

#[derive(Clone, Default)]
pub(crate) struct Server {
    pub(crate) entries: BTreeMap<String, Entry>,
    folders: BTreeMap<String, String>,
}

/// A function's id, class, port type, and its link's generation and lanes.
type Card = ([u16; 2], u32, u8, [u8; 2]);

const HOST_BRIDGE: Card = ([0x8086, 0x09a2], 0x06_00_00, 9, [0, 0]);
const ROOT_PORT: Card = ([0x8086, 0x352a], 0x06_04_00, 4, [5, 16]);
const UPSTREAM: Card = ([0x1000, 0xc030], 0x06_04_00, 5, [5, 16]);
const DOWNSTREAM: Card = ([0x1000, 0xc030], 0x06_04_00, 6, [5, 16]);
const H100: Card = ([0x10de, 0x2331], 0x03_02_00, 0, [5, 16]);
const NVME: Card = ([0x144d, 0xa826], 0x01_08_02, 0, [5, 4]);
const CONNECTX: Card = ([0x15b3, 0x1021], 0x02_07_00, 0, [5, 16]);

impl Server {
    /// Two GPUs, two drives and a NIC under one switch, and a third GPU on the other socket. The
    /// nvfs route is open, and `/data` is XFS on the first drive.
    pub(crate) fn healthy() -> Self {
        let mut server = Self::default();
        for bus in ["10", "80"] {
            let root = format!("/sys/devices/pci0000:{bus}");
            server.folders.insert(bus.to_owned(), root);
            server.plug(bus, &format!("0000:{bus}:00.0"), HOST_BRIDGE);
            server.plug(bus, &format!("0000:{bus}:01.0"), ROOT_PORT);
        }
        server.plug("0000:10:01.0", "0000:11:00.0", UPSTREAM);
        let cards =
            [(GPU, H100), (DRIVE, NVME), (SECOND_DRIVE, NVME), (NIC, CONNECTX), (NEAR_GPU, H100)];
        for (n, (address, card)) in cards.into_iter().enumerate() {
            let port = format!("0000:12:0{n}.0");
            server.plug("0000:11:00.0", &port, DOWNSTREAM);
            server.plug(&port, address, card);
        }
        server.plug("0000:80:01.0", FAR_GPU, H100);
        for gpu in [GPU, NEAR_GPU, FAR_GPU] {
            server.bind(gpu, "nvidia").bar(gpu, 128 << 30);
        }
        for (n, drive) in [DRIVE, SECOND_DRIVE].into_iter().enumerate() {
            let controller = format!("{}/nvme/nvme{n}", server.folder(drive));
            server.bind(drive, "nvme").file(&format!("{controller}/transport"), "pcie\n");
            server.disk(&format!("{controller}/nvme{n}n1"), &format!("259:{n}"));
        }
        server.attribute(NIC, "infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
        server.attribute(NIC, "infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)\n");
        server.iommu("identity").mount("259:0", "xfs /dev/nvme0n1 rw,attr2,logbsize=32k");
        server.file("/proc/sys/kernel/osrelease", "6.8.0-64-generic\n");
        server.file("/boot/config-6.8.0-64-generic", "CONFIG_PCI=y\nCONFIG_PCI_P2PDMA=y\n");
        server.file(
            "/sys/devices/system/cpu/modalias",
            "cpu:type:x86,ven0000fam0006mod008F:feature:,0000\n",
        );
        server.file("/sys/devices/system/node/online", "0-1\n");
        server.file("/sys/module/nvme_core/parameters/multipath", "Y\n");
        server.nvidia("Open Kernel Module for x86_64", "");
        server.file("/proc/driver/nvidia-fs/version", "version: 2.25\n");
        server.file("/proc/driver/nvidia-fs/modules", "nvme: 25.04\nnvme_rdma: 25.04\n");
        server
    }

    pub(crate) fn file(&mut self, path: &str, content: impl AsRef<[u8]>) -> &mut Self {
        self.entries.insert(path.to_owned(), Entry::File(content.as_ref().to_vec()));
        self
    }

    /// Relative, as sysfs writes them.
    pub(crate) fn link(&mut self, path: &str, target: &str) -> &mut Self {
        let up = "../".repeat(path.matches('/').count() - 1);
        self.entries.insert(path.to_owned(), Entry::Link(up + &target[1..]));
        self
    }

    pub(crate) fn folder(&self, address: &str) -> String {
        self.folders[address].clone()
    }

    pub(crate) fn attribute(&mut self, address: &str, name: &str, content: &str) -> &mut Self {
        self.file(&format!("{}/{name}", self.folder(address)), content)
    }

    /// Writes a word of configuration space.
    pub(crate) fn poke(&mut self, address: &str, at: usize, word: u16) -> &mut Self {
        let path = format!("{}/config", self.folder(address));
        let Some(Entry::File(config)) = self.entries.get_mut(&path) else { unreachable!() };
        config[at..at + 2].copy_from_slice(&word.to_le_bytes());
        self
    }

    fn plug(&mut self, parent: &str, address: &str, (id, class, port_type, link): Card) {
        let folder = format!("{}/{address}", self.folder(parent));
        self.link(&format!("/sys/bus/pci/devices/{address}"), &folder);
        self.file(&format!("{folder}/config"), [0; 4096]);
        self.folders.insert(address.to_owned(), folder);
        self.identify(address, id).attribute(address, "class", &format!("{class:#08x}\n"));
        self.attribute(address, "numa_node", if address < "0000:80" { "0\n" } else { "1\n" });
        // One capability, PCI Express, at 0x40, with a payload of 256 bytes.
        self.poke(address, 0x06, 0x10).poke(address, 0x34, 0x40).poke(address, 0x40, 0x10);
        self.poke(address, 0x42, u16::from(port_type) << 4).poke(address, 0x48, 0x20);
        self.poke(address, 0x4c, u16::from(link[1]) << 4 | u16::from(link[0])).train(address, link);
        if matches!(port_type, 4 | 6) {
            self.acs(address, 0);
        }
    }

    pub(crate) fn identify(&mut self, address: &str, [vendor, device]: [u16; 2]) -> &mut Self {
        self.attribute(address, "vendor", &format!("{vendor:#06x}\n"));
        self.attribute(address, "device", &format!("{device:#06x}\n"));
        self.poke(address, 0, vendor).poke(address, 2, device)
    }

    pub(crate) fn train(&mut self, address: &str, [generation, lanes]: [u8; 2]) -> &mut Self {
        self.poke(address, 0x52, u16::from(lanes) << 4 | u16::from(generation))
    }

    pub(crate) fn acs(&mut self, port: &str, control: u16) -> &mut Self {
        self.poke(port, 0x100, 0x0d).poke(port, 0x106, control)
    }

    pub(crate) fn bind(&mut self, address: &str, driver: &str) -> &mut Self {
        self.link(
            &format!("{}/driver", self.folder(address)),
            &format!("/sys/bus/pci/drivers/{driver}"),
        )
    }

    /// Its 64-bit prefetchable BAR 2, which has no address if its size is given as 0.
    pub(crate) fn bar(&mut self, address: &str, bytes: u64) -> &mut Self {
        let mut lines = vec!["0x0 0x0 0x0\n".to_owned(); 7];
        lines[0] = "0xfe000000 0xfeffffff 0x40200\n".to_owned();
        if bytes > 0 {
            lines[2] = format!("0x200000000000 {:#x} 0x14220c\n", 0x2000_0000_0000 + bytes - 1);
        }
        self.poke(address, 0x18, 0x0c).attribute(address, "resource", &lines.concat())
    }

    pub(crate) fn iommu(&mut self, domain: &str) -> &mut Self {
        let folders = self.folders.clone().into_iter().filter(|(name, _)| name.contains(':'));
        for (group, (_, folder)) in folders.enumerate() {
            let group = format!("/sys/kernel/iommu_groups/{group}");
            self.link(&format!("{folder}/iommu_group"), &group);
            self.file(&format!("{group}/type"), format!("{domain}\n"));
        }
        self
    }

    pub(crate) fn nvidia(&mut self, flavour: &str, registry: &str) -> &mut Self {
        let version = format!(
            "NVRM version: NVIDIA UNIX {flavour}  575.57.08  Release Build  (root@builder)\n"
        );
        self.file("/proc/driver/nvidia/version", version + "GCC version:  gcc version 13.3.0\n");
        self.file(
            "/proc/driver/nvidia/params",
            format!("ModifyDeviceFiles: 1\nRegistryDwords: \"{registry}\"\n"),
        )
    }

    pub(crate) fn disk(&mut self, folder: &str, number: &str) -> &mut Self {
        self.link(&format!("/sys/dev/block/{number}"), folder);
        self.file(&format!("{folder}/integrity/device_is_integrity_capable"), "0\n")
    }

    /// Makes `/data` the only mount. `rest` is its type, source and options.
    pub(crate) fn mount(&mut self, number: &str, rest: &str) -> &mut Self {
        let proc = "22 1 0:5 / /proc rw,nosuid shared:2 - proc proc rw";
        self.file(
            "/proc/self/mountinfo",
            format!("{proc}\n90 1 {number} / /data rw,noatime shared:9 - {rest}\n"),
        )
    }
}
