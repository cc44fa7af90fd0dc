//! Typed names and ids. Each is safe as it stands in a path, a URL and a header.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};
use utoipa::ToSchema;

use crate::Interned;
use crate::limits::NAME_BYTES;
use crate::text::{Invalid, quote};

fn check_name(text: &str, what: &str) -> Result<(), Invalid> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.starts_with(plain)
        && text.len() <= NAME_BYTES
        && text.chars().all(|c| plain(c) || matches!(c, '.' | '_' | '-'));
    if valid {
        return Ok(());
    }
    Err(Invalid(format!(
        "{} is not a valid {what}: use up to {NAME_BYTES} lower-case letters, digits, dots, \
         underscores and hyphens, starting with a letter or digit",
        quote(text)
    )))
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident, $what:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
        #[schema(value_type = String, pattern = "^[a-z0-9][a-z0-9._-]{0,127}$")]
        pub struct $name(Interned<SmolStr>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                check_name(text, $what).map(|()| Self(SmolStr::new(text).into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($name, serialize_str, Self::as_str);
    )+};
}

names! {
    TenantName, "tenant name";
    TokenName, "token name";
    FabricName, "fabric name";
    /// Unique in its fabric.
    SwitchName, "switch name";
    /// Unique in its fabric.
    ChassisName, "chassis name";
    HostName, "host name";
    /// Unique in its tenant, and free for use again once decomposed.
    CompositionName, "composition name";
    /// Unique in its tenant.
    VolumeName, "volume name";
    /// Unique in its tenant.
    RegionName, "region name";
    /// Unique in its tenant.
    SourceName, "source name";
    /// Never used twice.
    CompositionId, "composition id";
}

impl Default for TenantName {
    /// The tenant that always exists.
    fn default() -> Self {
        Self(SmolStr::new_static("default").into())
    }
}

impl CompositionId {
    /// For a composition that has only been planned.
    pub fn dry_run() -> Self {
        Self(SmolStr::new_static("dry-run").into())
    }

    /// The term is random, so an id stays unique even if a restored database repeats generations.
    pub fn new(term: TermId, generation: Generation) -> Self {
        Self(format_smolstr!("{term}-{generation}").into())
    }
}

keywords! {
    /// What a device is for.
    Kind, "device kind" {
        Gpu = "gpu",
        Nvme = "nvme",
        Nic = "nic",
        Fpga = "fpga",
        Memory = "memory",
        Other = "other",
    }
}

impl Kind {
    /// The kind as a countable noun in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Nvme => "NVMe drive",
            Self::Nic => "NIC",
            Self::Fpga => "FPGA",
            Self::Memory => "memory device",
            Self::Other => "other device",
        }
    }
}

/// Names one physical device for good, such as `gpu-7`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceId {
    pub kind: Kind,
    pub number: u32,
}

impl FromStr for DeviceId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.rsplit_once('-')
            .and_then(|(kind, number)| Some((kind.parse().ok()?, number.parse().ok()?)))
            .map(|(kind, number)| Self { kind, number })
            .ok_or_else(|| Invalid(format!("{} is not a device id, such as gpu-7", quote(text))))
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format_smolstr!("{}-{}", self.kind, self.number))
    }
}

serde_as_text!(DeviceId);
schema_as_text!(DeviceId, "gpu-7");

/// A position in the director's history. It rises with every change and every takeover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A random name for one director's time in charge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TermId(pub u64);

impl FromStr for TermId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |_| Invalid(format!("{} is not a term id", quote(text)));
        u64::from_str_radix(text, 16).map(Self).map_err(invalid)
    }
}

impl fmt::Display for TermId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

serde_as_text!(TermId);

/// The SHA-256 of a token, key or certificate, written `sha256:HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        use sha2::Digest;
        Self(sha2::Sha256::digest(bytes).into())
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl FromStr for Fingerprint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // OpenSSL prints fingerprints with colons between the bytes.
        let digits = text.strip_prefix("sha256:").unwrap_or(text).replace(':', "");
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes)
            .map(|()| Self(bytes))
            .map_err(|_| Invalid(format!("{} is not `sha256:` and 64 hex digits", quote(text))))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

serde_as_text!(Fingerprint);
