//! Browsers' sessions. One has two secrets: a cookie that no script can read, and a CSRF token that
//! only the page's own origin holds. Every request needs both, so neither a forged request nor
//! another service on the same host name, which browsers send the cookie to, can act as the user.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use laneyard_api::limits::SESSION_LIFE;
use laneyard_api::rest::Session;
use laneyard_api::{Code, Fingerprint};
use laneyard_core::{Action, Input};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Caller, Credential};
use super::extract::{Nothing, Query, invalid};
use super::{App, Json, Reply, refuse};
use crate::secret;

const CSRF_HEADER: &str = "x-csrf-token";

type SetCookie = (header::HeaderName, String);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(sign_in, sign_out))
}

/// Ports share their cookies, so each director names its own.
fn cookie_name(app: &App) -> String {
    let prefix = if app.is_tls { "__Host-" } else { "" };
    format!("{prefix}laneyard-{}", hex::encode(&app.seat.authority.fingerprint().bytes()[..4]))
}

fn set_cookie(app: &App, value: &str, seconds: u64) -> SetCookie {
    let (name, secure) = (cookie_name(app), if app.is_tls { "; Secure" } else { "" });
    let rules = format!("Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}");
    (header::SET_COOKIE, format!("{name}={value}; {rules}"))
}

fn proof(cookie: &str, csrf_token: &str) -> Fingerprint {
    Fingerprint::of(format!("{cookie} {csrf_token}"))
}

pub(super) fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
    cookies.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

pub(super) async fn begin(
    app: &App,
    actor: String,
    token: Fingerprint,
) -> Reply<(SetCookie, Session)> {
    let (cookie, csrf_token) = (format!("{token}.{}", secret::hex()), secret::hex());
    let (session, expires_at) = (proof(&cookie, &csrf_token), Timestamp::now() + SESSION_LIFE);
    let action = Action::SignIn { token, session, expires_at };
    app.writer.submit(Input::Request { actor, action }).await?;
    Ok((set_cookie(app, &cookie, SESSION_LIFE.as_secs()), Session { csrf_token, expires_at }))
}

/// None if the request does not claim to come from a session.
pub(super) fn credential(app: &App, headers: &HeaderMap) -> Option<Reply<Credential>> {
    let csrf_token = headers.get(CSRF_HEADER)?.to_str().unwrap_or_default();
    let credential = cookie(headers, &cookie_name(app)).and_then(|cookie| {
        let token = cookie.split_once('.')?.0.parse().ok()?;
        Some(Credential { token, session: Some(proof(cookie, csrf_token)) })
    });
    Some(credential.ok_or_else(ended))
}

pub(super) fn ended() -> super::Refusal {
    refuse(Code::Unauthenticated, "the session has ended; sign in again".into())
}

/// Sign in
///
/// For browsers. It sets an HttpOnly cookie which, sent with the reply's `csrf_token` as
/// `X-CSRF-Token`, stands for the bearer token for 12 hours. A token has at most 32 sessions, and
/// one more ends the oldest.
#[utoipa::path(post, path = "/session", tag = "access",
    responses((status = 201, description = "The session.", body = Session)))]
async fn sign_in(State(app): State<App>, caller: Caller, _: Query<Nothing>) -> Reply {
    let Credential { token, session: None } = caller.credential else {
        return Err(refuse(Code::Forbidden, "a session cannot begin another; send a token".into()));
    };
    let (cookie, session) = begin(&app, caller.name, token).await?;
    Ok((StatusCode::CREATED, [cookie], Json(session)).into_response())
}

/// Sign out
///
/// Ends the session that the request comes from. Its token and its other sessions go on.
#[utoipa::path(delete, path = "/session", tag = "access",
    responses((status = 204, description = "It has ended.")))]
async fn sign_out(State(app): State<App>, caller: Caller, _: Query<Nothing>) -> Reply {
    let Credential { token, session: Some(session) } = caller.credential else {
        return Err(invalid("this request has a token and no session; revoke the token instead"));
    };
    app.act(&caller, Action::SignOut { token, session }, false).await?;
    Ok((StatusCode::NO_CONTENT, [set_cookie(&app, "", 0)]).into_response())
}
