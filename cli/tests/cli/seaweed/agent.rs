//! The whole way, from the CLI through a real director and host agent, on a fake kernel.

use laneyard_lab::{Seaweed, eventually};
use serde_json::Value;

use super::{Lab, assert_same, write_noise};
use crate::crashes::{Rig, Victim};

const MIB: usize = 1 << 20;
const STORAGE: &str = "--storage /data,filesystem=ext4,stage_in=lake/set,stage_in.into=set,\
                       checkpoints=lake/run,checkpoints.folder=out,checkpoints.restore=true";

#[track_caller]
fn await_mount(rig: &Rig, what: &str, is_it: impl Fn(&Value) -> bool) {
    eventually(what, || is_it(&rig.site.json("compositions show a")["mounts"][0]).then_some(()));
}

#[test]
#[ignore = "needs SeaweedFS; run scripts/lab storage"]
fn bytes_are_the_same_after_the_agent_is_killed_and_the_store_goes_away() {
    let Lab { wire, mut store, site } = Lab::start();
    (0..200).for_each(|it| write_noise(&site, &format!("set/{it}"), 100_000 + it));
    write_noise(&site, "set/large", 100 * MIB);
    site.sh("rclone copy --s3-upload-cutoff 50M set s3:lake/set");
    let mut rig = Rig::start(site);
    let source = format!(
        "sources create lake s3 {} --option access_key=lab --secret-file key",
        wire.bucket()
    );
    rig.site.write("key", "wrong");
    rig.site.ok(&source);
    let refusal = rig.site.refused(&format!("compose a --host h --gpu 1 {STORAGE}"));
    assert!(refusal.contains("SignatureDoesNotMatch"), "{refusal}");
    rig.site.ok("decompose a");
    rig.site.write("key", Seaweed::SECRET);
    rig.site.ok("sources rotate lake --secret-file key");

    wire.allow(Some(60 * MIB));
    rig.site.ok(&format!("compose a --host h --gpu 1 {STORAGE} --no-wait"));
    wire.await_stall();
    await_mount(&rig, "progress", |it| it["stage_in"]["bytes"].as_u64() > Some(0));
    assert_eq!(
        rig.site.sh("cat /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'lab-hus[h]' || true"),
        "0"
    );
    rig.kill_and_restart(Victim::HostAgent);
    wire.allow(Some(40 * MIB));
    wire.await_stall();
    store.stop();
    wire.allow(None);
    await_mount(&rig, "trouble", |it| it["stage_in"]["trouble"].is_string());
    store.resume(&rig.site);
    let staged = rig.site.json("wait a --timeout 2m")["mounts"][0]["stage_in"].take();
    assert!(staged["objects"] == 201 && staged["reused_bytes"].as_u64() > Some(0), "{staged}");
    assert_same(&rig.site, "set", "kernel/data/set");

    write_noise(&rig.site, "step/state", 200 * MIB);
    wire.allow(Some(150 * MIB));
    rig.site.sh("cp -r step kernel/data/out; touch step/DONE kernel/data/out/step/DONE");
    wire.await_stall();
    rig.kill_and_restart(Victim::HostAgent);
    wire.allow(Some(20 * MIB));
    wire.await_stall();
    store.stop();
    wire.allow(None);
    rig.site.ok("decompose a --no-wait");
    eventually("the GPU", || {
        (rig.site.json("devices show gpu-1")["state"] == "free").then_some(())
    });
    await_mount(&rig, "trouble", |it| {
        it["checkpoints"]["trouble"].is_string() && it["sends_until"].is_string()
    });
    store.resume(&rig.site);
    // Unlike `wait`, this does not mind if it has gone already.
    rig.site.ok("decompose a --timeout 2m");
    eventually("the drive", || {
        (rig.site.json("devices show nvme-1")["state"] == "free").then_some(())
    });
    assert!(!rig.site.path("kernel/disk").exists());

    let again = rig.site.json(&format!("compose a --host h {STORAGE} --timeout 2m"));
    assert_eq!(again["mounts"][0]["restore"]["checkpoint"], "step");
    assert_same(&rig.site, "step", "kernel/data/out/step");
    assert_eq!(
        rig.site.sh("grep -rl lab-hush *.log h-state kernel/dev kernel/data/.laneyard || true"),
        ""
    );
}
