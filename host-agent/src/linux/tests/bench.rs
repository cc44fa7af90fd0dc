//! One device on a fake host, and the agent's state machine working on it.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use laneyard_api::agent::{
    DeviceItem, HostDesired, HostEntry, HostItem, HostOutcome, HostWant, Stamp,
};
use laneyard_api::{Bar, ByteSize, DeviceId, Generation, Kind, PciId, TermId, document};
use laneyard_core::agent::host::{Action, Input, Ledger, Machine};
use tempfile::TempDir;

use crate::linux::Linux;
use crate::linux::fake::{FakeKernel, write};

pub(super) const GPU: (u16, u16) = (0x10de, 0x2331);
pub(super) const DRIVE: (u16, u16) = (0x144d, 0xa826);
pub(super) const NIC: (u16, u16) = (0x15b3, 0x1021);
pub(super) const GIB: u64 = 1 << 30;

pub(super) struct Bench {
    pub(super) kernel: FakeKernel,
    pub(super) linux: Arc<Linux>,
    pub(super) machine: Machine,
    pub(super) item: DeviceItem,
    pub(super) generation: u64,
    pub(super) now: Duration,
    _folder: TempDir,
}

pub(in crate::linux) fn agent_on(kernel: &FakeKernel, more: &str) -> Linux {
    let (root, tools) = (&kernel.root, kernel.root.join("tools"));
    let config = format!(
        "{{name: h, director: 'https://127.0.0.1', root: {root:?}, tools: {tools:?}, {more}}}"
    );
    Linux::new(&document::read(config.as_bytes()).unwrap()).unwrap()
}

impl Bench {
    /// For a device of this model under slot 2, which is not there yet.
    pub(super) fn empty((vendor, device): (u16, u16), config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let kernel = FakeKernel::new(folder.path().to_owned(), &[1, 2]).unwrap();
        let kind = [(GPU, Kind::Gpu), (DRIVE, Kind::Nvme), (NIC, Kind::Nic)]
            .iter()
            .find(|it| it.0.1 == device)
            .unwrap()
            .1;
        let item = DeviceItem {
            kind,
            pci_id: PciId { vendor, device },
            serial: (kind == Kind::Nvme).then(|| "S1".into()),
            uuid: None,
            slot: Some(2),
            besides: None,
            index: 0,
            shares_port: false,
            is_for_sources: false,
            bars: vec![Bar { size: ByteSize(GIB), prefetchable: true }],
        };
        let (linux, machine) =
            (Arc::new(agent_on(&kernel, config)), Machine::new(Ledger::default(), crate::PATIENCE));
        Self { kernel, linux, machine, item, generation: 0, now: Duration::ZERO, _folder: folder }
    }

    pub(super) fn with(model: (u16, u16), config: &str) -> Self {
        let bench = Self::empty(model, config);
        bench.kernel.enumerate(2, model, &[GIB]).unwrap();
        match model {
            GPU => bench.kernel.start_gpu(2),
            DRIVE => bench.kernel.start_drive(2, "S1"),
            _ => bench.kernel.bind_driver(2, "mlx5_core"),
        }
        .unwrap();
        bench
    }

    pub(super) fn entry(&self, want: HostWant) -> HostEntry {
        let id = DeviceId { kind: self.item.kind, number: 1 }.into();
        HostEntry {
            id,
            generation: Generation(self.generation),
            want,
            needs: Vec::new(),
            item: HostItem::Device(self.item.clone()),
        }
    }

    /// Runs until the agent has something to say other than that it waits. Its clock is ours.
    pub(super) async fn order(&mut self, want: HostWant) -> HostOutcome {
        self.generation += 1;
        let stamp = Stamp { term: TermId(0), generation: Generation(self.generation) };
        self.machine.accept(HostDesired { stamp, entries: vec![self.entry(want)] }).unwrap();
        for _ in 0..1000 {
            let mut actions = self.machine.actions(self.now);
            actions.retain(|it| !matches!(it, Action::Save(_) | Action::Survey(..)));
            let outcome = self.machine.report().answers.pop_first().map(|(_, it)| it.outcome);
            match outcome.filter(|it| !matches!(it, HostOutcome::Waiting(_))) {
                _ if !actions.is_empty() => {}
                Some(outcome) => return outcome,
                None => {
                    self.now =
                        self.machine.next_wake().unwrap().max(self.now + Duration::from_secs(1))
                }
            }
            for action in actions {
                let input: Input = crate::carry_out(Arc::clone(&self.linux), action).await.unwrap();
                self.machine.handle(input, self.now);
                self.kernel.unbind_if_asked(2).unwrap();
                if self.kernel.is_asked_to_remove(2) {
                    self.kernel.remove(2).unwrap();
                }
            }
        }
        panic!("it never has anything to say: {:?}", self.machine.report());
    }

    pub(super) async fn says(&mut self, want: HostWant, expected: &str) {
        let said = format!("{:?}", self.order(want).await);
        assert!(said.contains(expected), "`{said}` does not say `{expected}`");
    }

    pub(super) fn put(&self, path: &str, content: &str) {
        write(self.kernel.root.join(path), content).unwrap();
    }

    pub(super) fn take_away(&self, path: &str) {
        let path = self.kernel.root.join(path);
        fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap();
    }

    /// Process 4194305 opens a node under a name of its own, as in a container.
    pub(super) fn open(&self, command: &str, node: &str) {
        self.put("proc/4194305/comm", command);
        let (folder, alias) =
            (self.kernel.root.join("proc/4194305/fd"), self.kernel.root.join("proc/4194305/alias"));
        fs::create_dir(&folder).unwrap();
        fs::hard_link(self.kernel.root.join("dev").join(node), &alias).unwrap();
        symlink(alias, folder.join("3")).unwrap();
    }

    /// What the tools have been asked since the last call, but for queries.
    pub(super) fn log(&self) -> Vec<String> {
        let file = self.kernel.root.join("tools/log");
        let log = fs::read_to_string(&file).unwrap_or_default();
        fs::write(file, "").unwrap();
        let is_a_change = |line: &&str| {
            !["--query", "--raw-binary", "list-ns"].iter().any(|it| line.contains(it))
        };
        log.lines().filter(is_a_change).map(|line| line.replace("0000:02:00.0", "GPU")).collect()
    }
}
