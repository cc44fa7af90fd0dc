//! Routes that compose, resize, move and decompose, and wait for the result.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use laneyard_api::limits::QUEUE_TIME;
use laneyard_api::rest::{Composition, CompositionState, DeviceList, Page, Renewal, Right};
use laneyard_api::{Code, CompositionId, CompositionName, HostName, Kind, Period, Spec};
use laneyard_core::records::{self, CompositionKey, Stage};
use laneyard_core::view::{self, Outcome};
use laneyard_core::{Action, Model, Precondition};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{Caller, Operator};
use super::extract::{
    self, Both, Conditions, Document, Flag, Listing, Nothing, Paging, Path, Query, Searching, Wait,
    deadline, is_set,
};
use super::{App, Reply, refuse};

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
struct Change {
    /// How long to hold the reply while work is in progress: up to an hour.
    wait: Option<Period>,
    /// Answer with what would be done, and do nothing.
    #[param(value_type = Option<bool>)]
    dry_run: Option<Flag>,
    /// Let a resize or removal give up drives, which erases them. Decomposing needs no leave,
    /// and nor does a dry run.
    #[param(value_type = Option<bool>)]
    allow_erase: Option<Flag>,
    /// Let this change shut down and start a host that cannot hot-plug, through its BMC. That ends
    /// every job on the host. One that serves another tenant too is never restarted.
    #[param(value_type = Option<bool>)]
    allow_restart: Option<Flag>,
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Force {
    /// With the right `force`: unbind devices that are in use, or whose host is silent. That can
    /// crash the host and lose unwritten data.
    #[param(value_type = Option<bool>)]
    force: Option<Flag>,
}

impl Change {
    fn is_dry_run(&self) -> bool {
        is_set(self.dry_run)
    }

    /// A dry run is how people find out what would be erased, so it needs no leave.
    fn may_erase(&self) -> bool {
        is_set(self.allow_erase) || self.is_dry_run()
    }
}

/// One who may not erase another tenant's data may end only what holds none, and as it is now.
fn guarding_data(
    app: &App,
    caller: &Caller,
    key: &CompositionKey,
    only_if: Precondition,
) -> Reply<Precondition> {
    let Err(refusal) = caller.require_leave_to_erase() else { return Ok(only_if) };
    let model = app.writer.snapshot();
    let Ok(it) = model.composition(key) else {
        return Ok(Precondition { absent: true, ..only_if });
    };
    let shown = view::outline(&model, it);
    if shown.claims.iter().any(|claim| [Kind::Nvme, Kind::Memory].contains(&claim.kind)) {
        return Err(refusal);
    }
    let is_expected = only_if
        .matches
        .iter()
        .all(|tags| tags.iter().any(|tag| [&it.etag, "*"].contains(&tag.as_str())));
    Ok(Precondition {
        matches: Some(Vec::from_iter(is_expected.then(|| it.etag.clone()))),
        ..only_if
    })
}

async fn submit(
    app: &App,
    caller: &Caller,
    key: &CompositionKey,
    action: Action,
    change: &Change,
) -> Reply<Model> {
    if is_set(change.allow_erase) {
        caller.require_leave_to_erase()?;
    }
    let accepted = app.act(caller, action, change.is_dry_run()).await?;
    if let Ok(asked) = accepted.composition(key)
        && is_set(change.allow_restart)
        && !change.is_dry_run()
    {
        let leave = Action::AllowRestart(key.clone(), asked.id.clone());
        let allowed = app.act(caller, leave, false).await?;
        if allowed.composition(key).is_ok_and(|it| it.etag == asked.etag) {
            return Ok(allowed);
        }
    }
    Ok(accepted)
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
    let model = app.writer.until(deadline(wait)?, at_rest).await;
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

async fn carry_out(
    app: &App,
    caller: &Caller,
    key: &CompositionKey,
    action: Action,
    change: &Change,
) -> Reply {
    let deadline = deadline(change.wait)?;
    let accepted = submit(app, caller, key, action, change).await?;
    let asked = accepted.composition(key)?;
    if change.is_dry_run() {
        return Ok(preview(app, &accepted, asked));
    }
    // An error that is there already is from an earlier request, which this one left as it was.
    if asked.last_error.is_some() && asked.state == CompositionState::Ready {
        return Ok(show(StatusCode::OK, &accepted, asked));
    }
    fn ours<'a>(
        model: &'a Model,
        asked: &records::Composition,
    ) -> Option<&'a records::Composition> {
        let found = model.composition(&asked.key).ok();
        found.filter(|it| it.id == asked.id && it.stage != Stage::Decomposing)
    }
    let is_over = |it: &records::Composition| {
        matches!(view::outcome(it), Outcome::Ready | Outcome::Failed(_))
    };
    let model = match change.wait {
        Some(_) => app.writer.until(deadline, |model| ours(model, asked).is_none_or(is_over)).await,
        None => accepted.clone(),
    };
    let cancelled = || refuse(Code::Conflict, format!("{key} was decomposed before it was ready"));
    let composition = ours(&model, asked).ok_or_else(cancelled)?;
    match view::outcome(composition) {
        Outcome::Ready => Ok(show(StatusCode::OK, &model, composition)),
        Outcome::InProgress => Ok(show(StatusCode::ACCEPTED, &model, composition)),
        Outcome::RollingBack(problem) | Outcome::Failed(problem) => Err(problem.clone().into()),
    }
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

async fn decompose(
    app: &App,
    caller: &Caller,
    name: CompositionName,
    host: Option<HostName>,
    only_if: Precondition,
    Both(change, Force { force }): Both<Change, Force>,
) -> Reply {
    let (key, deadline, force) = (caller.key(name), deadline(change.wait)?, is_set(force));
    let only_if = guarding_data(app, caller, &key, only_if)?;
    if force {
        caller.require_right(Right::Force, "forcing")?;
        // Straight after a start, every host would pass for silent.
        app.warm_up().await;
    }
    let action = Action::Decompose { key: key.clone(), only_if, host: host.clone(), force };
    let accepted = submit(app, caller, &key, action, &change).await?;
    let Ok(asked) = accepted.composition(&key) else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    if change.is_dry_run() {
        return Ok(preview(app, &accepted, asked));
    }
    let is_left = |model: &Model, it: &records::Composition| {
        it.stage == Stage::Decomposing
            || host.as_ref().is_some_and(|host| view::outline(model, it).is_on(host))
    };
    let is_done = |model: &Model| {
        model.composition(&key).ok().is_none_or(|it| it.id != asked.id || !is_left(model, it))
    };
    let model = app.writer.until(deadline, is_done).await;
    Ok(match model.composition(&key).ok().filter(|it| it.id == asked.id) {
        Some(it) if is_left(&model, it) => show(StatusCode::ACCEPTED, &model, it),
        Some(it) => show(StatusCode::OK, &model, it),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// A dry run's own id and ETag would go to the next real change, so it shows the stored ones.
fn preview(app: &App, model: &Model, planned: &records::Composition) -> Response {
    let (id, etag) = match app.writer.snapshot().composition(&planned.key) {
        Ok(stored) => (stored.id.clone(), stored.etag.clone()),
        Err(_) => (CompositionId::dry_run(), String::new()),
    };
    Json(Composition { id, etag, ..view::composition(model, planned) }).into_response()
}

fn show(status: StatusCode, model: &Model, composition: &records::Composition) -> Response {
    let etag = [(header::ETAG, format!("\"{}\"", composition.etag))];
    (status, etag, Json(view::composition(model, composition))).into_response()
}
