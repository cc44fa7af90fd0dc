//! The REST client. Replies stay JSON, so that a caller can pass on fields that it does not know.

mod events;
pub mod tls;

use std::time::Duration;

use laneyard_api::rest::Page;
use laneyard_api::{Code, Period, Problem, TenantName, limits};
pub use reqwest::Method;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use url::Url;

pub use self::events::Events;
use self::tls::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the director may take beyond any wait that it was asked for.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Box<Problem>),
    #[error("cannot reach the director at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{url} did not answer as a director would: {what}")]
    Unexpected { url: String, what: String },
    #[error("{0}")]
    Settings(String),
}

impl Error {
    pub fn is(&self, code: Code) -> bool {
        matches!(self, Self::Refused(problem) if problem.code.is(code))
    }

    /// Whether the same request may well be answered in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
            || self.is(Code::Overloaded)
            || self.is(Code::Unavailable)
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
    tenant: Option<TenantName>,
}

/// A call being put together.
#[must_use]
pub struct Request<'a> {
    client: &'a Client,
    builder: RequestBuilder,
}

#[derive(Clone, Debug)]
pub struct Reply {
    /// Whether the work goes on: the status was 202.
    pub in_progress: bool,
    /// Null when the reply has no body.
    pub json: Value,
}

impl Client {
    pub fn new(url: Url, token: &str, trust: &Trust) -> Result<Self, Error> {
        let is_local = match url.host() {
            Some(url::Host::Domain(name)) => name == "localhost",
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let trust = match url.scheme() {
            "https" => trust,
            // A machine without a certificate store can still use the demo.
            "http" if is_local => &Trust::Authorities(Vec::new()),
            _ => {
                let why = "must start with https://, or with http:// on loopback";
                return Err(Error::Settings(format!("the director's URL, {url}, {why}")));
            }
        };
        let token = token.trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Settings("the token is empty or has stray characters in it".into()));
        }
        let mut http = trust.http_client().connect_timeout(CONNECT_TIMEOUT);
        if is_local {
            http = http.no_proxy();
        }
        let http = http.build().map_err(|error| Error::Settings(root_cause(&error)))?;
        Ok(Self { http, url, token, tenant: None })
    }

    /// Acts in a tenant other than the token's.
    #[must_use]
    pub fn in_tenant(self, tenant: Option<TenantName>) -> Self {
        Self { tenant, ..self }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// `path` is the segments after `/api/v1`, each taken as plain text.
    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        let builder =
            self.http.request(method, url).bearer_auth(&self.token).timeout(REPLY_TIMEOUT);
        Request { client: self, builder }.query("tenant", self.tenant.as_ref())
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }

    /// For a caller that will wait no longer.
    pub fn silent(&self) -> Error {
        Error::Unreachable { url: self.name(), cause: "it did not answer in time".into() }
    }

    fn name(&self) -> String {
        self.url.as_str().trim_end_matches('/').to_owned()
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        let cause = match root_cause(error) {
            cause if cause.contains("UnknownIssuer") => {
                "its certificate is from an unknown authority; pass --ca with the fingerprint that \
                 the director prints when it starts"
                    .to_owned()
            }
            cause => cause,
        };
        Error::Unreachable { url: self.name(), cause }
    }

    fn unexpected(&self, what: impl ToString) -> Error {
        Error::Unexpected { url: self.name(), what: what.to_string() }
    }
}

impl<'a> Request<'a> {
    /// Adds a parameter for each value, so `None` adds nothing.
    pub fn query(mut self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        for value in values {
            self.builder = self.builder.query(&[(name, value.to_string())]);
        }
        self
    }

    pub fn flag(self, name: &str, on: bool) -> Self {
        self.query(name, on.then_some(true))
    }

    /// Asks the director to hold its reply until the work is done, or for this long.
    pub fn wait(mut self, period: Duration) -> Self {
        self.builder = self.builder.timeout(period + REPLY_TIMEOUT);
        self.query("wait", [Period(period)])
    }

    pub fn if_match(mut self, etag: &str) -> Self {
        self.builder = self.builder.header("if-match", format!("\"{etag}\""));
        self
    }

    pub fn json(mut self, body: &Value) -> Self {
        self.builder = self.builder.json(body);
        self
    }

    /// Sends a file as it was saved, so that the lines in any complaint are the file's own.
    pub fn document(mut self, bytes: Vec<u8>) -> Self {
        self.builder = self.builder.header("content-type", "application/yaml").body(bytes);
        self
    }

    async fn respond(self) -> Result<Response, Error> {
        let Self { client, builder } = self;
        let response = builder.send().await.map_err(|error| client.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match response.json().await {
            Ok(problem) => Error::Refused(problem),
            Err(_) => client.unexpected(format!("status {status}")),
        })
    }

    pub async fn send(self) -> Result<Reply, Error> {
        let client = self.client;
        let response = self.respond().await?;
        let in_progress = response.status() == reqwest::StatusCode::ACCEPTED;
        let json = match response.bytes().await.map_err(|error| client.unreachable(&error))? {
            body if body.is_empty() => Value::Null,
            body => serde_json::from_slice(&body).map_err(|error| client.unexpected(error))?,
        };
        Ok(Reply { in_progress, json })
    }

    /// Every item of a list, however many pages it has.
    pub async fn all(self) -> Result<Vec<Value>, Error> {
        let Self { client, builder } = self.query("limit", [limits::PAGE_ITEMS]);
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let builder = builder.try_clone().ok_or_else(|| Error::Settings("a bad URL".into()))?;
            let json = Request { client, builder }.query("cursor", cursor).send().await?.json;
            let page: Page<Value> =
                serde_json::from_value(json).map_err(|e| client.unexpected(e))?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    /// The reply, for a caller that passes none of it on.
    pub async fn read<T: DeserializeOwned>(self) -> Result<T, Error> {
        let client = self.client;
        serde_json::from_value(self.send().await?.json).map_err(|error| client.unexpected(error))
    }

    pub async fn read_all<T: DeserializeOwned>(self) -> Result<Vec<T>, Error> {
        let client = self.client;
        serde_json::from_value(self.all().await?.into()).map_err(|error| client.unexpected(error))
    }

    /// Reads the reply as server-sent events.
    pub async fn events(mut self) -> Result<Events<'a>, Error> {
        self.builder = self.builder.timeout(limits::WAIT);
        let client = self.client;
        Ok(Events::new(client, self.respond().await?))
    }
}

/// The innermost cause, which is the one that says what to fix.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    // That is what rustls puts before our own verifier's words.
    root.to_string().trim_start_matches("unexpected error: ").to_owned()
}
