//! Compositions as people save them, and as they get them wrong.

use laneyard_api::{ModelQuery, Spec, document};

const CLEAN: &str = "\
name: train-42
hosts: [node-1]
devices:
  - {kind: gpu, count: 4, model: H100}
  - {kind: nic, ids: [nic-3]}
labels: {team: vision, run: \"007\", spot: \"no\"}
";

fn read(text: impl AsRef<[u8]>) -> Spec {
    document::read(text.as_ref()).unwrap()
}

fn error(text: impl AsRef<[u8]>) -> String {
    document::read::<Spec>(text.as_ref()).unwrap_err().to_string()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn ordinary_ways_of_saving_give_the_same_spec() {
    let clean = read(CLEAN);
    let json = serde_json::to_string_pretty(&clean).unwrap();
    let variants = [
        format!("\u{feff}{CLEAN}").into_bytes(),
        CLEAN.replace('\n', "\r\n").into_bytes(),
        utf16(&CLEAN.replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        format!("---\n# a comment\n{CLEAN}...\n").into_bytes(),
        CLEAN.replace("gpu", "GPU").replace("H100", "h100").into_bytes(),
        CLEAN.replace("count: 4", "count: \"4\"").into_bytes(),
        CLEAN.replace("count: 4", "count: 4.0").into_bytes(),
        CLEAN.replace("[node-1]", "node-1").replace("[nic-3]", "nic-3").into_bytes(),
        CLEAN.replace('"', "").into_bytes(),
        format!("{CLEAN}memory: []\nstorage:\nlease: null\n").into_bytes(),
        json.replace("  ", "\t").into_bytes(),
        utf16(&json, u16::to_le_bytes),
        serde_json::to_vec(&clean).unwrap(),
    ];
    for variant in variants {
        assert_eq!(read(&variant), clean, "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn json_escapes_outside_the_basic_plane_are_read() {
    let spec = read(r#"{"hosts":["a"],"labels":{"mood":"\ud83d\ude00 a\/b"}}"#);
    assert_eq!(spec.labels.to_string(), "mood=😀 a/b");
}

#[test]
fn a_wrong_file_gets_its_line_and_cause() {
    let cases = [
        ("count: 4", "cuont: 4", "line 4: unknown key `cuont`; did you mean `count`?"),
        ("devices:", "device:", "line 3: unknown key `device`; did you mean `devices`?"),
        ("labels:", "name: again\nlabels:", "line 6: the key `name` appears twice"),
        ("count: 4", "count: four", "line 4: `four` is not a whole number from 0 to 256"),
        ("count: 4", "count: null", "line 4: `count` has no value"),
        (
            "name: ",
            "name:\u{a0}",
            "line 1: expected keys and values here, as `key: value` (this line has a non-b",
        ),
        ("count: 4", "count: -1", "line 4: `-1` is not a whole number"),
        ("count: 4", "count: 257", "line 4: `257` is not a whole number"),
        ("kind: nic", "kind: tpu", "line 5: `tpu` is not a device kind; use one of gpu,"),
        ("kind: nic,", "", "line 5: the key `kind` is missing"),
        ("kind: nic,", "kind: nic, count: 2,", "line 5: `count` is 2 but `ids` names 1"),
        ("[nic-3]", "[]", "line 5: `ids` names no device"),
        ("train-42", "Train 42", "line 1: `Train 42` is not a valid composition name"),
        ("[node-1]", "[node-1, node-1]", "line 2: `node-1` is listed twice"),
        ("[node-1]", "[]", "line 2: `hosts` names no host"),
        ("[node-1]", "{count: 0}", "line 2: `0` is not a whole number from 1 to 1024"),
        ("[node-1]", "[a, b]", "line 5: `ids` needs a single host"),
        ("team:", "my team:", "line 6: `my team` is not a valid label key"),
        ("labels:", "lease: soon\nlabels:", "line 6: `soon` is not"),
        ("labels:", "memory: [{size: 512}]\nlabels:", "line 6: a size of 512 B is too small"),
        ("labels:", "memory: [{size: 2PiB}]\nlabels:", "line 6: 2 PiB is over the limit"),
        ("labels:", "memory: [{mode: dax}]\nlabels:", "line 6: give the `size`"),
        ("labels:", "memory: [{region: r, mode: ram}]\nlabels:", "line 6: a region is `dax` only"),
        ("labels:", "memory: [{size: 1G, interleave: 3}]\nlabels:", "line 6: `interleave` is 3"),
        ("labels:", "memory: [{region: r}, {region: r}]\nlabels:", "line 6: this region is listed"),
        (
            "labels:",
            "storage: [{mount: /d, source: s, drives: 2}]\nlabels:",
            "line 6: a source is mounted as it is",
        ),
        ("labels:", "---\nlabels:", "line 7: a second document starts"),
    ];
    let wrong: Vec<_> = (cases.iter())
        .map(|(from, to, expected)| (error(CLEAN.replace(from, to)), expected))
        .filter(|(message, expected)| !message.starts_with(**expected))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(error(b"hosts: [a]\nlabels: {a: caf\xe9}").starts_with("line 2: this is not UTF-8"));
    assert_eq!(error(" \n"), "it is empty");
}

#[test]
fn hostile_documents_are_refused() {
    assert!(error(vec![b'#'; (1 << 20) + 1]).contains("1 MiB"));
    let deep = format!("hosts: [a]\nlease: {}", "[".repeat(100_000));
    let mut bomb = "hosts: [a]\nlease:\n- &l0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!("- &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9));
    }
    for (text, limit) in [(deep, "deeper"), (bomb, "aliases")] {
        // A spec stops at the first value of the wrong type. A reader that takes anything cannot.
        assert!(error(&text).starts_with("line "), "{}", error(&text));
        let anything = document::read::<serde::de::IgnoredAny>(text.as_bytes());
        assert!(anything.unwrap_err().cause.contains(limit));
    }
}

#[test]
fn models_match_by_whole_words() {
    let matches = |query: &str, model| query.parse::<ModelQuery>().unwrap().matches(None, model);
    assert!(matches("h100", "NVIDIA H100 PCIe"));
    assert!(matches("a100-80gb", "NVIDIA A100 PCIe 80GB"));
    assert!(!matches("A10", "NVIDIA A100"));
    assert!(!matches("L40", "NVIDIA L40S"));
}

#[test]
fn a_storage_entry_has_one_spelling() {
    let entry = |text: &str| read(format!("{CLEAN}storage: [{{{text}}}]")).storage;
    let plain = entry("mount: /data, gds: off");
    for text in [
        "mount: //data/, drives: '1', gds: OFF",
        "mount: /data, layout: RAID0, filesystem: XFS, read_only: false, gds: false",
    ] {
        assert_eq!(entry(text), plain, "{text}");
    }
    let full = entry("mount: /d, size: 7.68TB, throughput: 20GB/s, owner: 1000:100, model: pm174x");
    let json = serde_json::json!({"hosts": "h", "storage": full});
    assert_eq!(read(json.to_string()).storage, full);
}

#[test]
fn a_wrong_storage_entry_gets_its_line_and_cause() {
    for (entry, expected) in [
        ("mount: data", "it must start with /"),
        ("mount: /", "it is a system path"),
        ("mount: /etc/cron.d", "/etc/cron.d is a system path"),
        ("mount: /data/../etc", "start none with a dot"),
        ("mount: '/a b'", "use letters, digits"),
        ("mount: /first/in", "the mount points /first and /first/in overlap"),
        ("mount: /d, drive: 2", "did you mean `drives`?"),
        ("mount: /d, drives: 65", "from 1 to 64"),
        ("mount: /d, size: 10", "is not a size"),
        ("mount: /d, volume: ", "this key has no value"),
        ("mount: /d, volume: v, drives: 2", "a volume has its drives already"),
        ("mount: /d, gds: required", "use one of require, prefer, off"),
        ("mount: /d, owner: alice", "give numbers"),
        ("mount: /d, read_only: true", "scratch starts empty"),
    ] {
        let error = error(format!("{CLEAN}storage:\n  - {{mount: /first}}\n  - {{{entry}}}\n"));
        assert!(error.starts_with("line 9: ") && error.contains(expected), "{entry}: {error}");
    }
}
