//! Laneyard's benchmarks. `scripts/bench` installs their baselines and runs them, and
//! `docs/performance.md` gives their methods. Not shipped.

mod bed;
mod figure;
mod hosts;
mod line;
mod placement;
mod process;
mod read;
mod scale;
mod soak;
mod speed;
mod staging;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

/// As in the real binary, since the agents and the bare server run here.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Latency,
    HotPlug,
    Throughput,
    Read,
    Scale,
    Idle,
    Placement,
    StageIn,
    Soak,
}

#[derive(Parser)]
struct Args {
    /// Fail if a target is missed
    #[arg(long)]
    check: bool,
    /// Be the baseline of `read`: serve this file
    #[arg(long, hide = true)]
    bare: Option<PathBuf>,
    /// How long the soak lasts
    #[arg(long, default_value = "20")]
    minutes: u64,
    names: Vec<Name>,
}

fn site() -> Result<laneyard_lab::Site> {
    Ok(laneyard_lab::Site::new(std::env::current_exe()?.with_file_name("laneyard")))
}

/// This thread may block: agents and load run on the runtime's own.
#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(file) = args.bare {
        return read::serve_bare(&file).await;
    }
    let mut missed = 0;
    for name in args.names {
        println!(
            "{}",
            name.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
        );
        let figures = match name {
            Name::Latency => speed::latency().await,
            Name::HotPlug => hosts::hot_plug().await,
            Name::Throughput => speed::throughput().await,
            Name::Read => read::read().await,
            Name::Scale => scale::scale().await,
            Name::Idle => hosts::idle(),
            Name::Placement => placement::placement(),
            Name::StageIn => staging::stage_in(),
            Name::Soak => soak::soak(args.minutes).await,
        };
        for figure in figures? {
            println!("  {figure}");
            missed += usize::from(figure.is_missed());
        }
    }
    ensure!(!args.check || missed == 0, "targets missed: {missed}");
    Ok(())
}
