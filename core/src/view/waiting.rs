//! What a claim is waiting for, in words.

use laneyard_api::agent::{AgentId, FabricOutcome, HostOutcome, HostWant, PowerOutcome};
use laneyard_api::rest::Phase;

use crate::model::Model;
use crate::model::records::Claim;

/// What stands between a host and its being off, for a claim that needs it so.
fn power_off(model: &Model, claim: &Claim) -> String {
    let (name, host) = (&claim.host, &model.hosts[&claim.host]);
    let by_hand = format!("{name} to be switched off, and `laneyard hosts off {name}` to say so");
    match model.power_answer(host) {
        Some(PowerOutcome::Unknown(why)) if host.is_restarting() => {
            format!("{name} to shut down; its BMC says: {why}")
        }
        _ if host.is_restarting() => format!("{name} to shut down"),
        _ if model.bmc_of(name).is_none() && model.may_restart_for(claim) => {
            format!("{by_hand}; no BMC is configured for it")
        }
        _ if model.bmc_of(name).is_none() => by_hand,
        _ if !model.may_restart_for(claim) => {
            format!("{by_hand}; or ask again with --allow-restart")
        }
        _ if model.tenants_on(name).len() > 1 => {
            format!("{by_hand}; it serves another tenant too, so it is not restarted")
        }
        _ => format!("{name} to be ready for a restart"),
    }
}

fn is_sending(model: &Model, claim: &Claim) -> bool {
    model
        .mount_over(&model.devices[&claim.device()])
        .is_some_and(|it| it.copies.sends_until.is_some())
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
            (Phase::Ready, _) if is_sending(model, claim) => {
                "its checkpoints to be sent".to_owned()
            }
            (Phase::Ready, _) => return None,
            _ if model.is_frozen(&claim.fabric) => {
                format!("fabric {} to be adopted again", claim.fabric)
            }
            _ if model.needs_power_off(claim) => power_off(model, claim),
            (Phase::Binding, _) if let Some(other) = model.ahead_of(claim) => {
                match model.claim(other) {
                    Some(_) => format!("{name} to find {other} first, so as to tell them apart"),
                    None => {
                        format!("the foreign {other} to leave {name}, which cannot tell them apart")
                    }
                }
            }
            (Phase::Preparing, _) if model.hosts[name].is_restarting() => {
                match model.power_answer(&model.hosts[name]) {
                    Some(PowerOutcome::Unknown(why)) => {
                        format!("{name} to start; its BMC says: {why}")
                    }
                    _ => format!("{name} to start"),
                }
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
