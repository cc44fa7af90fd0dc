//! Memory and regions in the demo, with only the CLI.

use laneyard_lab::{Site, column, eventually};
use serde_json::json;

use crate::http::Answer;
use crate::{site, start_demo};

const TIB: u64 = 1 << 40;

fn free(site: &Site) -> u64 {
    let devices = site.json("devices --kind memory")["items"].take();
    devices.as_array().unwrap().iter().map(|it| it["free_bytes"].as_u64().unwrap()).sum()
}

#[test]
fn one_host_takes_the_chassis_five_split_it_and_three_share_a_region() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    let all = site.ok("compose all --host node-1 --memory 20TiB --gpu 2");
    assert!(all.contains("NUMA node 2") && all.contains("20 TiB of movable memory"), "{all}");
    assert_eq!((free(&site), &site.json("env all")["LANEYARD_NUMA_NODES"]), (0, &json!("2")));
    site.ok("resize all --memory 19.5TiB");
    let refusal = site.refused("compose more --host node-2 --memory 1TiB");
    assert!(
        refusal.contains("needs 1 TiB of memory, but only 512 GiB is free (19.5 TiB claimed)"),
        "{refusal}"
    );
    site.ok("decompose all");

    let split = site.json("compose split --hosts 5 --memory 4TiB");
    assert_eq!(
        column(&split["memory"], "host"),
        ["node-1", "node-2", "node-3", "node-4", "node-5"]
    );
    assert_eq!((split["memory"][4]["size_bytes"].as_u64(), free(&site)), (Some(4 * TIB), 0));
    site.ok("resize split --memory 3TiB");

    site.ok("regions create kv --size 1TiB");
    site.ok("compose writer --host node-1 --region kv");
    let readers = site.ok("compose readers --host node-2,node-3 --region kv,read_only");
    assert!(readers.contains("does not keep hosts' caches coherent"), "{readers}");
    let hosts = || column(&site.json("regions show kv")["attachments"], "host");
    assert_eq!(hosts(), ["node-1", "node-2", "node-3"]);
    assert!(site.ok("env writer").contains("LANEYARD_REGIONS='kv=/dev/dax"));
    site.ok("decompose readers --host node-2");
    site.ok("resize writer --detach kv");
    assert_eq!(hosts(), ["node-3"]);
    assert!(site.refused("regions delete kv --yes").contains("is composed in readers"));

    site.ok("decompose readers");
    assert!(site.refused("regions delete kv").contains("--yes"));
    site.ok("regions delete kv --yes");
    site.ok("decompose split");
    assert_eq!(free(&site), 20 * TIB);
    site.ok("check");
}

#[tokio::test]
async fn a_refusal_gives_programs_both_amounts_and_a_request_that_fits() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    site.ok("compose a --host node-1 --memory 15TiB");
    for (size, status) in [(6, 409), (21, 422)] {
        let spec = json!({"hosts": ["node-2"], "memory": [{"size": format!("{size}TiB")}]});
        let Answer { status: got, json: problem, .. } =
            http.call("PUT compositions/b", &spec.to_string()).await;
        let available = if status == 409 { 5 * TIB } else { 20 * TIB };
        assert_eq!(
            (got, &problem["obstacle"]["requested"], &problem["obstacle"]["available"]),
            (status, &json!(size * TIB), &json!(available))
        );
        assert_eq!(problem["nearest"]["memory"][0]["size"], 5 * TIB);
    }
}

#[test]
fn memory_outlives_the_director_and_a_region_does_not_outlive_the_power() {
    let site = site();
    let demo = start_demo(&site, "--instant --data-dir data");
    site.ok("regions create kv --size 1GiB");
    let made = site.ok("compose a --host node-1 --memory 1500MiB,mode=dax,owner=7 --region kv");
    assert!(made.contains("1.46 GiB is rounded up by 548 MiB"), "{made}");
    let grown = site.json("resize a --memory 4GiB");
    assert_eq!(
        grown["spec"]["memory"][0],
        json!({"size": 4_u64 << 30, "mode": "dax", "owner": "7"})
    );
    assert!(site.ok("resize a --memory 1GiB --dry-run").contains("cut down to 1 GiB"));
    assert!(site.refused("resize a --memory 0").contains("--allow-erase"));

    drop(demo);
    let _demo = start_demo(&site, "--instant --data-dir data");
    let again = site.json("wait a");
    assert_eq!((&again["claims"], &again["memory"]), (&grown["claims"], &grown["memory"]));
    site.ok("demo fault power-cut cxl");
    site.ok("demo fault power-cut cxl --clear");
    eventually("the region to be lost", || {
        (site.listed("regions", "state") == ["lost"]).then_some(())
    });
    assert_eq!(site.listed("compositions", "state"), ["degraded"]);
}
