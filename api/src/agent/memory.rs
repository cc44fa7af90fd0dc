//! Memory as both agents are told of it, and what they answer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ByteSize, FileOwner, Generation, MemoryMode, Port, Span, Uuid};

/// A piece of a memory device, as one host has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Loan {
    /// The port that the device is behind.
    pub port: Port,
    pub span: Span,
    /// The port that the host's adapter is cabled to.
    pub upstream: Port,
    /// The host's hot-plug port that it appears under. An extent needs none.
    pub slot: Option<u16>,
    /// The same for all who share it. A driver that cannot read it back reports none.
    pub tag: Option<Uuid>,
    pub access: Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    Private,
    ReadWrite,
    ReadOnly,
}

impl Loan {
    /// Whether the two are one loan, as far as a device can tell.
    pub fn is(&self, other: &Self) -> bool {
        (&self.port, self.span, &self.upstream) == (&other.port, other.span, &other.upstream)
            && self.tag.zip(other.tag).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Whether two hosts may have these at once.
    pub fn can_share_with(&self, other: &Self) -> bool {
        self.access != Sharing::Private
            && other.access != Sharing::Private
            && Self { upstream: other.upstream.clone(), ..self.clone() }.is(other)
            && other.upstream != self.upstream
    }

    pub fn touches(&self, port: &Port, span: Span) -> bool {
        self.port == *port && self.span.overlaps(span)
    }
}

impl fmt::Display for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of port {} to {}", self.span, self.port, self.upstream)
    }
}

/// Chunks that no entry names are left alone, whoever has them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryEntry {
    pub id: Uuid,
    pub generation: Generation,
    pub task: MemoryTask,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryTask {
    Lend(Vec<(Loan, Expected)>),
    /// Start nothing, and say whether any is lent once no command for them is outstanding.
    Hold(Vec<(Loan, Expected)>),
    Withdraw(Vec<(Loan, Expected)>),
    Sanitize(Port, Span, Expected),
}

/// The device that an entry means. Nothing is done to another in its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expected {
    pub serial: Option<String>,
    /// For a region, which is not lent again once its contents have gone.
    pub power_epoch: Option<u64>,
}

/// Each holds with no command for the entry's chunks outstanding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryOutcome {
    /// The host has them all or, for `Hold`, any.
    Lent,
    Withdrawn,
    Sanitized,
    Waiting(String),
    /// Trying again did not help.
    Failed(String),
}

/// Pieces of equal size that a host maps as one range, striped in this order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryItem {
    pub pieces: Vec<PieceItem>,
    /// How much of each is mapped, from its start.
    pub each: ByteSize,
    /// What extents are known by.
    pub tag: Uuid,
    pub mode: MemoryMode,
    pub access: Sharing,
    pub owner: Option<FileOwner>,
}

/// How a host recognises a piece.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PieceItem {
    /// The physical slot number of the hot-plug port that it is under. None for an extent.
    pub slot: Option<u16>,
    /// Its device's, as Linux writes it: `0x` and hex digits.
    pub serial: Option<String>,
}

/// Where a host's programs find memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapped {
    /// For RAM.
    pub numa_node: Option<u32>,
    /// For dax.
    pub device_path: Option<String>,
    /// Its place in the order in which the host has mapped pooled memory, from 0, gaps included.
    pub position: Option<u32>,
}
