//! Memory in requests, and in what is shown of compositions, devices and hosts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use laneyard_api::rest::{Claim, Composition, Device, Host, Memory, MemoryDevice};
use laneyard_api::{ByteSize, Kind, MemoryMode, RegionName, count_of, list};
use serde_json::Value;

use crate::output::{details, maybe, sections, table, tally};
use crate::paths;

/// A spec's memory entries after a resize. `sizes`, if any, replace all but the regions.
pub(crate) fn resized(
    old: &Value,
    sizes: Vec<Value>,
    regions: Vec<Value>,
    detach: &[RegionName],
) -> Result<Vec<Value>> {
    let is_region = |entry: &Value| !entry["region"].is_null();
    let all = old.as_array().into_iter().flatten().cloned();
    let (mut shared, mut own): (Vec<_>, Vec<_>) = all.partition(is_region);
    let (more, sizes): (Vec<_>, Vec<_>) = sizes.into_iter().partition(is_region);
    for name in detach {
        let was_there = shared.extract_if(.., |it| it["region"] == name.as_str()).count() > 0;
        ensure!(was_there, "it does not have region {name}");
    }
    for new in regions.into_iter().chain(more) {
        match shared.iter_mut().find(|old| old["region"] == new["region"]) {
            Some(old) => amend(old, new),
            None => shared.push(new),
        }
    }
    match (&mut own[..], &sizes[..]) {
        (_, []) => {}
        ([old], [new]) => amend(old, new.clone()),
        _ => own = sizes,
    }
    Ok([own, shared].concat())
}

/// It keeps the keys that are not given, unless they were for another mode.
fn amend(old: &mut Value, new: Value) {
    let (Value::Object(entry), Value::Object(changes)) = (old, new) else { return };
    if changes.get("mode").and_then(Value::as_str).is_some_and(|it| it.eq_ignore_ascii_case("ram"))
    {
        entry.remove("owner");
    }
    entry.extend(changes);
}

/// "4 GPUs, 512 GiB of memory, region kv".
pub(crate) fn holdings<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> String {
    let (memory, devices): (Vec<_>, Vec<_>) =
        claims.into_iter().partition(|it| it.kind == Kind::Memory);
    let own = memory.iter().filter(|it| it.region.is_none()).filter_map(|it| it.size_bytes);
    let own = Some(own.map(|size| size.0).sum()).filter(|bytes| *bytes > 0);
    let regions: BTreeSet<_> = memory.iter().filter_map(|claim| claim.region.as_ref()).collect();
    let parts =
        [tally(devices.iter().map(|claim| claim.kind))].into_iter().filter(|it| !it.is_empty());
    list(
        parts
            .chain(own.map(|bytes| format!("{} of memory", ByteSize(bytes))))
            .chain(regions.iter().map(|name| format!("region {name}"))),
    )
}

/// "512 GiB at 1 TiB", for a claim on memory.
pub(crate) fn chunks(claim: &Claim) -> String {
    maybe(
        claim
            .offset_bytes
            .zip(claim.size_bytes)
            .map(|(offset, size)| laneyard_api::Span { offset: offset.0, size: size.0 }),
    )
}

fn kind(it: &Memory) -> String {
    let what = match &it.region {
        Some(region) if it.read_only => format!("region {region}, read-only"),
        Some(region) => format!("region {region}"),
        None if it.mode.is(MemoryMode::Ram) => "RAM".to_owned(),
        None => it.mode.to_string(),
    };
    what + &maybe((it.interleave > 1).then(|| format!(", over {} devices", it.interleave)))
}

pub(crate) fn of_composition(Composition { memory, .. }: &Composition) -> String {
    let rows = memory.iter().map(|it| {
        let nodes = it.numa_nodes.iter().map(|node| format!("NUMA node {node}"));
        let place = list(nodes.chain(it.device_paths.iter().cloned()));
        [kind(it), it.host.to_string(), it.size_bytes.to_string(), place]
    });
    let rounded = memory
        .iter()
        .filter_map(|it| Some(format!("{} is {}.", it.requested_bytes?, it.rounding.as_ref()?)));
    let findings = memory.iter().flat_map(|it| &it.findings).map(|it| (&it.detail, it.clone()));
    sections([
        table(["MEMORY", "HOST", "SIZE", "WHERE"], rows),
        Vec::from_iter(rounded.collect::<BTreeSet<_>>()).join("\n"),
        paths::advice(&findings.collect::<BTreeMap<_, _>>().into_values().collect::<Vec<_>>()),
    ])
}

/// The compositions and regions that have a memory device's chunks, as far as they may be known.
pub(crate) fn owners(device: &Device) -> BTreeSet<String> {
    let pieces = device.memory.iter().flat_map(|memory| &memory.pieces);
    pieces.filter_map(owner).collect()
}

fn owner(piece: &laneyard_api::rest::Piece) -> Option<String> {
    let tenant = piece.tenant.as_ref().filter(|tenant| **tenant != Default::default());
    let region = piece.region.as_ref().map(|region| format!("{region} (region)"));
    let name = piece.composition.as_ref().map(ToString::to_string).or(region)?;
    Some(maybe(tenant.map(|tenant| format!("{tenant}/"))) + &name)
}

pub(crate) fn of_device(it: &MemoryDevice) -> String {
    let sharing = match (it.max_sharers, it.enforces_read_only) {
        (..=1, _) => "none".to_owned(),
        (hosts, true) => format!("up to {hosts} hosts, which can be read-only"),
        (hosts, false) => format!("up to {hosts} hosts"),
    };
    let (chunk, most) = (it.chunk_bytes, count_of(it.max_pieces, "piece"));
    let facts = details([
        ("Partitioning", format!("{}; up to {most}, in chunks of {chunk}", it.partitioning)),
        ("Sharing", sharing),
        (
            "Cleared by",
            if it.can_sanitize { "its own sanitize" } else { "a host, writing zeros" }.to_owned(),
        ),
    ]);
    let pieces = it.pieces.iter().map(|it| {
        [
            it.span.to_string(),
            it.state.to_string(),
            list(&it.hosts),
            maybe(owner(it)),
            maybe(it.reason.as_ref()),
        ]
    });
    sections([facts, table(["CHUNKS", "STATE", "HOST", "OWNER", "REASON"], pieces)])
}

pub(crate) fn of_host(host: &Host) -> String {
    let Some(memory) =
        host.memory.as_ref().filter(|it| it.window_bytes.0 > 0 || !it.local.is_empty())
    else {
        return String::new();
    };
    let local =
        memory.local.iter().map(|it| format!("{} at {} (never lent)", it.size_bytes, it.address));
    details([
        ("Ordinary RAM", memory.ordinary_bytes.to_string()),
        ("Own CXL memory", list(local)),
        (
            "CXL window",
            format!("{}, with {} claimed", memory.window_bytes, host.claimed_memory_bytes),
        ),
        ("Memory blocks", maybe(memory.block_bytes)),
    ])
}
