//! Letting agents in a few at a time. After a restart they all call at once, and would otherwise
//! keep clients waiting behind them, and fill memory with what they have to say.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

#[derive(Clone)]
pub(crate) struct Turnstile {
    places: Arc<Semaphore>,
    times: Times,
}

#[derive(Clone, Copy)]
pub(crate) struct Times {
    /// One that takes longer goes on, but no longer holds up the rest.
    pub(crate) inside: Duration,
    /// One that has waited this long comes in anyway. Were it to give up and call again, a queue
    /// longer than its patience would serve only those who had left.
    pub(crate) waiting: Duration,
}

/// Dropping it lets the next one in.
pub(crate) struct Pass {
    _timer: JoinSet<()>,
}

impl Turnstile {
    pub(crate) fn new(places: usize, times: Times) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), times }
    }

    /// In the order of their coming.
    pub(crate) async fn enter(&self) -> Pass {
        let place = timeout(self.times.waiting, self.places.clone().acquire_owned()).await;
        let (mut timer, expiry) = (JoinSet::new(), sleep(self.times.inside));
        timer.spawn(async move {
            expiry.await;
            drop(place);
        });
        Pass { _timer: timer }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);
    const SOON: Duration = Duration::from_millis(1);
    const DEADLINE: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn the_next_comes_in_when_one_leaves() {
        let turnstile = Turnstile::new(1, Times { inside: NEVER, waiting: NEVER });
        let (first, mut second) = (turnstile.enter().await, Box::pin(turnstile.enter()));
        tokio::task::yield_now().await;
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(timeout(DEADLINE, second).await.is_ok());
    }

    #[tokio::test]
    async fn the_next_comes_in_when_one_has_stalled_or_it_has_waited_too_long() {
        for (inside, waiting) in [(SOON, NEVER), (NEVER, SOON)] {
            let turnstile = Turnstile::new(1, Times { inside, waiting });
            let _first = turnstile.enter().await;
            assert!(timeout(DEADLINE, turnstile.enter()).await.is_ok());
        }
    }
}
