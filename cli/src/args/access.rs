//! The arguments of `tenants` and `tokens`.

use clap::{Args as Flags, Subcommand};
use laneyard_api::{Period, TenantName, TokenName};

use super::compose::{Amount, amount};

#[derive(Subcommand)]
pub(crate) enum Tenants {
    /// List them (the default)
    List,
    /// Show one, with how much of its quota it holds
    Show { name: TenantName },
    /// Create one
    Create {
        name: TenantName,
        #[command(flatten)]
        limits: Limits,
    },
    /// Change what one may have; each flag replaces its own kind of limit
    Set {
        name: TenantName,
        #[command(flatten)]
        limits: Limits,
        /// Lift these limits
        #[arg(long, value_delimiter = ',', value_name = "WHAT", value_parser = [
            "gpu", "nvme", "nic", "fpga", "memory", "hosts", "devices", "max-lease", "grace",
        ])]
        unset: Vec<String>,
    },
}

#[derive(Flags)]
pub(crate) struct Limits {
    /// The most GPUs that it may hold, as 8 or 4:H100; all that are given hold at once
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount)]
    pub(crate) gpu: Vec<Amount>,
    /// The most drives, those of its volumes included
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount)]
    pub(crate) nvme: Vec<Amount>,
    /// The most NICs
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount)]
    pub(crate) nic: Vec<Amount>,
    /// The most FPGAs
    #[arg(long, value_name = "N[:MODEL]", value_parser = amount)]
    pub(crate) fpga: Vec<Amount>,
    /// The most pooled memory, its regions included
    #[arg(long, value_name = "SIZE")]
    pub(crate) memory: Option<String>,
    /// Its own hosts: it uses no others, and no other tenant uses these
    #[arg(long, value_delimiter = ',', alias = "host", value_name = "HOST")]
    pub(crate) hosts: Vec<String>,
    /// Devices to set aside for it
    #[arg(long, value_delimiter = ',', alias = "device", value_name = "ID")]
    pub(crate) devices: Vec<String>,
    /// How far ahead its leases may end; what asks for no lease gets this one
    #[arg(long, value_name = "PERIOD")]
    pub(crate) max_lease: Option<Period>,
    /// How long scratch is kept once a lease has ended [default: 24h]
    #[arg(long, value_name = "PERIOD")]
    pub(crate) grace: Option<Period>,
}

#[derive(Subcommand)]
pub(crate) enum Tokens {
    /// List them (the default)
    List,
    /// Create one and print its secret, which is not kept
    Create {
        name: TokenName,
        /// A viewer reads and a user composes, in one tenant; an operator looks after the hardware,
        /// and an admin after tenants, tokens and agents [default: user]
        #[arg(long, value_name = "viewer|user|operator|admin")]
        role: Option<String>,
        /// Any of force, erase and audit, or none [default: force and erase for an admin]
        #[arg(long, value_delimiter = ',', alias = "right", value_name = "RIGHT")]
        rights: Option<Vec<String>>,
        /// Make it expire, as after 90d
        #[arg(long, value_name = "PERIOD")]
        valid_for: Option<Period>,
    },
    /// Make one stop working
    Revoke { name: TokenName },
}
