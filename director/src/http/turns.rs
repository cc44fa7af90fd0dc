//! How much of each kind of work may be under way at once. Any more is refused with 429, so that
//! nothing queues without bound, and no kind can crowd out another.

use std::sync::Arc;

use axum::http::Method;
use laneyard_api::Code;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Reply, refuse};

/// How much slow work runs at a time. The rest of it waits.
const WORKERS: usize = 4;

pub(super) struct Allowance {
    free: Arc<Semaphore>,
    most: usize,
    what: &'static str,
}

impl Allowance {
    fn new(most: usize, what: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(most)), most, what }
    }

    pub(super) fn take(&self) -> Reply<OwnedSemaphorePermit> {
        let Self { free, most, what } = self;
        let why =
            || format!("the director is at its limit of {most} {what}; repeat the request later");
        free.clone().try_acquire_owned().map_err(|_| refuse(Code::Overloaded, why()))
    }
}

pub(super) struct Turns {
    requests: Allowance,
    releases: Allowance,
    pub(super) streams: Allowance,
    pub(super) captures: Allowance,
    pub(super) backups: Allowance,
    slow: Allowance,
    workers: Arc<Semaphore>,
}

impl Turns {
    pub(super) fn new() -> Self {
        Self {
            requests: Allowance::new(8192, "open requests"),
            releases: Allowance::new(4096, "open releases"),
            streams: Allowance::new(1024, "event streams"),
            captures: Allowance::new(2, "captures being read"),
            backups: Allowance::new(1, "backup at a time"),
            slow: Allowance::new(256, "dry runs and reports being worked out"),
            workers: Arc::new(Semaphore::new(WORKERS)),
        }
    }

    pub(super) fn for_request(&self, method: &Method, path: &str) -> Reply<OwnedSemaphorePermit> {
        let is_relief = ["/remove", "/reclaim", "/renew"].iter().any(|end| path.ends_with(end));
        match *method {
            Method::DELETE => self.releases.take(),
            Method::POST if is_relief => self.releases.take(),
            _ => self.requests.take(),
        }
    }

    /// For work that would hold up other requests.
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Reply<T> {
        // The work goes on if its caller hangs up, so it keeps the turn.
        let turn = (self.slow.take()?, self.workers.clone().acquire_owned().await);
        let done = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
        done.map_err(|error| refuse(Code::Internal, error.to_string()))
    }
}
