//! The REST API under tools that know only its description, and the examples in its guide.

use std::collections::BTreeSet;

use laneyard_lab::{Process, Site, eventually};
use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn start() -> (Site, Process) {
    let mut site = Site::new(crate::binary());
    let (demo, greeting) = site.serve("demo", "demo --instant --listen 127.0.0.1:0");
    let tools = std::env::var("LANEYARD_LAB").expect("run scripts/lab api");
    site.export("PATH", format!("{tools}/api/bin:/usr/bin:/bin"));
    site.export("LANG", "C.UTF-8");
    site.export("PYTHONPATH", site.path(""));
    site.export("LANEYARD_URL", greeting["url"].as_str().unwrap());
    site.export("LANEYARD_TOKEN", greeting["token"].as_str().unwrap());
    (site, demo)
}

/// Both scripts wait out "not now", give up on "never", and give back what they took.
fn borrows_gpus(site: &Site, script: &str) {
    site.ok("compose hog --host node-2 --gpu 19");
    let mut job =
        site.spawn("job", &format!("{script} job node-1 2 printenv CUDA_VISIBLE_DEVICES"));
    eventually("a refusal", || site.read("job.log").contains("Waiting for room").then_some(()));
    site.ok("decompose hog");
    assert!(job.0.wait().unwrap().success());
    let log = site.read("job.log");
    let (first, second) = log.lines().last().unwrap().split_once(',').unwrap();
    for uuid in [first, second] {
        assert!(site.ok(&format!("history --device {uuid}")).contains("node-1"));
    }

    let never = site.try_sh(&format!("{script} job node-1 21 true"));
    assert!(never.code == Some(1) && never.stderr.contains("needs 21 GPUs"), "{never:?}");
    assert_eq!(site.try_sh(&format!("{script} job node-1 1 sh -c 'exit 7'")).code, Some(7));
    assert_eq!(site.listed("compositions", "name"), [""; 0]);

    site.ok("compose taken --host node-1");
    assert_eq!(site.try_sh(&format!("{script} taken node-1 1 true")).code, Some(1));
    site.ok("demo fault wedge gpu-1");
    let stopped = site.spawn("stopped", &format!("{script} job node-1 20 sleep 1"));
    eventually("a request", || (site.listed("compositions", "name").len() == 2).then_some(()));
    stopped.signal("TERM");
    site.ok("demo fault wedge gpu-1 --clear");
    eventually("a release", || (site.listed("compositions", "name") == ["taken"]).then_some(()));
}

#[test]
#[ignore = "needs Python's tools; run scripts/lab api"]
fn the_curl_example_borrows_gpus() {
    let (site, _demo) = start();
    borrows_gpus(&site, &format!("{ROOT}/examples/api/job.sh"));
}

#[test]
#[ignore = "needs Python's tools; run scripts/lab api"]
fn the_python_example_borrows_gpus_through_a_generated_client() {
    let (site, _demo) = start();
    let source = "--url $LANEYARD_URL/openapi.json --meta none --fail-on-warning";
    site.sh(&format!("openapi-python-client generate {source} --output-path laneyard_client"));
    borrows_gpus(&site, &format!("python {ROOT}/examples/api/job.py"));
}

#[test]
#[ignore = "needs Python's tools; run scripts/lab api"]
fn the_playbook_changes_only_what_differs() {
    let (site, _demo) = start();
    for (flags, changed, gpus) in [
        ("--check", 1, 0),
        ("", 1, 2),
        ("", 0, 2),
        ("-e gpus=4 --check", 1, 2),
        ("-e gpus=4", 1, 4),
        ("-e state=absent --check", 1, 4),
        ("-e state=absent", 1, 0),
        ("-e state=absent", 0, 0),
    ] {
        let said = site.sh(&format!("ansible-playbook {ROOT}/examples/api/playbook.yaml {flags}"));
        assert!(said.contains(&format!("changed={changed} ")), "{flags}: {said}");
        assert_eq!(site.listed("devices --state claimed", "id").len(), gpus, "{flags}");
    }
}

#[test]
#[ignore = "needs Python's tools; run scripts/lab api"]
fn no_generated_request_gets_a_5xx_or_a_reply_outside_the_schema() {
    let (mut site, _demo) = start();
    site.ok("volumes create vol --drives 1");
    site.ok("regions create reg --size 8GiB");
    site.ok("compose comp --host node-1 --gpu 2 --nic 1 --memory 64GiB --storage /data,drives=2");
    site.ok("compose donor --host node-2 --fpga 1");
    site.ok("demo fault foreign gpu-20 node-1");
    site.ok("demo fault off node-5");
    site.sh(&format!("cp {ROOT}/topology/src/read/tests/fixtures/lspci-vvv.txt capture"));
    site.write("schemathesis.toml", include_str!("schemathesis.toml"));
    site.write("hooks.py", include_str!("hooks.py"));
    site.export("SCHEMATHESIS_HOOKS", "hooks");
    site.sh("schemathesis run $LANEYARD_URL/openapi.json");
    site.ok("check");

    // A route that only ever refused would have shown nothing of its schema. Signing out needs a
    // browser's cookie.
    let described: Value =
        serde_json::from_str(&site.sh("curl -s $LANEYARD_URL/openapi.json")).unwrap();
    let paths = described["paths"].as_object().unwrap().values();
    let operations = paths.flat_map(|it| it.as_object().unwrap().values());
    let all: BTreeSet<_> = operations.map(|it| it["operationId"].as_str().unwrap()).collect();
    let replies = site.read("replies");
    let succeeded = replies.lines().filter_map(|it| Some(it.split_once(" 2")?.0)).collect();
    assert_eq!(Vec::from_iter(all.difference(&succeeded)), [&"sign_out", &"stream_events"]);
    println!("{} requests to {} operations", replies.lines().count(), succeeded.len());
}
