//! Captures: what people save or paste about a machine, recognised by content.

use std::fmt;

use laneyard_api::machine::Machine;

/// What a capture says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub machine: Machine,
    /// What it was found to hold.
    pub formats: Vec<Format>,
    /// What was cut off, damaged or contradictory. Free of control characters.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Sysfs,
    LspciHex,
    LspciText,
    LspciTree,
    Hwloc,
    Nccl,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sysfs => "sysfs archive",
            Self::LspciHex => "lspci -x",
            Self::LspciText => "lspci",
            Self::LspciTree => "lspci -t",
            Self::Hwloc => "hwloc XML",
            Self::Nccl => "NCCL XML",
        })
    }
}

/// Why nothing could be made of a capture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is in no format that Laneyard reads")]
    Unrecognised,
}

pub fn read_capture(_bytes: &[u8]) -> Result<Reading, Unreadable> {
    Err(Unreadable::Unrecognised)
}

/// Reads several named captures of one machine as one.
pub fn read_captures(_captures: &[(&str, &[u8])]) -> Result<Reading, Unreadable> {
    Err(Unreadable::Unrecognised)
}
