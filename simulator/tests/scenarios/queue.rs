//! Requests that wait their turn.

use laneyard_api::Code;
use laneyard_simulator::Site;

use crate::racks::*;

fn of_model(host: &str, count: u32, model: &str) -> String {
    format!("hosts: {host}, devices: [{{kind: gpu, count: {count}, model: {model}}}]")
}

/// `x` and `y` have an H100 each, and one is free.
fn busy() -> Site {
    let mut site = Site::new(rack(3, &["H100 H100 H100 L40S PM174X"]));
    ["x", "y"]
        .iter()
        .for_each(|name| says(site.compose(name, &of_model("h1", 1, "H100")), "ready"));
    site
}

#[test]
fn a_large_request_is_not_starved_and_holds_up_only_those_for_the_same_devices() {
    let mut site = busy();
    site.queue("large", &of_model("h2", 3, "H100"), "1d").unwrap();
    let small = of_model("h1", 1, "H100");
    says(site.refusal("small", &small), "number 1 in the queue");
    site.queue("small", &small, "1d").unwrap();
    assert_eq!(site.compose("any", ONE_GPU), "ready: gpu-4@h1");
    says(site.compose("drive", ONE_DRIVE), "ready");

    site.delete("x", None);
    assert_eq!([site.outcome("large"), site.outcome("small")], ["queued: "; 2]);
    let [large, small] = ["large", "small"].map(|it| site.get(it).unwrap().queue.unwrap());
    assert_eq!((large.position, small.position), (1, 2));
    says(large.waiting_for, "H100");
    says(small.waiting_for, "number 1 in the queue");

    site.delete("y", None);
    assert_eq!(site.outcome("large"), "ready: gpu-1@h2, gpu-2@h2, gpu-3@h2");
    assert_eq!(site.get("small").unwrap().queue.unwrap().position, 1);
    site.delete("large", None);
    says(site.outcome("small"), "ready");
}

#[test]
fn a_place_outlasts_a_restart_and_a_repeat_and_ends_when_its_time_is_up() {
    let mut site = busy();
    let large = of_model("h2", 3, "H100");
    site.queue("first", &large, "10m").and(site.queue("second", &large, "1d")).unwrap();
    site.restart_director();
    site.settle();
    site.queue("first", &large, "10m").unwrap();
    assert_eq!(site.get("first").unwrap().queue.unwrap().position, 1);

    (0..5).for_each(|_| site.settle());
    assert_eq!(site.outcome("first"), "failed: ");
    says(site.get("first").unwrap().last_error.unwrap(), "waited in the queue");
    site.delete("second", None);
    assert_eq!(site.outcome("second"), "gone");
    says(site.compose("small", &of_model("h1", 1, "H100")), "ready");
}

#[test]
fn what_could_never_fit_is_not_queued() {
    let mut site = busy();
    assert!(
        site.queue("a", &of_model("h2", 4, "H100"), "1d").unwrap_err().code.is(Code::Unsatisfiable)
    );
    site.put_tenant("t", "quota: [{kind: gpu, count: 1}]").unwrap();
    assert!(site.queue("t/a", &gpus("h2", 2), "1d").unwrap_err().code.is(Code::QuotaExceeded));
}

#[test]
fn one_that_waits_for_its_own_quota_holds_up_nobody() {
    let mut site = busy();
    site.put_tenant("t", "quota: [{kind: gpu, count: 1}]").unwrap();
    site.compose("t/a", &of_model("h2", 1, "L40S"));
    site.queue("t/b", &of_model("h2", 1, "H100"), "1d").unwrap();
    says(site.compose("z", &of_model("h1", 1, "H100")), "ready");
    site.delete("t/a", None);
    site.delete("z", None);
    says(site.outcome("t/b"), "ready");
}

#[test]
fn memory_is_queued_for_too() {
    let mut site = memory_site("", "size: 16GiB");
    site.compose("x", &memory("h1", "size: 8GiB"));
    site.queue("large", &memory("h2", "size: 16GiB"), "1d").unwrap();
    says(site.refusal("small", &memory("h3", "size: 2GiB")), "the same memory");
    says(site.put_region("r", "size: 2GiB").unwrap_err(), "the same memory");
    site.delete("x", None);
    says(site.outcome("large"), "ready");
}

#[test]
fn a_tenant_keeps_no_more_idle_than_its_quota_would_let_it_hold() {
    let mut site = busy();
    site.put_tenant("t", "quota: [{kind: gpu, model: H100, count: 0}, {kind: nvme, count: 0}]")
        .unwrap();
    site.queue("t/hog", &gpus("h2", 4), "1d").unwrap();
    says(site.compose("z", &of_model("h1", 1, "H100")), "ready");
}
