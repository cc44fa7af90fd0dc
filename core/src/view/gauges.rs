//! The model as numbers, for monitoring. It scans the model. No label names a composition, since
//! those come and go without end.

use std::collections::BTreeMap;

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, Vital};
use laneyard_api::rest::{AgentState, CompositionState, DeviceState, PathKind, Trouble};
use laneyard_api::{TenantName, Verdict};

use super::{agent_status, concerns, storage, summary, usage};
use crate::model::Model;

pub type LabelValues = Vec<(&'static str, String)>;

/// By name and help text, and then by labels.
#[derive(Default)]
pub struct Gauges(pub BTreeMap<(&'static str, &'static str), BTreeMap<LabelValues, f64>>);

impl Gauges {
    fn add(
        &mut self,
        name: (&'static str, &'static str),
        labels: &[(&'static str, &dyn ToString)],
        value: f64,
    ) {
        let labels = labels.iter().map(|(key, value)| (*key, value.to_string())).collect();
        *self.0.entry(name).or_default().entry(labels).or_default() += value;
    }
}

fn one_if(holds: bool) -> f64 {
    u8::from(holds).into()
}

/// With a tenant, nothing is said of others.
pub fn gauges(model: &Model, seen_by: Option<&TenantName>, now: Timestamp) -> Gauges {
    let mut all = Gauges::default();
    pool(&mut all, model, seen_by, now);
    hardware(&mut all, model);
    for tenant in model.tenants.keys().filter(|it| seen_by.is_none_or(|own| own == *it)) {
        of_tenant(&mut all, model, tenant, now);
    }
    for it in usage::idle(model, seen_by) {
        let name = ("idle_devices", "Devices that are ready, and that nothing has open.");
        all.add(name, &[("tenant", &it.tenant), ("kind", &it.device.kind)], 1.0);
    }
    all
}

fn pool(all: &mut Gauges, model: &Model, seen_by: Option<&TenantName>, now: Timestamp) {
    let site = summary(model, seen_by, now);
    for (stock, state) in
        site.devices.iter().flat_map(|it| DeviceState::ALL.iter().map(move |state| (it, state)))
    {
        let labels: [(_, &dyn ToString); 3] =
            [("kind", &stock.kind), ("model", &stock.model), ("state", state)];
        all.add(
            ("devices", "Devices in the pool."),
            &labels,
            stock.states.of(state.as_str()) as f64,
        );
    }
    let (size, free, claimed) =
        (site.memory.size_bytes.0, site.memory.free_bytes.0, site.memory.claimed_bytes.0);
    for (state, bytes) in
        [("free", free), ("claimed", claimed), ("other", size.saturating_sub(free + claimed))]
    {
        all.add(("memory_bytes", "Pooled memory."), &[("state", &state)], bytes as f64);
    }
    for trouble in Trouble::ALL {
        let count = site.concern_counts.of(trouble.as_str()) as f64;
        all.add(("concerns", "What needs a person."), &[("trouble", trouble)], count);
    }
}

fn hardware(all: &mut Gauges, model: &Model) {
    for agent in model.agents.keys().filter(|it| model.is_enrolled(it)) {
        let labels: [(_, &dyn ToString); 2] = [("kind", &agent.kind()), ("name", &agent.name())];
        let is_up = agent_status(model, agent).state.is(AgentState::Online);
        all.add(
            ("agent_up", "Whether an agent is connected and able to act."),
            &labels,
            one_if(is_up),
        );
        for watch in model.watches(agent) {
            let labels: [(_, &dyn ToString); 2] = [("agent", agent), ("link", &watch.hop.name)];
            let name = ("link_narrow", "Whether a link runs at fewer lanes than both ends allow.");
            all.add(name, &labels, one_if(watch.hop.shortfall().is_some()));
            let name =
                ("link_recent_errors", "Errors on a link since it was last calm for an hour.");
            all.add(name, &labels, watch.new_errors as f64);
        }
    }
    for (name, fabric) in &model.fabrics {
        let help = "Whether a fabric waits to be adopted again, as after a restore.";
        all.add(("fabric_frozen", help), &[("fabric", name)], one_if(fabric.frozen));
        for (part, it) in model.fabric_report(name).into_iter().flat_map(|it| &it.telemetry) {
            let readings = [
                (("link_lanes", "The width at which a link has trained."), it.lanes.map(f64::from)),
                (("temperature_celsius", "As a switch reports it."), it.celsius.map(f64::from)),
                (("power_watts", "As a switch reports it."), it.watts.map(f64::from)),
            ];
            for (gauge, value) in readings.into_iter().filter_map(|(it, value)| Some((it, value?)))
            {
                all.add(gauge, &[("fabric", name), ("part", part)], value);
            }
        }
    }
    for claim in model.claims.values() {
        let id = claim.device();
        let Some(Vital::Drive { worn_percent, kelvin, has_warning }) =
            vital(model, &claim.host, id.into())
        else {
            continue;
        };
        for (name, value) in [
            (
                ("drive_wear_ratio", "How much of a lent drive's rated life is used."),
                f64::from(worn_percent) / 100.0,
            ),
            (("drive_temperature_celsius", "Of a lent drive."), f64::from(kelvin) - 273.0),
            (
                ("drive_warning", "Whether a lent drive has raised a critical warning."),
                one_if(has_warning),
            ),
        ] {
            all.add(name, &[("device", &id)], value);
        }
    }
}

fn vital(
    model: &Model,
    host: &laneyard_api::HostName,
    entry: laneyard_api::agent::EntryId,
) -> Option<Vital> {
    model.observed.sessions.get(&AgentId::Host(host.clone()))?.vitals.get(&entry).copied()
}

fn of_tenant(all: &mut Gauges, model: &Model, tenant: &TenantName, now: Timestamp) {
    let own: (_, &dyn ToString) = ("tenant", tenant);
    let stuck = ("stuck_claims", "Claims that are held up, or have taken too long.");
    let fallbacks =
        ("gds_fallback_paths", "Paths from a GPU to a mount that go through host memory.");
    let soon = ("expiring_leases", "Leases that have been warned of.");
    [stuck, fallbacks, soon].into_iter().for_each(|name| all.add(name, &[own], 0.0));
    for state in CompositionState::ALL {
        let count = model.compositions_of(tenant).filter(|it| it.state == *state).count();
        all.add(("compositions", "Compositions."), &[own, ("state", state)], count as f64);
    }
    for limit in &model.tenants[tenant].quota {
        let name = limit.model.as_ref().map(ToString::to_string).unwrap_or_default();
        let labels = [own, ("kind", &limit.kind), ("model", &name)];
        let held = model.held_under(tenant, limit) as f64 / limit.most().max(1) as f64;
        all.add(("quota_used_ratio", "How much of a limit a tenant holds."), &labels, held);
    }
    for it in model.compositions_of(tenant) {
        for held in it.meter.holdings.iter().filter(|it| it.model.is_some()) {
            let name = ("tenant_devices", "Devices in a tenant's compositions, but for volumes.");
            all.add(name, &[own, ("kind", &held.kind)], held.amount as f64);
        }
        all.add(soon, &[own], one_if(it.lease.is_some_and(|it| it.warns_at.is_none())));
        if it.state != CompositionState::Ready {
            let claims = super::outline(model, it).claims;
            all.add(
                stuck,
                &[own],
                claims.iter().filter(|it| concerns::is_stuck(it, now)).count() as f64,
            );
        }
        for mount in model.mounts_of(&it.key) {
            let Some(Vital::Mount { size_bytes, free_bytes }) =
                vital(model, &mount.host, mount.id.into())
            else {
                continue;
            };
            // By its first drive, because a mount point may have a job's number in it.
            let drive = laneyard_api::list(model.array(mount).drives.first());
            let labels = [own, ("host", &mount.host), ("device", &drive)];
            all.add(
                ("mount_size_bytes", "Of the file system that starts on a drive."),
                &labels,
                size_bytes as f64,
            );
            all.add(
                ("mount_free_bytes", "Of the file system that starts on a drive."),
                &labels,
                free_bytes as f64,
            );
        }
        if model.mounts_of(&it.key).any(|mount| mount.cufile.is_some()) {
            let paths =
                storage::paths(model, it).into_iter().filter(|it| it.kind.is(PathKind::Mount));
            let bounced =
                paths.filter(|it| !it.planned && it.judgement.verdict.is(Verdict::CompatOnly));
            all.add(fallbacks, &[own], bounced.count() as f64);
        }
    }
}
