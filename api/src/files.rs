//! What names a file system on a host: its mount point, its owner and its UUID.

use std::fmt;
use std::str::FromStr;

use utoipa::ToSchema;

use crate::Fingerprint;
use crate::limits::TEXT_BYTES;
use crate::text::{Invalid, quote};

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
