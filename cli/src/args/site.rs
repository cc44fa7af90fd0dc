//! The arguments of commands that run or look after a director.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args as Flags, Subcommand};
use jiff::civil::Date;

use super::ConfigFile;

#[derive(Flags)]
pub(crate) struct Director {
    #[command(subcommand)]
    pub(crate) action: Option<Offline>,
    #[command(flatten)]
    pub(crate) file: ConfigFile,
    /// The address for users and agents [default: 127.0.0.1:7443]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<SocketAddr>,
    /// Where the database is kept
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Make and print another admin token, if the first has been lost
    #[arg(long)]
    pub(crate) new_admin_token: bool,
}

#[derive(Subcommand)]
pub(crate) enum Offline {
    /// Put a backup in the place of the database; stop every director first
    Restore {
        file: PathBuf,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Copy the site from SQLite into the configuration's `database`; stop the director first
    MoveToPostgres,
}

#[derive(Flags)]
pub(crate) struct Usage {
    /// The first day, in UTC [default: the first of the month]
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub(crate) from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub(crate) to: Option<Date>,
    /// Print the hours as CSV
    #[arg(long)]
    pub(crate) csv: bool,
}
