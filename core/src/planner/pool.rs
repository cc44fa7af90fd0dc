//! What there is to choose from: the devices that a host could be given.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use laneyard_api::agent::HostOutcome;
use laneyard_api::rest::{CompositionState, DeviceState, Phase};
use laneyard_api::{DeviceId, FabricName, HostName, Kind, Locality, RegionName, Spec};

use super::basket::group_by;
use super::cost::Outlook;
use super::hosts::check_host;
use super::memory::Stock;
use super::refusal::Obstruction;
use super::room;
use crate::model::Model;
use crate::model::records::{CompositionKey, Device, Goal, Volume, VolumeKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    Now,
    /// The same hardware with nothing lent and nothing down. What fails here can never fit.
    Idle,
}

/// How much sooner a unit is chosen than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    InUse,
    Idle,
    /// Held, but not ready or not well.
    Unready,
    /// On its way out of this composition, which may call it back.
    Leaving,
    /// Part of an idle volume that the spec asks for.
    Reserved,
    Free,
}

/// The devices behind one port, which are lent together.
#[derive(Clone, Debug)]
pub(super) struct Unit<'a> {
    pub(super) devices: Rc<[&'a Device]>,
    pub(super) tie: Tie,
    holder: Option<&'a HostName>,
}

/// A fabric with one of its switches or chassis, or all of them.
pub(super) type Area<'a> = Option<(&'a FabricName, &'a str)>;

impl<'a> Unit<'a> {
    pub(super) fn id(&self) -> DeviceId {
        self.devices[0].id
    }

    pub(super) fn is_held(&self) -> bool {
        self.holder.is_some()
    }

    pub(super) fn area(&self, locality: Locality) -> Area<'a> {
        let place = &self.devices[0].place;
        match locality {
            Locality::Switch => switch_of(self.devices[0]),
            Locality::Chassis => Some((&place.fabric, place.chassis.as_str())),
            Locality::Any => None,
        }
    }
}

impl PartialEq for Unit<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Unit<'_> {}

impl PartialOrd for Unit<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Unit<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id().cmp(&other.id())
    }
}

pub(super) struct Pool<'a> {
    pub(super) model: &'a Model,
    pub(super) view: View,
    pub(super) current_hosts: BTreeSet<&'a HostName>,
    pub(super) key: &'a CompositionKey,
    spec: &'a Spec,
    /// How many of other compositions' paths leave each switch.
    traffic: BTreeMap<Area<'a>, usize>,
    /// How much of their GPUs' time under each switch will be free again.
    returning: BTreeMap<Area<'a>, usize>,
    pub(super) outlook: Option<Outlook>,
    /// Filled as hosts need them, so that other fabrics cost nothing.
    fabrics: BTreeMap<&'a FabricName, Vec<Unit<'a>>>,
    taken: BTreeSet<DeviceId>,
    pub(super) shunned: Option<&'a BTreeSet<DeviceId>>,
    pub(super) stock: Stock,
    /// How many more hosts each region has been planned for.
    pub(super) sharers: BTreeMap<RegionName, usize>,
    /// Whether a host is kept from devices that have failed on it, and whether any has been.
    is_wary: bool,
    has_withheld: bool,
    /// Whether each unit's room is checked as it is chosen. That is slow, and seldom needed.
    pub(super) is_careful: bool,
    /// Whether a source is reached by RDMA, which only some NICs speak.
    pub(super) needs_rdma: bool,
}

impl<'a> Pool<'a> {
    pub(super) fn new(
        model: &'a Model,
        key: &'a CompositionKey,
        spec: &'a Spec,
        view: View,
    ) -> Self {
        let current = model.compositions.get(key).filter(|_| view == View::Now);
        // One that has failed has let go of its hosts, and another tenant may have them by now.
        let current = current.filter(|it| it.state != CompositionState::Failed);
        let current_hosts = current.iter().flat_map(|it| &it.shape.hosts).collect();
        Self {
            model,
            view,
            current_hosts,
            key,
            spec,
            traffic: BTreeMap::new(),
            returning: BTreeMap::new(),
            outlook: None,
            fabrics: BTreeMap::new(),
            taken: BTreeSet::new(),
            shunned: None,
            stock: Stock::default(),
            sharers: BTreeMap::new(),
            is_wary: true,
            has_withheld: false,
            is_careful: false,
            needs_rdma: false,
        }
    }

    pub(super) fn check_host(&self, host: &HostName) -> Result<(), Obstruction> {
        check_host(self.model, host, &self.key.tenant, self.view)
    }

    pub(super) fn check_room(
        &self,
        host: &HostName,
        devices: &[&Device],
    ) -> Result<(), Obstruction> {
        room::check_room(self.model, host, devices, self.view)?;
        room::check_power(self.model, devices, |id| self.taken.contains(&id), self.view)
    }

    pub(super) fn put_back_all(&mut self) {
        (self.taken, self.stock, self.sharers) = Default::default();
    }

    /// Offers failed devices too from now on. Returns whether that adds any.
    pub(super) fn stop_being_wary(&mut self) -> bool {
        self.is_wary = false;
        self.has_withheld
    }

    /// What the composition holds on this host, and what it could add.
    pub(super) fn offer(&mut self, host: &HostName) -> Vec<Unit<'a>> {
        let mut offer = Vec::new();
        for (fabric, _) in self.model.adapters(host) {
            if !self.fabrics.contains_key(fabric) {
                let devices = self.model.devices_in(fabric).filter(|it| it.id.kind != Kind::Memory);
                let ports = group_by(devices, |device| &device.place.port);
                let units = ports.into_values().filter_map(|devices| self.unit(devices)).collect();
                self.fabrics.insert(fabric, units);
                self.count_neighbours(fabric);
            }
            let open = |unit: &&Unit| {
                unit.holder.is_none_or(|holder| holder == host) && !self.taken.contains(&unit.id())
            };
            offer.extend(self.fabrics[fabric].iter().filter(open).cloned());
        }
        let has_failed_here = |unit: &mut Unit| {
            let has_others = !unit.is_held() && unit.devices.iter().all(|it| it.volume.is_none());
            has_others && unit.devices.iter().any(|it| it.failed_on.as_ref() == Some(host))
        };
        self.has_withheld |= self.is_wary && offer.extract_if(.., has_failed_here).count() > 0;
        offer.sort();
        offer
    }

    fn count_neighbours(&mut self, fabric: &FabricName) {
        let model = self.model;
        let lent = model.devices_in(fabric).filter_map(|device| {
            let allocation = model.allocation(device.id).filter(|_| self.view == View::Now)?;
            let owner = allocation.composition().filter(|owner| *owner != self.key)?;
            Some(((owner, allocation.goal.host()?), device))
        });
        for ((owner, _), together) in group_by(lent, |(user, _)| *user) {
            let share =
                self.outlook.map_or(0, |it| it.returning(model, &model.compositions[owner]));
            for (_, gpu) in together.iter().filter(|(_, it)| share > 0 && it.id.kind == Kind::Gpu) {
                *self.returning.entry(switch_of(gpu)).or_default() += share;
            }
            for (switch, paths) in crossings(together.into_iter().map(|(_, device)| device)) {
                *self.traffic.entry(switch).or_default() += paths;
            }
        }
    }

    pub(super) fn traffic(&self, switch: Area) -> usize {
        self.traffic.get(&switch).copied().unwrap_or_default()
    }

    pub(super) fn returning(&self, switch: Area) -> usize {
        self.returning.get(&switch).copied().unwrap_or_default()
    }

    fn is_wanted(&self, volume: &VolumeKey) -> bool {
        let mut named = self.spec.storage.iter().filter_map(|entry| entry.volume.as_ref());
        volume.tenant == self.key.tenant && named.any(|name| *name == volume.name)
            || self.model.drives_of(volume).any(|it| self.is_asked_back(it))
    }

    /// A raw drive that a lease has left behind is had back by its id.
    pub(super) fn is_asked_back(&self, drive: &Device) -> bool {
        let model = self.model;
        let is_left_raw = |it: &Volume| {
            it.key.tenant == self.key.tenant && it.expires_at.is_some() && it.array.format.is_none()
        };
        let mut ids = self.spec.devices.iter().flat_map(|it| &it.ids);
        drive.volume.as_ref().is_some_and(|key| is_left_raw(&model.volumes[key]))
            && ids.any(|id| model.device(id).is_ok_and(|it| it.id == drive.id))
    }

    pub(super) fn take(&mut self, units: &[Unit]) {
        self.taken.extend(units.iter().flat_map(|unit| unit.devices.iter().map(|it| it.id)));
    }

    fn unit(&self, mut devices: Vec<&'a Device>) -> Option<Unit<'a>> {
        let model = self.model;
        let allocated = devices.iter().find_map(|device| model.allocation(device.id));
        let (tie, holder) = match allocated.filter(|_| self.view == View::Now) {
            None => {
                devices.retain(|device| device.present);
                let is_wanted =
                    |it: &&Device| it.volume.as_ref().is_some_and(|it| self.is_wanted(it));
                let is_ours = |device: &&Device| match model.standing(device).0 {
                    DeviceState::Reserved => is_wanted(device),
                    state => state == DeviceState::Free,
                };
                let tie = if devices.iter().any(is_wanted) { Tie::Reserved } else { Tie::Free };
                let is_barred = |it: &&Device| {
                    model.is_reserved_against(it, &self.key.tenant)
                        || self.shunned.is_some_and(|all| all.contains(&it.id))
                };
                if tie == Tie::Free && devices.iter().any(is_barred) {
                    return None;
                }
                (self.view == View::Idle || devices.iter().all(is_ours)).then_some((tie, None))?
            }
            Some(allocation) if allocation.composition() == Some(self.key) => {
                devices.retain(|device| model.allocation(device.id).is_some());
                match allocation.goal.host() {
                    Some(host) => (devices.iter().map(|it| tie(model, it)).min()?, Some(host)),
                    None => devices
                        .iter()
                        .all(|it| can_call_back(model, it))
                        .then_some((Tie::Leaving, None))?,
                }
            }
            Some(_) => return None,
        };
        (!devices.is_empty()).then(|| Unit { devices: devices.into(), tie, holder })
    }

    /// Why a device that was asked for by name is not on offer.
    pub(super) fn why_withheld(&self, device: &Device) -> String {
        let model = self.model;
        let withheld = |device: &Device| {
            let owner =
                model.allocation(device.id).and_then(|it| Some((it.composition()?, &it.goal)));
            match (owner, model.standing_for(device, Some(&self.key.tenant))) {
                (Some((key, _)), _) if key.tenant != self.key.tenant => {
                    Some("is claimed by another tenant".to_owned())
                }
                (Some((key, Goal::Release)), _) => Some(format!("is still leaving {key}")),
                (Some((key, _)), _) => Some(format!("is claimed by {key}")),
                (None, (state, reason)) => reason.map(|reason| format!("is {state}: {reason}")),
            }
        };
        let neighbours = model.devices_at(&device.place.fabric_port());
        let mut neighbours =
            neighbours.filter(|it| it.present || model.allocation(it.id).is_some());
        let shared =
            |it: &Device| Some(format!("shares its port with {}, which {}", it.id, withheld(it)?));
        withheld(device)
            .or_else(|| neighbours.find_map(shared))
            .unwrap_or_else(|| "is asked for twice".to_owned())
    }
}

fn switch_of(device: &Device) -> Area<'_> {
    Some((&device.place.fabric, device.place.port.switch.as_str()))
}

/// How many paths from a GPU to a drive or NIC leave each switch, among one host's devices.
pub(super) fn crossings<'a>(
    devices: impl Iterator<Item = &'a Device>,
) -> BTreeMap<Area<'a>, usize> {
    let switches = group_by(devices, |it| switch_of(it));
    let count = |devices: &[&Device], kinds: &[Kind]| {
        devices.iter().filter(|device| kinds.contains(&device.id.kind)).count()
    };
    let tally = |devices: &[&Device]| {
        (count(devices, &[Kind::Gpu]), count(devices, &[Kind::Nvme, Kind::Nic]))
    };
    let (all_gpus, all_feeds) = tally(&switches.values().flatten().copied().collect::<Vec<_>>());
    let leaving = |(switch, devices): (_, Vec<_>)| {
        let (gpus, feeds) = tally(&devices);
        (switch, gpus * (all_feeds - feeds) + feeds * (all_gpus - gpus))
    };
    switches.into_iter().map(leaving).collect()
}

/// Once cleaning has begun, a release cannot be withdrawn.
pub(super) fn can_call_back(model: &Model, device: &Device) -> bool {
    let is_draining = model.claim(device.id).is_some_and(|claim| claim.phase == Phase::Draining);
    is_draining && device.present && device.quarantine.is_none()
}

fn tie(model: &Model, device: &Device) -> Tie {
    let claim = model.claim(device.id).filter(|claim| claim.is_well_on(&claim.host));
    match claim.map(|claim| model.host_answer(claim)) {
        Some(Some(HostOutcome::Ready(found))) if found.in_use => Tie::InUse,
        Some(_) => Tie::Idle,
        None => Tie::Unready,
    }
}
