//! Scratch file systems: made once, brought back after anything, and undone in reverse.

use laneyard_api::{Code, list};
use laneyard_core::agent::host::{Action, MountStep, Step};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::Pending;

use crate::racks::*;

const ARRAY: &str = "hosts: h1, devices: [{kind: gpu}], storage: [{mount: /data, drives: 2}]";
const ALL_READY: &str = "ready: gpu-1@h1, nvme-1@h1, nvme-2@h1";

fn site() -> Site {
    Site::new(rack(2, &["H100 PM174X PM174X PM174X PM174X PM174X"]))
}

fn step_of(pending: &Pending) -> Option<MountStep> {
    match pending {
        Pending::Work { action: Action::Do(_, Step::Mount(step)), .. } => Some(*step),
        _ => None,
    }
}

/// Lets everything happen, calling `upset` after the first of each step. Returns the steps taken.
fn steps(site: &mut Site, mut upset: impl FnMut(&mut Site, MountStep)) -> Vec<MountStep> {
    let mut taken = Vec::new();
    for _ in 0..40 {
        site.run_except(|it| step_of(it).is_some());
        let Some(at) = site.queue.iter().position(|it| step_of(it).is_some()) else {
            site.pass_time(std::time::Duration::from_secs(3));
            continue;
        };
        let (step, pending) = (step_of(&site.queue[at]).unwrap(), site.queue.remove(at));
        site.happen(pending);
        if !taken.contains(&step) {
            upset(site, step);
        }
        taken.push(step);
    }
    taken
}

#[test]
fn it_comes_up_in_order_and_goes_down_in_reverse() {
    use MountStep::*;
    let mut site = site();
    site.put("a", ARRAY).unwrap();
    assert_eq!(site.get("a").unwrap().mounts[0].contents.uuid, None);
    assert_eq!(steps(&mut site, |_, _| {}), [Create, Format, Mount, Tune]);
    assert_eq!((site.outcome("a"), site.mounted("h1")), (ALL_READY.into(), "/data".into()));
    assert!(site.get("a").unwrap().mounts[0].contents.uuid.is_some());
    site.touch("a/2");
    site.delete("a", None);
    assert_eq!(steps(&mut site, |_, _| {}), [Unmount, Stop]);
    assert_eq!((site.outcome("a"), site.mounted("h1")), ("gone".into(), "".into()));
    assert!(!site.has_data("a/2"));
}

#[test]
fn a_crash_or_a_reboot_after_any_step_repeats_none_that_writes() {
    for reboots in [false, true] {
        let mut site = site();
        let upset = |site: &mut Site, _| match reboots {
            true => site.reboot_without_ledger(0),
            false => site.restart_agent(0),
        };
        site.put("a", ARRAY).unwrap();
        let taken = steps(&mut site, upset);
        let count = |step| taken.iter().filter(|it| **it == step).count();
        assert_eq!([MountStep::Create, MountStep::Format].map(count), [1, 1], "{taken:?}");
        assert_eq!((site.outcome("a"), site.mounted("h1")), (ALL_READY.into(), "/data".into()));
        site.delete("a", None);
        steps(&mut site, upset);
        assert_eq!((site.outcome("a"), site.mounted("h1")), ("gone".into(), "".into()));
    }
}

#[test]
fn once_it_has_been_ready_not_even_blank_drives_are_formatted() {
    let mut site = site();
    site.compose("a", ARRAY);
    for at in ["a/2", "a/3"] {
        site.hardware.card(&port(at)).units[0].label = None;
    }
    site.reboot_without_ledger(0);
    assert_eq!(steps(&mut site, |_, _| {}), []);
    says(site.outcome("a"), "degraded");
    says(site.mount_waits_for("a"), "its drives hold no file system, not 4c616e65");
}

#[test]
fn a_free_drive_with_a_file_system_on_it_is_not_formatted() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    site.swap(&port("a/1"), 0);
    says(site.compose("a", "hosts: h1, storage: [{mount: /data}]"), "failed");
    says(site.get("a").unwrap().last_error.unwrap(), "another file system");
}

#[test]
fn a_drive_leaves_only_once_nothing_reads_it_and_an_idle_gpu_leaves_alone() {
    let mut site = site();
    site.compose("a", ARRAY);
    site.job("a/2", true);
    site.remove("a", "gpu-1", false).unwrap();
    assert_eq!(site.outcome("a"), "ready: nvme-1@h1, nvme-2@h1");
    says(site.remove("a", "nvme-1", true).unwrap_err(), "leave only together, with the mount");

    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: nvme-1@h1, nvme-2@h1");
    let a = site.get("a").unwrap();
    assert_eq!([&a.mounts[0].code, &a.claims[1].code], [&Some(Code::DeviceBusy.into()); 2]);
    says(site.waiting("a"), "/data is in use: process 4242 (python)");
    site.job("a/2", false);
    assert_eq!(site.outcome("a"), "gone");
}

#[test]
fn force_takes_the_drives_and_the_next_mount_clears_away_the_dead_one() {
    let mut site = site();
    site.compose("a", ARRAY);
    site.job("a/2", true);
    site.force("a");
    assert_eq!((site.outcome("a"), site.mounted("h1")), ("gone".into(), "/data".into()));
    assert_eq!(site.compose("b", ARRAY), ALL_READY);
    site.touch("a/2");
}

#[test]
fn another_shape_at_the_same_path_would_erase_but_another_owner_does_not() {
    let mut site = site();
    site.compose("a", ARRAY);
    site.touch("a/2");
    let same = ARRAY.replace("drives: 2", "drives: 2, owner: 7, layout: raid0, filesystem: xfs");
    assert_eq!(site.compose("a", &same), ALL_READY);
    assert!(site.has_data("a/2"));

    let wider = ARRAY.replace("drives: 2", "drives: 3");
    let refusal = site.put("a", &wider).unwrap_err();
    assert!(refusal.code.is(Code::WouldErase));
    says(refusal, "nvme-1, nvme-2");

    // If the new drives do not come up, the old mount is untouched.
    site.flaw("a/6", Flaw::Bind, true);
    site.put_allowing("a", &wider, true).unwrap();
    assert_eq!(site.outcome("a"), ALL_READY);
    assert!(site.has_data("a/2"));
    site.flaw("a/6", Flaw::Bind, false);
    site.put_allowing("a", &wider, true).unwrap();
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1, nvme-3@h1, nvme-4@h1, nvme-5@h1");
    assert_eq!(site.mounted("h1"), "/data");
}

#[test]
fn a_release_that_waits_for_a_user_can_be_called_off() {
    let mut site = site();
    site.compose("a", ARRAY);
    site.job("a/2", true);
    site.put_allowing("a", ONE_GPU, true).unwrap();
    says(site.outcome("a"), "composing");
    assert_eq!(site.compose("a", ARRAY), ALL_READY);
    assert!(site.has_data("a/2"));
}

#[test]
fn raw_drives_and_a_mounts_drives_never_change_places() {
    let mut site = site();
    site.compose("a", ONE_DRIVE);
    site.touch("a/2");
    assert!(
        site.put("a", "hosts: h1, storage: [{mount: /data}]")
            .unwrap_err()
            .code
            .is(Code::WouldErase)
    );
    let both = format!("{ONE_DRIVE}, storage: [{{mount: /data, drives: 2, layout: separate}}]");
    assert_eq!(site.compose("a", &both), "ready: nvme-1@h1, nvme-2@h1, nvme-3@h1");
    assert_eq!(site.mounted("h1"), "/data/0, /data/1");
    assert!(site.has_data("a/2"));
}

#[test]
fn size_and_throughput_choose_the_number_of_drives() {
    let mut layout = layout(1, &["PM174X PM174X PM174X PM174X PM174X"]);
    for (slot, terabytes) in layout.chassis[0].slots.iter_mut().zip([4, 4, 4, 8, 8]) {
        slot.endpoints[0].size_bytes = Some(laneyard_api::ByteSize(terabytes * 10_u64.pow(12)));
    }
    let mut site = Site::new(build(layout));
    let mut drives = |entry: &str| {
        site.delete("a", None);
        site.settle();
        site.put("a", &format!("hosts: h1, storage: [{{mount: /data, {entry}}}]"))
            .map(|()| list(&site.get("a").unwrap().mounts[0].drives))
    };
    assert_eq!(drives("size: 4TB").unwrap(), "nvme-1");
    assert_eq!(drives("size: 4TiB").unwrap(), "nvme-4");
    assert_eq!(drives("size: 12TB").unwrap(), "nvme-4, nvme-5");
    assert_eq!(drives("size: 1TB, throughput: 30GB/s").unwrap(), "nvme-1, nvme-2, nvme-3");
    let refusal = drives("size: 20TB").unwrap_err();
    assert!(refusal.code.is(Code::Unsatisfiable));
    says(refusal, "needs 3 NVMe drives of one model and known size for /data");
}

#[test]
fn what_a_host_cannot_mount_is_refused_before_anything_is_bound() {
    let mut hardware = rack(2, &["PM174X PM174X PM174X"]);
    facts(&mut hardware, "h2").missing_tools = vec!["mdadm".into()];
    let mut site = Site::new(hardware);
    site.compose("a", "hosts: h1, storage: [{mount: /data}]");
    let taken = site.put("b", "hosts: h1, storage: [{mount: /data/b}]").unwrap_err();
    says(&taken, "/data/b on h1 overlaps /data of a");
    assert!(taken.code.is(Code::InsufficientCapacity));
    says(
        site.put("b", "hosts: h2, storage: [{mount: /data, drives: 2}]").unwrap_err(),
        "h2 lacks mdadm",
    );
    assert_eq!(site.hardware.commands, 1);
    assert_eq!(
        site.compose("b", "hosts: {count: 1}, storage: [{mount: /data}]"),
        "ready: nvme-2@h2"
    );
}

#[test]
fn a_failed_mkfs_rolls_everything_back() {
    let mut site = site();
    site.flaw("a/3", Flaw::Mkfs, true);
    assert_eq!(site.compose("a", ARRAY), "failed: ");
    let problem = site.get("a").unwrap().last_error.unwrap();
    assert!(problem.detail.starts_with("/data failed on h1: "));
    says(problem, "mkfs met an I/O error");
    assert_eq!(site.hardware.bound_ports(), []);
}

#[test]
fn after_the_switch_has_lost_power_it_is_mounted_again_with_its_data() {
    let mut site = site();
    site.compose("a", ARRAY);
    site.touch("a/2");
    site.hardware.set_dark(true);
    says(site.outcome("a"), "degraded");
    site.hardware.set_dark(false);
    assert_eq!(site.outcome("a"), ALL_READY);
    site.touch("a/2");
}
