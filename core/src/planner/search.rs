//! The order in which hosts and devices are tried, until some fit.

use std::collections::BTreeSet;

use jiff::Timestamp;
use laneyard_api::{DeviceId, HostName, Hosts, Labels, Locality, Spec};

use super::basket::{self, Basket};
use super::cost::{self, Holes, Outlook};
use super::hosts::check_host;
use super::pool::{Pool, Tie, Unit, View};
use super::refusal::Obstruction;
use super::{Plan, memory, needs, sources};
use crate::model::Model;
use crate::model::records::CompositionKey;

/// Says whether it fits. Leases only choose between plans, so they are not looked at.
pub(super) fn attempt(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    view: View,
) -> Result<Plan, Obstruction> {
    search(model, key, spec, view, None)
}

pub(super) fn attempt_at(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    shunned: &BTreeSet<DeviceId>,
    now: Timestamp,
) -> Result<Plan, Obstruction> {
    search(model, key, spec, View::Now, Some((shunned, Outlook::new(model, key, spec, now))))
}

/// A host may have an RDMA NIC of its own, so a pooled one is added only if there is one to be had.
fn search(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    view: View,
    in_earnest: Option<(&BTreeSet<DeviceId>, Outlook)>,
) -> Result<Plan, Obstruction> {
    let choose = |spec: &Spec, needs_rdma| {
        let mut pool = Pool::new(model, key, spec, view);
        ((pool.shunned, pool.outlook), pool.needs_rdma) = (in_earnest.unzip(), needs_rdma);
        choose_warily(pool, spec)
    };
    let Some(with_nic) = sources::with_nic(model, key, spec) else { return choose(spec, false) };
    choose(&with_nic, true).or_else(|first| match (choose(spec, false), first) {
        // The want of a NIC is then not what is wrong. Its entry is not one of the caller's.
        (Err(_), Obstruction::Gds { entry, host, why }) => {
            Err(Obstruction::Gds { entry: entry - 1, host, why })
        }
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
    let mut candidates: Box<dyn Iterator<Item = &HostName>> = match &spec.hosts {
        Hosts::Named(names) => {
            let mut new = names.iter().filter(|host| !pool.current_hosts.contains(host));
            new.try_for_each(|host| pool.check_host(host))?;
            Box::new(names.iter())
        }
        Hosts::Selected { labels, .. } => Box::new(select_hosts(pool, labels)),
    };
    let first: Vec<_> = candidates.by_ref().take(wanted).collect();
    if first.len() < wanted {
        return Err(Obstruction::Hosts { hosts: spec.hosts.clone(), available: first.len() });
    }

    let mut plan = Plan::new();
    pool.put_back_all();
    for (tried, host) in first.iter().copied().chain(candidates).enumerate() {
        if let Some((basket, reason)) = closest_basket(pool, host, spec)
            && let Ok(mut memory) = memory::provide(pool, &[host], spec)
        {
            let reasons = cost::explain_host(pool, &spec.hosts, host, tried - plan.len());
            pool.take(&basket.units);
            plan.push(basket.share(spec, memory.remove(0), reasons.into_iter().chain(reason)));
        }
        if plan.len() == wanted {
            return Ok(plan);
        }
    }
    pool.put_back_all();
    share_out(pool, &first, spec)
}

/// The composition's own hosts first, so that a resize moves nothing; then the idlest. Each is
/// judged only when it is asked for, so the rest of a large site costs nothing.
fn select_hosts<'a>(
    pool: &Pool<'a>,
    labels: &'a Labels,
) -> impl Iterator<Item = &'a HostName> + use<'a> {
    let (model, tenant, view) = (pool.model, &pool.key.tenant, pool.view);
    let current = pool.current_hosts.clone();
    let has_labels = |host: &&HostName| {
        model.hosts[*host].facts.as_ref().is_some_and(|it| it.labels.include(labels))
    };
    let mut own: Vec<_> = current.iter().copied().filter(has_labels).collect();
    own.sort_by_cached_key(|host| model.load_of(host).count());
    let others = (model.hosts_with(labels))
        // One that would have to be switched off is used only when it is named.
        .filter(move |host| !current.contains(&host.name) && !host.changes_only_while_off())
        .map(|host| &host.name)
        .filter(move |host| check_host(model, host, tenant, view).is_ok());
    own.into_iter().chain(others)
}

/// Tries to fill one host's requests under each switch, in each chassis, and anywhere. Returns
/// the best, and why it is.
fn closest_basket<'a>(
    pool: &mut Pool<'a>,
    host: &'a HostName,
    spec: &Spec,
) -> Option<(Basket<'a>, Option<String>)> {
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

    let holes = Holes::of(&free);
    let fill = |scope: Vec<Unit<'a>>| {
        let offer = [&held[..], &scope].concat();
        let mut basket = Basket::new(host);
        let filled = |need| basket.fill(pool, need, &offer).is_ok_and(|it| it.is_whole);
        needs.iter().all(filled).then(|| (holes.cost(pool, &basket), basket))
    };
    let mut baskets: Vec<_> = scopes.into_iter().filter_map(fill).collect();
    baskets.sort_by_key(|(cost, _)| *cost);

    // The check is the slow part, so only the best and its nearest rival have it.
    let fits = |basket: &Basket| basket.check(pool, spec).is_ok();
    let mut baskets = baskets.into_iter();
    let best = baskets.find(|(_, basket)| fits(basket))?;
    let switches = best.1.areas(Locality::Switch);
    let rival = baskets.find(|(_, it)| it.areas(Locality::Switch) != switches && fits(it));
    let reason = cost::explain(&best, rival.as_ref());
    Some((best.1, reason))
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
    let share = |((basket, _), memory): ((Basket, _), _)| {
        let reason = cost::explain_sharing(&basket);
        basket.share(spec, memory, reason)
    };
    Ok(shares.map(share).collect())
}
