//! What tenants have held, and what they hold and do not use. It scans the model.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use laneyard_api::agent::AgentId;
use laneyard_api::limits::PAGE_ITEMS;
use laneyard_api::rest::{IdleDevice, Usage, UsageReport};
use laneyard_api::{Kind, TenantName};

use crate::model::Model;
use crate::model::records::Holding;

/// With a tenant, others are left out.
pub fn usage(
    model: &Model,
    seen_by: Option<&TenantName>,
    (from, to): (Date, Date),
    now: Timestamp,
) -> UsageReport {
    let mut totals = BTreeMap::<_, u64>::new();
    let mut add = |tenant: &TenantName, day: Date, holdings: &[Holding], seconds: u64| {
        let counts = (from..=to).contains(&day) && seen_by.is_none_or(|own| own == tenant);
        for it in holdings.iter().filter(|_| counts) {
            let total = totals.entry((tenant.clone(), it.kind, it.model.clone())).or_default();
            *total = total.saturating_add(it.amount.saturating_mul(seconds));
        }
    };
    model.usage.values().for_each(|it| add(&it.tenant, it.day, &it.totals, 1));
    let running = (model.compositions.values().map(|it| (&it.key.tenant, it.meter.clone())))
        .chain(model.volumes.values().map(|it| (&it.key.tenant, model.volume_meter(it))))
        .chain(model.regions.values().map(|it| (&it.key.tenant, it.meter())));
    for (tenant, meter) in running {
        let days = meter.days(now).take_while(|(day, _)| *day >= from);
        days.for_each(|(day, seconds)| add(tenant, day, &meter.holdings, seconds));
    }
    let item = |((tenant, kind, model), total): (_, u64)| {
        let unit = if kind == Kind::Memory { 1024.0 } else { 1.0 };
        Usage { tenant, kind, model, hours: total as f64 / unit / 3600.0 }
    };
    let mut idle = Vec::from_iter(idle(model, seen_by));
    idle.sort_by_key(|it| (it.since, it.device));
    idle.truncate(PAGE_ITEMS as usize);
    UsageReport { from, to, items: totals.into_iter().map(item).collect(), idle }
}

pub(super) fn idle(
    model: &Model,
    seen_by: Option<&TenantName>,
) -> impl Iterator<Item = IdleDevice> {
    model.claims.values().filter_map(move |claim| {
        let (device, host) = (claim.device(), claim.host.clone());
        let since =
            *model.observed.sessions.get(&AgentId::Host(host.clone()))?.idle.get(&device)?;
        let owner = model.allocation(device)?.composition()?.clone();
        let name = model.devices[&device].model.clone();
        (claim.is_well_on(&host) && seen_by.is_none_or(|own| *own == owner.tenant)).then_some(
            IdleDevice {
                device,
                model: name.to_string(),
                host,
                tenant: owner.tenant,
                composition: owner.name,
                since,
            },
        )
    })
}
