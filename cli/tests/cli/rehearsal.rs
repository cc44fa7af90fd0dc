//! An operator's bad days, rehearsed in the demo with only the CLI.

use laneyard_lab::{Site, column, eventually};

use crate::{site, start_demo};

#[track_caller]
fn await_text(site: &Site, line: &str, expected: &str) {
    eventually(&format!("`{line}` to say `{expected}`"), || {
        site.run(line).stdout.contains(expected).then_some(())
    });
}

#[track_caller]
fn says(text: String, expected: &str) {
    assert!(text.contains(expected), "`{text}` does not say `{expected}`");
}

#[test]
fn a_job_holds_up_a_release_until_an_administrator_forces_it() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("compose a --host node-1 --gpu 1:H100 --nvme 2");
    says(site.refused("resize a --nvme 1"), "would erase nvme-2");
    says(site.ok("resize a --nvme 1 --allow-erase --dry-run"), "erase and release");
    site.ok("resize a --remove nvme-2 --allow-erase");

    site.ok("demo fault job gpu-1");
    site.ok("decompose a --no-wait");
    await_text(&site, "compositions show a", "process 4242 (python) has /dev/nvidia");
    says(site.refused("decompose a --force"), "Add --yes");
    let user = site.json("tokens create u")["token"].take();
    says(
        site.refused(&format!("decompose a --force --yes --token {}", user.as_str().unwrap())),
        "needs a token with the right `force`",
    );
    site.ok("decompose a --force --yes");
    says(site.ok("history --device gpu-1"), "took gpu-1 from node-1 by force");
    await_text(&site, "devices show gpu-1", "free");
}

#[test]
fn a_dead_host_is_reclaimed_and_a_drive_that_will_not_erase_is_quarantined() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("compose a --host node-1 --nvme 1");
    let drive = site.listed("devices --host node-1", "id").remove(0);
    says(site.refused("hosts reclaim node-1 --yes"), "it is not dead");
    site.ok("demo fault off node-1");
    site.ok(&format!("demo fault wipe {drive}"));
    await_text(&site, "hosts show node-1", "offline");
    says(site.refused("hosts check node-1"), "has a problem");
    says(site.ok("hosts reclaim node-1 --dry-run"), &format!("erases {drive}"));
    site.ok("hosts reclaim node-1 --yes");
    await_text(&site, &format!("devices show {drive}"), "cleaning it failed");

    says(site.refused(&format!("devices admit {drive}")), "may hold someone's data");
    says(site.refused(&format!("devices erase {drive} --yes")), "could not be cleaned");
    site.ok(&format!("demo fault wipe {drive} --clear"));
    says(
        site.refused(&format!("devices erase {drive} nic-1 --yes")),
        "not a drive, a GPU or memory",
    );
    assert_eq!(site.json(&format!("devices show {drive}"))["state"], "quarantined");
    assert_eq!(site.json(&format!("devices erase {drive} --yes"))["state"], "free");
    site.ok(&format!("compose b --host node-2 --device {drive}"));
    site.ok(&format!("demo fault wipe {drive}"));
    says(site.run("decompose b").stderr, "has not been erased yet. It is quarantined");
    site.ok("demo fault off node-1 --clear");
    await_text(&site, "hosts check node-1", "Nothing is wrong");
}

#[test]
fn hosts_with_limits_are_checked_and_those_that_cannot_hot_plug_wait_to_be_off() {
    let site = site();
    let hosts = "[{name: small, window: 32GiB, gate: false}, {name: cold, hot_plug: false}, {name: bare, agent: false}]";
    let chassis = "[{name: c, power_budget: 700, devices: [{kind: gpu, count: 3}]}]";
    site.write("rack.yaml", format!("hosts: {hosts}\nchassis: {chassis}"));
    let _demo = start_demo(&site, "--instant --rack rack.yaml");
    says(site.refused("compose a --host small --gpu 1"), "hpmmioprefsize=128G");
    says(site.refused("compose a --host cold --gpu 3"), "its budget is 700 W");
    assert_eq!(column(&site.json("hosts check small")["findings"], "code"), ["no_gate", "no_room"]);

    for (host, is_unconfirmed) in [("cold", false), ("bare", true)] {
        let claim = site.json(&format!("compose {host} --host {host} --gpu 1 --no-wait"))["claims"]
            [0]
        .take();
        assert_eq!(claim["needs_power_off"], true);
        site.ok(&format!("demo fault off {host}"));
        await_text(&site, &format!("hosts off {host}"), "may be started");
        site.ok(&format!("demo fault off {host} --clear"));
        assert_eq!(site.json(&format!("wait {host}"))["claims"][0]["unconfirmed"], is_unconfirmed);
    }
}

#[test]
fn a_restore_freezes_the_fabric_until_it_and_its_bindings_are_adopted() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("compose old --host node-1 --device gpu-1");
    site.ok("demo fault backup");
    site.ok("compose new --host node-2 --device nvme-1");
    site.ok("demo fault crash");
    site.ok("compositions show new");
    site.ok("demo fault restore");
    await_text(&site, "fabrics", "online");
    says(site.refused("compose more --host node-3 --gpu 1"), "frozen");

    says(site.run("hosts check node-3").stdout, "fabric pcie is frozen");
    says(site.refused("fabrics adopt pcie --erase-drives"), "Add --yes");
    assert_eq!(
        site.json("fabrics adopt pcie --erase-drives --yes")["erases"].as_array().unwrap().len(),
        15
    );
    assert_eq!(site.json("devices adopt nvme-1 --to new")["state"], "ready");
    eventually("the pool to be whole", || {
        (site.listed("devices --state free", "id").len() == 38).then_some(())
    });
    assert_eq!(site.listed("compositions", "state"), ["ready"; 2]);
    site.ok("check");
}

#[test]
fn maintenance_names_who_is_affected_and_faults_are_refused_when_they_make_no_sense() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("compose a --host node-1 --gpu 2:L40S");
    says(
        site.ok("fabrics maintain pcie --chassis chassis-3 --reason fans"),
        "2 devices there stay with a",
    );
    says(site.refused("compose b --host node-2 --fpga 1"), "chassis-3 is in maintenance: fans");
    site.ok("fabrics maintain pcie --chassis chassis-3 --end");
    for (begin, end) in [
        ("devices quarantine fpga-1", "devices admit fpga-1"),
        ("devices maintain fpga-1", "devices maintain fpga-1 --end"),
        ("hosts maintain node-2", "hosts maintain node-2 --end"),
        ("hosts set node-2 --cleaning", "hosts set node-2 --cleaning=false"),
    ] {
        site.ok(begin);
        site.refused("compose b --host node-2 --fpga 1 --dry-run");
        site.ok(end);
        site.ok("compose b --host node-2 --fpga 1 --dry-run");
    }

    site.ok("demo fault narrow gpu-1");
    await_text(&site, "devices show gpu-1", "runs at x4, though both ends allow x16");
    assert_eq!(site.run("devices erase nvme-1 --kind gpu --yes").code, Some(2));
    says(site.refused("demo fault rebot node-1"), "did you mean `reboot`");
    says(site.refused("demo fault job gpu-1"), "no host has it open");
    says(site.refused("demo fault reboot"), "`reboot HOST`");
    says(site.refused("demo fault restore"), "there is no backup");
}
