//! Linux's software RAID: what sysfs says of an array, and what `mdadm` is asked.

use std::path::{Path, PathBuf};

use laneyard_api::{Raid, Uuid};
use laneyard_core::agent::host::Setback;

use super::child::{Runner, UNSTOPPABLE};
use super::sysfs::{names, text};

/// mdadm counts down from here too, so the low numbers stay the host's own.
const HIGHEST: u32 = 127;

fn attribute(root: &Path, array: &str, name: &str) -> Option<String> {
    text(root.join("sys/class/block").join(array).join("md").join(name))
}

/// The arrays that have a disk open.
pub(super) fn holding(root: &Path, disk: &str) -> Vec<String> {
    let mut holders = names(root.join("sys/class/block").join(disk).join("holders"));
    holders.retain(|holder| holder.starts_with("md"));
    holders
}

pub(super) fn uuid(root: &Path, array: &str) -> Option<Uuid> {
    attribute(root, array, "uuid")?.parse().ok()
}

pub(super) fn level(root: &Path, array: &str) -> Option<String> {
    attribute(root, array, "level")
}

pub(super) fn missing_drives(root: &Path, array: &str) -> u32 {
    attribute(root, array, "degraded").and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn is_started(root: &Path, array: &str) -> bool {
    let state = attribute(root, array, "array_state");
    state.is_some_and(|state| !["clear", "inactive", "broken"].contains(&state.as_str()))
}

/// Its UUID, if it can serve what is on these disks. Only a stripe needs them all.
pub(super) fn running(root: &Path, array: &str, disks: &[String]) -> Option<Uuid> {
    let has_all = disks.iter().all(|disk| holding(root, disk).iter().any(|it| it == array));
    let is_whole = has_all || level(root, array)? != "raid0";
    uuid(root, array).filter(|_| is_whole && is_started(root, array))
}

/// udev starts any array that it finds, also on drives that have come only to be erased. One that
/// never started, or that Laneyard made, is in nobody's way once nothing is built on it.
pub(super) fn may_be_stopped(root: &Path, array: &str) -> bool {
    attribute(root, array, "array_state").is_some_and(|state| state == "inactive")
        || uuid(root, array).is_some_and(Uuid::is_ours)
}

fn run(
    runner: &Runner,
    arguments: Vec<String>,
    nodes: impl Iterator<Item = PathBuf>,
) -> Result<(), Setback> {
    runner.run(runner.command("mdadm").args(arguments).args(nodes), UNSTOPPABLE).map(drop)
}

/// If two mounts choose the same one, mdadm refuses the second, which then chooses again.
fn unused_node(root: &Path) -> PathBuf {
    let numbers = (0..=HIGHEST).rev().chain(HIGHEST + 1..);
    let mut names = numbers.map(|number| format!("md{number}"));
    let is_unused =
        |name: &String| attribute(root, name, "array_state").is_none_or(|it| it == "clear");
    root.join("dev").join(names.find(is_unused).unwrap_or_default())
}

pub(super) fn create(
    runner: &Runner,
    root: &Path,
    uuid: Uuid,
    raid: Raid,
    disks: Vec<PathBuf>,
) -> Result<(), Setback> {
    let mut arguments = vec![
        "--create".to_owned(),
        "--run".to_owned(),
        "--metadata=1.2".to_owned(),
        // It moves between hosts, and must belong to none.
        "--homehost=laneyard".to_owned(),
        format!("--name={}", &uuid.to_string()[24..]),
        format!("--uuid={uuid}"),
        format!("--level={raid}"),
        format!("--raid-devices={}", disks.len()),
    ];
    if raid != Raid::Raid0 {
        // Copying drives that hold nothing would take hours. The bitmap spares that after a crash.
        arguments.extend(["--assume-clean", "--bitmap=internal"].map(str::to_owned));
    }
    run(runner, arguments, [unused_node(root)].into_iter().chain(disks))
}

/// With `--run`, a mirror starts without the drive that it has lost.
pub(super) fn assemble(runner: &Runner, root: &Path, disks: Vec<PathBuf>) -> Result<(), Setback> {
    let arguments = ["--assemble", "--run"].map(str::to_owned).into();
    run(runner, arguments, [unused_node(root)].into_iter().chain(disks))
}

pub(super) fn stop(runner: &Runner, root: &Path, array: &str) -> Result<(), Setback> {
    run(runner, vec!["--stop".to_owned()], [root.join("dev").join(array)].into_iter())
}
