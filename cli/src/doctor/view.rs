//! A report, for people. The findings come last, where a terminal leaves them in view.

use std::collections::BTreeMap;

use console::{Alignment, Style, measure_text_width, pad_str, style};
use laneyard_api::doctor::{MachineReport, MountSummary, VerifiedPath};
use laneyard_api::{ByteSize, Finding, Judgement, Open, Proof, Severity, Verdict, count_of, list};

use super::tree;
use crate::output::{details, sections};

const COLUMNS: usize = 100;

pub(super) fn render(report: &MachineReport) -> String {
    sections([
        heading(report),
        tree::render(report),
        matrix(report),
        report
            .warnings
            .iter()
            .map(|it| wrap(&label("note", Style::new()), it))
            .collect::<Vec<_>>()
            .join("\n"),
        findings(&report.findings),
        conclusion(report),
        report.verification.as_ref().map(verification).unwrap_or_default(),
    ])
}

fn heading(report: &MachineReport) -> String {
    let MachineReport { gpus, nvme, nics, system, formats, .. } = report;
    let counts = [(gpus, "GPU"), (nvme, "NVMe drive"), (nics, "NIC")];
    // A capture of the tree alone has none of these, and its findings say so.
    let known = |fact: &Option<String>| fact.clone().unwrap_or_default();
    details([
        ("Read from", if formats.is_empty() { "this machine".to_owned() } else { list(formats) }),
        ("Devices", list(counts.map(|(parts, noun)| count_of(parts.len(), noun)))),
        ("Kernel", known(&system.kernel)),
        ("IOMMU", known(&system.iommu)),
        ("NVIDIA driver", known(&system.nvidia_driver)),
        ("nvidia_fs", known(&system.nvidia_fs)),
    ])
}

fn rate(bytes_per_second: u64) -> String {
    match bytes_per_second {
        ..1_000_000_000 => format!("{} MB/s", bytes_per_second / 1_000_000),
        _ => format!("{:.1} GB/s", bytes_per_second as f64 / 1e9),
    }
}

/// Its mark tells it apart where there is no colour.
fn look(verdict: &Open<Verdict>) -> (&'static str, Style) {
    match verdict {
        Open::Known(Verdict::Ready) => ("", Style::new().green()),
        Open::Known(Verdict::Degraded) => ("~", Style::new().yellow()),
        Open::Known(Verdict::CompatOnly) => ("!", Style::new().red()),
        Open::Known(Verdict::Unknown) | Open::Newer(_) => ("?", Style::new()),
    }
}

fn cells(paths: Vec<Option<&Judgement>>) -> Vec<String> {
    let cell = |path: &Option<&Judgement>| {
        let Some(path) = path else { return "-".to_owned() };
        let (mark, style) = look(&path.verdict);
        style.apply_to(format!("{}{mark}", path.class)).to_string()
    };
    let best = paths.iter().flatten().filter_map(|it| it.estimated_ceiling.as_ref());
    let best = best.map(|ceiling| ceiling.bytes_per_second).max().map(rate);
    paths.iter().map(cell).chain([best.unwrap_or_default()]).collect()
}

fn stack(mount: &MountSummary) -> String {
    let disks = match mount.disks.len() {
        0..=2 => list(&mount.disks),
        count => count_of(count, "disk"),
    };
    let parts = [&mount.file_system].into_iter().chain(&mount.layers).chain([&disks]);
    parts.filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join(" on ")
}

/// A column for each GPU, since a machine has more of everything else.
fn matrix(report: &MachineReport) -> String {
    if report.paths.is_empty() && report.mount_paths.is_empty() {
        return details(
            report.mounts.iter().map(|it| ("Mount", format!("{}, {}", it.mount, stack(it)))),
        );
    }
    let paths: BTreeMap<_, _> =
        report.paths.iter().map(|it| ((it.from, it.to), &it.judgement)).collect();
    let mounts: BTreeMap<_, _> =
        report.mount_paths.iter().map(|it| ((it.from, &it.mount), &it.judgement)).collect();
    let gpus = report.gpus.iter().map(|gpu| gpu.address).take(laneyard_api::limits::REPORT_GPUS);
    let devices: Vec<_> = tree::devices(report)
        .map(|(kind, part)| {
            (
                kind,
                part.address,
                cells(gpus.clone().map(|gpu| paths.get(&(gpu, part.address)).copied()).collect()),
            )
        })
        .collect();

    let names = gpus.clone().enumerate().map(|(n, _)| format!("GPU{n}"));
    let mut rows = vec![Vec::from_iter(
        [String::new()].into_iter().chain(names).chain(["Ceiling".to_owned()]),
    )];
    for run in devices.chunk_by(|a, b| a.0 == b.0 && a.2 == b.2) {
        let (kind, address, cells) = &run[0];
        let more = if run.len() > 1 { format!(" +{}", run.len() - 1) } else { String::new() };
        rows.push([format!("{kind:5} {address}{more}")].into_iter().chain(cells.clone()).collect());
    }
    for mount in &report.mounts {
        let cells =
            cells(gpus.clone().map(|gpu| mounts.get(&(gpu, &mount.mount)).copied()).collect());
        let name = console::truncate_str(&mount.mount, 32, "…").into_owned();
        rows.push([name].into_iter().chain(cells).chain([stack(mount)]).collect());
    }
    let last = rows[0].len() - 1;
    if rows[1..].iter().all(|row| row[last].is_empty()) {
        rows[0][last].clear();
    }
    let width = |at: usize| {
        rows.iter().filter_map(|row| row.get(at)).map(|it| measure_text_width(it)).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let legend = "No mark: ready.  ~ degraded.  ? unknown.  ! compat-only: through host memory.\n\
        PIX: one switch.  PXB: several.  PHB: one host bridge.  NODE: two.  SYS: two NUMA nodes.\n\
        The ceiling is an estimate, for the best of the GPUs.  +N: and the next N of its kind.";
    format!("{}\n\n{}", rows.iter().map(line).collect::<Vec<_>>().join("\n"), style(legend).dim())
}

fn label(word: &str, style: Style) -> String {
    style.apply_to(format!("{word:9}")).to_string()
}

/// Words are never broken, so that a command or a path can be copied.
fn wrap(lead: &str, text: &str) -> String {
    let indent = measure_text_width(lead);
    let (mut wrapped, mut column) = (lead.to_owned(), indent);
    for (n, word) in text.split(' ').enumerate() {
        let width = measure_text_width(word);
        if n > 0 && column + 1 + width > COLUMNS {
            wrapped += &format!("\n{:indent$}", "");
            column = indent;
        } else if n > 0 {
            wrapped.push(' ');
            column += 1;
        }
        wrapped += word;
        column += width;
    }
    wrapped
}

fn findings(findings: &[Finding]) -> String {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        let has_same_fix = |it: &&mut Vec<&Finding>| {
            (&it[0].severity, &it[0].fix) == (&finding.severity, &finding.fix)
        };
        match groups.iter_mut().find(has_same_fix) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    sections(groups.iter().map(|group| {
        let Finding { severity, fix, needs_reboot, .. } = group[0];
        let colour = match severity {
            Open::Known(Severity::Problem) => Style::new().red().bold(),
            Open::Known(Severity::Warning) => Style::new().yellow().bold(),
            _ => Style::new().bold(),
        };
        let lead = label(&severity.to_string(), colour);
        let mut lines: Vec<_> = group.iter().map(|it| wrap(&lead, &it.detail)).collect();
        // What was not read was not seen anywhere.
        let mut sources: Vec<_> = group
            .iter()
            .filter(|_| !severity.is(Severity::Unknown))
            .flat_map(|it| &it.source)
            .collect();
        sources.dedup();
        lines.extend(
            (!sources.is_empty()).then(|| wrap("   seen  ", &format!("in {}", list(sources)))),
        );
        let reboot = if *needs_reboot { " (needs a reboot)" } else { "" };
        lines.push(wrap("    fix  ", &format!("{fix}{reboot}")));
        lines.join("\n")
    }))
}

fn conclusion(report: &MachineReport) -> String {
    if report.gpus.is_empty() {
        return "No GPU was found, so there are no paths to judge.".to_owned();
    }
    let to = |parts: &[laneyard_api::doctor::Part]| -> Vec<_> {
        let paths = report
            .paths
            .iter()
            .filter(|path| parts.binary_search_by_key(&path.to, |it| it.address).is_ok());
        paths.map(|path| &path.judgement).collect()
    };
    let counts = |paths: Vec<&Judgement>| {
        let count = |verdict: &Verdict| {
            let count = paths.iter().filter(|path| path.verdict.is(*verdict)).count();
            (count > 0).then(|| format!("{count} {verdict}"))
        };
        let mut routes: Vec<_> = paths
            .iter()
            .filter(|it| !it.verdict.is(Verdict::Unknown))
            .flat_map(|it| &it.route)
            .map(ToString::to_string)
            .collect();
        routes.sort();
        routes.dedup();
        let routes =
            if routes.is_empty() { String::new() } else { format!(" (route: {})", list(routes)) };
        list(Verdict::ALL.iter().filter_map(count)) + &routes
    };
    let table = details([
        ("GPU to mount", counts(report.mount_paths.iter().map(|path| &path.judgement).collect())),
        ("GPU to drive", counts(to(&report.nvme))),
        ("GPU to NIC", counts(to(&report.nics))),
        ("GPU to GPU", counts(to(&report.gpus))),
    ]);
    match table.trim().is_empty() {
        true => "The GPU has no drive, NIC or other GPU to reach.".to_owned(),
        false => format!("{}\n{table}", style("Predicted, not measured").bold()),
    }
}

fn verification(VerifiedPath { directory, predicted, measured }: &VerifiedPath) -> String {
    let ceiling = predicted.as_ref().and_then(|path| path.judgement.estimated_ceiling.as_ref());
    let ceiling =
        ceiling.map(|it| format!("{} ({})", rate(it.bytes_per_second), it.narrowest_link));
    let table = details([
        (
            "GPU",
            predicted
                .as_ref()
                .map(|it| format!("{}, predicted {}", it.from, it.judgement.verdict))
                .unwrap_or_default(),
        ),
        ("Into the GPU", measured.direct_bytes_per_second.map(rate).unwrap_or_default()),
        ("Plain O_DIRECT read", measured.plain_bytes_per_second.map(rate).unwrap_or_default()),
        ("Estimated ceiling", ceiling.unwrap_or_default()),
    ]);
    let colour = match measured.proof {
        Open::Known(Proof::Direct) => Style::new().green(),
        Open::Known(Proof::Failed) => Style::new().red(),
        _ => Style::new(),
    };
    let title =
        style(format!("Measured in {directory}, with {}:", ByteSize(measured.bytes))).bold();
    let (proof, detail) = (colour.bold().apply_to(&measured.proof), wrap("", &measured.detail));
    format!("{title} {proof}\n{detail}\n{table}").trim_end().to_owned()
}
