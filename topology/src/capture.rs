//! Saving the files that a machine was read from, to be judged somewhere else.
//!
//! They are kept raw, so that a later version can learn more from them, except for the few that
//! could hold a secret. Those are rebuilt from what is known to be harmless, never merely filtered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use crate::cufile::{read_cufile_json, write_cufile_json};
use crate::files::{Files, MANIFEST, Missing, Node, lines_with, resolve};
use crate::read_machine;
use crate::system::mounts::{Entry, TABLE, holds_data};
use crate::system::software::{CUFILE_JSON, NVIDIA_PARAMETERS, NVIDIA_VERSION, SYMBOLS};

/// A `.tar.gz` that [`crate::read_capture`] reads as the same machine.
pub fn write_capture(files: &impl Files) -> io::Result<Vec<u8>> {
    let recorder = Recorder { files, nodes: RefCell::default() };
    read_machine(&recorder);
    let mut archive = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let mut manifest = String::new();
    let mut add = |path: &str, target: Option<&str>, bytes: &[u8]| {
        let (mut header, path) = (Header::new_gnu(), format!("laneyard-capture{path}"));
        header.set_mode(0o644);
        header.set_size(bytes.len() as u64);
        header.set_entry_type(target.map_or(EntryType::Regular, |_| EntryType::Symlink));
        match target {
            Some(target) => archive.append_link(&mut header, path, target),
            None => archive.append_data(&mut header, path, bytes),
        }
    };
    // `/sys` first: a copy that is cut off then lacks the drivers, and no path can pass as ready.
    for (path, node) in recorder.nodes.into_inner().iter().rev() {
        match node {
            Node::File(bytes) => add(path, None, bytes)?,
            Node::Link(target) => add(path, Some(target), &[])?,
            Node::Absent => manifest += &format!("absent {path}\n"),
            Node::EmptyFolder => manifest += &format!("empty {path}\n"),
            Node::Unopened => manifest += &format!("unopened {path}\n"),
        }
    }
    add(MANIFEST, None, manifest.as_bytes())?;
    archive.into_inner()?.finish()
}

fn without_secrets(path: &str, bytes: &[u8]) -> Vec<u8> {
    let text = || String::from_utf8_lossy(bytes);
    let rebuilt = match path {
        TABLE => {
            // Only the last mount at a point shows, whatever its kind.
            let text = text();
            let entries = text.lines().filter_map(Entry::parse);
            let shown: BTreeMap<_, _> = entries.map(|entry| (entry.escaped_point, entry)).collect();
            let line = |Entry { number, escaped_point, facts }: Entry| {
                let source = if facts.device.is_empty() { "none" } else { &facts.device };
                let (kind, options) = (&facts.file_system, facts.options.join(","));
                format!("0 0 {number} / {escaped_point} {options} - {kind} {source} {options}\n")
            };
            shown.into_values().filter(|entry| holds_data(&entry.facts)).map(line).collect()
        }
        // For root, it has the addresses that the kernel randomises.
        SYMBOLS => {
            text().lines().filter_map(|it| Some(format!("0 {}\n", it.split_once(' ')?.1))).collect()
        }
        // The rest names the user and host that built it.
        NVIDIA_VERSION => format!("{}\n", text().split(['(', '\n']).next().unwrap_or_default()),
        NVIDIA_PARAMETERS => lines_with(bytes, &["RegistryDwords:"]),
        CUFILE_JSON => write_cufile_json(&read_cufile_json(bytes)),
        _ => return bytes.to_vec(),
    };
    rebuilt.into_bytes()
}

struct Recorder<'a, F> {
    files: &'a F,
    nodes: RefCell<BTreeMap<String, Node>>,
}

impl<F: Files> Recorder<'_, F> {
    /// Where a path leads, with the links on the way recorded. Only those in sysfs carry meaning.
    fn real(&self, path: &str) -> String {
        let link = |path: &str| {
            let target = self.files.link(path).ok()?;
            self.nodes.borrow_mut().insert(path.to_owned(), Node::Link(target.clone()));
            Some(target)
        };
        path.starts_with("/sys/").then(|| resolve(path, link)).flatten().unwrap_or(path.to_owned())
    }

    fn record<T>(&self, real: String, read: &Result<T, Missing>, node: impl FnOnce(&T) -> Node) {
        let node = match read {
            Ok(value) => node(value),
            Err(Missing::Absent) => Node::Absent,
            Err(Missing::Unreadable) => return,
        };
        let mut nodes = self.nodes.borrow_mut();
        match (nodes.get_mut(&real), node) {
            // A second search of one file.
            (Some(Node::File(lines)), Node::File(more)) if real == SYMBOLS => lines.extend(more),
            (Some(_), Node::Unopened) => {}
            (_, node) => drop(nodes.insert(real, node)),
        }
    }
}

impl<F: Files> Files for Recorder<'_, F> {
    fn read(&self, path: &str) -> Result<Vec<u8>, Missing> {
        let read = self.files.read(path);
        self.record(self.real(path), &read, |bytes| Node::File(without_secrets(path, bytes)));
        read
    }

    fn link(&self, path: &str) -> Result<String, Missing> {
        let (read, (folder, name)) =
            (self.files.link(path), path.rsplit_once('/').unwrap_or_default());
        self.record(format!("{}/{name}", self.real(folder)), &read, |target| {
            Node::Link(target.clone())
        });
        read
    }

    fn list(&self, path: &str) -> Result<Vec<String>, Missing> {
        let (read, real) = (self.files.list(path), self.real(path));
        for name in read.iter().flatten() {
            self.record(format!("{real}/{name}"), &Ok(()), |()| Node::Unopened);
        }
        self.record(
            real,
            &read,
            |names| if names.is_empty() { Node::EmptyFolder } else { Node::Unopened },
        );
        read
    }

    fn search(&self, path: &str, words: &[&str]) -> Result<String, Missing> {
        let read = self.files.search(path, words);
        self.record(self.real(path), &read, |lines| {
            Node::File(without_secrets(path, lines.as_bytes()))
        });
        read
    }
}
