//! Which physical device is which. An id follows a serial number; where there is none, a slot.

use std::collections::BTreeSet;

use laneyard_api::agent::Attachment;
use laneyard_api::{
    Bar, Code, DeviceId, Endpoint, FabricName, Fingerprint, Inventory, Kind, Problem, Slot,
};
use laneyard_topology::identify;

use super::{cleaning, health, hosts, memory, withholding};
use crate::model::records::{Claim, Device, Fabric, Place};
use crate::model::{Model, Subject, Transaction};

pub(super) fn merge(
    tx: &mut Transaction,
    name: &FabricName,
    mut inventory: Inventory,
) -> Result<(), Problem> {
    let invalid = |why| Code::InvalidRequest.because(format!("the inventory is wrong: {why}"));
    inventory.validate().map_err(invalid)?;
    inventory.keep_to_capabilities();
    let fabric = tx.fabric(name)?;
    let digest = serde_json::to_vec(&inventory).ok().map(Fingerprint::of);
    if digest.is_some() && fabric.digest == digest {
        return Ok(());
    }
    let fabric = fabric.clone();

    // Those that stayed go first, so that the rest can be told from them.
    let mut seen = BTreeSet::new();
    let mut arrivals = Vec::new();
    for (place, endpoint) in places(name, &inventory) {
        match same_in_place(tx, &place, endpoint).cloned() {
            Some(device) => {
                seen.insert(device.id);
                tx.put(refreshed(device.clone(), place, endpoint));
                memory::health::review(tx, device.id, Some(&device), endpoint.is_blank);
            }
            None => arrivals.push((place, endpoint)),
        }
    }
    let gone = |device: &&Device| device.present && !seen.contains(&device.id);
    for device in tx.devices_in(name).filter(gone).cloned().collect::<Vec<_>>() {
        mark_gone(tx, device);
    }
    for (place, endpoint) in arrivals {
        match same_elsewhere(tx, endpoint).cloned() {
            Some(device) => {
                announce(tx, refreshed(device.clone(), place, endpoint));
                memory::health::review(tx, device.id, Some(&device), endpoint.is_blank);
            }
            None => welcome(tx, newcomer(tx, place, endpoint), endpoint.is_blank),
        }
    }
    let adapters = fabric.inventory.iter().chain([&inventory]).flat_map(|it| &it.adapters);
    let cabled: BTreeSet<_> = adapters.map(|adapter| adapter.host.clone()).collect();
    cabled.iter().for_each(|host| hosts::learn_of(tx, host));
    let slots = inventory.chassis.iter_mut().flat_map(|chassis| &mut chassis.slots);
    slots.filter(|slot| !hides_serials(slot)).for_each(|slot| slot.endpoints = Vec::new());
    tx.put(Fabric { inventory: Some(inventory), digest, ..fabric });
    cabled.iter().for_each(|host| hosts::notice_cabling(tx, host));
    Ok(())
}

/// Whether it holds something that the switch can tell only by its place.
fn hides_serials(slot: &Slot) -> bool {
    !slot.endpoints.is_empty() && slot.endpoints.iter().all(|it| it.serial.is_none())
}

fn places<'a>(
    fabric: &'a FabricName,
    inventory: &'a Inventory,
) -> impl Iterator<Item = (Place, &'a Endpoint)> {
    inventory.slots().flat_map(move |(chassis, slot)| {
        slot.endpoints.iter().enumerate().map(move |(position, endpoint)| {
            let alike = |other: &&Endpoint| other.pci_id == endpoint.pci_id;
            let place = Place {
                fabric: fabric.clone(),
                chassis: chassis.clone(),
                slot: slot.number,
                port: slot.port.clone(),
                index: slot.endpoints[..position].iter().filter(alike).count(),
            };
            (place, endpoint)
        })
    })
}

fn same_in_place<'a>(model: &'a Model, place: &Place, endpoint: &Endpoint) -> Option<&'a Device> {
    let kind = identify(endpoint).kind;
    (model.devices_at(&place.fabric_port()))
        .filter(|it| it.place.index == place.index && it.pci_id == endpoint.pci_id)
        .filter(|it| it.id.kind == kind)
        .filter(|it| {
            it.serial.is_none() || endpoint.serial.is_none() || it.serial == endpoint.serial
        })
        .max_by_key(|it| (it.present, it.id))
}

/// A device that is still allocated keeps its old place, because its claim is on that port.
fn same_elsewhere<'a>(model: &'a Model, endpoint: &Endpoint) -> Option<&'a Device> {
    let kind = identify(endpoint).kind;
    model.devices_known_as(endpoint.serial.as_ref()?).find(|it| {
        let loose = !it.present
            && model.allocation(it.id).is_none()
            && model.banks_from(it.id).next().is_none();
        loose && it.pci_id == endpoint.pci_id && it.id.kind == kind
    })
}

fn refreshed(device: Device, place: Place, endpoint: &Endpoint) -> Device {
    let identity = identify(endpoint);
    Device {
        place,
        present: true,
        vendor: identity.vendor.map(Into::into),
        model: identity.model.into(),
        power_watts: identity.power_watts,
        serial: endpoint.serial.clone().or(device.serial),
        size_bytes: endpoint.size_bytes.or(device.size_bytes),
        memory: endpoint
            .memory
            .clone()
            .filter(|_| device.id.kind == Kind::Memory)
            .or(device.memory),
        bars: if endpoint.bars.is_empty() { device.bars } else { endpoint.bars.clone().into() },
        ..device
    }
}

fn newcomer(model: &Model, place: Place, endpoint: &Endpoint) -> Device {
    let twin = endpoint.serial.as_ref().and_then(|serial| model.devices_known_as(serial).next());
    let before = (model.devices_at(&place.fabric_port()))
        .filter(|other| !other.present)
        .max_by_key(|other| other.id);
    let quarantine = (twin.map(|twin| format!("it has the same serial as {}", twin.id)))
        .or_else(|| before.map(|before| format!("it has taken the slot of {}", before.id)));
    let blank = Device {
        id: next_id(model, identify(endpoint).kind),
        place: place.clone(),
        present: true,
        pci_id: endpoint.pci_id,
        vendor: None,
        model: Default::default(),
        serial: None,
        uuid: None,
        size_bytes: None,
        bars: Default::default(),
        power_watts: None,
        quarantine,
        failed_on: None,
        maintenance: None,
        dirt: None,
        volume: None,
        memory: None,
        poisoned: Vec::new(),
    };
    refreshed(blank, place, endpoint)
}

fn next_id(model: &Model, kind: Kind) -> DeviceId {
    let last = model.devices.get_prev(&DeviceId { kind, number: u32::MAX });
    let last = last.map(|(id, _)| id).filter(|id| id.kind == kind);
    DeviceId { kind, number: last.map_or(1, |id| id.number + 1) }
}

fn announce(tx: &mut Transaction, device: Device) {
    let (id, Place { chassis, slot, .. }) = (device.id, &device.place);
    let found = format!("found {id} ({}) in slot {slot} of {chassis}", device.model);
    tx.put(device);
    tx.event("device.found", Subject::Device(id), found);
}

/// Announces a device that has never been seen before.
fn welcome(tx: &mut Transaction, mut device: Device, is_blank: bool) {
    let (id, suspicion) = (device.id, device.quarantine.take());
    announce(tx, device);
    if let Some(why) = suspicion {
        withholding::quarantine(tx, id, why);
    }
    memory::health::review(tx, id, None, is_blank);
    if id.kind == Kind::Nvme && !is_blank {
        cleaning::distrust(tx, id, "it is new here");
    }
}

fn mark_gone(tx: &mut Transaction, device: Device) {
    let (id, Place { chassis, slot, .. }) = (device.id, &device.place);
    tx.event("device.gone", Subject::Device(id), format!("{id} has left slot {slot} of {chassis}"));
    tx.put(Device { present: false, ..device });
    memory::health::review(tx, id, None, false);
}

/// Keeps what only a host can read, from one where the device is ready.
pub(super) fn learn_from_host(tx: &mut Transaction, id: DeviceId, found: &Attachment) {
    learn_bars(tx, id, &found.bars);
    tx.change_device(id, |device| {
        device.serial = device.serial.take().or_else(|| found.serial.clone());
        device.uuid = device.uuid.take().or_else(|| found.uuid.clone());
        device.failed_on = None;
    });
}

pub(super) fn learn_bars(tx: &mut Transaction, id: DeviceId, bars: &[Bar]) {
    if tx.devices[&id].bars.is_empty() {
        tx.change_device(id, |device| device.bars = bars.to_vec().into());
    }
}

/// A host has found another device where a claim's should be. Returns what that means.
pub(super) fn meet_stranger(
    tx: &mut Transaction,
    claim: &Claim,
    serial: Option<String>,
    uuid: Option<String>,
) -> String {
    let old = Device::clone(&tx.devices[&claim.device()]);
    let names = || serial.iter().chain(&uuid);
    let known =
        names().flat_map(|name| tx.devices_known_as(name)).find(|it| it.id != old.id).cloned();
    let elsewhere = |it: &&Device| it.present && it.place.fabric_port() != claim.fabric_port();
    if let Some(other) = known.as_ref().filter(elsewhere).filter(|it| tx.claim(it.id).is_some()) {
        return health::blame_cabling(
            tx,
            &claim.host,
            &format!("{} has turned up instead", other.id),
        );
    }
    let what = format!("its slot holds another device, {}", laneyard_api::list(names()));
    // A switch that reads serials has the last word on what is in its slots.
    let is_known_by_place = (tx.fabrics[&claim.fabric].inventory.iter().flat_map(Inventory::slots))
        .any(|(_, slot)| slot.port == claim.port && hides_serials(slot));
    if !old.present || !is_known_by_place {
        return what;
    }
    mark_gone(tx, old.clone());
    let quarantine = Some(format!("it has taken the slot of {}", old.id));
    let is_loose =
        |it: &Device| !it.present && it.id.kind == old.id.kind && tx.allocation(it.id).is_none();
    let known = known.filter(is_loose);
    let id = known.as_ref().map_or_else(|| next_id(tx, old.id.kind), |known| known.id);
    let stranger = Device {
        id,
        serial,
        uuid,
        failed_on: None,
        maintenance: None,
        dirt: None,
        volume: known.and_then(|known| known.volume),
        quarantine,
        ..old
    };
    welcome(tx, stranger, false);
    cleaning::distrust(tx, id, "it has been on a host");
    what
}
