//! Calls to the Director: credentials, the envelope, the pause between writes, and work that goes
//! on after its reply.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};
use url::{Position, Url};

use super::config::{Config, Login};
use super::wire::Sort;
use crate::CommandError::{self, Refused, Unknown};
use crate::Context;
use crate::http::{Credentials, Method, Reply, Request, Server};

const BASE: &str = "/liqid/api/v2/";
/// Giving up on a write can leave an edit that only a person may close, so a write is given as
/// long as the vendor's own client gives it.
const WRITE_PATIENCE: Duration = Duration::from_secs(60);
const TASK_PATIENCE: Duration = Duration::from_secs(300);
const FIRST_POLL: Duration = Duration::from_millis(20);
const LAST_POLL: Duration = Duration::from_secs(1);
/// Of the Director's words, in an error.
const QUOTED_CHARS: usize = 200;

/// What an edit is of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scope {
    Group,
    Machine,
}

/// Every write that this driver can send. The Director has calls that reset the fabric, delete
/// groups and erase drives, and they are left out on purpose.
#[derive(Clone, Copy)]
pub(super) enum Write {
    Create(Scope),
    Open(Scope),
    Add(Scope, &'static Sort),
    Remove(Scope, &'static Sort),
    Commit(Scope),
    Cancel(Scope),
    PeerToPeer,
}

impl Write {
    fn path(self) -> String {
        use Scope::{Group, Machine};
        let fixed = match self {
            Self::Add(Group, sort) | Self::Remove(Group, sort) => {
                return format!("predevice/{}", sort.path);
            }
            Self::Add(Machine, sort) | Self::Remove(Machine, sort) => {
                return format!("relate/{}", sort.path);
            }
            Self::Create(Group) => "group",
            Self::Create(Machine) => "machine",
            Self::Open(Group) => "pool/edit",
            Self::Open(Machine) => "fabric/edit",
            Self::Commit(Group) => "pool/done",
            Self::Commit(Machine) => "fabric/reprogram",
            Self::Cancel(Group) => "pool/cancel",
            Self::Cancel(Machine) => "fabric/edit/cancel",
            Self::PeerToPeer => "machine/p2p",
        };
        fixed.to_owned()
    }
}

/// Where to ask about work that goes on: a path, so that no reply can send us to another server.
pub(super) type Task = String;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// It has ended, and the Director no longer says how.
    Forgotten,
}

pub(super) struct Api {
    reader: Server,
    writer: Server,
    login: Login,
    pause: Duration,
    next_write: Mutex<Instant>,
}

impl Api {
    pub(super) fn new(config: &Config, context: &Context) -> Result<Self, String> {
        let server = |patience| {
            let context = Context { patience, ..context.clone() };
            Server::new(&config.url, config.certificate.as_deref(), config.allow_http, &context)
        };
        Ok(Self {
            reader: server(context.patience)?,
            writer: server(context.patience.max(WRITE_PATIENCE))?,
            login: config.login.clone(),
            pause: config.pause,
            next_write: Mutex::new(Instant::now()),
        })
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, String> {
        let absent = || format!("`{BASE}{path}` is not found; is `url` a Liqid Director's?");
        self.list_if_offered(path).await?.ok_or_else(absent)
    }

    /// None if this release of the Director lacks the call.
    pub(super) async fn list_if_offered<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<Vec<T>>, String> {
        let data = self.get(&format!("{BASE}{path}")).await.map_err(|why| why.to_string())?;
        let Some(data) = data else { return Ok(None) };
        serde_json::from_value(data.into()).map(Some).map_err(|why| {
            format!(
                "the reply to `{path}` makes no sense: {}",
                quote(&self.reader, &why.to_string())
            )
        })
    }

    pub(super) async fn one<T: DeserializeOwned>(&self, path: &str) -> Result<T, String> {
        let first = self.list(path).await?.into_iter().next();
        first.ok_or_else(|| format!("the reply to `{path}` is empty"))
    }

    async fn get(&self, path: &str) -> Result<Option<Vec<Value>>, CommandError> {
        match self.exchange(&self.reader, Method::GET, path, None).await? {
            Reply { status: 404, .. } => Ok(None),
            reply => unwrap(&self.reader, path, reply).map(Some),
        }
    }

    /// Waits out the pause, so that what is read next is still fresh when it is written.
    pub(super) async fn rest(&self) {
        let until = *self.next_write.lock().unwrap_or_else(PoisonError::into_inner);
        sleep_until(until).await;
    }

    pub(super) fn skip_pause(&self) {
        self.pause_for(Duration::ZERO);
    }

    fn pause_for(&self, pause: Duration) {
        *self.next_write.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now() + pause;
    }

    /// Returns with the reply, which gives a task if the work is not done.
    pub(super) async fn begin(
        &self,
        write: Write,
        body: &Value,
    ) -> Result<Option<Task>, CommandError> {
        let method = if matches!(write, Write::Remove(..)) { Method::DELETE } else { Method::POST };
        let path = format!("{BASE}{}", write.path());
        self.rest().await;
        let reply = self.exchange(&self.writer, method, &path, Some(body)).await;
        self.pause_for(self.pause);
        let reply = reply?;
        let goes_on = reply.status == 202;
        let data = unwrap(&self.writer, &path, reply)?;
        if !goes_on {
            return Ok(None);
        }
        let link = data.first().and_then(|it| it["links"][0]["href"].as_str()?.parse::<Url>().ok());
        let lost = || Unknown(format!("`{path}` goes on, and the Director does not say where"));
        link.map(|url| Some(url[Position::BeforePath..Position::AfterQuery].into()))
            .ok_or_else(lost)
    }

    /// Returns once the work has ended, unless that was in failure.
    pub(super) async fn write(&self, write: Write, body: &Value) -> Result<Ending, CommandError> {
        let Some(task) = self.begin(write, body).await? else { return Ok(Ending::Succeeded) };
        match self.await_end(&task).await? {
            Ending::Failed => Err(Refused(format!("`{}` has failed", write.path()))),
            ending => Ok(ending),
        }
    }

    /// None while it goes on.
    pub(super) async fn ending(&self, task: &str) -> Result<Option<Ending>, CommandError> {
        let Some(data) = self.get(task).await? else { return Ok(Some(Ending::Forgotten)) };
        Ok(match data.first().and_then(|it| it["command_execution_state"].as_str()) {
            Some("SUCCESS") => Some(Ending::Succeeded),
            Some("FAILURE") => Some(Ending::Failed),
            _ => None,
        })
    }

    /// Fails only with `Unknown`.
    pub(super) async fn await_end(&self, task: &str) -> Result<Ending, CommandError> {
        let (deadline, mut delay) = (Instant::now() + TASK_PATIENCE, FIRST_POLL);
        loop {
            sleep(delay).await;
            delay = LAST_POLL.min(delay * 2);
            let why = match self.ending(task).await {
                Ok(Some(ending)) => {
                    self.pause_for(self.pause);
                    return Ok(ending);
                }
                Ok(None) => format!("the Director is still at work after {TASK_PATIENCE:?}"),
                Err(why) => why.to_string(),
            };
            if Instant::now() >= deadline {
                return Err(Unknown(why));
            }
        }
    }

    async fn exchange(
        &self,
        server: &Server,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, CommandError> {
        let secret;
        let credentials = match &self.login {
            Login::None => Credentials::None,
            Login::Basic(user, source) => {
                secret = server.secret(source).map_err(Refused)?;
                Credentials::Basic(user, &secret)
            }
            Login::Key(source) => {
                secret = server.secret(source).map_err(Refused)?;
                Credentials::Header("X-API-Key", &secret)
            }
        };
        let reply =
            server.send(Request { method, path, credentials, if_match: None, body }).await?;
        if !matches!(reply.status, 401 | 403) {
            return Ok(reply);
        }
        Err(Refused(match &self.login {
            Login::None => "the Director wants `user` and `password`, or `key`".to_owned(),
            Login::Basic(user, _) => format!("the Director refuses user {user} or the password"),
            Login::Key(_) => "the Director refuses the key; it may have been revoked".to_owned(),
        }))
    }
}

/// An envelope can report failure under any status. Without one, a server error may be a proxy's,
/// and says nothing of what the Director did.
fn unwrap(server: &Server, path: &str, reply: Reply) -> Result<Vec<Value>, CommandError> {
    let (call, status) = (path.trim_start_matches(BASE), reply.status);
    let mut body = reply.body.unwrap_or_default();
    let response = &body["response"];
    let errors = response["errors"].as_array().map_or(&[][..], Vec::as_slice);
    let code = response["code"].as_u64().unwrap_or(0);
    if code > 0 || !errors.is_empty() {
        let words = errors.iter().find_map(|it| it["message"].as_str());
        let words = words.map_or_else(|| format!("code {code}"), |it| quote(server, it));
        return Err(Refused(format!("the Director refuses `{call}`: {words}")));
    }
    match (status, body.pointer_mut("/response/data").map(Value::take)) {
        (200..300, Some(Value::Array(data))) => Ok(data),
        (400..500, _) => {
            Err(Refused(format!("the Director refuses `{call}` with status {status}")))
        }
        _ => Err(Unknown(format!("the reply to `{call}` (status {status}) makes no sense"))),
    }
}

fn quote(server: &Server, words: &str) -> String {
    server.scrub(words).chars().filter(|it| !it.is_control()).take(QUOTED_CHARS).collect()
}
