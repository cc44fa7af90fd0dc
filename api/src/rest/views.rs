//! One device as its switch, its hosts and the director each see it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Claim;
use crate::{CompositionName, HostName, Open, Port, Span, TenantName};

/// A user sees `hosts` and `claims` only for their own tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeviceViews {
    pub switch: SwitchView,
    /// One for each of its attachments. No other host is asked about it.
    pub hosts: Vec<HostView>,
    pub claims: Vec<OwnedClaim>,
}

keywords! {
    /// More may be added.
    PortState, "port state" {
        Bound = "bound",
        Unbound = "unbound",
        /// The device has left its slot.
        Empty = "empty",
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SwitchView {
    #[schema(value_type = PortState)]
    pub state: Open<PortState>,
    /// Why that is unknown.
    pub reason: Option<String>,
    /// Only a memory device has several.
    pub bindings: Vec<PortBinding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PortBinding {
    pub upstream: Port,
    /// Null if no host is known to be cabled there.
    pub host: Option<HostName>,
    /// The host's hot-plug port, if the switch can tell.
    pub slot: Option<u16>,
    /// The chunks of a memory device.
    pub span: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HostView {
    pub host: HostName,
    /// Its latest word on the device, for people.
    pub says: String,
    /// Null unless it has answered its latest order.
    pub ready: Option<bool>,
    pub address: Option<String>,
    /// The hot-plug port that the device is under.
    pub slot: Option<u16>,
    pub device_path: Option<String>,
    pub numa_node: Option<u32>,
    pub in_use: Option<bool>,
    /// The chunks of a memory device.
    pub span: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OwnedClaim {
    /// Null for a cleaning job, as `composition` is.
    pub tenant: Option<TenantName>,
    pub composition: Option<CompositionName>,
    pub claim: Claim,
}
