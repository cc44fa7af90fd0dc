//! The life of a mount. No other module changes its phase.
//!
//! ```text
//! binding -> preparing -> ready -> draining -> (gone)
//! ```
//!
//! Its host is told of it at once, and itself brings it up after its drives and down before them.
//! Only unsent checkpoints make the director hold the drives back, which `copies` decides.

use laneyard_api::agent::{Cufile, HostOutcome, HostWant, Mounted, Trial};
use laneyard_api::rest::{CompositionState, Phase, Verified};
use laneyard_api::{Code, DeviceId, Gds, Kind, Problem, Uuid};

use super::copies;
use crate::model::records::{Aim, Array, Backing, CompositionKey, Mount, Volume};
use crate::model::{Model, Subject, Transaction};
use crate::paths;

/// Takes a mount one step. Any change brings it back for another.
pub(super) fn advance(tx: &mut Transaction, id: Uuid) {
    let Some(mount) = tx.mounts.get(&id).map(|it| Mount::clone(it)) else { return };
    match (mount.aim, mount.phase) {
        (Aim::Release, Phase::Binding) => tx.delete(mount),
        (Aim::Release, Phase::Draining) if mount.copies.may_have_unsent => {
            copies::await_sending(tx, mount);
        }
        (Aim::Release, Phase::Draining) if has_left(tx, &mount) => {
            record(tx, "mount.released", &mount, "is unmounted");
            tx.delete(mount);
        }
        (Aim::Release, Phase::Draining) => {}
        (Aim::Release, _) => {
            let mut mount =
                Mount { generation: tx.new_generation, trial: None, detour: None, ..mount };
            let checkpoints =
                mount.request.checkpoints.as_ref().filter(|_| mount.copies.may_have_unsent);
            mount.copies.sends_until = checkpoints.map(|it| tx.now + it.deadline.0);
            enter(tx, Phase::Draining, mount);
        }
        (_, Phase::Binding) if tx.predecessor(&mount).is_some() => {}
        (_, phase) => {
            let wanted = with_settings(tx, &mount);
            let generation = tx.new_generation;
            if wanted.request != mount.request || matches!(phase, Phase::Binding | Phase::Draining)
            {
                return enter(
                    tx,
                    Phase::Preparing,
                    Mount { generation, is_forced: false, ..wanted },
                );
            }
            // It is no less ready for a change that a neighbour has made to their cufile.json.
            if wanted != mount {
                return tx.put(Mount { generation, ..wanted });
            }
            spare_a_drive(tx, &mount);
            follow_host(tx, mount);
        }
    }
}

/// Only the host can say so, unless its drives have been taken without its word too.
fn has_left(model: &Model, mount: &Mount) -> bool {
    let is_attached = |id: &DeviceId| {
        model.claim(*id).is_some_and(|claim| claim.host == mount.host && claim.order.is_some())
    };
    let is_away = model.host_report(&mount.host).is_none();
    match (model.mount_answer(mount), &mount.backing) {
        (Some(HostOutcome::Released(_)), _) => true,
        // Nothing can take a source from a host, whose agent will let go of it when it can.
        (answer, Backing::Source(_)) => {
            let is_hopeless = is_away
                || matches!(
                    answer,
                    Some(HostOutcome::Busy(_) | HostOutcome::Stuck(_) | HostOutcome::Failed(_))
                );
            mount.is_forced && is_hopeless || model.hosts[&mount.host].keep_off
        }
        _ => (mount.is_forced || is_away) && !model.array(mount).drives.iter().any(is_attached),
    }
}

/// The mount as its spec now has it. These can change without harm to its data.
fn with_settings(model: &Model, mount: &Mount) -> Mount {
    if mount.aim == Aim::Retire {
        return mount.clone();
    }
    let composition = &model.compositions[&mount.owner];
    let entries = &composition.shape.spec.storage;
    let request = entries.iter().find(|it| it.is_same_mount(&mount.request));
    let request = request.unwrap_or(&mount.request).clone();
    let gds = |other: &Mount| {
        entries.iter().find(|it| it.is_same_mount(&other.request)).map_or(Gds::Off, |it| it.gds)
    };
    let mut beside = model.mounts_on(&mount.host).filter(|it| it.owner == mount.owner);
    let cufile = (request.gds != Gds::Off).then(|| Cufile {
        composition: composition.id.clone(),
        allow_compat: entries.iter().all(|it| it.gds != Gds::Require),
        has_array: beside.any(|it| gds(it) != Gds::Off && model.array(it).drives.len() > 1),
        has_source: entries.iter().any(|it| it.source.is_some() && it.gds != Gds::Off),
    });
    Mount { copies: copies::under(model, mount, &request), request, cufile, ..mount.clone() }
}

fn change_array(tx: &mut Transaction, mount: &mut Mount, change: impl FnOnce(&mut Array)) {
    match &mut mount.backing {
        Backing::Scratch(array) => change(array),
        Backing::Source(_) => {}
        Backing::Volume(key) => {
            let mut volume = Volume::clone(&tx.volumes[key]);
            change(&mut volume.array);
            tx.put(volume);
        }
    }
}

/// A mirror goes on without a drive that has gone. That is recorded before the host hears of it, so
/// that the drive's old data can never pass for the volume's.
fn spare_a_drive(tx: &mut Transaction, mount: &Mount) {
    if let Some(gone) = tx.dispensable(tx.array(mount)) {
        record(tx, "mount.drive_lost", mount, &format!("goes on without {gone}"));
        change_array(tx, &mut mount.clone(), |array| {
            array.drives.retain(|id| *id != gone);
            array.lost = Some(gone);
        });
    }
}

fn follow_host(tx: &mut Transaction, mount: Mount) {
    let was_ready = mount.phase == Phase::Ready;
    let fault = match tx.mount_answer(&mount).cloned() {
        Some(HostOutcome::Mounted(found)) => return take_in(tx, mount, found),
        Some(HostOutcome::Failed(why)) => why,
        Some(HostOutcome::Stuck(what)) => format!("the host is waiting for {what}"),
        Some(HostOutcome::Waiting(what)) if was_ready => format!("the host is waiting for {what}"),
        None if tx.hosts[&mount.host].agentless => "the host runs no agent".to_owned(),
        None if mount.aim != Aim::Add && tx.observed.silent.contains(&mount.host) => {
            "the host's agent has gone silent".to_owned()
        }
        None if let Some(drive) = faulty_drive(tx, &mount).filter(|_| mount.aim != Aim::Add) => {
            format!("{drive} has a fault")
        }
        _ => return,
    };
    if mount.fault.is_none() {
        record(tx, "mount.fault", &mount, &format!("has a fault: {fault}"));
    }
    tx.put(Mount { fault: Some(fault), trial: None, ..mount });
}

pub(super) fn faulty_drive(model: &Model, mount: &Mount) -> Option<DeviceId> {
    let is_faulty = |id: &DeviceId| model.claim(*id).is_none_or(|claim| claim.fault.is_some());
    model.array(mount).drives.iter().copied().find(is_faulty)
}

fn take_in(tx: &mut Transaction, mut mount: Mount, found: Mounted) {
    change_array(tx, &mut mount, |array| {
        (array.is_made, array.format) = (true, array.format.or(found.format));
    });
    copies::take_in(tx, &mut mount);
    if mount.instance.replace(found.instance) != Some(found.instance) {
        mount.verified.clear();
    }
    mount.device_path = Some(found.device_path);
    let is_awaited = |asked| mount.trial.as_ref().is_some_and(|trial| trial.asked == asked);
    if let Some(measured) = found.measured.filter(|it| is_awaited(it.asked)) {
        let gpus: Vec<_> = paths::gpus_beside(tx, &mount).collect();
        let named = measured.results.into_iter().filter_map(|(address, result)| {
            let gpu =
                |address| gpus.iter().copied().find(|id| paths::address(tx, *id) == Some(address));
            let gpu = address.map_or(Some(None), |address| gpu(address).map(Some))?;
            Some((gpu, Verified { at: tx.now, result }))
        });
        (mount.trial, mount.verified) = (None, named.collect());
        record(tx, "mount.verified", &mount, "has been measured");
    }
    if let Some(detour) = paths::detour(tx, &mount).filter(|new| *new != mount.detour) {
        match &detour {
            Some(why) => record(tx, "mount.detour", &mount, &format!("is not direct: {why}")),
            None => record(tx, "mount.direct", &mount, "is no longer short of a direct path"),
        }
        mount.detour = detour;
    }
    if mount.phase != Phase::Ready {
        return enter(tx, Phase::Ready, mount);
    }
    if mount.fault.take().is_some() {
        record(tx, "mount.ready", &mount, "is ready again");
    }
    tx.put(mount);
}

/// Asks the hosts to measure each of a composition's mounts. One that is being measured goes on.
pub(super) fn verify(tx: &mut Transaction, key: &CompositionKey) -> Result<(), Problem> {
    let state = tx.composition(key)?.state;
    let mounts: Vec<_> = tx.mounts_of(key).cloned().collect();
    let refuse = |why: String| Err(Code::Conflict.because(why));
    if mounts.is_empty() {
        return refuse(format!("{key} has no mount to measure"));
    }
    if !matches!(state, CompositionState::Ready | CompositionState::Degraded) {
        return refuse(format!("{key} is {state}"));
    }
    for mount in mounts.into_iter().filter(|mount| mount.trial.is_none()) {
        if mount.aim != Aim::Keep
            || !matches!(tx.mount_answer(&mount), Some(HostOutcome::Mounted(_)))
        {
            return refuse(format!("{} is not ready on {}", mount.point, mount.host));
        }
        let is_ready = |id: &DeviceId| tx.claim(*id).is_some_and(|it| it.is_well_on(&mount.host));
        let gpus = paths::gpus_beside(tx, &mount)
            .filter(|_| mount.request.gds != Gds::Off)
            .filter(is_ready);
        let gpus = gpus.filter_map(|id| paths::address(tx, id)).collect();
        record(tx, "mount.verifying", &mount, "is being measured");
        tx.put(Mount { trial: Some(Trial { asked: tx.new_generation, gpus }), ..mount });
    }
    Ok(())
}

/// After a restore: forgets the mounts whose drives were disowned, and leaves them as they are on
/// their hosts. The rest get generations that no agent can have answered.
pub(super) fn reconcile(tx: &mut Transaction, key: &CompositionKey) {
    for mount in tx.mounts_of(key).cloned().collect::<Vec<_>>() {
        let is_held = |id: &DeviceId| id.kind == Kind::Nvme && tx.allocation(*id).is_some();
        if tx.array(&mount).drives.iter().all(is_held) {
            tx.put(Mount { generation: tx.new_generation, trial: None, ..mount });
        } else {
            record(tx, "mount.dropped", &mount, "is out of date, and forgotten");
            tx.delete(mount);
        }
    }
}

pub(super) fn want(mount: &Mount) -> Option<HostWant> {
    match mount.phase {
        Phase::Binding => None,
        Phase::Preparing | Phase::Ready => Some(HostWant::Use),
        Phase::Draining if mount.copies.may_have_unsent => Some(HostWant::Drain),
        Phase::Draining | Phase::Cleaning | Phase::Unbinding => Some(HostWant::Release),
    }
}

fn enter(tx: &mut Transaction, phase: Phase, mount: Mount) {
    if phase != mount.phase {
        record(tx, &format!("mount.{phase}"), &mount, &format!("is {phase}"));
    }
    tx.put(Mount { phase, fault: None, ..mount });
}

pub(super) fn record(tx: &mut Transaction, kind: &str, mount: &Mount, news: &str) {
    let message = format!("{} on {} {news}", mount.point, mount.host);
    tx.event(kind, Subject::Mount(&mount.owner, &mount.host), message);
}
