//! Mounts, paths and volumes as their users see them.

use laneyard_api::agent::{AgentId, HostOutcome};
use laneyard_api::limits::PATHS;
use laneyard_api::rest::{self, Contents, DeviceState, PathKind, Phase, VolumeState};
use laneyard_api::{
    Code, DeviceId, Finding, FindingCode, Gds, HostName, Kind, Layout, Severity, TenantName,
    Throughput, VolumeName, count_of, list,
};

use super::{after, sources};
use crate::model::Model;
use crate::model::records::{Array, Composition, CompositionKey, Device, Mount, Volume, VolumeKey};
use crate::paths::{self, Scene};

fn contents(model: &Model, array: &Array) -> Contents {
    Contents {
        filesystem: array.format.map(|it| it.filesystem.into()),
        raid: array.format.and_then(|it| it.raid).map(Into::into),
        uuid: array.format.filter(|_| array.is_made).map(|it| it.uuid),
        size_bytes: model.capacity(array),
    }
}

fn unready_drive(model: &Model, mount: &Mount) -> Option<DeviceId> {
    let is_unready = |id: &DeviceId| !model.claim(*id).is_some_and(|it| it.is_well_on(&mount.host));
    model.array(mount).drives.iter().copied().find(is_unready)
}

/// Worded to follow "waiting for".
fn waiting_for(model: &Model, mount: &Mount) -> Option<String> {
    let (host, agent) = (&mount.host, AgentId::Host(mount.host.clone()));
    if let Some(why) = mount.fault.as_ref().or(mount.detour.as_ref()) {
        return Some(format!("a fault to clear: {why}"));
    }
    let needs_drives = mount.phase != Phase::Draining || mount.copies.may_have_unsent;
    let drive = unready_drive(model, mount).filter(|_| needs_drives);
    Some(match (mount.phase, model.mount_answer(mount), drive) {
        (Phase::Ready, ..) => return None,
        (Phase::Draining, _, Some(drive)) => {
            format!(
                "{drive}, which may have unsent checkpoints, to be ready, or else their deadline"
            )
        }
        (_, _, Some(drive)) => format!("{drive} to be ready"),
        (Phase::Binding, ..) => format!("the old {} to go", model.predecessor(mount)?.point),
        (_, Some(HostOutcome::Waiting(what) | HostOutcome::Stuck(what)), _) => {
            let trouble = model.transfers(mount).and_then(|it| it.trouble());
            trouble.map_or_else(|| what.clone(), |why| format!("{what}, after this: {why}"))
        }
        (_, Some(HostOutcome::Busy(user)), _) => format!("its user to let go: {user}"),
        (_, Some(HostOutcome::Failed(why)), _) => format!("a fault to clear: {why}"),
        _ if let Some(trouble) = model.agent_condition(&agent) => {
            format!("{}, which {trouble}", agent.in_words())
        }
        (Phase::Draining, ..) => format!("{host} to unmount it"),
        _ => format!("{host} to mount it"),
    })
}

fn mirror_findings(array: &Array, missing: u32) -> Vec<Finding> {
    let warn = |code: FindingCode, detail: String, fix| code.found(Severity::Warning, detail, fix);
    let cost = array.is_mirror().then(|| {
        let detail = "GPUDirect Storage cannot read a mirror directly, so GPUs get its data through \
                      host memory";
        warn(FindingCode::Raid, detail.to_owned(), "Keep what the GPUs read on scratch, or on a volume without one")
    });
    let lost =
        array.lost.map(|id| id.to_string()).or((missing > 0).then(|| count_of(missing, "drive")));
    let lost = lost.map(|drive| {
        let detail = format!("its mirror is without {drive}, so another failure may lose its data");
        warn(FindingCode::MirrorDegraded, detail, "Copy the data to a new volume")
    });
    lost.into_iter().chain(cost).collect()
}

pub(super) fn mount(model: &Model, mount: &Mount) -> rest::Mount {
    let (array, answer) = (model.array(mount), model.mount_answer(mount));
    let gpus: Vec<_> = paths::gpus_beside(model, mount).collect();
    let estimated_ceiling = paths::mount_ceiling(model, &gpus, &array.drives);
    let missing = if let Some(HostOutcome::Mounted(it)) = answer { it.missing_drives } else { 0 };
    let transfers = sources::transfers(model, mount);
    let mut findings =
        [mirror_findings(array, missing), sources::findings(model, mount, &transfers)].concat();
    let asked =
        mount.request.scratch.throughput.filter(|_| mount.request.layout != Some(Layout::Separate));
    if let Some((asked, limit)) =
        asked.zip(estimated_ceiling.as_ref()).filter(|it| it.1.bytes_per_second < it.0.0)
    {
        let detail = format!(
            "{asked} was asked for, but the link {} allows an estimated {}",
            limit.narrowest_link,
            Throughput(limit.bytes_per_second)
        );
        let fix = "Ask for no more GPUs and drives than one switch has free";
        findings.push(FindingCode::SharedLink.found(Severity::Warning, detail, fix));
    }
    let is_binding = mount.phase == Phase::Preparing && unready_drive(model, mount).is_some();
    rest::Mount {
        host: mount.host.clone(),
        mount: mount.point.clone(),
        phase: if is_binding { Phase::Binding } else { mount.phase }.into(),
        waiting_for: waiting_for(model, mount),
        code: matches!(answer, Some(HostOutcome::Busy(_))).then(|| Code::DeviceBusy.into()),
        leaving: mount.is_leaving(),
        volume: mount.request.volume.clone(),
        source: mount.request.source.clone(),
        drives: array.drives.clone(),
        contents: contents(model, array),
        device_path: mount.device_path.clone(),
        gds: mount.request.gds.into(),
        read_only: model.is_read_only(mount),
        cufile_json: mount.cufile.as_ref().map(|it| it.path()),
        estimated_ceiling,
        findings,
        verifying: mount.trial.is_some(),
        verified: verified(model, mount, None),
        transfers,
        sends_until: mount.copies.sends_until,
    }
}

pub fn is_verifying(model: &Model, key: &CompositionKey) -> bool {
    model.mounts_of(key).any(|mount| mount.trial.is_some())
}

fn verified(model: &Model, mount: &Mount, gpu: Option<DeviceId>) -> Option<rest::Verified> {
    let (_, found) = mount.verified.iter().find(|(measured, _)| *measured == gpu)?;
    let is_the_same = |gpu| model.claim(gpu).is_some_and(|claim| claim.since <= found.at);
    (gpu.is_none_or(is_the_same) && mount.fault.is_none()).then(|| found.clone())
}

pub(super) fn paths(model: &Model, composition: &Composition) -> Vec<rest::Path> {
    let mut all = Vec::new();
    for to_mounts in [true, false] {
        for host in &composition.shape.hosts {
            let room = PATHS - all.len();
            if room > 0 && (!to_mounts || !composition.shape.spec.storage.is_empty()) {
                all.extend(paths_on(model, composition, host, to_mounts, room));
            }
        }
    }
    all
}

fn paths_on(
    model: &Model,
    Composition { key, .. }: &Composition,
    host: &HostName,
    to_mounts: bool,
    room: usize,
) -> Vec<rest::Path> {
    let devices = paths::ends(model, key, host);
    let of_kind = |kind| devices.iter().map(|it| it.id).filter(move |id| id.kind == kind);
    if devices.len() < 2 && !to_mounts || of_kind(Kind::Gpu).next().is_none() {
        return Vec::new();
    }
    let is_judged =
        |it: &&Mount| it.owner == *key && !it.is_leaving() && it.request.gds != Gds::Off;
    let mut mounts: Vec<_> = model.mounts_on(host).filter(is_judged).collect();
    mounts.sort_by_key(|mount| &mount.point);
    let scene = Scene::new(model, host, &devices, mounts.iter().find_map(|it| it.cufile.as_ref()));
    let to_mount = |(gpu, mount): (DeviceId, &Mount)| rest::Path {
        host: host.clone(),
        from: gpu,
        to: mount.point.to_string(),
        kind: PathKind::Mount.into(),
        switches: match mount.request.source {
            Some(_) => paths::switches(model, gpu, scene.nic_for(gpu, Some(mount)).as_slice()),
            None => paths::switches(model, gpu, &model.array(mount).drives),
        },
        judgement: scene.to_mount(gpu, mount),
        planned: scene.is_planned(gpu) || scene.facts_of(mount).is_none(),
        verified: verified(model, mount, Some(gpu)),
    };
    let to_device = |(gpu, other): (DeviceId, DeviceId)| rest::Path {
        host: host.clone(),
        from: gpu,
        to: other.to_string(),
        kind: if other.kind == Kind::Gpu { PathKind::Gpu } else { PathKind::Nic }.into(),
        switches: paths::switches(model, gpu, &[other]),
        judgement: scene.to_device(gpu, other),
        planned: scene.is_planned(gpu) || scene.is_planned(other),
        verified: None,
    };
    let pair_with = |other| of_kind(Kind::Gpu).map(move |gpu| (gpu, other));
    if to_mounts {
        let pairs =
            mounts.iter().flat_map(|mount| of_kind(Kind::Gpu).map(move |gpu| (gpu, *mount)));
        return pairs.take(room).map(to_mount).collect();
    }
    let peers = of_kind(Kind::Gpu).flat_map(pair_with).map(|(a, b)| (b, a)).filter(|(a, b)| a < b);
    of_kind(Kind::Nic).flat_map(pair_with).chain(peers).take(room).map(to_device).collect()
}

pub fn volumes<'a>(
    model: &'a Model,
    tenant: &'a TenantName,
    cursor: Option<VolumeName>,
) -> impl Iterator<Item = &'a Volume> {
    let from =
        model.volumes.range(after(cursor.map(|name| VolumeKey { tenant: tenant.clone(), name })));
    from.map(|(_, volume)| &**volume).filter(move |volume| volume.key.tenant == *tenant)
}

pub fn volume(model: &Model, volume: &Volume) -> rest::Volume {
    let Volume { key, array, spec, .. } = volume;
    let (user, spared) = (model.user_of(key), model.dispensable(array));
    let mount = model.mounts_from(key).min_by_key(|mount| mount.is_leaving());
    let trouble = |drive: &Device| match model.standing(drive) {
        _ if !drive.present => Some(format!("{} has left its slot", drive.id)),
        (DeviceState::Reserved | DeviceState::Claimed, _) => None,
        (DeviceState::Quarantined, reason) => Some(format!(
            "{} is quarantined: {}; an administrator's `laneyard volumes import {} {}` ends that",
            drive.id,
            reason?,
            key.name,
            list(&array.drives).replace(',', "")
        )),
        (state, reason) => Some(format!("{} is {state}: {}", drive.id, reason?)),
    };
    let mut needed = array.drives.iter().filter(|id| Some(**id) != spared);
    let reason = needed.find_map(|id| trouble(&model.devices[id]));
    let state = match (user, &reason) {
        (Some(_), _) => VolumeState::Composed,
        (None, Some(_)) => VolumeState::Unavailable,
        (None, None) => VolumeState::Idle,
    };
    let unsent = volume.unsent_to.as_ref().filter(|_| user.is_none()).map(|to| {
        format!("it may have checkpoints that were not sent; compose it with `checkpoints: {to}` to send them")
    });
    let mirror = array.lost.or(spared).map(|id| format!("its mirror is without {id}"));
    rest::Volume {
        name: key.name.clone(),
        tenant: key.tenant.clone(),
        state: state.into(),
        reason: reason.or(mirror).or(unsent),
        spec: serde_json::to_value(spec).unwrap_or_default(),
        fabric: model.devices[&array.drives[0]].place.fabric.clone(),
        drives: array.drives.clone(),
        other_drives: model
            .drives_of(key)
            .map(|it| it.id)
            .filter(|id| !array.drives.contains(id))
            .collect(),
        contents: contents(model, array),
        composition: user.map(|user| user.name.clone()),
        host: mount.map(|mount| mount.host.clone()),
        mount: mount.map(|mount| mount.point.clone()),
        findings: mirror_findings(&Array { lost: array.lost.or(spared), ..array.clone() }, 0),
        labels: spec.labels.clone(),
        etag: volume.etag.clone(),
        created_at: volume.created_at,
        created_by: volume.created_by.clone(),
        expires_at: volume.expires_at,
    }
}
