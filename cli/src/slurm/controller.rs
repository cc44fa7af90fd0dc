//! The hooks that slurmctld runs: one composes for all of a job's nodes, and the other releases
//! whatever the nodes' own epilogs will not.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use laneyard_api::rest::{Composition, CompositionState};
use laneyard_api::{Code, Period};
use laneyard_client::{Error, Method};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::job::{self, Job, Run};
use super::{LONG_POLL, RETRY_PAUSE, Site, commands, hold_up};
use crate::output::{decode, note};

/// The planner passes over a device that has just failed, so another try may well work.
const TRIES: u32 = 3;
/// How long the nodes' epilogs get before Slurm is asked about them, and between such questions.
const ASK_SLURM_EVERY: Duration = Duration::from_secs(5);

/// If this fails, Slurm requeues the job, and would go on doing so for ever.
pub(super) async fn prolog(job: &Job, open: impl FnOnce() -> Result<Site>) -> Result<()> {
    let licences = job::licences()?;
    if licences.is_empty() {
        return Ok(());
    }
    let mut is_hopeless = true;
    let attempt = async {
        let (site, run) = (open()?, Run::from_env()?);
        let spec = run.spec(job, &licences, &site.settings)?;
        is_hopeless = run.restarts + 1 >= site.settings.attempts();
        compose(&site, job, &run, &spec).await
    };
    let Err(error) = attempt.await else { return Ok(()) };
    let is_never = |it: &Error| it.is(Code::Unsatisfiable) || it.is(Code::InvalidRequest);
    let mut told = commands::annotate(job.id, &format!("{error:#}")).await;
    if is_hopeless || error.downcast_ref().is_some_and(is_never) {
        told = commands::hold(job.id).await.and(told);
    }
    if let Err(why) = told {
        note(format!("{why:#}"));
    }
    Err(error)
}

async fn compose(site: &Site, job: &Job, run: &Run, spec: &Value) -> Result<()> {
    let name = job.composition()?;
    let mut adopted = match site.find(job, Duration::ZERO).await? {
        Some(later) if run.is_older_than(&later) => bail!("a later run of the job has {name}"),
        // A slurmctld that has restarted runs this again, perhaps with the job already running.
        Some(own) if run.made(&own) && !own.state.is(CompositionState::Decomposing) => Some(own),
        Some(earlier) => release(site, &earlier).await.map(|()| None)?,
        None => None,
    };
    let mut tries = 1;
    loop {
        let accepted = match adopted.take() {
            Some(own) => own,
            None => submit(site, name.as_str(), spec).await?,
        };
        match settle(site, job, accepted).await?.last_error {
            None => return Ok(()),
            Some(problem) if tries == TRIES => return Err(problem.into()),
            Some(_) => tries += 1,
        }
    }
}

/// "Not now" is waited out: Slurm hands a job's licences on while its devices are still leaving.
async fn submit(site: &Site, name: &str, spec: &Value) -> Result<Composition> {
    let put = || site.client.request(Method::PUT, &["compositions", name]).json(spec);
    loop {
        match site.insist(Duration::ZERO, || put().query("resize", [false])).await {
            Err(error) if error.is_not_now() && !site.is_late() => {
                sleep(RETRY_PAUSE).await;
            }
            reply => return decode(&reply?.json),
        }
    }
}

/// Waits by reading. Asking again could bring back what an epilog has meanwhile cancelled.
async fn settle(site: &Site, job: &Job, mut it: Composition) -> Result<Composition> {
    while it.ready_revision.is_none() && !it.state.is(CompositionState::Failed) {
        let limit = Period(site.settings.timeout());
        ensure!(!site.is_late(), "not ready within {limit}: {}", hold_up(&it));
        let now = site.find(job, LONG_POLL).await?.filter(|now| now.id == it.id);
        it = now.with_context(|| format!("{} was decomposed before it was ready", it.name))?;
    }
    Ok(it)
}

/// Decomposes it, as long as it is still as it was read, and waits until it has gone.
async fn release(site: &Site, it: &Composition) -> Result<()> {
    let path = ["compositions", it.name.as_str()];
    let mut it = it.clone();
    loop {
        let delete = || site.client.request(Method::DELETE, &path).if_match(&it.etag);
        let now = match site.insist(LONG_POLL, delete).await {
            Ok(reply) if !reply.in_progress => return Ok(()),
            Ok(reply) => reply.json,
            // A node's epilog has changed it, or the reply to the same request was lost.
            Err(error) if error.is(Code::PreconditionFailed) => {
                match site.insist(Duration::ZERO, || site.client.get(&path)).await {
                    Err(error) if error.is(Code::NotFound) => return Ok(()),
                    reply => reply?.json,
                }
            }
            Err(error) => return Err(error.into()),
        };
        let now: Composition = decode(&now)?;
        if now.id != it.id {
            return Ok(());
        }
        ensure!(!site.is_late(), "{} has not gone: {}", now.name, hold_up(&now));
        it = now;
    }
}

/// After `scancel` this begins while the job's processes are still running, so it leaves each node
/// to its own epilog for as long as Slurm is waiting for that.
pub(super) async fn epilog(job: &Job, open: impl FnOnce() -> Result<Site>) -> Result<()> {
    if job::licences()?.is_empty() {
        return Ok(());
    }
    let (site, mut asked_at) = (open()?, Instant::now());
    let Some(mut it) = site.find(job, Duration::ZERO).await? else { return Ok(()) };
    // A job whose composition was never ready was never launched.
    while it.ready_revision.is_some() && !it.state.is(CompositionState::Decomposing) {
        if asked_at.elapsed() >= ASK_SLURM_EVERY {
            asked_at = Instant::now();
            let jobs = commands::active_jobs(Some(job.id)).await;
            if jobs.is_ok_and(|jobs| jobs.get(&job.id).is_none_or(|it| it.has_left_its_nodes)) {
                break;
            }
        }
        ensure!(!site.is_late(), "the job's nodes have not released {}", it.name);
        sleep(RETRY_PAUSE).await;
        match site.find(job, Duration::ZERO).await? {
            Some(now) if now.id == it.id => it = now,
            _ => return Ok(()),
        }
    }
    release(&site, &it).await
}
