//! The XML that hwloc's `lstopo` writes, in formats 2 and 3.
//!
//! It gives a link only as the product of speed and width, which are therefore left unknown.

use laneyard_api::Address;
use laneyard_api::machine::{Function, Machine, Upstream};

use super::evidence::Evidence;
use super::paste::{between, hex};
use super::xml::{self, Element, Visitor};
use super::{Format, names};

pub(super) fn read(text: &str, evidence: &mut Evidence) {
    xml::read::<Object>(text, evidence);
}

#[derive(Default)]
struct Object {
    /// The NUMA node of whatever is attached here.
    node: Option<u32>,
    /// For part of a machine that spans several nodes, the first of them.
    first_of_many: Option<u32>,
    /// For a host bridge, its domain and bus.
    root_bus: Option<(u32, u8)>,
    function: Option<(Address, Function)>,
    /// Kept by the outermost element.
    host: Option<Box<Machine>>,
}

impl Visitor for Object {
    const FORMAT: Format = Format::Hwloc;
    const ROOT: &str = "topology";
    const WITHOUT_DEVICES: &str = "this hwloc XML has no PCI devices, which `--whole-io` would add";

    fn visit(element: &Element, around: &mut [Self], evidence: &mut Evidence) -> Self {
        if element.is("info") {
            if let Some((name, value)) = element.get("name").zip(element.get("value")) {
                info(&name, value, around);
            }
            return Self::default();
        }
        let Some(parent) = around.last_mut().filter(|_| element.is("object")) else {
            return Self::default();
        };
        let mut object = Self { node: parent.node, ..Self::default() };
        let kind = element.get("type").unwrap_or_default();
        if let Some(nodes) = element.get("nodeset") {
            let mut nodes = members(&nodes);
            match (nodes.next(), nodes.next()) {
                (first, None) => object.node = first,
                (first, Some(_)) => object.first_of_many = first.filter(|_| kind != "Machine"),
            }
        }
        // A processor with GPU or CXL memory spans several nodes, and holds its own one first.
        if kind == "NUMANode" && object.node == parent.first_of_many {
            parent.node = parent.node.or(object.node);
        }
        let buses = element.get("bridge_pci").and_then(|text| buses(&text));
        let Some(address) = element.get("pci_busid").and_then(|it| it.parse::<Address>().ok())
        else {
            object.root_bus = buses.map(|(domain, first, _)| (domain, first));
            return object;
        };
        if let Some((_, first, last)) = buses {
            evidence.add_buses(address, first, last);
        }
        // Bridges can be filtered out, so the rest are placed by their bus numbers.
        let is_on_root = parent.root_bus == Some((address.domain, address.bus));
        let upstream = if is_on_root { Upstream::HostBridge } else { Upstream::Unknown };
        // `0302 [10de:20b0] [10de:134f] a1`
        let pci_type = element.get("pci_type").unwrap_or_default();
        let class = pci_type.split(' ').next().and_then(|class| hex::<u32>(class, 4));
        let function = Function {
            upstream,
            id: between(&pci_type, "[", &[']']).and_then(names::pci_id),
            class: class.map(|class| class << 8),
            numa_node: object.node,
            ..Function::default()
        };
        Self { function: Some((address, function)), ..object }
    }

    fn leave(self, evidence: &mut Evidence) {
        if let Some((address, function)) = self.function {
            evidence.found(Format::Hwloc);
            evidence.add(address, function);
        }
        if let Some(host) = self.host {
            evidence.add_host(*host);
        }
    }
}

fn info(name: &str, value: String, around: &mut [Object]) {
    if matches!(name, "PCIDevice" | "GPUModel") {
        let function = around.iter_mut().rev().find_map(|object| object.function.as_mut());
        if let Some((_, function)) = function {
            function.name.get_or_insert(value);
        }
    } else if let Some(outermost) = around.first_mut() {
        let host = outermost.host.get_or_insert_default();
        match name {
            "OSRelease" => host.kernel = Some(value),
            "Architecture" => host.cpu.architecture = Some(value),
            "CPUVendor" => host.cpu.vendor = Some(value),
            "CPUFamilyNumber" => host.cpu.family = value.parse().ok(),
            _ => {}
        }
    }
}

/// Reads `0000:[2c-3b]`.
fn buses(text: &str) -> Option<(u32, u8, u8)> {
    let (domain, range) = text.strip_suffix(']')?.split_once(":[")?;
    let (first, last) = range.split_once('-')?;
    Some((u32::from_str_radix(domain, 16).ok()?, hex(first, 2)?, hex(last, 2)?))
}

/// The members of a set such as `0x00000001,,0x00000003`, whose lowest 32 come last.
fn members(set: &str) -> impl Iterator<Item = u32> {
    set.rsplit(',').zip((0..).step_by(32)).flat_map(|(word, base)| {
        let word = u32::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0);
        (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| base + bit)
    })
}
