//! A switch's ports and virtual switches: reading them, and binding one to the other.

use super::codec::Command;
use super::codec::message::Target::Switch;
use super::codec::switch::{
    Attached, Bind, Duty, GetPorts, GetVirtualSwitch, IdentifySwitch, PortState, Removal, Unbind,
    VirtualSwitch, Vppb,
};
use super::link::{Link, Pace};
use crate::CommandError::{self, Refused, Unknown};
use crate::protocol::Place;

/// Such pages fit the smallest message that a switch may have, of 256 bytes.
const PORTS_PER_PAGE: usize = 12;
const VPPBS_PER_PAGE: u8 = 56;

pub(super) struct Bindings {
    pub(super) ports: Vec<PortState>,
    /// Those that are enabled. None if the switch does not describe them.
    virtual_switches: Option<Vec<VirtualSwitch>>,
}

/// A device, or a logical device of one, under a host's virtual port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Seat {
    pub(super) port: u8,
    pub(super) ld: Option<u8>,
    pub(super) upstream: u8,
    pub(super) vppb: u8,
}

async fn read_virtual_switch(link: &Link, vcs: u8) -> Result<Option<VirtualSwitch>, String> {
    let page = |first| GetVirtualSwitch { vcs, first, limit: VPPBS_PER_PAGE };
    let Some(mut whole) = link.try_ask(Switch, &page(0)).await? else { return Ok(None) };
    if whole.is_enabled {
        for first in (VPPBS_PER_PAGE..whole.vppb_count).step_by(VPPBS_PER_PAGE.into()) {
            whole.vppbs.extend(link.ask(Switch, &page(first)).await?.vppbs);
        }
        if whole.vppbs.len() != usize::from(whole.vppb_count) {
            return Err(format!("virtual switch {vcs} changed its size while it was read"));
        }
    }
    Ok(Some(whole))
}

impl Bindings {
    pub(super) async fn read(link: &Link) -> Result<Self, String> {
        let identity = link.ask(Switch, &IdentifySwitch).await?;
        let mut ports = Vec::new();
        for page in identity.ports.chunks(PORTS_PER_PAGE) {
            ports.extend(link.ask(Switch, &GetPorts(page)).await?);
        }
        ports.retain(|it| it.duty != Duty::Invalid);
        if ports.is_empty() {
            return Err("the switch lists no ports".to_owned());
        }
        let mut all = Vec::new();
        for vcs in identity.virtual_switches {
            let Some(found) = read_virtual_switch(link, vcs).await? else {
                return Ok(Self { ports, virtual_switches: None });
            };
            all.extend(found.is_enabled.then_some(found));
        }
        Ok(Self { ports, virtual_switches: Some(all) })
    }

    pub(super) fn can_bind(&self) -> bool {
        self.virtual_switches.is_some()
    }

    pub(super) fn port(&self, id: u8) -> Option<&PortState> {
        self.ports.iter().find(|it| it.id == id)
    }

    fn virtual_switch(&self, upstream: u8) -> Option<&VirtualSwitch> {
        self.virtual_switches.iter().flatten().find(|it| it.upstream == upstream)
    }

    pub(super) fn vppbs(&self, upstream: u8) -> impl Iterator<Item = (Place, Vppb)> {
        (0..).zip(self.virtual_switch(upstream).into_iter().flat_map(|it| it.vppbs.iter().copied()))
    }

    fn has_changing_vppb(&self) -> bool {
        self.virtual_switches.iter().flatten().any(|it| it.vppbs.contains(&Vppb::Changing))
    }

    /// The seats of what is behind a port. None if the switch does not say, or is changing them.
    pub(super) fn seats(&self, state: &PortState) -> Option<Vec<Seat>> {
        let mut seats = Vec::new();
        for VirtualSwitch { upstream, vppbs, .. } in self.virtual_switches.as_ref()? {
            for (vppb, bound) in (0..=u8::MAX).zip(vppbs) {
                if let Vppb::Bound { port, ld } = *bound
                    && port == state.id
                {
                    // Where there is only one logical device, it is the whole.
                    let ld = ld.filter(|ld| *ld > 0 || state.attached == Attached::Mld);
                    seats.push(Seat { port, ld, upstream: *upstream, vppb });
                }
            }
        }
        let is_changing = |it: &PortState| matches!(it.duty, Duty::Binding | Duty::Unbinding);
        // A virtual port that is changing does not say for what. Unless a port owns up, it may be
        // for any that is not bound whole somewhere else.
        let is_suspect = self.has_changing_vppb()
            && !self.ports.iter().any(is_changing)
            && !matches!(seats[..], [Seat { ld: None, .. }]);
        (!is_changing(state) && !is_suspect).then_some(seats)
    }

    fn vcs_of(&self, seat: Seat) -> Result<u8, String> {
        let missing =
            || format!("the switch describes no virtual switch on port {}", seat.upstream);
        self.virtual_switch(seat.upstream).map(|it| it.id).ok_or_else(missing)
    }

    pub(super) async fn bind(&self, link: &Link, seat: Seat) -> Result<(), CommandError> {
        let (Seat { port, ld, upstream, vppb }, vcs) = (seat, self.vcs_of(seat).map_err(Refused)?);
        if !self.vppbs(upstream).any(|it| it == (vppb.into(), Vppb::Unbound)) {
            return Err(Refused(format!("virtual port {vppb} of port {upstream} is not empty")));
        }
        carry_out(link, &Bind { vcs, vppb, port, ld }).await
    }

    /// The command names no device, so it would unbind whatever had taken the seat.
    pub(super) async fn unbind(
        &self,
        link: &Link,
        seat: Seat,
        removal: Removal,
    ) -> Result<(), CommandError> {
        let (Seat { port, upstream, vppb, .. }, vcs) = (seat, self.vcs_of(seat).map_err(Refused)?);
        if !self.port(port).and_then(|it| self.seats(it)).is_some_and(|it| it.contains(&seat)) {
            let why = format!("port {port} is not under virtual port {vppb} of port {upstream}");
            return Err(Refused(why));
        }
        carry_out(link, &Unbind { vcs, vppb, removal }).await
    }
}

async fn carry_out<C: Command>(link: &Link, command: &C) -> Result<(), CommandError> {
    if link.start(Switch, command).await? && !link.finish::<C>(Switch).await? {
        // With no word from the switch, its virtual ports show when the work has ended.
        let mut pace = Pace::new();
        while Bindings::read(link).await.map_err(Unknown)?.has_changing_vppb() {
            pace.pause().await;
        }
    }
    Ok(())
}

/// Succeeds if no bind or unbind is under way.
pub(super) async fn check_settled(link: &Link) -> Result<(), String> {
    // This goes first because MCTP keeps order only within a message type, and it has a bind's.
    if Bindings::read(link).await?.has_changing_vppb() {
        return Err("a virtual port is still changing".to_owned());
    }
    link.check_idle(Switch, &[Bind::OPCODE, Unbind::OPCODE]).await
}
