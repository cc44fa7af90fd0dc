//! Paths from GPUs: chosen, predicted, judged again, and never confused with what was measured.

use laneyard_api::rest::Path;
use laneyard_api::{Code, FindingCode, ObstacleKind, Proof, Throughput, list};
use laneyard_core::Action;
use laneyard_simulator::hardware::{Flaw, Route, Setup};
use laneyard_simulator::site::key;
use laneyard_simulator::{Rack, Site};

use crate::racks::*;

fn demo() -> Site {
    Site::new(Rack::default().build().unwrap())
}

fn spec(host: &str, gpus: u32, entry: &str) -> String {
    format!("{}, storage: [{{mount: /data, {entry}}}]", crate::racks::gpus(host, gpus))
}

fn reboot_with(site: &mut Site, agent: usize, setup: Setup) {
    let host = site.host_name(agent);
    site.hardware.server(&host).condition.setup = setup;
    site.set_power(agent, true);
    site.settle();
}

fn to(site: &Site, composition: &str, end: &str) -> Vec<Path> {
    site.paths(composition).into_iter().filter(|path| path.to.starts_with(end)).collect()
}

/// "CLASS ROUTE VERDICT CEILING".
fn gist(Path { judgement: it, .. }: &Path) -> String {
    let ceiling = it.estimated_ceiling.as_ref().map(|it| Throughput(it.bytes_per_second));
    format!("{} {} {} {}", it.class, list(&it.route), it.verdict, list(ceiling))
}

#[test]
fn gpus_drives_and_a_nic_land_under_one_switch() {
    let mut site = demo();
    site.compose(
        "x",
        "hosts: node-2, devices: [{kind: nvme, ids: [nvme-1, nvme-2, nvme-3, nvme-4, nvme-5]}]",
    );
    let request = "hosts: node-1, devices: [{kind: gpu, count: 4, model: H100}, {kind: nic}], \
                   storage: [{mount: /data, drives: 2, gds: require}]";
    site.put("a", request).unwrap();
    assert!(site.paths("a").iter().all(|path| path.planned));
    assert_eq!(gist(&site.paths("a")[0]), "PIX nvfs ready 26 GB/s");
    says(site.outcome("a"), "ready");
    let paths = site.paths("a");
    assert_eq!(paths.len(), 4 + 4 + 6);
    assert!(
        paths.iter().all(|it| !it.planned
            && it.verified.is_none()
            && list(&it.switches) == "chassis-2-sw1")
    );
    assert_eq!(
        [0, 4, 8].map(|at| gist(&paths[at])),
        ["PIX nvfs ready 26 GB/s", "PIX  ready 50 GB/s", "PIX  ready 57.61 GB/s"]
    );
}

#[test]
fn distance_ranks_a_path_and_never_blocks_it_and_a_shared_uplink_is_counted() {
    let mut site = demo();
    says(site.compose("a", &spec("node-1", 12, "throughput: 70GB/s, gds: require")), "ready");
    let (paths, mount) = (to(&site, "a", "/data"), site.get("a").unwrap().mounts.remove(0));
    let near = paths.iter().filter(|path| path.switches.len() == 1).count();
    assert_eq!((mount.drives.len(), near), (6, 8), "the drives are where most of the GPUs are");
    let far = paths.iter().find(|path| path.switches.len() == 3).unwrap();
    assert_eq!(gist(far), "PXB nvfs ready 57.61 GB/s");
    // A third of what the drives send crosses the uplink, so that is not what limits them.
    assert_eq!(mount.estimated_ceiling.unwrap().bytes_per_second, 78_000_000_000);

    let mut site = demo();
    site.compose("x", "hosts: node-2, devices: [{kind: gpu, count: 16, model: H100}]");
    site.compose("a", &spec("node-1", 4, "throughput: 150GB/s"));
    let mount = site.get("a").unwrap().mounts.remove(0);
    assert!(mount.findings[0].code.is(FindingCode::SharedLink), "{mount:?}");
}

#[test]
fn what_must_cross_between_switches_takes_the_least_used_uplink() {
    let mut site =
        Site::new(rack(2, &["H100 H100", "H100", "PM174X PM174X PM174X", "PM174X PM174X"]));
    site.compose("a", "hosts: h1, devices: [{kind: gpu, count: 2}, {kind: nvme, ids: [nvme-4]}]");
    // The smallest hole is beside nvme-4, but two GPUs read through that link already.
    assert_eq!(site.compose("b", &spec("h2", 1, "drives: 1")), "ready: gpu-3@h2, nvme-1@h2");
}

#[test]
fn gpus_go_to_where_a_volume_is() {
    let mut site = demo();
    site.put_volume("v", "ids: [nvme-7]").unwrap();
    site.compose("a", &spec("node-1", 2, "volume: v"));
    assert!(site.paths("a").iter().all(|path| list(&path.switches) == "chassis-2-sw1"));
}

#[test]
fn a_translating_iommu_refuses_require_with_the_fix_and_prefer_says_what_is_lost() {
    let mut site = demo();
    let refusal = site.put("a", &spec("node-5", 4, "drives: 2, gds: require")).unwrap_err();
    assert!(
        refusal.code.is(Code::Unsatisfiable)
            && refusal.obstacle.as_ref().unwrap().what.is(ObstacleKind::Gds)
    );
    says(
        &refusal,
        "boot with iommu=pt, or turn the IOMMU off in the firmware, which needs a reboot",
    );
    assert_eq!(refusal.nearest.unwrap()["storage"][0]["gds"], "prefer");
    assert_eq!(site.hardware.commands, 0);

    says(site.compose("a", &spec("node-5", 4, "drives: 2")), "ready");
    let path = to(&site, "a", "/data").remove(0);
    assert_eq!(gist(&path), "PIX  compat-only 26 GB/s");
    assert!(path.judgement.findings[0].code.is(FindingCode::Iommu));
    says(site.put("a", &spec("node-5", 4, "drives: 2, gds: require")).unwrap_err(), "IOMMU");

    // A host that the director chooses is one where it works.
    for host in ["node-1", "node-2", "node-3", "node-4"] {
        site.compose(host, &gpus(host, 1));
    }
    site.delete("a", None);
    site.settle();
    site.compose("c", &spec("{count: 1}", 1, "gds: require"));
    assert_eq!(list(site.get("c").unwrap().hosts), "node-1");
}

#[test]
fn where_raid_is_not_direct_a_mount_for_each_drive_is_offered() {
    let mut site = demo();
    reboot_with(&mut site, 0, Setup { route: Route::P2pdma, ..Setup::default() });
    let refusal =
        site.put("a", &spec("node-1", 1, "model: PM174X, drives: 2, gds: require")).unwrap_err();
    says(&refusal, "RAID 0 is direct only on the nvfs route");
    assert_eq!(refusal.nearest.unwrap()["storage"][0]["layout"], "separate");
    says(
        site.compose("a", &spec("node-1", 1, "drives: 2, gds: require, layout: separate")),
        "ready",
    );
    assert_eq!(
        site.paths("a").iter().map(gist).collect::<Vec<_>>(),
        ["PIX p2pdma ready 13 GB/s"; 2]
    );
}

#[test]
fn what_only_the_host_can_show_rolls_require_back() {
    let mut site = demo();
    site.put("a", &spec("node-1", 1, "gds: require")).unwrap();
    site.hardware.server(&name("node-1")).condition.setup.route = Route::None;
    assert_eq!(site.outcome("a"), "failed: ");
    says(site.get("a").unwrap().last_error.unwrap(), "the nvidia_fs module is not loaded");
}

/// NVIDIA/nccl, issue 667.
#[test]
fn report_21_acs_and_the_iommu_are_named_and_judged_again_after_each_boot() {
    let mut site = demo();
    site.compose("a", &spec("node-1", 2, "gds: require"));
    let peers = |site: &Site| to(site, "a", "gpu").remove(0);
    assert_eq!(gist(&peers(&site)), "PIX  ready 57.61 GB/s");

    reboot_with(&mut site, 0, Setup { redirects: true, ..Setup::default() });
    let (path, bridge) = (peers(&site), site.host("node-1").ports.remove(0).address);
    assert_eq!(gist(&path), "PIX  degraded 57.61 GB/s");
    says(&path.judgement.findings[0].detail, &format!("ACS (control 0x001d) on {bridge}"));
    says(&path.judgement.findings[0].fix, "pci=disable_acs_redir=");
    says(site.outcome("a"), "ready");

    reboot_with(&mut site, 0, Setup { translates: true, ..Setup::default() });
    says(gist(&peers(&site)), "compat-only");
    says(site.outcome("a"), "degraded");
    says(site.mount_waits_for("a"), "the IOMMU translates");
    site.restart_director();
    says(site.get("a").unwrap().state, "degraded");
    site.settle();

    // A GPU may still leave, though none may join.
    says(site.put("a", &spec("node-1", 3, "gds: require")).unwrap_err(), "IOMMU");
    says(site.compose("a", &spec("node-1", 1, "gds: require")), "degraded");
    reboot_with(&mut site, 0, Setup::default());
    says(site.outcome("a"), "ready");
}

#[test]
fn a_narrow_link_is_the_narrowest_and_an_absent_gpu_or_host_is_unknown() {
    let mut site = demo();
    site.compose("a", &spec("node-1", 1, "drives: 2, gds: require"));
    let gpu = site.device(&site.paths("a")[0].from.to_string()).port;
    site.set_flaw(&gpu, Flaw::Narrow, true);
    says(site.outcome("a"), "ready");
    assert_eq!(gist(&site.paths("a")[0]), "PIX nvfs degraded 14.4 GB/s");
    site.set_flaw(&gpu, Flaw::Pull, true);
    says(site.outcome("a"), "degraded");
    assert_eq!(gist(&site.paths("a")[0]), "PIX nvfs unknown ");
    site.set_flaw(&gpu, Flaw::Pull, false);
    says(site.outcome("a"), "ready");
    site.cut(0);
    assert_eq!(gist(&site.paths("a")[0]), "PIX  unknown 26 GB/s");
}

#[test]
fn a_measurement_holds_only_for_the_mounting_that_was_measured() {
    let mut site = demo();
    site.compose("a", &spec("node-1", 2, "drives: 2"));
    site.must(Action::Verify(key("a")));
    assert!(site.get("a").unwrap().mounts[0].verifying);
    says(site.outcome("a"), "ready");
    let proofs = |site: &Site| {
        to(site, "a", "/data")
            .into_iter()
            .map(|it| Some(it.verified?.result.proof))
            .collect::<Vec<_>>()
    };
    assert_eq!(proofs(&site), [Some(Proof::Unverified.into()), Some(Proof::Unverified.into())]);
    site.restart_agent(0);
    site.restart_director();
    site.settle();
    assert!(proofs(&site).iter().all(Option::is_some));
    reboot_with(&mut site, 0, Setup::default());
    assert_eq!(proofs(&site), [None, None]);
}
