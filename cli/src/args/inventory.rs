//! The commands under `devices`, `hosts` and `fabrics`.

use clap::{ArgGroup, Args as Flags, Subcommand};
use laneyard_api::{ChassisName, CompositionName, FabricName, HostName, Period};

use super::{How, Waiting};

#[derive(Flags)]
pub(crate) struct Maintenance {
    /// Why, for others to see
    #[arg(long, value_name = "TEXT")]
    pub(crate) reason: Option<String>,
    /// End the maintenance
    #[arg(long, conflicts_with = "reason")]
    pub(crate) end: bool,
}

#[derive(Subcommand)]
pub(crate) enum Devices {
    /// List them (the default)
    List,
    /// Show one, by id, serial or UUID
    Show { id: String },
    /// Show what its switch, its host and its claim each say of one
    Views { id: String },
    /// Erase drives or memory, or reset GPUs, that no composition has; that ends a quarantine
    Erase {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        how: How,
    },
    /// Put devices that someone else has bound into a composition, as they are
    Adopt {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// The composition that gets them, which is created if need be
        #[arg(long, value_name = "NAME")]
        to: CompositionName,
        #[command(flatten)]
        how: How,
    },
    /// Withhold a suspect device from the pool
    Quarantine {
        id: String,
        /// Why, for others to see
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End a device's quarantine
    Admit {
        id: String,
        /// Skip its cleaning, so that whatever it holds goes to its next user
        #[arg(long)]
        as_is: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Lend a device no more until its maintenance ends
    Maintain {
        id: String,
        #[command(flatten)]
        how: Maintenance,
    },
}

#[derive(Flags, Default, PartialEq)]
#[command(next_help_heading = "Filters, for listing")]
pub(crate) struct DeviceFilter {
    /// Only this kind: gpu, nvme, nic, fpga or other
    #[arg(long, global = true)]
    pub(crate) kind: Option<String>,
    /// Only those in this state, such as free
    #[arg(long, global = true)]
    pub(crate) state: Option<String>,
    /// Only this model, such as H100
    #[arg(long, global = true)]
    pub(crate) model: Option<String>,
    /// Only those on this host
    #[arg(long, global = true)]
    pub(crate) host: Option<HostName>,
    /// Only those on this fabric
    #[arg(long, global = true)]
    pub(crate) fabric: Option<FabricName>,
    /// Only those with all these words in their names, serial, owner or state
    #[arg(long, global = true, value_name = "WORDS")]
    pub(crate) search: Option<String>,
}

#[derive(Flags)]
pub(crate) struct Enrol {
    pub(crate) name: String,
    /// How long the token may wait to be used [default: 24h]
    #[arg(long, value_name = "PERIOD")]
    pub(crate) valid_for: Option<Period>,
}

#[derive(Subcommand)]
pub(crate) enum Hosts {
    /// List them (the default)
    List,
    /// Show one, with its adapters and hot-plug ports
    Show { name: HostName },
    /// Say what a host has room for, and what is wrong with it
    Check { name: HostName },
    /// Print a host agent's configuration, with a one-time token
    #[command(alias = "enroll")]
    Enrol(Enrol),
    /// Make its agent's certificate stop working
    Revoke { name: String },
    /// Say what a host is for
    #[command(group(ArgGroup::new("settings").multiple(true).required(true)))]
    Set {
        name: HostName,
        /// It cleans every released device, and takes no compositions; undo with =false
        #[arg(long, group = "settings", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
        cleaning: Option<bool>,
        /// It runs no agent, and changes only while it is off; undo with =false
        #[arg(long, group = "settings", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
        agentless: Option<bool>,
    },
    /// Give a host no more devices until its maintenance ends
    Maintain {
        name: HostName,
        #[command(flatten)]
        how: Maintenance,
    },
    /// Say that you have switched a host off, and wait until it may be started
    Off {
        name: HostName,
        #[command(flatten)]
        how: Waiting,
    },
    /// Take back `off` before the switch has finished
    On { name: HostName },
    /// Take every device from a dead host, and erase its drives and memory
    Reclaim {
        name: HostName,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        how: How,
    },
}

#[derive(Subcommand)]
pub(crate) enum Fabrics {
    /// List them (the default)
    List,
    /// Show one, with its switches, cabling and slots
    Show { name: FabricName },
    /// Print the start of a fabric agent's configuration, with a one-time token
    #[command(alias = "enroll")]
    Enrol(Enrol),
    /// Make its agent's certificate stop working
    Revoke { name: String },
    /// Let Laneyard lend a new fabric's unbound devices, or go on with a frozen one
    Adopt {
        name: FabricName,
        /// Show what would join the pool, and do nothing
        #[arg(long)]
        dry_run: bool,
        /// Erase every unbound drive, and all unlent memory, that may hold someone's data
        #[arg(long)]
        erase_drives: bool,
        /// Do not ask before erasing
        #[arg(short, long)]
        yes: bool,
    },
    /// Lend none of a chassis's devices until its maintenance ends
    Maintain {
        name: FabricName,
        #[arg(long, value_name = "NAME")]
        chassis: ChassisName,
        #[command(flatten)]
        how: Maintenance,
    },
}
