//! Commands for a memory device: its size, its logical devices, its health, and clearing it.

use laneyard_api::Span;

use super::{CAPACITY_UNIT, Command, Fields, count_of};

/// Poison is tracked by the cache line.
const LINE_BYTES: u64 = 64;

/// Gives the bytes that a device has, apart from dynamic capacity.
pub(crate) struct GetCapacity;

impl Command for GetCapacity {
    const OPCODE: u16 = 0x4000;
    const NAME: &str = "Identify Memory Device";
    type Reply = u64;

    fn decode(&self, reply: Fields) -> Result<u64, String> {
        reply.capacity(16)
    }
}

pub(crate) struct GetLdInfo;

#[derive(Debug, PartialEq)]
pub(crate) struct LdInfo {
    pub(crate) bytes: u64,
    pub(crate) count: u16,
    pub(crate) qos: u8,
}

impl Command for GetLdInfo {
    const OPCODE: u16 = 0x5400;
    const NAME: &str = "Get LD Info";
    type Reply = LdInfo;

    fn decode(&self, reply: Fields) -> Result<LdInfo, String> {
        Ok(LdInfo { bytes: reply.u64(0)?, count: reply.u16(8)?, qos: reply.u8(10)? })
    }
}

/// The sizes of a logical device's two ranges, in its device's units.
pub(crate) type Allocation = [u64; 2];

fn allocations(reply: Fields, count: u8) -> Result<Vec<Allocation>, String> {
    reply.list(4, count.into(), 16, |it| Ok([it.u64(0)?, it.u64(8)?]))
}

pub(crate) struct GetAllocations {
    pub(crate) first: u8,
    pub(crate) limit: u8,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Allocations {
    pub(crate) ld_count: u8,
    pub(crate) unit_bytes: u64,
    pub(crate) list: Vec<Allocation>,
}

impl Command for GetAllocations {
    const OPCODE: u16 = 0x5401;
    const NAME: &str = "Get LD Allocations";
    type Reply = Allocations;

    fn encode(&self) -> Vec<u8> {
        vec![self.first, self.limit]
    }

    fn decode(&self, reply: Fields) -> Result<Allocations, String> {
        let [ld_count, unit, first, count] = reply.array(0)?;
        if unit > 2 {
            return Err(format!("it counts in the unknown unit {unit}"));
        }
        if first != self.first || count > self.limit {
            return Err("it lists other logical devices than were asked for".to_owned());
        }
        let list = allocations(reply, count)?;
        Ok(Allocations { ld_count, unit_bytes: CAPACITY_UNIT << unit, list })
    }
}

/// Gives what the device granted, which may be less.
pub(crate) struct SetAllocations {
    pub(crate) first: u8,
    pub(crate) list: Vec<Allocation>,
}

impl Command for SetAllocations {
    const OPCODE: u16 = 0x5402;
    const NAME: &str = "Set LD Allocations";
    type Reply = Vec<Allocation>;

    fn encode(&self) -> Vec<u8> {
        let sizes = self.list.as_flattened().iter().flat_map(|it| it.to_le_bytes());
        [count_of(&self.list), self.first, 0, 0].into_iter().chain(sizes).collect()
    }

    fn decode(&self, reply: Fields) -> Result<Vec<Allocation>, String> {
        if reply.u8(1)? != self.first {
            return Err("it lists other logical devices than were set".to_owned());
        }
        allocations(reply, reply.u8(0)?)
    }
}

pub(crate) struct GetHealth;

#[derive(Debug, PartialEq)]
pub(crate) struct Health {
    pub(crate) fault: Option<&'static str>,
    pub(crate) celsius: Option<i16>,
}

impl Command for GetHealth {
    const OPCODE: u16 = 0x4200;
    const NAME: &str = "Get Health Info";
    type Reply = Health;

    fn decode(&self, reply: Fields) -> Result<Health, String> {
        const NEEDS_REPLACING: u8 = 1 << 2;
        const NO_SENSOR: [i16; 2] = [-1, i16::MAX];
        let [status, media, _, _, low, high, ..] = reply.array::<18>(0)?;
        let fault = match media {
            _ if status & NEEDS_REPLACING != 0 => Some("it says that it needs replacing"),
            1 => Some("it says that its media is not ready"),
            3 => Some("it says that it has lost all its data"),
            9 => Some("it says that it is about to lose all its data"),
            _ => None,
        };
        let celsius = Some(i16::from_le_bytes([low, high])).filter(|it| !NO_SENSOR.contains(it));
        Ok(Health { fault, celsius })
    }
}

/// The same request again gives the next page.
pub(crate) struct GetPoison(pub(crate) Span);

#[derive(Debug, PartialEq)]
pub(crate) struct Poison {
    pub(crate) has_more: bool,
    pub(crate) has_overflowed: bool,
    pub(crate) spans: Vec<Span>,
}

impl Command for GetPoison {
    const OPCODE: u16 = 0x4300;
    const NAME: &str = "Get Poison List";
    type Reply = Poison;

    fn encode(&self) -> Vec<u8> {
        [self.0.offset, self.0.size / LINE_BYTES].map(u64::to_le_bytes).concat()
    }

    fn decode(&self, reply: Fields) -> Result<Poison, String> {
        // The low bits of an address say where its poison came from.
        let spans = reply.list(32, reply.u16(10)?.into(), 16, |it| {
            let offset = it.u64(0)? & !(LINE_BYTES - 1);
            Ok(Span { offset, size: u64::from(it.u32(8)?) * LINE_BYTES })
        })?;
        let flags = reply.u8(0)?;
        Ok(Poison { has_more: flags & 1 != 0, has_overflowed: flags & 2 != 0, spans })
    }
}

/// Clears all of a device.
pub(crate) struct Sanitize;

impl Command for Sanitize {
    const OPCODE: u16 = 0x4400;
    const NAME: &str = "Sanitize";
    type Reply = ();

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}

/// A class and a subclass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MediaOperation([u8; 2]);

impl MediaOperation {
    pub(crate) const SANITIZE: Self = Self([1, 0]);
    pub(crate) const ZERO: Self = Self([1, 1]);
}

/// It shares its opcode with [`ClearRange`], but changes nothing.
pub(crate) struct ListMediaOperations {
    pub(crate) count: u16,
}

#[derive(Debug, PartialEq)]
pub(crate) struct MediaOperations {
    /// A range begins and ends at a multiple of this.
    pub(crate) step_bytes: u64,
    pub(crate) total: u16,
    pub(crate) list: Vec<MediaOperation>,
}

impl Command for ListMediaOperations {
    const OPCODE: u16 = 0x4402;
    const NAME: &str = "Media Operations (discovery)";
    type Reply = MediaOperations;

    fn encode(&self) -> Vec<u8> {
        [&[0; 10][..], &self.count.to_le_bytes()].concat()
    }

    fn decode(&self, reply: Fields) -> Result<MediaOperations, String> {
        let list =
            reply.list(12, reply.u16(10)?.into(), 2, |it| it.array(0).map(MediaOperation))?;
        Ok(MediaOperations { step_bytes: reply.u64(0)?, total: reply.u16(8)?, list })
    }
}

pub(crate) struct ClearRange(pub(crate) MediaOperation, pub(crate) Span);

impl Command for ClearRange {
    const OPCODE: u16 = 0x4402;
    const NAME: &str = "Media Operations";
    type Reply = ();

    fn encode(&self) -> Vec<u8> {
        let Self(MediaOperation([class, subclass]), Span { offset, size }) = *self;
        [[class, subclass, 0, 0, 1, 0, 0, 0], offset.to_le_bytes(), size.to_le_bytes()].concat()
    }

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}
