//! Laneyard against programs that others wrote. `scripts/lab` installs them and runs these.

mod api;
mod captures;
mod kernel;
mod slurm;

use std::path::PathBuf;

/// Cargo tells a test only of its own package's binaries, so this one is found beside it.
fn binary() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("laneyard")
}
