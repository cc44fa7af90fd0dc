//! The header that carries a command, and the tunnel that carries it on to a device.

use std::fmt;

use super::{Code, Command, Fields};

pub(crate) const HEADER_BYTES: usize = 12;
const LENGTH_MASK: u32 = 0x1f_ffff;
const BACKGROUND: u32 = 1 << 23;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Message {
    pub(crate) is_response: bool,
    pub(crate) tag: u8,
    pub(crate) opcode: u16,
    pub(crate) is_background: bool,
    pub(crate) code: Code,
    pub(crate) payload: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Response {
    pub(crate) code: Code,
    pub(crate) payload: Vec<u8>,
}

impl Response {
    pub(crate) const UNSUPPORTED: Self = Self { code: Code::UNSUPPORTED, payload: Vec::new() };
}

/// A request with its header.
pub(crate) fn request(tag: u8, opcode: u16, payload: &[u8]) -> Vec<u8> {
    let length = &payload.len().to_le_bytes()[..3];
    [&[0, tag, 0][..], &opcode.to_le_bytes(), length, &[0; 4], payload].concat()
}

impl Message {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, String> {
        let fields = Fields(bytes);
        let [category, tag, _, _, _, low, middle, high, ..] = fields.array::<HEADER_BYTES>(0)?;
        let length = u32::from_le_bytes([low, middle, high, 0]);
        Ok(Self {
            is_response: match category & 0xf {
                0 => false,
                1 => true,
                other => return Err(format!("it is of the unknown category {other}")),
            },
            tag,
            opcode: fields.u16(3)?,
            is_background: length & BACKGROUND != 0,
            code: Code(fields.u16(8)?),
            payload: fields.slice(HEADER_BYTES, (length & LENGTH_MASK) as usize)?.to_vec(),
        })
    }

    /// None for a notification, and for the late reply to an earlier request.
    pub(crate) fn answer_to(self, tag: u8, opcode: u16) -> Option<Response> {
        (self.is_response && (self.tag, self.opcode) == (tag, opcode))
            .then_some(Response { code: self.code, payload: self.payload })
    }
}

/// Sent to a switch it names a port, and sent to a device one of its logical devices.
pub(crate) struct Tunnel<'a> {
    pub(crate) to: u8,
    pub(crate) message: &'a [u8],
}

impl Command for Tunnel<'_> {
    const OPCODE: u16 = 0x5300;
    const NAME: &'static str = "Tunnel Management Command";
    type Reply = Vec<u8>;

    fn encode(&self) -> Vec<u8> {
        [&[self.to, 0], &self.message.len().to_le_bytes()[..2], self.message].concat()
    }

    fn decode(&self, reply: Fields) -> Result<Vec<u8>, String> {
        Ok(reply.slice(4, reply.u16(0)?.into())?.to_vec())
    }
}

impl Tunnel<'_> {
    /// What became of the command inside, which `read` finds in the message that came back.
    pub(crate) fn open(
        &self,
        outer: Response,
        read: impl FnOnce(&[u8]) -> Result<Option<Response>, String>,
    ) -> Result<Response, String> {
        match outer.code {
            Code::SUCCESS => {}
            // A switch calls the port invalid if what is behind it takes no commands.
            code if code.is_unsupported() || code == Code::INVALID_INPUT => {
                return Ok(Response::UNSUPPORTED);
            }
            // This is not the device's word, and the command may have reached it.
            code => return Err(format!("the tunnel failed: {code}")),
        }
        (self.decode(Fields(&outer.payload)).and_then(|message| read(&message)))
            .map_err(|why| format!("the tunnel's reply is malformed: {why}"))?
            .ok_or_else(|| "the tunnel brought the reply to another request".to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Switch,
    Device { port: u8 },
    Logical { port: u8, ld: u8 },
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch => write!(f, "the switch"),
            Self::Device { port } => write!(f, "the device on port {port}"),
            Self::Logical { port, ld } => write!(f, "logical device {ld} on port {port}"),
        }
    }
}

/// A command, encoded, and what it is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) target: Target,
    pub(crate) opcode: u16,
    pub(crate) payload: Vec<u8>,
}

impl Call {
    pub(crate) fn new<C: Command>(target: Target, command: &C) -> Self {
        Self { target, opcode: C::OPCODE, payload: command.encode() }
    }

    /// Has `send` give the switch an opcode and a payload that take this call to its target. The
    /// messages inside are tagged upwards from `tag`.
    pub(crate) fn route<E: From<String>>(
        &self,
        tag: u8,
        send: impl FnOnce(u16, &[u8]) -> Result<Response, E>,
    ) -> Result<Response, E> {
        let (to, nearer, own_tag) = match self.target {
            Target::Switch => return send(self.opcode, &self.payload),
            Target::Device { port } => (port, Target::Switch, tag),
            Target::Logical { port, ld } => (ld, Target::Device { port }, tag.wrapping_add(1)),
        };
        let tunnel = Tunnel { to, message: &request(own_tag, self.opcode, &self.payload) };
        let outer = Self::new(nearer, &tunnel).route(tag, send)?;
        Ok(tunnel.open(outer, |it| Ok(Message::decode(it)?.answer_to(own_tag, self.opcode)))?)
    }
}
