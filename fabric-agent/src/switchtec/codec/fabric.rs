//! A PAX fabric: its chips, their ports, binding, and the queue of events.

use std::fmt;

use super::chip::{Generation, Link, Seat, version};
use super::database::{self, Pdfid};
use super::{
    Call, Decoded, PAYLOAD_BYTES, Spot, all, body, dword, ignore, malformed, port, split, take,
    word,
};

const LOCAL_CHIP: u16 = 0x81;
const TOPOLOGY: u16 = 0x82;
const BINDING: u16 = 0x84;
const EVENTS: u16 = 0x89;

const CHIPS: u8 = 16;
/// The most functions that one logical port holds.
pub(crate) const FUNCTIONS: usize = 8;
const PORTS_PER_STACK: u8 = 8;
const PORT_BYTES: usize = 32;
/// A topology's header grows with the stacks of a generation, and may or may not be padded.
const TOPOLOGY_HEADER_BYTES: [usize; 4] = [56, 64, 60, 52];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Unused,
    Fabric,
    Device,
    Host,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Topology {
    pub(crate) chip: u8,
    pub(crate) ports: Vec<(Link, Purpose)>,
}

/// What is at the far end of a fabric port.
#[derive(Debug, PartialEq)]
pub(crate) struct Neighbour {
    pub(crate) spot: Spot,
    pub(crate) firmware: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Events {
    pub(crate) taken: Vec<Event>,
    pub(crate) left: u16,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Event {
    chip: u8,
    code: u8,
    data: Vec<u8>,
}

fn chip(id: u8) -> Decoded<u8> {
    if id < CHIPS { Ok(id) } else { malformed(format!("names a chip {id}")) }
}

pub(crate) fn local_chip() -> Call<u8> {
    Call::new("read the chip's id", LOCAL_CHIP, [], 1, |mut output| {
        chip(take::<1>(&mut output)?[0])
    })
}

/// The chip that is asked, and those that it can reach.
pub(crate) fn chips() -> Call<Vec<u8>> {
    Call::new("list the chips", database::COMMAND, [0], 88, |mut output| {
        let own = chip(take::<24>(&mut output)?[1])?;
        let found = (0..CHIPS).map(|id| match take::<4>(&mut output)?[1] {
            _ if id == own => Ok(Some(id)),
            0 | 1 => Ok(Some(id)),
            _ => Ok(None),
        });
        found.filter_map(Result::transpose).collect()
    })
}

pub(crate) fn neighbour(port_number: u8) -> Call<Option<Neighbour>> {
    const NOT_ATTACHED: [u16; 2] = [0xff, 0xffff];
    Call::new("follow a fabric link", database::COMMAND, [4, port_number], 32, |mut output| {
        let [.., far_port, far_chip] = take::<18>(&mut output)?;
        if NOT_ATTACHED.contains(&word(&mut output)?) {
            return Ok(None);
        }
        let spot = Spot { chip: chip(far_chip)?, port: port(far_port)? };
        Ok(Some(Neighbour { spot, firmware: version(dword(&mut output)?) }))
    })
}

/// Gives a status whose values are not published, so it decides nothing.
pub(crate) fn bind(host: Spot, logical: u8, functions: &[Pdfid]) -> Call<u8> {
    let mut input = vec![1, host.chip, host.port, logical];
    for (count, function) in (1..).zip(functions) {
        input.extend(function.to_le_bytes());
        input.extend([u8::from(count < functions.len()), 0]);
    }
    input.resize(4 + 4 * FUNCTIONS, 0);
    Call::new("bind", BINDING, input, 4, status)
}

/// Empties a logical port. Gives a status, as binding does.
pub(crate) fn unbind(host: Spot, logical: u8) -> Call<u8> {
    Call::new("unbind", BINDING, [2, host.chip, host.port, logical, 0, 0, 0, 0], 1, status)
}

fn status(mut output: &[u8]) -> Decoded<u8> {
    take(&mut output).map(|[status]| status)
}

pub(crate) fn topology_start() -> Call<()> {
    Call::new("start a dump of the ports", TOPOLOGY, [1], 1, ignore)
}

/// In bytes, once the dump is ready.
pub(crate) fn topology_size() -> Call<Option<u16>> {
    Call::new("await a dump of the ports", TOPOLOGY, [2], 4, |mut output| {
        match (take::<2>(&mut output)?[0], word(&mut output)?.checked_mul(4)) {
            (2, _) => Ok(None),
            (3, Some(bytes)) => Ok(Some(bytes)),
            (3, None) => malformed("announces too large a dump"),
            (status, _) => malformed(format!("says that the dump has failed (status {status})")),
        }
    })
}

pub(crate) fn topology_piece(generation: Generation, offset: u16) -> Call<Vec<u8>> {
    let action = if generation == Generation::Five { 5 } else { 3 };
    let input = [[action, 0], offset.to_le_bytes()].concat();
    Call::new("dump the ports", TOPOLOGY, input, 1004, |mut output| {
        let (_, dwords) = (word(&mut output)?, word(&mut output)?);
        body(&mut output, dwords.into(), 0).map(Vec::from)
    })
}

pub(crate) fn topology_finish() -> Call<()> {
    Call::new("end a dump of the ports", TOPOLOGY, [4], 1, ignore)
}

/// The header ends with a map of the ports that follow it, which shows what size it has.
pub(crate) fn topology(dump: &[u8]) -> Decoded<Topology> {
    let fits = TOPOLOGY_HEADER_BYTES.into_iter().find_map(|bytes| {
        let (header, list) = dump.split_at_checked(bytes)?;
        let map = u64::from_le_bytes(*header.last_chunk()?);
        let list = list.get(..map.count_ones() as usize * PORT_BYTES)?;
        let mut ids = list.chunks(PORT_BYTES).map(|entry| entry[0]);
        let listed = ids.try_fold(0, |bits, id| Some(bits | 1_u64.checked_shl(id.into())?))?;
        (map != 0 && listed == map).then_some((header[0], list))
    });
    let Some((id, list)) = fits else { return malformed("lists other ports than it maps") };
    Ok(Topology { chip: chip(id)?, ports: all(list, topology_port)? })
}

fn topology_port(rest: &mut &[u8]) -> Decoded<(Link, Purpose)> {
    let [number, purpose, .., max_lanes, lanes, _, rate, state, _, _, _] =
        take::<PORT_BYTES>(rest)?;
    let purpose = match purpose {
        0 => Purpose::Unused,
        1 => Purpose::Fabric,
        2 => Purpose::Device,
        3 => Purpose::Host,
        _ => return malformed(format!("gives port {number} the unknown type {purpose}")),
    };
    // L0, Recovery, L0s and L1.
    let trained = matches!(state, 3 | 4 | 8 | 9).then_some((lanes, rate));
    let seat = Seat { stack: number / PORTS_PER_STACK, port: number % PORTS_PER_STACK };
    Ok((Link { port: port(number)?, seat, max_lanes, trained }, purpose))
}

/// Takes the oldest events off the queue. Asking for none only counts them.
pub(crate) fn events(most: u16) -> Call<Events> {
    const OVERFLOW: u16 = 0x8000;
    let input = [[1, 0], most.to_le_bytes()].concat();
    Call::new("read the events", EVENTS, input, PAYLOAD_BYTES, |mut output| {
        let (count, left) = (word(&mut output)?, word(&mut output)? & !OVERFLOW);
        let taken = (0..count).map(|_| event(&mut output)).collect::<Decoded<_>>()?;
        Ok(Events { taken, left })
    })
}

fn event(rest: &mut &[u8]) -> Decoded<Event> {
    let (bytes, [code, chip]) = (word(rest)?, take(rest)?);
    let Some(bytes) = bytes.checked_sub(4) else { return malformed("has an event of no size") };
    Ok(Event { chip, code, data: split(rest, bytes.into())?.to_vec() })
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, port) = match (self.code, &self.data[..]) {
            (code @ (6 | 7), &[chip, port, logical, _, low, high, ..]) => {
                let (function, how) = (
                    Pdfid::from_le_bytes([low, high]),
                    if code == 6 { "bound to" } else { "unbound from" },
                );
                let host = Spot { chip, port }.name();
                return write!(f, "function {function:#06x} {how} port {logical} of {host}");
            }
            (0, &[port, ..]) => ("host's link up", port),
            (1, &[port, ..]) => ("host's link down", port),
            (2, &[port, ..]) => ("device added", port),
            (3, &[port, ..]) => ("device removed", port),
            (13, &[port, ..]) => ("PCI Express error", port),
            (4, _) => return write!(f, "fabric link up on chip {}", self.chip),
            (5, _) => return write!(f, "fabric link down on chip {}", self.chip),
            (code, _) => return write!(f, "event {code} on chip {}", self.chip),
        };
        write!(f, "{what} at {}", Spot { chip: self.chip, port }.name())
    }
}
