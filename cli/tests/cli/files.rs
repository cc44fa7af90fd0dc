//! Files as people save them, and as they get them wrong.

use crate::{site, start_demo};

const SPEC: &str = "name: a\nhosts: [node-1]\ndevices:\n  - {kind: gpu, count: 4, model: H100}\n";

/// With a byte order mark and CRLF, in UTF-8 and in UTF-16.
fn as_windows_saves(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()]
}

fn alias_bomb(key: &str) -> String {
    let level = |n: usize| format!("- &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(9));
    format!("{key}:\n- &l0 [x]\n{}", (1..12).map(level).collect::<String>())
}

#[test]
fn a_composition_is_the_same_however_it_is_saved_and_a_wrong_one_changes_nothing() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.write("a.yaml", SPEC);
    let clean = site.json("apply -f a.yaml");
    for saved in
        as_windows_saves(&SPEC.replace("gpu", "GPU").replace("H100", "h100").replace('4', "\"4\""))
    {
        site.write("a.yaml", saved);
        assert_eq!(site.json("apply -f a.yaml"), clean);
    }
    for (wrong, complaint) in [
        (
            SPEC.replace("count", "cuont"),
            "a.yaml: line 4: unknown key `cuont`; did you mean `count`?",
        ),
        (SPEC.replace("name", "nmae"), "a.yaml: line 1: unknown key `nmae`; did you mean `name`?"),
        (SPEC.replace("name: a\n", ""), "a.yaml: the key `name` is missing"),
        (format!("{SPEC}hosts: [node-2]"), "a.yaml: line 5: the key `hosts` appears twice"),
        (format!("{SPEC}{}", alias_bomb("memory")), "aliases expanded"),
        (format!("{SPEC}#{}", " ".repeat(1 << 20)), "limit of 1 MiB"),
    ] {
        site.write("a.yaml", wrong);
        let said = site.refused("apply -f a.yaml");
        assert!(said.contains(complaint), "{said}");
    }
    assert_eq!(site.json("compositions show a"), clean);
}

#[test]
fn configuration_is_read_however_it_is_saved() {
    let site = site();
    let config = "# Ours.\nlisten: 127.0.0.1:0\ndata_dir: here\nnames: director.example\n";
    for saved in as_windows_saves(config) {
        site.write("director.yaml", saved);
        let (_director, greeting) = site.serve("director", "director --config director.yaml");
        assert!(greeting["url"].as_str().unwrap().starts_with("https://director.example:"));
        assert!(site.path("here/laneyard.db").exists());
    }
}

#[test]
fn a_wrong_configuration_or_rack_gets_its_line_and_creates_nothing() {
    let site = site();
    let agent = "name: x\nstate_dir: made\ndirector: https://127.0.0.1:1\n";
    let drive = "  - {slot: 1, kind: nvme, serial: S, image: /a}\n";
    for (command, text, complaint) in [
        (
            "director --config",
            "data_dir: made\nlisen: x".to_owned(),
            "line 2: unknown key `lisen`; did you mean `listen`?",
        ),
        (
            "director --config",
            "data_dir: made\nlisten: 7443".to_owned(),
            "line 2: `7443` is not an address",
        ),
        (
            "host-agent --config",
            agent.replace("https", "http"),
            "line 3: the director's URL must be like",
        ),
        (
            "host-agent --config",
            format!("{agent}token: lye_12"),
            "line 4: this is not a whole enrolment token",
        ),
        (
            "fabric-agent --config",
            format!("{agent}qemu:\n guests: []\n devices:\n{drive}{drive}"),
            "line 8: slot 1 is used twice",
        ),
        (
            "demo --data-dir made --rack",
            "hosts: []\nchasis: []".to_owned(),
            "line 2: unknown key `chasis`",
        ),
        ("demo --data-dir made --rack", alias_bomb("hosts"), "line 2"),
        ("demo --data-dir made --rack", "[".repeat(100_000), "deeper"),
    ] {
        site.write("file", text);
        let said = site.refused(&format!("{command} file"));
        assert!(said.starts_with("error: file: ") && said.contains(complaint), "{said}");
        assert!(!site.path("made").exists());
    }
    assert!(site.refused("demo --rack /dev/zero").contains("limit of 1 MiB"));
}
