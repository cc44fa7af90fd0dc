//! Requests to create, resize and decompose. They set goals and touch no claim.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::rest::{CompositionState, Phase};
use laneyard_api::{Code, CompositionId, DeviceId, HostName, Hosts, Problem, Spec, Uuid, list};

use super::admission::Shunned;
use super::memory;
use crate::model::records::{
    Aim, Allocation, Backing, Composition, CompositionKey, Goal, Mount, Shape, Stage, VolumeKey,
};
use crate::model::{Model, Subject, Transaction, number_entries};
use crate::planner::{self, Plan};
use crate::view;

/// Gives the spec its name, and says whether it asks for anything new.
pub(super) fn is_a_change(
    tx: &Transaction,
    key: &CompositionKey,
    spec: &mut Spec,
    may_resize: bool,
) -> Result<bool, Problem> {
    tx.tenant(&key.tenant)?;
    if let Some(other) = spec.name.replace(key.name.clone()).filter(|name| *name != key.name) {
        let why = format!("the spec is named {other}, but the path names {key}");
        return Err(Code::InvalidRequest.because(why));
    }
    if let Ok(existing) = tx.composition(key) {
        refuse_if_decomposing(existing)?;
        let same = existing.shape.spec.same_request(spec);
        if same && existing.last_error.is_none() {
            return Ok(false);
        }
        // One that failed has nothing to protect, so any request may take its name.
        if !same && !may_resize && existing.state != CompositionState::Failed {
            return Err(Code::AlreadyExists.because(format!(
                "{key} already exists with another request ({}); resize it, or use another name",
                existing.shape.spec
            )));
        }
    }

    Ok(true)
}

pub(super) fn compose(
    tx: &mut Transaction,
    key: &CompositionKey,
    spec: Spec,
    shunned: &Shunned,
) -> Result<(), Problem> {
    let existing = tx.composition(key).ok().cloned();
    let plan = planner::plan(tx, key, &spec, shunned, tx.now)?;
    tx.explain(plan.iter().flat_map(|share| share.reasons.clone()));
    let hosts: Vec<_> = plan.iter().map(|share| share.host.clone()).collect();
    refuse_to_reshard(tx, key, &spec, &hosts)?;
    let new = create(tx, key, spec, hosts);
    let (kind, verb) = match existing.as_ref().filter(|it| it.stage != Stage::Queued) {
        Some(_) => ("composition.resized", "changed"),
        None => ("composition.created", "composed"),
    };
    tx.event(kind, Subject::Composition(key), format!("{verb} {key}: {}", new.shape.spec));
    revise(tx, Composition { shape: new.shape.clone(), ..existing.unwrap_or(new) });
    aim_mounts(tx, key, &plan);
    memory::aim_at(tx, key, &plan);
    let devices = plan.iter().flat_map(|share| share.devices.iter().map(|id| (*id, &share.host)));
    aim_at(tx, key, &devices.collect());
    Ok(())
}

/// The old hosts would keep objects that are now the new ones', and a job would read those twice.
fn refuse_to_reshard(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    hosts: &[HostName],
) -> Result<(), Problem> {
    let is_sharded = |mount: &&Mount| {
        mount.aim != Aim::Release
            && hosts.contains(&mount.host)
            && mount.request.stage_in.as_ref().is_some_and(|it| it.shard)
            && spec
                .storage
                .iter()
                .any(|it| it.is_same_mount(&mount.request) && it.stage_in.is_some())
    };
    let Some(mount) = model.mounts_of(key).find(is_sharded) else { return Ok(()) };
    match hosts.iter().find(|host| !model.compositions[key].shape.hosts.contains(host)) {
        None => Ok(()),
        Some(new) => Err(Code::Conflict.because(format!(
            "{} is sharded over the hosts that {key} has, so {new} cannot join; stage into another mount point",
            mount.point
        ))),
    }
}

/// A composition that has yet to be given anything.
pub(super) fn create(
    tx: &Transaction,
    key: &CompositionKey,
    spec: Spec,
    hosts: Vec<HostName>,
) -> Composition {
    Composition {
        key: key.clone(),
        id: CompositionId::new(tx.term(), tx.new_generation),
        shape: Shape {
            memory_numbers: number_entries(&spec, tx.composition(key).ok()),
            spec,
            hosts,
        },
        proven: None,
        stage: Stage::Adding,
        state: CompositionState::Composing,
        revision: 0,
        ready_revision: None,
        last_error: None,
        etag: String::new(),
        has_lost_devices: false,
        may_restart: false,
        lease: None,
        ticket: None,
        meter: Default::default(),
        created_at: tx.now,
        created_by: tx.actor.clone(),
    }
}

/// Makes a change, unless it dooms the data of a drive or of dax memory without leave to.
pub(super) fn guarding_data(
    tx: &mut Transaction,
    key: &CompositionKey,
    allow_erase: bool,
    change: impl FnOnce(&mut Transaction) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let doomed: BTreeSet<_> = view::erases(tx, key).collect();
    let lost = |model: &Model| -> BTreeSet<_> {
        model.banks_of(key).filter(|it| it.loses_data()).map(|it| (it.id, it.size())).collect()
    };
    let already_lost = lost(tx);
    change(tx)?;
    let is_worse =
        |(id, size): &(_, u64)| !already_lost.iter().any(|old| old.0 == *id && old.1 <= *size);
    let files = lost(tx).into_iter().filter(is_worse).map(|(id, _)| &tx.banks[&id]);
    let files = list(files.map(|bank| {
        let path = bank.place.as_ref().and_then(|place| place.device_path.as_deref());
        format!("{} on {} ({bank})", path.unwrap_or("the dax file"), bank.host)
    }));
    if !allow_erase && !files.is_empty() {
        return Err(Code::WouldErase.because(format!(
            "this would erase {files}; allow that with --allow-erase or `allow_erase`, or first copy \
             what is to be kept"
        )));
    }
    let drives: Vec<_> = view::erases(tx, key).filter(|id| !doomed.contains(id)).collect();
    if allow_erase || drives.is_empty() {
        return Ok(());
    }
    let mounts = drives.iter().filter_map(|id| tx.mount_over(&tx.devices[id]));
    let mounts = match list(mounts.map(|it| it.request.to_string()).collect::<BTreeSet<_>>()) {
        none if none.is_empty() => none,
        mounts => format!(", and with that {mounts}"),
    };
    Err(Code::WouldErase.because(format!(
        "this would erase {}{mounts}; allow that with --allow-erase or `allow_erase`, or first move \
         or copy what is to be kept",
        list(drives)
    )))
}

fn aim_at(tx: &mut Transaction, key: &CompositionKey, plan: &BTreeMap<DeviceId, &HostName>) {
    tx.change_goals(key, |allocation| match &allocation.goal {
        _ if plan.contains_key(&allocation.id.device) => None,
        Goal::Keep(host) => Some(Goal::Retire(host.clone())),
        Goal::Add { .. } => Some(Goal::Release),
        Goal::Retire(_) | Goal::Release => None,
    });
    for (&device, &host) in plan {
        let goal = match tx.allocation(device).map(|allocation| &allocation.goal) {
            Some(Goal::Add { .. } | Goal::Keep(_)) => continue,
            Some(Goal::Retire(_)) => Goal::Keep(host.clone()),
            Some(Goal::Release) | None => Goal::Add { host: host.clone(), moved_from: None },
        };
        tx.put(Allocation::whole(device, key.clone(), goal));
    }
}

fn aim_mounts(tx: &mut Transaction, key: &CompositionKey, plan: &Plan) {
    let (mut kept, mut new) = (BTreeSet::new(), Vec::new());
    for share in plan {
        let (host, entries) = (&share.host, &tx.compositions[key].shape.spec.storage);
        let seed = format!("{} {host}", etag(tx));
        for (request, drives) in entries.iter().zip(&share.drives) {
            let old = planner::answering(tx, key, host, request);
            kept.extend(old.iter().map(|mount| mount.id));
            let backings = match request.volume.clone() {
                _ if !old.is_empty() => continue,
                Some(name) => {
                    let volume = VolumeKey { tenant: key.tenant.clone(), name };
                    vec![(request.mount.clone(), Backing::Volume(volume))]
                }
                None if let Some(name) = &request.source => {
                    vec![(request.mount.clone(), Backing::Source(key.source(name)))]
                }
                None => (planner::scratch(request, drives, &seed).into_iter())
                    .map(|(point, array)| (point, Backing::Scratch(array)))
                    .collect(),
            };
            new.extend(backings.into_iter().map(|(point, backing)| Mount {
                id: Uuid::of(format!("mount {seed} {point}")),
                owner: key.clone(),
                host: host.clone(),
                point,
                request: request.clone(),
                backing,
                aim: Aim::Add,
                phase: Phase::Binding,
                generation: tx.new_generation,
                cufile: None,
                fault: None,
                detour: None,
                is_forced: false,
                device_path: None,
                instance: None,
                trial: None,
                verified: Vec::new(),
                copies: Default::default(),
            }));
        }
    }
    tx.change_aims(key, |mount| match (mount.aim, kept.contains(&mount.id)) {
        (Aim::Retire, true) => Some(Aim::Keep),
        (Aim::Release, true) => Some(Aim::Add),
        (Aim::Keep, false) => Some(Aim::Retire),
        (Aim::Add, false) => Some(Aim::Release),
        _ => None,
    });
    new.into_iter().for_each(|mount| tx.put(mount));
}

/// Decomposing what is already gone succeeds, so that the request can be repeated.
pub(super) fn decompose(tx: &mut Transaction, key: &CompositionKey, host: Option<&HostName>) {
    let Ok(mut composition) = tx.composition(key).cloned() else { return };
    if composition.stage == Stage::Decomposing {
        return;
    }
    let Some(host) = host.filter(|host| composition.shape.hosts != [(*host).clone()]) else {
        tx.event(
            "composition.decomposing",
            Subject::Composition(key),
            format!("began decomposing {key}"),
        );
        tx.change_goals(key, |_| Some(Goal::Release));
        tx.change_aims(key, |_| Some(Aim::Release));
        memory::release(tx, key, None);
        let (revision, etag) = (composition.revision + 1, etag(tx));
        let (stage, may_restart, ticket) = (Stage::Decomposing, false, None);
        return tx.put(Composition { stage, revision, etag, may_restart, ticket, ..composition });
    };
    let mut shapes = [Some(&mut composition.shape), composition.proven.as_mut()];
    if !shapes.iter().flatten().any(|shape| shape.hosts.contains(host)) {
        return;
    }
    for shape in shapes.iter_mut().flatten().filter(|shape| shape.hosts.contains(host)) {
        shape.hosts.retain(|other| other != host);
        match &mut shape.spec.hosts {
            Hosts::Named(names) => names.retain(|other| other != host),
            Hosts::Selected { count, .. } => *count -= 1,
        }
    }
    composition.proven.take_if(|proven| proven.hosts.is_empty());
    tx.event(
        "composition.resized",
        Subject::Composition(key),
        format!("released {host} from {key}"),
    );
    tx.change_goals(key, |it| (it.goal.host() == Some(host)).then_some(Goal::Release));
    tx.change_aims(key, |mount| (mount.host == *host).then_some(Aim::Release));
    memory::release(tx, key, Some(host));
    if composition.state == CompositionState::Failed {
        tx.put(Composition { etag: etag(tx), ..composition });
    } else {
        revise(tx, composition);
    }
}

/// Lets whatever is leaving a composition, or one of its hosts, go without the host's word.
pub(super) fn force(tx: &mut Transaction, key: &CompositionKey, host: Option<&HostName>) {
    let claims = tx.allocations_of(key).filter_map(|allocation| tx.claim(allocation.id.device));
    let claims =
        claims.filter(|claim| !claim.is_forced && host.is_none_or(|host| claim.host == *host));
    let devices: Vec<_> = claims.map(|claim| claim.device()).collect();
    let banks = memory::banks::force(
        tx.banks_of(key).filter(|it| host.is_none_or(|host| it.host == *host)),
    );
    let names =
        list(devices.iter().map(ToString::to_string).chain(banks.iter().map(ToString::to_string)));
    banks.into_iter().for_each(|bank| tx.put(bank));
    if !names.is_empty() {
        let message = format!("allowed {names} to be taken from {key} by force");
        tx.event("composition.forced", Subject::Composition(key), message);
    }
    devices.into_iter().for_each(|device| super::claims::force(tx, device));
    let is_going = |it: &&Mount| it.aim == Aim::Release && host.is_none_or(|host| it.host == *host);
    for mount in tx.mounts_of(key).filter(is_going).cloned().collect::<Vec<_>>() {
        // What the host said of these before it knew of the force is not its last word.
        let is_news =
            !mount.is_forced && (mount.request.source.is_some() || mount.copies.may_have_unsent);
        let generation = if is_news { tx.new_generation } else { mount.generation };
        tx.put(Mount { is_forced: true, generation, ..mount });
    }
}

/// Starts a new revision.
pub(super) fn revise(tx: &mut Transaction, composition: Composition) {
    tx.put(Composition {
        stage: Stage::Adding,
        state: CompositionState::Composing,
        revision: composition.revision + 1,
        last_error: None,
        may_restart: false,
        ticket: None,
        etag: etag(tx),
        ..composition
    });
}

/// The term is random, so an ETag does not repeat even if a restored database counts again.
pub(super) fn etag(tx: &Transaction) -> String {
    format!("{}-{}", tx.term(), tx.new_generation)
}

pub(super) fn refuse_if_decomposing(composition: &Composition) -> Result<(), Problem> {
    match composition.stage {
        Stage::Decomposing => Err(Code::Conflict
            .because(format!("{} is being decomposed; wait until it has gone", composition.key))),
        _ => Ok(()),
    }
}
