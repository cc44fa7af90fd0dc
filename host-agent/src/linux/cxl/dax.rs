//! A range's dax devices: which driver has them, who uses their files, and who may.
//!
//! As with other devices, new users are kept out by moving the file to a folder that only root may
//! enter, which is also the only record of that.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use laneyard_api::agent::{MemoryItem, Sharing};
use laneyard_core::agent::host::Setback;

use super::bus::{Object, has_driver};
use crate::linux::Host;
use crate::linux::child::{Runner, unable};
use crate::linux::processes::{Identity, Processes, mappers};

pub(super) const KMEM: &str = "kmem";
pub(super) const DEVICE_DAX: &str = "device_dax";

/// Whether programs can map it. famfs brings a driver of its own, so any but `kmem` counts.
pub(super) fn has_file(dax: &Object) -> bool {
    dax.driver().is_some_and(|driver| driver != KMEM)
}

fn unless_absent(result: io::Result<()>) -> Result<(), Setback> {
    result.or_else(|why| if why.kind() == ErrorKind::NotFound { Ok(()) } else { Err(unable(why)) })
}

impl Host {
    fn dax_hideout(&self, dax: &Object) -> PathBuf {
        self.tools.scratch.join(format!("{}-{}", dax.name(), dax.arrival()))
    }

    fn visible_file(&self, dax: &Object) -> PathBuf {
        self.root.join("dev").join(dax.name())
    }

    pub(super) fn hidden_file(&self, dax: &Object) -> PathBuf {
        self.dax_hideout(dax).join(dax.name())
    }

    pub(super) fn is_hidden(&self, dax: &Object) -> bool {
        self.dax_hideout(dax).exists() && !self.visible_file(dax).exists()
    }

    pub(super) fn hide(&self, dax: &Object) -> Result<(), Setback> {
        fs::create_dir_all(self.dax_hideout(dax)).map_err(unable)?;
        unless_absent(fs::rename(self.visible_file(dax), self.hidden_file(dax)))
    }

    pub(super) fn unhide(&self, dax: &Object) -> Result<(), Setback> {
        unless_absent(fs::rename(self.hidden_file(dax), self.visible_file(dax)))?;
        unless_absent(fs::remove_dir(self.dax_hideout(dax)))
    }

    pub(super) fn give_to_owner(&self, dax: &Object, item: &MemoryItem) -> Result<(), Setback> {
        let (file, group) = (self.visible_file(dax), item.owner.and_then(|owner| owner.group));
        let may = if item.access == Sharing::ReadOnly { 0o440 } else { 0o660 };
        let whom = if group.is_some() { 0o770 } else { 0o700 };
        chown(&file, item.owner.map(|owner| owner.user), group)
            .and_then(|()| fs::set_permissions(&file, Permissions::from_mode(may & whom)))
            .map_err(|error| unable(format!("/dev/{} cannot be given away: {error}", dax.name())))
    }

    pub(super) fn dax_users(&self, daxes: &[Object]) -> Result<Vec<String>, String> {
        let mut users = Vec::new();
        for dax in daxes.iter().filter(|it| has_file(it)) {
            let (processes, path) = (Processes::read(&self.root)?, format!("/dev/{}", dax.name()));
            let mounts = processes.mounts.iter().filter(|it| it.source == path);
            users.extend(mounts.map(|mount| mount.describe(&path)));
            let number =
                dax.text("dev")?.and_then(|it| Identity::numbered(&it, Identity::Character));
            let files = [self.visible_file(dax), self.hidden_file(dax)].map(|it| Identity::of(&it));
            let mut files: Vec<_> = files.into_iter().chain([number]).flatten().collect();
            files.dedup();
            let open = files.iter().flat_map(|file| processes.holders(&self.root, *file));
            let open = open.map(|it| (it, "open"));
            let mapped = mappers(&self.root, &files).into_iter().map(|it| (it, "mapped"));
            users.extend(open.chain(mapped).map(|((pid, command), how)| {
                format!("process {pid} ({command}) has {path} {how}")
            }));
        }
        Ok(users)
    }

    /// The caller has seen that it has no user and no block online.
    pub(super) fn unbind_dax(&self, runner: &Runner, dax: &Object) -> Result<(), Setback> {
        let write = dax.driver().map(|_| (dax.name(), dax.file("driver/unbind")));
        runner.write(write)
    }

    pub(super) fn bind_dax(
        &self,
        runner: &Runner,
        dax: &Object,
        driver: &str,
    ) -> Result<(), Setback> {
        self.load_dax_drivers(runner);
        if !has_driver(&self.root, "dax", driver) {
            return Err(unable(format!("the kernel lacks its `{driver}` module")));
        }
        self.unbind_dax(runner, dax)?;
        // `device_dax` takes CXL memory only by name, and would take the next to have that name.
        let verbs = if driver == KMEM { &["bind"][..] } else { &["new_id", "remove_id"] };
        let folder = self.root.join("sys/bus/dax/drivers").join(driver);
        runner.write(verbs.iter().map(|verb| (dax.name(), folder.join(verb))))
    }
}
