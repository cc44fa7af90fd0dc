//! One Redfish service: logging in and out, and turning its refusals into words.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::http::{Credentials, Method, Reply, Request, Secret, SecretSource, Server};
use crate::{CommandError, CommandError::Refused};

const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const REDIRECTS: usize = 3;
/// Services lock an account after a few failures, so a password that failed is rested.
const REST: Duration = Duration::from_secs(300);
const MESSAGE_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Auth {
    #[default]
    Session,
    Basic,
}

pub(super) struct Account {
    pub(super) user: String,
    pub(super) password: SecretSource,
    pub(super) auth: Auth,
}

#[derive(Default)]
struct Login {
    /// Its token, and where it is deleted.
    session: Option<(Secret, Option<String>)>,
    rejected: Option<(Secret, Instant)>,
}

pub(super) struct Service {
    server: Server,
    account: Account,
    login: Mutex<Login>,
}

/// A request, less its credentials.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) if_match: Option<String>,
    pub(super) body: Option<Value>,
}

impl Call {
    pub(super) fn new(method: Method, path: &str) -> Self {
        Self { method, path: path.to_owned(), if_match: None, body: None }
    }

    pub(super) fn post(path: &str, body: Value) -> Self {
        Self { body: Some(body), ..Self::new(Method::POST, path) }
    }

    fn with<'a>(&'a self, credentials: Credentials<'a>) -> Request<'a> {
        let (if_match, body) = (self.if_match.as_deref(), self.body.as_ref());
        Request { method: self.method.clone(), path: &self.path, credentials, if_match, body }
    }
}

impl Service {
    pub(super) fn new(server: Server, account: Account) -> Self {
        Self { server, account, login: Mutex::default() }
    }

    /// `Refused` means that the service has not acted on it.
    pub(super) async fn send(&self, call: &Call) -> Result<Reply, CommandError> {
        let mut reply = self.send_as_user(call).await?;
        for _ in 0..REDIRECTS {
            let has_moved = matches!(reply.status, 307 | 308)
                || matches!(reply.status, 301 | 302) && call.method == Method::GET;
            let Some(path) = reply.location.clone().filter(|_| has_moved) else { break };
            reply = self.send_as_user(&Call { path, ..call.clone() }).await?;
        }
        Ok(reply)
    }

    async fn send_as_user(&self, call: &Call) -> Result<Reply, CommandError> {
        if self.account.auth == Auth::Basic {
            let password = self.password(&*self.login.lock().await)?;
            let credentials = Credentials::Basic(&self.account.user, &password);
            let reply = self.server.send(call.with(credentials)).await?;
            return match reply.status {
                401 => Err(self.reject(&mut *self.login.lock().await, password)),
                _ => Ok(reply),
            };
        }
        let token = self.token(None).await?;
        let reply = self.server.send(call.with(header(&token))).await?;
        if reply.status != 401 {
            return Ok(reply);
        }
        let token = self.token(Some(&token)).await?;
        self.server.send(call.with(header(&token))).await
    }

    /// Of the requests that find one token `spent`, only the first logs in again.
    async fn token(&self, spent: Option<&Secret>) -> Result<Secret, CommandError> {
        let mut login = self.login.lock().await;
        login.session.take_if(|(token, _)| spent.is_some_and(|it| it.expose() == token.expose()));
        if let Some((token, _)) = &login.session {
            return Ok(token.clone());
        }
        let password = self.password(&login)?;
        let body = json!({"UserName": self.account.user, "Password": password.expose()});
        let call = Call::post(SESSIONS, body);
        let failed = |why| Refused(format!("cannot log in: {why}"));
        let reply = self.server.send(call.with(Credentials::None)).await;
        let reply = reply.map_err(|why| failed(why.to_string()))?;
        match (reply.status, &reply.token) {
            (200..=299, Some(token)) => {
                let token = self.server.keep_secret(token.clone());
                login.session = Some((token.clone(), reply.location));
                Ok(token)
            }
            (200..=299, None) => Err(failed("it sent no token; try `auth: basic`".to_owned())),
            (401 | 403, _) => Err(self.reject(&mut login, password)),
            _ => Err(failed(self.complaint(&call, &reply))),
        }
    }

    fn password(&self, login: &Login) -> Result<Secret, CommandError> {
        let password = self.server.secret(&self.account.password).map_err(Refused)?;
        match &login.rejected {
            Some((last, at)) if last.expose() == password.expose() && at.elapsed() < REST => {
                Err(self.rejection())
            }
            _ => Ok(password),
        }
    }

    fn reject(&self, login: &mut Login, password: Secret) -> CommandError {
        login.rejected = Some((password, Instant::now()));
        self.rejection()
    }

    fn rejection(&self) -> CommandError {
        Refused(self.scrub(&format!("the service refuses the password of {}", self.account.user)))
    }

    pub(super) async fn log_out(&self) {
        let Some((token, Some(path))) = self.login.lock().await.session.take() else { return };
        // If this fails, the session times out.
        let _ = self.server.send(Call::new(Method::DELETE, &path).with(header(&token))).await;
    }

    /// For any text that holds the service's words, its links included.
    pub(super) fn scrub(&self, text: &str) -> String {
        self.server.scrub(text).chars().filter(|c| !c.is_control()).collect()
    }

    /// What the service says of an error or of a failed task, to follow other words.
    pub(super) fn message(&self, reply: &Reply) -> String {
        let places =
            ["/error/@Message.ExtendedInfo/0/Message", "/error/message", "/Messages/0/Message"];
        let found = places.iter().find_map(|it| reply.body.as_ref()?.pointer(it)?.as_str());
        // Cut only after scrubbing, or half a secret could be left.
        let cut = |text| self.scrub(text).chars().take(MESSAGE_CHARS).collect::<String>();
        found.map(|text| format!(": {}", cut(text))).unwrap_or_default()
    }

    pub(super) fn complaint(&self, Call { method, path, .. }: &Call, reply: &Reply) -> String {
        let hint = if reply.status == 412 { " (someone else has just changed it)" } else { "" };
        format!("{method} {} gave {}{hint}{}", self.scrub(path), reply.status, self.message(reply))
    }

    /// For a write that did not succeed. After a server's or a gateway's error it may yet.
    pub(super) fn failure(&self, call: &Call, reply: &Reply) -> CommandError {
        match reply.status {
            400..=499 | 501 | 503 => Refused(self.complaint(call, reply)),
            _ => CommandError::Unknown(self.complaint(call, reply)),
        }
    }
}

fn header(token: &Secret) -> Credentials<'_> {
    Credentials::Header("X-Auth-Token", token)
}
