//! The topology files of NCCL and RCCL.
//!
//! They are an outline: a switch is one element, known by its upstream port, and root ports and host
//! bridges are left out. Clouds write them by hand, with made-up addresses for the switches.

use laneyard_api::machine::{Cpu, Function, LinkState, Machine, PortRole, Upstream};
use laneyard_api::{Address, PciId};

use super::Format;
use super::evidence::{BRIDGE_CLASS, Evidence};
use super::xml::{self, Element, Visitor};
use crate::system::functions::generation;

pub(super) fn read(text: &str, evidence: &mut Evidence) {
    xml::read::<Node>(text, evidence);
}

#[derive(Default)]
enum Node {
    Cpu {
        numa_node: Option<u32>,
        cpu: Cpu,
    },
    Pci(Address, Function),
    #[default]
    Other,
}

impl Visitor for Node {
    const FORMAT: Format = Format::Nccl;
    const ROOT: &str = "system";
    const WITHOUT_DEVICES: &str = "this NCCL XML has no PCI devices";

    fn visit(element: &Element, around: &mut [Self], _: &mut Evidence) -> Self {
        if element.is("cpu") {
            // NCCL adds up the family's two fields in a way of its own, so that is not taken.
            let (architecture, vendor) = (element.get("arch"), element.get("vendor"));
            let architecture = architecture.map(|name| name.replace("arm64", "aarch64"));
            let numa_node = element.get("numaid").and_then(|node| node.parse().ok());
            return Self::Cpu { numa_node, cpu: Cpu { architecture, vendor, family: None } };
        }
        let address = element.get("busid").and_then(|address| address.parse().ok());
        match (around.last_mut(), address.filter(|_| element.is("pci"))) {
            (Some(Self::Cpu { numa_node, .. }), Some(address)) => {
                Self::Pci(address, function(element, Upstream::HostBridge, *numa_node))
            }
            (Some(Self::Pci(above, switch)), Some(address)) => {
                switch.class.get_or_insert(BRIDGE_CLASS);
                switch.role = Some(PortRole::UpstreamPort);
                Self::Pci(address, function(element, Upstream::Bridge(*above), switch.numa_node))
            }
            (_, Some(address)) => Self::Pci(address, function(element, Upstream::Unknown, None)),
            (Some(Self::Pci(_, device)), None) => {
                let classes = [("gpu", 0x03_02_00), ("nic", 0x02_00_00)];
                let evident = classes.into_iter().find(|(name, _)| element.is(name));
                device.class = device.class.or(evident.map(|(_, class)| class));
                Self::Other
            }
            (_, None) => Self::Other,
        }
    }

    fn leave(self, evidence: &mut Evidence) {
        match self {
            Self::Cpu { cpu, .. } => evidence.add_host(Machine { cpu, ..Machine::default() }),
            Self::Pci(address, function) => {
                evidence.found(Format::Nccl);
                evidence.add_to_outline(address, function);
            }
            Self::Other => {}
        }
    }
}

fn function(element: &Element, upstream: Upstream, numa_node: Option<u32>) -> Function {
    let number = |name| u32::from_str_radix(element.get(name)?.strip_prefix("0x")?, 16).ok();
    let half = |name| u16::try_from(number(name)?).ok();
    let id = half("vendor").zip(half("device")).map(|(vendor, device)| PciId { vendor, device });
    // NCCL records the best that both ends support, which stands in for the link as it runs.
    let link = LinkState {
        generation: element.get("link_speed").and_then(|speed| generation(&speed)),
        lanes: (element.get("link_width").and_then(|lanes| lanes.parse().ok()))
            .filter(|lanes| (1..=32).contains(lanes)),
    };
    Function {
        upstream,
        id: id.filter(|id| !matches!(id.vendor, 0 | 0xffff)),
        class: number("class"),
        numa_node,
        link,
        link_limit: link,
        ..Function::default()
    }
}
