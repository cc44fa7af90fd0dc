//! The pieces that a large object is read in, and what they can be checked against.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Response;

use super::{Fetcher, Object, REQUESTS};
use crate::checksum::{self, cut};
use crate::{Error, Result, store};

const PIECE_BYTES: u64 = 32 << 20;
/// Bounds the list of pieces, whatever size the store claims.
const PIECES: u64 = 10_000;
/// The least that S3 allows, but for the last.
const SMALLEST_PART_MIB: u64 = 5;

pub(super) struct Plan {
    pub(super) pieces: Vec<Range<u64>>,
    pub(super) parts: Parts,
    /// The MD5 of it all.
    pub(super) whole: Option<String>,
}

/// Whether the pieces are the parts that it was sent in. If so, each can be summed as it arrives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parts {
    Known,
    /// A match with the ETag proves the guess, and a mismatch proves nothing.
    Guessed,
    Unknown,
}

/// How to find a part's size. More stores answer the second, but it costs a connection.
#[derive(Clone, Copy)]
pub(super) enum Ask {
    Head,
    Get,
}

fn even_pieces(size: u64) -> Vec<Range<u64>> {
    cut(0..size, PIECE_BYTES.max(size.div_ceil(PIECES))).collect()
}

/// Clients send equal parts of whole MiB, and mostly of a power of two or of the least allowed.
fn likely_part_bytes(size: u64, count: u16) -> Option<u64> {
    let least = size.div_ceil(count.into()).div_ceil(1 << 20).max(SMALLEST_PART_MIB);
    let steps = [least.next_power_of_two(), least].map(|mib| mib.saturating_mul(1 << 20));
    steps.into_iter().find(|step| size.div_ceil(*step) == u64::from(count))
}

/// rclone records the MD5 of what it sends in parts.
fn recorded_sum(head: &Response) -> Option<String> {
    let sum = BASE64_STANDARD.decode(store::header(head, "x-amz-meta-md5chksum")?).ok()?;
    Some(hex::encode(sum)).filter(|it| checksum::is_plain(it))
}

impl Fetcher<'_> {
    pub(super) async fn plan(&self, object: &Object) -> Result<Plan> {
        let Object { key, size, etag, part_bytes, .. } = object;
        let Some(count) = checksum::parts_in(etag) else {
            let whole = Some(etag.clone()).filter(|it| checksum::is_plain(it));
            return Ok(Plan { pieces: even_pieces(*size), parts: Parts::Unknown, whole });
        };
        let known = match part_bytes.map(|step| step.max(1)) {
            Some(step) if size.div_ceil(step) == u64::from(count) => {
                Some(cut(0..*size, step).collect())
            }
            _ => self.parts(object, count, Ask::Head).await?,
        };
        if let Some(pieces) = known {
            return Ok(Plan { pieces, parts: Parts::Known, whole: None });
        }
        let whole = recorded_sum(&self.store.head(key, None).await?);
        Ok(match likely_part_bytes(*size, count) {
            Some(step) => {
                Plan { pieces: cut(0..*size, step).collect(), parts: Parts::Guessed, whole }
            }
            None => Plan { pieces: even_pieces(*size), parts: Parts::Unknown, whole },
        })
    }

    /// Those that it was sent in, if the store tells.
    pub(super) async fn parts(
        &self,
        Object { key, size, .. }: &Object,
        count: u16,
        ask: Ask,
    ) -> Result<Option<Vec<Range<u64>>>> {
        let length = |number| async move {
            let _turn = self.requests.acquire().await;
            let reply = match ask {
                Ask::Head => self.store.head(key, Some(number)).await,
                Ask::Get => self.store.open_part(key, number).await,
            };
            match reply {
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_sizes_of_parts_are_guessed() {
        for (size, part) in [(512 << 20, 5 << 20), (10_000_000, 8 << 20), (7 << 30, 100 << 20)] {
            let count = u64::div_ceil(size, part).try_into().unwrap();
            assert_eq!(likely_part_bytes(size, count), Some(part), "{size}");
        }
        assert_eq!(likely_part_bytes(1000, 3), None);
        assert_eq!(likely_part_bytes(0, 1), None);
    }
}
