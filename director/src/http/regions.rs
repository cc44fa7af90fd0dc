//! Routes that create and delete regions.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use laneyard_api::rest::{Page, Region, RegionState};
use laneyard_api::{RegionName, RegionSpec};
use laneyard_core::records::RegionKey;
use laneyard_core::{Action, Model, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Caller;
use super::extract::{
    self, Both, Conditions, Document, DryRun, Listing, Nothing, Paging, Path, Query, Searching,
    Wait, deadline, is_set,
};
use super::{App, Json, Reply};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_regions)).routes(routes!(
        get_region,
        put_region,
        delete_region
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    state: Option<RegionState>,
    /// `key=value`. May be repeated, and all must match.
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
}

fn key(caller: &Caller, name: RegionName) -> RegionKey {
    RegionKey { tenant: caller.tenant.clone(), name }
}

fn show(model: &Model, key: &RegionKey) -> Reply<Response> {
    let region = view::region(model, model.region(key)?);
    Ok(([(header::ETAG, format!("\"{}\"", region.etag))], Json(region)).into_response())
}

/// List regions
#[utoipa::path(get, path = "/regions", tag = "regions", params(Filter, Searching, Paging),
    responses((status = 200, description = "The tenant's regions, by name.", body = Page<Region>)))]
async fn list_regions(
    State(app): State<App>,
    caller: Caller,
    Query(Both(filter, paging)): Query<Both<Filter, Listing>>,
) -> Reply<Json<Page<Region>>> {
    let (model, labels) = (app.writer.snapshot(), extract::labels(&filter.label)?);
    let items = view::regions(&model, &caller.tenant, paging.cursor()?)
        .filter(|it| it.spec.labels.include(&labels))
        .map(|it| view::region(&model, it))
        .filter(|it| filter.state.is_none_or(|state| it.state.is(state)));
    Ok(paging.page(items, |it| it.name.to_string()))
}

/// Show a region
#[utoipa::path(get, path = "/regions/{name}", tag = "regions", params(("name" = RegionName, Path)),
    responses((status = 200, description = "The region, with an ETag.", body = Region)))]
async fn get_region(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<RegionName>,
    _: Query<Nothing>,
) -> Reply {
    show(&app.writer.snapshot(), &key(&caller, name))
}

/// Create a region
///
/// Its chunks are reserved at once, and read as zeros. Hosts get it through a composition's
/// `memory`. Repeatable, and only its labels can change. Honours `If-Match` and `If-None-Match: *`.
#[utoipa::path(put, path = "/regions/{name}", tag = "regions",
    params(("name" = RegionName, Path), DryRun, Conditions), request_body = RegionSpec,
    responses((status = 200, description = "It exists, or this was a dry run.", body = Region)))]
async fn put_region(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<RegionName>,
    Query(DryRun { dry_run }): Query<DryRun>,
    Conditions(only_if): Conditions,
    Document(spec): Document<RegionSpec>,
) -> Reply {
    app.warm_up().await;
    let key = key(&caller, name);
    let model = app
        .act(&caller, Action::PutRegion { key: key.clone(), only_if, spec }, is_set(dry_run))
        .await?;
    if !is_set(dry_run) {
        return show(&model, &key);
    }
    // A dry run's own ETag would go to the next real change.
    let etag = app.writer.snapshot().region(&key).map(|it| it.etag.clone()).unwrap_or_default();
    Ok(Json(Region { etag, ..view::region(&model, model.region(&key)?) }).into_response())
}

/// Delete a region
///
/// It goes at once, and its chunks are `dirty` until they have been cleared, which `wait` waits
/// for. It is refused while a host has the region. Repeatable, and honours `If-Match`.
#[utoipa::path(delete, path = "/regions/{name}", tag = "regions",
    params(("name" = RegionName, Path), DryRun, Wait, Conditions),
    responses(
        (status = 200, description = "This was a dry run, and this would be lost.", body = Region),
        (status = 204, description = "It has gone.")))]
async fn delete_region(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<RegionName>,
    Query(Both(DryRun { dry_run }, Wait { wait })): Query<Both<DryRun, Wait>>,
    Conditions(only_if): Conditions,
) -> Reply {
    caller.require_leave_to_erase()?;
    let deadline = deadline(wait)?;
    app.warm_up().await;
    let (key, before) = (key(&caller, name), app.writer.snapshot());
    app.act(&caller, Action::DeleteRegion { key: key.clone(), only_if }, is_set(dry_run)).await?;
    match before.region(&key) {
        Ok(_) if is_set(dry_run) => return show(&before, &key),
        Ok(region) => {
            let is_dirty = |model: &Model| {
                region.stripes.iter().any(|it| view::is_being_cleared(model, it.device, it.span))
            };
            app.writer.until(deadline, |model| !is_dirty(model)).await;
        }
        Err(_) => {}
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
