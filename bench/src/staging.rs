//! Stage-in beside rclone, from the same SeaweedFS to the same disk.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use laneyard_lab::{Process, Seaweed, Site};
use serde_json::json;

use crate::figure::{Figure, Target, median};
use crate::process::peak_megabytes;

/// A name, how many objects, and the size of each.
const SETS: [(&str, usize, usize); 2] = [("large", 4, 512 << 20), ("small", 10_000, 16 << 10)];
const ROUNDS: usize = 7;
/// rclone is judged by the better of these.
const RCLONE_FLAGS: [&str; 2] = ["", "--transfers 32 --checkers 32"];

/// Runs what a host agent would. Returns its peak memory.
fn stage(site: &Site, store: &Seaweed, set: &str) -> Result<f64> {
    let spec = json!({
        "kind": "s3", "address": format!("http://{}/lake", store.endpoint()), "transport": "tcp",
        "options": {"access_key": Seaweed::ACCESS_KEY}, "read_only": true,
    });
    let source =
        json!({"id": "00000000-0000-0000-0000-000000000001", "name": "lake", "spec": spec});
    let rank = json!({"index": 0, "of": 1, "run": "bench"});
    let job = json!({
        "errand": {"stage": {"source": source, "request": format!("lake/{set}"), "rank": rank}},
        "secret": Seaweed::SECRET, "mount": site.path("copy"), "owner": null, "instance": 1,
    });
    let log = File::create(site.path("transfer.log"))?;
    let mut process = Process(site.command("transfer").stdin(Stdio::piped()).stdout(log).spawn()?);
    writeln!(process.0.stdin.as_mut().context("it has no input")?, "{job}")?;
    let mut peak = 0.0;
    while let Ok(so_far) = peak_megabytes(&process) {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(10));
    }
    ensure!(process.0.wait()?.success(), "stage-in has failed: {}", site.read("transfer.log"));
    Ok(peak)
}

/// Until the copy is on the disk. Then it is compared with the original.
fn seconds<T>(site: &Site, set: &str, copy: impl FnOnce() -> T) -> (f64, T) {
    site.sh("rm -rf copy; mkdir copy; sync -f copy");
    let (start, result) = (Instant::now(), copy());
    site.sh("sync -f copy");
    let seconds = start.elapsed().as_secs_f64();
    site.sh(&format!("diff -r -x .laneyard {set} copy"));
    (seconds, result)
}

pub(crate) fn stage_in() -> Result<Vec<Figure>> {
    let mut site = crate::site()?;
    let (store, mut figures) = (Seaweed::start(&mut site), Vec::new());
    for (set, count, size) in SETS {
        let mut bytes = vec![0; size];
        for number in 0..count {
            let folder = site.path(format!("{set}/{}", number / 1000));
            fastrand::fill(&mut bytes);
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(number.to_string()), &bytes))?;
        }
        site.sh(&format!("rclone copy --transfers 16 {set} s3:lake/{set}"));
        let (mut ours, mut peak, mut theirs) =
            (Vec::new(), 0.0_f64, RCLONE_FLAGS.map(|_| Vec::new()));
        // Whoever is first to use a virtual machine's memory and disk pays for them.
        seconds(&site, set, || site.sh(&format!("cp -r {set}/. copy")));
        for _ in 0..ROUNDS {
            let (took, memory) = seconds(&site, set, || stage(&site, &store, set));
            peak = peak.max(memory?);
            ours.push(took);
            for (flags, times) in RCLONE_FLAGS.iter().zip(&mut theirs) {
                times.push(
                    seconds(&site, set, || {
                        site.sh(&format!("rclone copy {flags} s3:lake/{set} copy"))
                    })
                    .0,
                );
            }
        }
        let best =
            theirs.into_iter().min_by(|a, b| median(a).total_cmp(&median(b))).unwrap_or_default();
        let what = format!("Staging {count} objects of {}", laneyard_api::ByteSize(size as u64));
        figures
            .push(Figure::new(what, "s", ours).beside("rclone", best).aiming(Target::AtMost(1.0)));
        figures.push(Figure::new("Its peak memory", "MB", [peak]).aiming(Target::Under(256.0)));
    }
    Ok(figures)
}
