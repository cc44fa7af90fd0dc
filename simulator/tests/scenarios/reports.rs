//! Failures that others have reported in public, each told as a story with the right ending. The
//! hardware is simulated: what a real kernel or tool does is the host agent's tests' and the lab's.

use std::time::Duration;

use laneyard_api::rest::Milestone;
use laneyard_api::{Bar, ByteSize, Code, FindingCode, Hop, ObstacleKind};
use laneyard_core::agent::host::{Action, Step};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::{FABRIC, Pending};

use crate::racks::*;

/// Lets things happen up to a step, and long enough for the host to say what it is waiting for.
fn stop_before(site: &mut Site, step: Step) {
    site.run_except(|it| is_step(it, step));
    site.pass_time(Duration::from_secs(6));
    site.run_except(|it| is_step(it, step));
}

/// NVIDIA/gpu-operator, issue 482.
#[test]
fn report_01_a_hook_tells_the_scheduler_and_each_step_shows_apart() {
    let mut hardware = rack(1, &["H100"]);
    hardware.server(&name("h1")).advertised = Some(Default::default());
    let mut site = Site::new(hardware);
    let reached = |site: &Site| site.get("a").unwrap().claims.remove(0).reached.unwrap();
    site.put("a", ONE_GPU).unwrap();
    site.run_except(|it| matches!(it, Pending::Enumerate(_)));
    assert!(reached(&site).is(Milestone::Bound));
    site.run_except(|_| false);
    site.pass_time(Duration::from_secs(1));
    stop_before(&mut site, Step::Prove);
    assert!(reached(&site).is(Milestone::Enumerated));
    stop_before(&mut site, Step::Announce);
    assert!(reached(&site).is(Milestone::DriverReady));
    assert_eq!(site.waiting("a"), "the after_attach hook");
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1");
    assert!(reached(&site).is(Milestone::Advertised));
    assert_eq!(site.hardware.servers[&name("h1")].advertised.as_ref().unwrap().len(), 1);
}

/// CoHDI/composable-resource-operator, pull request 62.
#[test]
fn report_02_a_failed_host_check_is_never_ready_and_is_retried_then_rolled_back() {
    let mut site = Site::new(rack(1, &["H100"]));
    site.flaw("a/1", Flaw::Driver, true);
    site.put("a", ONE_GPU).unwrap();
    site.run_except(|_| false);
    for _ in 0..2 {
        says(site.waiting("a"), "after this: the driver finds no device");
        site.pass_time(Duration::from_secs(10));
        site.run_except(|it| is_step(it, Step::Prove));
        assert!(site.queue.iter().any(|it| is_step(it, Step::Prove)), "it is tried again");
        site.run_except(|_| false);
    }
    assert_eq!(site.outcome("a"), "failed: ");
    says(site.get("a").unwrap().last_error.unwrap(), "the driver finds no device");
    assert_eq!(site.told("claim.ready"), [""; 0]);
}

/// CoHDI/composable-resource-operator, pull request 45. The host agent's test of the same name
/// has the fall back from NVIDIA's tool to sysfs.
#[test]
fn report_03_however_it_is_removed_it_must_have_gone_before_the_unbind() {
    let mut site = Site::new(rack(1, &["H100"]));
    site.compose("a", ONE_GPU);
    site.delete("a", None);
    // A removal that says it has worked, and has not.
    for _ in 0..3 {
        site.pass_time(Duration::from_secs(1));
        site.run_except(|it| is_step(it, Step::Remove));
        let Some(Pending::Work { action: Action::Do(entry, _), .. }) = site.queue.pop() else {
            panic!()
        };
        site.happen(Pending::Host(0, laneyard_core::agent::host::Input::Done(entry.id, Ok(None))));
        site.run_except(|it| is_step(it, Step::Remove));
        assert_eq!(
            (site.waiting("a").as_str(), site.hardware.commands),
            ("the kernel to remove it", 1)
        );
    }
    assert_eq!(site.outcome("a"), "gone");
}

/// NVIDIA/gpu-operator, issue 2559.
#[test]
fn report_04_from_one_gpu_to_none_and_back_is_ready_only_if_the_driver_works_again() {
    let mut site = Site::new(rack(1, &["H100"]));
    site.compose("a", ONE_GPU);
    assert_eq!(site.compose("a", "hosts: h1"), "ready: ");
    site.flaw("a/1", Flaw::Driver, true);
    assert_eq!(site.compose("a", ONE_GPU), "ready: ");
    says(
        site.get("a").unwrap().last_error.unwrap(),
        "its driver to work, after this: the driver finds no device",
    );
    site.flaw("a/1", Flaw::Driver, false);
    assert_eq!(site.compose("a", ONE_GPU), "ready: gpu-1@h1");
}

/// Microsemi/switchtec-kernel, issue 57.
#[test]
fn report_05_a_switch_that_answers_after_the_time_out_is_read_and_not_told_twice() {
    let mut site = Site::new(rack(1, &["H100"]));
    let is_command = |it: &Pending| matches!(it, Pending::Command(_));
    site.put("a", ONE_GPU).unwrap();
    site.run_except(is_command);
    assert_eq!(site.waiting("a"), "the switch to bind port a/1");
    assert!(site.time_out());
    for _ in 0..5 {
        site.pass_time(Duration::from_secs(60));
        site.run_except(is_command);
    }
    says(site.waiting("a"), "the switch, after this");
    assert_eq!(site.outstanding.len(), 1);
    assert_eq!((site.outcome("a").as_str(), site.hardware.commands), ("ready: gpu-1@h1", 1));
}

/// intel/intelRSD, issue 30.
#[test]
fn report_06_after_an_outage_everything_returns_in_any_order() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut site = Site::new(rack(1, &["H100 H100"]));
        site.compose("a", ONE_GPU);
        site.hardware.set_dark(true);
        site.set_power(0, false);
        site.restart_agent(FABRIC);
        site.settle();
        says(site.standing("gpu-2"), "unreachable");
        assert!(site.put("b", ONE_GPU).is_err());
        for part in order {
            match part {
                0 => site.restart_director(),
                1 => site.hardware.set_dark(false),
                _ => site.set_power(0, true),
            }
            site.settle();
            assert_eq!(site.standing("gpu-1"), "claimed");
        }
        assert_eq!(site.outcome("a"), "ready: gpu-1@h1");
        assert_eq!(site.compose("b", ONE_GPU), "ready: gpu-2@h1");
    }
}

/// intel/intelRSD, issue 90.
#[test]
fn report_07_a_teardown_that_fails_half_way_names_step_and_device_and_resumes() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.compose("a", &gpus("h1", 2));
    site.flaw("a/2", Flaw::Hang, true);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: gpu-2@h1");
    says(site.waiting("a"), "the kernel to remove it, which has hung");
    site.flaw("a/2", Flaw::Hang, false);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "gone");
    assert_eq!(["gpu-1", "gpu-2"].map(|id| site.standing(id)), ["free"; 2]);
}

/// intel/intelRSD, issue 11.
#[test]
fn report_08_a_refusal_names_the_one_constraint_its_amounts_and_what_would_fit() {
    let mut site = Site::new(rack(1, &["H100 H100 PM174X"]));
    let refusal = site
        .put("a", "hosts: h1, devices: [{kind: gpu, count: 2}, {kind: nvme, count: 3}]")
        .unwrap_err();
    assert_eq!(
        refusal.detail,
        "h1 needs 3 NVMe drives, but only 1 is within reach. The nearest request that fits now is 2 GPUs, 1 NVMe drive on h1"
    );
    let obstacle = refusal.obstacle.unwrap();
    assert_eq!((obstacle.requested, obstacle.available), (Some(3), Some(1)));
}

/// opencis/opencis, issue 142.
#[test]
fn report_09_many_moves_between_the_same_ports_leave_nothing_stale() {
    let mut site = Site::new(rack(2, &["H100 H100"]));
    site.compose("a", ONE_GPU);
    site.compose("b", &gpus("h2", 1));
    for round in 0..50 {
        let [one, other] = if round % 2 == 0 { ["b", "a"] } else { ["a", "b"] };
        site.move_to(one, "gpu-1").unwrap();
        site.move_to(other, "gpu-2").unwrap();
        site.run_except(|_| false);
    }
    assert_eq!([site.outcome("a"), site.outcome("b")], ["ready: gpu-1@h1", "ready: gpu-2@h2"]);
    assert_eq!(site.hardware.commands, 2 + 50 * 4);
    assert_eq!(site.fabric.ledger.desired.unwrap().entries.len(), 2);
    assert!(site.hosts.iter().all(|it| it.machine.report().answers.len() == 1));
}

/// The linux-pci list, July 2016.
#[test]
fn report_10_a_card_with_its_own_switch_is_refused_a_port_with_one_bus_or_attached_at_boot() {
    let mut hardware = rack(2, &["PM174X+PM174X"]);
    for host in ["h1", "h2"] {
        facts(&mut hardware, host).ports.iter_mut().for_each(|port| port.bus_numbers = Some(1));
    }
    facts(&mut hardware, "h2").hot_plug = false;
    let mut site = Site::new(hardware);
    let refusal = site.put("a", ONE_DRIVE).unwrap_err();
    for part in
        ["needs 4 bus numbers", "has 1.", "hpbussize=4", "`hot_plug: false` to attach it at boot"]
    {
        says(&refusal, part);
    }
    assert!(refusal.obstacle.unwrap().what.is(ObstacleKind::BusNumbers));
    assert_eq!(site.hardware.commands, 0);
    site.put("a", "hosts: h2, devices: [{kind: nvme}]").unwrap();
}

/// kata-containers/kata-containers, issue 835.
#[test]
fn report_11_a_bar_too_large_is_refused_with_the_sizes_or_rolled_back_without_blame() {
    let mut layout = layout(2, &["H100"]);
    layout.chassis[0].slots[0].endpoints[0].bars.clear();
    let mut hardware = build(layout);
    hardware.card(&port("a/1")).units[0].bars =
        vec![Bar { size: ByteSize(32 * GIB), prefetchable: true }];
    facts(&mut hardware, "h1")
        .ports
        .iter_mut()
        .for_each(|it| it.prefetchable_window_bytes = Some(ByteSize(2 << 20)));
    let mut site = Site::new(hardware);

    assert_eq!(site.compose("a", ONE_GPU), "failed: ");
    let error = site.get("a").unwrap().last_error.unwrap();
    says(&error, "for its 32 GiB BAR. The host is at fault");
    assert!(error.obstacle.unwrap().what.is(ObstacleKind::Window));
    assert_eq!(site.standing("gpu-1"), "free");

    let (commands, refusal) = (site.hardware.commands, site.put("a", ONE_GPU).unwrap_err());
    for part in ["window of 32 GiB", "has 2 MiB", "hpmmioprefsize=32G"] {
        says(&refusal, part);
    }
    assert!(refusal.code.is(Code::Unsatisfiable) && site.hardware.commands == commands);
    assert_eq!(site.compose("a", &gpus("h2", 1)), "ready: gpu-1@h2");
}

/// NVIDIA/open-gpu-kernel-modules, issue 510.
#[test]
fn report_12_room_that_runs_out_on_the_last_gpu_gives_all_or_none() {
    let mut layout = layout(1, &[&["H100"; 6].join(" ")]);
    let bars = [32 * GIB, 32 << 20].map(|size| Bar { size: ByteSize(size), prefetchable: true });
    layout.chassis[0].slots.iter_mut().for_each(|slot| slot.endpoints[0].bars = bars.into());
    layout.adapters[0].slots.truncate(6);
    let mut hardware = build(layout);
    for port in &mut facts(&mut hardware, "h1").ports {
        // Each is larger than the BARs, but the last is too small once they are aligned.
        let size = if port.slot == 6 { 40 * GIB } else { 48 * GIB };
        (port.prefetchable_window_start, port.prefetchable_window_bytes) =
            (Some(16 * GIB), Some(ByteSize(size)));
    }
    let mut site = Site::new(hardware);
    let refusal = site.put("a", &gpus("h1", 6)).unwrap_err();
    for part in
        ["window of 48 GiB", "only 5 ports like that", "slot 6, has 40 GiB", "fits now is 5 GPUs"]
    {
        says(&refusal, part);
    }

    site.flaw("a/5", Flaw::Shrink, true);
    assert_eq!(site.compose("a", &gpus("h1", 5)), "failed: ");
    says(site.get("a").unwrap().last_error.unwrap(), "32 GiB BAR, and shrank it to 256 MiB");
    assert_eq!(site.hardware.bound_ports(), []);
}

/// NVIDIA/open-gpu-kernel-modules, issue 1374.
#[test]
fn report_13_the_removal_of_a_gpu_in_use_is_never_begun_and_a_hang_keeps_it_assigned() {
    let mut site = Site::new(rack(1, &["H100 H100 H100"]));
    site.compose("a", ONE_GPU);
    site.compose("b", ONE_GPU);
    site.delete("a", None);
    // It slips in between the first look and the block.
    site.run_except(|it| is_step(it, Step::Block));
    site.job("a/1", true);
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
    says(site.waiting("a"), "process 4242 (python) has /dev/nvidia0 open");
    assert!(site.hardware.cards[&port("a/1")].units[0].is_open(), "its job has it back whole");

    site.flaw("a/1", Flaw::Hang, true);
    site.job("a/1", false);
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
    assert!(site.host("h1").findings[0].code.is(FindingCode::Stuck));
    says(site.put("c", ONE_GPU).unwrap_err(), "h1 needs a restart");
    site.delete("b", None);
    assert_eq!(site.outcome("b"), "gone", "the agent still answers");
    site.set_power(0, true);
    site.flaw("a/1", Flaw::Hang, false);
    assert_eq!(site.outcome("a"), "gone");
}

/// kubernetes-sigs/dra-driver-nvidia-gpu, issue 1076.
#[test]
fn report_14_an_exporter_is_stopped_only_when_it_alone_is_in_the_way_and_is_started_again() {
    let mut hardware = rack(1, &["H100 H100 H100"]);
    hardware.server(&name("h1")).condition.exporter = Some(true);
    let mut site = Site::new(hardware);
    let is_running = |site: &Site| site.hardware.servers[&name("h1")].condition.exporter.unwrap();
    let is_signal = |it: &Pending| matches!(it, Pending::Work { action: Action::Signal(..), .. });
    site.compose("a", &gpus("h1", 3));
    site.job("a/1", true);
    site.remove("a", "gpu-1", false).unwrap();
    site.run_except(is_signal);
    assert!(site.queue.is_empty(), "with a job in the way, the exporter is left alone");

    // One that will not stop is named, after a bounded wait.
    site.job("a/1", false);
    for _ in 0..3 {
        site.pass_time(Duration::from_secs(15));
        site.run_except(is_signal);
    }
    says(
        site.waiting("a"),
        "process 911 (dcgm-exporter) has /dev/nvidia0 open, though dcgm-exporter was told",
    );

    // The agent dies with it stopped, and starts it all the same.
    let stop = site.queue.pop().unwrap();
    site.happen(stop);
    assert!(!is_running(&site));
    site.restart_agent(0);
    assert_eq!(site.outcome("a"), "ready: gpu-2@h1, gpu-3@h1");
    assert!(is_running(&site) && site.hosts[0].ledger.stopped.is_empty());
}

/// OpenNebula/one-deploy, pull request 251. The host agent's test of the same name has the
/// commands that turn persistence off and on again.
#[test]
fn report_15_persistence_that_is_unknown_counts_as_busy() {
    let mut site = Site::new(rack(1, &["H100"]));
    site.compose("a", ONE_GPU);
    site.flaw("a/1", Flaw::Persistence, true);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
    says(site.waiting("a"), "its persistence mode is unknown");
    assert!(site.get("a").unwrap().claims[0].code.as_ref().unwrap().is(Code::DeviceBusy));
    site.flaw("a/1", Flaw::Persistence, false);
    assert_eq!(site.outcome("a"), "gone");
}

/// kubernetes-sigs/dra-driver-nvidia-gpu, pull request 428.
#[test]
fn report_16_a_gpu_is_known_by_its_uuid_whatever_its_address_and_minor_become() {
    let mut site = Site::new(rack(1, &["H100 H100 H100 H100 H100"]));
    site.compose("a", &gpus("h1", 4));
    let before = site.get("a").unwrap().claims;
    site.remove("a", before[1].uuid.as_ref().unwrap(), false).unwrap();
    site.settle();
    site.compose("b", "hosts: h1, devices: [{kind: gpu, ids: gpu-5}]");
    let heir = site.get("b").unwrap().claims.remove(0);
    assert_eq!((&heir.address, &heir.device_path), (&before[1].address, &before[1].device_path));

    site.job("a/5", true);
    site.compose(
        "c",
        &format!("hosts: h1, devices: [{{kind: gpu, ids: {}}}]", before[1].uuid.as_ref().unwrap()),
    );
    let back = site.get("c").unwrap().claims.remove(0);
    assert!(back.uuid == before[1].uuid && back.device_path != before[1].device_path);
    site.delete("c", None);
    assert_eq!([site.outcome("c"), site.outcome("b")], ["gone", "ready: gpu-5@h1"]);
}

/// NVIDIA/k8s-device-plugin, issue 231.
#[test]
fn report_17_one_gpu_that_errors_or_hangs_is_quarantined_alone_with_one_alert() {
    for flaw in [Flaw::Broken, Flaw::Wedge] {
        let mut site = Site::new(rack(1, &["H100 H100 H100"]));
        site.compose("a", ONE_GPU);
        site.compose("b", ONE_GPU);
        site.flaw("a/1", flaw, true);
        assert_eq!(
            [site.outcome("a"), site.outcome("b")],
            ["degraded: gpu-1@h1", "ready: gpu-2@h1"]
        );
        assert_eq!(site.compose("c", ONE_GPU), "ready: gpu-3@h1");
        let history = site.history.len();
        site.settle();
        assert_eq!((site.told("device.quarantined").len(), site.history.len()), (1, history));

        site.flaw("a/1", flaw, false);
        site.delete("a", None);
        site.settle();
        says(site.standing("gpu-1"), "quarantined: on h1");
    }
}

/// The other half of the same report.
#[test]
fn report_17_retries_back_off() {
    let mut site = Site::new(rack(1, &["H100"]));
    site.flaw("a/1", Flaw::Driver, true);
    site.put("a", ONE_GPU).unwrap();
    let mut tries = Vec::new();
    for second in 0..50 {
        site.run_except(|it| is_step(it, Step::Prove));
        tries.extend(site.queue.iter().map(|_| second));
        site.run_except(|_| false);
        site.pass_time(Duration::from_secs(1));
    }
    assert_eq!(tries, [0, 1, 3, 7, 15, 31]);
}

/// spdk/spdk, issue 1416.
#[test]
fn report_19_a_scheduler_that_flaps_gets_one_operation_at_a_time() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    for round in 0..400 {
        let _ = site.put_allowing("a", if round % 7 < 4 { ONE_DRIVE } else { "hosts: h1" }, true);
        for _ in 0..round % 13 {
            let steps = site.queue.iter().filter(|it| matches!(it, Pending::Work { .. })).count();
            assert!(steps + site.outstanding.len() <= 1, "{:?}", site.queue);
            match site.queue.is_empty() {
                true => site.pass_time(Duration::from_secs(1)),
                false => {
                    let next = site.queue.remove(0);
                    site.happen(next);
                }
            }
        }
    }
    assert!(site.hardware.commands > 20);
    site.settle();
    assert_eq!(site.compose("a", ONE_DRIVE), "ready: nvme-1@h1");
}

/// FOGProject/fos, issue 125.
#[test]
fn report_20_a_wipe_that_does_nothing_keeps_the_drive_out_and_both_results_are_audited() {
    let mut site = Site::new(rack(1, &["PM174X"]));
    site.compose("a", ONE_DRIVE);
    site.job("a/1", true);
    site.job("a/1", false);
    site.flaw("a/1", Flaw::Wipe, true);
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "gone");
    says(site.standing("nvme-1"), "quarantined: cleaning it failed on h1");
    says(site.told("device.clean_failed")[0], "can still be read");
    assert!(site.put("b", ONE_DRIVE).is_err() && site.has_data("a/1"));
    says(
        site.act(laneyard_core::Action::Admit { device: name("nvme-1"), as_is: false })
            .unwrap_err(),
        "devices erase nvme-1",
    );

    site.flaw("a/1", Flaw::Wipe, false);
    site.must(laneyard_core::Action::Erase(name("nvme-1")));
    site.settle();
    assert_eq!(site.told("device.cleaned"), ["h1 cleaned nvme-1: sanitize, read back (simulated)"]);
    assert!(site.standing("nvme-1") == "free" && !site.has_data("a/1"));
}

/// scitix/sichek, pull request 122.
#[test]
fn report_22_each_hop_is_judged_by_the_lower_of_its_two_ends() {
    use laneyard_api::agent::{AgentMessage, FabricReport};

    let mut site = Site::new(rack(1, &["H100"]));
    let hop = |name: &str, lanes, ends: [u32; 2]| Hop {
        name: name.into(),
        lanes: Some(lanes),
        ends: ends.map(Some),
        errors: None,
    };
    let unread = Hop { ends: [None, Some(16)], ..hop("a/2", 1, [0; 2]) };
    let hops =
        vec![hop("top/1", 16, [16, 16]), hop("top/97", 4, [16, 8]), hop("a/1", 8, [8, 16]), unread];
    let report = AgentMessage::FabricReport(FabricReport { hops, ..Default::default() });
    site.happen(Pending::Message(FABRIC, site.model.session(&site.id(FABRIC)).unwrap(), report));
    assert_eq!(
        site.told("link.narrow_link"),
        ["the link at top/97 runs at x4, though both ends allow x8"]
    );
}
