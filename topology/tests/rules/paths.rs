//! The rules about GPUs, links, routes and what lies between two functions.

use laneyard_api::FindingCode as Code;
use laneyard_api::machine::{Function, Iommu, Machine, Upstream};
use laneyard_topology::{crosses_host_bridge, judge_nic, judge_peer, path_class, report};

use crate::sysfs::{DRIVE, Entry, FAR_GPU, GPU, GPU_PORT, NEAR_GPU, NIC, Server};
use crate::{at, ceiling, finding, gist};

type Case = (fn(&mut Server) -> &mut Server, &'static str);

#[track_caller]
pub(crate) fn check(start: &Server, cases: &[Case]) {
    for (n, (change, expected)) in cases.iter().enumerate() {
        assert_eq!(gist(&change(&mut start.clone()).data()), *expected, "case {n}");
    }
}

#[test]
fn each_fault_of_the_gpu_or_its_path_has_its_own_finding() {
    check(
        &Server::healthy(),
        &[
            (|it| it.identify(GPU, [0x10de, 0x2684]), "PIX compat-only: gpu_model"),
            (|it| it.identify(GPU, [0x10de, 0x2204]), "PIX compat-only: gpu_model"),
            (|it| it.identify(GPU, [0x10de, 0x102d]), "PIX compat-only: gpu_model"),
            (|it| it.identify(GPU, [0x10de, 0x1e30]), "PIX nvfs ready"),
            (|it| it.identify(GPU, [0x10de, 0x4001]), "PIX nvfs unknown: gpu_model"),
            (|it| it.bar(GPU, 0), "PIX compat-only: unplaced_bar"),
            (|it| it.bind(GPU, "vfio-pci"), "PIX compat-only: gpu_driver"),
            (|it| it.without("/proc/driver/nvidia/"), "PIX compat-only: gpu_driver"),
            (|it| it.bind(DRIVE, "vfio-pci"), "PIX compat-only: storage_driver"),
            (|it| it.iommu("DMA"), "PIX compat-only: iommu"),
            (|it| it.without("iommu_group"), "PIX nvfs ready"),
            (|it| it.without("iommu_groups/"), "PIX nvfs unknown: iommu"),
            (|it| it.acs(GPU_PORT, 0x20), "PIX nvfs degraded: acs_redirect"),
            (|it| it.acs(GPU_PORT, 0x11), "PIX nvfs ready"),
            (|it| it.acs("0000:12:03.0", 0x1d).acs("0000:10:01.0", 0x1d), "PIX nvfs ready"),
            (|it| it.train(GPU, [5, 8]), "PIX nvfs degraded: narrow_link"),
            (|it| it.train(GPU, [1, 16]), "PIX nvfs ready"),
            (|it| it.train(DRIVE, [3, 4]), "PIX nvfs degraded: slow_link"),
            (|it| it.train("0000:11:00.0", [5, 4]), "PIX nvfs ready"),
        ],
    );
}

#[test]
fn each_condition_of_p2pdma_closes_it_alone() {
    const OPEN: &str = "Open Kernel Module for x86_64";
    const KERNEL: &str = "/proc/sys/kernel/osrelease";
    const OLD: &str = "1 T _stext\n2 T pci_p2pdma_add_resource\n";
    check(
        Server::healthy().on_p2pdma(),
        &[
            (|it| it, "PIX p2pdma ready"),
            (
                |it| it.file("/boot/config-6.8.0-64-generic", "# CONFIG_PCI_P2PDMA is not set\n"),
                "PIX compat-only: nvidia_fs kernel_p2pdma",
            ),
            (|it| it.without("/boot/"), "PIX p2pdma unknown: kernel_p2pdma"),
            (
                |it| it.file(KERNEL, "5.14.0-503.el9").file("/proc/kallsyms", OLD),
                "PIX compat-only: nvidia_fs kernel_p2pdma",
            ),
            (
                |it| {
                    it.file(KERNEL, "5.14.0")
                        .file("/proc/kallsyms", format!("{OLD}3 r p2pdma_pgmap_ops\n"))
                },
                "PIX p2pdma ready",
            ),
            (
                |it| it.identify(GPU, [0x10de, 0x1db6]),
                "PIX compat-only: gpu_model nvidia_fs driver_registry",
            ),
            (|it| it.identify(GPU, [0x10de, 0x26b9]), "PIX compat-only: nvidia_fs driver_registry"),
            (
                |it| it.nvidia(OPEN, "RMForceStaticBar1=1"),
                "PIX compat-only: nvidia_fs driver_registry",
            ),
            (|it| it.bar(GPU, 64 << 30), "PIX compat-only: small_bar nvidia_fs"),
            (
                |it| it.file("/sys/module/nvme_core/parameters/multipath", "Y"),
                "PIX compat-only: nvidia_fs nvme_multipath",
            ),
            (
                |it| it.file("/etc/cufile.json", r#"{"properties": {"use_pci_p2pdma": true}}"#),
                "PIX compat-only: nvidia_fs cufile_settings",
            ),
            (|it| it.array("raid0"), "PIX compat-only: nvidia_fs raid"),
            (|it| it.acs(GPU_PORT, 0x1d), "PIX p2pdma degraded: acs_redirect"),
            (|it| it.identify("0000:10:00.0", [0x8086, 0x6f00]), "PIX p2pdma ready"),
            (
                |it| it.identify("0000:10:00.0", [0x8086, 0x6f00]).acs(GPU_PORT, 0x1d),
                "PIX compat-only: host_bridge nvidia_fs acs_redirect",
            ),
            (
                |it| it.identify("0000:10:00.0", [0x8086, 0x2f00]).acs(GPU_PORT, 0x1d),
                "PIX p2pdma degraded: acs_redirect",
            ),
        ],
    );
}

#[test]
fn some_host_bridges_are_trusted_only_within_themselves_and_zen_always() {
    let mut server = Server::healthy();
    server
        .on_p2pdma()
        .identify("0000:10:00.0", [0x8086, 0x2f00])
        .identify("0000:80:00.0", [0x8086, 0x2f00]);
    assert_eq!(gist(&server.data_from(FAR_GPU)), "SYS compat-only: host_bridge nvidia_fs");
    server.file("/sys/devices/system/cpu/modalias", "cpu:type:x86,ven0002fam0019mod0011:feature:");
    assert_eq!(gist(&server.data_from(FAR_GPU)), "SYS p2pdma ready");
}

#[test]
fn classes_follow_the_tree_and_the_numa_nodes() {
    let mut machine = Server::healthy().machine();
    let class = |machine: &Machine| path_class(machine, at(GPU), at(FAR_GPU)).as_str();
    let move_far_gpu = |machine: &mut Machine, upstream, numa_node| {
        let gpu = machine.functions.get_mut(&at(FAR_GPU)).unwrap();
        (gpu.upstream, gpu.numa_node) = (upstream, numa_node);
    };
    // A second switch below the first, and a second root port beside the first.
    let bridges = [
        ("0000:20:00.0", Upstream::Bridge(at("0000:12:04.0"))),
        ("0000:10:02.0", Upstream::HostBridge),
    ];
    machine.functions.extend(
        bridges.map(|(it, upstream)| (at(it), Function { upstream, ..Function::default() })),
    );
    for (upstream, node, expected) in [
        (Upstream::Bridge(at("0000:12:04.0")), None, "PIX"),
        (Upstream::Bridge(at("0000:20:00.0")), None, "PXB"),
        (Upstream::Bridge(at("0000:10:02.0")), None, "PHB"),
        (Upstream::HostBridge, Some(1), "SYS"),
        (Upstream::HostBridge, Some(0), "NODE"),
        (Upstream::HostBridge, None, "unknown"),
        (Upstream::Unknown, Some(0), "unknown"),
        (Upstream::Bridge(at(FAR_GPU)), Some(0), "unknown"),
    ] {
        move_far_gpu(&mut machine, upstream, node);
        assert_eq!(class(&machine), expected, "{upstream:?}, {node:?}");
    }
}

#[test]
fn grace_wants_the_iommu_to_translate() {
    let mut server = Server::healthy();
    server.file("/sys/devices/system/cpu/modalias", "cpu:type:aarch64:feature:,0000").iommu("DMA");
    assert_eq!(gist(&server.data()), "PIX nvfs unknown: iommu");
    assert_eq!(gist(&server.identify("0000:10:01.0", [0x10de, 0x22b2]).data()), "PIX nvfs ready");
    assert_eq!(gist(&server.iommu("identity").data()), "PIX nvfs degraded: iommu");
}

#[test]
fn amd_gpus_go_by_hipfile() {
    let mut server = Server::healthy();
    server.identify(GPU, [0x1002, 0x74a1]).attribute(GPU, "class", "0x120000").bind(GPU, "amdgpu");
    server.file("/sys/module/nvme_core/parameters/multipath", "N").without("/proc/driver");
    server.file("/proc/kallsyms", "1 T _stext\n2 t kfd_ais_rw_file\t[amdgpu]\n");
    check(
        &server,
        &[
            (|it| it, "PIX hipfile ready"),
            (|it| it.file("/proc/kallsyms", "1 T _stext\n"), "PIX compat-only: gpu_driver"),
            (|it| it.array("raid0"), "PIX hipfile unknown: raid"),
        ],
    );
    assert!(
        gist(&judge_peer(&server.machine(), at(GPU), at(NEAR_GPU)))
            .contains("compat-only: gpu_model")
    );
}

#[test]
fn without_root_acs_is_unknown_and_a_known_blocker_still_outranks_it() {
    let mut server = Server::healthy();
    for (path, entry) in &mut server.entries {
        if let (true, Entry::File(bytes)) = (path.ends_with("/config"), entry) {
            bytes.truncate(64);
        }
    }
    for function in [GPU, DRIVE] {
        server.attribute(function, "max_link_speed", "16.0 GT/s PCIe\n");
        server.attribute(function, "max_link_width", "4\n");
    }
    server.attribute(GPU_PORT, "max_link_speed", "Unknown\n").attribute(
        GPU_PORT,
        "max_link_width",
        "0\n",
    );
    assert_eq!(gist(&server.data()), "PIX nvfs unknown: acs_redirect");
    assert_eq!(ceiling(&server.data()).0, 72);
    assert_eq!(crosses_host_bridge(&server.machine(), at(GPU), at(DRIVE)), None);
    assert_eq!(gist(&server.iommu("DMA").data()), "PIX compat-only: iommu acs_redirect");
}

#[test]
fn a_ceiling_counts_the_links_that_data_crosses_and_who_shares_them() {
    let mut server = Server::healthy();
    server.train(GPU, [1, 16]).train("0000:11:00.0", [5, 2]);
    assert_eq!(ceiling(&server.data()), (144, "0000:14:00.0, Gen5 x4"));
    assert_eq!(ceiling(&server.array("raid0").data()).0, 288);
    assert_eq!(ceiling(&server.data_from(FAR_GPU)), (72, "0000:11:00.0, Gen5 x2"));
    // Half of the stripe now goes round by the uplink.
    let redirected = server.acs("0000:12:01.0", 0x0c).data();
    assert_eq!(ceiling(&redirected), (144, "0000:11:00.0, Gen5 x2"));
    assert_eq!(gist(&redirected), "PIX nvfs degraded: narrow_link acs_redirect");
    let nic = judge_nic(&server.machine(), at(GPU), at(NIC));
    assert_eq!(ceiling(&nic), (500, "0000:16:00.0, 400 Gb/s port"));
}

#[test]
fn a_device_that_came_after_nvidia_fs_is_pointed_out() {
    let table = format!("gpu\t\tpeer\t\tpeerrank\n{GPU}\t{NIC}\t0x00030050\t0x0003\n");
    let path = Server::healthy().file("/proc/driver/nvidia-fs/peer_distance", table).data();
    assert_eq!(gist(&path), "PIX nvfs ready: stale_peer_table");
    assert!(
        finding(&path, Code::StalePeerTable).detail.contains(&format!("before {DRIVE} arrived"))
    );
}

#[test]
fn a_stand_in_for_a_gpu_is_of_unknown_model_but_its_path_is_still_judged() {
    let mut server = Server::healthy();
    server.without("/proc/driver").without(NEAR_GPU).without(FAR_GPU).without("13:00.0/driver");
    server.identify(GPU, [0x1b36, 0x0005]).attribute(GPU, "class", "0x00ff00");
    assert_eq!(gist(&server.data()), "PIX nvfs unknown: gpu_model gpu_driver nvidia_fs");
    let path = server.acs(GPU_PORT, 0x1d).iommu("DMA-FQ").data();
    assert!(gist(&path).starts_with("PIX compat-only: iommu acs_redirect "), "{path:?}");
}

#[test]
fn a_report_says_each_thing_once_and_leaves_a_plain_nic_out_of_its_findings() {
    let mut server = Server::healthy();
    server.without("infiniband").identify(NIC, [0x8086, 0x1521]);
    let machine = server.iommu("DMA").acs(GPU_PORT, 0x1d).acs("0000:12:02.0", 0x1d).machine();
    assert_eq!(machine.iommu, Some(Iommu::Translating));
    let report = report(&machine, &laneyard_topology::gpus(&machine));
    assert_eq!((report.paths.len(), report.mount_paths.len()), (3 * 5, 3));
    let [iommu, acs] = &report.findings[..] else { panic!("{:#?}", report.findings) };
    assert_eq!(iommu.source.as_deref(), Some("/sys/bus/pci/devices/*/iommu_group/type"));
    assert!(acs.fix.contains("=0000:12:00.0;0000:12:02.0 "), "{acs:?}");
    let nic = report.paths.iter().find(|path| path.to == at(NIC)).unwrap();
    assert!(finding(&nic.judgement, Code::RdmaPort).detail.contains("no RDMA device"));
}
