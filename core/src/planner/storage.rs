//! Whether a host can have the mounts that were chosen for it, and which drives a new volume gets.

use std::cmp::Reverse;

use laneyard_api::agent::{Cufile, Format};
use laneyard_api::limits::DRIVES_PER_MOUNT;
use laneyard_api::rest::DeviceState;
use laneyard_api::{
    Code, CompositionId, DeviceId, Filesystem, Gds, HostName, Kind, Layout, MountPoint, Obstacle,
    ObstacleKind, Problem, Raid, Redundancy, Spec, StorageRequest, TenantName, Uuid, Verdict,
    VolumeSpec, count_of,
};

use super::basket::{Basket, group_by};
use super::needs::{answering, count_for, sort_of};
use super::pool::{Pool, View};
use super::refusal::Obstruction;
use super::sources;
use crate::model::Model;
use crate::model::records::{Array, Device, NO_DRIVES, VolumeKey};
use crate::paths::{self, Scene};

/// The file systems that scratch on these drives comes to. `seed` names them.
pub(crate) fn scratch(
    request: &StorageRequest,
    drives: &[DeviceId],
    seed: &str,
) -> Vec<(MountPoint, Array)> {
    let array = |point: MountPoint, drives: &[DeviceId]| {
        let format = Some(Format {
            filesystem: request.filesystem.unwrap_or(Filesystem::Xfs),
            uuid: Uuid::of(format!("{seed} {point}")),
            raid: (drives.len() > 1).then_some(Raid::Raid0),
        });
        (point, Array { drives: drives.to_vec(), format, is_made: false, lost: None })
    };
    match request.layout {
        Some(Layout::Separate) => drives
            .chunks(1)
            .enumerate()
            .map(|(at, it)| array(request.mount.numbered(at), it))
            .collect(),
        Some(Layout::Raid0) | None => vec![array(request.mount.clone(), drives)],
    }
}

/// What a host has already is not held against a resize that only keeps it.
pub(super) fn check(pool: &Pool, basket: &Basket, spec: &Spec) -> Result<(), Obstruction> {
    let (model, host) = (pool.model, basket.host);
    let mut planned = Vec::new();
    for (request, entry) in spec.storage.iter().zip(spec.devices.len()..) {
        let drives = basket.chosen_for(entry);
        if drives.len() > DRIVES_PER_MOUNT as usize {
            let why = format!(
                "{} would need {} drives, but the limit is {DRIVES_PER_MOUNT}",
                request.mount,
                drives.len()
            );
            return Err(Obstruction::Mount { host: host.clone(), why });
        }
        let arrays = match request.volume.clone() {
            Some(name) => {
                let volume = &model.volumes[&VolumeKey { tenant: pool.key.tenant.clone(), name }];
                vec![(request.mount.clone(), Array { drives, ..volume.array.clone() })]
            }
            None if request.source.is_some() => vec![(request.mount.clone(), NO_DRIVES.clone())],
            None => scratch(request, &drives, ""),
        };
        let old = answering(model, pool.key, host, request);
        if old.is_empty() {
            pool.check_host(host)?;
            if let Some(why) = arrays.iter().find_map(|(_, it)| lack(pool, host, request, it)) {
                return Err(Obstruction::Mount { host: host.clone(), why });
            }
        }
        sources::check(pool, host, (spec, request), old.first().copied())
            .map_err(|why| Obstruction::Source { why })?;
        let was_required = old.first().is_some_and(|mount| mount.request.gds == Gds::Require);
        planned.push((entry, request, was_required, arrays));
    }
    planned.retain(|(_, request, ..)| request.gds != Gds::Off);
    if planned.iter().all(|(_, request, ..)| request.gds != Gds::Require) {
        return Ok(());
    }
    let has_array = planned.iter().flat_map(|it| &it.3).any(|(_, it)| it.drives.len() > 1);
    let has_source = planned.iter().any(|(_, request, ..)| request.source.is_some());
    let cufile = Cufile {
        composition: CompositionId::dry_run(),
        allow_compat: false,
        has_array,
        has_source,
    };
    let devices: Vec<_> = basket.contents().collect();
    let scene = Scene::new(model, host, &devices, Some(&cufile));
    for (entry, request, was_required, arrays) in planned {
        let is_new = |gpu: &&&Device| !was_required || model.allocation(gpu.id).is_none();
        let gpus = devices.iter().filter(|it| it.id.kind == Kind::Gpu).filter(is_new);
        for gpu in gpus.filter(|_| request.gds == Gds::Require) {
            for (point, array) in &arrays {
                let judgement =
                    match request.source.as_ref().map(|it| &model.sources[&pool.key.source(it)]) {
                        Some(source) => scene.to_source(gpu.id, point, &source.spec, None),
                        None => scene.to_drives(gpu.id, point, array, None),
                    };
                if judgement.verdict.is(Verdict::CompatOnly) {
                    let why = paths::obstacle(gpu.id, point, &judgement);
                    return Err(Obstruction::Gds { entry, host: host.clone(), why });
                }
            }
        }
    }
    Ok(())
}

/// What a host lacks for a new mount.
fn lack(pool: &Pool, name: &HostName, request: &StorageRequest, array: &Array) -> Option<String> {
    let (host, point) = (&pool.model.hosts[name], &request.mount);
    if host.agentless {
        return Some(format!("{name} runs no agent, so nothing can be mounted there"));
    }
    let mut others = pool.model.mounts_on(name).filter(|it| it.owner != *pool.key);
    if let Some(other) =
        others.find(|it| pool.view == View::Now && it.request.mount.overlaps(point))
    {
        let owner = match other.owner.tenant == pool.key.tenant {
            true => format!("{} of {}", other.request.mount, other.owner),
            false => "another tenant's".to_owned(),
        };
        return Some(format!("the mount point {point} on {name} overlaps {owner}; choose another"));
    }
    let mkfs = array.format.filter(|_| !array.is_made).map(|format| match format.filesystem {
        Filesystem::Xfs => ("mkfs.xfs", "xfsprogs, or ask for `filesystem: ext4`"),
        Filesystem::Ext4 => ("mkfs.ext4", "e2fsprogs"),
    });
    let mdadm = (array.drives.len() > 1 || array.is_mirror()).then_some(("mdadm", "mdadm"));
    let blkid = request.source.is_none().then_some(("blkid", "util-linux"));
    let missing = &host.facts.as_ref()?.missing_tools;
    let (tool, package) = ([mkfs, mdadm, blkid].into_iter().flatten())
        .find(|(tool, _)| missing.iter().any(|it| it == tool))?;
    Some(format!(
        "{name} lacks {tool}, which {point} needs; install {package}, and restart its agent"
    ))
}

/// Drives of one sort, as few as will do and as close together, by preference beside GPUs.
pub(crate) fn drives_for(
    model: &Model,
    tenant: &TenantName,
    spec: &VolumeSpec,
) -> Result<Vec<DeviceId>, Problem> {
    let fabric = spec.fabric.as_ref().map(|name| model.fabric(name)).transpose()?;
    let unit =
        |drive: &Device| model.devices_at(&drive.place.fabric_port()).filter(|it| it.present);
    let first = DeviceId { kind: Kind::Nvme, number: 0 };
    let suitable = (model.devices.range(first..).map(|(_, device)| &**device))
        .take_while(|device| device.id.kind == Kind::Nvme)
        .filter(|it| it.present && fabric.is_none_or(|fabric| it.place.fabric == fabric.name))
        .filter(|it| {
            spec.amount.model.as_ref().is_none_or(|query| query.matches(it.vendor(), &it.model))
        })
        .filter(|it| {
            unit(it).all(|other| {
                other.id.kind == Kind::Nvme && !model.is_reserved_against(other, tenant)
            })
        });
    let copies = if spec.redundancy == Redundancy::Mirror { 2 } else { 1 };
    let mut options = Vec::new();
    for ((_, sort), all) in group_by(suitable, |it| (it.place.fabric.clone(), sort_of(it))) {
        let Some(count) = count_for(&spec.amount, sort, copies) else { continue };
        let is_free = |it: &&Device| unit(it).all(|it| model.standing(it).0 == DeviceState::Free);
        let free: Vec<_> = all.iter().copied().filter(is_free).collect();
        options.push((count as usize, free, all.len().min(DRIVES_PER_MOUNT as usize)));
    }
    options.sort_by_key(|(count, free, all)| {
        (count > all, count.saturating_sub(free.len()), *count, Reverse(free.len()))
    });
    let (count, free, all) = options.into_iter().next().unwrap_or((copies as usize, Vec::new(), 0));
    if count <= free.len().min(all) {
        return Ok(closest(model, free, count));
    }
    let (code, available, state) = match count <= all {
        true => (Code::InsufficientCapacity, free.len(), "free"),
        false => (Code::Unsatisfiable, all, "to be had"),
    };
    let obstacle = Obstacle {
        kind: Some(Kind::Nvme),
        requested: Some(count),
        available: Some(available),
        ..Obstacle::new(ObstacleKind::Devices)
    };
    let detail = format!(
        "the volume ({}) needs {} of one model on one fabric, but {} {state}",
        spec.amount,
        count_of(count, "drive"),
        super::refusal::only(available)
    );
    Err(Problem { obstacle: Some(Box::new(obstacle)), ..code.because(detail) })
}

fn closest(model: &Model, free: Vec<&Device>, count: usize) -> Vec<DeviceId> {
    let gpus = model.devices_in(&free[0].place.fabric).filter(|it| it.id.kind == Kind::Gpu);
    let gpus = group_by(gpus, |gpu| &gpu.place.port.switch);
    let mut switches: Vec<_> = group_by(free, |it| &it.place.port.switch).into_iter().collect();
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let wanted = count - chosen.len();
        switches.sort_by_key(|(switch, drives)| {
            let beside = gpus.get(switch).map_or(0, Vec::len);
            Reverse((wanted.saturating_sub(drives.len()), Reverse(beside), drives.len()))
        });
        let Some((_, drives)) = switches.pop() else { break };
        chosen.extend(drives.iter().take(wanted).map(|drive| drive.id));
    }
    chosen
}
