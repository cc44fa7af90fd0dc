//! The fake hardware in real time, kept on disk, and as a host back end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use laneyard_agent::{Error, StateDir};
use laneyard_api::agent::{AgentId, EntryId, HostEntry, HostItem, Secrets, Vital, Vitals};
use laneyard_api::{Address, HostFacts, HostName, MountPoint, Port};
use laneyard_core::agent::host::Setback;
use laneyard_host_agent::{Backend, Patient, Sight, Signal, Step, StepResult, Survey};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::switch::Pace;
use crate::hardware::{Card, Condition, Deed, Hardware, Module};

const FILE: &str = "hardware.json";
const HANG_POLL: Duration = Duration::from_millis(100);

/// What has changed since the rack was built. The rest comes from the rack file, which may grow.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    cards: BTreeMap<Port, Card>,
    servers: BTreeMap<HostName, Condition>,
    #[serde(default)]
    modules: BTreeMap<Port, Module>,
    counter: u64,
}

/// A BMC switches its host on or off, and is told when that is done. The host's agent goes with it.
pub(super) type Press = (HostName, bool, oneshot::Sender<()>);

pub(super) struct Rig {
    pub(super) presses: mpsc::Sender<Press>,
    hardware: Mutex<Hardware>,
    /// Of the PCIe fabric, and of the CXL one.
    paces: [Mutex<Pace>; 2],
    pub(super) cxl_agent: Option<AgentId>,
    pristine: Hardware,
    instant: bool,
    saved: tokio::sync::Mutex<Saved>,
    /// Without one, nothing is saved.
    state: Option<StateDir>,
}

impl Rig {
    pub(super) fn new(
        pristine: Hardware,
        cxl_agent: Option<AgentId>,
        state: Option<StateDir>,
        instant: bool,
        presses: mpsc::Sender<Press>,
    ) -> Result<Self, Error> {
        let saved = state.as_ref().map(|it| it.read::<Saved>(FILE)).transpose()?;
        let (mut hardware, saved) = (pristine.clone(), saved.flatten().unwrap_or_default());
        hardware.counter = saved.counter;
        for (name, condition) in
            saved.servers.iter().filter(|(name, _)| pristine.servers.contains_key(name))
        {
            hardware.server(name).condition = condition.clone();
        }
        for (port, card) in saved.cards.iter().filter(|(port, _)| pristine.cards.contains_key(port))
        {
            *hardware.card(port) = card.clone();
            hardware.enumerate(port);
        }
        for (port, module) in
            saved.modules.iter().filter(|it| pristine.cxl.modules.contains_key(it.0))
        {
            *hardware.cxl.module(port) = module.clone();
        }
        Ok(Self {
            presses,
            hardware: hardware.into(),
            paces: Default::default(),
            cxl_agent,
            pristine,
            instant,
            saved: saved.into(),
            state,
        })
    }

    pub(super) fn hardware(&self) -> MutexGuard<'_, Hardware> {
        let mut hardware = self.hardware.lock().unwrap_or_else(PoisonError::into_inner);
        for deed in hardware.deeds.drain(..) {
            if let Deed::Hurt(port, how) = deed {
                tracing::warn!(
                    "the device at {port} was {how} while in use, which could crash a real host"
                );
            }
        }
        hardware
    }

    pub(super) fn pace(&self, is_cxl: bool) -> MutexGuard<'_, Pace> {
        self.paces[usize::from(is_cxl)].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Between `millis` and twice that, so that devices do not move in lock step.
    pub(super) async fn take_time(&self, millis: u64, spread: u32) {
        if !self.instant && millis > 0 {
            sleep(Duration::from_millis(millis + millis * u64::from(spread * 7 % 16) / 16)).await;
        }
    }

    /// Changes that end together share one write.
    pub(super) async fn save(&self) -> Result<(), Error> {
        let Some(state) = &self.state else { return Ok(()) };
        let mut saved = self.saved.lock().await;
        let now = {
            let (hardware, pristine) = (self.hardware(), &self.pristine);
            let cards = hardware.cards.iter().filter(|(port, card)| pristine.cards[port] != **card);
            let servers = hardware
                .servers
                .iter()
                .filter(|(name, it)| pristine.servers[name].condition != it.condition);
            Saved {
                cards: cards.map(|(port, card)| (port.clone(), card.clone())).collect(),
                servers: servers.map(|(name, it)| (name.clone(), it.condition.clone())).collect(),
                modules: (hardware
                    .cxl
                    .modules
                    .iter()
                    .filter(|(port, it)| pristine.cxl.modules[port] != **it))
                .map(|(port, it)| (port.clone(), it.clone()))
                .collect(),
                counter: hardware.counter,
            }
        };
        if *saved != now {
            state.write(FILE, &now).await?;
            *saved = now;
        }
        Ok(())
    }
}

pub(super) struct Host {
    pub(super) rig: Arc<Rig>,
    pub(super) name: HostName,
    pub(super) rest: Duration,
}

impl Host {
    async fn hang(&self, item: &HostItem, step: Option<Step>) {
        while self.rig.hardware().would_hang(&self.name, item, step) {
            sleep(HANG_POLL).await;
        }
    }
}

impl Backend for Host {
    const VITALS_EVERY: Duration = Duration::from_secs(2);

    fn rest(&self) -> Duration {
        self.rest
    }

    /// Every drive is new and cool, and every mount is empty.
    async fn vitals(&self, of: Vec<(EntryId, Patient)>) -> Vitals {
        let reading = |patient| match patient {
            Patient::Drive(_) => Vital::Drive { worn_percent: 0, kelvin: 308, has_warning: false },
            Patient::Mount(_) => Vital::Mount { size_bytes: 1 << 40, free_bytes: 1 << 40 },
        };
        of.into_iter().map(|(id, patient)| (id, reading(patient))).collect()
    }

    fn facts(&self) -> HostFacts {
        self.rig.pristine.servers[&self.name].facts.clone()
    }

    fn boot_id(&self) -> Option<String> {
        None
    }

    async fn look(&self, HostEntry { item, .. }: &HostEntry) -> Sight {
        self.hang(item, None).await;
        let mut hardware = self.rig.hardware();
        hardware.copy_on(&self.name, item, if self.rig.instant { 100 } else { 10 });
        hardware.look(&self.name, item)
    }

    fn entrust(&self, _: Secrets) {}

    async fn perform(&self, HostEntry { item, .. }: &HostEntry, step: Step) -> StepResult {
        let millis = match step {
            Step::Open | Step::Erase => 400,
            Step::Block | Step::Reset | Step::Remove | Step::Mount(_) | Step::Memory(_) => 150,
            _ => 0,
        };
        let slot = if let HostItem::Device(item) = item { item.slot } else { None };
        self.rig.take_time(millis, slot.unwrap_or_default().into()).await;
        self.hang(item, Some(step)).await;
        let result = self.rig.hardware().perform(&self.name, item, step);
        // What is written to a drive must outlast a kill.
        if matches!(step, Step::Mount(_) | Step::Memory(_) | Step::Erase) {
            self.rig.save().await.map_err(|error| Setback::Unable(error.to_string()))?;
        }
        result
    }

    fn forget(&self, _: &EntryId) {}

    async fn signal(&self, _: &str, signal: Signal) -> Result<(), String> {
        self.rig.hardware().signal(&self.name, signal);
        Ok(())
    }

    async fn survey(&self, _: Vec<Address>, _: Vec<MountPoint>) -> Survey {
        self.rig.hardware().survey(&self.name)
    }
}
