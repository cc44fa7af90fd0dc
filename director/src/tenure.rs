//! Whether a leader may still answer from its memory. One that was frozen does not know that it
//! has been replaced, and would deny what its successor has acknowledged.

use std::time::Duration;

use laneyard_api::{Code, Problem};
use tokio::sync::watch;
use tokio::time::Instant;

/// Until when the last beat vouches for the lead.
#[derive(Clone)]
pub(crate) struct Tenure(watch::Receiver<Instant>);

/// Renews a tenure. Dropping it ends that, once what is already vouched for has run out.
pub(crate) struct Beats {
    until: watch::Sender<Instant>,
    /// No standby takes over sooner than this after a beat began.
    term: Duration,
    has_missed: bool,
}

impl Beats {
    pub(crate) fn since(seized: Instant, term: Duration) -> Self {
        Self { until: watch::Sender::new(seized + term), term, has_missed: false }
    }

    pub(crate) fn tenure(&self) -> Tenure {
        Tenure(self.until.subscribe())
    }

    pub(crate) fn landed(&mut self, began: Instant) {
        self.has_missed = false;
        self.until.send_replace(began + self.term);
    }

    /// While the database is away, what was last known is the best answer that there is. One miss
    /// does not show that it is away: the connection may have died while this director was frozen.
    pub(crate) fn missed(&mut self, began: Instant) {
        if std::mem::replace(&mut self.has_missed, true) {
            self.until.send_replace(began + self.term);
        }
    }
}

impl Tenure {
    /// Waits for a beat, unless a recent one covers the moment at which a request arrived.
    pub(crate) async fn cover(mut self, arrived: Instant) -> Result<(), Problem> {
        let covered = self.0.wait_for(|until| *until > arrived).await.map(drop);
        covered.map_err(|_| Code::Unavailable.because("this director no longer leads"))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const TERM: Duration = Duration::from_secs(3);

    fn is_answered(beats: &Beats, arrived: Instant) -> bool {
        beats.tenure().cover(arrived).now_or_never().is_some_and(|it| it.is_ok())
    }

    #[test]
    fn a_beat_covers_one_term_from_when_it_began() {
        let (seized, thawed) = (Instant::now(), Instant::now() + TERM * 10);
        let mut beats = Beats::since(seized, TERM);
        assert!(is_answered(&beats, seized + TERM / 2));
        assert!(!is_answered(&beats, seized + TERM));
        beats.landed(seized + TERM / 2);
        assert!(!is_answered(&beats, thawed));
        beats.landed(thawed);
        assert!(is_answered(&beats, thawed));
    }

    #[test]
    fn only_a_second_miss_in_a_row_shows_that_the_database_is_away() {
        let (seized, thawed) = (Instant::now(), Instant::now() + TERM * 10);
        let mut beats = Beats::since(seized, TERM);
        beats.missed(seized);
        beats.landed(seized);
        beats.missed(thawed);
        assert!(!is_answered(&beats, thawed));
        beats.missed(thawed);
        assert!(is_answered(&beats, thawed));
    }

    #[test]
    fn a_request_that_waits_is_refused_once_the_lead_is_lost() {
        let beats = Beats::since(Instant::now(), TERM);
        let mut waiting = Box::pin(beats.tenure().cover(Instant::now() + TERM * 10));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(beats);
        assert!(waiting.now_or_never().unwrap().unwrap_err().code.is(Code::Unavailable));
    }
}
