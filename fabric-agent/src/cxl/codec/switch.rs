//! Commands for a switch's physical ports, and for the virtual switch that each host sees.

use serde::Deserialize;

use super::{Command, Fields, count_of};

pub(crate) struct IdentifySwitch;

#[derive(Debug, PartialEq)]
pub(crate) struct SwitchIdentity {
    pub(crate) ingress_port: u8,
    pub(crate) port_count: u8,
    pub(crate) vcs_count: u8,
    pub(crate) ports: Vec<u8>,
    pub(crate) virtual_switches: Vec<u8>,
    pub(crate) vppbs: u16,
    pub(crate) bound_vppbs: u16,
    pub(crate) decoders: u8,
}

fn members(bitmap: [u8; 32]) -> Vec<u8> {
    (0..=u8::MAX).filter(|it| bitmap[usize::from(it / 8)] >> (it % 8) & 1 != 0).collect()
}

impl Command for IdentifySwitch {
    const OPCODE: u16 = 0x5100;
    const NAME: &str = "Identify Switch Device";
    type Reply = SwitchIdentity;

    fn decode(&self, reply: Fields) -> Result<SwitchIdentity, String> {
        Ok(SwitchIdentity {
            ingress_port: reply.u8(0)?,
            port_count: reply.u8(2)?,
            vcs_count: reply.u8(3)?,
            ports: members(reply.array(4)?),
            virtual_switches: members(reply.array(36)?),
            vppbs: reply.u16(68)?,
            bound_vppbs: reply.u16(70)?,
            decoders: reply.u8(72)?,
        })
    }
}

pub(crate) struct GetPorts<'a>(pub(crate) &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Duty {
    Disabled = 0,
    Binding = 1,
    Unbinding = 2,
    Downstream = 3,
    Upstream = 4,
    Fabric = 5,
    Invalid = 0xf,
}

/// What is at the far end of a port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attached {
    Nothing = 0,
    Pcie = 1,
    Type1 = 2,
    Type2 = 3,
    /// Memory with a single logical device.
    Sld = 4,
    /// Memory with several.
    Mld = 5,
    Switch = 6,
    Other = 0xf,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PortState {
    pub(crate) id: u8,
    pub(crate) duty: Duty,
    pub(crate) mode: u8,
    pub(crate) attached: Attached,
    pub(crate) supported_modes: u8,
    pub(crate) max_lanes: u8,
    pub(crate) lanes: u8,
    pub(crate) supported_generations: u8,
    pub(crate) max_generation: u8,
    pub(crate) generation: u8,
    pub(crate) ltssm: u8,
    pub(crate) first_lane: u8,
    pub(crate) link_flags: u16,
    pub(crate) max_lds: u8,
}

impl PortState {
    fn decode(record: Fields) -> Result<Self, String> {
        use {Attached::*, Duty::*};
        let (id, duty, attached) = (record.u8(0)?, record.u8(1)? & 0xf, record.u8(4)?);
        Ok(Self {
            id,
            duty: [Disabled, Binding, Unbinding, Downstream, Upstream, Fabric, Invalid]
                .into_iter()
                .find(|it| *it as u8 == duty)
                .ok_or_else(|| format!("port {id} is in the unknown state {duty}"))?,
            mode: record.u8(2)? & 0xf,
            attached: [Nothing, Pcie, Type1, Type2, Sld, Mld, Switch]
                .into_iter()
                .find(|it| *it as u8 == attached)
                .unwrap_or(Other),
            supported_modes: record.u8(5)?,
            max_lanes: record.u8(6)? & 0x3f,
            lanes: record.u8(7)? & 0x3f,
            supported_generations: record.u8(8)? & 0x3f,
            max_generation: record.u8(9)? & 0x3f,
            generation: record.u8(10)? & 0x3f,
            ltssm: record.u8(11)?,
            first_lane: record.u8(12)?,
            link_flags: record.u16(13)?,
            max_lds: record.u8(15)?,
        })
    }

    /// In Recovery, L0, L0s or L1.
    pub(crate) fn is_up(&self) -> bool {
        (3..=6).contains(&self.ltssm)
    }
}

impl Command for GetPorts<'_> {
    const OPCODE: u16 = 0x5101;
    const NAME: &'static str = "Get Physical Port State";
    type Reply = Vec<PortState>;

    fn encode(&self) -> Vec<u8> {
        [&[count_of(self.0)], self.0].concat()
    }

    fn decode(&self, reply: Fields) -> Result<Vec<PortState>, String> {
        let ports = reply.list(4, reply.u8(0)?.into(), 16, PortState::decode)?;
        let has = |id: &u8| ports.iter().any(|it| it.id == *id);
        if ports.len() != self.0.len() || !self.0.iter().all(has) {
            return Err("it lists other ports than were asked for".to_owned());
        }
        Ok(ports)
    }
}

/// Asks for one virtual switch, since only the request says where the next would begin.
pub(crate) struct GetVirtualSwitch {
    pub(crate) vcs: u8,
    pub(crate) first: u8,
    pub(crate) limit: u8,
}

#[derive(Debug, PartialEq)]
pub(crate) struct VirtualSwitch {
    pub(crate) id: u8,
    pub(crate) is_enabled: bool,
    pub(crate) upstream: u8,
    pub(crate) vppb_count: u8,
    /// From the first that was asked for.
    pub(crate) vppbs: Vec<Vppb>,
}

/// What is bound to a virtual downstream port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vppb {
    Unbound,
    Changing,
    /// With no logical device, the whole port.
    Bound {
        port: u8,
        ld: Option<u8>,
    },
}

impl Command for GetVirtualSwitch {
    const OPCODE: u16 = 0x5200;
    const NAME: &str = "Get Virtual CXL Switch Info";
    type Reply = VirtualSwitch;

    fn encode(&self) -> Vec<u8> {
        vec![self.first, self.limit, 1, self.vcs]
    }

    fn decode(&self, reply: Fields) -> Result<VirtualSwitch, String> {
        let [count, _, _, _, id, state, upstream, vppb_count] = reply.array(0)?;
        if (count, id) != (1, self.vcs) || state > 1 {
            return Err(format!("it does not describe virtual switch {}", self.vcs));
        }
        let is_enabled = state == 1;
        let listed = if is_enabled { vppb_count.saturating_sub(self.first) } else { 0 };
        let vppbs = reply.list(8, listed.min(self.limit).into(), 4, |it| match it.array(0)? {
            [0, _, _] => Ok(Vppb::Unbound),
            [1, _, _] => Ok(Vppb::Changing),
            [2, port, _] => Ok(Vppb::Bound { port, ld: None }),
            [3, port, ld] => Ok(Vppb::Bound { port, ld: Some(ld) }),
            [status, _, _] => Err(format!("a virtual port has the unknown status {status}")),
        })?;
        Ok(VirtualSwitch { id, is_enabled, upstream, vppb_count, vppbs })
    }
}

pub(crate) struct Bind {
    pub(crate) vcs: u8,
    pub(crate) vppb: u8,
    pub(crate) port: u8,
    pub(crate) ld: Option<u8>,
}

impl Command for Bind {
    const OPCODE: u16 = 0x5201;
    const NAME: &str = "Bind vPPB";
    type Reply = ();

    fn encode(&self) -> Vec<u8> {
        let [low, high] = self.ld.map_or(u16::MAX, u16::from).to_le_bytes();
        vec![self.vcs, self.vppb, self.port, 0, low, high]
    }

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}

/// How a host learns that a device is going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Removal {
    LinkDown = 0,
    Managed = 1,
    /// The host has let go by then, and the other two would wait for ever on one that is dead.
    #[default]
    Surprise = 2,
}

pub(crate) struct Unbind {
    pub(crate) vcs: u8,
    pub(crate) vppb: u8,
    pub(crate) removal: Removal,
}

impl Command for Unbind {
    const OPCODE: u16 = 0x5202;
    const NAME: &str = "Unbind vPPB";
    type Reply = ();

    fn encode(&self) -> Vec<u8> {
        vec![self.vcs, self.vppb, self.removal as u8]
    }

    fn decode(&self, _: Fields) -> Result<(), String> {
        Ok(())
    }
}
