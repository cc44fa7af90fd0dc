//! The newest orders for one agent, until its session takes them.
//!
//! More than half of all orders differ from the last only in their stamp. The agent would sync its
//! ledger for each and do nothing, so those wait for the session's next heartbeat. To the agent that
//! is a slow network, which no rule minds.

use std::hash::{DefaultHasher, Hasher};
use std::sync::{Mutex, PoisonError};

use laneyard_api::agent::{DirectorMessage, Stamp};
use tokio::sync::watch;

/// Dropping it ends the session.
pub(crate) struct Outbox {
    letter: watch::Sender<Mutex<Option<DirectorMessage>>>,
    /// Of the last orders, without their stamp.
    digest: Option<u64>,
}

pub(crate) struct Inbox(watch::Receiver<Mutex<Option<DirectorMessage>>>);

pub(crate) fn outbox() -> (Outbox, Inbox) {
    let (letter, inbox) = watch::channel(Mutex::default());
    (Outbox { letter, digest: None }, Inbox(inbox))
}

fn digest(orders: &mut DirectorMessage) -> Option<u64> {
    let blank = Stamp { term: Default::default(), generation: Default::default() };
    let stamp = std::mem::replace(orders.stamp_mut()?, blank);
    let (text, mut hasher) = (serde_json::to_vec(orders), DefaultHasher::new());
    *orders.stamp_mut()? = stamp;
    hasher.write(&text.ok()?);
    Some(hasher.finish())
}

impl Outbox {
    /// Nothing withdraws what has not been taken.
    pub(super) fn put(&mut self, mut orders: Option<DirectorMessage>) {
        let last = std::mem::replace(&mut self.digest, orders.as_mut().and_then(digest));
        self.letter.send_if_modified(|letter| {
            *letter = orders.into();
            self.digest.is_some() && self.digest != last
        });
    }
}

impl Inbox {
    /// Resolves when there are orders that should not wait, or with `false` once the writer has
    /// ended the session.
    pub(crate) async fn news(&mut self) -> bool {
        self.0.changed().await.is_ok()
    }

    pub(crate) fn take(&mut self) -> Option<DirectorMessage> {
        self.0.borrow_and_update().lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use laneyard_api::Generation;
    use laneyard_api::agent::FabricDesired;

    use super::*;

    #[test]
    fn orders_with_only_a_new_stamp_are_kept_but_wake_nobody() {
        let orders = |generation, adopted| {
            let stamp = Stamp { term: Default::default(), generation: Generation(generation) };
            let (entries, memory, power) = Default::default();
            Some(DirectorMessage::Fabric(FabricDesired { stamp, adopted, entries, memory, power }))
        };
        let (mut outbox, mut inbox) = outbox();
        for (sent, is_news) in [
            (orders(1, false), true),
            (orders(2, false), false),
            (orders(3, true), true),
            (None, false),
            (orders(4, true), true),
        ] {
            outbox.put(sent.clone());
            assert_eq!((inbox.news().now_or_never().is_some(), inbox.take()), (is_news, sent));
        }
        outbox.put(orders(5, false));
        outbox.put(orders(6, false));
        assert_eq!((inbox.news().now_or_never(), inbox.take()), (Some(true), orders(6, false)));
    }
}
