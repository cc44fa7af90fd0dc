//! The commands that every fake chip takes, and those for partitions.

use std::sync::{Mutex, PoisonError};

use super::pax::Pax;
use super::{BAYS, Variant};
use crate::fake::{Board, Grant, HOSTS, Order, PLACES, Verdict};

/// An output or an error code. `Ok(None)` is not answered at all.
pub(super) type Outcome = Result<Option<Vec<u8>>, u32>;

pub(super) const BAD_COMMAND: u32 = 0x6_4005;
pub(super) const BAD_PARAMETER: u32 = 0x6_4006;
pub(super) const VERSION: u32 = 0x0390_005b;
/// Host `n` has this partition plus `n`, so that a port's number cannot pass for it.
const FIRST_PARTITION: u8 = 2;

pub(crate) struct Firmware {
    board: Board,
    variant: Variant,
    /// Held while a command runs, since there is one mailbox.
    pax: Mutex<Pax>,
}

impl Firmware {
    pub(crate) fn new(board: &Board, variant: Variant) -> Self {
        Self { board: board.clone(), variant, pax: Mutex::new(Pax::new(board, variant)) }
    }

    pub(crate) fn device_id(&self) -> u32 {
        match self.variant {
            Variant::Pfx => 0x8536,
            Variant::Psx => 0x5100,
            Variant::Pax => 0x4200,
            Variant::PaxPair => 0x5200,
        }
    }

    fn reply(&self, code: u32, mut output: Vec<u8>, bytes: usize) -> Vec<u8> {
        output.resize(bytes, 0);
        [code.to_le_bytes().to_vec(), self.board.mangle(output)].concat()
    }

    pub(crate) fn register(&self, request: &[u8]) -> Vec<u8> {
        let &[0x01, 0x10, 0, 0, low, high, 0, 0, bytes, 0, ..] = request else {
            self.board.note_write(format!("register {}", hex::encode(request)));
            return self.reply(BAD_COMMAND, Vec::new(), 0);
        };
        let value = match u16::from_le_bytes([low, high]) {
            0x1007 => 4,
            0x2000 => self.device_id(),
            0x2008 => VERSION,
            _ => 0,
        };
        self.reply(0, value.to_le_bytes().to_vec(), bytes.into())
    }

    /// The return code and the output for a command word and its input.
    pub(crate) fn answer(&self, request: &[u8], output_bytes: usize) -> Option<Vec<u8>> {
        let (word, input) = request.split_first_chunk::<4>()?;
        let (id, chip) = (u16::from_le_bytes([word[0], word[1]]), word[2] >> 2 & 0x1f);
        let is_reading = matches!(
            (id, input),
            (0x1c | 0x81 | 0x82 | 0x83 | 0x100, _)
                | (0x04, [2 | 4, ..])
                | (0x07, [2 | 3, _, _, _, 0])
                | (0x0c, [2, ..])
                | (0x89, [1, _, 0, 0])
        );
        if !is_reading {
            self.board.note_write(hex::encode(request));
        }
        let mut pax = self.pax.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = match id {
            0x81..=0x89 if self.variant.is_pax() => pax.run(chip, id, input),
            0x0c if !self.variant.is_pax() => self.partitions(input),
            _ => self.common(id, input).map(Some),
        };
        match outcome {
            Ok(output) => Some(self.reply(0, output?, output_bytes)),
            Err(code) => Some(self.reply(code, Vec::new(), output_bytes)),
        }
    }

    fn common(&self, id: u16, input: &[u8]) -> Result<Vec<u8>, u32> {
        let dwords = |all: &[u32]| all.iter().flat_map(|it| it.to_le_bytes()).collect();
        Ok(match (id, input, self.variant.generation()) {
            (0x100, &[a, b, c, d], generation @ 4..) => {
                vec![3, (generation - 4) << 4, 0, 0, !a, !b, !c, !d]
            }
            (0x1c, ..) => self.links(),
            (0x04, [2, ..], 4) => dwords(&[6140]),
            (0x04, [4, ..], 5) => dwords(&[5800, 6140, 5930, 6010]),
            // Bandwidth, which the vendor's client asks for beside the links.
            (0x07, [1, ..], _) => Vec::new(),
            // Receiver errors and bad TLPs on port 4, its posted TLPs, and errors on two ports.
            (0x07, [3, 0, 0, ..], _) => {
                let counters = [(0x10, 1 << 14), (0x10, 1 << 13), (0x10, 1 << 20), (0x60, 1 << 14)];
                let setup = |(ports, events): (u32, u32)| {
                    [&(events << 8 | ports).to_le_bytes()[..], &[0; 5]].concat()
                };
                counters.map(setup).concat()
            }
            (0x07, [2, 0, 0, ..], _) => dwords(&[5, 0, 2, 0, 90_000, 0, 11, 0]),
            (0x07, [2 | 3, ..], _) => Vec::new(),
            _ => return Err(BAD_COMMAND),
        })
    }

    /// A partition and a logical port.
    fn berth(&self, port: u8) -> Option<[u8; 2]> {
        if HOSTS.contains(&port) {
            return Some([FIRST_PARTITION + port, 0]);
        }
        let state = self.board.state();
        let grant = state.grants.iter().find(|it| it.card == port)?;
        Some([FIRST_PARTITION + grant.host, grant.place?])
    }

    /// A port that is not bound has its link down, whatever is in it.
    fn links(&self) -> Vec<u8> {
        let mut output = Vec::new();
        for port in HOSTS.into_iter().chain(BAYS) {
            let (berth, is_host) = (self.berth(port), HOSTS.contains(&port));
            output.push(port);
            output.extend(berth.unwrap_or([0xff; 2]));
            output.extend([port, 16]);
            output.extend(match berth {
                Some(_) => [16, is_host.into(), 0x80 | self.variant.generation(), 3, 1, 0, 0],
                None => [0; 7],
            });
        }
        output.resize(60 * 12, 0xff);
        output
    }

    fn binding(&self, port: u8) -> [u8; 4] {
        let is_running = self.board.pending().iter().any(
            |order| matches!(order, Order::Give(grant) | Order::Take(grant) if grant.card == port),
        );
        let (berth, progress) = (self.berth(port), if is_running { 2 } else { 0 });
        let [partition, logical] = berth.unwrap_or([0xff; 2]);
        [port, partition, logical, u8::from(berth.is_some()) << 4 | progress]
    }

    fn partitions(&self, input: &[u8]) -> Outcome {
        let host = |partition: u8| {
            partition.checked_sub(FIRST_PARTITION).filter(|it| HOSTS.contains(it)).ok_or(3_u32)
        };
        let order = match *input {
            [2, asked, 0, 0] => {
                let ports = HOSTS.into_iter().chain(BAYS).filter(|it| [*it, 0xff].contains(&asked));
                let list: Vec<_> = ports.map(|port| self.binding(port)).collect();
                let count = u8::try_from(list.len()).ok().filter(|it| *it > 0).ok_or(4_u32)?;
                return Ok(Some([&[count, 0, 0, 0], list.as_flattened()].concat()));
            }
            [0 | 1, ..] if self.board.is_busy() => return Err(7),
            [0 | 1, _, logical, _] if !PLACES.contains(&logical) => return Err(6),
            [0, _, _, port] if !BAYS.contains(&port) => return Err(4),
            [0, partition, logical, port] => {
                Order::Give(Grant::of(port, host(partition)?, logical))
            }
            [1, partition, logical, 2] => {
                let port =
                    BAYS.into_iter().find(|it| self.berth(*it) == Some([partition, logical]));
                Order::Take(Grant::of(port.ok_or(0xb_u32)?, host(partition)?, logical))
            }
            _ => return Err(9),
        };
        match self.board.submit(order) {
            Verdict::Done | Verdict::Pending => Ok(Some(Vec::new())),
            Verdict::Unanswered => Ok(None),
            Verdict::Refused("already bound") => Err(1),
            Verdict::Refused("place taken") => Err(2),
            Verdict::Refused(_) => Err(0xd),
        }
    }
}
