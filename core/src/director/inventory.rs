//! Which physical device is which. An id follows a serial number; where there is none, a slot.

use std::collections::BTreeSet;

use laneyard_api::agent::{AgentId, Attachment};
use laneyard_api::{
    Code, DeviceId, DeviceRef, Endpoint, FabricName, HostName, Inventory, Kind, Problem,
};
use laneyard_topology::identify;

use crate::model::records::{Device, Fabric, Host, Place};
use crate::model::{Model, Subject, Transaction};

pub(super) fn merge(
    tx: &mut Transaction,
    name: &FabricName,
    inventory: Inventory,
) -> Result<(), Problem> {
    let invalid = |why| Code::InvalidRequest.because(format!("the inventory is wrong: {why}"));
    inventory.validate().map_err(invalid)?;
    let fabric = tx.fabric(name)?;
    if fabric.inventory.as_ref() == Some(&inventory) {
        return Ok(());
    }
    let adopted = fabric.adopted;

    // Those that stayed go first, so that the rest can be told from them.
    let mut seen = BTreeSet::new();
    let mut arrivals = Vec::new();
    for (place, endpoint) in places(name, &inventory) {
        match same_in_place(tx, &place, endpoint).cloned() {
            Some(device) => {
                seen.insert(device.id);
                tx.put(refreshed(device, place, endpoint));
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
            Some(device) => announce(tx, refreshed(device, place, endpoint)),
            None => announce(tx, newcomer(tx, place, endpoint)),
        }
    }
    for adapter in &inventory.adapters {
        learn_of_host(tx, &adapter.host);
    }
    tx.put(Fabric { name: name.clone(), adopted, inventory: Some(inventory) });
    Ok(())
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
        let loose = !it.present && model.allocation(it.id).is_none();
        loose && it.pci_id == endpoint.pci_id && it.id.kind == kind
    })
}

fn refreshed(device: Device, place: Place, endpoint: &Endpoint) -> Device {
    let identity = identify(endpoint);
    Device {
        place,
        present: true,
        vendor: identity.vendor,
        model: identity.model,
        serial: endpoint.serial.clone().or(device.serial),
        size_bytes: endpoint.size_bytes.or(device.size_bytes),
        bars: if endpoint.bars.is_empty() { device.bars } else { endpoint.bars.clone() },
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
        model: String::new(),
        serial: None,
        uuid: None,
        size_bytes: None,
        bars: Vec::new(),
        quarantine,
        failed_on: None,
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
    let quarantine = device.quarantine.clone();
    tx.put(device);
    tx.event("device.found", Subject::Device(id), found);
    if let Some(why) = quarantine {
        tx.event("device.quarantined", Subject::Device(id), format!("{id} is quarantined: {why}"));
    }
}

fn mark_gone(tx: &mut Transaction, device: Device) {
    let (id, Place { chassis, slot, .. }) = (device.id, &device.place);
    tx.event("device.gone", Subject::Device(id), format!("{id} has left slot {slot} of {chassis}"));
    tx.put(Device { present: false, ..device });
}

/// Keeps what only a host can read, from one where the device is ready.
pub(super) fn learn_from_host(tx: &mut Transaction, id: DeviceId, found: &Attachment) {
    let device = Device::clone(&tx.devices[&id]);
    tx.put(Device {
        serial: device.serial.or_else(|| found.serial.clone()),
        uuid: found.uuid.clone().or(device.uuid),
        failed_on: None,
        bars: if device.bars.is_empty() { found.bars.clone() } else { device.bars },
        ..device
    });
}

/// A host has found another device where `id` should be, behind a switch that could not tell.
pub(super) fn replace_with_stranger(tx: &mut Transaction, id: DeviceId, serial: &str) {
    let old = Device::clone(&tx.devices[&id]);
    if !old.present {
        return;
    }
    let stranger = Device {
        id: next_id(tx, id.kind),
        serial: Some(serial.to_owned()),
        uuid: None,
        failed_on: None,
        quarantine: Some(format!("it has taken the slot of {id}")),
        ..old.clone()
    };
    mark_gone(tx, old);
    announce(tx, stranger);
}

pub(super) fn note_failure(tx: &mut Transaction, id: DeviceId, host: &HostName) {
    tx.put(Device { failed_on: Some(host.clone()), ..Device::clone(&tx.devices[&id]) });
}

pub(super) fn learn_of_host(tx: &mut Transaction, name: &HostName) {
    if !tx.hosts.contains_key(name) {
        tx.put(Host { name: name.clone(), facts: None });
    }
}

pub(super) fn adopt(tx: &mut Transaction, name: &FabricName) -> Result<(), Problem> {
    let fabric = tx.fabric(name)?.clone();
    if fabric.adopted {
        return Ok(());
    }
    let agent = AgentId::Fabric(name.clone());
    if let Some(why) = tx.agent_trouble(&agent) {
        return Err(Code::Conflict.because(format!("{name} cannot be adopted unseen, and {why}")));
    }
    tx.put(Fabric { adopted: true, ..fabric });
    tx.event("fabric.adopted", Subject::Agent(&agent), format!("adopted fabric {name}"));
    Ok(())
}

pub(super) fn admit(tx: &mut Transaction, reference: &DeviceRef) -> Result<(), Problem> {
    let device = tx.device(reference)?.clone();
    if device.quarantine.is_some() {
        let message = format!("admitted {} to the pool", device.id);
        tx.event("device.admitted", Subject::Device(device.id), message);
        tx.put(Device { quarantine: None, ..device });
    }
    Ok(())
}
