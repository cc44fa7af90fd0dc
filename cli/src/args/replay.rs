//! The flags of `replay`.

use std::path::PathBuf;

use clap::{Args as Flags, ValueEnum};
use laneyard_api::limits::DEVICES_PER_HOST;
use laneyard_api::{Number, Period};

#[derive(Flags)]
pub(crate) struct Replay {
    /// An ITP trace, or what `sacct -X -P -o JobID,Submit,Elapsed,Timelimit,AllocTRES` prints; - for standard input
    pub(crate) trace: PathBuf,
    /// A rack file [default: the demo's rack]
    #[arg(long, value_name = "FILE")]
    pub(crate) rack: Option<PathBuf>,
    /// How many GPUs each fixed server has, and so the most that a job has on one host
    #[arg(long, value_name = "N", default_value = "8")]
    pub(crate) server_gpus: Number<1, DEVICES_PER_HOST>,
    /// How much longer a job holds pooled GPUs, for composing and decomposing
    #[arg(long, value_name = "PERIOD", default_value = "1m")]
    pub(crate) compose_time: Period,
    /// What becomes of a job that does not fit
    #[arg(long, value_enum, default_value = "wait")]
    pub(crate) when_full: WhenFull,
    /// Give each job a lease: its time limit, or its true length if the trace has no limits
    #[arg(long)]
    pub(crate) leases: bool,
    /// Leave out larger jobs
    #[arg(long, value_name = "N")]
    pub(crate) max_gpus: Option<Number<1, { u32::MAX }>>,
    /// What places the pool's jobs
    #[arg(long, value_enum, default_value = "planner")]
    pub(crate) policy: Policy,
    /// Draw the result in this SVG file
    #[arg(long, value_name = "FILE")]
    pub(crate) plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum WhenFull {
    Wait,
    Refuse,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Policy {
    /// Laneyard's own
    Planner,
    /// The first free GPUs
    FirstFit,
    /// The fullest switch that holds the job
    BestFit,
    /// Best fit, knowing when every job will end
    KnownEnds,
}
