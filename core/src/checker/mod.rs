//! What must hold of any model. It shares no code with the planner or the state machine, and
//! reads the records rather than their indexes, so that one mistake is not made twice.

mod memory;

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::agent::HostWant;
use laneyard_api::rest::Phase;
use laneyard_api::{DeviceId, HostName, Kind};

use crate::model::Model;
use crate::model::records::{
    Aim, Allocation, AllocationId, Backing, Claim, Composition, Goal, NO_DRIVES, Stage,
};

/// Everything that is wrong with a model. This reads all of it.
pub fn check(model: &Model) -> Vec<String> {
    let mut wrong = [check_lending(model), check_bookkeeping(model)].concat();
    if Model::load(model.generation, model.sequence, model.records()).by != model.by {
        wrong.push("the indexes disagree with the records".to_owned());
    }
    wrong
}

/// The part of `check` that endangers no device: compositions against their specs.
pub fn check_bookkeeping(model: &Model) -> Vec<String> {
    let mut wrong = Vec::new();
    let mut held: BTreeMap<_, Vec<&Allocation>> = BTreeMap::new();
    for allocation in model.allocations.values() {
        held.entry(allocation.composition()).or_default().push(allocation);
    }
    for composition in model.compositions.values() {
        let held = held.remove(&Some(&composition.key)).unwrap_or_default();
        wrong.extend(check_composition(composition, &held));
        wrong.extend(memory::check_composition(model, composition));
    }
    wrong
}

/// The part of `check` that safety rests on: who has which device.
pub fn check_lending(model: &Model) -> Vec<String> {
    let allocated = model.allocations.keys().map(|id| id.device);
    let allocated = allocated.chain(model.pieces.keys().map(|(device, _)| *device));
    let seats = model.banks.values().flat_map(|bank| &bank.seats);
    let allocated = allocated.chain(seats.map(|seat| seat.device));
    let devices = allocated.chain(model.claims.values().map(|claim| claim.device())).collect();
    [check_devices(model, &devices), check_storage(model), memory::check_regions(model)].concat()
}

fn check_storage(model: &Model) -> Vec<String> {
    let (mut wrong, mut under) = (Vec::new(), BTreeMap::new());
    for volume in model.volumes.values() {
        let is_stray = |id: &&DeviceId| model.devices[*id].volume.as_ref() != Some(&volume.key);
        let strays = volume.array.drives.iter().filter(is_stray);
        wrong.extend(strays.map(|id| format!("{id} is in {}, but does not say so", volume.key)));
    }
    for (id, device) in &model.devices {
        let is_waste = device.dirt.as_ref().is_some_and(|dirt| dirt.is_waste);
        if device.volume.as_ref().is_some_and(|key| is_waste || !model.volumes.contains_key(key)) {
            wrong.push(format!("{id} names a volume, but that has gone or it is to be erased"));
        }
    }
    for mount in model.mounts.values() {
        let name = format!("{} on {}", mount.point, mount.host);
        let array = match &mount.backing {
            Backing::Scratch(array) => Some(array),
            Backing::Volume(key) => model.volumes.get(key).map(|volume| &volume.array),
            Backing::Source(_) => Some(&NO_DRIVES),
        };
        let lost = mount.sources().filter(|key| !model.sources.contains_key(key));
        wrong.extend(lost.map(|key| format!("{name} needs {key}, which has gone")));
        let Some(array) = array.filter(|_| model.compositions.contains_key(&mount.owner)) else {
            wrong.push(format!("{name} has no composition, or no volume"));
            continue;
        };
        for id in array.drives.iter().filter(|_| mount.aim != Aim::Release) {
            let held = allocations_on(model, *id).into_iter().next();
            let is_held = held.is_some_and(|it| {
                it.composition() == Some(&mount.owner) && it.goal.host() == Some(&mount.host)
            });
            let is_shared = mount.phase != Phase::Binding && under.insert(*id, mount.id).is_some();
            if !is_held || is_shared {
                wrong.push(format!("{name} is on {id}, which is not its own"));
            }
        }
    }
    wrong
}

/// What is wrong with some devices' allocations and claims. Cheap enough for every step.
pub(crate) fn check_devices(model: &Model, devices: &BTreeSet<DeviceId>) -> Vec<String> {
    let mut wrong = Vec::new();
    for &id in devices {
        let mut expect = |holds: bool, what: &str| {
            if !holds {
                wrong.push(format!("{id} {what}"));
            }
        };
        let (allocations, claims) = (allocations_on(model, id), claims_on(model, id));
        let Some(device) = model.devices.get(&id) else {
            expect(false, "is allocated or claimed, but not in the inventory");
            continue;
        };
        let apart = |pair: &[&Allocation]| pair[0].last_chunk < pair[1].id.first_chunk;
        expect(allocations.windows(2).all(apart), "has allocations that overlap");
        for allocation in &allocations {
            let exists = |key| model.compositions.contains_key(key);
            expect(
                allocation.composition().is_none_or(exists),
                "is allocated to a composition that does not exist",
            );
            let hosts = claims.iter().filter(|claim| claim.allocation == allocation.id).count();
            expect(hosts <= 1, "is claimed by several hosts");
        }
        for claim in &claims {
            let allocation = model.allocations.get(&claim.allocation);
            expect(allocation.is_some(), "is claimed without an allocation");
            let wanted = allocation.is_some_and(|it| it.goal.host() == Some(&claim.host));
            let may_have_unsent =
                model.mount_over(device).is_some_and(|it| it.copies.may_have_unsent);
            expect(
                fits_phase(claim, wanted || may_have_unsent),
                "has a claim whose phase, goal and order disagree",
            );
            let is_open = claim.order.is_some_and(|order| order.want == HostWant::Use);
            let is_a_job = allocation.is_some_and(|it| it.composition().is_none());
            expect(!(is_open && is_a_job), "is open to users under a cleaning job");
            let is_cleaned = claim.order.is_some_and(|order| order.want == HostWant::Clean);
            expect(!is_cleaned || device.volume.is_none(), "is being erased, but is in a volume");
            let newest = claim.order.map(|order| order.generation).unwrap_or_default();
            let newest = newest.max(claim.fabric_generation);
            expect(newest <= model.generation, "has a claim from a generation yet to come");
            let same_port = claim.fabric == device.place.fabric && claim.port == device.place.port;
            expect(same_port, "is claimed on a port that it is not behind");
        }
        memory::check_device(model, id, &mut expect);
        for neighbour in model.devices_at(&device.place.fabric_port()) {
            let (theirs, owned) =
                (claims_on(model, neighbour.id), allocations_on(model, neighbour.id));
            let one_host = theirs.iter().all(|a| claims.iter().all(|b| a.host == b.host));
            expect(one_host, "shares its port with a device that another host claims");
            let one_owner = owned.iter().all(|a| allocations.iter().all(|b| a.owner == b.owner));
            expect(one_owner, "shares its port with a device that has another owner");
        }
    }
    wrong
}

fn allocations_on(model: &Model, device: DeviceId) -> Vec<&Allocation> {
    let from = model.allocations.range(AllocationId { device, first_chunk: 0 }..);
    from.map(|(_, it)| &**it).take_while(|it| it.id.device == device).collect()
}

fn claims_on(model: &Model, device: DeviceId) -> Vec<&Claim> {
    let from = model.claims.range((AllocationId { device, first_chunk: 0 }, None)..);
    from.map(|(_, it)| &**it).take_while(|it| it.device() == device).collect()
}

fn fits_phase(claim: &Claim, wanted: bool) -> bool {
    let order = claim.order.map(|order| order.want);
    match claim.phase {
        // A host without an agent gets no orders.
        Phase::Binding | Phase::Ready => wanted && order.is_none_or(|want| want == HostWant::Use),
        Phase::Preparing => wanted && order == Some(HostWant::Use),
        Phase::Draining => !wanted && order != Some(HostWant::Clean),
        Phase::Cleaning => matches!(order, Some(HostWant::Clean | HostWant::Release)),
        Phase::Unbinding => order.is_none(),
    }
}

fn check_composition(composition: &Composition, held: &[&Allocation]) -> Vec<String> {
    let key = &composition.key;
    let mut wrong = Vec::new();
    let mut counts: BTreeMap<(&HostName, Kind), u32> = BTreeMap::new();
    for Allocation { id: AllocationId { device, .. }, goal, .. } in held {
        let allowed = match (goal, composition.stage) {
            (Goal::Add { host, .. }, Stage::Adding)
            | (Goal::Keep(host), Stage::Adding | Stage::Releasing | Stage::Settled) => {
                *counts.entry((host, device.kind)).or_default() += 1;
                composition.shape.hosts.contains(host)
            }
            (Goal::Retire(_), stage) => stage == Stage::Adding,
            (Goal::Release, stage) => stage != Stage::Settled,
            _ => false,
        };
        if !allowed {
            wrong.push(format!("{key} is {:?}, yet wants {goal:?} of {device}", composition.stage));
        }
    }
    let has_failed = composition.proven.is_none() && composition.stage != Stage::Adding;
    if composition.stage == Stage::Decomposing || has_failed || composition.has_lost_devices {
        return wrong;
    }
    for (host, &kind) in composition
        .shape
        .hosts
        .iter()
        .flat_map(|host| Kind::ALL.iter().map(move |kind| (host, kind)))
    {
        let requests = composition.shape.spec.devices.iter().filter(|it| it.kind == kind);
        let asked: u32 = requests.map(|request| request.count).sum();
        let has = counts.get(&(host, kind)).copied().unwrap_or_default();
        if has < asked {
            wrong.push(format!("{key} asks for {asked} of kind {kind} on {host}, but has {has}"));
        }
    }
    wrong
}
