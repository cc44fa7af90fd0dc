//! The commands under `regions`.

use anyhow::Result;
use laneyard_api::rest::{Device, PieceState, Region};
use laneyard_api::{Code, RegionName, count_of, list};
use laneyard_client::{Error, Method};
use serde_json::{Value, json};

use crate::args::{How, Regions};
use crate::compose::{labels, without_line};
use crate::output::{DRY_RUN, confirm, decode, details, maybe, sections, table, time};
use crate::{Context, paths, progress};

pub(crate) async fn regions(cx: &Context, action: Option<Regions>) -> Result<()> {
    match action.unwrap_or(Regions::List) {
        Regions::List => {
            let all = cx.client.get(&["regions"]).all().await?;
            let header = ["NAME", "STATE", "SIZE", "DEVICES", "HOSTS", "REASON"];
            cx.out.list(all, "No regions.", header, |it: Region| {
                [
                    it.name.to_string(),
                    it.state.to_string(),
                    it.size_bytes.to_string(),
                    list(it.pieces.iter().map(|piece| piece.device)),
                    list(it.attachments.iter().map(|attachment| &attachment.host)),
                    maybe(it.reason),
                ]
            })
        }
        Regions::Show { name } => {
            cx.out.show(&cx.client.get(&["regions", name.as_str()]).send().await?.json, in_full)
        }
        Regions::Create { name, size, interleave, fabric, label, dry_run } => {
            let mut spec = json!({"size": size, "fabric": fabric, "labels": labels(label)?});
            interleave.into_iter().for_each(|ways| spec["interleave"] = ways.into());
            let request = cx.client.request(Method::PUT, &["regions", name.as_str()]);
            let reply = request.json(&spec).flag("dry_run", dry_run).send().await;
            let reply = reply.map_err(|error| without_line(error.into()))?;
            let next = format!("To map it: laneyard compose NAME --host HOST,HOST --region {name}");
            cx.out.show(&reply.json, |it| {
                sections([in_full(it), if dry_run { DRY_RUN.into() } else { next }])
            })
        }
        Regions::Delete { name, yes, how } => delete(cx, &name, yes, &how).await,
    }
}

fn in_full(it: Region) -> String {
    let pieces = list(it.pieces.iter().map(|piece| format!("{} of {}", piece.span, piece.device)));
    let read_only = if it.enforces_read_only { "can be" } else { "cannot be" };
    let facts = details([
        ("Name", it.name.to_string()),
        ("State", it.state.to_string()),
        ("Reason", maybe(it.reason)),
        ("Size", it.size_bytes.to_string() + &maybe(it.rounding.map(|why| format!(", {why}")))),
        ("Chunks", format!("{pieces}, on fabric {}", it.fabric)),
        (
            "Sharing",
            format!("up to {}, which {read_only} read-only", count_of(it.max_hosts, "host")),
        ),
        ("Labels", it.labels.to_string()),
        ("Created", format!("{} by {}", time(it.created_at), it.created_by)),
    ]);
    let hosts = it.attachments.into_iter().map(|it| {
        let access = if it.read_only { "read-only" } else { "read-write" };
        [
            it.host.to_string(),
            it.composition.to_string(),
            it.phase.to_string(),
            access.to_owned(),
            maybe(it.device_path),
        ]
    });
    let hosts = table(["HOST", "COMPOSITION", "PHASE", "ACCESS", "PATH"], hosts);
    sections([facts, hosts, paths::advice(&it.findings)])
}

async fn delete(cx: &Context, name: &RegionName, has_agreed: bool, how: &How) -> Result<()> {
    let path = ["regions", name.as_str()];
    // Deleting what is not there succeeds, but a mistyped name should not look like a deletion.
    let region: Region = match cx.client.get(&path).send().await {
        Err(Error::Refused(problem)) if problem.code.is(Code::NotFound) => {
            cx.out.say(format!("Nothing to do: {}.", problem.detail.trim_end_matches('?')));
            return Ok(());
        }
        found => decode(&found?.json)?,
    };
    let request = || cx.client.request(Method::DELETE, &path).if_match(&region.etag);
    let preview = request().flag("dry_run", true).send().await?.json;
    let loss =
        format!("Whatever is in the {} of region {name} will be lost for good.", region.size_bytes);
    if how.dry_run {
        return cx.out.show(&preview, |_: Value| format!("{loss} {DRY_RUN}"));
    }
    let is_lost = region.state.is(laneyard_api::rest::RegionState::Lost);
    confirm(has_agreed || is_lost, &loss, name.as_str())?;
    request().send().await?;
    for piece in region.pieces.iter().filter(|_| !how.waiting.no_wait) {
        let pending = |it: &Device| {
            let mut pieces = it.memory.iter().flat_map(|memory| &memory.pieces);
            let dirty =
                pieces.find(|it| it.span.overlaps(piece.span) && it.state.is(PieceState::Dirty))?;
            let news = format!("{} of {} is dirty: {}", dirty.span, it.id, dirty.reason.as_ref()?);
            Some(news).filter(|_| {
                it.quarantine.is_none()
                    && !it.state.is(laneyard_api::rest::DeviceState::Unreachable)
            })
        };
        progress::poll(cx, &["devices", &piece.device.to_string()], how.waiting.timeout, pending)
            .await?;
    }
    cx.out.say(format!("Region {name} is deleted."));
    Ok(())
}
