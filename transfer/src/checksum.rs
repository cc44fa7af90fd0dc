//! S3's checksums: an MD5, or for an object that was sent in parts, the MD5 of theirs.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use md5::{Digest, Md5};

pub(crate) type Sum = [u8; 16];

const READ_BYTES: usize = 256 << 10;

pub(crate) fn of(bytes: impl AsRef<[u8]>) -> Sum {
    Md5::digest(bytes).into()
}

/// For choosing and naming things, evenly and always alike.
pub(crate) fn number(text: &str) -> u64 {
    of(text)[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub(crate) fn of_range(file: &File, range: Range<u64>) -> io::Result<Sum> {
    let (mut hasher, mut buffer) = (Md5::new(), vec![0; READ_BYTES]);
    for piece in cut(range, READ_BYTES as u64) {
        let buffer = &mut buffer[..length(&piece)];
        file.read_exact_at(buffer, piece.start)?;
        hasher.update(buffer);
    }
    Ok(hasher.finalize().into())
}

/// As an ETag has it.
pub(crate) fn of_parts(parts: &[Sum]) -> String {
    format!("{}-{}", hex::encode(of(parts.as_flattened())), parts.len())
}

/// How many parts an ETag says that its object was sent in, if it was.
pub(crate) fn parts_in(etag: &str) -> Option<u16> {
    let (sum, count) = etag.split_once('-')?;
    count.parse().ok().filter(|count| *count > 0 && is_plain(sum))
}

pub(crate) fn is_plain(etag: &str) -> bool {
    etag.len() == 32 && etag.bytes().all(|it| it.is_ascii_hexdigit())
}

/// Into pieces of `step` bytes, and a last one that may be shorter.
pub(crate) fn cut(Range { start, end }: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    (0..(end - start).div_ceil(step))
        .map(move |n| start + n * step..end.min(start + (n + 1) * step))
}

/// Of a piece that is held in memory.
pub(crate) fn length(piece: &Range<u64>) -> usize {
    usize::try_from(piece.end - piece.start).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_etag_is_a_checksum_only_in_s3s_two_forms() {
        let plain = hex::encode(of("abc"));
        assert_eq!(plain, "900150983cd24fb0d6963f7d28e17f72", "RFC 1321's own example");
        assert!(is_plain(&plain) && parts_in(&plain).is_none());
        assert_eq!(parts_in(&of_parts(&[of("a"), of("b")])), Some(2));
        for other in ["", "0x8DB-3", &format!("{plain}-0"), &format!("{plain}-x")] {
            assert!(!is_plain(other) && parts_in(other).is_none(), "{other}");
        }
    }

    #[test]
    fn pieces_cover_a_range_once() {
        assert_eq!(Vec::from_iter(cut(5..12, 3)), [5..8, 8..11, 11..12]);
        assert_eq!(cut(5..5, 3).count(), 0);
    }
}
