//! Failures that people have reported in public, each as the machine that would cause it.

use laneyard_api::FindingCode as Code;
use laneyard_topology::{judge_nic, judge_peer};

use crate::sysfs::{DRIVE, FAR_GPU, GPU, GPU_PORT, NEAR_GPU, NIC, Server};
use crate::{at, finding, gist};

/// <https://github.com/NVIDIA/gds-nvidia-fs/issues/31>
#[test]
fn report_01_nvidia_fs_is_loaded_but_the_nvme_driver_is_the_stock_one() {
    let mut server = Server::healthy();
    assert_eq!(gist(&server.data()), "PIX nvfs ready");
    let path = server.file("/proc/driver/nvidia-fs/modules", "nvme_rdma: 25.04\n").data();
    assert!(gist(&path).starts_with("PIX compat-only: storage_driver "), "{path:?}");
    let found = finding(&path, Code::StorageDriver);
    assert!(found.detail.contains("nvme has not registered with it (registered: nvme_rdma)"));
    assert_eq!(found.source.as_deref(), Some("/proc/driver/nvidia-fs/modules"));
    assert!(found.needs_reboot && found.fix.contains("initramfs"));
}

/// <https://github.com/NVIDIA/gds-nvidia-fs/issues/70>
#[test]
fn report_02_a_missing_route_is_blamed_and_distance_is_not() {
    let mut server = Server::healthy();
    assert_eq!(gist(&server.data_from(FAR_GPU)), "SYS nvfs ready");
    let far = server.without("nvidia-fs").data_from(FAR_GPU);
    let codes = "nvidia_fs driver_registry nvme_multipath cufile_settings";
    assert_eq!(gist(&far), format!("SYS compat-only: {codes}"));
    assert_eq!(far.findings, server.data_from(GPU).findings, "moving the GPU would not help");
}

/// <https://github.com/LMCache/LMCache/issues/795>
#[test]
fn report_03_a_cache_on_device_mapper_is_followed_down_to_its_drive() {
    let (mut server, mapped) = (Server::healthy(), "/sys/devices/virtual/block/dm-0");
    let partition = format!("{}/nvme/nvme0/nvme0n1/nvme0n1p3", server.folder(DRIVE));
    server.file(&format!("{partition}/partition"), "3\n");
    server.link(&format!("{mapped}/slaves/nvme0n1p3"), &partition).disk(mapped, "253:0");
    let path = server.mount("253:0", "xfs /dev/mapper/vg-cache rw").data();
    assert_eq!(gist(&path), "PIX compat-only: device_mapper");
}

/// <https://github.com/NVIDIA/gds-nvidia-fs/issues/4>
#[test]
fn report_04_a_small_bar1_bounds_the_buffer_and_one_drive_is_enough() {
    let path = Server::healthy().bar(GPU, 256 << 20).data();
    assert_eq!(gist(&path), "PIX nvfs degraded: small_bar");
    assert!(path.findings[0].detail.contains("is 256 MiB, so less than that can be registered"));
}

/// <https://github.com/NVIDIA/nccl/issues/667>
#[test]
fn report_05_the_closest_gpus_are_not_ready_while_acs_redirects_them() {
    let mut server = Server::healthy();
    let machine = server.acs(GPU_PORT, 0x1d).acs("0000:12:04.0", 0x1d).machine();
    let near = judge_peer(&machine, at(GPU), at(NEAR_GPU));
    assert_eq!(gist(&near), "PIX degraded: acs_redirect");
    assert!(near.findings[0].fix.contains("with pci=disable_acs_redir=0000:12:00.0;0000:12:04.0 "));
    assert_eq!(gist(&judge_peer(&machine, at(GPU), at(FAR_GPU))), "SYS ready");

    let near = judge_peer(&server.iommu("DMA-FQ").machine(), at(GPU), at(NEAR_GPU));
    assert_eq!(gist(&near), "PIX compat-only: iommu acs_redirect");
}

/// <https://github.com/intel/compute-runtime/issues/942>
#[test]
fn report_06_clearing_acs_under_a_translating_iommu_is_neither_enough_nor_advised() {
    let mut server = Server::healthy();
    server.identify(GPU, [0x8086, 0xe20b]).identify(NEAR_GPU, [0x8086, 0xe20b]).iommu("DMA");
    let judge = |server: &Server| judge_peer(&server.machine(), at(GPU), at(NEAR_GPU));
    assert_eq!(gist(&judge(&server)), "PIX compat-only: iommu gpu_model");
    assert!(finding(&judge(&server), Code::Iommu).fix.contains("iommu=pt"));
    let redirected = judge(server.acs(GPU_PORT, 0x1d));
    assert!(finding(&redirected, Code::AcsRedirect).fix.contains("iommu=pt and pci=disable_acs"));
    assert_eq!(gist(&judge(server.acs(GPU_PORT, 0).iommu("identity"))), "PIX unknown: gpu_model");
}

/// <https://github.com/ROCm/ROCR-Runtime/issues/355>
#[test]
fn report_07_amd_gpus_need_a_host_bridge_that_the_kernel_trusts_and_a_large_bar() {
    let mut server = Server::healthy();
    for gpu in [GPU, NEAR_GPU, FAR_GPU] {
        server.identify(gpu, [0x1002, 0x738c]).bind(gpu, "amdgpu");
    }
    let judge = |server: &Server, peer| judge_peer(&server.machine(), at(GPU), at(peer));
    assert_eq!(gist(&judge(&server, FAR_GPU)), "SYS ready");
    server.identify("0000:10:00.0", [0x8086, 0x6f00]).bar(FAR_GPU, 256 << 20);
    let far = judge(&server, FAR_GPU);
    assert_eq!(gist(&far), "SYS compat-only: host_bridge small_bar");
    assert!(far.findings[0].detail.contains("8086:6f00 at 0000:10:00.0"));
    assert_eq!(gist(&judge(&server, NEAR_GPU)), "PIX ready", "a switch avoids the host bridge");
}

/// <https://github.com/ofiwg/libfabric/pull/12409>
#[test]
fn report_08_a_capable_gpu_is_no_use_to_a_nic_that_cannot_register_its_memory() {
    let mut server = Server::healthy();
    let judge = |server: &Server| gist(&judge_nic(&server.machine(), at(GPU), at(NIC)));
    assert_eq!(judge(&server), "PIX ready", "dma-buf needs no peermem");
    assert_eq!(judge(server.nvidia("x86_64 Kernel Module", "")), "PIX compat-only: peer_memory");
    assert_eq!(judge(server.file("/sys/module/nvidia_peermem/version", "575\n")), "PIX ready");
}
