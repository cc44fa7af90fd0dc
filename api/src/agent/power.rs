//! A host's power, as the fabric agent that reaches its BMC is told of it, and what it answers.

use serde::{Deserialize, Serialize};

use crate::{Generation, HostName};

/// A BMC that no entry names is not even read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerEntry {
    pub host: HostName,
    pub generation: Generation,
    pub want: PowerWant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PowerWant {
    /// Change nothing, and say how it is.
    Watch,
    /// Ask it to shut down in good order. Its power is never cut.
    Off,
    /// Start it, once.
    On,
}

/// What the BMC said after the entry had come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PowerOutcome {
    On,
    Off,
    /// It is changing, or this is in the way.
    Unknown(String),
}
