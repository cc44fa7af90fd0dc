//! Two real kernels as hosts, QEMU as the fabric, and only the CLI to drive them.

use std::fs::File;
use std::time::Instant;

use laneyard_lab::{Site, column, eventually};
use serde_json::Value;

use crate::guest::{DRIVE, Guest, HotPlug, STAND_IN, build_initramfs};

fn drive_path(composition: &Value) -> String {
    let mut claims = composition["claims"].as_array().unwrap().iter();
    claims.find(|claim| claim["kind"] == "nvme").unwrap()["device_path"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), work());
    println!("{what}: {:.1} s", start.elapsed().as_secs_f64());
    result
}

#[track_caller]
fn await_obstacle(site: &Site, composition: &str, expected: &str) {
    eventually(expected, || {
        let claims = site.json(&format!("compositions show {composition}"))["claims"].take();
        let mut claims = claims.as_array().unwrap().iter();
        claims
            .any(|it| {
                it["code"] == "device_busy"
                    && it["waiting_for"].as_str().unwrap().contains(expected)
            })
            .then_some(())
    });
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn a_drive_moves_between_two_kernels_with_its_data() {
    let site = Site::new(crate::binary());
    let mut director = site.start_director();
    build_initramfs(&site);
    let (mut first, mut second) =
        (Guest::boot(&site, "h1", HotPlug::Acpi), Guest::boot(&site, "h2", HotPlug::Native));
    File::create(site.path("drive.img")).unwrap().set_len(64 << 20).unwrap();
    let qemu = format!(
        "qemu:
          guests:
            - {{host: h1, qmp: h1.qmp, ports: [dp0, dp1, rp1]}}
            - {{host: h2, qmp: h2.qmp, ports: [dp0, rp1]}}
          devices:
            - {{slot: 1, kind: nvme, serial: LABNVME0001, image: {:?}}}
            - {{slot: 2, kind: gpu, model: Small stand-in, bar: 16GiB}}
            - {{slot: 3, kind: gpu, model: Huge stand-in, bar: 128GiB}}",
        site.path("drive.img")
    );
    site.configure("fabric", "lab", &qemu);
    let mut fabric_agent = site.start_agent("fabric", "lab");
    timed("boot and enrol two guests", || {
        first.join(&site);
        second.join(&site);
        for (kind, name) in [("fabric", "lab"), ("host", "h1"), ("host", "h2")] {
            site.await_agent(kind, name);
        }
    });
    assert!(site.refused("compose a --host h1 --nvme 1").contains("fabrics adopt lab"));
    site.ok("fabrics adopt lab");

    let a = timed("compose a drive and a stand-in", || {
        site.json("compose a --host h1 --nvme 1 --gpu 1:small --timeout 2m")
    });
    assert_eq!(first.pooled_devices(), [STAND_IN, DRIVE]);
    assert_eq!(second.pooled_devices(), [""; 0]);
    let disk = drive_path(&a);
    first.sh(&format!("head -c 4194304 /dev/urandom >/tmp/data && dd if=/tmp/data of={disk} bs=1M seek=1 conv=fsync"));
    let written = first.sh("sha256sum </tmp/data");

    // Restarting everything that is ours leaves the kernel's device as it was.
    let identity =
        format!("stat -c %i /sys/bus/pci/devices/{}/", a["claims"][1]["address"].as_str().unwrap());
    let before = first.sh(&identity);
    first.sh("killall -9 laneyard; while pidof laneyard; do :; done >/dev/null");
    drop((director, fabric_agent));
    (director, fabric_agent) = (site.start_director(), site.start_agent("fabric", "lab"));
    first.start_agent();
    for (kind, name) in [("fabric", "lab"), ("host", "h1"), ("host", "h2")] {
        site.await_agent(kind, name);
    }
    assert_eq!(first.sh(&identity), before);

    // The drive stays while a process has it open, and then while it is swap.
    site.ok("compose b --host h2");
    first.sh(&format!("mkswap {disk} 512 && swapon {disk}; sleep 600 <{disk} >/dev/null 2>&1 &"));
    eventually("the reader to start", || {
        (!first.sh("pidof sleep || true").is_empty()).then_some(())
    });
    site.ok("move LABNVME0001 --to b --no-wait");
    await_obstacle(&site, "b", &format!("(sleep) has {disk} open"));
    first.sh("killall sleep");
    await_obstacle(&site, "b", "is held, as by swap");
    assert_eq!(first.pooled_devices(), [STAND_IN, DRIVE]);
    first.sh(&format!("swapoff {disk}"));

    let b = timed("move the drive", || site.json("wait b --timeout 2m"));
    let read = second
        .sh(&format!("dd if={} bs=1M skip=1 count=4 2>/dev/null | sha256sum", drive_path(&b)));
    assert_eq!(read, written);
    assert_eq!(
        (first.pooled_devices(), second.pooled_devices()),
        (vec![STAND_IN.into()], vec![DRIVE.into()])
    );
    assert_eq!(first.sh("ls /sys/block /sys/class/nvme | grep -c '^nvme' || true"), "0");

    // QEMU adds a device whose BAR does not fit, and the kernel lists it. That is not ready.
    let refusal = site.refused("resize a --gpu 1:small --gpu 1:huge --timeout 2m");
    assert!(refusal.contains("no room") && refusal.contains("128 GiB BAR"), "{refusal}");
    let a = site.json("compositions show a");
    assert_eq!(
        (&a["state"], column(&a["claims"], "device")),
        (&"ready".into(), vec!["gpu-1".into()])
    );
    assert_eq!(first.pooled_devices(), [STAND_IN]);

    timed("decompose under ACPI hot-plug", || site.ok("decompose a --timeout 2m"));
    timed("decompose under native hot-plug", || site.ok("decompose b --timeout 2m"));
    assert_eq!([first.pooled_devices(), second.pooled_devices()].concat(), [""; 0]);
    assert_eq!(site.listed("devices", "state"), ["free"; 3]);

    // Both guests' ports and the image can be used again.
    site.ok("compose c --host h2 --nvme 1 --gpu 1:small --timeout 2m");
    assert_eq!(second.pooled_devices(), [STAND_IN, DRIVE]);
    site.ok("check");
    drop((director, fabric_agent));
}
