//! A mount, as a folder that no path can leave, even through a link that its users have planted.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use laneyard_api::agent::ErrandKind;
use laneyard_api::{FileOwner, RECORDS_FOLDER};
use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{About, Result};

const NAME_BYTES: usize = 255;
const RECORD_BYTES: u64 = 1 << 20;

pub(crate) struct Tree {
    pub(crate) top: Dir,
    owner: Option<FileOwner>,
}

/// Whether a key can be a path just as it is.
pub(crate) fn is_path(path: &str) -> bool {
    let is_name = |name: &str| {
        !matches!(name, "" | "." | "..") && name.len() <= NAME_BYTES && !name.contains('\0')
    };
    path.split('/').all(is_name) && path.split('/').next() != Some(RECORDS_FOLDER)
}

pub(crate) fn record(name: &str) -> String {
    format!("{RECORDS_FOLDER}/{name}")
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// That it has gone already is no failure.
pub(crate) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

impl Tree {
    pub(crate) fn open(mount: &Path, owner: Option<FileOwner>) -> Result<Self> {
        let top = Dir::open_ambient_dir(mount, cap_std::ambient_authority());
        Ok(Self { top: top.about(&mount.to_string_lossy())?, owner })
    }

    /// Waits for an errand that the last agent left behind, which is about to end.
    pub(crate) fn lock(&self, kind: ErrandKind) -> Result<File> {
        self.top.create_dir_all(RECORDS_FOLDER).about(RECORDS_FOLDER)?;
        let file = self.edit(&record(&format!("{kind:?}.lock"))).about(RECORDS_FOLDER)?;
        file.lock().about(RECORDS_FOLDER)?;
        Ok(file)
    }

    /// Without waiting, in case it is a pipe.
    fn open_with(&self, path: &str, options: &mut OpenOptions) -> io::Result<File> {
        let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed();
        Ok(self.top.open_with(path, options.read(true).custom_flags(flags))?.into_std())
    }

    pub(crate) fn read(&self, path: &str) -> io::Result<File> {
        self.open_with(path, &mut OpenOptions::new())
    }

    /// Makes it if need be, and keeps what is in it.
    pub(crate) fn edit(&self, path: &str) -> io::Result<File> {
        self.open_with(path, OpenOptions::new().write(true).create(true))
    }

    /// A new file, in place of any file or link of that name.
    pub(crate) fn create(&self, path: &str) -> io::Result<File> {
        let new = || self.open_with(path, OpenOptions::new().write(true).create_new(true));
        match new() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.top.remove_file(path).and_then(|()| new())
            }
            other => other,
        }
    }

    /// Gives a new file or folder to the mount's owner.
    pub(crate) fn hand_over(&self, file: &File, mode: u32) -> io::Result<()> {
        if let Some(FileOwner { user, group }) = self.owner {
            fchown(file, Some(user), group)?;
        }
        file.set_permissions(Permissions::from_mode(mode & 0o777))
    }

    pub(crate) fn make_folder(&self, path: &str) -> io::Result<()> {
        if path.is_empty() || self.top.is_dir(path) {
            return Ok(());
        }
        self.make_folder(parent(path))?;
        self.top.create_dir(path)?;
        self.hand_over(&self.read(path)?, 0o755)
    }

    /// Sorted. A folder that is not there has none.
    pub(crate) fn names(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = match self.top.read_dir(if folder.is_empty() { "." } else { folder }) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let name = |entry: io::Result<cap_std::fs::DirEntry>| {
            Ok(entry?.file_name().to_string_lossy().into_owned())
        };
        let mut names = entries.map(name).collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    /// One that cannot be read counts as missing, which at worst repeats some copying.
    pub(crate) fn recall<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let file = self.read(&record(name)).ok()?;
        serde_json::from_reader(io::BufReader::new(file.take(RECORD_BYTES))).ok()
    }

    /// Whole or not at all, and lasting.
    pub(crate) fn keep(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, new) = (record(name), record(&format!("{name}.new")));
        let write = || {
            self.top.create_dir_all(parent(&path))?;
            let mut file = self.create(&new)?;
            file.write_all(&serde_json::to_vec(value)?)?;
            file.sync_all()?;
            self.top.rename(&new, &self.top, &path)?;
            self.read(parent(&path))?.sync_all()
        };
        write().about(&path)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(self.read(".")?)?)
    }

    /// The bytes that are free, and the size of a block.
    pub(crate) fn room(&self) -> io::Result<(u64, u64)> {
        let found = rustix::fs::fstatvfs(self.read(".")?)?;
        Ok((found.f_bavail.saturating_mul(found.f_frsize), found.f_frsize.max(1)))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_key_that_could_lead_elsewhere_is_no_path() {
        let long = "x".repeat(256);
        for odd in ["", "/etc", "a//b", "../a", "a/../b", "a/.", "a\0", ".laneyard/rank", &long] {
            assert!(!is_path(odd), "{odd}");
        }
        for fine in ["a b/+%20", "..a", "a/.laneyard", "line\nbreak", "back\\..\\slash", "データ"]
        {
            assert!(is_path(fine), "{fine}");
        }
    }

    #[test]
    fn a_planted_link_leads_nowhere() {
        let [mount, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::fs::write(outside.path().join("victim"), "kept").unwrap();
        symlink(outside.path(), mount.path().join("folder")).unwrap();
        symlink(outside.path().join("victim"), mount.path().join("file")).unwrap();
        let tree = Tree::open(mount.path(), None).unwrap();

        assert!(tree.make_folder("folder/new").is_err());
        assert!(tree.create("folder/victim").is_err());
        assert!(tree.read("file").is_err() && tree.edit("file").is_err());
        tree.create("file").unwrap().write_all(b"new").unwrap();
        assert_eq!(std::fs::read(outside.path().join("victim")).unwrap(), b"kept");
        assert_eq!(outside.path().read_dir().unwrap().count(), 1);
    }
}
