//! The sender, which moves each finished checkpoint to the store for as long as the mount lasts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::{Metadata, MetadataExt};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use laneyard_api::agent::Tiering;
use serde::Deserialize;

use super::journal::Journal;
use super::shelf::{Checkpoint, Shelf, fingerprint};
use super::upload::{REQUESTS, Uploader, part_bytes};
use super::{Content, Entry, Keys, Manifest, Part, VERSION};
use crate::board::Board;
use crate::store::Store;
use crate::tree::Tree;
use crate::{About, Error, Result};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// As much of a [`Part`] as another host needs.
#[derive(Deserialize)]
struct Finished {
    finished: Timestamp,
}

struct Sender<'a> {
    store: &'a Store,
    board: &'a Board,
    shelf: Shelf<'a>,
    uploader: Uploader<'a>,
}

pub(crate) async fn send(
    store: &Store,
    tree: &Arc<Tree>,
    board: &Board,
    tiering: &Tiering,
) -> Result<()> {
    let uploader = Uploader::new(store, board, &tiering.request);
    let sender = Sender { store, board, shelf: Shelf { tree, tiering }, uploader };
    sender.shelf.open()?;
    tokio::select! {
        never = sender.keep_counting() => never,
        never = sender.keep_sending() => never,
    }
}

impl Sender<'_> {
    /// Apart from the sending, which may take hours.
    async fn keep_counting(&self) -> ! {
        loop {
            let began = Instant::now();
            let _ = self.count();
            tokio::time::sleep(LOOK_EVERY.max(began.elapsed() * 20)).await;
        }
    }

    fn count(&self) -> Result<Vec<Checkpoint>> {
        let (sent, unsent): (Vec<_>, Vec<_>) =
            self.shelf.finished()?.into_iter().partition(Checkpoint::is_sent);
        let count = |all: &[_]| u32::try_from(all.len()).unwrap_or(u32::MAX);
        self.board.sending(|it| {
            (it.on_drives, it.unsent) =
                (count(&sent).saturating_add(count(&unsent)), count(&unsent));
            it.newest_sent = sent.last().map(|it| it.name.clone()).or(it.newest_sent.take());
        });
        Ok(unsent)
    }

    async fn keep_sending(&self) -> ! {
        let mut pause = LOOK_EVERY;
        loop {
            let trouble = self.send_all().await.err().map(|error| error.to_string());
            self.board.trouble(trouble.as_deref());
            pause = trouble.map_or(LOOK_EVERY, |_| LONGEST_PAUSE.min(pause * 2));
            tokio::time::sleep(pause).await;
        }
    }

    /// One that cannot be sent holds up no other.
    async fn send_all(&self) -> Result<()> {
        let mut result = self.shelf.prune();
        for checkpoint in self.count()? {
            let sent = self.send_one(&checkpoint).await;
            self.board.sending(|it| (it.current, it.bytes, it.total_bytes) = (None, 0, 0));
            let sent = sent.map_err(|why| Error::Unable(format!("{}: {why}", checkpoint.name)));
            result = result.and(sent).and(self.count().map(drop)).and(self.shelf.prune());
        }
        result
    }

    async fn send_one(&self, checkpoint: &Checkpoint) -> Result<()> {
        let Checkpoint { name, finished, rank, .. } = checkpoint;
        // Hosts know each other's parts only by the name. One host alone may use a name again.
        let run = &match rank.of {
            1 => format!("{}-{}", rank.run, finished.as_nanosecond()),
            _ => rank.run.clone(),
        };
        let keys =
            Keys { store: self.store, prefix: &self.shelf.tiering.request.to.prefix, name, run };
        let listing = self.shelf.list(name)?;
        let bytes = listing.iter().filter(|(_, it)| it.is_file()).map(|(_, it)| it.len()).sum();
        self.board.sending(|it| (it.current, it.total_bytes) = (Some(name.clone()), bytes));
        let earlier = self.store.read::<Finished>(&keys.part(rank.index)).await?;
        if earlier.is_some_and(|it| it.finished != *finished) {
            let why =
                "its name has been used before; on several hosts each needs its own, so rename it";
            return Err(Error::Unable(why.to_owned()));
        }

        let journal = Journal::open(self.shelf.tree)?;
        let entries = stream::iter(&listing)
            .map(|(path, found)| self.send_entry(&journal, &keys, rank.index, path, found));
        let entries: Vec<_> = entries.buffered(REQUESTS).try_collect().await?;
        if fingerprint(&self.shelf.list(name)?) != fingerprint(&listing)
            || self.shelf.find(name)?.is_none_or(|it| it.finished != *finished)
        {
            return Err(Error::Unable("it changed while it was being sent".to_owned()));
        }
        let part = Part { finished: *finished, entries: entries.into_iter().flatten().collect() };
        self.store.write(&keys.part(rank.index), &part, false).await?;
        self.complete(&keys, rank.of).await?;
        // Said first, since a release ends this process as soon as the record is there.
        self.board.sending(|it| it.newest_sent = Some(name.clone()));
        self.board.print();
        self.shelf.keep(checkpoint, Some(fingerprint(&listing)))?;
        for (key, id) in journal.clear() {
            self.uploader.abort(&key, &id).await;
        }
        Ok(())
    }

    /// Pipes, sockets and devices hold nothing, and are left out.
    async fn send_entry(
        &self,
        journal: &Journal,
        keys: &Keys<'_>,
        host: u32,
        path: &str,
        found: &Metadata,
    ) -> Result<Option<Entry>> {
        let (tree, place) = (self.shelf.tree, format!("{}/{path}", self.shelf.path(keys.name)));
        let content = if found.is_dir() {
            Content::Folder
        } else if found.is_symlink() {
            let target = tree.top.read_link_contents(&place).about(&place)?;
            Content::Link { target: target.to_string_lossy().into_owned() }
        } else if found.is_file() {
            let (size, file) = (found.len(), tree.read(&place).about(&place)?);
            let checksum = self.uploader.upload(journal, &keys.data(host, path), file).await?;
            Content::File {
                size,
                mode: found.mode() & 0o777,
                checksum,
                part_bytes: part_bytes(size),
            }
        } else {
            return Ok(None);
        };
        Ok(Some(Entry { path: path.to_owned(), content }))
    }

    /// Each host looks only after it has written its own part, so the last of them sees them all.
    async fn complete(&self, keys: &Keys<'_>, hosts: u32) -> Result<()> {
        let mut finished = Timestamp::MIN;
        for host in 0..hosts {
            let Some(part) = self.store.read::<Finished>(&keys.part(host)).await? else {
                return Ok(());
            };
            finished = finished.max(part.finished);
        }
        let (name, run) = (keys.name.to_owned(), keys.run.to_owned());
        let manifest = Manifest { version: VERSION, name, run, hosts, finished };
        self.store.write(&keys.manifest(finished), &manifest, false).await
    }
}
