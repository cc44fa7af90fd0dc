//! The one task that changes the model. It takes whatever inputs are queued, steps through them
//! and commits once. The core puts that commit before any reply, refusal, snapshot or order.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::{AgentId, DirectorMessage};
use laneyard_api::rest::Event;
use laneyard_api::{Code, Problem, TermId};
use laneyard_core::{
    Batch, Effect, Input, Model, SessionId, check_bookkeeping, check_lending, step,
};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, interval, timeout_at};

use crate::store::{Store, StoreError};
use crate::{Error, secret};

const QUEUE: usize = 4096;
const BATCH: usize = 256;
const TICK: Duration = Duration::from_secs(1);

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
    can_write: watch::Receiver<bool>,
}

pub(crate) struct Writer {
    store: Store,
    model: Model,
    queue: mpsc::Receiver<Job>,
    snapshots: watch::Sender<Model>,
    can_write: watch::Sender<bool>,
    outboxes: BTreeMap<AgentId, (SessionId, Outbox)>,
}

fn unavailable() -> Problem {
    Code::Unavailable.because("the director cannot write to its database; repeat the request later")
}

impl Handle {
    pub(crate) fn snapshot(&self) -> Model {
        self.snapshots.borrow().clone()
    }

    pub(crate) fn can_write(&self) -> Result<(), Problem> {
        if *self.can_write.borrow() { Ok(()) } else { Err(unavailable()) }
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
        let (reply, result) = oneshot::channel();
        if let Err(TrySendError::Full(_)) = self.queue.try_send(Job { input, outbox: None, reply })
        {
            return Err(Code::Overloaded.because(format!("{QUEUE} changes are waiting already")));
        }
        result.await.unwrap_or_else(|_| Err(unavailable()))
    }

    /// For agents, which wait for room: their reports are what empties the queue of work.
    pub(crate) async fn relay(
        &self,
        input: Input,
        outbox: Option<Outbox>,
    ) -> Result<Model, Problem> {
        let (reply, result) = oneshot::channel();
        self.queue.send(Job { input, outbox, reply }).await.map_err(|_| unavailable())?;
        result.await.unwrap_or_else(|_| Err(unavailable()))
    }
}

impl Writer {
    pub(crate) async fn start(mut store: Store) -> Result<(Self, Handle), Error> {
        let model = take_over(&mut store).await?;
        let (sender, queue) = mpsc::channel(QUEUE);
        let (snapshots, can_write) = (watch::Sender::new(model.clone()), watch::Sender::new(true));
        let handle = Handle {
            queue: sender,
            snapshots: snapshots.subscribe(),
            can_write: can_write.subscribe(),
        };
        Ok((Self { store, model, queue, snapshots, can_write, outboxes: BTreeMap::new() }, handle))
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
                    self.store.commit((&self.model, &model), &changes, &events).await?;
                    events.iter().for_each(log);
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
        self.can_write.send_replace(false);
        self.outboxes.clear();
        let mut error = Error::Store(error);
        let mut ticks = interval(TICK);
        self.model = loop {
            match error {
                Error::Store(StoreError::Deposed) | Error::Inconsistent(_) => return Err(error),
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
        self.can_write.send_replace(true);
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
        tracing::debug!(actor = event.actor, "{}", event.message);
    } else {
        tracing::info!(actor = event.actor, "{}", event.message);
    }
}

async fn take_over(store: &mut Store) -> Result<Model, Error> {
    let loaded = store.take_over().await?;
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
        let (writer, handle) = Writer::start(Store::open(&path).await.unwrap()).await.unwrap();
        tokio::spawn(writer.run());
        let create = |name: &str| {
            let (name, only_if) = (name.parse().unwrap(), Default::default());
            let action = Action::CreateTenant { name, only_if };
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
                Err(problem) => assert!(problem.code.is(Code::Unavailable)),
            }
        };
        assert!(model.tenant(&lost).is_err() && handle.can_write().is_ok());
    }
}
