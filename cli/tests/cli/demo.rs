//! A newcomer's first minutes, with only the CLI.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use laneyard_lab::{column, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{site, start_demo};

#[test]
fn twenty_gpus_go_to_one_host_and_then_to_three() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    assert!(
        site.ok("compose big --host node-1 --gpu 20")
            .ends_with("big is ready: 20 GPUs on node-1.\n")
    );
    let all: BTreeSet<_> = site.listed("devices --host node-1", "id").into_iter().collect();
    assert!(
        site.refused("compose more --host node-2 --gpu 1")
            .contains("none is available (20 claimed)")
    );
    assert_eq!(site.ok("decompose big"), "big is decomposed.\n");

    let mut shared_out = BTreeSet::new();
    for (host, gpus) in [("node-1", "8:H100"), ("node-2", "8"), ("node-3", "4:l40s")] {
        let claims =
            site.json(&format!("compose on-{host} --host {host} --gpu {gpus}"))["claims"].take();
        assert_eq!(column(&claims, "switch").into_iter().collect::<BTreeSet<_>>().len(), 1);
        shared_out.extend(column(&claims, "device"));
    }
    assert_eq!((all.len(), all), (20, shared_out));
}

#[test]
fn compose_never_changes_what_exists_but_resize_and_move_do() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    assert!(
        site.ok("compose a --host node-1 --gpu 2:H100 --dry-run")
            .contains("gpu-2   H100 PCIe  node-1")
    );
    assert_eq!(site.listed("compositions", "name"), [""; 0]);

    let first = site.json("compose a --host node-1 --gpu 2:H100 --nvme 1 --label team=vision");
    assert_eq!(
        site.json("compose a --host node-1 --nvme 1 --gpu 2:h100 --label team=vision"),
        first
    );
    assert!(
        site.refused("compose a --host node-1 --gpu 3")
            .contains("already exists with another request")
    );

    let grown = site.json("resize a --gpu 4");
    assert_eq!(column(&grown["claims"], "device"), ["gpu-1", "gpu-2", "gpu-3", "gpu-4", "nvme-1"]);
    assert_eq!(grown["spec"]["devices"][1]["model"], "H100");
    site.ok("resize a --remove gpu-1");
    assert_eq!(site.json("compose b --host node-2 --dry-run")["id"], "dry-run");
    site.ok("compose b --host node-2");
    assert!(site.ok("move gpu-2 --to b --dry-run").contains("move to node-2"));
    site.ok(&format!("move {} --to b", grown["claims"][1]["uuid"].as_str().unwrap()));
    assert_eq!(site.listed("devices --host node-1", "id"), ["gpu-3", "gpu-4", "nvme-1"]);
    assert_eq!(site.listed("devices --host node-2", "id"), ["gpu-2"]);
    assert!(site.ok("history --device gpu-2").contains("moved gpu-2 from a to b"));

    site.ok("compose pair --hosts 2 --host-label rack=a --gpu 1");
    assert_eq!(site.json("decompose pair --host node-3")["hosts"], serde_json::json!(["node-4"]));
    assert_eq!(site.listed("compositions --label team=vision", "name"), ["a"]);
}

#[test]
fn nics_and_fpgas_are_lent_and_taken_back() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    let claims = site.json("compose a --host node-1 --nic 1 --fpga 1")["claims"].take();
    assert_eq!(column(&claims, "device"), ["nic-3", "fpga-1"]);
    assert_eq!(column(&claims, "phase"), ["ready"; 2]);
    site.ok("decompose a");
    assert_eq!(site.listed("devices", "state"), ["free"; 50]);
}

#[test]
fn exit_codes_tell_bad_usage_from_refusal() {
    let site = site();
    assert!(site.refused("devices").contains("no director is known"));
    let _demo = start_demo(&site, "--instant");
    for line in ["compose a", "compose a --host node-1 --gpu many", "resize a", "fly"] {
        assert_eq!(site.run(line).code, Some(2), "{line}");
    }
    assert!(
        site.refused("compose a --host node-1 --storage /data,source=lab")
            .contains("there is no source")
    );
    let refusal = site.run("compose a --host node-1 --gpu 21 --output json");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&refusal.stdout).unwrap()["code"],
        "unsatisfiable"
    );
    assert!(site.refused("demo --listen 0.0.0.0:0").contains("loopback only"));
    assert!(site.ok("completion bash").contains("decompose"));
}

#[test]
fn hardware_that_fails_rolls_the_composition_back() {
    let site = site();
    let devices = "[{kind: gpu}, {kind: gpu, fault: bar}, {kind: nic, fault: bind}]";
    site.write(
        "rack.yaml",
        format!("hosts: [{{name: h}}]\nchassis: [{{name: c, devices: {devices}}}]"),
    );
    let _demo = start_demo(&site, "--instant --rack rack.yaml --racks 2");
    assert!(site.refused("compose a --host h --gpu 2").contains("rolled back: gpu-2 failed on h"));
    assert!(
        site.refused("compose b --host r2-h --gpu 1 --nic 1")
            .contains("the switch would not bind it")
    );
    assert_eq!(site.listed("compositions", "state"), ["failed"; 2]);
    eventually("every device to be free", || {
        (site.listed("devices", "state") == ["free"; 6]).then_some(())
    });
}

#[test]
fn a_demo_with_a_data_folder_survives_a_kill() {
    let site = site();
    let demo = start_demo(&site, "--instant --data-dir data");
    let before = site.json("compose a --host node-1 --gpu 3");
    site.ok("compose b --host node-2 --gpu 9 --no-wait");
    assert!(site.refused("demo --listen 127.0.0.1:0 --data-dir data").contains("in use"));
    let token = demo.1.token.clone();
    drop(demo);
    site.write("rack.yaml", "{hosts: [{name: node-1}], chassis: []}");
    assert!(site.refused("demo --data-dir data --rack rack.yaml").contains("which this one lacks"));

    let _demo = start_demo(&site, "--instant --data-dir data");
    assert_eq!(site.json("compositions show a"), before);
    assert_eq!(site.json("wait b")["claims"].as_array().unwrap().len(), 9);
    assert!(site.read("data/client.json").contains(&token));
    assert_eq!(
        site.path("data/client.json").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn ctrl_c_stops_the_waiting_and_not_the_work() {
    let site = site();
    let rig = crate::crashes::Rig::start(site);
    rig.hold_at(Some(crate::crashes::Point::Enumerating));
    let mut waiting = rig.site.start("cli", "compose a --host h --gpu 1");
    eventually("progress", || rig.site.read("cli.log").contains("gpu-1 on h").then_some(()));
    kill(Pid::from_raw(waiting.0.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(waiting.0.wait().unwrap().code(), Some(1));
    assert!(rig.site.read("cli.log").contains("the work goes on"));
    rig.hold_at(None);
    assert_eq!(rig.site.json("wait a")["state"], "ready");
}

#[test]
fn compose_fails_if_another_request_replaces_it() {
    let rig = crate::crashes::Rig::start(site());
    rig.hold_at(Some(crate::crashes::Point::Enumerating));
    let mut waiting = rig.site.start("cli", "compose a --host h --gpu 1 --nvme 1");
    eventually("progress", || rig.site.read("cli.log").contains("gpu-1 on h").then_some(()));
    rig.site.ok("resize a --gpu 1:stand-in --no-wait");
    rig.hold_at(None);
    assert_eq!(waiting.0.wait().unwrap().code(), Some(1));
    assert!(rig.site.read("cli.log").contains("another request changed a"));
}
