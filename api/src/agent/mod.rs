//! The messages between the director and its agents: JSON over one WebSocket, in mutual TLS.
//!
//! Each message carries whole state, never a difference, so a lost one needs no resending and
//! only the newest matters.

mod fabric;
mod host;
mod memory;
mod mount;
mod power;
mod transfer;
mod vitals;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::fabric::{
    Binding, FabricDesired, FabricEntry, FabricOutcome, FabricReport, FabricWant, Landing,
};
pub use self::host::{
    Attachment, Cleaning, DeviceItem, EntryId, HostDesired, HostEntry, HostItem, HostOrders,
    HostOutcome, HostReport, HostWant,
};
pub use self::memory::{
    Expected, Loan, Mapped, MemoryEntry, MemoryItem, MemoryOutcome, MemoryTask, PieceItem, Sharing,
};
pub use self::mount::{Cufile, Format, Measured, MountItem, Mounted, Trial};
pub use self::power::{PowerEntry, PowerOutcome, PowerWant};
pub use self::transfer::{Errand, ErrandKind, Rank, Secrets, SourceItem, Staging, Tiering};
pub use self::vitals::{Vital, Vitals};
use crate::machine::Machine;
use crate::{FabricName, Fingerprint, Generation, HostFacts, HostName, Invalid, Inventory, TermId};

/// A director also serves agents of the version before, which is why it is upgraded first.
pub const PROTOCOL_VERSION: u32 = 7;
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A peer that is silent for this long is gone.
pub const SILENCE: Duration = Duration::from_secs(30);
/// An agent cuts its messages into frames of this size, because the director's buffer for it stays
/// a few times as large as the largest.
pub const FRAME_BYTES: usize = 1024;
/// The name in the director's own certificate. Those who pin its authority check this name, so
/// they can reach it at any address.
pub const DIRECTOR_TLS_NAME: &str = "director.laneyard.internal";

keywords! {
    AgentKind, "kind of agent" {
        Fabric = "fabric",
        Host = "host",
    }
}

/// Whom an agent speaks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AgentId {
    Fabric(FabricName),
    Host(HostName),
}

impl AgentId {
    pub fn new(kind: AgentKind, name: &str) -> Result<Self, Invalid> {
        match kind {
            AgentKind::Fabric => name.parse().map(Self::Fabric),
            AgentKind::Host => name.parse().map(Self::Host),
        }
    }

    pub fn kind(&self) -> AgentKind {
        match self {
            Self::Fabric(_) => AgentKind::Fabric,
            Self::Host(_) => AgentKind::Host,
        }
    }

    /// "the agent of host node-1".
    pub fn in_words(&self) -> String {
        format!("the agent of {} {}", self.kind(), self.name())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Fabric(name) => name.as_str(),
            Self::Host(name) => name.as_str(),
        }
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind(), self.name())
    }
}

impl FromStr for AgentId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        Self::new(kind.parse()?, name)
    }
}

serde_as_text!(AgentId);

/// A one-time secret together with the authority to trust, so that one string is all an agent
/// needs and the secret is never shown to an impostor.
#[derive(Clone, PartialEq, Eq)]
pub struct EnrolmentToken {
    pub secret: String,
    pub authority: Fingerprint,
}

impl fmt::Display for EnrolmentToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lye_{}_{}", self.secret, self.authority.hex())
    }
}

impl fmt::Debug for EnrolmentToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnrolmentToken").finish_non_exhaustive()
    }
}

impl FromStr for EnrolmentToken {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        (text.trim().strip_prefix("lye_").and_then(|rest| rest.split_once('_')))
            .filter(|(secret, _)| secret.chars().all(|c| c.is_ascii_hexdigit()))
            .and_then(|(secret, authority)| {
                Some(Self { secret: secret.to_owned(), authority: authority.parse().ok()? })
            })
            .ok_or_else(|| {
                Invalid("this is not a whole enrolment token, which starts with `lye_`".into())
            })
    }
}

serde_as_text!(EnrolmentToken);

/// Posted to `/agent/{kind}/{name}/enrol` with the token's secret as the bearer, or to `renew`
/// beside that with the agent's certificate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertificateRequest {
    pub csr_pem: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertificateReply {
    pub certificate_pem: String,
    pub renew_at: jiff::Timestamp,
}

/// Where in which director's history a desired state was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub term: TermId,
    pub generation: Generation,
}

/// An agent's first message on `/agent/{kind}/{name}/session`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub version: String,
    /// Differs for each run of the agent, so that two with one identity can be told apart.
    pub instance: u64,
    pub boot_id: Option<String>,
    /// The newest desired state in its ledger.
    pub last: Option<Stamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentMessage {
    Hello(Hello),
    Inventory(Inventory),
    FabricReport(FabricReport),
    HostFacts(HostFacts),
    /// What paths are judged by. It goes before the report that rests on it.
    HostSurvey(Arc<Machine>),
    HostReport(HostReport),
    HostVitals(Arc<Vitals>),
}

impl AgentMessage {
    pub fn is_report(&self) -> bool {
        matches!(self, Self::FabricReport(_) | Self::HostReport(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DirectorMessage {
    Fabric(FabricDesired),
    Host(HostOrders),
    /// The director will not go on with this session, and says why.
    Dismissed(String),
}

impl DirectorMessage {
    pub fn stamp_mut(&mut self) -> Option<&mut Stamp> {
        match self {
            Self::Fabric(desired) => Some(&mut desired.stamp),
            Self::Host(orders) => Some(&mut orders.desired.stamp),
            Self::Dismissed(_) => None,
        }
    }
}

/// An agent's answer to one entry. It counts only for the generation that it echoes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer<Outcome> {
    pub generation: Generation,
    pub outcome: Outcome,
}
