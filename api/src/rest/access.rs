//! Tenants, tokens and what each may do.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::agent::AgentKind;
use crate::document::{checked, distinct, given};
use crate::limits::{OWNED_BY_TENANT, QUOTA_ENTRIES};
use crate::{
    ByteSize, DeviceRef, HostName, Kind, ModelQuery, Number, Open, Period, TenantName, TokenName,
    count_of,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub name: TenantName,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub settings: TenantSettings,
    /// How much it holds of each entry of its quota, in their order: devices, or bytes of memory.
    pub used: Vec<u64>,
    pub etag: String,
}

/// What a tenant may have. By default there is no limit, and it owns nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantSettings {
    /// All its entries hold at once.
    #[serde(deserialize_with = "distinct::<_, _, QUOTA_ENTRIES>")]
    pub quota: Vec<Limit>,
    /// With any, it uses only these, and no other tenant does.
    #[serde(deserialize_with = "distinct::<_, _, OWNED_BY_TENANT>")]
    pub hosts: Vec<HostName>,
    /// These are lent to no other tenant.
    #[serde(deserialize_with = "distinct::<_, _, OWNED_BY_TENANT>")]
    pub devices: Vec<DeviceRef>,
    /// How far ahead a lease may end. A composition that asks for no lease gets this one.
    pub max_lease: Option<Period>,
    /// How long scratch is kept once a lease has ended. 24 hours by default.
    pub grace: Option<Period>,
}

/// The most that a tenant may hold of one kind, or of one model. Volumes and regions count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Limit {
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelQuery>,
    /// For all kinds but memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// For memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<ByteSize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitFields {
    kind: Kind,
    model: Option<ModelQuery>,
    #[serde(default, deserialize_with = "given")]
    count: Option<Number<0, { u32::MAX }>>,
    #[serde(default, deserialize_with = "given")]
    size: Option<ByteSize>,
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, |LimitFields { kind, model, count, size }| {
            match (kind == Kind::Memory, &model, count, size) {
                (true, None, None, Some(_)) | (false, _, Some(_), None) => {
                    Ok(Self { kind, model, count: count.map(Number::get), size })
                }
                (true, ..) => Err("a limit on memory takes a `size`, and nothing else".to_owned()),
                (false, ..) => Err(format!("a limit on {kind} takes a `count`, and no `size`")),
            }
        })
    }
}

impl Tenant {
    /// How many more such devices, or bytes, its quota allows, if that limits them.
    pub fn room_for(&self, kind: Kind, vendor: Option<&str>, model: &str) -> Option<u64> {
        let limits = self.settings.quota.iter().zip(&self.used);
        let limits = limits.filter(|(limit, _)| limit.covers(kind, vendor, model));
        limits.map(|(limit, used)| limit.most().saturating_sub(*used)).min()
    }
}

impl Limit {
    /// Devices, or bytes.
    pub fn most(&self) -> u64 {
        self.size.map_or(self.count.unwrap_or(0).into(), |size| size.0)
    }

    pub fn covers(&self, kind: Kind, vendor: Option<&str>, model: &str) -> bool {
        self.kind == kind && self.model.as_ref().is_none_or(|it| it.matches(vendor, model))
    }

    /// "4 H100 GPUs" or "1 TiB of memory".
    pub fn in_words(&self, amount: u64) -> String {
        match &self.model {
            _ if self.kind == Kind::Memory => format!("{} of memory", ByteSize(amount)),
            Some(model) => count_of(amount, format!("{model} {}", self.kind.noun())),
            None => count_of(amount, self.kind.noun()),
        }
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.in_words(self.most()))
    }
}

keywords! {
    /// Each may do all that those before it may. More may be added.
    Role, "role" {
        /// Reads the inventory, and the affairs of the token's tenant.
        Viewer = "viewer",
        /// Composes in the token's tenant.
        User = "user",
        /// Looks after the hardware, and sees and composes in any tenant.
        Operator = "operator",
        /// Manages tenants, tokens, agents and backups.
        Admin = "admin",
    }
}

keywords! {
    /// What no role includes. More may be added.
    Right, "right" {
        /// Take devices that are in use, or whose host is dead.
        Force = "force",
        /// Erase devices, and data of tenants other than the token's.
        Erase = "erase",
        /// Read every tenant's affairs, as operators do anyway.
        Audit = "audit",
    }
}

impl Role {
    /// What a token gets unless its maker names its rights.
    pub fn usual_rights(self) -> Vec<Right> {
        if self == Self::Admin { vec![Right::Force, Right::Erase] } else { Vec::new() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: TokenName,
    pub tenant: TenantName,
    #[schema(value_type = Role)]
    pub role: Open<Role>,
    #[schema(value_type = Vec<Right>)]
    pub rights: Vec<Open<Right>>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Who it was made for, if they signed in through OpenID Connect.
    pub person: Option<String>,
    /// The secret. It is given once, on creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// A browser's sign-in.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    /// To be sent as `X-CSRF-Token` with the cookie. It is given once.
    pub csrf_token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: TokenName,
    /// `user` by default.
    pub role: Option<Role>,
    /// By default an admin has `force` and `erase`, and others none.
    pub rights: Option<Vec<Right>>,
    /// By default it does not expire.
    pub valid_for: Option<Period>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EnrolmentRequest {
    pub kind: AgentKind,
    /// The host or fabric that the agent may speak for.
    pub name: String,
    /// 24 hours by default, 30 days at most.
    pub valid_for: Option<Period>,
}

/// Lets one agent get its certificate, once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrolment {
    pub kind: AgentKind,
    pub name: String,
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// One of the directors that share a database.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Director {
    pub url: String,
    pub version: String,
    pub is_leader: bool,
    /// Each that is running says so once a minute.
    #[schema(value_type = String, format = DateTime)]
    pub seen_at: Timestamp,
}
