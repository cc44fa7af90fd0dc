//! Requests that wait for room. Their order is kept by `admission`, and not by the order in which
//! they are looked at here, so one that fits passes those that want other devices.

use std::time::Duration;

use laneyard_api::limits::{QUEUED, QUEUED_PER_TENANT};
use laneyard_api::rest::CompositionState;
use laneyard_api::{Code, Problem, Spec};

use super::{admission, compose, leases, tenants};
use crate::model::records::{Composition, CompositionKey, Stage, Ticket};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

/// So many at the head of the queue are looked at on each tick, and as many of the rest in turn.
const LOOKS: usize = 16;

pub(super) struct Request<'a> {
    pub(super) key: &'a CompositionKey,
    pub(super) spec: Spec,
    pub(super) may_resize: bool,
    pub(super) allow_erase: bool,
    pub(super) queue_for: Option<Duration>,
}

/// Composes now or, for what is new and may wait, as soon as it fits.
pub(super) fn compose_or_queue(tx: &mut Transaction, request: Request) -> Result<(), Problem> {
    let Request { key, mut spec, may_resize, allow_erase, queue_for } = request;
    if !compose::is_a_change(tx, key, &mut spec, may_resize)? {
        return Ok(());
    }
    let lease = leases::check(tx, key, &spec)?;
    let is_new = tx.compositions.get(key).is_none_or(|it| {
        it.stage == Stage::Queued || it.stage == Stage::Settled && it.proven.is_none()
    });
    let attempt = |tx: &mut Transaction| {
        is_new.then(|| tenants::check_spec(tx, &key.tenant, &spec, false)).transpose()?;
        admission::admit(tx, &key.tenant, None, |tx, shunned| {
            let compose = |tx: &mut Transaction| compose::compose(tx, key, spec.clone(), shunned);
            compose::guarding_data(tx, key, allow_erase, compose)?;
            if lease.is_some() {
                tx.put(Composition { lease, ..Composition::clone(&tx.compositions[key]) });
            }
            Ok(())
        })
    };
    match (attempt(tx), queue_for.filter(|_| is_new)) {
        (Err(problem), Some(patience)) if can_pass(&problem) => {
            tenants::check_spec(tx, &key.tenant, &spec, true)?;
            tenants::check_count(tx, &key.tenant, &planner::when_idle(tx, key, &spec)?)?;
            // The same words as later, so that the first look changes nothing.
            let waiting_for = obstacle(tx, key, &spec).unwrap_or(problem);
            join(
                tx,
                key,
                spec,
                Ticket { number: tx.new_generation, expires_at: tx.now + patience, waiting_for },
            )
        }
        (result, _) => result,
    }
}

fn can_pass(problem: &Problem) -> bool {
    problem.code.is(Code::InsufficientCapacity) || problem.code.is(Code::QuotaExceeded)
}

fn join(
    tx: &mut Transaction,
    key: &CompositionKey,
    spec: Spec,
    ticket: Ticket,
) -> Result<(), Problem> {
    let own = tx.queue().filter(|(it, _)| it.key.tenant == key.tenant).count();
    if own >= QUEUED_PER_TENANT || tx.queue().count() >= QUEUED {
        return Err(Code::Overloaded.because(format!(
            "the queue is full: it takes {QUEUED} requests, and {QUEUED_PER_TENANT} of one tenant"
        )));
    }
    let message = format!("queued {key}: {spec}");
    tx.event("composition.queued", Subject::Composition(key), message);
    let new = compose::create(tx, key, spec, Vec::new());
    let old = tx.composition(key).ok().cloned();
    let it = Composition { shape: new.shape.clone(), ..old.unwrap_or(new) };
    compose::revise(tx, it);
    let (stage, state) = (Stage::Queued, CompositionState::Queued);
    tx.put(Composition {
        stage,
        state,
        ticket: Some(ticket),
        ..Composition::clone(&tx.compositions[key])
    });
    Ok(())
}

/// Quicker than a refusal, which also searches for the nearest request that fits.
fn obstacle(model: &Model, key: &CompositionKey, spec: &Spec) -> Option<Problem> {
    let quota = tenants::check_spec(model, &key.tenant, spec, false).err();
    quota.or_else(|| planner::obstacle_now(model, key, spec))
}

/// Those to look at on this tick.
pub(super) fn due(tx: &Transaction) -> Vec<CompositionKey> {
    let all = Vec::from_iter(tx.queue().map(|(it, _)| &it.key));
    let (head, rest) = all.split_at(all.len().min(LOOKS));
    let turn = usize::try_from(tx.now.as_second()).unwrap_or(0) % rest.len().div_ceil(LOOKS).max(1);
    head.iter().chain(rest.chunks(LOOKS).nth(turn).unwrap_or_default()).copied().cloned().collect()
}

/// Composes a queued request if it can be, and otherwise notes what it waits for.
pub(super) fn look_at(tx: &mut Transaction, key: &CompositionKey) {
    let queued = Composition::clone(&tx.compositions[key]);
    let (Some(ticket), spec) = (queued.ticket.clone(), &queued.shape.spec) else { return };
    let begin = |tx: &mut Transaction, shunned: &_| {
        // Ids are made from the generation, so two that begin in one step must not share one.
        tx.leap_past(tx.new_generation);
        compose::compose(tx, key, spec.clone(), shunned)?;
        // Its request has not changed.
        let (revision, etag) = (queued.revision, queued.etag.clone());
        tx.put(Composition { revision, etag, ..Composition::clone(&tx.compositions[key]) });
        Ok(())
    };
    let refusal = obstacle(tx, key, spec)
        .or_else(|| admission::admit(tx, &key.tenant, Some(ticket.number), begin).err());
    if let Some(waiting_for) = refusal {
        tx.put(Composition { ticket: Some(Ticket { waiting_for, ..ticket }), ..queued.clone() });
    }
}

pub(super) fn give_up(tx: &mut Transaction, queued: Composition, ticket: Ticket) {
    let detail =
        format!("it has waited in the queue for as long as it may: {}", ticket.waiting_for);
    tx.put(Composition {
        stage: Stage::Settled,
        ticket: None,
        last_error: Some(Problem { detail, ..ticket.waiting_for }),
        etag: compose::etag(tx),
        ..queued
    });
}
