//! The devices being chosen for one host, entry by entry.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::{DeviceId, DeviceRequest, HostName, Kind, Locality, Spec};

use super::cost::WHOLE_GPU;
use super::needs::Need;
use super::pool::{Area, Pool, Tie, Unit};
use super::refusal::Obstruction;
use super::{Provision, Share, hosts, storage, suits};
use crate::model::records::Device;

pub(super) struct Basket<'a> {
    pub(super) host: &'a HostName,
    pub(super) units: Vec<Unit<'a>>,
    /// The entry that each device answers. The rest came along on a shared port.
    assigned: BTreeMap<DeviceId, usize>,
}

pub(super) struct Filling {
    pub(super) found: usize,
    /// How many would have done, but for the entry's locality.
    pub(super) in_reach: usize,
    pub(super) is_whole: bool,
}

type Candidate<'a, 'b> = (&'b Unit<'a>, &'a Device);

pub(super) fn group_by<K: Ord, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

/// Puts first the ports whose devices are all wanted, the fullest leading, and then the smallest.
fn least_waste<'a, 'b>(
    candidates: Vec<Candidate<'a, 'b>>,
    mut wanted: usize,
) -> Vec<Candidate<'a, 'b>> {
    let mut ports: Vec<_> = group_by(candidates, |(unit, _)| unit.id()).into_values().collect();
    ports.sort_by_key(|port| Reverse(port.len()));
    let (used_up, mut rest): (Vec<_>, Vec<_>) = ports.into_iter().partition(|port| {
        let fits = port.len() <= wanted && port.len() == port[0].0.devices.len();
        wanted -= if fits { port.len() } else { 0 };
        fits
    });
    rest.sort_by_key(|port| port[0].0.devices.len());
    [used_up.concat(), rest.concat()].concat()
}

impl<'a> Basket<'a> {
    pub(super) fn new(host: &'a HostName) -> Self {
        Self { host, units: Vec::new(), assigned: BTreeMap::new() }
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = &'a Device> {
        self.units.iter().flat_map(|unit| unit.devices.iter().copied())
    }

    pub(super) fn chosen_for(&self, entry: usize) -> Vec<DeviceId> {
        self.assigned.iter().filter(|(_, its)| **its == entry).map(|(id, _)| *id).collect()
    }

    pub(super) fn areas(&self, locality: Locality) -> BTreeSet<Area<'a>> {
        self.units.iter().map(|unit| unit.area(locality)).collect()
    }

    /// How many came along on a shared port.
    pub(super) fn passengers(&self) -> usize {
        self.contents().count() - self.assigned.len()
    }

    pub(super) fn share(
        &self,
        spec: &Spec,
        memory: Provision,
        reasons: impl IntoIterator<Item = String>,
    ) -> Share {
        let entries = (spec.devices.len()..).take(spec.storage.len());
        Share {
            host: self.host.clone(),
            devices: self.contents().map(|device| device.id).collect(),
            drives: entries.map(|entry| self.chosen_for(entry)).collect(),
            memory,
            reasons: reasons.into_iter().collect(),
        }
    }

    /// Takes as much of one entry as it can.
    pub(super) fn fill(
        &mut self,
        pool: &Pool,
        need: &Need,
        offer: &[Unit<'a>],
    ) -> Result<Filling, Obstruction> {
        let (own, request) = (self.units.clone(), &need.request);
        let units = own.iter().chain(offer.iter().filter(|unit| !own.contains(unit)));
        let mut candidates: Vec<Candidate> = units
            .flat_map(|unit| unit.devices.iter().map(move |device| (unit, *device)))
            .filter(|(_, device)| {
                need.takes(pool, device) && !self.assigned.contains_key(&device.id)
            })
            .collect();
        if !request.ids.is_empty() {
            candidates = self.named(pool, request, candidates)?;
        }
        let (wanted, in_reach) = (request.count as usize, candidates.len());

        let locality = request.locality.unwrap_or(Locality::Any);
        let areas = group_by(candidates, |(unit, _)| unit.area(locality)).into_values();
        let best = areas.min_by_key(|area| self.rank(pool, area, wanted)).unwrap_or_default();

        let (mut kept, free): (Vec<_>, Vec<_>) =
            best.into_iter().partition(|(unit, _)| unit.tie != Tie::Free || own.contains(unit));
        let crowds = group_by(kept.clone(), |(unit, _)| unit.area(Locality::Switch));
        kept.sort_by_key(|(unit, _)| {
            let crowd = crowds[&unit.area(Locality::Switch)].len();
            (!own.contains(unit), unit.tie, Reverse(crowd), unit.area(Locality::Switch))
        });
        let mut found = self.assign(pool, need.entry, kept, wanted);

        let mut switches: Vec<_> =
            group_by(free, |(unit, _)| unit.area(Locality::Switch)).into_values().collect();
        while found < wanted {
            let rank = |at: &usize| self.rank(pool, &switches[*at], wanted - found);
            let Some(next) = (0..switches.len()).min_by_key(rank) else { break };
            found += self.assign(
                pool,
                need.entry,
                least_waste(switches.remove(next), wanted - found),
                wanted - found,
            );
        }
        Ok(Filling { found, in_reach, is_whole: found == wanted })
    }

    fn named<'b>(
        &self,
        pool: &Pool,
        request: &DeviceRequest,
        mut candidates: Vec<Candidate<'a, 'b>>,
    ) -> Result<Vec<Candidate<'a, 'b>>, Obstruction> {
        let mut find = |reference| {
            let refuse = |why| Obstruction::Device { device: Clone::clone(reference), why };
            let device = pool.model.device(reference).map_err(|unknown| refuse(unknown.detail))?;
            let (id, model) = (device.id, &device.model);
            if !suits(request, device) {
                return Err(refuse(format!("{id} ({model}) is no {}", request.noun())));
            }
            hosts::check_reach(pool.model, self.host, device)?;
            match candidates.iter().position(|(_, candidate)| candidate.id == id) {
                Some(at) => Ok(candidates.remove(at)),
                None => Err(refuse(format!("{id} {}", pool.why_withheld(device)))),
            }
        };
        request.ids.iter().map(&mut find).collect()
    }

    /// Lower is better: a group that has enough, else the largest; then one that holds or is near
    /// what is chosen already, most of all its GPUs; then the least busy uplink; then the smallest,
    /// counting the GPUs that leases will give back.
    fn rank(&self, pool: &Pool, group: &[Candidate], wanted: usize) -> impl Ord + use<> {
        let near = |locality| {
            let area = group[0].0.area(locality);
            self.units.iter().any(|unit| unit.area(locality) == area)
        };
        let held = group.iter().filter(|(unit, _)| unit.is_held()).count();
        let switch = group[0].0.area(Locality::Switch);
        let beside = self.units.iter().filter(|unit| unit.area(Locality::Switch) == switch);
        let gpus = beside.flat_map(|unit| unit.devices.iter()).filter(|it| it.id.kind == Kind::Gpu);
        let is_apart = !self.units.is_empty() && !near(Locality::Switch);
        let returning = if group[0].1.id.kind == Kind::Gpu { pool.returning(switch) } else { 0 };
        (
            wanted.saturating_sub(group.len()),
            Reverse(held.min(wanted)),
            Reverse(gpus.count()),
            !near(Locality::Switch),
            !near(Locality::Chassis),
            if is_apart { pool.traffic(switch) } else { 0 },
            group.len() * WHOLE_GPU + returning,
        )
    }

    fn assign(
        &mut self,
        pool: &Pool,
        entry: usize,
        candidates: Vec<Candidate<'a, '_>>,
        wanted: usize,
    ) -> usize {
        let mut found = 0;
        for (unit, device) in candidates {
            if found == wanted {
                break;
            }
            if !self.units.contains(unit) {
                let with_it =
                    || self.contents().chain(unit.devices.iter().copied()).collect::<Vec<_>>();
                if pool.is_careful
                    && !unit.is_held()
                    && pool.check_room(self.host, &with_it()).is_err()
                {
                    continue;
                }
                self.units.push(unit.clone());
            }
            self.assigned.insert(device.id, entry);
            found += 1;
        }
        found
    }

    /// A host that is only to keep or lose devices need be neither online nor within its limits.
    pub(super) fn check(&self, pool: &Pool, spec: &Spec) -> Result<(), Obstruction> {
        if !self.units.iter().all(Unit::is_held) {
            pool.check_host(self.host)?;
            pool.check_room(self.host, &self.contents().collect::<Vec<_>>())?;
        }
        storage::check(pool, self, spec)
    }
}
