//! A switch that checks nothing and takes its time, and kernels that take whatever it binds.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::agent::{
    Attachment, Binding, HostEntry, HostItem, HostOutcome, HostWant, Landing,
};
use laneyard_api::{Adapter, Chassis, Inventory, Link, Port, Slot, Switch};
use laneyard_core::agent::fabric::{Command, Observation};
use laneyard_topology::products;

pub(crate) fn port(text: &str) -> Port {
    text.parse().unwrap()
}

pub(crate) fn upstream(host: usize) -> Port {
    port(&format!("top/{}", host + 1))
}

/// Each text is a chassis with one switch, and each word a slot: `H100`, or `PM174X+PM174X` for
/// two devices behind one port. Slots are numbered through the whole rack. Hosts are `h1`, `h2`...
pub(crate) fn rack(hosts: usize, chassis: &[&str]) -> Inventory {
    let mut rack = Inventory::default();
    rack.switches.push(Switch { name: "top".parse().unwrap(), chassis: None });
    for host in 0..hosts {
        let name = format!("h{}", host + 1).parse().unwrap();
        rack.adapters.push(Adapter { host: name, port: upstream(host), hotplug_ports: Some(10) });
    }
    let mut numbers = 1..;
    for (slots, name) in chassis.iter().zip('a'..) {
        let endpoint = |model: &str| {
            products().iter().find(|it| it.model.starts_with(model)).unwrap().endpoint(None, vec![])
        };
        let slots = slots.split(' ').zip(&mut numbers).map(|(models, number)| Slot {
            number,
            port: port(&format!("{name}/{number}")),
            endpoints: models.split('+').map(endpoint).collect(),
        });
        let (from, to) = (port(&format!("top/{}", u32::from(name))), port(&format!("{name}/0")));
        let chassis = Chassis { name: name.to_string().parse().unwrap(), slots: slots.collect() };
        rack.switches.push(Switch { name: to.switch.clone(), chassis: Some(chassis.name.clone()) });
        rack.links.push(Link { from, to, lanes: None });
        rack.chassis.push(chassis);
    }
    rack
}

#[derive(Default)]
pub(crate) struct Hardware {
    pub(crate) inventory: Inventory,
    /// The upstream port that each port is bound to.
    pub(crate) bound: BTreeMap<Port, Port>,
    /// Bound ports whose devices the host's kernel has.
    pub(crate) in_kernel: BTreeSet<Port>,
    pub(crate) in_use: BTreeSet<Port>,
    /// Commands that the switch has taken but not carried out.
    pub(crate) pending: Vec<(Port, Command)>,
    /// Ports whose devices never come up, and serials that only a host can read.
    pub(crate) broken: BTreeSet<Port>,
    pub(crate) serials: BTreeMap<Port, String>,
    pub(crate) commands: usize,
}

impl Hardware {
    pub(crate) fn observe(&self) -> Observation {
        let binding = |(port, upstream): (&Port, &Port)| {
            let landing = Landing { slot: port.number.try_into().ok() };
            (port.clone(), Binding::Bound { upstream: upstream.clone(), landing })
        };
        Observation {
            inventory: self.inventory.clone(),
            bindings: self.bound.iter().map(binding).collect(),
        }
    }

    pub(crate) fn carry_out(&mut self, port: &Port, command: Command) {
        self.commands += 1;
        assert!(!self.in_use.contains(port), "`{command}` pulled {port} from under its user");
        if let Command::Bind { upstream } = command {
            self.bound.insert(port.clone(), upstream);
            self.in_kernel.insert(port.clone());
        } else {
            self.bound.remove(port);
            self.in_kernel.remove(port);
        }
    }

    pub(crate) fn converge(&mut self, host: usize, entry: &HostEntry) -> HostOutcome {
        let HostItem::Device(item) = &entry.item;
        let is_here = |(port, to): &(&Port, &Port)| {
            **to == upstream(host) && item.slot.map(u32::from) == Some(port.number)
        };
        let port = self.bound.iter().find(is_here).map(|(port, _)| port.clone());
        match (entry.want, port) {
            (HostWant::Use, None) => HostOutcome::Waiting("the kernel".into()),
            (HostWant::Use, Some(port)) if self.broken.contains(&port) => {
                HostOutcome::Failed("no room".into())
            }
            (HostWant::Use, Some(port)) => {
                let (serial, in_use) =
                    (self.serials.get(&port).cloned(), self.in_use.contains(&port));
                self.in_kernel.insert(port);
                match serial.clone().filter(|_| item.serial.is_some() && item.serial != serial) {
                    Some(serial) => HostOutcome::Stranger { serial },
                    None => {
                        HostOutcome::Ready(Attachment { serial, in_use, ..Attachment::default() })
                    }
                }
            }
            (HostWant::Release, Some(port)) if self.in_use.contains(&port) => {
                HostOutcome::Busy("a job".into())
            }
            (HostWant::Release, port) => {
                self.in_kernel.retain(|other| Some(other) != port.as_ref());
                HostOutcome::Released
            }
        }
    }
}
