//! What a host agent is told, and what it answers.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Answer, Stamp};
use crate::{ByteSize, DeviceId, Generation, Kind, PciId};

/// The director's name for an entry. Agents only compare and echo it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId(String);

impl From<DeviceId> for EntryId {
    fn from(device: DeviceId) -> Self {
        Self(device.to_string())
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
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
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostItem {
    Device(DeviceItem),
}

/// How a host recognises a device. A bus address is never part of that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceItem {
    pub kind: Kind,
    pub pci_id: PciId,
    pub serial: Option<String>,
    /// The physical slot number of the hot-plug port that it is under.
    pub slot: Option<u16>,
    /// Its place among the devices with this PCI id behind that port.
    pub index: usize,
    /// The memory BARs that it is known to have. An unplaced BAR looks like no BAR at all.
    pub bars: Vec<ByteSize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostReport {
    /// Why the agent cannot act at all.
    pub problem: Option<String>,
    pub answers: BTreeMap<EntryId, Answer<HostOutcome>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostOutcome {
    /// Enumerated, BARs placed, driver bound.
    Ready(Attachment),
    /// The kernel no longer has it, and nothing is still working on it.
    Released,
    Waiting(String),
    /// It cannot be released while this uses it.
    Busy(String),
    Failed(String),
    /// The device in its place has another serial number.
    Stranger {
        serial: String,
    },
}

/// What the host found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub address: String,
    pub device_path: Option<String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    pub bars: Vec<ByteSize>,
    /// Lets a shrinking composition give up its idle devices first.
    pub in_use: bool,
}
