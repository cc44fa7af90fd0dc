//! CXL memory as agents describe it: the devices on a fabric, and a host's means to take some.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ByteSize;
use crate::limits::{MEMORY_BYTES, POISONED_SPANS};

/// CXL decoders map memory in multiples of this, whatever a device could lend.
pub const DECODER_BYTES: u64 = 256 << 20;

/// Some of a memory device's addresses, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Span {
    #[serde(rename = "offset_bytes")]
    pub offset: u64,
    #[serde(rename = "size_bytes")]
    pub size: u64,
}

impl Span {
    pub fn between(offset: u64, end: u64) -> Self {
        Self { offset, size: end.saturating_sub(offset) }
    }

    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.offset.max(other.offset) < self.end().min(other.end())
    }

    /// What is left of it without `holes`, which may overlap and come in any order.
    pub fn without(self, holes: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut holes: Vec<_> = holes.into_iter().filter(|hole| hole.overlaps(self)).collect();
        holes.sort();
        let (mut left, mut from) = (Vec::new(), self.offset);
        for hole in holes {
            left.push(Self::between(from, hole.offset));
            from = from.max(hole.end());
        }
        left.push(Self::between(from, self.end()));
        left.retain(|span| span.size > 0);
        left
    }
}

/// "512 GiB at 1 TiB".
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "{} at 0", ByteSize(self.size)),
            offset => write!(f, "{} at {}", ByteSize(self.size), ByteSize(offset)),
        }
    }
}

keywords! {
    /// How a memory device is divided among hosts. More may be added.
    Partitioning, "sort of memory device" {
        /// It is bound whole.
        Whole = "whole",
        /// It is split into logical devices, and each takes one of its host's ports.
        Logical = "logical",
        /// It has dynamic capacity, and gives extents to hosts that are always attached to it.
        Dynamic = "dynamic",
    }
}

/// What a memory device can do, and how it is. Its size is its endpoint's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryFacts {
    pub partitioning: Partitioning,
    /// A piece's size is a multiple of this: a power of two, or all of a device that is bound whole.
    pub chunk: ByteSize,
    /// A piece begins at a multiple of this power of two.
    pub alignment: ByteSize,
    pub max_pieces: u32,
    /// Each piece is one chunk, because the device's logical devices are not resized.
    #[serde(default)]
    pub has_fixed_pieces: bool,
    /// How many hosts can have one piece at once.
    pub max_sharers: u32,
    /// Whether it can refuse one sharer's writes.
    pub enforces_read_only: bool,
    /// Whether the fabric driver can have it clear a piece. If not, a host must write the zeros.
    pub can_sanitize: bool,
    /// Differs whenever it may have lost its contents, if the driver can tell.
    pub power_epoch: Option<u64>,
    /// Where its poison list and media events say that it has failed.
    pub poisoned: Vec<Span>,
    /// A failure that is not confined to some addresses.
    pub fault: Option<String>,
}

impl MemoryFacts {
    /// A sound device that claims no more than it must: no sharing and no sanitizing.
    pub fn new(partitioning: Partitioning, size: ByteSize) -> Self {
        let (chunk, max_pieces) = match partitioning {
            Partitioning::Whole => (size, 1),
            Partitioning::Logical => (ByteSize(DECODER_BYTES), 16),
            Partitioning::Dynamic => (ByteSize(DECODER_BYTES), 512),
        };
        Self {
            partitioning,
            chunk,
            alignment: ByteSize(DECODER_BYTES),
            max_pieces,
            has_fixed_pieces: false,
            max_sharers: 1,
            enforces_read_only: false,
            can_sanitize: false,
            power_epoch: None,
            poisoned: Vec::new(),
            fault: None,
        }
    }

    /// Says what is wrong, to follow "a memory device".
    pub fn check(&self, size: ByteSize) -> Result<(), String> {
        let (chunk, alignment) = (self.chunk, self.alignment);
        let fits = |part: ByteSize| part.0.is_power_of_two() && part <= size;
        Err(match self.partitioning {
            _ if !(DECODER_BYTES..=MEMORY_BYTES).contains(&size.0) => format!(
                "has {size}, but must have {} to {}",
                ByteSize(DECODER_BYTES),
                ByteSize(MEMORY_BYTES)
            ),
            _ if !size.0.is_multiple_of(DECODER_BYTES) => {
                format!("has {} bytes, which is no multiple of {}", size.0, ByteSize(DECODER_BYTES))
            }
            Partitioning::Whole if chunk != size || self.max_pieces != 1 => {
                "that is bound whole is one chunk, and one piece".to_owned()
            }
            Partitioning::Logical | Partitioning::Dynamic if !fits(chunk) => {
                format!("has chunks of {chunk}, which must be a power of two within its size")
            }
            _ if !fits(alignment) => {
                format!("aligns to {alignment}, which must be a power of two within its size")
            }
            _ if self.max_pieces == 0 || self.max_sharers == 0 => {
                "must allow at least one piece, on one host".to_owned()
            }
            _ if self.poisoned.len() > POISONED_SPANS => {
                format!("lists more than the limit of {POISONED_SPANS} poisoned ranges")
            }
            _ => return Ok(()),
        })
    }
}

/// What a host says of its memory, and of its means to take more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HostMemory {
    /// The RAM that its kernel can use for anything, which movable memory is not.
    pub ordinary_bytes: ByteSize,
    /// Its kernel takes and gives up RAM in blocks of this size. Null without memory hot-plug.
    pub block_bytes: Option<ByteSize>,
    /// The addresses that its firmware has set aside for the CXL memory that may be lent to it.
    pub window_bytes: ByteSize,
    /// How many ranges it can map at once, besides extents. Null if it has not said.
    pub max_ranges: Option<u32>,
    /// What its kernel does with new memory by itself. Null if that cannot be read.
    pub auto_online: Option<String>,
    /// Its firmware turns the CXL memory that it finds at boot into ordinary RAM.
    pub firmware_takes_memory: bool,
    /// Its kernel can take extents from a device with dynamic capacity.
    pub takes_extents: bool,
    /// The CXL memory inside it, which is never lent.
    pub local: Vec<LocalMemory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LocalMemory {
    pub address: String,
    pub serial: Option<String>,
    pub size_bytes: ByteSize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_may_overlap_each_other_and_the_ends() {
        let span = Span::between;
        let holes = [span(90, 200), span(30, 50), span(0, 15), span(35, 40), span(50, 50)];
        assert_eq!(span(10, 100).without(holes), [span(15, 30), span(50, 90)]);
        assert_eq!(span(10, 100).without([span(0, u64::MAX)]), []);
        assert!(!span(0, 10).overlaps(span(10, 20)));
    }
}
