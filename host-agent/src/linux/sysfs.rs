//! Reading the PCI tree and what drivers have made of it. Nothing here writes.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use laneyard_api::{Bar, Hop, HotplugPort, PciId};
use laneyard_topology::{Address, bridge_windows, placed_bars, slot_capabilities, unplaced_bars};

use super::processes::Identity;
use super::storage::with_partitions;

const NVIDIA_MAJOR: u32 = 195;
/// How long a controller gets to list its namespaces.
const NAMESPACE_SCAN: Duration = Duration::from_secs(5);

/// An attribute without its padding. One that cannot be read is absent.
pub(super) fn text(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

/// The names in a folder, sorted.
pub(super) fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub(super) fn link_name(path: PathBuf) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.to_owned())
}

#[derive(Clone, Debug)]
pub(super) struct Function {
    pub(super) address: Address,
    /// Its real folder, which lies inside those of the bridges above it.
    pub(super) path: PathBuf,
}

/// An unreadable tree is an error, because an empty one would pass for a released device.
pub(super) fn functions(root: &Path) -> Result<Vec<Function>, String> {
    let folder = root.join("sys/bus/pci/devices");
    let unreadable = |error| format!("{} cannot be read: {error}", folder.display());
    let (sys, mut found) = (fs::canonicalize(root.join("sys")).map_err(unreadable)?, Vec::new());
    for entry in fs::read_dir(&folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let address = entry.file_name().to_str().and_then(|name| name.parse().ok());
        // Resolving a link in full takes a call for each folder on the way.
        let path =
            fs::read_link(entry.path()).ok().and_then(|link| match link.strip_prefix("../../..") {
                Ok(rest) => Some(sys.join(rest)),
                Err(_) => fs::canonicalize(entry.path()).ok(),
            });
        found.extend(address.zip(path).map(|(address, path)| Function { address, path }));
    }
    found.sort_by_key(|function| function.address);
    Ok(found)
}

impl Function {
    fn text(&self, attribute: &str) -> Option<String> {
        text(self.path.join(attribute))
    }

    pub(super) fn pci_id(&self) -> Option<PciId> {
        let hex = |name| u16::from_str_radix(self.text(name)?.strip_prefix("0x")?, 16).ok();
        Some(PciId { vendor: hex("vendor")?, device: hex("device")? })
    }

    pub(super) fn driver(&self) -> Option<String> {
        link_name(self.path.join("driver"))
    }

    pub(super) fn is_gated(&self) -> bool {
        self.driver().or_else(|| self.text("driver_override")).as_deref() == Some("pci-stub")
    }

    pub(super) fn is_bridge(&self) -> bool {
        self.path.join("secondary_bus_number").exists()
    }

    pub(super) fn is_virtual(&self) -> bool {
        self.path.join("physfn").exists()
    }

    /// sysfs gives a device a new inode each time that it is found. 0 once it has gone.
    pub(super) fn arrival(&self) -> u64 {
        self.path.metadata().map_or(0, |found| found.ino())
    }

    /// Read no more of it than is needed, since each register is a trip to the device.
    fn config(&self) -> std::io::Result<fs::File> {
        fs::File::open(self.path.join("config"))
    }

    /// The standard header, which anyone may read.
    fn header(&self) -> Vec<u8> {
        let mut header = Vec::with_capacity(64);
        let _ = self.config().and_then(|file| file.take(64).read_to_end(&mut header));
        header
    }

    pub(super) fn bars(&self) -> Vec<Bar> {
        placed_bars(&self.text("resource").unwrap_or_default())
    }

    pub(super) fn unplaced_bars(&self, log: &str) -> Vec<Option<Bar>> {
        unplaced_bars(self.address, &self.text("resource").unwrap_or_default(), &self.header(), log)
    }

    pub(super) fn breakage(&self) -> Option<String> {
        if self.header().starts_with(&[0xff; 4]) {
            return Some("it has fallen off the bus".to_owned());
        }
        (self.nvme()?.state? == "dead").then(|| "its controller is dead".to_owned())
    }

    /// The links from the processor down to it. Bridges alternate: a port, then what it is cabled to.
    pub(super) fn hops(&self) -> Vec<Hop> {
        let is_function = |path: &&Path| {
            path.file_name().and_then(|it| it.to_str()?.parse::<Address>().ok()).is_some()
        };
        let chain: Vec<_> = self.path.ancestors().take_while(is_function).collect();
        // A link that is down, or only emulated, gives 0 or 255.
        let width = |end: &Path, name| {
            text(end.join(name))?.parse().ok().filter(|lanes| (1..=32).contains(lanes))
        };
        let hop = |[lower, upper]: &[&Path; 2]| {
            let counters = ["aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal"];
            let totals = [upper, lower]
                .into_iter()
                .flat_map(|end| counters.map(|name| text(end.join(name))));
            let totals = totals.filter_map(|it| {
                it?.lines().find(|it| it.starts_with("TOTAL_"))?.rsplit(' ').next()?.parse().ok()
            });
            Hop {
                name: upper.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                lanes: width(lower, "current_link_width"),
                ends: [upper, lower].map(|end| width(end, "max_link_width")),
                errors: totals.reduce(u64::saturating_add),
            }
        };
        chain.as_chunks().0.iter().rev().map(hop).collect()
    }

    /// Its place among the devices of its model on a card with its own switch. That switch's ports
    /// are counted rather than the devices, since a neighbour may have been removed.
    pub(super) fn place_below(&self, port: &Self, all: &[Self]) -> usize {
        let is_leaf = |it: &&Self| !all.iter().any(|other| other.is_below(it) && other.is_bridge());
        let leaves = all.iter().filter(|it| it.is_below(port) && it.is_bridge()).filter(is_leaf);
        let before = leaves.take_while(|leaf| !self.is_below(leaf));
        before
            .filter(|leaf| {
                all.iter()
                    .find(|it| it.is_below(leaf))
                    .is_none_or(|it| it.pci_id() == self.pci_id())
            })
            .count()
    }

    pub(super) fn is_below(&self, bridge: &Self) -> bool {
        self.path != bridge.path && self.path.starts_with(&bridge.path)
    }

    pub(super) fn is_same_device(&self, other: &Self) -> bool {
        Address { function: 0, ..self.address } == Address { function: 0, ..other.address }
    }

    /// Its physical slot number, if it is a hot-plug port.
    pub(super) fn slot(&self) -> Option<u16> {
        let config = self.is_bridge().then(|| self.config())?.ok()?;
        let read = |at| {
            let mut register = [0; 4];
            config.read_exact_at(&mut register, at as u64).ok().map(|()| register)
        };
        slot_capabilities(read).filter(|it| it.hot_plug).map(|it| it.number)
    }

    pub(super) fn hotplug_port(&self) -> Option<HotplugPort> {
        let slot = self.slot()?;
        let secondary: u16 = self.text("secondary_bus_number")?.parse().ok()?;
        let subordinate = self.text("subordinate_bus_number").and_then(|it| it.parse::<u16>().ok());
        let [ordinary, prefetchable] = bridge_windows(&self.text("resource").unwrap_or_default());
        Some(HotplugPort {
            slot,
            address: self.address.to_string(),
            bus_numbers: subordinate
                .and_then(|last| last.checked_sub(secondary))
                .map(|more| more + 1),
            window_bytes: ordinary.map(|(_, size)| size),
            prefetchable_window_bytes: prefetchable.map(|(_, size)| size),
            window_start: ordinary.map(|(start, _)| start),
            prefetchable_window_start: prefetchable.map(|(start, _)| start),
            gated: false,
        })
    }

    /// Whether it is a bridge whose link has been trained for CXL.mem, by its Flex Bus Port DVSEC.
    pub(super) fn carries_cxl_memory(&self) -> bool {
        const EXTENDED: usize = 0x100;
        /// The capability's id, the vendor that defines it, and its id among that vendor's.
        const FLEX_BUS_PORT: [(usize, u16); 3] = [(0, 0x23), (4, 0x1e98), (8, 7)];
        const STATUS: usize = 0xe;
        const MEM_ENABLED: u16 = 1 << 2;
        // As many as fit, so that a list which loops still ends.
        const MAX_CAPABILITIES: usize = 480;

        let config = self.is_bridge().then(|| fs::read(self.path.join("config")).ok());
        let config = config.flatten().unwrap_or_default();
        let word = |at: usize| Some(u16::from_le_bytes(*config.get(at..)?.first_chunk()?));
        let next =
            |at: &usize| Some(usize::from(word(at + 2)? >> 4) & !3).filter(|it| *it >= EXTENDED);
        std::iter::successors(Some(EXTENDED), next)
            .take(MAX_CAPABILITIES)
            .filter(|at| FLEX_BUS_PORT.iter().all(|(offset, id)| word(at + offset) == Some(*id)))
            .any(|at| word(at + STATUS).is_some_and(|status| status & MEM_ENABLED != 0))
    }

    /// The file that rescans the bus below a bridge, and no other.
    pub(super) fn rescan_file(&self) -> Option<PathBuf> {
        let buses = self.path.join("pci_bus");
        Some(buses.join(names(&buses).first()?).join("rescan"))
    }

    pub(super) fn nvme(&self) -> Option<Nvme> {
        let controller = names(self.path.join("nvme")).into_iter().next()?;
        let folder = self.path.join("nvme").join(&controller);
        Some(Nvme {
            // Until it has identified the controller, the kernel prints this for a pointer not yet set.
            serial: text(folder.join("serial")).filter(|it| it != "(efault)"),
            state: text(folder.join("state")),
            disks: names(&folder).iter().filter_map(|name| disk_of(name)).collect(),
            controller,
            folder,
        })
    }

    /// A line of what NVIDIA's driver says about this GPU.
    pub(super) fn nvidia(&self, root: &Path, key: &str) -> Option<String> {
        let lines =
            text(root.join(format!("proc/driver/nvidia/gpus/{}/information", self.address)))?;
        let value =
            lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim();
        // Until a GPU has been initialised, its values are question marks.
        (!value.contains('?')).then(|| value.to_owned())
    }

    /// Every node through which it can be used, the one that users want first.
    pub(super) fn nodes(&self, root: &Path) -> Vec<Node> {
        let node = |name: String, folder: PathBuf, kind: fn(u32, u32) -> Identity| Node {
            name,
            number: text(folder.join("dev")).and_then(|it| Identity::numbered(&it, kind)),
        };
        let minor = self.nvidia(root, "Device Minor").and_then(|minor| minor.parse().ok());
        let nvidia = minor.map(|minor| Node {
            name: format!("nvidia{minor}"),
            number: Some(Identity::Character(NVIDIA_MAJOR, minor)),
        });
        let mut nodes = Vec::from_iter(nvidia);
        let classes = [
            ("drm", "dri/"),
            ("accel", "accel/"),
            ("infiniband_verbs", "infiniband/"),
            ("uio", ""),
            ("vfio-dev", "vfio/devices/"),
            ("nvme", ""),
        ];
        for (class, place) in classes {
            let found = names(self.path.join(class))
                .into_iter()
                .rev()
                .filter(|name| !name.starts_with("controlD"));
            nodes.extend(found.map(|name| {
                node(
                    format!("{place}{name}"),
                    self.path.join(class).join(name),
                    Identity::Character,
                )
            }));
        }
        if let Some(group) = link_name(self.path.join("iommu_group"))
            .filter(|_| self.driver().as_deref() == Some("vfio-pci"))
        {
            nodes.push(node(
                format!("vfio/{group}"),
                root.join("sys/class/vfio").join(group),
                Identity::Character,
            ));
        }
        for disk in self.nvme().into_iter().flat_map(|nvme| nvme.disks) {
            let generic = disk.replacen("nvme", "ng", 1);
            nodes.push(node(
                generic.clone(),
                root.join("sys/class/nvme-generic").join(generic),
                Identity::Character,
            ));
            let blocks = with_partitions(root, &disk).into_iter();
            nodes.extend(blocks.map(|name| {
                node(name.clone(), root.join("sys/class/block").join(name), Identity::Block)
            }));
        }
        nodes
    }

    /// The processes with memory on an AMD GPU. ROCm's may have closed its own node.
    pub(super) fn amd_users(&self, root: &Path) -> Vec<u32> {
        let kfd = root.join("sys/class/kfd/kfd");
        let minor = names(self.path.join("drm"))
            .into_iter()
            .find_map(|name| Some(name.strip_prefix("renderD")?.to_owned()));
        let Some(line) = minor.map(|minor| format!("drm_render_minor {minor}")) else {
            return Vec::new();
        };
        let nodes = names(kfd.join("topology/nodes"))
            .into_iter()
            .map(|node| kfd.join("topology/nodes").join(node));
        let mut ours = nodes.filter(|node| {
            text(node.join("properties")).is_some_and(|it| it.lines().any(|it| it == line))
        });
        let Some(gpu) = ours.find_map(|node| text(node.join("gpu_id"))) else { return Vec::new() };
        let has_memory = |pid: &String| {
            text(kfd.join(format!("proc/{pid}/vram_{gpu}"))).is_some_and(|bytes| bytes != "0")
        };
        names(kfd.join("proc"))
            .into_iter()
            .filter(has_memory)
            .filter_map(|pid| pid.parse().ok())
            .collect()
    }
}

pub(super) struct Node {
    /// Its path under `/dev`.
    pub(super) name: String,
    pub(super) number: Option<Identity>,
}

pub(super) struct Nvme {
    pub(super) controller: String,
    folder: PathBuf,
    pub(super) serial: Option<String>,
    pub(super) state: Option<String>,
    /// Their numbers need not be the controller's.
    pub(super) disks: Vec<String>,
}

impl Nvme {
    /// sysfs dates a folder from when it was first looked at, which is no earlier than its making.
    pub(super) fn has_had_time(&self) -> bool {
        let seen = self.folder.metadata().and_then(|folder| folder.modified());
        seen.is_ok_and(|seen| seen.elapsed().is_ok_and(|age| age >= NAMESPACE_SCAN))
    }
}

/// With multipath, a controller lists a hidden path, `nvme0c1n2`, to the disk `nvme0n2`.
pub(super) fn disk_of(entry: &str) -> Option<String> {
    let (owner, namespace) = entry.strip_prefix("nvme")?.split_once('n')?;
    let subsystem: u32 = owner.split('c').next()?.parse().ok()?;
    Some(format!("nvme{subsystem}n{}", namespace.parse::<u32>().ok()?))
}
