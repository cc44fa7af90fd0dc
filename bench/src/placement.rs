//! How many multi-GPU jobs of the ITP trace are split over switches. Nothing here is timed, so one
//! run is the answer.

use anyhow::{Context, Result};
use serde_json::json;

use crate::figure::{Figure, Target};

/// For each cluster, enough chassis of eight GPUs for its demand during 90% of the time.
const CHASSIS: [usize; 10] = [2, 13, 28, 50, 4, 18, 43, 17, 10, 3];
/// The planner was tuned on so many of the first clusters, and on no others.
const TUNED_ON: usize = 5;

pub(crate) fn placement() -> Result<Vec<Figure>> {
    let (site, data) =
        (crate::site()?, std::env::var("LANEYARD_TEST_DATA").context("run scripts/bench")?);
    for (count, cluster) in CHASSIS.into_iter().zip(1..) {
        let hosts = Vec::from_iter((0..count).map(|it| json!({"name": format!("host-{it}")})));
        let chassis = |it| json!({"name": format!("chassis-{it:02}"), "devices": [{"kind": "gpu", "count": 8}]});
        let rack = json!({"hosts": hosts, "chassis": Vec::from_iter((0..count).map(chassis))});
        site.write(&format!("{cluster}.json"), rack.to_string());
        std::os::unix::fs::symlink(
            format!("{data}/traces/itp/cluster{cluster:02}.csv"),
            site.path(format!("{cluster}.csv")),
        )?;
    }
    let mut figures = Vec::new();
    for (name, flags, target) in [
        ("First fit", "--policy first-fit", Target::Exactly(4848.0)),
        ("Best fit", "--policy best-fit", Target::Exactly(208.0)),
        ("Known ends", "--policy known-ends", Target::Exactly(174.0)),
        ("The planner", "", Target::AtMost(208.0)),
        ("The planner with leases", "--leases", Target::Under(174.0)),
    ] {
        let method = "--max-gpus 8 --when-full refuse --compose-time 0";
        let replay = |it| {
            site.json(&format!("replay {it}.csv --rack {it}.json {method} {flags}"))["pooled"]
                .take()
        };
        let clusters = Vec::from_iter((1..=CHASSIS.len()).map(replay));
        let sum = |clusters: &[serde_json::Value], what: &str| {
            clusters.iter().filter_map(|it| it[what].as_f64()).sum::<f64>()
        };
        let (tuned, others) =
            (sum(&clusters[..TUNED_ON], "split"), sum(&clusters[TUNED_ON..], "split"));
        let figure = |what: String, count, target| {
            Figure::new(what, "", [sum(&clusters, count)]).aiming(target)
        };
        figures.extend([
            figure(
                format!("{name} splits ({tuned} in clusters 01 to 05, {others} in 06 to 10)"),
                "split",
                target,
            ),
            figure("  of multi-GPU jobs".into(), "multi_gpu", Target::Exactly(8336.0)),
            figure("  and refuses".into(), "refused", Target::Exactly(9494.0)),
        ]);
    }
    Ok(figures)
}
