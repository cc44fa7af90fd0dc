//! The flags that ask for a composition, or for a change to one.

use std::path::PathBuf;

use clap::{ArgGroup, Args as Flags};
use laneyard_api::{CompositionName, HostName, MountPoint, RegionName};
use serde_json::{Map, Value};

use super::{Changing, memory, storage};

/// A spec's entry, written like `example`. A first part without a key is the `main` one.
pub(super) fn keyed(text: &str, main: &str, example: &str) -> Result<Value, String> {
    let mut entry = Map::new();
    for (at, part) in text.split(',').map(str::trim).enumerate() {
        let (key, value) = match part.split_once('=') {
            Some((key, value)) => (key.trim().replace('-', "_"), value.trim()),
            None if at == 0 => (main.to_owned(), part),
            None if ["ro", "read_only", "read-only"].contains(&part) => {
                ("read_only".to_owned(), "true")
            }
            None => return Err(format!("write it as {example}")),
        };
        let value = match (key.as_str(), value.parse::<bool>()) {
            ("read_only" | "stage_in.shard" | "checkpoints.restore", Ok(flag)) => flag.into(),
            _ => value.into(),
        };
        if entry.insert(key.clone(), value).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
    }
    Ok(entry.into())
}

/// A count and perhaps a model, written `4:H100`.
#[derive(Clone)]
pub(crate) struct Amount {
    pub(crate) count: u32,
    pub(crate) model: Option<String>,
}

pub(super) fn amount(text: &str) -> Result<Amount, &'static str> {
    let (count, model) =
        text.split_once(':').map_or((text, None), |(n, model)| (n, Some(model.to_owned())));
    let count =
        count.trim().parse().map_err(|_| "give a count, or a count and a model as in 4:H100")?;
    match model.as_deref().map(str::trim) {
        Some("") => Err("give a model after the colon, as in 4:H100"),
        _ => Ok(Amount { count, model }),
    }
}

#[derive(Flags)]
pub(crate) struct Amounts {
    /// GPUs for each host, as 4 or 4:H100; repeat it to mix models
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount, group = "what")]
    pub(crate) gpu: Vec<Amount>,
    /// Raw NVMe drives for each host
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount, group = "what")]
    pub(crate) nvme: Vec<Amount>,
    /// NICs for each host
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount, group = "what")]
    pub(crate) nic: Vec<Amount>,
    /// FPGAs for each host
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount, group = "what")]
    pub(crate) fpga: Vec<Amount>,
    /// Pooled memory for each host, as 512GiB or 512GiB,mode=dax
    ///
    /// It takes mode=ram|dax, interleave=2|4|8|16 and, for dax, owner=UID:GID. In a resize it
    /// replaces all but regions, a single entry keeps the keys that are not given, and 0 is none.
    #[arg(long, value_name = "SIZE[,KEY=VALUE]...", value_parser = memory::entry, group = "what")]
    pub(crate) memory: Vec<Value>,
    /// A region for each host to map, as kv-cache or kv-cache,read_only,owner=UID:GID
    #[arg(long, value_name = "NAME[,KEY=VALUE]...", value_parser = memory::region, group = "what")]
    pub(crate) region: Vec<Value>,
    /// A file system for each host, as /data,drives=2,gds=require or /ckpt,volume=NAME
    ///
    /// Scratch takes drives=N, size=10TB, throughput=20GB/s, model=MODEL, layout=raid0|separate and
    /// filesystem=xfs|ext4. A volume takes read_only, and so does source=NAME, which is remote
    /// storage. All take gds=require|prefer|off. Drives take owner=UID:GID, stage_in=SOURCE/FOLDER and
    /// checkpoints=SOURCE/FOLDER, whose own keys are written as stage_in.shard=true or
    /// checkpoints.keep=3. In a resize, a path that is mounted keeps the keys that are not given.
    #[arg(long, value_name = "PATH[,KEY=VALUE]...", value_parser = storage::entry, group = "what")]
    pub(crate) storage: Vec<Value>,
}

#[derive(Flags)]
#[command(group(ArgGroup::new("what").multiple(true)), group(ArgGroup::new("where").required(true)))]
pub(crate) struct Compose {
    pub(crate) name: CompositionName,
    /// A host; repeat it, or use commas, for several
    #[arg(long, value_delimiter = ',', group = "where")]
    pub(crate) host: Vec<HostName>,
    /// Let the director choose this many hosts
    #[arg(long, value_name = "N", group = "where", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) hosts: Option<u32>,
    /// Choose only hosts with this label
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "host", value_parser = pair)]
    pub(crate) host_label: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) amounts: Amounts,
    /// One particular device, by id, serial or UUID
    #[arg(long, value_name = "ID", value_delimiter = ',', group = "what")]
    pub(crate) device: Vec<String>,
    /// What each kind's devices must share [default: as close as possible]
    #[arg(long, value_name = "switch|chassis|any")]
    pub(crate) locality: Option<String>,
    /// Label the composition
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) label: Vec<(String, String)>,
    /// Decompose it so long after it is ready, as 8h, unless it is renewed
    #[arg(long, value_name = "PERIOD")]
    pub(crate) lease: Option<String>,
    #[command(flatten)]
    pub(crate) queueing: Queueing,
    #[command(flatten)]
    pub(crate) changing: Changing,
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a label as team=vision")?;
    Ok((key.to_owned(), value.to_owned()))
}

#[derive(Flags)]
pub(crate) struct Apply {
    /// The composition, or - for standard input
    #[arg(short, long)]
    pub(crate) file: PathBuf,
    /// Allow a resize that gives up drives or dax memory, which erases them
    #[arg(long)]
    pub(crate) allow_erase: bool,
    #[command(flatten)]
    pub(crate) queueing: Queueing,
    #[command(flatten)]
    pub(crate) changing: Changing,
}

#[derive(Flags)]
#[command(group(ArgGroup::new("what").multiple(true).required(true)))]
pub(crate) struct Resize {
    pub(crate) name: CompositionName,
    #[command(flatten)]
    pub(crate) amounts: Amounts,
    /// Give back this very device
    #[arg(long, value_name = "ID", value_delimiter = ',', group = "what", conflicts_with_all = ["gpu", "nvme", "nic", "fpga", "memory", "region", "storage", "unmount", "detach"])]
    pub(crate) remove: Vec<String>,
    /// Give up the mount at this path; a volume keeps its data, and scratch is erased
    #[arg(long, value_name = "PATH", group = "what")]
    pub(crate) unmount: Vec<MountPoint>,
    /// Stop mapping this region, which keeps its contents
    #[arg(long, value_name = "REGION", group = "what")]
    pub(crate) detach: Vec<RegionName>,
    /// Allow it to give up drives or dax memory, which erases them
    #[arg(long)]
    pub(crate) allow_erase: bool,
    #[command(flatten)]
    pub(crate) changing: Changing,
}

#[derive(Flags)]
pub(crate) struct Queueing {
    /// If it does not fit now, wait in the queue, for up to 24 hours
    #[arg(long)]
    pub(crate) queue: bool,
    /// The same, for up to so long
    #[arg(long, value_name = "PERIOD")]
    pub(crate) queue_for: Option<laneyard_api::Period>,
}

/// How long from now, or never.
#[derive(Clone)]
pub(crate) struct LeaseEnd(pub(crate) Option<laneyard_api::Period>);

pub(super) fn lease_end(text: &str) -> Result<LeaseEnd, laneyard_api::Invalid> {
    Some(text).filter(|it| *it != "forever").map(str::parse).transpose().map(LeaseEnd)
}
