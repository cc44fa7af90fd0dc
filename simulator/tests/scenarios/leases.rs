//! The end of a lease begins a drain, and loses no data.

use std::time::Duration;

use laneyard_api::Code;
use laneyard_core::Action;
use laneyard_simulator::Site;

use crate::racks::*;

const SCRATCH: &str = "hosts: h1, devices: [{kind: gpu}], storage: [{mount: /data}], lease: 1h";

fn leased(spec: &str) -> Site {
    let mut site = Site::new(rack(2, &["PM174X PM174X H100"]));
    site.put_tenant("default", "grace: 2h").unwrap();
    says(site.compose("a", spec), "ready");
    site
}

fn wait(site: &mut Site, minutes: u64) {
    for _ in 0..minutes * 2 {
        site.pass_time(Duration::from_secs(30));
        site.run_except(|_| false);
    }
}

#[test]
fn it_warns_once_and_then_drains_for_as_long_as_a_job_holds_on() {
    let mut site = leased(&format!("{ONE_GPU}, lease: 1h"));
    site.job("a/3", true);
    wait(&mut site, 40);
    assert!(site.told("composition.expiring").is_empty());
    wait(&mut site, 10);
    assert_eq!(site.told("composition.expiring").len(), 1);
    says(site.get("a").unwrap().state, "ready");

    wait(&mut site, 120);
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
    assert_eq!(site.told("composition.expiring").len(), 1);
    site.renew("a", Some("1h")).unwrap_err();
    site.job("a/3", false);
    assert_eq!(site.outcome("a"), "gone");
}

#[test]
fn it_is_renewed_only_within_the_tenants_limit_which_also_binds_those_who_ask_for_none() {
    let mut site = leased(ONE_GPU);
    site.put_tenant("t", "max_lease: 2h").unwrap();
    let drive = "hosts: h2, devices: [{kind: nvme}]";
    assert!(site.refusal("t/a", &format!("{drive}, lease: 3h")).code.is(Code::QuotaExceeded));
    site.compose("t/a", drive);
    for period in [Some("3h"), None] {
        assert!(site.renew("t/a", period).unwrap_err().code.is(Code::QuotaExceeded));
    }
    wait(&mut site, 100);
    site.renew("t/a", Some("2h")).unwrap();
    // Asking again, as a scheduler does, is no renewal.
    wait(&mut site, 100);
    says(site.compose("t/a", drive), "ready");
    wait(&mut site, 20);
    assert_eq!(site.outcome("t/a"), "gone");
    says(site.outcome("a"), "ready");
}

#[test]
fn scratch_is_kept_for_the_grace_period_and_then_erased() {
    let mut site = leased(SCRATCH);
    site.touch("a/1");
    wait(&mut site, 60);
    assert_eq!((site.outcome("a"), site.standing("gpu-1")), ("gone".into(), "free".into()));
    says(site.told("composition.expired")[0], "kept for 2h as volume a.data");
    wait(&mut site, 110);
    assert!(site.has_data("a/1"));
    wait(&mut site, 15);
    assert!(site.volume("a.data").is_none() && !site.has_data("a/1"));
    assert_eq!(site.standing("nvme-1"), "free");
}

#[test]
fn kept_scratch_can_be_composed_again_and_is_not_erased_under_its_user() {
    let mut site = leased(SCRATCH);
    site.touch("a/1");
    let uuid = site.get("a").unwrap().mounts[0].contents.uuid;
    wait(&mut site, 65);
    says(site.compose("b", "hosts: h2, storage: [{mount: /old, volume: a.data}]"), "ready");
    assert_eq!(site.get("b").unwrap().mounts[0].contents.uuid, uuid);
    wait(&mut site, 300);
    says(site.outcome("b"), "ready");
    assert!(site.has_data("a/1"));
}

#[test]
fn the_grace_period_of_a_raw_drive_starts_only_when_its_job_lets_go() {
    let mut site = leased(&format!("{ONE_DRIVE}, lease: 1h"));
    site.job("a/1", true);
    wait(&mut site, 290);
    site.job("a/1", false);
    wait(&mut site, 110);
    assert!(site.get("a").is_none() && site.has_data("a/1"));
    wait(&mut site, 15);
    assert!(!site.has_data("a/1"));
}

#[test]
fn a_restore_does_not_end_a_lease_whose_renewal_it_has_lost() {
    let mut site = leased(SCRATCH);
    let backup = site.back_up();
    site.renew("a", Some("9h")).unwrap();
    site.compose("b", "hosts: h2, devices: [{kind: nvme}]");
    wait(&mut site, 90);
    site.restore(backup);
    wait(&mut site, 10);
    site.must(Action::AdoptFabric { name: name("f"), erase_drives: false });
    wait(&mut site, 100);
    says(site.outcome("a"), "ready");
}

#[test]
fn a_kept_raw_drive_is_had_back_by_its_id_and_by_no_other_tenant() {
    let mut site = leased(&format!("{ONE_DRIVE}, lease: 1h"));
    site.touch("a/1");
    wait(&mut site, 65);
    let again = "hosts: h2, devices: [{kind: nvme, ids: [nvme-1]}]";
    site.put_tenant("t", "").unwrap();
    site.refusal("t/b", again);
    assert_eq!(site.compose("b", again), "ready: nvme-1@h2");
    wait(&mut site, 300);
    assert!(site.has_data("a/1") && site.get("b").unwrap().claims[0].device_path.is_some());
    site.renew("b", Some("1m")).unwrap();
    wait(&mut site, 115);
    assert!(site.get("b").is_none() && site.has_data("a/1"));
    wait(&mut site, 10);
    assert_eq!((site.standing("nvme-1"), site.has_data("a/1")), ("free".into(), false));
}

#[test]
fn another_length_in_the_spec_starts_it_again() {
    let mut site = leased(&format!("{ONE_GPU}, lease: 8h"));
    says(site.compose("a", &format!("{ONE_GPU}, lease: 1h")), "ready");
    wait(&mut site, 60);
    assert_eq!(site.outcome("a"), "gone");
}
