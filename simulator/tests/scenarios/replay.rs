//! Replays that are small enough to work out by hand.

use std::time::Duration;

use laneyard_api::document;
use laneyard_simulator::replay::{Policy, Report, Settings, Trace, replay};

const REFUSING: Settings = Settings {
    policy: Policy::Planner,
    may_wait: false,
    has_leases: false,
    max_gpus: None,
    server_gpus: 4,
    compose_time: Duration::ZERO,
};

/// On two switches of four GPUs. Each job is `SUBMITTED,SECONDS,GPUS`.
fn run(jobs: &str, settings: Settings) -> Report {
    let chassis = |name| format!("{{name: {name}, devices: [{{kind: gpu, count: 4}}]}}");
    let rack = format!(
        "{{hosts: [{{name: h1}}, {{name: h2}}], chassis: [{}, {}]}}",
        chassis("a"),
        chassis("b")
    );
    let trace = format!("submission_time,duration,num_gpu {jobs}").replace(' ', "\n");
    let (trace, rack) = (Trace::read(trace.as_bytes()), document::read(rack.as_bytes()));
    replay(&trace.unwrap(), &rack.unwrap(), &settings).unwrap()
}

#[test]
fn a_job_that_fits_no_one_server_is_split_by_the_pool_and_by_spanning_and_else_refused_or_kept_waiting()
 {
    let jobs = "0,100,3 0,100,3 10,40,2";
    let Report { pooled, fixed, fixed_spanning, .. } = run(jobs, REFUSING);
    let counts = [&pooled, &fixed, &fixed_spanning].map(|it| (it.refused, it.split));
    assert_eq!(counts, [(0, 1), (1, 0), (0, 1)]);
    assert!((pooled.usage - 680.0 / 800.0).abs() < 1e-9 && (fixed.usage - 0.75).abs() < 1e-9);

    let Report { pooled, fixed, .. } = run(jobs, Settings { may_wait: true, ..REFUSING });
    assert_eq!((pooled.queued, fixed.queued, fixed.mean_wait_seconds), (0, 1, 30.0));
}

#[test]
fn a_job_that_does_not_divide_among_its_hosts_takes_no_more_than_it_asks_for() {
    let report = run("0,100,7 0,100,1 200,100,1 200,100,7", REFUSING);
    for side in [report.pooled, report.fixed, report.fixed_spanning] {
        assert_eq!((side.started, side.split), (4, 0));
    }
}

#[test]
fn only_the_pool_pays_for_composing() {
    let settings = Settings { may_wait: true, compose_time: Duration::from_secs(60), ..REFUSING };
    let Report { pooled, fixed, .. } = run("0,100,8 100,100,8", settings);
    assert_eq!((pooled.mean_wait_seconds, fixed.mean_wait_seconds), ((60.0 + 120.0) / 2.0, 0.0));
    assert_eq!((pooled.split, fixed.split), (0, 0));
}

#[test]
fn small_jobs_pass_one_that_waits_and_one_that_can_never_fit_is_refused() {
    let report = run("0,100,6 1,10,9 2,10,4 3,10,1", Settings { may_wait: true, ..REFUSING });
    for side in [report.pooled, report.fixed, report.fixed_spanning] {
        assert_eq!((side.refused, side.queued, side.by_size[&4].mean_wait_seconds), (1, 1, 98.0));
    }
}

#[test]
fn leases_keep_a_long_job_from_stranding_a_switch_that_is_about_to_empty() {
    let jobs = "0,10,3 0,1000,2 1,1000,1 20,10,4";
    let splits = |settings| run(jobs, settings).pooled.split;
    assert_eq!((splits(REFUSING), splits(Settings { has_leases: true, ..REFUSING })), (1, 0));
    let rules = [Policy::FirstFit, Policy::BestFit, Policy::KnownEnds];
    assert_eq!(rules.map(|policy| splits(Settings { policy, ..REFUSING })), [2, 1, 0]);
}
