//! Saving a machine, and what is lost from it.

use std::io::Read;

use laneyard_api::Verdict;
use laneyard_api::doctor::MachineReport;
use laneyard_api::machine::Machine;
use laneyard_topology::{
    Files, Missing, Snapshot, gpus, read_capture, read_machine, report, write_capture,
};

use crate::sysfs::{DRIVE, GPU, GPU_PORT, Server};

fn judged(machine: &Machine) -> MachineReport {
    report(machine, &gpus(machine))
}

fn faulty() -> [Server; 6] {
    let faults: [fn(&mut Server) -> &mut Server; 6] = [
        |it| it.iommu("DMA"),
        |it| it.array("raid1").without("iommu_group"),
        |it| it.on_p2pdma().array("raid0"),
        |it| it.acs(GPU_PORT, 0x1d).bar(GPU, 0),
        |it| it.file("/etc/cufile.json", r#"{"denylist": {"mounts": ["/data"]}}"#),
        |it| it.attribute(DRIVE, "nvme/nvme0/nvme0n1/integrity/device_is_integrity_capable", "1"),
    ];
    faults.map(|fault| fault(&mut Server::healthy()).clone())
}

#[test]
fn a_capture_is_judged_as_its_machine_is() {
    for server in faulty().into_iter().chain([Server::healthy()]) {
        let reading = read_capture(&write_capture(&server.files()).unwrap()).unwrap();
        assert_eq!(reading.warnings, [""; 0]);
        assert_eq!(judged(&reading.machine), judged(&server.machine()));
    }
}

#[test]
fn a_capture_holds_no_secret() {
    let mut server = Server::healthy();
    let table = "1 1 0:50 / /a rw - cifs //SECRET/share rw,username=SECRET,vers=3.1\n\
                 2 1 0:51 / /b rw - fuse.juicefs redis://:SECRET@host rw\n\
                 3 1 0:52 / /run/SECRET rw - tmpfs tmpfs rw\n\
                 4 1 259:0 /SECRET /data rw - xfs /dev/nvme0n1 rw\n";
    let settings = r#"{ // SECRET
        "properties": {"rdma_dc_key": "SECRET", "rdma_dev_addr_list": ["SECRET"]}, "s3": "SECRET"}"#;
    server.file("/proc/self/mountinfo", table).file("/etc/cufile.json", settings).without("/boot/");
    server.file("/proc/kallsyms", "SECRET T _stext\nSECRET T pci_p2pdma_add_resource\n");
    server.file(
        "/proc/driver/nvidia/version",
        "NVRM version: Open Kernel Module 575.5 (SECRET@host)\n",
    );
    let (archive, mut plain) = (write_capture(&server.files()).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(&archive[..]).read_to_end(&mut plain).unwrap();
    let plain = String::from_utf8_lossy(&plain);
    assert!(plain.contains("pci_p2pdma_add_resource") && !plain.contains("SECRET"));
    assert_eq!(judged(&read_capture(&archive).unwrap().machine), judged(&server.machine()));
    assert!(!format!("{:?}", server.machine().mounts[..2].to_vec()).contains("SECRET"));
}

/// A machine on which some paths are refused.
struct Refusing<'a>(&'a Snapshot, u64);

impl Refusing<'_> {
    fn allow(&self, path: &str) -> Result<(), Missing> {
        let seed = path.bytes().fold(self.1, |seed, byte| seed.wrapping_mul(31) ^ u64::from(byte));
        (fastrand::Rng::with_seed(seed).u8(..40) > 0).then_some(()).ok_or(Missing::Unreadable)
    }
}

impl Files for Refusing<'_> {
    fn read(&self, path: &str) -> Result<Vec<u8>, Missing> {
        self.allow(path).and_then(|()| self.0.read(path))
    }

    fn link(&self, path: &str) -> Result<String, Missing> {
        self.allow(path).and_then(|()| self.0.link(path))
    }

    fn list(&self, path: &str) -> Result<Vec<String>, Missing> {
        self.allow(path).and_then(|()| self.0.list(path))
    }
}

#[test]
fn what_cannot_be_read_never_turns_a_blocked_path_into_a_direct_one() {
    let mut unknown = 0;
    for (n, server) in faulty().iter().enumerate() {
        let files = server.files();
        assert!(server.data().verdict.is(Verdict::CompatOnly));
        for seed in 0..60 {
            let machine = read_machine(&Refusing(&files, seed));
            for mount in machine.mounts.iter().filter(|mount| mount.mount_point == "/data") {
                let path = laneyard_topology::judge_mount(&machine, crate::at(GPU), mount);
                let is_unknown = path.verdict.is(Verdict::Unknown);
                assert!(
                    is_unknown || path.verdict.is(Verdict::CompatOnly),
                    "{n}, {seed}: {path:?}"
                );
                unknown += usize::from(is_unknown);
            }
        }
    }
    assert!(unknown > 0, "no fault was ever hidden");
}
