//! Running other programs.
//!
//! A child can outlive the agent, stuck in the kernel or halfway through an erase. So each inherits
//! a lock for its entry, and an agent that finds that lock taken knows the step may yet act.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use laneyard_api::agent::EntryId;
use laneyard_core::agent::host::Setback;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// For hooks and vendors' tools: short of the default `ready_within`, so that the cause is told.
pub(super) const DEADLINE: Option<Duration> = Some(Duration::from_secs(50));
/// A write to sysfs cannot be called off, and killing its process would only hide that.
pub(super) const UNSTOPPABLE: Option<Duration> = None;
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OUTPUT_BYTES: u64 = 1 << 20;
const COMPLAINT_CHARS: usize = 200;

#[derive(Clone)]
pub(super) struct Tools {
    path: OsString,
    /// Only root may enter it, and it is gone after a restart, as is all that it describes.
    pub(super) scratch: PathBuf,
}

/// The right to run programs for one entry, or for none.
pub(super) struct Runner<'a> {
    tools: &'a Tools,
    lock: Option<File>,
}

pub(super) fn unable(error: impl ToString) -> Setback {
    Setback::Unable(error.to_string())
}

impl Tools {
    pub(super) fn new(root: &Path, first: Option<&Path>) -> Self {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folders = (first.map(Path::to_owned).into_iter())
            .chain(std::env::split_paths(&inherited))
            .chain(std::env::split_paths(USUAL_PATH));
        let path = std::env::join_paths(folders.filter(|it| !it.as_os_str().is_empty()));
        Self {
            path: path.unwrap_or_else(|_| USUAL_PATH.into()),
            scratch: root.join("dev/.laneyard"),
        }
    }

    pub(super) fn has(&self, program: &str) -> bool {
        std::env::split_paths(&self.path).any(|folder| folder.join(program).is_file())
    }

    fn lock_file(&self, entry: &EntryId) -> PathBuf {
        let name = entry.to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        self.scratch.join(format!("{name}.lock"))
    }

    pub(super) fn is_working_on(&self, entry: &EntryId) -> bool {
        File::open(self.lock_file(entry))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// A hook takes no lock, since a daemon that it starts would keep it for good.
    pub(super) fn runner(&self, entry: Option<&EntryId>) -> Result<Runner<'_>, Setback> {
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.scratch)?;
            let open = |entry| {
                File::options().create(true).append(true).read(true).open(self.lock_file(entry))
            };
            let lock = entry.map(open).transpose()?;
            lock.iter().try_for_each(File::lock)?;
            io::Result::Ok(Runner { tools: self, lock })
        };
        prepare().map_err(|error| unable(format!("cannot use {}: {error}", self.scratch.display())))
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        // Every child has been waited for. One that has left a daemon behind must not keep it.
        let _ = self.lock.as_ref().map(File::unlock);
    }
}

impl Runner<'_> {
    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", &self.tools.path).env("LC_ALL", "C");
        command
    }

    /// The script's arguments are `$1` and on, so they stay text whatever is in them.
    pub(super) fn shell(
        &self,
        script: &str,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Command {
        let mut command = self.command("/bin/sh");
        command.args(["-c", script, "sh"]).args(arguments);
        command
    }

    pub(super) fn write_one(
        &self,
        files: impl IntoIterator<Item = PathBuf>,
    ) -> Result<(), Setback> {
        let script = r#"for file; do echo 1 > "$file" || exit; done"#;
        self.run(&mut self.shell(script, files), UNSTOPPABLE).map(drop)
    }

    /// Writes each value to its file in turn, and stops at the first that the kernel refuses.
    pub(super) fn write(
        &self,
        writes: impl IntoIterator<Item = (String, PathBuf)>,
    ) -> Result<(), Setback> {
        // A shell's own `echo` may not say why.
        let script = r#"while [ $# -gt 0 ]; do
            why=$(env echo "$1" 2>&1 >"$2") ||
                { echo "writing $1 to ${2#"${2%/*/*}"/} failed: ${why##*: }" >&2; exit 1; }
            shift 2
        done"#;
        let words = writes.into_iter().flat_map(|(value, file)| [value.into(), file.into()]);
        match words.collect::<Vec<OsString>>() {
            words if words.is_empty() => Ok(()),
            words => self.run(&mut self.shell(script, words), UNSTOPPABLE).map(drop),
        }
    }

    /// Returns what it printed, once it has ended. At the deadline it is killed, and still waited for.
    pub(super) fn run(
        &self,
        command: &mut Command,
        deadline: Option<Duration>,
    ) -> Result<Vec<u8>, Setback> {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut attempt = || {
            // Files rather than pipes, which a daemon would hold open.
            let [out, err] = [(); 2].map(|()| tempfile::tempfile_in(&self.tools.scratch));
            let (out, err) = (out?, err?);
            let input = self
                .lock
                .as_ref()
                .map(File::try_clone)
                .transpose()?
                .map_or_else(Stdio::null, Stdio::from);
            let mut child = command
                .stdin(input)
                .stdout(out.try_clone()?)
                .stderr(err.try_clone()?)
                .process_group(0)
                .spawn()?;
            let (group, (ended, has_ended)) =
                (Pid::from_raw(child.id().cast_signed()), mpsc::channel::<()>());
            let watchdog = deadline.map(|deadline| {
                std::thread::spawn(move || {
                    has_ended.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout)
                        && killpg(group, Signal::SIGKILL).is_ok()
                })
            });
            let status = child.wait()?;
            drop(ended);
            let was_killed = watchdog.is_some_and(|watchdog| watchdog.join().unwrap_or(false));
            io::Result::Ok((status, was_killed, contents(out)?, contents(err)?))
        };
        match attempt().map_err(|error| unable(format!("cannot run {name}: {error}")))? {
            (status, _, out, _) if status.success() => Ok(out),
            (_, true, ..) => Err(Setback::Failed(format!(
                "it was killed after {} s",
                deadline.unwrap_or_default().as_secs()
            ))),
            (status, _, out, err) => {
                let said =
                    String::from_utf8_lossy(if err.trim_ascii().is_empty() { &out } else { &err })
                        .into_owned();
                let said: String = said
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
                    .chars()
                    .take(COMPLAINT_CHARS)
                    .collect();
                Err(Setback::Failed(if said.is_empty() {
                    format!("it ended with {status}")
                } else {
                    said
                }))
            }
        }
    }
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
