//! The rules, from a machine's files to a verdict.

mod capture;
mod mounts;
mod paths;
mod planning;
mod reports;
mod sysfs;

use laneyard_api::machine::Machine;
use laneyard_api::{Address, Finding, FindingCode, Judgement};
use laneyard_topology::{Snapshot, judge_mount, read_machine};

use self::sysfs::{DRIVE, Entry, GPU, SECOND_DRIVE, Server};

fn at(address: &str) -> Address {
    address.parse().unwrap()
}

impl Server {
    fn files(&self) -> Snapshot {
        let mut files = Snapshot::whole();
        for (path, entry) in &self.entries {
            match entry {
                Entry::File(bytes) => files.insert_file(path, bytes.clone()),
                Entry::Link(target) => files.insert_link(path, target),
            }
        }
        files
    }

    fn machine(&self) -> Machine {
        read_machine(&self.files())
    }

    fn data_from(&self, gpu: &str) -> Judgement {
        let machine = self.machine();
        let mount = machine.mounts.iter().find(|mount| mount.mount_point == "/data").unwrap();
        judge_mount(&machine, at(gpu), mount)
    }

    fn data(&self) -> Judgement {
        self.data_from(GPU)
    }

    fn without(&mut self, part_of_path: &str) -> &mut Self {
        self.entries.retain(|path, _| !path.contains(part_of_path));
        self
    }

    /// Puts `/data` on an array of both drives.
    fn array(&mut self, level: &str) -> &mut Self {
        let md = "/sys/devices/virtual/block/md0";
        for (n, drive) in [DRIVE, SECOND_DRIVE].into_iter().enumerate() {
            let disk = format!("{}/nvme/nvme{n}/nvme{n}n1", self.folder(drive));
            self.link(&format!("{md}/slaves/nvme{n}n1"), &disk);
        }
        self.file(&format!("{md}/md/level"), level).disk(md, "9:0").mount("9:0", "xfs /dev/md0 rw")
    }

    /// Closes the nvfs route and opens p2pdma.
    fn on_p2pdma(&mut self) -> &mut Self {
        let on = r#"{"use_pci_p2pdma": true}"#;
        self.file(
            "/etc/cufile.json",
            format!(r#"{{"properties": {on}, "block": {{"nvme": {on}}}}}"#),
        );
        self.nvidia(
            "Open Kernel Module for x86_64",
            "RMForceStaticBar1=1;RmForceDisableIomapWC=1;",
        );
        self.without("nvidia-fs").file("/sys/module/nvme_core/parameters/multipath", "N\n")
    }
}

/// Such as `PIX nvfs degraded: narrow_link`.
fn gist(judgement: &Judgement) -> String {
    let Judgement { class, route, verdict, findings, .. } = judgement;
    let route = route.as_ref().map(|route| format!(" {route}")).unwrap_or_default();
    let codes: String = findings.iter().map(|finding| format!(" {}", finding.code)).collect();
    format!("{class}{route} {verdict}{}{codes}", if codes.is_empty() { "" } else { ":" })
}

#[track_caller]
fn finding(judgement: &Judgement, code: FindingCode) -> &Finding {
    judgement.findings.iter().find(|finding| finding.code.is(code)).unwrap()
}

/// In tenths of a GB/s, with the narrowest link.
fn ceiling(judgement: &Judgement) -> (u64, &str) {
    let ceiling = judgement.estimated_ceiling.as_ref().unwrap();
    (ceiling.bytes_per_second / 100_000_000, &ceiling.narrowest_link)
}
