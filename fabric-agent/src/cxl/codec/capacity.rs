//! Commands for dynamic capacity. A host is known by the logical device that it is bound to, and
//! an address is one of that logical device's own.

use laneyard_api::{Span, Uuid};

use super::{Command, Fields};

const PRESCRIPTIVE_ADD: u8 = 2;
const PRESCRIPTIVE_RELEASE: u8 = 1;
const FORCED: u8 = 1 << 4;
const REGION_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Extent {
    pub(crate) span: Span,
    pub(crate) tag: Option<Uuid>,
    /// Its position among the extents of shared capacity.
    pub(crate) sequence: u16,
}

impl Extent {
    pub(crate) const BYTES: usize = 40;

    pub(crate) fn decode(record: Fields) -> Result<Self, String> {
        Ok(Self {
            span: Span { offset: record.u64(0)?, size: record.u64(8)? },
            tag: Some(Uuid(record.array(16)?)).filter(|tag| tag.0 != [0; 16]),
            sequence: record.u16(32)?,
        })
    }

    /// A request to add or release this and no other. Such a request gives no length or tag of
    /// its own.
    fn request(&self, ld: u8, policy: u8) -> Vec<u8> {
        let place = [self.span.offset, self.span.size].map(u64::to_le_bytes).concat();
        let (tag, sequence) = (self.tag.map_or([0; 16], |it| it.0), self.sequence.to_le_bytes());
        let count = 1_u32.to_le_bytes();
        [&[ld, 0, policy, 0][..], &[0; 24], &count, &place, &tag, &sequence, &[0; 6]].concat()
    }
}

pub(crate) struct GetDcdInfo;

#[derive(Debug, PartialEq)]
pub(crate) struct DcdInfo {
    pub(crate) hosts: u8,
    pub(crate) regions: u8,
    /// Whether its manager may choose the addresses to add, and to release.
    pub(crate) is_prescriptive: bool,
    pub(crate) bytes: u64,
}

impl Command for GetDcdInfo {
    const OPCODE: u16 = 0x5600;
    const NAME: &str = "Get DCD Info";
    type Reply = DcdInfo;

    fn decode(&self, reply: Fields) -> Result<DcdInfo, String> {
        let policies = reply.u16(4)? >> PRESCRIPTIVE_ADD & reply.u16(8)? >> PRESCRIPTIVE_RELEASE;
        Ok(DcdInfo {
            hosts: reply.u8(0)?,
            regions: reply.u8(1)?,
            is_prescriptive: policies & 1 != 0,
            bytes: reply.capacity(12)?,
        })
    }
}

pub(crate) struct GetRegions {
    pub(crate) ld: u8,
    pub(crate) first: u8,
    pub(crate) limit: u8,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Regions {
    pub(crate) total: u8,
    pub(crate) list: Vec<Region>,
    pub(crate) max_extents: u32,
    /// An offer uses one up, as an extent does.
    pub(crate) spare_extents: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Region {
    pub(crate) span: Span,
    pub(crate) block_bytes: u64,
    pub(crate) is_sharable: bool,
    pub(crate) is_read_only: bool,
    pub(crate) sanitizes_on_release: bool,
}

impl Command for GetRegions {
    const OPCODE: u16 = 0x5601;
    const NAME: &str = "Get Host DC Region Configuration";
    type Reply = Regions;

    fn encode(&self) -> Vec<u8> {
        vec![self.ld, 0, self.limit, self.first]
    }

    fn decode(&self, reply: Fields) -> Result<Regions, String> {
        if reply.u16(0)? != u16::from(self.ld) {
            return Err("it is about another host".to_owned());
        }
        let list = reply.list(4, reply.u8(3)?.into(), REGION_BYTES, |it| {
            Ok(Region {
                span: Span { offset: it.u64(0)?, size: it.u64(16)? },
                block_bytes: it.u64(24)?,
                is_sharable: it.u8(32)? & 1 << 3 != 0,
                is_read_only: it.u8(32)? & 1 << 6 != 0,
                sanitizes_on_release: it.u8(36)? & 1 != 0,
            })
        })?;
        let end = 4 + list.len() * REGION_BYTES;
        let (max_extents, spare_extents) = (reply.u32(end)?, reply.u32(end + 4)?);
        Ok(Regions { total: reply.u8(2)?, list, max_extents, spare_extents })
    }
}

/// Lists the extents that a host has accepted.
pub(crate) struct GetExtents {
    pub(crate) ld: u8,
    pub(crate) first: u32,
    pub(crate) limit: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Extents {
    pub(crate) total: u32,
    pub(crate) generation: u32,
    pub(crate) list: Vec<Extent>,
}

impl Command for GetExtents {
    const OPCODE: u16 = 0x5603;
    const NAME: &str = "Get DC Region Extent Lists";
    type Reply = Extents;

    fn encode(&self) -> Vec<u8> {
        [self.ld.into(), self.limit, self.first].map(u32::to_le_bytes).concat()
    }

    fn decode(&self, reply: Fields) -> Result<Extents, String> {
        if (reply.u16(0)?, reply.u32(4)?) != (self.ld.into(), self.first) {
            return Err("it lists other extents than were asked for".to_owned());
        }
        let list = reply.list(24, reply.u32(8)? as usize, Extent::BYTES, Extent::decode)?;
        Ok(Extents { total: reply.u32(12)?, generation: reply.u32(16)?, list })
    }
}

/// Its success means only that the host has been asked.
pub(crate) struct Offer {
    pub(crate) ld: u8,
    pub(crate) extent: Extent,
}

impl Command for Offer {
    const OPCODE: u16 = 0x5604;
    const NAME: &str = "Initiate Dynamic Capacity Add";
    type Reply = ();

    fn encode(&self) -> Vec<u8> {
        self.extent.request(self.ld, PRESCRIPTIVE_ADD)
    }

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}

pub(crate) struct Release {
    pub(crate) ld: u8,
    pub(crate) extent: Extent,
    /// The host is told rather than asked. This also calls off an offer.
    pub(crate) is_forced: bool,
}

impl Command for Release {
    const OPCODE: u16 = 0x5605;
    const NAME: &str = "Initiate Dynamic Capacity Release";
    type Reply = ();

    fn encode(&self) -> Vec<u8> {
        self.extent.request(self.ld, PRESCRIPTIVE_RELEASE | if self.is_forced { FORCED } else { 0 })
    }

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct CapacityEvent {
    pub(crate) action: u8,
    pub(crate) validity: u8,
    pub(crate) host: u16,
    pub(crate) region: u8,
    pub(crate) flags: u8,
    pub(crate) extent: Extent,
}

impl CapacityEvent {
    /// The event log that holds these.
    pub(crate) const LOG: u8 = 4;
    pub(crate) const KIND: [u8; 16] = 0xca95afa7_f183_4018_8c2f_95268e101a2a_u128.to_be_bytes();

    pub(crate) fn decode(record: Fields) -> Result<Self, String> {
        Ok(Self {
            action: record.u8(48)?,
            validity: record.u8(49)?,
            host: record.u16(50)?,
            region: record.u8(52)?,
            flags: record.u8(53)?,
            extent: Extent::decode(Fields(record.slice(56, Extent::BYTES)?))?,
        })
    }

    /// Whether it is an offer or a request to release, which the host is to answer.
    pub(crate) fn is_question(&self) -> bool {
        self.action <= 1
    }
}
