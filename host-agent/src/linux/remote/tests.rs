//! Each kind of source under the real state machine, with stand-ins for its client. The commands
//! and the lines of the mount table are those that the clients' own documents give.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use laneyard_api::agent::{
    EntryId, HostDesired, HostEntry, HostItem, HostOutcome, HostWant, MountItem, SourceItem, Stamp,
};
use laneyard_api::{Generation, SourceClient, SourceRequest, TermId, Uuid, document};
use laneyard_core::agent::host::{Action, Ledger, Machine};
use tempfile::TempDir;

use crate::Backend;
use crate::linux::Linux;
use crate::linux::fake::{FakeKernel, write};
use crate::linux::tests::agent_on;

struct Bench {
    kernel: FakeKernel,
    linux: Arc<Linux>,
    machine: Machine,
    item: MountItem,
    generation: u64,
    now: Duration,
    _folder: TempDir,
}

impl Bench {
    fn new(request: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let kernel = FakeKernel::new(folder.path().to_owned(), &[]).unwrap();
        kernel.add_storage_tools(&["systemd-run"]).unwrap();
        let SourceRequest { spec, secret, .. } =
            document::read(format!("{{{request}}}").as_bytes()).unwrap();
        let (linux, id) = (Arc::new(agent_on(&kernel, "")), Uuid::of("source"));
        linux.entrust(secret.map(|secret| (id, secret)).into_iter().collect());
        let item = MountItem {
            point: "/data".parse().unwrap(),
            drives: Vec::new(),
            format: None,
            may_make: false,
            read_only: spec.read_only,
            owner: None,
            cufile: None,
            verify: None,
            source: Some(SourceItem { id, name: "it".parse().unwrap(), spec }),
            is_forced: false,
            errands: Vec::new(),
        };
        let machine = Machine::new(Ledger::default(), crate::PATIENCE);
        Self { kernel, linux, machine, item, generation: 0, now: Duration::ZERO, _folder: folder }
    }

    /// Runs until the agent has something to say other than that it waits.
    async fn order(&mut self, want: HostWant) -> HostOutcome {
        self.generation += 1;
        let (generation, item) =
            (Generation(self.generation), HostItem::Mount(self.item.clone().into()));
        let id = EntryId::from(Uuid::of("mount"));
        let entries = vec![HostEntry { id, generation, want, needs: Vec::new(), item }];
        self.machine
            .accept(HostDesired { stamp: Stamp { term: TermId(0), generation }, entries })
            .unwrap();
        loop {
            self.now += Duration::from_secs(1);
            for action in self.machine.actions(self.now) {
                if !matches!(action, Action::Save(_) | Action::Survey(..)) {
                    let input = crate::carry_out(Arc::clone(&self.linux), action).await;
                    self.machine.handle(input.unwrap(), self.now);
                }
            }
            match self.machine.report().answers.pop_first().map(|(_, it)| it.outcome) {
                None | Some(HostOutcome::Waiting(_)) => {}
                Some(outcome) => return outcome,
            }
        }
    }

    /// What the tools have been asked since the last call, with the stand-in's root left out.
    fn log(&self) -> Vec<String> {
        let file = self.kernel.root.join("tools/log");
        let log = fs::read_to_string(&file).unwrap_or_default();
        fs::write(file, "").unwrap();
        log.lines().map(|line| self.shorten(line)).collect()
    }

    fn shorten(&self, text: &str) -> String {
        let private = self.linux.0.private_folder(&self.item.point);
        (text
            .replace(private.to_str().unwrap(), "PRIVATE")
            .replace(self.kernel.root.to_str().unwrap(), ""))
        .replace(&super::name_for(&self.item.point), "ID")
    }

    fn private(&self, name: &str) -> String {
        let file = self.linux.0.private_folder(&self.item.point).join(name);
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        self.shorten(&fs::read_to_string(file).unwrap())
    }

    async fn mount(&mut self) -> Vec<String> {
        let outcome = self.order(HostWant::Use).await;
        assert!(matches!(outcome, HostOutcome::Mounted(_)), "{outcome:?}");
        self.log()
    }

    async fn release(&mut self) -> Vec<String> {
        assert_eq!(self.order(HostWant::Release).await, HostOutcome::Released(None));
        assert!(!self.kernel.root.join("data").exists());
        assert!(!self.linux.0.private_folder(&self.item.point).exists());
        self.log()
    }
}

#[tokio::test]
async fn each_client_gets_its_documented_command() {
    for (request, command) in [
        (
            "kind: nfs, address: '127.0.0.1:/set', transport: rdma, options: {nconnect: '8'}, read_only: true",
            "nfs -o nosuid,nodev,ro,proto=rdma,hard,retry=0,nosharecache,port=20049,nconnect=8 127.0.0.1:/set",
        ),
        (
            "kind: nfs, address: '[::1]:/set', options: {vers: '4.1', pnfs: 'true'}",
            "nfs -o nosuid,nodev,rw,proto=tcp6,hard,retry=0,nosharecache,vers=4.1 [::1]:/set",
        ),
        (
            "kind: lustre, address: '192.0.2.7@o2ib:192.0.2.8@o2ib:/scratch', options: {flock: 'true'}",
            "lustre -o nosuid,nodev,rw,flock 192.0.2.7@o2ib:192.0.2.8@o2ib:/scratch",
        ),
        (
            "kind: weka, address: 'weka-1,weka-2/default', options: {net: ib0}, secret: hush",
            "wekafs -o nosuid,nodev,rw,auth_token_path=PRIVATE/token,net=ib0 weka-1,weka-2/default",
        ),
    ] {
        let mut bench = Bench::new(request);
        assert_eq!(bench.mount().await, [format!("mount -t {command} /data")]);
        assert!(!request.contains("hush") || bench.private("token") == "hush");
        assert_eq!(bench.mount().await, [""; 0], "it is known in the mount table");
        assert_eq!(bench.release().await, ["umount -c /data"]);
    }
}

#[tokio::test]
async fn three_fs_runs_as_a_unit_of_its_own() {
    let mut bench = Bench::new(
        "kind: 3fs, address: '192.0.2.7:8000,192.0.2.8:8000/stage', secret: hush, read_only: true",
    );
    let start = "systemd-run --collect --unit laneyard-3fs-ID --property LimitMEMLOCK=infinity \
                 hf3fs_fuse_main --launcher_cfg PRIVATE/launcher.toml";
    let stop = "systemctl stop laneyard-3fs-ID";
    assert_eq!(
        bench.mount().await,
        [stop, start, "mount -c -i -o remount,bind,nosuid,nodev,ro /data"]
    );
    let settings = "allow_other = true\ncluster_id = \"stage\"\nmountpoint = \"/data\"\n\
                    token_file = \"PRIVATE/token\"\n\n[mgmtd_client]\n\
                    mgmtd_server_addresses = [\"RDMA://192.0.2.7:8000\",\"RDMA://192.0.2.8:8000\"]\n";
    assert_eq!(
        (bench.private("launcher.toml"), bench.private("token")),
        (settings.into(), "hush".into())
    );
    bench.item.is_forced = true;
    assert_eq!(bench.release().await, ["umount -c -f -l /data", stop]);
}

#[tokio::test]
async fn pnfs_counts_only_once_the_kernel_has_a_layout() {
    let mut bench = Bench::new("kind: nfs, address: '127.0.0.1:/set', options: {pnfs: 'true'}");
    for (layout, is_lacking) in [("not configured", true), ("LAYOUT_FLEX_FILES", false)] {
        let part = |point: &str, layout| {
            format!(
                "device nas:/set mounted on {point} with fstype nfs4 statvers=1.1\n\tnfsv4:\tsessions,pnfs={layout}\n"
            )
        };
        let ours = part(bench.kernel.root.join("data").to_str().unwrap(), layout);
        write(
            bench.kernel.root.join("proc/self/mountstats"),
            ours + &part("/other", "LAYOUT_NFSV4_1_FILES"),
        )
        .unwrap();
        let HostOutcome::Mounted(found) = bench.order(HostWant::Use).await else { panic!() };
        assert_eq!(found.lacks_pnfs, is_lacking);
    }
}

#[tokio::test]
async fn a_mount_that_has_died_is_made_again_and_another_is_left_alone() {
    let mut bench = Bench::new("kind: lustre, address: '192.0.2.7@tcp:/scratch'");
    write(bench.kernel.root.join("tools/stale"), "").unwrap();
    let mut log = Vec::new();
    while log.len() < 3 {
        log.extend(bench.mount().await);
    }
    assert_eq!((&log[0], log[1].as_str()), (&log[2], "umount -c /data"));

    bench.item.source.as_mut().unwrap().id = Uuid::of("another");
    let said = format!("{:?}", bench.order(HostWant::Use).await);
    assert!(said.contains("192.0.2.7@tcp:/scratch is mounted at /data already"), "{said}");
    bench.order(HostWant::Release).await;
    assert_eq!(bench.log(), [""; 0]);
}

#[test]
fn a_client_is_its_programs_and_a_module_that_can_be_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = FakeKernel::new(folder.path().to_owned(), &[]).unwrap();
    kernel.add_storage_tools(&["mount.lustre", "mount.wekafs"]).unwrap();
    write(kernel.root.join("proc/sys/kernel/osrelease"), "6.12.0\n").unwrap();
    let modules =
        "kernel/drivers/nvme/host/nvme-tcp.ko.xz: kernel/drivers/nvme/host/nvme-rdma.ko.xz\n";
    write(kernel.root.join("lib/modules/6.12.0/modules.dep"), modules).unwrap();
    let clients = || agent_on(&kernel, "").facts().clients;
    assert_eq!(clients(), [SourceClient::NvmeTcp, SourceClient::Weka, SourceClient::S3]);
    write(kernel.root.join("sys/module/lustre/version"), "2.15").unwrap();
    assert!(clients().contains(&SourceClient::Lustre));
}
