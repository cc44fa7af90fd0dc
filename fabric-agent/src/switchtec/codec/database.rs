//! The database in which a PAX keeps its hosts, its devices and their bindings.

use std::ops::RangeInclusive;

use laneyard_api::{Bar, ByteSize, PciId};

use super::fabric::FUNCTIONS;
use super::{
    Call, Decoded, PAYLOAD_BYTES, Spot, all, body, dword, each_once, ignore, malformed, port,
    split, take, word,
};

pub(super) const COMMAND: u16 = 0x83;
/// Several times what the largest chip holds with every port full.
const DUMP_DWORDS: u32 = 1 << 18;
/// A chip may claim more for a piece of a port's dump, but the vendor's library believes only this.
const PORT_PIECE_DWORDS: u32 = 0xf0;
const FUNCTION_BYTES: usize = 36;
const LOGICAL_PORTS: u8 = 32;

/// Names a function of a device throughout the fabric.
pub(crate) type Pdfid = u16;

/// What a dump is of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subject {
    Chip,
    Domain(u8),
    Bay(u8),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Piece {
    pub(crate) offset_dwords: u32,
    pub(crate) data: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Chip {
    pub(crate) id: u8,
    /// Those that it gives to the functions on its own ports.
    pub(crate) pdfids: RangeInclusive<Pdfid>,
    pub(crate) domains: Vec<Domain>,
    pub(crate) bays: Vec<Bay>,
}

/// The virtual switch that one host sees.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Domain {
    pub(crate) id: u8,
    pub(crate) port: u8,
    /// What each logical port holds.
    pub(crate) places: Vec<Vec<Pdfid>>,
}

/// A port for devices.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bay {
    pub(crate) port: u8,
    /// Each has a function or more. There are several only behind a switch.
    pub(crate) devices: Vec<Vec<Function>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) pdfid: Pdfid,
    pub(crate) is_virtual: bool,
    /// A host's port, and a logical port of its domain.
    pub(crate) owner: Option<(Spot, u8)>,
    pub(crate) pci_id: PciId,
    pub(crate) class: u32,
    pub(crate) bars: Vec<Bar>,
}

impl Subject {
    pub(crate) const EACH: [Self; 3] = [Self::Chip, Self::Domain(0), Self::Bay(0)];

    fn input(self, step: u8) -> Vec<u8> {
        let (action, id) = match (self, step) {
            (Self::Chip, _) => (1, 0),
            (Self::Domain(id), 1) => (3, id),
            (Self::Domain(_), _) => (3, 0),
            (Self::Bay(port), 1 | 2) => (5, port),
            (Self::Bay(_), _) => (5, 0),
        };
        vec![action, id, 0, 0, step, 0, 0, 0]
    }

    /// Gives the size in dwords.
    pub(crate) fn start(self) -> Call<u32> {
        Call::new("start a dump of the database", COMMAND, self.input(1), 8, |mut output| {
            match dword(&mut output)? {
                dwords @ ..=DUMP_DWORDS => Ok(dwords),
                dwords => malformed(format!("announces a dump of {dwords} dwords")),
            }
        })
    }

    pub(crate) fn piece(self, offset_dwords: u32) -> Call<Piece> {
        fn decode<const MOST: u32>(mut output: &[u8]) -> Decoded<Piece> {
            let (offset_dwords, dwords) = (dword(&mut output)?, dword(&mut output)?);
            dword(&mut output)?;
            Ok(Piece { offset_dwords, data: body(&mut output, dwords.min(MOST), 12)?.to_vec() })
        }
        let decode = match self {
            Self::Bay(_) => decode::<PORT_PIECE_DWORDS>,
            _ => decode::<{ u32::MAX }>,
        };
        let input = [&self.input(2)[..], &offset_dwords.to_le_bytes()].concat();
        Call::new("dump the database", COMMAND, input, PAYLOAD_BYTES, decode)
    }

    pub(crate) fn finish(self) -> Call<()> {
        Call::new("end a dump of the database", COMMAND, self.input(3), 0, ignore)
    }
}

pub(crate) fn chip(mut dump: &[u8]) -> Decoded<Chip> {
    // The summary has a fixed size, whatever its header says.
    let [_, id, ..] = take::<44>(&mut dump)?;
    let pdfids = word(&mut dump)?..=word(&mut dump)?;
    split(&mut dump, 32)?;
    let (domains, bays) = (all(section(&mut dump)?, domain)?, all(section(&mut dump)?, bay)?);
    if !dump.is_empty() {
        return malformed("goes on after its last section");
    }
    each_once(bays.iter().map(|it| it.port))?;
    Ok(Chip { id, pdfids, domains, bays })
}

pub(crate) fn domains(mut dump: &[u8]) -> Decoded<Vec<Domain>> {
    all(section(&mut dump)?, domain)
}

pub(crate) fn bays(mut dump: &[u8]) -> Decoded<Vec<Bay>> {
    all(section(&mut dump)?, bay)
}

fn section<'a>(rest: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let (_, dwords, _) = (dword(rest)?, dword(rest)?, dword(rest)?);
    body(rest, dwords, 12)
}

/// The first four bytes of a record that gives its size in the next three, and its body.
fn record<'a>(rest: &mut &'a [u8]) -> Decoded<([u8; 4], &'a [u8])> {
    let (head, dwords) = (take(rest)?, dword(rest)? & 0xff_ffff);
    Ok((head, body(rest, dwords, 8)?))
}

fn domain(rest: &mut &[u8]) -> Decoded<Domain> {
    let ([id, port, ..], count, _) = (take::<4>(rest)?, word(rest)?, word(rest)?);
    if count > LOGICAL_PORTS.into() {
        return malformed(format!("gives a host {count} logical ports"));
    }
    let mut places = vec![Vec::new(); count.into()];
    for _ in 0..FUNCTIONS {
        for place in &mut places {
            let ([_, bound], pdfid) = (take(rest)?, word(rest)?);
            place.extend((bound != 0).then_some(pdfid));
        }
    }
    Ok(Domain { id, port, places })
}

fn bay(rest: &mut &[u8]) -> Decoded<Bay> {
    let ([attached, number, ..], mut inside) = record(rest)?;
    let mut devices = match attached {
        0 => all(inside, device)?,
        1 => {
            let (bridges, _) = (word(&mut inside)?, take::<6>(&mut inside)?);
            split(&mut inside, usize::from(bridges) * FUNCTION_BYTES)?;
            all(inside, device)?
        }
        2 => Vec::new(),
        _ => return malformed(format!("has something of type {attached} on port {number}")),
    };
    devices.retain(|functions| !functions.is_empty());
    Ok(Bay { port: port(number)?, devices })
}

fn device(rest: &mut &[u8]) -> Decoded<Vec<Function>> {
    let ([low, high, ..], mut inside) = record(rest)?;
    (0..u16::from_le_bytes([low, high])).map(|_| function(&mut inside)).collect()
}

fn function(rest: &mut &[u8]) -> Decoded<Function> {
    let (_, pdfid) = (word(rest)?, word(rest)?);
    let [physical, _, _, _, bound, chip, port, logical] = take(rest)?;
    let (pci_id, _) = (PciId { vendor: word(rest)?, device: word(rest)? }, dword(rest)?);
    let class = dword(rest)? & 0xff_ffff;
    let bars = all(split(rest, 12)?, take)?.into_iter().filter_map(memory_bar).collect();
    let owner = (bound != 0).then_some((Spot { chip, port }, logical));
    Ok(Function { pdfid, is_virtual: physical & 1 == 0, owner, pci_id, class, bars })
}

/// The type is the low bits of the register, and the size a power of two.
fn memory_bar([sort, exponent]: [u8; 2]) -> Option<Bar> {
    (sort & 1 == 0 && (1..50).contains(&exponent))
        .then(|| Bar { size: ByteSize(1 << exponent), prefetchable: sort & 8 != 0 })
}
