//! Which handler has which path, and what wraps them.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use futures_util::TryFutureExt;
use laneyard_api::Code;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tower_service::Service;
use utoipa_axum::router::OpenApiRouter;
use utoipa_swagger_ui::SwaggerUi;

use super::{
    App, Json, Rehearsal, Reply, Shared, access, agents, auth, compositions, console, doctor,
    events, inventory, monitoring, oidc, openapi, refuse, regions, rehearsal, session, site,
    sources, trace, upkeep, volumes,
};

const API: &str = "/api/v1";

/// Every route that takes a token.
pub(super) fn api() -> OpenApiRouter<App> {
    (OpenApiRouter::new().merge(compositions::routes()))
        .merge(volumes::routes())
        .merge(regions::routes())
        .merge(sources::routes())
        .merge(inventory::routes())
        .merge(upkeep::routes())
        .merge(events::routes())
        .merge(access::routes())
        .merge(session::routes())
        .merge(doctor::routes())
        .merge(monitoring::routes())
        .merge(site::routes())
}

/// What answers on a listener. The trace is no layer and the API is not nested, because axum copies
/// each of those for every request, which a small read feels.
#[derive(Clone)]
pub(crate) struct Routes {
    /// With what is under `API`. A standby has neither, and logs no requests.
    leader: Option<(App, Router)>,
    rest: Router,
}

impl Routes {
    pub(crate) fn leading(app: App) -> Self {
        Self::new(app, None)
    }

    pub(crate) fn demo(app: &App, rehearsals: mpsc::Sender<Rehearsal>) -> Self {
        Self::new(App(Arc::new(Shared { is_tls: false, ..Shared::clone(app) })), Some(rehearsals))
    }

    pub(crate) fn standby(leader: watch::Receiver<Option<String>>) -> Self {
        Self { leader: None, rest: site::standby_router(leader) }
    }

    fn new(app: App, rehearsals: Option<mpsc::Sender<Rehearsal>>) -> Self {
        let guard = middleware::from_fn_with_state(app.clone(), auth::authenticate);
        // The check wraps the whole API, its fallbacks included, so that no route can forget it.
        let guarded = Router::from(api())
            .merge(rehearsal::routes(rehearsals))
            .fallback(async |uri: Uri| {
                refuse(Code::NotFound, format!("there is no route {}", uri.path()))
            })
            .method_not_allowed_fallback(async || {
                refuse(Code::MethodNotAllowed, "see /docs".into())
            })
            .layer(guard.clone());
        let description = Arc::new(openapi());
        let open = Router::new()
            .route("/openapi.json", get(async move || Json(description).into_response()))
            .route("/healthz", get(async || Json(json!({"status": "ok"}))))
            .route("/readyz", get(ready));
        let docs = utoipa_swagger_ui::Config::from("/openapi.json")
            .validator_url("none")
            .use_base_layout();
        let api = guarded.merge(open.clone()).with_state(app.clone());
        let rest = open
            .route("/metrics", get(monitoring::metrics).layer(guard))
            .merge(oidc::routes())
            .merge(SwaggerUi::new("/docs").config(docs))
            .route("/agent/{kind}/{name}/enrol", post(agents::enrol))
            .route("/agent/{kind}/{name}/renew", post(agents::renew))
            .route("/agent/{kind}/{name}/session", get(agents::session))
            .fallback(console::serve)
            .with_state(app.clone());
        Self { leader: Some((app, api)), rest }
    }

    pub(crate) async fn answer(self, request: Request) -> Response {
        let Self { leader, rest } = self;
        let Some((app, api)) = leader else { return call(rest, request).await };
        let route = |mut request: Request| match within_api(request.uri()) {
            Some(uri) => {
                *request.uri_mut() = uri;
                call(api, request)
            }
            None => call(rest, request),
        };
        trace::trace(&app, request, route).await
    }
}

fn call(mut router: Router, request: Request) -> impl Future<Output = Response> {
    router.call(request).unwrap_or_else(|never| match never {})
}

fn within_api(uri: &Uri) -> Option<Uri> {
    let rest = uri.path_and_query()?.as_str().strip_prefix(API)?;
    match rest.chars().next() {
        Some('/') => rest.parse().ok(),
        None | Some('?') => format!("/{rest}").parse().ok(),
        Some(_) => None,
    }
}

async fn ready(State(app): State<App>) -> Reply<Json<Value>> {
    app.writer.can_write()?;
    if Instant::now() < app.warm_at && app.writer.snapshot().awaits_agents() {
        return Err(refuse(Code::Unavailable, "the agents are still reconnecting".into()));
    }
    Ok(Json(json!({"status": "ready"})))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_segments_lead_into_the_api() {
        let inner = |uri: &str| within_api(&uri.parse().unwrap()).map(|it| it.to_string());
        assert_eq!(inner("https://d/api/v1/hosts?limit=1").as_deref(), Some("/hosts?limit=1"));
        assert_eq!(inner("/api/v1//hosts").as_deref(), Some("//hosts"));
        assert_eq!(inner("/api/v1?tenant=a").as_deref(), Some("/?tenant=a"));
        assert_eq!([inner("/api/v1x/hosts"), inner("/hosts"), inner("*")], [None, None, None]);
    }
}
