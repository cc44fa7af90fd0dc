//! The history, by the page and as a stream. Both read the database, so a slow reader holds
//! nothing in memory and can resume from any point.

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use laneyard_api::limits::{PAGE_ITEMS, SEARCHED_EVENTS, WAIT};
use laneyard_api::rest::{Event, Page};
use laneyard_api::{CompositionName, DeviceRef, HostName};
use laneyard_core::Model;
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Caller;
use super::extract::{Both, Flag, Listing, Paging, Query, Searching, invalid, is_set};
use super::{App, Json, Reply};
use crate::store::Filter;

/// Changes that come closer together than this share one notice.
const NOTICE_PACE: Duration = Duration::from_millis(100);
/// A quiet stream says something this often, so that its reader can tell that it is not dead.
const PULSE: Duration = Duration::from_secs(5);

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
struct Since {
    /// Only events from this time on.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<jiff::Timestamp>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resume {
    /// The last sequence number seen; `Last-Event-ID` outranks it. By default, only new events come.
    #[param(value_type = Option<u64>)]
    after: Option<String>,
    /// Also send an event named `changed`, without an id, whenever anything that the API shows may
    /// have changed. Not all that changes makes history.
    #[param(value_type = Option<bool>)]
    changes: Option<Flag>,
}

/// List the history
///
/// A user sees their own tenant's events, and an operator all. A search looks through 50,000
/// at a time, so a page may be short, or empty, and still have a `next`.
#[utoipa::path(get, path = "/history", tag = "history", params(About, Since, Searching, Paging),
    responses((status = 200, description = "Events, newest first.", body = Page<Event>)))]
async fn list_history(
    State(app): State<App>,
    caller: Caller,
    Query(Both(Both(about, Since { since }), Both(Searching { search }, paging))): Query<
        Both<Both<About, Since>, Listing>,
    >,
) -> Reply<Json<Page<Event>>> {
    let (filter, wanted) = (about.filter(&app, &caller)?, paging.limit() + 1);
    let (mut before, mut found) = (paging.cursor::<u64>()?.unwrap_or(u64::MAX), Vec::new());
    let (mut batch, mut searched, mut rest) = (wanted, 0, None);
    while found.len() < wanted as usize {
        if searched >= SEARCHED_EVENTS {
            rest = Some(before.to_string());
            break;
        }
        let range = 0..=before.saturating_sub(1);
        let mut events = app.seat.database.events(&filter, range, true, batch).await?;
        events.retain(|event| since.is_none_or(|since| event.time >= since));
        let Some(oldest) = events.last() else { break };
        (before, searched, batch) = (oldest.sequence, searched + events.len(), PAGE_ITEMS);
        found.extend(events.into_iter().filter(|event| search.finds(event)));
    }
    let Json(page) = paging.page(found.into_iter(), |event| event.sequence.to_string());
    Ok(Json(Page { next: page.next.or(rest), ..page }))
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
    Query(Both(about, Resume { after, changes })): Query<Both<About, Resume>>,
) -> Reply {
    let header = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default());
    let after = header.or(after.as_deref()).map(|text| text.trim().parse::<u64>()).transpose();
    let after = after.map_err(|_| invalid("events resume after a sequence number, such as 42"))?;
    let (model, filter) = (app.writer.snapshot(), about.filter(&app, &caller)?);
    let after = after.map_or(model.sequence(), |after| after.min(model.sequence()));

    let (shown, turn) = (is_set(changes).then_some(model), app.turns.streams.take()?);
    let batches = stream::unfold((after, shown, turn), move |(after, shown, turn)| {
        let (app, filter) = (app.clone(), filter.clone());
        async move {
            if shown.is_some() {
                tokio::time::sleep(NOTICE_PACE).await;
            }
            let has_changed = |it: &Model| shown.as_ref().is_some_and(|old| !it.looks_like(old));
            let has_news = |it: &Model| it.sequence() > after || has_changed(it);
            let model = app.writer.until(Instant::now() + WAIT, has_news).await;
            // The stream ends with its token or session.
            caller.credential.check(&model).ok()?;
            let new = after + 1..=model.sequence();
            let events = app.seat.database.events(&filter, new, false, PAGE_ITEMS).await.ok()?;
            let is_full = events.len() == PAGE_ITEMS as usize;
            let seen = events.last().filter(|_| is_full).map_or(model.sequence(), |it| it.sequence);
            let notice =
                has_changed(&model).then(|| Ok(sse::Event::default().event("changed").data("{}")));
            let events = events
                .into_iter()
                .map(|it| sse::Event::default().id(it.sequence.to_string()).json_data(it));
            Some((stream::iter(events.chain(notice)), (seen, shown.map(|_| model), turn)))
        }
    });
    // A first line tells the client, and any proxy between, that the stream is open.
    let opening = stream::iter([Ok(sse::Event::default().comment("open"))]);
    let pulse = KeepAlive::new().interval(PULSE);
    Ok(Sse::new(opening.chain(batches.flatten())).keep_alive(pulse).into_response())
}
