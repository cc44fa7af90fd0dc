//! The `history` command.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use laneyard_api::Period;
use laneyard_api::rest::{Event, Page};
use laneyard_client::Request;
use serde_json::Value;

use crate::Context;
use crate::args::History;
use crate::output::{clean, csv, decode, note, print, table, time};

pub(crate) async fn history(cx: &Context, about: History) -> Result<()> {
    let request = |route| {
        let request = cx.client.get(&[route]).query("composition", about.composition.as_ref());
        request.query("device", about.device.as_ref()).query("host", about.host.as_ref())
    };

    let page =
        || request("history").query("search", about.search.as_ref()).query("since", about.since);
    if let Some(format) = &about.export {
        return export(page, format == "csv").await;
    }
    let mut json = page().query("limit", [about.limit]).send().await?.json;
    // A search of a long history comes back in short pages.
    loop {
        let Page::<Value> { mut items, next } = decode(&json)?;
        let missing = (about.limit as usize).saturating_sub(items.len());
        let Some(cursor) = next.filter(|_| missing > 0) else { break };
        json = page().query("limit", [missing]).query("cursor", [cursor]).send().await?.json;
        items.extend(decode::<Page<Value>>(&json)?.items);
        json["items"] = items.into();
    }
    if !about.follow {
        return cx.out.show(&json, |Page::<Event> { items, .. }| {
            let rows =
                items.into_iter().rev().map(|it| [time(it.time), it.actor, it.kind, it.message]);
            Some(table(["TIME", "WHO", "TYPE", "WHAT"], rows))
                .filter(|it| !it.is_empty())
                .unwrap_or("No events.".into())
        });
    }

    let tell = |json: &Value| -> Result<u64> {
        let it: Event = decode(json)?;
        let line = clean(format!("{}  {:16}  {}", time(it.time), it.actor, it.message));
        print(if cx.out.is_json { json.to_string() } else { line });
        Ok(it.sequence)
    };
    let mut seen = 0;
    for event in decode::<Page<Value>>(&json)?.items.iter().rev() {
        seen = tell(event)?;
    }
    let mut is_cut_off = false;
    loop {
        match request("events").query("after", [seen]).events().await {
            Ok(mut events) => {
                is_cut_off = false;
                while let Ok(Some(event)) = events.next().await {
                    seen = tell(&event)?;
                }
            }
            Err(error) if error.is_passing() && !is_cut_off => {
                is_cut_off = true;
                note(format!("{error}; trying again"));
            }
            Err(error) if error.is_passing() => {}
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

pub(crate) fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = text
        .parse()
        .map(|Period(it)| Timestamp::now().saturating_sub(it).unwrap_or(Timestamp::MIN));
    let day = || format!("{text}T00:00Z").parse();
    ago.or_else(|_| day())
        .or_else(|_| text.parse())
        .map_err(|_| "give a period such as 7d, or a date")
}

/// A page at a time, since there may be millions.
async fn export<'a>(page: impl Fn() -> Request<'a>, as_csv: bool) -> Result<()> {
    const COLUMNS: [&str; 10] = [
        "sequence",
        "time",
        "actor",
        "type",
        "tenant",
        "composition",
        "device",
        "host",
        "fabric",
        "message",
    ];
    as_csv.then(|| print(COLUMNS.join(",")));
    let mut cursor = None;
    loop {
        let Page::<Value> { items, next } = page().query("cursor", cursor).read().await?;
        for event in items {
            let cell = |key| match &event[key] {
                Value::Number(number) => number.to_string(),
                other => other.as_str().unwrap_or_default().to_owned(),
            };
            print(if as_csv { csv(&COLUMNS.map(cell)) } else { event.to_string() });
        }
        let Some(next) = next else { return Ok(()) };
        cursor = Some(next);
    }
}
