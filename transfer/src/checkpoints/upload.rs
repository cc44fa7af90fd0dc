//! One file's way into the store, at no more than the rate that was asked for.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use laneyard_api::Checkpoints;
use reqwest::{Body, RequestBuilder};
use rusty_s3::actions::{CompleteMultipartUploadResponse, CreateMultipartUpload};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::journal::{Journal, Step};
use crate::board::Board;
use crate::checksum::{self, Sum, cut};
use crate::store::{self, SILENCE, Store};
use crate::{About, Error, Result, blocking};

/// Few, since a job is running.
pub(super) const REQUESTS: usize = 8;
const PART_BYTES: u64 = 16 << 20;
/// S3's limit.
const PARTS: u64 = 10_000;
const CHUNK_BYTES: u64 = 256 << 10;

pub(super) fn part_bytes(size: u64) -> u64 {
    PART_BYTES.max(size.div_ceil(PARTS))
}

/// Gives each chunk the next free stretch of time. Time that went unused is not saved up.
struct Throttle {
    bytes_per_second: u64,
    free_from: Mutex<Instant>,
}

impl Throttle {
    async fn admit(&self, bytes: u64) {
        let takes = Duration::from_nanos(bytes * 1_000_000_000 / self.bytes_per_second);
        let until = {
            let mut free_from = self.free_from.lock().unwrap_or_else(PoisonError::into_inner);
            *free_from = (*free_from).max(Instant::now()) + takes;
            *free_from
        };
        tokio::time::sleep_until(until).await;
    }
}

pub(super) struct Uploader<'a> {
    store: &'a Store,
    board: &'a Board,
    class: Vec<(&'static str, String)>,
    throttle: Option<Arc<Throttle>>,
    requests: Semaphore,
}

impl<'a> Uploader<'a> {
    pub(super) fn new(store: &'a Store, board: &'a Board, request: &Checkpoints) -> Self {
        let throttle = |rate: laneyard_api::Throughput| Throttle {
            bytes_per_second: rate.0.max(1),
            free_from: Instant::now().into(),
        };
        Self {
            store,
            board,
            class: Vec::from_iter(
                request.storage_class.clone().map(|it| ("x-amz-storage-class", it)),
            ),
            throttle: request.rate.map(throttle).map(Arc::new),
            requests: Semaphore::new(REQUESTS),
        }
    }

    /// Returns the upload's id.
    pub(super) async fn begin(&self, key: &str) -> Result<String> {
        let Store { bucket, credentials, name, .. } = self.store;
        let action = || bucket.create_multipart_upload(credentials.as_ref(), key);
        let request = || self.store.sign(action(), &self.class).header("content-length", 0);
        let reply = self.store.call(request, &format!("take {key:?}")).await?;
        let reply = CreateMultipartUpload::parse_response(&reply);
        let reply = reply
            .map_err(|_| Error::Unable(format!("{name} does not begin uploads as S3 does")))?;
        Ok(reply.upload_id().to_owned())
    }

    /// It may lack the permission, which costs only room in the store.
    pub(super) async fn abort(&self, key: &str, id: &str) {
        let action =
            self.store.bucket.abort_multipart_upload(self.store.credentials.as_ref(), key, id);
        let _ = self.store.ask(self.store.sign(action, &[]), "drop an upload").await;
    }

    /// Returns its checksum, once the store shows that it has just that.
    pub(super) async fn upload(&self, journal: &Journal, key: &str, file: File) -> Result<String> {
        let found = file.metadata().about(key)?;
        let (size, file) = (found.len(), Arc::new(file));
        let id = format!("{size} {:?} {key}", found.modified().about(key)?);
        let checksum = match journal.of(&id).checksum {
            Some(checksum) => {
                self.board.sending(|it| it.bytes += size);
                Ok(checksum)
            }
            None if size <= PART_BYTES => {
                let action = || self.store.bucket.put_object(self.store.credentials.as_ref(), key);
                let request = || self.store.sign(action(), &self.class);
                self.put(request, key, &file, 0..size).await.map(|(sum, _)| hex::encode(sum))
            }
            None => self.put_parts(journal, &id, key, &file, size).await,
        };
        let verified = async {
            let (checksum, head) = (checksum?, self.store.head(key, None).await?);
            // A store may number its parts' ETag in its own way. It has checked each part's MD5.
            let etag = store::etag(&head);
            let is_comparable = !store::is_opaque(&head)
                && checksum::parts_in(etag) == checksum::parts_in(&checksum);
            match store::size(&head) == Some(size)
                && (!is_comparable || etag.eq_ignore_ascii_case(&checksum))
            {
                true => Ok(checksum),
                false => Err(Error::Corrupt(key.to_owned())),
            }
        };
        let verified = verified.await;
        match &verified {
            Ok(checksum) => journal.note(&id, Step::Sent { checksum: checksum.clone() }),
            Err(Error::Corrupt(_) | Error::Refused { status: 400 | 404, .. }) => {
                if let Some((key, open)) = journal.of(&id).open {
                    self.abort(&key, &open).await;
                }
                journal.note(&id, Step::Lost);
            }
            Err(_) => {}
        }
        verified
    }

    async fn put_parts(
        &self,
        journal: &Journal,
        id: &str,
        key: &str,
        file: &Arc<File>,
        size: u64,
    ) -> Result<String> {
        let (Store { bucket, credentials, name, .. }, before) = (self.store, journal.of(id));
        let upload = &match before.open {
            Some((_, upload)) => upload,
            None => {
                let upload = self.begin(key).await?;
                journal.note(id, Step::Begun { key: key.to_owned(), id: upload.clone() });
                upload
            }
        };
        let done = &before.parts;
        let parts = stream::iter((1..).zip(cut(0..size, part_bytes(size)))).map(
            |(number, part)| async move {
                if done.contains_key(&number) {
                    self.board.sending(|it| it.bytes += part.end - part.start);
                    return Ok(());
                }
                let action = || bucket.upload_part(credentials.as_ref(), key, number, upload);
                let (sum, etag) =
                    self.put(|| self.store.sign(action(), &[]), key, file, part).await?;
                journal.note(id, Step::Part { number, sum, etag });
                Ok::<_, Error>(())
            },
        );
        parts.buffer_unordered(REQUESTS).try_collect::<()>().await?;
        let (sums, etags): (Vec<_>, Vec<_>) = journal.of(id).parts.into_values().unzip();
        let request = || {
            let etags = etags.iter().map(String::as_str);
            let action = || {
                bucket.complete_multipart_upload(credentials.as_ref(), key, upload, etags.clone())
            };
            self.store.sign(action(), &[]).body(action().body())
        };
        // S3 may answer 200, and then fail in the body.
        let reply = self.store.call(request, &format!("complete {key:?}")).await?;
        CompleteMultipartUploadResponse::parse(&reply)
            .map_err(|_| Error::Passing(format!("{name} could not complete {key:?}")))?;
        Ok(checksum::of_parts(&sums))
    }

    /// The store checks what it gets against the MD5. Returns that, and the ETag as it was given.
    async fn put(
        &self,
        request: impl Fn() -> RequestBuilder,
        key: &str,
        file: &Arc<File>,
        range: Range<u64>,
    ) -> Result<(Sum, String)> {
        let (_turn, bytes) = (self.requests.acquire().await, range.end - range.start);
        let (summed, span) = (Arc::clone(file), range.clone());
        let sum = blocking(move || checksum::of_range(&summed, span)).await.about(key)?;
        let ((name, md5), mut retry, what) =
            (store::content_md5(sum), self.store.retry(), format!("take {key:?}"));
        let reply = loop {
            let moved = Arc::new(Notify::new());
            let request = request().header(name, &md5).header("content-length", bytes);
            let request = request.body(self.body(file, range.clone(), &moved));
            let attempt = tokio::select! {
                reply = self.store.tell(request, &what) => reply,
                () = async { while tokio::time::timeout(SILENCE, moved.notified()).await.is_ok() {} } => Err(self.store.silent()),
            };
            if let Some(result) = retry.settle(attempt).await {
                break result?;
            }
        };
        self.board.sending(|it| it.bytes += bytes);
        Ok((sum, store::header(&reply, "etag").unwrap_or_default().to_owned()))
    }

    fn body(&self, file: &Arc<File>, range: Range<u64>, moved: &Arc<Notify>) -> Body {
        let (file, moved, throttle) = (Arc::clone(file), Arc::clone(moved), self.throttle.clone());
        // At a low rate, large chunks would leave connections idle until the store closed them.
        let step = throttle
            .as_ref()
            .map_or(CHUNK_BYTES, |it| (it.bytes_per_second / 8).clamp(1, CHUNK_BYTES));
        Body::wrap_stream(stream::iter(cut(range, step)).then(move |chunk| {
            let (file, moved, throttle) = (Arc::clone(&file), Arc::clone(&moved), throttle.clone());
            async move {
                if let Some(throttle) = throttle {
                    throttle.admit(chunk.end - chunk.start).await;
                }
                moved.notify_one();
                blocking(move || {
                    let mut bytes = vec![0; checksum::length(&chunk)];
                    file.read_exact_at(&mut bytes, chunk.start)?;
                    io::Result::Ok(bytes)
                })
                .await
            }
        }))
    }
}
