//! Every index over the records, and what each record puts in them.

use imbl::OrdSet;
use jiff::Timestamp;
use laneyard_api::{
    DeviceId, FabricName, Fingerprint, Generation, HostName, TenantName, TokenName, Uuid,
};

use super::index::{Digest, Index, Members, Ranking};
use super::records::{
    AllocationId, Backing, Bank, Composition, CompositionKey, Device, Mount, Record, RegionKey,
    SourceKey, VolumeKey,
};
use super::{Due, PieceKey};

macro_rules! indexes {
    ($($(#[$doc:meta])* $entry:ident => $field:ident: $shape:ty,)+) => {
        /// What lets a step touch one host or fabric without scanning the rest.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub(crate) struct Indexes {
            $($(#[$doc])* pub(super) $field: $shape,)+
        }

        #[derive(PartialEq)]
        enum Entry {
            $($entry(<$shape as Members>::Member),)+
        }

        impl Indexes {
            fn set(&mut self, entry: Entry, is_in: bool) {
                match entry {
                    $(Entry::$entry(member) => self.$field.set(member, is_in),)+
                }
            }
        }
    };
}

indexes! {
    Hash => hash: Index<Fingerprint, (TenantName, TokenName)>,
    Alias => alias: Index<Digest, DeviceId>,
    Port => port: Index<Digest, DeviceId>,
    Fabric => fabric: Index<FabricName, DeviceId>,
    Owner => owner: Index<CompositionKey, AllocationId>,
    GoalHost => goal_host: Index<HostName, DeviceId>,
    ClaimHost => claim_host: Index<HostName, DeviceId>,
    ClaimFabric => claim_fabric: Index<FabricName, DeviceId>,
    /// Each host counts once for itself, and once for each claim and goal there.
    Load => load: Ranking<HostName>,
    CabledHost => cabled_host: Index<HostName, FabricName>,
    ComposedHost => composed_host: Index<HostName, CompositionKey>,
    VolumeDrive => volume_drive: Index<VolumeKey, DeviceId>,
    MountOwner => mount_owner: Index<CompositionKey, Uuid>,
    MountHost => mount_host: Index<HostName, Uuid>,
    MountVolume => mount_volume: Index<VolumeKey, Uuid>,
    MountSource => mount_source: Index<SourceKey, Uuid>,
    ProvenSource => proven_source: Index<SourceKey, CompositionKey>,
    Scratch => scratch: Index<DeviceId, Uuid>,
    Memory => memory: Index<FabricName, DeviceId>,
    DirtyMemory => dirty_memory: Index<DeviceId, u64>,
    LeftBy => left_by: Index<CompositionKey, PieceKey>,
    BankOwner => bank_owner: Index<CompositionKey, Uuid>,
    BankHost => bank_host: Index<HostName, Uuid>,
    BankFabric => bank_fabric: Index<FabricName, Uuid>,
    BankDevice => bank_device: Index<DeviceId, Uuid>,
    BankRegion => bank_region: Index<RegionKey, Uuid>,
    Tenant => tenant: Index<TenantName, CompositionKey>,
    HostOwner => host_owner: Index<HostName, TenantName>,
    DeviceOwner => device_owner: Index<DeviceId, TenantName>,
    Queue => queue: OrdSet<(Generation, CompositionKey)>,
    Deadline => deadlines: OrdSet<(Timestamp, Due)>,
    Waste => waste: OrdSet<DeviceId>,
    CleaningHost => cleaning_hosts: OrdSet<HostName>,
}

impl Indexes {
    /// Most updates change nothing that is indexed, and then no index is copied.
    pub(super) fn replace(&mut self, old: Option<&Record>, new: Option<&Record>) {
        let [old, new] = [old, new].map(|record| record.map(entries).unwrap_or_default());
        if old != new {
            old.into_iter().for_each(|entry| self.set(entry, false));
            new.into_iter().for_each(|entry| self.set(entry, true));
        }
    }
}

fn entries(record: &Record) -> Vec<Entry> {
    let mut all = Vec::new();
    match record {
        Record::Token(it) => all.push(Entry::Hash((it.hash, (it.tenant.clone(), it.name.clone())))),
        Record::Fabric(fabric) => {
            let adapters = fabric.inventory.iter().flat_map(|inventory| &inventory.adapters);
            all.extend(
                adapters.map(|it| Entry::CabledHost((it.host.clone(), fabric.name.clone()))),
            );
        }
        Record::Device(device) => of_device(device, &mut all),
        Record::Composition(composition) => of_composition(composition, &mut all),
        Record::Allocation(it) => {
            all.extend(it.composition().map(|key| Entry::Owner((key.clone(), it.id))));
            if let Some(host) = it.goal.host() {
                all.push(Entry::GoalHost((host.clone(), it.id.device)));
                all.push(Entry::Load(host.clone()));
            }
        }
        Record::Claim(it) => all.extend([
            Entry::ClaimHost((it.host.clone(), it.device())),
            Entry::ClaimFabric((it.fabric.clone(), it.device())),
            Entry::Load(it.host.clone()),
        ]),
        Record::Host(it) => {
            all.push(Entry::Load(it.name.clone()));
            all.extend(it.cleaning.then(|| Entry::CleaningHost(it.name.clone())));
        }
        Record::Mount(mount) => of_mount(mount, &mut all),
        Record::Piece(piece) => {
            let (place, waste) = ((piece.device, piece.span.offset), piece.waste());
            all.extend(waste.map(|_| Entry::DirtyMemory(place)));
            let left_by = waste.and_then(|it| it.left_by.as_ref());
            all.extend(left_by.map(|(key, _)| Entry::LeftBy((key.clone(), place))));
        }
        Record::Bank(bank) => of_bank(bank, &mut all),
        Record::Tenant(it) => {
            all.extend(
                it.hosts.iter().map(|host| Entry::HostOwner((host.clone(), it.name.clone()))),
            );
            all.extend(it.devices.iter().map(|id| Entry::DeviceOwner((*id, it.name.clone()))));
        }
        Record::Volume(it) => {
            all.extend(it.expires_at.map(|at| Entry::Deadline((at, Due::Volume(it.key.clone())))));
        }
        Record::Term(_)
        | Record::Agent(_)
        | Record::Region(_)
        | Record::Source(_)
        | Record::Usage(_) => {}
    }
    all
}

fn of_device(device: &Device, all: &mut Vec<Entry>) {
    let (id, fabric) = (device.id, &device.place.fabric);
    all.extend([
        Entry::Port((Digest::of(&device.place.fabric_port()), id)),
        Entry::Fabric((fabric.clone(), id)),
    ]);
    all.extend(device.memory.as_ref().map(|_| Entry::Memory((fabric.clone(), id))));
    all.extend(device.volume.clone().map(|key| Entry::VolumeDrive((key, id))));
    all.extend(device.is_waste().then_some(Entry::Waste(id)));
    all.extend(device.aliases().map(|alias| Entry::Alias((Digest::of(&alias), id))));
}

fn of_composition(composition: &Composition, all: &mut Vec<Entry>) {
    let key = &composition.key;
    all.push(Entry::Tenant((key.tenant.clone(), key.clone())));
    all.extend(composition.ticket.as_ref().map(|it| Entry::Queue((it.number, key.clone()))));
    all.extend(
        composition.deadline().map(|at| Entry::Deadline((at, Due::Composition(key.clone())))),
    );
    let proven = composition.proven.iter().flat_map(|it| &it.spec.storage);
    let sources = proven.flat_map(|it| it.sources());
    all.extend(sources.map(|name| Entry::ProvenSource((key.source(name), key.clone()))));
    let hosts = composition.shape.hosts.iter();
    all.extend(hosts.map(|host| Entry::ComposedHost((host.clone(), key.clone()))));
}

fn of_mount(mount: &Mount, all: &mut Vec<Entry>) {
    let id = mount.id;
    all.push(Entry::MountOwner((mount.owner.clone(), id)));
    all.push(Entry::MountHost((mount.host.clone(), id)));
    all.extend(mount.sources().map(|key| Entry::MountSource((key, id))));
    all.extend(mount.copies.sends_until.map(|at| Entry::Deadline((at, Due::Sending(id)))));
    match &mount.backing {
        Backing::Source(_) => {}
        Backing::Volume(key) => all.push(Entry::MountVolume((key.clone(), id))),
        Backing::Scratch(it) => {
            all.extend(it.drives.iter().map(|drive| Entry::Scratch((*drive, id))))
        }
    }
}

fn of_bank(bank: &Bank, all: &mut Vec<Entry>) {
    let id = bank.id;
    all.extend(bank.owner.clone().map(|key| Entry::BankOwner((key, id))));
    all.extend(bank.region().map(|key| Entry::BankRegion((key, id))));
    all.extend(bank.seats.iter().map(|seat| Entry::BankDevice((seat.device, id))));
    all.push(Entry::BankHost((bank.host.clone(), id)));
    all.push(Entry::BankFabric((bank.fabric.clone(), id)));
}
