//! Whose data it is: what is erased, when, where, and on whose word.

use laneyard_api::Code;
use laneyard_api::rest::HostSettings;
use laneyard_core::Action;
use laneyard_core::agent::host::{self, Step};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::Pending;

use crate::racks::*;

fn written(hardware: laneyard_simulator::hardware::Hardware) -> Site {
    let mut site = Site::new(hardware);
    site.must(Action::PutTenant {
        settings: None,
        name: name("other"),
        only_if: Default::default(),
    });
    site.compose("a", ONE_DRIVE);
    site.job("a/1", true);
    site.job("a/1", false);
    site
}

fn is_erase(pending: &Pending) -> bool {
    matches!(pending, Pending::Work { action: host::Action::Do(_, Step::Erase), .. })
}

#[test]
fn every_release_cleans_but_a_move_does_not() {
    let mut site = written(rack(2, &["PM174X H100 ConnectX"]));
    site.compose("b", "hosts: h2, devices: [{kind: gpu}, {kind: nic}]");
    site.move_to("b", "nvme-1").unwrap();
    site.settle();
    assert!(site.has_data("a/1") && site.told("device.cleaned").is_empty());
    site.delete("b", None);
    assert_eq!(site.get("b").unwrap().erases, [name("nvme-1")]);
    assert_eq!(site.outcome("b"), "gone");
    assert!(!site.has_data("a/1"));
    assert_eq!(site.told("device.cleaned").len(), 2, "the drive and the GPU");
}

#[test]
fn a_resize_erases_only_with_leave_and_cannot_be_called_off_once_it_has_begun() {
    let mut site = written(rack(1, &["PM174X"]));
    assert!(site.put("a", "hosts: h1").unwrap_err().code.is(Code::WouldErase));
    says(site.remove("a", "nvme-1", false).unwrap_err(), "would erase nvme-1");
    assert_eq!(site.outcome("a"), "ready: nvme-1@h1");

    site.job("a/1", true);
    site.put_allowing("a", "hosts: h1", true).unwrap();
    site.settle();
    assert_eq!(site.compose("a", ONE_DRIVE), "ready: nvme-1@h1");
    assert!(site.has_data("a/1"));

    site.job("a/1", false);
    site.put_allowing("a", "hosts: h1", true).unwrap();
    site.run_except(is_erase);
    assert!(site.put("a", ONE_DRIVE).unwrap_err().code.is(Code::InsufficientCapacity));
}

#[test]
fn no_drive_on_a_card_is_erased_while_its_neighbour_is_in_use() {
    let mut site = written(rack(1, &["PM174X+PM174X"]));
    site.set_job(&port("a/1"), 1, true);
    site.put_allowing("a", "hosts: h1", true).unwrap();
    site.settle();
    assert_eq!(site.compose("a", ONE_DRIVE), "ready: nvme-1@h1, nvme-2@h1");
    assert!(site.has_data("a/1"));
}

#[test]
fn a_new_drive_is_quarantined_until_it_is_erased_or_admitted_as_it_is() {
    let mut layout = layout(1, &["PM174X PM174X PM174X H100"]);
    layout.chassis[0].slots.iter_mut().for_each(|slot| slot.endpoints[0].is_blank = false);
    let mut site = Site::new(build(layout));
    site.hardware.card(&port("a/3")).units[0].data = Some(0);
    assert_eq!(
        site.standing("nvme-1"),
        "quarantined: it is new here, so it may hold someone's data"
    );
    assert_eq!(site.standing("gpu-1"), "free");
    site.must(Action::Admit { device: name("nvme-1"), as_is: true });
    site.must(Action::Erase(name("nvme-2")));
    site.settle();
    assert_eq!(["nvme-1", "nvme-2"].map(|id| site.standing(id)), ["free"; 2]);
    assert!(site.device("nvme-2").serial.is_some() && site.has_data("a/3"));

    site.must(Action::AdoptFabric { name: name("f"), erase_drives: true });
    site.settle();
    assert!(site.standing("nvme-3") == "free" && !site.has_data("a/3"));
    assert_eq!(site.told("device.cleaned").len(), 2);
}

#[test]
fn once_a_cleaning_host_is_named_only_it_cleans_and_it_takes_no_compositions() {
    let mut site = written(rack(2, &["PM174X"]));
    let name_it = |host: &str| Action::ConfigureHost {
        host: name(host),
        settings: HostSettings { cleaning: Some(true), agentless: None },
    };
    says(site.act(name_it("h1")).unwrap_err(), "can have no compositions");
    site.must(name_it("h2"));
    assert!(site.put("b", "hosts: h2").unwrap_err().code.is(Code::Unsatisfiable));

    site.cut(1);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "gone");
    assert_eq!(
        site.standing("nvme-1"),
        "dirty: no cleaning host can take it (the agent of host h2 is offline)"
    );
    site.connect(1);
    site.settle();
    says(site.told("device.cleaned")[0], "h2 cleaned nvme-1");
    assert!(site.standing("nvme-1") == "free" && !site.has_data("a/1"));
}

#[test]
fn a_dirty_drive_is_shown_to_no_other_tenants_host() {
    let mut site = written(rack(2, &["PM174X"]));
    site.compose("other/b", "hosts: h2");
    site.set_power(0, false);
    site.must(Action::Reclaim(name("h1")));
    site.settle();
    says(site.standing("nvme-1"), "dirty: no host can clean it now");
    assert_eq!(site.hardware.bound_ports(), []);

    site.delete("other/b", None);
    site.pass_time(std::time::Duration::from_secs(1));
    site.run_except(is_erase);
    says(site.standing("nvme-1"), "dirty: it is being cleaned on h2");
    says(site.put("other/b", "hosts: h2").unwrap_err(), "h2 is cleaning nvme-1");
    site.put("c", "hosts: h2").unwrap();
    site.settle();
    assert!(site.standing("nvme-1") == "free" && !site.has_data("a/1"));
}

#[test]
fn a_drive_that_no_host_can_clean_is_tried_once_on_each_and_says_why() {
    let mut site = written(rack(2, &["PM174X"]));
    site.flaw("a/1", Flaw::Bar, true);
    site.delete("a", None);
    site.settle();
    says(
        site.standing("nvme-1"),
        "dirty: no host can clean it now (h1 has tried, but it did not come up)",
    );
    assert_eq!(site.hardware.commands, 6);
    site.flaw("a/1", Flaw::Bar, false);
    site.must(Action::Erase(name("nvme-1")));
    site.settle();
    assert_eq!(site.standing("nvme-1"), "free");
}

#[test]
fn a_drive_that_has_taken_anothers_slot_is_never_erased_in_its_place() {
    let mut site = written(rack(1, &["PM174X"]));
    site.delete("a", None);
    site.run_except(is_erase);
    site.swap(&port("a/1"), 0);
    site.settle();
    site.must(Action::AdoptFabric { name: name("f"), erase_drives: false });
    site.settle();
    assert!(site.has_data("a/1"));
    says(site.standing("nvme-2"), "quarantined: it has taken the slot of nvme-1");
}

#[test]
fn an_erase_that_outlives_its_agent_is_waited_for_and_what_is_in_use_cannot_be_erased() {
    let mut site = written(rack(1, &["PM174X"]));
    says(site.act(Action::Erase(name("nvme-1"))).unwrap_err(), "belongs to a");
    site.delete("a", None);
    site.run_except(is_erase);
    site.restart_agent(0);
    site.run_except(is_erase);
    assert_eq!(site.waiting("a"), "a step that the agent began before its restart");
    assert_eq!(site.outcome("a"), "gone");
}
