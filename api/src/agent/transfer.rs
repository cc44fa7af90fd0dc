//! Sources and copies as a host agent is told of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Checkpoints, Secret, SourceName, SourceSpec, StageIn, Uuid};

/// By their sources' ids. They travel beside a desired state, so that no ledger can hold them.
pub type Secrets = BTreeMap<Uuid, Secret>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceItem {
    pub id: Uuid,
    pub name: SourceName,
    pub spec: SourceSpec,
}

/// A host's place among those of its composition, in the order of their names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub index: u32,
    pub of: u32,
    /// The same on just these hosts of just this composition, so that the parts of a checkpoint are
    /// never joined with another run's.
    pub run: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staging {
    pub source: SourceItem,
    pub request: StageIn,
    pub rank: Rank,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tiering {
    pub source: SourceItem,
    pub request: Checkpoints,
    pub rank: Rank,
}

/// A copy that a mount asks for. Each runs as a process of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Stage(Staging),
    /// Prove that the store takes checkpoints, and fetch the newest if that was asked for.
    Restore(Tiering),
    /// Send checkpoints as they are finished. It never ends.
    Send(Tiering),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ErrandKind {
    Stage,
    Restore,
    Send,
}

impl Errand {
    pub fn kind(&self) -> ErrandKind {
        match self {
            Self::Stage(_) => ErrandKind::Stage,
            Self::Restore(_) => ErrandKind::Restore,
            Self::Send(_) => ErrandKind::Send,
        }
    }

    pub fn source(&self) -> &SourceItem {
        match self {
            Self::Stage(it) => &it.source,
            Self::Restore(it) | Self::Send(it) => &it.source,
        }
    }
}
