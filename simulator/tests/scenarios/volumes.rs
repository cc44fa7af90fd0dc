//! Volumes: nothing but deleting one erases it.

use laneyard_api::{Code, FindingCode, list};
use laneyard_core::Action;
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;

use crate::racks::*;

fn on(host: &str) -> String {
    format!("hosts: {host}, storage: [{{mount: /ckpt, volume: v}}]")
}

/// With data in it, on h1.
fn in_use(spec: &str) -> Site {
    let mut site = Site::new(rack(2, &["PM174X PM174X PM174X H100"]));
    site.put_volume("v", spec).unwrap();
    says(site.compose("a", &on("h1")), "ready");
    site.touch("a/1");
    site
}

#[test]
fn it_moves_with_its_data_and_is_erased_when_it_is_deleted() {
    let mut site = in_use("drives: 2");
    let uuid = site.volume("v").unwrap().contents.uuid.unwrap();
    says(site.put("b", &on("h2")).unwrap_err(), "volume v is composed in a");
    says(site.put("a", &on("h2")).unwrap_err(), "must leave that host");
    says(site.delete_volume("v").unwrap_err(), "is composed in a");

    // Giving it up needs no leave to erase.
    assert_eq!(site.compose("a", "hosts: h1"), "ready: ");
    says(site.standing("nvme-1"), "reserved");
    says(site.put("b", "hosts: h2, devices: [{kind: nvme, count: 2}]").unwrap_err(), "2 reserved");
    assert_eq!(site.compose("b", &on("h2")), "ready: nvme-1@h2, nvme-2@h2");
    assert_eq!(site.get("b").unwrap().mounts[0].contents.uuid, Some(uuid));
    assert!(site.has_data("a/1"));

    site.delete("b", None);
    site.settle();
    site.delete_volume("v").unwrap();
    says(site.standing("nvme-1"), "dirty");
    site.settle();
    assert_eq!((site.standing("nvme-1"), site.has_data("a/1")), ("free".into(), false));
}

#[test]
fn neither_force_nor_a_dead_host_nor_a_rollback_nor_an_administrator_erases_it() {
    let mut site = in_use("drives: 2");
    site.job("a/1", true);
    site.force("a");
    assert_eq!(site.outcome("a"), "gone");

    site.flaw("a/4", Flaw::Driver, true);
    assert_eq!(site.compose("b", &format!("{}, devices: [{{kind: gpu}}]", on("h2"))), "failed: ");

    says(site.compose("b", &on("h2")), "ready");
    site.set_power(1, false);
    site.must(Action::Reclaim(name("h2")));
    assert_eq!(site.outcome("b"), "gone");

    says(site.act(Action::Erase(name("nvme-1"))).unwrap_err(), "erased only by deleting");
    site.must(Action::AdoptFabric { name: name("f"), erase_drives: true });
    says(site.compose("c", &on("h1")), "ready");
    assert!(site.has_data("a/1"));
}

#[test]
fn it_is_known_only_to_its_tenant_and_by_its_exact_name() {
    let mut site = in_use("");
    site.must(Action::PutTenant {
        settings: None,
        name: name("other"),
        only_if: Default::default(),
    });
    let refusal = site.put("other/b", &on("h2")).unwrap_err();
    assert_eq!(
        (refusal.code, refusal.detail.as_str()),
        (Code::Unsatisfiable.into(), "there is no volume `v`")
    );
    site.put_volume("v", "").unwrap();
    assert!(site.put_volume("v", "drives: 2").unwrap_err().code.is(Code::AlreadyExists));
}

#[test]
fn its_mount_point_and_mode_can_change_in_place() {
    let mut site = in_use("");
    let commands = site.hardware.commands;
    site.compose("a", "hosts: h1, storage: [{mount: /in, volume: v, read_only: true}]");
    assert_eq!((site.mounted("h1"), site.hardware.commands), ("/in".into(), commands));
    assert!(site.get("a").unwrap().mounts[0].read_only && site.has_data("a/1"));
}

#[test]
fn a_strange_drive_is_imported_with_its_file_system() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    site.compose("a", ONE_DRIVE);
    site.delete("a", None);
    site.settle();
    site.swap(&port("a/1"), 0);
    says(site.compose("a", ONE_DRIVE), "failed");
    says(site.put_volume("v", "ids: [nvme-2]").unwrap_err(), "nvme-2 is quarantined");
    site.put_volume("v", "ids: [nvme-2], import: true").unwrap();
    assert_eq!(site.volume("v").unwrap().contents.filesystem, None);
    assert_eq!(site.compose("b", &on("h1")), "ready: nvme-2@h1");
    assert_eq!(list(site.volume("v").unwrap().contents.filesystem), "ext4");
    assert!(site.has_data("a/1"));
}

#[test]
fn an_import_of_blank_drives_is_never_formatted() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    site.put_volume("v", "ids: [nvme-1], import: true").unwrap();
    assert_eq!(site.compose("a", &on("h1")), "failed: ");
    says(site.get("a").unwrap().last_error.unwrap(), "hold no file system; nothing was formatted");
}

#[test]
fn a_mirror_says_what_it_costs_and_goes_on_without_a_drive_that_it_never_trusts_again() {
    let mut site = in_use("redundancy: mirror");
    assert!(site.volume("v").unwrap().findings[0].code.is(FindingCode::Raid));
    let direct =
        "hosts: h1, devices: [{kind: gpu}], storage: [{mount: /ckpt, volume: v, gds: require}]";
    says(site.put("a", direct).unwrap_err(), "/ckpt is on raid1");

    site.flaw("a/2", Flaw::Pull, true);
    says(site.outcome("a"), "degraded");
    site.reboot_without_ledger(0);
    site.settle();
    assert_eq!(site.mounted("h1"), "/ckpt");
    site.delete("a", None);
    site.settle();
    site.flaw("a/2", Flaw::Pull, false);
    assert_eq!(site.compose("b", &on("h2")), "ready: nvme-1@h2");
    says(&site.volume("v").unwrap().findings[0].detail, "its mirror is without nvme-2");

    site.delete("b", None);
    site.flaw("a/1", Flaw::Pull, true);
    site.settle();
    says(site.put("b", &on("h2")).unwrap_err(), "nvme-1");
}

#[test]
fn after_a_restore_its_drives_wait_for_an_administrator() {
    let mut site = Site::new(rack(2, &["PM174X PM174X"]));
    site.put_volume("v", "drives: 2").unwrap();
    let backup = site.back_up();
    site.compose("a", &on("h1"));
    site.touch("a/1");
    site.delete("a", None);
    site.settle();

    // This database thinks that the volume has yet to be formatted.
    site.restore(backup);
    site.settle();
    site.must(Action::AdoptFabric { name: name("f"), erase_drives: true });
    says(site.put("b", &on("h2")).unwrap_err(), "the database was restored");
    site.put_volume("v", "ids: [nvme-1, nvme-2], import: true").unwrap();
    says(site.compose("b", &on("h2")), "ready");
    assert!(site.has_data("a/1"));
}

#[test]
fn one_that_a_restored_database_has_never_heard_of_is_adopted_and_imported_where_it_is() {
    let mut site = Site::new(rack(1, &["PM174X PM174X"]));
    let backup = site.back_up();
    site.put_volume("v", "drives: 2").unwrap();
    site.compose("a", &on("h1"));
    site.touch("a/1");
    site.restore(backup);
    site.settle();
    site.must(Action::AdoptFabric { name: name("f"), erase_drives: false });

    let import = "ids: [nvme-1, nvme-2], import: true";
    says(site.put_volume("v", import).unwrap_err(), "first `laneyard devices adopt nvme-1");
    site.adopt("rescue", "nvme-1 nvme-2").unwrap();
    site.settle();
    site.put_volume("v", import).unwrap();
    assert_eq!(site.compose("rescue", &on("h1")), "ready: nvme-1@h1, nvme-2@h1");
    site.delete("rescue", None);
    assert_eq!((site.outcome("rescue"), site.mounted("h1")), ("gone".into(), "".into()));
    assert!(site.has_data("a/1"));
}

#[test]
fn a_claimed_drive_that_has_left_its_slot_cannot_be_imported() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    site.compose("a", ONE_DRIVE);
    site.flaw("a/1", laneyard_simulator::hardware::Flaw::Pull, true);
    site.settle();
    says(site.put_volume("v", "ids: [nvme-1], import: true").unwrap_err(), "no longer in its slot");
}
