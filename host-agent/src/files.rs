//! This machine's `/sys`, `/proc` and `/etc`, for [`laneyard_topology::read_machine`].

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Take};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use laneyard_topology::{Files, Missing, lines_with, skim_config};

/// The largest is the kernel's symbol table, at about a third of this.
const FILE_BYTES: u64 = 64 << 20;
const SEARCH_BYTES: u64 = 16 << 10;

/// Keep one for as long as the process runs, since it remembers what was costly to read.
#[derive(Debug)]
pub struct LiveFiles {
    root: PathBuf,
    searches: Mutex<Searches>,
}

#[derive(Debug, Default)]
struct Searches {
    /// Whether `amdgpu` was loaded then. It is the only module whose symbols are looked for.
    has_amdgpu: bool,
    found: BTreeMap<(String, String), String>,
}

fn missing(error: io::Error) -> Missing {
    if error.kind() == ErrorKind::NotFound { Missing::Absent } else { Missing::Unreadable }
}

/// A few lines at a time, since the symbol table is larger than all else that an agent holds.
fn search(mut file: Take<File>, words: &[&str]) -> io::Result<String> {
    let (mut found, mut reader, mut lines) = (String::new(), BufReader::new(&mut file), Vec::new());
    while reader.by_ref().take(SEARCH_BYTES).read_to_end(&mut lines)? > 0 {
        reader.read_until(b'\n', &mut lines)?;
        found += &lines_with(&lines, words);
        lines.clear();
    }
    if file.limit() == 0 { Err(ErrorKind::FileTooLarge.into()) } else { Ok(found) }
}

impl LiveFiles {
    /// `root` is `/`, or a folder that stands in for it.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), searches: Mutex::default() }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }
}

impl Files for LiveFiles {
    fn read(&self, path: &str) -> Result<Vec<u8>, Missing> {
        let mut bytes = Vec::new();
        let file = File::open(self.path(path)).map_err(missing)?;
        file.take(FILE_BYTES + 1).read_to_end(&mut bytes).map_err(missing)?;
        if bytes.len() as u64 > FILE_BYTES { Err(Missing::Unreadable) } else { Ok(bytes) }
    }

    fn link(&self, path: &str) -> Result<String, Missing> {
        let target = fs::read_link(self.path(path)).map_err(missing)?;
        target.into_os_string().into_string().map_err(|_| Missing::Unreadable)
    }

    fn list(&self, path: &str) -> Result<Vec<String>, Missing> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.path(path)).map_err(missing)? {
            names.extend(entry.map_err(missing)?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }

    fn config(&self, path: &str) -> Result<Vec<u8>, Missing> {
        let file = File::open(self.path(path)).map_err(missing)?;
        Ok(skim_config(|buffer, at| file.read_exact_at(buffer, at as u64).is_ok()))
    }

    fn search(&self, path: &str, words: &[&str]) -> Result<String, Missing> {
        let has_amdgpu = self.path("/sys/module/amdgpu").exists();
        let mut searches = self.searches.lock().unwrap_or_else(PoisonError::into_inner);
        if searches.has_amdgpu != has_amdgpu {
            *searches = Searches { has_amdgpu, found: BTreeMap::new() };
        }
        let key = (path.to_owned(), words.join("\n"));
        if !searches.found.contains_key(&key) {
            let file = File::open(self.path(path));
            let found = file.and_then(|it| search(it.take(FILE_BYTES), words)).map_err(missing)?;
            searches.found.insert(key.clone(), found);
        }
        Ok(searches.found[&key].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_of_a_large_file_cuts_no_line() {
        let root = tempfile::tempdir().unwrap();
        let table: String = (0..20_000).map(|it| format!("{it} T symbol\n")).collect();
        fs::write(root.path().join("symbols"), &table).unwrap();
        assert!(LiveFiles::new(root.path()).search("/symbols", &[" T symbol"]) == Ok(table));
    }

    #[test]
    fn a_search_is_remembered_until_amdgpu_loads() {
        let root = tempfile::tempdir().unwrap();
        let (files, table) = (LiveFiles::new(root.path()), root.path().join("symbols"));
        assert_eq!(files.search("/symbols", &["b"]), Err(Missing::Absent));
        fs::write(&table, "a\nb1\n").unwrap();
        assert_eq!(files.search("/symbols", &["b"]).unwrap(), "b1\n");
        fs::write(&table, "b2\n").unwrap();
        assert_eq!(files.search("/symbols", &["b"]).unwrap(), "b1\n");
        fs::create_dir_all(root.path().join("sys/module/amdgpu")).unwrap();
        assert_eq!(files.search("/symbols", &["b"]).unwrap(), "b2\n");
        assert_eq!(files.read("/sys/module"), Err(Missing::Unreadable));
    }
}
