//! One object: read in ranges side by side, checked, and only then given its name.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use md5::{Digest, Md5};
use reqwest::{Response, StatusCode};
use rustix::fs::{Advice, fadvise};

use super::{Fetcher, Object, PARTIAL, REQUESTS};
use crate::checksum::{self, Sum, cut};
use crate::tree::{Tree, record, unless_gone};
use crate::{About, Error, Result, blocking, store};

/// As much as is gathered before it is written. An object of up to this size has no partial copy.
const BATCH_BYTES: usize = 512 << 10;
const FLUSH_BYTES: u64 = 8 << 20;
const PIECE_BYTES: u64 = 32 << 20;
/// Bounds the list of pieces, whatever size the store claims.
const PIECES: u64 = 10_000;

#[derive(Debug, PartialEq)]
enum Check {
    /// The MD5 of it all.
    Whole(String),
    /// The pieces are the parts that it was sent in, so each can be summed as it arrives.
    Parts,
    None,
}

/// A large object on its way.
struct Partial {
    file: File,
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

fn even_pieces(size: u64) -> Vec<Range<u64>> {
    cut(0..size, PIECE_BYTES.max(size.div_ceil(PIECES))).collect()
}

/// rclone records the MD5 of what it sends in parts.
fn recorded_sum(head: &Response) -> Option<String> {
    let sum = BASE64_STANDARD.decode(store::header(head, "x-amz-meta-md5chksum")?).ok()?;
    Some(hex::encode(sum)).filter(|it| checksum::is_plain(it))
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

    async fn plan(&self, object: &Object) -> Result<(Vec<Range<u64>>, Check)> {
        let Object { key, size, etag, part_bytes, .. } = object;
        let Some(count) = checksum::parts_in(etag) else {
            let check =
                if checksum::is_plain(etag) { Check::Whole(etag.clone()) } else { Check::None };
            return Ok((even_pieces(*size), check));
        };
        if let Some(step) =
            part_bytes.filter(|step| size.div_ceil((*step).max(1)) == u64::from(count))
        {
            return Ok((cut(0..*size, step.max(1)).collect(), Check::Parts));
        }
        if let Some(parts) = self.parts(object, count).await? {
            return Ok((parts, Check::Parts));
        }
        let recorded = recorded_sum(&self.store.head(key, None).await?);
        Ok((even_pieces(*size), recorded.map_or(Check::None, Check::Whole)))
    }

    /// Those that it was sent in, if the store tells.
    async fn parts(
        &self,
        Object { key, size, .. }: &Object,
        count: u16,
    ) -> Result<Option<Vec<Range<u64>>>> {
        let length = |number| async move {
            let _turn = self.requests.acquire().await;
            match self.store.head(key, Some(number)).await {
                Err(Error::Refused { status: 400 | 416 | 501, .. }) => Ok(None),
                other => other.map(|head| store::size(&head).filter(|_| !store::is_opaque(&head))),
            }
        };
        let (Some(first), Some(last)) = tokio::try_join!(length(1), length(count))? else {
            return Ok(None);
        };
        if first > 0
            && last <= first
            && first.saturating_mul((count - 1).into()).saturating_add(last) == *size
            && last > 0
        {
            return Ok(Some(cut(0..*size, first).collect()));
        }
        // A store that ignores the question gives the whole object's size.
        if first == *size {
            return Ok(None);
        }
        let lengths = stream::iter(1..=count).map(length).buffered(REQUESTS);
        let (lengths, mut end): (Vec<_>, u64) = (lengths.try_collect().await?, 0);
        let next = |length: Option<u64>| {
            let start = end;
            end = start.checked_add(length?)?;
            Some(start..end)
        };
        Ok(lengths.into_iter().map(next).collect::<Option<_>>().filter(|_| end == *size))
    }

    async fn fetch_large(&self, object: &Object) -> Result<bool> {
        let ((pieces, check), tree) = (self.plan(object).await?, self.tree);
        let path = record(&format!("{PARTIAL}/{}", object.partial()));
        let done = format!("{path}.done");
        // Its room was counted as free.
        unless_gone(tree.top.remove_file(&object.path)).about(&object.path)?;
        let file = tree.edit(&path).about(&path)?;
        if file.metadata().about(&path)?.len() == 0 {
            unless_gone(tree.top.remove_file(&done)).about(&done)?;
        }
        let partial = Arc::new(Partial {
            file,
            done: (pieces.len() > 1).then(|| tree.edit(&done)).transpose().about(&done)?,
            sums_pieces: check == Check::Parts || pieces.len() == 1 && check != Check::None,
        });
        let fetches = stream::iter((0..).zip(pieces)).map(|(number, piece)| {
            let fetch = self.fetch_piece(object, &partial, number, piece);
            async move { Ok::<_, Error>((number, fetch.await?)) }
        });
        let mut sums: Vec<_> = fetches.buffer_unordered(REQUESTS).try_collect().await?;
        sums.sort_unstable();
        let sums = Vec::from_iter(sums.into_iter().map(|(_, sum)| sum));
        let (size, whole) = (object.size, Arc::clone(&partial));
        let is_right = match (&check, &sums[..]) {
            (Check::None, _) => true,
            (Check::Parts, _) => checksum::of_parts(&sums).eq_ignore_ascii_case(&object.etag),
            (Check::Whole(wanted), [only]) => hex::encode(only).eq_ignore_ascii_case(wanted),
            (Check::Whole(wanted), _) => {
                let sum = blocking(move || checksum::of_range(&whole.file, 0..size)).await;
                hex::encode(sum.about(&path)?).eq_ignore_ascii_case(wanted)
            }
        };
        unless_gone(tree.top.remove_file(&done)).about(&done)?;
        if !is_right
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
        Ok(is_right && check != Check::None)
    }

    /// Its sum means something only if the partial copy asks for sums.
    async fn fetch_piece(
        &self,
        object: &Object,
        partial: &Arc<Partial>,
        number: u64,
        piece: Range<u64>,
    ) -> Result<Sum> {
        let (mut mark, _turn) = ([0], self.requests.acquire().await);
        if partial.done.as_ref().is_some_and(|it| it.read_at(&mut mark, number).is_ok())
            && mark == [1]
        {
            let (partial, bytes) = (Arc::clone(partial), piece.end - piece.start);
            self.board.fetching(|it| {
                it.bytes += bytes;
                it.reused_bytes += bytes;
            });
            let piece = if partial.sums_pieces { piece } else { 0..0 };
            return blocking(move || checksum::of_range(&partial.file, piece))
                .await
                .about(&object.path);
        }
        let (mut rest, mut hasher, mut retry) = (piece, Md5::new(), self.store.retry());
        while !rest.is_empty() {
            let attempt = self.receive(object, partial, &mut rest, &mut hasher).await;
            retry.settle(attempt).await.transpose()?;
        }
        partial.done.iter().try_for_each(|it| it.write_all_at(&[1], number)).about(&object.path)?;
        Ok(hasher.finalize().into())
    }

    /// Takes from `rest` what it has written, so that the next attempt goes on from there.
    async fn receive(
        &self,
        object: &Object,
        partial: &Arc<Partial>,
        rest: &mut Range<u64>,
        hasher: &mut Md5,
    ) -> Result<()> {
        let (mut reply, first) = (self.open(object, rest).await?, rest.start);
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
            let (partial, mut state) = (Arc::clone(partial), hasher.clone());
            let Range { start, end } = *rest;
            let write = move || {
                let mut at = start;
                for chunk in batch {
                    if partial.sums_pieces {
                        state.update(&chunk);
                    }
                    partial.file.write_all_at(&chunk, at)?;
                    at += chunk.len() as u64;
                }
                if at == end || start / FLUSH_BYTES != at / FLUSH_BYTES {
                    start_flush(&partial.file, first.max(start - start % FLUSH_BYTES)..at);
                }
                io::Result::Ok(state)
            };
            *hasher = blocking(write).await.about(&object.path)?;
            rest.start += bytes;
            self.board.fetching(|it| it.bytes += bytes);
        }
        Ok(())
    }
}
