//! Where functions sit in a machine's PCI tree, and which of them matter to GPUDirect.

use laneyard_api::machine::{Function, Iommu, Machine, Upstream};
use laneyard_api::{Address, PathClass};

pub(crate) const NVIDIA: u16 = 0x10de;
pub(crate) const AMD: u16 = 0x1002;
pub(crate) const INTEL: u16 = 0x8086;

/// Far deeper than any real tree, so that a capture whose bridges form a loop still ends.
const DEPTH: usize = 64;

/// Some captures give only names.
pub(crate) fn vendor(function: &Function) -> Option<u16> {
    const NAMES: [(&str, u16); 3] = [("NVIDIA", NVIDIA), ("AMD/ATI", AMD), ("Intel", INTEL)];
    function.id.map(|id| id.vendor).or_else(|| {
        let name = function.name.as_deref()?;
        NAMES.iter().find(|(word, _)| name.contains(word)).map(|(_, vendor)| *vendor)
    })
}

fn subclass(function: &Function) -> Option<u32> {
    function.class.map(|class| class >> 8)
}

/// Neither a management controller's display nor Intel's integrated graphics counts.
pub(crate) fn is_gpu(function: &Function) -> bool {
    match (subclass(function), vendor(function)) {
        (Some(0x0302), _) | (Some(0x0300 | 0x0380), Some(NVIDIA | AMD)) => true,
        (Some(0x0300 | 0x0380), Some(INTEL)) => function.upstream != Upstream::HostBridge,
        (Some(0x1200), vendor) => vendor == Some(AMD),
        _ => false,
    }
}

pub(crate) fn is_nvme(function: &Function) -> bool {
    subclass(function) == Some(0x0108)
}

pub(crate) fn is_nic(function: &Function) -> bool {
    function.class.is_some_and(|class| class >> 16 == 0x02)
}

pub(crate) fn is_bridge(function: &Function) -> bool {
    matches!(subclass(function), Some(0x0604 | 0x0609))
}

fn all(machine: &Machine, is_wanted: fn(&Function) -> bool) -> Vec<Address> {
    machine.functions.iter().filter(|(_, it)| is_wanted(it)).map(|(address, _)| *address).collect()
}

pub fn gpus(machine: &Machine) -> Vec<Address> {
    all(machine, is_gpu)
}

pub fn nvme_controllers(machine: &Machine) -> Vec<Address> {
    all(machine, is_nvme)
}

pub fn nics(machine: &Machine) -> Vec<Address> {
    all(machine, is_nic)
}

/// A function and the bridges above it, from the bottom up.
pub(crate) struct Chain<'a> {
    pub(crate) steps: Vec<(Address, &'a Function)>,
    /// Device 0 of the root bus, unless the capture breaks off below it.
    pub(crate) root: Option<Address>,
    is_outline: bool,
}

impl<'a> Chain<'a> {
    pub(crate) fn of(machine: &'a Machine, mut address: Address) -> Self {
        let (mut steps, is_outline) = (Vec::new(), machine.is_outline);
        while let Some(function) = machine.functions.get(&address).filter(|_| steps.len() < DEPTH) {
            steps.push((address, function));
            match function.upstream {
                Upstream::Bridge(above) => address = above,
                Upstream::HostBridge => {
                    return Self {
                        steps,
                        root: Some(Address { device: 0, function: 0, ..address }),
                        is_outline,
                    };
                }
                Upstream::Unknown => break,
            }
        }
        // Bridges that form a loop say nothing of where a function is.
        if steps.len() == DEPTH {
            steps.truncate(1);
        }
        Self { steps, root: None, is_outline }
    }

    /// Where in each chain their lowest shared bridge is.
    pub(crate) fn meeting(&self, other: &Self) -> Option<(usize, usize)> {
        self.steps.iter().enumerate().find_map(|(here, (address, _))| {
            Some((here, other.steps.iter().position(|(other, _)| other == address)?))
        })
    }

    pub(crate) fn numa_node(&self) -> Option<u32> {
        self.steps.iter().find_map(|(_, function)| function.numa_node)
    }

    pub(crate) fn iommu(&self, machine: &Machine) -> Option<Iommu> {
        self.steps.iter().find_map(|(_, function)| function.iommu).or(machine.iommu)
    }

    pub(crate) fn class(&self, other: &Self) -> PathClass {
        match (self.meeting(other), self.root.zip(other.root)) {
            (Some((..=1, ..=1)), _) => PathClass::Pix,
            (Some((..=2, ..=2)), _) if !self.is_outline => PathClass::Pix,
            (Some(_), _) => PathClass::Pxb,
            (None, Some((a, b))) if a == b && !self.is_outline => PathClass::Phb,
            (None, roots) => match self.numa_node().zip(other.numa_node()) {
                Some((a, b)) if a != b => PathClass::Sys,
                // NCCL does not tell one processor's host bridges apart.
                Some(_) if roots.is_some() && self.is_outline => PathClass::Phb,
                Some(_) if roots.is_some() => PathClass::Node,
                _ => PathClass::Unknown,
            },
        }
    }
}

pub fn path_class(machine: &Machine, a: Address, b: Address) -> PathClass {
    Chain::of(machine, a).class(&Chain::of(machine, b))
}
