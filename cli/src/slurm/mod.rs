//! Slurm. It counts and queues, by licences that stand for the pool, and the director picks the
//! devices. This is an ordinary client of the REST API.

mod commands;
mod config;
mod controller;
mod hostlist;
mod job;
mod licence;
mod node;
mod pools;
mod reconcile;
mod settings;

use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use laneyard_api::Code;
use laneyard_api::rest::Composition;
use laneyard_client::{Client, Error, Reply, Request};
use nix::syslog::{Facility, LogFlags, Priority, Severity, openlog, syslog};
use tokio::time::{Instant, sleep, timeout_at};

use self::job::Job;
use self::settings::Settings;
use crate::args::{Connection, Slurm, SlurmAction};
use crate::output::{Output, clean, decode};

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A wait is asked for in pieces, so that a director that has vanished is noticed.
const LONG_POLL: Duration = Duration::from_secs(20);

pub(crate) async fn run(flags: Slurm, connection: Connection, out: Output) -> Result<()> {
    let site = || Site::open(&flags, connection);
    match flags.action {
        Some(SlurmAction::Config { part }) => config::print(&site()?, &flags, part, out).await,
        Some(SlurmAction::Reconcile { once, dry_run }) => {
            reconcile::run(&site()?, once || dry_run, dry_run, out).await
        }
        None => {
            let context = std::env::var("SLURM_SCRIPT_CONTEXT").context(
                "without a command this is a hook, for Slurm to run; `laneyard slurm config` \
                 prints what sets that up",
            )?;
            let job = Job::from_env()?;
            let done = match context.as_str() {
                "prolog_slurmctld" => controller::prolog(&job, site).await,
                "epilog_slurmctld" => controller::epilog(&job, site).await,
                "prolog_slurmd" => node::prolog(&job, &flags.run_dir, site).await,
                "epilog_slurmd" => node::epilog(&job, &flags.run_dir, site).await,
                "prolog_task" => node::task_prolog(&job, &flags.run_dir),
                _ => bail!("there is no hook for {context}; see `laneyard slurm config`"),
            };
            done.inspect_err(|error| log(&job, &format!("{context} failed: {error:#}")))
        }
    }
}

/// Slurm keeps little of what a hook prints.
fn log(job: &Job, text: &str) {
    let _ = openlog(Some(c"laneyard"), LogFlags::LOG_PID, Facility::LOG_DAEMON);
    let priority = Priority::new(Severity::LOG_ERR, Facility::LOG_DAEMON);
    let _ = syslog(priority, &clean(format!("job {}: {text}", job.id)));
}

struct Site {
    settings: Settings,
    client: Client,
    /// When a hook gives up.
    deadline: Instant,
}

impl Site {
    fn open(flags: &Slurm, connection: Connection) -> Result<Self> {
        let settings = Settings::read(flags.config.as_deref())?;
        let client = crate::login::connect(settings.complete(connection))?;
        Ok(Self { client, deadline: Instant::now() + settings.timeout(), settings })
    }

    fn is_late(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Repeats a request until the director answers it, or the hook's time is up. The director is
    /// to hold its reply for up to `wait`.
    async fn insist<'a>(
        &self,
        wait: Duration,
        request: impl Fn() -> Request<'a>,
    ) -> Result<Reply, Error> {
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let (wait, last_moment) = (wait.min(left), self.deadline + LONG_POLL);
            let sent = timeout_at(last_moment, request().wait(wait).send()).await;
            match sent.unwrap_or_else(|_| Err(self.client.silent())) {
                Err(error) if error.is_passing() && !self.is_late() => sleep(RETRY_PAUSE).await,
                answer => return answer,
            }
        }
    }

    /// The job's composition, once nothing is in progress there or `wait` is over.
    async fn find(&self, job: &Job, wait: Duration) -> Result<Option<Composition>> {
        let name = job.composition()?;
        match self.insist(wait, || self.client.get(&["compositions", name.as_str()])).await {
            Err(error) if error.is(Code::NotFound) => Ok(None),
            reply => {
                let found = decode(&reply?.json)?;
                match Job::of(&found) {
                    Some(owner) if owner == *job => Ok(Some(found)),
                    _ => bail!("the composition {name} is not of Slurm's making; decompose it"),
                }
            }
        }
    }
}

/// What the first claim or mount that is held up waits for.
fn hold_up(it: &Composition) -> String {
    let mounts = it.mounts.iter().map(|it| (it.mount.to_string(), &it.host, &it.waiting_for));
    let claims = it.claims.iter().map(|it| (it.device.to_string(), &it.host, &it.waiting_for));
    let mut all = mounts.chain(claims);
    all.find_map(|(what, host, why)| Some(format!("{what} on {host}: {}", why.as_ref()?)))
        .unwrap_or_else(|| format!("{} is {}", it.name, it.state))
}
