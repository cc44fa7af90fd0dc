//! Routes that compose, resize, move and decompose, and wait for the result.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use laneyard_api::limits::QUEUE_TIME;
use laneyard_api::rest::{Composition, CompositionState, DeviceList, Page, Renewal};
use laneyard_api::{CompositionName, HostName, Period, Spec};
use laneyard_core::records::Stage;
use laneyard_core::{Action, Model, view};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Caller, Operator};
use super::changes::{Change, Force, carry_out, decompose, guarding_data, show};
use super::extract::{
    self, Both, Conditions, Document, Flag, Listing, Nothing, Paging, Path, Query, Searching, Wait,
    deadline, is_set,
};
use super::{App, Json, Reply};

const USUAL_QUEUE_TIME: Duration = Duration::from_secs(24 * 3600);

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_compositions))
        .routes(routes!(list_queue))
        .routes(routes!(get_composition, put_composition, delete_composition))
        .routes(routes!(release_host))
        .routes(routes!(move_devices))
        .routes(routes!(remove_devices))
        .routes(routes!(adopt_devices))
        .routes(routes!(verify_composition))
        .routes(routes!(renew_composition))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    state: Option<CompositionState>,
    host: Option<HostName>,
    /// With `false`, their `paths` are left empty, which is much quicker.
    #[param(value_type = Option<bool>)]
    paths: Option<Flag>,
    /// `key=value`. May be repeated, and all must match.
    #[serde(default)]
    #[param(required = false)]
    label: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Creation {
    /// With `false`, a composition that exists with another request is refused, not changed.
    #[param(value_type = Option<bool>)]
    resize: Option<Flag>,
    /// Let a new composition that does not fit now wait in the queue.
    #[param(value_type = Option<bool>)]
    queue: Option<Flag>,
    /// The same, for so long: 24 hours by default, and 30 days at most.
    queue_for: Option<Period>,
}

impl Creation {
    fn patience(&self) -> Reply<Option<Duration>> {
        match self.queue_for {
            Some(Period(long)) if long > QUEUE_TIME => Err(extract::invalid(format!(
                "`queue_for` is over the limit of {}",
                Period(QUEUE_TIME)
            ))),
            Some(Period(given)) => Ok(Some(given)),
            None => Ok(is_set(self.queue).then_some(USUAL_QUEUE_TIME)),
        }
    }
}

/// List compositions
#[utoipa::path(get, path = "/compositions", tag = "compositions", params(Filter, Searching, Paging),
    responses((status = 200, description = "The tenant's compositions, by name.", body = Page<Composition>)))]
async fn list_compositions(
    State(app): State<App>,
    caller: Caller,
    Query(Both(filter, paging)): Query<Both<Filter, Listing>>,
) -> Reply<Json<Page<Composition>>> {
    let (model, labels) = (app.writer.snapshot(), extract::labels(&filter.label)?);
    let show =
        if filter.paths.is_none_or(|flag| flag.0) { view::composition } else { view::outline };
    let items = view::compositions(&model, &caller.tenant, paging.cursor()?)
        .filter(|it| filter.state.is_none_or(|state| it.state == state))
        .filter(|it| filter.host.as_ref().is_none_or(|host| it.shape.hosts.contains(host)))
        .filter(|it| it.shape.spec.labels.include(&labels))
        .map(|it| show(&model, it));
    Ok(paging.page(items, |it| it.name.to_string()))
}

/// List the queue
#[utoipa::path(get, path = "/queue", tag = "compositions",
    responses((status = 200, description = "In order: the tenant's, or for an operator every tenant's.", body = Page<Composition>)))]
async fn list_queue(
    State(app): State<App>,
    caller: Caller,
    _: Query<Nothing>,
) -> Json<Page<Composition>> {
    Json(Page { items: view::queue(&app.writer.snapshot(), caller.confined_to()), next: None })
}

/// Show a composition
///
/// With `wait`, the reply comes once nothing is in progress, whether for better or worse.
#[utoipa::path(get, path = "/compositions/{name}", tag = "compositions",
    params(("name" = CompositionName, Path), Wait),
    responses((status = 200, description = "The composition, with an ETag.", body = Composition)))]
async fn get_composition(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    Query(Wait { wait }): Query<Wait>,
) -> Reply {
    let key = caller.key(name);
    let at_rest =
        |model: &Model| model.composition(&key).ok().is_none_or(|it| it.stage == Stage::Settled);
    let model = app.writer.until_composition(&key, deadline(wait)?, at_rest).await;
    Ok(show(StatusCode::OK, &model, model.composition(&key)?))
}

/// Create or resize a composition
///
/// Repeatable: the same request changes nothing, unless it failed, and then it is tried again.
/// Honours `If-Match` and `If-None-Match: *`.
#[utoipa::path(put, path = "/compositions/{name}", tag = "compositions",
    params(("name" = CompositionName, Path), Change, Creation, Conditions), request_body = Spec,
    responses(
        (status = 200, description = "It is ready, or this was a dry run.", body = Composition),
        (status = 202, description = "It is accepted and stored, but not ready.", body = Composition)))]
async fn put_composition(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    Query(Both(change, creation)): Query<Both<Change, Creation>>,
    Conditions(only_if): Conditions,
    Document(spec): Document<Spec>,
) -> Reply {
    app.warm_up().await;
    let (key, may_resize) = (caller.key(name), creation.resize.is_none_or(|flag| flag.0));
    let action = Action::Compose {
        key: key.clone(),
        only_if,
        spec,
        may_resize,
        allow_erase: change.may_erase(),
        queue_for: creation.patience()?,
    };
    carry_out(&app, &caller, &key, action, &change).await
}

/// Move devices into a composition
///
/// They come from other compositions of the same tenant, with their data, and are never free on
/// the way. Both specs are rewritten. If a device does not come up, it goes back. Repeatable.
#[utoipa::path(post, path = "/compositions/{name}/move", tag = "compositions",
    params(("name" = CompositionName, Path, description = "Where the devices go."), Change, Conditions),
    request_body = DeviceList,
    responses(
        (status = 200, description = "They are ready there.", body = Composition),
        (status = 202, description = "They are on their way.", body = Composition)))]
async fn move_devices(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    Query(change): Query<Change>,
    Conditions(only_if): Conditions,
    Document(DeviceList { ids }): Document<DeviceList>,
) -> Reply {
    app.warm_up().await;
    let key = caller.key(name);
    let action = Action::Move { key: key.clone(), only_if, devices: ids };
    carry_out(&app, &caller, &key, action, &change).await
}

/// Remove devices from a composition
///
/// The spec is rewritten. A device that it does not hold is passed over, so this is repeatable.
#[utoipa::path(post, path = "/compositions/{name}/remove", tag = "compositions",
    params(("name" = CompositionName, Path), Change, Conditions), request_body = DeviceList,
    responses(
        (status = 200, description = "They have left.", body = Composition),
        (status = 202, description = "They are leaving.", body = Composition)))]
async fn remove_devices(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    Query(change): Query<Change>,
    Conditions(only_if): Conditions,
    Document(DeviceList { ids }): Document<DeviceList>,
) -> Reply {
    let key = caller.key(name);
    let action =
        Action::Remove { key: key.clone(), only_if, devices: ids, allow_erase: change.may_erase() };
    carry_out(&app, &caller, &key, action, &change).await
}

/// Adopt foreign devices
///
/// For operators. Devices that someone else has bound become this composition's, which is
/// created if need be. No binding changes, and their users are not disturbed. Repeatable.
#[utoipa::path(post, path = "/compositions/{name}/adopt", tag = "compositions",
    params(("name" = CompositionName, Path), Change, Conditions), request_body = DeviceList,
    responses(
        (status = 200, description = "They are ready.", body = Composition),
        (status = 202, description = "Their host has yet to confirm them.", body = Composition)))]
async fn adopt_devices(
    State(app): State<App>,
    Operator(caller): Operator,
    Path(name): Path<CompositionName>,
    Query(change): Query<Change>,
    Conditions(only_if): Conditions,
    Document(DeviceList { ids }): Document<DeviceList>,
) -> Reply {
    app.warm_up().await;
    let key = caller.key(name);
    let action = Action::AdoptDevices { key: key.clone(), only_if, devices: ids };
    carry_out(&app, &caller, &key, action, &change).await
}

/// Measure a composition's mounts
///
/// Each host writes a scratch file on each mount, reads it into each GPU with cuFile's fallback
/// forbidden, and compares the bytes. The results are `verified`, on the paths or, with no GPU, on
/// the mount. A measurement that is under way is not begun again.
#[utoipa::path(post, path = "/compositions/{name}/verify", tag = "compositions",
    params(("name" = CompositionName, Path), Wait),
    responses(
        (status = 200, description = "It has ended, for better or worse.", body = Composition),
        (status = 202, description = "Some mount is still `verifying`.", body = Composition)))]
async fn verify_composition(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    Query(Wait { wait }): Query<Wait>,
) -> Reply {
    app.warm_up().await;
    let (key, deadline) = (caller.key(name), deadline(wait)?);
    app.act(&caller, Action::Verify(key.clone()), false).await?;
    let model = app.writer.until(deadline, |model| !view::is_verifying(model, &key)).await;
    let status =
        if view::is_verifying(&model, &key) { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(show(status, &model, model.composition(&key)?))
}

/// Renew a composition's lease
///
/// It gives the end as a time, so it is repeatable. That may also be sooner than before.
#[utoipa::path(post, path = "/compositions/{name}/renew", tag = "compositions",
    params(("name" = CompositionName, Path), Conditions), request_body = Renewal,
    responses((status = 200, description = "The composition.", body = Composition)))]
async fn renew_composition(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    _: Query<Nothing>,
    Conditions(only_if): Conditions,
    Document(Renewal { expires_at }): Document<Renewal>,
) -> Reply {
    let key = caller.key(name);
    // A lease that is cut short ends in an erase as well.
    let only_if = guarding_data(&app, &caller, &key, only_if)?;
    let model =
        app.act(&caller, Action::Renew { key: key.clone(), only_if, expires_at }, false).await?;
    Ok(show(StatusCode::OK, &model, model.composition(&key)?))
}

/// Decompose or cancel a composition
///
/// Its drives and memory are erased. A device that is in use stays until its user lets go. Repeatable, and
/// honours `If-Match`.
#[utoipa::path(delete, path = "/compositions/{name}", tag = "compositions",
    params(("name" = CompositionName, Path), Change, Force, Conditions),
    responses(
        (status = 200, description = "This was a dry run.", body = Composition),
        (status = 202, description = "Its devices are leaving.", body = Composition),
        (status = 204, description = "It has gone.")))]
async fn delete_composition(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<CompositionName>,
    Query(how): Query<Both<Change, Force>>,
    Conditions(only_if): Conditions,
) -> Reply {
    decompose(&app, &caller, name, None, only_if, how).await
}

/// Release one host of a composition
///
/// The spec is rewritten. Releasing the last host decomposes it. Repeatable.
#[utoipa::path(delete, path = "/compositions/{name}/hosts/{host}", tag = "compositions",
    params(("name" = CompositionName, Path), ("host" = HostName, Path), Change, Force, Conditions),
    responses(
        (status = 200, description = "The host's devices have left.", body = Composition),
        (status = 202, description = "They are leaving.", body = Composition),
        (status = 204, description = "The whole composition has gone.")))]
async fn release_host(
    State(app): State<App>,
    caller: Caller,
    Path((name, host)): Path<(CompositionName, HostName)>,
    Query(how): Query<Both<Change, Force>>,
    Conditions(only_if): Conditions,
) -> Reply {
    decompose(&app, &caller, name, Some(host), only_if, how).await
}
