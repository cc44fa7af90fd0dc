//! Taking charge of what was there before: a new fabric, bindings that others made, and a fabric
//! whose recent past the database has lost. None of it changes a binding.

use std::collections::BTreeSet;

use laneyard_api::agent::{AgentId, Binding, Stamp};
use laneyard_api::rest::Phase;
use laneyard_api::{
    Code, DeviceId, DeviceRef, FabricName, Generation, HostName, Hosts, Kind, Problem, Spec, list,
};

use super::{claims, cleaning, compose, leases, memory, mounts, power, progress, respec, transfer};
use crate::model::records::{Allocation, Composition, CompositionKey, Fabric, Goal, Origin, Stage};
use crate::model::{Model, Subject, Transaction};
use crate::planner;

/// More generations than any lost history had, so that one leap passes every agent's ledger.
const LEAP: u64 = 1 << 32;

/// Freezes the fabrics that an agent with orders from a lost history could disagree about.
pub(super) fn notice_lost_orders(tx: &mut Transaction, agent: &AgentId, stamp: Stamp) {
    let mut fabrics: Vec<Fabric> = match agent {
        AgentId::Fabric(name) => tx.fabric(name).into_iter().cloned().collect(),
        AgentId::Host(name) => {
            tx.adapters(name).iter().map(|(it, _)| Fabric::clone(&tx.fabrics[*it])).collect()
        }
    };
    fabrics.retain(|fabric| fabric.frozen_at < stamp.generation);
    if fabrics.is_empty() && stamp.generation < tx.generation {
        return;
    }
    let why = format!(
        "{} has had orders that this database does not know of, as after a restore",
        agent.in_words()
    );
    freeze(tx, fabrics, stamp.generation, &why);
}

/// Not every loss shows in an agent's orders: an idle volume leaves no trace there.
pub(super) fn freeze_all(tx: &mut Transaction) {
    let adopted = tx.fabrics.values().filter(|it| it.adopted).map(|it| Fabric::clone(it)).collect();
    freeze(tx, adopted, tx.generation, "the database has been restored");
}

fn freeze(tx: &mut Transaction, fabrics: Vec<Fabric>, seen: Generation, why: &str) {
    let past = seen.max(tx.generation).0.saturating_add(LEAP);
    tx.leap_past(Generation(past.min(i64::MAX.cast_unsigned() / 2)));
    for fabric in fabrics {
        let (name, subject) = (&fabric.name, AgentId::Fabric(fabric.name.clone()));
        tx.event("fabric.frozen", Subject::Agent(&subject), format!("{name} is frozen: {why}"));
        tx.put(Fabric { frozen: true, frozen_at: tx.new_generation, ..fabric });
    }
}

/// Whatever someone else has bound, they may have written to.
pub(super) fn notice_foreign(tx: &mut Transaction, fabric: &FabricName) {
    let bindings = tx.fabric_report(fabric).into_iter().flat_map(|report| &report.bindings);
    let bound = bindings.filter(|(_, binding)| matches!(binding, Binding::Bound { .. }));
    let devices = bound.flat_map(|(port, _)| tx.devices_at(&(fabric.clone(), port.clone())));
    let foreign =
        devices.filter(|it| tx.allocation(it.id).is_none() && cleaning::is_foreign(tx, it));
    for id in foreign.map(|device| device.id).collect::<Vec<_>>() {
        cleaning::distrust(tx, id, "someone else had bound it");
    }
}

pub(super) fn adopt_fabric(
    tx: &mut Transaction,
    name: &FabricName,
    erase_drives: bool,
) -> Result<(), Problem> {
    let (fabric, agent) = (tx.fabric(name)?.clone(), AgentId::Fabric(name.clone()));
    let is_new = !fabric.adopted || fabric.frozen;
    if let Some(why) = tx.agent_trouble(&agent).filter(|_| is_new || erase_drives) {
        return Err(Code::Conflict.because(format!("{name} cannot be adopted unseen, and {why}")));
    }
    if fabric.frozen {
        reconcile(tx, name);
    }
    if is_new {
        tx.put(Fabric { adopted: true, frozen: false, ..fabric });
        tx.event("fabric.adopted", Subject::Agent(&agent), format!("adopted fabric {name}"));
        notify_hosts(tx, name);
    }
    let doubted = tx.memory_in(name).filter(|(it, _)| erase_drives && it.dirt.is_some());
    for id in doubted.map(|(device, _)| device.id).collect::<Vec<_>>() {
        memory::health::erase(tx, id);
    }
    let unknown =
        tx.devices_in(name).filter(|it| erase_drives && it.id.kind == Kind::Nvme && it.present);
    let unknown = unknown.filter(|it| it.dirt.as_ref().is_some_and(|dirt| !dirt.is_waste));
    let unknown = unknown.filter(|it| it.volume.is_none());
    let unbound = unknown.filter(|it| tx.allocation(it.id).is_none() && tx.binding(it).is_none());
    unbound
        .map(|it| it.id.into())
        .collect::<Vec<_>>()
        .iter()
        .try_for_each(|id| cleaning::erase(tx, id))
}

pub(super) fn notify_hosts(tx: &mut Transaction, fabric: &FabricName) {
    let adapters = tx.fabrics[fabric].inventory.iter().flat_map(|inventory| &inventory.adapters);
    for host in adapters.map(|adapter| adapter.host.clone()).collect::<Vec<_>>() {
        tx.notify(AgentId::Host(host));
    }
}

/// Keeps only the claims that were at rest and are bound as recorded. Carrying on with any other
/// could unbind or erase what the lost history has since given to someone else.
fn reconcile(tx: &mut Transaction, fabric: &FabricName) {
    let problem = Code::CompositionFailed.because(format!(
        "the database was restored, and fabric {fabric} had changed since; adopt any foreign \
         devices, or send the request again"
    ));
    power::forget(tx, fabric);
    let devices: Vec<DeviceId> = tx.devices_in(fabric).map(|device| device.id).collect();
    let owners = devices.iter().filter_map(|id| tx.allocation(*id)?.composition());
    let banks = tx.banks_at(&AgentId::Fabric(fabric.clone()));
    let owners: BTreeSet<_> =
        owners.chain(banks.filter_map(|it| it.owner.as_ref())).cloned().collect();
    for key in &owners {
        if tx.compositions[key].stage == Stage::Adding {
            progress::roll_back(tx, Composition::clone(&tx.compositions[key]), problem.clone());
        }
    }
    let doubted: BTreeSet<_> = (devices.iter().filter_map(|id| tx.allocation(*id)))
        .filter(|allocation| !is_borne_out(tx, allocation))
        .map(|allocation| tx.devices[&allocation.id.device].place.port.clone())
        .collect();
    for id in devices {
        let port = &tx.devices[&id].place.port;
        if let Some(allocation) = tx.allocation(id).filter(|_| doubted.contains(port)).cloned() {
            claims::disown(tx, id);
            if let Some(key) = allocation.composition().filter(|_| allocation.goal != Goal::Release)
            {
                let owner = Composition::clone(&tx.compositions[key]);
                tx.put(Composition {
                    has_lost_devices: true,
                    last_error: Some(problem.clone()),
                    ..owner
                });
            }
            tx.delete(allocation);
        }
        if tx.allocation(id).is_none() {
            cleaning::distrust(tx, id, "the database was restored");
        }
    }
    claims::renumber(tx, fabric);
    memory::restore::reconcile(tx, fabric, &problem);
    owners.iter().for_each(|key| mounts::reconcile(tx, key));
    leases::allow_for_lost_time(tx, fabric);
}

fn is_borne_out(model: &Model, allocation: &Allocation) -> bool {
    let (Goal::Keep(host), Some(claim)) = (&allocation.goal, model.claim(allocation.id.device))
    else {
        return false;
    };
    let binding = model.binding(&model.devices[&claim.device()]);
    claim.host == *host
        && claim.phase == Phase::Ready
        && matches!(binding, Some(Binding::Bound { upstream, .. }) if *upstream == claim.upstream)
}

/// Makes foreign devices part of a composition on their host, with their data and their users.
pub(super) fn adopt_devices(
    tx: &mut Transaction,
    key: &CompositionKey,
    references: &[DeviceRef],
) -> Result<(), Problem> {
    tx.tenant(&key.tenant)?;
    let mut devices = transfer::resolve(tx, references)?;
    devices.iter().try_for_each(|id| transfer::refuse_memory(*id))?;
    devices.retain(|id| tx.allocation(*id).and_then(Allocation::composition) != Some(key));
    let volumes = devices.iter().filter_map(|id| Some((id, tx.devices[id].volume.as_ref()?)));
    if let Some((id, volume)) = volumes.into_iter().find(|it| it.1.tenant != key.tenant) {
        let why = format!("{id} belongs to {volume} of tenant {}", volume.tenant);
        return Err(Code::Conflict.because(why));
    }
    let hosts = devices.iter().map(|id| foreign_host(tx, *id, &devices));
    let hosts = hosts.collect::<Result<BTreeSet<_>, _>>()?;
    let Some(host) = hosts.first().cloned() else { return Ok(()) };
    let existing = tx.composition(key).ok().cloned();
    let own = existing.as_ref().map(respec::only_host).transpose()?;
    if hosts.len() > 1 || own.is_some_and(|own| *own != host) {
        let why = format!(
            "the devices are on {}, and a composition adopts only on its one host",
            list(hosts)
        );
        return Err(Code::Conflict.because(why));
    }
    if existing.as_ref().is_some_and(|it| it.proven.is_none()) {
        return Err(
            Code::Conflict.because(format!("{key} has not been ready yet; use another name"))
        );
    }
    if let Some(why) = planner::closed_to(tx, &host, &key.tenant) {
        return Err(Code::Conflict.because(why));
    }
    devices.iter().try_for_each(|id| refuse_if_lost_among_twins(tx, *id, &host))?;
    let composition = existing.unwrap_or_else(|| {
        let hosts = Hosts::Named(vec![host.clone()]);
        let spec = Spec {
            name: Some(key.name.clone()),
            hosts,
            devices: vec![],
            memory: vec![],
            storage: vec![],
            lease: None,
            labels: Default::default(),
        };
        let empty = compose::create(tx, key, spec, vec![host.clone()]);
        Composition { proven: Some(empty.shape.clone()), ..empty }
    });
    // As a move from itself, so that a device that does not come up stays, and is never erased.
    let moved_from =
        Some(Origin { key: key.clone(), id: composition.id.clone(), host: host.clone() });
    tx.put(composition);
    for id in devices {
        tx.event(
            "device.adopted",
            Subject::Claim(Some(key), id, &host),
            format!("adopted {id} into {key}"),
        );
        let goal = Goal::Add { host: host.clone(), moved_from: moved_from.clone() };
        tx.put(Allocation::whole(id, key.clone(), goal));
        tx.change_device(id, |device| device.quarantine = None);
        cleaning::soil(tx, id);
    }
    compose::revise(tx, respec::to_holdings(tx, &tx.compositions[key]));
    Ok(())
}

fn refuse_if_lost_among_twins(model: &Model, id: DeviceId, host: &HostName) -> Result<(), Problem> {
    let device = &model.devices[&id];
    let is_hidden = model.must_find_slots(host, &device.place.fabric);
    let why = match model.foreign_twin(device, host).or_else(|| model.unfound_twin(device, host)) {
        _ if !is_hidden => return Ok(()),
        Some(twin) => format!("{host} could not tell {id} from {twin}"),
        None if !model.hosts[host].is_gated() => format!("{host} has no gate to find {id} by"),
        None => return Ok(()),
    };
    Err(Code::Conflict.because(format!(
        "{why}, since this fabric does not say where devices land; detach it with the fabric's own \
         tool, and compose it again"
    )))
}

fn foreign_host(
    model: &Model,
    id: DeviceId,
    all: &BTreeSet<DeviceId>,
) -> Result<HostName, Problem> {
    let (device, refuse) = (&model.devices[&id], |why| Code::Conflict.because(why));
    let fabric = &model.fabrics[&device.place.fabric];
    let mut neighbours = model.devices_at(&device.place.fabric_port()).filter(|it| it.present);
    if !fabric.adopted || fabric.frozen {
        return Err(refuse(format!("adopt fabric {} first", fabric.name)));
    }
    match model.binding(device).filter(|_| cleaning::is_foreign(model, device)) {
        Some(Binding::Bound { upstream, .. }) => {
            match neighbours.find(|it| !all.contains(&it.id)) {
                Some(other) => {
                    Err(refuse(format!("{id} shares its port with {}; name them all", other.id)))
                }
                None => (model.host_at(&fabric.name, upstream).cloned()).ok_or_else(|| {
                    refuse(format!("{id} is bound to port {upstream}, where no host is known"))
                }),
            }
        }
        _ => Err(refuse(format!("{id} is {}, not foreign", model.standing(device).0))),
    }
}
