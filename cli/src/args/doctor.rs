//! The flags of `doctor`.

use std::path::PathBuf;

use clap::Args as Flags;
use laneyard_api::{Address, ByteSize, Period};

#[derive(Flags)]
#[command(after_help = "It needs no director and changes nothing. Without root, ACS is unknown.")]
pub(crate) struct Doctor {
    /// Captures of one machine, read in place of this one: from --capture, lspci, lstopo or NCCL;
    /// `-` is standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["capture", "verify", "root"])]
    pub(crate) files: Vec<PathBuf>,
    /// Also save this machine's facts as a .tar.gz, to send to someone else
    #[arg(long, value_name = "FILE")]
    pub(crate) capture: Option<PathBuf>,
    /// Judge only the paths from this PCI function; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) gpu: Vec<Address>,
    /// Also measure: read a scratch file in this folder into a GPU, with the fallback forbidden
    #[arg(long, value_name = "DIR")]
    pub(crate) verify: Option<PathBuf>,
    /// The size of the scratch file
    #[arg(long, default_value = "1GiB", requires = "verify")]
    pub(crate) size: ByteSize,
    /// Give up measuring after this long
    #[arg(long, default_value = "2m", requires = "verify")]
    pub(crate) timeout: Period,
    /// Where the host's files are
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub(crate) root: PathBuf,
}
