//! What its claims, mounts and banks mean for a composition: when a change is past undoing, when it is
//! rolled back, and what state to show.

use std::collections::BTreeSet;

use laneyard_api::agent::HostOutcome;
use laneyard_api::rest::{CompositionState, Phase};
use laneyard_api::{Code, DeviceId, HostName, Kind, Obstacle, ObstacleKind, Problem};

use super::{compose, leases, memory, respec, usage};
use crate::model::records::{
    Aim, Allocation, Bank, Composition, CompositionKey, Goal, Mount, Origin, Stage,
};
use crate::model::{Model, Subject, Transaction};
use crate::{paths, planner};

/// Takes a composition one step. Any change brings it back for another.
pub(super) fn review(tx: &mut Transaction, key: &CompositionKey) {
    let Ok(mut composition) = tx.composition(key).cloned() else { return };
    usage::follow(tx, &mut composition);
    let additions = || tx.allocations_of(key).filter(|it| it.goal.is_addition());
    match composition.stage {
        Stage::Adding => {
            let failed = additions().find_map(|addition| failure(tx, addition));
            let failed = failed.or_else(|| tx.banks_of(key).find_map(bank_failure));
            if let Some(problem) = failed.or_else(|| tx.mounts_of(key).find_map(mount_failure)) {
                return roll_back(tx, composition, problem);
            }
            if additions().all(|addition| is_well(tx, addition))
                && tx.banks_of(key).filter(|bank| bank.aim == Aim::Add).all(Bank::is_well)
                && can_be_judged(tx, &composition)
            {
                let blocked = tx.mounts_of(key).find_map(|mount| blocked_path(tx, mount));
                return match blocked {
                    Some(problem) => roll_back(tx, composition, problem),
                    None => commit(tx, composition),
                };
            }
        }
        Stage::Releasing if is_at_rest(tx, key) => {
            (composition.stage, composition.may_restart) = (Stage::Settled, false);
            if composition.last_error.is_none() {
                composition.ready_revision = Some(composition.revision);
                composition.lease = leases::start(tx, &composition);
            }
        }
        Stage::Decomposing if is_at_rest(tx, key) => {
            tx.event("composition.gone", Subject::Composition(key), format!("{key} is decomposed"));
            if composition.lease.is_some() {
                leases::begin_grace(tx, &composition);
            }
            return tx.delete(composition);
        }
        Stage::Queued | Stage::Releasing | Stage::Settled | Stage::Decomposing => {}
    }
    composition.has_lost_devices = composition.has_lost_devices && is_short(tx, &composition);
    let state = state_of(tx, &composition);
    // Composing and decomposing have been announced by the request that began them.
    let asked_for = matches!(state, CompositionState::Composing | CompositionState::Decomposing);
    if state != composition.state && !asked_for {
        let message = match &composition.last_error {
            Some(why) if state == CompositionState::Failed => format!("{key} has failed: {why}"),
            _ => format!("{key} is {state}"),
        };
        tx.event(format!("composition.{state}"), Subject::Composition(key), message);
    }
    tx.put(Composition { state, ..composition });
}

fn state_of(model: &Model, composition: &Composition) -> CompositionState {
    let mut kept = model.allocations_of(&composition.key).filter(|it| it.goal != Goal::Release);
    let (mut mounts, mut banks) =
        (model.mounts_of(&composition.key), model.banks_of(&composition.key));
    match composition.stage {
        Stage::Queued => CompositionState::Queued,
        Stage::Decomposing => CompositionState::Decomposing,
        Stage::Adding => CompositionState::Composing,
        Stage::Releasing if composition.last_error.is_none() => CompositionState::Composing,
        _ if composition.proven.is_none() => CompositionState::Failed,
        _ if composition.has_lost_devices => CompositionState::Degraded,
        _ if mounts.any(|it| it.aim != Aim::Release && !it.is_well()) => CompositionState::Degraded,
        _ if banks.any(|it| it.aim != Aim::Release && !it.is_well()) => CompositionState::Degraded,
        _ if kept.all(|allocation| is_well(model, allocation)) => CompositionState::Ready,
        _ => CompositionState::Degraded,
    }
}

/// A report can end the wait for a survey without changing any record.
pub(super) fn revisit_additions(tx: &mut Transaction, host: &HostName) {
    let adding =
        tx.compositions_on(host).filter(|key| tx.compositions[*key].stage == Stage::Adding);
    let adding: Vec<_> = adding.cloned().collect();
    tx.compositions_to_review.extend(adding);
}

/// Nothing is leaving, and each mount that waited for that has come up or has failed to.
fn is_at_rest(model: &Model, key: &CompositionKey) -> bool {
    let is_settled =
        |it: &Mount| it.aim != Aim::Release && (it.phase == Phase::Ready || it.fault.is_some());
    model.allocations_of(key).all(|it| it.goal != Goal::Release)
        && model.mounts_of(key).all(is_settled)
        && model
            .banks_of(key)
            .all(|it| it.is_wanted() && (it.phase == Phase::Ready || it.fault.is_some()))
        && model.left_by(key).next().is_none()
}

/// Whether the new mounts are ready, and each host has been read with all that is new on it.
fn can_be_judged(model: &Model, Composition { key, shape, .. }: &Composition) -> bool {
    // One that replaces another cannot come up until the change is past undoing.
    let is_in = |mount: &Mount| match mount.phase {
        Phase::Binding => model.predecessor(mount).is_some_and(|old| old.aim == Aim::Retire),
        _ => mount.phase == Phase::Ready && paths::is_surveyed(model, &mount.host, mount.id.into()),
    };
    let is_read = |host: &HostName| {
        let ends = paths::ends(model, key, host);
        let has_source = shape.spec.storage.iter().any(|it| it.source.is_some());
        let has_paths =
            (ends.len() > 1 || has_source) && ends.iter().any(|it| it.id.kind == Kind::Gpu);
        let mut new =
            ends.iter().filter_map(|it| model.allocation(it.id)).filter(|it| it.goal.is_addition());
        !has_paths
            || model.hosts[host].agentless
            || new.all(|it| paths::is_surveyed(model, host, it.id.device.into()))
    };
    model.mounts_of(key).filter(|it| it.aim == Aim::Add).all(is_in)
        && shape.hosts.iter().all(is_read)
}

fn mount_problem(mount: &Mount, blamed: ObstacleKind, detail: String) -> Problem {
    let obstacle = Obstacle { host: Some(mount.host.clone()), ..Obstacle::new(blamed) };
    Problem { obstacle: Some(Box::new(obstacle)), ..Code::CompositionFailed.because(detail) }
}

fn mount_failure(mount: &Mount) -> Option<Problem> {
    let why = mount.fault.as_ref().filter(|_| mount.aim == Aim::Add)?;
    let detail = format!("{} failed on {}: {why}", mount.point, mount.host);
    Some(mount_problem(mount, ObstacleKind::Mount, detail))
}

fn bank_failure(bank: &Bank) -> Option<Problem> {
    let why = bank.fault.as_ref().filter(|_| bank.aim == Aim::Add)?;
    let (host, device) = (Some(bank.host.clone()), Some(bank.seats[0].device));
    let obstacle = Obstacle { host, device, ..Obstacle::new(ObstacleKind::Device) };
    let problem = Code::CompositionFailed.because(format!("{bank} failed on {}: {why}", bank.host));
    Some(Problem { obstacle: Some(Box::new(obstacle)), ..problem })
}

/// Only a path with a new end can fail a change.
fn blocked_path(model: &Model, mount: &Mount) -> Option<Problem> {
    let is_new = |gpu: &DeviceId| {
        mount.aim == Aim::Add || model.allocation(*gpu).is_some_and(|it| it.goal.is_addition())
    };
    let gpus: Vec<_> =
        paths::gpus_beside(model, mount).filter(|_| !mount.is_leaving()).filter(is_new).collect();
    let why = paths::shortcoming(model, mount, &gpus)?;
    Some(mount_problem(
        mount,
        ObstacleKind::Gds,
        format!("GDS is required, but on {} {why}", mount.host),
    ))
}

/// Whether it holds less than it asks for, or would after a rollback.
fn is_short(model: &Model, Composition { key, shape, stage, .. }: &Composition) -> bool {
    let held = |host, kind| {
        let is_it = |it: &&Allocation| it.goal.host() == Some(host) && it.id.device.kind == kind;
        model.allocations_of(key).filter(is_it).count()
    };
    let asked = |kind| {
        shape.spec.devices.iter().filter(|it| it.kind == kind).map(|it| it.count as usize).sum()
    };
    let lacks = |host| {
        let is_missing = |request| planner::answering(model, key, host, request).is_empty();
        Kind::ALL.iter().any(|kind| held(host, *kind) < asked(*kind))
            || shape.spec.storage.iter().any(is_missing)
            || shape.memory().any(|entry| {
                let has: u64 =
                    model.banks_for((key, host), entry).into_iter().map(Bank::size).sum();
                has < entry.1.size.map_or(1, |size| size.0)
            })
    };
    *stage == Stage::Adding || shape.hosts.iter().any(lacks)
}

fn is_well(model: &Model, allocation: &Allocation) -> bool {
    let claim = model.claim(allocation.id.device);
    claim.zip(allocation.goal.host()).is_some_and(|(claim, host)| claim.is_well_on(host))
}

fn failure(model: &Model, addition: &Allocation) -> Option<Problem> {
    let (device, host) = (addition.id.device, addition.goal.host()?);
    let fabric = &model.devices[&device].place.fabric;
    let why = match model.claim(device) {
        Some(claim) => claim.fault.clone().filter(|_| claim.host == *host)?,
        None if model.adapter(host, fabric).is_some() => return None,
        None => format!("the host is no longer cabled to fabric {fabric}"),
    };
    let (host, device) = (host.clone(), addition.id.device);
    let problem = Code::CompositionFailed.because(format!("{device} failed on {host}: {why}"));
    let blamed = match model.claim(device).and_then(|claim| model.host_answer(claim)) {
        Some(HostOutcome::NoRoom { .. }) => ObstacleKind::Window,
        _ => ObstacleKind::Device,
    };
    let obstacle = Obstacle { host: Some(host), device: Some(device), ..Obstacle::new(blamed) };
    Some(Problem { obstacle: Some(Box::new(obstacle)), ..problem })
}

/// The additions are all ready, so what they replace can go.
fn commit(tx: &mut Transaction, composition: Composition) {
    tx.change_goals(&composition.key, |allocation| match &allocation.goal {
        Goal::Add { host, .. } => Some(Goal::Keep(host.clone())),
        Goal::Retire(_) => Some(Goal::Release),
        Goal::Keep(_) | Goal::Release => None,
    });
    tx.change_aims(&composition.key, |mount| match mount.aim {
        Aim::Add => Some(Aim::Keep),
        Aim::Retire => Some(Aim::Release),
        Aim::Keep | Aim::Release => None,
    });
    memory::commit(tx, &composition.key);
    leases::keep_what_is_mounted(tx, &composition.key);
    let proven = Some(composition.shape.clone());
    tx.put(Composition { proven, stage: Stage::Releasing, ..composition });
}

/// Undoes the additions and leaves alone what was ready before.
pub(super) fn roll_back(tx: &mut Transaction, composition: Composition, problem: Problem) {
    let key = composition.key.clone();
    let message = format!("rolling back {key}, because {problem}");
    tx.event("composition.rolled_back", Subject::Composition(&key), message);

    tx.change_aims(&key, |mount| match mount.aim {
        Aim::Add => Some(Aim::Release),
        Aim::Retire => Some(Aim::Keep),
        Aim::Keep | Aim::Release => None,
    });
    memory::roll_back(tx, &key);
    let mut refit = BTreeSet::new();
    for allocation in tx.allocations_of(&key).cloned().collect::<Vec<_>>() {
        let (owner, goal) = match allocation.goal {
            Goal::Add { moved_from: None, .. } => (key.clone(), Goal::Release),
            // A moved drive holds someone's data, so it never falls back into the pool.
            Goal::Add { host, moved_from: Some(origin) } => {
                let (owner, host) = if can_take_back(tx, &origin, allocation.id.device) {
                    (origin.key, origin.host)
                } else {
                    (key.clone(), host)
                };
                refit.insert(owner.clone());
                (owner, Goal::Keep(host))
            }
            Goal::Retire(host) => (key.clone(), Goal::Keep(host)),
            Goal::Keep(_) | Goal::Release => continue,
        };
        tx.put(Allocation::whole(allocation.id.device, owner, goal));
    }
    tx.put(Composition {
        shape: composition.proven.clone().unwrap_or(composition.shape),
        stage: Stage::Releasing,
        last_error: Some(problem),
        etag: compose::etag(tx),
        ..composition
    });
    for owner in refit {
        let refitted = respec::to_holdings(tx, &tx.compositions[&owner]);
        if owner == key { tx.put(refitted) } else { compose::revise(tx, refitted) }
    }
}

fn can_take_back(model: &Model, origin: &Origin, device: DeviceId) -> bool {
    let is_as_it_was = model.composition(&origin.key).is_ok_and(|source| {
        let is_the_same = source.id == origin.id && source.proven.is_some();
        is_the_same && respec::only_host(source).is_ok_and(|host| *host == origin.host)
    });
    is_as_it_was && planner::has_room(model, &origin.host, device)
}
