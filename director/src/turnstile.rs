//! Letting agents in a few at a time. After a restart they all call at once, and would otherwise
//! keep clients waiting behind them, and fill memory with what they have to say.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

#[derive(Clone)]
pub(crate) struct Turnstile {
    places: Arc<Semaphore>,
    longest: Duration,
}

/// Dropping it lets the next one in.
pub(crate) struct Pass {
    _timer: JoinSet<()>,
}

impl Turnstile {
    /// One that takes longer than `longest` goes on, but no longer holds up the rest.
    pub(crate) fn new(places: usize, longest: Duration) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), longest }
    }

    /// In the order of their coming.
    pub(crate) async fn enter(&self) -> Pass {
        let place = self.places.clone().acquire_owned().await;
        let (mut timer, expiry) = (JoinSet::new(), tokio::time::sleep(self.longest));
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

    #[tokio::test]
    async fn the_next_comes_in_when_one_leaves_or_has_stalled() {
        let patient = Turnstile::new(1, Duration::from_secs(3600));
        let (first, mut second) = (patient.enter().await, Box::pin(patient.enter()));
        tokio::task::yield_now().await;
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(tokio::time::timeout(Duration::from_secs(60), second).await.is_ok());

        let hasty = Turnstile::new(1, Duration::from_millis(1));
        let _stalled = hasty.enter().await;
        assert!(tokio::time::timeout(Duration::from_secs(60), hasty.enter()).await.is_ok());
    }
}
