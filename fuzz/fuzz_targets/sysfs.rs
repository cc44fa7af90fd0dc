#![no_main]

use laneyard_topology::{Format, Snapshot, read_machine};
use libfuzzer_sys::{Corpus, fuzz_target};

// Input that starts with a slash is a tree of files, and any other an archive.
fuzz_target!(|bytes: &[u8]| -> Corpus {
    if bytes.starts_with(b"/") {
        laneyard_fuzz::judge(&read_machine(&tree(bytes)));
        return Corpus::Keep;
    }
    laneyard_fuzz::read(&with_checksums(bytes), Format::Sysfs)
});

/// Reads `PATH=CONTENT` and `PATH>TARGET`, each ended by `|`.
fn tree(bytes: &[u8]) -> Snapshot {
    let mut files =
        if bytes.len().is_multiple_of(2) { Snapshot::whole() } else { Snapshot::default() };
    for member in bytes.split(|byte| *byte == b'|') {
        let Some(at) = member.iter().position(|byte| b"=>".contains(byte)) else { continue };
        let (path, content) = (String::from_utf8_lossy(&member[..at]), &member[at + 1..]);
        match member[at] {
            b'=' => files.insert_file(&path, content),
            _ => files.insert_link(&path, String::from_utf8_lossy(content)),
        }
    }
    files
}

/// Without this, nearly every change to a tar header would only break its checksum.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for header in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    bytes
}
