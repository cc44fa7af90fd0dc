//! Remote storage.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    CompositionName, HostName, Labels, Open, SourceKind, SourceName, SourceTransport, TenantName,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Source {
    pub name: SourceName,
    pub tenant: TenantName,
    #[schema(value_type = SourceKind)]
    pub kind: Open<SourceKind>,
    pub address: String,
    #[schema(value_type = SourceTransport)]
    pub transport: Open<SourceTransport>,
    pub options: BTreeMap<String, String>,
    pub read_only: bool,
    pub has_secret: bool,
    /// Why its data always reaches a GPU through host memory. If null, a composition's paths say
    /// whether it is direct.
    pub staged: Option<String>,
    /// Those that use it.
    pub compositions: Vec<CompositionName>,
    /// The first 100 of the hosts that cannot use it.
    pub missing_clients: Vec<MissingClient>,
    pub labels: Labels,
    pub etag: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub created_by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MissingClient {
    pub host: HostName,
    pub lacks: String,
}
