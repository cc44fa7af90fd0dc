//! What agents have said. It lives in memory and ends with the session that brought it, so
//! nothing is ever decided on an old session's word.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use laneyard_api::agent::{AgentId, Binding, FabricOutcome, FabricReport, HostOutcome, HostReport};
use laneyard_api::rest::DeviceState;
use laneyard_api::{FabricName, HostName, Port};

use super::Model;
use super::records::{Claim, Device};

/// Tells one connection of an agent from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Observed {
    pub(crate) sessions: OrdMap<AgentId, Session>,
    /// Hosts whose agent is away, and since when.
    pub(crate) away: OrdMap<HostName, Timestamp>,
    /// Hosts whose agent has been away for too long.
    pub(crate) silent: OrdSet<HostName>,
}

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub(crate) id: SessionId,
    pub(crate) instance: u64,
    /// The other run of this agent whose session this one ended.
    pub(crate) displaced: Option<u64>,
    pub(crate) version: String,
    /// Why the director sends it nothing and believes none of its answers.
    pub(crate) fenced: Option<String>,
    pub(crate) report: Option<Report>,
}

#[derive(Clone, Debug)]
pub(crate) enum Report {
    Fabric(Arc<FabricReport>),
    Host(Arc<HostReport>),
}

impl Session {
    pub(crate) fn problem(&self) -> Option<&str> {
        self.fenced.as_deref().or_else(|| match self.report.as_ref()? {
            Report::Fabric(report) => report.problem.as_deref(),
            Report::Host(report) => report.problem.as_deref(),
        })
    }
}

impl Model {
    /// The session that speaks for an agent just now.
    pub fn session(&self, agent: &AgentId) -> Option<SessionId> {
        self.observed.sessions.get(agent).map(|session| session.id)
    }

    fn report(&self, agent: &AgentId) -> Option<&Report> {
        let session = self.observed.sessions.get(agent)?;
        session.report.as_ref().filter(|_| session.problem().is_none())
    }

    pub(crate) fn fabric_report(&self, fabric: &FabricName) -> Option<&FabricReport> {
        match self.report(&AgentId::Fabric(fabric.clone()))? {
            Report::Fabric(report) => Some(report),
            Report::Host(_) => None,
        }
    }

    /// Rules 5 and 7: an answer counts only for the generation that it echoes.
    pub(crate) fn fabric_answer(&self, claim: &Claim) -> Option<&FabricOutcome> {
        let answer = self.fabric_report(&claim.fabric)?.answers.get(&claim.device())?;
        (answer.generation == claim.fabric_generation).then_some(&answer.outcome)
    }

    pub(crate) fn host_answer(&self, claim: &Claim) -> Option<&HostOutcome> {
        let Report::Host(report) = self.report(&AgentId::Host(claim.host.clone()))? else {
            return None;
        };
        let answer = report.answers.get(&claim.device().into())?;
        (answer.generation == claim.order?.generation).then_some(&answer.outcome)
    }

    /// Why an agent cannot be given work now.
    pub(crate) fn agent_trouble(&self, agent: &AgentId) -> Option<String> {
        let condition = self.agent_condition(agent)?;
        Some(format!("{} {condition}", agent.in_words()))
    }

    /// The same without its subject.
    pub(crate) fn agent_condition(&self, agent: &AgentId) -> Option<String> {
        match self.observed.sessions.get(agent) {
            None if self.is_enrolled(agent) => Some("is offline".to_owned()),
            None => Some("has not enrolled".to_owned()),
            Some(session) => match (session.problem(), &session.report) {
                (Some(problem), _) => Some(format!("cannot act: {problem}")),
                (None, None) => Some("has not reported yet".to_owned()),
                (None, Some(_)) => None,
            },
        }
    }

    /// Whether some enrolled agent has not been heard from since this director took over.
    pub fn awaits_agents(&self) -> bool {
        let unheard = |id| self.observed.sessions.get(id).is_none_or(|live| live.report.is_none());
        self.agents.values().any(|agent| agent.certificate.is_some() && unheard(&agent.id))
    }

    pub(crate) fn binding(&self, device: &Device) -> Option<&Binding> {
        self.fabric_report(&device.place.fabric)?.bindings.get(&device.place.port)
    }

    pub(crate) fn host_at(&self, fabric: &FabricName, upstream: &Port) -> Option<&HostName> {
        let adapters = &self.fabrics.get(fabric)?.inventory.as_ref()?.adapters;
        adapters.iter().find(|adapter| adapter.port == *upstream).map(|adapter| &adapter.host)
    }

    /// A device's state and, unless it is free or claimed, the reason.
    pub(crate) fn standing(&self, device: &Device) -> (DeviceState, Option<String>) {
        let fabric = &device.place.fabric;
        let (state, reason) = if self.allocation(device.id).is_some() {
            return (DeviceState::Claimed, None);
        } else if !device.present {
            (DeviceState::Unreachable, "it is no longer in its slot".to_owned())
        } else if let Some(why) = &device.quarantine {
            (DeviceState::Quarantined, why.clone())
        } else if let Some(why) = self.agent_trouble(&AgentId::Fabric(fabric.clone())) {
            (DeviceState::Unreachable, why)
        } else if let Some(Binding::Bound { upstream, .. }) = self.binding(device) {
            let host = self.host_at(fabric, upstream);
            let to = host.map_or_else(|| format!("port {upstream}"), HostName::to_string);
            (DeviceState::Foreign, format!("someone else has bound it to {to}"))
        } else if self.binding(device).is_some() {
            (DeviceState::Unreachable, "the switch cannot say whether it is bound".to_owned())
        } else if !self.fabrics.get(fabric).is_some_and(|fabric| fabric.adopted) {
            let why =
                format!("its fabric is only observed until `laneyard fabrics adopt {fabric}`");
            (DeviceState::Maintenance, why)
        } else {
            return (DeviceState::Free, None);
        };
        (state, Some(reason))
    }
}
