//! The opencis emulator, whose switch dials its manager over TCP.

use std::io;
use std::net::{SocketAddr, TcpListener};

use super::stream::{Cut, Stream};
use super::{Deadline, Failure, Transport, is_late};
use crate::cxl::codec::Command;
use crate::cxl::codec::component::Identify;
use crate::cxl::codec::memory::{GetAllocations, GetLdInfo, SetAllocations};
use crate::cxl::codec::message::{self, Call, Message, Response, Target};
use crate::cxl::codec::switch::Bind;

const FRAME_HEADER_BYTES: usize = 4;
/// The low four bits of a frame say what it carries, and the next twelve its length.
const CCI: usize = 4;

pub(crate) struct Opencis {
    address: SocketAddr,
    /// Only until the switch has dialled, since anyone who connects is believed.
    listener: Option<TcpListener>,
    stream: Option<Stream>,
}

/// There is no tunnel: a frame names its port, and the opcode says whether that counts.
pub(crate) fn frame(call: &Call, tag: u8) -> Vec<u8> {
    let port = match call.target {
        Target::Switch => 0,
        Target::Device { port } | Target::Logical { port, .. } => port,
    };
    let request = message::request(tag, call.opcode, &call.payload);
    let [low, high, ..] = ((FRAME_HEADER_BYTES + request.len()) << 4 | CCI).to_le_bytes();
    [vec![low, high, port, 0], request].concat()
}

pub(crate) fn cut(bytes: &[u8]) -> Cut<Message> {
    let Some(head) = bytes.first_chunk().copied().map(u16::from_le_bytes) else { return Ok(None) };
    let (kind, length) = (usize::from(head & 0xf), usize::from(head >> 4));
    if kind != CCI || length < FRAME_HEADER_BYTES {
        return Err("it carries no management message".to_owned());
    }
    let Some(message) = bytes.get(FRAME_HEADER_BYTES..length) else { return Ok(None) };
    Ok(Some((Message::decode(message)?, length)))
}

/// The switch leaves the opcode out of its replies.
pub(crate) fn answer(message: Message, tag: u8, opcode: u16) -> Option<Response> {
    let expected = if message.opcode == 0 { 0 } else { opcode };
    message.answer_to(tag, expected)
}

/// What to send in place of a call. None if opencis has no good answer to it.
fn translate(call: &Call) -> Option<Call> {
    const FOR_DEVICES: [u16; 3] =
        [GetLdInfo::OPCODE, GetAllocations::OPCODE, SetAllocations::OPCODE];
    match (call.target, call.opcode, call.payload.as_slice()) {
        // Its reply stops in the middle of the serial number.
        (Target::Switch, Identify::OPCODE, _) => None,
        // It binds a whole port only as logical device 0.
        (Target::Switch, Bind::OPCODE, [rest @ .., 0xff, 0xff]) => {
            Some(Call { payload: [rest, &[0, 0]].concat(), ..call.clone() })
        }
        (Target::Switch, ..) => Some(call.clone()),
        (Target::Device { .. }, opcode, _) => FOR_DEVICES.contains(&opcode).then(|| call.clone()),
        (Target::Logical { .. }, ..) => None,
    }
}

impl Opencis {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, listener: None, stream: None }
    }

    fn accept(&mut self, deadline: Deadline) -> io::Result<Stream> {
        let listener = self.listener.take().map_or_else(|| TcpListener::bind(self.address), Ok)?;
        listener.set_nonblocking(true)?;
        let listener = self.listener.insert(listener);
        let (socket, _) = deadline.poll(|| match listener.accept() {
            Err(error) if is_late(&error) => Ok(None),
            accepted => accepted.map(Some),
        })?;
        self.listener = None;
        Ok(Stream::new(socket.into()))
    }
}

impl Transport for Opencis {
    fn exchange(&mut self, call: &Call, tag: u8, deadline: Deadline) -> Result<Response, Failure> {
        let Some(call) = translate(call) else { return Ok(Response::UNSUPPORTED) };
        let stream = self.stream.take().map_or_else(|| self.accept(deadline), Ok);
        let absent = |error| Failure::unsent(format!("no switch dialled {}", self.address), error);
        let answer = |message| answer(message, tag, call.opcode);
        stream.map_err(absent)?.converse(
            &mut self.stream,
            &frame(&call, tag),
            cut,
            answer,
            deadline,
        )
    }
}
