//! A rack's switches and hosts. Like real ones, they know nothing of claims or generations, and a
//! host sees exactly what the switch has bound to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::StateDir;
use laneyard_api::agent::{
    Attachment, Binding, DeviceItem, HostEntry, HostItem, HostOutcome, HostWant, Landing,
};
use laneyard_api::{Fingerprint, HostFacts, Kind, Number, Port};
use laneyard_fabric_agent::{Command, CommandError, Driver, Observation};
use laneyard_host_agent::Backend;
use tokio::sync::Mutex;

use crate::rack::{self, Fault, Layout};

const BINDINGS: &str = "bindings.json";

type Bindings = BTreeMap<Port, Binding>;

pub(crate) struct Hardware {
    layout: Layout,
    instant: bool,
    bindings: Mutex<Bindings>,
    /// What is on disk.
    saved: Mutex<Bindings>,
    state: StateDir,
}

pub(crate) fn serial(port: &Port, index: usize) -> String {
    format!("SIM{}", Fingerprint::of(format!("{port}/{index}")).hex()[..12].to_uppercase())
}

impl Hardware {
    pub(crate) fn new(
        layout: Layout,
        state: StateDir,
        instant: bool,
    ) -> Result<Self, laneyard_agent::Error> {
        let bindings: Bindings = state.read(BINDINGS)?.unwrap_or_default();
        Ok(Self {
            layout,
            instant,
            saved: bindings.clone().into(),
            bindings: bindings.into(),
            state,
        })
    }

    /// Between `millis` and twice that, so that devices do not move in lock step.
    async fn take_time(&self, millis: u64, port: &Port) {
        if !self.instant {
            let extra = millis * u64::from(port.number * 7 % 16) / 16;
            tokio::time::sleep(Duration::from_millis(millis + extra)).await;
        }
    }

    async fn apply(&self, port: &Port, command: &Command) -> Result<(), String> {
        let mut bindings = self.bindings.lock().await;
        let Command::Bind { upstream } = command else {
            bindings.remove(port);
            return Ok(());
        };
        if self.layout.faults.get(port) == Some(&Fault::Bind) {
            return Err("the link does not train (a simulated fault)".to_owned());
        }
        if bindings.contains_key(port) {
            return Err("the port is bound already".to_owned());
        }
        let adapter = self.layout.inventory.adapters.iter().find(|it| it.port == *upstream);
        let slots = 1..=adapter.and_then(|it| it.hotplug_ports?.try_into().ok()).unwrap_or(0);
        let mut places = slots.map(|slot| bound_at(upstream, Some(slot)));
        let empty = places.find(|place| bindings.values().all(|taken| taken != place));
        bindings.insert(port.clone(), empty.ok_or("the host has no empty hot-plug port")?);
        Ok(())
    }

    /// Commands that end together share one write.
    async fn save(&self) -> Result<(), laneyard_agent::Error> {
        let mut saved = self.saved.lock().await;
        let bindings = self.bindings.lock().await.clone();
        if *saved != bindings {
            self.state.write(BINDINGS, &bindings).await?;
            *saved = bindings;
        }
        Ok(())
    }
}

fn bound_at(upstream: &Port, slot: Option<u16>) -> Binding {
    Binding::Bound { upstream: upstream.clone(), landing: Landing { slot } }
}

pub(crate) struct Switch(pub(crate) Arc<Hardware>);

impl Driver for Switch {
    async fn observe(&self) -> Result<Observation, String> {
        let bindings = self.0.bindings.lock().await.clone();
        Ok(Observation { inventory: self.0.layout.inventory.clone(), bindings })
    }

    async fn issue(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        self.0.take_time(300, port).await;
        self.0.apply(port, command).await.map_err(CommandError::Refused)?;
        self.settle(port, command).await
    }

    /// This switch dies with its agent, so no command outlives the one that issued it.
    async fn settle(&self, _: &Port, _: &Command) -> Result<(), CommandError> {
        self.0.save().await.map_err(|error| CommandError::Unknown(error.to_string()))
    }
}

pub(crate) struct Host {
    pub(crate) hardware: Arc<Hardware>,
    pub(crate) entry: rack::HostEntry,
}

impl Host {
    async fn port_in(&self, slot: Option<u16>) -> Option<Port> {
        let adapters = &self.hardware.layout.inventory.adapters;
        let here = bound_at(&adapters.iter().find(|it| it.host == self.entry.name)?.port, slot);
        let bindings = self.hardware.bindings.lock().await;
        bindings.iter().find(|(_, binding)| **binding == here).map(|(port, _)| port.clone())
    }
}

fn attachment(item: &DeviceItem, port: &Port) -> Attachment {
    let (slot, serial) = (usize::from(item.slot.unwrap_or(1)), serial(port, item.index));
    let hex = Fingerprint::of(&serial).hex();
    let uuid = format!(
        "GPU-{}-{}-{}-{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..32]
    );
    Attachment {
        address: format!("0001:{:02x}:{:02x}.0", slot % 256, item.index),
        device_path: match item.kind {
            Kind::Gpu => Some(format!("/dev/nvidia{}", slot - 1 + 256 * item.index)),
            Kind::Nvme => Some(format!("/dev/nvme{}n1", slot + 256 * item.index)),
            _ => None,
        },
        serial: Some(serial),
        uuid: (item.kind == Kind::Gpu).then_some(uuid),
        bars: item.bars.clone(),
        in_use: false,
    }
}

impl Backend for Host {
    fn facts(&self) -> HostFacts {
        HostFacts {
            labels: self.entry.labels.clone().unwrap_or_default(),
            kernel: Some("simulated".to_owned()),
            hot_plug: true,
            max_devices: self.entry.max_devices.map(Number::get),
            ports: Vec::new(),
        }
    }

    fn boot_id(&self) -> Option<String> {
        None
    }

    async fn converge(&self, entry: &HostEntry) -> HostOutcome {
        let HostItem::Device(item) = &entry.item;
        let port = self.port_in(item.slot).await;
        if let Some(port) = &port {
            self.hardware.take_time(400, port).await;
        }
        match (entry.want, port) {
            (HostWant::Release, _) => HostOutcome::Released,
            (HostWant::Use, None) => HostOutcome::Waiting("the kernel to find it".to_owned()),
            (HostWant::Use, Some(port)) => match self.hardware.layout.faults.get(&port) {
                Some(Fault::Bar) => HostOutcome::Failed(
                    "the kernel found no room for its BAR (a simulated fault)".into(),
                ),
                _ => HostOutcome::Ready(attachment(item, &port)),
            },
        }
    }
}
