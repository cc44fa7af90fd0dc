//! Sending a change, and finding out when it has ended: through its task's monitor, or, where no
//! reply came or an earlier run sent it, through the task service and the passing of time.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use url::Url;

use super::service::{Call, Service};
use super::walk::{Resource, Walk, target};
use crate::CommandError::{self, Refused, Unknown};
use crate::http::{Method, Reply};
use crate::protocol::Change;

/// A service that has neither acted on a request nor listed a task for it after this many
/// time-outs is taken to have dropped it. Redfish offers no proof of that.
const GRACE: u32 = 10;
const FIRST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// A request that has not been seen to end.
#[derive(Clone, Default)]
struct Flight {
    monitor: Option<String>,
    doubted_since: Option<Instant>,
}

#[derive(Default)]
struct State {
    /// The last that this run began. Any other may be an earlier run's.
    change: Option<Change>,
    flight: Option<Flight>,
    /// When an earlier run's requests were first asked about.
    inherited_since: Option<Instant>,
}

pub(super) struct Writer {
    grace: Duration,
    state: Mutex<State>,
}

enum Progress {
    Running,
    /// With the path of what it made.
    Done(Option<String>),
    Failed(String),
    /// The monitor does not say.
    Lost(String),
}

fn made(reply: &Reply) -> Option<String> {
    let path = |text: &String| Url::parse(text).map_or(text.clone(), |url| url.path().to_owned());
    let path = reply.location.as_ref().map(path).map(|it| it.trim_end_matches('/').to_owned());
    path.or_else(|| target(reply.body.as_ref()?))
}

/// None while it has not ended.
fn has_succeeded(task: &Value) -> Option<bool> {
    match task["TaskState"].as_str()? {
        "Completed" => Some(task["TaskStatus"] != "Critical"),
        "Exception" | "Killed" | "Cancelled" => Some(false),
        _ => None,
    }
}

/// Some services give the task itself in place of a monitor.
async fn progress(service: &Service, monitor: &str) -> Result<Progress, String> {
    let call = Call::new(Method::GET, monitor);
    let reply = service.send(&call).await.map_err(|why| why.to_string())?;
    let failed = || Progress::Failed(format!("its task failed{}", service.message(&reply)));
    Ok(match (reply.status, &reply.body) {
        (202, _) => Progress::Running,
        (200, Some(task)) if task.get("TaskState").is_some() => match has_succeeded(task) {
            Some(true) => Progress::Done(None),
            Some(false) => failed(),
            None => Progress::Running,
        },
        (200..=299, Some(_)) => Progress::Done(made(&reply)),
        (400 | 409 | 412, _) => failed(),
        // These could be about the monitor as well as about the request.
        _ => Progress::Lost(service.complaint(&call, &reply)),
    })
}

fn may_be_ours(task: &Resource) -> bool {
    task.text("/Payload/TargetUri").is_none_or(|it| {
        it.contains("/Fabrics/") || it.contains("/MemoryChunks") || it.ends_with("/Systems")
    })
}

impl Writer {
    pub(super) fn new(patience: Duration) -> Self {
        Self { grace: patience * GRACE, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin(&self, change: &Change) {
        self.state().change = Some(change.clone());
    }

    /// Waits for the request to end, and gives the path of what it made, if the service says.
    pub(super) async fn send(
        &self,
        service: &Service,
        call: &Call,
    ) -> Result<Option<String>, CommandError> {
        self.state().flight = Some(Flight::default());
        let result = match service.send(call).await {
            Ok(reply) if reply.status == 202 => self.follow(service, reply).await,
            Ok(reply) if (200..300).contains(&reply.status) => Ok(made(&reply)),
            Ok(reply) => Err(service.failure(call, &reply)),
            Err(error) => Err(error),
        };
        if !matches!(result, Err(Unknown(_))) {
            self.state().flight = None;
        }
        result
    }

    async fn follow(
        &self,
        service: &Service,
        reply: Reply,
    ) -> Result<Option<String>, CommandError> {
        let monitor = reply.location.or_else(|| target(reply.body.as_ref()?));
        let monitor =
            monitor.ok_or_else(|| Unknown("the service began a task, and named none".into()))?;
        self.state().flight = Some(Flight { monitor: Some(monitor.clone()), doubted_since: None });
        let mut pause = FIRST_POLL;
        loop {
            match progress(service, &monitor).await.map_err(Unknown)? {
                Progress::Running => tokio::time::sleep(pause).await,
                Progress::Done(path) => return Ok(path),
                Progress::Failed(why) => return Err(Refused(why)),
                Progress::Lost(why) => return Err(Unknown(why)),
            }
            pause = LONGEST_POLL.min(pause * 2);
        }
    }

    pub(super) async fn conclude(
        &self,
        service: &Service,
        change: &Change,
        has_landed: bool,
    ) -> Result<(), String> {
        let (flight, inherited_since) = {
            let mut state = self.state();
            let is_inherited = state.change.as_ref() != Some(change);
            state
                .flight
                .iter_mut()
                .for_each(|it| _ = it.doubted_since.get_or_insert_with(Instant::now));
            let since =
                is_inherited.then(|| *state.inherited_since.get_or_insert_with(Instant::now));
            (state.flight.clone(), since)
        };
        if let Some(Flight { monitor, doubted_since }) = flight {
            let progress = match &monitor {
                Some(monitor) => Some(progress(service, monitor).await?),
                None => None,
            };
            match progress {
                Some(Progress::Running) => return Err("its task is still running".to_owned()),
                Some(Progress::Done(_) | Progress::Failed(_)) => {}
                Some(Progress::Lost(_)) | None => {
                    let is_shown = has_landed && inherited_since.is_none();
                    self.await_quiet(service, doubted_since.filter(|_| !is_shown)).await?;
                }
            }
            self.state().flight = None;
        }
        match inherited_since {
            Some(since) => self.await_quiet(service, Some(since).filter(|_| !has_landed)).await,
            None => Ok(()),
        }
    }

    /// `unseen_since` is given for a request whose effect no reading has shown.
    async fn await_quiet(
        &self,
        service: &Service,
        unseen_since: Option<Instant>,
    ) -> Result<(), String> {
        // The time first: a task that is listed a moment before it is up must still be seen.
        let left = unseen_since.and_then(|since| self.grace.checked_sub(since.elapsed()));
        let walk = Walk::begin(service).await?;
        if let Some(tasks) = walk.follow(walk.root.link("/Tasks")).await? {
            let tasks = walk.children(&tasks, "/Tasks").await?;
            let is_running = |it: &&Resource| has_succeeded(it.value("")).is_none();
            if let Some(task) = tasks.iter().filter(is_running).find(|it| may_be_ours(it)) {
                return Err(format!("the task {} is still running", task.path));
            }
        }
        match left {
            Some(left) => {
                Err(format!("the service has {} s more to act on it", left.as_secs() + 1))
            }
            None => Ok(()),
        }
    }
}
