//! What an operating system can show of a mount, from its drives up, and do to it. Linux and the
//! simulated kernel both speak these terms.

use laneyard_api::Uuid;
use laneyard_api::agent::{ErrandKind, Format, Mounted};

use super::Work;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub array: Array,
    /// What the highest layer that exists holds: the running array, or else the drives.
    pub content: Content,
    pub point: Point,
    /// Who has files open on what is mounted. Looked for only when it is to be unmounted.
    pub users: Vec<String>,
    /// Whether folders or settings that were made for it are still there.
    pub has_leftovers: bool,
    /// Whether the host holds a connection for it apart from the mount, as NVMe-oF does.
    pub is_connected: bool,
    /// Why a source that is mounted cannot be used just now.
    pub outage: Option<String>,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Array {
    None,
    /// It holds some of the drives and cannot run, as when udev has begun it or a drive has gone.
    Broken,
    Running(Uuid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Worded to follow "waiting for".
    Unread(String),
    /// No signature of any kind.
    Blank,
    /// An array or a file system whose making was cut short.
    Unfinished(Uuid),
    /// Every drive is a member of this array, which is not running.
    Members(Uuid),
    Filesystem(Format),
    /// A source that must be connected before it can be read.
    Unconnected,
    /// A network file system, of which nothing is known until it is mounted.
    Remote,
    /// Worded to follow "its drives hold".
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    /// It is an empty folder, or can be made.
    Free,
    Unusable(String),
    Mounted(Mounted),
    /// The agent mounted something here whose drives have gone since.
    Stale,
}

/// Each is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountStep {
    /// Write a new array's superblocks, and start it.
    Create,
    Assemble,
    Connect,
    /// Make the file system.
    Format,
    Mount,
    /// Set its owner and its drives' queues, and write the composition's cufile.json.
    Tune,
    /// Measure it. The next look has the result.
    Verify,
    /// Start a copy, and return at once.
    Start(ErrandKind),
    /// End the copies that its entry no longer asks for.
    Halt,
    /// End its copies first. Never lazily, except for a source that an administrator has forced.
    Unmount,
    /// The same, if it can still show that every checkpoint is sent. Otherwise the host is unable.
    UnmountIfSent,
    Disconnect,
    /// Stop its array, whoever started it.
    Stop,
    /// Remove what was made for it on the host.
    Tidy,
}

impl MountStep {
    pub(super) fn leaves_it_mounted(self) -> bool {
        matches!(self, Self::Tune | Self::Verify | Self::Start(_) | Self::Halt)
    }

    /// Worded to follow "waiting for".
    pub fn awaited(self) -> &'static str {
        match self {
            Self::Create => "its array to be made",
            Self::Assemble => "its array to start",
            Self::Connect => "its source to be connected",
            Self::Start(_) => "its copying to begin",
            Self::Halt => "its copying to stop",
            Self::Disconnect => "its source to be disconnected",
            Self::Format => "its file system to be made",
            Self::Mount => "its file system to be mounted",
            Self::Tune => "its owner and settings to be applied",
            Self::Verify => "its measurement",
            Self::Unmount | Self::UnmountIfSent => "its file system to be unmounted",
            Self::Stop => "its array to stop",
            Self::Tidy => "its mount point to be removed",
        }
    }
}
