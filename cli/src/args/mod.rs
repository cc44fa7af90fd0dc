//! The command line. Doc comments here are its help text.
//!
//! What goes into a spec is passed on as text, because only the director validates one.

mod access;
mod compose;
mod doctor;
mod inventory;
mod memory;
mod replay;
mod site;
mod slurm;
mod sources;
mod storage;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args as Flags, Parser, Subcommand, ValueEnum};
use laneyard_api::{CompositionName, HostName, Period, TenantName};

pub(crate) use self::access::{Limits, Tenants, Tokens};
pub(crate) use self::compose::{Amount, Amounts, Apply, Compose, LeaseEnd, Queueing, Resize};
use self::compose::{keyed, pair};
pub(crate) use self::doctor::Doctor;
pub(crate) use self::inventory::{DeviceFilter, Devices, Enrol, Fabrics, Hosts, Maintenance};
pub(crate) use self::memory::Regions;
pub(crate) use self::replay::{Policy, Replay, WhenFull};
pub(crate) use self::site::{Director, Offline, Usage};
pub(crate) use self::slurm::{Slurm, SlurmAction, SlurmPart};
pub(crate) use self::sources::{NewSource, Size, Sources};
pub(crate) use self::storage::{NewVolume, Volumes};

/// Composes pooled GPUs, drives, NICs and memory onto bare-metal hosts.
#[derive(Parser)]
#[command(name = "laneyard", version, after_help = "To try it without hardware: laneyard demo")]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) connection: Connection,
    /// `json` prints the API's own objects
    #[arg(
        short,
        long,
        global = true,
        value_enum,
        ignore_case = true,
        default_value = "table",
        hide_possible_values = true,
        help_heading = "Global options",
        value_name = "table|json"
    )]
    pub(crate) output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
}

#[derive(Default, Flags)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Connection {
    /// The director, or several with commas; by default the saved login, then a running demo
    #[arg(long, global = true, env = "LANEYARD_URL")]
    pub(crate) url: Option<String>,
    /// The bearer token
    #[arg(long, global = true, env = "LANEYARD_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// The director's authority: a `sha256:` fingerprint or a PEM file
    #[arg(long, global = true, env = "LANEYARD_CA")]
    pub(crate) ca: Option<String>,
    /// The tenant to act in; by default the token's
    #[arg(long, global = true)]
    pub(crate) tenant: Option<TenantName>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a simulated rack under the real director and agents
    Demo(Demo),
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Say whether this machine, or a capture of one, is ready for GPUDirect
    Doctor(Doctor),
    /// The child process of a measurement
    #[command(hide = true)]
    Probe { scratch: PathBuf, bytes: u64, gpu: Option<laneyard_api::Address> },
    /// The child process that clears memory
    #[command(hide = true)]
    Zero { file: PathBuf, bytes: usize },
    /// The child process that copies between S3 and a mount
    #[command(hide = true)]
    Transfer,
    /// Estimate how many GPUs a storage layout can feed, or what a target rate needs
    Size(Size),
    /// Run a job trace on a rack as a pool, and on the same GPUs fixed in servers
    Replay(Replay),
    /// Check a token and save it for later commands
    Login {
        /// The director, as https://HOST:PORT
        #[arg(value_name = "URL")]
        director: Option<String>,
    },
    /// Forget the saved login
    Logout,
    /// Run the director
    Director(Director),
    /// Run the agent that drives one fabric's switches
    FabricAgent {
        #[command(subcommand)]
        action: Option<FabricAgent>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Run the agent that readies devices on this host
    HostAgent(ConfigFile),
    /// Keep drivers off this host's pooled devices until they are claimed
    Gate {
        #[command(subcommand)]
        action: Option<Gate>,
        /// Where the host's files are
        #[arg(long, global = true, value_name = "DIR", default_value = "/")]
        root: PathBuf,
    },
    /// Let Slurm's jobs compose what they need; with no command, this is its hooks
    Slurm(Slurm),
    /// Print a completion script for a shell
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

#[derive(Subcommand)]
pub(crate) enum ClientCommand {
    /// Show what is free, what is in use, and what needs a person
    Status,
    /// Give hosts devices, memory and file systems, and wait until they are ready
    Compose(Compose),
    /// Create or resize a composition from a YAML or JSON file
    Apply(Apply),
    /// Change a composition's devices, memory or mounts
    Resize(Resize),
    /// Move devices, with their data, into another composition of the tenant
    Move {
        /// Ids, serials or UUIDs
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// The composition that gets them
        #[arg(long, value_name = "NAME")]
        to: CompositionName,
        #[command(flatten)]
        changing: Changing,
    },
    /// Take a composition's devices back and erase its drives and memory, or cancel one in flight
    Decompose {
        name: CompositionName,
        /// Release only this host
        #[arg(long)]
        host: Option<HostName>,
        /// Take even what is in use, or on a silent host; that can crash the host, and needs the right `force`
        #[arg(long)]
        force: bool,
        /// Do not ask before forcing
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        changing: Changing,
    },
    /// Have a composition's lease end so long from now
    Renew {
        name: CompositionName,
        /// Such as 4h, or `forever` for no lease
        #[arg(value_parser = compose::lease_end)]
        period: LeaseEnd,
    },
    /// Follow a change to a composition until it is done or has failed
    Wait {
        name: CompositionName,
        /// Give up waiting after this long, such as 5m
        #[arg(long)]
        timeout: Option<Period>,
    },
    /// Print what a job needs to use a composition, for `eval`
    Env {
        name: CompositionName,
        /// Which of its hosts [default: the only one, or this machine]
        #[arg(long)]
        host: Option<HostName>,
    },
    /// Measure a composition's mounts, and prove that its GPUs read them directly
    Verify {
        name: CompositionName,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List, show, create, import, move or delete volumes
    Volumes {
        #[command(subcommand)]
        action: Option<Volumes>,
    },
    /// List, show, define or delete sources, which are remote storage and object stores
    Sources {
        #[command(subcommand)]
        action: Option<Sources>,
    },
    /// List, show, create or delete regions, which are memory that several hosts share
    Regions {
        #[command(subcommand)]
        action: Option<Regions>,
    },
    /// List or show compositions
    Compositions {
        #[command(subcommand)]
        action: Option<Compositions>,
        #[command(flatten)]
        filter: CompositionFilter,
    },
    /// List, show, erase, adopt or withhold devices
    Devices {
        #[command(subcommand)]
        action: Option<Devices>,
        #[command(flatten)]
        filter: DeviceFilter,
    },
    /// List, show, check, enrol or reclaim hosts
    Hosts {
        #[command(subcommand)]
        action: Option<Hosts>,
        /// Only those with this label
        #[arg(long, global = true, value_name = "KEY=VALUE")]
        label: Vec<String>,
    },
    /// List, show, enrol or adopt fabrics
    Fabrics {
        #[command(subcommand)]
        action: Option<Fabrics>,
    },
    /// List, show or create tenants, or set their quotas
    Tenants {
        #[command(subcommand)]
        action: Option<Tenants>,
    },
    /// List, create or revoke a tenant's tokens
    Tokens {
        #[command(subcommand)]
        action: Option<Tokens>,
    },
    /// Show who did what
    #[command(alias = "events")]
    History(History),
    /// Show device-hours by tenant, and the devices that are held but idle
    Usage(Usage),
    /// List the requests that wait for room, in order
    Queue,
    /// Show the token in use, with its role and rights
    Whoami,
    /// List the directors, and say which leads
    Directors,
    /// Save the director's database and authority, while it runs
    Backup { file: PathBuf },
    /// Gather the site's state and this machine's logs, without secrets, for a bug report
    Support {
        #[arg(default_value = "laneyard-support.tar.gz")]
        file: PathBuf,
    },
    /// Run the checker over the director's records
    Check,
}

#[derive(Subcommand)]
pub(crate) enum Gate {
    /// Show this host's hot-plug ports, and which the gate holds (the default)
    Show,
    /// Write the gate's boot step for exactly these ports
    Install {
        /// The slot numbers of the ports that the fabric fills, or of the port above them
        #[arg(long, required = true, value_delimiter = ',', value_name = "N")]
        slot: Vec<u16>,
    },
    /// Remove the gate's boot step
    Uninstall,
}

#[derive(Subcommand)]
pub(crate) enum Rehearse {
    /// Make something go wrong in a running demo; with no fault, list them
    Fault {
        fault: Option<String>,
        /// Devices, hosts or a fabric, as the fault needs
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
        /// End a fault that lasts
        #[arg(long, requires = "fault")]
        clear: bool,
    },
}

#[derive(Flags)]
pub(crate) struct Demo {
    #[command(subcommand)]
    pub(crate) action: Option<Rehearse>,
    /// A loopback address [default: 127.0.0.1:7480, or any port if that is taken]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<SocketAddr>,
    /// Keep all state here, so that it survives a restart
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Simulate this rack, not the default one
    #[arg(long, value_name = "FILE")]
    pub(crate) rack: Option<PathBuf>,
    /// Run this many copies of the rack
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) racks: u32,
    /// Make the hardware take no time
    #[arg(long)]
    pub(crate) instant: bool,
}

#[derive(Flags)]
pub(crate) struct ConfigFile {
    /// The configuration [default: the YAML file in /etc/laneyard named after this command]
    #[arg(long, value_name = "FILE", global = true)]
    pub(crate) config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum FabricAgent {
    /// Read the fabric once, change nothing, and draft a configuration for it
    ///
    /// The configuration needs only the driver's section, and no director. If it has cabling and
    /// BMCs, they are checked too.
    Probe(Probe),
}

#[derive(Flags)]
pub(crate) struct Probe {
    /// Save the draft, and do not print it
    #[arg(long, value_name = "FILE")]
    pub(crate) draft: Option<PathBuf>,
    /// Save the exchange, without passwords or keys, to send with a bug report
    #[arg(long, value_name = "FILE")]
    pub(crate) record: Option<PathBuf>,
    /// Read such a recording in place of the fabric
    #[arg(long, value_name = "FILE", conflicts_with = "record")]
    pub(crate) replay: Option<PathBuf>,
}

#[derive(Flags)]
pub(crate) struct How {
    /// Show what would be done, and do nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) waiting: Waiting,
}

/// How to carry out a change to a composition.
#[derive(Flags)]
pub(crate) struct Changing {
    /// Allow a host that cannot hot-plug to be shut down and started through its BMC, which ends
    /// every job on it
    #[arg(long)]
    pub(crate) allow_restart: bool,
    #[command(flatten)]
    pub(crate) how: How,
}

#[derive(Flags)]
pub(crate) struct Waiting {
    /// Return once the request is stored
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Give up waiting after this long, such as 5m; the work goes on
    #[arg(long, conflicts_with = "no_wait")]
    pub(crate) timeout: Option<Period>,
}

#[derive(Subcommand)]
pub(crate) enum Compositions {
    /// List them (the default)
    List,
    /// Show one, with its claims, mounts and paths
    Show { name: CompositionName },
}

#[derive(Flags)]
pub(crate) struct CompositionFilter {
    /// Only those in this state, such as degraded
    #[arg(long, global = true)]
    pub(crate) state: Option<String>,
    /// Only those on this host
    #[arg(long, global = true)]
    pub(crate) host: Option<HostName>,
    /// Only those with this label
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub(crate) label: Vec<String>,
}

#[derive(Flags)]
pub(crate) struct History {
    /// Only about this composition
    #[arg(long, value_name = "NAME")]
    pub(crate) composition: Option<CompositionName>,
    /// Only about this device
    #[arg(long, value_name = "ID")]
    pub(crate) device: Option<String>,
    /// Only about this host
    #[arg(long)]
    pub(crate) host: Option<HostName>,
    /// Only those with all these words in their text
    #[arg(long, value_name = "WORDS", conflicts_with = "follow")]
    pub(crate) search: Option<String>,
    /// How many of the latest events, up to 1000
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) limit: u32,
    /// Only those of the last so long, such as 7d, or from a day in UTC, such as 2026-12-01
    #[arg(long, value_name = "PERIOD|DATE", conflicts_with = "follow", value_parser = crate::history::moment)]
    pub(crate) since: Option<jiff::Timestamp>,
    /// Print all that match, newest first, for another program
    #[arg(long, value_name = "FORMAT", value_parser = ["csv", "jsonl"], conflicts_with_all = ["follow", "limit"])]
    pub(crate) export: Option<String>,
    /// Go on printing events as they happen
    #[arg(short, long)]
    pub(crate) follow: bool,
}

#[test]
fn the_command_line_is_well_formed() {
    <Args as clap::CommandFactory>::command().debug_assert();
}
