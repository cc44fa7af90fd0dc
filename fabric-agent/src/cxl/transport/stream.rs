//! A byte stream, cut into frames.

use std::io::{self, Read, Write};

use socket2::{SockAddr, Socket, Type};

use super::{Deadline, Failure, is_late};
use crate::cxl::codec::message::Response;

const FRAME_BYTES: usize = 64 << 10;

/// The first frame in some bytes, with its length. None if it has not all come.
pub(crate) type Cut<T> = Result<Option<(T, usize)>, String>;

pub(super) struct Stream {
    socket: Socket,
    /// Kept across a time-out, so that the rest of a late frame is not taken for a new one.
    inbox: Vec<u8>,
}

impl Stream {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, inbox: Vec::new() }
    }

    pub(super) fn connect(address: &SockAddr, deadline: Deadline) -> io::Result<Self> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.connect_timeout(address, deadline.left()?)?;
        Ok(Self::new(socket))
    }

    pub(super) fn send(&mut self, bytes: &[u8], deadline: Deadline) -> io::Result<()> {
        self.socket.set_write_timeout(Some(deadline.left()?))?;
        self.socket.write_all(bytes)
    }

    pub(super) fn receive<T>(
        &mut self,
        cut: impl Fn(&[u8]) -> Cut<T>,
        deadline: Deadline,
    ) -> io::Result<T> {
        let malformed = |why| io::Error::other(format!("a frame is malformed: {why}"));
        loop {
            if let Some((frame, length)) = cut(&self.inbox).map_err(malformed)? {
                self.inbox.drain(..length);
                return Ok(frame);
            }
            if self.inbox.len() > FRAME_BYTES {
                return Err(malformed(format!("it is over the limit of {FRAME_BYTES} bytes")));
            }
            let mut more = [0; 4096];
            self.socket.set_read_timeout(Some(deadline.left()?))?;
            match self.socket.read(&mut more)? {
                0 => return Err(io::Error::other("the connection was closed")),
                length => self.inbox.extend(&more[..length]),
            }
        }
    }

    /// Sends a request, and passes over frames until one is its answer. The stream goes back into
    /// `keep` unless it has broken: a request on a new one could overtake a late one on this.
    pub(super) fn converse<T>(
        mut self,
        keep: &mut Option<Self>,
        request: &[u8],
        cut: impl Fn(&[u8]) -> Cut<T>,
        answer: impl Fn(T) -> Option<Response>,
        deadline: Deadline,
    ) -> Result<Response, Failure> {
        self.send(request, deadline)?;
        let result = loop {
            if let Some(result) = self.receive(&cut, deadline).map(&answer).transpose() {
                break result;
            }
        };
        *keep = result.as_ref().err().is_none_or(is_late).then_some(self);
        Ok(result?)
    }
}
