//! Who is using a device. The kernel will remove a mounted drive without complaint, so this is all
//! that stands between a release and someone's work.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::sysfs::{Function, names, text};

/// One look at the host's processes and mounts.
#[derive(Default)]
pub(super) struct Usage {
    /// A process that has it open, for each path under `/dev`.
    open: BTreeMap<String, String>,
    /// A mount point for each `MAJOR:MINOR`.
    mounts: BTreeMap<String, String>,
}

/// A drive's disks and their partitions.
fn block_devices(root: &Path, function: &Function) -> Vec<String> {
    let with_partitions = |disk: String| {
        let mut all = names(root.join("sys/class/block").join(&disk));
        all.retain(|name| name.starts_with(&disk));
        [disk].into_iter().chain(all)
    };
    function.nvme().into_iter().flat_map(|nvme| nvme.disks).flat_map(with_partitions).collect()
}

impl Usage {
    pub(super) fn read(root: &Path) -> Self {
        let (proc, mut usage) = (root.join("proc"), Self::default());
        let processes = names(&proc).into_iter().filter_map(|name| name.parse::<u32>().ok());
        for pid in processes.filter(|pid| *pid != std::process::id()) {
            let folder = proc.join(pid.to_string());
            // Only the link is read: following it could hang on a dead network mount.
            let links = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten();
            for target in links.filter_map(|link| fs::read_link(link.path()).ok()) {
                if let Some(node) = target.to_str().and_then(|path| path.strip_prefix("/dev/")) {
                    usage.open.entry(node.to_owned()).or_insert_with(|| {
                        format!("process {pid} ({})", text(folder.join("comm")).unwrap_or_default())
                    });
                }
            }
        }
        for line in text(proc.join("1/mountinfo")).unwrap_or_default().lines() {
            if let [_, _, number, _, mount_point, ..] = line.split(' ').collect::<Vec<_>>()[..] {
                usage.mounts.entry(number.to_owned()).or_insert(mount_point.replace("\\040", " "));
            }
        }
        usage
    }

    pub(super) fn user_of(&self, root: &Path, function: &Function) -> Option<String> {
        let blocks = block_devices(root, function);
        let stacked = blocks.iter().find_map(|name| {
            let folder = root.join("sys/class/block").join(name);
            let mount = text(folder.join("dev")).and_then(|number| self.mounts.get(&number));
            let holder = names(folder.join("holders")).into_iter().next();
            (mount.map(|at| format!("/dev/{name} is mounted at {at}")))
                .or_else(|| holder.map(|holder| format!("/dev/{name} is part of {holder}")))
        });
        let opened = || {
            let mut nodes = blocks.iter().cloned().chain(function.character_devices(root));
            nodes.find_map(|node| Some(format!("{} has /dev/{node} open", self.open.get(&node)?)))
        };
        let up = || function.interfaces().into_iter().find(|(_, is_up)| *is_up);
        stacked.or_else(opened).or_else(|| up().map(|(name, _)| format!("interface {name} is up")))
    }
}

/// Opens a drive's disks exclusively. That fails under swap or a mount in any namespace, and
/// while the files stay open it keeps new ones out.
pub(super) fn hold_disks(root: &Path, function: &Function) -> Result<Vec<File>, String> {
    let mut held = Vec::new();
    for disk in function.nvme().into_iter().flat_map(|nvme| nvme.disks) {
        let exclusive = nix::fcntl::OFlag::O_EXCL.bits();
        match OpenOptions::new()
            .read(true)
            .custom_flags(exclusive)
            .open(root.join("dev").join(&disk))
        {
            Ok(file) => held.push(file),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                return Err(format!("/dev/{disk} is held, as by swap or a mount in a container"));
            }
            // A disk that the kernel has given up on cannot be opened, by its users either.
            Err(error) if error.raw_os_error() == Some(nix::errno::Errno::ENXIO as i32) => {}
            Err(error) => return Err(format!("/dev/{disk} cannot be checked for users: {error}")),
        }
    }
    Ok(held)
}
