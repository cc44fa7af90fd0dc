//! A composition as its user sees it: each claim, and what it is waiting for.

use laneyard_api::agent::{AgentId, FabricOutcome, HostOutcome, HostWant};
use laneyard_api::rest::{self, CompositionState, Phase};
use laneyard_api::{Code, CompositionName, Problem, TenantName};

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
    let allocations = model.allocations_of(&composition.key);
    let mut claims: Vec<_> =
        allocations.filter_map(|allocation| claim(model, allocation)).collect();
    claims.sort_by(|a, b| (&a.host, a.device).cmp(&(&b.host, b.device)));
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
        expires_at: None,
        claims,
        mounts: Vec::new(),
        paths: Vec::new(),
    }
}

fn claim(model: &Model, allocation: &Allocation) -> Option<rest::Claim> {
    let (claim, device) =
        (model.claim(allocation.id.device)?, &model.devices[&allocation.id.device]);
    let is_busy = matches!(model.host_answer(claim), Some(HostOutcome::Busy(_)));
    Some(rest::Claim {
        device: device.id,
        kind: device.id.kind,
        model: device.model.clone(),
        fabric: claim.fabric.clone(),
        chassis: device.place.chassis.clone(),
        switch: claim.port.switch.clone(),
        host: claim.host.clone(),
        phase: claim.phase.into(),
        since: claim.since,
        leaving: matches!(allocation.goal, Goal::Retire(_))
            || allocation.goal.host() != Some(&claim.host),
        moving_to: allocation.goal.host().filter(|host| **host != claim.host).cloned(),
        waiting_for: waiting_for(model, claim),
        code: is_busy.then(|| Code::DeviceBusy.into()),
        uuid: device.uuid.clone(),
        address: claim.address.clone(),
        device_path: claim.device_path.clone(),
    })
}

/// Worded to follow "waiting for".
fn waiting_for(model: &Model, claim: &Claim) -> Option<String> {
    let remedy = |why: &String| format!("a fault to clear: {why}");
    let agent = |id: AgentId| {
        let trouble = model.agent_condition(&id)?;
        Some(format!("{}, which {trouble}", id.in_words()))
    };
    let fabric = |next: &str| match model.fabric_answer(claim) {
        Some(FabricOutcome::Waiting(what)) => what.clone(),
        Some(FabricOutcome::Failed(why)) => remedy(why),
        _ => agent(AgentId::Fabric(claim.fabric.clone()))
            .unwrap_or_else(|| format!("the switch to {next} port {}", claim.port)),
    };
    let host = |next: &str| match model.host_answer(claim) {
        Some(HostOutcome::Waiting(what)) => what.clone(),
        Some(HostOutcome::Failed(why)) => remedy(why),
        Some(HostOutcome::Busy(user)) => format!("its user to let go: {user}"),
        Some(HostOutcome::Released) => "the other devices on its port".to_owned(),
        _ => agent(AgentId::Host(claim.host.clone()))
            .unwrap_or_else(|| format!("{} to {next} it", claim.host)),
    };
    let told_to_release = claim.order.is_some_and(|order| order.want == HostWant::Release);
    claim.fault.as_ref().map(remedy).or_else(|| match claim.phase {
        Phase::Binding => Some(fabric("bind")),
        Phase::Preparing => Some(host("find")),
        Phase::Ready => None,
        Phase::Draining | Phase::Cleaning if told_to_release => Some(host("release")),
        Phase::Draining | Phase::Cleaning => Some(fabric("account for")),
        Phase::Unbinding => Some(fabric("unbind")),
    })
}
