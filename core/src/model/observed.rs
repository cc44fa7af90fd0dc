//! What agents have said. It lives in memory and ends with the session that brought it, so
//! nothing is ever decided on an old session's word.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use laneyard_api::agent::{
    AgentId, Binding, FabricOutcome, FabricReport, HostOutcome, HostReport, Vitals,
};
use laneyard_api::machine::{Function, Machine};
use laneyard_api::{Address, DeviceId, FabricName, Hop, HostName, Interned, Port};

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
    pub(crate) survey: Option<Arc<Survey>>,
    /// The links whose errors have grown lately, by name.
    pub(crate) noise: OrdMap<String, Noise>,
    pub(crate) vitals: Arc<Vitals>,
    /// Since when nothing on its host has had each of these open.
    pub(crate) idle: OrdMap<DeviceId, Timestamp>,
}

/// A host's machine, which has most of its PCI functions in common with others of its kind.
#[derive(Debug)]
pub(crate) struct Survey {
    functions: Vec<(Address, Interned<Function>)>,
    rest: Machine,
}

impl From<Machine> for Survey {
    fn from(mut rest: Machine) -> Self {
        let functions = std::mem::take(&mut rest.functions).into_iter();
        Self { functions: functions.map(|(address, it)| (address, it.into())).collect(), rest }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Noise {
    pub(crate) new_errors: u64,
    pub(crate) grew_at: Timestamp,
}

/// A link, and how its count of errors has grown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch<'a> {
    pub(crate) hop: &'a Hop,
    pub(crate) new_errors: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Report {
    Fabric(Arc<FabricReport>),
    Host(Arc<HostReport>),
}

impl Report {
    /// A link above several devices comes once for each.
    fn hops(&self) -> impl Iterator<Item = &Hop> {
        let (at_switches, answers) = match self {
            Self::Fabric(report) => (&report.hops[..], None),
            Self::Host(report) => (&[][..], Some(report.answers.values())),
        };
        let on_host = answers.into_iter().flatten().flat_map(|answer| match &answer.outcome {
            HostOutcome::Ready(found) => &found.hops[..],
            _ => &[],
        });
        at_switches.iter().chain(on_host)
    }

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
    /// The links in its report that are wanted, by name.
    pub(crate) fn watches(&self, is_wanted: impl Fn(&Hop) -> bool) -> BTreeMap<&str, Watch<'_>> {
        let hops = self.report.iter().flat_map(Report::hops).filter(|hop| is_wanted(hop));
        let new_errors = |hop: &Hop| self.noise.get(&hop.name).map_or(0, |it| it.new_errors);
        hops.map(|hop| (hop.name.as_str(), Watch { hop, new_errors: new_errors(hop) })).collect()
    }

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

    pub(crate) fn survey(&self, host: &HostName) -> Option<Machine> {
        let survey = self.observed.sessions.get(&AgentId::Host(host.clone()))?.survey.as_ref()?;
        let functions = survey.functions.iter().map(|(at, it)| (*at, Function::clone(it)));
        Some(Machine { functions: functions.collect(), ..survey.rest.clone() })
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
    pub(crate) fn watches(&self, agent: &AgentId) -> impl Iterator<Item = Watch<'_>> + use<'_> {
        self.watches_of(agent, |_| true).into_values()
    }

    pub(crate) fn watches_of(
        &self,
        agent: &AgentId,
        is_wanted: impl Fn(&Hop) -> bool,
    ) -> BTreeMap<&str, Watch<'_>> {
        self.observed.sessions.get(agent).map(|it| it.watches(is_wanted)).unwrap_or_default()
    }
}
