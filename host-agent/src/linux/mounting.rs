//! Carries out the core's steps for a mount, with the system's own tools.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use laneyard_api::Filesystem;
use laneyard_api::agent::{Format, HostEntry, MountItem};
use laneyard_api::machine::Machine;
use laneyard_core::agent::host::{Array, Content, MountStep, Setback};

use super::child::{Runner, UNSTOPPABLE, unable};
use super::remote::network_source;
use super::stack::{Note, Parts};
use super::sysfs::{names, text};
use super::{Host, lock, md, storage};

/// The most that libcufile sends in one request, by default.
const LARGEST_REQUEST_KIB: u32 = 16 << 10;

/// Whole or not at all, and readable by the composition's jobs.
fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let new = file.with_extension("new");
    fs::write(&new, content)?;
    fs::set_permissions(&new, Permissions::from_mode(0o644))?;
    fs::rename(new, file)
}

impl Host {
    pub(super) fn work_on_mount(
        &self,
        HostEntry { id, .. }: &HostEntry,
        item: &MountItem,
        step: MountStep,
    ) -> Result<(), Setback> {
        let (runner, parts) = (self.tools.runner(Some(id))?, self.parts(item).map_err(unable)?);
        let disks = || match &parts.missing {
            None => Ok(parts.disks.iter().map(|disk| self.node(disk)).collect()),
            Some(_) => Err(unable("a drive has gone")),
        };
        let new =
            || item.format.filter(|_| item.may_make).ok_or_else(|| unable("it may not be made"));
        let note = || parts.note.clone().ok_or_else(|| unable("it is not mounted"));
        let source = || item.source.as_ref().ok_or_else(|| unable("it has no source"));
        let path = self.on_host(item.point.as_str());
        match step {
            MountStep::Create => {
                let Format { uuid, raid, .. } = new()?;
                let raid = raid.ok_or_else(|| unable("it has no array"))?;
                md::create(&runner, &self.root, uuid, raid, disks()?)
            }
            MountStep::Assemble => md::assemble(&runner, &self.root, disks()?),
            MountStep::Format => {
                let format = new().and_then(|format| disks().map(|_: Vec<_>| format))?;
                let top =
                    parts.top().filter(|_| format.raid.is_some() == (parts.array != Array::None));
                make(
                    &runner,
                    format,
                    self.node(top.ok_or_else(|| unable("its array has stopped"))?),
                )
            }
            MountStep::Connect => self.connect(&runner, &item.point, source()?),
            MountStep::Disconnect => self.disconnect(&runner, &item.point, &source()?.spec),
            MountStep::Mount => match network_source(item) {
                Some(source) => {
                    self.prepare_point(item, &parts, Note::default())?;
                    self.mount_source(&runner, item, source)
                }
                None => self.mount(&runner, item, &parts),
            },
            MountStep::Tune => {
                parts.disks.iter().chain(&parts.arrays).for_each(|block| self.tune_queue(block));
                self.tune(&runner, item, note()?)
            }
            MountStep::Start(kind) => {
                let job = self
                    .jobs(item, note()?.instance)
                    .into_iter()
                    .find(|it| it.errand.kind() == kind);
                job.into_iter().try_for_each(|job| self.errands.start(id, job)).map_err(unable)
            }
            MountStep::Halt => {
                note().map(|it| self.errands.halt(id, &self.jobs(item, it.instance)))
            }
            MountStep::Verify => {
                let measured = item.verify.as_ref().map(|trial| self.measure(item, trial));
                self.keep_note(item, Some(&Note { measured, ..note()? }))
            }
            MountStep::Unmount | MountStep::UnmountIfSent => {
                self.errands.halt(id, &[]);
                if step == MountStep::UnmountIfSent {
                    self.confirm_sent(item).map_err(unable)?;
                }
                match &item.source {
                    Some(source) => self.unmount_source(&runner, item, &source.spec),
                    None => runner.run(runner.command("umount").arg(path), UNSTOPPABLE).map(drop),
                }
            }
            MountStep::Stop => {
                parts.arrays.iter().try_for_each(|array| self.stop_array(&runner, array))
            }
            MountStep::Tidy => {
                if let Some(highest) = note()?.created {
                    // Only empty ones go, so another mount's or a user's files keep theirs.
                    let _ = path
                        .ancestors()
                        .take_while(|it| it.starts_with(&highest))
                        .try_for_each(fs::remove_dir);
                }
                self.tidy_source(&item.point);
                self.keep_note(item, None)
            }
        }
    }

    fn mount(&self, runner: &Runner, item: &MountItem, parts: &Parts) -> Result<(), Setback> {
        let (Content::Filesystem(format), Some(block)) = (self.content(runner, parts), parts.top())
        else {
            return Err(unable("its file system is no longer there"));
        };
        let number = text(self.root.join("sys/class/block").join(block).join("dev"));
        let note = Note {
            block: block.to_owned(),
            number: number.ok_or_else(|| unable("a drive has gone"))?,
            array: md::uuid(&self.root, block),
            format: Some(format),
            ..Note::default()
        };
        let path = self.prepare_point(item, parts, note)?;
        // A volume may come from a host where its users had root.
        let mut options = String::from("nosuid,nodev,noatime");
        if item.read_only && item.source.is_some() {
            // Replaying a journal would write to a namespace that other hosts are reading.
            options += ",norecovery";
        } else if format.filesystem == Filesystem::Ext4 {
            // It is the default, but libcufile must see it in the mount table.
            options += ",data=ordered";
        }
        if item.read_only {
            options += ",ro";
        }
        let mut mount = runner.command("mount");
        mount
            .args(["-t", format.filesystem.as_str(), "-o", &options])
            .args([self.node(block), path]);
        runner.run(&mut mount, UNSTOPPABLE).map(drop)
    }

    /// Notes what is about to be mounted, and returns where.
    fn prepare_point(
        &self,
        item: &MountItem,
        parts: &Parts,
        note: Note,
    ) -> Result<PathBuf, Setback> {
        let path = self.on_host(item.point.as_str());
        let created = path.ancestors().take_while(|it| !it.exists()).last().map(Path::to_owned);
        let note = Note {
            source: item.source.as_ref().map(|it| it.id),
            instance: fastrand::u64(..),
            created: parts.note.as_ref().and_then(|old| old.created.clone()).or(created),
            ..note
        };
        self.keep_note(item, Some(&note))?;
        DirBuilder::new().recursive(true).mode(0o755).create(&path).map_err(unable)?;
        self.check_folder(&path).map_err(Setback::Failed)?;
        Ok(path)
    }

    fn tune(&self, runner: &Runner, item: &MountItem, mut note: Note) -> Result<(), Setback> {
        if let Some(source) = &item.source {
            self.restrict_source(runner, item, &source.spec)?;
            note.nic = self.routed_nic(&source.spec);
            note.lacks_pnfs = self.lacks_pnfs(&item.point, &source.spec);
        } else if let Some(owner) = item.owner.filter(|_| !item.read_only) {
            chown(self.on_host(item.point.as_str()), Some(owner.user), owner.group)
                .map_err(unable)?;
        }
        self.keep_note(item, Some(&Note { cufile: item.cufile.clone(), ..note }))
    }

    /// Names the user, where mdadm would only say that there is one.
    pub(super) fn stop_array(&self, runner: &Runner, array: &str) -> Result<(), Setback> {
        md::stop(runner, &self.root, array).map_err(|why| {
            let processes = super::processes::Processes::read(&self.root).ok();
            let user =
                processes.and_then(|it| storage::uses(&self.root, &it, array).into_iter().next());
            user.map_or(why, Setback::Failed)
        })
    }

    /// A scheduler only delays an NVMe drive, and a small limit splits GDS's large requests. Not
    /// every kind of queue takes these, and a mount works without them.
    fn tune_queue(&self, block: &str) {
        let queue = self.root.join("sys/class/block").join(block).join("queue");
        let most = text(queue.join("max_hw_sectors_kb")).and_then(|it| it.parse::<u32>().ok());
        let most = most.map(|most| ("max_sectors_kb", most.min(LARGEST_REQUEST_KIB).to_string()));
        for (name, value) in [("scheduler", "none".to_owned())].into_iter().chain(most) {
            let file = queue.join(name);
            if let Err(error) = file.metadata().and_then(|_| fs::write(&file, value)) {
                tracing::debug!("{} was left as it is: {error}", file.display());
            }
        }
    }

    fn keep_note(&self, item: &MountItem, note: Option<&Note>) -> Result<(), Setback> {
        let (file, machine) = (self.note_file(&item.point), lock(&self.surveyed));
        let kept = match note {
            Some(note) => {
                serde_json::to_vec(note).map_err(io::Error::from).and_then(|it| replace(&file, &it))
            }
            None => fs::remove_file(&file),
        };
        kept.and_then(|()| self.write_cufiles(&machine)).map_err(unable)
    }

    /// Makes each composition's cufile.json agree with its mounts' notes and with the machine,
    /// whose best route may change as drivers load.
    pub(super) fn write_cufiles(&self, machine: &Machine) -> io::Result<()> {
        let (notes, mut wanted) = (self.notes_folder(), BTreeMap::<PathBuf, String>::new());
        let mut files: Vec<_> = names(&notes).iter().map(|name| notes.join(name)).collect();
        // While a resize reaches them one by one, the latest word holds.
        files.sort_by_key(|file| file.metadata().and_then(|it| it.modified()).ok());
        for cufile in files.iter().filter_map(|file| Self::read_note(file)?.cufile) {
            wanted
                .insert(self.on_host(&cufile.path()), laneyard_core::cufile_json(machine, &cufile));
        }
        let folder = self.on_host(laneyard_api::agent::Cufile::FOLDER);
        for old in names(&folder).iter().map(|name| folder.join(name)) {
            if old.extension().is_some_and(|it| it == "json") && !wanted.contains_key(&old) {
                fs::remove_file(old)?;
            }
        }
        wanted.retain(|file, content| fs::read(file).ok().as_deref() != Some(content.as_bytes()));
        wanted.iter().try_for_each(|(file, content)| replace(file, content.as_bytes()))
    }
}

/// Both are forced, since an earlier attempt may have left half a superblock. Neither discards:
/// the drives have been erased, and on large ones that takes minutes.
fn make(
    runner: &Runner,
    Format { filesystem, uuid, .. }: Format,
    node: PathBuf,
) -> Result<(), Setback> {
    let mut mkfs = runner.command(&format!("mkfs.{filesystem}"));
    match filesystem {
        Filesystem::Xfs => mkfs.args(["-q", "-f", "-K", "-m", &format!("uuid={uuid}")]),
        Filesystem::Ext4 => {
            mkfs.args(["-q", "-F", "-m", "0", "-E", "nodiscard", "-U", &uuid.to_string()])
        }
    };
    runner.run(mkfs.arg(node), UNSTOPPABLE).map(drop)
}
