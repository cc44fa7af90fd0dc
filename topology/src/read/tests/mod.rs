//! One made-up server in each format: a GPU, a drive and a NIC under a switch, with ACS redirect
//! above the NIC, and a second GPU on the other socket.

mod archives;
mod cuts;
mod formats;
mod pasting;

use laneyard_api::machine::{Function, Machine};
use laneyard_api::{Address, PathClass};

use super::{Reading, read_capture};
use crate::path_class;

const LISTING: &str = include_str!("fixtures/lspci-vvv.txt");
const TREE: &str = include_str!("fixtures/lspci-tv.txt");
const HWLOC: &str = include_str!("fixtures/hwloc.xml");
const NCCL: &str = include_str!("fixtures/nccl.xml");
const GDSCHECK: &str = include_str!("fixtures/gdscheck.txt");

const GPU: &str = "19:00.0";
const DRIVE: &str = "18:00.0";
const NIC: &str = "1a:00.0";
const FAR_GPU: &str = "98:00.0";
const REDIRECTING_PORT: &str = "17:02.0";

fn address(short: &str) -> Address {
    format!("0000:{short}").parse().unwrap()
}

#[track_caller]
fn read(bytes: impl AsRef<[u8]>) -> Reading {
    read_capture(bytes.as_ref()).unwrap()
}

/// What a capture says, if it raises no warning.
#[track_caller]
fn machine(bytes: impl AsRef<[u8]>) -> Machine {
    let reading = read(bytes);
    assert_eq!(reading.warnings, [""; 0]);
    reading.machine
}

#[track_caller]
fn function<'a>(machine: &'a Machine, short: &str) -> &'a Function {
    &machine.functions[&address(short)]
}

/// From the first GPU to each of these.
fn classes<const N: usize>(machine: &Machine, peers: [&str; N]) -> [PathClass; N] {
    peers.map(|peer| path_class(machine, address(GPU), address(peer)))
}

fn lines_where(text: &str, is_kept: impl Fn(&str) -> bool) -> String {
    text.split_inclusive('\n').filter(|line| is_kept(line)).collect()
}

/// The entries of the listing for these functions.
fn selection(addresses: &[&str]) -> String {
    let is_chosen = |entry: &&str| addresses.iter().any(|address| entry.starts_with(address));
    LISTING.split_inclusive("\n\n").filter(is_chosen).collect()
}

/// The configuration space of a root port above bus 19 with ACS redirect on, or of the GPU there.
fn config(is_port: bool) -> Vec<u8> {
    let mut config = vec![0; 4096];
    let mut put = |at: usize, bytes: &[u8]| config[at..at + bytes.len()].copy_from_slice(bytes);
    put(0x34, &[0x40]);
    put(0x40, &[0x10, 0, 0x02, 0, 0, 0, 0, 0, 0x20, 0, 0, 0, 0x05, 0x01, 0, 0, 0, 0, 0x05, 0x01]);
    if is_port {
        put(0, &[0x86, 0x80, 0x2a, 0x35, 0, 0, 0x10, 0, 0, 0, 0x04, 0x06, 0, 0, 0x01]);
        put(0x18, &[0x15, 0x19, 0x19]);
        put(0x42, &[0x42]);
        put(0x100, &[0x01, 0, 0x01, 0x22]);
        put(0x220, &[0x0d, 0, 0x01, 0, 0x1f, 0, 0x1d, 0]);
    } else {
        put(0, &[0xde, 0x10, 0x31, 0x23, 0, 0, 0x10, 0, 0, 0, 0x02, 0x03]);
    }
    config
}

/// Those two as `lspci -n` dumps this many bytes of them.
fn dump(length: usize) -> String {
    let mut text = String::new();
    for (heading, is_port) in
        [("15:01.0 0604: 8086:352a", true), ("19:00.0 0302: 10de:2331", false)]
    {
        text += heading;
        for (offset, byte) in config(is_port)[..length].iter().enumerate() {
            if offset % 16 == 0 {
                text += &format!("\n{offset:02x}:");
            }
            text += &format!(" {byte:02x}");
        }
        text += "\n\n";
    }
    text
}
