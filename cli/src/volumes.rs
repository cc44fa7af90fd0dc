//! The commands under `volumes`.

use anyhow::{Context as _, Result, bail, ensure};
use laneyard_api::rest::{Composition, Contents, Device, DeviceState, Volume};
use laneyard_api::{Capacity, Code, CompositionName, VolumeName, list};
use laneyard_client::{Error, Method};
use serde_json::{Value, json};

use crate::args::{How, NewVolume, Volumes, Waiting};
use crate::compose::{self, labels, without_line};
use crate::output::{DRY_RUN, confirm, decode, details, maybe, note, sections, time};
use crate::{Context, paths, progress, upkeep};

pub(crate) async fn volumes(cx: &Context, action: Option<Volumes>) -> Result<()> {
    match action.unwrap_or(Volumes::List) {
        Volumes::List => {
            let header = [
                "NAME",
                "STATE",
                "SIZE",
                "FORMAT",
                "DRIVES",
                "COMPOSITION",
                "MOUNT",
                "DELETED AT",
                "REASON",
            ];
            let all = cx.client.get(&["volumes"]).all().await?;
            cx.out.list(all, "No volumes.", header, |it: Volume| {
                [
                    it.name.to_string(),
                    it.state.to_string(),
                    size(&it.contents),
                    format(&it.contents),
                    list(&it.drives),
                    maybe(it.composition.as_ref()),
                    place(&it),
                    maybe(it.expires_at.map(time)),
                    maybe(it.reason),
                ]
            })
        }
        Volumes::Show { name } => cx.out.show(&get(cx, &name).await?, in_full),
        Volumes::Create(new) => create(cx, new).await,
        Volumes::Import { name, ids, label, dry_run } => {
            put(cx, &name, json!({"ids": ids, "import": true, "labels": labels(label)?}), dry_run)
                .await
        }
        Volumes::Move { name, to, mount, waiting } => {
            transfer(cx, &name, &to, mount, waiting).await
        }
        Volumes::Delete { name, yes, how } => delete(cx, &name, yes, &how).await,
    }
}

pub(crate) fn size(contents: &Contents) -> String {
    maybe(contents.size_bytes.map(|size| Capacity(size.0)))
}

/// "xfs on raid0".
pub(crate) fn format(Contents { filesystem, raid, .. }: &Contents) -> String {
    let raid = raid.as_ref().map(|raid| format!(" on {raid}")).unwrap_or_default();
    filesystem
        .as_ref()
        .map_or("not read yet".to_owned(), |filesystem| format!("{filesystem}{raid}"))
}

fn place(volume: &Volume) -> String {
    maybe(
        volume
            .host
            .as_ref()
            .zip(volume.mount.as_ref())
            .map(|(host, mount)| format!("{host}:{mount}")),
    )
}

fn in_full(it: Volume) -> String {
    let unmade = "none yet; it is formatted when it is first composed";
    let uuid = it.contents.uuid.map(|uuid| uuid.to_string());
    let facts = details([
        ("Name", it.name.to_string()),
        ("State", it.state.to_string()),
        ("Reason", maybe(it.reason.as_ref())),
        (
            "Deleted at",
            maybe(it.expires_at.map(|end| match (&it.contents.filesystem, it.drives.first()) {
                (None, Some(drive)) => {
                    format!("{}; until then `compose --device {drive}` has it back", time(end))
                }
                _ => format!("{}, unless it is composed first", time(end)),
            })),
        ),
        ("Size", size(&it.contents)),
        ("Format", format(&it.contents)),
        (
            "UUID",
            uuid.or(it.contents.filesystem.as_ref().map(|_| unmade.to_owned())).unwrap_or_default(),
        ),
        ("Drives", format!("{} on fabric {}", list(&it.drives), it.fabric)),
        ("Also holds", list(&it.other_drives)),
        ("Composition", maybe(it.composition.as_ref())),
        ("Mount", place(&it)),
        ("Labels", it.labels.to_string()),
        ("Created", format!("{} by {}", time(it.created_at), it.created_by)),
    ]);
    sections([facts, paths::advice(&it.findings)])
}

async fn get(cx: &Context, name: &VolumeName) -> Result<Value> {
    Ok(cx.client.get(&["volumes", name.as_str()]).send().await?.json)
}

async fn create(cx: &Context, new: NewVolume) -> Result<()> {
    let mut spec = json!({"ids": new.device, "labels": labels(new.label)?});
    for (key, value) in [
        ("drives", new.drives),
        ("size", new.size),
        ("throughput", new.throughput),
        ("model", new.model),
        ("fabric", new.fabric),
        ("redundancy", new.redundancy),
        ("filesystem", new.filesystem),
    ] {
        value.into_iter().for_each(|value| spec[key] = value.into());
    }
    put(cx, &new.name, spec, new.dry_run).await
}

async fn put(cx: &Context, name: &VolumeName, spec: Value, dry_run: bool) -> Result<()> {
    let request = cx.client.request(Method::PUT, &["volumes", name.as_str()]);
    let reply = request.json(&spec).flag("dry_run", dry_run).send().await;
    let reply = reply.map_err(|error| without_line(error.into()))?;
    let next =
        format!("To mount it: laneyard compose NAME --host HOST --storage /data,volume={name}");
    cx.out.show(&reply.json, |it| {
        sections([in_full(it), if dry_run { DRY_RUN.into() } else { next }])
    })
}

/// Two resizes. In between, and if the second fails, the volume is idle and keeps its data.
async fn transfer(
    cx: &Context,
    name: &VolumeName,
    to: &CompositionName,
    mount: Option<String>,
    waiting: Waiting,
) -> Result<()> {
    let volume: Volume = decode(&get(cx, name).await?)?;
    let target = compose::get(cx, to).await?;
    ensure!(target.hosts.len() == 1, "{to} spans several hosts, and a volume can be on only one");
    let is_it = |entry: &Value| entry["volume"] == name.as_str();
    let source = match &volume.composition {
        Some(source) => Some(compose::get(cx, source).await?),
        None => None,
    };
    let old = source.iter().flat_map(storage).find(is_it);
    let mut entry = old.unwrap_or_else(|| json!({"volume": name}));
    mount.into_iter().for_each(|mount| entry["mount"] = mount.into());
    ensure!(!entry["mount"].is_null(), "{name} is not mounted now, so give --mount");
    let with_it = |it: &Composition| {
        let others = storage(it).into_iter().filter(|entry| !is_it(entry));
        respec(cx, it, others.chain([entry.clone()]).collect())
    };
    if let Some(source) = source.filter(|source| source.name != *to) {
        // Whatever else is wrong with the request is found before anything is unmounted.
        match with_it(&target).flag("dry_run", true).send().await {
            Err(Error::Refused(problem)) if problem.code.is(Code::InsufficientCapacity) => {}
            other => drop(other.map_err(|error| without_line(error.into()))?),
        }
        if storage(&source).iter().any(is_it) {
            let rest = storage(&source).into_iter().filter(|entry| !is_it(entry)).collect();
            respec(cx, &source, rest).send().await?;
        }
        let now = cx.client.get(&["compositions", source.name.as_str()]).send().await?.json;
        let has_gone =
            |it: &Composition| it.claims.iter().all(|it| !volume.drives.contains(&it.device));
        let again = || format!("{name} is still leaving {}. {}", source.name, finish(to, &entry));
        progress::follow(cx, now, waiting.timeout, has_gone).await.with_context(again)?;
    }
    let request = with_it(&compose::get(cx, to).await?);
    let moved = compose::change(cx, request, &How { dry_run: false, waiting }).await;
    moved
        .map_err(without_line)
        .with_context(|| format!("{name} has its data, but is not in {to}. {}", finish(to, &entry)))
}

/// The entry is in neither spec by now, so this is all that is left of its settings.
fn finish(to: &CompositionName, entry: &Value) -> String {
    let pairs = entry.as_object().into_iter().flatten();
    let pairs = pairs.flat_map(|(key, value)| match value {
        Value::Object(inner) => {
            inner.iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        _ => vec![(key.clone(), value)],
    });
    let pairs = pairs.map(|(key, value)| format!("{key}={}", value.to_string().trim_matches('"')));
    format!(
        "`laneyard resize {to} --storage {}` finishes the move",
        pairs.collect::<Vec<_>>().join(",")
    )
}

fn storage(composition: &Composition) -> Vec<Value> {
    composition.spec["storage"].as_array().cloned().unwrap_or_default()
}

fn respec<'a>(
    cx: &'a Context,
    it: &Composition,
    storage: Vec<Value>,
) -> laneyard_client::Request<'a> {
    let mut spec = it.spec.clone();
    spec["storage"] = storage.into();
    compose::put(cx, it.name.as_str()).if_match(&it.etag).json(&spec)
}

async fn delete(cx: &Context, name: &VolumeName, has_agreed: bool, how: &How) -> Result<()> {
    let request = || cx.client.request(Method::DELETE, &["volumes", name.as_str()]);
    let doomed = request().flag("dry_run", true).send().await?.json;
    // Deleting what is not there succeeds, but a mistyped name should not look like an erasure.
    let Some(Volume { drives, other_drives, etag, reason, .. }) = decode(&doomed)? else {
        cx.out.say(format!("Nothing to do: there is no volume `{name}`."));
        return Ok(());
    };
    let drives = [drives, other_drives].concat();
    let note_that = reason.map(|why| format!(" Note that {why}.")).unwrap_or_default();
    let loss =
        format!("Everything in {name}, on {}, will be lost for good.{note_that}", list(&drives));
    if how.dry_run {
        return cx.out.show(&doomed, |_: Value| format!("{loss} {DRY_RUN}"));
    }
    confirm(has_agreed, &loss, name.as_str())?;
    request().if_match(&etag).send().await?;
    if how.waiting.no_wait {
        cx.out.say(format!("{name} is deleted, and its drives wait to be erased."));
        return Ok(());
    }
    let mut unerased = Vec::new();
    for id in drives {
        let mut drive: Device =
            decode(&cx.client.get(&["devices", &id.to_string()]).send().await?.json)?;
        // One that has gone may never come back.
        if drive.state.is(DeviceState::Dirty) {
            drive = decode(&upkeep::await_cleaning(cx, id, how.waiting.timeout).await?)?;
        }
        if drive.needs_cleaning && drive.composition.is_none() && drive.volume.is_none() {
            note(format!("{id} is {}: {}.", drive.state, maybe(drive.reason)));
            unerased.push(id);
        }
    }
    if !unerased.is_empty() {
        bail!("{name} is deleted, but its data is still on {}", list(unerased));
    }
    cx.out.say(format!("{name} is deleted, and its drives are erased."));
    Ok(())
}
