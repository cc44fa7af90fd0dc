//! A PostgreSQL server of a test's own, on loopback.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{Ran, own_address};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const PORT: u16 = 15432;

pub struct Postgres {
    folder: TempDir,
    address: String,
    is_root: bool,
}

impl Postgres {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let server = Self { folder, address: own_address().to_string(), is_root };
        server.run("initdb", "--no-sync --auth trust --username lab --encoding UTF8 --no-locale");
        let settings = format!(
            "listen_addresses = '{}'\nport = {PORT}\nunix_socket_directories = ''\n",
            server.address
        );
        let data = server.folder.path().join("data");
        std::fs::write(data.join("postgresql.auto.conf"), settings).unwrap();
        std::fs::write(data.join("pg_hba.conf"), "host all all 127.0.0.0/8 trust\n").unwrap();
        server.resume();
        server
    }

    /// Returns the URL of a new, empty one.
    pub fn create_database(&self) -> String {
        let (address, name) = (&self.address, format!("test_{}", fastrand::u64(..)));
        self.run("createdb", &format!("--host {address} --port {PORT} --username lab {name}"));
        format!("postgres://lab@{address}:{PORT}/{name}")
    }

    /// With no checkpoint, so that it must recover from its log.
    pub fn crash(&self) {
        self.run("pg_ctl", "stop --mode immediate");
    }

    pub fn resume(&self) {
        self.run("pg_ctl", "start --wait --log server.log");
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let programs = std::env::var("LANEYARD_POSTGRES_BIN").expect("scripts/lab sets it");
        let mut command = Command::new(Path::new(&programs).join(program));
        command.args(arguments.split(' ')).current_dir(self.folder.path());
        command.env_clear().env("PGDATA", self.folder.path().join("data"));
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, program: &str, arguments: &str) {
        let ran = Ran::of(&mut self.command(program, arguments));
        assert_eq!(ran.code, Some(0), "{program} {arguments}: {}", ran.stderr);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl", "stop --mode immediate").output();
    }
}
