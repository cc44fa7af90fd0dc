//! `laneyard replay`: whether pooling would have paid. It needs no director.

mod plot;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use laneyard_api::limits::TRACE_BYTES;
use laneyard_api::{Number, Period, count_of, list};
use laneyard_simulator::replay::{self, Outcome, Policy, Report, Settings, Trace};
use serde_json::json;

use crate::args::{self, Replay, WhenFull};
use crate::output::{Output, print, sections, table};
use crate::services;

const LONGEST_COMPOSE: Period = Period(Duration::from_secs(24 * 3600));

fn sides(report: &Report) -> [(&'static str, &Outcome); 3] {
    [
        ("Pooled", &report.pooled),
        ("Fixed", &report.fixed),
        ("Fixed, spanning", &report.fixed_spanning),
    ]
}

fn read_trace(path: &Path) -> Result<Trace> {
    let (mut bytes, failed) = (Vec::new(), || format!("cannot read {}", path.display()));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(failed)?),
    };
    source.take(TRACE_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(failed)?;
    Trace::read(&bytes).with_context(|| path.display().to_string())
}

pub(crate) fn replay(flags: Replay, out: Output) -> Result<()> {
    ensure!(
        flags.compose_time.0 <= LONGEST_COMPOSE.0,
        "--compose-time is over the limit of {LONGEST_COMPOSE}"
    );
    let is_svg = |path: &&Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    ensure!(
        flags.plot.as_deref().is_none_or(|it| is_svg(&it)),
        "the plot is an SVG, so its name must end in .svg"
    );
    let rack = flags.rack.as_deref().map(services::read).transpose()?.unwrap_or_default();
    let settings = Settings {
        policy: match flags.policy {
            args::Policy::Planner => Policy::Planner,
            args::Policy::FirstFit => Policy::FirstFit,
            args::Policy::BestFit => Policy::BestFit,
            args::Policy::KnownEnds => Policy::KnownEnds,
        },
        may_wait: flags.when_full == WhenFull::Wait,
        has_leases: flags.leases,
        max_gpus: flags.max_gpus.map(Number::get),
        server_gpus: flags.server_gpus.get(),
        compose_time: flags.compose_time.0,
    };
    let report = replay::replay(&read_trace(&flags.trace)?, &rack, &settings)?;
    print(if out.is_json { format!("{:#}", json!(report)) } else { in_words(&report, &settings) });
    if let Some(path) = flags.plot {
        let drawing = plot::draw(&report, settings.may_wait)?;
        fs::write(&path, drawing).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn time(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

fn share(part: usize, whole: usize) -> String {
    format!("{part} ({:.1}%)", 100.0 * part as f64 / whole.max(1) as f64)
}

fn in_words(report: &Report, settings: &Settings) -> String {
    let row = |name: &str, cell: &dyn Fn(&Outcome) -> String| {
        let [pooled, fixed, spanning] = sides(report).map(|(_, outcome)| cell(outcome));
        [name.to_owned(), pooled, fixed, spanning]
    };
    let refused = if settings.may_wait { "Could never fit" } else { "Refused" };
    let mut rows = vec![
        row("Started", &|it| it.started.to_string()),
        row(refused, &|it| share(it.refused, report.jobs)),
        row("Had to queue", &|it| share(it.queued, it.started)),
        row("Mean wait", &|it| time(it.mean_wait_seconds)),
        row("95th percentile wait", &|it| time(it.p95_wait_seconds as f64)),
        row("GPU time used", &|it| format!("{:.1}%", 100.0 * it.usage)),
        row("Multi-GPU jobs", &|it| it.multi_gpu.to_string()),
        row("Split", &|it| share(it.split, it.multi_gpu)),
    ];
    rows.retain(|[name, ..]| settings.may_wait || name != "Had to queue");
    let left_out = match list(report.left_out.iter().map(|(why, count)| format!("{why} ({count})")))
    {
        none if none.is_empty() => none,
        some => format!("\nLeft out: {some}."),
    };
    let switches = if report.switches == 1 { "switch" } else { "switches" };
    sections([
        format!(
            "{} over {}, on {}: pooled under {} {switches} for {}, or fixed in {}.{left_out}",
            count_of(report.jobs, "job"),
            time(report.seconds as f64),
            count_of(report.gpus, "GPU"),
            report.switches,
            count_of(report.hosts, "host"),
            count_of(report.servers, "server"),
        ),
        table(["JOBS", "POOLED", "FIXED", "FIXED, SPANNING"], rows),
        format!(
            "This is a simulation, of GPUs alone. Each pooled job waits {} more, for composing.\n\
             A split job crosses between switches or, if spanning, the network; it is not slowed here.",
            Period(settings.compose_time)
        ),
    ])
}
