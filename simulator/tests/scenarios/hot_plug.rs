//! Public reports of GPUs that would not come or go. The reports about GPUDirect's own rules are
//! in `topology/tests`, numbered 1 to 8.

use std::time::Duration;

use laneyard_core::agent::host::{Action, Step};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::Pending;

use crate::racks::*;

/// The steps that the host takes in so many seconds, with `is_held` kept back.
fn steps_within(site: &mut Site, seconds: u32, is_held: fn(&Pending) -> bool) -> Vec<Step> {
    let step_of = |pending: &Pending| match pending {
        Pending::Work { action: Action::Do(_, step), .. } => Some(*step),
        _ => None,
    };
    let mut taken = Vec::new();
    for _ in 0..seconds {
        site.run_except(|it| is_held(it) || step_of(it).is_some());
        if let Some(at) = site.queue.iter().position(|it| step_of(it).is_some()) {
            let pending = site.queue.remove(at);
            taken.extend(step_of(&pending));
            site.happen(pending);
        }
        site.pass_time(Duration::from_secs(1));
    }
    taken
}

/// NVIDIA/open-gpu-kernel-modules, issue 1119.
#[test]
fn report_09_holders_are_found_before_anything_is_written_and_a_hung_removal_has_a_deadline() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.compose("a", ONE_GPU);
    site.job("a/1", true);
    site.delete("a", None);
    assert_eq!(steps_within(&mut site, 300, |_| false), []);
    site.flaw("a/1", Flaw::Hang, true);
    site.job("a/1", false);
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
    says(site.waiting("a"), "which has hung for over 60 s");
    says(site.put("b", ONE_GPU).unwrap_err(), "h1 needs a restart");
}

/// pop-os/system76-power, issue 448. The host agent's tests have the scan of open descriptors, and
/// the child process that does the removal.
#[test]
fn report_10_daemons_count_as_holders_and_the_agent_outlives_a_removal_that_hangs() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.hardware.server(&name("h1")).condition.exporter = Some(true);
    site.compose("a", ONE_GPU);
    site.compose("b", ONE_GPU);
    site.flaw("a/1", Flaw::Hang, true);
    site.delete("a", None);
    site.run_except(|it| matches!(it, Pending::Work { action: Action::Signal(..), .. }));
    says(site.waiting("a"), "service dcgm-exporter to stop");
    says(site.outcome("a"), "decomposing");
    site.delete("b", None);
    assert_eq!(site.outcome("b"), "gone");
}

/// kata-containers/runtime, issue 2460.
#[test]
fn report_11_hot_plug_gets_its_time_before_a_rescan_and_the_bars_are_checked_after_it() {
    let is_hot_plug = |it: &Pending| matches!(it, Pending::Enumerate(_));
    let mut site = Site::new(rack(1, &["H100"]));
    site.put("a", ONE_GPU).unwrap();
    assert_eq!(steps_within(&mut site, 4, is_hot_plug), []);
    site.flaw("a/1", Flaw::Bar, true);
    assert_eq!(steps_within(&mut site, 3, is_hot_plug), [Step::Rescan]);
    assert_eq!(site.outcome("a"), "failed: ");
    says(site.get("a").unwrap().last_error.unwrap(), "The host is at fault");
}
