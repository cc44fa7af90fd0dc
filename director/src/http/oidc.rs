//! Signing people in through OpenID Connect: the code flow, with PKCE. Each sign-in makes a token
//! that expires, so all else treats a person as it does a program.
//!
//! The ID token comes straight from the provider, over TLS and for our secret. As OpenID Connect
//! Core 3.1.3.7 allows, that vouches for it in place of its signature.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use laneyard_api::limits::{DOCUMENT_BYTES, SESSION_LIFE, TEXT_BYTES};
use laneyard_api::{Fingerprint, list};
use laneyard_client::root_cause;
use laneyard_core::records::Token;
use laneyard_core::{Action, Input};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::extract::query_pairs;
use super::{App, Json, session};
use crate::config::{Group, Oidc};
use crate::secret;

/// It carries one sign-in's secrets to the provider and back, so the director keeps nothing.
const COOKIE: &str = "__Host-laneyard-oidc";
const SECONDS_TO_SIGN_IN: u32 = 600;
const CLOCK_SKEW_SECONDS: i64 = 120;

pub(super) fn routes() -> Router<App> {
    let status = async |State(app): State<App>| Json(json!({"enabled": app.provider.is_some()}));
    Router::new()
        .route("/oidc", get(status))
        .route("/oidc/login", get(begin))
        .route("/oidc/callback", get(finish))
}

/// For a person to read, since they get here by a link.
struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (self.0, plain, format!("You are not signed in: {}.\n", self.1)).into_response()
    }
}

fn refused(why: impl Into<String>) -> Failure {
    Failure(StatusCode::FORBIDDEN, why.into())
}

fn broken(why: impl std::fmt::Display) -> Failure {
    tracing::warn!("the OpenID provider cannot be used: {why}");
    Failure(StatusCode::BAD_GATEWAY, format!("the OpenID provider cannot be used: {why}"))
}

#[derive(Clone)]
pub(super) struct Provider {
    pub(super) settings: Oidc,
    pub(super) http: reqwest::Client,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    userinfo_endpoint: Option<Url>,
}

async fn read<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Failure> {
    let mut reply = request.send().await.map_err(|it| broken(root_cause(&it)))?;
    let (status, mut body) = (reply.status(), Vec::new());
    while let Some(chunk) = reply.chunk().await.map_err(|it| broken(root_cause(&it)))? {
        body.extend(chunk);
        if body.len() > DOCUMENT_BYTES {
            return Err(broken("its reply is too large"));
        }
    }
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    match status.is_success() {
        true => serde_json::from_value(json).map_err(broken),
        false => Err(broken(format!(
            "status {status} {:.60}",
            json["error"].as_str().unwrap_or_default()
        ))),
    }
}

impl Provider {
    fn of(app: &App) -> Result<&Self, Failure> {
        let none = || Failure(StatusCode::NOT_FOUND, "this director has no `oidc` section".into());
        app.provider.as_deref().ok_or_else(none)
    }

    async fn discover(&self) -> Result<Discovery, Failure> {
        let issuer = self.settings.issuer.as_str().trim_end_matches('/');
        let found: Discovery =
            read(self.http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        if found.issuer.trim_end_matches('/') != issuer {
            return Err(broken(format!("it calls itself {:.200}", found.issuer)));
        }
        let ends = [&found.authorization_endpoint, &found.token_endpoint];
        let mut ends = ends.iter().copied().chain(&found.userinfo_endpoint);
        if !ends.all(laneyard_client::is_guarded) {
            return Err(broken("one of its endpoints lacks TLS"));
        }
        Ok(found)
    }

    /// What the provider says of the person that this code stands for.
    async fn redeem(&self, code: &str, attempt: &Attempt, back: &str) -> Result<Value, Failure> {
        let (found, Oidc { client_id, client_secret, .. }) =
            (self.discover().await?, &self.settings);
        let encode = |it: &str| form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>();
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", back),
            ("code_verifier", &attempt.verifier),
        ];
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = self
            .http
            .post(found.token_endpoint)
            .basic_auth(encode(client_id), Some(encode(client_secret)));
        let tokens: Value = read(
            request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(body),
        )
        .await?;

        let payload =
            tokens["id_token"].as_str().and_then(|it| BASE64.decode(it.split('.').nth(1)?).ok());
        let mut claims: Value =
            payload.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        check(&claims, &found.issuer, client_id, &attempt.derive("nonce")).map_err(broken)?;
        // Many providers put groups only there.
        if let Some((url, access)) = found.userinfo_endpoint.zip(tokens["access_token"].as_str())
            && claims[self.groups_claim()].is_null()
        {
            let more: BTreeMap<String, Value> =
                read(self.http.get(url).bearer_auth(access)).await?;
            if more.get("sub") != Some(&claims["sub"]) {
                return Err(broken("it has described someone else"));
            }
            more.into_iter().for_each(|(key, value)| claims[key] = value);
        }
        Ok(claims)
    }

    fn groups_claim(&self) -> &str {
        self.settings.groups_claim.as_deref().unwrap_or("groups")
    }

    fn group_of(&self, claims: &Value, tenant: &str) -> Result<&Group, Failure> {
        let theirs = texts(&claims[self.groups_claim()]);
        let is_wanted = |it: &&Group| {
            tenant.is_empty() || it.tenant.clone().unwrap_or_default().as_str() == tenant
        };
        let found = self
            .settings
            .groups
            .iter()
            .filter(is_wanted)
            .find(|it| theirs.contains(&it.name.as_str()));
        found.ok_or_else(|| match list(&theirs) {
            none if none.is_empty() => {
                refused(format!("the provider gave no `{}` for you", self.groups_claim()))
            }
            some if tenant.is_empty() => {
                refused(format!("none of your groups ({some:.500}) has a role here"))
            }
            some => refused(format!("none of your groups ({some:.500}) has a role in {tenant}")),
        })
    }
}

/// A claim may be one text or a list of them.
fn texts(claim: &Value) -> Vec<&str> {
    claim.as_array().into_iter().flatten().chain([claim]).filter_map(Value::as_str).collect()
}

fn check(claims: &Value, issuer: &str, client: &str, nonce: &str) -> Result<(), String> {
    let expires = claims["exp"].as_f64().unwrap_or(0.0);
    let rules = [
        ("iss", claims["iss"] == issuer),
        ("aud", texts(&claims["aud"]).contains(&client)),
        ("azp", claims["azp"].is_null() || claims["azp"] == client),
        ("nonce", claims["nonce"] == nonce),
        ("exp", expires > (Timestamp::now().as_second() - CLOCK_SKEW_SECONDS) as f64),
        ("sub", claims["sub"].is_string()),
    ];
    let wrong = rules.iter().find(|(_, holds)| !holds);
    wrong.map_or(Ok(()), |(name, _)| Err(format!("its ID token has the wrong `{name}`")))
}

/// One browser's way to the provider and back.
struct Attempt {
    verifier: String,
    /// Whether to show the token, for the command line, and not begin a session.
    shows_token: bool,
    /// For one who has roles in several. Empty for the first.
    tenant: String,
}

impl Attempt {
    /// The state and the nonce are seen on the way, and give nothing of the verifier away.
    fn derive(&self, purpose: &str) -> String {
        Fingerprint::of(format!("{purpose} {}", self.verifier)).hex()
    }

    fn cookie(value: &str, seconds: u32) -> (header::HeaderName, String) {
        (
            header::SET_COOKIE,
            format!("{COOKIE}={value}; Max-Age={seconds}; Path=/; HttpOnly; Secure; SameSite=Lax"),
        )
    }

    fn from_cookie(headers: &HeaderMap) -> Option<Self> {
        let mut parts = session::cookie(headers, COOKIE)?.splitn(3, ':');
        let (verifier, shows_token) = (parts.next()?.to_owned(), parts.next()? == "true");
        Some(Self { verifier, shows_token, tenant: parts.next()?.to_owned() })
    }
}

/// The provider sends people back only to addresses that it has been given.
fn callback(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default();
    format!("https://{host}/oidc/callback")
}

async fn begin(State(app): State<App>, uri: Uri, headers: HeaderMap) -> Result<Response, Failure> {
    let (provider, query) = (Provider::of(&app)?, BTreeMap::from_iter(query_pairs(&uri)));
    let tenant = query.get("tenant").map(|it| it.parse::<laneyard_api::TenantName>());
    let tenant = list(tenant.transpose().map_err(|it| refused(it.to_string()))?);
    let attempt =
        Attempt { verifier: secret::hex(), shows_token: query.contains_key("token"), tenant };
    let mut url = provider.discover().await?.authorization_endpoint;
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &provider.settings.client_id),
        ("redirect_uri", &callback(&headers)),
        ("scope", provider.settings.scope.as_deref().unwrap_or("openid profile email groups")),
        ("state", &attempt.derive("state")),
        ("nonce", &attempt.derive("nonce")),
        ("code_challenge", &BASE64.encode(Fingerprint::of(&attempt.verifier).bytes())),
        ("code_challenge_method", "S256"),
    ]);
    let Attempt { verifier, shows_token, tenant } = attempt;
    let cookie = Attempt::cookie(&format!("{verifier}:{shows_token}:{tenant}"), SECONDS_TO_SIGN_IN);
    Ok(([cookie], Redirect::to(url.as_str())).into_response())
}

async fn finish(State(app): State<App>, uri: Uri, headers: HeaderMap) -> Result<Response, Failure> {
    let (provider, query) = (Provider::of(&app)?, BTreeMap::from_iter(query_pairs(&uri)));
    let is_ours =
        |it: &Attempt| query.get("state").is_some_and(|state| *state == it.derive("state"));
    let attempt = Attempt::from_cookie(&headers).filter(is_ours);
    let attempt = attempt.ok_or_else(|| {
        refused("this browser did not begin that sign-in, or took too long; begin again")
    })?;
    let why = || {
        refused(format!("the provider said {:.100}", query.get("error").map_or("nothing", |it| it)))
    };
    let claims =
        provider.redeem(query.get("code").ok_or_else(why)?, &attempt, &callback(&headers)).await?;

    let secret = secret::token();
    let token = token_for(&claims, provider.group_of(&claims, &attempt.tenant)?, &secret)?;
    let (actor, hash) = (format!("{}/{}", token.tenant, token.name), token.hash);
    let unsaved = |it: laneyard_api::Problem| Failure(StatusCode::SERVICE_UNAVAILABLE, it.detail);
    let action = Action::CreateToken(token);
    app.writer.submit(Input::Request { actor: actor.clone(), action }).await.map_err(unsaved)?;
    let (spent, private) = (Attempt::cookie("", 0), [(header::CACHE_CONTROL, "no-store")]);
    if attempt.shows_token {
        let text = format!("Give this to `laneyard login`. It works for 12 hours.\n\n{secret}\n");
        return Ok(([spent], private, text).into_response());
    }
    let (cookie, session) = session::begin(&app, actor, hash).await.map_err(|it| unsaved(*it.0))?;
    // A fragment reaches no server, and this half of the session is no use without the cookie.
    let home = Redirect::to(&format!("/#csrf={}", session.csrf_token));
    Ok((AppendHeaders([spent, cookie]), private, home).into_response())
}

fn token_for(claims: &Value, group: &Group, secret: &str) -> Result<Token, Failure> {
    let known_as =
        ["preferred_username", "email", "sub"].iter().filter_map(|key| claims[key].as_str());
    let person = known_as.map(str::trim).find(|it| !it.is_empty()).unwrap_or("someone");
    let person = person[..person.floor_char_boundary(TEXT_BYTES)].replace(char::is_control, " ");
    let plain =
        person.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let name = format!("{:.60}-{:.8}", plain, secret::hex());
    let name = name.trim_start_matches(['-', '.']).parse().map_err(broken)?;
    let token = Token::new(
        group.tenant.clone().unwrap_or_default(),
        name,
        group.role,
        Fingerprint::of(secret),
    );
    let expires_at = Some(Timestamp::now() + SESSION_LIFE);
    Ok(Token { rights: group.rights.clone(), expires_at, person: Some(person), ..token })
}

#[test]
fn an_id_token_is_refused_for_any_one_wrong_claim() {
    let soon = Timestamp::now().as_second() + 60;
    let right = json!({"iss": "i", "aud": ["x", "c"], "nonce": "n", "exp": soon, "sub": "s"});
    assert_eq!(check(&right, "i", "c", "n"), Ok(()));
    let wrong = [
        ("iss", json!("j")),
        ("aud", json!("x")),
        ("azp", json!("x")),
        ("nonce", json!(null)),
        ("exp", json!(soon - 3600)),
        ("sub", json!(null)),
    ];
    for (name, value) in wrong {
        let mut claims = right.clone();
        claims[name] = value;
        assert!(check(&claims, "i", "c", "n").unwrap_err().contains(name));
    }
}
