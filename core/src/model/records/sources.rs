//! Sources, as they are stored.

use std::fmt;

use jiff::Timestamp;
use laneyard_api::agent::SourceItem;
use laneyard_api::{Labels, Secret, SourceName, SourceSpec, TenantName, Uuid};
use serde::{Deserialize, Serialize};

use super::CompositionKey;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceKey {
    pub tenant: TenantName,
    pub name: SourceName,
}

impl fmt::Display for SourceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "source {}", self.name)
    }
}

impl CompositionKey {
    /// A composition can name only its own tenant's.
    pub(crate) fn source(&self, name: &SourceName) -> SourceKey {
        SourceKey { tenant: self.tenant.clone(), name: name.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub key: SourceKey,
    pub id: Uuid,
    pub spec: SourceSpec,
    pub secret: Option<Secret>,
    pub labels: Labels,
    pub etag: String,
    pub created_at: Timestamp,
    pub created_by: String,
}

impl Source {
    pub(crate) fn item(&self) -> SourceItem {
        SourceItem { id: self.id, name: self.key.name.clone(), spec: self.spec.clone() }
    }
}
