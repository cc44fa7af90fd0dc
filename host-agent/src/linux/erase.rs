//! Erasing an NVMe drive through nvme-cli.
//!
//! A drive can say that it has erased and have done nothing. So marks are written across it first,
//! and the erase counts only if they could be read before it and cannot be read after.

use std::path::{Path, PathBuf};
use std::time::Duration;

use laneyard_api::agent::DeviceItem;
use laneyard_core::agent::host::Setback;

use super::Host;
use super::child::{DEADLINE, Runner, UNSTOPPABLE, unable};
use super::look::Device;
use super::sysfs::text;

const MARKS: u64 = 16;
const MARK_BYTES: usize = 4096;
const FORMAT_TIMEOUT_MS: &str = "--timeout=3600000";

fn failed<T>(why: impl Into<String>) -> Result<T, Setback> {
    Err(Setback::Failed(why.into()))
}

struct Drive<'a> {
    runner: &'a Runner<'a>,
    controller: PathBuf,
}

struct Namespace {
    id: u32,
    node: PathBuf,
    /// In units of a mark.
    places: Vec<u64>,
}

impl Host {
    pub(super) fn erase(
        &self,
        runner: &Runner,
        device: &Device,
        item: &DeviceItem,
    ) -> Result<String, Setback> {
        let nvme = device.main.nvme().ok_or_else(|| unable("the nvme driver does not have it"))?;
        if !self.tools.has("nvme") {
            return Err(unable("it lacks nvme-cli"));
        }
        let drive = Drive { runner, controller: self.node_path(device, &nvme.controller) };
        // The drive's own word, through the very node that the erase will use.
        let identity = drive.read("id-ctrl", &[], 4096)?;
        let serial = String::from_utf8_lossy(&identity[4..24]).trim_matches([' ', '\0']).to_owned();
        if item.serial.as_ref().is_some_and(|known| *known != serial) {
            return Err(unable(format!("the drive in its place has serial {serial}")));
        }
        let namespace = |disk: &String| {
            let number = |name| {
                text(self.root.join("sys/class/block").join(disk).join(name))?.parse::<u64>().ok()
            };
            let last = (number("size")? / (MARK_BYTES as u64 / 512)).checked_sub(1)?;
            let places = (0..MARKS).map(|at| last * at / (MARKS - 1)).collect();
            Some(Namespace {
                id: number("nsid")?.try_into().ok()?,
                node: self.node_path(device, disk),
                places,
            })
        };
        let sanitize = sanitize_action(&identity);
        if sanitize.is_some() {
            // One from before a restart would refuse the marks.
            drive.await_sanitize()?;
        }
        let namespaces: Option<Vec<_>> = nvme.disks.iter().map(namespace).collect();
        let Some(namespaces) = namespaces else { return failed("a namespace gives no size") };

        let mark: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(MARK_BYTES).collect();
        let file = tempfile::NamedTempFile::new_in(&self.tools.scratch).map_err(unable)?;
        std::fs::write(&file, &mark).map_err(unable)?;
        for namespace in &namespaces {
            drive.write_marks(namespace, file.path())?;
            if drive.marks_left(namespace, &mark)? < namespace.places.len() {
                return failed(
                    "it does not keep what is written to it, so an erase cannot be checked",
                );
            }
        }
        let method = match sanitize {
            Some((action, name)) => {
                drive.sanitize(action).map(|()| format!("sanitize ({name})"))?
            }
            None => drive
                .format(&identity, &namespaces)
                .map(|()| "format with user data erase".to_owned())?,
        };
        for namespace in &namespaces {
            if let left @ 1.. = drive.marks_left(namespace, &mark)? {
                return failed(format!(
                    "after {method}, {left} of {MARKS} marks written before it can still be read"
                ));
            }
        }
        Ok(match namespaces.len() as u64 * MARKS {
            0 => format!("{method}; it has no namespace to read back"),
            marks => format!("{method}, checked by reading back {marks} places"),
        })
    }
}

/// From the SANICAP field. An overwrite takes hours, and is no surer on flash.
fn sanitize_action(identity: &[u8]) -> Option<(u8, &'static str)> {
    match identity[328] {
        can if can & 0b10 != 0 => Some((2, "block erase")),
        can if can & 0b01 != 0 => Some((4, "crypto erase")),
        _ => None,
    }
}

impl Drive<'_> {
    fn nvme(
        &self,
        verb: &str,
        arguments: &[&str],
        deadline: Option<Duration>,
    ) -> Result<Vec<u8>, Setback> {
        let mut command = self.runner.command("nvme");
        self.runner.run(command.arg(verb).arg(&self.controller).args(arguments), deadline).map_err(
            |why| match why {
                Setback::Failed(why) => Setback::Failed(format!("`nvme {verb}` failed: {why}")),
                unable => unable,
            },
        )
    }

    /// As bytes, since the specification fixes those and nvme-cli's JSON changes.
    fn read(&self, verb: &str, arguments: &[&str], length: usize) -> Result<Vec<u8>, Setback> {
        match self.nvme(verb, &[arguments, &["--raw-binary"]].concat(), DEADLINE)? {
            bytes if bytes.len() >= length => Ok(bytes),
            bytes => Err(unable(format!("`nvme {verb}` gave only {} bytes", bytes.len()))),
        }
    }

    /// Returns the status of the last sanitize, once it has ended.
    fn await_sanitize(&self) -> Result<u8, Setback> {
        const IN_PROGRESS: u8 = 2;
        let mut pause = Duration::from_millis(20);
        loop {
            match self.read("sanitize-log", &[], 4)?[2] & 0b111 {
                IN_PROGRESS => std::thread::sleep(pause),
                status => return Ok(status),
            }
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    fn sanitize(&self, action: u8) -> Result<(), Setback> {
        self.nvme("sanitize", &[&format!("--sanact={action}")], DEADLINE)?;
        match self.await_sanitize()? {
            1 | 4 => Ok(()),
            0 => failed("it took the command to sanitize, but says that it never has"),
            _ => failed("it says that the sanitize failed"),
        }
    }

    fn format(&self, identity: &[u8], namespaces: &[Namespace]) -> Result<(), Setback> {
        let (commands, attributes) = (identity[256], identity[524]);
        let (can_format, manages_namespaces, erases_all) =
            (commands & 0b10 != 0, commands & 0b1000 != 0, attributes & 0b10 != 0);
        if !can_format {
            return failed("it supports neither sanitize nor format");
        }
        if namespaces.is_empty() {
            return failed("it cannot sanitize, and has no namespace to format");
        }
        if manages_namespaces && !erases_all {
            let listed =
                String::from_utf8_lossy(&self.nvme("list-ns", &["--all"], DEADLINE)?).into_owned();
            let mut all = listed
                .lines()
                .filter_map(|line| u32::from_str_radix(line.split_once(":0x")?.1.trim(), 16).ok());
            if let Some(id) = all.find(|id| namespaces.iter().all(|it| it.id != *id)) {
                return failed(format!(
                    "its namespace {id} is detached, where a format cannot reach it"
                ));
            }
        }
        namespaces.iter().try_for_each(|namespace| {
            let id = format!("--namespace-id={}", namespace.id);
            // Left out, each of these would be reset, and the next user would get another layout.
            let page = self.read("id-ns", &[&id], 30)?;
            let (size, protection) = (page[26], page[29]);
            let kept = [
                ("lbaf", size & 0xf | size >> 1 & 0x30),
                ("ms", size >> 4 & 1),
                ("pi", protection & 7),
                ("pil", protection >> 3 & 1),
            ];
            let kept = kept.map(|(name, value)| format!("--{name}={value}"));
            let arguments = [&id, "--ses=1", "--force", FORMAT_TIMEOUT_MS]
                .into_iter()
                .chain(kept.iter().map(String::as_str));
            self.nvme("format", &arguments.collect::<Vec<_>>(), UNSTOPPABLE).map(drop)
        })
    }

    /// Past the page cache, which would go on showing what the drive has lost.
    fn dd(&self, namespace: &Namespace, operands: &str, mark: &Path) -> Result<Vec<u8>, Setback> {
        let script = format!(
            "disk=$1 mark=$2; shift 2; for at; do dd bs={MARK_BYTES} count=1 status=none {operands} || exit; done"
        );
        let mut command = self.runner.shell(&script, [&namespace.node, mark]);
        self.runner.run(command.args(namespace.places.iter().map(u64::to_string)), DEADLINE)
    }

    fn write_marks(&self, namespace: &Namespace, mark: &Path) -> Result<(), Setback> {
        let written = self.dd(
            namespace,
            r#"if="$mark" of="$disk" seek="$at" oflag=direct conv=notrunc"#,
            mark,
        );
        written.map(drop).or_else(|why| failed(format!("it cannot be written to: {why}")))
    }

    fn marks_left(&self, namespace: &Namespace, mark: &[u8]) -> Result<usize, Setback> {
        match self.dd(namespace, r#"if="$disk" skip="$at" iflag=direct"#, Path::new("")) {
            Ok(read) if read.len() == namespace.places.len() * MARK_BYTES => {
                Ok(read.chunks(MARK_BYTES).filter(|block| *block == mark).count())
            }
            Ok(_) => failed("it cannot be read back in full"),
            Err(why) => failed(format!("it cannot be read back: {why}")),
        }
    }
}
