//! Everything that the director knows, in persistent maps: a copy costs a few pointers, so every
//! step works on its own and readers keep a snapshot.
//!
//! This module keeps records and indexes in agreement. It decides nothing.

mod clock;
mod index;
mod indexes;
mod memory;
mod observed;
pub mod records;
mod sources;
mod standing;
mod storage;
mod tenancy;
mod transaction;
mod turns;

use std::sync::Arc;

use imbl::OrdMap;
use jiff::civil::Date;
use laneyard_api::agent::AgentId;
use laneyard_api::{
    Adapter, Code, DeviceId, DeviceRef, FabricName, Fingerprint, Generation, HostName, Labels,
    Problem, TenantName, TokenName, Uuid, did_you_mean, list,
};

pub(crate) use self::clock::Due;
use self::index::Digest;
use self::indexes::Indexes;
pub(crate) use self::memory::number_entries;
pub use self::observed::SessionId;
pub(crate) use self::observed::{Noise, Observed, Report, Session, Watch};
use self::records::{
    Agent, Allocation, AllocationId, Bank, Claim, Composition, CompositionKey, Device, Fabric,
    FabricPort, Host, Mount, Piece, Record, Region, RegionKey, Source, SourceKey, Tenant, Term,
    Token, Usage, Volume, VolumeKey,
};
pub(crate) use self::tenancy::day_of;
pub use self::transaction::{Change, Step};
pub(crate) use self::transaction::{Subject, Transaction};

type Table<K, V> = OrdMap<K, Arc<V>>;
/// A device, and an offset on it.
type PieceKey = (DeviceId, u64);

/// Calls a macro with a record's table, kind, content and key.
macro_rules! in_its_table {
    ($record:expr, $then:ident) => {
        match $record {
            Record::Term(it) => $then!(terms, Term, it, it.first),
            Record::Tenant(it) => $then!(tenants, Tenant, it, it.name.clone()),
            Record::Token(it) => $then!(tokens, Token, it, (it.tenant.clone(), it.name.clone())),
            Record::Agent(it) => $then!(agents, Agent, it, it.id.clone()),
            Record::Fabric(it) => $then!(fabrics, Fabric, it, it.name.clone()),
            Record::Host(it) => $then!(hosts, Host, it, it.name.clone()),
            Record::Device(it) => $then!(devices, Device, it, it.id),
            Record::Composition(it) => $then!(compositions, Composition, it, it.key.clone()),
            Record::Allocation(it) => $then!(allocations, Allocation, it, it.id),
            Record::Claim(it) => $then!(claims, Claim, it, (it.allocation, Some(it.host.clone()))),
            Record::Volume(it) => $then!(volumes, Volume, it, it.key.clone()),
            Record::Mount(it) => $then!(mounts, Mount, it, it.id),
            Record::Piece(it) => $then!(pieces, Piece, it, (it.device, it.span.offset)),
            Record::Bank(it) => $then!(banks, Bank, it, it.id),
            Record::Region(it) => $then!(regions, Region, it, it.key.clone()),
            Record::Source(it) => $then!(sources, Source, it, it.key.clone()),
            Record::Usage(it) => $then!(usage, Usage, it, (it.day, it.tenant.clone())),
        }
    };
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub(crate) generation: Generation,
    /// Of the latest event.
    pub(crate) sequence: u64,
    pub(crate) terms: Table<Generation, Term>,
    pub(crate) tenants: Table<TenantName, Tenant>,
    pub(crate) tokens: Table<(TenantName, TokenName), Token>,
    pub(crate) agents: Table<AgentId, Agent>,
    pub(crate) fabrics: Table<FabricName, Fabric>,
    pub(crate) hosts: Table<HostName, Host>,
    pub(crate) devices: Table<DeviceId, Device>,
    pub(crate) compositions: Table<CompositionKey, Composition>,
    pub(crate) allocations: Table<AllocationId, Allocation>,
    pub(crate) claims: Table<(AllocationId, Option<HostName>), Claim>,
    pub(crate) volumes: Table<VolumeKey, Volume>,
    pub(crate) mounts: Table<Uuid, Mount>,
    pub(crate) pieces: Table<PieceKey, Piece>,
    pub(crate) banks: Table<Uuid, Bank>,
    pub(crate) regions: Table<RegionKey, Region>,
    pub(crate) sources: Table<SourceKey, Source>,
    pub(crate) usage: Table<(Date, TenantName), Usage>,
    pub(crate) by: Indexes,
    pub(crate) observed: Observed,
}

impl Model {
    /// The model that the stored records make up. No agent is connected to it.
    pub fn load(
        generation: Generation,
        sequence: u64,
        records: impl IntoIterator<Item = Record>,
    ) -> Self {
        let mut model = Self { generation, sequence, ..Self::default() };
        model.extend(records);
        model
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether a reader is sure to see in it just what they saw in an earlier model. It costs a few
    /// comparisons, so an agent that repeats itself counts as a change.
    pub fn looks_like(&self, earlier: &Self) -> bool {
        (self.generation, self.sequence) == (earlier.generation, earlier.sequence)
            && self.observed.sessions.ptr_eq(&earlier.observed.sessions)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        (self.terms.values().cloned().map(Record::Term))
            .chain(self.tenants.values().cloned().map(Record::Tenant))
            .chain(self.tokens.values().cloned().map(Record::Token))
            .chain(self.agents.values().cloned().map(Record::Agent))
            .chain(self.fabrics.values().cloned().map(Record::Fabric))
            .chain(self.hosts.values().cloned().map(Record::Host))
            .chain(self.devices.values().cloned().map(Record::Device))
            .chain(self.compositions.values().cloned().map(Record::Composition))
            .chain(self.allocations.values().cloned().map(Record::Allocation))
            .chain(self.claims.values().cloned().map(Record::Claim))
            .chain(self.volumes.values().cloned().map(Record::Volume))
            .chain(self.mounts.values().cloned().map(Record::Mount))
            .chain(self.pieces.values().cloned().map(Record::Piece))
            .chain(self.banks.values().cloned().map(Record::Bank))
            .chain(self.regions.values().cloned().map(Record::Region))
            .chain(self.sources.values().cloned().map(Record::Source))
            .chain(self.usage.values().cloned().map(Record::Usage))
    }

    /// Puts or removes a record, and returns the one that had its key.
    fn write(&mut self, record: &Record, keep: bool) -> Option<Record> {
        macro_rules! write {
            ($table:ident, $kind:ident, $record:ident, $key:expr) => {
                if keep {
                    self.$table.insert($key, Arc::clone($record))
                } else {
                    self.$table.remove(&$key)
                }
                .map(Record::$kind)
            };
        }
        let old = in_its_table!(record, write);
        self.by.replace(old.as_ref(), keep.then_some(record));
        old
    }

    /// Whether it holds this very record. Looking is much cheaper than writing, which copies.
    fn has(&self, record: &Record) -> bool {
        macro_rules! has {
            ($table:ident, $kind:ident, $record:ident, $key:expr) => {
                self.$table.get(&$key) == Some($record)
            };
        }
        in_its_table!(record, has)
    }

    pub fn token(&self, hash: Fingerprint) -> Option<&Token> {
        self.by.hash.get(&hash).next().map(|key| &*self.tokens[key])
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    pub fn agent(&self, id: &AgentId) -> Option<&Agent> {
        self.agents.get(id).map(Arc::as_ref)
    }

    pub(crate) fn is_enrolled(&self, id: &AgentId) -> bool {
        self.agent(id).is_some_and(|agent| agent.certificate.is_some())
    }

    pub fn tenant(&self, name: &TenantName) -> Result<&Tenant, Problem> {
        let known = || self.tenants.keys().map(TenantName::as_str);
        let found = self.tenants.get(name).map(Arc::as_ref);
        found.ok_or_else(|| no_such("tenant", name.as_str(), known()))
    }

    pub fn fabric(&self, name: &FabricName) -> Result<&Fabric, Problem> {
        let known = || self.fabrics.keys().map(FabricName::as_str);
        let found = self.fabrics.get(name).map(Arc::as_ref);
        found.ok_or_else(|| no_such("fabric", name.as_str(), known()))
    }

    pub fn host(&self, name: &HostName) -> Result<&Host, Problem> {
        let known = || self.hosts.keys().map(HostName::as_str);
        let found = self.hosts.get(name).map(Arc::as_ref);
        found.ok_or_else(|| no_such("host", name.as_str(), known()))
    }

    pub fn composition(&self, key: &CompositionKey) -> Result<&Composition, Problem> {
        let found = self.compositions.get(key).map(Arc::as_ref);
        found.ok_or_else(|| no_such("composition", key.name.as_str(), []))
    }

    /// Finds a device by id, serial or UUID.
    pub fn device(&self, reference: &DeviceRef) -> Result<&Device, Problem> {
        let text = reference.as_str();
        if let Some(device) = text.parse().ok().and_then(|id: DeviceId| self.devices.get(&id)) {
            return Ok(device);
        }
        let mut found: Vec<_> = self.devices_known_as(text).collect();
        if found.iter().any(|device| device.present) {
            found.retain(|device| device.present);
        }
        match found[..] {
            [device] => Ok(device),
            [] => Err(no_such("device with the id, serial or UUID", text, [])),
            _ => Err(Code::Conflict.because(format!(
                "`{text}` is the serial of each of {}; use an id",
                list(found.iter().map(|device| device.id))
            ))),
        }
    }

    pub(crate) fn devices_known_as(&self, alias: &str) -> impl Iterator<Item = &Device> + use<'_> {
        let alias = alias.to_lowercase();
        let found = self.by.alias.get(&Digest::of(&alias)).map(|id| &*self.devices[id]);
        found.filter(move |device| device.aliases().any(|it| it == alias))
    }

    /// Those that have left the port too, since they may still have claims.
    pub(crate) fn devices_at(&self, port: &FabricPort) -> impl Iterator<Item = &Device> + use<'_> {
        let found = self.by.port.get(&Digest::of(port)).map(|id| &*self.devices[id]);
        let (fabric, port) = port.clone();
        found.filter(move |device| device.place.port == port && device.place.fabric == fabric)
    }

    pub(crate) fn devices_in(&self, name: &FabricName) -> impl Iterator<Item = &Device> + use<'_> {
        self.by.fabric.get(name).map(|id| &*self.devices[id])
    }

    /// The allocation of a whole device.
    pub fn allocation(&self, device: DeviceId) -> Option<&Allocation> {
        self.allocations.get(&AllocationId::whole(device)).map(Arc::as_ref)
    }

    pub(crate) fn allocations_of(
        &self,
        key: &CompositionKey,
    ) -> impl Iterator<Item = &Allocation> + use<'_> {
        self.by.owner.get(key).map(|id| &*self.allocations[id])
    }

    /// The claim on a whole device.
    pub fn claim(&self, device: DeviceId) -> Option<&Claim> {
        // No claim is kept under `None`; it is there to sort before every host.
        let (_, next) = self.claims.get_next(&(AllocationId::whole(device), None))?;
        (next.device() == device).then_some(next)
    }

    pub fn has_claims(&self, agent: &AgentId) -> bool {
        self.claims_at(agent).next().is_some() || self.banks_at(agent).next().is_some()
    }

    pub(crate) fn claims_at(&self, agent: &AgentId) -> impl Iterator<Item = &Claim> + use<'_> {
        let devices: Vec<_> = match agent {
            AgentId::Fabric(fabric) => self.by.claim_fabric.get(fabric).collect(),
            AgentId::Host(host) => self.by.claim_host.get(host).collect(),
        };
        devices.into_iter().filter_map(|device| self.claim(*device))
    }

    /// The devices on a host or on their way to it. One may be listed twice.
    pub(crate) fn load_of(&self, host: &HostName) -> impl Iterator<Item = &Device> + use<'_> {
        self.by.claim_host.get(host).chain(self.by.goal_host.get(host)).map(|id| &*self.devices[id])
    }

    /// The hosts that have these labels, the idlest first.
    pub(crate) fn hosts_with(&self, labels: &Labels) -> impl Iterator<Item = &Host> {
        let hosts = self.by.load.rarest_first().filter_map(|name| self.hosts.get(name));
        hosts
            .filter(|it| it.facts.as_ref().is_some_and(|it| it.labels.include(labels)))
            .map(Arc::as_ref)
    }

    /// The devices that wait to be cleaned under a claim of their own, or are being.
    pub(crate) fn waste(&self) -> impl Iterator<Item = &Device> {
        self.by.waste.iter().map(|id| &*self.devices[id])
    }

    pub(crate) fn cleaning_hosts(&self, fabric: &FabricName) -> impl Iterator<Item = &HostName> {
        self.by.cleaning_hosts.iter().filter(move |host| self.adapter(host, fabric).is_some())
    }

    pub(crate) fn compositions_on(
        &self,
        host: &HostName,
    ) -> impl Iterator<Item = &CompositionKey> + use<'_> {
        self.by.composed_host.get(host)
    }

    pub(crate) fn adapter(&self, host: &HostName, fabric: &FabricName) -> Option<&Adapter> {
        let adapters = &self.fabrics.get(fabric)?.inventory.as_ref()?.adapters;
        adapters.iter().find(|adapter| adapter.host == *host)
    }

    pub(crate) fn adapters(&self, host: &HostName) -> Vec<(&FabricName, &Adapter)> {
        let fabrics = self.by.cabled_host.get(host);
        fabrics.filter_map(|fabric| Some((fabric, self.adapter(host, fabric)?))).collect()
    }
}

/// For records that are stored already.
impl Extend<Record> for Model {
    fn extend<T: IntoIterator<Item = Record>>(&mut self, records: T) {
        records.into_iter().for_each(|record| drop(self.write(&record, true)));
    }
}

fn no_such<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
    Code::NotFound.because(format!("there is no {what} `{name}`{}", did_you_mean(name, known)))
}
