//! What `laneyard doctor` makes of them: no false alarm, and no false comfort.

use std::collections::BTreeMap;
use std::process::Command;

use laneyard_api::machine::Machine;
use laneyard_api::{PathClass, Verdict};
use laneyard_topology::{gpus, healthy_host, read_capture, report};

use super::*;

fn doctor(files: &[PathBuf]) -> Value {
    let mut command = Command::new(crate::binary());
    let ran = command.args(["doctor", "--output", "json"]).args(files).output().unwrap();
    serde_json::from_slice(&ran.stdout)
        .unwrap_or_else(|_| panic!("{files:?}: {}", String::from_utf8_lossy(&ran.stderr)))
}

fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().unwrap()
}

/// The findings, of the machine or of any path, that say something is wrong.
fn alarms(report: &Value) -> Vec<&Value> {
    let lists = items(report, "paths").iter().chain([report]).map(|it| items(it, "findings"));
    lists.flatten().filter(|finding| finding["severity"] != "unknown").collect()
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn doctor_reports_on_every_capture() {
    for (name, _) in expected("") {
        let (machine, report) = (read(&name).machine, doctor(&files(&name)));
        let found: Vec<_> = items(&report, "gpus").iter().map(|it| it["address"].clone()).collect();
        assert_eq!(addresses(&found.into()), gpus(&machine), "{name}");
        // Only this one shows anything of the software.
        let is_ready = |path: &Value| path["verdict"] == "ready";
        assert!(name == ASUS || !items(&report, "paths").iter().any(is_ready), "{name}");
    }
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn idle_gpus_and_contradictory_boot_options_raise_no_alarm() {
    let machine = read(ASUS).machine;
    assert!(gpus(&machine).iter().all(|gpu| machine.functions[gpu].link.generation == Some(1)));
    let report = doctor(&files(ASUS));
    assert_eq!(alarms(&report), [&Value::Null; 0]);
    assert_eq!(report["system"]["iommu"], "off");
    for gpu in items(&report, "gpus") {
        assert_eq!(
            (&gpu["link_generation"], &gpu["bar1_bytes"]),
            (&4.into(), &(64_u64 << 30).into())
        );
    }
    let without_gdscheck = ["lspci-tv.txt", "grub-cmdline.txt"].map(|file| path(ASUS).join(file));
    assert_eq!(doctor(&without_gdscheck)["system"]["iommu"], Value::Null);
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn acs_off_the_path_and_a_bar_in_region_2_raise_no_alarm() {
    let report = doctor(&files(H100));
    assert_eq!(alarms(&report), [&Value::Null; 0]);
    assert!(items(&report, "gpus").iter().all(|gpu| gpu["bar1_bytes"] == 128_u64 << 30));
    // With sound software, nothing in its hardware keeps any GPU from the drive beside it.
    let paths = judged(read(H100).machine);
    let pairs = &expected(H100)[0].1["derived"]["gpu_nvme_under_one_switch"];
    for pair in pairs.as_array().unwrap() {
        let [gpu, drive] = ["gpu", "nvme"].map(|end| address(pair[end].as_str().unwrap()));
        assert_eq!(paths[&(gpu, drive)], (PathClass::Pix.to_string(), true));
    }
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn acs_that_an_ordinary_user_could_not_read_is_unknown() {
    let machine = read("sysfs/32intel64-2p8co2t+8ve.tar.bz2").machine;
    assert!(!machine.functions.is_empty() && machine.functions.values().all(|it| it.acs.is_none()));
}

/// The class of each path and whether it would be ready, were the software sound.
fn judged(machine: Machine) -> BTreeMap<(Address, Address), (String, bool)> {
    let Machine { functions, is_outline, .. } = machine;
    let machine = Machine { functions, is_outline, ..healthy_host() };
    let paths = report(&machine, &gpus(&machine)).paths.into_iter();
    let ready = Verdict::Ready.into();
    paths
        .map(|it| {
            ((it.from, it.to), (it.judgement.class.to_string(), it.judgement.verdict == ready))
        })
        .collect()
}

#[test]
#[ignore = "needs captures; run scripts/lab captures"]
fn a_cut_off_capture_gives_no_wrong_class_and_no_wrong_ready() {
    const CUTS: usize = 25;
    let joined = |name: &str| files(name).iter().flat_map(|it| fs::read(it).unwrap()).collect();
    let mut captures: Vec<(String, Vec<u8>)> =
        expected("").into_iter().map(|(name, _)| (name.clone(), joined(&name))).collect();
    // These give a cut something to hide.
    for (sound, faulty) in [
        ("ACSCtl:\tSrcValid- TransBlk- ReqRedir-", "ACSCtl:\tSrcValid- TransBlk- ReqRedir+"),
        ("Width x16 (ok)", "Width x8 (downgraded)"),
        ("in use: nvidia", "in use: nouveau"),
    ] {
        let text = fs::read_to_string(path(H100)).unwrap().replace(sound, faulty);
        captures.push((format!("{H100} with {faulty}"), text.into_bytes()));
    }
    let (mut random, mut counts) = (fastrand::Rng::with_seed(4), BTreeMap::<_, usize>::new());
    for (name, bytes) in captures {
        let whole = read_capture(&bytes).unwrap();
        let truth = judged(whole.machine);
        for length in (0..CUTS).map(|_| random.usize(..bytes.len())) {
            let Ok(cut) = read_capture(&bytes[..length]) else {
                *counts.entry("refused").or_default() += 1;
                continue;
            };
            let is_silent = cut.warnings.is_empty();
            *counts.entry(if is_silent { "silent" } else { "warned" }).or_default() += 1;
            // Nothing can show a cut at the end of an entry, or between a folder's commands.
            let line = bytes[..length].rsplit(|byte| *byte == b'\n').next().unwrap();
            let rest = bytes[length..].split(|byte| *byte == b'\n').take(2).collect::<Vec<_>>();
            let ends_entry = rest.iter().any(|it| it.is_empty())
                || bytes[..length].ends_with(b"\n\n")
                || line.trim_ascii_start().starts_with(b"Kernel ");
            let is_heading = !bytes[..length].trim_ascii_end().contains(&b'\n');
            assert!(!is_silent || ends_entry || is_heading || name == ASUS, "{name} at {length}");
            for (pair, (class, is_ready)) in judged(cut.machine) {
                let context = format!("{name} at {length}: {pair:?}");
                assert!(class == "unknown" || class == truth[&pair].0, "{context}: {class}");
                assert!(!is_ready || truth[&pair].1, "{context}");
            }
        }
    }
    println!("cuts: {counts:?}");
}
