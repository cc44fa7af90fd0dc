//! Requests as bytes, and replies as values. Nothing here does I/O or trusts a length.
//!
//! Integers are little-endian, except in the header of an Ethernet [`frame`].

pub(crate) mod chip;
pub(crate) mod database;
pub(crate) mod fabric;
pub(crate) mod frame;
pub(crate) mod partition;

/// The most that a command takes or gives.
pub(crate) const PAYLOAD_BYTES: u16 = 1024;
/// The most physical ports that any chip has.
pub(crate) const PORTS: u8 = 60;
/// Addresses whichever chip the agent is connected to.
pub(crate) const LOCAL: u8 = 0x1f;
const CHIP_SHIFT: u32 = 18;

/// A physical port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Spot {
    pub(crate) chip: u8,
    pub(crate) port: u8,
}

/// What is wrong with a reply, to follow the words "the reply".
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) String);

pub(crate) type Decoded<T> = Result<T, Malformed>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Register {
    DeviceId = 0x2000,
    Firmware = 0x2008,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    /// A reply does not say how long it is, so the request must.
    Command { id: u16, input: Vec<u8>, output_bytes: u16 },
    /// Only the local chip's can be read.
    Register(Register),
}

/// A request, with how to understand its output.
pub(crate) struct Call<T> {
    /// For messages, as in "the request to read the links".
    pub(crate) purpose: &'static str,
    pub(crate) request: Request,
    pub(crate) decode: fn(&[u8]) -> Decoded<T>,
}

impl<T> Call<T> {
    fn new(
        purpose: &'static str,
        id: u16,
        input: impl Into<Vec<u8>>,
        output_bytes: u16,
        decode: fn(&[u8]) -> Decoded<T>,
    ) -> Self {
        let request = Request::Command { id, input: input.into(), output_bytes };
        Self { purpose, request, decode }
    }
}

impl Request {
    pub(crate) fn bytes(&self, chip: u8) -> Vec<u8> {
        match self {
            Self::Command { id, input, .. } => {
                let word = u32::from(*id) | u32::from(chip & LOCAL) << CHIP_SHIFT;
                [&word.to_le_bytes()[..], input].concat()
            }
            Self::Register(register) => {
                const READ: u32 = 0x1001;
                [READ, *register as u32, self.output_bytes().into()].map(u32::to_le_bytes).concat()
            }
        }
    }

    pub(crate) fn output_bytes(&self) -> u16 {
        match self {
            Self::Command { output_bytes, .. } => *output_bytes,
            Self::Register(_) => 4,
        }
    }

    /// The output in a reply, or why the firmware declined.
    pub(crate) fn output<'a>(&self, mut reply: &'a [u8]) -> Decoded<Result<&'a [u8], String>> {
        let (code, wanted) = (dword(&mut reply)?, self.output_bytes());
        let reason = match (code, self) {
            (0, _) if reply.len() == usize::from(wanted) => return Ok(Ok(reply)),
            (0, _) => return malformed(format!("has {} bytes, not {wanted}", reply.len())),
            (_, Self::Command { id: partition::COMMAND, .. }) if code < 0x10 => {
                partition::reason(code)
            }
            (0x6_4001..=0x6_4003, _) => "its firmware is busy",
            (0x4a | 0x6_4004 | 0x6_4005, _) => "its firmware lacks the command",
            (0x6_4006, _) => "a parameter is wrong",
            (0x6_4007, _) => "its firmware is in the wrong state",
            (0x6_4010 | 0xffff_0001, _) => "this interface is not allowed the command",
            (0x10_0002, _) => "there is no such port",
            _ => "it gave no known reason",
        };
        Ok(Err(format!("{reason} (code {code:#x})")))
    }
}

fn malformed<T>(why: impl Into<String>) -> Decoded<T> {
    Err(Malformed(why.into()))
}

fn split<'a>(rest: &mut &'a [u8], bytes: usize) -> Decoded<&'a [u8]> {
    rest.split_off(..bytes).ok_or_else(|| Malformed("stops early".to_owned()))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Decoded<[u8; N]> {
    split(rest, N).map(|bytes| std::array::from_fn(|at| bytes[at]))
}

fn word(rest: &mut &[u8]) -> Decoded<u16> {
    take(rest).map(u16::from_le_bytes)
}

fn dword(rest: &mut &[u8]) -> Decoded<u32> {
    take(rest).map(u32::from_le_bytes)
}

/// The body of a record whose size is given in dwords, and includes a header that has been read.
fn body<'a>(rest: &mut &'a [u8], dwords: u32, header_bytes: usize) -> Decoded<&'a [u8]> {
    match (dwords as usize).saturating_mul(4).checked_sub(header_bytes) {
        Some(bytes) => split(rest, bytes),
        None => malformed("has a record that is smaller than its own header"),
    }
}

/// Reads records until none is left.
fn all<T>(mut rest: &[u8], one: impl Fn(&mut &[u8]) -> Decoded<T>) -> Decoded<Vec<T>> {
    std::iter::from_fn(|| (!rest.is_empty()).then(|| one(&mut rest))).collect()
}

fn port(number: u8) -> Decoded<u8> {
    if number < PORTS { Ok(number) } else { malformed(format!("names a port {number}")) }
}

/// Checks that no port is described twice.
fn each_once(ports: impl Iterator<Item = u8>) -> Decoded<()> {
    let mut seen = std::collections::BTreeSet::new();
    let again = ports.into_iter().find(|port| !seen.insert(*port));
    again.map_or(Ok(()), |port| malformed(format!("lists port {port} twice")))
}

fn ignore(_: &[u8]) -> Decoded<()> {
    Ok(())
}

/// Feeds every decoder. None may panic, hang or allocate much.
pub fn fuzz(data: &[u8]) {
    use self::chip::Generation;
    fn feed<T>(call: Call<T>, data: &[u8]) {
        let _ = (call.request.output(data), (call.decode)(data));
    }
    feed(chip::model(), data);
    feed(chip::firmware(), data);
    feed(chip::ping(), data);
    feed(chip::links(Generation::Five), data);
    for generation in [Generation::Four, Generation::Five] {
        chip::celsius(generation).into_iter().for_each(|call| feed(call, data));
    }
    feed(chip::error_counters(0), data);
    feed(chip::counts(0), data);
    feed(partition::bindings(None), data);
    feed(fabric::local_chip(), data);
    feed(fabric::chips(), data);
    feed(fabric::neighbour(0), data);
    feed(fabric::unbind(Spot { chip: 0, port: 0 }, 0), data);
    feed(fabric::events(0), data);
    let events = (fabric::events(0).decode)(data).into_iter().flat_map(|it| it.taken);
    events.for_each(|event| drop(event.to_string()));
    feed(fabric::topology_size(), data);
    feed(fabric::topology_piece(Generation::Five, 0), data);
    for subject in database::Subject::EACH {
        feed(subject.start(), data);
        feed(subject.piece(0), data);
    }
    let _ = (fabric::topology(data), database::chip(data));
    let _ = (database::domains(data), database::bays(data));
    if let Some(header) = data.first_chunk() {
        let request = Request::Register(Register::DeviceId);
        let _ = (frame::accepted(header), frame::body_bytes(&request, header));
    }
}
