//! Quarantine and maintenance, and the way back from each. Both keep things from being lent, and
//! take nothing from a composition that has it.

use laneyard_api::agent::AgentId;
use laneyard_api::{
    ChassisName, Code, DeviceId, DeviceRef, FabricName, HostName, Kind, Problem, list,
};

use crate::model::records::Host;
use crate::model::{Subject, Transaction};

/// What can be put in maintenance.
#[derive(Clone, Debug)]
pub enum Target {
    Device(DeviceRef),
    Chassis(FabricName, ChassisName),
    Host(HostName),
}

/// The first reason stands, so that a lasting fault raises one alarm.
pub(super) fn quarantine(tx: &mut Transaction, id: DeviceId, why: String) {
    if tx.devices[&id].quarantine.is_none() {
        tx.event("device.quarantined", Subject::Device(id), format!("{id} is quarantined: {why}"));
        tx.change_device(id, |device| device.quarantine = Some(why));
    }
}

/// With `as_is`, whatever the device holds goes to its next user.
pub(super) fn admit(
    tx: &mut Transaction,
    reference: &DeviceRef,
    as_is: bool,
) -> Result<(), Problem> {
    let device = tx.device(reference)?;
    let (id, allocation) = (device.id, tx.allocation(device.id));
    if device.memory.is_some() {
        return super::memory::health::admit(tx, id, as_is);
    }
    let is_in_use = allocation.is_some_and(|it| it.composition().is_some());
    // A volume's data goes to nobody but its owner.
    let is_dirty = device.dirt.is_some() && !is_in_use && device.volume.is_none();
    if super::cleaning::is_foreign(tx, device) {
        let why = format!("{id} is foreign; `laneyard devices adopt {id} --to NAME` takes it over");
        return Err(Code::Conflict.because(why));
    }
    if is_dirty && as_is && allocation.is_some() {
        return Err(
            Code::Conflict.because(format!("{id} is being cleaned; wait until that has ended"))
        );
    }
    if is_dirty && !as_is && id.kind == Kind::Nvme && device.quarantine.is_some() {
        return Err(Code::Conflict.because(format!(
            "{id} may hold someone's data; `laneyard devices erase {id}` erases it and ends its \
             quarantine, `laneyard volumes import` keeps its file system, and `laneyard devices \
             admit {id} --as-is` lends it with that data"
        )));
    }
    let keeps_data = is_dirty && as_is;
    if device.quarantine.is_some() || keeps_data {
        let how = if keeps_data { ", uncleaned" } else { "" };
        tx.event("device.admitted", Subject::Device(id), format!("admitted {id} to the pool{how}"));
        tx.change_device(id, |device| {
            device.quarantine = None;
            device.dirt.take_if(|_| keeps_data);
            device.dirt.iter_mut().for_each(|dirt| dirt.tried.clear());
        });
    }
    Ok(())
}

/// Begins maintenance for a reason, or ends it.
pub(super) fn maintain(
    tx: &mut Transaction,
    target: Target,
    reason: Option<String>,
) -> Result<(), Problem> {
    let announce =
        |tx: &mut Transaction, noun: &str, name: &str, about, old: Option<String>| match &reason {
            _ if old == reason => {}
            Some(why) => tx.event(
                format!("{noun}.maintenance"),
                about,
                format!("{name} is in maintenance: {why}"),
            ),
            None => tx.event(
                format!("{noun}.returned"),
                about,
                format!("{name} is back from maintenance"),
            ),
        };
    match &target {
        Target::Device(reference) => {
            let (id, old) = tx.device(reference).map(|it| (it.id, it.maintenance.clone()))?;
            announce(tx, "device", &id.to_string(), Subject::Device(id), old);
            tx.change_device(id, |device| device.maintenance.clone_from(&reason));
        }
        Target::Host(name) => {
            let (host, agent) = (tx.host(name)?.clone(), AgentId::Host(name.clone()));
            announce(tx, "host", name.as_str(), Subject::Agent(&agent), host.maintenance.clone());
            tx.put(Host { maintenance: reason.clone(), ..host });
        }
        Target::Chassis(name, chassis) => {
            let (mut fabric, agent) = (tx.fabric(name)?.clone(), AgentId::Fabric(name.clone()));
            let old = fabric.maintenance.remove(chassis);
            let known = || fabric.inventory.iter().flat_map(|it| &it.chassis).map(|it| &it.name);
            if old.is_none() && !known().any(|known| known == chassis) {
                let why =
                    format!("fabric {name} has no chassis `{chassis}`; it has {}", list(known()));
                return Err(Code::NotFound.because(why));
            }
            announce(tx, "chassis", chassis.as_str(), Subject::Agent(&agent), old);
            fabric.maintenance.extend(reason.clone().map(|why| (chassis.clone(), why)));
            tx.put(fabric);
        }
    }
    Ok(())
}
