//! What a claim is waiting for, in words.

use laneyard_api::agent::{AgentId, FabricOutcome, HostOutcome, HostWant};
use laneyard_api::rest::Phase;

use crate::model::Model;
use crate::model::records::Claim;

pub(super) fn needs_power_off(model: &Model, claim: &Claim) -> bool {
    let host = &model.hosts[&claim.host];
    let has_done_all_it_can = match model.host_answer(claim) {
        Some(outcome) => matches!(outcome, HostOutcome::Released(_)),
        None => model.host_report(&claim.host).is_none(),
    };
    match claim.phase {
        Phase::Binding => claim.is_parked,
        Phase::Draining | Phase::Cleaning => {
            host.changes_only_while_off()
                && !host.keep_off
                && claim.order.is_some()
                && has_done_all_it_can
        }
        _ => false,
    }
}

/// Worded to follow "waiting for".
pub(super) fn waiting_for(model: &Model, claim: &Claim) -> Option<String> {
    let name = &claim.host;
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
        Some(HostOutcome::Waiting(what) | HostOutcome::Stuck(what)) => what.clone(),
        Some(HostOutcome::Failed(why)) => remedy(why),
        Some(HostOutcome::Busy(user)) => format!("its user to let go: {user}"),
        Some(HostOutcome::Vital(why)) => format!("{name} to be able to do without it: {why}"),
        Some(HostOutcome::Drained | HostOutcome::Released(_)) => {
            "the other devices on its port".to_owned()
        }
        _ => agent(AgentId::Host(name.clone())).unwrap_or_else(|| format!("{name} to {next} it")),
    };
    claim.fault.as_ref().map(remedy).or_else(|| {
        Some(match (claim.phase, claim.order.map(|order| order.want)) {
            (Phase::Ready, _) => return None,
            _ if model.is_frozen(&claim.fabric) => {
                format!("fabric {} to be adopted again", claim.fabric)
            }
            _ if needs_power_off(model, claim) => {
                format!("{name} to be switched off, and `laneyard hosts off {name}` to say so")
            }
            (Phase::Binding, _) => fabric("bind"),
            (Phase::Preparing, _) => host("find"),
            (Phase::Unbinding, _) => fabric("unbind"),
            (_, Some(HostWant::Clean)) => host("clean"),
            (_, Some(HostWant::Drain | HostWant::Release)) => host("release"),
            (_, Some(HostWant::Use) | None) => fabric("account for"),
        })
    })
}
