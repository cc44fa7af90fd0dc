//! A capture that is cut off says so, and states nothing that the whole one does not.

use laneyard_api::Verdict;
use serde_json::Value;

use super::*;
use crate::{healthy_host, judge_drive, judge_peer};

/// Whether `part` says nothing but what `whole` says.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        (Value::String(text), _) if text == "unknown" => true,
        (Value::Object(part), Value::Object(whole)) => part.iter().all(|(key, value)| {
            // A name may be short and a class less exact, which no rule minds.
            let subclass = |class: &Value| class.as_u64().map(|class| class >> 8);
            whole.get(key).is_some_and(|all| match key.as_str() {
                "name" => true,
                "class" => value.is_null() || subclass(value) == subclass(all),
                _ => is_within(value, all),
            })
        }),
        _ => part == whole,
    }
}

/// Keeps what `keep` leaves of the text, for offsets that are seeded or at the end of a line.
fn cut(text: &str, keep: fn(&str, usize) -> &str, mut check: impl FnMut(&str, &Reading)) {
    let mut random = fastrand::Rng::with_seed(7);
    let whole = serde_json::to_value(read(text).machine).unwrap();
    let line_ends = text.match_indices('\n').map(|(at, _)| at + 1).take(200);
    for offset in line_ends.chain((0..400).map(|_| random.usize(..text.len()))) {
        let part = keep(text, offset);
        if let Ok(reading) = read_capture(part.as_bytes()) {
            let found = serde_json::to_value(&reading.machine).unwrap();
            assert!(is_within(&found, &whole), "{part}\n{found:#}");
            check(part, &reading);
        }
    }
}

fn head(text: &str, offset: usize) -> &str {
    &text[..offset]
}

fn tail(text: &str, offset: usize) -> &str {
    &text[offset..]
}

#[test]
fn a_cut_listing_warns_unless_it_ends_with_an_entry() {
    for text in [LISTING, &dump(4096)] {
        cut(text, head, |part, reading| {
            let rest = text[part.len()..].trim_start_matches(|c| c != '\n');
            let ends_entry = part.ends_with("\n\n") || rest.starts_with("\n\n");
            let ends_entry = ends_entry || text[part.len()..].starts_with('\n');
            // One heading alone is what plain `lspci -s` prints.
            let is_heading = part.trim_end().lines().count() == 1;
            assert!(ends_entry || is_heading || !reading.warnings.is_empty(), "{part}");
        });
    }
}

#[test]
fn a_cut_tree_or_document_warns() {
    for text in [HWLOC, NCCL, TREE] {
        // Nothing shows that the last name in a tree is short.
        let end = text.rfind("VIDIA Corp").unwrap_or(text.trim_end().len());
        cut(text, head, |part, reading| {
            assert!(part.len() >= end || !reading.warnings.is_empty(), "{part}");
        });
    }
}

#[test]
fn a_capture_that_lost_its_start_or_the_end_of_gdscheck_invents_nothing() {
    let mut readings = 0;
    for text in [LISTING, TREE, &dump(256)] {
        cut(text, tail, |_, _| readings += 1);
    }
    cut(
        &format!("{LISTING}{GDSCHECK}"),
        |text, at| &text[..text.len() - at % GDSCHECK.len()],
        |_, _| {},
    );
    assert!(readings > 500, "only {readings} could be read");
}

#[test]
fn no_cut_hides_a_fault_behind_ready() {
    // With sound software, the verdicts turn on the capture alone.
    let is_ready = |reading: &Reading| {
        let machine = Machine { functions: reading.machine.functions.clone(), ..healthy_host() };
        let drive = judge_drive(&machine, address(GPU), address(DRIVE));
        let peer = judge_peer(&machine, address(GPU), address(FAR_GPU));
        [drive, peer].map(|path| path.verdict == Verdict::Ready.into())
    };
    assert_eq!(is_ready(&read(LISTING)), [true, true]);
    for (path, function, sound, faulty) in [
        (0, "17:00.0", "ReqRedir- CmpltRedir-", "ReqRedir+ CmpltRedir+"),
        (0, "17:01.0", "EgressCtrl- DirectTrans-", "EgressCtrl+ DirectTrans-"),
        (0, DRIVE, "LnkSta:\tSpeed 16GT/s, Width x4", "LnkSta:\tSpeed 16GT/s, Width x1"),
        (0, DRIVE, "in use: nvme", "in use: vfio-pci"),
        (0, GPU, "(downgraded), Width x16", "(downgraded), Width x8"),
        (1, FAR_GPU, "at 310000000000", "at <unassigned>"),
        (1, FAR_GPU, "in use: nvidia", "in use: nouveau"),
    ] {
        // The faulty entry comes last, so that a cut takes its fault and little else.
        let entry = selection(&[function]);
        let text = LISTING.replace(&entry, "") + &entry.replace(sound, faulty);
        assert!(!is_ready(&read(&text))[path], "{faulty}");
        for length in (text.len() - entry.len()..text.len()).step_by(11) {
            assert!(!is_ready(&read(&text[..length]))[path], "{faulty}: {}", &text[..length]);
        }
    }
}

#[test]
fn a_narrow_link_is_not_ready_just_because_its_port_was_cut_off() {
    let verdict = |listing: &str| {
        let machine = read(format!("{TREE}{GDSCHECK}\n{listing}")).machine;
        judge_peer(&machine, address(GPU), address(FAR_GPU)).verdict
    };
    let narrow = |text: &str| text.replace("(downgraded), Width x16", "(downgraded), Width x8");
    let end = &LISTING[LISTING.find(GPU).unwrap()..];
    assert_eq!(verdict(end), Verdict::Ready.into());
    assert_eq!(verdict(&narrow(LISTING)), Verdict::Degraded.into());
    assert_eq!(verdict(&narrow(end)), Verdict::Unknown.into());
}
