//! What an operating system can show of a device, and do to it. Linux and the simulated kernel
//! both speak these terms, so the same procedure drives both.

use laneyard_api::Bar;
use laneyard_api::agent::Attachment;

use super::{Mapping, MemoryStep, MountStep, Stack};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    /// It cannot be told whether the device is there, which is never taken for its absence.
    Unknown(String),
    /// A step that an earlier run of the agent began has not ended.
    Working,
    Absent,
    Present(Box<Presence>),
    /// The answer for a mount's entry.
    Stack(Box<Stack>),
    /// The answer for an entry of memory.
    Mapping(Box<Mapping>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    /// Differs each time that the kernel finds a device, be it the same one.
    pub arrival: u64,
    pub access: Access,
    pub attachment: Attachment,
    /// The BARs that have no address, each with its size if that is known.
    pub unplaced: Vec<Option<Bar>>,
    /// What its driver has yet to do, worded to follow "waiting for".
    pub starting: Option<String>,
    /// How the device itself has failed.
    pub broken: Option<String>,
    pub users: Vec<User>,
    /// Why the host cannot do without it.
    pub vital: Option<String>,
    /// Which of `Prove` and `Announce` would do nothing. Each would still cost a look.
    pub needless: Vec<Step>,
}

/// Whether someone could start to use a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// No driver has it, or can take it.
    Gated,
    #[default]
    Open,
    /// `Block` has been done in part, or no longer covers all of it.
    Ajar,
    /// Its driver has it, but takes no new users.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Names the process and command, the mount or the holder.
    pub what: String,
    /// The site's service that this is, if it may be stopped.
    pub service: Option<String>,
}

/// Each is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Look again under its port.
    Rescan,
    /// Give it its driver, and undo `Block`.
    Open,
    /// Check with the vendor's tool that its driver works.
    Prove,
    /// Run the `after_attach` hook.
    Announce,
    /// Keep new users out, and leave those that it has alone.
    Block,
    /// Erase a blocked drive, and check by reading back.
    Erase,
    /// Take a blocked device from its driver, and gate it.
    Close,
    /// Reset a gated device.
    Reset,
    /// Take a blocked or gated device out of the kernel.
    Remove,
    /// Run the `after_release` hook.
    Retract,
    Mount(MountStep),
    Memory(MemoryStep),
}

/// On success, how it was done, if there is anything to say.
pub type StepResult = Result<Option<String>, Setback>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    #[error("{0}")]
    Failed(String),
    /// This host lacks the means, so it says nothing about the device.
    #[error("{0}")]
    Unable(String),
}

impl Step {
    /// Worded to follow "waiting for".
    pub fn awaited(self) -> &'static str {
        match self {
            Self::Rescan => "the kernel to find it",
            Self::Open => "its driver to take it",
            Self::Prove => "its driver to work",
            Self::Announce => "the after_attach hook",
            Self::Block => "new users to be kept out",
            Self::Erase => "the drive to be erased",
            Self::Close => "its driver to let go",
            Self::Reset => "it to be reset",
            Self::Remove => "the kernel to remove it",
            Self::Retract => "the after_release hook",
            Self::Mount(step) => step.awaited(),
            Self::Memory(step) => step.awaited(),
        }
    }
}
