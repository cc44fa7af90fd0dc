//! The Linux back end. Each look and step has a thread of its own, and whatever writes to the
//! kernel runs in a child process, so nothing that hangs can take the agent with it.

mod block;
mod child;
mod cxl;
mod erase;
mod errands;
pub mod fake;
pub mod gate;
mod look;
mod md;
mod mounting;
mod network;
mod nvidia;
mod processes;
mod remote;
mod stack;
mod steps;
mod storage;
mod survey;
mod sysfs;
#[cfg(test)]
mod tests;
mod vitals;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use laneyard_agent::{DirectorUrl, Error};
use laneyard_api::agent::{EntryId, HostEntry, HostItem, Secrets};
use laneyard_api::machine::Machine;
use laneyard_api::{
    Address, Gate, HostFacts, HostMemory, HotplugPort, MountPoint, Number, PciId, SourceClient,
};
use laneyard_core::agent::host::Setback;

use self::child::Tools;
pub use self::cxl::zero;
use self::processes::Processes;
use crate::config::{Hooks, Service};
use crate::{Backend, Config, LiveFiles, Sight, Signal, Step, StepResult, Survey};

/// QEMU's test device, the stand-in for a GPU, for which Linux has no driver.
const STAND_IN: PciId = PciId { vendor: 0x1b36, device: 0x0005 };

const STORAGE_TOOLS: [&str; 4] = ["blkid", "mdadm", "mkfs.ext4", "mkfs.xfs"];
/// Reading a device that has hung may never end, and compositions wait for the survey.
const SURVEY_WITHIN: Duration = Duration::from_secs(30);
/// For one block of RAM. All other hot-plug on the host waits meanwhile.
const OFFLINE_WITHIN: Duration = Duration::from_secs(10);

pub(crate) struct Linux(Arc<Host>);

struct Host {
    root: PathBuf,
    /// All but those of memory and of clients, which can change.
    facts: HostFacts,
    clients: Mutex<Vec<SourceClient>>,
    memory: cxl::Memory,
    driverless: Vec<PciId>,
    hooks: Hooks,
    services: Vec<Service>,
    director: DirectorUrl,
    tools: Tools,
    secrets: Mutex<Secrets>,
    errands: errands::Errands,
    watches: remote::Watches,
    /// The disks that are open exclusively for each entry, to keep mounts, swap and md off them.
    held: Mutex<BTreeMap<EntryId, BTreeMap<PathBuf, File>>>,
    /// Of the devices that have been seen with their drivers, or were there before the agent.
    arrivals: Mutex<BTreeMap<Address, u64>>,
    recent: Mutex<Option<(Instant, Arc<Processes>)>>,
    /// Held for the whole of a survey, so that one which hangs is not joined by more.
    files: Mutex<LiveFiles>,
    /// What the last survey read. Held while the files that follow from it are written.
    surveyed: Mutex<Machine>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Linux {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let root = config.root.clone().unwrap_or_else(|| "/".into());
        let unusable = |cause| Error::File { path: root.clone(), cause };
        let root = root.canonicalize().map_err(|error| unusable(error.to_string()))?;
        let functions = sysfs::functions(&root).map_err(unusable)?;
        let (gate, gated) = gate::status(&root, &functions);
        let describe = |function: &sysfs::Function| {
            let port = HotplugPort {
                gated: gated.iter().any(|it| function.path.starts_with(it)),
                ..function.hotplug_port()?
            };
            let (slot, address, gated) = (port.slot, port.address.clone(), port.gated);
            let unmeasured = HotplugPort { slot, address, gated, ..HotplugPort::default() };
            Some(if config.check_windows == Some(false) { unmeasured } else { port })
        };
        let mut ports: Vec<_> = functions.iter().filter_map(describe).collect();
        let is_unique = |slot| ports.iter().filter(|port| port.slot == slot).count() == 1;
        let can_find_devices = ports.iter().any(|port| is_unique(port.slot));
        // Those are for memory, unless the gate says that the site has other devices there too.
        let links: Vec<_> = functions.iter().filter(|it| it.carries_cxl_memory()).collect();
        let for_memory =
            functions.iter().filter(|it| links.iter().any(|link| it.path.starts_with(&link.path)));
        let for_memory: Vec<_> = for_memory.map(|it| it.address.to_string()).collect();
        ports.retain(|port| port.gated || !for_memory.contains(&port.address));
        if !can_find_devices {
            tracing::warn!(
                "no hot-plug port has a slot number of its own, or only root can read it"
            );
        }
        if gate != Gate::Armed {
            tracing::warn!(
                "the gate is not armed; `laneyard hosts check {}` says what that risks",
                config.name
            );
        }
        let tools = Tools::new(&root, config.tools.as_deref());
        let facts = HostFacts {
            labels: config.labels.clone().unwrap_or_default(),
            kernel: sysfs::text(root.join("proc/sys/kernel/osrelease")),
            hot_plug: config.hot_plug.unwrap_or(can_find_devices),
            max_devices: config.max_devices.map(Number::get),
            ports,
            gate,
            can_erase: tools.has("nvme") && tools.has("dd"),
            missing_tools: STORAGE_TOOLS
                .into_iter()
                .filter(|it| !tools.has(it))
                .map(str::to_owned)
                .collect(),
            memory: HostMemory::default(),
            clients: Vec::new(),
        };
        let memory = cxl::host_memory(&root).unwrap_or_else(|why| {
            tracing::warn!("its CXL memory cannot be described: {why}");
            HostMemory::default()
        });
        // `timeout` may take only whole seconds, and takes 0 for none.
        let seconds = config.offline_within.map_or(OFFLINE_WITHIN, |it| it.0).as_secs().max(1);
        let host = Host {
            clients: Mutex::default(),
            secrets: Mutex::default(),
            errands: errands::Errands::default(),
            watches: remote::Watches::default(),
            files: LiveFiles::new(&root).into(),
            surveyed: Mutex::default(),
            root,
            facts,
            memory: cxl::Memory::new(memory, Duration::from_secs(seconds)),
            driverless: [&config.driverless[..], &[STAND_IN]].concat(),
            hooks: config.hooks.clone().unwrap_or_default(),
            services: config.services.clone(),
            director: config.director.clone(),
            tools,
            held: Mutex::default(),
            arrivals: Mutex::new(functions.iter().map(|it| (it.address, it.arrival())).collect()),
            recent: Mutex::default(),
        };
        *lock(&host.clients) = host.clients();
        Ok(Self(Arc::new(host)))
    }

    /// Not on the runtime's pool, which would wait for a hung thread before the process could end.
    async fn apart<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (host, (done, result)) = (Arc::clone(&self.0), tokio::sync::oneshot::channel());
        let thread = std::thread::Builder::new().spawn(move || drop(done.send(work(&host))));
        thread.map_err(|error| format!("the agent cannot start a thread: {error}"))?;
        result.await.map_err(|_| "the agent has found a fault in itself".to_owned())
    }
}

impl Backend for Linux {
    const VITALS_EVERY: Duration = Duration::from_secs(30);

    async fn vitals(&self, of: Vec<(EntryId, crate::Patient)>) -> laneyard_api::agent::Vitals {
        let read = move |host: &Host| {
            of.into_iter().filter_map(|(id, patient)| Some((id, host.examine(&patient)?))).collect()
        };
        self.apart(read).await.unwrap_or_default()
    }

    fn facts(&self) -> HostFacts {
        let (memory, clients) = (lock(&self.0.memory.facts).clone(), lock(&self.0.clients).clone());
        HostFacts { memory, clients, ..self.0.facts.clone() }
    }

    fn entrust(&self, secrets: Secrets) {
        *lock(&self.0.secrets) = secrets;
    }

    fn boot_id(&self) -> Option<String> {
        sysfs::text(self.0.root.join("proc/sys/kernel/random/boot_id"))
    }

    async fn look(&self, entry: &HostEntry) -> Sight {
        let entry = entry.clone();
        let look = move |host: &Host| match &entry.item {
            _ if host.tools.is_working_on(&entry.id) => Ok(Sight::Working),
            HostItem::Device(item) => host.look(&entry, item),
            HostItem::Mount(item) => host.look_at_mount(&entry, item),
            HostItem::Memory(item) => host.look_at_memory(entry.want, item),
        };
        self.apart(look).await.flatten().unwrap_or_else(Sight::Unknown)
    }

    async fn perform(&self, entry: &HostEntry, step: Step) -> StepResult {
        let entry = entry.clone();
        let perform = move |host: &Host| match (&entry.item, step) {
            (HostItem::Device(item), _) => host.perform(&entry.id, item, step),
            (HostItem::Mount(item), Step::Mount(step)) => {
                host.work_on_mount(&entry, item, step).map(|()| None)
            }
            (HostItem::Memory(item), Step::Memory(step)) => {
                host.work_on_memory(&entry.id, item, step)
            }
            _ => Err(child::unable("that step is for another kind of entry")),
        };
        self.apart(perform).await.map_err(Setback::Unable).flatten()
    }

    fn forget(&self, entry: &EntryId) {
        self.0.memory.forget(entry);
        self.0.errands.forget(entry);
        self.0.watches.forget(entry);
        // Closing a disk can wait on it.
        let disks = lock(&self.0.held).remove(entry);
        drop(disks.map(|disks| std::thread::Builder::new().spawn(|| drop(disks))));
    }

    async fn signal(&self, service: &str, signal: Signal) -> Result<(), String> {
        let name = service.to_owned();
        self.apart(move |host| host.signal(&name, signal)).await.flatten()
    }

    async fn survey(&self, devices: Vec<Address>, mounts: Vec<MountPoint>) -> Survey {
        let survey = self.apart(move |host| host.survey(&devices, &mounts));
        let survey = tokio::time::timeout(SURVEY_WITHIN, survey).await;
        survey.ok().and_then(Result::ok).unwrap_or_default()
    }
}
