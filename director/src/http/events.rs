//! The history, by the page and as a stream. Both read the database, so a slow reader holds
//! nothing in memory and can resume from any point.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use laneyard_api::limits::{PAGE_ITEMS, WAIT};
use laneyard_api::rest::{Event, Page};
use laneyard_api::{CompositionName, DeviceRef, HostName};
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Caller;
use super::extract::{Both, Paging, Query, invalid};
use super::{App, Reply};
use crate::store::Filter;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_history)).routes(routes!(stream_events))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct About {
    composition: Option<CompositionName>,
    device: Option<DeviceRef>,
    host: Option<HostName>,
}

impl About {
    fn filter(self, app: &App, caller: &Caller) -> Reply<Filter> {
        let device = self.device.map(|it| app.writer.snapshot().device(&it).map(|it| it.id));
        let (tenant, device) = (caller.confined_to().cloned(), device.transpose()?);
        Ok(Filter { tenant, composition: self.composition, device, host: self.host })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resume {
    /// The last sequence number seen; `Last-Event-ID` outranks it. By default, only new events come.
    #[param(value_type = Option<u64>)]
    after: Option<String>,
}

/// List the history
///
/// A user sees their own tenant's events, and an administrator all.
#[utoipa::path(get, path = "/history", tag = "history", params(About, Paging),
    responses((status = 200, description = "Events, newest first.", body = Page<Event>)))]
async fn list_history(
    State(app): State<App>,
    caller: Caller,
    Query(Both(about, paging)): Query<Both<About, Paging>>,
) -> Reply<Json<Page<Event>>> {
    let newest = paging.cursor::<u64>()?.map_or(u64::MAX, |seen| seen.saturating_sub(1));
    let filter = about.filter(&app, &caller)?;
    let events = app.history.read(&filter, 0..=newest, true, paging.limit() + 1).await?;
    Ok(paging.page(events.into_iter(), |event| event.sequence.to_string()))
}

/// Follow events
///
/// Server-sent events: `id` is the sequence number, and `data` the event as JSON.
#[utoipa::path(get, path = "/events", tag = "history", params(About, Resume),
    responses((status = 200, description = "Events, oldest first.", content_type = "text/event-stream", body = Event)))]
async fn stream_events(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Query(Both(about, Resume { after })): Query<Both<About, Resume>>,
) -> Reply {
    let header = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default());
    let after = header.or(after.as_deref()).map(|text| text.trim().parse::<u64>()).transpose();
    let after = after.map_err(|_| invalid("events resume after a sequence number, such as 42"))?;
    let latest = app.writer.snapshot().sequence();
    let after = after.map_or(latest, |after| after.min(latest));

    let filter = about.filter(&app, &caller)?;
    let batches = stream::unfold(after, move |after| {
        let (app, filter) = (app.clone(), filter.clone());
        async move {
            let model = app.writer.until(Instant::now() + WAIT, |it| it.sequence() > after).await;
            // The stream ends with its token.
            model.token(caller.token)?;
            let new = after + 1..=model.sequence();
            let events = app.history.read(&filter, new, false, PAGE_ITEMS).await.ok()?;
            let is_full = events.len() == PAGE_ITEMS as usize;
            let seen = events.last().filter(|_| is_full).map_or(model.sequence(), |it| it.sequence);
            Some((stream::iter(events), seen))
        }
    });
    let events =
        batches.flatten().map(|it| sse::Event::default().id(it.sequence.to_string()).json_data(it));
    // A first line tells the client, and any proxy between, that the stream is open.
    let opening = stream::iter([Ok(sse::Event::default().comment("open"))]);
    Ok(Sse::new(opening.chain(events)).keep_alive(KeepAlive::default()).into_response())
}
