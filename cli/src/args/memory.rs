//! `--memory` and `--region`, and the commands under `regions`.

use clap::Subcommand;
use laneyard_api::RegionName;
use serde_json::Value;

use super::{How, keyed, pair};

pub(super) fn entry(text: &str) -> Result<Value, String> {
    keyed(text, "size", "512GiB or 512GiB,mode=dax")
}

pub(super) fn region(text: &str) -> Result<Value, String> {
    keyed(text, "region", "kv-cache or kv-cache,read_only")
}

#[derive(Subcommand)]
pub(crate) enum Regions {
    /// List them (the default)
    List,
    /// Show one, and the hosts that map it
    Show { name: RegionName },
    /// Reserve memory for one; hosts get it with `compose --region`
    Create {
        name: RegionName,
        /// At least this much, such as 256GiB
        #[arg(long)]
        size: String,
        /// Stripe it over this many devices [default: as few as can hold it]
        #[arg(long, value_name = "N")]
        interleave: Option<String>,
        /// Only devices on this fabric
        #[arg(long, value_name = "NAME")]
        fabric: Option<String>,
        /// Label the region
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        label: Vec<(String, String)>,
        /// Show what would be done, and do nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete one that no host has, and clear its memory
    Delete {
        name: RegionName,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        how: How,
    },
}
