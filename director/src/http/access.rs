//! Routes for tenants, tokens and enrolment.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use laneyard_api::agent::{AgentId, AgentKind, EnrolmentToken};
use laneyard_api::limits::{ENROLMENT_LIFE, LEASE};
use laneyard_api::rest::{
    Enrolment, EnrolmentRequest, Page, Right, Role, Tenant, TenantSettings, Token, TokenRequest,
};
use laneyard_api::{Code, Fingerprint, Period, TenantName, TokenName};
use laneyard_core::{Action, Model, records, view};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Admin, Caller};
use super::extract::{Conditions, Document, Nothing, Optional, Paging, Path, Query, invalid};
use super::{App, Json, Reply, refuse};
use crate::secret;

const USUAL_ENROLMENT_LIFE: Duration = Duration::from_secs(24 * 3600);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(whoami))
        .routes(routes!(list_tenants))
        .routes(routes!(get_tenant, put_tenant))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(create_enrolment))
        .routes(routes!(revoke_agent))
}

fn token_by_hash(model: &Model, hash: Fingerprint) -> Reply<Token> {
    let revoked = || refuse(Code::Unauthenticated, "the token has been revoked".into());
    model.token(hash).map(view::token).ok_or_else(revoked)
}

/// Show the caller's token
#[utoipa::path(get, path = "/whoami", tag = "access",
    responses((status = 200, description = "The token, without its secret.", body = Token)))]
async fn whoami(State(app): State<App>, caller: Caller, _: Query<Nothing>) -> Reply<Json<Token>> {
    token_by_hash(&app.writer.snapshot(), caller.credential.token).map(Json)
}

/// List tenants
#[utoipa::path(get, path = "/tenants", tag = "access", params(Paging),
    responses((status = 200, description = "Tenants, by name. A user sees only their own.", body = Page<Tenant>)))]
async fn list_tenants(
    State(app): State<App>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Reply<Json<Page<Tenant>>> {
    let model = app.writer.snapshot();
    let items = view::tenants(&model, paging.cursor()?)
        .filter(|tenant| caller.confined_to().is_none_or(|own| *own == tenant.name))
        .map(|tenant| view::tenant(&model, tenant));
    Ok(paging.page(items, |tenant| tenant.name.to_string()))
}

/// Show a tenant
#[utoipa::path(get, path = "/tenants/{name}", tag = "access", params(("name" = TenantName, Path)),
    responses((status = 200, description = "The tenant.", body = Tenant)))]
async fn get_tenant(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<TenantName>,
    _: Query<Nothing>,
) -> Reply<Json<Tenant>> {
    if let Some(own) = caller.confined_to().filter(|own| **own != name) {
        return Err(refuse(Code::Forbidden, format!("this request is only for tenant {own}")));
    }
    let model = app.writer.snapshot();
    Ok(Json(view::tenant(&model, model.tenant(&name)?)))
}

/// Create or change a tenant
///
/// For administrators. A body replaces all its settings; without one, they stay. Repeatable.
#[utoipa::path(put, path = "/tenants/{name}", tag = "access",
    params(("name" = TenantName, Path), Conditions), request_body = Option<TenantSettings>,
    responses((status = 200, description = "The tenant.", body = Tenant)))]
async fn put_tenant(
    State(app): State<App>,
    Admin(caller): Admin,
    Path(name): Path<TenantName>,
    Conditions(only_if): Conditions,
    _: Query<Nothing>,
    Optional(settings): Optional<Option<TenantSettings>>,
) -> Reply<Json<Tenant>> {
    let action = Action::PutTenant { name: name.clone(), only_if, settings };
    let model = app.act(&caller, action, false).await?;
    Ok(Json(view::tenant(&model, model.tenant(&name)?)))
}

/// List tokens
///
/// For administrators.
#[utoipa::path(get, path = "/tokens", tag = "access", params(Paging),
    responses((status = 200, description = "The tenant's tokens, without secrets.", body = Page<Token>)))]
async fn list_tokens(
    State(app): State<App>,
    Admin(caller): Admin,
    Query(paging): Query<Paging>,
) -> Reply<Json<Page<Token>>> {
    let model = app.writer.snapshot();
    let items = view::tokens(&model, &caller.tenant, paging.cursor()?).map(view::token);
    Ok(paging.page(items, |token| token.name.to_string()))
}

/// Create a token
///
/// For administrators. Only its hash is kept, so this reply is the one time that it is shown.
#[utoipa::path(post, path = "/tokens", tag = "access", request_body = TokenRequest,
    responses((status = 201, description = "The token, with its secret.", body = Token)))]
async fn create_token(
    State(app): State<App>,
    Admin(caller): Admin,
    _: Query<Nothing>,
    Document(TokenRequest { name, role, rights, valid_for }): Document<TokenRequest>,
) -> Reply<(StatusCode, Json<Token>)> {
    let (secret, role) = (secret::token(), role.unwrap_or(Role::User));
    let hash = Fingerprint::of(&secret);
    if valid_for.is_some_and(|it| it.0.as_secs() == 0 || it.0 > LEASE) {
        return Err(invalid(format!("`valid_for` must be from 1s to {}", Period(LEASE))));
    }
    let rights =
        rights.map(|all| Right::ALL.iter().copied().filter(|it| all.contains(it)).collect());
    let expires_at = valid_for.map(|it| Timestamp::now() + it.0);
    let token = records::Token::new(caller.tenant.clone(), name, role, hash);
    let token = records::Token { rights, expires_at, ..token };
    for right in token.rights() {
        caller.require_right(right, &format!("giving the new token `{right}` among its rights"))?;
    }
    let action = Action::CreateToken(token);
    let token = token_by_hash(&*app.act(&caller, action, false).await?, hash)?;
    Ok((StatusCode::CREATED, Json(Token { token: Some(secret), ..token })))
}

/// Revoke a token
///
/// For administrators.
#[utoipa::path(delete, path = "/tokens/{name}", tag = "access", params(("name" = TokenName, Path)),
    responses((status = 204, description = "It no longer works.")))]
async fn revoke_token(
    State(app): State<App>,
    Admin(caller): Admin,
    Path(name): Path<TokenName>,
    _: Query<Nothing>,
) -> Reply<StatusCode> {
    app.act(&caller, Action::RevokeToken { tenant: caller.tenant.clone(), name }, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Make an enrolment token
///
/// For administrators. It lets one agent get the certificate for one host or fabric, once. It
/// replaces any unused token for that name, and using it revokes the certificate before.
#[utoipa::path(post, path = "/enrolments", tag = "access", request_body = EnrolmentRequest,
    responses((status = 201, description = "The token for the agent's configuration.", body = Enrolment)))]
async fn create_enrolment(
    State(app): State<App>,
    Admin(caller): Admin,
    _: Query<Nothing>,
    Document(EnrolmentRequest { kind, name, valid_for }): Document<EnrolmentRequest>,
) -> Reply<(StatusCode, Json<Enrolment>)> {
    let agent = AgentId::new(kind, &name).map_err(invalid)?;
    let life = valid_for.map_or(USUAL_ENROLMENT_LIFE, |Period(life)| life);
    if life > ENROLMENT_LIFE {
        return Err(invalid("`valid_for` is over the limit of 30 days"));
    }
    let token =
        EnrolmentToken { secret: secret::hex(), authority: app.seat.authority.fingerprint() };
    let (secret, expires_at) = (Fingerprint::of(&token.secret), Timestamp::now() + life);
    app.act(&caller, Action::Invite { agent, secret, expires_at }, false).await?;
    Ok((StatusCode::CREATED, Json(Enrolment { kind, name, token: token.to_string(), expires_at })))
}

/// Revoke an agent's certificate
///
/// For administrators. The agent is cut off at once, and so is any unused enrolment token. What
/// its host or fabric holds stays as it is.
#[utoipa::path(delete, path = "/enrolments/{kind}/{name}", tag = "access",
    params(("kind" = AgentKind, Path), ("name" = String, Path)),
    responses((status = 204, description = "It no longer works.")))]
async fn revoke_agent(
    State(app): State<App>,
    Admin(caller): Admin,
    Path((kind, name)): Path<(AgentKind, String)>,
    _: Query<Nothing>,
) -> Reply<StatusCode> {
    let agent = AgentId::new(kind, &name).map_err(invalid)?;
    app.act(&caller, Action::RevokeAgent(agent), false).await?;
    Ok(StatusCode::NO_CONTENT)
}
