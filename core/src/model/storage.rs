//! Finding volumes and mounts, and the drives under them.

use std::sync::Arc;

use laneyard_api::agent::HostOutcome;
use laneyard_api::rest::Phase;
use laneyard_api::{ByteSize, DeviceId, HostName, Problem, Raid};

use super::records::{Array, Backing, CompositionKey, Device, Mount, NO_DRIVES, Volume, VolumeKey};
use super::{Model, no_such};

impl Model {
    pub fn volume(&self, key: &VolumeKey) -> Result<&Volume, Problem> {
        let theirs = self.volumes.keys().filter(|other| other.tenant == key.tenant);
        let found = self.volumes.get(key).map(Arc::as_ref);
        found.ok_or_else(|| no_such("volume", key.name.as_str(), theirs.map(|it| it.name.as_str())))
    }

    /// Its members, any that it has lost, and whatever shares a port with them.
    pub(crate) fn drives_of(&self, key: &VolumeKey) -> impl Iterator<Item = &Device> + use<'_> {
        self.by.volume_drive.get(key).map(|id| &*self.devices[id])
    }

    pub(crate) fn mounts_of(&self, key: &CompositionKey) -> impl Iterator<Item = &Mount> + use<'_> {
        self.by.mount_owner.get(key).map(|id| &*self.mounts[id])
    }

    pub(crate) fn mounts_on(&self, host: &HostName) -> impl Iterator<Item = &Mount> + use<'_> {
        self.by.mount_host.get(host).map(|id| &*self.mounts[id])
    }

    pub(crate) fn mounts_from(&self, key: &VolumeKey) -> impl Iterator<Item = &Mount> + use<'_> {
        self.by.mount_volume.get(key).map(|id| &*self.mounts[id])
    }

    /// The composition that has a volume, or is still letting go of some part of it.
    pub(crate) fn user_of(&self, key: &VolumeKey) -> Option<&CompositionKey> {
        let mut owners = self.drives_of(key).filter_map(|it| self.allocation(it.id)?.composition());
        self.mounts_from(key).map(|mount| &mount.owner).next().or_else(|| owners.next())
    }

    pub(crate) fn array<'a>(&'a self, mount: &'a Mount) -> &'a Array {
        match &mount.backing {
            Backing::Scratch(array) => array,
            Backing::Volume(key) => &self.volumes[key].array,
            Backing::Source(_) => &NO_DRIVES,
        }
    }

    /// The mount that a drive is under.
    pub fn mount_over(&self, drive: &Device) -> Option<&Mount> {
        match &drive.volume {
            Some(key) => {
                self.mounts_from(key).find(|mount| self.array(mount).drives.contains(&drive.id))
            }
            None => self.by.scratch.get(&drive.id).next().map(|id| &*self.mounts[id]),
        }
    }

    /// The drive that a mirror would go on without. With two gone, their data may be all there is.
    pub(crate) fn dispensable(&self, array: &Array) -> Option<DeviceId> {
        let mut gone = array.drives.iter().filter(|id| !self.devices[*id].present);
        let can_spare = array.is_mirror() && array.is_made && array.lost.is_none();
        gone.next().copied().filter(|_| can_spare && gone.next().is_none())
    }

    pub(crate) fn capacity(&self, array: &Array) -> Option<ByteSize> {
        let all = array.drives.iter().chain(&array.lost);
        let sizes: Vec<_> = all.map(|id| self.devices[id].size_bytes).collect::<Option<_>>()?;
        let smallest = sizes.iter().min()?.0;
        Some(ByteSize(match array.format?.raid {
            Some(Raid::Raid1) => smallest,
            Some(Raid::Raid10) => smallest.saturating_mul(sizes.len() as u64) / 2,
            Some(Raid::Raid0) | None => sizes.iter().fold(0, |sum, it| it.0.saturating_add(sum)),
        }))
    }

    /// As for a claim, an answer counts only for the generation that it echoes.
    pub(crate) fn mount_answer(&self, mount: &Mount) -> Option<&HostOutcome> {
        let answer = self.host_report(&mount.host)?.answers.get(&mount.id.into())?;
        (answer.generation == mount.generation && !self.is_on_frozen_fabric(mount))
            .then_some(&answer.outcome)
    }

    pub(crate) fn is_on_frozen_fabric(&self, mount: &Mount) -> bool {
        self.array(mount).drives.iter().any(|id| self.is_frozen(&self.devices[id].place.fabric))
    }

    /// The mount that must go before the host can be told of this one.
    pub(crate) fn predecessor(&self, mount: &Mount) -> Option<&Mount> {
        self.mounts_on(&mount.host).find(|other| {
            let is_in_the_way = other.point.overlaps(&mount.point)
                || matches!(other.backing, Backing::Volume(_)) && other.backing == mount.backing;
            other.id != mount.id && other.phase != Phase::Binding && is_in_the_way
        })
    }
}
