//! Chooses hosts and devices for a spec. It leaves no choice to execution, and changes nothing.
//!
//! `search` finds what fits, and `cost` says which of those is best, and why.

mod basket;
mod cost;
mod hosts;
mod memory;
mod nearest;
mod needs;
mod pool;
mod refusal;
mod room;
mod search;
mod sources;
mod storage;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use laneyard_api::{
    DeviceId, DeviceRequest, HostName, Kind, Locality, ModelFit, Problem, Spec, TenantName,
};

pub(crate) use self::hosts::{closed_to, off_limits};
pub(crate) use self::memory::{
    Draft, Provision, gap as decoder_gap, hindrances as memory_hindrances, room_to_zero, step_of,
    stripes_for,
};
pub(crate) use self::needs::answering;
use self::pool::View;
pub(crate) use self::room::{is_drawing, landings, slot_for, usable_ports};
use self::search::{attempt, attempt_at};
pub(crate) use self::sources::missing_client;
pub(crate) use self::storage::{drives_for, scratch};
use crate::model::Model;
use crate::model::records::{CompositionKey, Device};

pub(crate) type Plan = Vec<Share>;

/// What one host is to have, with what it has already.
pub(crate) struct Share {
    pub(crate) host: HostName,
    pub(crate) devices: Vec<DeviceId>,
    /// Those among them that each storage entry gets.
    pub(crate) drives: Vec<Vec<DeviceId>>,
    pub(crate) memory: Provision,
    pub(crate) reasons: Vec<String>,
}

/// It passes over the free devices in `shunned`.
pub(crate) fn plan(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    shunned: &BTreeSet<DeviceId>,
    now: Timestamp,
) -> Result<Plan, Problem> {
    let plan = attempt_at(model, key, spec, shunned, now);
    plan.map_err(|found| refusal::explain(model, key, spec, found))
}

/// Without the cost of explaining a refusal.
pub(crate) fn plan_if_possible(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    now: Timestamp,
) -> Option<Plan> {
    attempt_at(model, key, spec, &BTreeSet::new(), now).ok()
}

pub(crate) fn obstacle_now(model: &Model, key: &CompositionKey, spec: &Spec) -> Option<Problem> {
    attempt(model, key, spec, View::Now).err().map(|found| refusal::verdict(model, found, None))
}

/// Devices that it could have on an idle rack.
pub(crate) fn when_idle(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
) -> Result<Vec<DeviceId>, Problem> {
    let plan = attempt(model, key, spec, View::Idle)
        .or_else(|_| attempt(model, key, spec, View::Now))
        .map_err(|found| refusal::explain(model, key, spec, found))?;
    Ok(plan.into_iter().flat_map(|share| share.devices).collect())
}

/// Whether a host can be given these devices, which are claimed elsewhere now.
pub(crate) fn check_move(
    model: &Model,
    host: &HostName,
    tenant: &TenantName,
    ids: &[DeviceId],
) -> Result<(), Problem> {
    let devices: Vec<&Device> = ids.iter().map(|id| &*model.devices[id]).collect();
    let check = |view| {
        devices.iter().try_for_each(|device| hosts::check_reach(model, host, device))?;
        hosts::check_host(model, host, tenant, view)?;
        room::check_room(model, host, &devices, view)
    };
    check(View::Now).map_err(|found| refusal::verdict(model, found, check(View::Idle).err()))
}

pub(crate) fn has_room(model: &Model, host: &HostName, device: DeviceId) -> bool {
    room::check_room(model, host, &[&model.devices[&device]], View::Now).is_ok()
}

fn room_for(model: &Model, host: &HostName, devices: &[&Device], view: View) -> Result<(), String> {
    (room::check_room(model, host, devices, view))
        .and_then(|()| room::check_power(model, devices, |_| false, view))
        .map_err(|found| found.describe(model, view))
}

pub(crate) fn lack_of_room(model: &Model, host: &HostName, devices: &[&Device]) -> Option<String> {
    room_for(model, host, devices, View::Now).err()
}

/// How many of each model a host could have, were nothing else lent.
pub(crate) fn capacity(model: &Model, host: &HostName) -> Vec<ModelFit> {
    let reach = model.adapters(host).into_iter().flat_map(|(fabric, _)| model.devices_in(fabric));
    let models =
        basket::group_by(reach.filter(|it| it.present && it.id.kind != Kind::Memory), |it| {
            (it.id.kind, &*it.model)
        });
    let fit = |((kind, name), devices): ((_, &String), Vec<&Device>)| {
        let (in_reach, bars_known) = (devices.len(), devices.iter().all(|it| !it.bars.is_empty()));
        let (mut fitting, mut limit) = (Vec::new(), None);
        for unit in basket::group_by(devices, |it| it.place.fabric_port()).into_values() {
            let more = [&fitting[..], &unit].concat();
            match room_for(model, host, &more, View::Idle) {
                Ok(()) => fitting = more,
                Err(why) => drop(limit.get_or_insert(why)),
            }
        }
        ModelFit { kind, model: name.clone(), in_reach, fits: fitting.len(), limit, bars_known }
    };
    models.into_iter().map(fit).collect()
}

pub(crate) fn suits(request: &DeviceRequest, device: &Device) -> bool {
    request.kind == device.id.kind
        && request.model.as_ref().is_none_or(|query| query.matches(device.vendor(), &device.model))
}

/// The choosiest first, so that a loose entry does not take what a strict one needs.
pub(crate) fn in_filling_order(requests: &[DeviceRequest]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&at| {
        let DeviceRequest { kind, count, model, locality, ids } = &requests[at];
        let words = model.as_ref().map_or(0, |model| model.specificity());
        (ids.is_empty(), *kind, Reverse(words), locality.unwrap_or(Locality::Any), Reverse(*count))
    });
    order
}
