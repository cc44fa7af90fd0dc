//! What a fabric agent is told, and what it answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Answer, Loan, MemoryEntry, MemoryOutcome, PowerEntry, PowerOutcome, Stamp};
use crate::{DeviceId, Generation, Hop, HostName, Port, Telemetry, Uuid};

/// A port that no entry names is left alone, whatever it is bound to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricDesired {
    pub stamp: Stamp,
    /// While false, the agent sends the switch nothing that changes it.
    pub adopted: bool,
    pub entries: Vec<FabricEntry>,
    #[serde(default)]
    pub memory: Vec<MemoryEntry>,
    #[serde(default)]
    pub power: Vec<PowerEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricEntry {
    pub device: DeviceId,
    pub generation: Generation,
    pub want: FabricWant,
    /// The port that the device is behind.
    pub port: Port,
    /// The port that the host's adapter is cabled to.
    pub upstream: Port,
    /// The hot-plug port of the host that has room for it, if the adapter offers a choice.
    pub slot: Option<u16>,
    /// Checked against the slot before binding, where the switch reads serials.
    pub serial: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FabricWant {
    Bind,
    /// Start nothing, and say where the port stands once no command for it is outstanding.
    Hold,
    Unbind,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricReport {
    /// Why the agent cannot act at all.
    pub problem: Option<String>,
    /// Every port that is not known to be unbound.
    #[serde(deserialize_with = "crate::document::snug_map")]
    pub bindings: BTreeMap<Port, Binding>,
    #[serde(deserialize_with = "crate::document::snug_map")]
    pub answers: BTreeMap<DeviceId, Answer<FabricOutcome>>,
    /// The links that are up, by their upper ends, where the switch can read them.
    pub hops: Vec<Hop>,
    /// By the name of a switch or a port.
    #[serde(default)]
    pub telemetry: BTreeMap<String, Telemetry>,
    /// Every piece of memory that is lent, whoever lent it.
    pub loans: Vec<Loan>,
    pub memory: BTreeMap<Uuid, Answer<MemoryOutcome>>,
    #[serde(default)]
    pub power: BTreeMap<HostName, Answer<PowerOutcome>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    Bound { upstream: Port, landing: Landing },
    Unknown,
}

/// Where on its host a bound port appears.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    /// The physical slot number of the host's hot-plug port, if the switch can tell.
    pub slot: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FabricOutcome {
    /// Bound to the entry's host, with no command outstanding.
    Bound(Landing),
    /// Not bound to the entry's host, with no command outstanding.
    Unbound,
    Waiting(String),
    /// It is not bound, and trying again did not help.
    Failed(String),
}
