//! The commands of the Fabric Manager API as bytes. It does no I/O, and knows no emulator.
//!
//! Integers are little-endian. A reply may be longer than its layout, since later revisions add
//! fields at the end.

pub(super) mod capacity;
pub(super) mod component;
pub(super) mod memory;
pub(super) mod message;
pub(super) mod switch;

use std::fmt;

/// Capacities are counted in these.
const CAPACITY_UNIT: u64 = 256 << 20;

pub(crate) trait Command: Sync {
    /// The command set, then the command.
    const OPCODE: u16;
    const NAME: &str;
    type Reply: Send;

    fn encode(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Reads the payload of a reply that reports success.
    fn decode(&self, reply: Fields) -> Result<Self::Reply, String>;
}

/// A command's return code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Code(pub(super) u16);

impl Code {
    pub(crate) const SUCCESS: Self = Self(0);
    /// The command goes on in the background, and may yet fail.
    pub(crate) const STARTED: Self = Self(1);
    pub(crate) const INVALID_INPUT: Self = Self(2);
    pub(crate) const UNSUPPORTED: Self = Self(3);
    pub(crate) const RETRY: Self = Self(5);
    pub(crate) const MEDIA_DISABLED: Self = Self(7);
    pub(crate) const BAD_ADDRESS: Self = Self(0xf);
    pub(crate) const WRONG_INTERFACE: Self = Self(0x15);
    pub(crate) const BAD_EXTENTS: Self = Self(0x1e);

    pub(crate) fn is_unsupported(self) -> bool {
        matches!(self, Self::UNSUPPORTED | Self::WRONG_INTERFACE)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            0 => "success",
            1 => "started in the background",
            2 => "invalid input",
            3 => "unsupported",
            4 => "internal error",
            5 => "retry required",
            6 => "busy",
            7 => "media disabled",
            0xe => "invalid handle",
            0xf => "invalid physical address",
            0x11 => "permanent media failure",
            0x12 => "aborted",
            0x13 => "invalid security state",
            0x15 => "unsupported on this interface",
            0x16 => "invalid payload length",
            0x18 => "interrupted",
            0x1d => "resources exhausted",
            0x1e => "invalid extent list",
            _ => "failure",
        };
        write!(f, "{meaning} (code {:#x})", self.0)
    }
}

/// Bytes from a device, read by offset.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn slice(self, at: usize, length: usize) -> Result<&'a [u8], String> {
        let end = at.saturating_add(length);
        self.0.get(at..end).ok_or_else(|| format!("it has {} bytes, not {end}", self.0.len()))
    }

    pub(crate) fn array<const N: usize>(self, at: usize) -> Result<[u8; N], String> {
        self.slice(at, N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    pub(crate) fn u8(self, at: usize) -> Result<u8, String> {
        self.array(at).map(u8::from_le_bytes)
    }

    pub(crate) fn u16(self, at: usize) -> Result<u16, String> {
        self.array(at).map(u16::from_le_bytes)
    }

    pub(crate) fn u32(self, at: usize) -> Result<u32, String> {
        self.array(at).map(u32::from_le_bytes)
    }

    pub(crate) fn u64(self, at: usize) -> Result<u64, String> {
        self.array(at).map(u64::from_le_bytes)
    }

    /// In bytes.
    fn capacity(self, at: usize) -> Result<u64, String> {
        self.u64(at)?.checked_mul(CAPACITY_UNIT).ok_or_else(|| "a capacity overflows".to_owned())
    }

    /// Nothing is allocated unless all the records are there.
    pub(crate) fn list<T>(
        self,
        at: usize,
        count: usize,
        size: usize,
        read: impl FnMut(Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        self.slice(at, count.saturating_mul(size))?.chunks(size).map(Self).map(read).collect()
    }
}

/// The count before a list in a request. Callers ask in pages, which keeps lists short.
fn count_of<T>(list: &[T]) -> u8 {
    u8::try_from(list.len()).expect("a request lists at most 255 things")
}
