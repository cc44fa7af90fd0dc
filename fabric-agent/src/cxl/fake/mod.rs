//! A CXL switch over a [`Board`], behind a mailbox or an emulator's framing. It lays out its
//! replies by itself, and shares no code with the driver.

mod device;
mod switch;
mod wires;

use std::fmt::Write;
use std::io;
use std::path::Path;

use laneyard_api::Partitioning;

pub(super) use self::switch::Switch;
#[cfg(test)]
pub(super) use self::wires::serve_message;
use crate::fake::{Board, Card, HOSTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// Keeps to the standard, has every sort of memory, and is reached as QEMU's registers are.
    Mailbox,
    Cse,
    Opencis,
}

impl Variant {
    pub const ALL: [Self; 3] = [Self::Mailbox, Self::Cse, Self::Opencis];

    /// Neither emulator has dynamic capacity.
    fn shows(self, card: &Card) -> bool {
        self == Self::Mailbox || card.memory != Some(Partitioning::Dynamic)
    }
}

/// Returns the configuration of a fabric agent for it, without `name` and `director`.
pub fn start(board: &Board, folder: &Path, variant: Variant) -> io::Result<String> {
    let switch = Switch::new(board, variant);
    let route = match variant {
        Variant::Mailbox => wires::mailbox(switch, folder)?,
        Variant::Cse => wires::cse(switch)?,
        Variant::Opencis => wires::opencis(switch)?,
    };
    let (mut sizes, mut devices) = (Vec::new(), Vec::new());
    for (port, card) in board.state().cards.iter().filter(|(_, it)| variant.shows(it)) {
        let kind = match card.class >> 16 {
            0x01 => "nvme",
            0x02 => "nic",
            0x03 => "gpu",
            0x05 => "memory",
            _ => "other",
        };
        devices.push(format!("{{port: cxl/{port}, pci_id: \"{}\", kind: {kind}}}", card.pci_id));
        if card.memory == Some(Partitioning::Whole) && variant != Variant::Mailbox {
            sizes.push(format!("{port}: 4GiB"));
        }
    }
    let (sizes, devices) = (sizes.join(", "), devices.join(",\n  "));
    let mut config = format!("cxl:\n  {route}\n  memory_sizes: {{{sizes}}}\nhosts:\n");
    for (number, port) in (1..).zip(HOSTS) {
        let places = "slots: {1: 1, 2: 2, 3: 3}, memory_slots: {4: 4, 5: 5}";
        writeln!(config, "  - {{host: h{number}, port: cxl/{port}, {places}}}")
            .map_err(io::Error::other)?;
    }
    Ok(format!("{config}devices: [\n  {devices}]\n"))
}

/// A return code and a payload. None if there is to be no reply.
type Answer = Option<(u16, Vec<u8>)>;

const STARTED: u16 = 1;
const INVALID: u16 = 2;
const UNSUPPORTED: u16 = 3;
const BUSY: u16 = 6;

fn code(code: u16) -> Answer {
    Some((code, Vec::new()))
}

fn success(payload: Vec<u8>) -> Answer {
    Some((0, payload))
}

/// `size` bytes that are zero but for some numbers, each given with its offset and its width.
fn record(size: usize, numbers: &[(usize, usize, u64)]) -> Vec<u8> {
    let mut bytes = vec![0; size];
    for (at, width, value) in numbers {
        bytes[*at..at + width].copy_from_slice(&value.to_le_bytes()[..*width]);
    }
    bytes
}

fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes.iter().skip(at).take(width).rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn firmware(revision: &str) -> Answer {
    let mut reply = record(80, &[(0, 1, 2), (1, 1, 2)]);
    reply[16..19].copy_from_slice(b"old");
    reply[32..32 + revision.len()].copy_from_slice(revision.as_bytes());
    success(reply)
}

fn background(is_running: bool, opcode: u16, result: u16) -> Answer {
    let status = if is_running { 40 << 1 | 1 } else { 100 << 1 };
    success(record(8, &[(0, 1, status), (2, 2, opcode.into()), (4, 2, result.into())]))
}
