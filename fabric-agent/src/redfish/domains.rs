//! Memory as the standard has it: a device's domains, laid end to end, with chunks that carry our
//! label in their `DisplayName`.

use std::collections::BTreeSet;

use laneyard_api::Span;
use serde_json::json;

use super::pool::{Chunk, Label, MIB, Pool, Source};
use super::service::Call;
use super::walk::{Resource, Walk};

pub(super) struct Domain {
    span: Span,
    chunks: Option<String>,
}

/// As "laneyard shared 2048 TAG", with the offset in the device in MiB.
fn name(Label { is_shared, tag }: Label, offset: u64) -> String {
    let sort = if is_shared { "shared" } else { "private" };
    let tag = tag.map(|tag| format!(" {tag}")).unwrap_or_default();
    format!("laneyard {sort} {}{tag}", offset / MIB)
}

fn read_name(text: &str) -> Option<(Label, u64)> {
    let mut words = text.split(' ').skip(1);
    let is_shared = words.next()? == "shared";
    let offset = words.next()?.parse::<u64>().ok()?.checked_mul(MIB)?;
    let label = Label { is_shared, tag: words.next().and_then(|it| it.parse().ok()) };
    (name(label, offset) == text).then_some((label, offset))
}

fn bytes(resource: &Resource, at: &str) -> Option<u64> {
    resource.number::<u64>(at)?.checked_mul(MIB)
}

/// One that does not say where it is could be anywhere in its domain.
fn span_of(chunk: &Resource, domain: Span) -> Span {
    let said = bytes(chunk, "/AddressRangeOffsetMiB").zip(bytes(chunk, "/MemoryChunkSizeMiB"));
    let said =
        said.map(|(offset, size)| Span { offset: domain.offset.saturating_add(offset), size });
    said.filter(|it| it.size > 0 && it.end() <= domain.end()).unwrap_or(domain)
}

fn step_of(domain: &Resource) -> Option<u64> {
    let increment = bytes(domain, "/MemoryChunkIncrementMiB").unwrap_or(MIB).max(MIB);
    let least = bytes(domain, "/MinMemoryChunkSizeMiB").unwrap_or(0).max(increment);
    let step = least.checked_next_power_of_two().filter(|it| it.is_multiple_of(increment));
    step.filter(|_| domain.value("/AllowsMemoryChunkCreation") == true)
}

pub(super) async fn read(walk: &Walk<'_>, paths: &BTreeSet<String>) -> Result<Pool, String> {
    let (mut domains, mut chunks, mut size) = (Vec::new(), Vec::new(), 0);
    let (mut step, mut fault) = (Some(MIB), None);
    for path in paths {
        let domain = walk.get(path).await?;
        let span = Span { offset: size, size: bytes(&domain, "/MemorySizeMiB").unwrap_or(0) };
        size = span.end();
        step = step.zip(step_of(&domain)).map(|(a, b)| a.max(b)).filter(|_| span.size > 0);
        if domain.text("/Status/Health") == Some("Critical") {
            fault = Some("the service says that its health is critical".to_owned());
        }
        for resource in walk.children(&domain, "/MemoryChunks").await? {
            let (span, named) =
                (span_of(&resource, span), resource.text("/DisplayName").and_then(read_name));
            let (label, meant_for) = (named.map(|it| it.0), named.map_or(span.offset, |it| it.1));
            chunks.push(Chunk { resource, span, label, meant_for });
        }
        domains.push(Domain { span, chunks: domain.link("/MemoryChunks") });
    }
    let (source, taken, failed) = (Source::Domains(domains), Vec::new(), Vec::new());
    Ok(Pool { source, size, step, chunks, taken, failed, fault })
}

pub(super) fn creation(domains: &[Domain], span: Span, label: Label) -> Result<Call, String> {
    let holds = |it: &&Domain| it.span.offset <= span.offset && span.end() <= it.span.end();
    let found = domains.iter().find(holds).and_then(|it| Some((it.span, it.chunks.as_ref()?)));
    let (domain, chunks) =
        found.ok_or_else(|| format!("{span} is not within one memory domain"))?;
    let chunk = json!({
        "DisplayName": name(label, span.offset),
        "AddressRangeType": "Volatile",
        "AddressRangeOffsetMiB": (span.offset - domain.offset) / MIB,
        "MemoryChunkSizeMiB": span.size / MIB,
    });
    Ok(Call::post(chunks, chunk))
}
