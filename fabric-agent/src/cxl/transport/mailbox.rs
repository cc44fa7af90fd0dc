//! A mailbox that no kernel driver owns, worked through its registers.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{Ordering, fence};

use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

use super::{Deadline, Failure, Transport};
use crate::cxl::codec::Code;
use crate::cxl::codec::message::{Call, Response};

const PRIMARY_MAILBOX: u32 = 2;
const MAX_CAPABILITIES: u64 = 256;
const CONTROL: u64 = 4;
const COMMAND: u64 = 8;
const STATUS: u64 = 16;
const PAYLOAD: u64 = 32;
const DOORBELL: u32 = 1;
const LENGTH_MASK: u64 = 0x1f_ffff;

/// A block of device registers. Offsets and lengths are multiples of 4, and 8 bytes at a multiple
/// of 8 are one access.
pub(crate) trait Registers {
    fn read(&mut self, at: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&mut self, at: u64, bytes: &[u8]) -> io::Result<()>;

    fn u32(&mut self, at: u64) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.read(at, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    fn u64(&mut self, at: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }
}

/// Where registers are found.
pub(crate) trait Window: Send {
    /// Nobody else has them until they are dropped, so a probe can run beside an agent.
    fn open(&self, deadline: Deadline) -> io::Result<impl Registers>;
    fn name(&self) -> String;
}

pub(crate) struct Mailbox<W>(pub(crate) W);

impl<W: Window> Transport for Mailbox<W> {
    fn exchange(&mut self, call: &Call, tag: u8, deadline: Deadline) -> Result<Response, Failure> {
        let unsent = |error| Failure::unsent(self.0.name(), error);
        let mut registers = self.0.open(deadline).map_err(unsent)?;
        call.route(tag, |opcode, payload| {
            let mailbox = Found::locate(&mut registers).map_err(unsent)?;
            mailbox.load(&mut registers, opcode, payload, deadline).map_err(unsent)?;
            Ok(mailbox.ring(&mut registers, deadline)?)
        })
    }
}

struct Found {
    base: u64,
    payload_bytes: usize,
}

impl Found {
    fn locate(registers: &mut impl Registers) -> io::Result<Self> {
        let header = registers.u64(0)?;
        let count = header >> 32 & 0xffff;
        // A device that is off, or whose BAR is not enabled, reads as all ones.
        if header & 0xffff != 0 || count > MAX_CAPABILITIES {
            return Err(io::Error::other("there are no CXL device registers here"));
        }
        for entry in (1..=count).map(|index| index * 16) {
            if registers.u32(entry)? & 0xffff == PRIMARY_MAILBOX {
                let base = u64::from(registers.u32(entry + 4)?);
                if !base.is_multiple_of(8) {
                    break;
                }
                let size_log2 @ 8..=20 = registers.u32(base)? & 0x1f else { break };
                return Ok(Self { base, payload_bytes: 1 << size_log2 });
            }
        }
        Err(io::Error::other("its registers include no usable mailbox"))
    }

    fn await_idle(&self, registers: &mut impl Registers, deadline: Deadline) -> io::Result<()> {
        deadline.poll(|| Ok((registers.u32(self.base + CONTROL)? & DOORBELL == 0).then_some(())))
    }

    fn load(
        &self,
        registers: &mut impl Registers,
        opcode: u16,
        payload: &[u8],
        deadline: Deadline,
    ) -> io::Result<()> {
        if payload.len() > self.payload_bytes {
            return Err(io::Error::other("the request is larger than its mailbox"));
        }
        // An earlier command that timed out may still own it.
        self.await_idle(registers, deadline)?;
        if !payload.is_empty() {
            let mut padded = payload.to_vec();
            padded.resize(payload.len().next_multiple_of(8), 0);
            registers.write(self.base + PAYLOAD, &padded)?;
        }
        let command = u64::from(opcode) | (payload.len() as u64) << 16;
        registers.write(self.base + COMMAND, &command.to_le_bytes())
    }

    fn ring(&self, registers: &mut impl Registers, deadline: Deadline) -> io::Result<Response> {
        registers.write(self.base + CONTROL, &DOORBELL.to_le_bytes())?;
        self.await_idle(registers, deadline)?;
        let [_, _, _, _, low, high, ..] = registers.u64(self.base + STATUS)?.to_le_bytes();
        let code = Code(u16::from_le_bytes([low, high]));
        // After a failure the length is still that of the request.
        let length = match code {
            Code::SUCCESS => (registers.u64(self.base + COMMAND)? >> 16 & LENGTH_MASK) as usize,
            _ => 0,
        };
        if length > self.payload_bytes {
            return Err(io::Error::other("the reply is larger than the mailbox"));
        }
        let mut payload = vec![0; length.next_multiple_of(8)];
        if length > 0 {
            registers.read(self.base + PAYLOAD, &mut payload)?;
        }
        payload.truncate(length);
        Ok(Response { code, payload })
    }
}

/// A BAR, as the `resourceN` file of its PCI function.
pub(crate) struct Bar {
    pub(crate) file: PathBuf,
    /// Where in it the device registers begin.
    pub(crate) offset: u64,
}

struct Mapping {
    /// It owns the file, and so the lock.
    region: MmapRegion,
    offset: u64,
}

impl Window for Bar {
    fn open(&self, deadline: Deadline) -> io::Result<impl Registers> {
        let file = File::options().read(true).write(true).open(&self.file)?;
        deadline.poll(|| match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => Ok(Some(locked?)),
        })?;
        let size = file.metadata()?.len().try_into().map_err(io::Error::other)?;
        let region = MmapRegion::from_file(FileOffset::new(file, 0), size);
        Ok(Mapping { region: region.map_err(io::Error::other)?, offset: self.offset })
    }

    fn name(&self) -> String {
        self.file.display().to_string()
    }
}

impl Mapping {
    /// The place in the BAR of each 8 bytes from `at`.
    fn places(&self, at: u64) -> impl Iterator<Item = usize> + use<> {
        let start = usize::try_from(self.offset.saturating_add(at)).unwrap_or(usize::MAX);
        (0..).map(move |index: usize| start.saturating_add(index * 8))
    }
}

fn outside(_: vm_memory::VolatileMemoryError) -> io::Error {
    io::Error::other("a register lies outside the BAR")
}

impl Registers for Mapping {
    fn read(&mut self, at: u64, into: &mut [u8]) -> io::Result<()> {
        for (at, part) in self.places(at).zip(into.chunks_mut(8)) {
            if part.len() == 8 {
                let word: u64 = self.region.get_ref(at).map_err(outside)?.load();
                part.copy_from_slice(&word.to_ne_bytes());
            } else {
                let word: u32 = self.region.get_ref(at).map_err(outside)?.load();
                part.copy_from_slice(&word.to_ne_bytes());
            }
        }
        fence(Ordering::SeqCst);
        Ok(())
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        fence(Ordering::SeqCst);
        for (at, part) in self.places(at).zip(bytes.chunks(8)) {
            if let Ok(word) = part.try_into() {
                self.region.get_ref(at).map_err(outside)?.store(u64::from_ne_bytes(word));
            } else {
                let word = part.try_into().map_err(io::Error::other)?;
                self.region.get_ref(at).map_err(outside)?.store(u32::from_ne_bytes(word));
            }
        }
        Ok(())
    }
}
