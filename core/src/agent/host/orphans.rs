//! Sources that are still mounted though their entries have gone, as after force or a restore.
//!
//! A drive's mount dies with its drives. A source's would go on showing one tenant's data to the
//! next, so the agent releases it unasked, as soon as nothing uses it.

use laneyard_api::agent::{HostDesired, HostEntry, HostItem, HostWant};

/// Those of `before` that must be released now that `desired` holds.
pub(super) fn left_by<'a>(
    before: impl Iterator<Item = &'a HostEntry>,
    desired: &HostDesired,
) -> Vec<HostEntry> {
    let is_orphan = |old: &&HostEntry| {
        matches!(&old.item, HostItem::Mount(item) if item.source.is_some())
            && desired.entries.iter().all(|new| new.id != old.id)
    };
    let release = |old: &HostEntry| match old.want {
        HostWant::Release => old.clone(),
        _ => {
            HostEntry { want: HostWant::Release, generation: old.generation.next(), ..old.clone() }
        }
    };
    before.filter(is_orphan).map(release).collect()
}
