//! The fake switch's own commands. Host `n` has virtual switch `n`.

use std::sync::{Arc, Mutex, PoisonError};

use laneyard_api::{Partitioning, Span};

use super::device::Device;
use super::wires::serve_message;
use super::{
    Answer, BUSY, INVALID, STARTED, UNSUPPORTED, Variant, background, code, firmware, record,
    success,
};
use crate::fake::{Board, CHUNK_BYTES, Card, Grant, HOSTS, MEMORY_BYTES, Order, Verdict};

/// Some are empty, and the last page of them is one that CSE gets wrong.
const PORTS: u8 = 15;
const VPPBS: u8 = 6;
/// Where each host has its logical device of the card with dynamic capacity.
const DYNAMIC_PLACE: u8 = 0;
const WHOLE_PORT: u16 = 0xffff;

#[derive(Clone)]
pub(crate) struct Switch {
    pub(super) board: Board,
    pub(super) variant: Variant,
    /// The opcode and the result of the last command that ran in the background.
    last: Arc<Mutex<(u16, u16)>>,
}

impl Switch {
    pub(crate) fn new(board: &Board, variant: Variant) -> Self {
        Self { board: board.clone(), variant, last: Arc::default() }
    }

    fn card(&self, port: u8) -> Option<Card> {
        self.board.state().cards.get(&port).filter(|it| self.variant.shows(it)).cloned()
    }

    /// The bindings that are being made or undone.
    fn changing(&self) -> Vec<Grant> {
        let grants = self.board.pending().into_iter().filter_map(|order| match order {
            Order::Give(grant) | Order::Take(grant) => Some(grant),
            Order::Sanitize(..) => None,
        });
        grants.filter(|it| it.place.is_some()).collect()
    }

    fn bound_at(&self, host: u8, place: u8) -> Option<Grant> {
        let state = self.board.state();
        state.grants.iter().find(|it| (it.host, it.place) == (host, Some(place))).cloned()
    }

    pub(crate) fn answer(&self, opcode: u16, request: &[u8]) -> Answer {
        if ![0x0001, 0x0002, 0x0200, 0x5100, 0x5101, 0x5200, 0x5300].contains(&opcode) {
            self.board.note_write(format!("{opcode:04x} {}", hex::encode(request)));
        }
        match (opcode, request) {
            (0x0002, []) => {
                let (opcode, result) = *self.last.lock().unwrap_or_else(PoisonError::into_inner);
                background(!self.changing().is_empty(), opcode, result)
            }
            (0x0200, []) if self.variant == Variant::Mailbox => firmware("switch 2.1"),
            (0x5100, []) => self.identify(),
            (0x5101, [count, ports @ ..]) if usize::from(*count) == ports.len() => {
                let states = ports.iter().flat_map(|port| self.port(*port));
                success([*count, 0, 0, 0].into_iter().chain(states).collect())
            }
            (0x5200, &[first, limit, 1, host]) if HOSTS.contains(&host) => {
                let places = (first..VPPBS).take(limit.into()).flat_map(|it| self.vppb(host, it));
                success([1, 0, 0, 0, host, 1, host, VPPBS].into_iter().chain(places).collect())
            }
            (0x5201, &[host, place, port, 0, low, high]) if place < VPPBS => {
                let grant = self.grant(host, place, port, u16::from_le_bytes([low, high]));
                self.change(opcode, grant.map(Order::Give))
            }
            (0x5202, &[host, place, 0..=2]) => {
                self.change(opcode, self.bound_at(host, place).map(Order::Take))
            }
            (0x5300, [port, 0, low, high, message @ ..])
                if usize::from(u16::from_le_bytes([*low, *high])) == message.len() =>
            {
                self.tunnel(*port, message)
            }
            (0x5100..=0x5300, _) => code(INVALID),
            _ if self.variant == Variant::Cse => None,
            _ => code(UNSUPPORTED),
        }
    }

    pub(super) fn device(&self, port: u8) -> Option<Device<'_>> {
        let card = self.card(port).filter(|it| it.memory.is_some())?;
        Some(Device { board: &self.board, port, card })
    }

    fn tunnel(&self, port: u8, message: &[u8]) -> Answer {
        let Some(device) = self.device(port) else { return code(INVALID) };
        let inner = match self.variant {
            Variant::Cse => {
                let answer = |opcode, request: &[u8]| match opcode {
                    0x5400..=0x5402 => device.answer(opcode, request),
                    _ => None,
                };
                let mut reply = serve_message(message.get(1..)?, answer)?;
                reply[0] <<= 4;
                [vec![8], reply].concat()
            }
            _ => serve_message(message, |opcode, request| device.answer(opcode, request))?,
        };
        success([record(4, &[(0, 2, inner.len() as u64)]), inner].concat())
    }

    fn identify(&self) -> Answer {
        let size = if self.variant == Variant::Cse { 93 } else { 73 };
        let ports = [(2, 1, PORTS.into()), (4, 2, (1 << PORTS) - 1)];
        let hosts = [(3, 1, 2), (36, 1, 0b11), (68, 2, (2 * VPPBS).into()), (72, 1, 8)];
        success(record(size, &[&ports[..], &hosts].concat()))
    }

    fn port(&self, port: u8) -> [u8; 16] {
        let attached = match self.card(port).map(|it| it.memory) {
            None => 0,
            Some(None) => 1,
            Some(Some(Partitioning::Whole)) => 4,
            Some(Some(_)) => 5,
        };
        let is_changing = self.changing().iter().any(|it| it.card == port && it.span.is_none());
        let duty = match () {
            () if HOSTS.contains(&port) => 4,
            () if is_changing => 1,
            () => 3,
        };
        let (lanes, speed) = match self.variant {
            Variant::Opencis => (0, 0),
            _ if attached == 0 && duty != 4 => (0, 0),
            _ => (16, 5),
        };
        let most = if self.variant == Variant::Opencis { 0 } else { 16 };
        [port, duty, 2, 0, attached, 2, most, lanes, 0x1f, 5, speed, 4, 0, 0, 0, 16]
    }

    fn vppb(&self, host: u8, place: u8) -> [u8; 4] {
        let sort = |port| self.card(port).and_then(|it| it.memory);
        if self.changing().iter().any(|it| (it.host, it.place) == (host, Some(place))) {
            return [1, 0xff, 0xff, 0];
        }
        let dynamic = || (0..PORTS).find(|it| sort(*it) == Some(Partitioning::Dynamic));
        match self.bound_at(host, place) {
            Some(Grant { card, span: Some(span), .. })
                if sort(card) == Some(Partitioning::Logical) =>
            {
                [3, card, (span.offset / CHUNK_BYTES).to_le_bytes()[0], 0]
            }
            Some(Grant { card, .. }) if self.variant == Variant::Opencis => [3, card, 0, 0xff],
            Some(Grant { card, .. }) => [2, card, 0xff, 0],
            None if place == DYNAMIC_PLACE => dynamic().map_or([0; 4], |port| [3, port, host, 0]),
            None => [0; 4],
        }
    }

    fn grant(&self, host: u8, place: u8, port: u8, ld: u16) -> Option<Grant> {
        let whole = if self.variant == Variant::Opencis { 0 } else { WHOLE_PORT };
        let offset = u64::from(ld) * CHUNK_BYTES;
        let span = match self.card(port)?.memory {
            None if ld == whole => None,
            Some(Partitioning::Whole) if ld == whole => Some(Span::between(0, MEMORY_BYTES)),
            Some(Partitioning::Logical) if offset < MEMORY_BYTES => {
                Some(Span { offset, size: CHUNK_BYTES })
            }
            _ => return None,
        };
        Some(Grant { span, ..Grant::of(port, host, place) })
    }

    fn change(&self, opcode: u16, order: Option<Order>) -> Answer {
        if !self.changing().is_empty() {
            return code(BUSY);
        }
        let verdict = order.map_or(Verdict::Refused("no such thing"), |it| self.board.submit(it));
        let is_refused = matches!(verdict, Verdict::Refused(_));
        // opencis starts on anything, and owns up only when it is asked how that went.
        if is_refused && self.variant != Variant::Opencis {
            return code(INVALID);
        }
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) =
            (opcode, if is_refused { INVALID } else { 0 });
        code(STARTED).filter(|_| verdict != Verdict::Unanswered)
    }
}
