//! A site of 100,000 devices and 2,000 agents, with half of the devices claimed.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use laneyard_api::rest::Summary;
use serde_json::json;

use crate::bed::{Bed, Ledgers, Racks, spec};
use crate::figure::{Figure, Target};
use crate::process::{cpu, peak_megabytes};

const LARGE: Racks = Racks { count: 400, chassis: 25, ports: 40 };
const SMALL: Racks = Racks { count: 4, ..LARGE };
const FILLERS: usize = 32;
const CYCLES: u32 = 60;

/// Each chassis comes to have half of its devices in one composition.
async fn half_full(racks: Racks) -> Result<Bed> {
    let bed = Bed::start(racks, Ledgers::InMemory).await?;
    let fill = async |first: usize| {
        let mut line = bed.server.dial().await?;
        for number in (first..racks.count * racks.chassis).step_by(FILLERS) {
            line.compose(
                &format!("held-{number}"),
                spec(racks.host(number), &[("gpu", 4), ("nvme", 1)]),
            )
            .await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..FILLERS).map(fill)).await?;
    Ok(bed)
}

/// Half of the requests leave the choice of a host to the planner.
async fn milliseconds_a_cycle(bed: &Bed, racks: Racks) -> Result<f64> {
    let (mut line, before) = (bed.server.dial().await?, cpu(&bed.director)?);
    for cycle in 0..CYCLES {
        let hosts = if cycle % 2 == 0 {
            racks.host(fastrand::usize(..1 << 20))
        } else {
            json!({"count": 1})
        };
        line.compose("job", spec(hosts, &[("gpu", 4)])).await?;
        line.decompose("job").await?;
    }
    Ok((cpu(&bed.director)? - before).as_secs_f64() * 1e3 / f64::from(CYCLES))
}

/// Returns, once the new director has answered, when it was started.
async fn restart(bed: &mut Bed) -> Result<Instant> {
    bed.director.0.kill().and_then(|()| bed.director.0.wait())?;
    let start = Instant::now();
    bed.director = bed.site.start_director();
    bed.server.dial().await?.get("devices/gpu-1").await?;
    Ok(start)
}

pub(crate) async fn scale() -> Result<Vec<Figure>> {
    let (mut bed, small) = (half_full(LARGE).await?, half_full(SMALL).await?);
    let (mut large_costs, mut small_costs) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        large_costs.push(milliseconds_a_cycle(&bed, LARGE).await?);
        small_costs.push(milliseconds_a_cycle(&small, SMALL).await?);
    }
    drop(small);

    let (first_peak, (commands, bound)) =
        (peak_megabytes(&bed.director)?, bed.fleet.commands_and_bindings());
    ensure!(bound.len() == 50_000, "{} ports are bound", bound.len());
    let (mut serving, mut in_step, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..5 {
        let start = restart(&mut bed).await?;
        serving.push(start.elapsed().as_secs_f64());
        bed.fleet.await_agents().await?;
        in_step.push(start.elapsed().as_secs_f64());
        peaks.push(peak_megabytes(&bed.director)?);
    }
    let summary: Summary = serde_json::from_slice(&bed.server.dial().await?.get("summary").await?)?;
    ensure!(summary.compositions.of("ready") == 10_000, "{:?}", summary.compositions);
    let (commands_now, bound_now) = bed.fleet.commands_and_bindings();
    ensure!(bound_now == bound, "other ports are bound now");

    // At a real site, agents do not take the director's processors.
    for id in Vec::from_iter(bed.fleet.agents().cloned()) {
        bed.fleet.stop_agent(&id).await;
    }
    let mut alone = Vec::new();
    for _ in 0..5 {
        alone.push(restart(&mut bed).await?.elapsed().as_secs_f64());
    }

    Ok(vec![
        Figure::new("Director CPU to compose and decompose, at 100,000 devices", "ms", large_costs)
            .beside("At 1,000", small_costs)
            .aiming(Target::AtMost(2.0)),
        Figure::new("Peak memory while the site was filled", "MB", [first_peak])
            .aiming(Target::Under(300.0)),
        Figure::new("Peak memory after a restart", "MB", peaks).aiming(Target::Under(300.0)),
        Figure::new("From a restart to serving", "s", serving).aiming(Target::AtMost(2.0)),
        Figure::new("The same, with the agents stopped", "s", alone),
        Figure::new("Peak memory then", "MB", [peak_megabytes(&bed.director)?]),
        Figure::new("From a restart to 2,000 agents in step", "s", in_step)
            .aiming(Target::AtMost(10.0)),
        Figure::count("Switch commands meanwhile", commands_now - commands)
            .aiming(Target::Exactly(0.0)),
    ])
}
