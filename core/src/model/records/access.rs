//! Who may do what, as it is stored.

use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::AgentId;
use laneyard_api::rest::{Limit, Right, Role};
use laneyard_api::{DeviceId, Fingerprint, HostName, Period, TenantName, TokenName};
use serde::{Deserialize, Serialize};

const USUAL_GRACE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenant {
    pub name: TenantName,
    pub created_at: Timestamp,
    pub quota: Vec<Limit>,
    pub hosts: Vec<HostName>,
    pub devices: Vec<DeviceId>,
    pub max_lease: Option<Period>,
    pub grace: Option<Period>,
    pub etag: String,
}

impl Tenant {
    pub(crate) fn grace(&self) -> Duration {
        self.grace.map_or(USUAL_GRACE, |it| it.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub tenant: TenantName,
    pub name: TokenName,
    pub role: Role,
    /// Without any word on them, it has those that are usual for its role.
    pub rights: Option<Vec<Right>>,
    pub hash: Fingerprint,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub person: Option<String>,
    /// The browsers that it has signed in, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sign_ins: Vec<SignIn>,
}

impl Token {
    /// One that lasts, with the rights of its role.
    pub fn new(tenant: TenantName, name: TokenName, role: Role, hash: Fingerprint) -> Self {
        let (rights, created_at, expires_at, person, sign_ins) = Default::default();
        Self { tenant, name, role, rights, hash, created_at, expires_at, person, sign_ins }
    }

    pub fn rights(&self) -> Vec<Right> {
        self.rights.clone().unwrap_or_else(|| self.role.usual_rights())
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub fn is_signed_in(&self, session: Fingerprint, now: Timestamp) -> bool {
        self.sign_ins.iter().any(|it| it.session == session && now < it.expires_at)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignIn {
    pub session: Fingerprint,
    pub expires_at: Timestamp,
}

/// Who may speak for a host or fabric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    /// The one that it enrolled with, so that enrolling again revokes all before.
    pub certificate: Option<Fingerprint>,
    /// A renewed certificate has the same key, and counts by that. So it still does after a restore.
    pub key: Option<Fingerprint>,
    pub invitation: Option<Invitation>,
}

impl Agent {
    /// The key of one that enrolled before keys were kept is known from its invitation.
    pub fn key(&self) -> Option<Fingerprint> {
        self.key.or_else(|| self.invitation.as_ref()?.used_by)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub secret: Fingerprint,
    pub expires_at: Timestamp,
    /// The key that used it. That key alone may ask again, in case the reply was lost.
    pub used_by: Option<Fingerprint>,
}
