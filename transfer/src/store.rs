//! Requests to an S3 store, and how long to go on trying them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use laneyard_api::agent::SourceItem;
use laneyard_api::{Prefix, Secret, SourceName};
use laneyard_client::tls::Trust;
use laneyard_client::{http_for, root_cause};
use reqwest::{Method, RequestBuilder, Response};
use rusty_s3::actions::{ListObjectsV2, ListObjectsV2Response};
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::board::Board;
use crate::{Error, Result, checksum};

/// Each request is signed as it is sent, so this need only cover a clock that is behind.
const SIGNED_FOR: Duration = Duration::from_secs(3600);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// How long a store may send nothing of a reply, or take nothing of a request.
pub(crate) const SILENCE: Duration = Duration::from_secs(120);
/// How long a store may be away. One that has never answered may be a mistyped address.
const OUTAGE: Duration = Duration::from_secs(600);
const FIRST_CONTACT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A listing's page, or a manifest.
pub(crate) const DOCUMENT_BYTES: usize = 64 << 20;

pub(crate) struct Store {
    pub(crate) name: SourceName,
    pub(crate) bucket: Bucket,
    pub(crate) credentials: Option<Credentials>,
    /// The source's own folder in the bucket.
    top: Prefix,
    http: reqwest::Client,
    board: Arc<Board>,
    has_answered: AtomicBool,
}

/// Counts the failures of one request.
pub(crate) struct Retry<'a> {
    store: &'a Store,
    since: Option<Instant>,
}

impl Retry<'_> {
    /// Returns the result once it is final, and otherwise pauses.
    pub(crate) async fn settle<T>(&mut self, result: Result<T>) -> Option<Result<T>> {
        let Err(Error::Passing(why)) = &result else {
            if self.since.take().is_some() {
                self.store.board.trouble(None);
            }
            return Some(result);
        };
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        let is_known = self.store.has_answered.load(Ordering::Relaxed);
        if waited > if is_known { OUTAGE } else { FIRST_CONTACT } {
            return Some(result);
        }
        self.store.board.trouble(Some(why));
        tokio::time::sleep((waited / 2).clamp(Duration::from_millis(100), LONGEST_PAUSE)).await;
        None
    }
}

pub(crate) fn header<'a>(reply: &'a Response, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

pub(crate) fn etag(reply: &Response) -> &str {
    header(reply, "etag").unwrap_or_default().trim_matches('"')
}

pub(crate) fn size(reply: &Response) -> Option<u64> {
    header(reply, "content-length")?.parse().ok()
}

/// With keys like these, an ETag only looks like a checksum.
pub(crate) fn is_opaque(reply: &Response) -> bool {
    header(reply, "x-amz-server-side-encryption").is_some_and(|how| how.starts_with("aws:kms"))
}

pub(crate) fn content_md5(sum: checksum::Sum) -> (&'static str, String) {
    ("content-md5", BASE64_STANDARD.encode(sum))
}

/// AWS has it in its host names.
fn region_in(endpoint: &Url) -> Option<&str> {
    let region = endpoint.host_str()?.strip_suffix(".amazonaws.com")?.rsplit('.').next()?;
    Some(region).filter(|it| *it != "s3")
}

impl Store {
    pub(crate) fn new(
        SourceItem { name, spec, .. }: &SourceItem,
        secret: Option<&Secret>,
        board: Arc<Board>,
    ) -> Result<Self> {
        let unusable = |why: &dyn std::fmt::Display| Error::Unable(format!("source {name}: {why}"));
        let (server, rest) = spec.parts();
        let (bucket, top) = rest.split_once('/').unwrap_or((rest, ""));
        let endpoint = Url::parse(server).map_err(|why| unusable(&why))?;
        let trust = spec.option("ca").map_or(Ok(Trust::System), Trust::from_setting);
        let trust = match trust.map_err(|why| unusable(&why))? {
            Trust::Pinned(certificate) => Trust::Certificate(certificate),
            other => other,
        };
        let http = http_for(&endpoint, &trust).connect_timeout(CONNECT_WITHIN);
        let region =
            spec.option("region").or(region_in(&endpoint)).unwrap_or("us-east-1").to_owned();
        let style = spec.option("virtual_host").map_or(UrlStyle::Path, |_| UrlStyle::VirtualHost);
        let credentials = spec.option("access_key").zip(secret);
        Ok(Self {
            http: http.build().map_err(|why| unusable(&root_cause(&why)))?,
            bucket: Bucket::new(endpoint, style, bucket.to_owned(), region)
                .map_err(|why| unusable(&why))?,
            credentials: credentials.map(|(key, secret)| Credentials::new(key, secret.expose())),
            top: top.parse().map_err(|why| unusable(&why))?,
            name: name.clone(),
            board,
            has_answered: AtomicBool::new(false),
        })
    }

    /// The key of something in one of the source's folders.
    pub(crate) fn key(&self, folder: &Prefix, name: &str) -> String {
        self.top.join(&folder.join(name))
    }

    pub(crate) fn retry(&self) -> Retry<'_> {
        Retry { store: self, since: None }
    }

    pub(crate) fn sign<'a, A: S3Action<'a>>(
        &self,
        mut action: A,
        headers: &[(&'static str, String)],
    ) -> RequestBuilder {
        for (name, value) in headers.iter().filter(|(name, _)| name.starts_with("x-amz-")) {
            action.headers_mut().insert(*name, value.clone());
        }
        let method = Method::from_bytes(A::METHOD.to_str().as_bytes()).unwrap_or_default();
        let request = self.http.request(method, action.sign(SIGNED_FOR));
        headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    /// Its URL is left out, since that is as good as a key.
    fn lost(&self, error: reqwest::Error) -> Error {
        Error::Passing(format!(
            "{} cannot be reached: {}",
            self.name,
            root_cause(&error.without_url())
        ))
    }

    pub(crate) fn silent(&self) -> Error {
        Error::Passing(format!("{} has been silent for {} s", self.name, SILENCE.as_secs()))
    }

    async fn hear<T>(&self, reply: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let heard = tokio::time::timeout(SILENCE, reply).await.map_err(|_| self.silent())?;
        heard.map_err(|error| self.lost(error))
    }

    /// One attempt. `what` follows "refuses to".
    pub(crate) async fn ask(&self, request: RequestBuilder, what: &str) -> Result<Response> {
        self.judge(self.hear(request.send()).await?, what).await
    }

    /// The same with no deadline, for a caller that keeps its own.
    pub(crate) async fn tell(&self, request: RequestBuilder, what: &str) -> Result<Response> {
        self.judge(request.send().await.map_err(|error| self.lost(error))?, what).await
    }

    async fn judge(&self, reply: Response, what: &str) -> Result<Response> {
        self.has_answered.store(true, Ordering::Relaxed);
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        // The rest of the body may repeat the request, and its signature.
        let body = self.text(reply).await.unwrap_or_default();
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        let code = code.map_or(status.to_string(), |(code, _)| format!("{code:.64}"));
        let hint = match code.as_str() {
            "SignatureDoesNotMatch" => "; check its secret",
            "InvalidAccessKeyId" => "; check its access_key",
            "PermanentRedirect" | "AuthorizationQueryParametersError" => {
                "; check its address and region"
            }
            "InvalidObjectState" => "; it is archived, and must be brought back in the store first",
            _ => "",
        };
        let why = format!("{} refuses to {what} ({code}){hint}", self.name);
        let status = status.as_u16();
        Err(match status {
            408 | 409 | 429 | 500 | 502.. => Error::Passing(why),
            _ if code == "RequestTimeout" => Error::Passing(why),
            _ => Error::Refused { status, why },
        })
    }

    pub(crate) async fn chunk(&self, reply: &mut Response) -> Result<Option<bytes::Bytes>> {
        self.hear(reply.chunk()).await
    }

    pub(crate) async fn body(&self, mut reply: Response, most: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(&mut reply).await? {
            if body.len() + chunk.len() > most {
                return Err(Error::Unable(format!("{} has sent over {most} bytes", self.name)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    async fn text(&self, reply: Response) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.body(reply, DOCUMENT_BYTES).await?).into_owned())
    }

    /// Tries until it works or is refused, and returns the reply's body.
    pub(crate) async fn call(
        &self,
        request: impl Fn() -> RequestBuilder,
        what: &str,
    ) -> Result<String> {
        let mut retry = self.retry();
        loop {
            let attempt = async { self.text(self.ask(request(), what).await?).await };
            if let Some(result) = retry.settle(attempt.await).await {
                return result;
            }
        }
    }

    /// Of a whole object, or of one of the parts that it was sent in.
    pub(crate) async fn head(&self, key: &str, part: Option<u16>) -> Result<Response> {
        let mut retry = self.retry();
        loop {
            let mut action = self.bucket.head_object(self.credentials.as_ref(), key);
            part.into_iter()
                .for_each(|part| action.query_mut().insert("partNumber", part.to_string()));
            let reply = self.ask(self.sign(action, &[]), &format!("show {key:?}")).await;
            if let Some(result) = retry.settle(reply).await {
                return result;
            }
        }
    }

    /// Some stores tell a part's size only by beginning to send it.
    pub(crate) async fn open_part(&self, key: &str, part: u16) -> Result<Response> {
        let mut retry = self.retry();
        loop {
            let mut action = self.bucket.get_object(self.credentials.as_ref(), key);
            action.query_mut().insert("partNumber", part.to_string());
            let reply = self.ask(self.sign(action, &[]), &format!("give {key:?}")).await;
            if let Some(result) = retry.settle(reply).await {
                return result;
            }
        }
    }

    pub(crate) fn get(&self, key: &str, headers: &[(&'static str, String)]) -> RequestBuilder {
        self.sign(self.bucket.get_object(self.credentials.as_ref(), key), headers)
    }

    /// The page after `token`.
    pub(crate) async fn list(
        &self,
        prefix: &str,
        token: Option<&str>,
    ) -> Result<ListObjectsV2Response> {
        let request = || {
            let mut action = self.bucket.list_objects_v2(self.credentials.as_ref());
            action.with_prefix(prefix);
            token.into_iter().for_each(|token| action.with_continuation_token(token));
            self.sign(action, &[])
        };
        let page = self.call(request, &format!("list {prefix:?}")).await?;
        match ListObjectsV2::parse_response(&page) {
            Ok(page) if token.is_none() || page.next_continuation_token.as_deref() != token => {
                Ok(page)
            }
            _ => Err(Error::Unable(format!("{} does not list objects as S3 does", self.name))),
        }
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.call(|| self.get(key, &[]), &format!("give {key:?}")).await {
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            other => serde_json::from_str(&other?)
                .map_err(|why| Error::Unable(format!("{key:?} cannot be understood: {why}"))),
        }
    }

    /// With `if_new`, what is there already stays.
    pub(crate) async fn write(
        &self,
        key: &str,
        value: &impl Serialize,
        if_new: bool,
    ) -> Result<()> {
        let body = serde_json::to_vec(value).map_err(|why| Error::Unable(why.to_string()))?;
        if body.len() > DOCUMENT_BYTES {
            return Err(Error::Unable(format!("{key:?} would be over {DOCUMENT_BYTES} bytes")));
        }
        let mut headers = vec![content_md5(checksum::of(&body))];
        headers.extend(if_new.then(|| ("if-none-match", "*".to_owned())));
        let put = || self.bucket.put_object(self.credentials.as_ref(), key);
        match self
            .call(|| self.sign(put(), &headers).body(body.clone()), &format!("take {key:?}"))
            .await
        {
            Err(Error::Refused { status: 412, .. }) => Ok(()),
            other => other.map(drop),
        }
    }
}
