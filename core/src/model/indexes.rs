//! Every index over the records, and what each record puts in them.

use imbl::OrdSet;
use jiff::Timestamp;
use laneyard_api::{
    DeviceId, FabricName, Fingerprint, Generation, HostName, TenantName, TokenName, Uuid,
};

use super::index::Index;
use super::records::{
    AllocationId, Backing, Bank, CompositionKey, FabricPort, Piece, Record, RegionKey, SourceKey,
    VolumeKey,
};
use super::{Due, PieceKey};

/// What lets a step touch one host or fabric without scanning the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Indexes {
    pub(super) hash: Index<Fingerprint, (TenantName, TokenName)>,
    pub(super) alias: Index<String, DeviceId>,
    pub(super) port: Index<FabricPort, DeviceId>,
    pub(super) fabric: Index<FabricName, DeviceId>,
    pub(super) owner: Index<CompositionKey, AllocationId>,
    pub(super) goal_host: Index<HostName, DeviceId>,
    pub(super) claim_host: Index<HostName, DeviceId>,
    pub(super) claim_fabric: Index<FabricName, DeviceId>,
    pub(super) cabled_host: Index<HostName, FabricName>,
    pub(super) composed_host: Index<HostName, CompositionKey>,
    pub(super) volume_drive: Index<VolumeKey, DeviceId>,
    pub(super) mount_owner: Index<CompositionKey, Uuid>,
    pub(super) mount_host: Index<HostName, Uuid>,
    pub(super) mount_volume: Index<VolumeKey, Uuid>,
    pub(super) mount_source: Index<SourceKey, Uuid>,
    pub(super) proven_source: Index<SourceKey, CompositionKey>,
    pub(super) scratch: Index<DeviceId, Uuid>,
    pub(super) memory: Index<FabricName, DeviceId>,
    pub(super) dirty_memory: Index<DeviceId, u64>,
    pub(super) left_by: Index<CompositionKey, PieceKey>,
    pub(super) bank_owner: Index<CompositionKey, Uuid>,
    pub(super) bank_host: Index<HostName, Uuid>,
    pub(super) bank_fabric: Index<FabricName, Uuid>,
    pub(super) bank_device: Index<DeviceId, Uuid>,
    pub(super) bank_region: Index<RegionKey, Uuid>,
    pub(super) tenant: Index<TenantName, CompositionKey>,
    pub(super) host_owner: Index<HostName, TenantName>,
    pub(super) device_owner: Index<DeviceId, TenantName>,
    pub(super) queue: OrdSet<(Generation, CompositionKey)>,
    pub(super) deadlines: OrdSet<(Timestamp, Due)>,
    pub(super) waste: OrdSet<DeviceId>,
    pub(super) cleaning_hosts: OrdSet<HostName>,
}

impl Indexes {
    pub(super) fn set(&mut self, record: &Record, member: bool) {
        match record {
            Record::Token(token) => {
                self.hash.set(token.hash, (token.tenant.clone(), token.name.clone()), member);
            }
            Record::Fabric(fabric) => {
                for adapter in fabric.inventory.iter().flat_map(|inventory| &inventory.adapters) {
                    self.cabled_host.set(adapter.host.clone(), fabric.name.clone(), member);
                }
            }
            Record::Device(device) => {
                self.port.set(device.place.fabric_port(), device.id, member);
                self.fabric.set(device.place.fabric.clone(), device.id, member);
                if device.memory.is_some() {
                    self.memory.set(device.place.fabric.clone(), device.id, member);
                }
                if let Some(volume) = &device.volume {
                    self.volume_drive.set(volume.clone(), device.id, member);
                }
                mark(&mut self.waste, device.id, member && device.is_waste());
                for alias in device.serial.iter().chain(&device.uuid) {
                    self.alias.set(alias.to_lowercase(), device.id, member);
                }
            }
            Record::Composition(composition) => {
                let key = &composition.key;
                self.tenant.set(key.tenant.clone(), key.clone(), member);
                if let Some(ticket) = &composition.ticket {
                    mark(&mut self.queue, (ticket.number, key.clone()), member);
                }
                if let Some(time) = composition.deadline() {
                    mark(&mut self.deadlines, (time, Due::Composition(key.clone())), member);
                }
                let proven = composition.proven.iter().flat_map(|it| &it.spec.storage);
                for name in proven.flat_map(|it| it.sources()) {
                    self.proven_source.set(key.source(name), key.clone(), member);
                }
                for host in &composition.shape.hosts {
                    self.composed_host.set(host.clone(), composition.key.clone(), member);
                }
            }
            Record::Allocation(allocation) => {
                if let Some(key) = allocation.composition() {
                    self.owner.set(key.clone(), allocation.id, member);
                }
                if let Some(host) = allocation.goal.host() {
                    self.goal_host.set(host.clone(), allocation.id.device, member);
                }
            }
            Record::Claim(claim) => {
                self.claim_host.set(claim.host.clone(), claim.device(), member);
                self.claim_fabric.set(claim.fabric.clone(), claim.device(), member);
            }
            Record::Host(host) => {
                mark(&mut self.cleaning_hosts, host.name.clone(), member && host.cleaning);
            }
            Record::Mount(mount) => {
                self.mount_owner.set(mount.owner.clone(), mount.id, member);
                self.mount_host.set(mount.host.clone(), mount.id, member);
                mount.sources().for_each(|key| self.mount_source.set(key, mount.id, member));
                if let Some(time) = mount.copies.sends_until {
                    mark(&mut self.deadlines, (time, Due::Sending(mount.id)), member);
                }
                match &mount.backing {
                    Backing::Source(_) => {}
                    Backing::Volume(key) => self.mount_volume.set(key.clone(), mount.id, member),
                    Backing::Scratch(array) => {
                        array.drives.iter().for_each(|id| self.scratch.set(*id, mount.id, member));
                    }
                }
            }
            Record::Piece(piece) => self.set_piece(piece, member),
            Record::Bank(bank) => self.set_bank(bank, member),
            Record::Tenant(it) => {
                it.hosts
                    .iter()
                    .for_each(|host| self.host_owner.set(host.clone(), it.name.clone(), member));
                it.devices
                    .iter()
                    .for_each(|id| self.device_owner.set(*id, it.name.clone(), member));
            }
            Record::Volume(volume) => {
                if let Some(time) = volume.expires_at {
                    mark(&mut self.deadlines, (time, Due::Volume(volume.key.clone())), member);
                }
            }
            Record::Term(_)
            | Record::Agent(_)
            | Record::Region(_)
            | Record::Source(_)
            | Record::Usage(_) => {}
        }
    }

    fn set_piece(&mut self, piece: &Piece, member: bool) {
        let Some(waste) = piece.waste() else { return };
        self.dirty_memory.set(piece.device, piece.span.offset, member);
        if let Some((key, _)) = &waste.left_by {
            self.left_by.set(key.clone(), (piece.device, piece.span.offset), member);
        }
    }

    fn set_bank(&mut self, bank: &Bank, member: bool) {
        bank.owner.iter().for_each(|key| self.bank_owner.set(key.clone(), bank.id, member));
        bank.region().into_iter().for_each(|key| self.bank_region.set(key, bank.id, member));
        bank.seats.iter().for_each(|seat| self.bank_device.set(seat.device, bank.id, member));
        self.bank_host.set(bank.host.clone(), bank.id, member);
        self.bank_fabric.set(bank.fabric.clone(), bank.id, member);
    }
}

fn mark<T: Ord + Clone>(set: &mut OrdSet<T>, value: T, member: bool) {
    drop(if member { set.insert(value) } else { set.remove(&value) });
}
