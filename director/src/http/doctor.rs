//! The route that judges a capture, as `laneyard doctor FILE` does.

use axum::extract::{Request, State};
use laneyard_api::doctor::MachineReport;
use laneyard_topology::{CAPTURE_BYTES, gpus, read_capture};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Nothing, Query, body_of, invalid};
use super::{App, Json, Reply};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(judge_capture))
}

/// Judge a capture
///
/// The body is anything that `laneyard doctor FILE` reads, up to 64 MiB. It is not kept.
#[utoipa::path(post, path = "/doctor", tag = "doctor",
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The machine's paths and findings.", body = MachineReport)))]
async fn judge_capture(
    State(app): State<App>,
    _: Query<Nothing>,
    request: Request,
) -> Reply<Json<MachineReport>> {
    let turn = app.turns.captures.take()?;
    let capture = body_of(request, CAPTURE_BYTES).await?;
    let report = app.turns.off_thread(move || {
        // The work goes on if its caller hangs up, so it keeps the turn.
        let _turn = turn;
        read_capture(&capture).map(|reading| reading.report(&gpus(&reading.machine)))
    });
    report.await?.map(Json).map_err(|why| invalid(format!("the capture cannot be read: {why}")))
}
