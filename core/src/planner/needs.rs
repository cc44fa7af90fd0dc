//! What one host is to get, entry by entry. A storage entry becomes a request for drives here.

use std::cmp::Reverse;

use laneyard_api::{
    ByteSize, DeviceId, DeviceRequest, DriveRequest, HostName, Kind, PciId, Spec, StorageRequest,
};
use laneyard_topology::{rated_read, speaks_rdma};

use super::basket::group_by;
use super::pool::{Pool, Tie, Unit, View, can_call_back};
use super::refusal::Obstruction;
use super::{in_filling_order, suits};
use crate::model::Model;
use crate::model::records::{Aim, Backing, CompositionKey, Device, Mount, VolumeKey};

/// Drives that are the same, as those of an array should be.
pub(super) type Sort = (Option<ByteSize>, PciId);

pub(super) fn sort_of(drive: &Device) -> Sort {
    (drive.size_bytes, drive.pci_id)
}

pub(super) struct Need {
    /// Its place in the spec, counting `storage` after `devices`.
    pub(super) entry: usize,
    pub(super) request: DeviceRequest,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Raw,
    /// For a new file system, which must be made over nobody's data, its owner's included.
    Fresh(Option<Sort>),
    /// The drives that a file system is on already.
    Pinned,
}

impl Need {
    pub(super) fn takes(&self, pool: &Pool, device: &Device) -> bool {
        let (model, is_now) = (pool.model, pool.view == View::Now);
        let is_spoken_for = || {
            device.volume.is_some() && !pool.is_asked_back(device)
                || model.mount_over(device).is_some()
        };
        suits(&self.request, device)
            && match self.role {
                Role::Pinned => true,
                Role::Raw if pool.needs_rdma && device.id.kind == Kind::Nic => {
                    speaks_rdma(device.pci_id) || model.allocation(device.id).is_some() && is_now
                }
                Role::Raw => !is_now || !is_spoken_for(),
                Role::Fresh(sort) => {
                    sort.is_none_or(|sort| sort == sort_of(device))
                        && (!is_now || !is_spoken_for() && model.allocation(device.id).is_none())
                }
            }
    }
}

/// In the order to fill them: what is fixed, GPUs near that, and then drives and NICs near those.
pub(super) fn of_host(
    pool: &Pool,
    host: &HostName,
    spec: &Spec,
    offer: &[Unit],
) -> Result<Vec<Need>, Obstruction> {
    let raw = |entry: usize| Need { entry, request: spec.devices[entry].clone(), role: Role::Raw };
    let mut needs: Vec<_> = in_filling_order(&spec.devices).into_iter().map(raw).collect();
    let entries = spec.storage.iter().zip(spec.devices.len()..);
    for (request, entry) in entries.filter(|(request, _)| request.source.is_none()) {
        let (request, role) = match pinned(pool, host, request)? {
            Some(drives) => (exactly(&drives), Role::Pinned),
            None => fresh(&request.scratch, offer),
        };
        needs.push(Need { entry, request, role });
    }
    needs.sort_by_key(|need| {
        let is_loose = need.role == Role::Raw || need.request.model.is_none();
        (
            need.request.ids.is_empty(),
            need.request.kind,
            need.request.kind == Kind::Nvme && is_loose,
        )
    });
    Ok(needs)
}

fn exactly(drives: &[DeviceId]) -> DeviceRequest {
    let (count, ids) =
        (drives.len().try_into().unwrap_or(u32::MAX), drives.iter().map(|id| (*id).into()));
    DeviceRequest { kind: Kind::Nvme, count, model: None, locality: None, ids: ids.collect() }
}

/// The mounts that already answer an entry on a host, or can again if their release is called off.
pub(crate) fn answering<'a>(
    model: &'a Model,
    key: &CompositionKey,
    host: &HostName,
    request: &StorageRequest,
) -> Vec<&'a Mount> {
    let is_it = |mount: &&Mount| mount.owner == *key && mount.request.is_same_mount(request);
    let (leaving, staying): (Vec<_>, Vec<_>) =
        model.mounts_on(host).filter(is_it).partition(|mount| mount.aim == Aim::Release);
    let is_intact = |mount: &&Mount| {
        let can_stay = |id: &DeviceId| {
            let is_kept = model.allocation(*id).is_some_and(|it| it.goal.host() == Some(host));
            is_kept || can_call_back(model, &model.devices[id])
        };
        model.array(mount).is_made && model.array(mount).drives.iter().all(can_stay)
    };
    // Of a mount for each drive, one that is busy may be all that is left.
    let is_whole = leaving.len() == 1 && leaving[0].point == request.mount;
    if staying.is_empty() && is_whole && leaving.iter().all(is_intact) { leaving } else { staying }
}

fn pinned(
    pool: &Pool,
    host: &HostName,
    request: &StorageRequest,
) -> Result<Option<Vec<DeviceId>>, Obstruction> {
    let (model, key) = (pool.model, pool.key);
    let Some(name) = request.volume.clone() else {
        let mounts = answering(model, key, host, request).into_iter();
        let drives: Vec<_> = mounts.flat_map(|it| model.array(it).drives.clone()).collect();
        return Ok(Some(drives).filter(|drives| !drives.is_empty() && pool.view == View::Now));
    };
    let name = VolumeKey { tenant: key.tenant.clone(), name };
    let refuse = |why| Obstruction::Volume { why };
    let array = &model.volume(&name).map_err(|unknown| refuse(unknown.detail))?.array;
    let elsewhere = model.mounts_from(&name).find(|mount| mount.host != *host);
    match (model.user_of(&name).filter(|_| pool.view == View::Now), elsewhere) {
        (Some(user), _) if user != key => Err(refuse(format!(
            "{name} is composed in {user}; `laneyard volumes move` brings it over"
        ))),
        (Some(_), Some(Mount { host: other, backing: Backing::Volume(_), .. })) => Err(refuse(
            format!("{name} is on {other}, and must leave that host before it can come to {host}"),
        )),
        _ => {
            let spared = model.dispensable(array);
            Ok(Some(array.drives.iter().copied().filter(|id| Some(*id) != spared).collect()))
        }
    }
}

/// How many drives of one sort make up an amount. None if their size is unknown, and matters.
pub(super) fn count_for(amount: &DriveRequest, (size, id): Sort, copies: u32) -> Option<u32> {
    let for_size = match amount.size {
        Some(wanted) => {
            wanted.0.div_ceil(size.filter(|it| it.0 > 0)?.0).saturating_mul(copies.into())
        }
        None => 1,
    };
    let for_speed = amount.throughput.map_or(1, |wanted| wanted.0.div_ceil(rated_read(id).0));
    let count = u32::try_from(for_size.max(for_speed)).unwrap_or(u32::MAX / 2).min(u32::MAX / 2);
    Some(count.max(amount.drives.unwrap_or(1)).next_multiple_of(copies))
}

/// With a size or a throughput, takes the sort that needs the fewest drives and has enough free.
fn fresh(amount: &DriveRequest, offer: &[Unit]) -> (DeviceRequest, Role) {
    let count = amount.drives.unwrap_or(1);
    let any = DeviceRequest { count, model: amount.model.clone(), ..exactly(&[]) };
    if amount.size.is_none() && amount.throughput.is_none() {
        return (any, Role::Fresh(None));
    }
    let free = offer.iter().filter(|unit| unit.tie == Tie::Free).flat_map(|it| it.devices.iter());
    let sorts = group_by(free.filter(|drive| suits(&any, drive)), |drive| sort_of(drive));
    let counted = sorts
        .iter()
        .filter_map(|(sort, drives)| Some((count_for(amount, *sort, 1)?, *sort, drives.len())));
    let best = counted.min_by_key(|(count, sort, free)| {
        ((*count as usize).saturating_sub(*free), *count, Reverse(sort.0.is_some()), *sort)
    });
    // With no sort that will do, this one matches no drive, and the refusal says so.
    let none = (count, (Some(ByteSize(0)), PciId { vendor: 0, device: 0 }), 0);
    let (count, sort, _) = best.unwrap_or(none);
    (DeviceRequest { count, ..any }, Role::Fresh(Some(sort)))
}
