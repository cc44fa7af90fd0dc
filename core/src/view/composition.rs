//! A composition as its user sees it: each claim, and what it is waiting for.

use std::collections::BTreeSet;

use laneyard_api::agent::HostOutcome;
use laneyard_api::rest::{self, CompositionState, Milestone, Phase};
use laneyard_api::{Code, CompositionName, DeviceId, Kind, Problem, TenantName};

use super::waiting::waiting_for;
use super::{memory, storage};
use crate::model::Model;
use crate::model::records::{Allocation, Claim, Composition, CompositionKey, Goal, Stage};

/// What someone who waits for a composition should be told.
#[derive(Debug, PartialEq)]
pub enum Outcome<'a> {
    InProgress,
    Ready,
    /// The change has failed, and its devices are still on their way back.
    RollingBack(&'a Problem),
    Failed(&'a Problem),
}

pub fn outcome(composition: &Composition) -> Outcome<'_> {
    match (&composition.last_error, composition.stage) {
        (Some(problem), Stage::Settled) => Outcome::Failed(problem),
        (Some(problem), Stage::Releasing) => Outcome::RollingBack(problem),
        (None, _) if composition.state == CompositionState::Ready => Outcome::Ready,
        _ => Outcome::InProgress,
    }
}

pub fn compositions<'a>(
    model: &'a Model,
    tenant: &'a TenantName,
    cursor: Option<CompositionName>,
) -> impl Iterator<Item = &'a Composition> {
    // No valid name sorts before "0", so the range starts at the tenant's first composition.
    let first = cursor.clone().or_else(|| "0".parse().ok());
    let first = first.map(|name| CompositionKey { tenant: tenant.clone(), name });
    (first.into_iter().flat_map(|first| model.compositions.range(first..)))
        .map(|(_, composition)| &**composition)
        .skip_while(move |composition| Some(&composition.key.name) == cursor.as_ref())
        .take_while(move |composition| composition.key.tenant == *tenant)
}

pub fn composition(model: &Model, composition: &Composition) -> rest::Composition {
    rest::Composition { paths: storage::paths(model, composition), ..outline(model, composition) }
}

/// Without its paths, which cost the most to work out.
pub fn outline(model: &Model, composition: &Composition) -> rest::Composition {
    let mounts = model.mounts_of(&composition.key).map(|mount| storage::mount(model, mount));
    let mut mounts: Vec<_> = mounts.collect();
    mounts.sort_by(|a, b| (&a.host, &a.mount, !a.leaving).cmp(&(&b.host, &b.mount, !b.leaving)));
    let allocations = model.allocations_of(&composition.key);
    let mut claims: Vec<_> =
        allocations.filter_map(|allocation| claim(model, allocation)).collect();
    claims.extend(memory::claims(model, &composition.key));
    claims.sort_by_key(|it| (it.host.clone(), it.device, it.offset_bytes));
    let files = model.banks_of(&composition.key).filter(|bank| bank.loses_data());
    let files: BTreeSet<_> = files.flat_map(|bank| &bank.seats).map(|seat| seat.device).collect();
    rest::Composition {
        id: composition.id.clone(),
        name: composition.key.name.clone(),
        tenant: composition.key.tenant.clone(),
        state: composition.state.into(),
        spec: serde_json::to_value(&composition.shape.spec).unwrap_or_default(),
        hosts: composition.shape.hosts.clone(),
        revision: composition.revision,
        ready_revision: composition.ready_revision,
        last_error: composition.last_error.clone(),
        etag: composition.etag.clone(),
        created_at: composition.created_at,
        created_by: composition.created_by.clone(),
        expires_at: composition.lease.map(|it| it.expires_at),
        queue: composition.ticket.as_ref().map(|own| rest::Queued {
            position: 1 + model.queue().take_while(|(_, it)| it.number < own.number).count(),
            waiting_for: own.waiting_for.clone(),
            expires_at: own.expires_at,
        }),
        claims,
        erases: erases(model, &composition.key).chain(files).collect(),
        memory: memory::of_composition(model, composition),
        mounts,
        paths: Vec::new(),
        reasons: Vec::new(),
    }
}

/// The drives that a composition is giving up, with data on them.
pub(crate) fn erases<'a>(
    model: &'a Model,
    key: &CompositionKey,
) -> impl Iterator<Item = DeviceId> + use<'a> {
    let going =
        model.allocations_of(key).filter(|it| matches!(it.goal, Goal::Retire(_) | Goal::Release));
    // One that shares its port may stay on, but its file system is lost all the same.
    let unmounted = model.mounts_of(key).filter(|it| it.is_leaving()).map(|it| model.array(it));
    let unmounted = unmounted.filter(|it| it.is_made).flat_map(|it| it.drives.iter().copied());
    let all: BTreeSet<_> = going.map(|it| it.id.device).chain(unmounted).collect();
    all.into_iter().filter(|id| {
        let drive = &model.devices[id];
        id.kind == Kind::Nvme && drive.dirt.is_some() && drive.volume.is_none()
    })
}

fn reached(model: &Model, claim: &Claim) -> Option<Milestone> {
    let report = model.host_report(&claim.host).filter(|_| model.host_answer(claim).is_some());
    let on_host = report.and_then(|report| report.reached.get(&claim.device().into()).copied());
    // After a restart, what was ready is so until its host says otherwise.
    let was_ready = claim.is_well_on(&claim.host) && claim.order.is_some();
    let recorded = if was_ready { Milestone::DriverReady } else { Milestone::Bound };
    matches!(claim.phase, Phase::Preparing | Phase::Ready).then(|| on_host.unwrap_or(recorded))
}

pub(super) fn claim(model: &Model, allocation: &Allocation) -> Option<rest::Claim> {
    let (claim, device) =
        (model.claim(allocation.id.device)?, &model.devices[&allocation.id.device]);
    let is_busy =
        matches!(model.host_answer(claim), Some(HostOutcome::Busy(_) | HostOutcome::Vital(_)));
    Some(rest::Claim {
        device: device.id,
        kind: device.id.kind,
        model: device.model.to_string(),
        fabric: claim.fabric.clone(),
        chassis: device.place.chassis.clone(),
        switch: claim.port.switch.clone(),
        host: claim.host.clone(),
        phase: claim.phase.into(),
        reached: reached(model, claim).map(Into::into),
        unconfirmed: claim.phase == Phase::Ready && claim.order.is_none(),
        volume: device.volume.as_ref().map(|volume| volume.name.clone()),
        needs_power_off: model.needs_power_off(claim),
        since: claim.since,
        leaving: matches!(allocation.goal, Goal::Retire(_))
            || allocation.goal.host() != Some(&claim.host),
        moving_to: allocation.goal.host().filter(|host| **host != claim.host).cloned(),
        waiting_for: waiting_for(model, claim),
        code: is_busy.then(|| Code::DeviceBusy.into()),
        uuid: device.uuid.clone(),
        address: claim.address.clone(),
        device_path: claim.device_path.clone(),
        offset_bytes: None,
        size_bytes: None,
        shrinks_to_bytes: None,
        region: None,
        numa_node: None,
    })
}

/// With a tenant, others' requests are left out.
pub fn queue(model: &Model, seen_by: Option<&TenantName>) -> Vec<rest::Composition> {
    let seen = model.queue().filter(|(it, _)| seen_by.is_none_or(|own| *own == it.key.tenant));
    seen.map(|(it, _)| outline(model, it)).collect()
}
