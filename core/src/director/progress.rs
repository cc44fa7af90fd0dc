//! What its claims mean for a composition: when a change is past undoing, when it is rolled back,
//! and what state to show.

use std::collections::BTreeSet;

use laneyard_api::agent::HostOutcome;
use laneyard_api::rest::CompositionState;
use laneyard_api::{Code, DeviceId, Kind, Obstacle, ObstacleKind, Problem};

use super::{compose, respec};
use crate::model::records::{Allocation, Composition, CompositionKey, Goal, Origin, Stage};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

/// Takes a composition one step. Any change brings it back for another.
pub(super) fn review(tx: &mut Transaction, key: &CompositionKey) {
    let Ok(mut composition) = tx.composition(key).cloned() else { return };
    let additions = || tx.allocations_of(key).filter(|it| it.goal.is_addition());
    match composition.stage {
        Stage::Adding => {
            let failed = additions().find_map(|addition| failure(tx, addition));
            if let Some(problem) = failed {
                return roll_back(tx, composition, problem);
            }
            if additions().all(|addition| is_well(tx, addition)) {
                return commit(tx, composition);
            }
        }
        Stage::Releasing if tx.allocations_of(key).all(|it| it.goal != Goal::Release) => {
            composition.stage = Stage::Settled;
            if composition.last_error.is_none() {
                composition.ready_revision = Some(composition.revision);
            }
        }
        Stage::Decomposing if tx.allocations_of(key).next().is_none() => {
            tx.event("composition.gone", Subject::Composition(key), format!("{key} is decomposed"));
            return tx.delete(composition);
        }
        Stage::Releasing | Stage::Settled | Stage::Decomposing => {}
    }
    composition.has_lost_devices = composition.has_lost_devices && is_short(tx, &composition);
    let state = state_of(tx, &composition);
    // Composing and decomposing have been announced by the request that began them.
    let asked_for = matches!(state, CompositionState::Composing | CompositionState::Decomposing);
    if state != composition.state && !asked_for {
        let message = format!("{key} is {state}");
        tx.event(format!("composition.{state}"), Subject::Composition(key), message);
    }
    tx.put(Composition { state, ..composition });
}

fn state_of(model: &Model, composition: &Composition) -> CompositionState {
    let mut kept = model.allocations_of(&composition.key).filter(|it| it.goal != Goal::Release);
    match composition.stage {
        Stage::Decomposing => CompositionState::Decomposing,
        Stage::Adding => CompositionState::Composing,
        Stage::Releasing if composition.last_error.is_none() => CompositionState::Composing,
        _ if composition.proven.is_none() => CompositionState::Failed,
        _ if composition.has_lost_devices => CompositionState::Degraded,
        _ if kept.all(|allocation| is_well(model, allocation)) => CompositionState::Ready,
        _ => CompositionState::Degraded,
    }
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
    let lacks = |host| Kind::ALL.iter().any(|kind| held(host, *kind) < asked(*kind));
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
    let proven = Some(composition.shape.clone());
    tx.put(Composition { proven, stage: Stage::Releasing, ..composition });
}

/// Undoes the additions and leaves alone what was ready before.
pub(super) fn roll_back(tx: &mut Transaction, composition: Composition, problem: Problem) {
    let key = composition.key.clone();
    let message = format!("rolling back {key}, because {problem}");
    tx.event("composition.rolled_back", Subject::Composition(&key), message);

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
