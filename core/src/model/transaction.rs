//! One step's changes to the model, gathered so that they are stored together or not at all.

use std::collections::BTreeSet;
use std::ops::Deref;

use jiff::Timestamp;
use laneyard_api::agent::AgentId;
use laneyard_api::rest::Event;
use laneyard_api::{DeviceId, Generation, HostName, TenantName, TermId, Uuid};

use super::records::{
    Aim, Allocation, Bank, Claim, CompositionKey, Device, FabricPort, Goal, Mount, Record,
};
use super::{Model, Observed};

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// A record with a new key. The database refuses it if the key is taken after all.
    Insert(Record),
    Update(Record),
    Delete(Record),
}

/// What came of an input. Rule 1: none of it may be shown or sent before `changes` are stored.
#[derive(Clone, Debug)]
pub struct Step {
    pub model: Model,
    pub changes: Vec<Change>,
    pub events: Vec<Event>,
    /// The agents whose desired state or session may have changed.
    pub notify: BTreeSet<AgentId>,
    /// Why the planner chose as it did. Only a dry run shows them.
    pub reasons: Vec<String>,
}

/// What an event is about.
pub(crate) enum Subject<'a> {
    Site,
    Tenant(&'a TenantName),
    Agent(&'a AgentId),
    Device(DeviceId),
    Composition(&'a CompositionKey),
    Claim(Option<&'a CompositionKey>, DeviceId, &'a HostName),
    Mount(&'a CompositionKey, &'a HostName),
}

#[derive(Clone)]
pub(crate) struct Transaction {
    step: Step,
    pub(crate) now: Timestamp,
    pub(crate) actor: String,
    /// The generation that this step will have, if it stores anything.
    pub(crate) new_generation: Generation,
    /// Where claims may be able to move on.
    pub(crate) ports_to_advance: BTreeSet<FabricPort>,
    pub(crate) mounts_to_advance: BTreeSet<Uuid>,
    pub(crate) banks_to_advance: BTreeSet<Uuid>,
    /// Memory devices whose dirty chunks may be able to move on.
    pub(crate) memory_to_tend: BTreeSet<DeviceId>,
    pub(crate) compositions_to_review: BTreeSet<CompositionKey>,
    /// Where a cleaning job may be able to start.
    pub(crate) waste_to_dispatch: BTreeSet<DeviceId>,
    /// Hosts that may need to be switched off, or have no more need to stay so.
    pub(crate) hosts_to_review: BTreeSet<HostName>,
    pub(crate) touched: BTreeSet<DeviceId>,
}

impl Deref for Transaction {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.step.model
    }
}

impl Transaction {
    pub(crate) fn begin(model: &Model, actor: String, now: Timestamp) -> Self {
        let (changes, events, notify, reasons) = Default::default();
        Self {
            step: Step { model: model.clone(), changes, events, notify, reasons },
            now,
            actor,
            new_generation: model.generation.next(),
            ports_to_advance: BTreeSet::new(),
            mounts_to_advance: BTreeSet::new(),
            banks_to_advance: BTreeSet::new(),
            memory_to_tend: BTreeSet::new(),
            compositions_to_review: BTreeSet::new(),
            waste_to_dispatch: BTreeSet::new(),
            hosts_to_review: BTreeSet::new(),
            touched: BTreeSet::new(),
        }
    }

    pub(crate) fn finish(self) -> Step {
        self.step
    }

    pub(crate) fn term(&self) -> TermId {
        self.terms.get_max().map(|(_, term)| term.id).unwrap_or_default()
    }

    /// Makes this step's generation later than one that this database has never reached.
    pub(crate) fn leap_past(&mut self, generation: Generation) {
        self.new_generation = self.new_generation.max(generation.next());
        self.step.model.generation = self.new_generation;
    }

    pub(crate) fn change_device(&mut self, id: DeviceId, change: impl FnOnce(&mut Device)) {
        let mut device = Device::clone(&self.devices[&id]);
        change(&mut device);
        if device != *self.devices[&id] {
            self.put(device);
        }
    }

    pub(crate) fn observed_mut(&mut self) -> &mut Observed {
        &mut self.step.model.observed
    }

    pub(crate) fn notify(&mut self, agent: AgentId) {
        self.step.notify.insert(agent);
    }

    pub(crate) fn explain(&mut self, reasons: impl IntoIterator<Item = String>) {
        self.step.reasons.extend(reasons);
    }

    /// Stores a record, unless it is there already.
    pub(crate) fn put(&mut self, record: impl Into<Record>) {
        let record = record.into();
        if self.has(&record) {
            return;
        }
        match self.step.model.write(&record, true) {
            Some(old) => {
                self.follow_up(&old);
                self.follow_up(&record);
                self.step.changes.push(Change::Update(record));
            }
            None => {
                self.follow_up(&record);
                self.step.changes.push(Change::Insert(record));
            }
        }
    }

    pub(crate) fn delete(&mut self, record: impl Into<Record>) {
        if let Some(old) = self.step.model.write(&record.into(), false) {
            self.follow_up(&old);
            self.step.changes.push(Change::Delete(old));
        }
    }

    /// Gives each of a composition's allocations the goal that `change` returns for it, if any.
    pub(crate) fn change_goals(
        &mut self,
        key: &CompositionKey,
        change: impl Fn(&Allocation) -> Option<Goal>,
    ) {
        let changed: Vec<_> = (self.allocations_of(key))
            .filter_map(|old| Some(Allocation { goal: change(old)?, ..old.clone() }))
            .collect();
        for allocation in changed {
            self.put(allocation);
        }
    }

    /// The same for its mounts.
    pub(crate) fn change_aims(
        &mut self,
        key: &CompositionKey,
        change: impl Fn(&Mount) -> Option<Aim>,
    ) {
        let changed: Vec<_> = (self.mounts_of(key))
            .filter_map(|old| Some(Mount { aim: change(old)?, ..old.clone() }))
            .collect();
        changed.into_iter().for_each(|mount| self.put(mount));
    }

    pub(crate) fn change_banks(&mut self, key: &CompositionKey, change: impl Fn(&mut Bank)) {
        for mut bank in self.banks_of(key).cloned().collect::<Vec<_>>() {
            change(&mut bank);
            self.put(bank);
        }
    }

    /// Notes what else must be looked at now that this record has changed.
    fn follow_up(&mut self, record: &Record) {
        self.step.model.generation = self.new_generation;
        match record {
            Record::Composition(composition) => {
                self.compositions_to_review.insert(composition.key.clone());
                let mounts: Vec<_> = self.mounts_of(&composition.key).map(|it| it.id).collect();
                self.mounts_to_advance.extend(mounts);
                self.revisit_banks(|model| model.banks_of(&composition.key).collect());
            }
            Record::Piece(piece) => {
                let left_by = piece.waste().and_then(|waste| waste.left_by.clone());
                self.compositions_to_review.extend(left_by.map(|(key, _)| key));
                self.notify(AgentId::Fabric(self.devices[&piece.device].place.fabric.clone()));
                self.memory_to_tend.insert(piece.device);
                self.touched.insert(piece.device);
            }
            Record::Bank(bank) => {
                self.notify(AgentId::Fabric(bank.fabric.clone()));
                self.notify(AgentId::Host(bank.host.clone()));
                self.banks_to_advance.insert(bank.id);
                self.compositions_to_review.extend(bank.owner.clone());
                self.hosts_to_review.insert(bank.host.clone());
                self.touched.extend(bank.seats.iter().map(|seat| seat.device));
            }
            Record::Region(region) => {
                self.revisit_banks(|model| model.sharers(&region.key).collect())
            }
            Record::Device(device) if device.memory.is_some() => {
                self.notify(AgentId::Fabric(device.place.fabric.clone()));
                self.memory_to_tend.insert(device.id);
                for bank in self.banks_from(device.id).cloned().collect::<Vec<_>>() {
                    self.follow_up(&bank.into());
                }
            }
            Record::Allocation(allocation) => {
                self.compositions_to_review.extend(allocation.composition().cloned());
                self.waste_to_dispatch.insert(allocation.id.device);
                self.touch(allocation.id.device);
            }
            Record::Claim(claim) => {
                self.notify(AgentId::Fabric(claim.fabric.clone()));
                self.notify(AgentId::Host(claim.host.clone()));
                self.hosts_to_review.insert(claim.host.clone());
                let waits_for_a_twin =
                    |it: &&Claim| it.finds_slot && it.is_parked || it.is_unfound();
                let queued = self.claims_on(&claim.host).filter(waits_for_a_twin);
                let queued: Vec<_> = queued.map(Claim::fabric_port).collect();
                self.ports_to_advance.extend(queued);
                self.touch(claim.device());
                self.revisit_mounts(&claim.host);
            }
            Record::Mount(mount) => {
                self.notify(AgentId::Host(mount.host.clone()));
                self.compositions_to_review.insert(mount.owner.clone());
                self.revisit_mounts(&mount.host);
            }
            Record::Volume(volume) => {
                for mount in self.mounts_from(&volume.key).cloned().collect::<Vec<_>>() {
                    self.follow_up(&mount.into());
                }
            }
            Record::Device(device) => {
                self.waste_to_dispatch.insert(device.id);
                if let Some(claim) = self.claim(device.id).cloned() {
                    self.follow_up(&claim.into());
                }
            }
            Record::Fabric(fabric) => self.notify(AgentId::Fabric(fabric.name.clone())),
            Record::Agent(agent) => self.notify(agent.id.clone()),
            Record::Host(host) => {
                host.power.iter().for_each(|job| self.notify(AgentId::Fabric(job.fabric.clone())));
                self.hosts_to_review.insert(host.name.clone());
                self.revisit_claims(&AgentId::Host(host.name.clone()));
            }
            Record::Term(_)
            | Record::Tenant(_)
            | Record::Token(_)
            | Record::Source(_)
            | Record::Usage(_) => {}
        }
    }

    /// Only its own claims are looked up in an agent's report, so it cannot answer for another's.
    pub(crate) fn revisit_claims(&mut self, agent: &AgentId) {
        self.revisit_claims_but(agent, |_| false);
    }

    pub(crate) fn revisit_claims_but(
        &mut self,
        agent: &AgentId,
        is_spared: impl Fn(&Claim) -> bool,
    ) {
        let claims = self
            .claims_at(agent)
            .filter(|it| !is_spared(it))
            .map(|it| (it.fabric_port(), it.host.clone()));
        let (ports, hosts): (Vec<_>, Vec<_>) = claims.unzip();
        self.ports_to_advance.extend(ports);
        self.hosts_to_review.extend(hosts);
        self.revisit_banks(|model| model.banks_at(agent).collect());
        match agent {
            AgentId::Host(host) => {
                self.hosts_to_review.insert(host.clone());
                self.revisit_mounts(host);
            }
            AgentId::Fabric(fabric) => {
                let devices: Vec<_> = self.memory_in(fabric).map(|(device, _)| device.id).collect();
                self.memory_to_tend.extend(devices);
            }
        }
    }

    fn revisit_banks(&mut self, find: impl Fn(&Model) -> Vec<&Bank>) {
        self.banks_to_advance.extend(find(&self.step.model).into_iter().map(|bank| bank.id));
    }

    fn revisit_mounts(&mut self, host: &HostName) {
        let mounts: Vec<_> = self.mounts_on(host).map(|mount| mount.id).collect();
        self.mounts_to_advance.extend(mounts);
    }

    fn touch(&mut self, device: DeviceId) {
        self.touched.insert(device);
        let port = self.devices.get(&device).map(|device| device.place.fabric_port());
        self.ports_to_advance.extend(port);
        let owner = self.allocation(device).and_then(Allocation::composition).cloned();
        self.compositions_to_review.extend(owner);
    }

    /// Adds a line to the history.
    pub(crate) fn event(&mut self, kind: impl Into<String>, about: Subject, message: String) {
        self.step.model.sequence += 1;
        let mut event = Event {
            sequence: self.sequence,
            time: self.now,
            actor: self.actor.clone(),
            kind: kind.into(),
            message,
            tenant: None,
            composition: None,
            device: None,
            host: None,
            fabric: None,
        };
        if let Subject::Composition(key) | Subject::Claim(Some(key), ..) | Subject::Mount(key, _) =
            about
        {
            event.tenant = Some(key.tenant.clone());
            event.composition = Some(key.name.clone());
        }
        if let Subject::Device(device) | Subject::Claim(_, device, _) = about {
            event.device = Some(device);
            event.fabric = self.devices.get(&device).map(|device| device.place.fabric.clone());
        }
        match about {
            Subject::Tenant(tenant) => event.tenant = Some(tenant.clone()),
            Subject::Agent(AgentId::Fabric(fabric)) => event.fabric = Some(fabric.clone()),
            Subject::Agent(AgentId::Host(host))
            | Subject::Claim(_, _, host)
            | Subject::Mount(_, host) => {
                event.host = Some(host.clone());
            }
            Subject::Site | Subject::Device(_) | Subject::Composition(_) => {}
        }
        self.step.events.push(event);
    }
}
