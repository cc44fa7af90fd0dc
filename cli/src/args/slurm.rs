//! The arguments of `laneyard slurm`.

use std::path::PathBuf;

use clap::{Args as Flags, Subcommand, ValueEnum};

#[derive(Flags)]
pub(crate) struct Slurm {
    #[command(subcommand)]
    pub(crate) action: Option<SlurmAction>,
    /// The settings [default: /etc/laneyard/slurm.yaml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where a node keeps its jobs' variables
    #[arg(long, global = true, value_name = "DIR", default_value = "/run/laneyard-slurm")]
    pub(crate) run_dir: PathBuf,
}

#[derive(Clone, Copy, Subcommand)]
pub(crate) enum SlurmAction {
    /// Print what Slurm needs to be told, from the inventory
    Config {
        /// Only this part, with no title
        #[arg(value_enum)]
        part: Option<SlurmPart>,
    },
    /// Release what ended jobs have left, and withhold from Slurm what cannot be lent
    Reconcile {
        /// Stop after one round
        #[arg(long)]
        once: bool,
        /// Show what one round would do, and do nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum SlurmPart {
    #[value(name = "slurm.conf")]
    SlurmConf,
    #[value(name = "gres.conf")]
    GresConf,
    #[value(name = "job_submit.lua")]
    Plugin,
    #[value(name = "slurm-hook")]
    Hook,
}
