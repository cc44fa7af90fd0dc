//! The one route that only the demo has. It is no part of the API, and so not in its description.

use axum::Router;
use axum::routing::post;
use laneyard_api::{Code, Problem};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::auth::Admin;
use super::extract::Document;
use super::{App, Json, Reply};

/// A fault for the simulated rack, and where to say what came of it.
pub struct Rehearsal {
    pub fault: String,
    pub targets: Vec<String>,
    pub clear: bool,
    pub reply: oneshot::Sender<Result<String, Problem>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    fault: String,
    #[serde(default)]
    targets: Vec<String>,
    #[serde(default)]
    clear: bool,
}

pub(super) fn routes(rehearsals: Option<mpsc::Sender<Rehearsal>>) -> Router<App> {
    let Some(rehearsals) = rehearsals else { return Router::new() };
    let inject = async move |_: Admin, Document(Request { fault, targets, clear })| -> Reply<_> {
        let ((reply, result), busy) =
            (oneshot::channel(), || Code::Unavailable.because("the demo is not ready"));
        rehearsals.send(Rehearsal { fault, targets, clear, reply }).await.map_err(|_| busy())?;
        Ok(Json(json!({"detail": result.await.map_err(|_| busy())??})))
    };
    Router::new().route("/demo/faults", post(inject))
}
