//! One look at what the host's processes have open, and at what is mounted in any namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::sysfs::{names, text};

/// What a file is, whatever it is called. A container has its own name for a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Identity {
    Block(u32, u32),
    Character(u32, u32),
    Plain(u32, u32, u64),
}

impl Identity {
    /// From sysfs's `MAJOR:MINOR`.
    pub(super) fn numbered(number: &str, kind: fn(u32, u32) -> Self) -> Option<Self> {
        let (major, minor) = number.split_once(':')?;
        Some(kind(major.parse().ok()?, minor.parse().ok()?))
    }

    /// Takes cached attributes only, because a dead network mount would never answer.
    pub(super) fn of(path: &Path) -> Option<Self> {
        let found =
            statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE | StatxFlags::INO).ok()?;
        match FileType::from_raw_mode(found.stx_mode.into()) {
            FileType::BlockDevice => Some(Self::Block(found.stx_rdev_major, found.stx_rdev_minor)),
            FileType::CharacterDevice => {
                Some(Self::Character(found.stx_rdev_major, found.stx_rdev_minor))
            }
            FileType::RegularFile | FileType::Directory => {
                Some(Self::Plain(found.stx_dev_major, found.stx_dev_minor, found.stx_ino))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    /// `MAJOR:MINOR`.
    pub(super) number: String,
    /// Btrfs gives a number of its own, and names its device only here.
    pub(super) source: String,
    pub(super) point: String,
    pub(super) file_system: String,
    /// A process in its namespace, unless that is the host's.
    pub(super) seen_by: Option<u32>,
}

impl Mount {
    pub(super) fn describe(&self, node: &str) -> String {
        let point = &self.point;
        match self.seen_by {
            None => format!("{node} is mounted at {point}"),
            Some(pid) => format!("{node} is mounted at {point} in the namespace of process {pid}"),
        }
    }
}

pub(super) struct Processes {
    open: BTreeMap<Identity, BTreeSet<u32>>,
    pub(super) mounts: Vec<Mount>,
}

/// The kernel writes a space in a path as `\040`.
pub(super) fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

impl Processes {
    /// What cannot be read is an error, because it would pass for idle.
    pub(super) fn read(root: &Path) -> Result<Self, String> {
        let (proc, mut found) =
            (root.join("proc"), Self { open: BTreeMap::new(), mounts: Vec::new() });
        let mut pids: Vec<u32> = names(&proc).iter().filter_map(|name| name.parse().ok()).collect();
        pids.sort();
        if pids.is_empty() {
            return Err(format!(
                "{} lists no process, so users cannot be looked for",
                proc.display()
            ));
        }
        let mut namespaces = BTreeSet::new();
        for pid in pids {
            let folder = proc.join(pid.to_string());
            let files = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten();
            let links =
                files.map(|link| link.path()).chain(["cwd", "exe"].map(|it| folder.join(it)));
            for file in links.filter_map(|link| Identity::of(&link)) {
                found.open.entry(file).or_default().insert(pid);
            }
            let seen_by = (!namespaces.is_empty()).then_some(pid);
            if namespaces.insert(fs::read_link(folder.join("ns/mnt")).ok()) {
                let table = text(folder.join("mountinfo")).unwrap_or_default();
                found.mounts.extend(mounts_in(&table, seen_by));
            }
        }
        Ok(found)
    }

    /// Those with a file or folder open on the file system with this `MAJOR:MINOR`.
    pub(super) fn users_of(&self, root: &Path, number: &str) -> Vec<String> {
        let is_on_it = |file: &&Identity| matches!(file, Identity::Plain(major, minor, _) if format!("{major}:{minor}") == number);
        let holders = self.open.keys().filter(is_on_it).flat_map(|file| self.holders(root, *file));
        let holders = holders.collect::<BTreeSet<_>>().into_iter();
        holders
            .map(|(pid, command)| format!("process {pid} ({command}) has a file open there"))
            .collect()
    }

    /// Each with its command. The agent and a child that it is starting are no users, but the
    /// probe is: it reads into a GPU, which must not be removed meanwhile.
    pub(super) fn holders(&self, root: &Path, file: Identity) -> Vec<(u32, String)> {
        let own = std::process::id();
        let describe = |pid: &u32| {
            let folder = root.join(format!("proc/{pid}"));
            let status = text(folder.join("status")).unwrap_or_default();
            let parent =
                status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
            let is_probe =
                || text(folder.join("cmdline")).is_some_and(|it| it.contains("\0probe\0"));
            (*pid != own && (parent != Some(own) || is_probe()))
                .then(|| (*pid, text(folder.join("comm")).unwrap_or_default()))
        };
        self.open.get(&file).into_iter().flatten().filter_map(describe).collect()
    }
}

/// The processes with a shared mapping of any of these files, which they may have closed since.
pub(super) fn mappers(root: &Path, files: &[Identity]) -> Vec<(u32, String)> {
    let describe = |pid: u32| {
        let folder = root.join(format!("proc/{pid}"));
        let mapped = |line: &str| {
            let (addresses, rest) = line.split_once(' ')?;
            let (start, end) = addresses.split_once('-').filter(|_| rest.get(3..4) == Some("s"))?;
            let [start, end] = [start, end].map(|it| it.trim_start_matches('0'));
            Identity::of(&folder.join(format!("map_files/{start}-{end}")))
        };
        let is_user =
            text(folder.join("maps"))?.lines().filter_map(mapped).any(|it| files.contains(&it));
        is_user.then(|| (pid, text(folder.join("comm")).unwrap_or_default()))
    };
    names(root.join("proc")).iter().filter_map(|name| describe(name.parse().ok()?)).collect()
}

pub(super) fn mounts_in(
    table: &str,
    seen_by: Option<u32>,
) -> impl DoubleEndedIterator<Item = Mount> {
    table.lines().filter_map(move |line| mount(line, seen_by))
}

fn mount(line: &str, seen_by: Option<u32>) -> Option<Mount> {
    let (fixed, rest) = line.split_once(" - ")?;
    let [_, _, number, _, point, ..] = fixed.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let mut rest = rest.split(' ');
    let (file_system, source) = (rest.next()?.to_owned(), unescape(rest.next()?));
    Some(Mount { number: number.to_owned(), source, point: unescape(point), file_system, seen_by })
}
