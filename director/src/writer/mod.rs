//! The one task that changes the model. It takes whatever inputs are queued, steps through them
//! and commits once. The core puts that commit before any reply, refusal, snapshot or order.

mod handle;
mod outbox;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::AgentId;
use laneyard_api::rest::Event;
use laneyard_api::{Code, TermId};
use laneyard_core::records::Record;
use laneyard_core::{
    Batch, Change, Effect, Input, Model, SessionId, check_bookkeeping, check_lending, step,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval};

pub(crate) use self::handle::Handle;
use self::handle::{Board, Job, Outcome};
use self::outbox::Outbox;
pub(crate) use self::outbox::outbox;
use crate::store::{Store, StoreError};
use crate::{Error, secret};

const BATCH: usize = 256;
const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Writer {
    store: Store,
    model: Arc<Model>,
    queue: mpsc::UnboundedReceiver<Job>,
    board: Arc<Board>,
    /// Says that the lead may have been lost.
    doubt: Arc<Notify>,
    outboxes: BTreeMap<AgentId, (SessionId, Outbox)>,
}

impl Writer {
    pub(crate) async fn start(
        mut store: Store,
        doubt: Arc<Notify>,
    ) -> Result<(Self, Handle), Error> {
        let model = Arc::new(take_over(&mut store).await?);
        let (board, (sender, queue)) =
            (Arc::new(Board::new(model.clone())), mpsc::unbounded_channel());
        let handle = Handle::new(sender, board.clone());
        Ok((Self { store, model, queue, board, doubt, outboxes: BTreeMap::new() }, handle))
    }

    pub(crate) async fn run(mut self) -> Result<(), Error> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let mut jobs = Vec::new();
            tokio::select! {
                taken = self.queue.recv_many(&mut jobs, BATCH) => if taken == 0 { return Ok(()) },
                _ = ticks.tick() => {
                    let reply = oneshot::channel().0;
                    jobs.push(Job { input: Input::Tick, outbox: None, reply, _place: None });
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
        let mut batch = Batch::new(&self.model);
        let (mut replies, mut arrivals, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for Job { input, outbox, reply, .. } in jobs {
            if let (Input::Connected { agent, session, .. }, Some(outbox)) = (&input, outbox) {
                arrivals.push((agent.clone(), *session, outbox));
            }
            let is_a_request = matches!(input, Input::Request { .. });
            let stepped = batch.step(input, Timestamp::now());
            replies.push((reply, stepped.map(|it| is_a_request.then(|| Arc::new(it.clone())))));
        }
        for effect in batch.finish() {
            match effect {
                Effect::Store { model, changes, events } => {
                    let stored = self.store.commit((&self.model, &model), &changes, &events).await;
                    stored.inspect_err(|it| {
                        drop(self.board.trouble.send_replace(Some(it.in_brief())))
                    })?;
                    for event in &events {
                        self.board.stats.follow(event);
                        log(event);
                    }
                    changed = changes;
                }
                Effect::Publish(model) => {
                    let stayed = arrivals
                        .drain(..)
                        .filter(|(agent, id, _)| model.session(agent) == Some(*id));
                    self.outboxes.extend(stayed.map(|(agent, id, outbox)| (agent, (id, outbox))));
                    self.publish(model);
                    for change in &changed {
                        let (Change::Insert(it) | Change::Update(it) | Change::Delete(it)) = change;
                        if let Record::Composition(it) = it {
                            self.board.bell(&it.key).send_replace(());
                        }
                    }
                    replies.drain(..).for_each(answer);
                }
                Effect::Send(agent, orders) => match self.outboxes.get_mut(&agent) {
                    Some((session, outbox)) if self.model.session(&agent) == Some(*session) => {
                        outbox.put(orders);
                    }
                    _ => drop(self.outboxes.remove(&agent)),
                },
            }
        }
        Ok(())
    }

    fn publish(&mut self, model: Model) {
        self.model = Arc::new(model);
        self.board.snapshots.send_replace(self.model.clone());
    }

    /// The commit may or may not have happened, so the model is read again as after a crash.
    async fn recover(&mut self, error: StoreError) -> Result<(), Error> {
        self.board.trouble.send_replace(Some(error.in_brief()));
        self.outboxes.clear();
        let mut error = Error::Store(error);
        let (mut ticks, mut said) = (interval(RETRY), String::new());
        let model = loop {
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
        self.publish(model);
        self.board.bells.iter().for_each(|bell| bell.send_replace(()));
        self.board.trouble.send_replace(None);
        tracing::info!("the database takes changes again");
        Ok(())
    }
}

fn answer((reply, result): (oneshot::Sender<Outcome>, Outcome)) {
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
    let books = loaded.clone();
    tokio::task::spawn_blocking(move || {
        check_bookkeeping(&books).iter().for_each(|violation| tracing::error!("{violation}"));
    });
    let input = Input::Takeover(TermId(secret::number()));
    let step = step(&loaded, input, Timestamp::now()).map_err(Box::new)?;
    store.commit((&loaded, &step.model), &step.changes, &step.events).await?;
    Ok(step.model)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use laneyard_core::Action;
    use laneyard_core::records::CompositionKey;
    use sqlx::{Connection, SqliteConnection};

    use super::*;

    async fn start(path: &std::path::Path) -> (Writer, Handle) {
        let database = crate::store::Database::sqlite(path).unwrap();
        database.upgrade(path.parent().unwrap()).await.unwrap();
        Writer::start(Store::take(&database, "").await.unwrap(), Arc::default()).await.unwrap()
    }

    fn request(action: Action) -> Input {
        Input::Request { actor: "test".into(), action }
    }

    fn new_tenant(name: &str) -> Input {
        let (name, only_if) = (name.parse().unwrap(), Default::default());
        request(Action::PutTenant { name, only_if, settings: None })
    }

    #[tokio::test]
    async fn a_full_queue_refuses_requests_but_takes_releases_and_reports_in_their_order() {
        let folder = tempfile::tempdir().unwrap();
        let (writer, handle) = start(&folder.path().join("db")).await;
        let names = (0..handle::REQUESTS).map(|number| format!("t{number}"));
        let mut waiting: Vec<_> =
            names.map(|it| Box::pin(handle.submit(new_tenant(&it)))).collect();
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        assert!(handle.submit(new_tenant("late")).await.unwrap_err().code.is(Code::Overloaded));

        let key = CompositionKey { tenant: Default::default(), name: "a".parse().unwrap() };
        let release =
            Action::Decompose { key, only_if: Default::default(), host: None, force: false };
        let mut release = Box::pin(handle.submit(request(release)));
        let mut report = Box::pin(handle.relay(Input::Tick, None));
        assert!((&mut release).now_or_never().is_none() && (&mut report).now_or_never().is_none());

        tokio::spawn(writer.run());
        let last = format!("t{}", handle::REQUESTS - 1).parse().unwrap();
        assert!(release.await.unwrap().tenant(&last).is_ok() && report.await.is_ok());
        assert!(handle.submit(new_tenant("late")).await.is_ok());
    }

    #[tokio::test]
    async fn rule_1_what_could_not_be_stored_is_never_seen_and_the_writer_recovers() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        let (writer, handle) = start(&path).await;
        tokio::spawn(writer.run());
        let create = |name: &str| handle.submit(new_tenant(name));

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
