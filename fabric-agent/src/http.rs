//! JSON over HTTP to one server, whose credentials go to that server and nowhere else: not to
//! another origin, a log, an error or a recording.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use laneyard_api::Invalid;
use laneyard_client::tls::Trust;
pub(crate) use reqwest::Method;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Host, Url};

use crate::{CommandError, Context};

const REPLY_BYTES: usize = 16 << 20;
const SECRET_BYTES: u64 = 4096;
const WITHHELD: &str = "(withheld)";
/// A key that has one of these in it names a secret, whatever its case.
/// A user's name is among them because it is often the password too.
const SECRET_KEYS: [&str; 7] =
    ["password", "token", "secret", "digest_key", "passphrase", "community", "username"];

/// Where a password or key is kept. The configuration never holds one itself.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum SecretSource {
    File(PathBuf),
    Environment(String),
}

impl TryFrom<Value> for SecretSource {
    type Error = &'static str;

    /// The complaint does not quote what it found, which may be the secret.
    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let only = value.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
        match only.and_then(|(key, value)| Some((key.as_str(), value.as_str()?))) {
            Some(("file", path)) => Ok(Self::File(path.into())),
            Some(("env", name)) => Ok(Self::Environment(name.to_owned())),
            _ => Err("say where the secret is kept, as `{file: PATH}` or `{env: NAME}`"),
        }
    }
}

/// It has no `Debug` or `Display`.
#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

/// The address of a server, with no credentials in it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Origin(Url);

impl TryFrom<String> for Origin {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let refuse = |why: &str| Err(Invalid(why.to_owned()));
        match Url::parse(text.trim()) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                refuse("a `url` must not hold a user's name or password")
            }
            Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(Self(url)),
            _ => refuse("a `url` begins with https:// or http://"),
        }
    }
}

impl Origin {
    /// Whether others on the network could read what is sent to it.
    fn is_exposed(&self) -> bool {
        let is_local = match self.0.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            _ => self.0.host_str() == Some("localhost"),
        };
        self.0.scheme() == "http" && !is_local
    }
}

pub(crate) enum Credentials<'a> {
    None,
    Basic(&'a str, &'a Secret),
    Header(&'static str, &'a Secret),
}

pub(crate) struct Request<'a> {
    pub(crate) method: Method,
    /// From the server's root, with its query; or a whole URL, which must be the server's own.
    pub(crate) path: &'a str,
    pub(crate) credentials: Credentials<'a>,
    pub(crate) if_match: Option<&'a str>,
    pub(crate) body: Option<&'a Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) location: Option<String>,
    pub(crate) etag: Option<String>,
    /// A Redfish session's `X-Auth-Token`.
    pub(crate) token: Option<String>,
    /// Null if there is none. None if it is not JSON.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub(crate) body: Option<Value>,
}

fn present<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

pub(crate) struct Server {
    origin: Origin,
    client: reqwest::Client,
    context: Context,
    allows_exposure: bool,
    /// Those that are in use, to be struck out of whatever the server echoes.
    secrets: Mutex<Vec<String>>,
}

impl Server {
    /// `certificate` is the server's own fingerprint, or a PEM file of authorities. With none, the
    /// machine's store decides. `allow_http` lets credentials cross a network unencrypted.
    pub(crate) fn new(
        origin: &Origin,
        certificate: Option<&str>,
        allow_http: bool,
        context: &Context,
    ) -> Result<Self, String> {
        let certificate = certificate.filter(|_| !context.tape.is_replaying());
        if certificate.is_some_and(|it| ["false", "none", "insecure"].contains(&it)) {
            return Err("a certificate is always checked; give its fingerprint".to_owned());
        }
        let trust = match certificate.map(Trust::from_setting).transpose() {
            Ok(Some(Trust::Pinned(fingerprint))) => Trust::Certificate(fingerprint),
            Ok(None) if origin.0.scheme() == "http" => Trust::Authorities(Vec::new()),
            Ok(trust) => trust.unwrap_or(Trust::System),
            Err(why) => return Err(why.to_string()),
        };
        let client = trust.http_client().no_proxy().timeout(context.patience);
        Ok(Self {
            origin: origin.clone(),
            client: client
                .connect_timeout(context.patience / 2)
                .build()
                .map_err(|it| causes(&it))?,
            context: context.clone(),
            allows_exposure: allow_http,
            secrets: Mutex::default(),
        })
    }

    /// Reads it afresh, so that a password can be changed under a running agent.
    pub(crate) fn secret(&self, source: &SecretSource) -> Result<Secret, String> {
        if self.context.tape.is_replaying() {
            return Ok(Secret(WITHHELD.to_owned()));
        }
        if self.origin.is_exposed() && !self.allows_exposure {
            return Err(format!(
                "credentials would go to {} unencrypted; use https, or set `allow_http: true`",
                self.origin.0
            ));
        }
        let text = match source {
            SecretSource::File(path) => (std::fs::File::open(path))
                .and_then(|file| std::io::read_to_string(std::io::Read::take(file, SECRET_BYTES)))
                .map_err(|why| format!("cannot read {}: {why}", path.display()))?,
            SecretSource::Environment(name) => {
                std::env::var(name).map_err(|_| format!("the variable {name} is not set"))?
            }
        };
        match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
            "" => Err("the password or key is empty".to_owned()),
            text => Ok(self.keep_secret(text.to_owned())),
        }
    }

    pub(crate) fn keep_secret(&self, text: String) -> Secret {
        /// A password, and the tokens of the last few sessions.
        const KEPT: usize = 8;
        let mut secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        secrets.retain(|it| *it != text);
        secrets.insert(0, text.clone());
        secrets.truncate(KEPT);
        Secret(text)
    }

    /// For a server's words that are to go into an error.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        // A server may quote a request's JSON, or put a secret in a URL.
        let forms = secrets.iter().filter(|it| !it.is_empty()).flat_map(|secret| {
            let quoted = Value::from(secret.as_str()).to_string();
            let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            let escaped = quoted[1..quoted.len() - 1].to_owned();
            [secret.clone(), escaped, encoded.replace('+', "%20"), encoded]
        });
        // The longest first, since one may hold another.
        let forms: BTreeSet<_> = forms.map(|it| (it.len(), it)).collect();
        forms.iter().rfold(text.to_owned(), |text, (_, form)| text.replace(form, WITHHELD))
    }

    fn scrubbed(&self, value: &Value) -> Value {
        let field = |(key, value): (&String, &Value)| {
            let is_secret = SECRET_KEYS.iter().any(|it| key.to_lowercase().contains(it));
            let hides = is_secret && value.is_string();
            (self.scrub(key), if hides { WITHHELD.into() } else { self.scrubbed(value) })
        };
        match value {
            Value::String(text) => self.scrub(text).into(),
            Value::Array(items) => items.iter().map(|it| self.scrubbed(it)).collect(),
            Value::Object(fields) => Value::Object(fields.iter().map(field).collect()),
            other => other.clone(),
        }
    }

    /// Any status is a reply. `Refused` means that nothing was sent.
    pub(crate) async fn send(&self, request: Request<'_>) -> Result<Reply, CommandError> {
        let path = || self.scrub(request.path);
        let named = || match request.body {
            Some(body) => format!("{} {} {}", request.method, path(), self.scrubbed(body)),
            None => format!("{} {}", request.method, path()),
        };
        let shown = |reply: &Reply| {
            let shown = Reply {
                status: reply.status,
                location: reply.location.as_ref().map(|it| self.scrub(it)),
                etag: reply.etag.as_ref().map(|it| self.scrub(it)),
                token: reply.token.as_ref().map(|_| WITHHELD.into()),
                body: reply.body.as_ref().map(|it| self.scrubbed(it)),
            };
            serde_json::to_string(&shown).unwrap_or_default()
        };
        let read = |text: &str| serde_json::from_str(text).ok();
        self.context.tape.pass(named, self.send_live(&request), shown, read).await
    }

    async fn send_live(&self, request: &Request<'_>) -> Result<Reply, CommandError> {
        let Origin(base) = &self.origin;
        let elsewhere = || format!("{base} points to another server: {}", self.scrub(request.path));
        let url = (base.join(request.path).ok().filter(|url| url.origin() == base.origin()))
            .ok_or_else(|| CommandError::Refused(elsewhere()))?;
        let mut builder = self.client.request(request.method.clone(), url);
        builder = match request.credentials {
            Credentials::None => builder,
            Credentials::Basic(user, password) => builder.basic_auth(user, Some(password.expose())),
            Credentials::Header(name, secret) => {
                let unfit = |_| CommandError::Refused("the key is not one line of text".to_owned());
                let mut value = HeaderValue::from_str(secret.expose()).map_err(unfit)?;
                value.set_sensitive(true);
                builder.header(name, value)
            }
        };
        builder = request.if_match.iter().fold(builder, |it, tag| it.header("If-Match", *tag));
        builder = request.body.iter().fold(builder, |it, body| it.json(body));

        let failed = |error: reqwest::Error| {
            let was_sent = !error.is_connect() && !error.is_builder();
            let why = format!("{base}: {}", self.scrub(&causes(&error.without_url())));
            if was_sent { CommandError::Unknown(why) } else { CommandError::Refused(why) }
        };
        let built = builder.header("Accept", "application/json").build().map_err(failed)?;
        let basic = built.headers().get(AUTHORIZATION).and_then(|it| it.to_str().ok());
        if let Some(encoded) = basic.and_then(|it| it.strip_prefix("Basic ")) {
            self.keep_secret(encoded.to_owned());
        }
        let mut response = self.client.execute(built).await.map_err(failed)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            bytes.extend(chunk);
            if bytes.len() > REPLY_BYTES {
                return Err(CommandError::Unknown(format!("{base} sent more than 16 MiB")));
            }
        }
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        Ok(Reply {
            status: response.status().as_u16(),
            location: header("Location"),
            etag: header("ETag"),
            token: header("X-Auth-Token").map(|it| self.keep_secret(it).0),
            body: if bytes.is_empty() {
                Some(Value::Null)
            } else {
                serde_json::from_slice(&bytes).ok()
            },
        })
    }
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |it| it.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
