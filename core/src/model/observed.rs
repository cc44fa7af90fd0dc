//! What agents have said. It lives in memory and ends with the session that brought it, so
//! nothing is ever decided on an old session's word.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use laneyard_api::agent::{
    AgentId, Binding, FabricOutcome, FabricReport, HostOutcome, HostReport, Vitals,
};
use laneyard_api::machine::Machine;
use laneyard_api::{DeviceId, FabricName, Hop, HostName, Port};

use super::records::{Claim, Device};
use super::{Model, Table};

/// Tells one connection of an agent from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Observed {
    pub(crate) sessions: Table<AgentId, Session>,
    /// Hosts whose agent is away, and since when.
    pub(crate) away: OrdMap<HostName, Timestamp>,
    /// Hosts whose agent has been away for too long.
    pub(crate) silent: OrdSet<HostName>,
    /// Fabrics whose agent has connected in this term, and so shown whether the database is behind.
    pub(crate) vouched: OrdSet<FabricName>,
    /// Agents with a link whose errors have grown.
    pub(crate) noisy: OrdSet<AgentId>,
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
    pub(crate) survey: Option<Arc<Machine>>,
    pub(crate) watches: OrdMap<String, Watch>,
    pub(crate) vitals: Arc<Vitals>,
    /// Since when nothing on its host has had each of these open.
    pub(crate) idle: OrdMap<DeviceId, Timestamp>,
}

/// A link, and how its count of errors has grown.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Watch {
    pub(crate) hop: Hop,
    pub(crate) new_errors: u64,
    pub(crate) grew_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(crate) enum Report {
    Fabric(Arc<FabricReport>),
    Host(Arc<HostReport>),
}

impl Report {
    pub(crate) fn agrees_on(&self, other: &Self, claim: &Claim) -> bool {
        let (device, entry) = (claim.device(), claim.device().into());
        match (self, other) {
            (Self::Fabric(one), Self::Fabric(other)) => {
                one.answers.get(&device) == other.answers.get(&device)
            }
            (Self::Host(one), Self::Host(other)) => {
                one.answers.get(&entry) == other.answers.get(&entry)
            }
            _ => false,
        }
    }
}

impl Observed {
    pub(crate) fn put(&mut self, agent: &AgentId, session: Session) {
        self.sessions.insert(agent.clone(), Arc::new(session));
    }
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

    pub(crate) fn host_report(&self, host: &HostName) -> Option<&HostReport> {
        match self.report(&AgentId::Host(host.clone()))? {
            Report::Host(report) => Some(report),
            Report::Fabric(_) => None,
        }
    }

    pub(crate) fn survey(&self, host: &HostName) -> Option<&Machine> {
        self.observed.sessions.get(&AgentId::Host(host.clone()))?.survey.as_deref()
    }

    pub(crate) fn is_frozen(&self, fabric: &FabricName) -> bool {
        self.fabrics.get(fabric).is_some_and(|fabric| fabric.frozen)
    }

    /// An answer counts only for the generation that it echoes. On a frozen fabric not even then,
    /// because the lost orders used the same numbers.
    pub(crate) fn fabric_answer(&self, claim: &Claim) -> Option<&FabricOutcome> {
        let answer = self.fabric_report(&claim.fabric)?.answers.get(&claim.device())?;
        (answer.generation == claim.fabric_generation && !self.is_frozen(&claim.fabric))
            .then_some(&answer.outcome)
    }

    pub(crate) fn host_answer(&self, claim: &Claim) -> Option<&HostOutcome> {
        let report = self.host_report(&claim.host).filter(|_| !self.is_frozen(&claim.fabric))?;
        let answer = report.answers.get(&claim.device().into())?;
        // Rule 5.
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
            None if self.agent(agent).is_some_and(|it| it.invitation.is_none()) => {
                Some("has been revoked, and must be enrolled again".to_owned())
            }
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

    /// The links that an agent has reported, with what has been seen of each over time.
    pub(crate) fn watches(&self, agent: &AgentId) -> impl Iterator<Item = &Watch> + use<'_> {
        self.observed.sessions.get(agent).into_iter().flat_map(|session| session.watches.values())
    }
}
