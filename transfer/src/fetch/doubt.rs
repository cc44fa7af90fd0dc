//! Which files a power cut may have spoiled.
//!
//! Syncing each file would make small ones many times slower, so the whole mount is synced now and
//! then. A file that was written since, on a mount that was then lost, can look whole and not be.

use serde::{Deserialize, Serialize};

use super::PARTIAL;
use crate::tree::{Tree, record, unless_gone};
use crate::{About, Result};

const RECORD: &str = "fetching";
const PERIODS: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Doubt {
    instance: u64,
    /// While files are being written, the second before which all had been synced.
    synced: Option<i64>,
    /// From and to.
    periods: Vec<(i64, i64)>,
}

pub(super) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Doubt {
    pub(super) fn recall(tree: &Tree, instance: u64) -> Result<Self> {
        let mut doubt: Self = tree.recall(RECORD).unwrap_or_default();
        match doubt.synced.take() {
            Some(since) if doubt.instance != instance => {
                unless_gone(tree.top.remove_dir_all(record(PARTIAL))).about(&record(PARTIAL))?;
                // The kernel dates files by a coarser clock.
                doubt.periods.push((since - 1, now()));
            }
            // Only the process was lost, so what it wrote can still be made to last.
            Some(_) => tree.sync().about(".")?,
            None => {}
        }
        if doubt.periods.len() > PERIODS {
            doubt.periods[0].0 = doubt.periods.remove(0).0;
        }
        Ok(Self { instance, ..doubt })
    }

    /// `changed` is a file's ctime.
    pub(super) fn covers(&self, changed: i64) -> bool {
        self.periods.iter().any(|(from, to)| (from..=to).contains(&&changed))
    }

    pub(super) fn mark(&self, tree: &Tree, synced: Option<i64>) -> Result<()> {
        tree.keep(RECORD, &Self { synced, ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_unsynced_when_the_mount_was_lost_is_doubted() {
        let mount = tempfile::tempdir().unwrap();
        let tree = Tree::open(mount.path(), None).unwrap();
        let since = now() - 100;
        Doubt::recall(&tree, 1).unwrap().mark(&tree, Some(since)).unwrap();
        assert!(!Doubt::recall(&tree, 1).unwrap().covers(since + 5), "only the agent restarted");

        let doubt = Doubt::recall(&tree, 2).unwrap();
        assert!(doubt.covers(since + 5) && !doubt.covers(since - 5) && !doubt.covers(now() + 5));
        doubt.mark(&tree, None).unwrap();
        assert!(Doubt::recall(&tree, 3).unwrap().covers(since + 5), "until it is fetched again");
    }
}
