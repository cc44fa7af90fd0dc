//! Whether each network file system still answers, found out without ever waiting for it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use laneyard_api::agent::EntryId;

use crate::linux::child::Tools;
use crate::linux::lock;

const ASK_EVERY: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::linux) enum Health {
    #[default]
    Well,
    Away(String),
    /// Only mounting it again will help.
    Dead,
}

#[derive(Default)]
struct Watch {
    instance: u64,
    asked: Option<Instant>,
    is_waiting: bool,
    health: Health,
}

#[derive(Default)]
pub(in crate::linux) struct Watches(Mutex<BTreeMap<EntryId, Arc<Mutex<Watch>>>>);

fn silence() -> Health {
    Health::Away(format!("its server has not answered for over {} s", ANSWER_WITHIN.as_secs()))
}

fn ask(tools: &Tools, path: PathBuf) -> Health {
    let began = Instant::now();
    let stat = |runner: crate::linux::child::Runner| {
        runner.run(runner.command("stat").args(["-f", "-c", "%b"]).arg(path), Some(ANSWER_WITHIN))
    };
    match tools.runner(None).and_then(stat).map_err(|why| why.to_string()) {
        Ok(_) => Health::Well,
        Err(_) if began.elapsed() >= ANSWER_WITHIN => silence(),
        // The server has dropped the export, or a FUSE daemon has died.
        Err(why) if why.contains("Stale file handle") || why.contains("not connected") => {
            Health::Dead
        }
        Err(why) => Health::Away(format!("it cannot be used: {why}")),
    }
}

impl Watches {
    /// What is known now. It asks again if that is due, and one question at a time.
    pub(in crate::linux) fn health(
        &self,
        tools: &Tools,
        entry: &EntryId,
        path: PathBuf,
        instance: u64,
    ) -> Health {
        let shared = {
            let mut all = lock(&self.0);
            let ours = all.entry(entry.clone()).or_default();
            if lock(ours).instance != instance {
                *ours = Arc::new(Mutex::new(Watch { instance, ..Watch::default() }));
            }
            Arc::clone(ours)
        };
        let mut watch = lock(&shared);
        let waited = watch.asked.map(|since| since.elapsed());
        if watch.is_waiting {
            // Not every client lets the question be killed.
            return if waited > Some(ANSWER_WITHIN) { silence() } else { watch.health.clone() };
        }
        if waited.is_none_or(|waited| waited > ASK_EVERY) {
            let (tools, answered) = (tools.clone(), Arc::clone(&shared));
            let asking = std::thread::Builder::new().spawn(move || {
                let (health, mut watch) = (ask(&tools, path), lock(&answered));
                (watch.health, watch.is_waiting) = (health, false);
            });
            (watch.asked, watch.is_waiting) = (Some(Instant::now()), asking.is_ok());
        }
        watch.health.clone()
    }

    pub(in crate::linux) fn forget(&self, entry: &EntryId) {
        lock(&self.0).remove(entry);
    }
}
