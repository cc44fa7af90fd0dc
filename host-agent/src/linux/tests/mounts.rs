//! Single steps on a file system, for what can happen between a look and a step.

use laneyard_api::agent::{Format, HostEntry, HostItem, HostWant, MountItem};
use laneyard_api::{Filesystem, Uuid};
use laneyard_core::agent::host::{MountStep, Setback};

use super::bench::{Bench, DRIVE};

#[test]
fn a_mount_that_has_just_lost_its_drive_cannot_pass_for_one_with_everything_sent() {
    let bench = Bench::with(DRIVE, "");
    bench.kernel.add_storage_tools(&[]).unwrap();
    let item = MountItem {
        point: "/data".parse().unwrap(),
        drives: vec![bench.item.clone()],
        format: Some(Format { filesystem: Filesystem::Ext4, uuid: Uuid::of("it"), raid: None }),
        may_make: true,
        read_only: false,
        owner: None,
        cufile: None,
        verify: None,
        source: None,
        is_forced: false,
        errands: Vec::new(),
    };
    let entry =
        HostEntry { item: HostItem::Mount(item.clone().into()), ..bench.entry(HostWant::Drain) };
    let take = |step| bench.linux.0.work_on_mount(&entry, &item, step);
    for step in [MountStep::Format, MountStep::Mount, MountStep::UnmountIfSent, MountStep::Mount] {
        take(step).unwrap();
    }

    bench.kernel.remove(2).unwrap();
    let lost = Setback::Unable("it has just lost its drives".to_owned());
    assert_eq!(take(MountStep::UnmountIfSent), Err(lost));
    take(MountStep::Unmount).unwrap();
    assert_eq!(bench.log().iter().filter(|it| it.starts_with("umount")).count(), 2);
}
