//! CXL memory as its users ask for it: a composition's `memory` entries, and regions.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::document::{checked, given};
use crate::limits::{INTERLEAVE, MEMORY_BYTES};
use crate::{ByteSize, FabricName, FileOwner, Labels, Number, RegionName};

/// A size below this is a number whose unit was forgotten.
const LEAST: u64 = 1 << 20;

keywords! {
    /// What a host makes of memory.
    MemoryMode, "memory mode" {
        /// Movable system RAM, on a NUMA node without processors.
        Ram = "ram",
        /// A device file, for programs to map.
        Dax = "dax",
    }
}

/// Memory for each host: its own, or a region that others map too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct MemoryRequest {
    /// At least this much. Give either this or `region`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<ByteSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<RegionName>,
    /// `ram` by default, and always `dax` for a region.
    #[schema(required = false)]
    pub mode: MemoryMode,
    /// How many devices to stripe it over, for bandwidth: 2, 4, 8 or 16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interleave: Option<u32>,
    /// Of the device file. Only for `dax`, and root by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<FileOwner>,
    /// Only for a region, on devices that can enforce it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub read_only: bool,
}

type Ways = Option<Number<1, INTERLEAVE>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MemoryFields {
    #[serde(default, deserialize_with = "given")]
    size: Option<ByteSize>,
    #[serde(default, deserialize_with = "given")]
    region: Option<RegionName>,
    #[serde(default, deserialize_with = "given")]
    mode: Option<MemoryMode>,
    #[serde(default, deserialize_with = "given")]
    interleave: Ways,
    owner: Option<FileOwner>,
    #[serde(default, deserialize_with = "given")]
    read_only: Option<bool>,
}

fn check_size(size: ByteSize) -> Result<(), String> {
    match size.0 {
        LEAST..=MEMORY_BYTES => Ok(()),
        ..LEAST => Err(format!("a size of {size} is too small; write one such as 512GiB")),
        _ => Err(format!("{size} is over the limit of {}", ByteSize(MEMORY_BYTES))),
    }
}

/// Spelling out the default must not make it another request.
fn check_ways(ways: Ways) -> Result<Option<u32>, String> {
    match ways.map(Number::get) {
        Some(ways) if !ways.is_power_of_two() => {
            Err(format!("`interleave` is {ways}, but must be 1, 2, 4, 8 or 16"))
        }
        ways => Ok(ways.filter(|ways| *ways > 1)),
    }
}

impl MemoryRequest {
    fn check(fields: MemoryFields) -> Result<Self, String> {
        let MemoryFields { size, region, owner, .. } = fields;
        // As with `count: 0`, nothing is a fair thing for a template to ask for.
        size.filter(|size| size.0 > 0).map(check_size).transpose()?;
        let (interleave, read_only) =
            (check_ways(fields.interleave)?, fields.read_only == Some(true));
        let usual = if region.is_some() { MemoryMode::Dax } else { MemoryMode::Ram };
        let mode = fields.mode.unwrap_or(usual);
        let why = match (size, &region) {
            (None, None) => "give the `size` of the memory, or the name of a `region`",
            (Some(_), Some(_)) => "a region's `size` is chosen when it is created",
            (_, Some(_)) if interleave.is_some() => {
                "a region's `interleave` is chosen when it is created"
            }
            (_, Some(_)) if mode == MemoryMode::Ram => {
                "a region is `dax` only: as RAM, each host's kernel would overwrite the others'"
            }
            (_, None) if read_only => "only a region can be `read_only`",
            _ if owner.is_some() && mode == MemoryMode::Ram => {
                "`owner` is for `mode: dax`; RAM belongs to the whole host"
            }
            _ => return Ok(Self { size, region, mode, interleave, owner, read_only }),
        };
        Err(why.to_owned())
    }

    /// So much RAM.
    pub fn of(size: ByteSize) -> Self {
        let (region, interleave, owner, read_only) = Default::default();
        Self { size: Some(size), region, mode: MemoryMode::Ram, interleave, owner, read_only }
    }

    pub fn ways(&self) -> u32 {
        self.interleave.unwrap_or(1)
    }
}

/// "512 GiB of memory".
impl fmt::Display for MemoryRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.region, self.mode) {
            (Some(region), _) if self.read_only => write!(f, "region {region} (read-only)")?,
            (Some(region), _) => write!(f, "region {region}")?,
            (None, MemoryMode::Ram) => write!(f, "{} of memory", self.size.unwrap_or_default())?,
            (None, MemoryMode::Dax) => {
                write!(f, "{} of dax memory", self.size.unwrap_or_default())?
            }
        }
        if let Some(ways) = self.interleave {
            write!(f, " over {ways} devices")?;
        }
        self.owner.map_or(Ok(()), |owner| write!(f, " owned by {owner}"))
    }
}

impl<'de> Deserialize<'de> for MemoryRequest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

/// Memory that several hosts of one tenant can map at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct RegionSpec {
    /// At least this much.
    pub size: ByteSize,
    /// How many devices to stripe it over. By default, as few as can hold it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interleave: Option<u32>,
    /// Only devices on this fabric.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fabric: Option<FabricName>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(required = false)]
    pub labels: Labels,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RegionFields {
    size: ByteSize,
    #[serde(default, deserialize_with = "given")]
    interleave: Ways,
    fabric: Option<FabricName>,
    labels: Option<Labels>,
}

impl<'de> Deserialize<'de> for RegionSpec {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, |RegionFields { size, interleave, fabric, labels }| {
            check_size(size)?;
            let (interleave, labels) = (check_ways(interleave)?, labels.unwrap_or_default());
            Ok(Self { size, interleave, fabric, labels })
        })
    }
}
