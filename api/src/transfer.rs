//! Copying between S3 and a mount: what a storage entry asks for, and how far it has come.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::document::{checked, given};
use crate::limits::{CHECKPOINTS_KEPT, PREFIX_BYTES, SENDING_TIME};
use crate::text::{Invalid, quote};
use crate::{Number, Period, SourceName, Throughput};

/// The folder at the top of a mount in which transfers keep their records.
pub const RECORDS_FOLDER: &str = ".laneyard";

/// Folders, in a bucket or a mount. It has no slash at either end, and cannot lead upwards.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(example = "imagenet/train")]
pub struct Prefix(String);

impl Prefix {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The key or path of something in it.
    pub fn join(&self, name: &str) -> String {
        if self.is_empty() { name.to_owned() } else { format!("{self}/{name}") }
    }
}

impl FromStr for Prefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let inner = text.trim().trim_matches('/');
        let is_odd = |name| matches!(name, "" | "." | ".." | RECORDS_FOLDER);
        let why = if inner.len() > PREFIX_BYTES {
            format!("it is over the limit of {PREFIX_BYTES} bytes")
        } else if inner.contains(char::is_control)
            || !inner.is_empty() && inner.split('/').any(is_odd)
        {
            format!(
                "it must be on one line, and no name in it may be empty, ., .. or {RECORDS_FOLDER}"
            )
        } else {
            return Ok(Self(inner.to_owned()));
        };
        Err(Invalid(format!("{} cannot be a folder: {why}", quote(text))))
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Prefix);

/// A folder of an S3 source, written `SOURCE/PREFIX`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub source: SourceName,
    pub prefix: Prefix,
}

impl FromStr for Location {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains("://") {
            return Err(Invalid(
                "name a source and a folder in it, as in lake/imagenet, not a URL".into(),
            ));
        }
        let (source, prefix) = text.trim().split_once('/').unwrap_or((text.trim(), ""));
        Ok(Self { source: source.parse()?, prefix: prefix.parse()? })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.prefix.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.source, self.prefix)
    }
}

serde_as_text!(Location);
schema_as_text!(Location, "lake/imagenet/train");

/// Reads a map, or a location alone as the value of its key `.0`.
struct OrLocation<Fields, T>(&'static str, fn(Fields) -> Result<T, String>, PhantomData<T>);

impl<'de, Fields: Deserialize<'de>, T> de::Visitor<'de> for OrLocation<Fields, T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SOURCE/PREFIX, or keys and values with `{}` among them", self.0)
    }

    fn visit_str<E: de::Error>(self, location: &str) -> Result<T, E> {
        let alone = serde_json::json!({self.0: location});
        self.1(Fields::deserialize(alone).map_err(E::custom)?).map_err(E::custom)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        checked(de::value::MapAccessDeserializer::new(map), self.1)
    }
}

/// Objects to copy onto a mount before it is ready. A location alone stands for `from`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct StageIn {
    pub from: Location,
    /// The folder in the mount that gets them. Its top by default.
    #[serde(skip_serializing_if = "Prefix::is_empty")]
    #[schema(required = false)]
    pub into: Prefix,
    /// Gives each object to one of the composition's hosts, by its name, in place of all.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub shard: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StageInFields {
    from: Location,
    into: Option<Prefix>,
    #[serde(default, deserialize_with = "given")]
    shard: Option<bool>,
}

impl<'de> Deserialize<'de> for StageIn {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let convert = |StageInFields { from, into, shard }| {
            Ok(Self { from, into: into.unwrap_or_default(), shard: shard == Some(true) })
        };
        input.deserialize_any(OrLocation("from", convert, PhantomData))
    }
}

/// Where a mount's finished checkpoints go. A location alone stands for `to`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct Checkpoints {
    pub to: Location,
    /// The folder in the mount whose folders are checkpoints. Its top by default.
    #[serde(skip_serializing_if = "Prefix::is_empty")]
    #[schema(required = false)]
    pub folder: Prefix,
    /// The file that a job writes last in each, on every host. `DONE` by default.
    #[schema(required = false)]
    pub marker: String,
    /// How many stay on the drives once they have been sent. 2 by default.
    #[schema(required = false, maximum = 10000)]
    pub keep: u32,
    /// The most that each host sends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Throughput>,
    /// Such as `GLACIER_IR`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    /// How long a release waits for them, before their drives become a volume. 1h by default.
    #[schema(required = false)]
    pub deadline: Period,
    /// Fetch the newest whole one, if there is any, before the mount is ready.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub restore: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckpointsFields {
    to: Location,
    folder: Option<Prefix>,
    #[serde(default, deserialize_with = "given")]
    marker: Option<Prefix>,
    #[serde(default, deserialize_with = "given")]
    keep: Option<Number<0, CHECKPOINTS_KEPT>>,
    #[serde(default, deserialize_with = "given")]
    rate: Option<Throughput>,
    storage_class: Option<String>,
    #[serde(default, deserialize_with = "given")]
    deadline: Option<Period>,
    #[serde(default, deserialize_with = "given")]
    restore: Option<bool>,
}

impl Checkpoints {
    fn check(fields: CheckpointsFields) -> Result<Self, String> {
        let marker = fields.marker.map_or("DONE".to_owned(), |it| it.0);
        if marker.is_empty() || marker.contains('/') {
            return Err("`marker` must be the name of a file, such as DONE".into());
        }
        let storage_class = fields.storage_class.map(|it| it.trim().to_ascii_uppercase());
        let is_class = |it: &String| {
            (1..=64).contains(&it.len())
                && it.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        if !storage_class.iter().all(is_class) {
            return Err("`storage_class` must be one word, such as GLACIER_IR".into());
        }
        let deadline = fields.deadline.unwrap_or(Period(Duration::from_secs(3600)));
        if deadline.0.as_secs() == 0 || deadline.0 > SENDING_TIME {
            return Err(format!("`deadline` must be from 1s to {}", Period(SENDING_TIME)));
        }
        Ok(Self {
            to: fields.to,
            folder: fields.folder.unwrap_or_default(),
            marker,
            keep: fields.keep.map_or(2, Number::get),
            rate: fields.rate,
            storage_class,
            deadline,
            restore: fields.restore == Some(true),
        })
    }
}

impl<'de> Deserialize<'de> for Checkpoints {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(OrLocation("to", Self::check, PhantomData))
    }
}

/// How far one host has come with a copy from S3. All of it goes through host memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Fetching {
    /// The totals grow until this is true.
    pub is_listed: bool,
    pub is_done: bool,
    /// Those that are in place.
    pub objects: u64,
    pub total_objects: u64,
    pub bytes: u64,
    pub total_bytes: u64,
    /// The part of `bytes` that was on the drives already.
    pub reused_bytes: u64,
    /// Objects for which the store has no checksum to compare. Their sizes were compared.
    pub unchecked: u64,
    /// Objects that were left out, because their keys cannot be paths in the mount.
    pub skipped: u64,
    pub first_skipped: Option<String>,
    /// For a restore, the checkpoint. Null once it is done means that there was none.
    pub checkpoint: Option<String>,
    /// What it is retrying, or has failed of.
    pub trouble: Option<String>,
    /// No bytes have really moved.
    pub simulated: bool,
}

/// How one host's checkpoints stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Sending {
    /// The finished ones on its drives.
    pub on_drives: u32,
    /// Those of them that have no verified copy yet.
    pub unsent: u32,
    /// The one that is on its way, and how far it has come.
    pub current: Option<String>,
    pub bytes: u64,
    pub total_bytes: u64,
    /// The newest on its drives that has a verified copy, or else the last that was sent.
    pub newest_sent: Option<String>,
    /// What it is retrying.
    pub trouble: Option<String>,
    /// No bytes have really moved.
    pub simulated: bool,
}

/// A mount's copies. Each is null unless it was asked for and its host has spoken of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Transfers {
    pub stage_in: Option<Fetching>,
    pub restore: Option<Fetching>,
    pub checkpoints: Option<Sending>,
}

impl Transfers {
    pub fn trouble(&self) -> Option<&str> {
        let fetches = [&self.stage_in, &self.restore].into_iter().flatten().map(|it| &it.trouble);
        fetches.chain(self.checkpoints.iter().map(|it| &it.trouble)).find_map(Option::as_deref)
    }
}
