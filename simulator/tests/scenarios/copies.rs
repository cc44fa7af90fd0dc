//! Stage-in and checkpoints: a composition arrives with its data, and leaves without losing any.

use std::time::Duration;

use laneyard_core::agent::host::{MountStep, Step};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::Pending;

use crate::racks::*;

fn site() -> Site {
    let mut site = Site::new(rack(2, &["H100 H100 PM174X PM174X"]));
    site.put_source("lake", "kind: s3, address: 'https://s3.example.org/lake'").unwrap();
    site
}

fn spec(hosts: &str, more: &str) -> String {
    format!("hosts: {hosts}, devices: [{{kind: gpu}}], storage: [{{mount: /data, {more}}}]")
}

fn set_outage(site: &mut Site, has_it: bool) {
    site.hardware.server(&name("h1")).condition.has_outage = has_it;
}

/// With one checkpoint that cannot be sent.
fn stuck(more: &str) -> Site {
    let mut site = site();
    site.compose(
        "a",
        &format!("{more}{}", spec("h1", "checkpoints: {to: lake/run, deadline: 30m}")),
    );
    set_outage(&mut site, true);
    assert!(site.finish_checkpoint("a"));
    site
}

#[track_caller]
fn assert_kept_for_good(site: &mut Site) {
    assert_eq!(site.outcome("a"), "gone");
    let name = site.device("nvme-1").volume.expect("its drive is in a volume");
    assert_eq!(site.volume(name.as_str()).unwrap().expires_at, None);
    says(site.told("mount.checkpoints_kept")[0], name.as_str());
    says(site.volume(name.as_str()).unwrap().reason.unwrap(), "`checkpoints: lake/run` to send");
    assert_eq!(site.hardware.cards[&port("a/3")].units[0].shelf.unsent(), 1);
}

#[test]
fn it_is_ready_only_with_its_data_however_long_that_takes_and_is_staged_once() {
    let mut site = site();
    set_outage(&mut site, true);
    site.put("a", &spec("[h1, h2]", "stage_in: {from: lake/set, shard: true}")).unwrap();
    site.settle();
    site.pass_time(Duration::from_secs(3600));
    says(site.outcome("a"), "composing");
    says(site.mount_waits_for("a"), "does not answer");
    set_outage(&mut site, false);
    says(site.outcome("a"), "ready");
    let staged = |site: &Site| site.get("a").unwrap().mounts.remove(0).transfers.stage_in.unwrap();
    assert_eq!((staged(&site).objects, staged(&site).simulated), (512, true));

    set_outage(&mut site, true);
    site.reboot_without_ledger(0);
    says(site.outcome("a"), "ready");
    assert_eq!((site.told("mount.staged").len(), staged(&site).objects), (2, 512));
}

#[test]
fn no_host_can_join_a_set_that_is_sharded_already() {
    let (mut site, sharded) = (site(), "stage_in: {from: lake/set, shard: true}");
    site.compose("a", &spec("h1", sharded));
    says(site.refusal("a", &spec("[h1, h2]", sharded)).detail, "so h2 cannot join");
}

#[test]
fn a_release_frees_the_gpus_at_once_and_the_drives_once_all_is_sent() {
    let mut site = stuck("");
    site.delete("a", None);
    assert_eq!(
        (site.outcome("a"), site.standing("gpu-1")),
        ("decomposing: nvme-1@h1".into(), "free".into())
    );
    assert!(site.get("a").unwrap().mounts[0].sends_until.is_some());
    // It must be mounted again to be sent.
    site.reboot_without_ledger(0);
    says(site.outcome("a"), "decomposing");
    set_outage(&mut site, false);
    assert_eq!((site.outcome("a"), site.standing("nvme-1")), ("gone".into(), "free".into()));

    site.compose("b", &spec("h2", "checkpoints: {to: lake/run, restore: true}"));
    says(site.told("mount.restored")[0], "step-1000");
}

#[test]
fn past_its_deadline_the_drives_become_a_volume_that_can_still_send_them() {
    let mut site = stuck("");
    site.delete("a", None);
    site.settle();
    site.pass_time(Duration::from_secs(1800));
    assert_kept_for_good(&mut site);
    let volume = site.device("nvme-1").volume.unwrap();
    site.compose("b", &spec("h2", &format!("volume: {volume}, checkpoints: lake/run")));
    says(site.told("mount.checkpoint_sent")[0], "step-1000");
    site.delete("b", None);
    assert_eq!(site.outcome("b"), "gone");
    assert_eq!(site.volume(volume.as_str()).unwrap().reason, None);
}

#[test]
fn a_drive_that_is_pulled_out_is_waited_for_only_until_the_deadline() {
    let mut site = stuck("");
    site.swap(&port("a/3"), 0);
    site.settle();
    site.delete("a", None);
    site.settle();
    let awaited = site.get("a").unwrap().mounts.remove(0).waiting_for.unwrap();
    says(awaited, "nvme-1, which may have unsent checkpoints, to be ready, or else their deadline");
    site.pass_time(Duration::from_secs(1800));
    assert_eq!(site.outcome("a"), "gone");
    assert!(site.device("nvme-1").volume.is_some());
}

#[test]
fn a_last_checkpoint_is_kept_if_its_drive_is_pulled_just_before_the_unmount() {
    let mut site = site();
    site.compose("a", &spec("h1", "checkpoints: {to: lake/run, deadline: 30m}"));
    site.delete("a", None);
    let is_unmount = |it: &Pending| is_step(it, Step::Mount(MountStep::UnmountIfSent));
    site.run_except(is_unmount);
    assert!(site.queue.iter().any(is_unmount) && site.finish_checkpoint("a"));
    site.set_flaw(&port("a/3"), Flaw::Pull, true);
    site.settle();
    site.pass_time(Duration::from_secs(1800));
    site.set_flaw(&port("a/3"), Flaw::Pull, false);
    site.settle();
    assert_kept_for_good(&mut site);
}

#[test]
fn force_keeps_them_too_even_from_a_host_that_is_silent() {
    for is_silent in [false, true] {
        let mut site = stuck("");
        if is_silent {
            site.cut(0);
        }
        site.force("a");
        assert_kept_for_good(&mut site);
    }
}

#[test]
fn the_end_of_a_lease_does_not_start_a_grace_period_on_them() {
    let mut site = stuck("lease: 10m, ");
    for _ in 0..3 {
        site.pass_time(Duration::from_secs(1800));
        site.settle();
    }
    assert_kept_for_good(&mut site);
}

#[test]
fn force_with_nothing_unsent_leaves_no_volume() {
    let mut site = stuck("");
    set_outage(&mut site, false);
    site.settle();
    site.force("a");
    assert_eq!((site.outcome("a"), site.standing("nvme-1")), ("gone".into(), "free".into()));
}
