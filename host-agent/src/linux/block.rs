//! Keeping new users off a device without disturbing any that it has.
//!
//! Its nodes are moved into a folder that only root may enter, and its disks are opened
//! exclusively, which keeps out mounts, swap and md in every namespace. The folder is the only
//! record, so an agent that restarts can see what was done and undo it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use laneyard_api::agent::EntryId;
use laneyard_core::agent::host::{Access, Setback};
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::child::{Runner, unable};
use super::look::Device;
use super::sysfs::{Function, names};
use super::{Host, lock, md, nvidia};

/// Among the hidden nodes, says that nothing is left to do.
const WHOLE: &str = ".whole";

impl Host {
    fn hideout(&self, device: &Device) -> PathBuf {
        self.tools.scratch.join(format!("{}-{}", device.main.address, device.main.arrival()))
    }

    fn hidden(&self, device: &Device, node: &str) -> PathBuf {
        self.hideout(device).join(node.replace('/', "!"))
    }

    /// Where a node is, be it hidden or not.
    pub(super) fn node_path(&self, device: &Device, node: &str) -> PathBuf {
        Some(self.hidden(device, node))
            .filter(|it| it.exists())
            .unwrap_or_else(|| self.root.join("dev").join(node))
    }

    fn visible_nodes(&self, device: &Device) -> Vec<String> {
        let nodes =
            device.endpoints().flat_map(|part| part.nodes(&self.root)).map(|node| node.name);
        nodes.filter(|node| self.root.join("dev").join(node).exists()).collect()
    }

    fn disks(&self, device: &Device) -> Vec<String> {
        device.endpoints().filter_map(Function::nvme).flat_map(|nvme| nvme.disks).collect()
    }

    pub(super) fn access(&self, entry: &EntryId, device: &Device) -> Access {
        if device.endpoints().all(Function::is_gated) {
            return Access::Gated;
        }
        let hideout = self.hideout(device);
        if !hideout.exists() && !device.endpoints().any(Function::is_gated) {
            return Access::Open;
        }
        // Any CUDA program makes NVIDIA's node again, but gets nowhere with a drained GPU.
        let is_hidden = self
            .visible_nodes(device)
            .iter()
            .all(|node| node.starts_with("nvidia") && nvidia::is_drained(&hideout));
        let is_held = self.disks(device).is_empty() || lock(&self.held).contains_key(entry);
        if hideout.join(WHOLE).exists() && is_hidden && is_held {
            Access::Blocked
        } else {
            Access::Ajar
        }
    }

    pub(super) fn block(
        &self,
        entry: &EntryId,
        device: &Device,
        runner: &Runner,
    ) -> Result<(), Setback> {
        let hideout = self.hideout(device);
        self.forget_hideouts(device, Some(&hideout));
        fs::create_dir_all(&hideout).map_err(unable)?;
        if nvidia::drives(&device.main) {
            nvidia::drain(runner, &device.main, &hideout)?;
        }
        let mut held = lock(&self.held).remove(entry).unwrap_or_default();
        for disk in self.disks(device) {
            for array in md::holding(&self.root, &disk) {
                if md::may_be_stopped(&self.root, &array) {
                    self.stop_array(runner, &array)?;
                }
            }
            let key = self.hidden(device, &disk);
            if !held.contains_key(&key) {
                held.extend(self.hold(device, &disk)?.map(|file| (key, file)));
            }
        }
        lock(&self.held).insert(entry.clone(), held);
        for node in self.visible_nodes(device) {
            fs::rename(self.root.join("dev").join(&node), self.hidden(device, &node))
                .map_err(unable)?;
        }
        // Or a module that is loaded later would take them.
        self.run_gate(runner, "close", device.endpoints().filter(|part| part.driver().is_none()))?;
        fs::write(hideout.join(WHOLE), "").map_err(unable)
    }

    fn hold(&self, device: &Device, disk: &str) -> Result<Option<File>, Setback> {
        match File::options()
            .read(true)
            .custom_flags(OFlag::O_EXCL.bits())
            .open(self.node_path(device, disk))
        {
            Ok(file) => Ok(Some(file)),
            // A disk that the kernel has given up on cannot be opened, by its users either.
            Err(error) if error.raw_os_error() == Some(Errno::ENXIO as i32) => Ok(None),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Err(Setback::Failed(format!(
                "/dev/{disk} is held, as by a mount that was lazily unmounted"
            ))),
            Err(error) => {
                Err(Setback::Failed(format!("/dev/{disk} cannot be checked for users: {error}")))
            }
        }
    }

    pub(super) fn unblock(
        &self,
        entry: &EntryId,
        device: &Device,
        runner: &Runner,
    ) -> Result<(), Setback> {
        let (hideout, disks) = (self.hideout(device), lock(&self.held).remove(entry));
        drop(disks);
        if !hideout.exists() {
            return Ok(());
        }
        let _ = fs::remove_file(hideout.join(WHOLE));
        let restore = || -> io::Result<()> {
            for name in names(&hideout).iter().filter(|name| !name.starts_with('.')) {
                fs::rename(hideout.join(name), self.root.join("dev").join(name.replace('!', "/")))?;
            }
            Ok(())
        };
        restore().map_err(unable)?;
        if nvidia::drives(&device.main) {
            nvidia::undrain(runner, &device.main, &hideout)?;
        }
        fs::remove_dir_all(hideout).map_err(unable)
    }

    /// Once the driver has let go, its nodes name nothing.
    pub(super) fn discard_block(&self, entry: &EntryId, device: &Device) {
        if device.main.path.exists() && !device.main.is_gated() {
            return;
        }
        let disks = lock(&self.held).remove(entry);
        drop(disks);
        self.forget_hideouts(device, None);
    }

    /// Those of earlier devices at this address too, as after a surprise removal.
    fn forget_hideouts(&self, device: &Device, kept: Option<&PathBuf>) {
        let prefix = format!("{}-", device.main.address);
        let found = names(&self.tools.scratch).into_iter().filter(|name| name.starts_with(&prefix));
        for folder in found.map(|name| self.tools.scratch.join(name)).filter(|it| Some(it) != kept)
        {
            let _ = fs::remove_dir_all(folder);
        }
    }
}
