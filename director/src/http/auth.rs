//! Who is calling, and in which tenant.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use laneyard_api::rest::Role;
use laneyard_api::{Code, CompositionName, Fingerprint, TenantName};
use laneyard_core::Model;
use laneyard_core::records::{CompositionKey, Token};

use super::extract::{invalid, query_pairs};
use super::{App, Refusal, Reply, refuse, session};

#[derive(Clone)]
pub(super) struct Caller {
    /// `TENANT/TOKEN`, as the history gives it.
    pub(super) name: String,
    pub(super) credential: Credential,
    pub(super) tenant: TenantName,
    role: Role,
    named_a_tenant: bool,
}

/// The hashes of a token and, for a browser, of the session that stands for it.
#[derive(Clone, Copy)]
pub(super) struct Credential {
    pub(super) token: Fingerprint,
    pub(super) session: Option<Fingerprint>,
}

impl Credential {
    pub(super) fn check(self, model: &Model) -> Reply<&Token> {
        match (model.token(self.token), self.session) {
            (Some(token), None) => Ok(token),
            (Some(token), Some(id)) if token.is_signed_in(id, jiff::Timestamp::now()) => Ok(token),
            (_, Some(_)) => Err(session::ended()),
            (None, None) => {
                Err(refuse(Code::Unauthenticated, "the token is wrong, or has been revoked".into()))
            }
        }
    }
}

/// A caller with an admin token. As an argument, it refuses all others before the body is read.
pub(super) struct Admin(pub(super) Caller);

impl Caller {
    pub(super) fn key(&self, name: CompositionName) -> CompositionKey {
        CompositionKey { tenant: self.tenant.clone(), name }
    }

    pub(super) fn require_admin(&self, what: &str) -> Reply<()> {
        match self.role {
            Role::Admin => Ok(()),
            Role::User => Err(refuse(Code::Forbidden, format!("{what} needs an admin token"))),
        }
    }

    /// The only tenant whose affairs the caller is to see, if it is not to see all.
    pub(super) fn confined_to(&self) -> Option<&TenantName> {
        (self.role != Role::Admin || self.named_a_tenant).then_some(&self.tenant)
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
    if tenant != token.tenant && token.role != Role::Admin {
        return Err(refuse(
            Code::Forbidden,
            format!("this token is only for tenant {}", token.tenant),
        ));
    }
    model.tenant(&tenant)?;
    request.extensions_mut().insert(Caller {
        name: format!("{}/{}", token.tenant, token.name),
        credential,
        tenant,
        role: token.role,
        named_a_tenant: named.is_some(),
    });
    let mut response = next.run(request).await;
    // A cookie, unlike a bearer token, does not tell caches that a reply is private.
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Reply<Self> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| refuse(Code::Unauthenticated, "the token was not checked".into()))
    }
}

impl FromRequestParts<App> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        caller.require_admin("this").map(|()| Self(caller))
    }
}
