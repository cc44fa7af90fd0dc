//! Moving named devices into a composition, and removing them from one.

use std::collections::BTreeSet;

use laneyard_api::rest::CompositionState;
use laneyard_api::{Code, DeviceId, DeviceRef, Kind, Problem, list};

use super::{compose, memory, respec};
use crate::model::records::{Allocation, CompositionKey, Goal, Origin};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

/// The device is never free on the way, so nobody else can take it or see its data.
pub(super) fn move_into(
    tx: &mut Transaction,
    key: &CompositionKey,
    references: &[DeviceRef],
) -> Result<(), Problem> {
    let target = tx.composition(key)?;
    let host = respec::only_host(target)?.clone();
    if target.proven.is_none() {
        let why = format!("{key} has not been ready yet, so nothing can be moved into it");
        return Err(Code::Conflict.because(why));
    }
    let mut moves = Vec::new();
    for device in resolve(tx, references)? {
        refuse_memory(device)?;
        let source = (tx.allocation(device).filter(|it| it.goal != Goal::Release))
            .and_then(|allocation| allocation.composition().filter(|it| it.tenant == key.tenant))
            .ok_or_else(|| {
                Code::Conflict.because(format!(
                    "{device} is not in a composition of tenant {}, so it cannot be moved; to add \
                     a free device, resize {key}",
                    key.tenant
                ))
            })?;
        let source = &tx.compositions[source];
        if source.key != *key {
            refuse_if_mounted(tx, device)?;
            let host = respec::only_host(source)?.clone();
            moves.push((device, Origin { key: source.key.clone(), id: source.id.clone(), host }));
        }
    }
    if moves.is_empty() {
        return Ok(());
    }
    let devices: Vec<_> = moves.iter().map(|(device, _)| *device).collect();
    planner::check_move(tx, &host, &key.tenant, &devices)?;

    let mut changed = BTreeSet::from([key.clone()]);
    for (device, origin) in moves {
        let message = format!("moved {device} from {} to {key}", origin.key);
        tx.event(
            "device.moved",
            Subject::Claim(Some(&origin.key), device, &origin.host),
            message.clone(),
        );
        tx.event("device.moved", Subject::Claim(Some(key), device, &host), message);
        changed.insert(origin.key.clone());
        let goal = Goal::Add { host: host.clone(), moved_from: Some(origin) };
        tx.put(Allocation::whole(device, key.clone(), goal));
    }
    for key in changed {
        compose::revise(tx, respec::to_holdings(tx, &tx.compositions[&key]));
    }
    Ok(())
}

/// A device that the composition does not hold is passed over, so that the request can be repeated.
pub(super) fn remove(
    tx: &mut Transaction,
    key: &CompositionKey,
    references: &[DeviceRef],
) -> Result<(), Problem> {
    let composition = tx.composition(key)?;
    respec::only_host(composition)?;
    if composition.state == CompositionState::Failed {
        let why =
            format!("{key} has failed and holds nothing; compose it again without the device");
        return Err(Code::Conflict.because(why));
    }
    let mut devices = resolve(tx, references)?;
    memory::remove(tx, key, &devices)?;
    devices.retain(|device| {
        tx.allocation(*device)
            .is_some_and(|it| it.composition() == Some(key) && it.goal != Goal::Release)
    });
    devices.iter().try_for_each(|device| refuse_if_mounted(tx, *device))?;
    if !devices.is_empty() {
        let message = format!("removed {} from {key}", list(&devices));
        tx.event("composition.resized", Subject::Composition(key), message);
        tx.change_goals(key, |it| devices.contains(&it.id.device).then_some(Goal::Release));
        compose::revise(tx, respec::to_holdings(tx, &tx.compositions[key]));
    }
    Ok(())
}

pub(super) fn refuse_memory(id: DeviceId) -> Result<(), Problem> {
    if id.kind != Kind::Memory {
        return Ok(());
    }
    Err(Code::Conflict.because(format!(
        "{id} is memory, which can be neither moved nor adopted. It is lent by size, with `--memory`, \
         and data passes between hosts in a region"
    )))
}

fn refuse_if_mounted(model: &Model, id: DeviceId) -> Result<(), Problem> {
    let Some(mount) = model.mount_over(&model.devices[&id]) else { return Ok(()) };
    let how = match &mount.request.volume {
        Some(volume) => format!("`laneyard volumes move {volume}` moves them all"),
        None => format!(
            "`laneyard resize {} --unmount {}` gives it up",
            mount.owner, mount.request.mount
        ),
    };
    Err(Code::Conflict.because(format!(
        "{id} is under {} of {}, whose drives leave only together, with the mount; {how}",
        mount.point, mount.owner
    )))
}

/// Taking a neighbour along unasked could pull a drive from under its user.
pub(super) fn resolve(
    model: &Model,
    references: &[DeviceRef],
) -> Result<BTreeSet<DeviceId>, Problem> {
    if references.is_empty() {
        return Err(Code::InvalidRequest.because("`ids` names no device"));
    }
    let devices = references.iter().map(|reference| model.device(reference).map(|found| found.id));
    let devices = devices.collect::<Result<BTreeSet<_>, _>>()?;
    for device in devices.iter().filter(|device| model.allocation(**device).is_some()) {
        let left_out: Vec<_> = (model.devices_at(&model.devices[device].place.fabric_port()))
            .map(|neighbour| neighbour.id)
            .filter(|id| !devices.contains(id) && model.allocation(*id).is_some())
            .collect();
        if !left_out.is_empty() {
            return Err(Code::Conflict.because(format!(
                "{device} shares its port with {}, so they come and go together; name them all",
                list(left_out)
            )));
        }
    }
    Ok(devices)
}
