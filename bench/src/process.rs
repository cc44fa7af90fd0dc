//! What the kernel says that a process has used.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use laneyard_lab::Process;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// Of all its threads, in the kernel too.
pub(crate) fn cpu(process: &Process) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(process.0.id().try_into()?))?.now()?.into())
}

fn megabytes(process: &Process, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("it has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

pub(crate) fn resident_megabytes(process: &Process) -> Result<f64> {
    megabytes(process, "VmRSS:")
}

/// Without the pages of programs and libraries, which are shared and can be dropped.
pub(crate) fn own_megabytes(process: &Process) -> Result<f64> {
    megabytes(process, "RssAnon:")
}

pub(crate) fn peak_megabytes(process: &Process) -> Result<f64> {
    megabytes(process, "VmHWM:")
}

pub(crate) fn open_files(process: &Process) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", process.0.id()))?.count())
}
