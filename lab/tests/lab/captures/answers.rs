//! Trees, registers and path classes.

use std::process::Command;

use laneyard_api::PathClass;
use laneyard_api::machine::{Acs, Function, LinkState, Machine, PortRole, Upstream};
use laneyard_topology::{gpus, nics, nvme_controllers, path_class, read_capture};
use serde_json::json;

use super::*;

/// The bridges above a function from the top down, and the root bus if they reach it.
fn placement(machine: &Machine, mut at: Address) -> (Vec<Address>, Option<String>) {
    let mut above = Vec::new();
    while let Upstream::Bridge(bridge) = machine.functions[&at].upstream {
        above.insert(0, bridge);
        at = bridge;
    }
    let is_root = machine.functions[&at].upstream == Upstream::HostBridge;
    (above, is_root.then(|| format!("{:04x}:{:02x}", at.domain, at.bus)))
}

fn in_lspci_words(link: LinkState) -> Option<String> {
    let speed = ["2.5", "5", "8", "16", "32", "64"][usize::from(link.generation?) - 1];
    Some(format!("{speed}GT/s x{}", link.lanes.unwrap_or(0)))
}

fn redirects(function: &Function) -> bool {
    matches!(function.acs, Some(Acs::Control(control)) if control & 0x2c != 0)
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn dumps_and_archives_agree_with_lspci() {
    let mut compared = 0;
    for (name, answers) in [expected("lspci-hex/"), expected("sysfs/")].concat() {
        let (machine, oracle) = (read(&name).machine, &answers["oracle"]);
        let count = oracle.get("function_count").unwrap_or(&answers["listing"]["pci_entries"]);
        // This archive has a bridge's folder but not its link, so lspci does not see it.
        let unlisted = name.ends_with("8ve.tar.bz2").then(|| address("0000:5f:03.0"));
        let is_listed = |at: &&Address| Some(**at) != unlisted;
        assert_eq!(json!(machine.functions.keys().filter(is_listed).count()), *count, "{name}");
        for (at, said) in by_address(&oracle["devices"]) {
            let found = &machine.functions[&at];
            let role = said["port_type"].as_str().map(|role| match role {
                "Root Port" => PortRole::RootPort,
                "Upstream Port" => PortRole::UpstreamPort,
                "Downstream Port" => PortRole::DownstreamPort,
                _ if role.ends_with("Endpoint") => PortRole::Endpoint,
                _ => PortRole::Other,
            });
            assert_eq!(found.role, role, "{name} {at}");
            let above: Vec<_> =
                placement(&machine, at).0.iter().filter(is_listed).copied().collect();
            assert_eq!(above, addresses(&said["upstream"]), "{name} {at}");
            let control = found.acs.and_then(|acs| match acs {
                Acs::Control(control) => Some(control),
                Acs::Absent => None,
            });
            let flags = said["acs_ctl"].as_str().map(|flags| {
                (0..)
                    .zip(flags.split(' '))
                    .map(|(bit, it)| u16::from(it.ends_with('+')) << bit)
                    .sum()
            });
            // Of this one only the text reaches ACS, and lspci reads only the bytes.
            let flags = if name.ends_with("cap-dpc.txt") { Some(0) } else { flags };
            assert_eq!(control, flags, "{name} {at}");
            let ours = json!({
                "id": found.id,
                "class": found.class.map(|class| format!("{:04x}", class >> 8)),
                "link_cap": in_lspci_words(found.link_limit),
                "link_sta": in_lspci_words(found.link),
                "max_payload": found.max_payload_bytes,
            });
            // Sysfs has files for links, which lspci does not read.
            let is_said = |key: &str| said.get(key).is_some() || name.starts_with("lspci");
            for (key, value) in ours.as_object().unwrap().iter().filter(|(key, _)| is_said(key)) {
                assert_eq!(*value, said[key], "{name} {at} {key}");
            }
            compared += 1;
        }
    }
    println!("{compared} functions agree with lspci");
}

/// lspci prints each dump again in each of its styles, and all must read as the bytes do.
#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn every_style_of_lspci_reads_as_the_bytes_do() {
    let styles = [
        "-vvv", "-Dnnvvv", "-nvv", "-PPvvv", "-v", "-nn", "-t", "-tv", "-tvnn", "-x", "-xxx",
        "-vvvxxxx",
    ];
    for (name, _) in expected("lspci-hex/") {
        let lspci = |style: &str| {
            let ran = Command::new("lspci").arg("-F").arg(path(&name)).arg(style).output().unwrap();
            assert!(ran.status.success(), "lspci {style} of {name}");
            read_capture(&ran.stdout).unwrap_or_else(|error| panic!("{name} {style}: {error}"))
        };
        let bytes = lspci("-xxxx").machine;
        for style in styles {
            let Reading { machine, warnings, .. } = lspci(style);
            assert!(!warnings.iter().any(|it| it.contains("cut")), "{name} {style}: {warnings:?}");
            assert!(machine.functions.keys().eq(bytes.functions.keys()), "{name} {style}");
            for ((at, found), whole) in machine.functions.iter().zip(bytes.functions.values()) {
                let context = format!("{name} {style} {at}");
                assert!(found.id.is_none() || found.id == whole.id, "{context}: {found:?}");
                // lspci draws what it has no bridge for as a root bus.
                let may_not_know =
                    ["-nn", "-x"].contains(&style) && found.upstream == Upstream::Unknown;
                if whole.upstream != Upstream::Unknown && !may_not_know {
                    assert_eq!(found.upstream, whole.upstream, "{context}");
                }
                if style.contains("vv") {
                    let registers = |it: &Function| {
                        let class = it.class.map(|class| class >> 8);
                        (class, it.role, it.link, it.link_limit, it.max_payload_bytes)
                    };
                    assert_eq!(registers(found), registers(whole), "{context}");
                    assert_eq!(redirects(found), redirects(whole), "{context}");
                }
                assert!(found.acs.is_none() || found.acs == whole.acs, "{context}: {found:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn hwloc_files_agree_with_lstopo() {
    for (name, answers) in expected("hwloc/") {
        let (Reading { machine, warnings, .. }, oracle) = (read(&name), &answers["oracle"]);
        assert_eq!(warnings, [""; 0], "{name}");
        assert_eq!(json!(machine.functions.len()), oracle["pci_function_count"], "{name}");
        for (at, said) in by_address(&oracle["placement"]) {
            let (above, root) = placement(&machine, at);
            assert_eq!(above, addresses(&said["upstream"]), "{name} {at}");
            assert_eq!(json!(root), said["root_bus"], "{name} {at}");
            // In these files each package has the NUMA node of its own number.
            if let Some(package) = said["attached_to"].as_str().unwrap().strip_prefix("Package L#")
            {
                assert_eq!(machine.functions[&at].numa_node, package.parse().ok(), "{name} {at}");
            }
        }
    }
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn the_h100_listing_is_read_in_full() {
    let (Reading { machine, warnings, .. }, answers) = (read(H100), &expected(H100)[0].1);
    let oracle = &answers["oracle"];
    assert_eq!(warnings, [""; 0]);
    assert_eq!(json!(machine.functions.len()), oracle["function_count"]);
    let redirecting = machine.functions.iter().filter(|(_, it)| redirects(it)).map(|(at, _)| *at);
    assert!(redirecting.eq(by_address(&oracle["acs_redirect"]).map(|(at, _)| at)));
    for (at, size) in by_address(&oracle["gpu_large_bar"]) {
        let largest = machine.functions[&at].bars.iter().flatten().map(|bar| bar.size.0).max();
        assert_eq!(json!(format!("{}G", largest.unwrap() >> 30)), *size, "{at}");
    }
    for (at, said) in by_address(&oracle["link_sta"]) {
        let words: Vec<_> = said.as_str().unwrap().split(' ').collect();
        let link = in_lspci_words(machine.functions[&at].link);
        assert_eq!(link, Some(format!("{} {}", words[1], words[4])), "{at}");
    }
    for (at, said) in by_address(&answers["derived"]["placement"]) {
        let (above, root) = placement(&machine, at);
        let numa = machine.functions[&at].numa_node;
        assert_eq!(json!({"root_bus": root, "numa": numa, "upstream": above}), *said, "{at}");
    }
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn the_asus_host_has_the_matrix_that_its_owner_published() {
    // The matrix itself is left out, so that it cannot be the source of the answer.
    let lspci = ["lspci-tv.txt", "lspci-vvv-selected.txt"].map(|file| path(ASUS).join(file));
    let Reading { machine, warnings, .. } = read_files(&lspci);
    // Its blank lines were dropped, so nothing marks the end of two entries that have no driver.
    assert!(matches!(&warnings[..], [only] if only.contains("71:00.0 and 1 more")), "{warnings:?}");
    let answers = &expected(ASUS)[0].1;
    assert_eq!(json!(machine.functions.len()), answers["derived"]["function_count"]);
    let columns = addresses(&answers["oracle"]["columns"]);
    assert_eq!(compare(&machine, &answers["oracle"]["matrix"], &columns), (56, vec![]));

    // The page that its owner wrote, with every command on it, says the same as the files.
    let fenced = |file: &PathBuf| format!("```\n$ run\n{}```\n", fs::read_to_string(file).unwrap());
    let page = read_capture(files(ASUS).iter().map(fenced).collect::<String>().as_bytes()).unwrap();
    assert_eq!((&page.machine, page.warnings.len()), (&read(ASUS).machine, 1));
    assert_eq!(page.machine.functions, machine.functions);
}

/// How many pairs of a matrix agree, and the peer and our class for each that does not.
fn compare(
    machine: &Machine,
    rows: &Value,
    columns: &[Address],
) -> (usize, Vec<(Address, PathClass)>) {
    let (mut agreed, mut others) = (0, Vec::new());
    for (from, row) in by_address(rows) {
        let cells: Vec<_> = row.as_str().unwrap().split(' ').collect();
        assert_eq!(cells.len(), columns.len());
        for (to, cell) in columns.iter().zip(cells).filter(|(to, _)| **to != from) {
            match path_class(machine, from, *to) {
                class if class.to_string() == cell => agreed += 1,
                class => others.push((*to, class)),
            }
        }
    }
    (agreed, others)
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn kinds_and_classes_agree_with_the_worked_answers() {
    let (mut agreed, mut unknown) = (0, 0);
    for (name, answers) in expected("") {
        let machine = read(&name).machine;
        for (kind, found) in [
            ("gpus", gpus(&machine)),
            ("nvme", nvme_controllers(&machine)),
            ("nics", nics(&machine)),
        ] {
            let Some(said) = answers["oracle"].get(kind).or(answers["derived"].get(kind)) else {
                continue;
            };
            let said = addresses(said);
            if (name.as_str(), kind) == ("nccl/aws-p5.xml", "nics") {
                // Only a comment says that they are NICs: NCCL asks sysfs for their class.
                assert!(
                    found.is_empty() && said.iter().all(|it| machine.functions.contains_key(it))
                );
                continue;
            }
            let mut in_order = said.clone();
            in_order.sort();
            assert_eq!(found, in_order, "{name} {kind}");
            let (same, others) =
                compare(&machine, &answers["derived"][format!("gpu_x_{kind}")]["rows"], &said);
            // Where hwloc ties a bus to no node, the worked answers say SYS for want of a word.
            for (peer, class) in &others {
                let is_untied = machine.functions[peer].numa_node.is_none();
                assert!(name.starts_with("hwloc/") && is_untied, "{name}: {class} to {peer}");
                assert_eq!(*class, PathClass::Unknown, "{name} {peer}");
            }
            (agreed, unknown) = (agreed + same, unknown + others.len());
        }
    }
    println!("{agreed} classes agree, and {unknown} are unknown for want of a NUMA node");
}
