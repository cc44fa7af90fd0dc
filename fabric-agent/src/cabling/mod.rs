//! What no switch knows, and the configuration therefore says: which host is on which port, under
//! which slot numbers it sees devices, and what a device is where the switch cannot read that.

mod observation;

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::document::{Located, at, given};
use laneyard_api::limits::{TEXT_BYTES, WATTS};
use laneyard_api::{ChassisName, HostName, Kind, Number, PciId, Port, SwitchName};
use serde::Deserialize;

use crate::protocol::{Change, Holder, Place, Reading, Role};
use crate::redfish::bmc;

/// The field in a port's Slot Capabilities register has 13 bits.
const LAST_SLOT: u16 = 8191;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Host {
    pub(crate) host: HostName,
    pub(crate) port: Port,
    /// The slot number that the host sees for each place that may be filled. With none, any place
    /// may be, and the host works out where a device has landed.
    #[serde(default)]
    slots: BTreeMap<Place, u16>,
    #[serde(default)]
    pub(crate) memory_slots: BTreeMap<Place, u16>,
    pub(crate) bmc: Option<bmc::Config>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Device {
    port: Port,
    pci_id: Option<PciId>,
    kind: Option<Kind>,
    model: Option<String>,
    watts: Option<Number<0, WATTS>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Chassis {
    name: ChassisName,
    switches: Vec<SwitchName>,
    #[serde(default, deserialize_with = "given")]
    power_budget: Option<Number<0, WATTS>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cable {
    from: Port,
    to: Port,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cabling {
    pub(crate) hosts: Vec<Host>,
    devices: Vec<Device>,
    chassis: Vec<Chassis>,
    links: Vec<Cable>,
    /// Whether the site has said that this fabric must not change under a running host.
    forbids_hot_plug: bool,
}

impl Cabling {
    pub(crate) fn check(
        hosts: Vec<Located<Host>>,
        devices: Vec<Located<Device>>,
        chassis: Vec<Located<Chassis>>,
        links: Vec<Located<Cable>>,
        hot_plug: Option<bool>,
    ) -> Result<Self, String> {
        let mut seen = BTreeSet::new();
        let hosts =
            each_once(hosts, &mut seen, |Host { host, port, slots, memory_slots, .. }| {
                let mut things = vec![format!("host {host}"), format!("port {port}")];
                for (place, slot) in slots.iter().chain(memory_slots) {
                    if *slot > LAST_SLOT {
                        return Err(format!("slot number {slot} is over the limit of {LAST_SLOT}"));
                    }
                    things.push(format!("virtual port {place} of {host}"));
                    things.push(format!("slot number {slot} of {host}"));
                }
                Ok(things)
            })?;
        let devices = each_once(devices, &mut seen, |Device { port, model, .. }| match model {
            Some(model) if model.is_empty() || model.len() > TEXT_BYTES => {
                Err(format!("`model` must be 1 to {TEXT_BYTES} bytes long"))
            }
            _ => Ok(vec![format!("port {port}")]),
        })?;
        let chassis = each_once(chassis, &mut seen, |Chassis { name, switches, .. }| {
            let switches = switches.iter().map(|it| format!("switch {it}"));
            Ok(switches.chain([format!("chassis {name}")]).collect())
        })?;
        let links = each_once(links, &mut seen, |Cable { from, to }| {
            Ok(vec![format!("port {from}"), format!("port {to}")])
        })?;
        Ok(Self { hosts, devices, chassis, links, forbids_hot_plug: hot_plug == Some(false) })
    }

    fn host_at(&self, upstream: &Port) -> Option<&Host> {
        self.hosts.iter().find(|it| it.port == *upstream)
    }

    pub(crate) fn place_of(&self, upstream: &Port, slot: Option<u16>) -> Option<Place> {
        let host = self.host_at(upstream)?;
        let mut all = host.slots.iter().chain(&host.memory_slots);
        all.find(|(_, number)| Some(**number) == slot).map(|(place, _)| *place)
    }

    fn slot_of(&self, upstream: &Port, place: Option<Place>) -> Option<u16> {
        let (host, place) = self.host_at(upstream).zip(place)?;
        host.slots.get(&place).or(host.memory_slots.get(&place)).copied()
    }

    /// Gives a change the place that it is to fill, or to empty.
    pub(crate) fn place(&self, mut change: Change, reading: &Reading) -> Result<Change, String> {
        match &mut change {
            Change::Bind { upstream, place, .. } => {
                let (host, places) = self.places_of(upstream, reading)?;
                let is_open = |it: &Place| match *place {
                    Some(wanted) => *it == wanted,
                    None if host.slots.is_empty() => !host.memory_slots.contains_key(it),
                    None => host.slots.contains_key(it),
                };
                if !places.is_empty() {
                    *place = Some(empty(places.iter().copied().filter(is_open), host, reading)?);
                }
            }
            Change::Lend(loan, place) => {
                let (host, _) = self.places_of(&loan.upstream, reading)?;
                if loan.slot.is_some() {
                    *place = Some(empty(place.iter().copied(), host, reading)?);
                }
            }
            Change::Unbind { port, place, .. } => {
                if let Some(Holder::Host { place: found, .. }) = reading.holder(port) {
                    *place = *found;
                }
            }
            Change::Withdraw(loan, place) => {
                *place = reading.loans.iter().find(|it| it.0.is(loan)).and_then(|it| it.1);
            }
            Change::Sanitize(..) => {}
        }
        Ok(change)
    }

    fn places_of<'a>(
        &self,
        upstream: &Port,
        reading: &'a Reading,
    ) -> Result<(&Host, &'a [Place]), String> {
        match (self.host_at(upstream), reading.ports.get(upstream).map(|it| &it.role)) {
            (Some(host), Some(Role::Host { places })) => Ok((host, places)),
            (None, _) => Err(format!("no host is configured on port {upstream}")),
            _ => Err(format!("the switch has no host's port {upstream}")),
        }
    }
}

fn empty(
    mut places: impl Iterator<Item = Place>,
    host: &Host,
    reading: &Reading,
) -> Result<Place, String> {
    let taken = reading.taken_places(&host.port);
    (places.find(|place| !taken.contains(place)))
        .ok_or_else(|| format!("host {} has no empty virtual port for it", host.host))
}

/// Refuses, with its line, the entry that is wrong or that names something for the second time.
fn each_once<T>(
    entries: Vec<Located<T>>,
    seen: &mut BTreeSet<String>,
    names: impl Fn(&T) -> Result<Vec<String>, String>,
) -> Result<Vec<T>, String> {
    for entry in &entries {
        let names = names(&entry.value).map_err(|why| at(entry, why).to_string())?;
        if let Some(again) = names.into_iter().find(|name| !seen.insert(name.clone())) {
            return Err(at(entry, format!("{again} is used twice")).to_string());
        }
    }
    Ok(entries.into_iter().map(|entry| entry.value).collect())
}
