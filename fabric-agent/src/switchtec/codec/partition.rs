//! Binding physical ports into the partitions of a PFX or PSX.

use super::chip::Berth;
use super::{Call, Decoded, PORTS, each_once, ignore, malformed, port, take};

pub(super) const COMMAND: u16 = 0x0c;
/// A reply has room for no more, though a chip may have more.
const LISTED: u8 = 48;
const EVERY_PORT: u8 = 0xff;
/// The only option that the vendor's library ever sends.
const UNBIND_OPTION: u8 = 2;

/// How the last change to a port has gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    Done,
    Failed,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Binding {
    pub(crate) port: u8,
    pub(crate) berth: Option<Berth>,
    pub(crate) progress: Progress,
}

pub(crate) fn bind(Berth { partition, logical }: Berth, port: u8) -> Call<()> {
    Call::new("bind", COMMAND, [0, partition, logical, port], 4, ignore)
}

pub(crate) fn unbind(Berth { partition, logical }: Berth) -> Call<()> {
    Call::new("unbind", COMMAND, [1, partition, logical, UNBIND_OPTION], 4, ignore)
}

/// Of one port, or of all that fit in a reply.
pub(crate) fn bindings(port: Option<u8>) -> Call<Vec<Binding>> {
    let (input, bytes) = ([2, port.unwrap_or(EVERY_PORT), 0, 0], 4 + 4 * u16::from(LISTED));
    Call::new("read the bindings", COMMAND, input, bytes, |mut output| {
        let [count, ..] = take::<4>(&mut output)?;
        if count > PORTS {
            return malformed(format!("counts {count} ports"));
        }
        let found = (0..count.min(LISTED)).map(|_| binding(&mut output));
        let found = found.collect::<Decoded<Vec<_>>>()?;
        each_once(found.iter().map(|it| it.port)).map(|()| found)
    })
}

fn binding(rest: &mut &[u8]) -> Decoded<Binding> {
    let [number, partition, logical, state] = take(rest)?;
    let progress = match state & 0xf {
        0 => Progress::Done,
        1 => Progress::Failed,
        2 => Progress::Running,
        _ => return malformed(format!("gives port {number} the unknown state {state:#x}")),
    };
    let berth = (state >> 4 != 0).then_some(Berth { partition, logical });
    Ok(Binding { port: port(number)?, berth, progress })
}

pub(super) fn reason(code: u32) -> &'static str {
    match code {
        0x1 => "the physical port is bound already",
        0x2 => "the logical port is bound already",
        0x3 => "there is no such partition",
        0x4 => "there is no such physical port",
        0x5 => "the physical port is disabled",
        0x6 => "the partition has no such logical port; list those that it has in `slots`",
        0x7 => "another change is under way",
        0x8 => "the port is an upstream port",
        0x9 => "its firmware lacks the command",
        0xa => "the link is active",
        0xb => "the logical port is not bound",
        0xc => "its firmware lacks the way to unbind",
        0xd => "its check of the binding failed",
        _ => "it gave no known reason",
    }
}
