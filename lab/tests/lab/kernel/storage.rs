//! Arrays, file systems and paths on real kernels, with the real mdadm, mkfs, blkid and udev.

use std::fs::File;
use std::process::Command;

use laneyard_lab::{Process, Site, column, eventually};
use serde_json::Value;

use super::{await_agents, await_obstacle, timed};
use laneyard_lab::guest::{Guest, HotPlug, Iommu, build_initramfs};

/// Two of these hold the smallest XFS that mkfs will make.
const DRIVE_BYTES: u64 = 256 << 20;

/// Stands before each of these tools. It logs the call, and kills the agent before or after it if
/// `/tmp/kill` says so. With `half`, it then leaves what a tool that was killed too would leave.
const WRAPPER: &str = r#"#!/bin/sh
tool=${0##*/}; step=$tool; [ $tool != mdadm ] || step=${1#--}; for last; do :; done
die() { rm /tmp/kill/$step-$1 2>/dev/null && killall -9 laneyard; }
die before && exit 1
echo $step >>/state/steps; sync
/bin/$tool "$@" || exit
die after || ! die half || case $step in
create) /bin/mdadm --stop $(grep -o "^md[0-9]*" /proc/mdstat | sed "s,^,/dev/,"); /bin/mdadm --zero-superblock $last ;;
mkfs.xfs) printf "\001" | dd of=$last bs=1 seek=126 conv=notrunc,fsync ;;
esac"#;

struct Lab {
    site: Site,
    /// Its IOMMU translates.
    first: Guest,
    /// Its IOMMU passes through, and its udev starts every array that it finds.
    second: Guest,
    _services: [Process; 2],
}

/// The third drive comes with a file system on it.
fn start() -> Lab {
    let site = Site::new(crate::binary());
    let director = site.start_director();
    build_initramfs(&site);
    let mut first = Guest::boot(&site, "h1", HotPlug::Acpi, Iommu::Translating);
    let mut second = Guest::boot(&site, "h2", HotPlug::Acpi, Iommu::Passthrough);
    let drive = |slot| {
        let image = site.path(format!("{slot}.img"));
        File::create(&image).unwrap().set_len(DRIVE_BYTES).unwrap();
        format!("{{slot: {slot}, kind: nvme, serial: LAB{slot}, image: {image:?}}}")
    };
    let qemu = format!(
        "qemu:
          guests:
            - {{host: h1, qmp: h1.qmp, ports: [dp0, dp1, dp2]}}
            - {{host: h2, qmp: h2.qmp, ports: [dp0, dp1, dp2]}}
          devices: [{}, {}, {}, {{slot: 4, kind: gpu, bar: 1GiB}}]",
        drive(1),
        drive(2),
        drive(3)
    );
    std::fs::create_dir(site.path("old")).unwrap();
    site.write("old/file", "from before");
    let mkfs = Command::new("/sbin/mkfs.ext4")
        .args(["-q", "-d", "old", "3.img"])
        .current_dir(site.path(""))
        .status();
    assert!(mkfs.expect("this suite needs mkfs.ext4").success());
    site.configure("fabric", "lab", &qemu);
    let fabric_agent = site.start_agent("fabric", "lab");
    for guest in [&mut first, &mut second] {
        guest.enrol(&site);
        guest.sh("echo 'tools: /state/tools' >>/state/agent.yaml; mkdir /state/tools");
        guest.write("/state/wrapper", WRAPPER);
        guest.sh("chmod +x /state/wrapper; for it in mdadm mkfs.xfs mkfs.ext4 mount umount; do ln -s ../wrapper /state/tools/$it; done");
        guest.keep_agent_running();
    }
    second.sh(
        "mkdir -p /etc/udev; cp -r /usr/share/md-rules /etc/udev/rules.d; udevadm control --reload",
    );
    await_agents(&site);
    site.ok("fabrics adopt lab");
    site.ok("devices erase nvme-1 nvme-2 --yes --timeout 2m");
    Lab { site, first, second, _services: [director, fabric_agent] }
}

/// The tools that have been run since this was last asked.
fn steps(guest: &mut Guest) -> String {
    guest.sh("echo $(cat /state/steps); : >/state/steps")
}

#[track_caller]
fn assert_tidy(guest: &mut Guest) {
    let left = "grep -e /data -e /ckpt /proc/mounts; grep ^md /proc/mdstat; ls -d /data /run/laneyard/cufile/* /dev/.laneyard/mounts/* 2>/dev/null; true";
    assert_eq!(guest.sh(left), "");
}

/// The codes of the findings about ACS and the IOMMU on some paths.
fn settings(paths: &Value) -> Vec<String> {
    let codes = paths.as_array().unwrap().iter().flat_map(|path| column(&path["findings"], "code"));
    let mut codes: Vec<_> =
        codes.filter(|code| code == "iommu" || code == "acs_redirect").collect();
    codes.sort();
    codes.dedup();
    codes
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn scratch_is_made_once_whatever_is_killed_and_its_paths_follow_the_guests_settings() {
    let Lab { site, first, second, .. } = &mut start();
    let compose = |host, gds| {
        format!(
            "compose a --host {host} --gpu 1 --storage /data,drives=2,owner=1000:100,gds={gds} --timeout 2m"
        )
    };
    assert!(site.refused(&compose("h1", "require")).contains("boot with iommu=pt"));

    let a = timed("compose a GPU stand-in and a two-drive array", || {
        site.json(&compose("h1", "prefer"))
    });
    assert_eq!(steps(first), "create mkfs.xfs mount");
    let device = a["mounts"][0]["device_path"].as_str().unwrap();
    assert!(
        first
            .sh("grep /data /proc/mounts")
            .starts_with(&format!("{device} /data xfs rw,nosuid,nodev"))
    );
    assert!(first.sh("cat /proc/mdstat").contains("active raid0"));
    assert_eq!(first.sh(&format!("blkid -p -o value -s UUID {device}")), a["mounts"][0]["uuid"]);
    assert_eq!(first.sh("stat -c %u:%g /data"), "1000:100");
    let env = site.ok("env a").replace('\n', "; ");
    assert!(
        first
            .sh(&format!("{env} cat $CUFILE_ENV_PATH_JSON; ls $LANEYARD_MOUNTS"))
            .contains("allow_compat_mode")
    );
    let size = first.sh("echo $(($(stat -f -c '%S * %b' /data)))");
    let metrics = eventually("the agent's next reading", || {
        site.ok("support bundle.tar.gz");
        let metrics = site.sh("tar xzOf bundle.tar.gz laneyard-support/metrics.txt");
        metrics.contains("\nlaneyard_mount_size_bytes").then_some(metrics)
    });
    // QEMU's drives are always at 323 K.
    for (name, value) in [
        ("mount_size_bytes", &*size),
        ("drive_temperature_celsius", "50"),
        ("drive_wear_ratio", "0"),
    ] {
        let line = metrics.lines().find(|it| it.starts_with(&format!("laneyard_{name}")));
        assert_eq!(line.and_then(|it| it.rsplit(' ').next()), Some(value), "{name}");
    }

    // With no GPU behind the stand-in, only the plain read is measured, and it says so.
    let verified = site.json("verify a --timeout 3m")["paths"][0]["verified"].take();
    assert_eq!(
        (&verified["proof"], &verified["direct_bytes_per_second"]),
        (&"unverified".into(), &Value::Null)
    );
    assert!(verified["plain_bytes_per_second"].as_u64() > Some(0), "{verified}");
    assert_eq!(first.sh("ls -A /data"), "");

    // Linux has turned ACS on at the root port, which two of the ends meet under.
    assert_eq!(settings(&a["paths"]), ["acs_redirect", "iommu"]);
    assert!(a["paths"].to_string().contains("(control 0x001d) on 0000:00:02.0"));
    first.sh(r"printf '\0\0' | dd of=/sys/bus/pci/devices/0000:00:02.0/config bs=2 seek=167 conv=notrunc 2>/dev/null");
    eventually("ACS to be seen to be off", || {
        (settings(&site.json("compositions show a")["paths"]) == ["iommu"]).then_some(())
    });
    assert!(first.sh("laneyard doctor").contains("the IOMMU translates"));

    first.sh("head -c 4194304 /dev/urandom >/data/file; sync");
    let written = first.sh("sha256sum </data/file");
    first.sh("rm /state/agent/ledger.json");
    first.reboot();
    first.await_boot();
    first.keep_agent_running();
    eventually("the mount to return", || {
        (first.sh("sha256sum </data/file 2>&1 || true") == written).then_some(())
    });
    assert_eq!(steps(first), "assemble mount");
    eventually("its paths to be judged again", || {
        let a = site.json("compositions show a");
        (a["state"] == "ready" && settings(&a["paths"]) == ["acs_redirect", "iommu"]).then_some(())
    });

    first.sh("cd /data; sleep 600 >/dev/null 2>&1 &");
    site.ok("decompose a --no-wait");
    await_obstacle(site, "a", "/data is in use: process");
    first.sh("killall sleep");
    site.ok("wait a --timeout 2m");
    assert_eq!(steps(first), "umount stop");
    first.sh("rmdir /data 2>/dev/null; true");
    assert_tidy(first);

    // The agent is killed at every step, on the way up and on the way down.
    second.sh("mkdir /tmp/kill; cd /tmp/kill; touch create-before create-half mkfs.xfs-before mkfs.xfs-half mount-before mount-after");
    let a = site.json(&compose("h2", "prefer"));
    assert_eq!(settings(&a["paths"]), ["acs_redirect"]);
    assert_eq!(second.sh("ls /tmp/kill; grep -c /data /proc/mounts; grep -c ^md /proc/mdstat; echo ok >/data/file"), "1\n1");
    assert_eq!(steps(second).replace("stop ", ""), "create create mkfs.xfs mkfs.xfs mount");
    second.sh("cd /tmp/kill; touch umount-before umount-after stop-before stop-after");
    site.ok("decompose a --timeout 2m");
    assert_eq!(second.sh("ls /tmp/kill"), "");
    assert_tidy(second);

    second.sh("cd /tmp/kill; touch create-after mkfs.xfs-after; : >/state/steps");
    site.ok(&compose("h2", "prefer"));
    assert_eq!(
        (second.sh("ls /tmp/kill /data | grep -v :"), steps(second)),
        ("".into(), "create mkfs.xfs mount".into())
    );
    site.ok("decompose a --timeout 2m");

    second.sh("mkdir /data; touch /data/mine");
    assert!(site.refused(&compose("h2", "prefer")).contains("/data is not empty"));
    assert!(std::fs::read(site.path("1.img")).unwrap().iter().all(|byte| *byte == 0));
    site.ok("check");
}

#[test]
#[ignore = "boots guests; run scripts/lab kernel"]
fn volumes_keep_their_data_between_kernels_until_they_are_deleted() {
    let Lab { site, first, second, .. } = &mut start();
    site.ok("compose b --host h2");
    for (spec, format) in [("--drives 2", "xfs"), ("--redundancy mirror --filesystem ext4", "ext4")]
    {
        site.ok(&format!("volumes create v {spec}"));
        site.ok("compose a --host h1 --storage /ckpt,volume=v --timeout 2m");
        first.sh("head -c 8388608 /dev/urandom >/ckpt/file");
        let written = first.sh("sha256sum </ckpt/file");
        timed("move a volume", || site.ok("volumes move v --to b --timeout 2m"));
        assert_eq!(second.sh("sha256sum </ckpt/file"), written);
        assert_tidy(first);
        assert!(!steps(second).contains("mkfs"));
        let line = second.sh("grep /ckpt /proc/mounts");
        assert!(
            line.contains(format) && line.contains("data=ordered") == (format == "ext4"),
            "{line}"
        );

        site.ok("resize b --storage /ckpt,volume=v,read_only --timeout 2m");
        second.sh("! touch /ckpt/new");
        site.ok("resize b --unmount /ckpt --timeout 2m");
        assert_tidy(second);
        site.ok("decompose a");
        // They are erased on h1, or on h2 in spite of the array that its udev starts.
        site.ok(&format!("hosts maintain h1 {}", if format == "xfs" { "" } else { "--end" }));
        site.ok("volumes delete v --yes --timeout 2m");
        site.ok("hosts maintain h1 --end");
        assert!(std::fs::read(site.path("2.img")).unwrap().iter().all(|byte| *byte == 0));
    }

    site.ok("volumes import old LAB3");
    site.ok("volumes move old --to b --mount /mnt/old --timeout 2m");
    assert_eq!(second.sh("cat /mnt/old/file"), "from before");
    assert_eq!(site.json("volumes show old")["filesystem"], "ext4");
    site.ok("check");
}
