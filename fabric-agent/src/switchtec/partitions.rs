//! A PFX or PSX: each host has a partition, to whose logical ports physical ports are bound.

use super::codec::chip::{self, Berth, Generation, Link, Status};
use super::codec::partition::{self, Binding, Progress};
use super::codec::{Call, LOCAL, Spot};
use super::gauges::Gauges;
use super::session::{Fault, Session};
use super::{Order, Switchtec, switch_name};
use crate::CommandError;
use crate::protocol::{Holder, Place, PortReading, Reading, Role, UNIDENTIFIED, endpoint};

/// No command tells which logical ports a partition has. Its registers have room for these.
const LOGICAL_PORTS: std::ops::RangeInclusive<Place> = 1..=47;
const CHIP: u8 = 0;

pub(super) async fn read(
    session: &mut Session,
    gauges: &mut Gauges,
    generation: Generation,
    empty_ports: &[u8],
) -> Result<Reading, Fault> {
    let firmware = session.try_ask(LOCAL, chip::firmware()).await?;
    let statuses = session.ask(LOCAL, chip::links(generation)).await?;
    let bindings = session.ask(LOCAL, partition::bindings(None)).await?;
    let links: Vec<Link> = statuses.iter().map(|it| it.link).collect();
    let health = gauges.read(session, LOCAL, generation, &links).await;

    let mut reading = Reading::default();
    reading.switches.insert(switch_name(CHIP), health.of_chip(firmware));
    for status @ Status { link, .. } in &statuses {
        let mut label = format!("stack {}, port {}", link.seat.stack, link.seat.port);
        let role = if let Some(partition) = partition_led_by(status) {
            label = format!("partition {partition}, {label}");
            Role::Host { places: LOGICAL_PORTS.collect() }
        } else if status.is_upstream {
            continue;
        } else {
            let binding = match bindings.iter().find(|it| it.port == link.port) {
                Some(listed) => Some(*listed),
                None => binding_of(session, link.port).await?,
            };
            // Unbinding may take the link down, so one that is down does not show an empty slot.
            let is_empty = link.trained.is_none() && empty_ports.contains(&link.port);
            Role::Device {
                endpoints: Vec::from_iter((!is_empty).then(|| endpoint(UNIDENTIFIED, 0))),
                holder: holder(status, binding, &statuses),
            }
        };
        let found = PortReading { role, label: Some(label), telemetry: health.of_link(link) };
        reading.ports.insert(Spot { chip: CHIP, port: link.port }.name(), found);
    }
    Ok(reading)
}

fn partition_led_by(status: &Status) -> Option<u8> {
    status.berth.filter(|_| status.is_upstream).map(|it| it.partition)
}

/// None if the switch has nothing to say of the port, as for one that is disabled.
async fn binding_of(session: &mut Session, port: u8) -> Result<Option<Binding>, Fault> {
    let found = session.try_ask(LOCAL, partition::bindings(Some(port))).await?;
    Ok(found.into_iter().flatten().find(|it| it.port == port))
}

/// Two commands say where a port is bound, and it takes both to be believed.
fn holder(status: &Status, binding: Option<Binding>, all: &[Status]) -> Holder {
    if !binding.is_some_and(|it| it.progress != Progress::Running && it.berth == status.berth) {
        return Holder::Unknown;
    }
    let Some(Berth { partition, logical }) = status.berth else { return Holder::Nobody };
    let leader = all.iter().find(|it| partition_led_by(it) == Some(partition));
    leader.map_or(Holder::Unknown, |leader| Holder::Host {
        upstream: Spot { chip: CHIP, port: leader.link.port }.name(),
        place: Some(logical.into()),
    })
}

/// The command, and where the port will be bound once it has worked.
async fn plan(
    session: &mut Session,
    generation: Generation,
    order: Order,
) -> Result<(Call<()>, Option<Berth>), Fault> {
    let statuses = session.ask(LOCAL, chip::links(generation)).await?;
    let status = |spot: Spot| statuses.iter().find(|it| it.link.port == spot.port);
    let partition = (status(order.host).and_then(partition_led_by))
        .ok_or_else(|| Fault::Unsent(format!("{} leads no partition", order.host.name())))?;
    let berth = Berth { partition, logical: order.logical()? };
    if order.binds {
        Ok((partition::bind(berth, order.device.port), Some(berth)))
    } else if status(order.device).is_some_and(|it| it.berth == Some(berth)) {
        Ok((partition::unbind(berth), None))
    } else {
        // The command names only the logical port, and would take whatever is there now.
        Err(Fault::Unsent(format!("someone else has just moved {}", order.device.name())))
    }
}

pub(super) async fn apply(
    switch: &Switchtec,
    generation: Generation,
    order: Order,
) -> Result<(), CommandError> {
    let goal = {
        let session = &mut *switch.session.lock().await;
        let (call, goal) = plan(session, generation, order).await.map_err(Fault::before_change)?;
        session.ask(LOCAL, call).await.map_err(Fault::of_change)?;
        goal
    };
    let mut wait = switch.wait_for_change();
    loop {
        let found = binding_of(&mut *switch.session.lock().await, order.device.port).await;
        match found.map_err(Fault::after_change)? {
            Some(Binding { progress: Progress::Done, berth, .. }) if berth == goal => return Ok(()),
            Some(Binding { progress: Progress::Failed, .. }) => {
                return Err(CommandError::Refused("the switch tried, and failed".to_owned()));
            }
            _ if wait.again().await => {}
            _ => return Err(CommandError::Unknown("the switch has not finished".to_owned())),
        }
    }
}

pub(super) async fn conclude(switch: &Switchtec, order: Order) -> Result<(), String> {
    let call = partition::bindings(Some(order.device.port));
    let found = switch.session.lock().await.ask(LOCAL, call).await;
    let found = found.map_err(|fault| fault.to_string())?;
    match found.iter().find(|it| it.port == order.device.port).map(|it| it.progress) {
        Some(Progress::Done | Progress::Failed) => Ok(()),
        Some(Progress::Running) => Err("the switch is still at work on it".to_owned()),
        None => Err(format!("the switch says nothing of {}", order.device.name())),
    }
}
