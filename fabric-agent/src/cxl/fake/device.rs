//! The commands of the fake switch's memory devices, and of their logical devices.

use laneyard_api::agent::Sharing;
use laneyard_api::{Partitioning, Span, Uuid};

use super::wires::serve_message;
use super::{
    Answer, BUSY, INVALID, STARTED, UNSUPPORTED, background, code, firmware, number, record,
    success,
};
use crate::fake::{Board, CHUNK_BYTES, Card, Grant, HOSTS, MEMORY_BYTES, Order, Verdict};

const UNIT: u64 = 256 << 20;
const LDS: u64 = MEMORY_BYTES / CHUNK_BYTES;
/// The private region follows a sharable one, so that an offset is not an address.
const PRIVATE_BASE: u64 = 8 << 30;
const MAX_EXTENTS: u64 = 64;
/// Fewer than are asked for, so that they come in pages.
const EXTENTS_PER_PAGE: usize = 3;
const BAD_EXTENTS: u16 = 0x1e;
const READINGS: [u16; 15] = [
    0x0001, 0x0002, 0x0100, 0x0200, 0x0400, 0x0401, 0x4000, 0x4200, 0x4300, 0x5300, 0x5400, 0x5401,
    0x5600, 0x5601, 0x5603,
];

pub(super) struct Device<'a> {
    pub(super) board: &'a Board,
    pub(super) port: u8,
    pub(super) card: Card,
}

fn extent(grant: &Grant) -> Vec<u8> {
    let Span { offset, size } = grant.span.unwrap_or(Span::between(0, 0));
    let mut bytes = record(40, &[(0, 8, PRIVATE_BASE + offset), (8, 8, size)]);
    bytes[16..32].copy_from_slice(&grant.tag.map_or([0; 16], |it| it.0));
    bytes
}

impl Device<'_> {
    fn note(&self, opcode: u16, request: &[u8]) {
        let is_discovery = opcode == 0x4402 && request.starts_with(&[0, 0]);
        if !READINGS.contains(&opcode) && !is_discovery {
            self.board.note_write(format!("{opcode:04x} {}", hex::encode(request)));
        }
    }

    pub(super) fn answer(&self, opcode: u16, request: &[u8]) -> Answer {
        use Partitioning::{Dynamic, Logical, Whole};
        self.note(opcode, request);
        let all = Span::between(0, MEMORY_BYTES);
        match (self.card.memory?, opcode, request) {
            (_, 0x0001, []) => {
                let serial = u64::from_str_radix(self.card.serial.trim_start_matches("0x"), 16);
                let (vendor, device) = (self.card.pci_id.vendor, self.card.pci_id.device);
                let ids = [(0, 2, vendor.into()), (2, 2, device.into()), (8, 8, serial.ok()?)];
                success([record(16, &ids), vec![11, 3]].concat())
            }
            (_, 0x0200, []) => firmware("memory 7"),
            (_, 0x4200, []) => success(record(18, &[(3, 1, 5), (4, 2, 41)])),
            (Logical | Dynamic, 0x5300, [ld, 0, _, _, message @ ..]) if u64::from(*ld) < LDS => {
                let inner = serve_message(message, |opcode, it| self.logical(*ld, opcode, it))?;
                success([record(4, &[(0, 2, inner.len() as u64)]), inner].concat())
            }

            (Whole, 0x0002, []) => background(self.is_clearing(all), 0x4400, 0),
            (Whole, 0x0400, []) => {
                let log = 0x0da9c0b5_bf41_4b78_8f79_96b1623b3f17_u128.to_be_bytes();
                success([&record(8, &[(0, 2, 1)])[..], &log, &[8, 0, 0, 0]].concat())
            }
            (Whole, 0x0401, [.., 0, 0, 0, 0, 8, 0, 0, 0]) => {
                success(record(8, &[(0, 2, 0x4000), (4, 2, 0x4400)]))
            }
            (Whole, 0x4000, []) => success(record(0x43, &[(16, 8, MEMORY_BYTES / UNIT)])),
            (Whole, 0x4400, []) => self.clear(all),

            (Logical, 0x5400, []) => success(record(11, &[(0, 8, MEMORY_BYTES), (8, 2, LDS)])),
            (Logical, 0x5401, &[first, limit]) => {
                let count = LDS.saturating_sub(first.into()).min(limit.into());
                let head =
                    record(4, &[(0, 1, LDS), (1, 1, 1), (2, 1, first.into()), (3, 1, count)]);
                let each = (0..count).flat_map(|_| record(16, &[(0, 8, CHUNK_BYTES / UNIT / 2)]));
                success(head.into_iter().chain(each).collect())
            }

            (Dynamic, 0x5600, []) => {
                let policies = [(0, 1, 2), (1, 1, 2), (4, 2, 0b111), (8, 2, 0b11)];
                success(record(84, &[&policies[..], &[(12, 8, MEMORY_BYTES / UNIT)]].concat()))
            }
            (Dynamic, 0x5601..=0x5605, [host, 0, ..]) if HOSTS.contains(host) => {
                self.dynamic(*host, opcode, request)
            }
            _ => code(UNSUPPORTED),
        }
    }

    fn logical(&self, ld: u8, opcode: u16, request: &[u8]) -> Answer {
        self.note(opcode, request);
        let span = Span { offset: u64::from(ld) * CHUNK_BYTES, size: CHUNK_BYTES };
        match (self.card.memory?, opcode, request) {
            (Partitioning::Dynamic, 0x0100, [4]) => self.events(ld),
            (Partitioning::Logical, 0x0002, []) => background(self.is_clearing(span), 0x4402, 0),
            (Partitioning::Logical, 0x4300, _) => success(vec![0; 32]),
            (Partitioning::Logical, 0x4402, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, count @ 0..=2, 0]) => {
                let head = record(12, &[(0, 8, 4096), (8, 2, 2), (10, 2, count.into())]);
                success([&head, &[0, 0, 1, 1][..usize::from(count) * 2]].concat())
            }
            (Partitioning::Logical, 0x4402, [1, 1, 0, 0, 1, 0, 0, 0, range @ ..])
                if range == record(16, &[(8, 8, CHUNK_BYTES)]) =>
            {
                self.clear(span)
            }
            (Partitioning::Logical, 0x4402, _) => code(INVALID),
            _ => code(UNSUPPORTED),
        }
    }

    fn is_clearing(&self, span: Span) -> bool {
        self.board.pending().contains(&Order::Sanitize(self.port, span))
    }

    fn clear(&self, span: Span) -> Answer {
        if self.is_clearing(span) {
            return code(BUSY);
        }
        let verdict = self.board.submit(Order::Sanitize(self.port, span));
        code(STARTED).filter(|_| verdict != Verdict::Unanswered)
    }

    /// What a host has yet to answer, each with the type of its event.
    fn questions(&self, host: u8) -> Vec<(u8, Grant)> {
        let all = self.board.pending().into_iter().filter_map(|order| match order {
            Order::Give(grant) => Some((0, grant)),
            Order::Take(grant) => Some((1, grant)),
            Order::Sanitize(..) => None,
        });
        all.filter(|(_, it)| (it.card, it.host) == (self.port, host)).collect()
    }

    fn events(&self, host: u8) -> Answer {
        let questions = self.questions(host);
        let mut reply = record(32, &[(20, 2, questions.len() as u64)]);
        for (handle, (action, grant)) in (1..).zip(questions) {
            let mut event = record(128, &[(16, 1, 128), (20, 2, handle), (48, 1, action.into())]);
            event[..16].copy_from_slice(&0xca95afa7_f183_4018_8c2f_95268e101a2a_u128.to_be_bytes());
            event[56..96].copy_from_slice(&extent(&grant));
            reply.extend(event);
        }
        success(reply)
    }

    fn dynamic(&self, host: u8, opcode: u16, request: &[u8]) -> Answer {
        let mut held = self.board.state().grants.clone();
        held.retain(|it| (it.card, it.host) == (self.port, host));
        match (opcode, request) {
            (0x5601, &[_, _, limit, first]) => {
                let region = |base, flags| {
                    let place = [(0, 8, base), (8, 8, MEMORY_BYTES / UNIT), (16, 8, MEMORY_BYTES)];
                    let traits = [(24, 8, CHUNK_BYTES), (32, 1, flags), (36, 1, 1)];
                    record(40, &[place, traits].concat())
                };
                let regions = [region(0, 1 << 3), region(PRIVATE_BASE, 0)];
                let page: Vec<_> =
                    regions.into_iter().skip(first.into()).take(limit.into()).collect();
                let offers = self.questions(host).iter().filter(|it| it.0 == 0).count();
                let spare = MAX_EXTENTS.saturating_sub((held.len() + offers) as u64);
                let head = record(4, &[(0, 2, host.into()), (2, 1, 2), (3, 1, page.len() as u64)]);
                let tail = record(16, &[(0, 4, MAX_EXTENTS), (4, 4, spare)]);
                success([head, page.concat(), tail].concat())
            }
            (0x5603, _) if request.len() == 12 => {
                let (limit, first) = (number(request, 4, 4), number(request, 8, 4));
                let wanted = held.iter().skip(first.try_into().ok()?).take(limit.try_into().ok()?);
                let page: Vec<_> = wanted.take(EXTENTS_PER_PAGE).map(extent).collect();
                let counts = [(8, 4, page.len() as u64), (12, 4, held.len() as u64)];
                let head = record(24, &[[(0, 2, host.into()), (4, 4, first)], counts].concat());
                success([head, page.concat()].concat())
            }
            (0x5604 | 0x5605, [_, _, flags, ..]) if request.len() == 72 && request[28] == 1 => {
                let offset = number(request, 32, 8).checked_sub(PRIVATE_BASE);
                let span = offset.map(|offset| Span { offset, size: number(request, 40, 8) });
                let tag = Some(Uuid(request[48..64].try_into().ok()?)).filter(|it| it.0 != [0; 16]);
                let (card, access) = (self.port, Sharing::Private);
                let asked = Grant { card, host, place: None, span, tag, access };
                let grant = held.into_iter().find(|it| it.span == span).unwrap_or(asked);
                match (opcode, flags) {
                    _ if span.is_none_or(|it| it.end() > MEMORY_BYTES) => code(BAD_EXTENTS),
                    (0x5604, 0x02) => self.ask_host(Order::Give(grant)),
                    (0x5605, 0x01) => self.ask_host(Order::Take(grant)),
                    (0x5605, 0x11) => {
                        self.board.cancel(&Order::Give(grant.clone()));
                        self.board.cancel(&Order::Take(grant.clone()));
                        self.board.state().grants.retain(|it| *it != grant);
                        code(0)
                    }
                    _ => code(INVALID),
                }
            }
            _ => code(INVALID),
        }
    }

    fn ask_host(&self, order: Order) -> Answer {
        match self.board.submit(order) {
            Verdict::Done | Verdict::Pending => code(0),
            Verdict::Unanswered => None,
            Verdict::Refused(_) => code(BAD_EXTENTS),
        }
    }
}
