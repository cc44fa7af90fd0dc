//! The rack file: hosts and chassis on one PCIe fabric, under a top-of-rack switch. Memory is on a
//! CXL fabric beside that.

mod memory;

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::document::{self, Located, at, checked};
use laneyard_api::limits::{DEVICES_PER_FABRIC, DEVICES_PER_HOST, WATTS};
use laneyard_api::machine::Iommu;
use laneyard_api::{
    Adapter, Bar, ByteSize, Chassis, ChassisName, Endpoint, FabricName, Gate, HostFacts, HostName,
    HotplugPort, Invalid, Inventory, Kind, Labels, Link, ModelQuery, Number, Partitioning, Port,
    Slot, Switch, SwitchName,
};
use laneyard_topology::{Product, products};
use serde::{Deserialize, Deserializer};

use crate::hardware::{Cxl, Flaw, Hardware, Route, Setup, port_address, serial};

const USUAL_WINDOW: ByteSize = ByteSize(512 << 30);
const USUAL_BUS_NUMBERS: u16 = 32;
const HOSTS: usize = 1024;
const USUAL_PORTS: u32 = 48;
const TOP: &str = "tor";

#[derive(Clone, Debug, PartialEq)]
pub struct Rack {
    fabric: FabricName,
    hosts: Vec<HostEntry>,
    chassis: Vec<ChassisEntry>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct HostEntry {
    name: HostName,
    labels: Option<Labels>,
    ports: Option<Number<0, DEVICES_PER_HOST>>,
    #[serde(default, deserialize_with = "laneyard_api::document::given")]
    max_devices: Option<Number<0, DEVICES_PER_HOST>>,
    /// Each port's prefetchable window.
    window: Option<ByteSize>,
    bus_numbers: Option<Number<1, 255>>,
    gate: Option<bool>,
    hot_plug: Option<bool>,
    agent: Option<bool>,
    bmc: Option<bool>,
    /// Whether the switch keeps to itself under which of this host's ports a device lands.
    hides_slots: Option<bool>,
    iommu: Option<Iommu>,
    /// Whether its ports redirect peer traffic.
    acs: Option<bool>,
    gds: Option<Route>,
    ram: Option<ByteSize>,
    local_memory: Option<ByteSize>,
    cxl_window: Option<ByteSize>,
    cxl_ports: Option<Number<0, DEVICES_PER_HOST>>,
    decoders: Option<Number<1, 32>>,
    block_size: Option<ByteSize>,
    auto_online: Option<bool>,
    firmware_takes_memory: Option<bool>,
    /// Whether its kernel can take dynamic capacity.
    extents: Option<bool>,
}

impl HostEntry {
    fn facts(&self, labels: Labels) -> HostFacts {
        let (gated, buses) = (self.gate != Some(false), self.bus_numbers.map(Number::get));
        let port = |slot: u16| HotplugPort {
            slot,
            address: port_address(slot).to_string(),
            bus_numbers: buses.map_or(Some(USUAL_BUS_NUMBERS), |count| count.try_into().ok()),
            window_bytes: Some(ByteSize(2 << 20)),
            prefetchable_window_bytes: Some(self.window.unwrap_or(USUAL_WINDOW)),
            gated,
            ..HotplugPort::default()
        };
        HostFacts {
            labels,
            kernel: Some("simulated".to_owned()),
            hot_plug: self.hot_plug != Some(false),
            max_devices: self.max_devices.map(Number::get),
            ports: (1..)
                .take(self.ports.map_or(USUAL_PORTS, Number::get) as usize)
                .map(port)
                .collect(),
            gate: if gated { Gate::Armed } else { Gate::Missing },
            can_erase: true,
            missing_tools: Vec::new(),
            memory: self.memory(),
            clients: laneyard_api::SourceClient::ALL.to_vec(),
        }
    }

    fn setup(&self) -> Setup {
        Setup {
            translates: self.iommu == Some(Iommu::Translating),
            redirects: self.acs == Some(true),
            route: self.gds.unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ChassisEntry {
    name: ChassisName,
    #[serde(default, deserialize_with = "laneyard_api::document::given")]
    power_budget: Option<Number<0, WATTS>>,
    #[serde(deserialize_with = "checked_devices")]
    devices: Vec<DeviceEntry>,
}

fn checked_devices<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<DeviceEntry>, D::Error> {
    struct Checked(DeviceEntry);
    impl<'de> Deserialize<'de> for Checked {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            checked(input, |entry: DeviceEntry| entry.check_memory_keys().map(|()| Self(entry)))
        }
    }
    Ok(Vec::<Checked>::deserialize(input)?.into_iter().map(|entry| entry.0).collect())
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct DeviceEntry {
    kind: Kind,
    model: Option<ModelQuery>,
    count: Option<Number<0, 1024>>,
    /// Which of its chassis's switches it is under.
    switch: Option<Number<1, 64>>,
    per_port: Option<Number<1, 16>>,
    fault: Option<Flaw>,
    size: Option<ByteSize>,
    partitioning: Option<Partitioning>,
    chunk: Option<ByteSize>,
    alignment: Option<ByteSize>,
    max_pieces: Option<Number<1, 65_536>>,
    max_sharers: Option<Number<1, 1024>>,
    sanitize: Option<bool>,
    /// Whether it can refuse a sharer's writes.
    read_only: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    fabric: Option<FabricName>,
    hosts: Vec<Located<HostEntry>>,
    chassis: Vec<Located<ChassisEntry>>,
}

/// One copy of a rack, laid out.
pub(crate) struct Layout {
    /// The PCIe fabric and, if there is memory, the CXL one.
    #[cfg_attr(not(feature = "demo"), expect(dead_code, reason = "a site names its own"))]
    pub(crate) fabrics: Vec<FabricName>,
    /// Each host's facts, and whether it runs an agent.
    pub(crate) hosts: BTreeMap<HostName, (HostFacts, bool)>,
    inventory: Inventory,
    memory: Inventory,
    flaws: BTreeMap<Port, Flaw>,
    setups: BTreeMap<HostName, Setup>,
}

impl DeviceEntry {
    fn count(&self) -> u32 {
        self.count.map_or(1, Number::get)
    }

    /// A model that the catalogue lacks is simulated all the same, under the name given.
    fn endpoint(&self) -> Endpoint {
        let is_it = |product: &&Product| {
            product.kind == self.kind
                && self.model.as_ref().is_none_or(|it| it.matches(None, product.model))
        };
        let unknown = Product::unknown(self.kind);
        let product = products().iter().find(is_it);
        let size = ByteSize(if self.kind == Kind::Gpu { 128 << 30 } else { 32 << 20 });
        let bar = Bar { size, prefetchable: true };
        let name = self.model.as_ref().map_or_else(|| "Simulated".to_owned(), ToString::to_string);
        Endpoint {
            kind: Some(self.kind),
            is_blank: true,
            model: product.is_none().then_some(name),
            size_bytes: (self.kind == Kind::Nvme).then_some(ByteSize(7_681_501_126_656)),
            ..product.unwrap_or(&unknown).endpoint(None, vec![bar])
        }
    }
}

impl Default for Rack {
    fn default() -> Self {
        document::read(include_bytes!("../default-rack.yaml")).expect("the default rack is valid")
    }
}

impl Rack {
    fn check(Fields { fabric, hosts, chassis }: Fields) -> Result<Self, String> {
        let mut names = BTreeSet::new();
        for host in &hosts {
            if !names.insert(host.value.name.as_str()) {
                return Err(
                    at(host, format!("host {} is listed twice", host.value.name)).to_string()
                );
            }
            if names.len() > HOSTS {
                return Err(
                    at(host, format!("the hosts are over the limit of {HOSTS}")).to_string()
                );
            }
        }
        let (mut names, mut devices) = (BTreeSet::new(), 0);
        for entry in &chassis {
            if !names.insert(&entry.value.name) {
                return Err(
                    at(entry, format!("chassis {} is listed twice", entry.value.name)).to_string()
                );
            }
            devices += entry.value.devices.iter().map(|it| it.count() as usize).sum::<usize>();
            if devices > DEVICES_PER_FABRIC {
                let why = format!("the devices are over the limit of {DEVICES_PER_FABRIC}");
                return Err(at(entry, why).to_string());
            }
        }
        let rack = Self {
            fabric: fabric.map_or_else(|| "pcie".parse(), Ok).map_err(|why| why.0)?,
            hosts: hosts.into_iter().map(|host| host.value).collect(),
            chassis: chassis.into_iter().map(|entry| entry.value).collect(),
        };
        rack.lay_out(1).map_err(|why| why.0)?;
        Ok(rack)
    }

    /// The first copy's hardware, fresh from the factory.
    pub fn build(&self) -> Result<Hardware, Invalid> {
        self.lay_out(1).map(Layout::build)
    }

    /// Copies after the first have `r2-`, `r3-` and so on before their names.
    pub(crate) fn lay_out(&self, copy: u32) -> Result<Layout, Invalid> {
        let prefix = if copy == 1 { String::new() } else { format!("r{copy}-") };
        let top: SwitchName = format!("{prefix}{TOP}").parse()?;
        let mut top_ports = (1..).map(|number| Port { switch: top.clone(), number });
        let (memory, flaws) = self.lay_out_memory(&prefix)?;
        let names = [Some(self.fabric.as_str()), memory.chassis.first().map(|_| memory::FABRIC)];
        if names[0] == names[1] {
            return Err(Invalid(format!("`{}` is the name of the fabric for memory", self.fabric)));
        }
        let fabrics = names.into_iter().flatten().map(|name| format!("{prefix}{name}").parse());
        let mut layout = Layout {
            fabrics: fabrics.collect::<Result<_, _>>()?,
            memory,
            hosts: BTreeMap::new(),
            inventory: Inventory { driver: "simulator".to_owned(), ..Inventory::default() },
            flaws,
            setups: BTreeMap::new(),
        };
        layout.inventory.switches.push(Switch { name: top.clone(), chassis: None });
        for (host, port) in self.hosts.iter().zip(&mut top_ports) {
            let name: HostName = format!("{prefix}{}", host.name).parse()?;
            let mut labels = host.labels.clone().unwrap_or_default();
            if copy > 1 {
                labels.insert("rack", &format!("r{copy}"))?;
            }
            let facts = host.facts(labels);
            let slots: Vec<_> = facts.ports.iter().map(|port| port.slot).collect();
            let hotplug_ports = slots.len().try_into().ok();
            let hides_slots = host.hides_slots == Some(true);
            let slots = if hides_slots { Vec::new() } else { slots };
            layout.inventory.adapters.push(Adapter {
                has_bmc: host.bmc == Some(true),
                hides_slots,
                host: name.clone(),
                port,
                hotplug_ports,
                slots,
                memory_slots: Vec::new(),
            });
            layout.setups.insert(name.clone(), host.setup());
            layout.hosts.insert(name, (facts, host.agent != Some(false)));
        }
        let is_all_memory = |it: &ChassisEntry| {
            !it.devices.is_empty() && it.devices.iter().all(|it| it.kind == Kind::Memory)
        };
        for entry in self.chassis.iter().filter(|it| !is_all_memory(it)) {
            layout.add_chassis(format!("{prefix}{}", entry.name).parse()?, entry)?;
        }
        let below = layout.inventory.switches[1..].iter().zip(top_ports);
        let links = below.map(|(switch, from)| Link {
            from,
            to: Port { switch: switch.name.clone(), number: 0 },
            lanes: Some(16),
            generation: Some(5),
        });
        layout.inventory.links = links.collect();
        layout.inventory.validate()?;
        Ok(layout)
    }
}

impl Layout {
    pub(crate) fn build(self) -> Hardware {
        let mut hardware = Hardware::new(self.inventory, self.hosts);
        hardware.cxl = Cxl::new(self.memory);
        for (port, flaw) in self.flaws {
            hardware.set_flaw(&port, flaw, true);
        }
        for (host, setup) in self.setups {
            hardware.server(&host).condition.setup = setup;
        }
        hardware
    }

    fn add_chassis(&mut self, name: ChassisName, chassis: &ChassisEntry) -> Result<(), Invalid> {
        let (mut slots, mut numbers) = (Vec::new(), 1..);
        for entry in chassis.devices.iter().filter(|entry| entry.kind != Kind::Memory) {
            let switch: SwitchName =
                format!("{name}-sw{}", entry.switch.map_or(1, Number::get)).parse()?;
            if self.inventory.switches.iter().all(|known| known.name != switch) {
                self.inventory
                    .switches
                    .push(Switch { name: switch.clone(), chassis: Some(name.clone()) });
            }
            let endpoints = vec![entry.endpoint(); entry.count() as usize];
            let per_port = entry.per_port.map_or(1, Number::get) as usize;
            for (endpoints, number) in endpoints.chunks(per_port).zip(&mut numbers) {
                let port = Port { switch: switch.clone(), number };
                let mut endpoints = endpoints.to_vec();
                // Like many real ones, this switch can read only drives' serials.
                for (index, drive) in
                    endpoints.iter_mut().enumerate().filter(|_| entry.kind == Kind::Nvme)
                {
                    drive.serial = Some(serial(&port, index, 0));
                }
                self.flaws.extend(entry.fault.map(|fault| (port.clone(), fault)));
                slots.push(Slot { number, port, endpoints });
            }
        }
        let power_budget_watts = chassis.power_budget.map(Number::get);
        self.inventory.chassis.push(Chassis { name, slots, power_budget_watts });
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Rack {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: &str = include_str!("../default-rack.yaml");

    #[test]
    fn a_rack_reads_the_same_however_it_is_saved() {
        let casual = DEFAULT
            .replace("H100", "h100")
            .replace("gpu", "GPU")
            .replace("count: 8", "count: \"8\"");
        let windows = format!("\u{feff}{}", casual.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.as_bytes(), &utf16] {
            assert_eq!(document::read(bytes), Ok(Rack::default()));
        }
    }

    #[test]
    fn a_wrong_rack_gets_its_line_and_cause() {
        for (from, to, expected) in [
            ("node-3", "node-2", "line 5: host node-2 is listed twice"),
            ("chassis-3", "chassis-1", "line 19: chassis chassis-1 is listed twice"),
            ("L40S, count", "L40S, cout", "line 21: unknown key `cout`; did you mean `count`?"),
            (
                "name: chassis-3",
                "name: c\n    power_budget:",
                "line 20: this key has no value; give one, or leave the key out",
            ),
            ("kind: fpga", "kind: fpga, size: 1G", "line 24: `size` is only for memory"),
            (
                "2TiB",
                "2TiB, chunk: 3GiB",
                "line 27: a memory device has chunks of 3 GiB, which must be a power of two within its size",
            ),
        ] {
            let error = document::read::<Rack>(DEFAULT.replace(from, to).as_bytes()).unwrap_err();
            assert_eq!(error.to_string(), expected);
        }
    }
}
