//! Commands that any component may have: identity, background work, firmware, logs and events.

use super::capacity::CapacityEvent;
use super::{Code, Command, Fields, count_of};

pub(crate) struct Identify;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) vendor: u16,
    pub(crate) device: u16,
    pub(crate) subsystem_vendor: u16,
    pub(crate) subsystem: u16,
    pub(crate) serial: u64,
    pub(crate) message_bytes_log2: u8,
    /// CXL 2.0 has no such field.
    pub(crate) component_type: Option<u8>,
}

impl Command for Identify {
    const OPCODE: u16 = 0x0001;
    const NAME: &str = "Identify";
    type Reply = Identity;

    fn decode(&self, reply: Fields) -> Result<Identity, String> {
        Ok(Identity {
            vendor: reply.u16(0)?,
            device: reply.u16(2)?,
            subsystem_vendor: reply.u16(4)?,
            subsystem: reply.u16(6)?,
            serial: reply.u64(8)?,
            message_bytes_log2: reply.u8(16)?,
            component_type: reply.u8(17).ok(),
        })
    }
}

pub(crate) struct GetBackground;

/// The command that is running in the background, or else the last that did.
#[derive(Debug, PartialEq)]
pub(crate) struct Background {
    pub(crate) is_running: bool,
    pub(crate) percent: u8,
    pub(crate) opcode: u16,
    pub(crate) code: Code,
}

impl Command for GetBackground {
    const OPCODE: u16 = 0x0002;
    const NAME: &str = "Background Operation Status";
    type Reply = Background;

    fn decode(&self, reply: Fields) -> Result<Background, String> {
        let [status, ..] = reply.array::<8>(0)?;
        let (opcode, code) = (reply.u16(2)?, Code(reply.u16(4)?));
        Ok(Background { is_running: status & 1 != 0, percent: status >> 1, opcode, code })
    }
}

/// Gives the revision that is running.
pub(crate) struct GetFirmware;

impl Command for GetFirmware {
    const OPCODE: u16 = 0x0200;
    const NAME: &str = "Get FW Info";
    type Reply = Option<String>;

    fn decode(&self, reply: Fields) -> Result<Option<String>, String> {
        let slot @ 1..=4 = usize::from(reply.u8(1)? & 7) else { return Ok(None) };
        let text = String::from_utf8_lossy(reply.slice(16 * slot, 16)?);
        Ok(text.split('\0').next().map(str::to_owned))
    }
}

/// The Command Effects Log, which lists the commands that a component has.
const COMMAND_LOG: [u8; 16] = 0x0da9c0b5_bf41_4b78_8f79_96b1623b3f17_u128.to_be_bytes();
const COMMAND_ENTRY_BYTES: u16 = 4;

/// Gives the number of entries in the command log.
pub(crate) struct CountCommands;

impl Command for CountCommands {
    const OPCODE: u16 = 0x0400;
    const NAME: &str = "Get Supported Logs";
    type Reply = u32;

    fn decode(&self, reply: Fields) -> Result<u32, String> {
        let logs = reply.list(8, reply.u16(0)?.into(), 20, |it| Ok((it.array(0)?, it.u32(16)?)))?;
        let found = logs.into_iter().find(|(name, _)| *name == COMMAND_LOG);
        Ok(found.map_or(0, |(_, bytes)| bytes / u32::from(COMMAND_ENTRY_BYTES)))
    }
}

/// Gives opcodes from the command log.
pub(crate) struct ListCommands {
    pub(crate) first: u16,
    pub(crate) count: u16,
}

impl Command for ListCommands {
    const OPCODE: u16 = 0x0401;
    const NAME: &str = "Get Log";
    type Reply = Vec<u16>;

    fn encode(&self) -> Vec<u8> {
        let bytes = |entries| (u32::from(entries) * u32::from(COMMAND_ENTRY_BYTES)).to_le_bytes();
        [&COMMAND_LOG[..], &bytes(self.first), &bytes(self.count)].concat()
    }

    fn decode(&self, reply: Fields) -> Result<Vec<u16>, String> {
        reply.list(0, self.count.into(), COMMAND_ENTRY_BYTES.into(), |it| it.u16(0))
    }
}

/// Gives the oldest records of an event log, and leaves them in it.
pub(crate) struct GetEvents {
    pub(crate) log: u8,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Events {
    pub(crate) has_overflowed: bool,
    pub(crate) has_more: bool,
    pub(crate) records: Vec<Event>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Event {
    pub(crate) kind: [u8; 16],
    pub(crate) length: u8,
    pub(crate) handle: u16,
    pub(crate) capacity: Option<CapacityEvent>,
}

impl Command for GetEvents {
    const OPCODE: u16 = 0x0100;
    const NAME: &str = "Get Event Records";
    type Reply = Events;

    fn encode(&self) -> Vec<u8> {
        vec![self.log]
    }

    fn decode(&self, reply: Fields) -> Result<Events, String> {
        let records = reply.list(32, reply.u16(20)?.into(), 128, |it| {
            let kind = it.array(0)?;
            let capacity = (kind == CapacityEvent::KIND).then(|| CapacityEvent::decode(it));
            let capacity = capacity.transpose()?;
            Ok(Event { kind, length: it.u8(16)?, handle: it.u16(20)?, capacity })
        })?;
        let flags = reply.u8(0)?;
        Ok(Events { has_overflowed: flags & 1 != 0, has_more: flags & 2 != 0, records })
    }
}

pub(crate) struct ClearEvents {
    pub(crate) log: u8,
    pub(crate) handles: Vec<u16>,
}

impl Command for ClearEvents {
    const OPCODE: u16 = 0x0101;
    const NAME: &str = "Clear Event Records";
    type Reply = ();

    fn encode(&self) -> Vec<u8> {
        let head = [self.log, 0, count_of(&self.handles), 0, 0, 0];
        head.into_iter().chain(self.handles.iter().flat_map(|it| it.to_le_bytes())).collect()
    }

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}
