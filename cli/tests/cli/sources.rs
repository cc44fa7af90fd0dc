//! Sources, copies and sizing in the demo, with only the CLI.

use laneyard_lab::{column, eventually};

use crate::{site, start_demo};

const LAKE: &str = "sources create lake s3 https://s3.example.org/lake";

#[test]
fn every_stage_of_the_pipeline_example_runs() {
    let mut site = site();
    let _demo = start_demo(&site, "--instant");
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_laneyard")).parent().unwrap();
    site.export("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    site.export("TMPDIR", site.path(""));
    site.sh(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/pipeline/run.sh"));
    let history = site.ok("history --limit 1000");
    for news in [
        "objects (",
        "has sent step-1000 to lake/runs/llm",
        "has step-1000 from",
        "to lake/archive",
    ] {
        assert!(history.contains(news), "{news}: {history}");
    }
    assert_eq!(site.listed("compositions", "name"), [""; 0]);
    site.ok("check");
}

#[tokio::test]
async fn a_secret_goes_in_and_never_comes_out() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant --data-dir data");
    site.write("key", "\u{feff}first-hush\r\n");
    site.write("new", "second-hush");
    assert!(site.refused(&format!("{LAKE} --secret-file key")).contains("access_key"));
    let mut said = site.ok(&format!("{LAKE} --option access_key=AKIA --secret-file key"));
    said += &site.ok("compose a --host node-1 --storage /data,stage_in=lake/set");
    said += &site.ok("sources rotate lake --secret-file new --access-key AKIB");
    said += &site.refused("sources create nas nfs nas:/set --secret-file new");
    said += &site.refused("sources create bad s3 https://me:third-hush@s3.example.org/lake");
    for route in ["sources", "sources/lake", "compositions/a", "history", "hosts/node-1"] {
        said += &http.get(route).await.to_string();
    }
    site.ok("support support.tar.gz");
    said += &site.sh("zcat -f support.tar.gz | tr -cd '[:print:]'; cat demo.log; grep -rh hush data/hosts || true");
    assert!(said.contains("AKIB") && !said.contains("hush"), "{said}");
}

#[test]
fn options_are_checked_against_a_list() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    for (more, complaint) in [
        ("nfs nas:/set --option suid", "takes no option `suid`"),
        ("nfs nas:/set --option nconect=8", "nconnect"),
        ("nfs nas:/set --option nconnect=8;reboot", "a whole number"),
        ("nfs nas:/set --option vers=3,pnfs", "4.1 or later"),
        ("nfs -- -onas:/set", "write `address` like"),
        ("lustre 192.0.2.7@tcp:/set --transport rdma", "uses tcp"),
    ] {
        let said = site.refused(&format!("sources create it {more}"));
        assert!(said.contains(complaint), "{more}: {said}");
    }
}

#[test]
fn progress_shows_and_a_resize_keeps_the_keys_that_it_does_not_give() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok(LAKE);
    let entry =
        "/data,stage_in=lake/set,stage_in.shard=true,checkpoints=lake/run,checkpoints.folder=out";
    let said = site.ok(&format!("compose a --host node-1,node-2 --storage {entry}"));
    assert!(said.contains("512 objects, 76.8 GB (simulated)"), "{said}");
    let spec =
        site.json("resize a --storage /data,checkpoints.keep=5")["spec"]["storage"][0].take();
    assert_eq!(
        (&spec["checkpoints"]["keep"], &spec["checkpoints"]["folder"]),
        (&5.into(), &"out".into())
    );

    site.ok("demo fault outage node-1");
    site.ok("demo fault checkpoint node-1");
    eventually("the trouble", || site.ok("compositions show a").contains("1 unsent").then_some(()));
    let forced = site.run("decompose a --force --yes");
    assert!(forced.stderr.contains("keeps its data"), "{forced:?}");
    assert_eq!(column(&site.json("volumes")["items"], "state"), ["idle"]);
}

#[test]
fn eight_drives_cannot_give_200_gigabytes_and_it_says_what_can() {
    let (site, line) = (site(), "size --drives 8 --target 200GB/s --per-gpu 2GB/s");
    let (said, estimate) = (site.ok(line), site.json(line));
    assert!(said.contains("These are estimates"), "{said}");
    assert_eq!(
        (&estimate["meets_target"], &estimate["bottleneck"][0]),
        (&false.into(), &"drives".into())
    );
    assert!(site.refused("size --per-gpu 2GB/s").contains("drives"));
}
