//! Checkpoints, and how a store holds them. Each line below is written only after those above it:
//!
//! ```text
//! data/NAME/RUN/HOST/FILE     each host's files, as they are
//! parts/NAME/RUN/HOST.json    that host's list of them, with checksums
//! manifests/TIME-NAME.json    by whichever host finds every part there
//! ```
//!
//! Only a manifest makes a checkpoint exist, so one that is half written or half sent is never
//! restored.

mod journal;
mod restore;
mod send;
mod shelf;
mod upload;

use jiff::Timestamp;
use laneyard_api::Prefix;
use serde::{Deserialize, Serialize};

pub(crate) use self::restore::restore;
pub(crate) use self::send::send;
pub use self::shelf::unsent;
use crate::store::Store;

const MANIFESTS: &str = "manifests/";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    name: String,
    run: String,
    hosts: u32,
    /// When the last host wrote its marker.
    finished: Timestamp,
}

/// One host's share.
#[derive(Debug, Serialize, Deserialize)]
struct Part {
    finished: Timestamp,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    path: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content {
    Folder,
    Link {
        target: String,
    },
    /// `checksum` has an ETag's form, but is worked out from the file itself.
    File {
        size: u64,
        mode: u32,
        checksum: String,
        part_bytes: u64,
    },
}

/// Where one checkpoint's objects are.
struct Keys<'a> {
    store: &'a Store,
    prefix: &'a Prefix,
    name: &'a str,
    run: &'a str,
}

impl Keys<'_> {
    fn data(&self, host: u32, path: &str) -> String {
        self.store.key(self.prefix, &format!("data/{}/{}/{host}/{path}", self.name, self.run))
    }

    fn part(&self, host: u32) -> String {
        self.store.key(self.prefix, &format!("parts/{}/{}/{host}.json", self.name, self.run))
    }

    /// They sort by time.
    fn manifest(&self, finished: Timestamp) -> String {
        let time = finished.strftime("%Y%m%dT%H%M%S%.9fZ");
        self.store.key(self.prefix, &format!("{MANIFESTS}{time}-{}.json", self.name))
    }
}
