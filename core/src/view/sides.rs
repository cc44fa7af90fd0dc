//! One device from each side: its switch's report, its hosts' answers and the director's claims.
//! None is corrected by another, since where they differ is what an operator is looking for.

use std::collections::BTreeSet;

use laneyard_api::agent::{AgentId, Binding, HostOutcome};
use laneyard_api::rest::{
    self, DeviceViews, HostView, OwnedClaim, PortBinding, PortState, SwitchView,
};
use laneyard_api::{HostName, Port, Span, TenantName};

use super::{composition, memory};
use crate::model::Model;
use crate::model::records::{CompositionKey, Device};

/// With a tenant, only its own claims are shown, because a host's answer may name a process.
pub fn device_views(model: &Model, device: &Device, seen_by: Option<&TenantName>) -> DeviceViews {
    let is_seen = |owner: Option<&CompositionKey>| {
        seen_by.is_none_or(|tenant| owner.is_some_and(|key| key.tenant == *tenant))
    };
    let owned = |owner: Option<&CompositionKey>, claim: rest::Claim| {
        let (tenant, composition) = owner.map(|it| (it.tenant.clone(), it.name.clone())).unzip();
        OwnedClaim { tenant, composition, claim }
    };
    let (mut hosts, mut claims) = (Vec::new(), Vec::new());
    if let Some((allocation, claim)) = model.allocation(device.id).zip(model.claim(device.id))
        && is_seen(allocation.composition())
    {
        hosts.push(host_view(model, &claim.host, model.host_answer(claim), None));
        let shown = composition::claim(model, allocation);
        claims.extend(shown.map(|claim| owned(allocation.composition(), claim)));
    }
    let mut owners = BTreeSet::new();
    for bank in model.banks_from(device.id).filter(|bank| is_seen(bank.owner.as_ref())) {
        let seats = bank.seats.iter().filter(|seat| seat.device == device.id);
        let answer = model.bank_answer(bank);
        hosts.extend(seats.map(|seat| host_view(model, &bank.host, answer, Some(seat.span))));
        owners.extend(&bank.owner);
    }
    for key in owners {
        let here = memory::claims(model, key).into_iter().filter(|it| it.device == device.id);
        claims.extend(here.map(|claim| owned(Some(key), claim)));
    }
    hosts.sort_by_key(|it| (it.host.clone(), it.span));
    claims.sort_by_key(|it| (it.claim.host.clone(), it.claim.offset_bytes));
    DeviceViews { switch: switch_view(model, device), hosts, claims }
}

fn switch_view(model: &Model, device: &Device) -> SwitchView {
    let (fabric, port) = (&device.place.fabric, &device.place.port);
    let without =
        |state: PortState, reason| SwitchView { state: state.into(), reason, bindings: Vec::new() };
    let Some(report) = model.fabric_report(fabric) else {
        return without(PortState::Unknown, model.agent_trouble(&AgentId::Fabric(fabric.clone())));
    };
    let to = |upstream: &Port, slot, span| PortBinding {
        upstream: upstream.clone(),
        host: model.host_at(fabric, upstream).cloned(),
        slot,
        span,
    };
    let bindings: Vec<_> = match model.binding(device) {
        _ if !device.present => return without(PortState::Empty, None),
        Some(Binding::Unknown) => {
            return without(PortState::Unknown, Some("the switch has yet to say".into()));
        }
        Some(Binding::Bound { upstream, landing }) => vec![to(upstream, landing.slot, None)],
        None => (report.loans.iter().filter(|loan| loan.port == *port))
            .map(|loan| to(&loan.upstream, loan.slot, Some(loan.span)))
            .collect(),
    };
    let state = if bindings.is_empty() { PortState::Unbound } else { PortState::Bound };
    SwitchView { bindings, ..without(state, None) }
}

fn host_view(
    model: &Model,
    host: &HostName,
    answer: Option<&HostOutcome>,
    span: Option<Span>,
) -> HostView {
    let (found, mapped) = match answer {
        Some(HostOutcome::Ready(found)) => (Some(found), None),
        Some(HostOutcome::Mapped(mapped)) => (None, Some(mapped)),
        _ => (None, None),
    };
    HostView {
        host: host.clone(),
        says: answer.map_or_else(|| silence(model, host), in_words),
        ready: answer.map(|_| found.is_some() || mapped.is_some()),
        address: found.map(|it| it.address.clone()),
        slot: found.and_then(|it| it.slot),
        device_path: (found.map(|it| &it.device_path).or(mapped.map(|it| &it.device_path)))
            .and_then(Clone::clone),
        numa_node: mapped.and_then(|it| it.numa_node),
        in_use: found.map(|it| it.in_use),
        span,
    }
}

fn silence(model: &Model, host: &HostName) -> String {
    match model.agent_condition(&AgentId::Host(host.clone())) {
        _ if model.hosts[host].agentless => "nothing, since it runs no agent".to_owned(),
        Some(condition) => format!("nothing, since its agent {condition}"),
        None => "nothing yet about its latest order".to_owned(),
    }
}

fn in_words(answer: &HostOutcome) -> String {
    match answer {
        HostOutcome::Ready(_) => {
            "it is enumerated, with its BARs placed and its driver bound".into()
        }
        HostOutcome::Mounted(_) => "it is mounted".into(),
        HostOutcome::Mapped(_) => "it is mapped".into(),
        HostOutcome::Drained => "it has no users, and can get no new ones".into(),
        HostOutcome::Released(_) => "the kernel no longer has it".into(),
        HostOutcome::Waiting(what) => format!("it waits for {what}"),
        HostOutcome::Stuck(what) => format!("it is stuck, waiting for {what}"),
        HostOutcome::Busy(user) => format!("it is in use: {user}"),
        HostOutcome::Vital(why) => format!("the host cannot do without it: {why}"),
        HostOutcome::Failed(why) | HostOutcome::NoRoom { why, .. } => {
            format!("it has not come up: {why}")
        }
        HostOutcome::Broken(why) => format!("it is broken: {why}"),
        HostOutcome::Stranger { serial, uuid } => {
            let name = serial.as_deref().or(uuid.as_deref()).unwrap_or("of unknown serial");
            format!("another device ({name}) is in its place")
        }
    }
}
