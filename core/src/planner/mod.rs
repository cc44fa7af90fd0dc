//! Chooses hosts and devices for a spec. It leaves no choice to execution, and changes nothing.
//!
//! In order of importance: keep what the composition holds, stay in one chassis and under one
//! switch, put what must cross between switches on the least used links, and take from the
//! smallest hole that fits, so that large holes stay whole.

mod basket;
mod memory;
mod nearest;
mod needs;
mod pool;
mod refusal;
mod room;
mod sources;
mod storage;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use laneyard_api::{
    DeviceId, DeviceRequest, HostName, Hosts, Kind, Labels, Locality, ModelFit, Problem, Spec,
    TenantName,
};

use self::basket::Basket;
pub(crate) use self::memory::{
    Draft, Provision, gap as decoder_gap, hindrances as memory_hindrances, room_to_zero, step_of,
    stripes_for,
};
pub(crate) use self::needs::answering;
use self::pool::{Pool, Tie, Unit, View};
pub(crate) use self::pool::{closed_to, off_limits};
use self::refusal::Obstruction;
pub(crate) use self::room::{is_drawing, landings, slot_for, usable_ports};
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
}

/// It passes over the free devices in `shunned`.
pub(crate) fn plan(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    shunned: &BTreeSet<DeviceId>,
) -> Result<Plan, Problem> {
    let plan = attempt_without(model, key, spec, View::Now, Some(shunned));
    plan.map_err(|found| refusal::explain(model, key, spec, found))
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
        .or_else(|_| plan(model, key, spec, &BTreeSet::new()))?;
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
        devices.iter().try_for_each(|device| pool::check_reach(model, host, device))?;
        pool::check_host(model, host, tenant, view)?;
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
            (it.id.kind, &it.model)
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
        && request
            .model
            .as_ref()
            .is_none_or(|query| query.matches(device.vendor.as_deref(), &device.model))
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

fn attempt(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    view: View,
) -> Result<Plan, Obstruction> {
    attempt_without(model, key, spec, view, None)
}

/// A host may have an RDMA NIC of its own, so a pooled one is added only if there is one to be had.
fn attempt_without(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    view: View,
    shunned: Option<&BTreeSet<DeviceId>>,
) -> Result<Plan, Obstruction> {
    let choose = |spec: &Spec, needs_rdma| {
        let mut pool = Pool::new(model, key, spec, view);
        (pool.shunned, pool.needs_rdma) = (shunned, needs_rdma);
        choose_warily(pool, spec)
    };
    let Some(with_nic) = sources::with_nic(model, key, spec) else { return choose(spec, false) };
    choose(&with_nic, true).or_else(|first| match (choose(spec, false), first) {
        // The want of a NIC is then not what is wrong.
        (Err(_), first @ Obstruction::Gds { .. }) => Err(first),
        (Ok(_), _) if sources::relies_on_nic(model, key, spec) => {
            let why = format!("the hosts of {key} reach its sources through pooled NICs, and there are too few for all");
            Err(Obstruction::Source { why })
        }
        (result, _) => result,
    })
}

fn choose_warily<'a>(mut pool: Pool<'a>, spec: &'a Spec) -> Result<Plan, Obstruction> {
    match choose_what_fits(&mut pool, spec) {
        Err(_) if pool.stop_being_wary() => choose_what_fits(&mut pool, spec),
        result => result,
    }
}

/// If the closest devices do not fit, others may. If none do, the first obstacle has the numbers.
fn choose_what_fits<'a>(pool: &mut Pool<'a>, spec: &'a Spec) -> Result<Plan, Obstruction> {
    pool.is_careful = false;
    match choose(pool, spec) {
        Err(first @ (Obstruction::Port { .. } | Obstruction::Power { .. })) => {
            pool.is_careful = true;
            choose(pool, spec).or(Err(first))
        }
        result => result,
    }
}

fn choose<'a>(pool: &mut Pool<'a>, spec: &'a Spec) -> Result<Plan, Obstruction> {
    let wanted = spec.hosts.count();
    let candidates = match &spec.hosts {
        Hosts::Named(names) => names.iter().collect(),
        Hosts::Selected { labels, .. } => select_hosts(pool, labels),
    };
    if candidates.len() < wanted {
        return Err(Obstruction::Hosts { hosts: spec.hosts.clone(), available: candidates.len() });
    }
    if let Hosts::Named(names) = &spec.hosts {
        let mut new = names.iter().filter(|host| !pool.current_hosts.contains(host));
        new.try_for_each(|host| pool.check_host(host))?;
    }

    let mut plan = Plan::new();
    pool.put_back_all();
    for (tried, &host) in candidates.iter().enumerate() {
        if plan.len() == wanted || plan.len() + candidates.len() - tried < wanted {
            break;
        }
        if let Some(basket) = closest_basket(pool, host, spec)
            && let Ok(mut memory) = memory::provide(pool, &[host], spec)
        {
            pool.take(&basket.units);
            plan.push(basket.share(spec, memory.remove(0)));
        }
    }
    if plan.len() == wanted {
        return Ok(plan);
    }
    pool.put_back_all();
    share_out(pool, &candidates[..wanted], spec)
}

/// The composition's own hosts first, so that a resize moves nothing; then the idlest.
fn select_hosts<'a>(pool: &Pool<'a>, labels: &Labels) -> Vec<&'a HostName> {
    let model = pool.model;
    let is_current = |host: &HostName| pool.current_hosts.contains(host);
    let mut hosts: Vec<_> = (model.hosts.values())
        .filter(|host| host.facts.as_ref().is_some_and(|facts| facts.labels.include(labels)))
        // One that would have to be switched off is used only when it is named.
        .filter(|host| is_current(&host.name) || !host.changes_only_while_off())
        .map(|host| &host.name)
        .filter(|host| is_current(host) || pool.check_host(host).is_ok())
        .collect();
    hosts.sort_by_cached_key(|host| (!is_current(host), model.load_of(host).count()));
    hosts
}

/// Tries to fill one host's requests under each switch, in each chassis, and anywhere.
fn closest_basket<'a>(pool: &mut Pool<'a>, host: &'a HostName, spec: &Spec) -> Option<Basket<'a>> {
    let offer = pool.offer(host);
    let needs = needs::of_host(pool, host, spec, &offer).ok()?;
    let (held, free): (Vec<_>, Vec<_>) = offer.into_iter().partition(|it| it.tie != Tie::Free);
    let mut scopes = Vec::new();
    for locality in [Locality::Switch, Locality::Chassis, Locality::Any] {
        let groups = basket::group_by(free.iter().cloned(), |unit| unit.area(locality));
        scopes.extend(groups.into_values());
    }
    scopes.push(Vec::new());
    scopes.sort();
    scopes.dedup();

    let fill = |scope: Vec<Unit<'a>>| {
        let offer = [&held[..], &scope].concat();
        let mut basket = Basket::new(host);
        let filled = |need| basket.fill(pool, need, &offer).is_ok_and(|it| it.is_whole);
        let fits = needs.iter().all(filled) && basket.check(pool, spec).is_ok();
        fits.then_some(basket)
    };
    scopes.into_iter().filter_map(fill).min_by_key(|basket| basket.cost(pool, &free))
}

/// Fills each entry for all hosts before the next. That finds plans which host-by-host greed
/// misses, and when there is none, says by how much the whole request falls short.
fn share_out<'a>(
    pool: &mut Pool<'a>,
    hosts: &[&'a HostName],
    spec: &Spec,
) -> Result<Plan, Obstruction> {
    let mut baskets = Vec::new();
    for host in hosts {
        let offer = pool.offer(host);
        baskets.push((Basket::new(host), needs::of_host(pool, host, spec, &offer)?));
    }
    let entries: Vec<_> = baskets[0].1.iter().map(|need| need.entry).collect();
    for entry in entries {
        let (mut available, mut short, mut too_far_apart) = (0, None, None);
        for (basket, needs) in &mut baskets {
            let Some(need) = needs.iter().find(|need| need.entry == entry) else { continue };
            let offer = pool.offer(basket.host);
            let filling = basket.fill(pool, need, &offer)?;
            pool.take(&basket.units);
            available += filling.found;
            if !filling.is_whole {
                short.get_or_insert(need.request.clone());
            }
            if !filling.is_whole && filling.in_reach >= need.request.count as usize {
                too_far_apart.get_or_insert((basket.host.clone(), filling.found));
            }
        }
        let Some(request) = short else { continue };
        if let Some((host, available)) = too_far_apart {
            return Err(Obstruction::Locality { entry, request, host, available });
        }
        let hosts: BTreeSet<_> = hosts.iter().map(|host| (*host).clone()).collect();
        let purpose =
            entry.checked_sub(spec.devices.len()).map(|at| spec.storage[at].clone().into());
        return Err(Obstruction::Devices { entry, request, purpose, hosts, available });
    }
    baskets.iter().try_for_each(|(basket, _)| basket.check(pool, spec))?;
    let shares = baskets.into_iter().zip(memory::provide(pool, hosts, spec)?);
    Ok(shares.map(|((basket, _), memory)| basket.share(spec, memory)).collect())
}
