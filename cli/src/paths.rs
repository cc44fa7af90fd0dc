//! Showing a composition's mounts and paths. What is predicted and what was measured never share a
//! column.

use std::collections::BTreeSet;

use laneyard_api::rest::{Composition, Path, PathKind, Verified};
use laneyard_api::{Finding, Throughput, count_of, list};

use crate::output::{maybe, sections, table};
use crate::{copies, volumes};

/// More names than this give way to their count.
const NAMES: usize = 4;
const FIXES: usize = 3;

pub(crate) fn mounts(composition: &Composition) -> String {
    let header =
        ["MOUNT", "HOST", "VOLUME", "SOURCE", "FORMAT", "SIZE", "DRIVES", "PHASE", "WAITING FOR"];
    let rows = composition.mounts.iter().map(|it| {
        [
            format!("{}{}", it.mount, if it.read_only { " (read-only)" } else { "" }),
            it.host.to_string(),
            maybe(it.volume.as_ref()),
            maybe(it.source.as_ref()),
            maybe(it.source.is_none().then(|| volumes::format(&it.contents))),
            volumes::size(&it.contents),
            few(it.drives.iter().map(ToString::to_string), "drive"),
            it.phase.to_string(),
            maybe(it.waiting_for.as_ref()),
        ]
    });
    sections([table(header, rows), copies::all(composition)])
}

fn few(names: impl Iterator<Item = String>, noun: &str) -> String {
    let mut seen = BTreeSet::new();
    let names: Vec<_> = names.filter(|name| seen.insert(name.clone())).collect();
    if names.len() > NAMES { count_of(names.len(), noun) } else { list(names) }
}

/// Keeps the order in which the groups first appear.
fn group<'a, T, K: PartialEq>(
    items: impl Iterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> Vec<Vec<&'a T>> {
    let mut groups: Vec<(K, Vec<&T>)> = Vec::new();
    for item in items {
        let key = key(item);
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// One row for all the paths that are alike. Unless `in_full`, sound paths between devices are
/// left out.
pub(crate) fn predictions(composition: &Composition, in_full: bool) -> String {
    let is_shown =
        |it: &&Path| in_full || it.kind.is(PathKind::Mount) || !it.judgement.findings.is_empty();
    let shown = || composition.paths.iter().filter(is_shown);
    let ceiling = |it: &Path| {
        it.judgement.estimated_ceiling.as_ref().map(|it| Throughput(it.bytes_per_second))
    };
    let alike = group(shown(), |it| {
        let to = Some(&it.to).filter(|_| it.kind.is(PathKind::Mount));
        (&it.kind, to, &it.judgement.class, &it.judgement.route, &it.judgement.verdict, ceiling(it))
    });
    let rows = alike.into_iter().map(|paths| {
        let (first, are_peers) = (paths[0], paths[0].kind.is(PathKind::Gpu) && paths.len() > 1);
        let each = |name: fn(&Path) -> String, noun| few(paths.iter().map(|it| name(it)), noun);
        let links = paths.iter().filter_map(|it| it.judgement.estimated_ceiling.as_ref());
        let links: BTreeSet<_> = links.map(|it| &it.narrowest_link).collect();
        let others = if links.len() > 1 { ", and others" } else { "" };
        [
            if composition.hosts.len() > 1 {
                each(|it| it.host.to_string(), "host")
            } else {
                String::new()
            },
            if are_peers {
                count_of(paths.len(), "GPU pair")
            } else {
                each(|it| it.from.to_string(), "GPU")
            },
            if are_peers { "each other".to_owned() } else { each(|it| it.to.clone(), "NIC") },
            first.judgement.class.to_string(),
            maybe(first.judgement.route.as_ref()),
            first.judgement.verdict.to_string(),
            maybe(ceiling(first)),
            maybe(links.first().map(|link| format!("{link}{others}"))),
        ]
    });
    let header =
        ["HOST", "FROM", "TO", "CLASS", "ROUTE", "PREDICTED", "EST. CEILING", "NARROWEST LINK"];
    let of_mounts = composition.mounts.iter().filter(|it| !it.leaving).flat_map(|it| &it.findings);
    let findings = shown().flat_map(|it| &it.judgement.findings);
    // A mirror's own finding says what its paths' would.
    let is_told = |it: &&Finding| of_mounts.clone().any(|told| told.code == it.code);
    sections([
        table(header, rows),
        advice(of_mounts.clone().chain(findings.filter(|it| !is_told(it)))),
    ])
}

/// Each kind of finding once, the gravest first.
pub(crate) fn advice<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let mut kinds = group(findings.into_iter(), |it| (&it.severity, &it.code));
    kinds.sort_by_key(|kind| {
        laneyard_api::Severity::ALL.iter().position(|it| kind[0].severity.is(*it))
    });
    let lines = kinds.into_iter().map(|kind| {
        let Finding { severity, detail, needs_reboot, .. } = kind[0];
        let more = match kind.iter().map(|it| &it.detail).collect::<BTreeSet<_>>().len() {
            1 => String::new(),
            count => format!(" (and {} more like it)", count - 1),
        };
        let reboot = if *needs_reboot { " (needs a reboot)" } else { "" };
        // Half of them would cost a reboot and leave paths as they were.
        let fixes: BTreeSet<_> =
            kind.iter().map(|it| format!("\n  fix{reboot}: {}", it.fix)).collect();
        let rest = if fixes.len() > FIXES {
            "\n  and more; `laneyard doctor` on the host joins them"
        } else {
            ""
        };
        format!(
            "{severity}: {detail}{more}{}{rest}",
            fixes.into_iter().take(FIXES).collect::<String>()
        )
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Each measurement with its host, mount, GPU and the estimated ceiling.
pub(crate) fn measurements(composition: &Composition) -> Vec<([String; 4], &Verified)> {
    let of_paths = composition.paths.iter().filter_map(|it| {
        let ceiling =
            it.judgement.estimated_ceiling.as_ref().map(|it| Throughput(it.bytes_per_second));
        Some((
            [it.host.to_string(), it.to.clone(), it.from.to_string(), maybe(ceiling)],
            it.verified.as_ref()?,
        ))
    });
    let of_mounts = composition.mounts.iter().filter_map(|it| {
        let ceiling = it.estimated_ceiling.as_ref().map(|it| Throughput(it.bytes_per_second));
        Some((
            [it.host.to_string(), it.mount.to_string(), String::new(), maybe(ceiling)],
            it.verified.as_ref()?,
        ))
    });
    of_paths.chain(of_mounts).collect()
}

pub(crate) fn measured(composition: &Composition) -> String {
    let all = measurements(composition);
    let rows = all.iter().map(|([host, mount, gpu, ceiling], Verified { result, .. })| {
        [
            host.clone(),
            mount.clone(),
            gpu.clone(),
            result.proof.to_string(),
            maybe(result.direct_bytes_per_second.map(Throughput)),
            maybe(result.plain_bytes_per_second.map(Throughput)),
            ceiling.clone(),
        ]
    });
    let header = ["HOST", "MOUNT", "GPU", "MEASURED", "GDS READ", "PLAIN READ", "EST. CEILING"];
    let details = group(all.iter().map(|(_, it)| &it.result), |it| &it.detail).into_iter();
    let details: Vec<_> = details.map(|it| format!("{}: {}", it[0].proof, it[0].detail)).collect();
    sections([table(header, rows), details.join("\n")])
}
