//! When things break: dead hosts, lost devices, other people's bindings, bad cables, old backups.

use std::time::Duration;

use laneyard_api::FindingCode;
use laneyard_core::{Action, Target};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;

use crate::racks::*;

fn adopt_again(site: &mut Site) {
    site.must(Action::AdoptFabric { name: name("f"), erase_drives: false });
    site.settle();
}

#[test]
fn a_dead_host_keeps_its_devices_until_it_is_reclaimed_and_what_was_moved_keeps_its_data() {
    let mut site = Site::new(rack(2, &["PM174X PM174X H100"]));
    site.compose("a", "hosts: h1, devices: [{kind: nvme, count: 2}, {kind: gpu}]");
    site.compose("rescue", "hosts: h2");
    site.job("a/1", true);
    site.job("a/2", true);
    says(site.act(Action::Reclaim(name("h1"))).unwrap_err(), "it is not dead");
    site.cut(0);
    site.move_to("rescue", "nvme-1").unwrap();
    site.pass_time(Duration::from_secs(1_000_000));
    site.settle();
    assert_eq!(site.hardware.commands, 3);

    site.must(Action::Reclaim(name("h1")));
    assert_eq!([site.outcome("a"), site.outcome("rescue")], ["gone", "ready: nvme-1@h2"]);
    assert_eq!((site.has_data("a/1"), site.has_data("a/2")), (true, false));
    assert_eq!(site.told("claim.forced").len(), 3);

    site.connect(0);
    site.settle();
    assert!(site.hosts[0].ledger.desired.as_ref().unwrap().entries.is_empty());
}

#[test]
fn force_takes_only_what_is_in_use_and_that_is_cleaned_afterwards() {
    let mut site = Site::new(rack(1, &["PM174X H100"]));
    site.compose("a", "hosts: h1, devices: [{kind: nvme}, {kind: gpu}]");
    site.job("a/1", true);
    site.force("a");
    assert_eq!(site.outcome("a"), "gone");
    assert_eq!(site.told("claim.forced"), ["took nvme-1 from h1 by force"]);
    assert!(site.standing("nvme-1") == "free" && !site.has_data("a/1"));
}

#[test]
fn a_device_that_has_hung_one_host_is_not_passed_on_to_the_next() {
    let mut site = Site::new(rack(2, &["H100"]));
    site.compose("a", ONE_GPU);
    site.flaw("a/1", Flaw::Hang, true);
    site.force("a");
    assert_eq!(site.outcome("a"), "gone");
    says(site.standing("gpu-1"), "quarantined: it was taken from h1 while waiting for the kernel");
}

#[test]
fn a_surprise_removal_degrades_one_composition_until_the_device_is_back_or_removed() {
    let mut site = Site::new(rack(1, &["H100 H100 H100"]));
    site.compose("a", &gpus("h1", 2));
    site.compose("b", ONE_GPU);
    for is_out in [true, false, true] {
        site.flaw("a/1", Flaw::Pull, is_out);
        let state = if is_out { "degraded" } else { "ready" };
        assert_eq!(
            [site.outcome("a"), site.outcome("b")],
            [format!("{state}: gpu-1@h1, gpu-2@h1"), "ready: gpu-3@h1".into()]
        );
    }
    assert_eq!(site.waiting("a"), "a fault to clear: it has left its slot");
    site.remove("a", "gpu-1", false).unwrap();
    assert_eq!(site.outcome("a"), "ready: gpu-2@h1");
}

#[test]
fn a_device_replaced_under_a_running_host_stays_gated() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    site.compose("a", ONE_DRIVE);
    site.swap(&port("a/1"), 0);
    assert_eq!(site.outcome("a"), "degraded: nvme-1@h1");
    assert!(!site.set_job(&port("a/1"), 0, true));
    site.delete("a", None);
    site.settle();
    assert!(site.standing("nvme-2").starts_with("quarantined") && site.has_data("a/1"));
}

#[test]
fn a_foreign_binding_is_adopted_without_a_command_and_is_never_rolled_back() {
    let mut site = Site::new(rack(1, &["PM174X PM174X"]));
    for (at, slot) in [("a/1", 1), ("a/2", 2)] {
        site.bind_behind_our_back(&port(at), 0, slot);
        site.hardware.card(&port(at)).units[0].data = Some(0);
    }
    site.settle();
    assert_eq!(site.standing("nvme-1"), "foreign: someone else has bound it to h1");
    says(site.act(Action::Erase(name("nvme-1"))).unwrap_err(), "someone else has bound");

    site.flaw("a/1", Flaw::Driver, true);
    site.adopt("a", "nvme-1").unwrap();
    assert_eq!(site.outcome("a"), "degraded: nvme-1@h1");
    site.flaw("a/1", Flaw::Driver, false);
    assert_eq!(
        (site.outcome("a").as_str(), site.hardware.commands, site.has_data("a/1")),
        ("ready: nvme-1@h1", 0, true)
    );

    site.hardware.unbind(&port("a/2"));
    site.settle();
    says(site.standing("nvme-2"), "quarantined: someone else had bound it");
}

#[test]
fn a_device_that_turns_up_on_the_wrong_host_is_miscabling_and_stays_gated() {
    let mut site = Site::new(rack(2, &["H100"]));
    site.hardware.miscable(&name("h1"), &name("h2"), true);
    site.put("a", ONE_GPU).unwrap();
    site.run_except(|_| false);
    site.pass_time(Duration::from_secs(20));
    site.run_except(|_| false);
    assert!(
        site.host("h2").findings[0].code.is(FindingCode::Stray)
            && !site.set_job(&port("a/1"), 0, true)
    );
    assert_eq!(site.outcome("a"), "failed: ");
    says(
        site.get("a").unwrap().last_error.unwrap(),
        "h1 is miscabled: a device was bound for it, but it has turned up on h2",
    );
    says(site.put("b", ONE_GPU).unwrap_err(), "h1 is in maintenance: it is miscabled");

    site.hardware.miscable(&name("h1"), &name("h2"), false);
    site.must(Action::Maintain { target: Target::Host(name("h1")), reason: None });
    site.settle();
    assert_eq!(site.compose("a", ONE_GPU), "ready: gpu-1@h1");
}

#[test]
fn errors_are_reported_once_when_they_grow_and_forgotten_an_hour_after_they_stop() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.flaw("a/1", Flaw::Errors, true);
    site.settle();
    site.flaw("a/1", Flaw::Errors, false);
    site.settle();
    assert_eq!(site.told("link.link_errors").len(), 1);
    assert!(
        site.device("gpu-1").findings[0].code.is(FindingCode::LinkErrors)
            && site.device("gpu-2").findings.is_empty()
    );
    site.pass_time(Duration::from_secs(3600));
    assert_eq!(site.device("gpu-1").findings, []);
}

#[test]
fn quarantine_and_maintenance_take_nothing_away_and_have_a_way_back() {
    let targets = [
        Target::Device(name("gpu-1")),
        Target::Chassis(name("f"), name("a")),
        Target::Host(name("h1")),
    ];
    let maintenance = targets.map(|target| {
        [Some("a fan".to_owned()), None]
            .map(|reason| Action::Maintain { target: target.clone(), reason })
    });
    let quarantine = [
        Action::Quarantine { device: name("gpu-1"), reason: "a fan".into() },
        Action::Admit { device: name("gpu-1"), as_is: false },
    ];
    for [begin, end] in maintenance.into_iter().chain([quarantine]) {
        let mut site = Site::new(rack(1, &["H100"]));
        site.compose("a", ONE_GPU);
        site.must(begin);
        assert_eq!(site.outcome("a"), "ready: gpu-1@h1");
        site.delete("a", None);
        assert_eq!(site.outcome("a"), "gone");
        says(site.put("a", ONE_GPU).unwrap_err(), "a fan");
        site.must(end);
        assert_eq!(site.compose("a", ONE_GPU), "ready: gpu-1@h1");
    }
}

#[test]
fn a_restored_database_freezes_the_fabric_and_adoption_believes_the_hardware() {
    let mut site = Site::new(rack(2, &["H100 H100 PM174X PM174X"]));
    site.compose("kept", ONE_GPU);
    site.compose("gone", ONE_GPU);
    site.compose("leaving", ONE_DRIVE);
    site.delete("leaving", None);
    let backup = site.back_up();
    site.delete("gone", None);
    site.settle();
    // The drive that the backup would erase has since been given to someone else, on the same host.
    site.compose("new", "hosts: h1, devices: [{kind: nvme, ids: nvme-1}]");
    site.job("a/3", true);
    site.job("a/3", false);
    site.hardware.deeds.clear();

    let (commands, cleaned) = (site.hardware.commands, site.told("device.cleaned").len());
    site.restore(backup);
    site.settle();
    assert_eq!(site.waiting("leaving"), "fabric f to be adopted again");
    says(
        site.put("more", "hosts: h2, devices: [{kind: nvme}]").unwrap_err(),
        "frozen until `laneyard fabrics adopt f`",
    );
    site.restart_director();
    site.settle();
    assert_eq!(site.told("fabric.frozen").len(), 1);

    adopt_again(&mut site);
    assert_eq!(
        ["kept", "gone", "leaving"].map(|it| site.outcome(it)),
        ["ready: gpu-1@h1", "degraded: ", "gone"]
    );
    says(site.standing("nvme-1"), "foreign");
    says(site.standing("nvme-2"), "quarantined: the database was restored");
    assert!(site.hardware.cards[&port("a/3")].units[0].is_open());
    assert_eq!(
        site.told("device.cleaned")[cleaned..].iter().filter(|it| it.contains("nvme")).count(),
        0
    );
    // Only gpu-2, which is unbound, has been to a host and back to be reset: not to h1, where
    // nobody knows who has the foreign drive.
    says(site.told("device.cleaned")[cleaned], "h2 cleaned gpu-2");
    assert_eq!(site.hardware.commands, commands + 2);
    assert_eq!(site.compose("gone", ONE_GPU), "ready: gpu-2@h1");
}

#[test]
fn a_host_that_returns_long_after_a_restore_does_not_freeze_the_fabric_again() {
    let mut site = Site::new(rack(2, &["H100"]));
    let backup = site.back_up();
    site.compose("a", &gpus("h2", 1));
    site.cut(1);
    site.restore(backup);
    site.settle();
    adopt_again(&mut site);
    site.connect(1);
    site.adopt("a", "gpu-1").unwrap();
    assert_eq!(
        (site.outcome("a").as_str(), site.told("fabric.frozen").len()),
        ("ready: gpu-1@h2", 1)
    );
}
