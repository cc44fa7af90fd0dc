//! The writer as other tasks see it: a queue of bounded length, and the latest snapshot.
//!
//! There is one queue, so that a release never overtakes the request that it undoes. But ordinary
//! requests may fill only part of it, which bounds how long releases and agents wait behind them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use laneyard_api::{Code, Problem};
use laneyard_core::records::CompositionKey;
use laneyard_core::{Input, Model};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::outbox::Outbox;
use crate::stats::Stats;

/// How many of each may be waiting to be stored.
pub(super) const REQUESTS: usize = 1024;
const RELEASES: usize = 4096;
const REPORTS: usize = 4096;
const BELLS: usize = 4096;

pub(super) type Outcome = Result<Option<Arc<Model>>, Problem>;

pub(super) struct Job {
    pub(super) input: Input,
    /// Comes with `Input::Connected`.
    pub(super) outbox: Option<Outbox>,
    /// Only a request is told the model.
    pub(super) reply: oneshot::Sender<Outcome>,
    pub(super) _place: Option<OwnedSemaphorePermit>,
}

/// What the writer shows.
pub(super) struct Board {
    pub(super) snapshots: watch::Sender<Arc<Model>>,
    /// Why nothing can be written just now.
    pub(super) trouble: watch::Sender<Option<String>>,
    /// Each rings for a few compositions, so that a commit wakes only a few of those who wait.
    pub(super) bells: Vec<watch::Sender<()>>,
    pub(super) stats: Stats,
}

impl Board {
    pub(super) fn new(model: Arc<Model>) -> Self {
        Self {
            snapshots: watch::Sender::new(model),
            trouble: watch::Sender::new(None),
            bells: (0..BELLS).map(|_| watch::Sender::new(())).collect(),
            stats: Stats::default(),
        }
    }

    pub(super) fn bell(&self, key: &CompositionKey) -> &watch::Sender<()> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        &self.bells[usize::try_from(hash % BELLS as u64).unwrap_or(0)]
    }
}

#[derive(Clone)]
pub(crate) struct Handle {
    /// A job needs one of the places below, and they are its bound.
    queue: mpsc::UnboundedSender<Job>,
    requests: Arc<Semaphore>,
    releases: Arc<Semaphore>,
    reports: Arc<Semaphore>,
    board: Arc<Board>,
}

impl Handle {
    pub(super) fn new(queue: mpsc::UnboundedSender<Job>, board: Arc<Board>) -> Self {
        let [requests, releases, reports] =
            [REQUESTS, RELEASES, REPORTS].map(|places| Arc::new(Semaphore::new(places)));
        Self { queue, requests, releases, reports, board }
    }

    pub(crate) fn snapshot(&self) -> Arc<Model> {
        self.board.snapshots.borrow().clone()
    }

    pub(crate) fn can_write(&self) -> Result<(), Problem> {
        if self.board.trouble.borrow().is_none() { Ok(()) } else { Err(self.unavailable()) }
    }

    fn unavailable(&self) -> Problem {
        let why = self.board.trouble.borrow().clone().unwrap_or_else(|| "it is stopping".into());
        Code::Unavailable.because(format!(
            "the director cannot store changes, as {why}; repeat the request later"
        ))
    }

    pub(crate) fn stats(&self) -> &Stats {
        &self.board.stats
    }

    /// The first snapshot that satisfies `done`, or the latest at the deadline.
    pub(crate) async fn until(
        &self,
        deadline: Instant,
        done: impl Fn(&Model) -> bool,
    ) -> Arc<Model> {
        self.wait(self.board.snapshots.subscribe(), deadline, done).await
    }

    /// The same, and much cheaper, where `done` reads nothing but this composition's own record.
    pub(crate) async fn until_composition(
        &self,
        key: &CompositionKey,
        deadline: Instant,
        done: impl Fn(&Model) -> bool,
    ) -> Arc<Model> {
        self.wait(self.board.bell(key).subscribe(), deadline, done).await
    }

    async fn wait<T>(
        &self,
        mut news: watch::Receiver<T>,
        deadline: Instant,
        done: impl Fn(&Model) -> bool,
    ) -> Arc<Model> {
        loop {
            // No snapshot is kept while waiting, since it would keep all that has changed since.
            if let Some(model) = Some(self.snapshot()).filter(|model| done(model)) {
                return model;
            }
            if Instant::now() >= deadline || timeout_at(deadline, news.changed()).await.is_err() {
                return self.snapshot();
            }
        }
    }

    /// Returns the model as this input left it, once that is stored. A full queue is a refusal.
    pub(crate) async fn submit(&self, input: Input) -> Result<Arc<Model>, Problem> {
        self.can_write()?;
        let (places, most) =
            if input.is_relief() { (&self.releases, RELEASES) } else { (&self.requests, REQUESTS) };
        let full = |_| Code::Overloaded.because(format!("{most} changes are waiting already"));
        let place = places.clone().try_acquire_owned().map_err(full)?;
        Ok(self.enqueue(input, None, place).await?.unwrap_or_else(|| self.snapshot()))
    }

    /// For agents, which wait for room: their reports are what empties the queue of work.
    pub(crate) async fn relay(&self, input: Input, outbox: Option<Outbox>) -> Result<(), Problem> {
        let place = self.reports.clone().acquire_owned().await.map_err(|_| self.unavailable())?;
        self.enqueue(input, outbox, place).await.map(drop)
    }

    async fn enqueue(
        &self,
        input: Input,
        outbox: Option<Outbox>,
        place: OwnedSemaphorePermit,
    ) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let job = Job { input, outbox, reply, _place: Some(place) };
        self.queue.send(job).map_err(|_| self.unavailable())?;
        outcome.await.unwrap_or_else(|_| Err(self.unavailable()))
    }
}
