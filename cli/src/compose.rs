//! Commands that change compositions.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use laneyard_api::limits::DOCUMENT_BYTES;
use laneyard_api::rest::{Composition, CompositionState, Device, Volume};
use laneyard_api::{Code, CompositionName, HostName, Kind, MountPoint, Period, document, list};
use laneyard_client::{Error, Method, Reply, Request};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::args::{Amount, Amounts, Apply, Changing, Compose, How, LeaseEnd, Queueing, Resize};
use crate::compositions::{dry_run, summary};
use crate::output::{confirm, decode, note, time};
use crate::{Context, memory, progress};

impl Amounts {
    fn by_kind(&self) -> [(&'static str, &[Amount]); 4] {
        [("gpu", &self.gpu), ("nvme", &self.nvme), ("nic", &self.nic), ("fpga", &self.fpga)]
    }
}

impl Changing {
    fn allowing<'a>(&self, request: Request<'a>) -> Request<'a> {
        request.flag("allow_restart", self.allow_restart)
    }
}

impl Queueing {
    fn allowing<'a>(&self, request: Request<'a>) -> Request<'a> {
        request.flag("queue", self.queue).query("queue_for", self.queue_for)
    }
}

fn entry(kind: &str, Amount { count, model }: &Amount, locality: &Value) -> Value {
    json!({"kind": kind, "count": count, "model": model, "locality": locality})
}

pub(crate) fn labels(pairs: Vec<(String, String)>) -> Result<Map<String, Value>> {
    let mut labels = Map::new();
    for (key, value) in pairs {
        ensure!(
            labels.insert(key.clone(), value.into()).is_none(),
            "the label `{key}` is given twice"
        );
    }
    Ok(labels)
}

pub(crate) fn put<'a>(cx: &'a Context, name: &str) -> Request<'a> {
    cx.client.request(Method::PUT, &["compositions", name])
}

pub(crate) async fn get(cx: &Context, name: &CompositionName) -> Result<Composition> {
    decode(&cx.client.get(&["compositions", name.as_str()]).send().await?.json)
}

pub(crate) async fn compose(cx: &Context, request: Compose) -> Result<()> {
    let mut devices = Vec::new();
    for (kind, amounts) in request.amounts.by_kind() {
        devices.extend(amounts.iter().map(|amount| entry(kind, amount, &json!(request.locality))));
    }
    for id in &request.device {
        let device: Device = decode(&cx.client.get(&["devices", id]).send().await?.json)?;
        devices.push(json!({"kind": device.kind, "ids": [device.id]}));
    }
    let spec = json!({
        "hosts": match request.hosts {
            Some(count) => json!({"count": count, "labels": labels(request.host_label)?}),
            None => json!(request.host),
        },
        "devices": devices,
        "labels": labels(request.label)?,
        "memory": ([request.amounts.memory, request.amounts.region].concat()),
        "storage": request.amounts.storage,
        "lease": request.lease,
    });
    let put = request
        .queueing
        .allowing(put(cx, request.name.as_str()))
        .query("resize", [false])
        .json(&spec);
    let done = change(cx, request.changing.allowing(put), &request.changing.how).await;
    done.map_err(without_line).map_err(|mut error| {
        if let Some(Error::Refused(problem)) = error.downcast_mut()
            && problem.code.is(Code::InsufficientCapacity)
            && !cx.out.is_json
        {
            problem.detail += ". With --queue it would wait its turn";
        }
        error
    })
}

/// The line is of a request that we wrote, which the user has never seen.
pub(crate) fn without_line(mut error: anyhow::Error) -> anyhow::Error {
    if let Some(Error::Refused(problem)) = error.downcast_mut()
        && let Some(line) = problem.line.take()
    {
        problem.detail = problem.detail.replacen(&format!("line {line}: "), "", 1);
    }
    error
}

/// A file, or standard input for `-`, up to just over the limit. Also returns what to call it.
pub(crate) fn read_input(file: &Path) -> Result<(Vec<u8>, String)> {
    let (source, place): (Box<dyn Read>, _) = match file.display().to_string() {
        dash if dash == "-" => (Box::new(std::io::stdin()), "standard input".to_owned()),
        path => (Box::new(File::open(file).with_context(|| format!("cannot read {path}"))?), path),
    };
    let mut bytes = Vec::new();
    source
        .take(DOCUMENT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {place}"))?;
    Ok((bytes, place))
}

pub(crate) async fn apply(
    cx: &Context,
    Apply { file, allow_erase, queueing, changing }: Apply,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Named {
        name: Option<CompositionName>,
    }
    let (bytes, place) = read_input(&file)?;
    let in_file = |error: anyhow::Error| match error.downcast_ref() {
        Some(Error::Refused(problem)) if problem.code.is(Code::InvalidRequest) => {
            error.context(place.clone())
        }
        _ => error,
    };
    let refused = |problem| in_file(Error::Refused(Box::new(problem)).into());
    let Some(name) = document::read::<Named>(&bytes).map_err(|error| refused(error.into()))?.name
    else {
        // The key may only be misspelt, and the director can say where.
        return Err(match put(cx, "unnamed").flag("dry_run", true).document(bytes).send().await {
            Err(Error::Refused(problem)) if problem.line.is_some() => refused(*problem),
            _ => refused(Code::InvalidRequest.because("the key `name` is missing")),
        });
    };
    let put = changing.allowing(put(cx, name.as_str())).flag("allow_erase", allow_erase);
    change(cx, queueing.allowing(put).document(bytes), &changing.how).await.map_err(in_file)
}

pub(crate) async fn resize(
    cx: &Context,
    Resize { name, amounts, remove, unmount, detach, allow_erase, changing }: Resize,
) -> Result<()> {
    if !remove.is_empty() {
        return transfer(cx, &name, "remove", &remove, allow_erase, &changing).await;
    }
    let Composition { mut spec, etag, .. } = get(cx, &name).await?;
    let mut devices: Vec<Value> = decode(&spec["devices"])?;
    for (kind, amounts) in amounts.by_kind().into_iter().filter(|(_, amounts)| !amounts.is_empty())
    {
        let old: Vec<_> = devices.extract_if(.., |entry| entry["kind"] == kind).collect();
        // A new count keeps what the old entries agreed on.
        let agreed = |key: &str| match &old[..] {
            [first, rest @ ..] if rest.iter().all(|other| other[key] == first[key]) => {
                first[key].clone()
            }
            _ => Value::Null,
        };
        for Amount { count, model } in amounts {
            let model = model.clone().or_else(|| agreed("model").as_str().map(str::to_owned));
            devices.push(entry(kind, &Amount { count: *count, model }, &agreed("locality")));
        }
    }
    spec["devices"] = devices.into();
    let memory = memory::resized(&spec["memory"], amounts.memory, amounts.region, &detach);
    spec["memory"] = memory.with_context(|| format!("cannot resize {name}"))?.into();
    let mut storage = spec["storage"].as_array().cloned().unwrap_or_default();
    let mut take =
        |path: Option<MountPoint>| storage.extract_if(.., |old| point(old) == path).last();
    for path in unmount {
        ensure!(take(Some(path.clone())).is_some(), "{name} has no mount at {path}");
    }
    let changed: Vec<_> =
        amounts.storage.into_iter().map(|new| amend(take(point(&new)), new)).collect();
    spec["storage"] = [storage, changed].concat().into();
    let put = put(cx, name.as_str()).if_match(&etag).flag("allow_erase", allow_erase);
    change(cx, changing.allowing(put).json(&spec), &changing.how).await.map_err(without_line)
}

fn point(entry: &Value) -> Option<MountPoint> {
    entry["mount"].as_str()?.parse().ok()
}

/// A storage entry with some keys changed. It keeps the others, unless they would contradict those.
fn amend(old: Option<Value>, new: Value) -> Value {
    const AMOUNTS: [&str; 3] = ["drives", "size", "throughput"];
    let (Some(Value::Object(mut entry)), Value::Object(changes)) = (old, new.clone()) else {
        return new;
    };
    let is_scratch =
        |key: &str| AMOUNTS.contains(&key) || ["model", "layout", "filesystem"].contains(&key);
    let gives = |is_it: &dyn Fn(&str) -> bool| changes.keys().any(|key| is_it(key));
    entry.retain(|key, _| match key.as_str() {
        key if changes.contains_key("source") => ["mount", "gds", "read_only"].contains(&key),
        "source" => !gives(&|key| is_scratch(key) || key == "volume"),
        "volume" | "read_only" => !gives(&is_scratch),
        key if AMOUNTS.contains(&key) && gives(&|key| AMOUNTS.contains(&key)) => false,
        key => !(is_scratch(key) && changes.contains_key("volume")),
    });
    for (key, change) in changes {
        match (entry.get_mut(&key), change) {
            (Some(Value::Object(inner)), Value::Object(change)) => inner.extend(change),
            (_, change) => drop(entry.insert(key, change)),
        }
    }
    entry.into()
}

/// `verb` is `move`, `remove` or `adopt`.
pub(crate) async fn transfer(
    cx: &Context,
    name: &CompositionName,
    verb: &str,
    ids: &[String],
    allow_erase: bool,
    changing @ Changing { how, .. }: &Changing,
) -> Result<()> {
    let post = cx.client.request(Method::POST, &["compositions", name.as_str(), verb]);
    let reply = (changing.allowing(post))
        .json(&json!({"ids": ids}))
        .flag("allow_erase", allow_erase)
        .flag("dry_run", how.dry_run)
        .send()
        .await;
    let reply = reply.map_err(|error| without_line(error.into()))?;
    if !reply.in_progress && !how.dry_run && verb == "remove" {
        note(format!("Nothing to do: {name} does not hold {}.", list(ids)));
    }
    see_through(cx, reply, how).await.map(drop).map_err(|error| match error.downcast_ref() {
        // An adoption is never undone, since that would erase what was adopted.
        Some(Error::Refused(problem))
            if verb == "adopt" && problem.code.is(Code::CompositionFailed) =>
        {
            anyhow!("{name} has adopted them, with their data, but is degraded: {problem}")
        }
        _ => error,
    })
}

/// Sends a whole spec. It is not done if another request replaces it on the way.
pub(crate) async fn change(cx: &Context, request: Request<'_>, how: &How) -> Result<()> {
    let reply = request.flag("dry_run", how.dry_run).send().await?;
    let asked: Composition = decode(&reply.json)?;
    let ended = see_through(cx, reply, how).await?;
    ensure!(ended["spec"] == asked.spec, "another request changed {} in the meantime", asked.name);
    Ok(())
}

/// Waits as `how` says, and returns the composition that it has printed.
async fn see_through(cx: &Context, reply: Reply, how: &How) -> Result<Value> {
    if how.dry_run {
        return cx.out.show(&reply.json, dry_run).map(|()| reply.json);
    }
    if how.waiting.no_wait || !reply.in_progress {
        return cx.out.show(&reply.json, |it| summary(&it)).map(|()| reply.json);
    }
    let name = decode::<Composition>(&reply.json)?.name;
    match progress::follow(cx, reply.json, how.waiting.timeout, is_at_rest).await? {
        Some(json) => conclude(cx, &json).map(|()| json),
        None => bail!("{name} was decomposed before it was ready"),
    }
}

fn is_at_rest(composition: &Composition) -> bool {
    let resting = [CompositionState::Ready, CompositionState::Degraded, CompositionState::Failed];
    resting.into_iter().any(|state| composition.state.is(state))
        && composition.claims.iter().all(|claim| !claim.leaving)
        && composition.mounts.iter().all(|mount| !mount.leaving)
}

fn conclude(cx: &Context, json: &Value) -> Result<()> {
    let composition: Composition = decode(json)?;
    let name = composition.name;
    if let Some(problem) = composition.last_error {
        let what = match problem.code.is(Code::CompositionFailed) {
            true => format!("the change to {name} was rolled back"),
            false => format!("{name} has failed"),
        };
        return Err(Error::Refused(Box::new(problem))).context(what);
    }
    cx.out.show(json, |it| summary(&it))?;
    if !composition.state.is(CompositionState::Ready) {
        bail!("{name} is {}", composition.state);
    }
    Ok(())
}

pub(crate) async fn wait(
    cx: &Context,
    name: &CompositionName,
    timeout: Option<Period>,
) -> Result<()> {
    let now = cx.client.get(&["compositions", name.as_str()]).send().await?.json;
    match progress::follow(cx, now, timeout, is_at_rest).await? {
        Some(json) => return conclude(cx, &json),
        None => cx.out.say(format!("{name} is decomposed.")),
    }
    Ok(())
}

pub(crate) async fn renew(cx: &Context, name: &CompositionName, end: LeaseEnd) -> Result<()> {
    let expires_at = end.0.map(|it| jiff::Timestamp::now().checked_add(it.0)).transpose();
    let body = json!({"expires_at": expires_at.context("that is too far ahead")?});
    let post = cx.client.request(Method::POST, &["compositions", name.as_str(), "renew"]);
    cx.out.show(&post.json(&body).send().await?.json, |it: Composition| match it.expires_at {
        Some(end) => format!("The lease of {name} now ends at {}.", time(end)),
        None => format!("{name} has no lease, and lasts until it is decomposed."),
    })
}

/// To `force` it, says whether the user has agreed already.
pub(crate) async fn decompose(
    cx: &Context,
    name: &CompositionName,
    host: Option<HostName>,
    force: Option<bool>,
    changing @ Changing { how, .. }: &Changing,
) -> Result<()> {
    let path = ["compositions", name.as_str()];
    // Deleting what is not there succeeds, but a mistyped name should not look like a release.
    let mut going = Vec::new();
    let nothing = match cx.client.get(&path).send().await {
        Err(Error::Refused(problem)) if problem.code.is(Code::NotFound) => Some(problem.detail),
        found => {
            let Composition { hosts, claims, .. } = decode(&found?.json)?;
            going.extend(
                claims
                    .iter()
                    .filter(|it| host.as_ref().is_none_or(|host| it.host == *host))
                    .cloned(),
            );
            let is_there =
                |host| hosts.contains(host) || claims.iter().any(|claim| claim.host == *host);
            host.as_ref()
                .filter(|host| !is_there(host))
                .map(|host| format!("{name} is not on {host}"))
        }
    };
    if let Some(why) = nothing {
        cx.out.say(format!("Nothing to do: {why}."));
        return Ok(());
    }
    let path: Vec<_> =
        path.into_iter().chain(host.iter().flat_map(|host| ["hosts", host.as_str()])).collect();
    if let Some(has_agreed) = force.filter(|_| !how.dry_run) {
        let held = going.iter().filter_map(|it| {
            Some(format!(" {} waits for {}.", it.device, it.waiting_for.as_ref()?))
        });
        let risk = format!(
            "What is in use of {} will be pulled from under its job, which can crash the host and \
             lose unwritten data. Drives with unsent checkpoints are kept as a volume.{}{}",
            list(going.iter().map(|claim| claim.device).collect::<BTreeSet<_>>()),
            if going.iter().any(|it| it.numa_node.is_some()) {
                " Pulling RAM that will not go offline does crash it."
            } else {
                ""
            },
            held.collect::<String>()
        );
        confirm(has_agreed, &risk, name.as_str())?;
    }
    let request = cx.client.request(Method::DELETE, &path).flag("force", force.is_some());
    let reply = changing.allowing(request).flag("dry_run", how.dry_run).send().await?;
    let has_left = |it: &Composition| {
        !it.state.is(CompositionState::Decomposing)
            && !host.as_ref().is_some_and(|host| it.is_on(host))
    };
    let left = match reply.json {
        Value::Null => None,
        json if how.dry_run => return cx.out.show(&json, dry_run),
        json if how.waiting.no_wait => Some(json),
        json => progress::follow(cx, json, how.waiting.timeout, has_left).await?,
    };
    let mut kept = BTreeSet::new();
    for drive in
        going.iter().filter(|it| it.kind == Kind::Nvme && !how.dry_run && !how.waiting.no_wait)
    {
        // Its user would otherwise take it that the data has gone.
        let it: Device =
            decode(&cx.client.get(&["devices", &drive.device.to_string()]).send().await?.json)?;
        if let Some(reason) = it.reason.filter(|_| it.needs_cleaning && it.volume.is_none()) {
            note(format!("{} has not been erased yet. It is {}: {reason}.", it.id, it.state));
        }
        kept.extend(it.volume);
    }
    let regions =
        going.iter().filter(|_| left.is_none() && !how.dry_run).filter_map(|it| it.region.as_ref());
    for region in regions.collect::<BTreeSet<_>>() {
        note(format!("Region {region} stays until it is deleted."));
    }
    for name in kept {
        let volume: Volume =
            decode(&cx.client.get(&["volumes", name.as_str()]).send().await?.json)?;
        let but = volume.reason.map(|why| format!(", but {why}")).unwrap_or_default();
        note(format!("Volume {name} keeps its data{but}."));
    }
    match left {
        Some(json) => return cx.out.show(&json, |it| summary(&it)),
        None if how.dry_run => cx.out.say(format!("{name} holds nothing, and would go at once.")),
        None => cx.out.say(format!("{name} is decomposed.")),
    }
    Ok(())
}
