//! What a director does now and then, beside the writer. A failure waits for the next turn.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::interval;

use crate::writer::Handle;
use crate::{Error, Seat};

const PACE: Duration = Duration::from_secs(60);

pub(crate) async fn stay_listed(seat: Arc<Seat>) -> Result<(), Error> {
    let mut turns = interval(PACE);
    loop {
        turns.tick().await;
        if let Err(error) = seat.database.announce(&seat.url).await {
            tracing::debug!("cannot list this director: {error}");
        }
    }
}

pub(crate) async fn trim_history(seat: Arc<Seat>, writer: Handle) -> Result<(), Error> {
    let mut turns = interval(PACE);
    loop {
        turns.tick().await;
        let oldest = Timestamp::now() - seat.config.keep_history();
        let surplus = writer.snapshot().sequence().saturating_sub(seat.config.max_events());
        if let Err(error) = seat.database.forget(oldest, surplus).await {
            tracing::warn!("cannot drop old history: {error}");
        }
    }
}
