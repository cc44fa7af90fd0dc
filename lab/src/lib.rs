//! Runs the real `laneyard` binary in a scratch folder, for tests and benchmarks. Not shipped.
//!
//! Anything that goes wrong panics, and a site that is dropped in a panic prints its logs.

pub mod guest;
mod postgres;
mod seaweed;
mod shell;

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use self::postgres::Postgres;
pub use self::seaweed::Seaweed;

const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for `probe` to give something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// On a loopback address of its own, no other test can take a service's port while it is down.
pub fn own_address() -> Ipv4Addr {
    Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

/// Dropping it is `kill -9`.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, name: &str) {
        let kill =
            Command::new("/bin/sh").args(["-c", &format!("kill -{name} {}", self.0.id())]).status();
        assert!(kill.unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

pub struct Site {
    binary: PathBuf,
    folder: TempDir,
    /// What the director printed on its first start: `url`, `ca` and `token`.
    login: OnceLock<Value>,
    exports: Vec<(&'static str, OsString)>,
}

impl Site {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let (binary, folder) = (binary.into(), tempfile::tempdir().unwrap());
        Self { binary, folder, login: OnceLock::new(), exports: Vec::new() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Nothing, if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// `line` is the arguments, split at spaces. The site is the command's home and working folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(line.split_whitespace()).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_clear().env("HOME", self.folder.path()).env("TMPDIR", self.folder.path());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(0), "`{line}`: {}", ran.stderr);
        ran.stdout
    }

    /// Returns the complaint.
    #[track_caller]
    pub fn refused(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.code, Some(1), "`{line}`: {ran:?}");
        ran.stderr
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --output json"))).unwrap()
    }

    /// One field of each item that a command lists.
    #[track_caller]
    pub fn listed(&self, line: &str, field: &str) -> Vec<String> {
        column(&self.json(line)["items"], field)
    }

    /// Its output goes to `NAME.out`, and its log is added to `NAME.log`.
    pub fn start(&self, name: &str, line: &str) -> Process {
        let out = File::create(self.path(format!("{name}.out")));
        Process(self.command(line).stdout(out.unwrap()).stderr(self.log(name)).spawn().unwrap())
    }

    fn log(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(format!("{name}.log"))).unwrap()
    }

    /// Starts a service, and returns it with the line of JSON that says it is ready.
    pub fn serve(&self, name: &str, line: &str) -> (Process, Value) {
        let mut process = self.start(name, &format!("{line} --output json"));
        let greeting = eventually(&format!("{name} to start"), || {
            assert_eq!(process.0.try_wait().unwrap(), None, "{name} has stopped");
            serde_json::from_str(&self.read(&format!("{name}.out"))).ok()
        });
        (process, greeting)
    }

    /// The first call signs in. Later ones start the same director again, at the same address.
    pub fn start_director(&self) -> Process {
        let address = match self.login.get() {
            Some(_) => self.login("url").replace("https://", ""),
            None => format!("{}:0", own_address()),
        };
        let (director, greeting) =
            self.serve("director", &self.director_line("director", &address));
        if self.login.set(greeting).is_ok() {
            let [url, ca, token] = ["url", "ca", "token"].map(|key| self.login(key));
            self.ok(&format!("login {url} --ca {ca} --token {token}"));
        }
        director
    }

    /// With `director.yaml`, if there is one.
    pub fn director_line(&self, folder: &str, address: &str) -> String {
        let config =
            if self.path("director.yaml").exists() { "--config director.yaml" } else { "" };
        format!("director --data-dir {folder} --listen {address} {config}")
    }

    pub fn login(&self, key: &str) -> &str {
        self.login.get().unwrap()[key].as_str().unwrap()
    }

    /// Writes `NAME.yaml`: what `enrol` prints for a host or fabric, and `more`.
    pub fn configure(&self, kind: &str, name: &str, more: &str) {
        let printed = self.ok(&format!("{kind}s enrol {name}"));
        self.write(&format!("{name}.yaml"), format!("{printed}state_dir: {name}-state\n{more}\n"));
    }

    pub fn start_agent(&self, kind: &str, name: &str) -> Process {
        self.start(name, &format!("{kind}-agent --config {name}.yaml"))
    }

    #[track_caller]
    pub fn await_agent(&self, kind: &str, name: &str) {
        eventually(&format!("{kind} {name} to be online"), || {
            let shown = self.run(&format!("{kind}s show {name} --output json")).stdout;
            (serde_json::from_str::<Value>(&shown).ok()?["agent"]["state"] == "online")
                .then_some(())
        });
    }
}

/// One text field of each object in a list.
pub fn column(items: &Value, field: &str) -> Vec<String> {
    items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

impl Drop for Site {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let files = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        for name in files.filter_map(|file| file.file_name().into_string().ok()) {
            if name.ends_with(".log") {
                let log = self.read(&name);
                let lines: Vec<_> = log.lines().collect();
                eprintln!("---- {name}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            }
        }
    }
}
