//! The REST client. Replies stay JSON, so that a caller can pass on fields that it does not know.

mod directors;
mod events;
pub mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use laneyard_api::rest::Page;
use laneyard_api::{Code, Period, Problem, TenantName, limits};
pub use reqwest::Method;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use url::Url;

use self::directors::Directors;
pub use self::directors::{is_guarded, parse_urls};
pub use self::events::Events;
use self::tls::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// With several directors, one that is slow to connect is soon passed over.
const HASTY_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a request goes round them while none leads.
const FAILOVER: Duration = Duration::from_secs(10);
const FAILOVER_PAUSE: Duration = Duration::from_millis(50);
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

    /// Whether it was refused for what others, or the tenant itself, hold just now.
    pub fn is_not_now(&self) -> bool {
        self.is(Code::InsufficientCapacity) || self.is(Code::QuotaExceeded)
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
    directors: Arc<Directors>,
    token: String,
    tenant: Option<TenantName>,
}

struct Failure {
    error: Error,
    /// Whether it is certain that nothing came of the request.
    was_not_taken: bool,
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
    /// Of several directors, it follows whichever leads.
    pub fn new(urls: &[Url], token: &str, trust: &Trust) -> Result<Self, Error> {
        let directors = Arc::new(Directors::new(urls)?);
        let token = token.trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Settings("the token is empty or has stray characters in it".into()));
        }
        let patience = if urls.len() > 1 { HASTY_CONNECT_TIMEOUT } else { CONNECT_TIMEOUT };
        let http = http_for(&directors.current(), trust).connect_timeout(patience);
        let http = http.build().map_err(|error| Error::Settings(root_cause(&error)))?;
        Ok(Self { http, directors, token, tenant: None })
    }

    /// Acts in a tenant other than the token's.
    #[must_use]
    pub fn in_tenant(self, tenant: Option<TenantName>) -> Self {
        Self { tenant, ..self }
    }

    /// That of the director that answered last.
    pub fn url(&self) -> Url {
        self.directors.current()
    }

    /// `path` is the segments after `/api/v1`, each taken as plain text.
    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.url();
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

    async fn attempt(
        &self,
        request: &reqwest::Request,
        director: &Url,
    ) -> Result<Response, Failure> {
        let failure = |error, was_not_taken| Failure { error, was_not_taken };
        let copy = request.try_clone().ok_or_else(|| Error::Settings("a bad request".into()));
        let mut request = copy.map_err(|error| failure(error, true))?;
        let url = request.url_mut();
        // Both have a host, so none of this can fail.
        let _ = (
            url.set_scheme(director.scheme()),
            url.set_host(director.host_str()),
            url.set_port(director.port()),
        );
        let response = tokio::select! {
            response = self.http.execute(request) => response,
            () = self.freezing_of(director), if self.directors.count() > 1 => {
                return Err(failure(self.silent(), false));
            }
        };
        let response = response.map_err(|it| failure(self.unreachable(&it), it.is_connect()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match response.json::<Box<Problem>>().await {
            Ok(problem) => {
                let is_a_standby = problem.leader.is_some();
                failure(Error::Refused(problem), is_a_standby)
            }
            Err(_) => failure(self.unexpected(format!("status {status}")), false),
        })
    }

    /// A reply may rightly take an hour, so only another question shows that a director has frozen.
    async fn freezing_of(&self, director: &Url) {
        let mut url = director.clone();
        url.set_path("/healthz");
        loop {
            tokio::time::sleep(HASTY_CONNECT_TIMEOUT).await;
            let asked = self.http.get(url.clone()).timeout(HASTY_CONNECT_TIMEOUT).send().await;
            if asked.is_err_and(|error| error.is_timeout()) {
                return;
            }
        }
    }

    /// For a caller that will wait no longer.
    pub fn silent(&self) -> Error {
        Error::Unreachable { url: self.name(), cause: "it did not answer in time".into() }
    }

    fn name(&self) -> String {
        self.url().as_str().trim_end_matches('/').to_owned()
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

    pub fn if_absent(mut self) -> Self {
        self.builder = self.builder.header("if-none-match", "*");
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
        let request = builder.build().map_err(|error| Error::Settings(root_cause(&error)))?;
        let (began, mut tries, mut leaders_word) = (Instant::now(), 0, None);
        loop {
            let director = client.url();
            let Failure { error, was_not_taken } = match client.attempt(&request, &director).await {
                Ok(response) => return Ok(response),
                Err(failure)
                    if !failure.error.is_passing() || failure.error.is(Code::Overloaded) =>
                {
                    return Err(failure.error);
                }
                Err(failure) => failure,
            };
            let leader = if let Error::Refused(it) = &error { it.leader.as_deref() } else { None };
            client.directors.pass_over(&director, leader);
            // All else can be repeated without harm, but a second token would be refused.
            let can_repeat = was_not_taken || request.method() != Method::POST;
            tries += 1;
            let count = client.directors.count();
            let is_leaders = matches!(&error, Error::Refused(it) if it.leader.is_none());
            if count == 1 || !can_repeat || tries >= count && began.elapsed() > FAILOVER {
                return Err(leaders_word.filter(|_| can_repeat && !is_leaders).unwrap_or(error));
            }
            // Why the leader refuses says more than that another does not lead.
            leaders_word = is_leaders.then_some(error).or(leaders_word);
            if tries % count == 0 {
                tokio::time::sleep(FAILOVER_PAUSE).await;
            }
        }
    }

    /// Writes the reply's body as it comes.
    pub async fn save(mut self, file: &mut impl std::io::Write) -> Result<(), Error> {
        self.builder = self.builder.timeout(limits::WAIT);
        let client = self.client;
        let mut response = self.respond().await?;
        while let Some(chunk) = response.chunk().await.map_err(|it| client.unreachable(&it))? {
            file.write_all(&chunk)
                .map_err(|it| Error::Settings(format!("cannot save it: {it}")))?;
        }
        Ok(())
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
        self.pages(usize::MAX).await
    }

    pub async fn pages(self, most: usize) -> Result<Vec<Value>, Error> {
        let Self { client, builder } = self.query("limit", [limits::PAGE_ITEMS]);
        let (mut items, mut cursor) = (Vec::new(), None);
        for _ in 0..most {
            let builder = builder.try_clone().ok_or_else(|| Error::Settings("a bad URL".into()))?;
            let json = Request { client, builder }.query("cursor", cursor).send().await?.json;
            let page: Page<Value> =
                serde_json::from_value(json).map_err(|e| client.unexpected(e))?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        Ok(items)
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

/// What suits one address: no proxy on loopback, and no certificate store without TLS.
pub fn http_for(url: &Url, trust: &Trust) -> reqwest::ClientBuilder {
    let none = Trust::Authorities(Vec::new());
    let http = if url.scheme() == "https" { trust } else { &none }.http_client();
    if directors::is_local(url) { http.no_proxy() } else { http }
}

/// The innermost cause, which is the one that says what to fix.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    // That is what rustls puts before our own verifier's words.
    root.to_string().trim_start_matches("unexpected error: ").to_owned()
}
