//! The switches and their ports, and the port that each host and device is known by.
//!
//! The Director's names and device ids count upward, so they shift when a card is pulled. Ports are
//! therefore numbered by position alone.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::{Port, SwitchName, Telemetry};
use serde::Deserialize;
use serde_json::Value;

use super::wire::Hex;

/// The Director's id for the first bridge under a port. The drives of one card count on from it.
const FIRST_BRIDGE: u8 = 0x18;
/// The device under the next bridge of port 16 is at port 1016.
const BRIDGE_STRIDE: u32 = 1000;
/// For further devices under one bridge.
const FUNCTION_STRIDE: u32 = 1_000_000;
const DEVICES_PER_PORT: usize = 256;

#[derive(Deserialize)]
struct Switch {
    swit_gid: Hex,
    ports: Vec<SwitchPort>,
}

#[derive(Deserialize)]
struct SwitchPort {
    #[serde(rename = "type")]
    facing: Option<String>,
    index: String,
    #[serde(default)]
    fabr_gid: Hex,
    state: Option<String>,
    lanes: Option<u32>,
    bad_tlp: Option<u64>,
    bad_dllp: Option<u64>,
    errs: Option<u64>,
    cpu: Option<Named>,
    switches: Option<Vec<Bridge>>,
}

#[derive(Deserialize)]
struct Bridge {
    #[serde(default)]
    gid: Hex,
    device: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Facing {
    Host,
    Device,
    Fabric,
}

#[derive(Default)]
pub(super) struct Topology {
    pub(super) switches: Vec<SwitchName>,
    /// Devices that share a physical port each have one of these, with the link that they share.
    pub(super) ports: BTreeMap<Port, (Facing, Telemetry)>,
    /// By the Director's name for a host or device.
    pub(super) occupants: BTreeMap<String, Port>,
    by_gid: BTreeMap<u64, Port>,
}

impl SwitchPort {
    /// `rcv_errs` is left out, because it stands at its ceiling of 255 on healthy links.
    fn telemetry(&self) -> Telemetry {
        let generation = self.state.as_deref().and_then(|it| it.strip_prefix("GEN")?.parse().ok());
        let is_down = self.state.as_deref() == Some("DISCONNECTED");
        let counts = [self.bad_tlp, self.bad_dllp, self.errs];
        Telemetry {
            lanes: self.lanes.filter(|lanes| *lanes > 0 && !is_down),
            generation,
            errors: counts.into_iter().flatten().reduce(u64::saturating_add),
            ..Telemetry::default()
        }
    }
}

impl Topology {
    /// A switch's node holds all that is under it, so other nodes and nulls are passed over.
    pub(super) fn from_nodes(nodes: &[Value]) -> Result<Self, String> {
        let mut topology = Self::default();
        let components = nodes.iter().map(|node| &node["hardwareComponent"]);
        for component in components.filter(|it| it.get("ports").is_some()) {
            let switch = Switch::deserialize(component).ok();
            let (gid, switch) = (switch.and_then(|it| Some((it.swit_gid.0?, it))))
                .ok_or("the topology has a switch that cannot be read")?;
            let name: SwitchName = crate::name(&format!("plx{gid}"));
            switch.ports.into_iter().try_for_each(|port| topology.add(&name, port))?;
            topology.switches.push(name);
        }
        if topology.switches.is_empty() {
            return Err("the topology has no switch; the Director may be starting".to_owned());
        }
        Ok(topology)
    }

    fn add(&mut self, switch: &SwitchName, found: SwitchPort) -> Result<(), String> {
        let facing = match found.facing.as_deref() {
            Some("HOST") => Facing::Host,
            Some("DOWNSTREAM") => Facing::Device,
            Some("FABRIC") => Facing::Fabric,
            _ => return Ok(()),
        };
        let wrong = |what| format!("in the topology, switch {switch} has {what}");
        let physical: u32 = (found.index.strip_prefix("port-").and_then(|it| it.parse().ok()))
            .filter(|number| *number < BRIDGE_STRIDE)
            .ok_or_else(|| wrong("a port whose number cannot be read"))?;
        let at = |number| Port { switch: switch.clone(), number };
        let link = (facing, found.telemetry());
        if self.ports.insert(at(physical), link.clone()).is_some() {
            return Err(wrong("two ports with one number"));
        }
        self.by_gid.extend(found.fabr_gid.0.map(|gid| (gid, at(physical))));

        let mut occupants: Vec<_> = found.cpu.into_iter().map(|it| (it.name, physical)).collect();
        for bridge in found.switches.into_iter().flatten() {
            let (Some(device), Some(gid)) = (bridge.device, bridge.gid.get::<u8>()) else {
                continue;
            };
            if occupants.len() == DEVICES_PER_PORT {
                return Err(wrong("too many devices on one port"));
            }
            let mut number = physical + u32::from(gid.wrapping_sub(FIRST_BRIDGE)) * BRIDGE_STRIDE;
            while occupants.iter().any(|(_, taken)| *taken == number) {
                number += FUNCTION_STRIDE;
            }
            occupants.push((device.name, number));
        }
        for (name, number) in occupants {
            self.ports.insert(at(number), link.clone());
            if self.occupants.insert(name, at(number)).is_some() {
                return Err(wrong("a device with the name of another"));
            }
        }
        Ok(())
    }

    /// A switch that only joins others, or hosts, lists its spare ports as if they took devices.
    /// They would make a chassis of it.
    pub(super) fn drop_spare_ports(&mut self) {
        let devices = self.occupants.values().filter(|it| self.ports[it].0 == Facing::Device);
        let chassis: BTreeSet<_> = devices.map(|it| &it.switch).collect();
        self.ports.retain(|port, it| it.0 != Facing::Device || chassis.contains(&port.switch));
        self.by_gid.retain(|_, port| self.ports.contains_key(port));
    }

    /// Places what the topology leaves out, such as a host that is off, by the id of its port.
    /// That tells nothing of which of a port's several devices it is.
    pub(super) fn place(&mut self, name: &str, facing: Facing, port_gid: Hex) {
        let Some(port) = port_gid.0.and_then(|gid| self.by_gid.get(&gid)) else { return };
        let is_on_it =
            |it: &Port| it.switch == port.switch && it.number % BRIDGE_STRIDE == port.number;
        if !self.occupants.contains_key(name)
            && self.ports[port].0 == facing
            && !self.occupants.values().any(is_on_it)
        {
            self.occupants.insert(name.to_owned(), port.clone());
        }
    }
}
