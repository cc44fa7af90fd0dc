//! What the clock ends: leases, the grace period of their scratch, and waiting in the queue. The
//! end of a lease begins a drain and nothing else, and erases no drive.

use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::limits::LEASE;
use laneyard_api::{
    Code, DeviceId, FabricName, Kind, Labels, Period, Problem, Redundancy, Spec, VolumeName,
    VolumeSpec, list,
};

use super::{compose, queue, volumes};
use crate::model::records::{
    Aim, Array, Backing, Composition, CompositionKey, Goal, Lease, Mount, Stage, Volume, VolumeKey,
};
use crate::model::{Due, Model, Subject, Transaction};

const LONGEST_WARNING: Duration = Duration::from_secs(3600);
const LABEL: &str = "laneyard/scratch-of";

fn over_limit(model: &Model, key: &CompositionKey, length: Duration) -> Result<(), Problem> {
    let tenant = &key.tenant;
    match model.tenant(tenant)?.max_lease {
        Some(most) if length > most.0 => Err(Code::QuotaExceeded
            .because(format!("a lease of tenant {tenant} may end no more than {most} ahead"))),
        _ => Ok(()),
    }
}

/// Returns the lease that is to replace a running one, which only another length in the spec does.
pub(super) fn check(
    tx: &Transaction,
    key: &CompositionKey,
    spec: &Spec,
) -> Result<Option<Lease>, Problem> {
    let running = tx.composition(key).ok().filter(|it| it.lease.is_some());
    let is_new = |_: &Period| running.is_none_or(|it| it.shape.spec.lease != spec.lease);
    let Some(Period(length)) = spec.lease.filter(is_new) else { return Ok(None) };
    over_limit(tx, key, length)?;
    Ok(running.map(|_| until(tx.now + length, tx.now)))
}

fn until(expires_at: Timestamp, now: Timestamp) -> Lease {
    let notice = (expires_at.duration_since(now).unsigned_abs() / 4).min(LONGEST_WARNING);
    Lease { expires_at, warns_at: Some(expires_at - notice) }
}

/// The lease of a composition that has just become ready.
pub(super) fn start(tx: &Transaction, it: &Composition) -> Option<Lease> {
    let length = tx.lease_length(&it.key.tenant, &it.shape.spec);
    it.lease.or_else(|| Some(until(tx.now + length?, tx.now)))
}

pub(super) fn renew(
    tx: &mut Transaction,
    key: &CompositionKey,
    expires_at: Option<Timestamp>,
) -> Result<(), Problem> {
    let mut it = tx.composition(key)?.clone();
    compose::refuse_if_decomposing(&it)?;
    if it.ready_revision.is_none() {
        return Err(
            Code::Conflict.because(format!("{key} has not been ready, so no lease has begun"))
        );
    }
    if it.lease.map(|lease| lease.expires_at) == expires_at {
        return Ok(());
    }
    let message = match expires_at {
        Some(end) => {
            let length = end.duration_since(tx.now).try_into().ok().filter(|it| *it <= LEASE);
            let why = format!("a lease must end in the future, and within {}", Period(LEASE));
            over_limit(tx, key, length.ok_or_else(|| Code::InvalidRequest.because(why))?)?;
            format!("the lease of {key} now ends at {end:.0}")
        }
        None => {
            over_limit(tx, key, Duration::MAX)?;
            // Or its next change would start another.
            it.proven.iter_mut().chain([&mut it.shape]).for_each(|it| it.spec.lease = None);
            format!("{key} no longer has a lease")
        }
    };
    tx.event("composition.renewed", Subject::Composition(key), message);
    let lease = expires_at.map(|end| until(end, tx.now));
    tx.put(Composition { lease, etag: compose::etag(tx), ..it });
    Ok(())
}

/// A database that may be behind may have lost a renewal.
fn is_in_doubt(model: &Model, fabric: &FabricName) -> bool {
    model.is_frozen(fabric) || !model.observed.vouched.contains(fabric)
}

pub(super) fn tick(tx: &mut Transaction) {
    for due in Vec::from_iter(tx.due_by(tx.now).cloned()) {
        match due {
            Due::Composition(key) => look_at(tx, Composition::clone(&tx.compositions[&key])),
            Due::Volume(key) => end_grace(tx, Volume::clone(&tx.volumes[&key])),
            Due::Sending(mount) => drop(tx.mounts_to_advance.insert(mount)),
        }
    }
}

fn look_at(tx: &mut Transaction, it: Composition) {
    let key = it.key.clone();
    let mut fabrics = it.shape.hosts.iter().flat_map(|host| tx.adapters(host));
    let must_wait = fabrics.any(|(fabric, _)| is_in_doubt(tx, fabric));
    drop(fabrics);
    match (it.ticket.clone(), it.lease) {
        (Some(ticket), _) => queue::give_up(tx, it, ticket),
        _ if must_wait => {}
        (None, Some(lease @ Lease { warns_at: Some(_), expires_at })) => {
            let message =
                format!("the lease of {key} ends at {expires_at:.0}; `laneyard renew` extends it");
            tx.event("composition.expiring", Subject::Composition(&key), message);
            tx.put(Composition { lease: Some(Lease { warns_at: None, ..lease }), ..it });
        }
        (None, _) => {
            let kept = match list(keep_scratch(tx, &it)) {
                none if none.is_empty() => none,
                some => format!(
                    "; its scratch is kept for {} as {some}",
                    Period(tx.tenants[&key.tenant].grace())
                ),
            };
            let message = format!("the lease of {key} has ended{kept}");
            tx.event("composition.expired", Subject::Composition(&key), message);
            compose::decompose(tx, &key, None);
        }
    }
}

/// Makes a volume of each file system, and of each port's raw drives, that has been ready.
fn keep_scratch(tx: &mut Transaction, it: &Composition) -> Vec<VolumeKey> {
    let mut kept = Vec::new();
    let mounts = tx.mounts_of(&it.key).filter(|it| it.aim != Aim::Release);
    for mut mount in Vec::from_iter(mounts.cloned()) {
        if let Backing::Scratch(Array { is_made: true, .. }) = &mount.backing {
            kept.push(make_volume(tx, &mut mount));
            tx.put(mount);
        }
    }
    let staying = tx.allocations_of(&it.key).filter(|it| it.goal != Goal::Release);
    let held = Vec::from_iter(staying.map(|it| it.id.device).filter(|id| id.kind == Kind::Nvme));
    for id in &held {
        // One that was had back after an earlier lease gets a whole grace period again.
        let earlier = tx.devices[id].volume.as_ref().map(|key| Volume::clone(&tx.volumes[key]));
        if let Some(mut volume) =
            earlier.filter(|it| it.expires_at.is_some() && !kept.contains(&it.key))
        {
            kept.push(volume.key.clone());
            volume.spec.labels = scratch_of(it);
            tx.put(volume);
        }
        let is_loose =
            |id: &DeviceId| tx.devices[id].volume.is_none() && tx.devices[id].dirt.is_some();
        if is_loose(id) && tx.mount_over(&tx.devices[id]).is_none() {
            let array = Array { drives: vec![*id], format: None, is_made: true, lost: None };
            kept.push(reserve(tx, it, &format!(".{id}"), array));
        }
    }
    kept.iter().for_each(|key| reserve_port_mates(tx, key, &held));
    kept
}

/// What shares a port with a volume is lent only with it.
fn reserve_port_mates(tx: &mut Transaction, key: &VolumeKey, among: &[DeviceId]) {
    let ports = Vec::from_iter(tx.drives_of(key).map(|it| it.place.fabric_port()));
    let mates = ports.iter().flat_map(|port| tx.devices_at(port));
    let mates = mates.filter(|it| among.contains(&it.id) && it.volume.is_none());
    for id in Vec::from_iter(mates.map(|it| it.id)) {
        tx.change_device(id, |device| device.volume = Some(key.clone()));
    }
}

/// A temporary one, named after the composition and the mount. The caller stores the mount.
fn make_volume(tx: &mut Transaction, mount: &mut Mount) -> VolumeKey {
    let of = Composition::clone(&tx.compositions[&mount.owner]);
    let is_alone = of.shape.hosts == [mount.host.clone()];
    let host = if is_alone { String::new() } else { format!(".{}", mount.host) };
    let point = mount.point.as_str()[1..].to_lowercase().replace(['/', '+'], "-");
    let key = reserve(tx, &of, &format!("{host}.{point}"), tx.array(mount).clone());
    mount.backing = Backing::Volume(key.clone());
    key
}

/// Makes sure that no release and no clock erases a mount's drives. The caller stores the mount.
pub(super) fn keep_for_good(tx: &mut Transaction, mount: &mut Mount) -> VolumeKey {
    let key = match &mount.backing {
        Backing::Volume(key) => key.clone(),
        _ => make_volume(tx, mount),
    };
    let leaving = tx.allocations_of(&mount.owner).filter(|it| it.goal == Goal::Release);
    let drives = Vec::from_iter(leaving.map(|it| it.id.device).filter(|id| id.kind == Kind::Nvme));
    reserve_port_mates(tx, &key, &drives);
    make_permanent(tx, &key);
    key
}

fn scratch_of(composition: &Composition) -> Labels {
    let mut labels = Labels::default();
    // A composition's name is short and plain enough.
    let _ = labels.insert(LABEL, composition.key.name.as_str());
    labels
}

fn reserve(tx: &mut Transaction, of: &Composition, suffix: &str, array: Array) -> VolumeKey {
    let (tenant, stem) = (&of.key.tenant, format!("{:.60}{suffix:.60}", of.key.name));
    let names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
    let key = (names.filter_map(|it| it.parse::<VolumeName>().ok()))
        .map(|name| VolumeKey { tenant: tenant.clone(), name })
        .find(|key| !tx.volumes.contains_key(key))
        .expect("there are more numbers than volumes");

    let spec = VolumeSpec {
        amount: Default::default(),
        ids: array.drives.iter().map(|id| (*id).into()).collect(),
        import: true,
        fabric: None,
        redundancy: Redundancy::None,
        filesystem: None,
        labels: scratch_of(of),
    };
    for id in &array.drives {
        tx.change_device(*id, |device| device.volume = Some(key.clone()));
    }
    tx.put(Volume {
        key: key.clone(),
        spec,
        array,
        etag: compose::etag(tx),
        created_at: tx.now,
        created_by: of.created_by.clone(),
        expires_at: Some(tx.now + tx.tenants[tenant].grace()),
        unsent_to: None,
    });
    key
}

fn end_grace(tx: &mut Transaction, volume: Volume) {
    let key = volume.key.clone();
    if tx.drives_of(&key).any(|drive| is_in_doubt(tx, &drive.place.fabric)) {
        return;
    }
    // Its job is still holding on, so its owner has had no chance to compose it.
    if volumes::delete(tx, &key).is_err() {
        let expires_at = Some(tx.now + tx.tenants[&key.tenant].grace());
        tx.put(Volume { expires_at, ..volume });
    }
}

/// The grace period runs from when the volume could first be composed again.
pub(super) fn begin_grace(tx: &mut Transaction, gone: &Composition) {
    let label = scratch_of(gone);
    let is_its = |it: &&Volume| it.key.tenant == gone.key.tenant && it.spec.labels.include(&label);
    let grace = tx.tenants[&gone.key.tenant].grace();
    for volume in Vec::from_iter(tx.temporary_volumes().filter(is_its).cloned()) {
        tx.put(Volume { expires_at: Some(tx.now + grace), ..volume });
    }
}

/// Kept scratch that has been composed again is evidently wanted.
pub(super) fn keep_what_is_mounted(tx: &mut Transaction, key: &CompositionKey) {
    let volumes =
        tx.mounts_of(key).filter(|it| it.aim == Aim::Keep).filter_map(|it| match &it.backing {
            Backing::Volume(volume) => Some(volume.clone()),
            _ => None,
        });
    Vec::from_iter(volumes).iter().for_each(|volume| make_permanent(tx, volume));
}

fn make_permanent(tx: &mut Transaction, key: &VolumeKey) {
    let volume = Volume::clone(&tx.volumes[key]);
    if volume.expires_at.is_some() {
        tx.event("volume.kept", Subject::Tenant(&key.tenant), format!("{key} is now permanent"));
        tx.put(Volume { expires_at: None, ..volume });
    }
}

/// After a restore, a lease may have been renewed since the backup, and a volume composed.
pub(super) fn allow_for_lost_time(tx: &mut Transaction, fabric: &FabricName) {
    let is_there = |it: &&Volume| tx.drives_of(&it.key).any(|it| it.place.fabric == *fabric);
    for key in Vec::from_iter(tx.temporary_volumes().filter(is_there).map(|it| it.key.clone())) {
        make_permanent(tx, &key);
    }
    let is_leased_there = |it: &&Composition| {
        let is_there = it.shape.hosts.iter().any(|host| tx.adapter(host, fabric).is_some());
        is_there && it.lease.is_some() && it.stage != Stage::Decomposing
    };
    for it in
        Vec::from_iter(tx.compositions.values().map(|it| &**it).filter(is_leased_there).cloned())
    {
        let soonest = tx.now + tx.tenants[&it.key.tenant].grace();
        if it.lease.is_some_and(|lease| lease.expires_at < soonest) {
            let message =
                format!("after the restore, the lease of {} ends at {soonest:.0}", it.key);
            tx.event("composition.renewed", Subject::Composition(&it.key), message);
            tx.put(Composition { lease: Some(until(soonest, tx.now)), ..it });
        }
    }
}
