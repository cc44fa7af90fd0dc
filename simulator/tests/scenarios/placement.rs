//! What the planner chooses, and how it refuses.

use laneyard_api::list;
use laneyard_core::{Action, Input, step};
use laneyard_simulator::Site;
use laneyard_simulator::site::key;

use crate::racks::*;

/// Chassis `a` and `b` have 4 H100 each, `c` has 2 L40S and an A100, and only `b` has a drive.
fn site() -> Site {
    Site::new(rack(3, &["H100 H100 H100 H100", "H100 H100 H100 H100 PM174X", "L40S L40S A100"]))
}

fn switches(site: &mut Site, name: &str, spec: &str) -> String {
    site.put(name, spec).unwrap();
    list(site.get(name).unwrap().claims.iter().map(|claim| &claim.switch)).replace(", ", "")
}

#[test]
fn a_request_stays_under_one_switch_and_takes_the_smallest_hole() {
    let mut site = site();
    assert_eq!(switches(&mut site, "x", "hosts: h1, devices: [{kind: gpu, count: 2}]"), "cc");
    assert_eq!(
        switches(&mut site, "y", "hosts: h1, devices: [{kind: gpu, count: 2}, {kind: nvme}]"),
        "bbb"
    );
    assert_eq!(switches(&mut site, "z", "hosts: h2, devices: [{kind: gpu, model: h100}]"), "b");
    assert_eq!(switches(&mut site, "w", "hosts: h3, devices: [{kind: gpu, count: 4}]"), "aaaa");
}

#[test]
fn a_request_that_must_split_uses_the_fewest_switches_and_grows_beside_what_it_has() {
    let mut site = site();
    assert_eq!(switches(&mut site, "x", "hosts: h1, devices: [{kind: gpu, count: 6}]"), "aaaacc");
    let mut site = self::site();
    assert_eq!(switches(&mut site, "x", "hosts: h1, devices: [{kind: gpu, ids: gpu-6}]"), "b");
    assert_eq!(switches(&mut site, "x", "hosts: h1, devices: [{kind: gpu, count: 3}]"), "bbb");
}

#[test]
fn a_loose_entry_leaves_a_strict_one_what_it_needs_on_every_host() {
    let spec = "hosts: [h1, h2], devices: [{kind: gpu}, {kind: gpu, model: L40S}]";
    assert_eq!(switches(&mut Site::new(rack(2, &["L40S L40S", "H100 H100"])), "x", spec), "abab");
}

#[test]
fn a_refusal_gives_the_obstacle_the_amounts_and_a_request_that_fits() {
    let cases = [
        (
            "hosts: [h2, h3], devices: [{kind: nvme}]",
            422,
            "2 hosts need 2 NVMe drives in all, but only 1 is within reach. The nearest request that fits now is 1 NVMe drive on h2",
        ),
        (
            "hosts: h2, devices: [{kind: gpu, count: 8, model: H100}]",
            409,
            "h2 needs 8 H100 GPUs, but only 7 are available (1 claimed). The nearest request that fits now is 7 H100 GPUs on h2",
        ),
        (
            "hosts: [h2, h3], devices: [{kind: gpu, count: 6}]",
            422,
            "2 hosts need 12 GPUs in all, but only 11 are within reach. The nearest request that fits now is 5 GPUs on each of h2, h3",
        ),
        (
            "hosts: h2, devices: [{kind: gpu, model: A10}]",
            422,
            "h2 needs 1 A10 GPU, but none is within reach (the others are 1 A100 PCIe 80GB, 8 H100 PCIe, 2 L40S). The nearest request that fits now is 1 GPU on h2",
        ),
        (
            "hosts: h2, devices: [{kind: gpu, count: 5, locality: switch}]",
            422,
            "h2 needs 5 GPUs under one switch, but no switch has more than 4. The nearest request that fits now is 5 GPUs on h2, further apart",
        ),
        (
            "hosts: h1, devices: [{kind: gpu, count: 9}, {kind: nvme}]",
            409,
            "h1 would need 11 hot-plug ports, counting what it has now, but its limit is 10. The nearest request that fits now is 8 GPUs, 1 NVMe drive on h1",
        ),
        (
            "hosts: h2, devices: [{kind: gpu, ids: [gpu-1, gpu-2]}]",
            409,
            "gpu-1 is claimed by first. The nearest request that fits now is gpu-2, 1 GPU on h2",
        ),
        (
            "hosts: {count: 3, labels: {side: left}}, devices: [{kind: gpu}]",
            422,
            "the request is for 3 hosts with side=left, but only 2 are known, cabled, able to hot-plug and open to this tenant. The nearest request that fits now is 1 GPU on each of 2 hosts with side=left",
        ),
    ];
    for (spec, status, detail) in cases {
        let mut site = site();
        site.compose("first", "hosts: h1, devices: [{kind: gpu, ids: gpu-1}]");
        let before = site.model.generation();
        let refusal = site.put("x", spec).unwrap_err();
        assert_eq!((refusal.status, refusal.detail.as_str()), (status, detail));
        assert!(refusal.obstacle.is_some() && site.model.generation() == before);
        let nearest = refusal.nearest.unwrap().to_string();
        assert!(site.compose("x", &nearest[1..nearest.len() - 1]).starts_with("ready"));
    }
}

fn reasons(site: &Site, spec: &str) -> String {
    let spec = laneyard_api::document::read(format!("{{{spec}}}").as_bytes()).unwrap();
    let (key, only_if) = (key("new"), Default::default());
    let action = Action::Compose {
        key,
        only_if,
        spec,
        may_resize: true,
        allow_erase: true,
        queue_for: None,
    };
    step(&site.model, Input::Request { actor: "x".into(), action }, site.time())
        .unwrap()
        .reasons
        .join(" ")
}

#[test]
fn a_dry_run_says_which_host_and_switch_it_chose_and_what_was_wrong_with_the_next_best() {
    let mut site = site();
    site.compose("first", "hosts: h1, devices: [{kind: gpu, ids: gpu-1}]");
    assert_eq!(
        reasons(&site, "hosts: {count: 1}, devices: [{kind: gpu, count: 3, model: H100}]"),
        "h2 is the idlest host that matches. h2 gets its devices under switch a. The next best, \
         switch b, would leave 1 GPU free there, not 0; large gaps are kept for large requests."
    );
    assert_eq!(
        reasons(&site, "hosts: h3, devices: [{kind: gpu, count: 7, model: H100}]"),
        "h3 gets its devices under switches a, b: no one switch has them all free."
    );
}

#[test]
fn a_long_lease_goes_beside_another_and_a_short_one_into_the_smallest_hole() {
    let mut site = Site::new(rack(3, &["H100 H100 H100 H100"; 2]));
    site.compose("short", &format!("{}, lease: 1h", gpus("h1", 3)));
    site.compose("long", &format!("{}, lease: 30h", gpus("h2", 2)));
    let asking = |lease| reasons(&site, &format!("{}, lease: {lease}", gpus("h3", 1)));
    assert!(asking("1h").starts_with("h3 gets its devices under switch a."));
    assert!(asking("10h").starts_with(
        "h3 gets its devices under switch b. The next best, switch a, would on average have 2.7 \
         GPUs free beside it as other leases end, not 1.0"
    ));
}
