//! `kill -9`, of each real process at each step. The QEMU driver and the Linux back end run against
//! a fake QEMU and a fake kernel, which can be held at a step and which watch for harm.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::Duration;

use laneyard_fabric_agent::qemu::fake::{FakeQemu, Moment};
use laneyard_host_agent::fake::FakeKernel;
use laneyard_lab::{Process, Site, column, eventually};

const SLOTS: [u16; 3] = [1, 2, 3];
const COMPOSE: &str = "compose a --host h --gpu 1 --nvme 1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Point {
    Qemu(Moment),
    Enumerating,
    Removing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Victim {
    Director,
    FabricAgent,
    HostAgent,
}

#[derive(Default)]
struct Gate {
    /// Where to hold, and whether anything has got there.
    hold: Mutex<(Option<Point>, bool)>,
    moved: Condvar,
    harm: Mutex<Vec<String>>,
}

impl Gate {
    fn pass(&self, point: Point) {
        let is_shut = |(at, reached): &mut (Option<Point>, bool)| {
            *reached |= *at == Some(point);
            *at == Some(point)
        };
        drop(self.moved.wait_while(self.hold.lock().unwrap(), is_shut));
    }
}

pub(crate) struct Rig {
    processes: [Option<Process>; 3],
    gate: Arc<Gate>,
    qemu: FakeQemu,
    kernel: FakeKernel,
    pub(crate) site: Site,
}

/// Finds what QEMU has plugged in, once, and removes what it is asked to.
fn run_kernel(
    kernel: &FakeKernel,
    qemu: &FakeQemu,
    gate: &Weak<Gate>,
    noticed: &Mutex<BTreeSet<u16>>,
) -> Option<()> {
    loop {
        let gate = gate.upgrade()?;
        for slot in SLOTS {
            let new = {
                let mut noticed = noticed.lock().unwrap();
                qemu.state().slots.get(&slot).cloned().filter(|_| noticed.insert(slot))
            };
            if let Some(device) = new {
                gate.pass(Point::Enumerating);
                match device["serial"].as_str() {
                    Some(serial) => kernel
                        .enumerate(slot, (0x1b36, 0x10), &[16384])
                        .and(kernel.start_drive(slot, serial)),
                    None => kernel.enumerate(slot, (0x1b36, 0x05), &[4096, 1 << 20]),
                }
                .ok()?;
            }
            kernel.unbind_if_asked(slot).ok()?;
            if kernel.is_asked_to_remove(slot) {
                gate.pass(Point::Removing);
                kernel.remove(slot).ok()?;
            }
        }
        thread::sleep(Duration::from_millis(2));
    }
}

impl Rig {
    pub(crate) fn start(site: Site) -> Self {
        let kernel = FakeKernel::new(site.path("kernel"), &SLOTS).unwrap();
        kernel.add_storage_tools(&[]).unwrap();
        let (gate, noticed) = (Arc::<Gate>::default(), Arc::new(Mutex::new(BTreeSet::new())));
        let (weak, guest, seen) = (Arc::downgrade(&gate), kernel.clone(), Arc::clone(&noticed));
        let qemu = FakeQemu::start(&site.path("qmp"), move |moment, slot| {
            let Some(gate) = weak.upgrade() else { return };
            match moment {
                Moment::BeforeAdd => drop(seen.lock().unwrap().remove(&slot)),
                Moment::BeforeDelete if guest.has(slot) => {
                    gate.harm
                        .lock()
                        .unwrap()
                        .push(format!("slot {slot} was pulled from under the kernel"));
                }
                _ => {}
            }
            gate.pass(Point::Qemu(moment));
        });
        let qemu = qemu.unwrap();
        let (weak, guest, plugs) = (Arc::downgrade(&gate), kernel.clone(), qemu.clone());
        thread::spawn(move || run_kernel(&guest, &plugs, &weak, &noticed));

        let director = site.start_director();
        let devices =
            "[{slot: 1, kind: gpu}, {slot: 2, kind: nvme, serial: S1, image: /drive.img}]";
        let guests = "[{host: h, qmp: qmp, ports: [p1, p2, p3]}]";
        site.configure("fabric", "f", &format!("qemu: {{guests: {guests}, devices: {devices}}}"));
        site.configure("host", "h", "root: kernel\ntools: kernel/tools");
        let processes =
            [director, site.start_agent("fabric", "f"), site.start_agent("host", "h")].map(Some);
        let rig = Self { processes, gate, qemu, kernel, site };
        rig.await_agents();
        rig.site.ok("fabrics adopt f");
        rig.site.ok("devices admit nvme-1 --as-is --yes");
        rig
    }

    fn await_agents(&self) {
        self.site.await_agent("fabric", "f");
        self.site.await_agent("host", "h");
    }

    pub(crate) fn hold_at(&self, point: Option<Point>) {
        *self.gate.hold.lock().unwrap() = (point, false);
        self.gate.moved.notify_all();
    }

    pub(crate) fn kill_and_restart(&mut self, victim: Victim) {
        self.processes[victim as usize] = None;
        self.processes[victim as usize] = Some(match victim {
            Victim::Director => self.site.start_director(),
            Victim::FabricAgent => self.site.start_agent("fabric", "f"),
            Victim::HostAgent => self.site.start_agent("host", "h"),
        });
    }

    /// Runs a command, and kills the victim when the hardware has got to `point`, or at once.
    fn interrupt(&mut self, line: &str, victim: Victim, point: Option<Point>) -> String {
        self.hold_at(point);
        let acknowledged = self.site.ok(&format!("{line} --no-wait --output json"));
        eventually(&format!("{point:?}"), || {
            (point.is_none() || self.gate.hold.lock().unwrap().1).then_some(())
        });
        self.kill_and_restart(victim);
        self.hold_at(None);
        acknowledged
    }

    fn assert_composed(&self, acknowledged: &str, additions: usize) {
        let ready = self.site.json("wait a --timeout 2m");
        assert!(acknowledged.contains(ready["id"].as_str().unwrap()));
        assert_eq!(column(&ready["claims"], "device"), ["gpu-1", "nvme-1"]);
        let qemu = self.qemu.state();
        assert_eq!((qemu.slots.len(), qemu.block_nodes.len(), qemu.additions), (2, 1, additions));
    }

    fn assert_nothing_left(&self) {
        eventually("a to go", || self.site.listed("compositions", "name").is_empty().then_some(()));
        self.await_agents();
        assert_eq!(self.site.listed("devices", "state"), ["free"; 2]);
        let qemu = self.qemu.state();
        assert_eq!((qemu.slots.len(), qemu.block_nodes.len()), (0, 0));
        assert!(!SLOTS.iter().any(|slot| self.kernel.has(*slot)));
        assert!(!self.site.ok("history --limit 1000").contains("could not clean"));
        assert_eq!(*self.gate.harm.lock().unwrap(), [""; 0]);
    }
}

fn survives_kills_of(victim: Victim) {
    let mut rig = Rig::start(crate::site());
    let qemu = |moment| Some(Point::Qemu(moment));
    let steps = [
        (None, None),
        (qemu(Moment::BeforeAdd), Some(Point::Removing)),
        (qemu(Moment::AfterAdd), qemu(Moment::BeforeDelete)),
        (Some(Point::Enumerating), qemu(Moment::Unplugging)),
    ];
    for (round, (composing, decomposing)) in steps.into_iter().enumerate() {
        let acknowledged = rig.interrupt(COMPOSE, victim, composing);
        rig.assert_composed(&acknowledged, 2 * (round + 1));
        rig.interrupt("decompose a", victim, decomposing);
        rig.assert_nothing_left();
    }

    // While ready, and while a mount holds up the drain: the drive stays bound all along.
    let acknowledged = rig.site.json(COMPOSE).to_string();
    rig.kernel.mount(&SLOTS).unwrap();
    rig.kill_and_restart(victim);
    rig.await_agents();
    rig.assert_composed(&acknowledged, 10);
    let is_busy = |rig: &Rig| {
        rig.site.ok("compositions show a").contains("is mounted at /data").then_some(())
    };
    rig.site.ok("decompose a --no-wait");
    eventually("the drain to be held up", || is_busy(&rig));
    rig.kill_and_restart(victim);
    eventually("the drain to be held up again", || is_busy(&rig));
    assert!(rig.qemu.state().slots.values().any(|device| device["serial"] == "S1"));
    rig.kernel.mount(&[]).unwrap();
    rig.assert_nothing_left();
    rig.site.ok("check");
}

#[test]
fn the_director_can_be_killed_at_any_step() {
    survives_kills_of(Victim::Director);
}

#[test]
fn the_fabric_agent_can_be_killed_at_any_step() {
    survives_kills_of(Victim::FabricAgent);
}

#[test]
fn the_host_agent_can_be_killed_at_any_step() {
    survives_kills_of(Victim::HostAgent);
}
