//! A whole site in one reply: what it has, and what needs a person.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ByteSize, FabricName, HostName, Kind, Open, TenantName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    /// By kind and model.
    pub devices: Vec<Stock>,
    pub memory: MemoryStock,
    /// By the state of their agents, or `agentless`.
    pub hosts: Tally,
    /// By state. A user's are those of their own tenant, and so are their concerns.
    pub compositions: Tally,
    pub fabrics: Vec<FabricSummary>,
    /// The first 100, in the order of their troubles.
    pub concerns: Vec<Concern>,
    /// All of them, by trouble.
    pub concern_counts: Tally,
}

/// How many things are in each state. A state that none is in is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tally(pub BTreeMap<String, usize>);

impl Tally {
    pub fn of(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn add(&mut self, state: &str) {
        match self.0.get_mut(state) {
            Some(count) => *count += 1,
            None => drop(self.0.insert(state.to_owned(), 1)),
        }
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stock {
    pub kind: Kind,
    pub model: String,
    pub states: Tally,
}

/// Pooled memory. What is neither free nor claimed is reserved, dirty or withheld.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MemoryStock {
    pub size_bytes: ByteSize,
    pub free_bytes: ByteSize,
    pub claimed_bytes: ByteSize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FabricSummary {
    pub name: FabricName,
    /// Those that are cabled to it.
    pub hosts: Vec<HostName>,
    /// By state.
    pub devices: Tally,
    /// How many concerns are about it, its devices or its hosts.
    pub concerns: usize,
}

keywords! {
    /// More may be added.
    Trouble, "trouble" {
        /// Something has failed, or works less well than it should.
        Broken = "broken",
        /// Work waits for something that will not happen by itself, or has taken too long.
        Stuck = "stuck",
        /// Someone must say what to do with it: it is withheld until then, or its lease is ending.
        Undecided = "undecided",
    }
}

keywords! {
    /// More may be added.
    Noun, "noun" {
        Director = "director",
        Fabric = "fabric",
        Host = "host",
        Composition = "composition",
        Volume = "volume",
        Region = "region",
        Device = "device",
    }
}

/// Something that needs a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Concern {
    #[schema(value_type = Trouble)]
    pub trouble: Open<Trouble>,
    #[schema(value_type = Noun)]
    pub about: Open<Noun>,
    /// Its name, or a device's id.
    pub name: String,
    /// That of a composition, volume or region.
    pub tenant: Option<TenantName>,
    pub detail: String,
    pub fix: Option<String>,
    /// When the waiting began, if it is stuck.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
}
