//! A line of log for each request, and an id by which its sender can find that.

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;
use laneyard_api::{Code, Open};
use tokio::time::Instant;
use tracing::Instrument;

use super::App;

const HEADER: &str = "x-request-id";
const ID_BYTES: usize = 128;

/// Who asked, on a reply's way out.
#[derive(Clone)]
pub(super) struct Actor(pub(super) String);

pub(super) async fn trace(State(app): State<App>, request: Request, next: Next) -> Response {
    let is_plain = |it: &&str| {
        (1..=ID_BYTES).contains(&it.len())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    };
    let given = request.headers().get(HEADER).and_then(|it| it.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
    // Without the query, which in a sign-in has a secret.
    let (method, path, began) =
        (request.method().clone(), request.uri().path().to_owned(), Instant::now());
    let span = tracing::error_span!("request", id);
    let mut response = next.run(request).instrument(span.clone()).await;

    let code = response.extensions().get::<Open<Code>>().map(ToString::to_string);
    code.iter()
        .for_each(|it| *app.writer.stats().counts().refusals.entry(it.clone()).or_default() += 1);
    let actor = response.extensions().get::<Actor>().map(|it| it.0.as_str());
    let (status, milliseconds) =
        (response.status().as_u16(), u64::try_from(began.elapsed().as_millis()).ok());
    span.in_scope(|| match method {
        Method::GET | Method::HEAD if matches!(status, ..400 | 404 | 503) => {
            tracing::debug!(actor, status, code, milliseconds, "{method} {path}");
        }
        // A flood is counted, and does not fill the log too.
        _ if status == 429 => tracing::debug!(actor, status, code, "{method} {path}"),
        _ => tracing::info!(actor, status, code, milliseconds, "{method} {path}"),
    });
    response.headers_mut().extend(
        HeaderValue::try_from(id).map(|it| (axum::http::HeaderName::from_static(HEADER), it)),
    );
    response
}
