//! A switch's reading and the cabling, put together as the director wants them.

use std::collections::BTreeMap;

use laneyard_api::agent::{Binding, Landing, Loan};
use laneyard_api::limits::TEXT_BYTES;
use laneyard_api::{
    Adapter, Chassis, ChassisName, Endpoint, Hop, Inventory, Link, Number, Port, Slot, Switch,
    SwitchName, Telemetry,
};

use super::{Cabling, Host};
use crate::Observation;
use crate::protocol::{Holder, Reading, Role};

/// Stands for cables that neither the switches nor the configuration name. Paths through it are
/// long and of unknown width, which is the safe guess.
const HUB: &str = "unknown-links";
/// In a chassis with several switches, the second one's slots are numbered from here.
const SLOTS_PER_SWITCH: u32 = 1000;

/// A switch's words end up in terminals and pages, and the director refuses long ones.
fn tidy(text: Option<String>) -> Option<String> {
    let mut text: String = text?.trim().chars().filter(|c| !c.is_control()).collect();
    text.truncate(text.floor_char_boundary(TEXT_BYTES));
    Some(text).filter(|text| !text.is_empty())
}

impl Cabling {
    pub(crate) fn observation(
        &self,
        driver: &str,
        reading: Reading,
    ) -> Result<Observation, String> {
        let mut seen = Observation { inventory: self.inventory(&reading)?, ..Default::default() };
        driver.clone_into(&mut seen.inventory.driver);
        seen.inventory.validate().map_err(|why| format!("its inventory is wrong: {why}"))?;
        let switches = reading.switches.into_iter().map(|(name, it)| (name.to_string(), it));
        let mut telemetry: Vec<_> = switches.collect();
        for (port, found) in reading.ports {
            let Telemetry { lanes, max_lanes, errors, .. } = found.telemetry;
            // A switch knows nothing of what the far end supports.
            let hop = Hop { name: port.to_string(), lanes, ends: [max_lanes, None], errors };
            seen.hops.extend(lanes.map(|_| hop));
            telemetry.push((port.to_string(), found.telemetry));
            match found.role {
                Role::Device { holder: Holder::Host { upstream, place }, .. } => {
                    let landing = Landing { slot: self.slot_of(&upstream, place) };
                    seen.bindings.insert(port, Binding::Bound { upstream, landing });
                }
                Role::Device { holder: Holder::Unknown, .. } => {
                    seen.bindings.insert(port, Binding::Unknown);
                }
                _ => {}
            }
        }
        seen.telemetry = (telemetry.into_iter().filter(|(_, it)| *it != Telemetry::default()))
            .map(|(name, it)| (name, Telemetry { firmware: tidy(it.firmware), ..it }))
            .collect();
        seen.loans = (reading.loans.into_iter())
            .map(|(loan, place)| Loan { slot: self.slot_of(&loan.upstream, place), ..loan })
            .collect();
        seen.loans.sort();
        Ok(seen)
    }

    fn inventory(&self, reading: &Reading) -> Result<Inventory, String> {
        let mut capabilities = reading.capabilities;
        capabilities.hot_plug &= !self.forbids_hot_plug;
        let mut chassis = BTreeMap::new();
        for (port, found) in &reading.ports {
            let Role::Device { endpoints, .. } = &found.role else { continue };
            let (name, position, power_budget_watts) = self.chassis_of(&port.switch);
            let new = || Chassis { name: name.clone(), slots: Vec::new(), power_budget_watts };
            chassis.entry(name.clone()).or_insert_with(new).slots.push(Slot {
                number: port.number.saturating_add(position * SLOTS_PER_SWITCH),
                port: port.clone(),
                endpoints: endpoints.iter().map(|it| self.described(port, it.clone())).collect(),
            });
        }
        let switch = |name: &SwitchName| Switch {
            name: name.clone(),
            chassis: Some(self.chassis_of(name).0).filter(|it| chassis.contains_key(it)),
        };
        let adapters = self.hosts.iter().map(|host| adapter(host, reading));
        let mut inventory = Inventory {
            driver: String::new(),
            capabilities,
            switches: reading.switches.keys().map(switch).collect(),
            links: self.links(reading),
            adapters: adapters.collect::<Result<_, _>>()?,
            chassis: chassis.into_values().collect(),
        };
        join_up(&mut inventory);
        Ok(inventory)
    }

    /// Its name, the switch's position in it, and its budget. By default a switch is a chassis.
    fn chassis_of(&self, switch: &SwitchName) -> (ChassisName, u32, Option<u32>) {
        let listed = self.chassis.iter().find_map(|chassis| {
            let (position, _) = (0..).zip(&chassis.switches).find(|(_, it)| *it == switch)?;
            Some((chassis.name.clone(), position, chassis.power_budget.map(Number::get)))
        });
        listed.unwrap_or_else(|| (crate::name(switch.as_str()), 0, None))
    }

    pub(crate) fn described(&self, port: &Port, mut endpoint: Endpoint) -> Endpoint {
        (endpoint.serial, endpoint.model) = (tidy(endpoint.serial), tidy(endpoint.model));
        let Some(told) = self.devices.iter().find(|it| it.port == *port) else { return endpoint };
        Endpoint {
            pci_id: told.pci_id.unwrap_or(endpoint.pci_id),
            kind: told.kind.or(endpoint.kind),
            model: told.model.clone().or(endpoint.model),
            power_watts: told.watts.map(Number::get).or(endpoint.power_watts),
            ..endpoint
        }
    }

    fn links(&self, reading: &Reading) -> Vec<Link> {
        let read = reading.ports.iter().filter_map(|(port, found)| match &found.role {
            Role::Fabric { peer } => Some((port, peer.as_ref()?)),
            _ => None,
        });
        let mut links: Vec<Link> = Vec::new();
        for (from, to) in self.links.iter().map(|it| (&it.from, &it.to)).chain(read) {
            let is_used = |port| links.iter().any(|it| [&it.from, &it.to].contains(&port));
            if !is_used(from) && !is_used(to) {
                let end = reading.ports.get(from).map(|it| &it.telemetry);
                let (lanes, generation) = end.map_or((None, None), |it| (it.lanes, it.generation));
                links.push(Link { from: from.clone(), to: to.clone(), lanes, generation });
            }
        }
        links
    }
}

fn adapter(host: &Host, reading: &Reading) -> Result<Adapter, String> {
    let Host { host: name, port, slots, memory_slots, bmc } = host;
    let places = match reading.ports.get(port).map(|it| &it.role) {
        Some(Role::Host { places }) => &places[..],
        Some(_) => return Err(format!("{name} is configured on {port}, which is no host's port")),
        // Some switches do not list it while its host is off.
        None => &[],
    };
    if reading.ports.contains_key(port) && places.is_empty() && !slots.is_empty() {
        return Err(format!("this fabric chooses where devices land, so {name} takes no `slots`"));
    }
    let listed = || slots.keys().chain(memory_slots.keys());
    if let Some(place) = listed().find(|it| !places.is_empty() && !places.contains(it)) {
        return Err(format!("port {port} of {name} has no virtual port {place}"));
    }
    let open = if slots.is_empty() {
        places.len().saturating_sub(memory_slots.len())
    } else {
        slots.len()
    };
    let binds = reading.ports.values().any(|it| match &it.role {
        Role::Device { endpoints, .. } => endpoints.iter().any(|it| it.memory.is_none()),
        _ => false,
    });
    Ok(Adapter {
        host: name.clone(),
        port: port.clone(),
        hotplug_ports: match places {
            _ if !reading.ports.contains_key(port) => Some(0),
            [] => None,
            _ => u32::try_from(open).ok(),
        },
        slots: slots.values().copied().collect(),
        memory_slots: memory_slots.values().copied().collect(),
        has_bmc: bmc.is_some(),
        hides_slots: slots.is_empty() && binds,
    })
}

/// One fabric's switches are joined somehow, whether or not anyone says how.
fn join_up(inventory: &mut Inventory) {
    let Some(first) = inventory.switches.first().map(|it| it.name.clone()) else { return };
    if inventory.switch_out_of_reach().is_none() {
        return;
    }
    let hub: SwitchName = crate::name(HUB);
    inventory.switches.push(Switch { name: hub.clone(), chassis: None });
    let mut next = Some(first);
    for number in 0.. {
        let Some(switch) = next else { break };
        let (from, to) = (Port { switch: hub.clone(), number }, Port { switch, number: u32::MAX });
        inventory.links.push(Link { from, to, lanes: None, generation: None });
        next = inventory.switch_out_of_reach().cloned();
    }
}
