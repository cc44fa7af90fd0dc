//! The hooks that run on a job's nodes. Slurm runs them for every job, and drains a node where one
//! fails, so they must not fail a job that has nothing from the pool.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use laneyard_api::HostName;
use laneyard_api::rest::{Composition, Phase};
use laneyard_client::Method;
use tokio::time::Instant;

use super::job::{Job, variable};
use super::{LONG_POLL, Site, commands, hold_up, log};
use crate::output::{clean, decode, print};

/// A machine may run several nodes.
fn file_of(job: &Job, folder: &Path) -> Result<PathBuf> {
    Ok(folder.join(format!("{}.{}", job.composition()?, variable("SLURMD_NODENAME")?)))
}

fn own_host(site: &Site) -> Result<HostName> {
    site.settings.host_of(&variable("SLURMD_NODENAME")?)
}

/// Slurm does not tell this hook what the job asked for. The director is asked first, because
/// questions from every node would weigh on slurmctld.
async fn find(job: &Job, site: Result<Site>) -> Result<Option<(Site, Composition)>> {
    let site = match site {
        Ok(site) => {
            let hasty = Site { deadline: Instant::now(), ..site };
            let found = hasty.find(job, Duration::ZERO).await;
            let site = Site { deadline: site.deadline, ..hasty };
            match found {
                Ok(found) => return Ok(found.map(|it| (site, it))),
                Err(_) => Ok(site),
            }
        }
        Err(error) => Err(error),
    };
    let jobs = commands::active_jobs(Some(job.id)).await;
    if jobs.is_ok_and(|jobs| jobs.get(&job.id).is_none_or(|it| it.licences.is_empty())) {
        return Ok(None);
    }
    let site = site?;
    let found = site.find(job, Duration::ZERO).await?;
    Ok(Some((site, found.context("the job's composition has gone")?)))
}

/// Leaves the job's variables where its tasks, which have no token, can read them.
pub(super) async fn prolog(
    job: &Job,
    folder: &Path,
    open: impl FnOnce() -> Result<Site>,
) -> Result<()> {
    let Some((site, it)) = find(job, open()).await? else { return Ok(()) };
    let host = own_host(&site)?;
    let claims = it.claims.iter().filter(|it| it.host == host).map(|it| &it.phase);
    let mounts = it.mounts.iter().filter(|it| it.host == host).map(|it| &it.phase);
    ensure!(it.is_on(&host), "{} has nothing on {host}", it.name);
    ensure!(claims.chain(mounts).all(|it| it.is(Phase::Ready)), "not ready: {}", hold_up(&it));

    // Slurm takes the rest of each line as it stands, with no shell between.
    let line = |(name, value)| format!("export {name}={}\n", clean(value).replace('\n', " "));
    let lines: String = crate::job::variables(&it, &host).into_iter().map(line).collect();
    let path = file_of(job, folder)?;
    let write = || {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        fs::write(&path, lines)?;
        fs::set_permissions(&path, Permissions::from_mode(0o644))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(super) fn task_prolog(job: &Job, folder: &Path) -> Result<()> {
    let path = file_of(job, folder)?;
    // A job that another has submitted inherits that one's variables, whose devices are not its own.
    let own = job.composition()?;
    if variable("LANEYARD_COMPOSITION").is_ok_and(|it| it != own.as_str()) {
        // Slurm sets this one itself, to indices, for a node's own GPUs.
        let is_slurms = |name: &&str| {
            *name == "CUDA_VISIBLE_DEVICES"
                && variable(name).is_ok_and(|it| !it.starts_with("GPU-"))
        };
        crate::job::VARIABLES
            .into_iter()
            .filter(|it| !is_slurms(it))
            .for_each(|it| print(format!("unset {it}")));
    }
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        lines => {
            print(lines.with_context(|| format!("cannot read {}", path.display()))?.trim_end())
        }
    }
    Ok(())
}

/// The job's processes have gone from this node. It fails only if the node itself is holding on.
pub(super) async fn epilog(
    job: &Job,
    folder: &Path,
    open: impl FnOnce() -> Result<Site>,
) -> Result<()> {
    if fs::remove_file(file_of(job, folder)?).is_err() {
        return Ok(());
    }
    match async { release(&open()?, job).await }.await {
        Ok(None) => {}
        Ok(Some(left)) => bail!("the job's devices have not left: {}", hold_up(&left)),
        Err(error) => log(job, &format!("left to the reconciler: {error:#}")),
    }
    Ok(())
}

/// Returns what is still on this host when the time is up.
async fn release(site: &Site, job: &Job) -> Result<Option<Composition>> {
    let (name, host) = (job.composition()?, own_host(site)?);
    let path = ["compositions", name.as_str(), "hosts", host.as_str()];
    loop {
        let reply = site.insist(LONG_POLL, || site.client.request(Method::DELETE, &path)).await?;
        if !reply.in_progress {
            return Ok(None);
        }
        // The last host to be released also waits for the others, which is no fault of its own.
        let mut left: Composition = decode(&reply.json)?;
        left.claims.retain(|it| it.host == host);
        left.mounts.retain(|it| it.host == host);
        if !left.is_on(&host) || site.is_late() {
            return Ok(left.is_on(&host).then_some(left));
        }
    }
}
