//! An errand's progress, which is printed for the agent as it changes.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use laneyard_api::agent::ErrandKind;
use laneyard_api::{Fetching, Sending, Transfers};

/// Each line becomes a report to the director.
const PRINT_EVERY: Duration = Duration::from_secs(1);
const TROUBLE_CHARS: usize = 400;

pub(crate) struct Board {
    kind: ErrandKind,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    now: Transfers,
    printed: Transfers,
}

impl Board {
    pub(crate) fn new(kind: ErrandKind) -> Arc<Self> {
        let board = Arc::new(Self { kind, state: Mutex::default() });
        let printer = Arc::clone(&board);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(PRINT_EVERY);
                printer.print();
            }
        });
        board
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn print(&self) {
        let mut state = self.state();
        if state.now != state.printed {
            let line = serde_json::to_string(&state.now).unwrap_or_default();
            let _ = writeln!(std::io::stdout(), "{line}");
            state.printed = state.now.clone();
        }
    }

    pub(crate) fn fetching(&self, change: impl FnOnce(&mut Fetching)) {
        let Transfers { stage_in, restore, .. } = &mut self.state().now;
        let ours = if self.kind == ErrandKind::Stage { stage_in } else { restore };
        change(ours.get_or_insert_default());
    }

    pub(crate) fn sending(&self, change: impl FnOnce(&mut Sending)) {
        change(self.state().now.checkpoints.get_or_insert_default());
    }

    pub(crate) fn trouble(&self, what: Option<&str>) {
        let what = what.map(|what| what.chars().take(TROUBLE_CHARS).collect());
        match self.kind {
            ErrandKind::Send => self.sending(|it| it.trouble = what),
            _ => self.fetching(|it| it.trouble = what),
        }
    }

    pub(crate) fn finish(&self, failure: Option<&String>) {
        self.trouble(failure.map(String::as_str));
        if failure.is_none() {
            self.fetching(|it| it.is_done = true);
        }
        self.print();
    }
}
