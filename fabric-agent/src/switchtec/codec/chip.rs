//! What every chip answers: what it is, and how it and its links are running.

use super::{
    Call, Decoded, PORTS, Register, Request, all, dword, each_once, malformed, port, take,
};

const DIE_TEMPERATURE: u16 = 0x04;
const MONITOR: u16 = 0x07;
const LINK_STATUS: u16 = 0x1c;
const PING_COMMAND: u16 = 0x100;

/// What a ping carries. It never varies, so that a recording can be played back.
const PING: u32 = 0x6b2e_4c57;
const MAIN_FIRMWARE: u8 = 3;
const LAST_STACK: u8 = 8;
/// In place of a partition.
const UNBOUND: u8 = 0xff;
const COUNTERS: u8 = 64;
/// Of a counter's events, those that are errors. The rest count traffic.
const ERRORS: u32 = (1 << 19) - 1;
const HOTTEST_CELSIUS: i32 = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Generation {
    Three,
    Four,
    Five,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Partitioned,
    Fabric,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Model {
    pub(crate) generation: Generation,
    pub(crate) family: Family,
}

/// A port's place among the chip's stacks, by which counters know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seat {
    pub(crate) stack: u8,
    pub(crate) port: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Link {
    pub(crate) port: u8,
    pub(crate) seat: Seat,
    pub(crate) max_lanes: u8,
    /// Its lanes and its generation, while it is up.
    pub(crate) trained: Option<(u8, u8)>,
}

/// A logical port of a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Berth {
    pub(crate) partition: u8,
    pub(crate) logical: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) link: Link,
    pub(crate) is_upstream: bool,
    pub(crate) berth: Option<Berth>,
}

pub(crate) fn model() -> Call<Model> {
    let decode = |mut output: &[u8]| {
        let id = dword(&mut output)?;
        let (generation, is_pax) = match id {
            0x8531..=0x8576 => (Generation::Three, id >> 4 == 0x855),
            0x4000..=0x45ff => (Generation::Four, matches!(id >> 8, 0x42 | 0x45)),
            0x5000..=0x55ff => (Generation::Five, matches!(id >> 8, 0x52 | 0x55)),
            _ => return malformed(format!("names device {id:#06x}, not a Gen3, 4 or 5 Switchtec")),
        };
        Ok(Model { generation, family: if is_pax { Family::Fabric } else { Family::Partitioned } })
    };
    Call { purpose: "read the model", request: Request::Register(Register::DeviceId), decode }
}

pub(crate) fn firmware() -> Call<String> {
    let decode = |mut output: &[u8]| dword(&mut output).map(version);
    Call { purpose: "read the version", request: Request::Register(Register::Firmware), decode }
}

/// As the vendor's tools write it.
pub(super) fn version(number: u32) -> String {
    format!("{:x}.{:02x} B{:03X}", number >> 24, number >> 16 & 0xff, number & 0xffff)
}

/// Succeeds if the main firmware is running. Gen3 lacks the command.
pub(crate) fn ping() -> Call<()> {
    Call::new("echo", PING_COMMAND, PING.to_le_bytes(), 8, |mut output| {
        match (take::<4>(&mut output)?[0], dword(&mut output)?) {
            (_, echo) if echo != !PING => malformed("is not what was sent"),
            (MAIN_FIRMWARE, _) => Ok(()),
            (phase, _) => malformed(format!("comes from boot loader {phase}, not from firmware")),
        }
    })
}

pub(crate) fn links(generation: Generation) -> Call<Vec<Status>> {
    let ports = match generation {
        Generation::Three => 48,
        Generation::Four => 52,
        Generation::Five => PORTS.into(),
    };
    Call::new("read the links", LINK_STATUS, [0; 8], 12 * ports, |output| {
        let found: Vec<_> = all(output, status)?.into_iter().flatten().collect();
        each_once(found.iter().map(|it| it.link.port))?;
        if found.is_empty() { malformed("lists no port") } else { Ok(found) }
    })
}

fn status(rest: &mut &[u8]) -> Decoded<Option<Status>> {
    let [number, partition, logical, seat, max_lanes, lanes, upstream, rate, ..] =
        take::<12>(rest)?;
    let seat = Seat { stack: seat >> 4, port: seat & 0xf };
    if seat.stack > LAST_STACK {
        return Ok(None);
    }
    let trained = (rate & 0x80 != 0).then_some((lanes, rate & 0x7f));
    Ok(Some(Status {
        link: Link { port: port(number)?, seat, max_lanes, trained },
        is_upstream: upstream != 0,
        berth: (partition != UNBOUND).then_some(Berth { partition, logical }),
    }))
}

/// Of the hottest sensor. Gen3 must first be told to measure, which a reading may not do.
pub(crate) fn celsius(generation: Generation) -> Option<Call<i32>> {
    let (action, sensors) = match generation {
        Generation::Three => return None,
        Generation::Four => (2, 1),
        Generation::Five => (4, 4),
    };
    let decode = |output: &[u8]| {
        let hundredths = all(output, |rest| take(rest).map(i32::from_le_bytes))?;
        match hundredths.into_iter().max().map(|it| it.saturating_add(50).div_euclid(100)) {
            Some(celsius) if celsius.abs() <= HOTTEST_CELSIUS => Ok(celsius),
            _ => malformed("holds no temperature"),
        }
    };
    Some(Call::new("read the temperature", DIE_TEMPERATURE, [action, 0, 0, 0], 4 * sensors, decode))
}

/// For each of a stack's counters, the port whose errors it counts, if it counts nothing else.
pub(crate) fn error_counters(stack: u8) -> Call<Vec<Option<u8>>> {
    let (input, bytes) = ([3, stack, 0, COUNTERS, 0], 9 * u16::from(COUNTERS));
    Call::new("list the counters", MONITOR, input, bytes, |output| {
        all(output, |rest| {
            let [ports, a, b, c, d, ..] = take::<9>(rest)?;
            let events = u32::from_le_bytes([a, b, c, d & 0x7f]);
            Ok((0..8).find(|port| ports == 1 << port && events != 0 && events & !ERRORS == 0))
        })
    })
}

/// The last byte of the request would clear them.
pub(crate) fn counts(stack: u8) -> Call<Vec<u32>> {
    let (input, bytes) = ([2, stack, 0, COUNTERS, 0], 8 * u16::from(COUNTERS));
    Call::new("read the counters", MONITOR, input, bytes, |output| {
        all(output, |rest| dword(&mut &take::<8>(rest)?[..]))
    })
}
