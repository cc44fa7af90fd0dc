//! A job trace, run on a rack's GPUs as a pool and on the same GPUs fixed in servers.
//!
//! Every side gets the same jobs in the same shapes, and the same queue. Only the pool pays for
//! composing, and the servers are also tried with jobs that may take GPUs wherever they are.

mod bins;
mod pool;
mod run;
mod trace;

use std::collections::BTreeMap;
use std::time::Duration;

use laneyard_api::{Invalid, Kind};
use laneyard_core::view;
use serde::Serialize;

use self::bins::{Bins, Rule};
use self::pool::Pool;
pub use self::run::{BySize, Outcome};
use self::run::{Side, run};
use self::trace::Job;
pub use self::trace::Trace;
use crate::{Rack, Site};

/// What places the pool's jobs. All but the first are textbook rules, to judge it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Planner,
    FirstFit,
    BestFit,
    KnownEnds,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub policy: Policy,
    /// Whether a job that does not fit waits. If not, it is refused.
    pub may_wait: bool,
    /// Whether the planner is told how long each job may run.
    pub has_leases: bool,
    /// Larger jobs are left out.
    pub max_gpus: Option<u32>,
    pub server_gpus: u32,
    /// How much longer a job holds pooled GPUs, for their coming and going.
    pub compose_time: Duration,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub jobs: usize,
    /// How many of the trace's rows were not replayed, by the reason.
    pub left_out: BTreeMap<&'static str, usize>,
    /// From the first submission until the last job would end, had none waited.
    pub seconds: u64,
    pub gpus: u32,
    pub switches: usize,
    /// Those that the pool serves. A job that needs more of them cannot run there.
    pub hosts: usize,
    pub servers: usize,
    pub pooled: Outcome,
    /// A job has its GPUs in as few servers as can hold them.
    pub fixed: Outcome,
    /// A job takes GPUs in any servers, and talks over the network.
    pub fixed_spanning: Outcome,
}

pub fn replay(trace: &Trace, rack: &Rack, settings: &Settings) -> Result<Report, Invalid> {
    let is_kept = |job: &&Job| settings.max_gpus.is_none_or(|most| job.gpus <= most);
    let jobs: Vec<_> = trace.jobs.iter().filter(is_kept).copied().collect();
    let mut left_out = trace.left_out.clone();
    let too_large = trace.jobs.len() - jobs.len();
    left_out.extend((too_large > 0).then_some(("too large", too_large)));
    let Some(start) = jobs.first().map(|job| job.submitted) else {
        let reasons = left_out.iter().map(|(why, count)| format!("; {count} {why}"));
        return Err(Invalid(format!(
            "the trace has no job to replay{}",
            String::from_iter(reasons)
        )));
    };
    let jobs =
        Vec::from_iter(jobs.into_iter().map(|it| Job { submitted: it.submitted - start, ..it }));

    let model = Site::new(rack.build()?).model;
    let mut switches: Vec<(_, u32)> = Vec::new();
    for gpu in view::devices(&model, None).filter(|it| it.id.kind == Kind::Gpu) {
        match switches.iter_mut().find(|(name, _)| *name == &gpu.place.port.switch) {
            Some((_, count)) => *count += 1,
            None => switches.push((&gpu.place.port.switch, 1)),
        }
    }
    let switches: Vec<_> = switches.into_iter().map(|(_, count)| count).collect();
    let gpus: u32 = switches.iter().sum();
    if gpus == 0 {
        return Err(Invalid("the rack has no GPUs".into()));
    }
    let each = settings.server_gpus.clamp(1, gpus);
    let servers: Vec<_> = (0..gpus).step_by(each as usize).map(|at| each.min(gpus - at)).collect();

    let seconds = jobs.iter().map(|job| job.submitted + job.seconds).max().unwrap_or(0).max(1);
    let outcome = |side: &mut dyn Side, overhead| {
        run(&jobs, side, (gpus, seconds), settings.may_wait, overhead)
    };
    let hosts = view::hosts(&model, None).count();
    let mut pool: Box<dyn Side> = match settings.policy {
        Policy::Planner => Box::new(Pool::new(model, (gpus, hosts), each, settings)),
        Policy::FirstFit => Box::new(Bins::new(&switches, Rule::FirstFit)),
        Policy::BestFit => Box::new(Bins::new(&switches, Rule::BestFit)),
        Policy::KnownEnds => Box::new(Bins::new(&switches, Rule::KnownEnds)),
    };
    Ok(Report {
        pooled: outcome(&mut *pool, settings.compose_time.as_secs()),
        fixed: outcome(&mut Bins::new(&servers, Rule::Whole), 0),
        fixed_spanning: outcome(&mut Bins::new(&servers, Rule::BestFit), 0),
        jobs: jobs.len(),
        left_out,
        seconds,
        gpus,
        switches: switches.len(),
        hosts,
        servers: servers.len(),
    })
}
