//! Choosing which drives and mounts to take readings of.

use laneyard_api::agent::{EntryId, HostEntry, HostItem, HostOutcome, HostReport, HostWant};
use laneyard_api::{Kind, MountPoint};

#[derive(Clone, Debug)]
pub enum Patient {
    /// By the path of its disk.
    Drive(String),
    Mount(MountPoint),
}

/// Only what is ready and staying, since a reading holds its subject open for a moment.
pub(crate) fn patients(entries: &[HostEntry], report: &HostReport) -> Vec<(EntryId, Patient)> {
    let patient = |entry: &HostEntry| match (&entry.item, &report.answers.get(&entry.id)?.outcome) {
        (HostItem::Device(_), HostOutcome::Ready(found))
            if entry.id.device()?.kind == Kind::Nvme =>
        {
            found.device_path.clone().map(Patient::Drive)
        }
        // A source whose server is away would hold up every other reading.
        (HostItem::Mount(item), HostOutcome::Mounted(_)) if item.source.is_none() => {
            Some(Patient::Mount(item.point.clone()))
        }
        _ => None,
    };
    let staying = entries.iter().filter(|it| it.want == HostWant::Use);
    staying.filter_map(|it| Some((it.id.clone(), patient(it)?))).collect()
}
