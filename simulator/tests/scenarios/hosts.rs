//! The gate, and hosts that have none, cannot hot-plug or run no agent.

use laneyard_api::{FindingCode, Gate};
use laneyard_core::Action;
use laneyard_simulator::Site;
use laneyard_simulator::site::Pending;

use crate::racks::*;

fn declare_off(site: &mut Site) {
    site.set_power(0, false);
    site.must(Action::DeclareOff { host: name("h1"), is_off: true });
    assert!(site.host("h1").keep_off);
    site.settle();
    assert!(!site.host("h1").keep_off, "it may be started again");
}

#[test]
fn after_a_boot_a_host_uses_nothing_until_the_director_confirms() {
    let mut site = Site::new(rack(1, &["H100"]));
    site.compose("a", ONE_GPU);
    site.cut(0);
    site.set_power(0, true);
    assert_eq!(site.outcome("a"), "degraded: gpu-1@h1");
    assert!(!site.set_job(&port("a/1"), 0, true));
    site.connect(0);
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1");
    site.job("a/1", true);
}

/// The host has called it released, restarts, and a job starts before the switch has unbound it.
fn restart_before_the_unbind(gate: Gate) -> bool {
    let mut hardware = rack(1, &["H100"]);
    facts(&mut hardware, "h1").gate = gate.clone();
    let mut site = Site::new(hardware);
    let is_warned = site.host("h1").findings.iter().any(|it| it.code.is(FindingCode::NoGate));
    assert_eq!(
        (site.host("h1").gated, is_warned),
        (Some(gate == Gate::Armed), gate != Gate::Armed)
    );
    site.compose("a", ONE_GPU);
    site.delete("a", None);
    site.run_except(|it| matches!(it, Pending::Command(_)));
    site.set_power(0, true);
    let has_started = site.set_job(&port("a/1"), 0, true);
    site.settle();
    has_started
}

#[test]
fn the_gate_keeps_a_job_off_a_device_that_is_about_to_be_unbound() {
    assert!(!restart_before_the_unbind(Gate::Armed));
}

#[test]
#[should_panic = "a/1 was unbound while in use"]
fn without_a_gate_the_guarantee_is_weaker_and_the_host_says_so() {
    restart_before_the_unbind(Gate::Missing);
}

#[test]
fn a_host_that_cannot_hot_plug_changes_only_while_it_is_off() {
    let mut hardware = rack(2, &["PM174X"]);
    facts(&mut hardware, "h1").hot_plug = false;
    let mut site = Site::new(hardware);
    assert_eq!(site.compose("any", "hosts: {count: 1}"), "ready: ");
    assert_eq!(site.get("any").unwrap().hosts, [name("h2")], "it is used only when named");

    assert_eq!(site.compose("a", ONE_DRIVE), "composing: nvme-1@h1");
    assert_eq!(site.waiting("a"), "h1 to be switched off, and `laneyard hosts off h1` to say so");
    says(
        site.act(Action::DeclareOff { host: name("h1"), is_off: true }).unwrap_err(),
        "it is not off",
    );
    declare_off(&mut site);
    says(site.waiting("a"), "the agent of host h1, which is offline");
    site.set_power(0, true);
    assert_eq!(site.outcome("a"), "ready: nvme-1@h1");

    // A binding that the switch has lost is not made again under a running host.
    site.hardware.unbind(&port("a/1"));
    assert_eq!(site.outcome("a"), "degraded: nvme-1@h1");
    declare_off(&mut site);
    site.set_power(0, true);
    site.settle();

    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: nvme-1@h1");
    assert!(site.get("a").unwrap().claims[0].needs_power_off);
    declare_off(&mut site);
    assert_eq!((site.outcome("a").as_str(), site.standing("nvme-1").as_str()), ("gone", "free"));
}

#[test]
fn without_an_agent_readiness_is_unconfirmed_and_another_host_cleans() {
    let mut hardware = rack(2, &["PM174X"]);
    hardware.server(&name("h1")).has_agent = false;
    let mut site = Site::new(hardware);
    assert_eq!(site.compose("a", ONE_DRIVE), "composing: nvme-1@h1");
    declare_off(&mut site);
    site.set_power(0, true);
    assert_eq!(site.outcome("a"), "ready: nvme-1@h1");
    assert!(site.get("a").unwrap().claims[0].unconfirmed);

    site.job("a/1", true);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: nvme-1@h1");
    declare_off(&mut site);
    says(site.told("device.cleaned")[0], "h2 cleaned nvme-1");
}
