//! A PAX fabric: each host sees a virtual domain, into whose logical ports the functions of devices
//! on any chip are bound. Every chip is reached through the one that the agent is connected to.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::Endpoint;

use super::codec::chip::{self, Generation, Link};
use super::codec::database::{self, Bay, Domain, Function, Pdfid, Subject};
use super::codec::fabric::{self, FUNCTIONS, Neighbour, Purpose};
use super::codec::{Call, LOCAL, Spot};
use super::gauges::Gauges;
use super::session::{Fault, Session, bad_dump};
use super::{Order, Switchtec, switch_name};
use crate::CommandError;
use crate::protocol::{Holder, PortReading, Reading, Role, endpoint};

/// How often a reading is begun, if events keep arriving while it is made.
const ATTEMPTS: usize = 2;
const EVENTS_AT_ONCE: u16 = 128;
const EVENT_CALLS: usize = 16;
const EVENTS_TOLD: usize = 3;

struct Chip {
    ports: Vec<(Link, Purpose)>,
    neighbours: BTreeMap<u8, Neighbour>,
    database: database::Chip,
}

/// By id.
struct Fabric(BTreeMap<u8, Chip>);

pub(super) async fn read(
    session: &mut Session,
    gauges: &mut Gauges,
    generation: Generation,
) -> Result<Reading, Fault> {
    let local = session.ask(LOCAL, fabric::local_chip()).await?;
    let fabric = Fabric::read(session, local, generation).await?;
    let in_doubt = fabric.chips_with_strays()?;

    let mut reading = Reading::default();
    for (&id, chip) in &fabric.0 {
        let links: Vec<Link> = chip.ports.iter().map(|(link, _)| *link).collect();
        let health = gauges.read(session, id, generation, &links).await;
        let firmware = if id == local {
            session.try_ask(LOCAL, chip::firmware()).await?
        } else {
            let mut all = fabric.0.values().flat_map(|it| it.neighbours.values());
            all.find(|it| it.spot.chip == id).map(|it| it.firmware.clone())
        };
        reading.switches.insert(switch_name(id), health.of_chip(firmware));
        for (link, purpose) in &chip.ports {
            let spot = Spot { chip: id, port: link.port };
            let Some(role) = fabric.role(spot, *purpose, in_doubt.contains(&id)) else { continue };
            let label = format!("PAX {id}, stack {}, port {}", link.seat.stack, link.seat.port);
            let found = PortReading { role, label: Some(label), telemetry: health.of_link(link) };
            reading.ports.insert(spot.name(), found);
        }
    }
    Ok(reading)
}

impl Chip {
    async fn read(session: &mut Session, id: u8, generation: Generation) -> Result<Self, Fault> {
        let topology = session.topology(id, generation).await?;
        let database = session.database(id, Subject::Chip, database::chip).await?;
        if [topology.chip, database.id] != [id; 2] {
            return Err(bad_dump(id, "is of another chip"));
        }
        let mut neighbours = BTreeMap::new();
        for (link, purpose) in &topology.ports {
            if *purpose == Purpose::Fabric && link.trained.is_some() {
                let found = session.ask(id, fabric::neighbour(link.port)).await?;
                neighbours.extend(found.map(|neighbour| (link.port, neighbour)));
            }
        }
        Ok(Self { ports: topology.ports, neighbours, database })
    }
}

impl Fabric {
    /// Dumps are not made at one instant. A longer queue of events shows that something changed
    /// meanwhile. Should that be missed, a binding caught halfway still reads as unknown.
    async fn read(session: &mut Session, local: u8, generation: Generation) -> Result<Self, Fault> {
        let mut chips = BTreeMap::new();
        let mut queued = session.try_ask(local, fabric::events(0)).await?;
        for _ in 0..ATTEMPTS {
            chips.clear();
            for id in session.ask(local, fabric::chips()).await? {
                chips.insert(id, Chip::read(session, id, generation).await?);
            }
            let now = session.try_ask(local, fabric::events(0)).await?;
            if std::mem::replace(&mut queued, now) == queued {
                break;
            }
        }
        Ok(Self(chips))
    }

    fn domain(&self, host: Spot) -> Option<&Domain> {
        self.0.get(&host.chip)?.database.domains.iter().find(|it| it.port == host.port)
    }

    /// Every function that a domain holds.
    fn held(&self) -> impl Iterator<Item = (Spot, Pdfid)> {
        self.0.iter().flat_map(|(&chip, it)| {
            it.database.domains.iter().flat_map(move |domain| {
                let host = Spot { chip, port: domain.port };
                domain.places.iter().flatten().map(move |pdfid| (host, *pdfid))
            })
        })
    }

    /// The chips that have lost a device which a host still holds. Nothing says from which port,
    /// and the host may get whatever is put there next.
    fn chips_with_strays(&self) -> Result<BTreeSet<u8>, Fault> {
        let bays = self.0.values().flat_map(|it| &it.database.bays);
        let present: BTreeSet<_> = bays.flat_map(functions).map(|it| it.pdfid).collect();
        let strays = self.held().filter(|(_, pdfid)| !present.contains(pdfid));
        let home = |(host, pdfid): (Spot, Pdfid)| {
            let found = self.0.iter().find(|(_, it)| it.database.pdfids.contains(&pdfid));
            // Leaving that chip's ports out of the reading would pass them off as unbound.
            found.map(|(id, _)| *id).ok_or_else(|| {
                let host = host.name();
                Fault::Unclear(format!("{host} has function {pdfid:#06x} of a chip out of reach"))
            })
        };
        strays.map(home).collect()
    }

    fn role(&self, spot: Spot, purpose: Purpose, has_strays: bool) -> Option<Role> {
        let chip = self.0.get(&spot.chip)?;
        Some(match purpose {
            Purpose::Unused => return None,
            Purpose::Fabric => {
                let peer = chip.neighbours.get(&spot.port).map(|it| it.spot);
                let peer = peer.filter(|it| self.0.contains_key(&it.chip));
                Role::Fabric { peer: peer.map(Spot::name) }
            }
            Purpose::Host => {
                let domain = self.domain(spot).filter(|it| !it.places.is_empty())?;
                Role::Host { places: (0..).take(domain.places.len()).collect() }
            }
            Purpose::Device => match chip.database.bays.iter().find(|it| it.port == spot.port) {
                Some(bay) if !bay.devices.is_empty() => Role::Device {
                    endpoints: bay.devices.iter().filter_map(|it| describe(it)).collect(),
                    holder: self.holder(bay),
                },
                _ => Role::Device {
                    endpoints: Vec::new(),
                    holder: if has_strays { Holder::Unknown } else { Holder::Nobody },
                },
            },
        })
    }

    /// A device and a domain each record a binding, and it takes both to be believed. Unbinding
    /// empties one logical port, so that must hold all that is bound of this port and nothing else.
    fn holder(&self, bay: &Bay) -> Holder {
        let is_ours = |pdfid: &Pdfid| functions(bay).any(|it| it.pdfid == *pdfid);
        let held = self.held().filter(|(_, pdfid)| is_ours(pdfid)).count();
        let Some(owner @ (host, logical)) = functions(bay).find_map(|it| it.owner) else {
            return if held == 0 { Holder::Nobody } else { Holder::Unknown };
        };
        let bound: Vec<_> = functions(bay).filter(|it| it.owner.is_some()).collect();
        let place = self.domain(host).and_then(|it| it.places.get(usize::from(logical)));
        let agrees = place.is_some_and(|place| {
            [place.len(), held] == [bound.len(); 2]
                && bound.iter().all(|it| it.owner == Some(owner) && place.contains(&it.pdfid))
        });
        if agrees {
            Holder::Host { upstream: host.name(), place: Some(logical.into()) }
        } else {
            Holder::Unknown
        }
    }
}

fn functions(bay: &Bay) -> impl Iterator<Item = &Function> {
    bay.devices.iter().flatten()
}

/// What a host is given of a device: its physical functions, or all if none is marked as one.
fn lent(device: &[Function]) -> impl Iterator<Item = &Function> {
    let has_physical = device.iter().any(|it| !it.is_virtual);
    device.iter().filter(move |it| !it.is_virtual || !has_physical)
}

fn describe(device: &[Function]) -> Option<Endpoint> {
    let first = lent(device).next()?;
    Some(Endpoint { bars: first.bars.clone(), ..endpoint(first.pci_id, first.class) })
}

/// The two records that a change alters.
struct Ends {
    local: u8,
    domain: u8,
    logical: u8,
    order: Order,
}

impl Ends {
    async fn find(session: &mut Session, order: Order) -> Result<Self, Fault> {
        let local = session.ask(LOCAL, fabric::local_chip()).await?;
        let chip = session.database(order.host.chip, Subject::Chip, database::chip).await?;
        let domain = (chip.domains.iter().find(|it| it.port == order.host.port))
            .ok_or_else(|| Fault::Unsent(format!("{} has no domain", order.host.name())))?;
        Ok(Self { local, domain: domain.id, logical: order.logical()?, order })
    }

    /// What the logical port holds, and what is on the device's port.
    async fn read(&self, session: &mut Session) -> Result<(Vec<Pdfid>, Bay), Fault> {
        let Order { host, device, .. } = self.order;
        let domains = session.database(host.chip, Subject::Domain(self.domain), database::domains);
        let domain = domains.await?.into_iter().find(|it| it.port == host.port);
        let place = domain.and_then(|it| it.places.into_iter().nth(self.logical.into()));
        let bays = session.database(device.chip, Subject::Bay(device.port), database::bays);
        let bay = bays.await?.into_iter().find(|it| it.port == device.port);
        Ok((
            place.ok_or_else(|| bad_dump(host.chip, "lacks the logical port"))?,
            bay.ok_or_else(|| bad_dump(device.chip, "lacks the device's port"))?,
        ))
    }

    /// The command, and what the logical port will hold once it has worked.
    async fn plan(&self, session: &mut Session) -> Result<(Call<u8>, Vec<Pdfid>), Fault> {
        let ((place, bay), Self { order, logical, .. }) = (self.read(session).await?, self);
        let (host, device) = (order.host.name(), order.device.name());
        let refuse = |why: String| Err(Fault::Unsent(why));
        if !order.binds {
            if place.iter().any(|pdfid| functions(&bay).all(|it| it.pdfid != *pdfid)) {
                return refuse(format!("logical port {logical} of {host} has another device"));
            }
            return Ok((fabric::unbind(order.host, *logical), Vec::new()));
        }
        let wanted: Vec<_> =
            bay.devices.iter().flat_map(|it| lent(it)).map(|it| it.pdfid).collect();
        match (bay.devices.len(), wanted.len()) {
            _ if !place.is_empty() => refuse(format!("logical port {logical} of {host} is taken")),
            (0, _) => refuse(format!("there is no device on {device}")),
            (1, ..=FUNCTIONS) => Ok((fabric::bind(order.host, *logical, &wanted), wanted)),
            (1, count) => refuse(format!("it has {count} functions, and {FUNCTIONS} can be bound")),
            (count, _) => {
                refuse(format!("{device} has {count} devices behind a switch of its own"))
            }
        }
    }

    async fn show(&self, session: &mut Session, goal: &[Pdfid]) -> Result<bool, Fault> {
        let (place, bay) = self.read(session).await?;
        let bound: BTreeSet<_> =
            functions(&bay).filter_map(|it| it.owner.and(Some(it.pdfid))).collect();
        let goal = BTreeSet::from_iter(goal.iter().copied());
        Ok(bound == goal && BTreeSet::from_iter(place) == goal)
    }
}

pub(super) async fn apply(switch: &Switchtec, order: Order) -> Result<(), CommandError> {
    let (ends, goal, status) = {
        let session = &mut *switch.session.lock().await;
        let ends = Ends::find(session, order).await.map_err(Fault::before_change)?;
        let (call, goal) = ends.plan(session).await.map_err(Fault::before_change)?;
        let status = session.ask(ends.local, call).await.map_err(Fault::of_change)?;
        (ends, goal, status)
    };
    let mut wait = switch.wait_for_change();
    loop {
        let shown = ends.show(&mut *switch.session.lock().await, &goal).await;
        if shown.map_err(Fault::after_change)? {
            return Ok(());
        }
        if !wait.again().await {
            break;
        }
    }
    let mut why = format!("the switch answered with status {status}, but shows no such change");
    let events = latest_events(&mut *switch.session.lock().await, ends.local).await;
    if let Some(events) = events.ok().filter(|it| !it.is_empty()) {
        why = format!("{why}; its latest events: {}", events.join(", "));
    }
    Err(CommandError::Unknown(why))
}

/// The latest can be reached only by taking the rest off the queue, which a reading may not do.
async fn latest_events(session: &mut Session, local: u8) -> Result<Vec<String>, Fault> {
    let mut all = Vec::new();
    for _ in 0..EVENT_CALLS {
        let events = session.ask(local, fabric::events(EVENTS_AT_ONCE)).await?;
        all.extend(events.taken);
        if events.left == 0 {
            let latest = &all[all.len().saturating_sub(EVENTS_TOLD)..];
            return Ok(latest.iter().map(ToString::to_string).collect());
        }
    }
    Ok(Vec::new())
}

/// No command asks whether a change is under way. A chip takes one command at a time, so an answer
/// shows that it is past ours, and the wait allows for word of it to cross the fabric.
pub(super) async fn conclude(switch: &Switchtec) -> Result<(), String> {
    let answer = switch.session.lock().await.ask(LOCAL, fabric::local_chip()).await;
    answer.map_err(|fault| fault.to_string())?;
    tokio::time::sleep(switch.patience).await;
    Ok(())
}
