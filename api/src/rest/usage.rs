//! Leases, the queue, and what tenants have used.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CompositionName, DeviceId, HostName, Kind, Problem, TenantName};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    /// When the lease is to end. With null it never does.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime, required)]
    pub expires_at: Option<Timestamp>,
}

/// Where a queued composition stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Queued {
    /// Among all tenants' requests, from 1. Only those for the same devices hold it up.
    pub position: usize,
    /// Why it would be refused now.
    pub waiting_for: Problem,
    /// When it fails, unless it has begun to compose.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    /// The first day, in UTC.
    #[schema(value_type = String, format = Date)]
    pub from: Date,
    /// The last day, which is included.
    #[schema(value_type = String, format = Date)]
    pub to: Date,
    pub items: Vec<Usage>,
    /// Those that are idle now, the longest first. At most 1,000.
    pub idle: Vec<IdleDevice>,
}

/// What one tenant has held of one model, in compositions, volumes and regions.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub tenant: TenantName,
    pub kind: Kind,
    /// Null for memory.
    pub model: Option<String>,
    /// Device-hours or, of memory, GiB-hours.
    pub hours: f64,
}

/// A device that is ready, and that nothing on its host has open.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IdleDevice {
    pub device: DeviceId,
    pub model: String,
    pub host: HostName,
    pub tenant: TenantName,
    pub composition: CompositionName,
    /// As far as is known: this starts again when the director or the host's agent does.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
}
