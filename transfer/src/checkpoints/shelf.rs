//! The checkpoints on a mount, and the records of which have been sent.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::UNIX_EPOCH;

use cap_std::fs::{Metadata, MetadataExt};
use jiff::Timestamp;
use laneyard_api::RECORDS_FOLDER;
use laneyard_api::agent::{Rank, Tiering};
use laneyard_api::limits::CHECKPOINT_FILES;
use serde::{Deserialize, Serialize};

use crate::tree::{Tree, record, unless_gone};
use crate::{About, Error, Result, checksum};

/// The rank that the mount had when an errand last began.
const RANK: &str = "rank";
/// A checkpoint is moved here to be deleted, so that half of one never keeps its marker.
const DOOMED: &str = "doomed";

pub(super) struct Shelf<'a> {
    pub(super) tree: &'a Tree,
    pub(super) tiering: &'a Tiering,
}

#[derive(Clone, Debug)]
pub(super) struct Checkpoint {
    pub(super) name: String,
    /// When its marker was written. Writing it again makes a new checkpoint of the same name.
    pub(super) finished: Timestamp,
    /// That of the job that wrote it, even if the drives have since gone to another.
    pub(super) rank: Rank,
    /// Once it has a verified copy in this store, the fingerprint of what was copied.
    sent: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    finished: Timestamp,
    rank: Rank,
    /// The store, and the fingerprint.
    sent: Option<(String, String)>,
}

/// A file, folder or link, by its path in a checkpoint.
pub(super) type Listing = Vec<(String, Metadata)>;

/// Changes if anything is added, removed or written to.
pub(super) fn fingerprint(listing: &Listing) -> String {
    let line = |(path, it): &(String, Metadata)| match it.is_dir() {
        true => format!("{path}\0"),
        false => format!("{path}\0{} {} {}\0", it.len(), it.mtime(), it.mtime_nsec()),
    };
    hex::encode(checksum::of(listing.iter().map(line).collect::<String>()))
}

/// How many finished checkpoints on a mount have no verified copy. It changes nothing.
pub fn unsent(mount: &Path, tiering: &Tiering) -> Result<u32, String> {
    let count = || {
        let all = Shelf { tree: &Tree::open(mount, None)?, tiering }.finished()?;
        Ok(all.iter().filter(|it| !it.is_sent()).count().try_into().unwrap_or(u32::MAX))
    };
    count().map_err(|error: Error| format!("its checkpoints cannot be counted: {error}"))
}

impl Checkpoint {
    pub(super) fn is_sent(&self) -> bool {
        self.sent.is_some()
    }
}

impl Shelf<'_> {
    pub(super) fn path(&self, name: &str) -> String {
        self.tiering.request.folder.join(name)
    }

    fn record_name(&self, name: &str) -> String {
        format!("checkpoints/{}", hex::encode(checksum::of(self.path(name))))
    }

    fn store(&self) -> String {
        format!("{}/{}", self.tiering.source.spec.address, self.tiering.request.to.prefix)
    }

    /// Settles whose the checkpoints are that no errand has seen yet, before this job adds its own.
    pub(super) fn open(&self) -> Result<()> {
        let folder = self.tiering.request.folder.to_string();
        self.tree.make_folder(&folder).about(&folder)?;
        unless_gone(self.tree.top.remove_dir_all(record(DOOMED))).about(&record(DOOMED))?;
        if self.tree.recall::<Rank>(RANK).as_ref() != Some(&self.tiering.rank) {
            for earlier in self.finished()?.iter().filter(|it| !it.is_sent()) {
                self.keep(earlier, None)?;
            }
            self.tree.keep(RANK, &self.tiering.rank)?;
        }
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Checkpoint>> {
        let (top, path) = (&self.tree.top, self.path(name));
        let marker = || match top.symlink_metadata(&path)?.is_dir() {
            true => top.symlink_metadata(format!("{path}/{}", self.tiering.request.marker)),
            false => Err(ErrorKind::NotFound.into()),
        };
        let finished = match marker() {
            Err(error) if error.kind() == ErrorKind::NotFound && !name.contains('\u{fffd}') => {
                return Ok(None);
            }
            // With a name that is not UTF-8, it can be neither sent nor ruled out.
            other => other.and_then(|it| it.modified()).about(&path)?,
        };
        let since = finished.into_std().duration_since(UNIX_EPOCH).unwrap_or_default();
        let finished = Timestamp::UNIX_EPOCH.checked_add(since).unwrap_or_default();
        let record = self.tree.recall::<Record>(&self.record_name(name));
        let (rank, sent) = match record.filter(|it| it.finished == finished) {
            Some(Record { rank, sent, .. }) => (rank, sent),
            None => (self.tree.recall(RANK).unwrap_or_else(|| self.tiering.rank.clone()), None),
        };
        let sent =
            sent.filter(|(store, _)| *store == self.store()).map(|(_, fingerprint)| fingerprint);
        Ok(Some(Checkpoint { name: name.to_owned(), finished, rank, sent }))
    }

    /// The oldest first.
    pub(super) fn finished(&self) -> Result<Vec<Checkpoint>> {
        let folder = self.tiering.request.folder.to_string();
        let names = self.tree.names(&folder).about(&folder)?;
        let found = names.iter().filter(|name| *name != RECORDS_FOLDER).map(|name| self.find(name));
        let mut all = found.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
        all.sort_by_key(|it| it.finished);
        Ok(all)
    }

    /// Each folder comes before what is in it. Links are not followed.
    pub(super) fn list(&self, name: &str) -> Result<Listing> {
        let (top, mut listing, mut folders) =
            (self.path(name), Listing::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            let mut read = || {
                for name in self.tree.names(&format!("{top}/{folder}"))? {
                    let path = format!("{folder}{name}");
                    let found = self.tree.top.symlink_metadata(format!("{top}/{path}"))?;
                    folders.extend(found.is_dir().then(|| format!("{path}/")));
                    listing.push((path, found));
                }
                io::Result::Ok(())
            };
            read().about(&format!("{top}/{folder}"))?;
            if listing.len() > CHECKPOINT_FILES {
                return Err(Error::Unable(format!(
                    "it is over the limit of {CHECKPOINT_FILES} files"
                )));
            }
        }
        Ok(listing)
    }

    pub(super) fn keep(&self, checkpoint: &Checkpoint, sent: Option<String>) -> Result<()> {
        let Checkpoint { name, finished, rank, .. } = checkpoint.clone();
        let sent = sent.map(|fingerprint| (self.store(), fingerprint));
        self.tree.keep(&self.record_name(&name), &Record { finished, rank, sent })
    }

    /// Deletes all but the newest few, of those that are still just what was sent.
    pub(super) fn prune(&self) -> Result<()> {
        let (top, doomed) = (&self.tree.top, record(DOOMED));
        // One that was restored must still be there when the job looks for it.
        let keep = self.tiering.request.keep.max(self.tiering.request.restore.into());
        for old in self.finished()?.into_iter().rev().skip(keep as usize) {
            if old.is_sent() && old.sent == self.list(&old.name).ok().as_ref().map(fingerprint) {
                let path = self.path(&old.name);
                top.rename(&path, top, &doomed)
                    .and_then(|()| top.remove_dir_all(&doomed))
                    .about(&path)?;
                top.remove_file(record(&self.record_name(&old.name))).about(&path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::time::{Duration, SystemTime};

    use serde_json::json;

    use super::*;

    fn tiering(to: &str, index: u32, of: u32) -> Tiering {
        let spec = json!({"kind": "s3", "address": "http://127.0.0.1/b", "transport": "tcp", "options": {}, "read_only": false});
        serde_json::from_value(json!({
            "source": {"id": "00000000-0000-0000-0000-000000000001", "name": "lake", "spec": spec},
            "request": {"to": to, "keep": 1},
            "rank": {"index": index, "of": of, "run": format!("of-{of}")},
        }))
        .unwrap()
    }

    fn finish(mount: &Path, name: &str, second: u64) {
        fs::create_dir_all(mount.join(name)).unwrap();
        let marker = File::create(mount.join(name).join("DONE")).unwrap();
        marker.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }

    #[test]
    fn only_what_has_a_copy_just_as_it_is_gets_deleted() {
        let mount = tempfile::tempdir().unwrap();
        let (path, tiering) = (mount.path(), tiering("lake/a", 0, 1));
        let shelf = Shelf { tree: &Tree::open(path, None).unwrap(), tiering: &tiering };
        for (second, name) in (1..).zip(["sent", "unsent", "amended", "rewritten", "newest"]) {
            finish(path, name, second);
            let sent = (name != "unsent").then(|| fingerprint(&shelf.list(name).unwrap()));
            shelf.keep(&shelf.find(name).unwrap().unwrap(), sent).unwrap();
        }
        fs::create_dir(path.join("unfinished")).unwrap();
        std::os::unix::fs::symlink("unsent", path.join("latest")).unwrap();
        fs::write(path.join("amended/scores"), "new").unwrap();
        finish(path, "rewritten", 0);

        shelf.prune().unwrap();
        let left =
            [".laneyard", "amended", "latest", "newest", "rewritten", "unfinished", "unsent"];
        assert_eq!(shelf.tree.names("").unwrap(), left);
        assert_eq!(unsent(path, &tiering), Ok(2));
        assert_eq!(unsent(path, &self::tiering("lake/elsewhere", 0, 1)), Ok(4));
    }

    #[test]
    fn one_hosts_part_never_passes_for_a_whole_checkpoint() {
        let mount = tempfile::tempdir().unwrap();
        let tree = &Tree::open(mount.path(), None).unwrap();
        let (before, after) = (tiering("lake/a", 2, 4), tiering("lake/a", 0, 1));
        Shelf { tree, tiering: &before }.open().unwrap();
        finish(mount.path(), "old", 1);
        let shelf = Shelf { tree, tiering: &after };
        shelf.open().unwrap();
        finish(mount.path(), "new", 2);
        let ranks = Vec::from_iter(shelf.finished().unwrap().into_iter().map(|it| it.rank));
        assert_eq!(ranks, [before.rank, after.rank.clone()]);
    }
}
