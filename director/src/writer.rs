//! The one task that changes the model. It takes whatever inputs are queued, steps through them
//! and commits once. The core puts that commit before any reply, refusal, snapshot or order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, DirectorMessage};
use laneyard_api::rest::Event;
use laneyard_api::{Code, Problem, TermId};
use laneyard_core::{
    Batch, Effect, Input, Model, SessionId, check_bookkeeping, check_lending, step,
};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, interval, timeout_at};

use crate::stats::Stats;
use crate::store::{Store, StoreError};
use crate::{Error, secret};

const QUEUE: usize = 4096;
const BATCH: usize = 256;
const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);

/// Holds only the newest state for an agent. Dropping it ends the session.
pub(crate) type Outbox = watch::Sender<Option<DirectorMessage>>;

struct Job {
    input: Input,
    /// Comes with `Input::Connected`.
    outbox: Option<Outbox>,
    reply: oneshot::Sender<Result<Model, Problem>>,
}

#[derive(Clone)]
pub(crate) struct Handle {
    queue: mpsc::Sender<Job>,
    snapshots: watch::Receiver<Model>,
    /// Why nothing can be written just now.
    trouble: watch::Receiver<Option<String>>,
    stats: Stats,
}

pub(crate) struct Writer {
    store: Store,
    model: Model,
    queue: mpsc::Receiver<Job>,
    snapshots: watch::Sender<Model>,
    trouble: watch::Sender<Option<String>>,
    stats: Stats,
    /// Says that the lead may have been lost.
    doubt: Arc<Notify>,
    outboxes: BTreeMap<AgentId, (SessionId, Outbox)>,
}

impl Handle {
    pub(crate) fn snapshot(&self) -> Model {
        self.snapshots.borrow().clone()
    }

    pub(crate) fn can_write(&self) -> Result<(), Problem> {
        if self.trouble.borrow().is_none() { Ok(()) } else { Err(self.unavailable()) }
    }

    fn unavailable(&self) -> Problem {
        let why = self.trouble.borrow().clone().unwrap_or_else(|| "it is stopping".into());
        Code::Unavailable.because(format!(
            "the director cannot store changes, as {why}; repeat the request later"
        ))
    }

    pub(crate) fn stats(&self) -> &Stats {
        &self.stats
    }

    /// The first snapshot that satisfies `done`, or the latest at the deadline.
    pub(crate) async fn until(&self, deadline: Instant, done: impl Fn(&Model) -> bool) -> Model {
        let mut snapshots = self.snapshots.clone();
        let _ = timeout_at(deadline, async {
            // Judged on a copy, because the writer cannot publish while a snapshot is borrowed.
            while !done(&{ snapshots.borrow_and_update().clone() }) {
                snapshots.changed().await.ok()?;
            }
            Some(())
        })
        .await;
        self.snapshot()
    }

    /// Returns the model as this input left it, once that is stored. A full queue is a refusal.
    pub(crate) async fn submit(&self, input: Input) -> Result<Model, Problem> {
        self.can_write()?;
        let (reply, result) = oneshot::channel();
        if let Err(TrySendError::Full(_)) = self.queue.try_send(Job { input, outbox: None, reply })
        {
            return Err(Code::Overloaded.because(format!("{QUEUE} changes are waiting already")));
        }
        result.await.unwrap_or_else(|_| Err(self.unavailable()))
    }

    /// For agents, which wait for room: their reports are what empties the queue of work.
    pub(crate) async fn relay(
        &self,
        input: Input,
        outbox: Option<Outbox>,
    ) -> Result<Model, Problem> {
        let (reply, result) = oneshot::channel();
        self.queue.send(Job { input, outbox, reply }).await.map_err(|_| self.unavailable())?;
        result.await.unwrap_or_else(|_| Err(self.unavailable()))
    }
}

impl Writer {
    pub(crate) async fn start(
        mut store: Store,
        doubt: Arc<Notify>,
    ) -> Result<(Self, Handle), Error> {
        let model = take_over(&mut store).await?;
        let (sender, queue) = mpsc::channel(QUEUE);
        let (snapshots, trouble) = (watch::Sender::new(model.clone()), watch::Sender::new(None));
        let (stats, outboxes) = (Stats::default(), BTreeMap::new());
        let handle = Handle {
            queue: sender,
            snapshots: snapshots.subscribe(),
            trouble: trouble.subscribe(),
            stats: stats.clone(),
        };
        Ok((Self { store, model, queue, snapshots, trouble, stats, doubt, outboxes }, handle))
    }

    pub(crate) async fn run(mut self) -> Result<(), Error> {
        let mut ticks = interval(TICK);
        loop {
            let mut jobs = Vec::new();
            tokio::select! {
                taken = self.queue.recv_many(&mut jobs, BATCH) => if taken == 0 { return Ok(()) },
                _ = ticks.tick() => {
                    jobs.push(Job { input: Input::Tick, outbox: None, reply: oneshot::channel().0 });
                }
                () = self.doubt.notified() => self.recover(StoreError::OutOfReach).await?,
            }
            if let Err(error) = self.commit(jobs).await {
                self.recover(error).await?;
            }
        }
    }

    /// If this fails, the replies are dropped, which their callers take as 503.
    async fn commit(&mut self, jobs: Vec<Job>) -> Result<(), StoreError> {
        let (mut batch, mut replies, mut arrivals) =
            (Batch::new(&self.model), Vec::new(), Vec::new());
        for Job { input, outbox, reply } in jobs {
            if let (Input::Connected { agent, session, .. }, Some(outbox)) = (&input, outbox) {
                arrivals.push((agent.clone(), *session, outbox));
            }
            replies.push((reply, batch.step(input, Timestamp::now())));
        }
        for effect in batch.finish() {
            match effect {
                Effect::Store { model, changes, events } => {
                    let stored = self.store.commit((&self.model, &model), &changes, &events).await;
                    stored
                        .inspect_err(|it| drop(self.trouble.send_replace(Some(it.in_brief()))))?;
                    for event in &events {
                        self.stats.follow(event);
                        log(event);
                    }
                }
                Effect::Publish(model) => {
                    self.snapshots.send_replace(model.clone());
                    let stayed = arrivals
                        .drain(..)
                        .filter(|(agent, id, _)| model.session(agent) == Some(*id));
                    self.outboxes.extend(stayed.map(|(agent, id, outbox)| (agent, (id, outbox))));
                    self.model = model;
                    replies.drain(..).for_each(answer);
                }
                Effect::Send(agent, orders) => match self.outboxes.get(&agent) {
                    Some((session, outbox)) if self.model.session(&agent) == Some(*session) => {
                        outbox.send_replace(orders);
                    }
                    _ => drop(self.outboxes.remove(&agent)),
                },
            }
        }
        Ok(())
    }

    /// The commit may or may not have happened, so the model is read again as after a crash.
    async fn recover(&mut self, error: StoreError) -> Result<(), Error> {
        self.trouble.send_replace(Some(error.in_brief()));
        self.outboxes.clear();
        let mut error = Error::Store(error);
        let (mut ticks, mut said) = (interval(RETRY), String::new());
        self.model = loop {
            match error {
                Error::Store(StoreError::Deposed) | Error::Inconsistent(_) => return Err(error),
                // The log may be on the disk that is full.
                _ if std::mem::replace(&mut said, error.to_string()) == said => {}
                _ => tracing::error!("{error}"),
            }
            ticks.tick().await;
            while self.queue.try_recv().is_ok() {}
            match take_over(&mut self.store).await {
                Ok(model) => break model,
                Err(next) => error = next,
            }
        };
        self.snapshots.send_replace(self.model.clone());
        self.trouble.send_replace(None);
        tracing::info!("the database takes changes again");
        Ok(())
    }
}

fn answer((reply, result): (oneshot::Sender<Result<Model, Problem>>, Result<Model, Problem>)) {
    if let Some(fault) = result.as_ref().err().filter(|it| it.code.is(Code::Internal)) {
        tracing::error!("{fault}");
    }
    // The caller may have gone; its change stands.
    let _ = reply.send(result);
}

fn log(event: &Event) {
    if event.kind.starts_with("claim.") || event.kind == "device.found" {
        tracing::debug!(actor = event.actor, event = event.kind, "{}", event.message);
    } else {
        tracing::info!(actor = event.actor, event = event.kind, "{}", event.message);
    }
}

async fn take_over(store: &mut Store) -> Result<Model, Error> {
    let loaded = store.load().await?;
    if let violations @ [_, ..] = &check_lending(&loaded)[..] {
        return Err(Error::Inconsistent(violations.join("; ")));
    }
    // The rest endangers no device, and decomposing cures it, which needs a running director.
    check_bookkeeping(&loaded).iter().for_each(|violation| tracing::error!("{violation}"));
    let input = Input::Takeover(TermId(secret::number()));
    let step = step(&loaded, input, Timestamp::now()).map_err(Box::new)?;
    store.commit((&loaded, &step.model), &step.changes, &step.events).await?;
    Ok(step.model)
}

#[cfg(test)]
mod tests {
    use laneyard_core::Action;
    use sqlx::{Connection, SqliteConnection};

    use super::*;

    #[tokio::test]
    async fn rule_1_what_could_not_be_stored_is_never_seen_and_the_writer_recovers() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let database = crate::store::Database::sqlite(&path).unwrap();
        database.upgrade(folder.path()).await.unwrap();
        let store = Store::take(&database, "").await.unwrap();
        let (writer, handle) = Writer::start(store, Arc::default()).await.unwrap();
        tokio::spawn(writer.run());
        let create = |name: &str| {
            let (name, only_if) = (name.parse().unwrap(), Default::default());
            let action = Action::PutTenant { name, only_if, settings: None };
            handle.submit(Input::Request { actor: "test".into(), action })
        };

        let mut other = SqliteConnection::connect(path.to_str().unwrap()).await.unwrap();
        let fault = "CREATE TRIGGER fault BEFORE INSERT ON tenants WHEN NEW.name = 'lost' \
                     BEGIN SELECT RAISE(ABORT, 'the disk is full'); END";
        sqlx::query(fault).execute(&mut other).await.unwrap();
        assert!(create("lost").await.unwrap_err().code.is(Code::Unavailable));
        let lost = "lost".parse().unwrap();
        assert!(handle.snapshot().tenant(&lost).is_err());

        let model = loop {
            match create("kept").await {
                Ok(model) => break model,
                Err(problem) => assert!(problem.detail.contains("the disk is full"), "{problem}"),
            }
            tokio::task::yield_now().await;
        };
        assert!(model.tenant(&lost).is_err() && handle.can_write().is_ok());
    }
}
