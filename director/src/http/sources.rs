//! Routes that define and delete sources, and the one that sizes a storage layout.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use laneyard_api::rest::{Page, Source};
use laneyard_api::{
    SizeEstimate, SizeRequest, SourceFields, SourceKind, SourceName, SourceRequest,
};
use laneyard_core::records::SourceKey;
use laneyard_core::{Action, Model, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Admin, Caller};
use super::extract::{
    self, Both, Conditions, Document, DryRun, Listing, Nothing, Paging, Path, Query, Searching,
    is_set,
};
use super::{App, Json, Reply};

pub(super) fn routes() -> OpenApiRouter<App> {
    (OpenApiRouter::new().routes(routes!(list_sources)))
        .routes(routes!(get_source, put_source, delete_source))
        .routes(routes!(size))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    kind: Option<SourceKind>,
    /// `key=value`. May be repeated, and all must match.
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
}

fn key(caller: &Caller, name: SourceName) -> SourceKey {
    SourceKey { tenant: caller.tenant.clone(), name }
}

fn show(model: &Model, key: &SourceKey) -> Reply<Response> {
    let source = view::source(model, model.source(key)?);
    Ok(([(header::ETAG, format!("\"{}\"", source.etag))], Json(source)).into_response())
}

/// List sources
#[utoipa::path(get, path = "/sources", tag = "sources", params(Filter, Searching, Paging),
    responses((status = 200, description = "The tenant's sources, by name.", body = Page<Source>)))]
async fn list_sources(
    State(app): State<App>,
    caller: Caller,
    Query(Both(filter, paging)): Query<Both<Filter, Listing>>,
) -> Reply<Json<Page<Source>>> {
    let (model, labels) = (app.writer.snapshot(), extract::labels(&filter.label)?);
    let items = (model.sources_of(&caller.tenant, paging.cursor()?))
        .filter(|it| {
            it.labels.include(&labels) && filter.kind.is_none_or(|kind| it.spec.kind == kind)
        })
        .map(|it| view::source(&model, it));
    Ok(paging.page(items, |it| it.name.to_string()))
}

/// Show a source
#[utoipa::path(get, path = "/sources/{name}", tag = "sources", params(("name" = SourceName, Path)),
    responses((status = 200, description = "The source, with an ETag.", body = Source)))]
async fn get_source(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<SourceName>,
    _: Query<Nothing>,
) -> Reply {
    show(&app.writer.snapshot(), &key(&caller, name))
}

/// Define a source
///
/// For administrators. Nothing is contacted until it is composed. While it is, only its secret,
/// access key and labels can change. Repeatable, and honours `If-Match` and `If-None-Match: *`.
#[utoipa::path(put, path = "/sources/{name}", tag = "sources",
    params(("name" = SourceName, Path), DryRun, Conditions), request_body = SourceFields,
    responses((status = 200, description = "It exists, or this was a dry run.", body = Source)))]
async fn put_source(
    State(app): State<App>,
    Admin(caller): Admin,
    Path(name): Path<SourceName>,
    Query(DryRun { dry_run }): Query<DryRun>,
    Conditions(only_if): Conditions,
    Document(request): Document<SourceRequest>,
) -> Reply {
    let key = key(&caller, name);
    let action = Action::PutSource { key: key.clone(), only_if, request };
    let model = app.act(&caller, action, is_set(dry_run)).await?;
    if !is_set(dry_run) {
        return show(&model, &key);
    }
    // A dry run's own ETag would go to the next real change.
    let etag = app.writer.snapshot().source(&key).map(|it| it.etag.clone()).unwrap_or_default();
    Ok(Json(Source { etag, ..view::source(&model, model.source(&key)?) }).into_response())
}

/// Delete a source
///
/// For administrators. Its data is untouched. It is refused while a composition uses it.
/// Repeatable, and honours `If-Match`.
#[utoipa::path(delete, path = "/sources/{name}", tag = "sources",
    params(("name" = SourceName, Path), Conditions),
    responses((status = 204, description = "It has gone.")))]
async fn delete_source(
    State(app): State<App>,
    Admin(caller): Admin,
    Path(name): Path<SourceName>,
    _: Query<Nothing>,
    Conditions(only_if): Conditions,
) -> Reply<StatusCode> {
    app.act(&caller, Action::DeleteSource { key: key(&caller, name), only_if }, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Size a storage layout
///
/// How many GPUs it can feed, and what a target needs. It does not look at the site.
#[utoipa::path(get, path = "/size", tag = "sources", params(SizeRequest),
    responses((status = 200, description = "An estimate.", body = SizeEstimate)))]
async fn size(_: Caller, Query(request): Query<SizeRequest>) -> Reply<Json<SizeEstimate>> {
    Ok(Json(laneyard_topology::size(&request).map_err(extract::invalid)?))
}
