//! The `history` command.

use std::time::Duration;

use anyhow::Result;
use laneyard_api::rest::{Event, Page};
use laneyard_client::Error;
use serde_json::Value;

use crate::Context;
use crate::args::History;
use crate::output::{clean, decode, note, print, table, time};

pub(crate) async fn history(cx: &Context, about: History) -> Result<()> {
    let request = |route| {
        let request = cx.client.get(&[route]).query("composition", about.composition.as_ref());
        request.query("device", about.device.as_ref()).query("host", about.host.as_ref())
    };
    let page = || request("history").query("search", about.search.as_ref());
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
            Err(error @ Error::Unreachable { .. }) if !is_cut_off => {
                is_cut_off = true;
                note(format!("{error}; trying again"));
            }
            Err(Error::Unreachable { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
