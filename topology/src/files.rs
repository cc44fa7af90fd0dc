//! A machine's `/sys`, `/proc` and `/etc`, be they live or held in memory.

use std::collections::BTreeMap;
use std::ops::Bound;

/// As many as Linux follows in one path.
const LINK_HOPS: usize = 40;
const PATH_BYTES: usize = 4096;

/// Where a capture lists what an archive cannot hold: the paths that did not exist, the folders
/// that were empty, and the names that were seen but not opened.
pub(crate) const MANIFEST: &str = "/etc/laneyard-capture";

/// Why a path gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The machine has no such path.
    Absent,
    /// It was refused, or a capture left it out.
    Unreadable,
}

/// Paths are absolute. Links are followed, except for the last part of one given to `link`.
pub trait Files {
    fn read(&self, path: &str) -> Result<Vec<u8>, Missing>;

    /// A link's target, as written. Anything but a link is unreadable.
    fn link(&self, path: &str) -> Result<String, Missing>;

    /// The names in a folder, sorted.
    fn list(&self, path: &str) -> Result<Vec<String>, Missing>;

    /// A function's configuration space. It may be only what [`crate::skim_config`] gives.
    fn config(&self, path: &str) -> Result<Vec<u8>, Missing> {
        self.read(path)
    }

    /// The lines that hold any of `words`, of the kernel's configuration or symbol table. Those are
    /// large and seldom change, so the answer may be remembered.
    fn search(&self, path: &str, words: &[&str]) -> Result<String, Missing> {
        Ok(lines_with(&self.read(path)?, words))
    }
}

pub fn lines_with(bytes: &[u8], words: &[&str]) -> String {
    let is_wanted = |line: &&str| words.iter().any(|word| line.contains(word));
    String::from_utf8_lossy(bytes).split_inclusive('\n').filter(is_wanted).collect()
}

/// A path without links, dots or doubled slashes. The root is the empty string.
pub(crate) fn resolve(path: &str, mut link: impl FnMut(&str) -> Option<String>) -> Option<String> {
    let parts = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let (mut real, mut ahead, mut hops) = (String::new(), parts(path), 0);
    while let Some(part) = ahead.pop() {
        match part.as_str() {
            "" | "." => {}
            ".." => real.truncate(real.rfind('/').unwrap_or(0)),
            name => {
                let folder = real.len();
                real.extend(["/", name]);
                if let Some(target) = link(&real) {
                    hops += 1;
                    if hops > LINK_HOPS || target.len() > PATH_BYTES {
                        return None;
                    }
                    real.truncate(if target.starts_with('/') { 0 } else { folder });
                    ahead.extend(parts(&target));
                }
            }
        }
        if real.len() > PATH_BYTES {
            return None;
        }
    }
    Some(real)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    File(Vec<u8>),
    Link(String),
    /// A name in a folder's listing.
    Unopened,
    EmptyFolder,
    Absent,
}

/// Files in memory. An archive holds only what its maker chose, so by default a path that was not
/// inserted is unreadable rather than absent.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) nodes: BTreeMap<String, Node>,
    is_whole: bool,
}

impl Snapshot {
    /// One that will hold everything, so that what is not inserted is absent.
    pub fn whole() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub fn insert_file(&mut self, path: &str, bytes: impl Into<Vec<u8>>) {
        let bytes = bytes.into();
        if resolve(path, |_| None).as_deref() != Some(MANIFEST) {
            return self.insert(path, Node::File(bytes));
        }
        // A last line without its end may have been cut, and would then name another path.
        for line in String::from_utf8_lossy(&bytes).split_inclusive('\n') {
            match line.strip_suffix('\n').and_then(|line| line.split_once(' ')) {
                Some(("absent", path)) => self.insert(path, Node::Absent),
                Some(("empty", path)) => self.insert(path, Node::EmptyFolder),
                Some(("unopened", path)) => self.insert(path, Node::Unopened),
                _ => {}
            }
        }
    }

    pub fn insert_link(&mut self, path: &str, target: impl Into<String>) {
        self.insert(path, Node::Link(target.into()));
    }

    fn insert(&mut self, path: &str, node: Node) {
        if let Some(path) = resolve(path, |_| None) {
            self.nodes.insert(path, node);
        }
    }

    fn real(&self, path: &str) -> Result<String, Missing> {
        let link = |path: &str| match self.nodes.get(path) {
            Some(Node::Link(target)) => Some(target.clone()),
            _ => None,
        };
        resolve(path, link).ok_or(Missing::Unreadable)
    }

    /// Why there is nothing of the wanted kind at a real path.
    fn missing(&self, real: &str) -> Missing {
        let is_absent = match self.nodes.get(real) {
            Some(node) => *node == Node::Absent,
            None => self.is_whole && self.names(real).is_empty(),
        };
        if is_absent { Missing::Absent } else { Missing::Unreadable }
    }

    fn names(&self, real: &str) -> Vec<String> {
        let prefix = format!("{real}/");
        let below = self.nodes.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let mut names: Vec<_> = below
            .map_while(|(path, node)| Some((path.strip_prefix(&prefix)?, node)))
            .filter(|(_, node)| **node != Node::Absent)
            .filter_map(|(rest, _)| rest.split('/').next())
            .collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(str::to_owned).collect()
    }
}

impl Files for Snapshot {
    fn read(&self, path: &str) -> Result<Vec<u8>, Missing> {
        let real = self.real(path)?;
        match self.nodes.get(&real) {
            Some(Node::File(bytes)) => Ok(bytes.clone()),
            _ => Err(self.missing(&real)),
        }
    }

    fn link(&self, path: &str) -> Result<String, Missing> {
        let (folder, name) = path.rsplit_once('/').ok_or(Missing::Unreadable)?;
        let real = format!("{}/{name}", self.real(folder)?);
        match self.nodes.get(&real) {
            Some(Node::Link(target)) => Ok(target.clone()),
            _ => Err(self.missing(&real)),
        }
    }

    fn list(&self, path: &str) -> Result<Vec<String>, Missing> {
        let real = self.real(path)?;
        let names = self.names(&real);
        if names.is_empty() && self.nodes.get(&real) != Some(&Node::EmptyFolder) {
            return Err(self.missing(&real));
        }
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_and_loops_end() {
        let mut files = Snapshot::default();
        files.insert_file("./sys/devices/a/class", "0x030200");
        files.insert_file("/sys/devices/a.1/class", "0x040300");
        files.insert_link("/sys/bus/a", "../devices/a");
        files.insert_link("/sys/loop", "/sys/loop");
        assert_eq!(files.read("/sys/bus/a/class").unwrap(), b"0x030200");
        assert_eq!(files.link("/sys/bus/a").unwrap(), "../devices/a");
        assert_eq!(files.list("/sys/bus/a/..").unwrap(), ["a", "a.1"]);
        assert_eq!(files.read("/sys/loop/class"), Err(Missing::Unreadable));
    }

    #[test]
    fn a_path_is_absent_only_if_the_capture_says_so() {
        let mut files = Snapshot::default();
        files.insert_file(MANIFEST, "absent /a/b\nempty /c\nunopened /d/e\nabsent /f");
        assert_eq!(files.read("/a/b"), Err(Missing::Absent));
        assert_eq!(files.list("/a"), Err(Missing::Unreadable));
        assert_eq!(files.list("/c"), Ok(vec![]));
        assert_eq!(files.list("/d").unwrap(), ["e"]);
        assert_eq!(files.read("/f"), Err(Missing::Unreadable), "its line was cut");
        assert_eq!(Snapshot::whole().read("/f"), Err(Missing::Absent));
    }
}
