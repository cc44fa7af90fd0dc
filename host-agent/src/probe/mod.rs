//! Measuring GPUDirect Storage, rather than predicting it.
//!
//! NVIDIA's libraries can hang or crash, and so can a mount, so all of the work is done by a child:
//! this same program, run as `laneyard probe`. The caller never waits on the mount.

mod child;

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use laneyard_api::limits::{PROBE_BYTES, TEXT_BYTES};
use laneyard_api::{Address, ByteSize, Period, Proof, Verification};
use laneyard_topology::{CUFILE_JSON, without_fallback};
use serde::{Deserialize, Serialize};

pub use self::child::probe;

const MIB: u64 = 1 << 20;
const SCRATCH_PREFIX: &str = ".laneyard-probe-";
const LOG: &str = "cufile.log";
/// How long a child that was killed gets to die, and its scratch file to go.
const GRACE: Duration = Duration::from_secs(5);

/// A line from the child: the outcome, should it get no further.
#[derive(Serialize, Deserialize)]
struct Progress {
    outcome: Verification,
    /// Until then, `detail` names the step in hand.
    is_done: bool,
}

/// Which GPU the probe may use.
#[derive(Clone, Copy, Debug)]
pub enum Gpu {
    At(Address),
    /// Whichever CUDA lists first.
    First,
    /// Any that the machine has may be someone else's.
    None,
}

/// Writes a scratch file of `size`, in whole MiB, in `dir`. Reads it back with `O_DIRECT`, then
/// into a GPU through cuFile with its fallback forbidden, and compares the bytes. Blocks until
/// shortly after the deadline at most.
///
/// `settings` is the cufile.json to start from, by default the one that a program run from here
/// would get.
pub fn verify(
    dir: &Path,
    gpu: Gpu,
    size: ByteSize,
    deadline: Duration,
    settings: Option<&Path>,
) -> Verification {
    let bytes = size.0.clamp(MIB, PROBE_BYTES).next_multiple_of(MIB);
    let mut outcome = Verification {
        proof: Proof::Unverified.into(),
        detail: "starting".to_owned(),
        bytes,
        direct_bytes_per_second: None,
        plain_bytes_per_second: None,
    };
    if let Err(error) = supervise(dir, gpu, deadline, settings, &mut outcome) {
        outcome.detail = format!("the probe could not be run: {error}");
    }
    outcome
}

fn private_settings(given: Option<&Path>) -> io::Result<String> {
    let usual = std::env::var_os("CUFILE_ENV_PATH_JSON").map_or(CUFILE_JSON.into(), PathBuf::from);
    let path = given.unwrap_or(&usual);
    let named = |why: String| io::Error::other(format!("{}: {why}", path.display()));
    let file = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && given.is_none() => b"{}".to_vec(),
        read => read.map_err(|error| named(error.to_string()))?,
    };
    without_fallback(&file).map_err(named)
}

fn supervise(
    dir: &Path,
    gpu: Gpu,
    deadline: Duration,
    settings: Option<&Path>,
    outcome: &mut Verification,
) -> io::Result<()> {
    let (started, home) = (Instant::now(), tempfile::tempdir()?);
    let scratch =
        std::path::absolute(dir)?.join(format!("{SCRATCH_PREFIX}{:016x}", fastrand::u64(..)));
    fs::write(home.path().join("cufile.json"), private_settings(settings)?)?;
    // Not the path that it was run by, where an upgrade may have put another version.
    let mut command = Command::new("/proc/self/exe");
    command.arg("probe").arg(&scratch).arg(outcome.bytes.to_string());
    match gpu {
        Gpu::At(address) => command.arg(address.to_string()).env_remove("CUDA_VISIBLE_DEVICES"),
        Gpu::First => &mut command,
        Gpu::None => command.env("CUDA_VISIBLE_DEVICES", ""),
    };
    let mut child = command
        .env("CUFILE_ENV_PATH_JSON", home.path().join("cufile.json"))
        .env("CUFILE_LOGFILE_PATH", home.path().join(LOG))
        .env_remove("CUFILE_FORCE_COMPAT_MODE")
        .env_remove("CUFILE_ALLOW_COMPAT_MODE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;

    let (said, heard) = mpsc::channel::<Progress>();
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n');
    // NVIDIA's libraries print there too.
    let progress = lines.map_while(Result::ok).filter_map(|it| serde_json::from_slice(&it).ok());
    std::thread::spawn(move || { progress }.try_for_each(|progress| said.send(progress)));
    let cut_short = loop {
        match heard.recv_timeout(deadline.saturating_sub(started.elapsed())) {
            Ok(progress) => {
                *outcome = progress.outcome;
                if progress.is_done {
                    break None;
                }
            }
            Err(why) => break Some(why),
        }
    };

    // A child that is stuck in the kernel cannot be killed, and is left to this thread.
    let (ended, has_ended) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = child.kill();
        let _ = fs::remove_file(&scratch);
        let status = child.wait();
        // It may have been making the file as it was killed.
        let _ = fs::remove_file(&scratch);
        let _ = ended.send(status);
    });
    let status = has_ended.recv_timeout(GRACE).ok().and_then(Result::ok);
    let step = &outcome.detail;
    outcome.detail = match (cut_short, status) {
        (None, _) => step.clone(),
        (Some(RecvTimeoutError::Timeout), _) => {
            format!("it was still {step} after {}, and was killed", Period(deadline))
        }
        (Some(_), Some(status)) => format!("it ended ({status}) while {step}"),
        (Some(_), None) => format!("it ended while {step}"),
    };
    if let Some(error) =
        first_error(&home.path().join(LOG)).filter(|_| outcome.proof.is(Proof::Failed))
    {
        outcome.detail += &format!("; cufile.log says: {error}");
    }
    Ok(())
}

fn first_error(log: &Path) -> Option<String> {
    let lines = BufReader::new(fs::File::open(log).ok()?).lines().map_while(Result::ok);
    lines.take(10_000).find_map(|line| {
        Some(line.split_once(" ERROR ")?.1.trim().chars().take(TEXT_BYTES).collect())
    })
}
