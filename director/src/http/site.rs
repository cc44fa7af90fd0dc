//! Routes about the directors themselves: who they are, their backup, and a standby's answers.

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use jiff::Timestamp;
use laneyard_api::rest::{Director, Page};
use laneyard_api::{Code, Problem};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Admin;
use super::extract::{Nothing, Query};
use super::{App, Json, Refusal, Reply, refuse};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_directors)).routes(routes!(back_up))
}

/// List directors
#[utoipa::path(get, path = "/directors", tag = "site",
    responses((status = 200, description = "Those seen in the last week, by URL.", body = Page<Director>)))]
async fn list_directors(State(app): State<App>, _: Query<Nothing>) -> Reply<Json<Page<Director>>> {
    let (database, url) = (&app.seat.database, &app.seat.url);
    let mut items = if database.is_shared() { database.directors(url).await? } else { Vec::new() };
    if !items.iter().any(|it| it.is_leader) {
        let (url, version) = (url.clone(), env!("CARGO_PKG_VERSION").to_owned());
        items.push(Director { url, version, is_leader: true, seen_at: Timestamp::now() });
    }
    Ok(Json(Page { items, next: None }))
}

/// Take a backup
///
/// For administrators. It is a SQLite file, whichever database is in use, and has the key of the
/// certificate authority in it.
#[utoipa::path(get, path = "/backup", tag = "site",
    responses((status = 200, description = "The backup.", content_type = "application/octet-stream", body = String)))]
async fn back_up(State(app): State<App>, Admin(caller): Admin, _: Query<Nothing>) -> Reply {
    let turn = app.turns.backups.take()?;
    let take = async |folder: std::path::PathBuf| {
        let scratch = tempfile::TempDir::with_prefix_in(".unfinished-", folder)?;
        let path = scratch.path().join("backup");
        app.seat.database.back_up(&path).await.map_err(std::io::Error::other)?;
        let file = tokio::fs::File::open(path).await?;
        std::io::Result::Ok((file.metadata().await?.len(), file))
    };
    let failed = |why| refuse(Code::Unavailable, format!("cannot take a backup: {why}"));
    // The data folder's disk may be the very thing that is full.
    let (length, file) = match take(app.seat.folder.path.clone()).await {
        Ok(taken) => taken,
        Err(first) => take(std::env::temp_dir()).await.map_err(|_| failed(first))?,
    };
    // Not through the writer, so that a database that takes no writes can still be saved.
    tracing::info!(actor = caller.name, "took a backup");
    let chunks = futures_util::stream::try_unfold((file, turn), async |(mut file, turn)| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let count = file.read_buf(&mut chunk).await?;
        std::io::Result::Ok((count > 0).then_some((chunk, (file, turn))))
    });
    let about = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, length.to_string()),
    ];
    Ok((about, Body::from_stream(chunks)).into_response())
}

/// It holds no model, so it can check no token, and says nothing but where the leader is.
pub(super) fn standby_router(leader: watch::Receiver<Option<String>>) -> Router {
    let point = async move |uri: Uri, headers: HeaderMap| {
        let leader = leader.borrow().clone();
        let accept = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
        let detail = match &leader {
            Some(url) if accept.is_some_and(|it| it.contains("text/html")) => {
                let path = uri.path_and_query().map_or("/", |it| it.as_str());
                return Redirect::temporary(&format!("{url}{path}")).into_response();
            }
            Some(url) => format!("this director is a standby; the leader is {url}"),
            None => "this director is a standby, and knows of no leader".to_owned(),
        };
        let problem =
            Problem { leader: leader.map(Into::into), ..Code::Unavailable.because(detail) };
        Refusal::from(problem).into_response()
    };
    let alive = get(async || Json(json!({"status": "standby"})));
    Router::new().route("/healthz", alive.clone()).route("/api/v1/healthz", alive).fallback(point)
}
