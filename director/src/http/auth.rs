//! Who is calling, in which tenant, and what they may do.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::middleware::Next;
use jiff::Timestamp;
use laneyard_api::rest::{Right, Role};
use laneyard_api::{Code, CompositionName, Fingerprint, TenantName};
use laneyard_core::Model;
use laneyard_core::records::{CompositionKey, Token};
use tokio::time::Instant;

use super::extract::{invalid, query_pairs};
use super::trace::{self, Actor};
use super::{App, Refusal, Reply, refuse, session};

/// They are not `GET`, but change nothing of a tenant's.
const HARMLESS: [&str; 2] = ["/session", "/doctor"];

#[derive(Clone)]
pub(super) struct Caller {
    /// `TENANT/TOKEN`, as the history gives it.
    pub(super) name: String,
    pub(super) credential: Credential,
    pub(super) tenant: TenantName,
    role: Role,
    rights: Vec<Right>,
    named_a_tenant: bool,
    is_at_home: bool,
}

/// The hashes of a token and, for a browser, of the session that stands for it.
#[derive(Clone, Copy)]
pub(super) struct Credential {
    pub(super) token: Fingerprint,
    pub(super) session: Option<Fingerprint>,
}

impl Credential {
    pub(super) fn check(self, model: &Model) -> Reply<&Token> {
        let (now, refuse) =
            (Timestamp::now(), |why: &str| refuse(Code::Unauthenticated, why.into()));
        match (model.token(self.token), self.session) {
            (Some(token), None) if token.has_expired(now) => Err(refuse("the token has expired")),
            (Some(token), None) => Ok(token),
            (Some(it), Some(id)) if it.is_signed_in(id, now) && !it.has_expired(now) => Ok(it),
            (_, Some(_)) => Err(session::ended()),
            (None, None) => Err(refuse("the token is wrong, or has been revoked")),
        }
    }
}

impl Caller {
    pub(super) fn key(&self, name: CompositionName) -> CompositionKey {
        CompositionKey { tenant: self.tenant.clone(), name }
    }

    pub(super) fn require(&self, role: Role, what: &str) -> Reply<()> {
        let article = if role == Role::User { "a" } else { "an" };
        let why = || {
            format!(
                "{what} needs {article} {role} token, and this is a token of role {}",
                self.role
            )
        };
        if self.role >= role { Ok(()) } else { Err(refuse(Code::Forbidden, why())) }
    }

    fn has(&self, right: Right) -> bool {
        self.rights.contains(&right) || right == Right::Audit && self.role >= Role::Operator
    }

    pub(super) fn require_right(&self, right: Right, what: &str) -> Reply<()> {
        let why = || format!("{what} needs a token with the right `{right}`");
        if self.has(right) { Ok(()) } else { Err(refuse(Code::Forbidden, why())) }
    }

    /// A tenant's data is its own to give up.
    pub(super) fn require_leave_to_erase(&self) -> Reply<()> {
        match self.is_at_home {
            true => Ok(()),
            false => self.require_right(Right::Erase, "erasing what another tenant holds"),
        }
    }

    /// The only tenant whose affairs the caller is to see, if it is not to see all.
    pub(super) fn confined_to(&self) -> Option<&TenantName> {
        (!self.has(Right::Audit) || self.named_a_tenant).then_some(&self.tenant)
    }

    /// What holds of every route, so that none can forget it.
    fn check(&self, home: &TenantName, is_a_change: bool) -> Reply<()> {
        let may_visit =
            if is_a_change { self.role >= Role::Operator } else { self.has(Right::Audit) };
        if !self.is_at_home && !may_visit {
            return Err(refuse(Code::Forbidden, format!("this token is only for tenant {home}")));
        }
        if is_a_change { self.require(Role::User, "a change") } else { Ok(()) }
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Reply<Fingerprint> {
    let header = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match header.and_then(|value| value.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(Fingerprint::of(secret.trim()))
        }
        _ => Err(refuse(
            Code::Unauthenticated,
            "send a token, as `Authorization: Bearer TOKEN`".into(),
        )),
    }
}

pub(super) async fn authenticate(
    State(app): State<App>,
    mut request: Request,
    next: Next,
) -> Reply {
    if let Some(tenure) = app.tenure.clone() {
        tenure.cover(Instant::now()).await?;
    }
    let (headers, model) = (request.headers(), app.writer.snapshot());
    let credential = match bearer(headers) {
        Ok(token) => Credential { token, session: None },
        Err(refusal) => session::credential(&app, headers).unwrap_or(Err(refusal))?,
    };
    let token = credential.check(&model)?;
    let named = query_pairs(request.uri()).find(|(name, _)| name == "tenant");
    let named =
        named.map(|(_, tenant)| tenant.parse::<TenantName>()).transpose().map_err(invalid)?;
    let tenant = named.clone().unwrap_or_else(|| token.tenant.clone());
    let caller = Caller {
        name: [token.tenant.as_str(), token.name.as_str()].join("/"),
        credential,
        is_at_home: tenant == token.tenant,
        tenant,
        role: token.role,
        rights: token.rights(),
        named_a_tenant: named.is_some(),
    };
    let is_a_read = [Method::GET, Method::HEAD].contains(request.method());
    caller.check(&token.tenant, !is_a_read && !HARMLESS.contains(&request.uri().path()))?;
    model.tenant(&caller.tenant)?;
    // A request may wait for an hour, and a snapshot would keep all that has changed since.
    drop(model);
    let _turn = app.turns.for_request(request.method(), request.uri().path())?;
    let actor = Actor(caller.name.clone());
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    // A cookie, unlike a bearer token, does not tell caches that a reply is private.
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if !trace::is_quiet(is_a_read, response.status()) {
        response.extensions_mut().insert(actor);
    }
    Ok(response)
}

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Reply<Self> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| refuse(Code::Unauthenticated, "the token was not checked".into()))
    }
}

macro_rules! at_least {
    ($($role:ident),+) => {$(
        /// As an argument, it refuses a caller of a lesser role before the body is read.
        pub(super) struct $role(pub(super) Caller);

        impl FromRequestParts<App> for $role {
            type Rejection = Refusal;

            async fn from_request_parts(parts: &mut Parts, app: &App) -> Reply<Self> {
                let caller = Caller::from_request_parts(parts, app).await?;
                caller.require(Role::$role, "this").map(|()| Self(caller))
            }
        }
    )+};
}

at_least!(Operator, Admin);
