//! One reading of a switch and its devices. It sends only questions, and clears no event log.

use std::collections::BTreeSet;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::{Capabilities, Endpoint, PciId, Span, Telemetry, Uuid};

use super::Cxl;
use super::bindings::{Bindings, Seat};
use super::codec::component::{GetFirmware, Identify, Identity};
use super::codec::message::Target;
use super::codec::switch::{Attached, Duty, PortState, Vppb};
use super::layout::{Layout, Piece};
use super::media::Checkup;
use crate::protocol::{Holder, Place, PortReading, Reading, Role, UNIDENTIFIED, endpoint};

const CHECK_EVERY: Duration = Duration::from_secs(30);
const MEMORY_CLASS: u32 = 0x05_02_10;
const UNKNOWN_CLASS: u32 = 0xff_00_00;

/// A memory device as it was last read.
#[derive(Clone)]
pub(super) struct Known {
    identity: Option<Identity>,
    pieces: Vec<Piece>,
    is_dynamic: bool,
    endpoint: Endpoint,
    checkup: Checkup,
    checked_at: Instant,
}

type Loans = Vec<(Loan, Option<Place>)>;

fn link_telemetry(state: &PortState) -> Telemetry {
    let has_peer = state.duty == Duty::Upstream || state.attached != Attached::Nothing;
    let running = |value: u8| Some(value).filter(|it| *it > 0 && state.is_up() && has_peer);
    Telemetry {
        lanes: running(state.lanes).map(u32::from),
        max_lanes: Some(state.max_lanes.into()).filter(|it| *it > 0),
        generation: running(state.generation),
        ..Telemetry::default()
    }
}

fn describe(identity: Option<&Identity>, layout: &Layout, checkup: &Checkup) -> Endpoint {
    let pci_id = identity.map_or(UNIDENTIFIED, |it| PciId { vendor: it.vendor, device: it.device });
    let serial = identity.map(|it| it.serial).filter(|it| ![0, u64::MAX].contains(it));
    let (size_bytes, mut memory) = layout.facts().unzip();
    if let Some(facts) = &mut memory {
        facts.can_sanitize = checkup.can_sanitize;
        facts.poisoned.clone_from(&checkup.poisoned);
        facts.fault = checkup.fault.map(str::to_owned).or(facts.fault.take());
    }
    let serial = serial.map(|it| format!("{it:#x}"));
    Endpoint { serial, size_bytes, memory: memory.map(Box::new), ..endpoint(pci_id, MEMORY_CLASS) }
}

impl Cxl {
    pub(super) async fn read_fabric(&self) -> Result<Reading, String> {
        let bindings = Bindings::read(&self.link).await?;
        let firmware = self.link.try_ask(Target::Switch, &GetFirmware).await?.flatten();
        let mut reading = Reading::default();
        let switch = Telemetry { firmware, ..Telemetry::default() };
        reading.switches.insert(self.settings.switch.clone(), switch);

        // The ports whose seats no holder or loan accounts for, so that they are not places.
        let mut fixtures = BTreeSet::new();
        for state in &bindings.ports {
            let (mut telemetry, seats) = (link_telemetry(state), bindings.seats(state));
            let before =
                self.known.lock().unwrap_or_else(PoisonError::into_inner).get(&state.id).cloned();
            let mut now = None;
            let whole =
                |endpoints| Role::Device { endpoints, holder: self.holder(seats.as_deref()) };
            let role = match (state.duty, state.attached) {
                (Duty::Upstream, _) => Role::Host { places: Vec::new() },
                (Duty::Fabric, _) | (_, Attached::Switch) => Role::Fabric { peer: None },
                (Duty::Disabled, _) | (_, Attached::Nothing) => whole(Vec::new()),
                (_, Attached::Sld | Attached::Mld) => {
                    let (known, holder, loans) = self.memory(state, seats.as_deref(), before).await;
                    reading.loans.extend(loans);
                    telemetry.firmware = known.as_ref().and_then(|it| it.checkup.firmware.clone());
                    telemetry.celsius = known.as_ref().and_then(|it| it.checkup.celsius);
                    let unread = || endpoint(UNIDENTIFIED, MEMORY_CLASS);
                    let endpoint = known.as_ref().map_or_else(unread, |it| it.endpoint.clone());
                    now = known;
                    Role::Device { endpoints: vec![endpoint], holder }
                }
                _ => whole(vec![endpoint(UNIDENTIFIED, UNKNOWN_CLASS)]),
            };
            if !matches!(role, Role::Device { .. }) || now.as_ref().is_some_and(|it| it.is_dynamic)
            {
                fixtures.insert(state.id);
            }
            self.remember(state.id, now);
            reading.ports.insert(self.port(state.id), PortReading { role, label: None, telemetry });
        }

        for state in &bindings.ports {
            let role = reading.ports.get_mut(&self.port(state.id)).map(|it| &mut it.role);
            let Some(Role::Host { places }) = role else { continue };
            let is_fixture =
                |it| matches!(it, Vppb::Bound { port, .. } if fixtures.contains(&port));
            places.extend(bindings.vppbs(state.id).filter(|it| !is_fixture(it.1)).map(|it| it.0));
        }
        reading.capabilities = capabilities(&reading, bindings.can_bind());
        Ok(reading)
    }

    fn remember(&self, port: u8, known: Option<Known>) {
        let mut all = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        match known {
            Some(known) => all.insert(port, known),
            None => all.remove(&port),
        };
    }

    /// Of a device that is bound whole, or not at all.
    fn holder(&self, seats: Option<&[Seat]>) -> Holder {
        match seats {
            Some([]) => Holder::Nobody,
            Some([Seat { ld: None, upstream, vppb, .. }]) => {
                Holder::Host { upstream: self.port(*upstream), place: Some((*vppb).into()) }
            }
            _ => Holder::Unknown,
        }
    }

    /// One device that cannot be read must not hide the rest, nor seem to have become another.
    async fn memory(
        &self,
        state: &PortState,
        seats: Option<&[Seat]>,
        before: Option<Known>,
    ) -> (Option<Known>, Holder, Loans) {
        let read = async {
            let (known, layout) = self.examine(state, before.as_ref()).await?;
            let loans = match seats.filter(|_| known.endpoint.memory.is_some()) {
                Some(seats) => self.loans(&layout, seats).await?,
                None => None,
            };
            Ok::<_, String>((known, loans))
        };
        match read.await {
            Ok((known, Some(loans))) => (Some(known), Holder::Nobody, loans),
            Ok((known, None)) if known.is_dynamic => (Some(known), Holder::Unknown, Vec::new()),
            Ok((known, None)) => (Some(known), self.holder(seats), Vec::new()),
            Err(why) => {
                tracing::warn!("port {}: {why}", self.port(state.id));
                (before, Holder::Unknown, Vec::new())
            }
        }
    }

    async fn examine(
        &self,
        state: &PortState,
        before: Option<&Known>,
    ) -> Result<(Known, Layout), String> {
        let identity = self.link.try_ask(Target::Device { port: state.id }, &Identify).await?;
        let layout = self.layout(state).await?;
        let pieces = layout.pieces();
        let same = before.filter(|it| it.identity == identity && it.pieces == pieces);
        let (checkup, checked_at) = match same {
            Some(it) if it.checked_at.elapsed() < CHECK_EVERY => {
                (it.checkup.clone(), it.checked_at)
            }
            _ => match (Checkup::read(&self.link, state.id, &pieces).await, same) {
                (Ok(checkup), _) => (checkup, Instant::now()),
                // A device that is clearing a piece may be too busy to answer.
                (Err(_), Some(it)) => (it.checkup.clone(), Instant::now()),
                (Err(why), None) => return Err(why),
            },
        };
        let endpoint = describe(identity.as_ref(), &layout, &checkup);
        let is_dynamic = matches!(layout, Layout::Dynamic(_));
        Ok((Known { identity, pieces, is_dynamic, endpoint, checkup, checked_at }, layout))
    }

    /// None if a seat is not for a piece, or an extent is not for a host.
    async fn loans(&self, layout: &Layout, seats: &[Seat]) -> Result<Option<Loans>, String> {
        let loan = |seat: &Seat, span: Span, tag: Option<Uuid>| {
            let (port, upstream) = (self.port(seat.port), self.port(seat.upstream));
            Loan { port, span, upstream, slot: None, tag, access: Sharing::Private }
        };
        if let Layout::Dynamic(pool) = layout {
            let extents = pool.extents(&self.link).await?.into_iter().map(|(ld, extent)| {
                let seat = seats.iter().find(|it| it.ld.unwrap_or(0) == ld)?;
                Some((loan(seat, extent.span, extent.tag), None))
            });
            return Ok(extents.collect());
        }
        let pieces = layout.pieces();
        let bound = seats.iter().map(|seat| {
            let piece = pieces.iter().find(|it| it.ld == seat.ld)?;
            Some((loan(seat, piece.span, None), Some(seat.vppb.into())))
        });
        Ok(bound.collect())
    }
}

fn capabilities(reading: &Reading, can_bind: bool) -> Capabilities {
    let mut endpoints = reading.ports.values().flat_map(|it| match &it.role {
        Role::Device { endpoints, .. } => endpoints.as_slice(),
        _ => &[],
    });
    Capabilities {
        hot_plug: can_bind,
        serials: endpoints.all(|it| it.serial.is_some()),
        memory: can_bind,
        sharing: false,
        telemetry: reading.ports.values().any(|it| it.telemetry != Telemetry::default()),
    }
}
