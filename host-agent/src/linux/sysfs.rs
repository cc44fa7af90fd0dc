//! Reading the PCI tree and what drivers have made of it. Nothing here writes.

use std::fs;
use std::path::{Path, PathBuf};

use laneyard_api::{ByteSize, HotplugPort, PciId};
use laneyard_topology::{Address, bridge_windows, placed_bars, slot_capabilities};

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

fn link_name(path: PathBuf) -> Option<String> {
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
    let mut found = Vec::new();
    for entry in fs::read_dir(&folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let address = entry.file_name().to_str().and_then(|name| name.parse().ok());
        let path = fs::canonicalize(entry.path()).ok();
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

    pub(super) fn bars(&self) -> Vec<ByteSize> {
        placed_bars(&self.text("resource").unwrap_or_default())
    }

    pub(super) fn is_below(&self, bridge: &Self) -> bool {
        self.path != bridge.path && self.path.starts_with(&bridge.path)
    }

    pub(super) fn is_same_device(&self, other: &Self) -> bool {
        Address { function: 0, ..self.address } == Address { function: 0, ..other.address }
    }

    pub(super) fn hotplug_port(&self) -> Option<HotplugPort> {
        let secondary: u16 = self.text("secondary_bus_number")?.parse().ok()?;
        let slot = slot_capabilities(&fs::read(self.path.join("config")).ok()?)
            .filter(|it| it.hot_plug)?;
        let subordinate = self.text("subordinate_bus_number").and_then(|it| it.parse::<u16>().ok());
        let [window_bytes, prefetchable_window_bytes] =
            bridge_windows(&self.text("resource").unwrap_or_default());
        Some(HotplugPort {
            slot: slot.number,
            address: self.address.to_string(),
            bus_numbers: subordinate
                .and_then(|last| last.checked_sub(secondary))
                .map(|more| more + 1),
            window_bytes,
            prefetchable_window_bytes,
        })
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
            serial: text(folder.join("serial")),
            is_live: text(folder.join("state")).as_deref() == Some("live"),
            disks: names(&folder).iter().filter_map(|name| disk_of(name)).collect(),
            controller,
        })
    }

    pub(super) fn interfaces(&self) -> Vec<(String, bool)> {
        const IFF_UP: u32 = 1;
        let with_state = |name: String| {
            let flags = self.text(&format!("net/{name}/flags"));
            let flags = flags.and_then(|it| u32::from_str_radix(it.strip_prefix("0x")?, 16).ok());
            (name, flags.is_none_or(|flags| flags & IFF_UP != 0))
        };
        names(self.path.join("net")).into_iter().map(with_state).collect()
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

    /// Its character devices, as paths under `/dev`, the one that users want first.
    pub(super) fn character_devices(&self, root: &Path) -> Vec<String> {
        let nvidia = self.nvidia(root, "Device Minor").map(|minor| format!("nvidia{minor}"));
        let drm = names(self.path.join("drm")).into_iter().rev().map(|name| format!("dri/{name}"));
        let verbs = names(self.path.join("infiniband_verbs"))
            .into_iter()
            .map(|it| format!("infiniband/{it}"));
        let group = link_name(self.path.join("iommu_group")).map(|group| format!("vfio/{group}"));
        let vfio = group.filter(|_| self.driver().as_deref() == Some("vfio-pci"));
        let nvme = self.nvme().into_iter().flat_map(|nvme| {
            let generic = nvme.disks.iter().map(|disk| disk.replacen("nvme", "ng", 1));
            [nvme.controller].into_iter().chain(generic.collect::<Vec<_>>())
        });
        nvidia.into_iter().chain(drm).chain(verbs).chain(vfio).chain(nvme).collect()
    }
}

pub(super) struct Nvme {
    pub(super) controller: String,
    pub(super) serial: Option<String>,
    pub(super) is_live: bool,
    /// Their numbers need not be the controller's.
    pub(super) disks: Vec<String>,
}

/// With multipath, a controller lists a hidden path, `nvme0c1n2`, to the disk `nvme0n2`.
fn disk_of(entry: &str) -> Option<String> {
    let (owner, namespace) = entry.strip_prefix("nvme")?.split_once('n')?;
    let subsystem: u32 = owner.split('c').next()?.parse().ok()?;
    Some(format!("nvme{subsystem}n{}", namespace.parse::<u32>().ok()?))
}
