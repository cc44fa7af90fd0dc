//! Archives and compressed files.

use std::io::Write;

use laneyard_api::machine::{Acs, Upstream};
use tar::EntryType;

use super::*;
use crate::{CAPTURE_BYTES, Format, Unreadable};

const PORT: &str = "devices/pci0000:15/0000:15:01.0";

fn tar(members: &[(String, EntryType, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, kind, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(*kind);
        header.set_size(if kind.is_file() { content.len() as u64 } else { 0 });
        match kind {
            EntryType::Regular => archive.append_data(&mut header, path, &content[..]),
            _ => archive.append_link(&mut header, path, str::from_utf8(content).unwrap()),
        }
        .unwrap();
    }
    archive.into_inner().unwrap()
}

fn sysfs(root: &str, port: Vec<u8>) -> Vec<u8> {
    let mut members = Vec::new();
    for (folder, config) in [(PORT.into(), port), (format!("{PORT}/0000:19:00.0"), config(false))] {
        let link = format!("{root}sys/bus/pci/devices/{}", folder.rsplit('/').next().unwrap());
        members.push((link, EntryType::Symlink, format!("../../../{folder}").into_bytes()));
        members.push((format!("{root}sys/{folder}/config"), EntryType::Regular, config));
    }
    tar(&members)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn sysfs_is_found_under_any_folder_and_any_compression() {
    for root in ["", "./", "report/node-1/"] {
        let plain = sysfs(root, config(true));
        for bytes in [gzip(&plain), bzip2(&plain), plain] {
            let machine = machine(bytes);
            assert_eq!(function(&machine, GPU).upstream, Upstream::Bridge(address("15:01.0")));
            assert_eq!(function(&machine, "15:01.0").acs, Some(Acs::Control(0x1d)));
        }
    }
}

#[test]
fn a_bridge_is_found_even_without_its_link() {
    let (gpu, link) = (format!("{PORT}/0000:19:00.0"), "sys/bus/pci/devices/0000:19:00.0");
    let machine = machine(tar(&[
        (link.into(), EntryType::Symlink, format!("../../../{gpu}").into()),
        (format!("sys/{gpu}/config"), EntryType::Regular, config(false)),
        (format!("sys/{PORT}/config"), EntryType::Regular, config(true)),
    ]));
    assert_eq!(machine, super::machine(sysfs("", config(true))));
}

#[test]
fn zeros_that_tar_made_up_are_not_registers() {
    let mut padded = config(true);
    padded[64..].fill(0);
    assert_eq!(function(&machine(sysfs("", padded)), "15:01.0").acs, None);
}

#[test]
fn saved_output_may_be_compressed_or_archived() {
    assert_eq!(read(gzip(LISTING.as_bytes())), read(LISTING));
    let file = |name: &str, text: &str| (name.into(), EntryType::Regular, text.into());
    let folder = tar(&[file("a/tree.txt", TREE), file("a/gds.txt", GDSCHECK)]);
    assert_eq!(read(folder).formats, [Format::LspciTree, Format::Gdscheck]);
}

#[test]
fn an_archive_that_is_cut_off_is_refused() {
    let plain = sysfs("", config(true));
    let (zipped, squeezed) = (gzip(&plain), bzip2(&plain));
    // The first of the two empty blocks at its end is enough to show that a tar is whole.
    for (bytes, step) in [(&plain[..plain.len() - 512], 64), (&zipped, 1), (&squeezed, 1)] {
        for length in (0..bytes.len()).step_by(step) {
            assert!(read_capture(&bytes[..length]).is_err(), "{length} of {}", bytes.len());
        }
    }
}

#[test]
fn what_unpacks_past_the_limit_is_refused() {
    const MEBIBYTE: usize = 1 << 20;
    let copies = CAPTURE_BYTES / MEBIBYTE + 1;
    assert_eq!(read_capture(&gzip(&vec![0; MEBIBYTE]).repeat(copies)), Err(Unreadable::TooLarge));
    assert_eq!(read_capture(&vec![0; CAPTURE_BYTES + 1]), Err(Unreadable::TooLarge));

    let mut members = vec![("sys/bus/a".to_owned(), EntryType::Regular, vec![0; MEBIBYTE])];
    members.extend((0..copies).map(|n| (format!("sys/{n}"), EntryType::Link, "sys/bus/a".into())));
    assert_eq!(read_capture(&tar(&members)), Err(Unreadable::TooLarge));

    let mut members = vec![("sys/a/config".to_owned(), EntryType::Regular, vec![1; 8 * MEBIBYTE])];
    let device = |bus| format!("sys/bus/pci/devices/0000:{bus:02x}:00.0");
    members.extend((0..copies).map(|bus| (device(bus), EntryType::Symlink, "/sys/a".into())));
    assert_eq!(read_capture(&tar(&members)), Err(Unreadable::TooLarge));
}
