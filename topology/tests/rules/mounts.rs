//! File systems, and what lies under them.

use laneyard_topology::best_path_to;

use crate::paths::check;
use crate::sysfs::{DRIVE, FAR_GPU, GPU, NIC, Server};
use crate::{at, ceiling, gist};

const SETTINGS: &str = "/etc/cufile.json";

impl Server {
    /// Puts `/data` on a multipath head, which has no PCI parent and another number than its path.
    fn head(&mut self, controller: &str) -> &mut Self {
        let subsystem = "/sys/devices/virtual/nvme-subsystem/nvme-subsys7";
        self.link(&format!("{subsystem}/{}", controller.rsplit('/').next().unwrap()), controller);
        self.disk(&format!("{subsystem}/nvme7n2"), "259:7").mount("259:7", "xfs /dev/nvme7n2 rw")
    }

    fn fabric(&mut self, transport: &str) -> &mut Self {
        let controller = "/sys/devices/virtual/nvme-fabrics/ctl/nvme2";
        self.file(&format!("{controller}/transport"), transport).head(controller)
    }
}

#[test]
fn local_mounts() {
    check(
        &Server::healthy(),
        &[
            (|it| it.mount("259:0", "ext4 /dev/nvme0n1 rw"), "PIX compat-only: file_system"),
            (
                |it| it.mount("259:0", "ext4 /dev/nvme0n1 rw,data=journal"),
                "PIX compat-only: file_system",
            ),
            (|it| it.mount("259:0", "ext4 /dev/nvme0n1 rw,data=ordered"), "PIX nvfs ready"),
            (|it| it.mount("0:44", "btrfs /dev/nvme0n1 rw"), "unknown compat-only: file_system"),
            (|it| it.mount("0:44", "tmpfs tmpfs rw"), "unknown compat-only: file_system"),
            (|it| it.mount("259:9", "xfs /dev/nvme9n1 rw"), "unknown nvfs unknown: transport"),
            (|it| it.array("raid0"), "PIX nvfs ready"),
            (|it| it.array("raid1"), "PIX compat-only: raid"),
            (|it| it.array("raid0").without("/slaves/"), "unknown nvfs unknown: transport"),
            (|it| it.head(&format!("{}/nvme/nvme0", it.folder(DRIVE))), "PIX nvfs ready"),
            (
                |it| {
                    it.attribute(
                        DRIVE,
                        "nvme/nvme0/nvme0n1/integrity/device_is_integrity_capable",
                        "1",
                    )
                },
                "PIX compat-only: integrity",
            ),
            (
                |it| {
                    it.disk("/sys/devices/virtual/block/loop0", "7:0")
                        .mount("7:0", "xfs /dev/loop0 rw")
                },
                "unknown compat-only: transport",
            ),
        ],
    );
}

#[test]
fn cufile_json_can_block_a_mount() {
    check(
        &Server::healthy(),
        &[
            (
                |it| it.file(SETTINGS, r#"{"denylist": {"mounts": ["/data/"]}}"#),
                "PIX compat-only: cufile_settings",
            ),
            (
                |it| it.file(SETTINGS, r#"{"denylist": {"mounts": ["/"], "drivers": ["lnet"]}}"#),
                "PIX nvfs ready",
            ),
            (
                |it| {
                    it.array("raid0")
                        .file(SETTINGS, r#"{"denylist": {"devices": ["/dev/nvme1n1"]}}"#)
                },
                "PIX compat-only: cufile_settings",
            ),
            (
                |it| it.file(SETTINGS, r#"{"properties": {"force_compat_mode": true}}"#),
                "PIX compat-only: cufile_settings",
            ),
            (|it| it.file(SETTINGS, r#"{"properties": {},}"#), "PIX compat-only: cufile_settings"),
        ],
    );
}

#[test]
fn remote_mounts_are_judged_as_far_as_the_nic() {
    const MODULES: &str = "/proc/driver/nvidia-fs/modules";
    const STATE: &str = "infiniband/mlx5_0/ports/1/state";
    check(
        &Server::healthy(),
        &[
            (|it| it.fabric("rdma"), "PIX nvfs ready"),
            (|it| it.fabric("tcp"), "PIX compat-only: transport"),
            (|it| it.fabric("rdma").attribute(NIC, STATE, "1: DOWN"), "PIX compat-only: rdma_port"),
            (|it| it.fabric("rdma").on_p2pdma(), "PIX p2pdma unknown: transport"),
            (|it| it.mount("0:50", "lustre a@o2ib:/fs rw"), "PIX compat-only: storage_driver"),
            (
                |it| it.mount("0:50", "lustre a@o2ib:/fs rw").file(MODULES, "lnet: 2.14"),
                "PIX nvfs ready",
            ),
            (
                |it| it.mount("0:50", "nfs a:/fs rw,proto=tcp").file(MODULES, "rpcrdma: 1"),
                "PIX compat-only: file_system",
            ),
            (
                |it| it.mount("0:50", "nfs a:/fs rw,proto=rdma").file(MODULES, "rpcrdma: 1"),
                "PIX nvfs ready",
            ),
            (
                |it| it.mount("0:50", "wekafs a/fs rw").file(MODULES, "wekafsio: 4"),
                "PIX compat-only: cufile_settings",
            ),
            (|it| it.mount("0:50", "fuse.hf3fs hf3fs.lab rw"), "PIX compat-only: file_system"),
        ],
    );
    assert_eq!(ceiling(&Server::healthy().fabric("rdma").data()).1, "0000:16:00.0, 400 Gb/s port");
}

#[test]
fn a_folder_is_judged_by_its_own_mount_from_its_best_gpu() {
    let table = "1 1 259:1 / / rw - xfs /dev/nvme1n1 rw\n\
                 2 1 0:9 / /my\\040data rw - tmpfs tmpfs rw\n\
                 3 2 259:0 / /my\\040data rw - xfs /dev/nvme0n1 rw\n";
    let machine = Server::healthy().file("/proc/self/mountinfo", table).machine();
    let best = |folder| best_path_to(&machine, &[at(FAR_GPU), at(GPU)], folder).unwrap();
    let path = best("/my data/set");
    assert_eq!(
        (path.from, &*path.mount, &*gist(&path.judgement)),
        (at(GPU), "/my data", "PIX nvfs ready")
    );
    assert_eq!(best("/my database").mount, "/");
}
