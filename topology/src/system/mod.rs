//! Reading a [`Machine`] from its `/sys`, `/proc` and `/etc`.
//!
//! Nothing read here waits for a mount, a drive or a GPU, and none of it needs root, though without
//! root ACS stays unknown.

pub(crate) mod functions;
pub(crate) mod mounts;
pub(crate) mod software;

use laneyard_api::machine::{Fact, Machine};

use crate::files::{Files, Missing, resolve};

pub fn read_machine(files: &impl Files) -> Machine {
    let (files, mut machine) = (Reader(files), Machine::default());
    functions::read(files, &mut machine);
    software::read(files, &mut machine);
    machine.mounts = mounts::read(files);
    machine
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a dyn Files);

impl Reader<'_> {
    /// A file without its padding.
    fn text(self, path: &str) -> Result<String, Missing> {
        let bytes = self.0.read(path)?;
        let is_padding = |c: char| c.is_whitespace() || c == '\0';
        Ok(String::from_utf8_lossy(&bytes).trim_matches(is_padding).to_owned())
    }

    /// A file that holds a word or a number.
    fn value(self, path: &str) -> Option<String> {
        self.text(path).ok().map(|text| word(&text)).filter(|word| !word.is_empty())
    }

    /// Where a link leads, given that the folders on the way are not links themselves.
    fn target(self, path: &str) -> Option<String> {
        let target = self.0.link(path).ok()?;
        let folder = if target.starts_with('/') { "" } else { path.rsplit_once('/')?.0 };
        resolve(&format!("{folder}/{target}"), |_| None)
    }
}

/// Cuts a value to a length that every message can carry.
fn word(text: &str) -> String {
    text.chars().take(laneyard_api::limits::TEXT_BYTES).collect()
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn fact<T>(read: Result<T, Missing>) -> Fact<T> {
    match read {
        Ok(value) => Fact::Present(value),
        Err(Missing::Absent) => Fact::Absent,
        Err(Missing::Unreadable) => Fact::Unknown,
    }
}

/// A switch that is off where its file does not exist.
fn flag(read: Result<String, Missing>) -> Option<bool> {
    match read.as_deref() {
        Ok("Y" | "1") => Some(true),
        Ok("N" | "0") | Err(Missing::Absent) => Some(false),
        _ => None,
    }
}
