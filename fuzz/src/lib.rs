//! What every target does: read, then judge, so that absurd trees reach the rules.

use laneyard_api::machine::Machine;
use laneyard_topology::{
    Format, gpus, healthy_host, judge_drive, judge_mount, judge_nic, judge_peer, path_class,
    pruned, read_capture, report,
};
use libfuzzer_sys::Corpus;

/// Input that has turned into another format is left to that format's target.
pub fn read(bytes: &[u8], format: Format) -> Corpus {
    let reading = match read_capture(bytes) {
        Ok(reading) => reading,
        Err(error) => {
            assert_plain(&error.to_string());
            return Corpus::Keep;
        }
    };
    reading.warnings.iter().for_each(|warning| assert_plain(warning));
    let names = reading.machine.functions.values().filter_map(|function| function.name.as_ref());
    names.for_each(|name| assert_plain(name));
    judge(&reading.machine);
    if reading.formats.contains(&format) { Corpus::Keep } else { Corpus::Reject }
}

pub fn judge(machine: &Machine) {
    // With sound software, the rules get as far as the tree.
    let functions = machine.functions.clone();
    let sound = Machine { functions, is_outline: machine.is_outline, ..healthy_host() };
    // The last functions are the deepest, and need not be GPUs to be judged as if they were.
    let last = machine.functions.keys().rev().copied().take(2);
    let ends: Vec<_> = gpus(machine).into_iter().take(2).chain(last).collect();
    for (&from, &to) in ends.iter().zip(ends.iter().cycle().skip(1)) {
        assert_eq!(path_class(machine, from, to), path_class(machine, to, from));
        for judge in [judge_drive, judge_nic, judge_peer] {
            judge(machine, from, to);
            judge(&sound, from, to);
        }
        for mount in machine.mounts.iter().take(4) {
            judge_mount(machine, from, mount);
        }
    }
    report(machine, &ends[..ends.len().min(1)]);
    pruned(machine, &[], &[]);
}

fn assert_plain(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?} could drive a terminal");
}
