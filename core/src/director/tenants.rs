//! Tenants, and what they may have. A new limit takes nothing from one that is over it.

use std::collections::BTreeSet;

use laneyard_api::limits::LEASE;
use laneyard_api::rest::{Limit, TenantSettings};
use laneyard_api::{
    Code, DeviceId, DeviceRef, DeviceRequest, Kind, Obstacle, ObstacleKind, Period, Problem, Spec,
    TenantName, list,
};

use super::{Precondition, compose};
use crate::model::records::{Device, Tenant};
use crate::model::{Model, Subject, Transaction};

pub(super) fn create(tx: &mut Transaction, name: TenantName) {
    if !tx.tenants.contains_key(&name) {
        tx.event("tenant.created", Subject::Tenant(&name), format!("created tenant {name}"));
        tx.put(Tenant { name, created_at: tx.now, etag: compose::etag(tx), ..Tenant::default() });
    }
}

/// Without settings, one that exists is left as it is.
pub(super) fn put(
    tx: &mut Transaction,
    name: &TenantName,
    only_if: &Precondition,
    settings: Option<TenantSettings>,
) -> Result<(), Problem> {
    only_if
        .check_tag(&format!("tenant {name}"), tx.tenants.get(name).map(|it| it.etag.as_str()))?;
    create(tx, name.clone());
    let Some(TenantSettings { quota, hosts, devices, max_lease, grace }) = settings else {
        return Ok(());
    };
    for (key, period) in [("max_lease", max_lease), ("grace", grace)] {
        if period.is_some_and(|it| it.0.as_secs() == 0 || it.0 > LEASE) {
            let why = format!("`{key}` must be from 1s to {}", Period(LEASE));
            return Err(Code::InvalidRequest.because(why));
        }
    }
    for host in &hosts {
        tx.host(host)?;
        refuse_if_anothers(host, tx.owner_of(host), name)?;
    }
    let mut reserved = BTreeSet::new();
    for reference in &devices {
        let device = tx.device(reference)?;
        if device.id.kind == Kind::Memory {
            let why = format!("{} is lent by size; give the other tenants a quota", device.id);
            return Err(Code::InvalidRequest.because(why));
        }
        // What shares a port is lent together.
        for mate in tx.devices_at(&device.place.fabric_port()).filter(|it| it.present) {
            refuse_if_anothers(mate.id, tx.reserver_of(mate.id), name)?;
            reserved.insert(mate.id);
        }
        refuse_if_anothers(device.id, tx.reserver_of(device.id), name)?;
        reserved.insert(device.id);
    }
    let (old, devices) = (tx.tenant(name)?, reserved.into_iter().collect());
    let new = Tenant { quota, hosts, devices, max_lease, grace, ..old.clone() };
    if new != *old {
        tx.event("tenant.configured", Subject::Tenant(name), describe(&new));
        tx.put(Tenant { etag: compose::etag(tx), ..new });
    }
    Ok(())
}

fn refuse_if_anothers(
    thing: impl std::fmt::Display,
    owner: Option<&TenantName>,
    tenant: &TenantName,
) -> Result<(), Problem> {
    let Some(other) = owner.filter(|it| *it != tenant) else { return Ok(()) };
    Err(Code::Conflict.because(format!("{thing} is tenant {other}'s; take it from that first")))
}

fn describe(it: &Tenant) -> String {
    let parts = [
        ("a quota of", list(&it.quota)),
        ("the hosts", list(&it.hosts)),
        ("the devices", list(&it.devices)),
        ("leases of up to", list(it.max_lease)),
        ("a grace period of", list(it.grace)),
    ];
    let said =
        parts.iter().filter(|(_, it)| !it.is_empty()).map(|(what, it)| format!("{what} {it}"));
    match said.collect::<Vec<_>>().join("; ") {
        none if none.is_empty() => format!("tenant {} now has no limits", it.name),
        some => format!("tenant {} now has {some}", it.name),
    }
}

/// `held` of it would be held if `more` were added.
fn over(tenant: &TenantName, limit: &Limit, held: u64, more: u64) -> Problem {
    let amount = |it: u64| Some(usize::try_from(it).unwrap_or(usize::MAX));
    let obstacle = Obstacle {
        kind: Some(limit.kind),
        model: limit.model.as_ref().map(ToString::to_string),
        requested: amount(more),
        available: amount(limit.most().saturating_sub(held)),
        ..Obstacle::new(ObstacleKind::Quota)
    };
    let holds =
        if held == 0 { String::new() } else { format!(", and holds {}", limit.in_words(held)) };
    let detail =
        format!("this takes {}, but tenant {tenant} may have {limit}{holds}", limit.in_words(more));
    Problem { obstacle: Some(Box::new(obstacle)), ..Code::QuotaExceeded.because(detail) }
}

/// The least that a new composition would take, whichever devices it were given.
fn least(model: &Model, spec: &Spec, limit: &Limit) -> u64 {
    let is_under = |id: &DeviceRef| model.device(id).is_ok_and(|it| it.is_under(limit));
    let of_entry = |it: &DeviceRequest| {
        let words = it.model.as_ref().map(ToString::to_string).unwrap_or_default();
        let counted = if limit.covers(it.kind, None, &words) { it.count.into() } else { 0 };
        counted.max(it.ids.iter().filter(|id| is_under(id)).count() as u64)
    };
    let scratch = spec.storage.iter().filter(|it| it.is_scratch());
    let drives = scratch.filter(|_| limit.covers(Kind::Nvme, None, ""));
    let memory = spec.memory.iter().filter(|_| limit.kind == Kind::Memory);
    let each: u64 = (spec.devices.iter().map(of_entry))
        .chain(drives.map(|it| it.scratch.drives.unwrap_or(1).into()))
        .chain(memory.filter_map(|it| Some(it.size?.0)))
        .sum();
    each.saturating_mul(spec.hosts.count() as u64)
}

/// Judges a new composition before it is planned. `is_alone` asks whether it could ever be had.
pub(super) fn check_spec(
    model: &Model,
    tenant: &TenantName,
    spec: &Spec,
    is_alone: bool,
) -> Result<(), Problem> {
    for limit in &model.tenant(tenant)?.quota {
        let held = if is_alone { 0 } else { model.held_under(tenant, limit) };
        let more = least(model, spec, limit);
        if more > 0 && held.saturating_add(more) > limit.most() {
            return Err(over(tenant, limit, held, more));
        }
    }
    Ok(())
}

/// Refuses more devices than the tenant could ever have. Others might do for a limit on a model.
pub(super) fn check_count(
    model: &Model,
    tenant: &TenantName,
    ids: &[DeviceId],
) -> Result<(), Problem> {
    for limit in model.tenant(tenant)?.quota.iter().filter(|it| it.model.is_none()) {
        let is_new = |id: &&DeviceId| id.kind == limit.kind && model.devices[*id].volume.is_none();
        let more = ids.iter().filter(is_new).count() as u64;
        if more > limit.most() {
            return Err(over(tenant, limit, 0, more));
        }
    }
    Ok(())
}

/// How much more a tenant may take under each of its limits.
pub(super) struct Room(Vec<(Limit, u64)>);

impl Room {
    pub(super) fn of(model: &Model, tenant: &TenantName) -> Self {
        let quota = model.tenants.get(tenant).into_iter().flat_map(|it| &it.quota);
        let left =
            |it: &Limit| (it.clone(), it.most().saturating_sub(model.held_under(tenant, it)));
        Self(quota.map(left).collect())
    }

    /// Counts a device, if there is room for it.
    pub(super) fn take(&mut self, device: &Device) -> bool {
        let fits = self.0.iter().all(|(limit, left)| *left > 0 || !device.is_under(limit));
        let under = self.0.iter_mut().filter(|(limit, _)| fits && device.is_under(limit));
        under.for_each(|(_, left)| *left -= 1);
        fits
    }

    /// Counts as many of these bytes as there is room for.
    pub(super) fn take_memory(&mut self, bytes: u64) -> u64 {
        let is_memory = |limit: &Limit| limit.kind == Kind::Memory;
        let taken =
            self.0.iter().filter(|it| is_memory(&it.0)).map(|it| it.1).fold(bytes, u64::min);
        self.0.iter_mut().filter(|it| is_memory(&it.0)).for_each(|it| it.1 -= taken);
        taken
    }
}

/// Judges any change by what it has really taken.
pub(super) fn check_change(
    before: &Model,
    after: &Model,
    tenant: &TenantName,
) -> Result<(), Problem> {
    for limit in &after.tenant(tenant)?.quota {
        let (old, new) = (before.held_under(tenant, limit), after.held_under(tenant, limit));
        if new > old && new > limit.most() {
            return Err(over(tenant, limit, old, new - old));
        }
    }
    Ok(())
}

/// The free devices to keep from the planner, so that it prefers models that are within the quota.
pub(super) fn beyond_quota(model: &Model, tenant: &TenantName, free: &[&Device]) -> Vec<DeviceId> {
    let quota = model.tenants.get(tenant).into_iter().flat_map(|it| &it.quota);
    let surplus = |limit: &'_ Limit| {
        let room = limit.most().saturating_sub(model.held_under(tenant, limit));
        let under = free.iter().filter(|it| it.is_under(limit)).map(|it| it.id);
        under.skip(usize::try_from(room).unwrap_or(usize::MAX)).collect::<Vec<_>>()
    };
    quota.filter(|it| it.model.is_some()).flat_map(surplus).collect()
}
