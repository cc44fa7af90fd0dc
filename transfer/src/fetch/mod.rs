//! Brings a list of objects onto the mount, leaving those that are there already.
//!
//! A file is known to be an object's copy by its size and its time of modification, which is set
//! last and has a hash of the ETag in its nanoseconds. So there is no index to keep or to lose.

mod doubt;
mod object;
mod plan;
mod sums;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cap_std::fs::MetadataExt;
use futures_util::{StreamExt, TryStreamExt, stream};
use laneyard_api::Capacity;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::doubt::Doubt;
use self::sums::Sums;
use crate::board::Board;
use crate::store::Store;
use crate::tree::{Tree, parent, record};
use crate::{About, Error, Result, blocking, checksum};

/// Enough to hide a distant store's latency. Each holds about 1 MiB.
const REQUESTS: usize = 64;
const SYNC_EVERY: Duration = Duration::from_secs(30);
/// Where large objects are put together.
const PARTIAL: &str = "partial";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Object {
    pub(crate) key: String,
    /// In the mount.
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) etag: String,
    /// In seconds.
    pub(crate) modified: u32,
    pub(crate) mode: u32,
    /// Given if `etag` is our own checksum from a manifest, rather than the store's word.
    pub(crate) part_bytes: Option<u64>,
}

impl Object {
    fn stamp(&self) -> SystemTime {
        let nanos = Duration::from_nanos(checksum::number(&self.etag) % 1_000_000_000);
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.modified.into()) + nanos
    }

    fn partial(&self) -> String {
        hex::encode(checksum::of(format!("{} {} {}", self.etag, self.size, self.key)))
    }
}

enum Found {
    Copy,
    /// A folder has its name, or a file has its folder's.
    Obstacle,
    /// With the bytes that replacing it will free.
    Other(u64),
}

pub(crate) struct Fetcher<'a> {
    pub(crate) store: &'a Store,
    pub(crate) tree: &'a Arc<Tree>,
    pub(crate) board: &'a Board,
    doubt: Doubt,
    requests: Semaphore,
    sums: Sums,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn new(
        store: &'a Store,
        tree: &'a Arc<Tree>,
        board: &'a Board,
        instance: u64,
    ) -> Result<Self> {
        let doubt = Doubt::recall(tree, instance)?;
        Ok(Self {
            store,
            tree,
            board,
            doubt,
            requests: Semaphore::new(REQUESTS),
            sums: Sums::new(),
        })
    }

    fn find(&self, object: &Object) -> Found {
        let file = match self.tree.top.symlink_metadata(&object.path) {
            Ok(file) if file.is_dir() => return Found::Obstacle,
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => return Found::Other(0),
            Err(_) => return Found::Obstacle,
        };
        let is_copy = file.is_file()
            && file.len() == object.size
            && file.modified().is_ok_and(|time| time.into_std() == object.stamp())
            && !self.doubt.covers(file.ctime());
        if is_copy { Found::Copy } else { Found::Other(file.blocks() * 512) }
    }

    pub(crate) fn skip(&self, key: &str) {
        self.board.fetching(|it| {
            it.skipped += 1;
            it.first_skipped.get_or_insert_with(|| key.to_owned());
        });
    }

    /// To be called before anything is made. It drops the partial copies that are no use.
    pub(crate) fn check_room(&self, objects: impl Iterator<Item = Result<Object>>) -> Result<()> {
        let (folder, block) = (record(PARTIAL), self.tree.room().about(".")?.1);
        let mut partials = BTreeSet::from_iter(self.tree.names(&folder).about(&folder)?);
        let (mut needed, mut freed) = (0_u64, 0);
        for object in objects {
            let object = object?;
            let Found::Other(old) = self.find(&object) else { continue };
            needed = needed.saturating_add(object.size.div_ceil(block).saturating_mul(block));
            freed += old;
            if !partials.is_empty() && partials.remove(&object.partial()) {
                partials.remove(&format!("{}.done", object.partial()));
                let begun = self.tree.top.metadata(format!("{folder}/{}", object.partial()));
                freed += begun.map_or(0, |it| it.blocks() * 512);
            }
        }
        for useless in partials {
            self.tree.top.remove_file(format!("{folder}/{useless}")).about(&folder)?;
        }
        match (needed.saturating_sub(freed), self.tree.room().about(".")?.0) {
            (needed, free) if needed > free => Err(Error::Unable(format!(
                "it needs {} more, and the mount has {} free; nothing was fetched",
                Capacity(needed),
                Capacity(free)
            ))),
            _ => Ok(()),
        }
    }

    /// Their folders must have been made. Once this returns, they will outlast a power cut.
    pub(crate) async fn fetch_all(
        &self,
        objects: impl Iterator<Item = Result<Object>>,
    ) -> Result<()> {
        self.tree.top.create_dir_all(record(PARTIAL)).about(&record(PARTIAL))?;
        self.doubt.mark(self.tree, Some(doubt::now()))?;
        let wanted = objects.filter(|object| !object.as_ref().is_ok_and(|it| self.is_settled(it)));
        let fetching = stream::iter(wanted).map(|object| async {
            self.fetch(&object?).await?;
            self.board.fetching(|it| it.objects += 1);
            Ok(())
        });
        let syncing = async {
            loop {
                tokio::time::sleep(SYNC_EVERY).await;
                let before = doubt::now();
                self.sync().await?;
                self.doubt.mark(self.tree, Some(before))?;
            }
        };
        let result = tokio::select! {
            result = fetching.buffer_unordered(REQUESTS).try_collect::<()>() => result,
            result = syncing => result,
        };
        result?;
        self.sync().await?;
        self.doubt.mark(self.tree, None)
    }

    async fn sync(&self) -> Result<()> {
        let tree = Arc::clone(self.tree);
        blocking(move || tree.sync()).await.about(".")
    }

    /// Counts one that there is nothing to do for.
    fn is_settled(&self, object: &Object) -> bool {
        match self.find(object) {
            Found::Other(_)
                if parent(&object.path).is_empty()
                    || self.tree.top.is_dir(parent(&object.path)) =>
            {
                return false;
            }
            Found::Copy => self.board.fetching(|it| {
                it.objects += 1;
                it.bytes += object.size;
                it.reused_bytes += object.size;
            }),
            Found::Obstacle | Found::Other(_) => {
                self.skip(&object.key);
                self.board.fetching(|it| {
                    it.total_objects -= 1;
                    it.total_bytes -= object.size;
                });
            }
        }
        true
    }
}
