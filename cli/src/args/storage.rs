//! `--storage`, and the commands under `volumes`.

use clap::{Args as Flags, Subcommand};
use laneyard_api::{CompositionName, VolumeName};
use serde_json::{Value, json};

use super::{How, Waiting, keyed, pair};

pub(super) fn entry(text: &str) -> Result<Value, String> {
    let (flat, mut entry) = (keyed(text, "mount", "/data,drives=2,gds=require")?, json!({}));
    for (key, value) in flat.as_object().into_iter().flatten() {
        let (outer, inner) =
            key.split_once('.').map_or((key.as_str(), None), |it| (it.0, Some(it.1)));
        match (outer, inner) {
            ("stage_in", _) => entry[outer][inner.unwrap_or("from")] = value.clone(),
            ("checkpoints", _) => entry[outer][inner.unwrap_or("to")] = value.clone(),
            _ => entry[key] = value.clone(),
        }
    }
    Ok(entry)
}

#[derive(Subcommand)]
pub(crate) enum Volumes {
    /// List them (the default)
    List,
    /// Show one
    Show { name: VolumeName },
    /// Reserve drives for one; it is formatted when it is first composed
    Create(NewVolume),
    /// Make one of drives that hold a file system already, with its data (admin only)
    Import {
        name: VolumeName,
        /// The drive, or every drive of the array, by id or serial
        #[arg(required = true, value_name = "ID", value_delimiter = ',')]
        ids: Vec<String>,
        /// Label the volume
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
        /// Show what would be done, and do nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Unmount one wherever it is, and mount it, with its data, in another composition
    Move {
        name: VolumeName,
        /// The composition that gets it
        #[arg(long, value_name = "NAME")]
        to: CompositionName,
        /// Where to mount it [default: where it is now]
        #[arg(long, value_name = "PATH")]
        mount: Option<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete one that is not composed, and erase its drives
    Delete {
        name: VolumeName,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        how: How,
    },
}

#[derive(Flags)]
pub(crate) struct NewVolume {
    pub(crate) name: VolumeName,
    /// At least this many drives, counting both halves of a mirror [default: as few as will do]
    #[arg(long, value_name = "N")]
    pub(crate) drives: Option<String>,
    /// At least this much room, such as 10TB
    #[arg(long)]
    pub(crate) size: Option<String>,
    /// At least this rate of reading, by the drives' ratings, such as 20GB/s
    #[arg(long, value_name = "RATE")]
    pub(crate) throughput: Option<String>,
    /// Only drives of this model
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// Exactly these drives, by id or serial
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub(crate) device: Vec<String>,
    /// Only drives on this fabric
    #[arg(long, value_name = "NAME")]
    pub(crate) fabric: Option<String>,
    /// A mirror survives the loss of a drive, but GDS cannot read it directly [default: none]
    #[arg(long, value_name = "none|mirror")]
    pub(crate) redundancy: Option<String>,
    /// [default: xfs]
    #[arg(long, value_name = "xfs|ext4")]
    pub(crate) filesystem: Option<String>,
    /// Label the volume
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) label: Vec<(String, String)>,
    /// Show what would be done, and do nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}
