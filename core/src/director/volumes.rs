//! Creating, importing and deleting volumes. Only deleting one lets its drives be erased.

use std::collections::BTreeSet;

use laneyard_api::agent::Format;
use laneyard_api::rest::DeviceState;
use laneyard_api::{
    Code, DeviceId, Filesystem, Kind, Problem, Raid, Redundancy, Uuid, VolumeSpec, list,
};

use super::{cleaning, compose, respec, usage};
use crate::model::records::{Array, CompositionKey, Device, Dirt, Goal, Volume, VolumeKey};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

/// Its drives are reserved now, and formatted when it is first mounted.
pub(super) fn put(tx: &mut Transaction, key: &VolumeKey, spec: VolumeSpec) -> Result<(), Problem> {
    tx.tenant(&key.tenant)?;
    if let Ok(existing) = tx.volume(key).cloned() {
        return repeat(tx, existing, spec);
    }
    let drives = if spec.ids.is_empty() {
        planner::drives_for(tx, &key.tenant, &spec)?
    } else {
        named(tx, key, &spec)?
    };
    let raid = match (spec.redundancy, drives.len()) {
        (Redundancy::None, 1) => None,
        (Redundancy::None, _) => Some(Raid::Raid0),
        (Redundancy::Mirror, 2) => Some(Raid::Raid1),
        (Redundancy::Mirror, _) => Some(Raid::Raid10),
    };
    let format = (!spec.import).then(|| Format {
        filesystem: spec.filesystem.unwrap_or(Filesystem::Xfs),
        uuid: Uuid::of(format!("{} {}", compose::etag(tx), key.name)),
        raid,
    });
    let verb = if spec.import { "imported" } else { "created" };
    let message = format!("{verb} {key} on {}", list(&drives));
    tx.event(format!("volume.{verb}"), Subject::Tenant(&key.tenant), message);
    let reserved: BTreeSet<_> =
        drives.iter().flat_map(|id| unit(tx, *id)).map(|it| it.id).collect();
    let is_import = spec.import;
    tx.put(Volume {
        key: key.clone(),
        array: Array { drives, format, is_made: is_import, lost: None },
        spec,
        etag: compose::etag(tx),
        created_at: tx.now,
        created_by: tx.actor.clone(),
        expires_at: None,
        unsent_to: None,
    });
    for id in reserved {
        tx.change_device(id, |device| device.volume = Some(key.clone()));
        if is_import {
            vouch_for(tx, id, key);
        }
    }
    // A composition that had them raw keeps them until its next change, but no longer asks for them.
    if let Some(user) = tx.user_of(key).cloned() {
        compose::revise(tx, respec::to_holdings(tx, &tx.compositions[&user]));
    }
    Ok(())
}

/// The single-host composition of the volume's tenant that has a drive raw, and for good.
fn raw_user<'a>(model: &'a Model, key: &VolumeKey, drive: &Device) -> Option<&'a CompositionKey> {
    let kept = model.allocation(drive.id).filter(|it| matches!(it.goal, Goal::Keep(_)))?;
    let is_raw = drive.volume.is_none() && model.mount_over(drive).is_none();
    (kept.composition().filter(|user| is_raw && user.tenant == key.tenant))
        .filter(|user| respec::only_host(&model.compositions[*user]).is_ok())
}

fn refuse_if_foreign(model: &Model, drive: &Device) -> Result<(), Problem> {
    if !cleaning::is_foreign(model, drive) {
        return Ok(());
    }
    Err(Code::Conflict.because(format!(
        "{0} is foreign; first `laneyard devices adopt {0} --to NAME`, which keeps its data",
        drive.id
    )))
}

/// An administrator's word that what a drive holds is this tenant's.
fn vouch_for(tx: &mut Transaction, id: DeviceId, key: &VolumeKey) {
    let dirt = Dirt { tenant: Some(key.tenant.clone()), ..Dirt::default() };
    tx.change_device(id, |device| (device.dirt, device.quarantine) = (Some(dirt), None));
}

/// Only its labels can change. Importing its own drives again ends their quarantine.
fn repeat(tx: &mut Transaction, existing: Volume, spec: VolumeSpec) -> Result<(), Problem> {
    let (key, ids) = (&existing.key, spec.ids.iter().map(|id| tx.device(id).map(|it| it.id)));
    let ids = ids.collect::<Result<BTreeSet<_>, _>>()?;
    if spec.import && ids == existing.array.drives.iter().copied().collect() {
        tx.drives_of(key).try_for_each(|drive| refuse_if_foreign(tx, drive))?;
        let doubted = tx.drives_of(key).filter(|it| it.quarantine.is_some());
        for id in doubted.map(|it| it.id).collect::<Vec<_>>() {
            tx.event(
                "device.admitted",
                Subject::Device(id),
                format!("imported {id} as {key} again"),
            );
            vouch_for(tx, id, key);
        }
    } else if spec != (VolumeSpec { labels: spec.labels.clone(), ..existing.spec.clone() }) {
        return Err(Code::AlreadyExists.because(format!(
            "{key} already exists with another request, and a volume cannot be resized; create \
             another, and copy the data"
        )));
    } else if spec != existing.spec {
        tx.put(Volume { spec, etag: compose::etag(tx), ..existing });
    }
    Ok(())
}

fn unit(model: &Model, id: DeviceId) -> impl Iterator<Item = &Device> {
    model.devices_at(&model.devices[&id].place.fabric_port()).filter(|it| it.present)
}

fn named(model: &Model, key: &VolumeKey, spec: &VolumeSpec) -> Result<Vec<DeviceId>, Problem> {
    let drives = spec.ids.iter().map(|id| model.device(id).map(|it| it.id));
    let drives = drives.collect::<Result<BTreeSet<_>, _>>()?;
    let fabrics = drives.iter().map(|id| &model.devices[id].place.fabric).chain(&spec.fabric);
    let never = |why: String| Err(Code::Unsatisfiable.because(why));
    if drives.len() < spec.ids.len() {
        return Err(Code::InvalidRequest.because("`ids` names one drive twice"));
    }
    if let fabrics @ [_, _, ..] = &Vec::from_iter(fabrics.collect::<BTreeSet<_>>())[..] {
        return never(format!("a volume's drives are on one fabric, not on {}", list(fabrics)));
    }
    let users = drives.iter().filter_map(|id| raw_user(model, key, &model.devices[id]));
    if let users @ [_, _, ..] = &Vec::from_iter(users.collect::<BTreeSet<_>>())[..] {
        let why = format!("the drives are in {}; move them into one first", list(users));
        return Err(Code::Conflict.because(why));
    }
    for &id in &drives {
        for device in unit(model, id).chain([&*model.devices[&id]]) {
            let it = match device.id {
                other if other != id => format!("{id} shares its port with {other}, which"),
                _ => id.to_string(),
            };
            if device.id.kind != Kind::Nvme {
                return never(format!("{it} is not a drive"));
            }
            if spec.import && !drives.contains(&device.id) {
                return never(format!("{it} must be part of the same import"));
            }
            if spec.import {
                refuse_if_foreign(model, device)?;
            }
            let (state, reason) = model.standing_for(device, Some(&key.tenant));
            // What waits to be erased was someone's, and was given up in the trust that it would be.
            let is_unclaimed = state == DeviceState::Quarantined
                && device.volume.is_none()
                && model.allocation(device.id).is_none()
                && !device.dirt.as_ref().is_some_and(|dirt| dirt.is_waste);
            let can_be_kept = is_unclaimed || raw_user(model, key, device).is_some();
            if state != DeviceState::Free && !(spec.import && can_be_kept) {
                let reason = reason.map(|why| format!(": {why}")).unwrap_or_default();
                return Err(Code::InsufficientCapacity.because(format!("{it} is {state}{reason}")));
            }
            if !device.present {
                return Err(Code::Conflict.because(format!("{it} is no longer in its slot")));
            }
        }
    }
    Ok(drives.into_iter().collect())
}

/// Deleting what is already gone succeeds, so that the request can be repeated.
pub(super) fn delete(tx: &mut Transaction, key: &VolumeKey) -> Result<(), Problem> {
    let Ok(volume) = tx.volume(key).cloned() else { return Ok(()) };
    if let Some(user) = tx.user_of(key) {
        return Err(Code::Conflict.because(format!(
            "{key} is composed in {user}; take it out of that, or decompose {user}, first"
        )));
    }
    let drives: Vec<_> = tx.drives_of(key).map(|drive| drive.id).collect();
    if let Some(id) = drives.iter().find(|id| tx.is_frozen(&tx.devices[*id].place.fabric)) {
        let why = format!("the fabric of {id} is frozen, so it may no longer be part of {key}");
        return Err(Code::Conflict.because(why));
    }
    usage::charge(tx, &key.tenant, &tx.volume_meter(&volume));
    let message = format!("deleted {key}, which was on {}", list(&drives));
    tx.event("volume.deleted", Subject::Tenant(&key.tenant), message);
    for id in drives {
        tx.change_device(id, |device| device.volume = None);
        // After a restore it may hold another's data, and then an administrator decides.
        if tx.devices[&id].dirt.as_ref().is_some_and(|it| it.tenant.as_ref() == Some(&key.tenant)) {
            cleaning::discard(tx, id);
        }
    }
    tx.delete(volume);
    Ok(())
}
