//! Seeded runs of a small, crowded site under every fault at once. A seed decides everything, so a
//! run replays exactly. Once the faults stop, the site must come to rest with nothing leaked.

mod faults;
mod memory;
mod recovery;
mod requests;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use laneyard_api::document;
use laneyard_api::rest::HostSettings;
use laneyard_core::{Action, check};

pub use self::faults::fault_names;
use crate::site::{Backup, CXL, FABRIC, Pending};
use crate::{Rack, Site};

const EVENTS: usize = 1500;
/// How many old messages the network keeps, to deliver again.
const ECHOES: usize = 32;

/// How often each fault fired, and each thing of note happened.
pub type Counts = BTreeMap<String, u64>;

pub struct Outcome {
    pub counts: Counts,
    /// Of the history and the state that the run ended with.
    pub digest: u64,
    /// The promise that was broken, if any.
    pub failure: Option<String>,
}

struct Run {
    site: Site,
    rng: Rng,
    counts: Counts,
    /// The faults of this run. A few at a time get further than all at once.
    faults: Vec<&'static faults::Fault>,
    echoes: Vec<Pending>,
    /// What a deposed director will send when it wakes.
    unsent: Vec<Pending>,
    backup: Option<Backup>,
    has_restored: bool,
    /// Whether its users ask for file systems.
    has_storage: bool,
    has_memory: bool,
    /// Whether they have leases, quotas and the queue.
    has_limits: bool,
    /// What is kept back for a while, so that everything else overtakes it.
    slow: Option<fn(&Pending) -> bool>,
    trace: Option<fn(&str)>,
}

/// `trace` is given a line for each event. Without `must_recover`, only the promises are judged.
pub fn run(seed: u64, must_recover: bool, trace: Option<fn(&str)>) -> Outcome {
    let mut run = Run::new(seed, trace);
    let result = catch_unwind(AssertUnwindSafe(|| {
        (0..EVENTS).for_each(|_| run.next_event());
        assert_eq!(check(&run.site.model), [""; 0]);
        if must_recover {
            run.recover();
        }
    }));
    let mut digest = DefaultHasher::new();
    (&run.site.history, run.site.now, run.site.hardware.counter, run.rng.get_seed())
        .hash(&mut digest);
    for (kind, _) in std::mem::take(&mut run.site.history) {
        run.count(&format!("event {kind}"));
    }
    let failure = result.err().map(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(other) => other.downcast_ref::<&str>().unwrap_or(&"it panicked").to_string(),
    });
    Outcome { counts: run.counts, digest: digest.finish(), failure }
}

impl Run {
    fn new(seed: u64, trace: Option<fn(&str)>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (third, is_cleaner) = [
            ("", false),
            ("", false),
            ("", true),
            (", hot_plug: false", false),
            (", agent: false", false),
        ][rng.usize(..5)];
        let has_memory = rng.bool();
        let memory = if has_memory { memory::chassis(&mut rng) } else { "" };
        let bmc = if rng.bool() { ", bmc: true" } else { "" };
        let all = format!("{bmc}, hides_slots: {}", rng.u8(..4) == 0);
        let rack = format!(
            "{{hosts: [{{name: h1, ports: 5, cxl_ports: 4, decoders: 3{all}}}, {{name: h2, ports: 4, cxl_ports: 3, cxl_window: 6GiB{bmc}}},
                      {{name: h3, ports: 4, cxl_ports: 3{third}{all}}}],
              chassis: [{{name: a, devices: [{{kind: gpu, count: 2}}, {{kind: nvme, count: 2}}]}},
                        {{name: b, devices: [{{kind: gpu}}, {{kind: nvme, count: 2, per_port: 2}}]}},
                        {{name: c, devices: [{memory}]}}]}}"
        );
        let rack: Rack = document::read(rack.as_bytes()).expect("the rack is valid");
        let mut site = Site::new(rack.build().expect("the rack is valid"));
        // A grace period is extended while its volume is held, so it must outlast `settle`.
        let has_limits = rng.u8(..3) == 0;
        let quota = if has_limits { "quota: [{kind: gpu, count: 1}], devices: gpu-3" } else { "" };
        site.put_tenant("other", quota)
            .and(site.put_tenant("default", "grace: 3m"))
            .expect("they are valid");
        for (name, request) in [
            ("lake", "kind: s3, address: 'https://s3.example.org/lake'"),
            ("other/lake", "kind: s3, address: 'https://s3.example.org/other'"),
            ("nas", "kind: nfs, address: 'nas.example.org:/data'"),
            ("target", "kind: nvmeof, address: '192.0.2.7/nqn.2026-01.org.example:data'"),
        ] {
            site.put_source(name, request).expect("it is valid");
        }
        let settings = HostSettings { cleaning: Some(is_cleaner), agentless: None };
        site.must(Action::ConfigureHost { host: site.host_name(2), settings });
        let faults = faults::ALL.iter().filter(|_| rng.u8(..3) == 0).collect();
        let (counts, echoes, unsent, backup) = Default::default();
        Self {
            has_storage: rng.bool(),
            has_memory,
            has_limits,
            site,
            rng,
            counts,
            faults,
            echoes,
            unsent,
            backup,
            has_restored: false,
            slow: None,
            trace,
        }
    }

    fn count(&mut self, what: &str) {
        match self.counts.get_mut(what) {
            Some(count) => *count += 1,
            None => drop(self.counts.insert(what.to_owned(), 1)),
        }
    }

    fn note(&self, what: impl FnOnce() -> String) {
        if let Some(trace) = self.trace {
            trace(&format!("{:9.3} {}", self.site.now.as_secs_f64(), what()));
        }
    }

    fn next_event(&mut self) {
        let told = self.site.history.len();
        match self.rng.u16(..1000) {
            0..20 => self.request(),
            20..26 => self.administer(),
            26..46 => self.inject(),
            46..52 => self.mend(),
            52..130 => self.start_job(),
            130..170 => self.end_job(),
            170..190 => self.change_pace(),
            _ => self.deliver(),
        }
        self.count_crashes();
        for (kind, message) in &self.site.history[told..] {
            self.note(|| format!("    {kind}: {message}"));
        }
    }

    fn change_pace(&mut self) {
        let kinds: [fn(&Pending) -> bool; 7] = [
            |it| matches!(it, Pending::Command(_) | Pending::MemoryCommand(_)),
            |it| matches!(it, Pending::Command(_) | Pending::MemoryCommand(_)),
            |it| matches!(it, Pending::Enumerate(_)),
            |it| matches!(it, Pending::Orders(FABRIC | CXL, _)),
            |it| matches!(it, Pending::Orders(0..3, _) | Pending::Message(0..3, ..)),
            |it| matches!(it, Pending::Message(FABRIC | CXL, ..)),
            |it| matches!(it, Pending::Work { .. }),
        ];
        self.slow = kinds.get(self.rng.usize(..10)).copied();
    }

    fn deliver(&mut self) {
        let open = |it: &Pending| self.slow.is_none_or(|is_slow| !is_slow(it));
        let count = self.site.queue.iter().filter(|it| open(it)).count();
        let chosen = (count > 0).then(|| self.rng.usize(..count));
        let mut places =
            self.site.queue.iter().enumerate().filter(|(_, it)| open(it)).map(|(at, _)| at);
        let Some(mut at) = chosen.and_then(|chosen| places.nth(chosen)) else {
            // With nothing to do, people find something.
            match self.rng.u8(..4) {
                0 => self.request(),
                _ => self.site.pass_time(Duration::from_millis(self.rng.u64(10..1500))),
            }
            return;
        };
        // One session's messages arrive in order, except by a fault.
        let is_before = |other: &Pending| match (other, &self.site.queue[at]) {
            (Pending::Orders(a, _), Pending::Orders(b, _)) => a == b,
            (Pending::Message(_, a, _), Pending::Message(_, b, _)) => a == b,
            _ => false,
        };
        at = self.site.queue.iter().position(is_before).unwrap_or(at);
        let pending = self.site.queue.remove(at);
        if matches!(pending, Pending::Orders(..) | Pending::Message(..)) && self.rng.bool() {
            if self.echoes.len() == ECHOES {
                self.echoes.swap_remove(self.rng.usize(..ECHOES));
            }
            self.echoes.push(pending.clone());
        }
        self.happen(pending);
    }

    fn happen(&mut self, pending: Pending) {
        self.note(|| match &pending {
            Pending::Fabric(laneyard_core::agent::fabric::Input::Observed(Ok(seen))) => {
                format!("Observed({:?})", seen.bindings)
            }
            Pending::Cxl(laneyard_core::agent::fabric::Input::Observed(Ok(seen))) => {
                format!("Observed({:?})", seen.loans)
            }
            other => format!("{other:?}"),
        });
        self.site.happen(pending);
    }
}
