//! The commands under `sources`, and `size`.

use std::path::PathBuf;

use clap::{Args as Flags, Subcommand};
use laneyard_api::{LinkShape, Number, SizeRequest, SourceName, Throughput};

use super::pair;

#[derive(Subcommand)]
pub(crate) enum Sources {
    /// List them (the default)
    List,
    /// Show one, and the hosts that lack its client
    Show { name: SourceName },
    /// Define one, or replace its definition (admin only)
    Create(NewSource),
    /// Give one a new secret, even while it is in use (admin only)
    Rotate {
        name: SourceName,
        /// A file that holds the secret, or - for standard input
        #[arg(long, value_name = "FILE")]
        secret_file: PathBuf,
        /// The S3 access key that goes with it [default: the one that it has]
        #[arg(long, value_name = "ID")]
        access_key: Option<String>,
    },
    /// Forget one that no composition uses; its data is untouched (admin only)
    Delete { name: SourceName },
}

#[derive(Flags)]
pub(crate) struct NewSource {
    pub(crate) name: SourceName,
    /// nvmeof, nfs, lustre, weka, 3fs or s3
    pub(crate) kind: String,
    /// Where it is, as its own client writes it; --help has each kind's form
    ///
    /// nvmeof: IP[:PORT]/NQN. nfs: SERVER:/EXPORT. lustre: NID[:NID]:/NAME. weka:
    /// BACKEND[,BACKEND]/NAME. 3fs: IP:PORT[,IP:PORT]/CLUSTER. s3: https://HOST/BUCKET[/PREFIX].
    pub(crate) address: String,
    /// For nvmeof and nfs [default: tcp]
    #[arg(long, value_name = "rdma|tcp")]
    pub(crate) transport: Option<String>,
    /// An option of its kind, as nconnect=8 or pnfs; repeat it, or use commas, for several
    #[arg(long, value_name = "NAME[=VALUE]", value_delimiter = ',')]
    pub(crate) option: Vec<String>,
    /// Let no composition write to it
    #[arg(long)]
    pub(crate) read_only: bool,
    /// A file that holds its key or token, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub(crate) secret_file: Option<PathBuf>,
    /// Label the source
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub(crate) label: Vec<(String, String)>,
    /// Show what would be done, and do nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

#[derive(Flags)]
#[command(arg_required_else_help = true)]
pub(crate) struct Size {
    /// How many drives the layout has
    #[arg(long, value_name = "N")]
    drives: Option<Number<0, 100_000>>,
    /// Each drive's link [default: gen5x4]
    #[arg(long, value_name = "LINK")]
    drive_link: Option<LinkShape>,
    /// What each drive reads, such as 13GB/s [default: all that its link can carry]
    #[arg(long, value_name = "RATE")]
    drive_rate: Option<Throughput>,
    /// How many NICs bring remote storage
    #[arg(long, value_name = "N")]
    nics: Option<Number<0, 100_000>>,
    /// Each NIC's port [default: 400]
    #[arg(long, value_name = "N")]
    nic_gigabits: Option<Number<1, 12_800>>,
    /// How many links all the data crosses, between switches or to a host [default: none]
    #[arg(long, value_name = "N")]
    links: Option<Number<0, 100_000>>,
    /// The link of each GPU and NIC, and each of those [default: gen5x16]
    #[arg(long, value_name = "LINK")]
    link: Option<LinkShape>,
    /// What each GPU reads, such as 2GB/s
    #[arg(long, value_name = "RATE")]
    per_gpu: Option<Throughput>,
    /// What all the GPUs are to read together, such as 200GB/s
    #[arg(long, value_name = "RATE")]
    target: Option<Throughput>,
}

impl From<Size> for SizeRequest {
    fn from(flags: Size) -> Self {
        let Size {
            drives,
            drive_link,
            drive_rate,
            nics,
            nic_gigabits,
            links,
            link,
            per_gpu,
            target,
        } = flags;
        Self { drives, drive_link, drive_rate, nics, nic_gigabits, links, link, per_gpu, target }
    }
}
