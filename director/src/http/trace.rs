//! A line of log for each request, and an id by which its sender can find that.

use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use laneyard_api::{Code, Open};
use tokio::time::Instant;
use tracing::{Instrument, Level, Span};

use super::App;

const HEADER: &str = "x-request-id";
const ID_BYTES: usize = 128;

/// Who asked, on a reply's way out.
#[derive(Clone)]
pub(super) struct Actor(pub(super) String);

/// Whether a reply is sure to get no line.
pub(super) fn is_quiet(is_a_read: bool, status: StatusCode) -> bool {
    is_a_read && status.is_success() && !tracing::enabled!(Level::DEBUG)
}

pub(super) async fn trace<F: Future<Output = Response>>(
    app: &App,
    request: Request,
    answer: impl FnOnce(Request) -> F,
) -> Response {
    let is_plain = |it: &&str| {
        (1..=ID_BYTES).contains(&it.len())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    };
    let given = request.headers().get(HEADER).and_then(|it| it.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
    let (method, uri, began) = (request.method().clone(), request.uri().clone(), Instant::now());
    let is_a_read = matches!(method, Method::GET | Method::HEAD);
    // A read is too cheap to bear a span, and its own line follows any failure that it logs.
    let span = || tracing::error_span!("request", id);
    let mut response =
        answer(request).instrument(if is_a_read { Span::none() } else { span() }).await;

    let code = response.extensions().get::<Open<Code>>().map(ToString::to_string);
    code.iter()
        .for_each(|it| *app.writer.stats().counts().refusals.entry(it.clone()).or_default() += 1);
    let actor = response.extensions().get::<Actor>().map(|it| it.0.as_str());
    let (status, milliseconds) =
        (response.status().as_u16(), u64::try_from(began.elapsed().as_millis()).ok());
    // Without the query, which in a sign-in has a secret.
    let path = uri.path();
    // A flood is counted, and does not fill the log too.
    let is_routine =
        status == 429 || is_a_read && (matches!(status, ..400 | 404) || path.ends_with("/readyz"));
    if !is_routine {
        span().in_scope(|| tracing::info!(actor, status, code, milliseconds, "{method} {path}"));
    } else if tracing::enabled!(Level::DEBUG) {
        span().in_scope(|| tracing::debug!(actor, status, code, milliseconds, "{method} {path}"));
    }
    response.headers_mut().extend(
        HeaderValue::try_from(id).map(|it| (axum::http::HeaderName::from_static(HEADER), it)),
    );
    response
}
