//! What has been uploaded of the checkpoint that is on its way, so that a restart goes on from there.
//!
//! It is never synced: losing its end only repeats some work, and a torn line is ignored.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use serde::{Deserialize, Serialize};

use crate::checksum::Sum;
use crate::tree::{Tree, record};
use crate::{About, Result};

const FILE: &str = "uploads";

#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    Begun {
        key: String,
        id: String,
    },
    Part {
        number: u16,
        sum: Sum,
        etag: String,
    },
    Sent {
        checksum: String,
    },
    /// The store no longer knows the upload.
    Lost,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Upload {
    /// The key and id of an upload in parts that has not been completed.
    pub(super) open: Option<(String, String)>,
    pub(super) parts: BTreeMap<u16, (Sum, String)>,
    pub(super) checksum: Option<String>,
}

pub(super) struct Journal {
    file: File,
    /// By a text that changes if the file or its key does.
    uploads: RefCell<BTreeMap<String, Upload>>,
}

impl Journal {
    pub(super) fn open(tree: &Tree) -> Result<Self> {
        let journal =
            Self { file: tree.edit(&record(FILE)).about(FILE)?, uploads: RefCell::default() };
        let lines = BufReader::new(&journal.file).split(b'\n').map_while(|line| line.ok());
        for (file, step) in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
            journal.apply(file, step);
        }
        Ok(journal)
    }

    fn apply(&self, file: String, step: Step) {
        let mut uploads = self.uploads.borrow_mut();
        let upload = uploads.entry(file).or_default();
        match step {
            Step::Begun { key, id } => {
                *upload = Upload { open: Some((key, id)), ..Upload::default() }
            }
            Step::Part { number, sum, etag } => drop(upload.parts.insert(number, (sum, etag))),
            Step::Sent { checksum } => {
                *upload = Upload { checksum: Some(checksum), ..Upload::default() }
            }
            Step::Lost => *upload = Upload::default(),
        }
    }

    pub(super) fn of(&self, file: &str) -> Upload {
        self.uploads.borrow().get(file).cloned().unwrap_or_default()
    }

    /// A full mount must not stop its checkpoints from leaving, so the write may fail.
    pub(super) fn note(&self, file: &str, step: Step) {
        let line = serde_json::to_string(&(file, &step)).unwrap_or_default();
        let _ = (&self.file).write_all(format!("\n{line}").as_bytes());
        self.apply(file.to_owned(), step);
    }

    /// Returns the uploads that were left open, for files that changed or went on their way.
    pub(super) fn clear(self) -> Vec<(String, String)> {
        let _ = self.file.set_len(0);
        self.uploads.into_inner().into_values().filter_map(|upload| upload.open).collect()
    }
}
