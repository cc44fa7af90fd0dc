//! Linux's MCTP sockets, on which one datagram is one message.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, Read};

use socket2::{SockAddr, Socket, Type};

use super::{Deadline, Failure, Transport};
use crate::cxl::codec::message::{self, Call, Message, Response};

/// The kernel reassembles no more than this.
const MESSAGE_BYTES: usize = 64 << 10;
const FABRIC_MANAGER_TYPE: u8 = 7;
const COMPONENT_TYPE: u8 = 8;

/// A socket, and where it sends.
type Channel = (Socket, SockAddr);

pub(crate) struct Mctp {
    open: Box<dyn Fn(u8) -> io::Result<Channel> + Send>,
    /// By message type.
    channels: BTreeMap<u8, Channel>,
}

impl Mctp {
    pub(crate) fn new(network: u32, endpoint: u8) -> Self {
        Self::over(move |message_type| {
            let address = laneyard_cxl_sys::mctp_address(network, endpoint, message_type);
            Ok((Socket::new(address.domain(), Type::DGRAM, None)?, address))
        })
    }

    pub(crate) fn over(open: impl Fn(u8) -> io::Result<Channel> + Send + 'static) -> Self {
        Self { open: Box::new(open), channels: BTreeMap::new() }
    }

    /// Returns the socket to which the reply will come.
    fn send(&mut self, opcode: u16, request: &[u8], deadline: Deadline) -> io::Result<&Socket> {
        let message_type = if opcode >= 0x5100 { FABRIC_MANAGER_TYPE } else { COMPONENT_TYPE };
        let (socket, peer) = match self.channels.entry(message_type) {
            Entry::Occupied(found) => found.into_mut(),
            Entry::Vacant(gap) => gap.insert((self.open)(message_type)?),
        };
        socket.set_write_timeout(Some(deadline.left()?))?;
        socket.send_to(request, peer)?;
        Ok(socket)
    }
}

impl Transport for Mctp {
    fn exchange(&mut self, call: &Call, tag: u8, deadline: Deadline) -> Result<Response, Failure> {
        call.route(tag, |opcode, payload| {
            let mut socket = (self.send(opcode, &message::request(tag, opcode, payload), deadline))
                .map_err(|error| Failure::unsent("cannot send over MCTP", error))?;
            let mut datagram = vec![0; MESSAGE_BYTES];
            loop {
                socket.set_read_timeout(Some(deadline.left()?))?;
                let length = socket.read(&mut datagram)?;
                let message = Message::decode(&datagram[..length])
                    .map_err(|why| format!("a message is malformed: {why}"))?;
                if let Some(response) = message.answer_to(tag, opcode) {
                    return Ok(response);
                }
            }
        })
    }
}
