//! A mount's stage-in and checkpoints. The host does the copying; this records what is done, and
//! keeps the drives from being erased until the host has said that no checkpoint is left on them.

use laneyard_api::agent::{Errand, HostOutcome, Rank, Staging, Tiering};
use laneyard_api::rest::Phase;
use laneyard_api::{
    Capacity, Checkpoints, Fingerprint, SourceName, StorageRequest, count_of, list,
};

use super::leases;
use super::mounts::{faulty_drive, record};
use crate::model::records::{Aim, Backing, Copies, Mount, Volume};
use crate::model::{Model, Transaction};

/// A mount that has been ready counts among the hosts that have, so that a resize which may yet be
/// rolled back does not leave its checkpoints waiting for a part that never comes.
fn rank(model: &Model, mount: &Mount) -> Option<Rank> {
    let composition = &model.compositions[&mount.owner];
    let proven = composition.proven.as_ref().filter(|_| mount.aim != Aim::Add);
    let mut hosts = proven.unwrap_or(&composition.shape).hosts.clone();
    hosts.sort();
    Some(Rank {
        index: hosts.iter().position(|host| *host == mount.host)?.try_into().ok()?,
        of: hosts.len().try_into().ok()?,
        run: Fingerprint::of(format!("{} {}", composition.id, list(&hosts))).hex()[..16].to_owned(),
    })
}

fn sends(model: &Model, mount: &Mount, request: &StorageRequest) -> bool {
    let source = request.checkpoints.as_ref().and_then(|it| model.source_for(mount, &it.to.source));
    source.is_some_and(|it| !it.spec.read_only)
}

/// What still holds of a mount's copies once it answers `request`.
pub(super) fn under(model: &Model, mount: &Mount, request: &StorageRequest) -> Copies {
    if request.stage_in.is_none() && request.checkpoints.is_none() {
        return Copies::default();
    }
    let (old, copies) = (&mount.request, mount.copies.clone());
    let start = |it: &Checkpoints| (it.to.clone(), it.restore, it.storage_class.clone());
    let is_same_store =
        old.checkpoints.as_ref().map(start) == request.checkpoints.as_ref().map(start);
    Copies {
        rank: rank(model, mount).or(copies.rank),
        staged: copies.staged.filter(|_| old.stage_in == request.stage_in),
        restored: copies.restored.filter(|_| is_same_store),
        may_have_unsent: copies.may_have_unsent && sends(model, mount, request),
        sends_until: None,
        ..copies
    }
}

/// What is done is never asked for again, so a reboot overwrites nothing that a job has changed.
pub(super) fn errands(model: &Model, mount: &Mount) -> Vec<Errand> {
    let (Mount { request, copies, .. }, is_leaving) = (mount, mount.phase == Phase::Draining);
    let Some(rank) = copies.rank.clone() else { return Vec::new() };
    let item = |name: &SourceName| Some(model.source_for(mount, name)?.item());
    let staging = request.stage_in.clone().filter(|_| copies.staged.is_none() && !is_leaving);
    let staging = staging.and_then(|request| {
        Some(Staging { source: item(&request.from.source)?, request, rank: rank.clone() })
    });
    let tiering = request
        .checkpoints
        .clone()
        .and_then(|request| Some(Tiering { source: item(&request.to.source)?, request, rank }));
    let restoring = tiering.clone().filter(|_| copies.restored.is_none() && !is_leaving);
    let sending =
        tiering.filter(|it| !it.source.spec.read_only && (!is_leaving || copies.may_have_unsent));
    (staging.map(Errand::Stage).into_iter().chain(restoring.map(Errand::Restore)))
        .chain(sending.map(Errand::Send))
        .collect()
}

/// The host has called the mount ready, so each copy that comes first has ended.
pub(super) fn take_in(tx: &mut Transaction, mount: &mut Mount) {
    let said = tx.transfers(mount).cloned().unwrap_or_default();
    if let (None, Some(stage_in)) = (&mount.copies.staged, &mount.request.stage_in) {
        let done = said.stage_in.unwrap_or_default();
        let (objects, size) = (count_of(done.objects, "object"), Capacity(done.bytes));
        record(
            tx,
            "mount.staged",
            mount,
            &format!("has {objects} ({size}) from {}", stage_in.from),
        );
        mount.copies.staged = Some(done);
    }
    if let (None, Some(checkpoints)) = (&mount.copies.restored, &mount.request.checkpoints) {
        let done = said.restore.unwrap_or_default();
        if let Some(name) = &done.checkpoint {
            record(tx, "mount.restored", mount, &format!("has {name} from {}", checkpoints.to));
        }
        mount.copies.newest_sent.clone_from(&done.checkpoint);
        mount.copies.restored = Some(done);
    }
    mount.copies.may_have_unsent = sends(tx, mount, &mount.request);
    note_sent(tx, mount);
}

fn note_sent(tx: &mut Transaction, mount: &mut Mount) {
    let newest = tx.transfers(mount).and_then(|it| it.checkpoints.as_ref()?.newest_sent.clone());
    let news = newest.filter(|name| Some(name) != mount.copies.newest_sent.as_ref());
    if let Some((name, checkpoints)) = news.zip(mount.request.checkpoints.as_ref()) {
        record(
            tx,
            "mount.checkpoint_sent",
            mount,
            &format!("has sent {name} to {}", checkpoints.to),
        );
        mount.copies.newest_sent = Some(name);
    }
}

/// For a mount that is leaving and may have unsent checkpoints. What the host has not said counts
/// as unsent.
pub(super) fn await_sending(tx: &mut Transaction, mut mount: Mount) {
    note_sent(tx, &mut mount);
    let answer = tx.mount_answer(&mount);
    let can_answer = tx.host_report(&mount.host).is_some() && faulty_drive(tx, &mount).is_none();
    let is_over = mount.copies.sends_until.is_some_and(|end| end <= tx.now)
        || tx.hosts[&mount.host].keep_off
        || mount.is_forced && (answer.is_some() || !can_answer);
    let is_kept = match answer {
        Some(HostOutcome::Drained) => false,
        // It says so only with nothing unsent.
        Some(HostOutcome::Busy(_)) if mount.is_forced => false,
        Some(HostOutcome::Busy(_)) => return tx.put(mount),
        _ if is_over => {
            let volume = leases::keep_for_good(tx, &mut mount);
            let news = format!("may have unsent checkpoints, which stay in {volume}");
            record(tx, "mount.checkpoints_kept", &mount, &news);
            true
        }
        _ => return tx.put(mount),
    };
    if let (Backing::Volume(key), Some(checkpoints)) = (&mount.backing, &mount.request.checkpoints)
    {
        let unsent_to = is_kept.then(|| checkpoints.to.clone());
        tx.put(Volume { unsent_to, ..Volume::clone(&tx.volumes[key]) });
    }
    let drives = tx.array(&mount).drives.iter();
    let ports = Vec::from_iter(drives.map(|id| tx.devices[id].place.fabric_port()));
    tx.ports_to_advance.extend(ports);
    let copies = Copies { may_have_unsent: false, sends_until: None, ..mount.copies.clone() };
    tx.put(Mount { copies, generation: tx.new_generation, ..mount });
}
