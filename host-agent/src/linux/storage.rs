//! What the kernel itself uses a drive for. It will remove a mounted drive without complaint.

use std::path::Path;

use super::md;
use super::processes::{Mount, Processes, unescape};
use super::sysfs::{names, text};

/// Where a host cannot do without a file system.
const SYSTEM: [&str; 7] = ["/", "/boot", "/boot/efi", "/efi", "/usr", "/var", "/etc"];

fn folder(root: &Path, block: &str) -> std::path::PathBuf {
    root.join("sys/class/block").join(block)
}

pub(super) fn with_partitions(root: &Path, disk: &str) -> Vec<String> {
    let partitions = names(folder(root, disk)).into_iter().filter(|name| name.starts_with(disk));
    [disk.to_owned()].into_iter().chain(partitions).collect()
}

fn mounts<'a>(
    root: &Path,
    processes: &'a Processes,
    block: &str,
) -> impl Iterator<Item = &'a Mount> + use<'a> {
    let (number, node) = (text(folder(root, block).join("dev")), format!("/dev/{block}"));
    processes
        .mounts
        .iter()
        .filter(move |it| Some(&it.number) == number.as_ref() || it.source == node)
}

/// Each use of one disk or partition.
pub(super) fn uses(root: &Path, processes: &Processes, block: &str) -> Vec<String> {
    let node = format!("/dev/{block}");
    let mut uses: Vec<_> =
        mounts(root, processes, block).map(|mount| mount.describe(&node)).collect();
    let swaps = text(root.join("proc/swaps")).unwrap_or_default();
    if swaps
        .lines()
        .any(|line| line.split_whitespace().next().map(unescape).as_ref() == Some(&node))
    {
        uses.push(format!("{node} is swap"));
    }
    for holder in names(folder(root, block).join("holders")) {
        if md::may_be_stopped(root, &holder) {
            uses.extend(self::uses(root, processes, &holder));
            continue;
        }
        let name = text(folder(root, &holder).join("dm/name")).map(|name| format!(" ({name})"));
        uses.push(format!("{node} is part of {holder}{}", name.unwrap_or_default()));
    }
    // Neither of these opens it exclusively, or shows as a holder.
    let is_it = |path| text(path).as_ref() == Some(&node);
    let loops =
        names(root.join("sys/class/block")).into_iter().filter(|name| name.starts_with("loop"));
    uses.extend(
        loops
            .filter(|it| is_it(folder(root, it).join("loop/backing_file")))
            .map(|it| format!("{node} backs /dev/{it}")),
    );
    let targets = root.join("sys/kernel/config/nvmet/subsystems");
    for target in names(&targets) {
        let namespaces = targets.join(&target).join("namespaces");
        if names(&namespaces).iter().any(|it| is_it(namespaces.join(it).join("device_path"))) {
            uses.push(format!("{node} is exported as {target}"));
        }
    }
    uses
}

/// The part of the running system that is on a disk or partition, or on anything built from it.
pub(super) fn system_on(root: &Path, processes: &Processes, block: &str) -> Option<String> {
    let is_system = |it: &&Mount| it.seen_by.is_none() && SYSTEM.contains(&it.point.as_str());
    let direct = mounts(root, processes, block)
        .find(is_system)
        .map(|it| format!("it holds the host's {}", it.point));
    direct.or_else(|| {
        let holders = names(folder(root, block).join("holders"));
        holders
            .iter()
            .flat_map(|it| with_partitions(root, it))
            .find_map(|it| system_on(root, processes, &it))
    })
}
