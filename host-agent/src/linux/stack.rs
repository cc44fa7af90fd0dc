//! Says how a mount stands, from its drives up. Nothing here changes anything.
//!
//! The drives say what has been made. A note under `/dev`, which a reboot clears as it does the
//! mount table, says what the agent has mounted, so that it never unmounts anything else.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use laneyard_api::agent::{Cufile, Format, HostEntry, HostWant, Measured, MountItem, Mounted};
use laneyard_api::{Address, Filesystem, Fingerprint, MountPoint, Raid, SourceKind, Uuid};
use laneyard_core::agent::host::{Array, Content, Point, Setback, Sight, Stack, Work};
use serde::{Deserialize, Serialize};

use super::child::{DEADLINE, Runner};
use super::look::locate;
use super::processes::{Mount, Processes, mounts_in};
use super::remote::{Health, Namespace, is_type_of, network_source};
use super::sysfs::{names, text};
use super::{Host, md};

/// The byte of an XFS superblock that stays set until mkfs has finished.
const XFS_IN_PROGRESS: u64 = 126;

/// Written before the mount, and removed last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// The block device, such as `md127`, and its `MAJOR:MINOR`. Empty for a network file system.
    pub(super) block: String,
    pub(super) number: String,
    /// Its name may pass to another array once it is stopped.
    pub(super) array: Option<Uuid>,
    pub(super) format: Option<Format>,
    pub(super) source: Option<Uuid>,
    pub(super) instance: u64,
    /// The highest folder that was made for it.
    pub(super) created: Option<PathBuf>,
    pub(super) cufile: Option<Cufile>,
    pub(super) measured: Option<Measured>,
    pub(super) nic: Option<Address>,
    #[serde(default)]
    pub(super) lacks_pnfs: bool,
}

/// A mount's drives and array, by their kernel names.
pub(super) struct Parts {
    pub(super) disks: Vec<String>,
    /// Why some drive has no disk, worded to follow "waiting for".
    pub(super) missing: Option<String>,
    /// Each array that holds one of the disks, or did when it was mounted.
    pub(super) arrays: Vec<String>,
    pub(super) array: Array,
    pub(super) note: Option<Note>,
    /// For NVMe over Fabrics.
    pub(super) namespace: Option<Namespace>,
}

impl Parts {
    /// The block device that the file system is on, or is to be.
    pub(super) fn top(&self) -> Option<&str> {
        match (self.array, &self.disks[..]) {
            (Array::Running(_), _) => self.arrays.first(),
            (Array::None, [disk]) => Some(disk),
            _ => None,
        }
        .map(String::as_str)
    }
}

/// What `blkid` finds on a device.
enum Signature {
    Nothing,
    Member(Uuid),
    Filesystem(Filesystem, Uuid),
    Other(String),
}

impl Host {
    pub(super) fn on_host(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub(super) fn node(&self, block: &str) -> PathBuf {
        self.root.join("dev").join(block)
    }

    pub(super) fn notes_folder(&self) -> PathBuf {
        self.tools.scratch.join("mounts")
    }

    pub(super) fn note_file(&self, point: &MountPoint) -> PathBuf {
        self.notes_folder().join(Fingerprint::of(point.as_str()).hex())
    }

    pub(super) fn read_note(file: &Path) -> Option<Note> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// A disk counts only if its drive gives the serial number that the director knows it by.
    pub(super) fn parts(&self, item: &MountItem) -> Result<Parts, String> {
        let (mut disks, mut missing) = (Vec::new(), None);
        for drive in &item.drives {
            let nvme = locate(&self.root, drive)?.1.and_then(|device| device.main.nvme());
            match nvme.filter(|it| it.serial.is_some() && it.serial == drive.serial) {
                Some(nvme) if nvme.disks.len() == 1 => disks.extend(nvme.disks),
                Some(nvme) if !nvme.disks.is_empty() => {
                    let count = nvme.disks.len();
                    missing =
                        Some(format!("{} to have one namespace, not {count}", nvme.controller));
                }
                _ => missing = Some("each of its drives to have a disk".to_owned()),
            }
        }
        let note = Self::read_note(&self.note_file(&item.point));
        if let Some(source) = item.source.as_ref().filter(|it| it.spec.kind == SourceKind::Nvmeof) {
            let namespace = self.namespace(&item.point, &source.spec);
            let missing = (namespace.disk.is_none() || namespace.outage.is_some())
                .then(|| format!("its target to show namespace {}", source.spec.namespace()));
            let (disks, namespace) = (Vec::from_iter(namespace.disk.clone()), Some(namespace));
            return Ok(Parts {
                disks,
                missing,
                arrays: Vec::new(),
                array: Array::None,
                note,
                namespace,
            });
        }
        let mut arrays: Vec<_> =
            disks.iter().flat_map(|disk| md::holding(&self.root, disk)).collect();
        arrays.sort();
        arrays.dedup();
        let running = match &arrays[..] {
            [only] => md::running(&self.root, only, &disks),
            _ => None,
        };
        let is_left = |note: &&Note| {
            note.array.is_some()
                && md::uuid(&self.root, &note.block) == note.array
                && !arrays.contains(&note.block)
        };
        let left_over = note.as_ref().filter(is_left).map(|note| note.block.clone());
        let array = match running {
            Some(uuid) if left_over.is_none() => Array::Running(uuid),
            _ if arrays.is_empty() && left_over.is_none() => Array::None,
            _ => Array::Broken,
        };
        arrays.extend(left_over);
        Ok(Parts { disks, missing, arrays, array, note, namespace: None })
    }

    pub(super) fn look_at_mount(
        &self,
        entry: &HostEntry,
        item: &MountItem,
    ) -> Result<Sight, String> {
        let (parts, found) = (self.parts(item)?, self.mounted_at(&item.point)?);
        let (is_staying, is_drain) = (entry.want == HostWant::Use, entry.want == HostWant::Drain);
        let (mut point, mut work) = (self.point(item, &parts, found.as_ref()), Work::default());
        let mut outage = parts.namespace.as_ref().and_then(|it| it.outage.clone());
        if let Point::Mounted(Mounted { instance, .. }) = point {
            work = self.errands.look(&entry.id, &self.jobs(item, instance));
            work.unsent = if is_drain { self.unsent(item)? } else { 0 };
            if is_staying && network_source(item).is_some() {
                match self.watches.health(
                    &self.tools,
                    &entry.id,
                    self.on_host(item.point.as_str()),
                    instance,
                ) {
                    Health::Well => {}
                    Health::Away(why) => outage = Some(why),
                    Health::Dead => point = Point::Stale,
                }
            }
        }
        let content = match &point {
            Point::Free if network_source(item).is_some() => Content::Remote,
            Point::Free if parts.namespace.as_ref().is_some_and(|it| it.needs_connecting) => {
                Content::Unconnected
            }
            Point::Free if (is_staying || is_drain) && parts.array != Array::Broken => {
                let runner = self.tools.runner(Some(&entry.id)).map_err(|why| why.to_string())?;
                self.content(&runner, &parts)
            }
            // Nothing hangs on it, so the drives are left in peace.
            _ => Content::Unread("its drives to be read".to_owned()),
        };
        let is_going = point == Point::Stale
            || !is_staying && work.unsent == 0 && matches!(point, Point::Mounted(_));
        let users = match found.filter(|_| is_going) {
            Some(found) => Processes::read(&self.root)?.users_of(&self.root, &found.number),
            None => Vec::new(),
        };
        Ok(Sight::Stack(Box::new(Stack {
            array: parts.array,
            content,
            point,
            users,
            has_leftovers: parts.note.is_some(),
            is_connected: parts.namespace.is_some_and(|it| it.holds_connection),
            outage,
            work,
        })))
    }

    pub(super) fn mounted_at(&self, point: &MountPoint) -> Result<Option<Mount>, String> {
        let (table, path) =
            (text(self.root.join("proc/self/mountinfo")), self.on_host(point.as_str()));
        let table = table.ok_or("the mount table cannot be read")?;
        Ok(mounts_in(&table, None).rfind(|it| Path::new(&it.point) == path))
    }

    /// The look that found every checkpoint sent may be seconds old. A dead or missing mount
    /// shows none whatever its drives hold, so it is checked after they have been counted.
    pub(super) fn confirm_sent(&self, item: &MountItem) -> Result<(), String> {
        if self.unsent(item)? > 0 {
            return Err("another checkpoint has just been finished".to_owned());
        }
        match self.point(item, &self.parts(item)?, self.mounted_at(&item.point)?.as_ref()) {
            Point::Mounted(_) => Ok(()),
            _ => Err("it has just lost its drives".to_owned()),
        }
    }

    fn point(&self, item: &MountItem, parts: &Parts, found: Option<&Mount>) -> Point {
        let (point, remote) = (&item.point, network_source(item));
        let Some(found) = found else {
            let checked =
                point.check().and_then(|()| self.check_folder(&self.on_host(point.as_str())));
            return checked.map_or_else(Point::Unusable, |()| Point::Free);
        };
        // A network file system gets its number only as it is mounted.
        let is_ours = |note: &&Note| match remote {
            Some(it) => note.source == Some(it.id) && is_type_of(it.spec.kind, &found.file_system),
            None => note.number == found.number,
        };
        match parts.note.as_ref().filter(is_ours) {
            None => Point::Unusable(format!("{} is mounted at {point} already", found.source)),
            Some(note) if remote.is_none() && parts.top() != Some(&note.block) => Point::Stale,
            Some(note) => Point::Mounted(Mounted {
                format: note.format,
                device_path: remote
                    .map_or_else(|| format!("/dev/{}", note.block), |_| found.source.clone()),
                instance: note.instance,
                missing_drives: md::missing_drives(&self.root, &note.block),
                measured: note.measured.clone(),
                nic: note.nic,
                lacks_pnfs: note.lacks_pnfs,
            }),
        }
    }

    /// Whoever can rename a folder on the way could swap it for a link between this and the mount,
    /// and so mount their own files anywhere.
    pub(super) fn check_folder(&self, path: &Path) -> Result<(), String> {
        const WRITABLE_BY_OTHERS: u32 = 0o022;
        const STICKY: u32 = 0o1000;
        for folder in path.ancestors().take_while(|it| *it != self.root) {
            let Ok(found) = folder.symlink_metadata() else { continue };
            let is_open = found.mode() & WRITABLE_BY_OTHERS != 0 && found.mode() & STICKY == 0;
            let is_ours = found.uid() == nix::unistd::geteuid().as_raw();
            let why = match () {
                () if found.is_symlink() => "is a link; name the folder that it leads to",
                () if !found.is_dir() => "is not a folder",
                () if folder != path && (is_open || !is_ours) => {
                    "can be changed by users, so nothing is mounted under it"
                }
                () if !is_ours => "belongs to a user, and a mount point must be root's",
                () if folder == path && !names(folder).is_empty() => {
                    "is not empty, and a mount would hide what is in it"
                }
                () => continue,
            };
            return Err(format!("{} {why}", folder.display()));
        }
        Ok(())
    }

    pub(super) fn content(&self, runner: &Runner, parts: &Parts) -> Content {
        let blocks = match (parts.array, &parts.missing) {
            (_, Some(what)) => return Content::Unread(what.clone()),
            (Array::Running(_), _) => &parts.arrays,
            _ => &parts.disks,
        };
        let found = blocks.iter().map(|block| self.signature(runner, block));
        let found = match found.collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() => found,
            Ok(_) => return Content::Unread("its drives to be named".to_owned()),
            Err(why) => {
                return Content::Unread(format!("its drives to be readable, after this: {why}"));
            }
        };
        let marked: Vec<_> = found.iter().filter(|it| !matches!(it, Signature::Nothing)).collect();
        let all_are = |uuid: &Uuid| {
            marked.iter().all(|it| matches!(it, Signature::Member(its) if its == uuid))
        };
        match (marked.first(), found.len()) {
            (None, _) => Content::Blank,
            (Some(Signature::Member(uuid)), all) if all_are(uuid) && marked.len() == all => {
                Content::Members(*uuid)
            }
            (Some(Signature::Member(uuid)), _) if all_are(uuid) => Content::Unfinished(*uuid),
            (Some(&&Signature::Filesystem(filesystem, uuid)), 1) => {
                self.filesystem(&blocks[0], filesystem, uuid, parts)
            }
            (Some(Signature::Other(what)), _) => Content::Other(what.clone()),
            (Some(_), _) => Content::Other("data that is not one array".to_owned()),
        }
    }

    fn filesystem(
        &self,
        block: &str,
        filesystem: Filesystem,
        uuid: Uuid,
        parts: &Parts,
    ) -> Content {
        let mut flag = [0];
        if filesystem == Filesystem::Xfs
            && let Err(error) = File::open(self.node(block))
                .and_then(|it| it.read_exact_at(&mut flag, XFS_IN_PROGRESS))
        {
            return Content::Unread(format!("/dev/{block} to be readable, after this: {error}"));
        }
        let level = md::level(&self.root, block).filter(|_| parts.array != Array::None);
        match level.map(|level| level.parse::<Raid>().map_err(|_| level)).transpose() {
            _ if flag != [0] => Content::Unfinished(uuid),
            Ok(raid) => Content::Filesystem(Format { filesystem, uuid, raid }),
            Err(level) => Content::Other(format!("a {level} array, which Laneyard does not mount")),
        }
    }

    /// blkid ends with 2 both when it finds nothing and when it cannot read, so `dd` reads first.
    fn signature(&self, runner: &Runner, block: &str) -> Result<Signature, Setback> {
        let script = r#"dd if="$1" of=/dev/null bs=1M count=1 && { blkid -p -o export "$1" || [ $? = 2 ]; }"#;
        let said = runner.run(&mut runner.shell(script, [self.node(block)]), DEADLINE)?;
        let said = String::from_utf8_lossy(&said);
        let value =
            |key: &str| said.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        Ok(match (value("TYPE"), value("UUID").and_then(|uuid| uuid.parse().ok())) {
            (Some("linux_raid_member"), Some(uuid)) => Signature::Member(uuid),
            (Some(kind), Some(uuid)) if let Ok(known) = kind.parse() => {
                Signature::Filesystem(known, uuid)
            }
            (Some(kind), _) => {
                Signature::Other(format!("{kind:.40}, which Laneyard does not mount"))
            }
            (None, _) if value("PTTYPE").is_some() => Signature::Other(
                "a partition table, and Laneyard mounts only whole drives".to_owned(),
            ),
            (None, _) => Signature::Nothing,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::super::fake::{FakeKernel, write};
    use super::super::tests::agent_on;
    use super::*;

    #[test]
    fn a_mount_point_must_be_empty_and_out_of_users_reach() {
        let folder = tempfile::tempdir().unwrap();
        let host = agent_on(&FakeKernel::new(folder.path().to_owned(), &[]).unwrap(), "").0;
        write(host.on_host("/full/file"), "").unwrap();
        symlink("full", host.on_host("/link")).unwrap();
        for (name, mode) in [("/full", 0o755), ("/open", 0o777), ("/sticky", 0o1777)] {
            fs::create_dir_all(host.on_host(name)).unwrap();
            fs::set_permissions(host.on_host(name), Permissions::from_mode(mode)).unwrap();
        }
        for (point, complaint) in [
            ("/new/and/deep", None),
            ("/full/new", None),
            ("/open", None),
            ("/sticky/new", None),
            ("/full", Some("is not empty")),
            ("/full/file", Some("is not a folder")),
            ("/link/new", Some("is a link")),
            ("/open/new", Some("can be changed by users")),
        ] {
            let found = host.check_folder(&host.on_host(point)).err();
            assert_eq!(found.is_some(), complaint.is_some(), "{point}: {found:?}");
            assert!(found.unwrap_or_default().contains(complaint.unwrap_or_default()), "{point}");
        }
    }
}
