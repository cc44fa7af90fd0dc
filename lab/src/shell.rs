//! Lines of shell in a site's folder, for driving the programs that others wrote.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::{Process, Ran, Site, eventually};

/// A question to a scheduler costs it far more than a look at a file does.
const POLL_PAUSE: Duration = Duration::from_millis(50);

impl Site {
    /// Sets a variable for all later lines of shell.
    pub fn export(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.exports.push((name, value.into()));
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", line]).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("HOME", self.folder.path()).envs(self.exports.iter().cloned());
        command
    }

    /// All that it prints is added to `NAME.log`.
    pub fn spawn(&self, name: &str, line: &str) -> Process {
        let mut command = self.shell(&format!("exec {line}"));
        Process(command.stdout(self.log(name)).stderr(self.log(name)).spawn().unwrap())
    }

    pub fn try_sh(&self, line: &str) -> Ran {
        Ran::of(&mut self.shell(line))
    }

    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        let ran = self.try_sh(line);
        assert_eq!(ran.code, Some(0), "`{line}`: {}{}", ran.stdout, ran.stderr);
        ran.stdout.trim().to_owned()
    }

    /// Runs a line again and again, until it prints this.
    #[track_caller]
    pub fn until(&self, line: &str, wanted: &str) {
        eventually(&format!("`{line}` to print {wanted:?}"), || {
            std::thread::sleep(POLL_PAUSE);
            (self.try_sh(line).stdout.trim() == wanted).then_some(())
        });
    }
}
