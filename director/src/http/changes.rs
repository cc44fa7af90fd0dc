//! Carrying out a change to a composition: as a dry run, or in earnest with a wait for the result.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use laneyard_api::rest::{Composition, CompositionState, Right};
use laneyard_api::{Code, CompositionId, CompositionName, HostName, Kind, Period};
use laneyard_core::records::{self, CompositionKey, Stage};
use laneyard_core::view::{self, Outcome};
use laneyard_core::{Action, Model, Precondition, Step};
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::Caller;
use super::extract::{Both, Flag, deadline, is_set};
use super::{App, Json, Reply, refuse};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Change {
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
pub(super) struct Force {
    /// With the right `force`: unbind devices that are in use, or whose host is silent. That can
    /// crash the host and lose unwritten data.
    #[param(value_type = Option<bool>)]
    force: Option<Flag>,
}

impl Change {
    fn check(&self, caller: &Caller) -> Reply<()> {
        if is_set(self.allow_erase) { caller.require_leave_to_erase() } else { Ok(()) }
    }

    fn is_dry_run(&self) -> bool {
        is_set(self.dry_run)
    }

    /// A dry run is how people find out what would be erased, so it needs no leave.
    pub(super) fn may_erase(&self) -> bool {
        is_set(self.allow_erase) || self.is_dry_run()
    }
}

/// One who may not erase another tenant's data may end only what holds none, and as it is now.
pub(super) fn guarding_data(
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
) -> Reply<Arc<Model>> {
    change.check(caller)?;
    let accepted = app.act(caller, action, false).await?;
    if let Ok(asked) = accepted.composition(key)
        && is_set(change.allow_restart)
    {
        let leave = Action::AllowRestart(key.clone(), asked.id.clone());
        let allowed = app.act(caller, leave, false).await?;
        if allowed.composition(key).is_ok_and(|it| it.etag == asked.etag) {
            return Ok(allowed);
        }
    }
    Ok(accepted)
}

pub(super) async fn carry_out(
    app: &App,
    caller: &Caller,
    key: &CompositionKey,
    action: Action,
    change: &Change,
) -> Reply {
    let deadline = deadline(change.wait)?;
    if change.is_dry_run() {
        change.check(caller)?;
        return preview(app, app.try_out(caller, action).await?, key);
    }
    let accepted = submit(app, caller, key, action, change).await?;
    let asked = accepted.composition(key)?;
    // An error that is there already is from an earlier request, which this one left as it was.
    if asked.last_error.is_some() && asked.state == CompositionState::Ready {
        return Ok(show(StatusCode::OK, &accepted, asked));
    }
    let id = asked.id.clone();
    let is_ours = |it: &&records::Composition| it.id == id && it.stage != Stage::Decomposing;
    let is_over = |it: &records::Composition| {
        matches!(view::outcome(it), Outcome::Ready | Outcome::Failed(_))
    };
    let has_ended = |model: &Model| model.composition(key).ok().filter(is_ours).is_none_or(is_over);
    let model = match change.wait {
        Some(_) => {
            drop(accepted);
            app.writer.until_composition(key, deadline, has_ended).await
        }
        None => accepted,
    };
    let cancelled = || refuse(Code::Conflict, format!("{key} was decomposed before it was ready"));
    let composition = model.composition(key).ok().filter(is_ours).ok_or_else(cancelled)?;
    match view::outcome(composition) {
        Outcome::Ready => Ok(show(StatusCode::OK, &model, composition)),
        Outcome::InProgress => Ok(show(StatusCode::ACCEPTED, &model, composition)),
        Outcome::RollingBack(problem) | Outcome::Failed(problem) => Err(problem.clone().into()),
    }
}

pub(super) async fn decompose(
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
    let gone = Ok(StatusCode::NO_CONTENT.into_response());
    if change.is_dry_run() {
        change.check(caller)?;
        let step = app.try_out(caller, action).await?;
        return if step.model.composition(&key).is_ok() { preview(app, step, &key) } else { gone };
    }
    let asked =
        submit(app, caller, &key, action, &change).await?.composition(&key).map(|it| it.id.clone());
    let Ok(id) = asked else { return gone };
    let is_left = |model: &Model, it: &records::Composition| {
        it.stage == Stage::Decomposing
            || host.as_ref().is_some_and(|host| view::outline(model, it).is_on(host))
    };
    let is_done = |model: &Model| {
        model.composition(&key).ok().is_none_or(|it| it.id != id || !is_left(model, it))
    };
    let model = match host {
        Some(_) => app.writer.until(deadline, is_done).await,
        None => app.writer.until_composition(&key, deadline, is_done).await,
    };
    Ok(match model.composition(&key).ok().filter(|it| it.id == id) {
        Some(it) if is_left(&model, it) => show(StatusCode::ACCEPTED, &model, it),
        Some(it) => show(StatusCode::OK, &model, it),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// A dry run's own id and ETag would go to the next real change, so it shows the stored ones.
fn preview(app: &App, Step { model, reasons, .. }: Step, key: &CompositionKey) -> Reply {
    let (id, etag) = match app.writer.snapshot().composition(key) {
        Ok(stored) => (stored.id.clone(), stored.etag.clone()),
        Err(_) => (CompositionId::dry_run(), String::new()),
    };
    let planned = view::composition(&model, model.composition(key)?);
    Ok(Json(Composition { id, etag, reasons, ..planned }).into_response())
}

pub(super) fn show(
    status: StatusCode,
    model: &Model,
    composition: &records::Composition,
) -> Response {
    let etag = [(header::ETAG, format!("\"{}\"", composition.etag))];
    (status, etag, Json(view::composition(model, composition))).into_response()
}
