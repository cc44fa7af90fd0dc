//! The fabric commands of the fake PAX chips.
//!
//! It is as strict as firmware might be: dumps come in small pieces, and none starts on a chip
//! while another is open there.

use std::collections::BTreeMap;

use super::firmware::{BAD_COMMAND, BAD_PARAMETER, Outcome, VERSION};
use super::{BAYS, Variant};
use crate::fake::{Board, Card, Grant, HOSTS, Order, Verdict};

const BAD_STATE: u32 = 0x6_4007;
/// Joins the chips of a pair, on each of them.
const FABRIC_PORT: u8 = 16;
const LOGICAL_PORTS: u8 = 4;
const PIECE_BYTES: usize = 192;
const EVENTS_KEPT: usize = 64;
/// What a dump of the topology is known by, beside the actions that dump the database.
const TOPOLOGY: u8 = 0xff;

struct Dump {
    action: u8,
    bytes: Vec<u8>,
    /// A topology is never ready the first time that it is asked for.
    is_ready: bool,
}

pub(super) struct Pax {
    board: Board,
    variant: Variant,
    /// By chip.
    dumps: BTreeMap<u8, Dump>,
    events: Vec<[u8; 12]>,
}

fn dwords(bytes: usize) -> [u8; 4] {
    u32::try_from(bytes / 4).unwrap_or(u32::MAX).to_le_bytes()
}

fn section(class: u8, chip: u8, body: &[u8]) -> Vec<u8> {
    [&[class, chip, chip, 0], &dwords(12 + body.len()), &[0; 4], body].concat()
}

fn record(head: [u8; 4], body: &[u8]) -> Vec<u8> {
    [&head, &dwords(8 + body.len()), body].concat()
}

/// The flags of each function. A GPU has a second for audio, and a drive has two virtual ones.
fn functions(card: &Card) -> &'static [u8] {
    match card.class >> 16 {
        0x03 => &[1, 1],
        0x01 => &[3, 0, 0],
        _ => &[1],
    }
}

impl Pax {
    pub(super) fn new(board: &Board, variant: Variant) -> Self {
        Self { board: board.clone(), variant, dumps: BTreeMap::new(), events: Vec::new() }
    }

    pub(super) fn run(&mut self, chip: u8, id: u16, input: &[u8]) -> Outcome {
        let chip = if chip == 0x1f { 0 } else { chip };
        if chip > self.last_chip() {
            return Err(BAD_PARAMETER);
        }
        match (id, input) {
            (0x81, _) => Ok(Some(vec![chip])),
            (0x82, _) => self.dump_topology(chip, input).map(Some),
            (0x83, _) => self.dump_database(chip, input).map(Some),
            (0x84, &[action, host_chip, host, logical, ref rest @ ..])
                if self.on(host_chip, HOSTS).contains(&host) && logical < LOGICAL_PORTS =>
            {
                self.change(action, host, logical, rest)
            }
            (0x89, &[1, _, most, 0]) => {
                let taken: Vec<_> =
                    self.events.drain(..self.events.len().min(most.into())).collect();
                let counts = [taken.len(), self.events.len()].map(|it| [it.to_le_bytes()[0], 0]);
                Ok(Some([counts.as_flattened(), taken.as_flattened()].concat()))
            }
            (0x84 | 0x89, _) => Err(BAD_PARAMETER),
            _ => Err(BAD_COMMAND),
        }
    }

    fn last_chip(&self) -> u8 {
        (self.variant == Variant::PaxPair).into()
    }

    fn on<const N: usize>(&self, chip: u8, ports: [u8; N]) -> Vec<u8> {
        ports.into_iter().filter(|port| self.variant.chip_of(*port) == chip).collect()
    }

    fn pdfid(&self, port: u8, function: u8) -> [u8; 2] {
        [port << 4 | function, 0x18 + self.variant.chip_of(port)]
    }

    /// Those that a host gets.
    fn physical_functions(&self, port: u8) -> Vec<[u8; 2]> {
        let flags = self.board.state().cards.get(&port).map_or(&[1][..], functions);
        (0..).zip(flags).filter(|(_, it)| **it != 0).map(|(at, _)| self.pdfid(port, at)).collect()
    }

    fn grant(&self, is_it: impl Fn(&Grant) -> bool) -> Option<Grant> {
        self.board.state().grants.iter().find(|it| is_it(it)).cloned()
    }

    /// It answers only once the work is done, and takes a device only whole.
    fn change(&mut self, action: u8, host: u8, logical: u8, rest: &[u8]) -> Outcome {
        let (order, port) = match (action, rest.len()) {
            (1, 32) => {
                let last = rest.chunks(4).position(|slot| slot[2] == 0).ok_or(BAD_PARAMETER)?;
                let asked: Vec<_> =
                    rest.chunks(4).take(last + 1).map(|it| [it[0], it[1]]).collect();
                let port = BAYS.into_iter().find(|port| self.physical_functions(*port) == asked);
                let port = port.ok_or(BAD_PARAMETER)?;
                (Order::Give(Grant::of(port, host, logical)), port)
            }
            (2, 4) => {
                let grant = self.grant(|it| (it.host, it.place) == (host, Some(logical)));
                let grant = grant.ok_or(BAD_PARAMETER)?;
                (Order::Take(grant.clone()), grant.card)
            }
            _ => return Err(BAD_PARAMETER),
        };
        let verdict = self.board.submit(order);
        match verdict {
            Verdict::Refused(_) => return Err(BAD_PARAMETER),
            Verdict::Pending => self.board.await_idle(),
            Verdict::Done | Verdict::Unanswered => {}
        }
        let has_changed = self.grant(|it| it.card == port).is_some() == (action == 1);
        if has_changed && self.events.len() < EVENTS_KEPT {
            let (chip, [low, high]) = (self.variant.chip_of(host), self.pdfid(port, 0));
            self.events.push([12, 0, 5 + action, chip, chip, host, logical, 0, low, high, 0, 0]);
        }
        Ok((verdict != Verdict::Unanswered).then(Vec::new))
    }

    /// Gives the size in dwords.
    fn start(&mut self, chip: u8, action: u8, bytes: Vec<u8>) -> Result<[u8; 4], u32> {
        if self.dumps.contains_key(&chip) {
            return Err(BAD_STATE);
        }
        let size = dwords(bytes.len());
        self.dumps.insert(chip, Dump { action, bytes, is_ready: false });
        Ok(size)
    }

    fn open(&mut self, chip: u8, action: u8) -> Result<&mut Dump, u32> {
        self.dumps.get_mut(&chip).filter(|it| it.action == action).ok_or(BAD_STATE)
    }

    fn piece(&mut self, chip: u8, action: u8, offset: usize) -> Result<&[u8], u32> {
        let rest = self.open(chip, action)?.bytes.get(offset..).ok_or(BAD_PARAMETER)?;
        Ok(&rest[..rest.len().min(PIECE_BYTES)])
    }

    fn finish(&mut self, chip: u8, action: u8) -> Result<Vec<u8>, u32> {
        self.open(chip, action)?;
        self.dumps.remove(&chip);
        Ok(Vec::new())
    }

    fn dump_topology(&mut self, chip: u8, input: &[u8]) -> Result<Vec<u8>, u32> {
        match (input, self.variant.generation()) {
            ([1], _) => self.start(chip, TOPOLOGY, self.topology(chip)).map(|_| Vec::new()),
            ([2], _) => {
                let dump = self.open(chip, TOPOLOGY)?;
                let status = if std::mem::replace(&mut dump.is_ready, true) { 3 } else { 2 };
                Ok([&[status, 0], &dwords(dump.bytes.len())[..2]].concat())
            }
            (&[3, _, low, high], 4) | (&[5, _, low, high], 5) => {
                let piece = self.piece(chip, TOPOLOGY, u16::from_le_bytes([low, high]).into())?;
                Ok([&[3, 0], &dwords(piece.len())[..2], piece].concat())
            }
            ([4], _) => self.finish(chip, TOPOLOGY),
            _ => Err(BAD_PARAMETER),
        }
    }

    fn topology(&self, chip: u8) -> Vec<u8> {
        let generation = self.variant.generation();
        let ports: Vec<_> = (self.on(chip, HOSTS).into_iter().map(|port| (port, 3)))
            .chain(self.on(chip, BAYS).into_iter().map(|port| (port, 2)))
            .chain((self.last_chip() > 0).then_some((FABRIC_PORT, 1)))
            .collect();
        let mut bytes = vec![chip];
        bytes.resize(if generation == 5 { 36 } else { 32 }, 0);
        let is_far = |other| other != chip && other <= self.last_chip();
        bytes.extend((0..16).map(|other| if is_far(other) { FABRIC_PORT } else { 0xff }));
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes.extend(ports.iter().map(|(port, _)| 1_u64 << port).sum::<u64>().to_le_bytes());
        for (port, purpose) in ports {
            bytes.extend([port, purpose, 0, 0]);
            bytes.extend([0xff, 0xff, 0, 0].repeat(5));
            bytes.extend(if purpose != 2 || self.board.state().cards.contains_key(&port) {
                [16, 16, generation, generation, 3, 1, 0, 0]
            } else {
                [16, 0, generation, 0, 0, 0, 0, 0]
            });
        }
        bytes
    }

    fn dump_database(&mut self, chip: u8, input: &[u8]) -> Result<Vec<u8>, u32> {
        match *input {
            [0] => {
                let reach = |other| [other, if other <= self.last_chip() { 0 } else { 2 }, 0, 0];
                let body: Vec<_> = [0; 12].into_iter().chain((0..16).flat_map(reach)).collect();
                Ok(section(0, chip, &body))
            }
            [4, FABRIC_PORT] if self.last_chip() > 0 => {
                let far = [FABRIC_PORT, 1 - chip, 1 - chip, 0];
                let body = [[FABRIC_PORT, 0, 0, 0], far, VERSION.to_le_bytes(), [0; 4], [0; 4]];
                Ok(section(4, chip, body.as_flattened()))
            }
            [action, id, _, _, 1, 0, 0, 0] => {
                let (hosts, bays) = (self.on(chip, HOSTS), self.on(chip, BAYS));
                let bytes = match (action, hosts.iter().find(|it| **it + 1 == id)) {
                    (1, _) => {
                        [self.summary(chip), self.domains(chip, &hosts), self.bays(chip, &bays)]
                            .concat()
                    }
                    (3, Some(host)) => self.domains(chip, &[*host]),
                    (5, _) if bays.contains(&id) => self.bays(chip, &[id]),
                    _ => return Err(BAD_PARAMETER),
                };
                Ok([self.start(chip, action, bytes)?, [1, 0, 0, 0]].concat())
            }
            [action, _, _, _, 2, 0, 0, 0, low, high, 0, 0] => {
                let offset = 4 * usize::from(u16::from_le_bytes([low, high]));
                let piece = self.piece(chip, action, offset)?;
                Ok([&dwords(offset), &dwords(12 + piece.len()), &[0; 4], piece].concat())
            }
            [action, _, _, _, 3, 0, 0, 0] => self.finish(chip, action),
            _ => Err(BAD_PARAMETER),
        }
    }

    fn summary(&self, chip: u8) -> Vec<u8> {
        let (hosts, bays) = (self.on(chip, HOSTS), self.on(chip, BAYS));
        let count = |ports: usize| ports.to_le_bytes()[0];
        let mut body = vec![count(hosts.len() + bays.len()), count(hosts.len()), count(bays.len())];
        body.resize(32, 0);
        body.extend([0, 0x18 + chip, 0xff, 0x18 + chip]);
        let map = |ports: Vec<u8>| ports.iter().map(|port| 1 << port).sum::<u64>();
        let maps = [map(hosts), map(bays), u64::from(self.last_chip()) << FABRIC_PORT, 0];
        body.extend(maps.map(u64::to_le_bytes).concat());
        section(2, chip, &body)
    }

    /// A domain's id is one more than its port, so that neither can pass for the other.
    fn domains(&self, chip: u8, hosts: &[u8]) -> Vec<u8> {
        let mut body = Vec::new();
        for &host in hosts {
            body.extend([host + 1, host, 0, host + 1, LOGICAL_PORTS, 0, 0, 0]);
            for function in 0..8 {
                for logical in 0..LOGICAL_PORTS {
                    let grant = self.grant(|it| (it.host, it.place) == (host, Some(logical)));
                    let held = grant.map(|it| self.physical_functions(it.card)).unwrap_or_default();
                    body.extend([logical, (function < held.len()).into()]);
                    body.extend(held.get(function).unwrap_or(&[0; 2]));
                }
            }
        }
        section(3, chip, &body)
    }

    fn bays(&self, chip: u8, ports: &[u8]) -> Vec<u8> {
        let bay = |&port: &u8| {
            let card = self.board.state().cards.get(&port).cloned();
            let Some(card) = card else { return record([2, port, 0, 0], &[]) };
            let all: Vec<_> = (0..).zip(functions(&card)).collect();
            let list = all.iter().flat_map(|(at, flags)| self.function(port, &card, *at, **flags));
            let device = record([all.len().to_le_bytes()[0], 0, 0, 0], &list.collect::<Vec<_>>());
            record([0, port, 1, 0], &device)
        };
        section(5, chip, &ports.iter().flat_map(bay).collect::<Vec<_>>())
    }

    fn function(&self, port: u8, card: &Card, number: u8, flags: u8) -> Vec<u8> {
        let mut bytes = [[number, 0], self.pdfid(port, number), [flags, 0], [0; 2]].concat();
        bytes.extend(match self.grant(|it| it.card == port && flags != 0) {
            Some(it) => [1, self.variant.chip_of(it.host), it.host, it.place.unwrap_or(0)],
            None => [0; 4],
        });
        let ids = [card.pci_id.vendor, card.pci_id.device, card.pci_id.vendor, 0];
        bytes.extend(ids.map(u16::to_le_bytes).concat());
        bytes.extend(card.class.to_le_bytes());
        bytes.resize(36, 0);
        bytes
    }
}
