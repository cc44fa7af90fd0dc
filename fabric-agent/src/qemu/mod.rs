//! A fabric whose hosts are QEMU guests. To bind a port is to hot-plug its device into a guest.
//!
//! QEMU is the only record of what is bound or lent: a device of ours is known there by its id.

mod bank;
mod config;
#[cfg(test)]
mod conformance;
pub mod fake;
mod loans;
mod qmp;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use laneyard_api::Port;
use laneyard_api::agent::{Binding, Landing, Loan};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

pub use self::config::Config;
use self::config::{Backing, Device, Guest, Slots};
use self::qmp::{Qmp, QmpError};
use crate::{Command, CommandError, Driver, MemoryCommand, Observation};

const PERIPHERALS: &str = "/machine/peripheral";
/// An unplug may take this many times as long as a reply: the guest must agree to it, and native
/// hot-plug waits 5 s before it does.
const UNPLUG_PATIENCE: u32 = 3;
/// QEMU lets go of a drive's image shortly after the device has gone.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(2);
/// QEMU refuses an unplug while the guest is still powering the slot up.
const ASK_AGAIN: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

pub struct Qemu {
    config: Config,
    /// Each lock is also the right to use that guest's socket.
    guests: Vec<Mutex<Known>>,
    patience: Duration,
}

/// What was last seen of a guest.
struct Known {
    may_have: Vec<Port>,
    /// Empty until it has answered once.
    slots: Slots,
}

/// What one guest has.
#[derive(Default)]
struct Holdings {
    bindings: Vec<(Port, Binding)>,
    loans: Vec<Loan>,
}

impl Device {
    fn qemu_id(&self) -> String {
        format!("laneyard-{}", self.slot)
    }

    fn node_prefix(&self) -> String {
        format!("laneyard-{}-", self.slot)
    }

    /// For something that backs it.
    fn fresh_name(&self) -> String {
        format!("{}{:08x}", self.node_prefix(), fastrand::u32(..))
    }
}

impl From<QmpError> for CommandError {
    fn from(error: QmpError) -> Self {
        match error {
            QmpError::Off | QmpError::Refused(_) => Self::Refused(error.to_string()),
            QmpError::Silent(_) => Self::Unknown(error.to_string()),
        }
    }
}

impl Qemu {
    pub fn new(config: Config, patience: Duration) -> Self {
        let all = || {
            Mutex::new(Known {
                may_have: config.devices.iter().map(Device::port).collect(),
                slots: Slots::default(),
            })
        };
        Self { guests: config.guests.iter().map(|_| all()).collect(), config, patience }
    }

    async fn connect(&self, guest: &Guest) -> Result<Qmp, QmpError> {
        Qmp::connect(&guest.qmp, self.patience).await
    }

    /// What other guests have of a device. Only those that may have some are asked.
    async fn others_holdings(&self, port: &Port, guest: &Guest) -> Result<Vec<Loan>, CommandError> {
        let mut loans = Vec::new();
        for (other, known) in self.config.guests.iter().zip(&self.guests) {
            if other.host == guest.host || !known.lock().await.may_have.contains(port) {
                continue;
            }
            let (found, _) = self.holdings_of(other, known).await;
            if found.bindings.iter().any(|(bound, _)| bound == port) {
                return Err(CommandError::Refused(format!("guest {} has it, or may", other.host)));
            }
            loans.extend(found.loans);
        }
        Ok(loans)
    }

    async fn holdings_of(&self, guest: &Guest, known: &Mutex<Known>) -> (Holdings, Slots) {
        let mut known = known.lock().await;
        let found = match self.read(guest, &mut known.slots).await {
            Ok(found) => found,
            Err(QmpError::Off) => Holdings::default(),
            Err(why) => {
                tracing::warn!("guest {}: {why}", guest.host);
                let unknown = known.may_have.iter().map(|port| (port.clone(), Binding::Unknown));
                Holdings { bindings: unknown.collect(), loans: Vec::new() }
            }
        };
        let (bound, lent) =
            (found.bindings.iter().map(|it| &it.0), found.loans.iter().map(|it| &it.port));
        known.may_have = bound.chain(lent).cloned().collect();
        (found, known.slots.clone())
    }

    async fn read(&self, guest: &Guest, slots: &mut Slots) -> Result<Holdings, QmpError> {
        let mut qmp = self.connect(guest).await?;
        *slots = Slots {
            ports: slot_numbers(&mut qmp, &guest.ports).await?,
            memory_ports: slot_numbers(&mut qmp, &guest.memory_ports).await?,
        };
        let (present, mut found) = (qmp.children(PERIPHERALS).await?, Holdings::default());
        for device in self.config.devices.iter().filter(|it| present.contains(&it.qemu_id())) {
            let binding = match landing(&mut qmp, &device.qemu_id()).await {
                Ok(landing) => Binding::Bound { upstream: guest.upstream(), landing },
                // It is leaving at this moment.
                Err(QmpError::Refused(_)) => Binding::Unknown,
                Err(other) => return Err(other),
            };
            found.bindings.push((device.port(), binding));
        }
        for (id, loan) in present.iter().filter_map(|id| Some((id, self.loan_named(id, guest)?))) {
            match landing(&mut qmp, id).await {
                Ok(Landing { slot }) => found.loans.push(Loan { slot, ..loan }),
                Err(QmpError::Refused(_)) => found.bindings.push((loan.port, Binding::Unknown)),
                Err(other) => return Err(other),
            }
        }
        Ok(found)
    }

    fn find(
        &self,
        port: &Port,
        upstream: &Port,
    ) -> Result<(&Device, &Guest, &Mutex<Known>), CommandError> {
        let device = self.config.devices.iter().find(|device| device.port() == *port);
        let guest =
            self.config.guests.iter().zip(&self.guests).find(|(it, _)| it.upstream() == *upstream);
        let missing =
            || CommandError::Refused(format!("{port} or {upstream} is no longer configured"));
        device.zip(guest).map(|(device, (guest, lock))| (device, guest, lock)).ok_or_else(missing)
    }

    async fn bind(
        &self,
        port: &Port,
        upstream: &Port,
        slot: Option<u16>,
    ) -> Result<(), CommandError> {
        let (device, guest, lock) = self.find(port, upstream)?;
        self.others_holdings(port, guest).await?;
        let mut known = lock.lock().await;
        known.may_have.push(port.clone());
        let (mut qmp, id) = (self.connect(guest).await?, device.qemu_id());
        if is_in(&mut qmp, &id, slot).await? {
            return Ok(());
        }
        let bus = empty_port(&mut qmp, guest, &guest.ports, slot).await?;
        let arguments = match &device.backing {
            Backing::Memory(_) => {
                return Err(CommandError::Refused("memory is lent, not bound".to_owned()));
            }
            Backing::StandIn { bar, .. } => {
                json!({"driver": "pci-testdev", "id": id, "bus": bus, "membar": bar.0})
            }
            Backing::Drive { serial, image } => {
                // A node whose device could not be added may never go away, so none is used twice.
                let node = device.fresh_name();
                let file = json!({"driver": "file", "filename": image});
                qmp.execute(
                    "blockdev-add",
                    json!({"driver": "raw", "node-name": node, "file": file}),
                )
                .await?;
                json!({"driver": "nvme", "id": id, "bus": bus, "drive": node, "serial": serial})
            }
        };
        let added = add(&mut qmp, &id, arguments).await;
        if let Err(QmpError::Refused(_)) = added {
            close_images(&mut qmp, device).await?;
        }
        Ok(added?)
    }

    /// Takes out whichever device has an id that `is_it`. Safe to repeat. The socket is given up
    /// between looks, so that other ports can go on.
    async fn unplug(
        &self,
        port: &Port,
        upstream: &Port,
        is_it: impl Fn(&Device, &Guest, &str) -> bool,
    ) -> Result<(), CommandError> {
        let (device, guest, lock) = self.find(port, upstream)?;
        let (mut ask_at, mut deadline, mut is_gone) =
            (Some(Instant::now()), Instant::now() + self.patience * UNPLUG_PATIENCE, false);
        let mut look = async || {
            let _socket = lock.lock().await;
            let mut qmp = self.connect(guest).await?;
            let present = qmp.children(PERIPHERALS).await?;
            let Some(id) = present.iter().find(|id| is_it(device, guest, id)) else {
                return Ok((true, close_images(&mut qmp, device).await?));
            };
            if ask_at.take_if(|at| *at <= Instant::now()).is_some() {
                // A refusal can mean that an earlier request is still pending, so only looking tells.
                match qmp.execute("device_del", json!({"id": id})).await {
                    Err(QmpError::Refused(why)) => {
                        tracing::warn!("port {port}: {why}");
                        ask_at = Some(Instant::now() + ASK_AGAIN);
                    }
                    other => drop(other?),
                }
            }
            Ok((false, false))
        };
        while Instant::now() < deadline {
            match look().await {
                Ok((true, true)) | Err(QmpError::Off) => return Ok(()),
                Ok((true, false)) if !is_gone => {
                    (is_gone, deadline) = (true, Instant::now() + IMAGE_TIMEOUT)
                }
                Ok(_) => {}
                Err(why) => return Err(CommandError::Unknown(why.to_string())),
            }
            sleep(POLL).await;
        }
        let stuck =
            || CommandError::Unknown(format!("guest {} has not given the device up", guest.host));
        is_gone.then_some(()).ok_or_else(stuck)
    }

    /// Waits for an addition to have ended, and closes what it has opened in vain.
    async fn await_addition(&self, port: &Port, upstream: &Port) -> Result<(), CommandError> {
        let (device, guest, lock) = self.find(port, upstream)?;
        let _socket = lock.lock().await;
        let tidy = async { close_images(&mut self.connect(guest).await?, device).await };
        match tidy.await {
            Ok(_) | Err(QmpError::Off) => Ok(()),
            Err(why) => Err(CommandError::Unknown(why.to_string())),
        }
    }
}

/// Whether the guest has this device, in that slot if one is given.
async fn is_in(qmp: &mut Qmp, id: &str, slot: Option<u16>) -> Result<bool, QmpError> {
    let is_there = qmp.children(PERIPHERALS).await?.iter().any(|child| child == id);
    Ok(is_there && (slot.is_none() || landing(qmp, id).await?.slot == slot))
}

async fn add(qmp: &mut Qmp, id: &str, arguments: serde_json::Value) -> Result<(), QmpError> {
    qmp.execute("device_add", arguments).await?;
    let is_there = is_in(qmp, id, None).await?;
    is_there
        .then_some(())
        .ok_or_else(|| QmpError::Refused("success, but it shows no device".into()))
}

async fn landing(qmp: &mut Qmp, id: &str) -> Result<Landing, QmpError> {
    let bus = qmp.property(&format!("{PERIPHERALS}/{id}"), "parent_bus").await?;
    let port = bus.as_str().and_then(|bus| bus.rsplit_once('/')).map_or("", |(port, _)| port);
    Ok(Landing { slot: slot_number(qmp, port).await? })
}

async fn slot_number(qmp: &mut Qmp, port: &str) -> Result<Option<u16>, QmpError> {
    Ok(qmp.property(port, "slot").await?.as_u64().and_then(|slot| slot.try_into().ok()))
}

/// None at all, unless each port has one of its own to be asked for by.
async fn slot_numbers(qmp: &mut Qmp, ports: &[String]) -> Result<Vec<u16>, QmpError> {
    let mut slots = Vec::new();
    for port in ports {
        match slot_number(qmp, &format!("{PERIPHERALS}/{port}")).await {
            Ok(Some(slot)) if !slots.contains(&slot) => slots.push(slot),
            Ok(_) | Err(QmpError::Refused(_)) => return Ok(Vec::new()),
            Err(other) => return Err(other),
        }
    }
    Ok(slots)
}

async fn empty_port<'a>(
    qmp: &mut Qmp,
    guest: &Guest,
    ports: &'a [String],
    slot: Option<u16>,
) -> Result<&'a str, CommandError> {
    for port in ports {
        if slot.is_some() && slot_number(qmp, &format!("{PERIPHERALS}/{port}")).await? != slot {
            continue;
        }
        // A port's bus has the port's name, and lists what is plugged into it as `child[N]`.
        let on_bus = qmp.children(&format!("{PERIPHERALS}/{port}/{port}")).await?;
        if !on_bus.iter().any(|name| name.starts_with("child[")) {
            return Ok(port);
        }
    }
    let which = slot.map(|slot| format!(" with slot number {slot}")).unwrap_or_default();
    Err(CommandError::Refused(format!("guest {} has no empty hot-plug port{which}", guest.host)))
}

/// Frees the image's lock for the next guest, and returns whether it is free. QEMU refuses to
/// delete a node that a device uses, so this is safe at any time.
async fn close_images(qmp: &mut Qmp, device: &Device) -> Result<bool, QmpError> {
    let nodes = qmp.names("query-named-block-nodes", json!({"flat": true}), "node-name").await?;
    let mut all_closed = true;
    for node in nodes.iter().filter(|node| node.starts_with(&device.node_prefix())) {
        match qmp.execute("blockdev-del", json!({"node-name": node})).await {
            Err(QmpError::Refused(_)) => all_closed = false,
            other => drop(other?),
        }
    }
    Ok(all_closed)
}

impl Driver for Qemu {
    async fn observe(&self) -> Result<Observation, String> {
        let guests = self.config.guests.iter().zip(&self.guests);
        let found = join_all(guests.map(|(guest, lock)| self.holdings_of(guest, lock))).await;
        let (found, slots): (Vec<_>, _) = found.into_iter().unzip();
        let (mut bindings, mut loans) = (BTreeMap::new(), Vec::new());
        for holdings in found {
            for (port, binding) in holdings.bindings {
                bindings
                    .entry(port)
                    .and_modify(|twice| *twice = Binding::Unknown)
                    .or_insert(binding);
            }
            loans.extend(holdings.loans);
        }
        loans.sort();
        Ok(Observation {
            inventory: self.config.inventory(slots),
            bindings,
            loans,
            ..Observation::default()
        })
    }

    async fn issue(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        match command {
            Command::Bind { upstream, slot } => self.bind(port, upstream, *slot).await,
            Command::Unbind { upstream } => {
                self.unplug(port, upstream, |device, _, id| id == device.qemu_id()).await
            }
        }
    }

    async fn settle(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        match command {
            Command::Bind { upstream, .. } => self.await_addition(port, upstream).await,
            // An unplug cannot be called off, so it has ended only when the device has gone.
            Command::Unbind { .. } => self.issue(port, command).await,
        }
    }

    async fn issue_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        match command {
            MemoryCommand::Lend(loan) => self.lend(loan).await,
            MemoryCommand::Withdraw(loan) => self.withdraw(loan).await,
            MemoryCommand::Sanitize(port, span) => self.sanitize(port, *span).await,
        }
    }

    async fn settle_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        match command {
            MemoryCommand::Lend(loan) => self.await_addition(&loan.port, &loan.upstream).await,
            MemoryCommand::Withdraw(loan) => self.withdraw(loan).await,
            // This process does that itself, so one that was cut short has ended.
            MemoryCommand::Sanitize(..) => Ok(()),
        }
    }
}
