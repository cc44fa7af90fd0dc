//! The one gate for whatever takes from the pool: it must keep to its tenant's quota, and leave
//! what queued requests are waiting for.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::rest::DeviceState;
use laneyard_api::{
    Code, DeviceId, DeviceRequest, FabricName, Generation, Hosts, Kind, Locality, Obstacle,
    ObstacleKind, Problem, Spec, TenantName,
};

use super::tenants::{self, Room};
use crate::model::records::{Composition, Device};
use crate::model::{Model, Transaction};
use crate::{planner, view};

pub(super) type Shunned = BTreeSet<DeviceId>;

/// Makes a change or, if it is refused, leaves all as it was. `place` is that of a queued request,
/// which yields only to those before it.
pub(super) fn admit(
    tx: &mut Transaction,
    tenant: &TenantName,
    place: Option<Generation>,
    change: impl Fn(&mut Transaction, &Shunned) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let earmarks = Earmarks::of(tx, place);
    let attempt = |shunned: &Shunned| {
        let mut trial = tx.clone();
        change(&mut trial, shunned)?;
        tenants::check_change(tx, &trial, tenant)?;
        earmarks.check(&Earmarks::of(&trial, place))?;
        Ok::<_, Problem>(trial)
    };
    let is_ours =
        |it: &Obstacle| it.what.is(ObstacleKind::Quota) || it.what.is(ObstacleKind::Queue);
    *tx = match attempt(&Shunned::new()) {
        // The planner knows of neither, and other devices may do as well.
        Err(first) if first.obstacle.as_deref().is_some_and(is_ours) => {
            let is_open =
                |it: &&Device| is_free(tx, it, tenant) && !earmarks.devices.contains(&it.id);
            let free = Vec::from_iter(view::devices(tx, None).filter(is_open));
            let mut shunned = earmarks.devices.clone();
            shunned.extend(tenants::beyond_quota(tx, tenant, &free));
            attempt(&shunned).or(Err(first))?
        }
        result => result?,
    };
    Ok(())
}

fn is_free(model: &Model, device: &Device, tenant: &TenantName) -> bool {
    model.standing_for(device, Some(tenant)).0 == DeviceState::Free
}

/// What of the free pool goes towards the queued requests, each taking its share in turn.
#[derive(Default)]
struct Earmarks {
    devices: Shunned,
    memory_bytes: u64,
    /// How much each entry of each request has, with its place in the queue.
    shares: Vec<(usize, Kind, u64)>,
}

impl Earmarks {
    fn of(model: &Model, before: Option<Generation>) -> Self {
        let (mut earmarks, mut rooms) = (Self::default(), BTreeMap::new());
        let ahead = model.queue().take_while(|(_, it)| before.is_none_or(|own| it.number < own));
        for ((composition, ticket), position) in ahead.zip(1..) {
            // One that waits for a host or for its quota would only keep the pool idle.
            let Some(obstacle) = &ticket.waiting_for.obstacle else { continue };
            use ObstacleKind::{Device, Devices, Locality, Memory, Queue};
            if [Device, Devices, Locality, Memory, Queue].iter().any(|it| obstacle.what.is(*it)) {
                // No tenant may keep more idle than it could hold.
                let tenant = &composition.key.tenant;
                let room = rooms.entry(tenant).or_insert_with(|| Room::of(model, tenant));
                earmarks.add(model, composition, position, obstacle, room);
            }
        }
        earmarks
    }

    fn add(
        &mut self,
        model: &Model,
        waiting: &Composition,
        position: usize,
        obstacle: &Obstacle,
        room: &mut Room,
    ) {
        let (spec, tenant) = (&waiting.shape.spec, &waiting.key.tenant);
        let (fabrics, hosts) = (reach(model, spec, tenant), spec.hosts.count());
        for request in device_needs(spec) {
            let is_named = |device: &Device| {
                request.ids.iter().any(|id| model.device(id).is_ok_and(|it| it.id == device.id))
            };
            let is_wanted = |it: &&Device| {
                planner::suits(&request, it)
                    && (request.ids.is_empty() || is_named(it))
                    && !self.devices.contains(&it.id)
                    && is_free(model, it, tenant)
            };
            // A count alone does not say how many it takes for them to be close or large enough.
            let is_short = obstacle.kind == Some(request.kind)
                && (obstacle.what.is(ObstacleKind::Locality)
                    && request.locality.is_some_and(|it| it != Locality::Any)
                    || obstacle.what.is(ObstacleKind::Devices)
                        && obstacle.model == request.model.as_ref().map(ToString::to_string));
            let most = if is_short { usize::MAX } else { request.count as usize * hosts };
            let free = fabrics.iter().flat_map(|it| model.devices_in(it)).filter(is_wanted);
            let taken = Vec::from_iter(free.filter(|it| room.take(it)).take(most).map(|it| it.id));
            self.shares.push((position, request.kind, taken.len() as u64));
            self.devices.extend(taken);
        }
        let each: u64 = spec.memory.iter().filter_map(|it| Some(it.size?.0)).sum();
        if each > 0 {
            let devices = fabrics.iter().flat_map(|it| model.memory_in(it));
            let free: u64 = devices.map(|(it, _)| view::free_memory(model, it).0).sum();
            let is_short = obstacle.what.is(ObstacleKind::Memory);
            let most = if is_short { u64::MAX } else { each.saturating_mul(hosts as u64) };
            let taken = room.take_memory(free.saturating_sub(self.memory_bytes).min(most));
            self.shares.push((position, Kind::Memory, taken));
            self.memory_bytes += taken;
        }
    }

    /// Refuses a change that has left a queued request with less.
    fn check(&self, after: &Self) -> Result<(), Problem> {
        let mut pairs = self.shares.iter().zip(&after.shares);
        let Some((&(position, kind, _), _)) = pairs.find(|(old, new)| new.2 < old.2) else {
            return Ok(());
        };
        let what = if kind == Kind::Memory { "memory".into() } else { format!("{}s", kind.noun()) };
        let problem = Code::InsufficientCapacity
            .because(format!("number {position} in the queue is waiting for the same {what}"));
        let obstacle = Obstacle { kind: Some(kind), ..Obstacle::new(ObstacleKind::Queue) };
        Err(Problem { obstacle: Some(Box::new(obstacle)), ..problem })
    }
}

/// The fabrics of the hosts that it could have.
fn reach<'a>(model: &'a Model, spec: &Spec, tenant: &TenantName) -> BTreeSet<&'a FabricName> {
    let hosts: Vec<_> = match &spec.hosts {
        Hosts::Named(names) => names.iter().collect(),
        Hosts::Selected { labels, .. } => model
            .hosts_with(labels)
            .map(|it| &it.name)
            .filter(|host| planner::off_limits(model, host, tenant).is_none())
            .collect(),
    };
    hosts.into_iter().flat_map(|host| model.adapters(host)).map(|(fabric, _)| fabric).collect()
}

fn device_needs(spec: &Spec) -> impl Iterator<Item = DeviceRequest> {
    let scratch = spec.storage.iter().filter(|it| it.is_scratch()).map(|it| DeviceRequest {
        kind: Kind::Nvme,
        count: it.scratch.drives.unwrap_or(1),
        model: it.scratch.model.clone(),
        locality: None,
        ids: Vec::new(),
    });
    let order = planner::in_filling_order(&spec.devices);
    order.into_iter().map(|at| spec.devices[at].clone()).chain(scratch)
}
