//! Routes for Prometheus and for usage reports.

use std::fmt::Write;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use laneyard_api::rest::UsageReport;
use laneyard_core::view::{self, LabelValues};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::Caller;
use super::extract::{Nothing, Query, invalid};
use super::{App, Json, Reply};
use crate::stats::{BUCKETS, Histogram, OfTenant};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(metrics)).routes(routes!(report_usage))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Days {
    /// The first day, in UTC. By default, the first of the last day's month.
    #[param(value_type = Option<String>, format = Date)]
    from: Option<Date>,
    /// The last day, which is included. By default, today.
    #[param(value_type = Option<String>, format = Date)]
    to: Option<Date>,
}

/// Report usage
///
/// Device-hours by tenant and model, and the devices that are held but idle.
#[utoipa::path(get, path = "/usage", tag = "history", params(Days),
    responses((status = 200, description = "The report.", body = UsageReport)))]
async fn report_usage(
    State(app): State<App>,
    caller: Caller,
    Query(Days { from, to }): Query<Days>,
) -> Reply<Json<UsageReport>> {
    let (model, now) = (app.writer.snapshot(), Timestamp::now());
    let to = to.unwrap_or_else(|| now.to_zoned_datetime(TimeZone::UTC).date());
    let from = from.unwrap_or_else(|| to.first_of_month());
    if from > to || from.year() < 0 {
        return Err(invalid(format!("there are no days from {from} to {to}")));
    }
    app.turns
        .off_thread(move || Json(view::usage(&model, caller.confined_to(), (from, to), now)))
        .await
}

/// Prometheus's text format.
#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP laneyard_{name} {help}\n# TYPE laneyard_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &LabelValues, value: impl std::fmt::Display) {
        let escape = |it: &str| it.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs =
            Vec::from_iter(labels.iter().map(|(key, it)| format!("{key}=\"{}\"", escape(it))));
        let _ = writeln!(self.0, "laneyard_{name}{{{}}} {value}", pairs.join(","));
    }

    fn histogram(&mut self, name: &str, labels: &LabelValues, it: &Histogram) {
        let bounded = BUCKETS.iter().map(f64::to_string).zip(it.within);
        for (bound, count) in bounded.chain([("+Inf".to_owned(), it.count)]) {
            self.sample(
                &format!("{name}_bucket"),
                &[&labels[..], &[("le", bound)]].concat(),
                count,
            );
        }
        self.sample(&format!("{name}_sum"), labels, it.sum);
        self.sample(&format!("{name}_count"), labels, it.count);
    }
}

/// Read the metrics
///
/// In Prometheus's text format, and also at `/metrics`. A token that is for one tenant is told
/// nothing of the others.
#[utoipa::path(get, path = "/metrics", tag = "inventory",
    responses((status = 200, description = "The metrics.", content_type = "text/plain", body = String)))]
pub(super) async fn metrics(State(app): State<App>, caller: Caller, _: Query<Nothing>) -> Reply {
    let text = app.turns.clone().off_thread(move || render(&app, &caller)).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn render(app: &App, caller: &Caller) -> String {
    let (model, seen_by, mut page) = (app.writer.snapshot(), caller.confined_to(), Page::default());
    page.family("build_info", "gauge", "The director's version.");
    page.sample("build_info", &vec![("version", env!("CARGO_PKG_VERSION").into())], 1);
    page.family("writable", "gauge", "Whether the director can write to its database.");
    page.sample("writable", &Vec::new(), u8::from(app.writer.can_write().is_ok()));
    for ((name, help), samples) in view::gauges(&model, seen_by, Timestamp::now()).0 {
        page.family(name, "gauge", help);
        samples.iter().for_each(|(labels, value)| page.sample(name, labels, value));
    }

    let mut counts = app.writer.stats().counts().clone();
    let shown = view::tenants(&model, None).filter(|it| seen_by.is_none_or(|own| *own == it.name));
    let own = |name| {
        (vec![("tenant", format!("{name}"))], counts.tenants.remove(name).unwrap_or_default())
    };
    let tenants: Vec<(LabelValues, OfTenant)> = shown.map(|it| &it.name).map(own).collect();
    page.family(
        "compose_seconds",
        "histogram",
        "From a request, or its leaving the queue, to ready.",
    );
    tenants
        .iter()
        .for_each(|(labels, it)| page.histogram("compose_seconds", labels, &it.composing));
    page.family("decompose_seconds", "histogram", "From a request to all being cleaned and gone.");
    tenants
        .iter()
        .for_each(|(labels, it)| page.histogram("decompose_seconds", labels, &it.decomposing));
    page.family("rollbacks_total", "counter", "Changes whose hardware did not come up.");
    tenants.iter().for_each(|(labels, it)| page.sample("rollbacks_total", labels, it.rollbacks));
    if seen_by.is_none() {
        page.family("refusals_total", "counter", "Requests that were answered with a problem.");
        for (code, count) in counts.refusals {
            page.sample("refusals_total", &vec![("code", code)], count);
        }
        page.family("webhook_failing", "gauge", "Whether a webhook has refused the last event.");
        for (name, is_failing) in counts.failing_webhooks {
            page.sample("webhook_failing", &vec![("name", name.to_string())], u8::from(is_failing));
        }
    }
    page.0
}
