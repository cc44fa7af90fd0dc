//! File systems as their users ask for them: a composition's `storage` entries, and volumes.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::document::{checked, distinct, given};
use crate::limits::DRIVES_PER_MOUNT;
use crate::text::{Invalid, count_of};
use crate::{
    Capacity, Checkpoints, DeviceRef, FabricName, FileOwner, Labels, ModelQuery, MountPoint,
    Number, SourceName, StageIn, Throughput, VolumeName,
};

keywords! {
    /// How much a direct path from the GPUs matters.
    Gds, "`gds` setting" {
        /// Refuse, or roll back, unless every GPU has one.
        Require = "require",
        /// Go ahead without one, and say what is lost.
        Prefer = "prefer",
        Off = "off",
    }
}

keywords! {
    Filesystem, "file system" {
        Xfs = "xfs",
        Ext4 = "ext4",
    }
}

keywords! {
    /// How several drives are put together.
    Layout, "layout" {
        /// One file system, striped over them.
        Raid0 = "raid0",
        /// One on each, at `MOUNT/0`, `MOUNT/1` and so on.
        Separate = "separate",
    }
}

keywords! {
    /// More may be added.
    Raid, "RAID level" {
        Raid0 = "raid0",
        Raid1 = "raid1",
        Raid10 = "raid10",
    }
}

keywords! {
    Redundancy, "redundancy" {
        None = "none",
        /// Two copies of everything. GPUDirect Storage cannot read a mirror directly.
        Mirror = "mirror",
    }
}

/// How many drives to take. Each amount is a minimum; with none, it is one drive.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct DriveRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 64)]
    pub drives: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Capacity>,
    /// For reading, by the drives' ratings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Throughput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelQuery>,
}

/// "2 PM174X drives, 10 TB".
impl fmt::Display for DriveRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.model.as_ref().map(|model| format!("{model} ")).unwrap_or_default();
        let amounts =
            [self.size.map(|it| it.to_string()), self.throughput.map(|it| it.to_string())];
        let amounts = amounts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let drives = count_of(self.drives.unwrap_or(1), format!("{model}drive"));
        match self.drives {
            _ if amounts.is_empty() => f.write_str(&drives),
            Some(_) => write!(f, "{drives} or more for {amounts}"),
            None => write!(f, "{model}drives for {amounts}"),
        }
    }
}

/// A file system for each host: scratch on pooled drives, a volume or a source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct StorageRequest {
    pub mount: MountPoint,
    /// Needs a single host. Without it or `source`, this is scratch, and is erased when it is
    /// given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceName>,
    #[serde(flatten)]
    #[schema(inline)]
    pub scratch: DriveRequest,
    /// `raid0` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// `xfs` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Filesystem>,
    /// `prefer` by default.
    #[schema(required = false)]
    pub gds: Gds,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<FileOwner>,
    /// Not for scratch.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub read_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_in: Option<StageIn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<Checkpoints>,
}

type Drives = Option<Number<1, DRIVES_PER_MOUNT>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StorageFields {
    mount: MountPoint,
    // An empty one would turn a volume into scratch, whose data is thrown away.
    #[serde(default, deserialize_with = "given")]
    volume: Option<VolumeName>,
    #[serde(default, deserialize_with = "given")]
    source: Option<SourceName>,
    #[serde(default, deserialize_with = "given")]
    drives: Drives,
    #[serde(default, deserialize_with = "given")]
    size: Option<Capacity>,
    #[serde(default, deserialize_with = "given")]
    throughput: Option<Throughput>,
    model: Option<ModelQuery>,
    layout: Option<Layout>,
    filesystem: Option<Filesystem>,
    #[serde(default, deserialize_with = "given")]
    gds: Option<String>,
    owner: Option<FileOwner>,
    read_only: Option<bool>,
    #[serde(default, deserialize_with = "given")]
    stage_in: Option<StageIn>,
    #[serde(default, deserialize_with = "given")]
    checkpoints: Option<Checkpoints>,
}

impl StorageFields {
    /// What is wrong with its `source`, `stage_in` and `checkpoints`.
    fn misuse(&self) -> Option<&'static str> {
        let Self { source, volume, drives, size, throughput, model, layout, filesystem, .. } = self;
        let has_amount = drives.is_some() || size.is_some() || throughput.is_some();
        let is_shaped = has_amount || model.is_some() || layout.is_some() || filesystem.is_some();
        let copies = self.stage_in.is_some() || self.checkpoints.is_some();
        let is_at_the_top = self.checkpoints.as_ref().is_some_and(|it| it.folder.is_empty());
        Some(
            if source.is_some() && (is_shaped || volume.is_some() || self.owner.is_some() || copies)
            {
                "a source is mounted as it is, so it takes only `mount`, `gds` and `read_only`"
            } else if copies && (self.read_only == Some(true) || *layout == Some(Layout::Separate))
            {
                "`stage_in` and `checkpoints` need one file system that can be written, so leave out \
             `read_only` and `layout`"
            } else if self.stage_in.is_some() && is_at_the_top {
                "beside `stage_in`, give `checkpoints` a `folder`, so that no staged data can pass for one"
            } else {
                return None;
            },
        )
    }
}

impl StorageRequest {
    fn check(fields: StorageFields) -> Result<Self, String> {
        fields.misuse().map_or(Ok(()), Err)?;
        let StorageFields { mount, volume, size, throughput, model, layout, filesystem, .. } =
            fields;
        let mut scratch =
            DriveRequest { drives: fields.drives.map(Number::get), size, throughput, model };
        let read_only = fields.read_only == Some(true);
        match volume {
            Some(_) if scratch != DriveRequest::default() || layout.is_some() => {
                return Err("a volume has its drives already, so leave out `drives`, `size`, \
                            `throughput`, `model` and `layout`"
                    .into());
            }
            Some(_) if filesystem.is_some() => {
                return Err("a volume's `filesystem` is chosen when it is created".into());
            }
            None if fields.source.is_some() => {}
            None if read_only => {
                return Err("scratch starts empty, so it cannot be `read_only`".into());
            }
            None if size.is_none() && throughput.is_none() => {
                scratch.drives = scratch.drives.or(Some(1))
            }
            _ => {}
        }
        let gds = match fields.gds.as_deref() {
            None => Gds::Prefer,
            // Tools that speak YAML 1.1 turn `off` into this on the way.
            Some("false") => Gds::Off,
            Some(word) => word.parse().map_err(|why: Invalid| why.0)?,
        };
        // Spelling out a default must not make it another request, which would erase this one.
        Ok(Self {
            mount,
            volume,
            source: fields.source,
            scratch,
            layout: layout.filter(|it| *it != Layout::Raid0),
            filesystem: filesystem.filter(|it| *it != Filesystem::Xfs),
            gds,
            owner: fields.owner,
            read_only,
            stage_in: fields.stage_in,
            checkpoints: fields.checkpoints,
        })
    }

    pub fn is_scratch(&self) -> bool {
        self.volume.is_none() && self.source.is_none()
    }

    /// The sources that it mounts, or copies from or to.
    pub fn sources(&self) -> impl Iterator<Item = &SourceName> {
        (self.source.iter().chain(self.stage_in.iter().map(|it| &it.from.source)))
            .chain(self.checkpoints.iter().map(|it| &it.to.source))
    }

    /// Whether one file system, as it is mounted, can serve both.
    pub fn is_same_mount(&self, other: &Self) -> bool {
        let Self { gds, owner, stage_in, checkpoints, .. } = self.clone();
        *self == Self { gds, owner, stage_in, checkpoints, ..other.clone() }
    }
}

/// "/data on 2 drives".
impl fmt::Display for StorageRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.volume, &self.source) {
            (Some(volume), _) => write!(f, "volume {volume} at {}", self.mount)?,
            (_, Some(source)) => write!(f, "source {source} at {}", self.mount)?,
            _ => write!(f, "{} on {}", self.mount, self.scratch)?,
        }
        self.stage_in.iter().try_for_each(|it| write!(f, " filled from {}", it.from))?;
        self.checkpoints
            .iter()
            .try_for_each(|it| write!(f, " sending checkpoints to {}", it.to))?;
        if self.layout == Some(Layout::Separate) {
            f.write_str(" (separate)")?;
        }
        if let Some(owner) = self.owner {
            write!(f, " for {owner}")?;
        }
        if self.gds == Gds::Require { f.write_str(" with GDS required") } else { Ok(()) }
    }
}

impl<'de> Deserialize<'de> for StorageRequest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

/// Drives with a file system whose data outlives any composition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct VolumeSpec {
    /// With a mirror, `size` is what it can hold and `drives` counts both copies.
    #[serde(flatten)]
    #[schema(inline)]
    pub amount: DriveRequest,
    /// Exactly these drives.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub ids: Vec<DeviceRef>,
    /// For administrators: `ids` hold a file system already, which is kept and never formatted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub import: bool,
    /// Only drives on this fabric.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fabric: Option<FabricName>,
    /// `none` by default.
    #[schema(required = false)]
    pub redundancy: Redundancy,
    /// `xfs` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Filesystem>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(required = false)]
    pub labels: Labels,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VolumeFields {
    #[serde(default, deserialize_with = "given")]
    drives: Drives,
    #[serde(default, deserialize_with = "given")]
    size: Option<Capacity>,
    #[serde(default, deserialize_with = "given")]
    throughput: Option<Throughput>,
    model: Option<ModelQuery>,
    #[serde(default, deserialize_with = "distinct::<_, _, { DRIVES_PER_MOUNT as usize }>")]
    ids: Vec<DeviceRef>,
    import: Option<bool>,
    fabric: Option<FabricName>,
    #[serde(default, deserialize_with = "given")]
    redundancy: Option<Redundancy>,
    filesystem: Option<Filesystem>,
    labels: Option<Labels>,
}

impl VolumeSpec {
    fn check(fields: VolumeFields) -> Result<Self, String> {
        let VolumeFields { size, throughput, model, mut ids, fabric, filesystem, .. } = fields;
        let amount =
            DriveRequest { drives: fields.drives.map(Number::get), size, throughput, model };
        let (import, redundancy) =
            (fields.import == Some(true), fields.redundancy.unwrap_or(Redundancy::None));
        let count = amount.drives.map_or(ids.len(), |drives| drives as usize);
        let why = if !ids.is_empty() && amount != DriveRequest::default() {
            "`ids` names the drives, so leave out `drives`, `size`, `throughput` and `model`"
        } else if import && ids.is_empty() {
            "`import` needs the `ids` of the drives that hold the file system"
        } else if import && (filesystem.is_some() || redundancy != Redundancy::None) {
            "an import is taken as it is, so leave out `filesystem` and `redundancy`"
        } else if redundancy == Redundancy::Mirror && count % 2 == 1 {
            "a mirror needs an even number of drives"
        } else {
            ids.sort();
            let (filesystem, labels) =
                (filesystem.filter(|it| *it != Filesystem::Xfs), fields.labels.unwrap_or_default());
            return Ok(Self { amount, ids, import, fabric, redundancy, filesystem, labels });
        };
        Err(why.to_owned())
    }
}

impl<'de> Deserialize<'de> for VolumeSpec {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}
