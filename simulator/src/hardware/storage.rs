//! A kernel's arrays and mounts. Like the real tools, it formats whatever it is pointed at.

use laneyard_api::agent::{Format, Measured, MountItem, Mounted};
use laneyard_api::{HostName, Port, Proof, Raid, Verification};
use laneyard_core::agent::host::{
    Array, Content, MountStep, Point, Setback, Sight, Stack, StepResult,
};
use serde::{Deserialize, Serialize};

use super::copies::Copying;
use super::{Flaw, Hardware, Unit};

pub(super) const FILE_USER: &str = "process 4242 (python) has a file open there";

/// The superblocks on one drive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub format: Format,
    /// How many drives its array has.
    pub width: usize,
    pub has_filesystem: bool,
}

/// A line of a host's mount table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mounting {
    pub(crate) format: Format,
    /// Where its drives were, each with the number of its arrival.
    pub(super) drives: Vec<(Port, usize, u64)>,
    instance: u64,
    measured: Option<Measured>,
    #[serde(default)]
    pub(super) copies: Vec<Copying>,
}

type Place = (Port, usize);

impl Hardware {
    pub(super) fn unit(&self, (port, index): &Place) -> &Unit {
        &self.cards[port].units[*index]
    }

    fn drives(&self, host: &HostName, item: &MountItem) -> Vec<Place> {
        let found = item.drives.iter().filter_map(|drive| {
            let place = self.locate(host, drive)?;
            let unit = self.unit(&place);
            (unit.has_driver() && drive.serial.as_ref() == Some(&unit.serial)).then_some(place)
        });
        found.collect()
    }

    /// Those of a mount's drives that the kernel has not lost since.
    pub(super) fn live_drives(&self, mounting: &Mounting) -> Vec<Place> {
        let is_live = |(port, index, arrival): &&(Port, usize, u64)| {
            self.cards[port].units[*index]
                .function
                .as_ref()
                .is_some_and(|it| it.arrival == *arrival)
        };
        mounting
            .drives
            .iter()
            .filter(is_live)
            .map(|(port, index, _)| (port.clone(), *index))
            .collect()
    }

    fn array(&self, drives: &[Place]) -> Array {
        let is_held =
            |place: &&Place| self.unit(place).function.as_ref().is_some_and(|it| it.is_in_array);
        let held: Vec<_> = drives.iter().filter(is_held).collect();
        match held.first().map(|place| self.unit(place).label) {
            None => Array::None,
            Some(Some(label)) if can_run(label, held.len()) => Array::Running(label.format.uuid),
            Some(_) => Array::Broken,
        }
    }

    fn content(&self, drives: &[Place], item: &MountItem) -> Content {
        let labels: Vec<_> = drives.iter().map(|place| self.unit(place).label).collect();
        if drives.is_empty() || drives.len() < item.drives.len() {
            return Content::Unread("its drives to appear".to_owned());
        }
        let Some(&label) = labels.iter().flatten().next() else { return Content::Blank };
        let Label { format, has_filesystem, .. } = label;
        match self.array(drives) {
            _ if labels.iter().flatten().any(|other| other.format != format) => {
                Content::Other("parts of several file systems".to_owned())
            }
            _ if labels.contains(&None) => Content::Unfinished(format.uuid),
            Array::None | Array::Broken if format.raid.is_some() => Content::Members(format.uuid),
            _ if has_filesystem => Content::Filesystem(format),
            _ => Content::Blank,
        }
    }

    pub(super) fn look_at_mount(&self, host: &HostName, item: &MountItem) -> Sight {
        let drives = self.drives(host, item);
        let mounting = self.servers[host].condition.mounts.get(&item.point);
        let live = mounting.map(|it| self.live_drives(it)).unwrap_or_default();
        let label = live.first().and_then(|place| self.unit(place).label);
        let point = match mounting.zip(label) {
            Some((mounting, label)) if can_run(label, live.len()) => {
                match drives.contains(&live[0]) {
                    true => Point::Mounted(Mounted {
                        format: Some(mounting.format),
                        device_path: device_path(mounting),
                        instance: mounting.instance,
                        missing_drives: (label.width - live.len()).try_into().unwrap_or_default(),
                        measured: mounting.measured.clone(),
                        nic: None,
                        lacks_pnfs: false,
                    }),
                    false => {
                        Point::Unusable(format!("something else is mounted at {}", item.point))
                    }
                }
            }
            _ if mounting.is_some() => Point::Stale,
            _ if self.servers[host].condition.remotes.contains_key(&item.point) => {
                Point::Unusable(format!("a source is mounted at {}", item.point))
            }
            _ => Point::Free,
        };
        let has_job =
            live.iter().any(|it| self.unit(it).function.as_ref().is_some_and(|it| it.has_job));
        Sight::Stack(Box::new(Stack {
            array: self.array(&drives),
            content: self.content(&drives, item),
            point,
            users: Vec::from_iter(has_job.then(|| FILE_USER.to_owned())),
            has_leftovers: false,
            is_connected: false,
            outage: None,
            work: mounting.map(|it| self.copies(host, item, it)).unwrap_or_default(),
        }))
    }

    pub(super) fn work_on_mount(
        &mut self,
        host: &HostName,
        item: &MountItem,
        step: MountStep,
    ) -> StepResult {
        let fail = |why: &str| Err(Setback::Failed(why.to_owned()));
        let mounting = self.servers[host].condition.mounts.get(&item.point).cloned();
        if step == MountStep::UnmountIfSent {
            return match self.look_at_mount(host, item) {
                Sight::Stack(it)
                    if matches!(it.point, Point::Mounted(_)) && it.work.unsent == 0 =>
                {
                    self.work_on_mount(host, item, MountStep::Unmount)
                }
                _ => Err(Setback::Unable("it cannot show that all is sent".to_owned())),
            };
        }
        let drives = match (&mounting, step) {
            (Some(mounting), MountStep::Unmount) => self.live_drives(mounting),
            _ => self.drives(host, item),
        };
        let functions = || drives.iter().filter_map(|place| self.unit(place).function.as_ref());
        let label = drives.first().and_then(|place| self.unit(place).label);
        let is_building = matches!(
            step,
            MountStep::Create | MountStep::Assemble | MountStep::Format | MountStep::Mount
        );
        match step {
            _ if is_building && (drives.is_empty() || drives.len() < item.drives.len()) => {
                return fail("a drive has gone");
            }
            _ if is_building && functions().any(|it| it.is_mounted || it.is_blocked) => {
                return fail("a drive is busy");
            }
            MountStep::Format
                if drives.iter().any(|(port, _)| self.cards[port].flaws.contains(&Flaw::Mkfs)) =>
            {
                return fail("mkfs met an I/O error (a simulated fault)");
            }
            MountStep::Assemble if !label.is_some_and(|label| can_run(label, drives.len())) => {
                return fail("too few of the array's drives are there");
            }
            MountStep::Mount
                if mounting.is_some()
                    || !matches!(self.content(&drives, item), Content::Filesystem(_)) =>
            {
                return fail("there is nothing to mount");
            }
            MountStep::Unmount if functions().any(|it| it.has_job) => return fail("it is busy"),
            MountStep::Stop if functions().any(|it| it.is_mounted) => {
                return fail("its array is busy");
            }
            _ => {}
        }
        self.counter += 1;
        let arrival = |place: &Place| self.unit(place).function.as_ref().map_or(0, |it| it.arrival);
        let new = label.map(|Label { format, .. }| Mounting {
            format,
            drives: drives.iter().map(|place| (place.0.clone(), place.1, arrival(place))).collect(),
            instance: self.counter,
            measured: None,
            copies: Vec::new(),
        });
        for place in &drives {
            self.work_on_drive(place, step, item.format, drives.len());
        }
        let mounts = &mut self.server(host).condition.mounts;
        match step {
            MountStep::Mount => mounts.extend(new.map(|new| (item.point.clone(), new))),
            MountStep::Unmount => drop(mounts.remove(&item.point)),
            MountStep::Start(_) | MountStep::Halt => {
                mounts.get_mut(&item.point).into_iter().for_each(|it| it.work_on_copies(item, step))
            }
            MountStep::Verify => {
                mounts.get_mut(&item.point).into_iter().for_each(|it| it.measured = measure(item))
            }
            _ => {}
        }
        Ok(None)
    }

    fn work_on_drive(
        &mut self,
        (port, index): &Place,
        step: MountStep,
        format: Option<Format>,
        width: usize,
    ) {
        let Some(unit) = self.cards.get_mut(port).map(|card| &mut card.units[*index]) else {
            return;
        };
        if matches!(step, MountStep::Create | MountStep::Format) {
            self.deeds.push(unit.erase(port.clone(), *index));
            unit.label = format.map(|format| Label {
                format,
                width,
                has_filesystem: step == MountStep::Format,
            });
        }
        let Some(function) = &mut unit.function else { return };
        match step {
            MountStep::Create | MountStep::Assemble => function.is_in_array = true,
            MountStep::Stop => function.is_in_array = false,
            MountStep::Mount | MountStep::Unmount => function.is_mounted = step == MountStep::Mount,
            _ => {}
        }
    }

    /// What an operator would do with `umount`.
    pub fn unmount_all(&mut self, host: &HostName) {
        self.server(host).condition.remotes.clear();
        for mounting in std::mem::take(&mut self.server(host).condition.mounts).values() {
            for place in self.live_drives(mounting) {
                self.work_on_drive(&place, MountStep::Unmount, None, 0);
            }
        }
    }
}

fn can_run(label: Label, drives: usize) -> bool {
    let is_mirror = matches!(label.format.raid, Some(Raid::Raid1 | Raid::Raid10));
    drives + usize::from(is_mirror) >= label.width
}

pub(super) fn device_path(mounting: &Mounting) -> String {
    match mounting.format.raid {
        Some(_) => format!("/dev/md{}", 127 - mounting.instance % 100),
        None => format!("/dev/nvme{}n1", mounting.instance % 100),
    }
}

/// A figure from here would pass for a measurement, so there is none.
pub(super) fn measure(item: &MountItem) -> Option<Measured> {
    let trial = item.verify.as_ref()?;
    let result = Verification {
        proof: Proof::Unverified.into(),
        detail: "this host is simulated, so nothing was read".to_owned(),
        bytes: 0,
        direct_bytes_per_second: None,
        plain_bytes_per_second: None,
    };
    let gpus = trial.gpus.iter().copied().map(Some).chain(trial.gpus.is_empty().then_some(None));
    Some(Measured { asked: trial.asked, results: gpus.map(|gpu| (gpu, result.clone())).collect() })
}
