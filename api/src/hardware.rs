//! Hardware as agents describe it.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::limits::{DEVICES_PER_FABRIC, TEXT_BYTES};
use crate::text::{Invalid, quote};
use crate::{ByteSize, ChassisName, HostMemory, HostName, Kind, Labels, MemoryFacts, SwitchName};

/// A PCI vendor and device, written `10de:2331`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
}

impl FromStr for PciId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let hex = |digits| u16::from_str_radix(digits, 16).ok();
        (text.trim().split_once(':'))
            .and_then(|(vendor, device)| Some(Self { vendor: hex(vendor)?, device: hex(device)? }))
            .ok_or_else(|| Invalid(format!("{} is not a PCI id, such as 10de:2331", quote(text))))
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

serde_as_text!(PciId);
schema_as_text!(PciId, "10de:2331");

/// A port of a switch, written `SWITCH/NUMBER`. A port is what gets bound, with all behind it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    pub switch: SwitchName,
    pub number: u32,
}

impl FromStr for Port {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.split_once('/')
            .and_then(|(switch, number)| Some((switch.parse().ok()?, number.parse().ok()?)))
            .map(|(switch, number)| Self { switch, number })
            .ok_or_else(|| Invalid(format!("{} is not a port, such as tor/3", quote(text))))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.switch, self.number)
    }
}

serde_as_text!(Port);
schema_as_text!(Port, "tor/3");

/// Everything on one fabric.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub driver: String,
    #[serde(default)]
    pub capabilities: Capabilities,
    pub switches: Vec<Switch>,
    pub links: Vec<Link>,
    pub chassis: Vec<Chassis>,
    pub adapters: Vec<Adapter>,
}

/// What a fabric's driver can do. The planner asks no more of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Capabilities {
    /// Bindings can change under a running host. If not, its hosts change only while they are off.
    pub hot_plug: bool,
    /// It reads serial numbers. A device without one is known by its slot until a host has read one.
    pub serials: bool,
    /// It lends CXL memory.
    pub memory: bool,
    /// It lends one piece of memory to several hosts at once.
    pub sharing: bool,
    /// It reports how links and devices are running.
    pub telemetry: bool,
}

/// An agent that declares nothing is taken at the word of the rest of its inventory.
impl Default for Capabilities {
    fn default() -> Self {
        Self { hot_plug: true, serials: true, memory: true, sharing: true, telemetry: true }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Switch {
    pub name: SwitchName,
    /// Null for a switch that stands alone, such as one at the top of a rack.
    pub chassis: Option<ChassisName>,
}

/// A cable or trace between two switches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub from: Port,
    pub to: Port,
    pub lanes: Option<u32>,
    /// Of PCI Express, such as 5 for 32 GT/s.
    pub generation: Option<u8>,
}

/// Where a host is cabled to a fabric. No switch knows this; the agent's configuration does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Adapter {
    pub host: HostName,
    pub port: Port,
    /// How many ports can be bound to it at once, if the fabric has a limit.
    pub hotplug_ports: Option<u32>,
    /// The slot numbers of those ports on the host, if the fabric can choose among them.
    #[serde(default)]
    pub slots: Vec<u16>,
    /// The slot numbers of the host's ports for CXL memory. Each takes one piece.
    #[serde(default)]
    pub memory_slots: Vec<u16>,
    /// Whether the fabric's agent can switch the host off and on.
    #[serde(default)]
    pub has_bmc: bool,
    /// The fabric does not say under which of the host's ports a device lands. The host works that
    /// out, so it needs the gate, and devices of one model reach it one at a time.
    #[serde(default)]
    pub hides_slots: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chassis {
    pub name: ChassisName,
    #[serde(deserialize_with = "crate::document::snug")]
    pub slots: Vec<Slot>,
    /// What its lent devices may draw together.
    pub power_budget_watts: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub number: u32,
    pub port: Port,
    /// None in an empty slot, several on a card with its own bridge.
    #[serde(deserialize_with = "crate::document::snug")]
    pub endpoints: Vec<Endpoint>,
}

/// A device as its switch sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub pci_id: PciId,
    /// Class, subclass and programming interface.
    pub class: u32,
    /// Absent where the switch cannot read one.
    pub serial: Option<String>,
    /// Overrides what the id and class say.
    pub kind: Option<Kind>,
    /// Overrides the name that the id has.
    pub model: Option<String>,
    pub size_bytes: Option<ByteSize>,
    /// The memory BARs of its first function, where known.
    #[serde(deserialize_with = "crate::document::snug")]
    pub bars: Vec<Bar>,
    /// Overrides the rated power that the id has.
    pub power_watts: Option<u32>,
    /// Whether the driver knows that it has never held data, as only a simulator can.
    #[serde(default)]
    pub is_blank: bool,
    /// Without this, a memory device is listed but cannot be lent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Box<MemoryFacts>>,
}

/// A range of addresses that a device needs, aligned to its own size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Bar {
    pub size: ByteSize,
    /// One that is not must go in its port's ordinary window, which is small.
    pub prefetchable: bool,
}

/// Older records have only a size. An untagged enum would read both, at several times the cost.
impl<'de> Deserialize<'de> for Bar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(StoredBar)
    }
}

struct StoredBar;

impl<'de> Visitor<'de> for StoredBar {
    type Value = Bar;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a BAR, or its size")
    }

    fn visit_u64<E: de::Error>(self, size: u64) -> Result<Bar, E> {
        // This kind fits either window, so the guess refuses nothing that would fit.
        Ok(Bar { size: ByteSize(size), prefetchable: true })
    }

    fn visit_str<E: de::Error>(self, size: &str) -> Result<Bar, E> {
        self.visit_u64(size.parse::<ByteSize>().map_err(E::custom)?.0)
    }

    fn visit_map<M: MapAccess<'de>>(self, fields: M) -> Result<Bar, M::Error> {
        #[derive(Deserialize)]
        struct Whole {
            size: ByteSize,
            prefetchable: bool,
        }
        let Whole { size, prefetchable } = Whole::deserialize(MapAccessDeserializer::new(fields))?;
        Ok(Bar { size, prefetchable })
    }
}

/// One link as it is running. Null means unknown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    /// Its upper end: a switch's port, or a PCI address on a host.
    pub name: String,
    pub lanes: Option<u32>,
    /// The most lanes that each end supports.
    pub ends: [Option<u32>; 2],
    /// Errors counted at either end, since some time in the past.
    pub errors: Option<u64>,
}

/// How a switch is running, or a port with what is behind it. Null means unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Telemetry {
    /// The width at which its link has trained.
    pub lanes: Option<u32>,
    /// The width for which its link is set up.
    pub max_lanes: Option<u32>,
    /// Of PCI Express, such as 5 for 32 GT/s.
    pub generation: Option<u8>,
    /// Counted on its link, since some time in the past.
    pub errors: Option<u64>,
    pub firmware: Option<String>,
    pub watts: Option<u32>,
    pub celsius: Option<i32>,
}

keywords! {
    /// What a host's BMC says of it. More may be added.
    Power, "power state" {
        On = "on",
        Off = "off",
        /// It is on its way from one to the other, or the BMC cannot be read.
        Unknown = "unknown",
    }
}

impl Hop {
    /// Its lanes and those that it should have, if they are fewer. Speed is no guide, because an
    /// idle device lowers it to save power.
    pub fn shortfall(&self) -> Option<(u32, u32)> {
        let (lanes, possible) = (self.lanes?, self.ends[0]?.min(self.ends[1]?));
        (lanes < possible).then_some((lanes, possible))
    }
}

impl Inventory {
    pub fn slots(&self) -> impl Iterator<Item = (&ChassisName, &Slot)> {
        self.chassis
            .iter()
            .flat_map(|chassis| chassis.slots.iter().map(|slot| (&chassis.name, slot)))
    }

    /// Drops whatever it offers beyond what its driver has declared.
    pub fn keep_to_capabilities(&mut self) {
        let Capabilities { memory, sharing, .. } = self.capabilities;
        let slots = self.chassis.iter_mut().flat_map(|chassis| &mut chassis.slots);
        for endpoint in slots.flat_map(|slot| &mut slot.endpoints) {
            endpoint.memory.take_if(|_| !memory);
            endpoint.memory.iter_mut().filter(|_| !sharing).for_each(|it| it.max_sharers = 1);
        }
    }

    /// The planner takes it that any adapter of a fabric can reach any of its slots.
    pub fn switch_out_of_reach(&self) -> Option<&SwitchName> {
        let mut reached = BTreeSet::new();
        let mut next = vec![&self.switches.first()?.name];
        while let Some(switch) = next.pop() {
            if reached.insert(switch) {
                let ends = self.links.iter().map(|link| [&link.from.switch, &link.to.switch]);
                next.extend(ends.filter(|ends| ends.contains(&switch)).flatten());
            }
        }
        self.switches.iter().map(|switch| &switch.name).find(|name| !reached.contains(name))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let refuse = |why: String| Err(Invalid(why));
        let switches: BTreeSet<_> = self.switches.iter().map(|switch| &switch.name).collect();
        let mut used = BTreeSet::new();
        let ports = (self.slots().map(|(_, slot)| &slot.port))
            .chain(self.adapters.iter().map(|adapter| &adapter.port))
            .chain(self.links.iter().flat_map(|link| [&link.from, &link.to]));
        for port in ports {
            if !switches.contains(&port.switch) {
                return refuse(format!("port {port} is on a switch that is not listed"));
            }
            if !used.insert(port) {
                return refuse(format!("port {port} is cabled twice"));
            }
        }
        if let Some(apart) = self.switch_out_of_reach() {
            return refuse(format!("no link joins switch {apart} to the rest of the fabric"));
        }
        let mut hosts = BTreeSet::new();
        if let Some(again) = self.adapters.iter().find(|adapter| !hosts.insert(&adapter.host)) {
            return refuse(format!("host {} has two adapters on one fabric", again.host));
        }
        let endpoints = || self.slots().flat_map(|(_, slot)| &slot.endpoints);
        if endpoints().count() > DEVICES_PER_FABRIC {
            return refuse(format!("it has more than the limit of {DEVICES_PER_FABRIC} devices"));
        }
        for (_, Slot { port, endpoints, .. }) in self.slots() {
            let Some((endpoint, memory)) =
                endpoints.iter().find_map(|it| Some((it, it.memory.as_ref()?)))
            else {
                continue;
            };
            if endpoints.len() > 1 {
                return refuse(format!("the memory device at {port} must have its port to itself"));
            }
            memory
                .check(endpoint.size_bytes.unwrap_or_default())
                .or_else(|why| refuse(format!("the memory device at {port} {why}")))?;
        }
        let faults = endpoints().filter_map(|endpoint| endpoint.memory.as_ref()?.fault.as_ref());
        let mut texts = endpoints()
            .flat_map(|endpoint| [&endpoint.serial, &endpoint.model])
            .flatten()
            .chain(faults);
        match texts.find(|text| text.is_empty() || text.len() > TEXT_BYTES) {
            Some(text) => refuse(format!("{} must be 1 to {TEXT_BYTES} bytes long", quote(text))),
            None => Ok(()),
        }
    }
}

/// What a host agent says of its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostFacts {
    pub labels: Labels,
    pub kernel: Option<String>,
    /// Whether devices can come and go while it runs.
    pub hot_plug: bool,
    /// The most pooled devices that it may have at once.
    pub max_devices: Option<u32>,
    #[serde(deserialize_with = "crate::document::snug")]
    pub ports: Vec<HotplugPort>,
    #[serde(default)]
    pub gate: Gate,
    /// Whether it has the tools that erase a drive.
    #[serde(default)]
    pub can_erase: bool,
    /// The programs for making file systems that it lacks.
    #[serde(default)]
    pub missing_tools: Vec<String>,
    /// The clients for remote storage that it has.
    #[serde(default)]
    pub clients: Vec<crate::SourceClient>,
    #[serde(default)]
    pub memory: HostMemory,
}

/// What keeps drivers off a host's pooled devices until their claims say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    #[default]
    Missing,
    /// It has run, but this lets devices past it.
    Leaky(String),
    Armed,
}

/// A hot-plug port as the host's kernel has set it up. Null means unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HotplugPort {
    /// The physical slot number in its Slot Capabilities register.
    pub slot: u16,
    pub address: String,
    pub bus_numbers: Option<u16>,
    pub window_bytes: Option<ByteSize>,
    pub prefetchable_window_bytes: Option<ByteSize>,
    /// Where each window begins, which decides what can be aligned in it.
    pub window_start: Option<u64>,
    pub prefetchable_window_start: Option<u64>,
    /// Whether the gate holds what arrives under it.
    #[serde(default)]
    pub gated: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_read_whole_or_from_its_size_alone() {
        let text = r#"[{"size": 4096, "prefetchable": false}, 4096, "4KiB"]"#;
        let bar = |prefetchable| Bar { size: ByteSize(4096), prefetchable };
        assert_eq!(serde_json::from_str::<Vec<Bar>>(text).unwrap(), [false, true, true].map(bar));
        assert!(serde_json::from_str::<Bar>(r#"{"size": 4096}"#).is_err());
    }
}
