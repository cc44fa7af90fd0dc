//! Routes that create, import and delete volumes.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use laneyard_api::rest::{Page, Role, Volume, VolumeState};
use laneyard_api::{VolumeName, VolumeSpec};
use laneyard_core::records::VolumeKey;
use laneyard_core::{Action, Model, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Caller;
use super::extract::{
    self, Both, Conditions, Document, DryRun, Listing, Nothing, Paging, Path, Query, Searching,
    is_set,
};
use super::{App, Json, Reply};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_volumes)).routes(routes!(
        get_volume,
        put_volume,
        delete_volume
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    state: Option<VolumeState>,
    /// `key=value`. May be repeated, and all must match.
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
}

fn key(caller: &Caller, name: VolumeName) -> VolumeKey {
    VolumeKey { tenant: caller.tenant.clone(), name }
}

fn show(model: &Model, key: &VolumeKey) -> Reply<Response> {
    let volume = view::volume(model, model.volume(key)?);
    Ok(([(header::ETAG, format!("\"{}\"", volume.etag))], Json(volume)).into_response())
}

/// List volumes
#[utoipa::path(get, path = "/volumes", tag = "volumes", params(Filter, Searching, Paging),
    responses((status = 200, description = "The tenant's volumes, by name.", body = Page<Volume>)))]
async fn list_volumes(
    State(app): State<App>,
    caller: Caller,
    Query(Both(filter, paging)): Query<Both<Filter, Listing>>,
) -> Reply<Json<Page<Volume>>> {
    let (model, labels) = (app.writer.snapshot(), extract::labels(&filter.label)?);
    let items = view::volumes(&model, &caller.tenant, paging.cursor()?)
        .filter(|it| it.spec.labels.include(&labels))
        .map(|it| view::volume(&model, it))
        .filter(|it| filter.state.is_none_or(|state| it.state.is(state)));
    Ok(paging.page(items, |it| it.name.to_string()))
}

/// Show a volume
#[utoipa::path(get, path = "/volumes/{name}", tag = "volumes", params(("name" = VolumeName, Path)),
    responses((status = 200, description = "The volume, with an ETag.", body = Volume)))]
async fn get_volume(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<VolumeName>,
    _: Query<Nothing>,
) -> Reply {
    show(&app.writer.snapshot(), &key(&caller, name))
}

/// Create or import a volume
///
/// Its drives are reserved at once, and formatted when it is first composed. Only administrators
/// import. Repeatable, and only its labels can change. Honours `If-Match` and `If-None-Match: *`.
#[utoipa::path(put, path = "/volumes/{name}", tag = "volumes",
    params(("name" = VolumeName, Path), DryRun, Conditions), request_body = VolumeSpec,
    responses((status = 200, description = "It exists, or this was a dry run.", body = Volume)))]
async fn put_volume(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<VolumeName>,
    Query(DryRun { dry_run }): Query<DryRun>,
    Conditions(only_if): Conditions,
    Document(spec): Document<VolumeSpec>,
) -> Reply {
    if spec.import {
        caller.require(Role::Operator, "import")?;
    }
    app.warm_up().await;
    let key = key(&caller, name);
    let action = Action::PutVolume { key: key.clone(), only_if, spec };
    let model = app.act(&caller, action, is_set(dry_run)).await?;
    if !is_set(dry_run) {
        return show(&model, &key);
    }
    // A dry run's own ETag would go to the next real change.
    let etag = app.writer.snapshot().volume(&key).map(|it| it.etag.clone()).unwrap_or_default();
    Ok(Json(Volume { etag, ..view::volume(&model, model.volume(&key)?) }).into_response())
}

/// Delete a volume
///
/// Its drives are `dirty` until they have been erased. It is refused while the volume is composed.
/// Repeatable, and honours `If-Match`.
#[utoipa::path(delete, path = "/volumes/{name}", tag = "volumes",
    params(("name" = VolumeName, Path), DryRun, Conditions),
    responses(
        (status = 200, description = "This was a dry run, and this would be lost.", body = Volume),
        (status = 204, description = "It has gone.")))]
async fn delete_volume(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<VolumeName>,
    Query(DryRun { dry_run }): Query<DryRun>,
    Conditions(only_if): Conditions,
) -> Reply {
    caller.require_leave_to_erase()?;
    app.warm_up().await;
    let (key, before) = (key(&caller, name), app.writer.snapshot());
    app.act(&caller, Action::DeleteVolume { key: key.clone(), only_if }, is_set(dry_run)).await?;
    let doomed = show(&before, &key).ok().filter(|_| is_set(dry_run));
    Ok(doomed.unwrap_or_else(|| StatusCode::NO_CONTENT.into_response()))
}
