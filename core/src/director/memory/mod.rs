//! Lending memory. A request sets aims on banks, as it sets goals on allocations; `banks` alone
//! moves towards them, and `waste` alone makes chunks free again.

pub(super) mod banks;
pub(super) mod health;
pub(super) mod orders;
pub(super) mod regions;
pub(super) mod restore;
pub(super) mod waste;

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::rest::Phase;
use laneyard_api::{ByteSize, Code, DeviceId, HostName, MemoryRequest, Problem, Uuid, list};

use super::compose;
use crate::model::records::{Aim, Bank, CompositionKey, Holder, Piece, Stage};
use crate::model::{Subject, Transaction};
use crate::planner::{Draft, Plan};

/// Makes a composition's banks those of a plan.
pub(super) fn aim_at(tx: &mut Transaction, key: &CompositionKey, plan: &Plan) {
    let kept: BTreeMap<_, _> = plan.iter().flat_map(|it| it.memory.kept.iter().copied()).collect();
    tx.change_banks(key, |bank| match (kept.get(&bank.id), bank.aim) {
        (Some(&each), aim) => {
            bank.aim = match aim {
                Aim::Retire | Aim::Keep => Aim::Keep,
                Aim::Release | Aim::Add => Aim::Add,
            };
            (bank.kept, bank.is_forced) = (bank.kept.max(each), false);
            bank.planned = (each < bank.kept).then_some(each);
        }
        (None, Aim::Keep) => (bank.aim, bank.planned) = (Aim::Retire, None),
        (None, Aim::Add) => (bank.aim, bank.planned) = (Aim::Release, None),
        (None, Aim::Retire | Aim::Release) => {}
    });
    for share in plan {
        for draft in &share.memory.new {
            let bank = create(tx, Some(key.clone()), &share.host, draft.clone());
            for seat in bank.seats.iter().filter(|_| bank.request.region.is_none()) {
                tx.put(Piece {
                    device: seat.device,
                    span: seat.span,
                    holder: Holder::Bank(bank.id),
                });
            }
            banks::begin(tx, bank);
        }
    }
}

fn create(tx: &Transaction, owner: Option<CompositionKey>, host: &HostName, draft: Draft) -> Bank {
    let Draft { request, nth, fabric, upstream, seats, each } = draft;
    let (generation, first) = (tx.new_generation, (seats[0].device, seats[0].span.offset));
    Bank {
        id: Uuid::of(format!("bank {} {generation} {host} {} {}", tx.term(), first.0, first.1)),
        owner,
        request,
        nth,
        host: host.clone(),
        fabric,
        upstream,
        seats,
        each,
        kept: each,
        planned: None,
        aim: Aim::Add,
        born: generation,
        phase: Phase::Binding,
        since: tx.now,
        fabric_generation: generation,
        order: None,
        fault: None,
        place: None,
        was_emptied: false,
        is_forced: false,
        is_clean: false,
    }
}

/// Gives up what a composition has on one host, or on all.
pub(super) fn release(tx: &mut Transaction, key: &CompositionKey, host: Option<&HostName>) {
    tx.change_banks(key, |bank| {
        if host.is_none_or(|host| bank.host == *host) {
            (bank.aim, bank.planned) = (Aim::Release, None);
        }
    });
}

/// Gives up what a single-host composition has of some devices, and makes its spec ask for the rest.
pub(super) fn remove(
    tx: &mut Transaction,
    key: &CompositionKey,
    devices: &BTreeSet<DeviceId>,
) -> Result<(), Problem> {
    let is_it = |it: &Bank| {
        it.aim != Aim::Release && it.seats.iter().any(|it| devices.contains(&it.device))
    };
    let (going, mut composition) =
        (list(tx.banks_of(key).filter(|it| is_it(it))), tx.composition(key)?.clone());
    if going.is_empty() {
        return Ok(());
    }
    if composition.stage == Stage::Adding {
        return Err(
            Code::Conflict.because(format!("{key} is being changed; wait until that has ended"))
        );
    }
    tx.event(
        "composition.resized",
        Subject::Composition(key),
        format!("removed {going} from {key}"),
    );
    tx.change_banks(key, |bank| bank.aim = if is_it(bank) { Aim::Release } else { bank.aim });
    let shape = &mut composition.shape;
    let entries = shape.memory().filter_map(|entry @ (nth, request)| {
        let left = tx.banks_for((key, &shape.hosts[0]), entry).into_iter().map(Bank::size).sum();
        let size = request.size.map(|size| size.min(ByteSize(left)));
        (left > 0).then(|| (nth, MemoryRequest { size, ..request.clone() }))
    });
    (shape.memory_numbers, shape.spec.memory) = entries.unzip();
    composition.proven = composition.proven.map(|_| shape.clone());
    compose::revise(tx, composition);
    Ok(())
}

/// The additions are all ready, so what they replace can go.
pub(super) fn commit(tx: &mut Transaction, key: &CompositionKey) {
    tx.change_banks(key, |bank| {
        bank.kept = bank.planned.take().unwrap_or(bank.kept);
        bank.aim = match bank.aim {
            Aim::Add | Aim::Keep => Aim::Keep,
            Aim::Retire | Aim::Release => Aim::Release,
        };
    });
}

pub(super) fn roll_back(tx: &mut Transaction, key: &CompositionKey) {
    tx.change_banks(key, |bank| {
        bank.planned = None;
        bank.aim = match bank.aim {
            Aim::Retire | Aim::Keep => Aim::Keep,
            Aim::Add | Aim::Release => Aim::Release,
        };
    });
}
