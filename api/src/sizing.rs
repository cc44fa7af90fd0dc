//! A storage layout to be sized, and the estimate that comes of it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::machine::LinkState;
use crate::text::{Invalid, quote};
use crate::{Number, Throughput};

/// A PCIe link's generation and width, written `gen5x16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkShape {
    pub generation: u8,
    pub lanes: u8,
}

impl From<LinkShape> for LinkState {
    fn from(LinkShape { generation, lanes }: LinkShape) -> Self {
        Self { generation: Some(generation), lanes: Some(lanes) }
    }
}

impl FromStr for LinkShape {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = text.to_ascii_lowercase().replace(' ', "");
        let numbers = plain.trim_start_matches("gen").split_once('x');
        (numbers.and_then(|(generation, lanes)| generation.parse().ok().zip(lanes.parse().ok())))
            .filter(|it| matches!(it, (1..=6, 1 | 2 | 4 | 8 | 16)))
            .map(|(generation, lanes)| Self { generation, lanes })
            .ok_or_else(|| {
                Invalid(format!("{} is not a link, from gen1x1 to gen6x16", quote(text)))
            })
    }
}

impl fmt::Display for LinkShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gen{} x{}", self.generation, self.lanes)
    }
}

serde_as_text!(LinkShape);

type Count = Option<Number<0, 100_000>>;

/// Give `drives` or `nics` to learn what they can feed, and `target` to learn what that needs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SizeRequest {
    #[param(value_type = Option<u32>, maximum = 100_000)]
    pub drives: Count,
    /// `gen5x4` by default.
    #[param(value_type = Option<String>, example = "gen5x4")]
    pub drive_link: Option<LinkShape>,
    /// What one drive reads, such as `13GB/s`. By default, all that its link can carry.
    #[param(value_type = Option<String>, example = "13GB/s")]
    pub drive_rate: Option<Throughput>,
    /// Those that bring remote storage.
    #[param(value_type = Option<u32>, maximum = 100_000)]
    pub nics: Count,
    /// Each NIC's port. 400 by default.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 12_800)]
    pub nic_gigabits: Option<Number<1, 12_800>>,
    /// How many links all the data crosses, between switches or to a host. By default none: the
    /// storage shares the GPUs' switches.
    #[param(value_type = Option<u32>, maximum = 100_000)]
    pub links: Count,
    /// That of each GPU, NIC and shared link. `gen5x16` by default.
    #[param(value_type = Option<String>, example = "gen5x16")]
    pub link: Option<LinkShape>,
    /// What each GPU reads.
    #[param(value_type = Option<String>, example = "2GB/s")]
    pub per_gpu: Option<Throughput>,
    /// What all the GPUs are to read together.
    #[param(value_type = Option<String>, example = "200GB/s")]
    pub target: Option<Throughput>,
}

keywords! {
    /// More may be added.
    SizedPart, "part" {
        Drives = "drives",
        Nics = "nics",
        Links = "links",
        Gpus = "gpus",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PartEstimate {
    pub part: SizedPart,
    /// What limits one of them, such as `Gen5 x4 link`.
    pub limit: String,
    pub each_bytes_per_second: u64,
    /// How many the layout has, and what they carry together. Null if it has none.
    pub count: Option<u64>,
    pub bytes_per_second: Option<u64>,
    /// How many would carry the target by themselves.
    pub needed: Option<u64>,
}

/// Estimated from link rates and packet overhead. Nothing in it has been measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SizeEstimate {
    pub parts: Vec<PartEstimate>,
    /// The most that the layout can deliver. Null without drives or NICs.
    pub estimated_bytes_per_second: Option<u64>,
    /// Drives and NICs add up, so it may be both.
    pub bottleneck: Vec<SizedPart>,
    /// How many GPUs that feeds at `per_gpu`.
    pub gpus_fed: Option<u64>,
    pub meets_target: Option<bool>,
    /// The same in sentences.
    pub conclusions: Vec<String>,
}
