//! What needs a person. Maintenance does not, since a person has chosen it.

use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::agent::AgentId;
use laneyard_api::rest::{
    self, CompositionState, Concern, DeviceState, Noun, Phase, RegionState, Trouble, VolumeState,
};
use laneyard_api::{Finding, FindingCode, Port, Severity, TenantName, count_of};

use super::findings;
use crate::director;
use crate::model::Model;
use crate::model::records::{Composition, Device, Fabric, Host, Region, Stage, Volume};

/// Twice what a host agent allows one step.
const USUAL: Duration = Duration::from_secs(120);
/// A sanitize goes over the whole medium.
const USUAL_CLEANING: Duration = Duration::from_secs(3600);

fn concern(trouble: Trouble, about: Noun, name: impl ToString, detail: String) -> Concern {
    let (trouble, about, name) = (trouble.into(), about.into(), name.to_string());
    Concern { trouble, about, name, tenant: None, detail, fix: None, since: None }
}

fn found(trouble: Trouble, about: Noun, name: impl ToString, finding: Finding) -> Concern {
    Concern { fix: Some(finding.fix), ..concern(trouble, about, name, finding.detail) }
}

fn owned_by(tenant: &TenantName, concern: Concern) -> Concern {
    Concern { tenant: Some(tenant.clone()), ..concern }
}

/// Causes come before what they may have caused.
pub(super) fn rank(concern: &Concern) -> impl Ord + use<> {
    let trouble = Trouble::ALL.iter().position(|it| concern.trouble.is(*it));
    (trouble, Noun::ALL.iter().position(|it| concern.about.is(*it)))
}

pub(super) fn is_in_service(model: &Model, fabric: &Fabric) -> bool {
    fabric.adopted && !fabric.frozen && model.fabric_report(&fabric.name).is_some()
}

pub(super) fn of_fabric(model: &Model, fabric: &Fabric) -> Vec<Concern> {
    let (name, agent) = (&fabric.name, AgentId::Fabric(fabric.name.clone()));
    let about = |trouble, detail, fix: String| Concern {
        fix: Some(fix),
        ..concern(trouble, Noun::Fabric, name, detail)
    };
    let mut all = Vec::new();
    if let Some(why) = model.agent_trouble(&agent) {
        all.push(about(Trouble::Broken, why, "Start it, or mend its switch".into()));
    }
    if let Some(frozen) = findings::frozen(fabric) {
        all.push(found(Trouble::Undecided, Noun::Fabric, name, frozen));
    } else if !fabric.adopted && fabric.inventory.is_some() {
        let fix =
            format!("See what `laneyard fabrics adopt {name} --dry-run` would do, then adopt it");
        all.push(about(Trouble::Undecided, "it is only observed, and lends nothing".into(), fix));
    }
    for watch in model.watches(&agent) {
        let port = watch.hop.name.parse::<Port>().ok().map(|port| (name.clone(), port));
        let device = port.and_then(|port| model.devices_at(&port).find(|it| it.present));
        all.extend(findings::link_findings(watch).map(|finding| match device {
            Some(device) => found(Trouble::Broken, Noun::Device, device.id, finding),
            None => found(Trouble::Broken, Noun::Fabric, name, finding),
        }));
    }
    all
}

/// How a host is set up is left to `hosts check`. So is a stray, which any release can cause briefly.
pub(super) fn of_host(model: &Model, host: &Host) -> Vec<Concern> {
    use FindingCode::{AgentAway, LinkErrors, Maintenance, NarrowLink, Stuck};
    let is_excused = host.maintenance.is_some() || host.keep_off || host.is_restarting();
    let trouble = |it: &Finding| match FindingCode::ALL.iter().find(|code| it.code.is(**code))? {
        Maintenance => None,
        AgentAway if is_excused => None,
        Stuck => Some(Trouble::Stuck),
        NarrowLink | LinkErrors => Some(Trouble::Broken),
        _ => it.severity.is(Severity::Problem).then_some(Trouble::Broken),
    };
    let all = findings::of_host(model, host).into_iter();
    all.filter_map(|it| Some(found(trouble(&it)?, Noun::Host, &host.name, it))).collect()
}

pub(super) fn of_device(
    model: &Model,
    device: &Device,
    state: DeviceState,
    now: Timestamp,
) -> Option<Concern> {
    let id = device.id;
    let is_held_up = || match model.claim(id) {
        Some(job) => is_overdue(job.phase == Phase::Cleaning, job.since, now),
        None if device.memory.is_some() => !super::is_being_cleared(model, id, device.whole_span()),
        None => director::cleaner(model, device).is_err_and(|why| why.is_some()),
    };
    // One that a person has taken out for repair is expected to be missing.
    let is_unexpected = || model.maintenance(device).is_none();
    let is_replaced = || {
        let mut on_port = model.devices_at(&device.place.fabric_port());
        on_port.any(|it| it.present && it.place.index == device.place.index)
    };
    let has_fault = device.memory.as_ref().is_some_and(|it| it.fault.is_some());
    let (trouble, fix) = match state {
        _ if device.present && (has_fault || !device.poisoned.is_empty()) => (
            Trouble::Broken,
            Some(format!("Replace it, or repair it and run `laneyard devices admit {id}`")),
        ),
        DeviceState::Unreachable if !device.present && is_unexpected() && !is_replaced() => (
            Trouble::Broken,
            Some(format!(
                "Put it back or, if it is gone for good, `laneyard devices maintain {id}`"
            )),
        ),
        DeviceState::Dirty if is_held_up() => (Trouble::Stuck, None),
        DeviceState::Quarantined if is_unexpected() => {
            (Trouble::Undecided, Some("Erase it, admit it or replace it".to_owned()))
        }
        DeviceState::Foreign if is_unexpected() => {
            (Trouble::Undecided, Some("Adopt it, or have its owner unbind it".to_owned()))
        }
        _ => return None,
    };
    let poison = (!device.poisoned.is_empty() && device.present)
        .then(|| format!("it has poison in {}", count_of(device.poisoned.len(), "range")));
    let detail = poison.or_else(|| super::device(model, device, None).reason)?;
    Some(Concern { fix, ..concern(trouble, Noun::Device, id, detail) })
}

fn is_overdue(is_cleaning: bool, since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(since)
        .try_into()
        .is_ok_and(|waited: Duration| waited > if is_cleaning { USUAL_CLEANING } else { USUAL })
}

pub(super) fn is_stuck(it: &rest::Claim, now: Timestamp) -> bool {
    let is_overdue = is_overdue(it.phase.is(Phase::Cleaning), it.since, now);
    it.code.is_some() || it.needs_power_off || !it.phase.is(Phase::Ready) && is_overdue
}

pub(super) fn of_composition(
    model: &Model,
    composition: &Composition,
    now: Timestamp,
) -> Option<Concern> {
    let Composition { key, state, stage, last_error, .. } = composition;
    let about = |trouble, detail| {
        owned_by(&key.tenant, concern(trouble, Noun::Composition, &key.name, detail))
    };
    let sender = model.mounts_of(key).filter(|it| it.copies.may_have_unsent).find_map(|mount| {
        let all = super::sources::findings(model, mount, model.transfers(mount)?);
        all.into_iter().find(|it| it.code.is(FindingCode::UnsentCheckpoints))
    });
    if let Some(finding) = sender {
        return Some(Concern { fix: Some(finding.fix), ..about(Trouble::Broken, finding.detail) });
    }
    if *state == CompositionState::Ready && *stage == Stage::Settled && last_error.is_none() {
        let end = composition.lease.filter(|it| it.warns_at.is_none())?.expires_at;
        let fix = Some("Renew it, or let it be decomposed".into());
        return Some(Concern {
            fix,
            ..about(Trouble::Undecided, format!("its lease ends at {end:.0}"))
        });
    }
    let shown = super::outline(model, composition);
    let of_claim = |it: &rest::Claim| {
        Some(format!("{} on {} waits for {}", it.device, it.host, it.waiting_for.as_ref()?))
    };
    let of_mount = |it: &rest::Mount| {
        Some(format!("{} on {} waits for {}", it.mount, it.host, it.waiting_for.as_ref()?))
    };
    if *state == CompositionState::Degraded {
        let why = shown.claims.iter().find_map(of_claim);
        let why = why.or_else(|| shown.mounts.iter().find_map(of_mount));
        return Some(about(Trouble::Broken, why.unwrap_or("it is degraded".into())));
    }
    if let Some(why) = shown.mounts.iter().filter(|it| it.code.is_some()).find_map(of_mount) {
        return Some(about(Trouble::Stuck, why));
    }
    let stuck = shown
        .claims
        .iter()
        .filter(|it| is_stuck(it, now))
        .min_by_key(|it| (it.code.is_none(), it.since));
    if let Some((claim, why)) = stuck.and_then(|it| Some((it, of_claim(it)?))) {
        return Some(Concern { since: Some(claim.since), ..about(Trouble::Stuck, why) });
    }
    let problem = last_error.as_ref()?;
    let (detail, fix) = match state {
        CompositionState::Failed => (problem.to_string(), "Ask for it again, or decompose it"),
        _ => (format!("its last change was rolled back: {problem}"), "Ask for the change again"),
    };
    Some(Concern { fix: Some(fix.into()), ..about(Trouble::Broken, detail) })
}

pub(super) fn of_volume(model: &Model, volume: &Volume) -> Option<Concern> {
    let shown = super::volume(model, volume);
    // A composed volume's missing drive is its composition's concern, unless a mirror hides it.
    let is_hidden = shown.findings.iter().any(|it| it.code.is(FindingCode::MirrorDegraded));
    let why = shown.reason.filter(|_| is_hidden || !shown.state.is(VolumeState::Composed))?;
    let is_sound = shown.state.is(VolumeState::Idle) && !is_hidden;
    let trouble = if is_sound { Trouble::Undecided } else { Trouble::Broken };
    Some(owned_by(&shown.tenant, concern(trouble, Noun::Volume, &shown.name, why)))
}

pub(super) fn of_region(model: &Model, region: &Region) -> Option<Concern> {
    let shown = super::region(model, region);
    let fix = shown.state.is(RegionState::Lost).then(|| "Delete it, and create it again".into());
    let concern = concern(Trouble::Broken, Noun::Region, &shown.name, shown.reason?);
    Some(owned_by(&shown.tenant, Concern { fix, ..concern }))
}
