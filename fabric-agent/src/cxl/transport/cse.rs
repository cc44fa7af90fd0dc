//! Jackrabbit Labs' CXL Switch Emulator, which takes MCTP packets of a fixed size over TCP.

use std::net::SocketAddr;

use super::stream::{Cut, Stream};
use super::{Deadline, Failure, Transport};
use crate::cxl::codec::component::{GetBackground, Identify};
use crate::cxl::codec::memory::{GetAllocations, GetLdInfo, SetAllocations};
use crate::cxl::codec::message::{self, Call, HEADER_BYTES, Message, Response, Target, Tunnel};
use crate::cxl::codec::switch::{Bind, GetPorts, GetVirtualSwitch, IdentifySwitch, Unbind};
use crate::cxl::codec::{Command, Fields};

const DATA_BYTES: usize = 64;
const PACKET_BYTES: usize = 4 + DATA_BYTES;
const VERSION: u8 = 1;
const FIRST: u8 = 1 << 7;
const LAST: u8 = 1 << 6;
const TAG_OWNER: u8 = 1 << 3;
/// The message types that go before a request, and before one inside a tunnel.
const OUTER_TYPE: u8 = 7;
const INNER_TYPE: u8 = 8;
const INNER_TAG: u8 = 0x40;

pub(crate) struct Cse {
    address: SocketAddr,
    stream: Option<Stream>,
    framer: Framer,
}

/// Numbers the packets that it makes.
#[derive(Default)]
pub(crate) struct Framer(u8);

impl Framer {
    pub(crate) fn frame(&mut self, tag: u8, opcode: u16, payload: &[u8]) -> Vec<u8> {
        let data = [vec![OUTER_TYPE], message::request(tag, opcode, payload)].concat();
        let (last, mut packets) = ((data.len() - 1) / DATA_BYTES, Vec::new());
        for (index, part) in data.chunks(DATA_BYTES).enumerate() {
            let ends = if index == 0 { FIRST } else { 0 } | if index == last { LAST } else { 0 };
            packets.extend([VERSION, 0, 0, ends | self.0 << 4 | TAG_OWNER | tag & 7]);
            packets.extend(part);
            packets.resize((index + 1) * PACKET_BYTES, 0);
            self.0 = (self.0 + 1) % 4;
        }
        packets
    }
}

pub(crate) fn cut(bytes: &[u8]) -> Cut<Message> {
    let mut data = Vec::new();
    for (index, [version, _, _, flags, part @ ..]) in
        bytes.as_chunks::<PACKET_BYTES>().0.iter().enumerate()
    {
        if version & 0xf != VERSION || (flags & FIRST != 0) != (index == 0) {
            return Err("its packets are out of step".to_owned());
        }
        data.extend(part);
        if flags & LAST != 0 {
            return Ok(Some((decode(&data)?, (index + 1) * PACKET_BYTES)));
        }
    }
    Ok(None)
}

/// Reads a message after its type. CSE fills two bytes of the header from the wrong end.
pub(crate) fn decode(typed: &[u8]) -> Result<Message, String> {
    Fields(typed).slice(1, HEADER_BYTES)?;
    let mut bytes = typed[1..].to_vec();
    bytes[0] >>= 4;
    bytes[7] = bytes[7] >> 3 | bytes[7] << 7;
    Message::decode(&bytes)
}

/// As [`Call::route`], for CSE's own tunnel, which has one level.
pub(crate) fn route(
    call: &Call,
    send: impl FnOnce(u16, &[u8]) -> Result<Response, Failure>,
) -> Result<Response, Failure> {
    let Target::Device { port } = call.target else { return send(call.opcode, &call.payload) };
    let inner = [vec![INNER_TYPE], message::request(INNER_TAG, call.opcode, &call.payload)];
    let tunnel = Tunnel { to: port, message: &inner.concat() };
    let outer = send(Tunnel::OPCODE, &tunnel.encode())?;
    Ok(tunnel.open(outer, |it| Ok(decode(it)?.answer_to(INNER_TAG, call.opcode)))?)
}

/// CSE meets any other call with silence, or with a wrong answer.
pub(crate) fn understands(call: &Call) -> bool {
    match (call.target, call.opcode) {
        // It lists every virtual port of a later page as unbound.
        (Target::Switch, GetVirtualSwitch::OPCODE) => call.payload.first() == Some(&0),
        (Target::Switch, Identify::OPCODE | GetBackground::OPCODE | IdentifySwitch::OPCODE) => true,
        (Target::Switch, GetPorts::OPCODE | Bind::OPCODE | Unbind::OPCODE) => true,
        (Target::Device { .. }, opcode) => {
            [GetLdInfo::OPCODE, GetAllocations::OPCODE, SetAllocations::OPCODE].contains(&opcode)
        }
        _ => false,
    }
}

impl Cse {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, stream: None, framer: Framer::default() }
    }

    fn send(&mut self, call: &Call, tag: u8, deadline: Deadline) -> Result<Response, Failure> {
        let connect = || Stream::connect(&self.address.into(), deadline);
        let stream = (self.stream.take().map_or_else(connect, Ok))
            .map_err(|error| Failure::unsent(self.address, error))?;
        route(call, |opcode, payload| {
            let request = self.framer.frame(tag, opcode, payload);
            let answer = |message: Message| message.answer_to(tag, opcode);
            stream.converse(&mut self.stream, &request, cut, answer, deadline)
        })
    }
}

impl Transport for Cse {
    fn exchange(&mut self, call: &Call, tag: u8, deadline: Deadline) -> Result<Response, Failure> {
        match (call.opcode, call.payload.as_slice()) {
            _ if !understands(call) => Ok(Response::UNSUPPORTED),
            // A reply that just fills its packets loses its last byte, so ask for a port twice.
            (GetPorts::OPCODE, [count, ports @ ..]) if count % 4 == 3 => {
                let padded = Call::new(call.target, &GetPorts(&[ports, &ports[..1]].concat()));
                let mut response = self.send(&padded, tag, deadline)?;
                if let Some(listed) = response.payload.first_mut() {
                    *listed = listed.saturating_sub(1);
                }
                Ok(response)
            }
            _ => self.send(call, tag, deadline),
        }
    }
}
