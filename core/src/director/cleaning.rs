//! Whose data a device holds, and how it comes to hold none.
//!
//! A device is dirty from before any user could reach it until a host has said that it cleaned it.
//! One that leaves its composition dirty is waste, and gets a claim of its own to be cleaned under.

use laneyard_api::agent::{AgentId, Binding, Cleaning};
use laneyard_api::rest::DeviceState;
use laneyard_api::{Code, DeviceId, DeviceRef, FabricName, HostName, Kind, Problem, TenantName};

use super::{inventory, memory, withholding};
use crate::model::records::{Allocation, Claim, Device, Dirt, Goal, Owner};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

fn keeps_data(kind: Kind) -> bool {
    matches!(kind, Kind::Nvme | Kind::Gpu)
}

/// Its owner is about to be able to write to it.
pub(super) fn soil(tx: &mut Transaction, id: DeviceId) {
    let tenant = tx.allocation(id).and_then(Allocation::composition).map(|key| key.tenant.clone());
    if keeps_data(id.kind) && tenant.is_some() {
        tx.change_device(id, |device| device.dirt = Some(Dirt { tenant, ..Dirt::default() }));
    }
}

/// Its composition has given it up.
pub(super) fn discard(tx: &mut Transaction, id: DeviceId) {
    tx.change_device(id, |device| {
        device.dirt.iter_mut().for_each(|dirt| dirt.is_waste = device.volume.is_none());
    });
}

/// Anyone may have written to it. A GPU is simply reset, but a drive waits for someone to decide.
pub(super) fn distrust(tx: &mut Transaction, id: DeviceId, why: &str) {
    let unknown = Dirt { is_waste: id.kind != Kind::Nvme, ..Dirt::default() };
    if !keeps_data(id.kind) || tx.devices[&id].dirt.as_ref() == Some(&unknown) {
        return;
    }
    tx.change_device(id, |device| device.dirt = Some(unknown));
    if id.kind == Kind::Nvme {
        withholding::quarantine(tx, id, format!("{why}, so it may hold someone's data"));
    }
}

/// Whether this claim's host is to clean the device before it goes.
pub(super) fn is_due(model: &Model, claim: &Claim) -> bool {
    let (device, allocation) =
        (&model.devices[&claim.device()], &model.allocations[&claim.allocation]);
    if device.dirt.is_none() || !device.present || device.volume.is_some() {
        return false;
    }
    if allocation.owner == Owner::Cleaning {
        return device.is_waste();
    }
    // A host that is restarted before the unbind would, without a gate, have the device again.
    let host = &model.hosts[&claim.host];
    allocation.goal == Goal::Release
        && model.cleaning_hosts(&claim.fabric).next().is_none()
        && (host.is_gated() || !host.changes_only_while_off())
}

/// Takes in what a host made of an order to clean, or that nothing came of it.
pub(super) fn conclude(tx: &mut Transaction, claim: &Claim, result: Option<Cleaning>) {
    let (id, host) = (claim.device(), &claim.host);
    let owner = tx.allocations[&claim.allocation].composition().cloned();
    let about = Subject::Claim(owner.as_ref(), id, host);
    let why = match result {
        Some(Cleaning::Done { method, serial }) => {
            tx.event("device.cleaned", about, format!("{host} cleaned {id}: {method}"));
            return tx.change_device(id, |device| {
                (device.dirt, device.serial) = (None, device.serial.take().or(serial));
            });
        }
        Some(Cleaning::Failed(why)) => {
            tx.event("device.clean_failed", about, format!("{host} failed to clean {id}: {why}"));
            return withholding::quarantine(tx, id, format!("cleaning it failed on {host}: {why}"));
        }
        Some(Cleaning::Stranger { serial, uuid }) => {
            inventory::meet_stranger(tx, claim, serial, uuid)
        }
        Some(Cleaning::Skipped(why)) => why,
        None => return note_attempt(tx, claim, "it left the host uncleaned".to_owned()),
    };
    tx.event("device.not_cleaned", about, format!("{host} could not clean {id}: {why}"));
    note_attempt(tx, claim, why);
}

/// Each host is tried once, so that a device which none can clean does not go round for ever.
pub(super) fn note_attempt(tx: &mut Transaction, claim: &Claim, why: String) {
    tx.change_device(claim.device(), |device| {
        let is_new =
            |dirt: &&mut Dirt| dirt.is_waste && dirt.tried.iter().all(|it| it.0 != claim.host);
        if let Some(dirt) = device.dirt.as_mut().filter(is_new) {
            dirt.tried.push((claim.host.clone(), why));
        }
    });
}

/// An administrator's word that a device's data is of no use. It also ends a quarantine, and
/// gives every host another try.
pub(super) fn erase(tx: &mut Transaction, reference: &DeviceRef) -> Result<(), Problem> {
    let device = tx.device(reference)?;
    let (id, refuse) = (device.id, |why: String| Err(Code::Conflict.because(why)));
    match tx.allocation(id).map(Allocation::composition) {
        _ if device.memory.is_some() => {
            memory::health::erase(tx, id);
            return Ok(());
        }
        _ if !keeps_data(id.kind) => {
            return refuse(format!("{id} is not a drive, a GPU or memory"));
        }
        _ if let Some(volume) = &device.volume => {
            return refuse(format!(
                "{id} belongs to {volume}, and is erased only by deleting that"
            ));
        }
        Some(Some(key)) => {
            return refuse(format!("{id} belongs to {key}, and is cleaned as it leaves"));
        }
        Some(None) if device.quarantine.is_none() => return Ok(()),
        _ if !device.present => return refuse(format!("{id} is no longer in its slot")),
        None if is_foreign(tx, device) => {
            return refuse(format!("someone else has bound {id}; adopt it, or unbind it first"));
        }
        _ => {}
    }
    tx.event(
        "device.erase_requested",
        Subject::Device(id),
        format!("asked for {id} to be cleaned"),
    );
    tx.change_device(id, |device| {
        let tenant = device.dirt.take().and_then(|dirt| dirt.tenant);
        (device.dirt, device.quarantine) =
            (Some(Dirt { tenant, is_waste: true, tried: vec![] }), None);
    });
    Ok(())
}

pub(super) fn is_foreign(model: &Model, device: &Device) -> bool {
    model.standing(device).0 == DeviceState::Foreign
}

/// Starts a cleaning job for a device, if it needs one and a host can take it.
pub(super) fn dispatch(tx: &mut Transaction, id: DeviceId) {
    let Ok(host) = cleaner(tx, &tx.devices[&id]).cloned() else { return };
    let unit: Vec<_> = tx
        .devices_at(&tx.devices[&id].place.fabric_port())
        .filter(|it| it.present)
        .map(|it| it.id)
        .collect();
    for id in unit {
        tx.put(Allocation::whole(id, Owner::Cleaning, Goal::Keep(host.clone())));
    }
}

/// The host to clean a device on. The error says why there is none, if it waits for one.
pub(crate) fn cleaner<'a>(
    model: &'a Model,
    device: &'a Device,
) -> Result<&'a HostName, Option<String>> {
    let dirt = device.dirt.as_ref().filter(|dirt| dirt.is_waste).ok_or(None)?;
    let (port, fabric) = (device.place.fabric_port(), &device.place.fabric);
    if model.devices_at(&port).any(|it| model.allocation(it.id).is_some())
        || model.hindrance(device).is_some()
    {
        return Err(None);
    }
    let unit: Vec<_> = model.devices_at(&port).filter(|it| it.present).collect();
    if let Some(neighbour) = unit.iter().find(|it| it.maintenance.is_some()) {
        return Err(Some(format!(
            "it shares its port with {}, which is in maintenance",
            neighbour.id
        )));
    }
    let owners: Vec<_> =
        unit.iter().filter_map(|it| Some(it.dirt.as_ref()?.tenant.as_ref())).collect();
    let has_drive = unit.iter().any(|device| device.id.kind == Kind::Nvme);
    let take = |name: &HostName| match model.hosts[name].facts.as_ref() {
        facts if has_drive && !facts.is_some_and(|facts| facts.can_erase) => {
            Err(format!("{name} lacks nvme-cli"))
        }
        _ => planner::lack_of_room(model, name, &unit).map_or(Ok(()), Err),
    };
    choose_host(model, fabric, &dirt.tried, &owners, take).map(|(host, ())| host).map_err(Some)
}

/// The first host that may see these tenants' data and can `take` what holds it, or why none can.
pub(super) fn choose_host<'a, T>(
    model: &'a Model,
    fabric: &'a FabricName,
    tried: &[(HostName, String)],
    owners: &[Option<&TenantName>],
    take: impl Fn(&HostName) -> Result<T, String>,
) -> Result<(&'a HostName, T), String> {
    let mut hosts: Vec<_> = model.cleaning_hosts(fabric).collect();
    let are_named = !hosts.is_empty();
    if !are_named {
        let adapters = model.fabrics[fabric].inventory.iter().flat_map(|it| &it.adapters);
        hosts = adapters.map(|adapter| &adapter.host).collect();
        // A host that is cleaning is closed to other tenants, so as few as possible do it.
        let is_cleaning =
            |host| model.load_of(host).any(|it| it.dirt.as_ref().is_some_and(|it| it.is_waste));
        hosts.sort_by_cached_key(|host| (!is_cleaning(host), !model.hosts[*host].is_gated()));
    }
    let mut first_obstacle = None;
    for host in hosts {
        let tried = tried.iter().find(|(tried, _)| tried == host);
        let tried = tried.map(|(_, why)| format!("{host} has tried, but {why}"));
        match tried.or_else(|| obstacle(model, host, owners)).map_or_else(|| take(host), Err) {
            Err(why) => drop(first_obstacle.get_or_insert(why)),
            Ok(taken) => return Ok((host, taken)),
        }
    }
    let none = if are_named { "no cleaning host can take it" } else { "no host can clean it now" };
    let first = first_obstacle.unwrap_or_else(|| "none is cabled".to_owned());
    Err(format!("{none} ({first})"))
}

fn has_foreign_device(model: &Model, host: &HostName) -> bool {
    model.adapters(host).into_iter().any(|(fabric, adapter)| {
        let mut loans = model.memory_in(fabric).flat_map(|(device, _)| model.foreign_loans(device));
        if loans.any(|loan| loan.upstream == adapter.port) {
            return true;
        }
        let bindings = model.fabric_report(fabric).into_iter().flat_map(|report| &report.bindings);
        let its = bindings.filter(
            |(_, it)| matches!(it, Binding::Bound { upstream, .. } if *upstream == adapter.port),
        );
        its.flat_map(|(port, _)| model.devices_at(&(fabric.clone(), port.clone())))
            .any(|it| is_foreign(model, it))
    })
}

fn obstacle(model: &Model, name: &HostName, owners: &[Option<&TenantName>]) -> Option<String> {
    let (host, tenants) = (&model.hosts[name], model.tenants_on(name));
    if host.changes_only_while_off() {
        Some(format!("{name} changes only while it is off"))
    } else if let Some(trouble) = model.agent_trouble(&AgentId::Host(name.clone())) {
        Some(trouble)
    } else if host.maintenance.is_some() || model.stuck_on(name).is_some() {
        Some(format!("{name} is in maintenance or stuck"))
    } else if owners.iter().any(|owner| tenants.iter().any(|tenant| *owner != Some(tenant))) {
        Some(format!("{name} serves a tenant whose data this is not"))
    } else if !host.cleaning && has_foreign_device(model, name) {
        Some(format!("{name} has a foreign device, whose user is unknown"))
    } else {
        None
    }
}
