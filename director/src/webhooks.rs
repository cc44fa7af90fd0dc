//! Posting events to the site's own services, signed as Standard Webhooks has it. Each gets them in
//! order and at least once, however often the director is restarted or replaced.

use std::time::Duration;

use base64::Engine;
use jiff::Timestamp;
use laneyard_api::limits::WAIT;
use laneyard_api::rest::Event;
use laneyard_client::root_cause;
use ring::hmac;
use tokio::time::{Instant, sleep};

use crate::config::Webhook;
use crate::store::{Database, Filter, StoreError};
use crate::writer::Handle;
use crate::{Error, outside_client};

const BATCH: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// An event that has been refused for so long is passed over, or it would hold up all others.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Courier {
    hook: Webhook,
    http: reqwest::Client,
    database: Database,
    writer: Handle,
    sent: u64,
}

impl Courier {
    /// A new webhook starts from now.
    pub(crate) async fn new(
        hook: &Webhook,
        database: &Database,
        writer: &Handle,
    ) -> Result<Self, Error> {
        let (name, now) = (hook.name.as_str(), writer.snapshot().sequence());
        let sent = database.sent_to(name).await?.unwrap_or(now).min(now);
        database.note_sent(name, sent).await?;
        let http = outside_client(&hook.url, hook.ca.as_deref())?;
        Ok(Self {
            hook: hook.clone(),
            http,
            database: database.clone(),
            writer: writer.clone(),
            sent,
        })
    }

    pub(crate) async fn run(mut self) -> Result<(), Error> {
        loop {
            self.writer.stats().webhook_failing(&self.hook.name, false);
            let model =
                self.writer.until(Instant::now() + WAIT, |it| it.sequence() > self.sent).await;
            if let Err(error) = self.catch_up(model.sequence()).await {
                tracing::warn!("webhook {}: {error}", self.hook);
            }
            // Events come in bursts, and each note of progress is a write.
            sleep(FIRST_PAUSE).await;
        }
    }

    async fn catch_up(&mut self, latest: u64) -> Result<(), StoreError> {
        let filter = Filter { tenant: self.hook.tenant.clone(), ..Filter::default() };
        while self.sent < latest {
            let events =
                self.database.events(&filter, self.sent + 1..=latest, false, BATCH).await?;
            for event in events.iter().filter(|it| self.wants(it)) {
                self.deliver(event).await;
            }
            self.sent = events.get(BATCH as usize - 1).map_or(latest, |it| it.sequence);
            self.database.note_sent(self.hook.name.as_str(), self.sent).await?;
        }
        Ok(())
    }

    fn wants(&self, Event { kind, .. }: &Event) -> bool {
        let is_it = |it: &String| it == kind || kind.split('.').next() == Some(it);
        self.hook.types.is_empty() || self.hook.types.iter().any(is_it)
    }

    async fn deliver(&self, event: &Event) {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while let Err(why) = self.post(event).await {
            let number = event.sequence;
            self.writer.stats().webhook_failing(&self.hook.name, true);
            if began.elapsed() > GIVE_UP_AFTER {
                return tracing::error!("webhook {} has missed event {number}: {why}", self.hook);
            }
            tracing::warn!("webhook {} has not taken event {number}: {why}", self.hook);
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        self.writer.stats().webhook_failing(&self.hook.name, false);
    }

    async fn post(&self, event: &Event) -> Result<(), String> {
        // With the time, because a restored database counts through the same numbers again.
        let id = format!("evt_{}_{}", event.sequence, event.time.as_millisecond());
        let (now, body) = (Timestamp::now().as_second(), serde_json::json!(event).to_string());
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.hook.secret);
        let signature = hmac::sign(&key, format!("{id}.{now}.{body}").as_bytes());
        let signature = format!("v1,{}", base64::prelude::BASE64_STANDARD.encode(signature));
        let request =
            (self.http.post(self.hook.url.clone()).header("content-type", "application/json"))
                .header("webhook-id", id)
                .header("webhook-timestamp", now)
                .header("webhook-signature", signature);
        // Its URL may have a secret in it.
        let reply = request.body(body).send().await.map_err(|it| root_cause(&it.without_url()))?;
        if reply.status().is_success() { Ok(()) } else { Err(format!("status {}", reply.status())) }
    }
}
