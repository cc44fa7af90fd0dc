//! What an operating system can show of pooled memory, from its pieces up, and do to it. Linux and
//! the simulated kernel both speak these terms.

use laneyard_api::agent::Mapped;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// What the kernel has yet to find, worded to follow "waiting for".
    pub missing: Option<String>,
    /// Why it must not be mapped now: a piece is not the one expected, say, or the kernel would put
    /// it online by itself. What is not the entry's is never shown as its `range`.
    pub obstacle: Option<String>,
    pub range: Range,
    /// Names a block that something else has put online, and not as movable.
    pub unmovable: Option<String>,
    /// Who has its device file open or mapped, or a file system on it. Looked for only when it is
    /// to be given up.
    pub users: Vec<String>,
}

/// The host's addresses that lead to the pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Range {
    #[default]
    None,
    /// Made in part, made otherwise than the entry says, or left from pieces that have gone since.
    Broken(Exposure),
    Whole {
        /// Differs each time that it is made.
        instance: u64,
        exposure: Exposure,
        place: Mapped,
    },
    /// Firmware has made ordinary RAM of it, which no running kernel gives up.
    Fixed,
}

/// How programs can reach a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exposure {
    /// No driver has it.
    Hidden,
    /// The kernel has it as blocks of RAM. One that is on its way offline is still online.
    Ram {
        online: u32,
        offline: u32,
    },
    Dax,
    /// Its device file takes no new users.
    Blocked,
}

/// Each is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryStep {
    /// Make the range, with no block online. If it fails, nothing is left of it.
    Map,
    /// Put every block online, as movable.
    Online,
    /// Give it a device file with its owner, and undo `Block`. No block is online.
    Open,
    /// Take every block offline. At the first that refuses or misses its deadline, put the others
    /// back and fail, naming it.
    Offline,
    /// Keep new users from its device file, and leave those that it has alone.
    Block,
    /// Write zeros to all of a blocked range, and check by reading back.
    Zero,
    /// Take the range apart. It fails rather than touch one with a block online.
    Unmap,
}

impl MemoryStep {
    /// Worded to follow "waiting for".
    pub fn awaited(self) -> &'static str {
        match self {
            Self::Map => "the kernel to map it",
            Self::Online => "its blocks to come online",
            Self::Open => "its device file",
            Self::Offline => "its blocks to go offline",
            Self::Block => "new users to be kept out",
            Self::Zero => "zeros to be written to it",
            Self::Unmap => "the kernel to unmap it",
        }
    }
}
