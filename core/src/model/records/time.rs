//! What goes by the clock: leases, places in the queue, and usage.

use jiff::Timestamp;
use jiff::civil::Date;
use laneyard_api::{Generation, Kind, Problem, TenantName};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub expires_at: Timestamp,
    /// None once the warning has been given.
    pub warns_at: Option<Timestamp>,
}

/// A composition's place in the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub number: Generation,
    pub expires_at: Timestamp,
    pub waiting_for: Problem,
}

/// So many devices of one model, or so many MiB of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub kind: Kind,
    pub model: Option<String>,
    pub amount: u64,
}

/// What has been held, without a change, since the tenant was last charged for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub since: Timestamp,
    pub holdings: Vec<Holding>,
}

/// What a tenant has been charged for one day in UTC. Its amounts are multiplied by seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub tenant: TenantName,
    pub day: Date,
    pub totals: Vec<Holding>,
}
