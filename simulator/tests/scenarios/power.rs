//! Hosts with a BMC: restarts that a request allows, and proof that a dead host is off.

use std::time::Duration;

use laneyard_api::Power;
use std::sync::Arc;

use laneyard_core::Action;
use laneyard_core::records::Record;
use laneyard_simulator::Site;
use laneyard_simulator::site::{FABRIC, Pending};

use crate::racks::*;

fn site(can_hot_plug: bool) -> Site {
    let mut layout = layout(2, &["H100 H100 PM174X"]);
    layout.adapters[0].has_bmc = true;
    let mut hardware = build(layout);
    facts(&mut hardware, "h1").hot_plug = can_hot_plug;
    Site::new(hardware)
}

fn presses(site: &mut Site) -> Vec<bool> {
    site.presses.drain(..).map(|(_, is_on)| is_on).collect()
}

#[test]
fn a_host_is_restarted_only_for_the_change_that_allows_it() {
    let mut site = site(false);
    assert_eq!(site.compose("a", ONE_GPU), "composing: gpu-1@h1");
    says(site.waiting("a"), "or ask again with --allow-restart");
    assert!(site.presses.is_empty());

    site.allow_restart("a");
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1");
    assert_eq!(presses(&mut site), [false, true]);

    site.hardware.unbind(&port("a/1"));
    assert_eq!(site.outcome("a"), "degraded: gpu-1@h1");
    site.delete("a", None);
    assert_eq!((site.outcome("a").as_str(), presses(&mut site)), ("gone", vec![]));
}

#[test]
fn a_restart_waits_for_the_users_of_what_is_leaving() {
    let mut site = site(false);
    site.put("a", &gpus("h1", 2)).unwrap();
    site.allow_restart("a");
    site.settle();
    presses(&mut site);

    site.job("a/2", true);
    site.delete("a", None);
    site.allow_restart("a");
    site.settle();
    assert!(site.presses.is_empty());
    site.job("a/2", false);
    assert_eq!((site.outcome("a").as_str(), presses(&mut site)), ("gone", vec![false, true]));
    assert!(site.told("device.cleaned").iter().all(|it| it.starts_with("h1 cleaned")));
    assert_eq!((site.told("device.cleaned").len(), site.standing("gpu-2").as_str()), (2, "free"));
}

#[test]
fn a_host_that_was_off_is_not_started_just_to_give_devices_up() {
    let mut site = site(false);
    site.put("a", ONE_GPU).unwrap();
    site.allow_restart("a");
    site.settle();
    presses(&mut site);
    site.set_power(0, false);
    site.delete("a", None);
    site.allow_restart("a");
    assert_eq!((site.outcome("a").as_str(), presses(&mut site)), ("gone", vec![]));
}

#[test]
fn another_tenants_host_is_not_restarted() {
    let mut site = site(false);
    site.put_tenant("other", "").unwrap();
    // No request can bring this about, but an earlier version's database may hold it.
    assert_eq!(site.compose("other/b", "hosts: h2"), "ready: ");
    site.put("a", ONE_GPU).unwrap();
    site.edit_database(|record| {
        if let Record::Composition(it) = record
            && it.key.name.as_str() == "b"
        {
            let it = Arc::make_mut(it);
            it.proven.iter_mut().chain([&mut it.shape]).for_each(|it| it.hosts = vec![name("h1")]);
        }
    });
    site.allow_restart("a");
    site.settle();
    says(site.waiting("a"), "it serves another tenant too");
    assert!(site.presses.is_empty());
}

#[test]
fn nothing_is_bound_until_the_bmc_says_off_and_an_administrator_can_call_it_off() {
    let mut site = site(false);
    site.put("a", ONE_GPU).unwrap();
    site.allow_restart("a");
    for _ in 0..10 {
        site.pass_time(Duration::from_secs(31));
        site.run_except(|it| matches!(it, Pending::Power(..)));
    }
    assert_eq!((site.waiting("a").as_str(), site.hardware.commands), ("h1 to shut down", 0));

    site.restart_agent(FABRIC);
    site.must(Action::DeclareOff { host: name("h1"), is_off: false });
    assert_eq!((site.outcome("a").as_str(), presses(&mut site)), ("composing: gpu-1@h1", vec![]));
    assert!(!site.host("h1").restarting);
}

#[test]
fn a_fabric_that_cannot_hot_plug_changes_its_hosts_only_while_they_are_off() {
    let mut layout = layout(1, &["H100"]);
    (layout.adapters[0].has_bmc, layout.capabilities.hot_plug) = (true, false);
    let mut site = Site::new(build(layout));
    assert_eq!(site.compose("a", ONE_GPU), "composing: gpu-1@h1");
    site.allow_restart("a");
    assert_eq!(
        (site.outcome("a").as_str(), presses(&mut site)),
        ("ready: gpu-1@h1", vec![false, true])
    );
}

#[test]
fn a_silent_host_keeps_its_devices_until_its_bmc_says_that_it_is_off() {
    let mut site = site(true);
    site.compose("a", ONE_DRIVE);
    site.job("a/3", true);
    site.cut(0);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: nvme-1@h1");
    assert_eq!(site.host("h1").power, Some(Power::On.into()));
    says(site.act(Action::Reclaim(name("h1"))).unwrap_err(), "the BMC of h1 says that it is on");
    let declared = site.act(Action::DeclareOff { host: name("h1"), is_off: true });
    says(declared.unwrap_err(), "says that it is on");

    site.set_power(0, false);
    assert_eq!((site.outcome("a").as_str(), site.standing("nvme-1").as_str()), ("gone", "free"));
    says(site.told("device.cleaned")[0], "h2 cleaned nvme-1");
    assert_eq!((site.told("claim.forced").len(), site.presses.len()), (0, 0));
}

#[test]
fn that_a_host_was_off_counts_for_nothing_once_it_has_been_back() {
    let mut site = site(true);
    site.compose("a", ONE_GPU);
    site.set_power(0, false);
    site.settle();
    assert_eq!(site.host("h1").power, Some(Power::Off.into()));

    // The fabric's agent hears nothing more, so its last word stands in the director's memory.
    let is_held = |it: &Pending| matches!(it, Pending::Orders(FABRIC, _) | Pending::Fabric(_));
    site.set_power(0, true);
    site.run_except(is_held);
    site.job("a/1", true);
    site.cut(0);
    site.pass_time(Duration::from_secs(31));
    site.run_except(is_held);
    assert_eq!(site.host("h1").power, None);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
}
