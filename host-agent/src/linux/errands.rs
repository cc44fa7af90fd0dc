//! The processes that copy between S3 and each mount.
//!
//! Each ends when its standard input closes, so none outlives the agent, and the next agent simply
//! starts them again.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use laneyard_api::Transfers;
use laneyard_api::agent::{EntryId, Errand, ErrandKind, MountItem};
use laneyard_core::agent::host::{Effort, Work};
use laneyard_transfer::Job;

use super::{Host, lock};

/// How long a failure stands. A fetch's must be heard by the director first.
const FETCH_AGAIN_AFTER: Duration = Duration::from_secs(60);
const SEND_AGAIN_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Errands(Mutex<BTreeMap<EntryId, Vec<Worker>>>);

struct Worker {
    job: Job,
    input: Option<ChildStdin>,
    heard: Arc<Mutex<Heard>>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Heard {
    progress: Transfers,
    end: Option<(Instant, Effort)>,
}

impl Worker {
    fn start(job: Job) -> io::Result<Self> {
        // Still this very program after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("laneyard").arg("transfer").current_dir("/");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, output) = (child.stdin.take(), child.stdout.take());
        let heard = Arc::<Mutex<Heard>>::default();
        let shared = Arc::clone(&heard);
        let listener = std::thread::Builder::new().spawn(move || {
            let lines =
                output.into_iter().flat_map(|it| BufReader::new(it).lines().map_while(Result::ok));
            for progress in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
                lock(&shared).progress = progress;
            }
            let (status, mut heard) = (child.wait(), lock(&shared));
            let effort = match (status, heard.progress.trouble()) {
                (Ok(status), _) if status.success() => Effort::Done,
                (Ok(status), Some(why)) if status.code().is_some() => {
                    Effort::Failed(why.to_owned())
                }
                (Ok(status), _) => Effort::Failed(format!("its process ended with {status}")),
                (Err(error), _) => Effort::Failed(error.to_string()),
            };
            heard.end = Some((Instant::now(), effort));
        })?;
        let line = serde_json::to_string(&job)?;
        input.iter_mut().try_for_each(|input| writeln!(input, "{line}"))?;
        Ok(Self { job, input, heard, listener })
    }

    /// Whether it has ended, and there is no more to be said of it.
    fn is_spent(&self, wanted: &[Job]) -> bool {
        let is_sender = self.job.errand.kind() == ErrandKind::Send;
        let pause = if is_sender { SEND_AGAIN_AFTER } else { FETCH_AGAIN_AFTER };
        lock(&self.heard).end.as_ref().is_some_and(|(since, effort)| {
            !wanted.contains(&self.job) || *effort != Effort::Done && since.elapsed() > pause
        })
    }
}

impl Errands {
    pub(super) fn look(&self, entry: &EntryId, wanted: &[Job]) -> Work {
        let (mut all, mut work) = (lock(&self.0), Work::default());
        let Some(workers) = all.get_mut(entry) else { return work };
        workers.retain(|worker| !worker.is_spent(wanted));
        for Worker { job, heard, .. } in workers {
            if !wanted.contains(job) {
                work.has_outdated = true;
                continue;
            }
            let (Heard { progress, end }, kind) = (&*lock(heard), job.errand.kind());
            work.efforts.insert(kind, end.clone().map_or(Effort::Running, |(_, effort)| effort));
            match kind {
                ErrandKind::Stage => work.progress.stage_in.clone_from(&progress.stage_in),
                ErrandKind::Restore => work.progress.restore.clone_from(&progress.restore),
                ErrandKind::Send => work.progress.checkpoints.clone_from(&progress.checkpoints),
            }
        }
        work
    }

    pub(super) fn start(&self, entry: &EntryId, job: Job) -> io::Result<()> {
        let worker = Worker::start(job)?;
        lock(&self.0).entry(entry.clone()).or_default().push(worker);
        Ok(())
    }

    /// Ends all but the `wanted`, and waits until they have let go of the mount.
    pub(super) fn halt(&self, entry: &EntryId, wanted: &[Job]) {
        let ended: Vec<_> = (lock(&self.0).get_mut(entry).into_iter())
            .flat_map(|workers| workers.extract_if(.., |worker| !wanted.contains(&worker.job)))
            .collect();
        for Worker { input, listener, .. } in ended {
            drop(input);
            let _ = listener.join();
        }
    }

    pub(super) fn forget(&self, entry: &EntryId) {
        lock(&self.0).remove(entry);
    }
}

impl Host {
    pub(super) fn jobs(&self, item: &MountItem, instance: u64) -> Vec<Job> {
        let job = |errand: &Errand| Job {
            errand: errand.clone(),
            secret: self.secret(errand.source()),
            mount: self.on_host(item.point.as_str()),
            owner: item.owner,
            instance,
        };
        item.errands.iter().map(job).collect()
    }

    pub(super) fn unsent(&self, item: &MountItem) -> Result<u32, String> {
        let count = |errand: &Errand| match errand {
            Errand::Send(tiering) => {
                laneyard_transfer::unsent(&self.on_host(item.point.as_str()), tiering)
            }
            Errand::Stage(_) | Errand::Restore(_) => Ok(0),
        };
        item.errands.iter().map(count).sum()
    }
}
