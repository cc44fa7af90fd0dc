//! Stage-in and checkpoints against SeaweedFS, with rclone to fill it and to read it back.

mod agent;
mod checkpoints;
mod staging;
mod wire;

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use laneyard_lab::{Process, Seaweed, Site, eventually};
use serde_json::{Value, json};

use self::wire::Wire;

struct Lab {
    wire: Wire,
    store: Seaweed,
    site: Site,
}

/// One `laneyard transfer`, as an agent would start it.
struct Errand {
    process: Process,
    output: std::path::PathBuf,
}

/// The same bytes for the same name, with no run of them twice.
fn write_noise(site: &Site, path: &str, size: usize) {
    let (mut bytes, path) = (vec![0; size], site.path(path));
    fastrand::Rng::with_seed(path.as_os_str().len() as u64 + size as u64).fill(&mut bytes);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_same(site: &Site, one: &str, other: &str) {
    site.sh(&format!("diff -r --no-dereference -x .laneyard {one} {other}"));
}

impl Lab {
    fn start() -> Self {
        let mut site = crate::site();
        let store = Seaweed::start(&mut site);
        Self { wire: Wire::to(store.endpoint()), store, site }
    }

    /// `rank` is the host's place, and how many there are.
    fn job(&self, kind: &str, request: Value, mount: &str, rank: (u32, u32)) -> Value {
        fs::create_dir_all(self.site.path(mount)).unwrap();
        let spec = json!({
            "kind": "s3", "address": self.wire.bucket(), "transport": "tcp",
            "options": {"access_key": Seaweed::ACCESS_KEY}, "read_only": false,
        });
        let source =
            json!({"id": "00000000-0000-0000-0000-000000000001", "name": "lake", "spec": spec});
        let run = mount.trim_end_matches(char::is_numeric);
        let rank = json!({"index": rank.0, "of": rank.1, "run": run});
        json!({
            "errand": {kind: {"source": source, "request": request, "rank": rank}},
            "secret": Seaweed::SECRET, "mount": self.site.path(mount), "owner": null, "instance": 1,
        })
    }

    fn begin(&self, job: &Value) -> Errand {
        self.begin_with(self.site.command("transfer"), job)
    }

    fn begin_with(&self, mut command: std::process::Command, job: &Value) -> Errand {
        let output = self.site.path(format!("errand-{}.log", fastrand::u32(..)));
        let mut child =
            command.stdin(Stdio::piped()).stdout(File::create(&output).unwrap()).spawn().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{job}").unwrap();
        Errand { process: Process(child), output }
    }

    #[track_caller]
    fn succeed(&self, job: &Value) -> Value {
        let progress = self.begin(job).end();
        assert_eq!(progress["is_done"], true, "{progress}");
        progress
    }

    #[track_caller]
    fn fail(&self, job: &Value, complaint: &str) {
        let progress = self.begin(job).end();
        assert!(
            progress["trouble"].as_str().is_some_and(|it| it.contains(complaint)),
            "{progress}"
        );
        assert!(
            progress["is_done"] == false && !progress.to_string().contains("X-Amz"),
            "{progress}"
        );
    }
}

impl Errand {
    fn progress(&self) -> Value {
        let text = fs::read_to_string(&self.output).unwrap();
        let last = text.lines().rev().find_map(|line| serde_json::from_str::<Value>(line).ok());
        let ours =
            last.iter().flat_map(|it| it.as_object().unwrap().values()).find(|it| !it.is_null());
        ours.cloned().unwrap_or_default()
    }

    #[track_caller]
    fn until(&self, key: &str, is_it: impl Fn(&str) -> bool) {
        eventually(key, || is_it(&self.progress()[key].to_string()).then_some(()));
    }

    fn end(mut self) -> Value {
        let status = eventually("the errand to end", || self.process.0.try_wait().unwrap());
        let progress = self.progress();
        assert_eq!(status.success(), progress["is_done"] == true, "{progress}");
        progress
    }
}
