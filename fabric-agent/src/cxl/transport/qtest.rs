//! The registers of a device in QEMU, through its qtest socket, which serves one client at a time.

use std::io;
use std::path::PathBuf;

use socket2::SockAddr;

use super::Deadline;
use super::mailbox::{Registers, Window};
use super::stream::{Cut, Stream};

pub(crate) struct Qtest {
    pub(crate) socket: PathBuf,
    /// Of the device registers, in the guest's memory.
    pub(crate) address: u64,
}

struct Session {
    stream: Stream,
    address: u64,
    deadline: Deadline,
}

impl Window for Qtest {
    fn open(&self, deadline: Deadline) -> io::Result<impl Registers> {
        let stream = Stream::connect(&SockAddr::unix(&self.socket)?, deadline)?;
        Ok(Session { stream, address: self.address, deadline })
    }

    fn name(&self) -> String {
        self.socket.display().to_string()
    }
}

/// A reply is a line: `OK`, with the bytes that were read.
pub(crate) fn cut(bytes: &[u8]) -> Cut<Vec<u8>> {
    let Some(end) = bytes.iter().position(|it| *it == b'\n') else { return Ok(None) };
    let rest = bytes[..end].strip_prefix(b"OK").ok_or("QEMU did not say OK")?;
    let data = hex::decode(rest.strip_prefix(b" 0x").unwrap_or(rest));
    Ok(Some((data.map_err(|why| why.to_string())?, end + 1)))
}

impl Session {
    fn ask(&mut self, verb: &str, at: u64, rest: &str) -> io::Result<Vec<u8>> {
        let line = format!("{verb} {:#x} {rest}\n", self.address.saturating_add(at));
        self.stream.send(line.as_bytes(), self.deadline)?;
        self.stream.receive(cut, self.deadline)
    }
}

impl Registers for Session {
    fn read(&mut self, at: u64, into: &mut [u8]) -> io::Result<()> {
        let bytes = self.ask("read", at, &into.len().to_string())?;
        if bytes.len() != into.len() {
            return Err(io::Error::other("QEMU read another amount than was asked for"));
        }
        into.copy_from_slice(&bytes);
        Ok(())
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.ask("write", at, &format!("{} 0x{}", bytes.len(), hex::encode(bytes))).map(drop)
    }
}
