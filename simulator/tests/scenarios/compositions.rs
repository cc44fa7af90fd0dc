//! Creating, resizing, moving and decomposing.

use laneyard_api::Code;
use laneyard_core::records::{Allocation, Goal, Record};
use laneyard_core::{Action, Model, check};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::key;
use serde_json::json;

use crate::racks::*;

fn site() -> Site {
    Site::new(rack(3, &["H100 H100 H100 H100", "PM174X+PM174X PM174X"]))
}

#[test]
fn one_failure_rolls_back_every_host_and_the_same_request_tries_again() {
    let mut site = site();
    site.flaw("a/4", Flaw::Bar, true);
    assert_eq!(site.compose("a", &gpus("[h1, h2]", 2)), "failed: ");
    says(
        site.get("a").unwrap().last_error.unwrap(),
        "gpu-4 failed on h2: the kernel found no room",
    );
    assert!(site.hardware.bound_ports().is_empty());

    site.flaw("a/4", Flaw::Bar, false);
    assert_eq!(
        site.compose("a", &gpus("[h1, h2]", 2)),
        "ready: gpu-1@h1, gpu-2@h1, gpu-3@h2, gpu-4@h2"
    );
    let before = site.model.generation();
    site.compose("a", &gpus("[h2, h1]", 2));
    assert_eq!(site.model.generation(), before);
}

#[test]
fn a_retry_prefers_devices_that_have_not_failed_on_that_host() {
    let mut site = site();
    site.flaw("a/1", Flaw::Bar, true);
    assert_eq!(site.compose("a", &gpus("h1", 2)), "failed: ");
    assert!(site.remove("a", "gpu-1", true).unwrap_err().detail.contains("holds nothing"));
    assert_eq!(site.compose("a", &gpus("h1", 2)), "ready: gpu-2@h1, gpu-3@h1");
}

#[test]
fn a_failed_resize_leaves_what_was_ready_and_a_later_fault_only_degrades() {
    let mut site = site();
    site.compose("a", &gpus("h1", 1));
    site.flaw("a/2", Flaw::Bar, true);
    assert_eq!(
        site.compose("a", "hosts: h1, devices: [{kind: gpu, ids: gpu-2}]"),
        "ready: gpu-1@h1"
    );
    let a = site.get("a").unwrap();
    assert_eq!((a.revision, a.ready_revision, a.last_error.is_some()), (2, Some(1), true));
    assert_eq!(a.spec["devices"], json!([{"kind": "gpu", "count": 1}]));
    assert_eq!(site.hardware.commands, 3, "gpu-1 was never unbound");

    site.flaw("a/1", Flaw::Bar, true);
    assert_eq!(site.outcome("a"), "degraded: gpu-1@h1");
}

#[test]
fn shrinking_gives_up_idle_devices_first_and_waits_for_busy_ones() {
    let mut site = site();
    site.compose("a", &gpus("h1", 4));
    site.job("a/2", true);
    site.job("a/4", true);
    site.settle();
    assert_eq!(site.compose("a", &gpus("h1", 2)), "ready: gpu-2@h1, gpu-4@h1");
    assert_eq!(site.compose("a", &gpus("h1", 1)), "composing: gpu-2@h1, gpu-4@h1");
    assert!(site.get("a").unwrap().claims[1].code.as_ref().unwrap().is(Code::DeviceBusy));

    let commands = site.hardware.commands;
    assert_eq!(
        site.compose("a", &gpus("h1", 2)),
        "ready: gpu-2@h1, gpu-4@h1",
        "the release is withdrawn"
    );
    assert_eq!(site.hardware.commands, commands);
}

#[test]
fn releasing_a_host_rewrites_the_spec_and_the_last_one_decomposes() {
    let mut site = site();
    site.compose("a", &gpus("{count: 2, labels: {side: left}}", 1));
    site.delete("a", Some("h1"));
    assert_eq!(site.outcome("a"), "ready: gpu-2@h3");
    assert_eq!(site.get("a").unwrap().spec["hosts"]["count"], 1);
    site.delete("a", Some("h3"));
    assert!(site.put("a", &gpus("h1", 1)).unwrap_err().code.is(Code::Conflict));
    assert_eq!(site.outcome("a"), "gone");
}

#[test]
fn a_move_rewrites_both_specs_and_the_device_is_never_free() {
    let mut site = site();
    site.compose("a", &gpus("h1", 4));
    site.compose("b", "hosts: h2");
    for _ in 0..2 {
        site.move_to("b", "gpu-2").unwrap();
    }
    while !site.queue.is_empty() {
        assert_eq!(site.device("gpu-2").state.to_string(), "claimed");
        let next = site.queue.remove(0);
        site.happen(next);
    }
    assert_eq!(site.outcome("b"), "ready: gpu-2@h2");
    assert_eq!(
        site.get("b").unwrap().spec["devices"],
        json!([{"kind": "gpu", "count": 1, "ids": ["gpu-2"]}])
    );
    assert_eq!(site.get("a").unwrap().spec["devices"], json!([{"kind": "gpu", "count": 3}]));
}

#[test]
fn a_failed_move_goes_back_and_none_crosses_tenants() {
    let mut site = site();
    site.act(Action::PutTenant {
        settings: None,
        name: "other".parse().unwrap(),
        only_if: Default::default(),
    })
    .unwrap();
    site.compose("a", &gpus("h1", 1));
    site.compose("b", "hosts: h2");
    site.compose("other/b", "hosts: h3");
    assert!(
        site.move_to("other/b", "gpu-1")
            .unwrap_err()
            .detail
            .contains("not in a composition of tenant other")
    );

    site.flaw("a/1", Flaw::Bar, true);
    site.move_to("b", "gpu-1").unwrap();
    assert_eq!(site.outcome("b"), "ready: ");
    assert!(site.get("b").unwrap().last_error.is_some());
    site.flaw("a/1", Flaw::Bar, false);
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1");
}

#[test]
fn a_spec_that_a_move_has_taken_past_the_input_limit_still_loads() {
    let mut site = Site::new(rack(2, &[&["PM174X"; 64].join("+"), "H100"]));
    site.compose("a", &gpus("h1", 1));
    site.compose("b", &format!("hosts: h2, devices: [{}]", ["{kind: nvme}"; 64].join(",")));
    site.move_to("b", "gpu-1").unwrap();
    let stored = json!(site.model.composition(&key("b")).unwrap());
    let read: laneyard_core::records::Composition = serde_json::from_value(stored).unwrap();
    assert_eq!(read.shape.spec.devices.len(), 65);
}

#[test]
fn what_binds_together_is_lent_and_taken_back_together() {
    let mut site = site();
    let drive = "devices: [{kind: nvme}]";
    assert_eq!(site.compose("a", &format!("hosts: h1, {drive}")), "ready: nvme-3@h1");
    assert_eq!(site.compose("b", &format!("hosts: h2, {drive}")), "ready: nvme-1@h2, nvme-2@h2");
    assert!(
        site.remove("b", "nvme-1", true)
            .unwrap_err()
            .detail
            .contains("shares its port with nvme-2")
    );
    site.remove("b", "nvme-1 nvme-2", true).unwrap();
    assert_eq!(site.outcome("b"), "ready: ");
}

#[test]
fn the_checker_notices_damaged_records() {
    let mut site = site();
    site.compose("a", &gpus("h1", 1));
    site.compose("b", "hosts: h2, devices: [{kind: nvme, ids: nvme-1}]");
    let damaged = |change: &dyn Fn(Record) -> Vec<Record>| {
        check(&Model::load(site.model.generation(), 0, site.model.records().flat_map(change)))
            .join("; ")
    };
    let (gpu, drive) = (site.device("gpu-1").id, site.device("nvme-2").id);
    let found = damaged(&|record| {
        if matches!(record, Record::Allocation(_)) { vec![] } else { vec![record] }
    });
    assert!(
        found.contains("gpu-1 is claimed without an allocation") && found.contains("but has 0"),
        "{found}"
    );
    let found = damaged(&|record| match &record {
        Record::Claim(claim) if claim.device() == gpu => {
            let twin =
                laneyard_core::records::Claim { host: "h2".parse().unwrap(), ..(**claim).clone() };
            vec![record, twin.into()]
        }
        Record::Allocation(it) if it.id.device == drive => {
            vec![Allocation::whole(drive, key("a"), Goal::Keep("h2".parse().unwrap())).into()]
        }
        _ => vec![record],
    });
    assert!(
        found.contains("claimed by several hosts") && found.contains("has another owner"),
        "{found}"
    );
}
