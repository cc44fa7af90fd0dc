//! What a director asks of a host before it has the devices.

use laneyard_api::machine::{Fact, Function, LinkState, Machine, MountFacts, Upstream};
use laneyard_topology::{
    cufile_json, gds_routes, healthy_host, judge_mount, pruned, read_cufile_json, report,
};

use crate::sysfs::{DRIVE, FAR_GPU, GPU, GPU_PORT, NEAR_GPU, SECOND_DRIVE, Server};
use crate::{at, ceiling, gist};

/// The server's GPUs and drives are taken out, and one GPU and both drives planned in their place.
fn planned(server: &Server) -> Machine {
    let mut machine = server.machine();
    machine.functions.retain(|address, _| ![at(NEAR_GPU), at(FAR_GPU)].contains(address));
    for address in [GPU, DRIVE, SECOND_DRIVE] {
        let function = machine.functions.get_mut(&at(address)).unwrap();
        let Function { upstream, id, class, link_limit, .. } = *function;
        *function =
            Function { upstream, id, class, link_limit, is_planned: true, ..Function::default() };
    }
    machine
}

fn stripe() -> MountFacts {
    MountFacts::planned("/data", "ext4", &[at(DRIVE), at(SECOND_DRIVE)])
}

#[test]
fn what_has_not_arrived_is_not_held_against_a_host() {
    let judge = |server: &Server| judge_mount(&planned(server), at(GPU), &stripe());
    let mut server = Server::healthy();
    assert_eq!((&*gist(&judge(&server)), ceiling(&judge(&server)).0), ("PIX nvfs ready", 288));
    assert_eq!(
        gist(&judge(server.without("/proc/driver"))),
        "PIX nvfs unknown: gpu_driver nvidia_fs"
    );
    assert!(gist(&judge(server.iommu("DMA"))).starts_with("PIX compat-only: iommu "));
}

#[test]
fn the_healthy_host_needs_only_functions() {
    let mut machine = healthy_host();
    for (address, id, class) in
        [("0000:00:01.0", "10de:2331", 0x03_02_00), ("0000:00:02.0", "144d:a826", 0x01_08_02)]
    {
        let (upstream, id, class) = (Upstream::HostBridge, id.parse().ok(), Some(class));
        machine.functions.insert(
            at(address),
            Function { upstream, id, class, is_planned: true, ..Function::default() },
        );
    }
    let path = laneyard_topology::judge_drive(&machine, at("0000:00:01.0"), at("0000:00:02.0"));
    assert_eq!((&*gist(&path), &path.estimated_ceiling), ("PHB nvfs ready", &None));
}

#[test]
fn routes_say_whether_to_stripe() {
    let routes = |server: &Server| -> Vec<_> {
        let routes = gds_routes(&planned(server)).into_iter();
        routes.map(|it| (it.route.as_str(), it.is_open, it.raid0_is_direct)).collect()
    };
    let mut server = Server::healthy();
    assert_eq!(routes(&server), [("nvfs", Some(true), true), ("p2pdma", Some(false), false)]);
    server.on_p2pdma().without("cufile.json");
    assert_eq!(routes(&server), [("nvfs", Some(false), true), ("p2pdma", Some(true), false)]);
    server.without("/proc/driver");
    assert_eq!(routes(&server), [("nvfs", None, true), ("p2pdma", None, false)]);
}

#[test]
fn our_cufile_json_asks_for_p2pdma_only_where_that_is_the_route() {
    let judge = |server: &Server, mount: MountFacts| {
        let mut machine = server.machine();
        let file = cufile_json(&machine, std::slice::from_ref(&mount), false);
        assert!(file.contains(r#""allow_compat_mode": false"#));
        machine.cufile = Fact::Present(read_cufile_json(file.as_bytes()));
        gist(&judge_mount(&machine, at(GPU), &mount))
    };
    let single = || MountFacts::planned("/data", "xfs", &[at(DRIVE)]);
    let mut server = Server::healthy();
    assert_eq!(judge(server.on_p2pdma().without("cufile.json"), single()), "PIX p2pdma ready");
    server
        .file("/proc/driver/nvidia-fs/version", "version: 2.25")
        .file("/proc/driver/nvidia-fs/modules", "nvme: 1");
    assert_eq!(judge(&server, single()), "PIX nvfs ready");
    assert_eq!(judge(&server, stripe()), "PIX nvfs ready");
}

#[test]
fn a_pruned_machine_is_judged_alike_and_holds_still_while_a_gpu_idles() {
    let mut server = Server::healthy();
    server.on_p2pdma().identify("0000:80:00.0", [0x8086, 0x6f00]).train(DRIVE, [4, 2]);
    let mut machine = server.machine();
    let sensor =
        Function { upstream: Upstream::HostBridge, class: Some(0x11_80_00), ..Function::default() };
    machine
        .functions
        .extend(["0000:10:1f.0", "0000:10:1f.1"].map(|address| (at(address), sensor.clone())));
    let small = pruned(&machine, &[at("0000:10:1f.1")], &["/data"]);
    assert_eq!((machine.functions.len() - small.functions.len(), small.mounts.len()), (1, 1));
    let gpus = laneyard_topology::gpus(&machine);
    assert_eq!(report(&small, &gpus), report(&machine, &gpus));

    let busy = pruned(&server.machine(), &[], &[]);
    let idle = server.train(GPU, [1, 16]).train(GPU_PORT, [1, 16]).machine();
    assert_eq!(idle.functions[&at(GPU)].link, LinkState { generation: Some(1), lanes: Some(16) });
    assert_eq!(pruned(&idle, &[], &[]), busy);
    assert_eq!(serde_json::from_value::<Machine>(serde_json::json!(small)).unwrap(), small);
}
