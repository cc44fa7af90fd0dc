//! Whether devices fit a host and their chassis: its cap, its hot-plug ports with their windows and
//! bus numbers, and the power budget. What is leaving still takes up room.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::agent::Binding;
use laneyard_api::limits::DEVICES_PER_HOST;
use laneyard_api::{Adapter, Address, DeviceId, FabricName, HostName, HotplugPort, Kind, Port};
use laneyard_topology::Needs;

use super::basket::group_by;
use super::pool::View;
use super::refusal::Obstruction;
use crate::model::Model;
use crate::model::records::Device;

/// Whether a host can have `wanted` beside all that it has.
pub(super) fn check_room(
    model: &Model,
    host: &HostName,
    wanted: &[&Device],
    view: View,
) -> Result<(), Obstruction> {
    let present = model.load_of(host).filter(|_| view == View::Now);
    let all: BTreeMap<_, _> = present.chain(wanted.iter().copied()).map(|it| (it.id, it)).collect();
    let within = |needed: usize, limit: u32, what: &'static str| match limit as usize {
        limit if needed > limit => {
            Err(Obstruction::HostLimit { host: host.clone(), needed, limit, what })
        }
        _ => Ok(()),
    };
    let cap = model.hosts.get(host).and_then(|host| host.facts.as_ref()?.max_devices);
    within(
        all.len(),
        cap.unwrap_or(DEVICES_PER_HOST).min(DEVICES_PER_HOST),
        super::refusal::POOLED_DEVICE,
    )?;

    for (fabric, adapter) in model.adapters(host) {
        let ours: Vec<_> = all.values().copied().filter(|it| it.place.fabric == *fabric).collect();
        let seating = Seating::new(model, fabric, adapter, view);
        let ports = ours.iter().map(|it| &it.place.port).chain(seating.seated.keys().copied());
        let known = u32::try_from(seating.ports.len()).ok().filter(|count| *count > 0);
        if let Some(limit) = adapter.hotplug_ports.into_iter().chain(known).min() {
            within(ports.collect::<BTreeSet<_>>().len(), limit, "hot-plug port")?;
        }
        seating.seat(ours)?;
    }
    Ok(())
}

/// The hot-plug port to bind a device under, where the fabric can be told.
pub(crate) fn slot_for(model: &Model, host: &HostName, device: &Device) -> Option<u16> {
    let (fabric, port) = (&device.place.fabric, &device.place.port);
    let adapter = model.adapter(host, fabric).filter(|adapter| !adapter.slots.is_empty())?;
    let seating = Seating::new(model, fabric, adapter, View::Now);
    let coming = model.load_of(host).filter(|it| it.place.fabric == *fabric);
    let coming: BTreeMap<_, _> = coming.map(|it| (it.id, it)).collect();
    seating.seated.get(port).copied().flatten().or_else(|| {
        // If the host has changed since the plan, any free port will do: the host will judge it.
        let chosen =
            seating.seat(coming.into_values().collect()).ok().and_then(|it| it.get(port).copied());
        chosen.or_else(|| Some(seating.free().last()?.slot))
    })
}

/// The address of the hot-plug port that each of these devices is under, or would get.
pub(crate) fn landings(
    model: &Model,
    host: &HostName,
    devices: &[&Device],
) -> BTreeMap<DeviceId, Address> {
    let mut found = BTreeMap::new();
    for (fabric, devices) in group_by(devices.iter().copied(), |device| &device.place.fabric) {
        let Some(adapter) = model.adapter(host, fabric) else { continue };
        let seating = Seating::new(model, fabric, adapter, View::Now);
        let seats = seating.seat(devices.clone()).unwrap_or_default();
        found.extend(devices.into_iter().filter_map(|Device { id, place, .. }| {
            let slot = seating.seated.get(&place.port).copied().flatten();
            let slot = slot.or(seats.get(&place.port).copied())?;
            Some((*id, seating.ports.iter().find(|it| it.slot == slot)?.address.parse().ok()?))
        }));
    }
    found
}

/// The ports of a host that a fabric may fill, as far as they are known.
pub(crate) fn usable_ports(model: &Model, adapter: &Adapter) -> Vec<HotplugPort> {
    // Firmware sizes the windows afresh for whatever it finds at boot.
    let host = model.hosts.get(&adapter.host).filter(|host| !host.changes_only_while_off());
    let all = host.and_then(|host| host.facts.as_ref()).map_or(&[][..], |facts| &facts.ports);
    let described = |slot: &u16| {
        let found = all.iter().find(|port| port.slot == *slot).cloned();
        found.unwrap_or(HotplugPort { slot: *slot, ..HotplugPort::default() })
    };
    let has_gate = all.iter().any(|port| port.gated);
    match &adapter.slots[..] {
        [] if adapter.hotplug_ports == Some(0) => Vec::new(),
        [] => all.iter().filter(|port| port.gated || !has_gate).cloned().collect(),
        slots => slots.iter().map(described).collect(),
    }
}

/// One host's ports on one fabric, and what is under them already.
struct Seating<'a> {
    host: &'a HostName,
    /// The smallest first.
    ports: Vec<HotplugPort>,
    seated: BTreeMap<&'a Port, Option<u16>>,
    /// The slots that the host has orders about. It would apply them to a newcomer there, even if
    /// the switch has since put their own device elsewhere.
    watched: Vec<u16>,
}

struct Party<'a> {
    devices: Vec<&'a Device>,
    needs: Needs,
}

impl<'a> Seating<'a> {
    fn new(model: &'a Model, fabric: &FabricName, adapter: &'a Adapter, view: View) -> Self {
        let (host, mut seated, mut watched) = (&adapter.host, BTreeMap::new(), Vec::new());
        if view == View::Now {
            let claims = model.load_of(host).filter_map(|device| model.claim(device.id));
            let claims = claims.filter(|claim| claim.host == *host && claim.fabric == *fabric);
            for claim in claims {
                seated.extend(claim.slot.map(|slot| (&claim.port, Some(slot))));
                watched.extend(claim.order.and_then(|order| order.slot));
            }
            for (port, binding) in model.fabric_report(fabric).iter().flat_map(|it| &it.bindings) {
                if let Binding::Bound { upstream, landing } = binding
                    && *upstream == adapter.port
                {
                    seated.insert(port, landing.slot);
                }
            }
        }
        let mut ports = usable_ports(model, adapter);
        ports.sort_by_key(|port| {
            (port.prefetchable_window_bytes, port.window_bytes, port.bus_numbers)
        });
        Self { host, ports, seated, watched }
    }

    fn free(&self) -> Vec<&HotplugPort> {
        let taken: BTreeSet<_> = self.seated.values().flatten().chain(&self.watched).collect();
        self.ports.iter().filter(|port| !taken.contains(&port.slot)).collect()
    }

    /// Gives a port to each unit that has none: all of them, or it fails.
    fn seat<'b>(&self, devices: Vec<&'b Device>) -> Result<BTreeMap<&'b Port, u16>, Obstruction> {
        let free = self.free();
        let mut units = group_by(devices, |device| &device.place.port);
        units.retain(|port, _| !self.seated.contains_key(port));
        let party = |devices: Vec<&'b Device>| {
            let bars: Vec<_> = devices.iter().map(|device| &device.bars[..]).collect();
            Party { needs: Needs::of(&bars), devices }
        };
        let mut parties: Vec<_> = units.into_values().map(party).collect();
        parties.sort_by(|a, b| Reverse(&a.needs).cmp(&Reverse(&b.needs)));

        let mut places = vec![None; free.len()];
        for (at, party) in parties.iter().enumerate() {
            if find_place(at, &parties, &free, &mut places, &mut BTreeSet::new()) {
                continue;
            }
            // With no port left at all, it is the count that is wrong, and that is checked apart.
            let left = free.iter().zip(&places).filter(|(_, taken)| taken.is_none());
            if let Some((slot, misfit)) = left
                .filter_map(|(port, _)| Some((port.slot, party.needs.misfit(port)?)))
                .next_back()
            {
                let fitting = free.iter().filter(|port| party.needs.misfit(port).is_none()).count();
                let (host, device) = (self.host.clone(), party.devices[0].id);
                return Err(Obstruction::Port { host, device, slot, misfit, fitting });
            }
        }
        let taken = places
            .iter()
            .zip(free)
            .filter_map(|(party, port)| Some((&parties[(*party)?], port.slot)));
        Ok(taken.map(|(party, slot)| (&party.devices[0].place.port, slot)).collect())
    }
}

/// Finds a party the smallest port that will do, moving others along if it must.
fn find_place(
    at: usize,
    parties: &[Party],
    ports: &[&HotplugPort],
    places: &mut [Option<usize>],
    tried: &mut BTreeSet<usize>,
) -> bool {
    let Party { devices, needs } = &parties[at];
    let fits = |port: &usize| needs.misfit(ports[*port]).is_none();
    let mut empty = (0..ports.len()).filter(|port| places[*port].is_none()).filter(fits);
    // A GPU that has never been on a host most likely needs all that it can get.
    let is_unknown = devices.iter().any(|it| it.id.kind == Kind::Gpu && it.bars.is_empty());
    let empty = if is_unknown { empty.next_back() } else { empty.next() };
    let place = empty.or_else(|| {
        (0..ports.len()).filter(fits).find(|port| {
            let sitter = places[*port].filter(|_| tried.insert(*port));
            sitter.is_some_and(|sitter| find_place(sitter, parties, ports, places, tried))
        })
    });
    place.map(|port| places[port] = Some(at)).is_some()
}

/// Whether each chassis can power `wanted` beside what it has lent, or is about to. A device whose
/// rating is unknown counts for nothing.
pub(super) fn check_power(
    model: &Model,
    wanted: &[&Device],
    is_taken: impl Fn(DeviceId) -> bool,
    view: View,
) -> Result<(), Obstruction> {
    let is_lent = |device: &Device| view == View::Now && is_drawing(model, device);
    let added = wanted.iter().filter(|it| it.power_watts.is_some() && !is_lent(it));
    for ((fabric, name), added) in group_by(added, |it| (&it.place.fabric, &it.place.chassis)) {
        let mut all = model.fabrics[fabric].inventory.iter().flat_map(|it| &it.chassis);
        let Some(budget) = all.find(|it| it.name == *name).and_then(|it| it.power_budget_watts)
        else {
            continue;
        };
        let counts = |it: &&Device| {
            is_lent(it) || is_taken(it.id) || added.iter().any(|new| new.id == it.id)
        };
        let devices =
            model.devices_in(fabric).filter(|it| it.place.chassis == *name).filter(counts);
        let needed = devices.filter_map(|device| device.power_watts).fold(0, u32::saturating_add);
        if needed > budget {
            return Err(Obstruction::Power {
                chassis: name.clone(),
                device: added[0].id,
                needed,
                budget,
            });
        }
    }
    Ok(())
}

pub(crate) fn is_drawing(model: &Model, device: &Device) -> bool {
    device.present && (model.allocation(device.id).is_some() || model.binding(device).is_some())
}
