//! What a host agent is told, and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Answer, Mapped, MemoryItem, MountItem, Mounted, Secrets, Stamp};
use crate::rest::Milestone;
use crate::{Bar, DeviceId, Generation, Hop, Kind, PciId, Transfers, Uuid};

/// The director's name for an entry. Agents only compare and echo it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId(String);

impl From<DeviceId> for EntryId {
    fn from(device: DeviceId) -> Self {
        Self(device.to_string())
    }
}

/// A mount's.
impl From<Uuid> for EntryId {
    fn from(mount: Uuid) -> Self {
        Self(format!("mount-{mount}"))
    }
}

impl EntryId {
    pub fn device(&self) -> Option<DeviceId> {
        self.0.parse().ok().filter(|it: &DeviceId| it.kind != crate::Kind::Memory)
    }

    pub fn of_memory(id: Uuid) -> Self {
        Self(format!("memory-{id}"))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostOrders {
    #[serde(flatten)]
    pub desired: HostDesired,
    #[serde(default, skip_serializing_if = "Secrets::is_empty")]
    pub secrets: Secrets,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostDesired {
    pub stamp: Stamp,
    pub entries: Vec<HostEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostEntry {
    pub id: EntryId,
    pub generation: Generation,
    pub want: HostWant,
    /// Entries that come up before this one and go down after it.
    pub needs: Vec<EntryId>,
    pub item: HostItem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostWant {
    Use,
    /// Keep new users out once it is idle, and do nothing that cannot be undone. A mount first
    /// sends its checkpoints, and is mounted for that if need be.
    Drain,
    /// Drain it, erase or reset it, and remove it.
    Clean,
    /// Drain it and remove it, with its data.
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostItem {
    Device(DeviceItem),
    Mount(Box<MountItem>),
    Memory(MemoryItem),
}

/// How a host recognises a device. A bus address is never part of that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceItem {
    pub kind: Kind,
    pub pci_id: PciId,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    /// The physical slot number of the hot-plug port that it is under.
    pub slot: Option<u16>,
    /// Given while its slot is unknown: it is then the one device with its PCI id that is under a
    /// gated port other than these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub besides: Option<Vec<u16>>,
    /// Its place among the devices with this PCI id behind that port.
    pub index: usize,
    /// Whether other entries have devices behind that port. If not, all behind it is this one's.
    #[serde(default)]
    pub shares_port: bool,
    /// The memory BARs that it is known to have, so that a shrunken one is noticed.
    pub bars: Vec<Bar>,
    /// A NIC that no user asked for. That its interface is up is no use of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_sources: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostReport {
    /// Why the agent cannot act at all.
    pub problem: Option<String>,
    #[serde(deserialize_with = "crate::document::snug_map")]
    pub answers: BTreeMap<EntryId, Answer<HostOutcome>>,
    /// How far each entry that is to be used has come.
    pub reached: BTreeMap<EntryId, Milestone>,
    /// What the gate holds, by slot number, under ports that no entry names.
    pub strays: Vec<(u16, PciId)>,
    /// The entries that have been ready since before the last survey began.
    pub surveyed: BTreeSet<EntryId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub transfers: BTreeMap<EntryId, Transfers>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostOutcome {
    /// Enumerated, BARs placed, driver bound.
    Ready(Attachment),
    /// Made, mounted and set up.
    Mounted(Mounted),
    /// Mapped, and online if it is RAM.
    Mapped(Mapped),
    /// It has no users, and can get no new ones.
    Drained,
    /// The kernel no longer has it, and nothing is still working on it.
    Released(Option<Cleaning>),
    Waiting(String),
    /// It cannot be released while this uses it.
    Busy(String),
    /// The host itself needs it, so not even force takes it.
    Vital(String),
    /// A step is past its deadline, and may yet take effect.
    Stuck(String),
    /// It has not come up, and the cause may lie anywhere.
    Failed(String),
    /// The host has no room for its BARs, which are these as far as it can tell.
    NoRoom {
        why: String,
        bars: Vec<Bar>,
    },
    /// The device itself is at fault.
    Broken(String),
    /// The device in its place is another one.
    Stranger {
        serial: Option<String>,
        uuid: Option<String>,
    },
}

/// What came of an order to clean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cleaning {
    Done {
        method: String,
        serial: Option<String>,
    },
    /// The device would not be cleaned, or only said that it was.
    Failed(String),
    /// This host could not try. Another might.
    Skipped(String),
    /// The device in its place is another one, and has been left alone.
    Stranger {
        serial: Option<String>,
        uuid: Option<String>,
    },
}

/// What the host found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub address: String,
    /// That of the hot-plug port that it is under.
    #[serde(default)]
    pub slot: Option<u16>,
    pub device_path: Option<String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    #[serde(deserialize_with = "crate::document::snug")]
    pub bars: Vec<Bar>,
    /// The links between it and the processor.
    pub hops: Vec<Hop>,
    /// Lets a shrinking composition give up its idle devices first.
    pub in_use: bool,
}
