//! Stage-in and checkpoints, as counts alone. No byte moves, and every figure is marked as simulated.

use laneyard_api::agent::{Errand, ErrandKind, HostItem, MountItem, Tiering};
use laneyard_api::{Fetching, HostName, MountPoint, Port, Sending};
use laneyard_core::agent::host::{Effort, MountStep, Work};
use serde::{Deserialize, Serialize};

use super::sources::OUTAGE;
use super::{Hardware, Mounting};

/// What every folder of every store holds.
const OBJECTS: u64 = 1024;
const OBJECT_BYTES: u64 = 150_000_000;
const CHECKPOINT_BYTES: u64 = 40_000_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Copying {
    errand: Errand,
    percent: u64,
}

/// The checkpoints on a drive. They are numbered from 1, and sent in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    finished: u32,
    sent: u32,
}

impl Shelf {
    pub fn unsent(&self) -> u32 {
        self.finished - self.sent
    }
}

fn folder(tiering: &Tiering) -> String {
    format!("{}/{}", tiering.source.spec.address, tiering.request.to.prefix)
}

fn name(number: u32) -> String {
    format!("step-{number}000")
}

impl Hardware {
    pub(super) fn shelf(&self, mounting: &Mounting) -> Shelf {
        let first = self.live_drives(mounting).into_iter().next();
        first.map(|place| self.unit(&place).shelf.clone()).unwrap_or_default()
    }

    fn set_shelf(&mut self, mounting: &Mounting, shelf: &Shelf) {
        for (port, index) in self.live_drives(mounting) {
            self.card(&port).units[index].shelf.clone_from(shelf);
        }
    }

    /// The number of the newest checkpoint in a store's folder.
    fn newest_at(&self, folder: &str) -> Option<u32> {
        self.servers.values().filter_map(|it| it.condition.sent.get(folder).copied()).max()
    }

    pub(super) fn copies(&self, host: &HostName, item: &MountItem, mounting: &Mounting) -> Work {
        let (shelf, mut work) = (self.shelf(mounting), Work::default());
        let trouble = self.servers[host].condition.has_outage.then(|| OUTAGE.to_owned());
        work.unsent = if item.errands.iter().any(|it| it.kind() == ErrandKind::Send) {
            shelf.unsent()
        } else {
            0
        };
        for Copying { errand, percent } in &mounting.copies {
            if !item.errands.contains(errand) {
                work.has_outdated = true;
                continue;
            }
            let (percent, is_done) = (*percent, *percent == 100);
            let fetching = |objects: u64, bytes: u64, checkpoint| Fetching {
                is_listed: true,
                is_done,
                objects: objects * percent / 100,
                total_objects: objects,
                bytes: bytes * percent / 100,
                total_bytes: bytes,
                checkpoint,
                trouble: trouble.clone().filter(|_| !is_done),
                simulated: true,
                ..Fetching::default()
            };
            work.efforts
                .insert(errand.kind(), if is_done { Effort::Done } else { Effort::Running });
            match errand {
                Errand::Stage(it) => {
                    let objects = OBJECTS / if it.request.shard { it.rank.of.into() } else { 1 };
                    work.progress.stage_in = Some(fetching(objects, objects * OBJECT_BYTES, None));
                }
                Errand::Restore(it) => {
                    let newest = self.newest_at(&folder(it)).filter(|_| it.request.restore);
                    let files = u64::from(newest.is_some());
                    work.progress.restore =
                        Some(fetching(files, files * CHECKPOINT_BYTES, newest.map(name)));
                }
                Errand::Send(it) => {
                    let is_busy = shelf.unsent() > 0;
                    work.progress.checkpoints = Some(Sending {
                        on_drives: shelf.finished.min(it.request.keep).max(shelf.unsent()),
                        unsent: shelf.unsent(),
                        current: is_busy.then(|| name(shelf.sent + 1)),
                        bytes: CHECKPOINT_BYTES * percent / 100,
                        total_bytes: if is_busy { CHECKPOINT_BYTES } else { 0 },
                        newest_sent: (shelf.sent > 0).then(|| name(shelf.sent)),
                        trouble: trouble.clone().filter(|_| is_busy),
                        simulated: true,
                    });
                }
            }
        }
        work
    }

    /// Takes each of an entry's copies so much further, as the time between two looks would.
    pub fn copy_on(&mut self, host: &HostName, item: &HostItem, percent: u64) {
        let (HostItem::Mount(item), condition) = (item, &self.servers[host].condition) else {
            return;
        };
        let mounting = condition
            .mounts
            .get(&item.point)
            .filter(|it| !condition.has_outage && !it.copies.is_empty());
        let Some(mut mounting) = mounting.cloned() else { return };
        let mut shelf = self.shelf(&mounting);
        for copy in mounting.copies.iter_mut().filter(|it| it.percent < 100) {
            if copy.errand.kind() != ErrandKind::Send || shelf.unsent() > 0 {
                copy.percent = 100.min(copy.percent + percent);
            }
            match &copy.errand {
                _ if copy.percent < 100 => {}
                Errand::Restore(it) if it.request.restore && shelf.finished == 0 => {
                    let newest = self.newest_at(&folder(it)).unwrap_or(0);
                    shelf = Shelf { finished: newest, sent: newest };
                }
                Errand::Send(it) => {
                    (shelf.sent, copy.percent) = (shelf.sent + 1, 0);
                    self.server(host).condition.sent.insert(folder(it), shelf.sent);
                }
                Errand::Stage(_) | Errand::Restore(_) => {}
            }
        }
        self.set_shelf(&mounting, &shelf);
        self.server(host).condition.mounts.insert(item.point.clone(), mounting);
    }

    /// A job finishes one. Returns the drives that have it, which are none without a sender.
    pub fn finish_checkpoint(&mut self, host: &HostName, point: &MountPoint) -> Vec<(Port, usize)> {
        let has_sender =
            |it: &&Mounting| it.copies.iter().any(|it| it.errand.kind() == ErrandKind::Send);
        let mounting = self.servers[host].condition.mounts.get(point).filter(has_sender);
        let Some(mounting) = mounting.cloned() else { return Vec::new() };
        let shelf = self.shelf(&mounting);
        self.set_shelf(&mounting, &Shelf { finished: shelf.finished + 1, ..shelf });
        self.live_drives(&mounting)
    }
}

impl Mounting {
    pub(super) fn work_on_copies(&mut self, item: &MountItem, step: MountStep) {
        self.copies.retain(|it| {
            item.errands.contains(&it.errand) && step != MountStep::Start(it.errand.kind())
        });
        let started = item.errands.iter().filter(|it| step == MountStep::Start(it.kind()));
        self.copies.extend(started.map(|errand| Copying { errand: errand.clone(), percent: 0 }));
    }
}
