//! Asking Slurm, through `squeue` and `scontrol`. An answer that is not understood is an error, and
//! never an empty list.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tokio::process::Command;

use super::licence::{self, Licence, Licences};

const PATIENCE: Duration = Duration::from_secs(60);
const RESERVATION: &str = "laneyard";
/// The states of a job that has no nodes. Any other, be it unknown to us, may have.
const IDLE: [&str; 14] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PENDING",
    "PREEMPTED",
    "REQUEUED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
    "TIMEOUT",
];

async fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    // These would narrow the list, or turn it to another cluster.
    let is_steering = |name: &str| {
        ["SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS"].iter().any(|it| name.starts_with(it))
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_steering(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE, output).await;
    let output = output.with_context(|| format!("{program} has hung"))?;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let complaint = stderr.lines().chain(stdout.lines()).next().unwrap_or_default();
    ensure!(output.status.success(), "{program} failed: {complaint}");
    Ok(stdout.into_owned())
}

/// A job that has nodes.
pub(super) struct Active {
    pub(super) licences: Licences,
    /// Every node has seen its processes end, or has been given up for dead.
    pub(super) has_left_its_nodes: bool,
}

/// By id. With `only`, no other is asked about.
pub(super) async fn active_jobs(only: Option<u32>) -> Result<BTreeMap<u32, Active>> {
    let only = only.map(|id| format!("--jobs={id}"));
    let all = ["--all", "--local", "--noheader", "--states=all", "--format=%A|%T|%N|%W"];
    read_jobs(&run("squeue", &Vec::from_iter(all.into_iter().chain(only.as_deref()))).await?)
}

fn read_jobs(text: &str) -> Result<BTreeMap<u32, Active>> {
    let mut jobs = BTreeMap::new();
    for line in text.lines() {
        let strange = || format!("squeue printed `{line}`, which is not a job");
        let fields: Vec<_> = line.splitn(4, '|').collect();
        let [id, state, nodes, licences] = fields.try_into().ok().with_context(strange)?;
        let id = id.parse().with_context(strange)?;
        if !IDLE.contains(&state) {
            let has_left_its_nodes = state == "COMPLETING" && nodes.is_empty();
            jobs.insert(id, Active { licences: licence::parse(licences)?, has_left_its_nodes });
        }
    }
    Ok(jobs)
}

/// The cluster's name. It refuses a user from whom `PrivateData` could hide jobs.
pub(super) async fn cluster() -> Result<String> {
    let text = run("scontrol", &["show", "config"]).await?;
    let setting = |key: &str| {
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        let found = pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
        found.with_context(|| format!("`scontrol show config` has no {key}"))
    };
    let (user, slurm_user) = (nix::unistd::geteuid(), setting("SlurmUser")?);
    ensure!(
        user.is_root() || slurm_user.ends_with(&format!("({user})")),
        "run this as root or as {slurm_user}: another user may not be shown every job"
    );
    Ok(setting("ClusterName")?.to_owned())
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// How many of each of our licences slurm.conf gives.
pub(super) async fn totals() -> Result<Licences> {
    let text = run("scontrol", &["--oneliner", "show", "licenses"]).await?;
    let ours =
        text.lines().filter_map(|line| Some((Licence::named(field(line, "LicenseName")?)?, line)));
    ours.map(|(licence, line)| {
        let total = field(line, "Total").and_then(|it| it.parse().ok());
        Ok((licence, total.with_context(|| format!("scontrol printed no total in `{line}`"))?))
    })
    .collect()
}

/// What our reservation withholds, if there is one.
pub(super) async fn withheld() -> Result<Option<Licences>> {
    let text = run("scontrol", &["--oneliner", "show", "reservations"]).await?;
    let ours = text.lines().find(|line| field(line, "ReservationName") == Some(RESERVATION));
    ours.map(|line| licence::parse(field(line, "Licenses").unwrap_or_default())).transpose()
}

pub(super) async fn withhold(wanted: &Licences, exists: bool) -> Result<()> {
    let name = format!("ReservationName={RESERVATION}");
    let licences = format!("Licenses={}", licence::list(wanted));
    let new = ["Users=root", "StartTime=now", "Duration=infinite", "Flags=license_only"];
    let arguments = match exists {
        true if wanted.is_empty() => vec!["delete", &name],
        true => vec!["update", &name, &licences],
        false => [&["create", "reservation", &name, &licences], &new[..]].concat(),
    };
    run("scontrol", &arguments).await.map(drop)
}

/// Leaves a reason where `scontrol show job` gives it.
pub(super) async fn annotate(job: u32, text: &str) -> Result<()> {
    let comment = format!("AdminComment=laneyard: {}", text.replace(char::is_control, " "));
    run("scontrol", &["update", &format!("JobId={job}"), &comment]).await.map(drop)
}

/// Keeps a job from starting again, until its user releases it.
pub(super) async fn hold(job: u32) -> Result<()> {
    run("scontrol", &["uhold", &job.to_string()]).await.map(drop)
}

#[test]
fn a_job_counts_as_active_unless_its_state_is_known_to_be_idle() {
    let text = "1|RUNNING|n[1-2]|fmem.cxl:8\n2|PENDING||(null)\n3|COMPLETING||a|b\n4|NOVEL|n1|\n";
    let jobs = read_jobs(text).unwrap();
    let left: Vec<_> = jobs.iter().map(|(id, it)| (*id, it.has_left_its_nodes)).collect();
    assert_eq!(left, [(1, false), (3, true), (4, false)]);
    assert!(read_jobs("CLUSTER: other\n").is_err() && read_jobs("x|RUNNING||\n").is_err());
}
