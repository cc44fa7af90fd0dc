//! What earlier builds have stored opens whole. `scripts/save-sample` makes each sample.

use std::fs::{self, File};
use std::path::Path;

use laneyard_lab::eventually;
use serde_json::Value;

/// What changes when agents reconnect, or are simulated anew.
const PASSING: [&str; 2] = ["next", "idle_since"];

/// Later builds may say more, but nothing else.
fn assert_includes(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(fields) => {
            for (key, then) in fields.iter().filter(|(key, _)| !PASSING.contains(&key.as_str())) {
                assert_includes(&now[key], then, &format!("{path}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (at, then) in items.iter().enumerate() {
                assert_includes(&now[at], then, &format!("{path}[{at}]"));
            }
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

fn opens(sample: &Path, is_migrated: bool) {
    let site = crate::site();
    let archive = flate2::read::GzDecoder::new(File::open(sample).unwrap());
    tar::Archive::new(archive).unpack(site.path("")).unwrap();
    let _demo = crate::start_demo(&site, "--instant --data-dir site");
    site.ok("wait train");
    for list in ["compositions", "volumes", "regions", "tenants", "tokens", "devices"] {
        let then = serde_json::from_str(&site.read(&format!("listed/{list}.json"))).unwrap();
        assert_includes(&site.json(list), &then, list);
    }
    let backup = sample.file_name().unwrap().to_str().unwrap().replace("tar.gz", "db");
    assert_eq!(site.path("site/director").join(backup).exists(), is_migrated);
    assert!(site.ok("history --limit 1000").contains("a sample"));

    // The agents' ledgers are whole if they can give back what they hold.
    site.ok(&format!("decompose theirs --token {}", site.read("token").trim()));
    site.ok("decompose train");
    site.ok("compose again --host node-3 --storage /ckpt,volume=kept");
    site.ok("decompose again");
    eventually("all to be back", || {
        let is_back = |it: &String| ["free", "reserved", "quarantined"].contains(&it.as_str());
        site.listed("devices", "state").iter().all(is_back).then_some(())
    });
    site.ok("check");
}

#[test]
fn every_sample_opens_whole_and_the_present_schema_has_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let newest = fs::read_dir(root.join("../director/migrations")).unwrap().count();
    let newest = root.join(format!("tests/samples/schema-{newest}.tar.gz"));
    for sample in fs::read_dir(root.join("tests/samples")).unwrap().map(|it| it.unwrap().path()) {
        opens(&sample, sample != newest);
    }
    assert!(newest.exists(), "make {} with scripts/save-sample", newest.display());
}
