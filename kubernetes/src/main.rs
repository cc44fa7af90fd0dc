//! Laneyard's driver for Dynamic Resource Allocation. Kubernetes' scheduler picks the devices, and
//! the director composes them. This is an ordinary client of both, and stores nothing itself.

mod controller;
mod grpc;
mod node;
mod order;
mod settings;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::settings::Settings;

const DRIVER: &str = "laneyard";

/// Lets pods claim the devices that Laneyard pools.
#[derive(Parser)]
#[command(name = "laneyard-dra", version)]
struct Args {
    #[command(subcommand)]
    part: Part,
    /// The settings
    #[arg(long, global = true, value_name = "FILE", default_value = "/etc/laneyard/dra.yaml")]
    config: PathBuf,
}

#[derive(Subcommand)]
enum Part {
    /// Offer the pool to the scheduler, and compose what it chooses
    Controller,
    /// Hand composed devices to this node's kubelet
    Node(node::Flags),
}

/// The two sides that the driver stands between.
struct Sides {
    settings: Settings,
    director: laneyard_client::Client,
    cluster: kube::Client,
}

async fn run(Args { part, config }: Args) -> Result<()> {
    let settings = Settings::read(&config).with_context(|| config.display().to_string())?;
    let director = settings.client()?;
    let cluster = kube::Client::try_default().await.context(
        "cannot find the cluster, from within a pod or by the file that KUBECONFIG names",
    )?;
    let sides = Sides { settings, director, cluster };
    let work = async {
        match part {
            Part::Controller => controller::run(sides).await,
            Part::Node(flags) => node::run(sides, flags).await,
        }
    };
    // Any moment is a safe one to stop at.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = work => result,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let filter = EnvFilter::try_from_env("LANEYARD_LOG").unwrap_or_else(|_| "info".into());
    (tracing_subscriber::fmt().with_env_filter(filter).with_target(false))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", explain(&error));
            ExitCode::FAILURE
        }
    }
}

/// What was being done, and the innermost cause. Those between only repeat it.
fn explain(error: &anyhow::Error) -> String {
    match error.chain().skip(1).last() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
