//! File systems as their users ask for them: a composition's `storage` entries, and volumes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::document::{checked, distinct, given};
use crate::limits::{DRIVES_PER_MOUNT, TEXT_BYTES};
use crate::text::{Invalid, count_of, quote};
use crate::{
    Capacity, DeviceRef, FabricName, Fingerprint, Labels, ModelQuery, Number, Throughput,
    VolumeName,
};

/// Nothing is mounted at or under these.
const SYSTEM_TREES: [&str; 16] = [
    "bin", "boot", "dev", "efi", "etc", "lib", "lib32", "lib64", "libx32", "proc", "root", "run",
    "sbin", "sys", "usr", "var",
];
/// Nothing is mounted at these, though it may be under them.
const SYSTEM_FOLDERS: [&str; 4] = ["/home", "/opt", "/snap", "/tmp"];

/// An absolute path in one spelling, which needs no quoting anywhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(example = "/data")]
pub struct MountPoint(String);

impl MountPoint {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The folder in it for one of several drives.
    #[must_use]
    pub fn numbered(&self, number: usize) -> Self {
        Self(format!("{self}/{number}"))
    }

    /// Whether either is the other, or inside it.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.split('/').zip(other.0.split('/')).all(|(ours, theirs)| ours == theirs)
    }

    /// Refuses one that would hide part of the host's system, or add to it.
    pub fn check(&self) -> Result<(), String> {
        let top = self.0.split('/').nth(1).unwrap_or_default();
        if SYSTEM_TREES.contains(&top) || SYSTEM_FOLDERS.contains(&self.as_str()) {
            return Err(format!("{self} is a system path; use one such as /data or /mnt/data"));
        }
        match self.0.len() {
            0..=TEXT_BYTES => Ok(()),
            _ => Err(format!("a mount point is over the limit of {TEXT_BYTES} bytes")),
        }
    }
}

impl FromStr for MountPoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let names: Vec<_> = text.split('/').filter(|name| !name.is_empty()).collect();
        let is_plain = |name: &&str| {
            !name.starts_with('.')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
        };
        let why = if !text.starts_with('/') {
            "it must start with /"
        } else if names.is_empty() {
            "it is a system path"
        } else if !names.iter().all(is_plain) {
            "use letters, digits and . _ - + in its names, and start none with a dot"
        } else {
            return Ok(Self(format!("/{}", names.join("/"))));
        };
        Err(Invalid(format!("{} cannot be a mount point: {why}", quote(text))))
    }
}

impl fmt::Display for MountPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(MountPoint);

/// Who owns the top folder of a file system, written `UID:GID`. Numbers, because a name may mean
/// another user on another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileOwner {
    pub user: u32,
    pub group: Option<u32>,
}

impl FromStr for FileOwner {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // To chown, the largest number means no change.
        let id = |digits: &str| digits.trim().parse().ok().filter(|id| *id != u32::MAX);
        let owner = match text.split_once(':') {
            Some((user, group)) => {
                id(user).zip(id(group)).map(|(user, group)| Self { user, group: Some(group) })
            }
            None => id(text).map(|user| Self { user, group: None }),
        };
        owner.ok_or_else(|| {
            Invalid(format!("{} is not an owner: give numbers, such as 1000:1000", quote(text)))
        })
    }
}

impl fmt::Display for FileOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.user)?;
        self.group.map_or(Ok(()), |group| write!(f, ":{group}"))
    }
}

serde_as_text!(FileOwner);
schema_as_text!(FileOwner, "1000:1000");

/// Names a file system, and the array under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uuid(pub [u8; 16]);

impl Uuid {
    /// Begins each that Laneyard makes, so that a host can tell our arrays with no other record.
    const MARK: [u8; 4] = *b"Lane";

    /// Version 8, from a hash of `seed`, which must never be used twice.
    pub fn of(seed: impl AsRef<[u8]>) -> Self {
        let mut bytes = [0; 16];
        bytes[..4].copy_from_slice(&Self::MARK);
        bytes[4..].copy_from_slice(&Fingerprint::of(seed).bytes()[..12]);
        (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x80, bytes[8] & 0x3f | 0x80);
        Self(bytes)
    }

    pub fn is_ours(self) -> bool {
        self.0.starts_with(&Self::MARK)
    }
}

impl FromStr for Uuid {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text.trim().replace('-', ""), &mut bytes)
            .map(|()| Self(bytes))
            .map_err(|_| Invalid(format!("{} is not a UUID", quote(text))))
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&self.0[part]));
        f.write_str(&parts.join("-"))
    }
}

serde_as_text!(Uuid);
schema_as_text!(Uuid, "4c616e65-93d1-8c0e-b2f4-5a7d01c3e9b6");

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

/// A file system for each host: scratch on pooled drives, or a volume.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct StorageRequest {
    pub mount: MountPoint,
    /// Needs a single host. Without it, this is scratch, and is erased when it is given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeName>,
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
    /// Only for a volume.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub read_only: bool,
}

type Drives = Option<Number<1, DRIVES_PER_MOUNT>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StorageFields {
    mount: MountPoint,
    // An empty one would turn a volume into scratch, whose data is thrown away.
    #[serde(default, deserialize_with = "given")]
    volume: Option<VolumeName>,
    source: Option<String>,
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
}

impl StorageRequest {
    fn check(fields: StorageFields) -> Result<Self, String> {
        let StorageFields { mount, volume, size, throughput, model, layout, filesystem, .. } =
            fields;
        if fields.source.is_some() {
            return Err("`source` is not supported yet: this version mounts pooled drives".into());
        }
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
            scratch,
            layout: layout.filter(|it| *it != Layout::Raid0),
            filesystem: filesystem.filter(|it| *it != Filesystem::Xfs),
            gds,
            owner: fields.owner,
            read_only,
        })
    }

    /// Whether one file system, as it is mounted, can serve both.
    pub fn is_same_mount(&self, other: &Self) -> bool {
        *self == Self { gds: self.gds, owner: self.owner, ..other.clone() }
    }
}

/// "/data on 2 drives".
impl fmt::Display for StorageRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.volume {
            Some(volume) => write!(f, "volume {volume} at {}", self.mount)?,
            None => write!(f, "{} on {}", self.mount, self.scratch)?,
        }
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
