//! One object: read in ranges side by side, checked, and only then given its name.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Response, StatusCode};
use rustix::fs::{Advice, fadvise};

use super::plan::{Ask, Parts, Plan};
use super::{Fetcher, Object, PARTIAL, REQUESTS};
use crate::checksum::{self, Sum};
use crate::tree::{Tree, record, unless_gone};
use crate::{About, Error, Result, blocking, store};

/// As much as is gathered before it is written. An object of up to this size has no partial copy.
const BATCH_BYTES: usize = 512 << 10;

/// A large object on its way.
struct Partial {
    file: Arc<File>,
    /// The kernel lets one thread write to a file at a time, and has the others spin. Here they sleep.
    pen: Arc<Mutex<()>>,
    /// A byte for each piece, set once that has been written. None for a single piece.
    done: Option<File>,
    sums_pieces: bool,
}

fn seal(tree: &Tree, file: &File, object: &Object) -> io::Result<()> {
    tree.hand_over(file, object.mode)?;
    file.set_modified(object.stamp())
}

/// Sets the drive to work on these bytes now, rather than on everything at the last sync.
fn start_flush(file: &File, bytes: Range<u64>) {
    let _ = fadvise(file, bytes.start, NonZero::new(bytes.end - bytes.start), Advice::DontNeed);
}

impl Fetcher<'_> {
    /// One that does not match its checksum gets a second chance.
    pub(super) async fn fetch(&self, object: &Object) -> Result<()> {
        let is_small =
            object.size <= BATCH_BYTES as u64 && checksum::parts_in(&object.etag).is_none();
        let attempt = || async {
            if is_small { self.fetch_small(object).await } else { self.fetch_large(object).await }
        };
        let is_checked = match attempt().await {
            Err(Error::Corrupt(_)) => attempt().await?,
            other => other?,
        };
        self.board.fetching(|it| it.unchecked += u64::from(!is_checked));
        Ok(())
    }

    /// The store refuses if the object has changed since it was listed.
    async fn open(&self, object: &Object, range: &Range<u64>) -> Result<Response> {
        let is_listed = object.part_bytes.is_none() && !object.etag.is_empty();
        let mut headers =
            Vec::from_iter(is_listed.then(|| ("if-match", format!("\"{}\"", object.etag))));
        let is_part = *range != (0..object.size);
        headers
            .extend(is_part.then(|| ("range", format!("bytes={}-{}", range.start, range.end - 1))));
        let what = format!("give {:?}", object.key);
        let reply = self.store.ask(self.store.get(&object.key, &headers), &what).await?;
        let is_right = is_part == (reply.status() == StatusCode::PARTIAL_CONTENT)
            && store::size(&reply).is_none_or(|size| size == range.end - range.start);
        if is_right { Ok(reply) } else { Err(Error::Corrupt(object.key.clone())) }
    }

    /// Each of these returns whether there was a checksum to compare.
    async fn fetch_small(&self, object: &Object) -> Result<bool> {
        let (mut retry, _turn) = (self.store.retry(), self.requests.acquire().await);
        let (is_opaque, body) = loop {
            let attempt = async {
                let reply = self.open(object, &(0..object.size)).await?;
                Ok((store::is_opaque(&reply), self.store.body(reply, BATCH_BYTES).await?))
            };
            if let Some(result) = retry.settle(attempt.await).await {
                break result?;
            }
        };
        let is_checked =
            object.part_bytes.is_some() || !is_opaque && checksum::is_plain(&object.etag);
        let (tree, it) = (Arc::clone(self.tree), object.clone());
        blocking(move || {
            if body.len() as u64 != it.size
                || is_checked && !hex::encode(checksum::of(&body)).eq_ignore_ascii_case(&it.etag)
            {
                return Err(Error::Corrupt(it.key));
            }
            let mut file = tree.create(&it.path).about(&it.path)?;
            file.write_all(&body).and_then(|()| seal(&tree, &file, &it)).about(&it.path)
        })
        .await?;
        self.board.fetching(|it| it.bytes += object.size);
        Ok(is_checked)
    }

    async fn fetch_large(&self, object: &Object) -> Result<bool> {
        let (Plan { pieces, parts, whole }, tree) = (self.plan(object).await?, self.tree);
        let path = record(&format!("{PARTIAL}/{}", object.partial()));
        let done = format!("{path}.done");
        // Its room was counted as free.
        unless_gone(tree.top.remove_file(&object.path)).about(&object.path)?;
        let file = tree.edit(&path).about(&path)?;
        if file.metadata().about(&path)?.len() == 0 {
            unless_gone(tree.top.remove_file(&done)).about(&done)?;
        }
        let partial = Partial {
            file: Arc::new(file),
            pen: Arc::default(),
            done: (pieces.len() > 1).then(|| tree.edit(&done)).transpose().about(&done)?,
            sums_pieces: parts != Parts::Unknown,
        };
        let fetches = stream::iter((0..).zip(pieces)).map(|(number, piece)| {
            let fetch = self.fetch_piece(object, &partial, number, piece);
            async move { Ok::<_, Error>((number, fetch.await?)) }
        });
        let mut sums: Vec<_> = fetches.buffer_unordered(REQUESTS).try_collect().await?;
        sums.sort_unstable();
        let sums = Vec::from_iter(sums.into_iter().filter_map(|(_, sum)| sum));
        let size = object.size;
        // Nothing, if there is nothing to go by.
        let is_right = match whole {
            _ if checksum::of_parts(&sums).eq_ignore_ascii_case(&object.etag) => Some(true),
            Some(wanted) => {
                let sum = self.sums.of(&partial.file, 0..size).await.about(&path)?;
                Some(hex::encode(sum).eq_ignore_ascii_case(&wanted))
            }
            None if parts == Parts::Known => Some(false),
            None => self.check_true_parts(object, &partial.file).await?,
        };
        unless_gone(tree.top.remove_file(&done)).about(&done)?;
        if is_right == Some(false)
            && (object.part_bytes.is_some()
                || !store::is_opaque(&self.store.head(&object.key, None).await?))
        {
            tree.top.remove_file(&path).about(&path)?;
            self.board.fetching(|it| it.bytes -= size);
            return Err(Error::Corrupt(object.key.clone()));
        }
        (seal(tree, &partial.file, object)
            .and_then(|()| tree.top.rename(&path, &tree.top, &object.path)))
        .about(&object.path)?;
        Ok(is_right == Some(true))
    }

    /// For one whose parts could not be guessed, or were and did not match.
    async fn check_true_parts(&self, object: &Object, file: &Arc<File>) -> Result<Option<bool>> {
        let Some(count) = checksum::parts_in(&object.etag) else { return Ok(None) };
        let Some(parts) = self.parts(object, count, Ask::Get).await? else { return Ok(None) };
        let sums = stream::iter(parts).map(|part| self.sums.of(file, part)).buffered(REQUESTS);
        let sums: Vec<_> = sums.try_collect().await.about(&object.path)?;
        Ok(Some(checksum::of_parts(&sums).eq_ignore_ascii_case(&object.etag)))
    }

    /// Returns its sum, if the partial copy asks for sums.
    async fn fetch_piece(
        &self,
        object: &Object,
        partial: &Partial,
        number: u64,
        piece: Range<u64>,
    ) -> Result<Option<Sum>> {
        let (mut mark, turn) = ([0], self.requests.acquire().await);
        if partial.done.as_ref().is_some_and(|it| it.read_at(&mut mark, number).is_ok())
            && mark == [1]
        {
            self.board.fetching(|it| {
                it.bytes += piece.end - piece.start;
                it.reused_bytes += piece.end - piece.start;
            });
        } else {
            let (mut rest, mut retry) = (piece.clone(), self.store.retry());
            while !rest.is_empty() {
                retry.settle(self.receive(object, partial, &mut rest).await).await.transpose()?;
            }
            partial
                .done
                .iter()
                .try_for_each(|it| it.write_all_at(&[1], number))
                .about(&object.path)?;
        }
        drop(turn);
        let mut sum = None;
        if partial.sums_pieces {
            sum = Some(self.sums.of(&partial.file, piece.clone()).await.about(&object.path)?);
        }
        let file = Arc::clone(&partial.file);
        blocking(move || start_flush(&file, piece)).await;
        Ok(sum)
    }

    /// Takes from `rest` what it has written, so that the next attempt goes on from there.
    async fn receive(
        &self,
        object: &Object,
        Partial { file, pen, .. }: &Partial,
        rest: &mut Range<u64>,
    ) -> Result<()> {
        let mut reply = self.open(object, rest).await?;
        while !rest.is_empty() {
            let (mut batch, mut bytes, wanted) = (Vec::<Bytes>::new(), 0, rest.end - rest.start);
            while bytes < wanted.min(BATCH_BYTES as u64) {
                let cut_short =
                    || Error::Passing(format!("{} has cut a reply short", self.store.name));
                let chunk = self.store.chunk(&mut reply).await?.ok_or_else(cut_short)?;
                bytes += chunk.len() as u64;
                batch.push(chunk);
            }
            if bytes > wanted {
                return Err(Error::Unable(format!(
                    "{} has sent more than was asked for",
                    self.store.name
                )));
            }
            let (file, pen, mut at) = (Arc::clone(file), Arc::clone(pen), rest.start);
            let write = move || {
                let _pen = pen.lock();
                for chunk in batch {
                    file.write_all_at(&chunk, at)?;
                    at += chunk.len() as u64;
                }
                io::Result::Ok(())
            };
            blocking(write).await.about(&object.path)?;
            rest.start += bytes;
            self.board.fetching(|it| it.bytes += bytes);
        }
        Ok(())
    }
}
