//! Compressed captures and tar archives, unpacked in memory.
//!
//! An archive that is cut off is refused: a folder with part of its files looks like a whole one.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Read;

use tar::EntryType;

use super::evidence::Evidence;
use super::{CAPTURE_BYTES, Format, Unreadable, gather_text};
use crate::files::{MANIFEST, resolve};
use crate::{Files, Missing, Snapshot, read_machine};

/// Each member takes at least one block, so the limit on size is also one of 131,072 members.
const BLOCK_BYTES: usize = 512;
const PATH_BYTES: usize = 4096;
const DAMAGED: Unreadable = Unreadable::Damaged("tar archive");

pub(super) fn decompress(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Unreadable> {
    let unpacked = match bytes {
        _ if bytes.len() > CAPTURE_BYTES => return Err(Unreadable::TooLarge),
        [0x1f, 0x8b, ..] => inflate(flate2::bufread::MultiGzDecoder::new(bytes), "gzip file")?,
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            inflate(bzip2::bufread::MultiBzDecoder::new(bytes), "bzip2 file")?
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => return Err(Unreadable::Packed("xz")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return Err(Unreadable::Packed("zstd")),
        [b'P', b'K', 3, 4, ..] => return Err(Unreadable::Packed("zip")),
        _ => return Ok(Cow::Borrowed(bytes)),
    };
    Ok(Cow::Owned(unpacked))
}

fn inflate(decoder: impl Read, what: &'static str) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    let read = decoder.take(CAPTURE_BYTES as u64 + 1).read_to_end(&mut bytes);
    match read.map_err(|_| Unreadable::Damaged(what))? {
        ..=CAPTURE_BYTES => Ok(bytes),
        _ => Err(Unreadable::TooLarge),
    }
}

pub(super) fn is_tar(bytes: &[u8]) -> bool {
    matches!(bytes.get(257..263), Some(b"ustar\0" | b"ustar "))
}

#[derive(Clone)]
enum Member<'a> {
    File(&'a [u8]),
    Link(String),
}

/// Reads a machine's `/sys` and `/proc` or, if it holds neither, its files as saved output.
pub(super) fn read(bytes: &[u8], evidence: &mut Evidence) -> Result<(), Unreadable> {
    let members = members(bytes).ok_or(DAMAGED)?;
    // Hard links could otherwise repeat one large file without end.
    let sizes = members.values().map(|member| match member {
        Member::File(bytes) => bytes.len() as u64,
        Member::Link(_) => 0,
    });
    if sizes.sum::<u64>() > CAPTURE_BYTES as u64 {
        return Err(Unreadable::TooLarge);
    }
    // The machine's root may be a folder of any name, at any depth.
    let root_of = |path: &'_ str| {
        ["/sys/bus/", "/sys/devices/", MANIFEST].iter().find_map(|it| path.find(it))
    };
    let roots = members.keys().filter_map(|path| Some(&path[..root_of(path)?]));
    let Some(root) = roots.clone().min_by_key(|root| root.len()) else {
        for member in members.values() {
            if let Member::File(bytes) = member {
                gather_text(bytes, evidence);
            }
        }
        evidence.advise("the archive holds neither /sys nor the output of lspci");
        return Ok(());
    };
    if roots.clone().any(|other| !format!("{other}/").starts_with(&format!("{root}/"))) {
        evidence.warn(format!(
            "the archive holds several machines; only `{}` was read",
            super::paste::label(root)
        ));
    }
    let mut files = Snapshot::default();
    for (path, member) in &members {
        match (path.strip_prefix(root).filter(|path| path.starts_with('/')), member) {
            (Some(path), Member::File(bytes)) => files.insert_file(path, unpadded(path, bytes)),
            (Some(path), Member::Link(target)) => files.insert_link(path, target),
            (None, _) => {}
        }
    }
    let files = Metered { files, bytes_left: Cell::new(Some(4 * CAPTURE_BYTES)) };
    evidence.found(Format::Sysfs);
    evidence.add_host(read_machine(&files));
    files.bytes_left.get().map(drop).ok_or(Unreadable::TooLarge)
}

/// Symbolic links can also have one large file read over and over.
struct Metered {
    files: Snapshot,
    bytes_left: Cell<Option<usize>>,
}

impl Files for Metered {
    fn read(&self, path: &str) -> Result<Vec<u8>, Missing> {
        let left = self.bytes_left.get().ok_or(Missing::Unreadable)?;
        self.files.read(path).inspect(|bytes| self.bytes_left.set(left.checked_sub(bytes.len())))
    }

    fn link(&self, path: &str) -> Result<String, Missing> {
        self.files.link(path)
    }

    fn list(&self, path: &str) -> Result<Vec<String>, Missing> {
        self.files.list(path)
    }
}

/// Files and links by absolute path. Nothing, unless the archive is sound up to its end mark.
fn members(bytes: &[u8]) -> Option<BTreeMap<String, Member<'_>>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let absolute = |path: &[u8]| resolve(&text(path.get(..PATH_BYTES).unwrap_or(path)), |_| None);
    let (mut archive, mut members, mut end) = (tar::Archive::new(bytes), BTreeMap::new(), 0);
    for entry in archive.entries().ok()? {
        let entry = entry.ok()?;
        let start = usize::try_from(entry.raw_file_position()).ok()?;
        let size = match entry.header().entry_type() {
            EntryType::GNUSparse => entry.header().entry_size().ok()?,
            _ => entry.size(),
        };
        let content = bytes.get(start..)?.get(..usize::try_from(size).ok()?)?;
        end = (start + content.len()).next_multiple_of(BLOCK_BYTES);
        let member = match (entry.header().entry_type(), entry.link_name_bytes()) {
            (EntryType::Regular, _) => Some(Member::File(content)),
            (EntryType::Symlink, Some(target)) => Some(Member::Link(text(&target))),
            (EntryType::Link, Some(target)) => {
                let original = absolute(&target).and_then(|path| members.get(&path));
                original.filter(|it| matches!(it, Member::File(_))).cloned()
            }
            _ => None,
        };
        members.extend(absolute(&entry.path_bytes()).zip(member));
    }
    (bytes.len() >= end + BLOCK_BYTES).then_some(members)
}

/// Sysfs files claim to be longer than they are, and tar makes up the difference with zeros. Past
/// the 64 bytes of `config` that any user may read, those would pass for a lack of capabilities.
fn unpadded<'a>(path: &str, bytes: &'a [u8]) -> &'a [u8] {
    match bytes.split_at_checked(64).filter(|_| path.ends_with("/config")) {
        Some((header, rest)) if rest.iter().all(|byte| *byte == 0) => header,
        _ => bytes,
    }
}
