//! Quotas, what is set aside for a tenant, and what each has used.

use std::time::Duration;

use jiff::civil::date;
use laneyard_api::Code;
use laneyard_core::view;
use laneyard_simulator::Site;

use crate::racks::*;

fn with_tenant(settings: &str) -> Site {
    let mut site = Site::new(rack(3, &["H100 H100 L40S L40S PM174X PM174X"]));
    site.put_tenant("t", settings).unwrap();
    site
}

#[test]
fn a_quota_counts_compositions_and_volumes_until_they_have_let_go() {
    let mut site = with_tenant("quota: [{kind: gpu, count: 2}, {kind: nvme, count: 1}]");
    says(site.compose("t/a", &gpus("h1", 2)), "ready");
    let refusal = site.refusal("t/b", ONE_GPU);
    assert!(refusal.code.is(Code::QuotaExceeded));
    says(refusal, "may have 2 GPUs");
    assert!(site.refusal("t/a", &gpus("h1", 3)).code.is(Code::QuotaExceeded));

    site.put_volume("t/v", "").unwrap();
    assert!(site.put_volume("t/w", "").unwrap_err().code.is(Code::QuotaExceeded));
    assert!(site.refusal("t/b", ONE_DRIVE).code.is(Code::QuotaExceeded));
    says(site.compose("t/b", "hosts: h1, storage: [{mount: /v, volume: v}]"), "ready");

    site.job("a/1", true);
    site.delete("t/a", None);
    site.settle();
    assert!(site.refusal("t/c", &gpus("h2", 2)).code.is(Code::QuotaExceeded));
    says(site.compose("t/c", &gpus("h2", 1)), "ready");
}

#[test]
fn a_request_for_any_model_gets_one_that_the_quota_allows() {
    let mut site = with_tenant("quota: [{kind: gpu, model: H100, count: 0}]");
    assert_eq!(site.compose("t/a", &gpus("h1", 2)), "ready: gpu-3@h1, gpu-4@h1");
    assert!(site.refusal("t/b", ONE_GPU).code.is(Code::QuotaExceeded));
}

#[test]
fn a_lowered_quota_takes_nothing_and_lets_its_tenant_shrink() {
    let mut site = with_tenant("");
    site.compose("t/a", &gpus("h1", 3));
    site.put_tenant("t", "quota: [{kind: gpu, count: 1}]").unwrap();
    assert_eq!(site.outcome("t/a").matches('@').count(), 3);
    assert_eq!(site.compose("t/a", &gpus("h1", 2)).matches('@').count(), 2);
    assert!(site.refusal("t/a", &gpus("h1", 3)).code.is(Code::QuotaExceeded));
}

#[test]
fn memory_has_a_quota_too_which_regions_count_against() {
    let mut site = memory_site("", "size: 64GiB");
    site.put_tenant("t", "quota: [{kind: memory, size: 16GiB}]").unwrap();
    site.put_region("t/r", "size: 8GiB").unwrap();
    assert!(site.refusal("t/a", &memory("h1", "size: 10GiB")).code.is(Code::QuotaExceeded));
    says(site.compose("t/a", &memory("h1", "size: 8GiB")), "ready");
    assert!(site.put_region("t/s", "size: 2GiB").unwrap_err().code.is(Code::QuotaExceeded));
}

#[test]
fn what_is_set_aside_goes_to_no_other_tenant() {
    let mut site = with_tenant("hosts: h1, devices: [gpu-1, gpu-2]");
    says(site.refusal("a", ONE_GPU), "h1");
    says(site.refusal("a", "hosts: h2, devices: [{kind: gpu, ids: [gpu-1]}]"), "set aside");
    assert_eq!(site.compose("a", &gpus("{count: 1}", 2)), "ready: gpu-3@h2, gpu-4@h2");
    site.refusal("b", &gpus("h2", 1));
    says(site.put_tenant("u", "devices: gpu-1").unwrap_err(), "gpu-1");

    says(site.refusal("t/a", &gpus("h3", 1)), "h3");
    assert_eq!(site.compose("t/a", &gpus("{count: 1}", 2)), "ready: gpu-1@h1, gpu-2@h1");
}

#[test]
fn a_host_serves_one_tenant_until_the_last_of_its_devices_has_left() {
    let mut site = with_tenant("");
    site.compose("a", ONE_GPU);
    assert!(site.refusal("t/a", ONE_GPU).code.is(Code::InsufficientCapacity));
    site.job("a/1", true);
    site.delete("a", None);
    site.settle();
    says(site.refusal("t/a", ONE_GPU), "another tenant");
    site.job("a/1", false);
    site.settle();
    says(site.compose("t/a", ONE_GPU), "ready");
}

#[test]
fn usage_is_device_hours_by_tenant_and_day_whether_or_not_they_have_ended() {
    let hours = |count: u64| Duration::from_secs(count * 3600);
    let mut site = with_tenant("");
    let h100s = |count| format!("hosts: h1, devices: [{{kind: gpu, model: H100, count: {count}}}]");
    site.put("t/a", &h100s(2)).and(site.put_volume("v", "")).unwrap();
    for (spec, time) in [(h100s(2), 20), (h100s(1), 10)] {
        site.put("t/a", &spec).unwrap();
        site.run_except(|_| false);
        // Unlike `pass_time`, this leaves the agents no reason to be thought silent.
        site.now += hours(time);
    }
    site.delete("t/a", None);
    site.run_except(|_| false);
    site.now += hours(6);
    site.restart_director();

    let report = |tenant: Option<&str>, from, to| {
        let days = (date(1970, 1, from), date(1970, 1, to));
        let report = view::usage(&site.model, tenant.map(name).as_ref(), days, site.time());
        Vec::from_iter(
            report.items.iter().map(|it| format!("{} {} {:.1}", it.tenant, it.kind, it.hours)),
        )
    };
    assert_eq!(report(None, 1, 9), ["default nvme 36.0", "t gpu 50.0"]);
    assert_eq!(report(Some("t"), 1, 1), ["t gpu 44.0"]);
    assert_eq!(report(None, 2, 2), ["default nvme 12.0", "t gpu 6.0"]);
}
