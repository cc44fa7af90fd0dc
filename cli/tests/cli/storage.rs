//! Mounts, volumes and paths, with only the CLI.

use std::collections::BTreeSet;

use laneyard_lab::{column, eventually};

use crate::{site, start_demo};

#[test]
fn gds_that_is_required_lands_under_one_switch_or_is_refused_with_the_fix() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    let request = "--gpu 4:H100 --storage /data,drives=2,gds=require";
    let plan = site.ok(&format!("compose a --host node-1 {request} --dry-run"));
    assert!(plan.contains("format and mount") && plan.contains("PREDICTED"), "{plan}");

    let a = site.json(&format!("compose a --host node-1 {request}"));
    assert_eq!(BTreeSet::from_iter(column(&a["claims"], "switch")).len(), 1);
    assert_eq!(column(&a["mounts"], "phase"), ["ready"]);
    assert_eq!(column(&a["paths"], "class"), ["PIX"; 10]);
    assert_eq!(column(&a["paths"], "verdict"), ["ready"; 10]);
    assert!(site.refused(&format!("compose b --host node-5 {request}")).contains("iommu=pt"));
    assert!(site.ok("hosts check node-5").contains("iommu=pt"));

    let env = site.json("env a");
    let uuids = a["claims"].as_array().unwrap().iter().filter_map(|it| it["uuid"].as_str());
    assert_eq!(env["CUDA_VISIBLE_DEVICES"], uuids.collect::<Vec<_>>().join(","));
    assert_eq!(env["CUFILE_ENV_PATH_JSON"], a["mounts"][0]["cufile_json"]);
    assert!(site.ok("env a").contains("\nexport LANEYARD_MOUNTS=/data\n"));

    assert!(!site.ok("compositions show a").contains("MEASURED"));
    assert!(site.ok("verify a").contains("unverified: this host is simulated"));
    assert!(site.ok("compositions show a").contains("MEASURED"));
    let entry = site.json("resize a --storage /data,owner=7")["spec"]["storage"][0].take();
    assert_eq!(
        entry,
        serde_json::json!({"mount": "/data", "drives": 2, "gds": "require", "owner": "7"})
    );
    assert!(site.ok("resize a --storage /data,size=1TB --dry-run").contains("This erases nvme-"));
    assert!(site.refused("resize a --storage /data,size=1PB").contains("(drives for 1 PB)"));
    assert!(site.refused("resize a --unmount /data").contains("and with that /data on 2 drives"));
    site.ok("resize a --unmount /data/ --allow-erase");
    assert!(site.refused("verify a").contains("no mount"));
}

#[test]
fn a_volume_outlives_its_compositions_and_the_director() {
    let site = site();
    let demo = start_demo(&site, "--instant --data-dir data");
    assert!(
        site.refused("compose a --host node-1 --storage /ckpt,volume=run").contains("no volume")
    );
    assert!(site.ok("volumes create run --size 10TB --dry-run").contains("nothing has changed"));
    let drives = site.json("volumes create run --size 10TB")["drives"].take();
    assert_eq!(site.listed("devices --state reserved", "volume"), ["run"; 2]);
    let uuid = site.json("compose a --host node-1 --storage /ckpt,volume=run,owner=7")["mounts"][0]
        ["uuid"]
        .take();
    assert!(site.refused("volumes delete run --yes").contains("is composed in a"));

    drop(demo);
    let _demo = start_demo(&site, "--instant --data-dir data");
    site.ok("compose b --host node-2 --storage /scratch");
    assert!(site.refused("volumes move run --to b --mount /scratch/in").contains("overlap"));
    assert_eq!(site.json("volumes show run")["composition"], "a");
    let b = site.json("volumes move run --to b");
    assert_eq!((&b["mounts"][0]["uuid"], &b["mounts"][0]["drives"]), (&uuid, &drives));
    assert_eq!(b["spec"]["storage"][1]["owner"], "7");

    assert!(site.run("decompose b").stderr.contains("Volume run keeps its data."));
    assert!(site.refused("volumes delete run").contains("Add --yes"));
    assert!(site.ok("volumes delete run --yes").contains("its drives are erased"));
    assert_eq!(site.listed("devices --kind nvme", "state"), ["free"; 16]);
    site.ok("check");
}

#[test]
fn a_user_cannot_import() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    let token = site.json("tokens create job")["token"].take();
    let as_user = format!("--token {}", token.as_str().unwrap());
    assert!(
        site.refused(&format!("volumes import old nvme-1 {as_user}"))
            .contains("needs an operator token")
    );
    site.ok(&format!("volumes create mine {as_user}"));
}

#[test]
fn a_mirrors_lost_drive_is_shown_kept_from_jobs_and_not_waited_for() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("volumes create m --device nvme-1,nvme-2 --redundancy mirror");
    site.ok("compose a --host node-1 --storage /m,volume=m");
    site.ok("demo fault pull nvme-2");
    eventually("the loss to show", || site.ok("volumes").contains("without nvme-2").then_some(()));
    assert_eq!(site.json("env a").get("LANEYARD_DRIVES"), None);
    site.ok("decompose a");
    assert!(site.refused("volumes delete m --yes").contains("its data is still on nvme-2"));
}
