//! The real director and agents, through each driver, against its fake on a real wire.

use laneyard_fabric_agent::redfish::fake::FakeBmc;
use laneyard_fabric_agent::{cxl, liqid, redfish, switchtec};
use laneyard_lab::{column, eventually};

use crate::rig::{Rig, Start};

impl Rig {
    fn lend_devices(&self) {
        let site = &self.site;
        let ready = site.json("compose a --host h1 --gpu 2 --nvme 1 --timeout 2m");
        assert_eq!(column(&ready["claims"], "device"), ["gpu-1", "gpu-2", "nvme-1"]);
        assert_eq!(self.grants(), [(4, 0), (5, 0), (6, 0)]);

        // Its twin is busy, so the host must know which is which.
        self.hosts.set_job(4, true);
        site.ok("compose b --host h2");
        site.ok("move gpu-2 --to b --timeout 2m");
        assert_eq!(self.grants(), [(4, 0), (5, 1), (6, 0)]);
        self.hosts.set_job(4, false);
        site.ok("decompose a --timeout 2m");
        site.ok("decompose b --timeout 2m");
    }

    /// Each device in turn, since the second request cannot fit on the device that the first took.
    fn lend_memory(&self, devices: usize) {
        for (name, host) in [("m", "h1"), ("n", "h2")].into_iter().take(devices) {
            let ready =
                self.site.json(&format!("compose {name} --host {host} --memory 2GiB --timeout 2m"));
            assert!(column(&ready["claims"], "device").iter().all(|id| id.starts_with("memory-")));
        }
        let lent: u64 = self.board.state().grants.iter().map(|it| it.span.unwrap().size).sum();
        assert_eq!(lent, (2 << 30) * devices as u64);
        self.site.ok("decompose m --timeout 2m");
        self.site.ok("decompose n --timeout 2m");
    }
}

/// Returns the kinds of device that it has lent.
fn works<V>(start: Start<V>, variant: V) -> String {
    let mut rig = Rig::new(start, variant, |_, config| config);
    let probed = rig.site.ok("fabric-agent probe --config f.yaml --record probe.json");
    assert!(probed.contains("The configuration agrees with the switch"), "{probed}");
    let recorded: serde_json::Value = serde_json::from_str(&rig.site.read("probe.json")).unwrap();
    let replayed = rig.site.json("fabric-agent probe --replay probe.json");
    assert_eq!(replayed["found"], recorded["found"]["Ok"]);
    rig.start_fabric_agent();
    ["h1", "h2"].into_iter().for_each(|host| rig.hosts.start(&rig.site, &rig.runtime, host));
    let mut kinds = rig.site.listed("devices", "kind");
    assert!(rig.site.refused("compose early --host h1 --gpu 1 --memory 1GiB").contains("error"));
    assert_eq!(rig.board.state().writes, [""; 0], "it was changed before it was adopted");

    rig.site.ok("fabrics adopt f --erase-drives --yes");
    rig.await_all_free();
    if kinds.iter().any(|kind| kind == "gpu") {
        rig.lend_devices();
    }
    rig.lend_memory(kinds.iter().filter(|kind| *kind == "memory").count());
    rig.await_all_free();
    assert_eq!(rig.hosts.harm(), []);
    rig.site.ok("check");
    kinds.dedup();
    kinds.join(" ")
}

macro_rules! each {
    ($($test:ident: $driver:ident $variant:ident lends $kinds:literal,)+) => {$(
        #[test]
        fn $test() {
            assert_eq!(works($driver::fake::start, $driver::fake::Variant::$variant), $kinds);
        }
    )+};
}

each! {
    a_cxl_switch_by_its_mailbox: cxl Mailbox lends "gpu nvme memory",
    a_cxl_switch_in_the_manner_of_cse: cxl Cse lends "gpu nvme memory",
    a_cxl_switch_in_the_manner_of_opencis: cxl Opencis lends "gpu nvme memory",
    a_switchtec_pfx: switchtec Pfx lends "gpu nvme",
    a_pair_of_switchtec_pax: switchtec PaxPair lends "gpu nvme",
    a_redfish_fabric: redfish Standard lends "gpu nvme memory",
    a_redfish_appliance_in_the_manner_of_seagates: redfish Seagate lends "memory",
    a_new_liqid_rack: liqid Bare lends "gpu nvme",
    a_liqid_rack_with_groups_and_machines: liqid Established lends "gpu nvme",
}

#[test]
fn a_host_on_a_fabric_that_cannot_hot_plug_is_restarted_through_its_bmc() {
    let mut bmc = None;
    let mut rig =
        Rig::new(switchtec::fake::start, switchtec::fake::Variant::Pfx, |site, config| {
            let entry = bmc.insert(FakeBmc::start(&site.path("")).unwrap()).config();
            config.replacen("host: h1,", &format!("host: h1, bmc: {entry},"), 1)
                + "\nhot_plug: false"
        });
    let bmc = bmc.unwrap();
    bmc.set_power(true);
    assert_eq!(rig.site.json("fabric-agent probe --config f.yaml")["power"]["h1"], "on");
    rig.start_fabric_agent();
    rig.site.ok("hosts set h1 --agentless");
    rig.site.ok("fabrics adopt f");

    let waiting = rig.site.json("compose a --host h1 --gpu 1 --no-wait");
    assert_eq!(waiting["claims"][0]["needs_power_off"], true);
    eventually("the BMC to be read", || {
        (rig.site.json("hosts show h1")["power"] == "on").then_some(())
    });
    assert!(rig.site.refused("hosts off h1").contains("the BMC of h1 says that it is on"));
    assert_eq!((bmc.resets().len(), rig.grants().len()), (0, 0));

    rig.site.ok("compose a --host h1 --gpu 1 --allow-restart --timeout 2m");
    eventually("h1 to be started", || bmc.is_on().then_some(()));
    assert_eq!(
        (bmc.resets(), rig.grants()),
        (vec!["GracefulShutdown".into(), "On".into()], vec![(4, 0)])
    );
}

#[test]
fn a_draft_is_refused_until_it_is_filled_in_and_then_runs() {
    let mut rig =
        Rig::new(switchtec::fake::start, switchtec::fake::Variant::Pax, |site, config| {
            site.write("first.yaml", &config[config.find("switchtec:").unwrap()..]);
            String::new()
        });
    let found = rig.site.ok("fabric-agent probe --config first.yaml --draft draft.yaml");
    assert!(found.contains("gpu H100"), "{found}");
    assert!(
        rig.site
            .refused("fabric-agent probe --config first.yaml --draft draft.yaml")
            .contains("exists")
    );
    let complaint = rig.site.refused("fabric-agent probe --config draft.yaml");
    assert!(complaint.contains("line ") && complaint.contains("<NAME>"), "{complaint}");

    let filled =
        rig.site.read("draft.yaml").replacen("<NAME>", "h1", 1).replacen("<NAME>", "h2", 1);
    rig.site.write("wrong.yaml", filled.replace("port: sw0/1", "port: sw0/77"));
    let complaint = rig.site.refused("fabric-agent probe --config wrong.yaml");
    assert!(complaint.contains("h2 is configured on sw0/77"), "{complaint}");
    rig.site.write("f.yaml", rig.site.read("f.yaml") + &filled);
    rig.start_fabric_agent();
    rig.hosts.start(&rig.site, &rig.runtime, "h1");
    rig.site.ok("fabrics adopt f");
    rig.site.ok("compose a --host h1 --gpu 2 --timeout 2m");
    assert_eq!(rig.grants(), [(4, 0), (5, 0)]);
    assert!(rig.site.json("devices show gpu-1")["telemetry"]["lanes"].is_u64());
}

#[test]
fn no_secret_reaches_a_recording_a_log_or_the_director() {
    let mut rig =
        Rig::new(liqid::fake::start, liqid::fake::Variant::Established, |_, config| config);
    let probed = rig.site.run("fabric-agent probe --config f.yaml --record probe.json");
    rig.start_fabric_agent();
    let shown =
        ["fabrics show f", "history", "devices"].map(|line| rig.site.json(line).to_string());
    let kept = ["probe.json", "f.log", "director.log"].map(|file| rig.site.read(file));
    assert!(kept[0].contains("gpu"));
    for text in shown.iter().chain(&kept).chain([&probed.stdout, &probed.stderr]) {
        assert!(
            !text.contains(liqid::fake::PASSWORD) && !text.contains(liqid::fake::KEY),
            "{text}"
        );
    }
}
