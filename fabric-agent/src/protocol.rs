//! What a driver for a real switch supplies: a way to read it, and a way to change it.
//!
//! A protocol speaks of ports and knows no host's name. [`Managed`](crate::managed::Managed) adds
//! the cabling, the time limit, and the reading before and after each change.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use laneyard_api::agent::Loan;
use laneyard_api::{Capabilities, Endpoint, PciId, Port, Span, SwitchName, Telemetry};

use crate::{CommandError, Tape};

/// What a switch reports for a device whose vendor and model it cannot read.
pub(crate) const UNIDENTIFIED: PciId = PciId { vendor: 0xffff, device: 0xffff };

/// Any call may be dropped at any `await`, when its time is up. The next must still work, and must
/// not take a late reply for its own. `read` may run beside the others, which never overlap.
pub(crate) trait Protocol: Send + Sync + 'static {
    /// Reads the whole fabric, and sends nothing that changes it. A reply that makes no sense is an
    /// error or [`Holder::Unknown`], never an unbound port.
    fn read(&self) -> BoxFuture<'_, Result<Reading, String>>;

    /// Sends a change that a fresh reading has shown to be needed, and waits for it to end.
    /// `Refused` promises that it can have no later effect. If in doubt, it is `Unknown`.
    fn apply<'a>(&'a self, change: &'a Change) -> BoxFuture<'a, Result<(), CommandError>>;

    /// Succeeds once a change that this run or an earlier one may have sent can have no later
    /// effect. It does not send the change again. `has_landed` is whether a reading shows it.
    fn conclude<'a>(
        &'a self,
        change: &'a Change,
        has_landed: bool,
    ) -> BoxFuture<'a, Result<(), String>>;

    /// Gives back what the switch keeps for a client, such as a session.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// What a driver is given besides its configuration.
#[derive(Clone)]
pub struct Context {
    /// Every exchange with the switch passes through it.
    pub tape: Arc<Tape>,
    /// For what must outlast a restart. A probe has none.
    pub state_dir: Option<PathBuf>,
    /// How long to wait for one reply.
    pub patience: Duration,
}

/// The number of one of a host's virtual downstream ports: a vPPB, or a logical port.
pub(crate) type Place = u16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub(crate) capabilities: Capabilities,
    pub(crate) switches: BTreeMap<SwitchName, Telemetry>,
    pub(crate) ports: BTreeMap<Port, PortReading>,
    /// Every piece of memory that a host has, with no `slot`. An extent has no place either.
    pub(crate) loans: Vec<(Loan, Option<Place>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PortReading {
    pub(crate) role: Role,
    /// What the switch's own tools call it, to help a person to fill in the cabling.
    pub(crate) label: Option<String>,
    /// With no `lanes` while its link is down.
    pub(crate) telemetry: Telemetry,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// With no places if the fabric itself chooses where a device appears.
    Host { places: Vec<Place> },
    /// With no endpoints if it is empty. A memory device is held by nobody while its loans can be
    /// read, since they say who has it.
    Device { endpoints: Vec<Endpoint>, holder: Holder },
    /// It leads to another switch.
    Fabric { peer: Option<Port> },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Holder {
    Nobody,
    Host {
        upstream: Port,
        place: Option<Place>,
    },
    /// A change is under way, or the switch contradicts itself.
    Unknown,
}

/// A place is given whenever the host has places, except for an extent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Bind {
        port: Port,
        upstream: Port,
        place: Option<Place>,
    },
    Unbind {
        port: Port,
        upstream: Port,
        place: Option<Place>,
    },
    Lend(Loan, Option<Place>),
    Withdraw(Loan, Option<Place>),
    /// No reading shows this, so it succeeds only on the device's own word.
    Sanitize(Port, Span),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bind { port, upstream, .. } => write!(f, "bind {port} to {upstream}"),
            Self::Unbind { port, upstream, .. } => write!(f, "unbind {port} from {upstream}"),
            Self::Lend(loan, _) => write!(f, "lend {loan}"),
            Self::Withdraw(loan, _) => write!(f, "end the loan of {loan}"),
            Self::Sanitize(port, span) => write!(f, "sanitize {span} of port {port}"),
        }
    }
}

impl Reading {
    pub(crate) fn holder(&self, port: &Port) -> Option<&Holder> {
        match &self.ports.get(port)?.role {
            Role::Device { holder, .. } => Some(holder),
            _ => None,
        }
    }

    /// The places of a host under which something is bound or lent.
    pub(crate) fn taken_places(&self, host: &Port) -> Vec<Place> {
        let bound = self.ports.keys().filter_map(|port| match self.holder(port)? {
            Holder::Host { upstream, place } if upstream == host => *place,
            _ => None,
        });
        let lent = self.loans.iter().filter(|(loan, _)| loan.upstream == *host);
        bound.chain(lent.filter_map(|(_, place)| *place)).collect()
    }
}

/// A device of which the switch knows no more than this.
pub(crate) fn endpoint(pci_id: PciId, class: u32) -> Endpoint {
    Endpoint {
        pci_id,
        class,
        serial: None,
        kind: None,
        model: None,
        size_bytes: None,
        bars: Vec::new(),
        power_watts: None,
        is_blank: false,
        memory: None,
    }
}
