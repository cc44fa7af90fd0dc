//! The Director's objects, with only the fields that are used.

use std::ops::Deref;

use laneyard_api::Kind;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A sort of device, which the Director spells in two ways.
#[derive(Debug, PartialEq)]
pub(super) struct Sort {
    /// After `status/`, `predevice/` and `relate/`.
    pub(super) path: &'static str,
    /// After `device/info/`.
    pub(super) info_path: &'static str,
    /// With the usual PCI class. None for a host.
    pub(super) kind: Option<(Kind, u32)>,
}

pub(super) const SORTS: [Sort; 5] = [
    Sort { path: "compute", info_path: "cpu", kind: None },
    Sort { path: "gpu", info_path: "gpu", kind: Some((Kind::Gpu, 0x03_02_00)) },
    Sort { path: "storage", info_path: "ssd", kind: Some((Kind::Nvme, 0x01_08_02)) },
    Sort { path: "network", info_path: "link", kind: Some((Kind::Nic, 0x02_00_00)) },
    Sort { path: "fpga", info_path: "fpga", kind: Some((Kind::Fpga, 0x12_00_00)) },
];

impl Sort {
    pub(super) fn is_host(&self) -> bool {
        self.kind.is_none()
    }

    pub(super) fn is_gpu(&self) -> bool {
        matches!(self.kind, Some((Kind::Gpu, _)))
    }
}

/// An object together with all that was sent for it, since writes must send it back whole.
pub(super) struct Whole<T> {
    known: T,
    pub(super) raw: Value,
}

impl<T> Deref for Whole<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.known
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let raw = Value::deserialize(input)?;
        Ok(Self { known: T::deserialize(&raw).map_err(D::Error::custom)?, raw })
    }
}

/// An id, which comes as a number from some calls and as a decimal string from others.
pub(super) fn id(value: &Value) -> Option<u32> {
    match value {
        Value::String(text) => text.parse().ok(),
        other => other.as_u64()?.try_into().ok(),
    }
}

/// A number in hexadecimal, whose padding and case vary. None for anything else, such as `n/a`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Hex(pub(super) Option<u64>);

impl From<Value> for Hex {
    fn from(value: Value) -> Self {
        let digits = value.as_str().and_then(|it| it.strip_prefix("0x").or(it.strip_prefix("0X")));
        Self(digits.and_then(|it| u64::from_str_radix(it, 16).ok()))
    }
}

impl Hex {
    pub(super) fn get<T: TryFrom<u64>>(self) -> Option<T> {
        self.0?.try_into().ok()
    }
}

#[derive(Deserialize)]
pub(super) struct Status {
    pub(super) name: String,
    #[serde(default)]
    pub(super) port_gid: Hex,
    #[serde(default)]
    pub(super) vid: Hex,
    #[serde(default)]
    pub(super) did: Hex,
    /// The Director's megabytes are binary.
    #[serde(default, rename = "capacity(MB)")]
    pub(super) mebibytes: Value,
}

#[derive(Deserialize)]
pub(super) struct Info {
    pub(super) name: String,
    pub(super) serial_num: Option<String>,
    pub(super) fw_rev: Option<String>,
    pub(super) udesc: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Version {
    pub(super) component: Option<String>,
    pub(super) version: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Group {
    pub(super) grp_id: u32,
    pub(super) group_name: String,
    pub(super) fabr_id: u32,
}

#[derive(Deserialize)]
pub(super) struct Machine {
    pub(super) mach_id: u32,
    pub(super) mach_name: String,
    pub(super) grp_id: u32,
    pub(super) p2p: Option<String>,
}

impl Machine {
    pub(super) fn has_peer_to_peer(&self) -> bool {
        self.p2p.as_deref() == Some("on")
    }
}

/// A row of `predevice`, which says who holds a device.
#[derive(Deserialize)]
pub(super) struct Holding {
    pub(super) name: String,
    pub(super) dev_type: Option<String>,
    pub(super) grp_id: u32,
    #[serde(default)]
    pub(super) mach_id: Value,
    #[serde(default)]
    pub(super) port_gid: Hex,
}
