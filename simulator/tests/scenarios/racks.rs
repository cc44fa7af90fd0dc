//! Small racks, and short ways to speak of them.

use std::str::FromStr;

use laneyard_api::{
    Adapter, Bar, ByteSize, Chassis, Endpoint, Gate, HostFacts, HotplugPort, Inventory, Labels,
    Link, Port, Problem, Slot, Span, Switch, list,
};
use laneyard_core::agent::host::{Action, Exposure, Step};
use laneyard_simulator::hardware::{Flaw, Hardware};
use laneyard_simulator::site::Pending;
use laneyard_simulator::{Rack, Site};
use laneyard_topology::products;

pub(crate) const GIB: u64 = 1 << 30;
pub(crate) const ONE_GPU: &str = "hosts: h1, devices: [{kind: gpu}]";
pub(crate) const ONE_DRIVE: &str = "hosts: h1, devices: [{kind: nvme}]";

pub(crate) fn is_step(pending: &Pending, wanted: Step) -> bool {
    matches!(pending, Pending::Work { action: Action::Do(_, step), .. } if *step == wanted)
}

pub(crate) fn gpus(hosts: &str, count: u32) -> String {
    format!("hosts: {hosts}, devices: [{{kind: gpu, count: {count}}}]")
}

pub(crate) fn name<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub(crate) fn port(text: &str) -> Port {
    text.parse().unwrap()
}

pub(crate) fn upstream(host: usize) -> Port {
    port(&format!("top/{}", host + 1))
}

/// Each text is a chassis with one switch, and each word a slot: `H100`, or `PM174X+PM174X` for
/// two devices behind one port. Slots are numbered through the whole rack. Hosts are `h1`, `h2`...
pub(crate) fn layout(hosts: usize, chassis: &[&str]) -> Inventory {
    let mut rack = Inventory::default();
    rack.switches.push(Switch { name: "top".parse().unwrap(), chassis: None });
    for host in 0..hosts {
        let name = format!("h{}", host + 1).parse().unwrap();
        rack.adapters.push(Adapter {
            has_bmc: false,
            hides_slots: false,
            host: name,
            port: upstream(host),
            hotplug_ports: Some(10),
            slots: (1..=10).collect(),
            memory_slots: Vec::new(),
        });
    }
    let mut numbers = 1..;
    for (slots, name) in chassis.iter().zip('a'..) {
        let endpoint = |model: &str| {
            let product = products().iter().find(|it| it.model.starts_with(model)).unwrap();
            let bars = vec![Bar { size: ByteSize(GIB), prefetchable: true }];
            Endpoint { is_blank: true, ..product.endpoint(None, bars) }
        };
        let slots = slots.split(' ').zip(&mut numbers).map(|(models, number)| Slot {
            number,
            port: port(&format!("{name}/{number}")),
            endpoints: models.split('+').map(endpoint).collect(),
        });
        let (from, to) = (port(&format!("top/{}", u32::from(name))), port(&format!("{name}/0")));
        let chassis = Chassis {
            name: name.to_string().parse().unwrap(),
            slots: slots.collect(),
            power_budget_watts: None,
        };
        rack.switches.push(Switch { name: to.switch.clone(), chassis: Some(chassis.name.clone()) });
        rack.links.push(Link { from, to, lanes: None, generation: None });
        rack.chassis.push(chassis);
    }
    rack
}

/// Every host is gated, and has room for anything.
pub(crate) fn build(layout: Inventory) -> Hardware {
    let host = |(number, adapter): (usize, &Adapter)| {
        let mut labels = Labels::default();
        labels.insert("side", if number % 2 == 0 { "left" } else { "right" }).unwrap();
        let port = |slot: &u16| HotplugPort {
            slot: *slot,
            bus_numbers: Some(255),
            prefetchable_window_bytes: Some(ByteSize(1024 * GIB)),
            gated: true,
            ..HotplugPort::default()
        };
        let ports = adapter.slots.iter().map(port).collect();
        let facts = HostFacts {
            labels,
            kernel: None,
            hot_plug: true,
            max_devices: None,
            ports,
            gate: Gate::Armed,
            can_erase: true,
            missing_tools: vec![],
            memory: Default::default(),
            clients: laneyard_api::SourceClient::ALL.to_vec(),
        };
        (adapter.host.clone(), (facts, true))
    };
    let hosts = layout.adapters.iter().enumerate().map(host).collect();
    Hardware::new(layout, hosts)
}

pub(crate) fn rack(hosts: usize, chassis: &[&str]) -> Hardware {
    build(layout(hosts, chassis))
}

pub(crate) fn facts<'a>(hardware: &'a mut Hardware, host: &str) -> &'a mut HostFacts {
    &mut hardware.server(&name(host)).facts
}

pub(crate) trait Story {
    fn flaw(&mut self, at: &str, flaw: Flaw, has_it: bool);
    fn job(&mut self, at: &str, is_running: bool);
    /// "STATE" or "STATE: REASON".
    fn standing(&self, device: &str) -> String;
    /// What the first claim that is waiting waits for.
    fn waiting(&self, composition: &str) -> String;
    /// The history's messages of one kind.
    fn told(&self, kind: &str) -> Vec<&str>;
    fn has_data(&self, at: &str) -> bool;
    /// A job writes to it, and ends.
    fn touch(&mut self, at: &str);
    /// What a host's kernel has mounted.
    fn mounted(&self, host: &str) -> String;
    fn mount_waits_for(&self, composition: &str) -> String;
    fn reboot_without_ledger(&mut self, agent: usize);
}

impl Story for Site {
    fn flaw(&mut self, at: &str, flaw: Flaw, has_it: bool) {
        self.set_flaw(&port(at), flaw, has_it);
    }

    #[track_caller]
    fn job(&mut self, at: &str, is_running: bool) {
        assert!(self.set_job(&port(at), 0, is_running), "{at} is not open to a job");
    }

    fn standing(&self, device: &str) -> String {
        let device = self.device(device);
        format!(
            "{}{}",
            device.state,
            device.reason.map(|why| format!(": {why}")).unwrap_or_default()
        )
    }

    fn waiting(&self, composition: &str) -> String {
        self.get(composition)
            .unwrap()
            .claims
            .into_iter()
            .find_map(|it| it.waiting_for)
            .unwrap_or_default()
    }

    fn told(&self, kind: &str) -> Vec<&str> {
        self.history
            .iter()
            .filter(|(of, _)| of == kind)
            .map(|(_, message)| message.as_str())
            .collect()
    }

    fn has_data(&self, at: &str) -> bool {
        self.hardware.cards[&port(at)].units[0].data.is_some()
    }

    #[track_caller]
    fn touch(&mut self, at: &str) {
        self.job(at, true);
        self.job(at, false);
    }

    fn mounted(&self, host: &str) -> String {
        laneyard_api::list(self.hardware.servers[&name(host)].condition.mounts.keys())
    }

    fn mount_waits_for(&self, composition: &str) -> String {
        self.get(composition).unwrap().mounts.remove(0).waiting_for.unwrap_or_default()
    }

    fn reboot_without_ledger(&mut self, agent: usize) {
        self.hosts[agent].ledger = Default::default();
        self.set_power(agent, true);
    }
}

#[track_caller]
pub(crate) fn says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "`{text}` does not say `{expected}`");
}

/// Hosts `h1` to `h3`, two GPUs, and some memory. `first` is more keys for `h1`.
pub(crate) fn memory_rack(first: &str, memory: &str) -> Hardware {
    let rack = format!(
        "{{hosts: [{{name: h1, {first}}}, {{name: h2}}, {{name: h3}}],
          chassis: [{{name: a, devices: [{{kind: gpu, count: 2}}]}}, {{name: m, devices: [{memory}]}}]}}"
    );
    laneyard_api::document::read::<Rack>(rack.as_bytes()).unwrap().build().unwrap()
}

/// With one device, whose keys are `device`.
pub(crate) fn memory_site(first: &str, device: &str) -> Site {
    Site::new(memory_rack(first, &format!("{{kind: memory, {device}}}")))
}

pub(crate) fn memory(hosts: &str, entry: &str) -> String {
    format!("hosts: {hosts}, memory: [{{{entry}}}]")
}

pub(crate) trait MemoryStory {
    /// "DEVICE SIZE at OFFSET" for each claim.
    fn chunks(&self, composition: &str) -> String;
    /// Of all devices together.
    fn free(&self) -> String;
    /// A job pins or maps whatever hosts have of a device, and writes to it.
    fn hold(&mut self, device: &str, is_running: bool);
    /// How each of a host's ranges can be reached.
    fn exposures(&self, host: &str) -> Vec<Exposure>;
    fn has_marks(&self) -> bool;
    fn refusal(&mut self, composition: &str, spec: &str) -> Problem;
}

impl MemoryStory for Site {
    fn chunks(&self, composition: &str) -> String {
        list(self.get(composition).unwrap().claims.iter().filter_map(|it| {
            let span = Span { offset: it.offset_bytes?.0, size: it.size_bytes?.0 };
            Some(format!("{} {span}", it.device))
        }))
    }

    fn free(&self) -> String {
        ByteSize(self.devices().iter().filter_map(|it| Some(it.free_bytes?.0)).sum()).to_string()
    }

    #[track_caller]
    fn hold(&mut self, device: &str, is_running: bool) {
        assert!(self.set_memory_job(&self.device(device).port, is_running), "no host maps it");
    }

    fn exposures(&self, host: &str) -> Vec<Exposure> {
        self.hardware.servers[&name(host)].condition.ranges.iter().map(|it| it.exposure).collect()
    }

    fn has_marks(&self) -> bool {
        self.hardware.cxl.modules.values().any(|module| !module.marks.is_empty())
    }

    #[track_caller]
    fn refusal(&mut self, composition: &str, spec: &str) -> Problem {
        self.put(composition, spec).unwrap_err()
    }
}
