//! The real host agent on a real kernel: what it adds to a hot-plug, and what it costs at rest.

use std::os::unix::fs::symlink;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use laneyard_lab::Site;
use laneyard_lab::guest::{Guest, HotPlug, Iommu, build_initramfs, qmp};
use serde_json::json;

use crate::bed::spec;
use crate::figure::{Figure, Target};
use crate::line::Server;
use crate::process::{cpu, own_megabytes, peak_megabytes};

const DISK: &str = "/dev/nvme1n1";
/// For a guest to finish with the last change.
const REST: Duration = Duration::from_secs(2);

/// It waits in a built-in `read`, since starting a program would slow the guest's one processor.
fn until(test: &str) -> String {
    format!("exec 3<>/tmp/never; until [ {test} ]; do read -t 0.005 <&3; done; true")
}

fn bare_hot_add(site: &Site, guest: &mut Guest) -> f64 {
    let seconds = thread::scope(|scope| {
        let watcher = scope.spawn(|| guest.sh(&until(&format!("-e {DISK}"))));
        thread::sleep(REST);
        let start = Instant::now();
        qmp(
            site,
            "h1",
            "device_add",
            r#"{"driver":"nvme","id":"bare","bus":"dp1","drive":"spare","serial":"BARE"}"#,
        );
        watcher.join().map(|_| start.elapsed().as_secs_f64()).expect("the guest gets its disk")
    });
    thread::sleep(REST);
    qmp(site, "h1", "device_del", r#"{"id":"bare"}"#);
    guest.sh(&until("! -e /sys/class/nvme/nvme1"));
    seconds
}

pub(crate) async fn hot_plug() -> Result<Vec<Figure>> {
    let site = crate::site()?;
    let _director = site.start_director();
    build_initramfs(&site);
    let mut guest = Guest::boot(&site, "h1", HotPlug::Acpi, Iommu::Absent);
    site.write("drive.img", vec![0; 16 << 20]);
    let drive =
        json!({"slot": 1, "kind": "nvme", "serial": "POOLED", "image": site.path("drive.img")});
    let qemu =
        json!({"guests": [{"host": "h1", "qmp": "h1.qmp", "ports": ["dp0"]}], "devices": [drive]});
    site.configure("fabric", "lab", &format!("qemu: {qemu}"));
    let _fabric_agent = site.start_agent("fabric", "lab");
    guest.enrol(&site);
    guest.start_agent();
    guest.sh("mkfifo /tmp/never");
    site.await_agent("fabric", "lab");
    site.await_agent("host", "h1");
    site.ok("fabrics adopt lab");
    site.ok("devices erase nvme-1 --yes --timeout 2m");

    let (server, mut ours, mut theirs) = (Server::director_of(&site)?, Vec::new(), Vec::new());
    for _ in 0..9 {
        let mut line = server.dial().await?;
        thread::sleep(REST);
        let start = Instant::now();
        line.compose("job", spec(json!(["h1"]), &[("nvme", 1)])).await?;
        ours.push(start.elapsed().as_secs_f64());
        guest.sh(&format!("test -e {DISK}"));
        line.decompose("job").await?;
        theirs.push(bare_hot_add(&site, &mut guest));
    }
    let figure =
        Figure::new("Composing a drive into a guest", "s", ours).beside("A bare hot-add", theirs);
    Ok(vec![figure.aiming(Target::AtMost(2.0))])
}

pub(crate) fn idle() -> Result<Vec<Figure>> {
    const ROUND: Duration = Duration::from_secs(20);
    let site = crate::site()?;
    let _director = site.start_director();
    // It reads this machine, and with nothing composed writes only under its own root.
    site.sh("mkdir -p root/run root/etc");
    for folder in ["sys", "proc", "dev", "boot"] {
        symlink(format!("/{folder}"), site.path(format!("root/{folder}")))?;
    }
    site.configure("host", "h1", "root: root");
    let agent = site.start_agent("host", "h1");
    site.await_agent("host", "h1");
    let mut shares = Vec::new();
    for _ in 0..3 {
        let before = cpu(&agent)?;
        thread::sleep(ROUND);
        shares.push(100.0 * (cpu(&agent)? - before).div_duration_f64(ROUND));
    }
    Ok(vec![
        Figure::new("An idle host agent's peak memory", "MB", [peak_megabytes(&agent)?])
            .aiming(Target::Under(25.0)),
        Figure::new("Of that, not mapped from files", "MB", [own_megabytes(&agent)?]),
        Figure::new("Its CPU", "% of a core", shares).aiming(Target::Under(0.5)),
    ])
}
