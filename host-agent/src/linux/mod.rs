//! The Linux back end. It reads sysfs itself; a write can hang in the kernel for good, so a child
//! process does each.

pub mod fake;
mod inspect;
mod sysfs;
#[cfg(test)]
mod tests;
mod users;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::Error;
use laneyard_api::agent::{EntryId, HostEntry, HostItem, HostOutcome, HostWant};
use laneyard_api::{Generation, HostFacts, Number, PciId};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout};

use self::inspect::Next;
use self::users::Usage;
use crate::{Backend, Config};

/// How long hot-plug gets to finish by itself before what is missing counts as missing.
const GRACE: Duration = Duration::from_secs(5);
/// How long a write may take before the director is told what is being waited for.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// How stale the list of users may be when it only ranks devices for a resize.
const USAGE_LIFE: Duration = Duration::from_secs(2);
/// QEMU's test device, the stand-in for a GPU, for which Linux has no driver.
const STAND_IN: PciId = PciId { vendor: 0x1b36, device: 0x0005 };

pub(crate) struct Linux {
    root: PathBuf,
    facts: HostFacts,
    driverless: Vec<PciId>,
    grace: Duration,
    work: Mutex<BTreeMap<EntryId, Work>>,
    usage: Mutex<Option<(Instant, Arc<Usage>)>>,
}

struct Work {
    generation: Generation,
    since: Instant,
    write: Option<(&'static str, JoinHandle<Result<(), String>>)>,
}

impl Linux {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let root = config.root.clone().unwrap_or_else(|| "/".into());
        let functions =
            sysfs::functions(&root).map_err(|cause| Error::File { path: root.clone(), cause })?;
        let ports: Vec<_> = functions.iter().filter_map(sysfs::Function::hotplug_port).collect();
        let is_unique = |slot| ports.iter().filter(|port| port.slot == slot).count() == 1;
        let can_find_devices = ports.iter().any(|port| is_unique(port.slot));
        if !can_find_devices {
            tracing::warn!(
                "no hot-plug port has a slot number of its own, or only root can read it"
            );
        }
        let facts = HostFacts {
            labels: config.labels.clone().unwrap_or_default(),
            kernel: sysfs::text(root.join("proc/sys/kernel/osrelease")),
            hot_plug: config.hot_plug.unwrap_or(can_find_devices),
            max_devices: config.max_devices.map(Number::get),
            ports,
        };
        let driverless = [&config.driverless[..], &[STAND_IN]].concat();
        Ok(Self {
            root,
            facts,
            driverless,
            grace: GRACE,
            work: Mutex::default(),
            usage: Mutex::default(),
        })
    }

    async fn recent_usage(&self) -> Arc<Usage> {
        let mut usage = self.usage.lock().await;
        if let Some((_, recent)) = usage.as_ref().filter(|(read, _)| read.elapsed() < USAGE_LIFE) {
            return Arc::clone(recent);
        }
        let root = self.root.clone();
        let fresh = Arc::new(spawn_blocking(move || Usage::read(&root)).await.unwrap_or_default());
        Arc::clone(&usage.insert((Instant::now(), fresh)).1)
    }

    async fn inspect(&self, entry: &HostEntry, overdue: bool) -> Next {
        let (root, HostItem::Device(item)) = (self.root.clone(), entry.item.clone());
        let next = match entry.want {
            HostWant::Use => {
                let (needs_driver, usage) =
                    (!self.driverless.contains(&item.pci_id), self.recent_usage().await);
                spawn_blocking(move || {
                    inspect::for_use(&root, &item, needs_driver, overdue, &usage)
                })
            }
            HostWant::Release => spawn_blocking(move || inspect::for_release(&root, &item)),
        };
        next.await.unwrap_or_else(|error| Next::Report(HostOutcome::Failed(error.to_string())))
    }

    async fn advance(&self, entry: &HostEntry, work: &mut Work) -> HostOutcome {
        // Whatever the entry wants now, nothing is said of it while an earlier write may yet act.
        if let Some((doing, write)) = &mut work.write {
            let Ok(result) = timeout(WRITE_TIMEOUT, write).await else {
                return HostOutcome::Waiting(format!("the kernel, which is slow to {doing}"));
            };
            let doing = *doing;
            (work.write, work.since) = (None, Instant::now());
            if let Err(why) = result.map_err(|error| error.to_string()).flatten() {
                return HostOutcome::Waiting(format!("the kernel to {doing}, which failed: {why}"));
            }
        }
        match self.inspect(entry, work.since.elapsed() >= self.grace).await {
            Next::Report(outcome) => outcome,
            Next::Write { files, held, doing } => {
                work.write = Some((doing, tokio::spawn(write_ones(files, held))));
                HostOutcome::Waiting(format!("the kernel to {doing}"))
            }
        }
    }
}

async fn write_ones(files: Vec<PathBuf>, _held: Vec<File>) -> Result<(), String> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#"for file; do echo 1 > "$file" || exit; done"#, "sh"]).args(files);
    match shell.stdin(Stdio::null()).output().await.map_err(|error| error.to_string())? {
        output if output.status.success() => Ok(()),
        output => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
    }
}

impl Backend for Linux {
    fn facts(&self) -> HostFacts {
        self.facts.clone()
    }

    fn boot_id(&self) -> Option<String> {
        sysfs::text(self.root.join("proc/sys/kernel/random/boot_id"))
    }

    async fn converge(&self, entry: &HostEntry) -> HostOutcome {
        let mut work = Work { generation: entry.generation, since: Instant::now(), write: None };
        if let Some(earlier) = self.work.lock().await.remove(&entry.id) {
            work = if earlier.generation == entry.generation {
                earlier
            } else {
                Work { write: earlier.write, ..work }
            };
        }
        let outcome = self.advance(entry, &mut work).await;
        if outcome != HostOutcome::Released {
            self.work.lock().await.insert(entry.id.clone(), work);
        }
        outcome
    }
}
