//! The model as the REST API shows it. Lists are lazy and start after a cursor, so a page costs
//! what it holds.

mod composition;
mod concerns;
mod findings;
mod gauges;
mod memory;
mod sides;
mod sources;
mod storage;
mod summary;
mod usage;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use laneyard_api::agent::{AgentId, Binding, PowerOutcome};
use laneyard_api::rest::{self, AgentState, AgentStatus};
use laneyard_api::{
    ByteSize, DeviceId, FabricName, HostName, Kind, Power, Slot, TenantName, TokenName,
};

pub(crate) use self::composition::erases;
pub use self::composition::{Outcome, composition, compositions, outcome, outline, queue};
pub use self::findings::host_check;
pub(crate) use self::findings::{link_findings, strays};
pub use self::gauges::{Gauges, LabelValues, gauges};
pub(crate) use self::memory::free as free_memory;
pub use self::memory::{is_being_cleared, region, regions};
pub use self::sides::device_views;
pub use self::sources::source;
pub use self::storage::{is_verifying, volume, volumes};
pub use self::summary::summary;
pub use self::usage::usage;
use crate::model::Model;
use crate::model::records::{Device, Fabric, Host, Tenant, Token};
use crate::{director, planner};

fn after<K>(cursor: Option<K>) -> (Bound<K>, Bound<K>) {
    (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

pub fn devices(model: &Model, cursor: Option<DeviceId>) -> impl Iterator<Item = &Device> {
    model.devices.range(after(cursor)).map(|(_, device)| &**device)
}

/// With a tenant, other tenants' names are left out.
pub fn device(model: &Model, device: &Device, seen_by: Option<&TenantName>) -> rest::Device {
    let (state, reason) = model.standing_for(device, seen_by);
    let allocation = model.allocation(device.id);
    let job = allocation.filter(|it| it.composition().is_none()).and(model.claim(device.id));
    let reason = match job.and_then(|claim| waiting::waiting_for(model, claim)) {
        Some(what) if device.quarantine.is_none() => {
            reason.map(|it| format!("{it}, and waits for {what}"))
        }
        _ if allocation.is_none() && state != rest::DeviceState::Dirty && device.is_waste() => {
            reason.map(|it| format!("{it}; after that, it will be cleaned"))
        }
        _ => director::cleaner(model, device).err().flatten().or(reason),
    };
    let owner = (allocation.and_then(|allocation| allocation.composition()))
        .filter(|owner| seen_by.is_none_or(|tenant| *tenant == owner.tenant));
    let volume =
        device.volume.as_ref().filter(|it| seen_by.is_none_or(|tenant| *tenant == it.tenant));
    let host = match (model.claim(device.id), allocation, model.binding(device)) {
        (Some(claim), ..) => Some(&claim.host),
        (None, Some(allocation), _) => allocation.goal.host(),
        (None, None, Some(Binding::Bound { upstream, .. })) if device.present => {
            model.host_at(&device.place.fabric, upstream)
        }
        _ => None,
    };
    let neighbours = model.devices_at(&device.place.fabric_port());
    let neighbours = neighbours.filter(|it| it.present && device.present && it.id != device.id);
    let port = device.place.port.to_string();
    let mut shown = rest::Device {
        id: device.id,
        kind: device.id.kind,
        vendor: device.vendor().map(str::to_owned),
        model: device.model.to_string(),
        state: state.into(),
        reason,
        fabric: device.place.fabric.clone(),
        chassis: device.place.chassis.clone(),
        slot: device.place.slot,
        switch: device.place.port.switch.clone(),
        port: device.place.port.clone(),
        shares_port_with: neighbours.map(|neighbour| neighbour.id).collect(),
        hosts: host.into_iter().cloned().collect(),
        tenant: owner.map(|it| &it.tenant).or(volume.map(|it| &it.tenant)).cloned(),
        reserved_for: model
            .reserver_of(device.id)
            .filter(|it| seen_by.is_none_or(|own| own == *it))
            .cloned(),
        volume: volume.map(|it| it.name.clone()),
        composition: owner.map(|owner| owner.name.clone()),
        pci_id: device.pci_id,
        serial: device.serial.clone(),
        uuid: device.uuid.clone(),
        size_bytes: device.size_bytes,
        free_bytes: None,
        memory: None,
        bars_bytes: device.bars.iter().map(|bar| bar.size).collect(),
        power_watts: device.power_watts,
        quarantine: device.quarantine.clone(),
        maintenance: model.maintenance(device),
        needs_cleaning: device.dirt.is_some(),
        telemetry: (model.fabric_report(&device.place.fabric).filter(|_| device.present))
            .and_then(|report| report.telemetry.get(&port).cloned()),
        findings: findings::of_device(model, device, &port),
    };
    memory::complete(model, device, seen_by, &mut shown);
    shown
}

/// Whether a device's cleaning job has come to an end, be it a quarantine.
pub fn has_been_cleaned(model: &Model, id: DeviceId) -> bool {
    let is_on_a_job = model.allocation(id).is_some_and(|it| it.composition().is_none());
    !is_on_a_job
        && model.waste().all(|device| device.id != id)
        && !is_being_cleared(model, id, model.devices[&id].whole_span())
}

fn agent_status(model: &Model, agent: &AgentId) -> AgentStatus {
    let session = model.observed.sessions.get(agent);
    let state = match session {
        Some(session) if session.problem().is_some() => AgentState::Impaired,
        Some(session) if session.report.is_some() => AgentState::Online,
        _ if model.is_enrolled(agent) => AgentState::Offline,
        _ => AgentState::Unenrolled,
    };
    AgentStatus {
        state: state.into(),
        problem: session.and_then(|session| session.problem()).map(str::to_owned),
        version: session.map(|session| session.version.clone()),
    }
}

pub fn hosts(model: &Model, cursor: Option<HostName>) -> impl Iterator<Item = &Host> {
    model.hosts.range(after(cursor)).map(|(_, host)| &**host)
}

pub fn is_cabled(model: &Model, host: &HostName, fabric: &FabricName) -> bool {
    model.adapter(host, fabric).is_some()
}

fn memory_on<'a>(model: &'a Model, host: &HostName) -> impl Iterator<Item = DeviceId> + use<'a> {
    model.banks_on(host).flat_map(|bank| &bank.seats).map(|seat| seat.device)
}

pub fn host(model: &Model, host: &Host, tenant: &TenantName) -> rest::Host {
    let Host { name, facts, .. } = host;
    let (agent, facts) = (AgentId::Host(name.clone()), facts.as_ref());
    let adapters = model.adapters(name).into_iter().map(|(fabric, adapter)| rest::HostAdapter {
        fabric: fabric.clone(),
        port: adapter.port.clone(),
        hotplug_ports: adapter.hotplug_ports,
    });
    let compositions = model.compositions_on(name).filter(|key| key.tenant == *tenant);
    rest::Host {
        name: name.clone(),
        agent: agent_status(model, &agent),
        labels: facts.map(|facts| facts.labels.clone()).unwrap_or_default(),
        closed: planner::closed_to(model, name, tenant),
        adapters: adapters.collect(),
        devices: Vec::from_iter(
            model
                .claims_at(&agent)
                .map(|claim| claim.device())
                .chain(memory_on(model, name))
                .collect::<BTreeSet<_>>(),
        ),
        compositions: compositions.map(|key| key.name.clone()).collect(),
        kernel: facts.and_then(|facts| facts.kernel.clone()),
        hot_plug: facts.map(|facts| facts.hot_plug),
        max_devices: facts.and_then(|facts| facts.max_devices),
        ports: facts.map(|facts| facts.ports.clone()).unwrap_or_default(),
        memory: facts.map(|facts| facts.memory.clone()),
        claimed_memory_bytes: ByteSize(model.banks_on(name).map(|it| it.total(it.each)).sum()),
        gated: facts.map(|_| host.is_gated()),
        cleaning: host.cleaning,
        agentless: host.agentless,
        keep_off: host.keep_off,
        has_bmc: model.bmc_of(name).is_some(),
        restarting: host.is_restarting(),
        power: model.power_answer(host).map(|outcome| match outcome {
            PowerOutcome::On => Power::On.into(),
            PowerOutcome::Off => Power::Off.into(),
            PowerOutcome::Unknown(_) => Power::Unknown.into(),
        }),
        maintenance: host.maintenance.clone(),
        findings: findings::of_host(model, host),
    }
}

/// What a request to reclaim a host, which led from one model to the other, takes from it.
pub fn reclamation(
    before: &Model,
    after: &Model,
    name: &HostName,
    tenant: &TenantName,
) -> rest::Reclamation {
    let all = before.load_of(name).chain(memory_on(before, name).map(|id| &*before.devices[&id]));
    let had: BTreeMap<_, _> = all.map(|it| (it.id, device(before, it, None))).collect();
    let is_doomed = |id: &DeviceId| {
        let is_kept = after
            .allocation(*id)
            .is_some_and(|it| it.composition().is_some() && it.goal.host().is_some());
        let drive = &after.devices[id];
        id.kind == Kind::Nvme && drive.dirt.is_some() && drive.volume.is_none() && !is_kept
    };
    let erases = had.keys().copied().filter(is_doomed).collect();
    rest::Reclamation {
        host: host(after, &after.hosts[name], tenant),
        devices: had.into_values().collect(),
        erases,
    }
}

pub fn fabrics(model: &Model, cursor: Option<FabricName>) -> impl Iterator<Item = &Fabric> {
    model.fabrics.range(after(cursor)).map(|(_, fabric)| &**fabric)
}

pub fn fabric(model: &Model, fabric: &Fabric) -> rest::Fabric {
    let inventory = fabric.inventory.clone().unwrap_or_default();
    let slot = |Slot { number, port, .. }| {
        let devices = model.devices_at(&(fabric.name.clone(), port.clone()));
        let devices = devices.filter(|device| device.present).map(|device| device.id).collect();
        rest::FabricSlot { number, port, devices }
    };
    let chassis = inventory.chassis.into_iter().map(|chassis| rest::FabricChassis {
        power_budget_watts: chassis.power_budget_watts,
        power_lent_watts: (model.devices_in(&fabric.name))
            .filter(|it| it.place.chassis == chassis.name && planner::is_drawing(model, it))
            .filter_map(|device| device.power_watts)
            .fold(0, u32::saturating_add),
        maintenance: fabric.maintenance.get(&chassis.name).cloned(),
        name: chassis.name,
        slots: chassis.slots.into_iter().map(slot).collect(),
    });
    rest::Fabric {
        name: fabric.name.clone(),
        adopted: fabric.adopted,
        frozen: fabric.frozen,
        agent: agent_status(model, &AgentId::Fabric(fabric.name.clone())),
        driver: fabric.inventory.is_some().then_some(inventory.driver),
        capabilities: fabric.inventory.as_ref().map(|it| it.capabilities),
        telemetry: (model.fabric_report(&fabric.name).map(|it| it.telemetry.clone()))
            .unwrap_or_default(),
        switches: inventory.switches,
        links: inventory.links,
        chassis: chassis.collect(),
        adapters: inventory.adapters,
        findings: findings::of_fabric(model, fabric),
    }
}

pub fn adoption(model: &Model, adopted: &Fabric) -> rest::Adoption {
    let devices = model.devices_in(&adopted.name).filter(|device| device.present);
    let devices = devices.map(|it| device(model, it, None)).collect();
    let waste = model.waste().filter(|it| it.place.fabric == adopted.name && it.present);
    let erases = waste.map(|device| device.id).filter(|id| id.kind == Kind::Nvme);
    let memory = model.memory_in(&adopted.name).map(|(device, _)| device);
    let cleared = memory.filter(|it| {
        it.present
            && it.quarantine.is_none()
            && model.pieces_on(it.id).any(|it| it.waste().is_some())
    });
    let erases = erases.chain(cleared.map(|device| device.id)).collect();
    rest::Adoption { fabric: fabric(model, adopted), devices, erases }
}

pub fn tenants(model: &Model, cursor: Option<TenantName>) -> impl Iterator<Item = &Tenant> {
    model.tenants.range(after(cursor)).map(|(_, tenant)| &**tenant)
}

pub fn tenant(model: &Model, tenant: &Tenant) -> rest::Tenant {
    let Tenant { name, created_at, quota, hosts, devices, max_lease, grace, etag } = tenant.clone();
    let used = quota.iter().map(|limit| model.held_under(&name, limit)).collect();
    let devices = devices.into_iter().map(Into::into).collect();
    let settings = rest::TenantSettings { quota, hosts, devices, max_lease, grace };
    rest::Tenant { name, created_at, settings, used, etag }
}

pub fn tokens<'a>(
    model: &'a Model,
    tenant: &'a TenantName,
    cursor: Option<TokenName>,
) -> impl Iterator<Item = &'a Token> {
    let from = model.tokens.range(after(cursor.map(|name| (tenant.clone(), name))));
    from.map(|(_, token)| &**token).filter(move |token| token.tenant == *tenant)
}

pub fn token(token: &Token) -> rest::Token {
    rest::Token {
        name: token.name.clone(),
        tenant: token.tenant.clone(),
        role: token.role.into(),
        rights: token.rights().into_iter().map(Into::into).collect(),
        created_at: token.created_at,
        expires_at: token.expires_at,
        person: token.person.clone(),
        token: None,
    }
}
