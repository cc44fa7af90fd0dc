//! The commands under `sources`, and `size`.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use laneyard_api::rest::Source;
use laneyard_api::{Code, Secret, SizeEstimate, SourceName, Throughput, document, list};
use laneyard_client::{Error, Method};
use serde_json::{Map, Value, json};

use crate::Context;
use crate::args::{NewSource, Size, Sources};
use crate::compose::{labels, read_input, without_line};
use crate::output::{DRY_RUN, Output, decode, details, maybe, sections, table, time};

pub(crate) async fn sources(cx: &Context, action: Option<Sources>) -> Result<()> {
    match action.unwrap_or(Sources::List) {
        Sources::List => {
            let header = ["NAME", "KIND", "TRANSPORT", "ADDRESS", "TO A GPU", "COMPOSITIONS"];
            cx.out.list(
                cx.client.get(&["sources"]).all().await?,
                "No sources.",
                header,
                |it: Source| {
                    [
                        format!("{}{}", it.name, if it.read_only { " (read-only)" } else { "" }),
                        it.kind.to_string(),
                        it.transport.to_string(),
                        it.address,
                        it.staged.map_or("can be direct", |_| "through host memory").to_owned(),
                        list(it.compositions),
                    ]
                },
            )
        }
        Sources::Show { name } => cx.out.show(&get(cx, &name).await?, in_full),
        Sources::Create(new) => create(cx, new).await,
        Sources::Rotate { name, secret_file, access_key } => {
            let (old, mut request) =
                (get(cx, &name).await?, json!({"secret": secret(&secret_file)?}));
            for key in ["kind", "address", "transport", "options", "read_only", "labels"] {
                request[key] = old[key].clone();
            }
            access_key.into_iter().for_each(|key| request["options"]["access_key"] = key.into());
            let put = cx.client.request(Method::PUT, &["sources", name.as_str()]).json(&request);
            let reply = put.if_match(&decode::<Source>(&old)?.etag).send().await;
            let reply = reply.map_err(|error| without_line(error.into()))?;
            cx.out.show(&reply.json, |_: Value| format!("{name} has its new secret."))
        }
        Sources::Delete { name } => {
            match get(cx, &name).await {
                Err(Error::Refused(problem)) if problem.code.is(Code::NotFound) => {
                    cx.out.say(format!("Nothing to do: {}.", problem.detail.trim_end_matches('?')));
                    return Ok(());
                }
                other => drop(other?),
            }
            cx.client.request(Method::DELETE, &["sources", name.as_str()]).send().await?;
            cx.out.say(format!("Source {name} is deleted. Its data is untouched."));
            Ok(())
        }
    }
}

async fn get(cx: &Context, name: &SourceName) -> Result<Value, Error> {
    Ok(cx.client.get(&["sources", name.as_str()]).send().await?.json)
}

fn secret(file: &Path) -> Result<Secret> {
    let (bytes, place) = read_input(file)?;
    let read = || anyhow::Ok(document::text(&bytes)?.parse()?);
    read().with_context(|| format!("cannot use {place}"))
}

async fn create(cx: &Context, new: NewSource) -> Result<()> {
    let mut options = Map::new();
    for option in &new.option {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        ensure!(
            options.insert(name.trim().to_owned(), value.into()).is_none(),
            "`{name}` is given twice"
        );
    }
    let mut request = json!({
        "kind": new.kind, "address": new.address, "options": options,
        "read_only": new.read_only, "labels": labels(new.label)?,
    });
    new.transport.into_iter().for_each(|transport| request["transport"] = transport.into());
    if let Some(file) = &new.secret_file {
        request["secret"] = json!(secret(file)?);
    }
    let put = cx.client.request(Method::PUT, &["sources", new.name.as_str()]).json(&request);
    let reply = put
        .flag("dry_run", new.dry_run)
        .send()
        .await
        .map_err(|error| without_line(error.into()))?;
    cx.out.show(&reply.json, |it: Source| {
        let entry = match it.kind.is(laneyard_api::SourceKind::S3) {
            true => format!("stage_in={}/FOLDER", it.name),
            false => format!("source={}", it.name),
        };
        let next = format!("To use it: laneyard compose NAME --host HOST --storage /data,{entry}");
        sections([in_full(it), if new.dry_run { DRY_RUN.into() } else { next }])
    })
}

fn in_full(it: Source) -> String {
    let direct = "it can be direct; a composition's paths say whether it is";
    let facts = details([
        ("Name", it.name.to_string()),
        (
            "Kind",
            format!(
                "{} over {}{}",
                it.kind,
                it.transport,
                if it.read_only { ", read-only" } else { "" }
            ),
        ),
        ("Address", it.address),
        ("Options", list(it.options.iter().map(|(name, value)| format!("{name}={value}")))),
        ("Secret", maybe(it.has_secret.then_some("set, and never shown"))),
        ("To a GPU", it.staged.unwrap_or_else(|| direct.to_owned())),
        ("Compositions", list(it.compositions)),
        ("Labels", it.labels.to_string()),
        ("Created", format!("{} by {}", time(it.created_at), it.created_by)),
    ]);
    let lacks = it.missing_clients.into_iter().map(|it| [it.host.to_string(), it.lacks]);
    sections([facts, table(["HOST", "LACKS"], lacks)])
}

/// It needs no director.
pub(crate) fn size(flags: Size, out: Output) -> Result<()> {
    let estimate = laneyard_topology::size(&flags.into()).map_err(anyhow::Error::msg)?;
    out.show(&json!(estimate), |it: SizeEstimate| {
        let rows = it.parts.iter().map(|part| {
            [
                part.part.to_string(),
                part.limit.clone(),
                Throughput(part.each_bytes_per_second).to_string(),
                maybe(part.count),
                maybe(part.bytes_per_second.map(Throughput)),
                maybe(part.needed),
            ]
        });
        let header = ["PART", "LIMITED BY", "EST. EACH", "COUNT", "EST. TOGETHER", "TARGET NEEDS"];
        let method =
            "These are estimates, from link rates and packet overhead. Nothing was measured.";
        sections([table(header, rows), it.conclusions.join("\n"), method.to_owned()])
    })
}
