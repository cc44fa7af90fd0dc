//! Errors as the REST API gives them: RFC 9457 problems with a stable code.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::document::DocumentError;
use crate::{DeviceId, HostName, Kind, Open, Spec};

keywords! {
    /// Stable; more may be added.
    Code, "problem code" {
        InvalidRequest = "invalid_request",
        Unauthenticated = "unauthenticated",
        Forbidden = "forbidden",
        NotFound = "not_found",
        MethodNotAllowed = "method_not_allowed",
        AlreadyExists = "already_exists",
        /// The thing is not in a state that allows this.
        Conflict = "conflict",
        /// Not now.
        InsufficientCapacity = "insufficient_capacity",
        /// The tenant may not have so much, or for so long.
        QuotaExceeded = "quota_exceeded",
        DeviceBusy = "device_busy",
        /// The change would erase drives or dax memory, and does not say that it may.
        WouldErase = "would_erase",
        CompositionFailed = "composition_failed",
        PreconditionFailed = "precondition_failed",
        TooLarge = "too_large",
        /// Never, with this hardware.
        Unsatisfiable = "unsatisfiable",
        Overloaded = "overloaded",
        Internal = "internal",
        Unavailable = "unavailable",
    }
}

impl Code {
    fn status_and_title(self) -> (u16, &'static str) {
        match self {
            Self::InvalidRequest => (400, "The request is not valid"),
            Self::Unauthenticated => (401, "A valid token is needed"),
            Self::Forbidden => (403, "The token does not allow this"),
            Self::NotFound => (404, "There is no such thing"),
            Self::MethodNotAllowed => (405, "The route does not take this method"),
            Self::AlreadyExists => (409, "The name is taken"),
            Self::Conflict => (409, "The present state does not allow this"),
            Self::InsufficientCapacity => (409, "The request does not fit now"),
            Self::QuotaExceeded => (409, "The tenant's limits do not allow this"),
            Self::DeviceBusy => (409, "The device is in use"),
            Self::WouldErase => (409, "The change would erase data"),
            Self::CompositionFailed => (409, "The hardware did not come up"),
            Self::PreconditionFailed => (412, "The precondition does not hold"),
            Self::TooLarge => (413, "The request is too large"),
            Self::Unsatisfiable => (422, "The request can never fit"),
            Self::Overloaded => (429, "The director has too much to do"),
            Self::Internal => (500, "The director found a fault in itself"),
            Self::Unavailable => (503, "The director cannot make changes now"),
        }
    }

    /// A problem of this kind.
    pub fn because(self, detail: impl Into<String>) -> Problem {
        let (status, title) = self.status_and_title();
        Problem {
            kind: format!("urn:laneyard:problem:{self}").into(),
            title: title.into(),
            status,
            code: self.into(),
            detail: detail.into(),
            line: None,
            obstacle: None,
            nearest: None,
            leader: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub title: Box<str>,
    pub status: u16,
    #[schema(value_type = Code)]
    pub code: Open<Code>,
    /// For people. Programs should use `code` and `obstacle`.
    pub detail: String,
    /// The line of the request body that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Box<Obstacle>>,
    /// The nearest request that fits now.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Spec>)]
    pub nearest: Option<Box<serde_json::Value>>,
    /// From a standby: the director to ask instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub leader: Option<Box<str>>,
}

impl From<DocumentError> for Problem {
    fn from(error: DocumentError) -> Self {
        Self { line: error.line, ..Code::InvalidRequest.because(error.to_string()) }
    }
}

keywords! {
    ObstacleKind, "kind of obstacle" {
        /// Too few devices of the kind and model.
        Devices = "devices",
        /// Enough devices, but too far apart.
        Locality = "locality",
        /// One named device cannot be had.
        Device = "device",
        /// Too few hosts qualify.
        Hosts = "hosts",
        /// One named host cannot be used.
        Host = "host",
        /// The host has no room for so many devices.
        HostLimit = "host_limit",
        /// No free hot-plug port has a window large enough. The amounts are bytes.
        Window = "window",
        /// No free hot-plug port has enough bus numbers.
        BusNumbers = "bus_numbers",
        /// A chassis cannot power so many devices. The amounts are watts.
        Power = "power",
        /// A mount point is taken, or its host lacks a tool that the file system needs.
        Mount = "mount",
        /// A volume cannot be had.
        Volume = "volume",
        /// A source cannot be had, or the host lacks its client.
        Source = "source",
        /// `gds: require` cannot be met on the host.
        Gds = "gds",
        /// Too little memory can be had. The amounts are bytes.
        Memory = "memory",
        /// The host's CXL window is too small. The amounts are bytes.
        CxlWindow = "cxl_window",
        /// A region cannot be had.
        Region = "region",
        /// The tenant's quota. For memory, the amounts are bytes.
        Quota = "quota",
        /// A request in the queue is waiting for the same devices.
        Queue = "queue",
    }
}

/// What stands in a request's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Obstacle {
    #[serde(rename = "type")]
    #[schema(value_type = ObstacleKind)]
    pub what: Open<ObstacleKind>,
    pub host: Option<HostName>,
    pub device: Option<DeviceId>,
    pub kind: Option<Kind>,
    pub model: Option<String>,
    pub requested: Option<usize>,
    pub available: Option<usize>,
}

impl Obstacle {
    pub fn new(what: ObstacleKind) -> Self {
        Self {
            what: what.into(),
            host: None,
            device: None,
            kind: None,
            model: None,
            requested: None,
            available: None,
        }
    }
}
