//! Two real kernels as hosts, QEMU as the fabric, and only the CLI to drive them.

mod memory;
mod sources;
mod storage;

use std::time::Instant;

use laneyard_lab::{Process, Site, column, eventually};
use serde_json::Value;

use laneyard_lab::guest::{DRIVE, Guest, HotPlug, Iommu, STAND_IN, build_initramfs};

const DRIVE_BYTES: usize = 64 << 20;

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

/// A 128 GiB BAR is aligned to its size, so what it needs depends on where firmware began the window.
#[track_caller]
fn assert_too_large(refusal: &str) {
    let needs = |gibibytes| refusal.contains(&format!("window of {gibibytes} GiB"));
    assert!([128, 160, 192, 224].into_iter().any(needs), "{refusal}");
    assert!(refusal.contains("has 32 GiB"), "{refusal}");
}

fn await_free(site: &Site) {
    eventually("every device to be free", || {
        site.listed("devices", "state").iter().all(|it| it == "free").then_some(())
    });
}

fn await_agents(site: &Site) {
    for (kind, name) in [("fabric", "lab"), ("host", "h1"), ("host", "h2")] {
        site.await_agent(kind, name);
    }
}

/// Two guests, and the fabric agent. The drive comes with someone's data on it.
fn start_lab(site: &Site) -> (Guest, Guest, Process) {
    build_initramfs(site);
    let (mut first, mut second) = (
        Guest::boot(site, "h1", HotPlug::Acpi, Iommu::Absent),
        Guest::boot(site, "h2", HotPlug::Native, Iommu::Absent),
    );
    site.write("drive.img", vec![b'x'; DRIVE_BYTES]);
    let qemu = format!(
        "qemu:
          guests:
            - {{host: h1, qmp: h1.qmp, ports: [dp0, dp1, rp1]}}
            - {{host: h2, qmp: h2.qmp, ports: [dp0, rp1]}}
          devices:
            - {{slot: 1, kind: nvme, serial: LABNVME0001, image: {:?}}}
            - {{slot: 2, kind: gpu, model: Small stand-in, bar: 16GiB}}
            - {{slot: 3, kind: gpu, model: Huge stand-in, bar: 128GiB}}
            - {{slot: 4, kind: gpu, model: Unknown stand-in, bar: 128GiB, hide_bar: true}}",
        site.path("drive.img")
    );
    site.configure("fabric", "lab", &qemu);
    let fabric_agent = site.start_agent("fabric", "lab");
    timed("boot and enrol two guests", || {
        for guest in [&mut first, &mut second] {
            guest.enrol(site);
            guest.start_agent();
        }
        await_agents(site);
    });
    (first, second, fabric_agent)
}

fn image_is_blank(site: &Site) -> bool {
    std::fs::read(site.path("drive.img")).unwrap() == vec![0; DRIVE_BYTES]
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn a_drive_moves_between_two_kernels_without_gates_with_its_data() {
    let site = Site::new(crate::binary());
    let mut director = site.start_director();
    let (mut first, mut second, mut fabric_agent) = start_lab(&site);
    assert!(site.refused("compose a --host h1 --gpu 1:small").contains("fabrics adopt lab"));
    site.ok("fabrics adopt lab");
    assert!(site.refused("compose a --host h1 --nvme 1").contains("may hold someone's data"));
    assert!(!image_is_blank(&site));
    timed("erase a new drive", || site.ok("devices erase nvme-1 --yes --timeout 2m"));
    assert!(image_is_blank(&site));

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
    await_agents(&site);
    assert_eq!(first.sh(&identity), before);

    // The drive stays while it is swap, and then while a process has it open.
    site.ok("compose b --host h2");
    first.sh(&format!("mkswap {disk} 512 && swapon {disk}; sleep 600 <{disk} >/dev/null 2>&1 &"));
    eventually("the reader to start", || {
        (!first.sh("pidof sleep || true").is_empty()).then_some(())
    });
    site.ok("move LABNVME0001 --to b --no-wait");
    await_obstacle(&site, "b", &format!("{disk} is swap"));
    first.sh(&format!("swapoff {disk}"));
    await_obstacle(&site, "b", &format!("(sleep) has {disk} open"));
    assert_eq!(first.pooled_devices(), [STAND_IN, DRIVE]);
    first.sh("killall sleep");

    let b = timed("move the drive", || site.json("wait b --timeout 2m"));
    let read = second
        .sh(&format!("dd if={} bs=1M skip=1 count=4 2>/dev/null | sha256sum", drive_path(&b)));
    assert_eq!(read, written);
    assert_eq!(
        (first.pooled_devices(), second.pooled_devices()),
        (vec![STAND_IN.into()], vec![DRIVE.into()])
    );
    assert_eq!(first.drives(), "OWN1");

    // A BAR that is known to be too large is refused before anything is bound.
    assert_too_large(&site.refused("resize a --gpu 1:small --gpu 1:huge"));
    assert!(!site.ok("history --device gpu-2").contains("binding"));

    // QEMU adds one whose size is unknown, and the kernel lists it. That is not ready.
    let resize = "resize a --gpu 1:small --gpu 1:unknown --timeout 2m";
    let failure = site.refused(resize);
    assert!(
        failure.contains("rolled back") && failure.contains("128 GiB BAR. The host is at fault"),
        "{failure}"
    );
    // Its size has been learnt.
    assert_too_large(&site.refused(resize));
    let a = site.json("compositions show a");
    assert_eq!(
        (&a["state"], column(&a["claims"], "device")),
        (&"ready".into(), vec!["gpu-1".into()])
    );
    assert_eq!(first.pooled_devices(), [STAND_IN]);

    timed("decompose under ACPI hot-plug", || site.ok("decompose a --timeout 2m"));
    timed("decompose under native hot-plug", || site.ok("decompose b --timeout 2m"));
    assert_eq!([first.pooled_devices(), second.pooled_devices()].concat(), [""; 0]);
    assert_eq!(site.listed("devices", "state"), ["free"; 4]);
    assert!(image_is_blank(&site));

    // Both guests' ports and the image can be used again.
    site.ok("compose c --host h2 --nvme 1 --gpu 1:small --timeout 2m");
    assert_eq!(second.pooled_devices(), [STAND_IN, DRIVE]);
    site.ok("check");
    drop((director, fabric_agent));
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn gated_kernels_keep_pooled_devices_driverless_and_give_back_erased_drives() {
    let site = Site::new(crate::binary());
    let _director = site.start_director();
    let (mut first, mut second, _fabric_agent) = start_lab(&site);
    let findings = |host| column(&site.json(&format!("hosts check {host}"))["findings"], "code");
    for (guest, host) in [(&mut first, "h1"), (&mut second, "h2")] {
        assert_eq!(findings(host), ["no_gate", "no_room"], "the huge stand-in fits neither");
        guest.sh("laneyard gate install --slot 1,2");
        guest.sh("cp -a --parents /usr/lib/laneyard /etc/laneyard /etc/udev /state/root");
        guest.reboot();
    }
    for (guest, host) in [(&mut first, "h1"), (&mut second, "h2")] {
        // With no agent running, the host's own drives get their driver at boot and on hot-plug.
        guest.await_boot();
        eventually("its own drive", || (guest.drives() == "OWN1").then_some(()));
        guest.fill_own_bay(&site);
        eventually("the drive in its own bay", || (guest.drives() == "OWN1 OWN2").then_some(()));
        guest.start_agent();
        eventually("its gate to show", || {
            (site.json(&format!("hosts show {host}"))["gated"] == true).then_some(())
        });
    }
    await_agents(&site);
    assert_eq!(findings("h1"), ["no_room"]);
    site.ok("fabrics adopt lab --erase-drives --yes");
    await_free(&site);

    // What is hot-plugged while the agent cannot open the gate gets no driver, in either mode.
    let held = format!("{STAND_IN} pci-stub\n{DRIVE} pci-stub");
    let compose = |host| format!("compose a --host {host} --nvme 1 --gpu 1:small");
    for (guest, host) in [(&mut second, "h2"), (&mut first, "h1")] {
        site.ok("decompose a --timeout 2m");
        guest.sh("killall -STOP laneyard");
        site.ok(&format!("{} --no-wait", compose(host)));
        eventually("both to be held", || (guest.drivers() == held).then_some(()));
        guest.sh("killall -CONT laneyard");
        site.ok("wait a --timeout 2m");
        assert_eq!(guest.drivers(), format!("{STAND_IN}\n{DRIVE} nvme"));
    }
    let disk = drive_path(&site.json("compositions show a"));
    first.sh(&format!(
        "mke2fs {disk} && mount -t ext4 {disk} /mnt && echo secret >/mnt/file && umount /mnt"
    ));

    // After a reboot they stay driverless until the director has confirmed them.
    first.reboot();
    first.await_boot();
    eventually("its own drives", || (first.drives() == "OWN1 OWN2").then_some(()));
    assert_eq!(first.drivers(), held);
    first.start_agent();
    eventually("the drive to be opened", || {
        first.drives().starts_with("LABNVME0001").then_some(())
    });
    let node =
        "ls /sys/class/block/*/device/serial | xargs grep -l LABNVME | cut -d/ -f5 | grep -v c";
    let disk = eventually("its disk", || {
        Some(first.sh(&format!("{node} || true"))).filter(|it| !it.is_empty())
    });
    eventually("it to be ready", || {
        (site.json("compositions show a")["state"] == "ready").then_some(())
    });
    assert_eq!(first.sh(&format!("mount -t ext4 /dev/{disk} /mnt && cat /mnt/file")), "secret");

    // Its user's mount holds up the release, which finishes once it is unmounted.
    site.ok("decompose a --no-wait");
    await_obstacle(&site, "a", &format!("/dev/{disk} is mounted at /mnt"));
    assert_eq!(first.sh("echo more >>/mnt/file && sync && cat /mnt/file"), "secret\nmore");
    first.sh("umount /mnt");
    timed("erase and release", || {
        eventually("a to go", || site.listed("compositions", "name").is_empty().then_some(()))
    });
    assert!(
        site.ok("history --device nvme-1 --limit 6")
            .contains("format with user data erase, checked by reading back")
    );
    assert!(site.ok("history --device gpu-1 --limit 6").contains("reset by the kernel"));

    let disk = drive_path(&site.json("compose b --host h2 --nvme 1 --timeout 2m"));
    second.sh(&format!("cmp -n {DRIVE_BYTES} {disk} /dev/zero && ! mount -t ext4 {disk} /mnt"));
    site.ok("check");
}
