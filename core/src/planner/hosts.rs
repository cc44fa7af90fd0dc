//! Whether a host can be given anything, whatever the devices.

use laneyard_api::agent::{AgentId, Binding};
use laneyard_api::rest::DeviceState;
use laneyard_api::{HostName, TenantName};

use super::pool::View;
use super::refusal::Obstruction;
use crate::model::Model;
use crate::model::records::Device;

pub(super) fn check_reach(
    model: &Model,
    host: &HostName,
    device: &Device,
) -> Result<(), Obstruction> {
    let fabric = &device.place.fabric;
    model.adapter(host, fabric).map(drop).ok_or_else(|| Obstruction::Device {
        device: device.id.into(),
        why: format!("{} is on fabric {fabric}, which {host} is not cabled to", device.id),
    })
}

/// Why a host is not for a tenant, whatever is lent.
pub(crate) fn off_limits(model: &Model, host: &HostName, tenant: &TenantName) -> Option<String> {
    let has_its_own = model.tenants.get(tenant).is_some_and(|it| !it.hosts.is_empty());
    match model.owner_of(host) {
        _ if model.hosts.get(host)?.cleaning => {
            Some(format!("{host} is a cleaning host, and takes no compositions"))
        }
        Some(owner) if owner != tenant => Some(format!("{host} belongs to another tenant")),
        None if has_its_own => Some(format!("{host} is not one of tenant {tenant}'s hosts")),
        _ => None,
    }
}

/// Why a host may not serve a tenant now, for the sake of others' data.
pub(crate) fn closed_to(model: &Model, host: &HostName, tenant: &TenantName) -> Option<String> {
    if let Some(why) = off_limits(model, host, tenant) {
        return Some(why);
    }
    if model.tenants_on(host).iter().any(|other| *other != tenant) {
        return Some(format!("{host} is serving another tenant"));
    }
    let waste = model.others_waste_on(host, tenant)?.id;
    Some(format!("{host} is cleaning {waste}, which may hold another tenant's data"))
}

/// Whether a host can be given anything at all.
pub(super) fn check_host(
    model: &Model,
    name: &HostName,
    tenant: &TenantName,
    view: View,
) -> Result<(), Obstruction> {
    let why = match model.host(name) {
        Err(unknown) => Some(unknown.detail),
        Ok(_) if model.adapters(name).is_empty() => Some(format!(
            "{name} is not cabled to any fabric; add it to a fabric agent's configuration"
        )),
        Ok(_) if view == View::Idle => off_limits(model, name, tenant),
        Ok(host) => {
            let agent = || model.agent_trouble(&AgentId::Host(name.clone()));
            let stuck = || Some(format!("{name} needs a restart: {}", model.stuck_on(name)?));
            let blind = || {
                let mut fabrics = model.adapters(name).into_iter().map(|(fabric, _)| fabric);
                let fabric =
                    fabrics.find(|it| model.must_find_slots(name, it) && !host.is_gated())?;
                Some(format!(
                    "{name} needs the gate, because fabric {fabric} does not say where devices land; \
                     see `laneyard hosts check {name}`"
                ))
            };
            (host.maintenance.as_ref().map(|why| format!("{name} is in maintenance: {why}")))
                .or_else(|| closed_to(model, name, tenant))
                .or_else(|| unknown_user(model, name, tenant))
                .or_else(|| agent().filter(|_| !host.changes_only_while_off()))
                .or_else(stuck)
                .or_else(blind)
        }
    };
    why.map_or(Ok(()), |why| Err(Obstruction::Host { host: name.clone(), why }))
}

/// Foreign devices may be any tenant's, such as those of a composition that a restore has lost.
fn unknown_user(model: &Model, host: &HostName, tenant: &TenantName) -> Option<String> {
    let is_its = model.owner_of(host) == Some(tenant) || model.tenants_on(host).contains(tenant);
    if model.tenants.len() == 1 || is_its {
        return None;
    }
    let foreign = model.adapters(host).into_iter().find_map(|(fabric, adapter)| {
        let is_here = |it: &&Device| matches!(model.binding(it), Some(Binding::Bound { upstream, .. }) if *upstream == adapter.port);
        model.devices_in(fabric).filter(is_here).find(|it| model.standing(it).0 == DeviceState::Foreign)
    })?;
    Some(format!(
        "{host} has the foreign device {}, which may be another tenant's until it is adopted",
        foreign.id
    ))
}
