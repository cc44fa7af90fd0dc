//! A host as its agent would read it. Like real fabrics, this one shows each host a single switch,
//! whatever switches its devices are really under.

use std::net::IpAddr;

use laneyard_api::machine::{
    Acs, Fact, Function, Iommu, Layer, LinkState, Machine, MountFacts, PortRole, RdmaPort, Upstream,
};
use laneyard_api::{Address, HostName, Kind, PciId};
use laneyard_core::agent::host::Survey;
use serde::{Deserialize, Serialize};

use super::storage::device_path;
use super::{Card, Flaw, Hardware, Unit};

const ROOT_PORT: Address = Address { domain: 0, bus: 0, device: 1, function: 0 };
const UPSTREAM_PORT: Address = Address { domain: 0, bus: 1, device: 0, function: 0 };
const BRIDGE_CLASS: u32 = 0x06_04_00;
/// Source validation, both redirects and upstream forwarding, as Linux sets them.
const ACS_ON: u16 = 0x1d;

/// The settings that decide whether a host's paths are direct.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub translates: bool,
    pub redirects: bool,
    pub route: Route,
}

/// Which route of GPUDirect Storage a host's software opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    #[default]
    Nvfs,
    P2pdma,
    None,
}

/// Each hot-plug port has a PCI domain to itself.
pub(crate) fn port_address(slot: u16) -> Address {
    Address { domain: slot.into(), bus: 0, device: 0, function: 0 }
}

pub(super) fn unit_address(slot: u16, index: usize) -> Address {
    Address { bus: 1, device: index.try_into().unwrap_or_default(), ..port_address(slot) }
}

fn link(lanes: u8) -> LinkState {
    LinkState { generation: Some(5), lanes: Some(lanes) }
}

fn software(setup: Setup) -> Machine {
    let iommu = Some(if setup.translates { Iommu::Translating } else { Iommu::Passthrough });
    let mut machine = Machine { iommu, ..laneyard_topology::healthy_host() };
    match &mut machine.nvidia_fs {
        Fact::Present(it) if setup.route == Route::Nvfs => {
            it.modules
                .iter_mut()
                .for_each(|all| all.extend(["lnet", "wekafsio"].map(str::to_owned)));
        }
        other => *other = Fact::Absent,
    }
    if let (Route::P2pdma, Fact::Present(driver)) = (setup.route, &mut machine.nvidia) {
        driver.registry = Some("RMForceStaticBar1=1;RmForceDisableIomapWC=1;ForceP2P=0".to_owned());
        machine.nvme_multipath = Some(false);
    }
    machine
}

fn endpoint(card: &Card, unit: &Unit, slot: u16) -> Function {
    let (lanes, driver) = match unit.kind {
        Kind::Nvme => (4, "nvme"),
        Kind::Gpu => (16, "nvidia"),
        _ => (16, "mlx5_core"),
    };
    let port = RdmaPort { is_active: true, gigabits_per_second: Some(400), ethernet_mtu: None };
    Function {
        upstream: Upstream::Bridge(port_address(slot)),
        id: Some(unit.endpoint.pci_id),
        class: Some(unit.endpoint.class),
        role: Some(PortRole::Endpoint),
        link: link(if card.flaws.contains(&Flaw::Narrow) { 4 } else { lanes }),
        link_limit: link(lanes),
        acs: Some(Acs::Absent),
        bars: Some(unit.bars.clone()),
        has_unplaced_bar: Some(false),
        driver: Fact::Present(if unit.has_driver() { driver } else { "pci-stub" }.to_owned()),
        rdma: if unit.kind == Kind::Nic { Fact::Present(port) } else { Fact::Absent },
        ..Function::default()
    }
}

impl Hardware {
    pub fn survey(&self, host: &HostName) -> Survey {
        let server = &self.servers[host];
        let setup = server.condition.setup;
        let mut survey = Survey { held: Vec::new(), machine: software(setup) };
        let bridge = |upstream, role, acs| Function {
            upstream,
            id: Some(PciId { vendor: 0x1000, device: 0xc030 }),
            class: Some(BRIDGE_CLASS),
            role: Some(role),
            link_limit: link(16),
            acs: Some(acs),
            ..Function::default()
        };
        let acs = Acs::Control(if setup.redirects { ACS_ON } else { 0 });
        let functions = &mut survey.machine.functions;
        functions.insert(ROOT_PORT, bridge(Upstream::HostBridge, PortRole::RootPort, acs));
        functions.insert(
            UPSTREAM_PORT,
            bridge(Upstream::Bridge(ROOT_PORT), PortRole::UpstreamPort, Acs::Absent),
        );
        let port = bridge(Upstream::Bridge(UPSTREAM_PORT), PortRole::DownstreamPort, acs);
        functions.extend(server.facts.ports.iter().map(|it| (port_address(it.slot), port.clone())));
        for card in self.ports_of(host).iter().map(|port| &self.cards[port]) {
            let slot = card.bound.as_ref().map_or(0, |bound| bound.slot);
            for (index, unit) in card.units.iter().enumerate().filter(|it| it.1.function.is_some())
            {
                functions.insert(unit_address(slot, index), endpoint(card, unit, slot));
                // As if a hook had given it one.
                let has_address = unit.kind == Kind::Nic && unit.has_driver();
                survey
                    .machine
                    .rdma_addresses
                    .extend(has_address.then(|| IpAddr::from([192, 0, 2, slot.to_le_bytes()[0]])));
                survey.held.extend((!unit.has_driver()).then_some((slot, unit.endpoint.pci_id)));
            }
        }
        for (point, mounting) in &server.condition.mounts {
            let drives = self.live_drives(mounting).into_iter().filter_map(|(port, index)| {
                Some(unit_address(self.cards[&port].bound.as_ref()?.slot, index))
            });
            let (drives, format): (Vec<_>, _) = (drives.collect(), mounting.format);
            survey.machine.mounts.push(MountFacts {
                device: device_path(mounting),
                layers: Vec::from_iter(format.raid.map(|raid| Layer::Raid(raid.to_string()))),
                ..MountFacts::planned(point.as_str(), format.filesystem.as_str(), &drives)
            });
        }
        survey
    }
}
