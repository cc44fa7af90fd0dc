//! Captures: what people save or paste about a machine, recognised by content.
//!
//! Every reader is shown all of a text and takes the lines that are its own, so one page may hold
//! the output of several commands. Readers report only what they saw; [`evidence`] puts it together.

mod archive;
mod entry;
mod evidence;
mod hwloc;
mod listing;
mod merge;
pub(crate) mod names;
mod nccl;
mod paste;
#[cfg(test)]
mod tests;
mod tools;
mod tree;
mod xml;

use std::fmt;

use laneyard_api::machine::Machine;

use self::evidence::Evidence;

/// The largest capture, both as it is given and once it is decompressed.
pub const CAPTURE_BYTES: usize = 64 << 20;
/// Large hosts have about a thousand PCI functions, and a few thousand with SR-IOV.
const CAPTURE_FUNCTIONS: usize = 32_768;

const WHAT_TO_CAPTURE: &str = "on the machine, run `sudo laneyard doctor --capture FILE` or save \
                               the output of `sudo lspci -Dnnvvv`";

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
    Gdscheck,
    NvidiaSmi,
    Lscpu,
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
            Self::Gdscheck => "gdscheck -p",
            Self::NvidiaSmi => "nvidia-smi",
            Self::Lscpu => "lscpu",
        })
    }
}

/// Why nothing could be made of a capture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is empty")]
    Empty,
    #[error("it is larger than the limit of {} MiB, as given or unpacked", CAPTURE_BYTES >> 20)]
    TooLarge,
    #[error("it lists more PCI functions than the limit of {CAPTURE_FUNCTIONS}")]
    TooManyFunctions,
    #[error("the {0} is cut off or damaged; copy it again")]
    Damaged(&'static str),
    #[error("it is packed with {0}; unpack it, or use tar, gzip or bzip2")]
    Packed(&'static str),
    /// It was recognised, but shows no PCI function. The text says why.
    #[error("{0}; {WHAT_TO_CAPTURE}")]
    NoDevices(String),
    #[error(
        "it is not the output of lspci, hwloc or NCCL XML, or an archive of /sys; {WHAT_TO_CAPTURE}"
    )]
    Unrecognised,
    /// One of several captures is at fault.
    #[error("{name}: {cause}")]
    Among { name: String, cause: Box<Self> },
}

pub fn read_capture(bytes: &[u8]) -> Result<Reading, Unreadable> {
    let mut evidence = Evidence::default();
    gather(bytes, &mut evidence)?;
    evidence.finish()
}

/// Reads several named captures of one machine as one. What they disagree on is unknown.
pub fn read_captures(captures: &[(&str, &[u8])]) -> Result<Reading, Unreadable> {
    if let [(_, only)] = captures {
        return read_capture(only);
    }
    let mut evidence = Evidence::default();
    for (name, bytes) in captures {
        evidence.start_capture(name);
        gather(bytes, &mut evidence).map_err(|cause| Unreadable::Among {
            name: paste::label(name),
            cause: Box::new(cause),
        })?;
        evidence.end_capture();
    }
    evidence.finish()
}

fn gather(bytes: &[u8], evidence: &mut Evidence) -> Result<(), Unreadable> {
    let bytes = archive::decompress(bytes)?;
    if archive::is_tar(&bytes) {
        return archive::read(&bytes, evidence);
    }
    gather_text(&bytes, evidence);
    Ok(())
}

fn gather_text(bytes: &[u8], evidence: &mut Evidence) {
    let text = paste::clean(bytes);
    evidence.has_content |= !text.trim().is_empty();
    for read in [listing::read, tree::read, hwloc::read, nccl::read, tools::read] {
        read(&text, evidence);
    }
}
