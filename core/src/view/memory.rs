//! Memory as its users see it: a device's chunks, a composition's claims and totals, and regions.

use std::collections::BTreeSet;

use laneyard_api::agent::{AgentId, HostOutcome, MemoryOutcome};
use laneyard_api::rest::{self, Milestone, Phase, PieceState, RegionState};
use laneyard_api::{
    ByteSize, Code, DeviceId, Finding, FindingCode, HostName, Kind, MemoryMode, MemoryRequest,
    Partitioning, RegionName, Severity, Span, TenantName, list,
};

use super::after;
use crate::model::Model;
use crate::model::records::{
    Bank, Composition, CompositionKey, Device, Holder, Host, Piece, Region, RegionKey,
};
use crate::{director, planner};

/// Linux's own policy for adding movable memory stops at about the same ratio.
const MOVABLE_RATIO: u64 = 3;

fn is_lost(model: &Model, bank: &Bank) -> bool {
    bank.region().is_some_and(|key| model.regions[&key].lost.is_some())
}

/// Worded to follow "waiting for".
fn waiting_for(model: &Model, bank: &Bank) -> Option<String> {
    let remedy = |why: &String| format!("a fault to clear: {why}");
    let agent =
        |id: AgentId| Some(format!("{}, which {}", id.in_words(), model.agent_condition(&id)?));
    let fabric = |next: &str| match model.lender_answer(bank) {
        Some(MemoryOutcome::Waiting(what)) => what.clone(),
        Some(MemoryOutcome::Failed(why)) => remedy(why),
        _ => agent(AgentId::Fabric(bank.fabric.clone())).unwrap_or(format!("the fabric to {next}")),
    };
    let name = &bank.host;
    let host = |next: &str| match model.bank_answer(bank) {
        Some(HostOutcome::Waiting(what) | HostOutcome::Stuck(what)) => what.clone(),
        Some(HostOutcome::Failed(why)) => remedy(why),
        Some(HostOutcome::Busy(user)) => format!("its user to let go: {user}"),
        Some(HostOutcome::Vital(why)) => {
            format!("{name} to be switched off, and `laneyard hosts off {name}` to say so: {why}")
        }
        _ => agent(AgentId::Host(name.clone())).unwrap_or(format!("{name} to {next} it")),
    };
    let fault = bank.fault.as_ref();
    fault
        .map(|why| {
            if is_lost(model, bank) {
                format!("the region to be detached: {why}")
            } else {
                remedy(why)
            }
        })
        .or_else(|| {
            Some(match (bank.phase, bank.want()) {
                (Phase::Ready, _) => return None,
                _ if model.is_frozen(&bank.fabric) => {
                    format!("fabric {} to be adopted again", bank.fabric)
                }
                (Phase::Binding, _) => fabric("lend it"),
                (Phase::Preparing, _) => host("map"),
                (Phase::Cleaning, _) => host("zero"),
                (Phase::Unbinding, _) => fabric("take it back"),
                (_, Some(laneyard_api::agent::HostWant::Release)) => host("release"),
                _ if let Some(newer) = model.awaited_by(bank) => format!("{newer} to leave first"),
                (Phase::Draining, _) => fabric("account for it"),
            })
        })
}

/// What dirty chunks wait for, worded the same way.
fn clearing(model: &Model, piece: &Piece) -> String {
    let device = &model.devices[&piece.device];
    if let Some(job) = model.banks_with(piece).first() {
        return waiting_for(model, job).unwrap_or_default();
    }
    let hindrance = model
        .hindrance(device)
        .map(|(state, why)| format!("{} to be usable; it is {state}: {why}", device.id));
    match director::sanitize_answer(model, piece) {
        Some(MemoryOutcome::Waiting(what)) => what.clone(),
        None if let Some(why) = hindrance => why,
        _ if device.can_sanitize() => format!("{} to sanitize it", device.id),
        _ => match director::zeroer(model, piece) {
            Err(Some(why)) => format!("a host to zero it: {why}"),
            _ => "a host to zero it".to_owned(),
        },
    }
}

fn piece(model: &Model, piece: &Piece, seen_by: Option<&TenantName>) -> rest::Piece {
    let (banks, device) = (model.banks_with(piece), &model.devices[&piece.device]);
    let foreign = model.foreign_loans(device).filter(|loan| loan.span.overlaps(piece.span));
    let foreign: Vec<_> =
        foreign.map(|it| model.host_at(&device.place.fabric, &it.upstream)).collect();
    let may_see = |tenant: &TenantName| seen_by.is_none_or(|own| own == tenant);
    let (mut tenant, mut composition, mut region) = (None, None, None);
    let state = match &piece.holder {
        Holder::Bank(_) => {
            let owner = banks[0].owner.clone().filter(|key| may_see(&key.tenant));
            (tenant, composition) = owner.map(|key| (key.tenant, key.name)).unzip();
            PieceState::Claimed
        }
        Holder::Region(key) => {
            (tenant, region) =
                may_see(&key.tenant).then(|| (key.tenant.clone(), key.name.clone())).unzip();
            if banks.is_empty() { PieceState::Reserved } else { PieceState::Claimed }
        }
        Holder::Waste(_) if foreign.is_empty() => PieceState::Dirty,
        Holder::Waste(_) => PieceState::Foreign,
    };
    let hosts: BTreeSet<_> =
        banks.iter().map(|it| &it.host).chain(foreign.into_iter().flatten()).collect();
    rest::Piece {
        span: piece.span,
        state: state.into(),
        hosts: hosts.into_iter().cloned().collect(),
        tenant,
        composition,
        region,
        reason: (state == PieceState::Dirty)
            .then(|| format!("it waits for {}", clearing(model, piece))),
    }
}

/// How much of a memory device could be lent now.
pub(crate) fn free(model: &Model, device: &Device) -> ByteSize {
    let holes = model.holes(device).into_iter().filter(|_| model.hindrance(device).is_none());
    ByteSize(holes.map(|hole| hole.size).sum())
}

/// Adds what is true of a memory device to what is shown of any device.
pub(super) fn complete(
    model: &Model,
    device: &Device,
    seen_by: Option<&TenantName>,
    shown: &mut rest::Device,
) {
    let Some(facts) = &device.memory else { return };
    let pieces: Vec<_> = model.pieces_on(device.id).map(|it| piece(model, it, seen_by)).collect();
    shown.free_bytes = Some(free(model, device));
    shown.hosts =
        Vec::from_iter(pieces.iter().flat_map(|it| it.hosts.clone()).collect::<BTreeSet<_>>());
    shown.needs_cleaning = model.pieces_on(device.id).any(|piece| piece.waste().is_some());
    if shown.state.is(rest::DeviceState::Claimed) {
        shown.reason = model.hindrance(device).map(|(_, why)| format!("it lends no more: {why}"));
    } else if shown.state.is(rest::DeviceState::Dirty) {
        shown.reason = pieces.iter().find_map(|piece| piece.reason.clone());
    }
    shown.findings.extend(device.poisoned.iter().take(16).map(|span| {
        let users = pieces.iter().filter(|piece| piece.span.overlaps(*span)).filter_map(|piece| {
            let region = piece.region.as_ref().map(|name| format!("region {name}"));
            region
                .or(piece.composition.as_ref().map(|it| format!("{it} on {}", list(&piece.hosts))))
        });
        let users =
            Some(list(users)).filter(|it| !it.is_empty()).map(|it| format!(", which affects {it}"));
        let detail = format!("it has poison in its {span}{}", users.unwrap_or_default());
        let fix = format!(
            "Replace the device, or repair it and run `laneyard devices admit {}`",
            device.id
        );
        FindingCode::Poison.found(Severity::Problem, detail, fix)
    }));
    shown.memory = Some(rest::MemoryDevice {
        partitioning: facts.partitioning.into(),
        chunk_bytes: facts.chunk,
        alignment_bytes: facts.alignment,
        max_pieces: facts.max_pieces,
        max_sharers: facts.max_sharers,
        enforces_read_only: facts.enforces_read_only,
        can_sanitize: facts.can_sanitize,
        pieces,
        poisoned: device.poisoned.clone(),
    });
}

/// Whether any of these chunks is on its way to being free, with nothing known to hold it up.
pub fn is_being_cleared(model: &Model, id: DeviceId, span: Span) -> bool {
    let device = &model.devices[&id];
    model.pieces_on(id).filter(|piece| piece.span.overlaps(span)).filter_map(Piece::waste).any(
        |waste| waste.job.is_some() || device.can_sanitize() && model.hindrance(device).is_none(),
    )
}

fn bare_claim(
    model: &Model,
    id: DeviceId,
    span: Span,
    host: &HostName,
    since: jiff::Timestamp,
) -> rest::Claim {
    let Device { model: name, place, .. } = &*model.devices[&id];
    rest::Claim {
        device: id,
        kind: Kind::Memory,
        model: name.to_string(),
        fabric: place.fabric.clone(),
        chassis: place.chassis.clone(),
        switch: place.port.switch.clone(),
        host: host.clone(),
        phase: Phase::Cleaning.into(),
        reached: None,
        unconfirmed: false,
        volume: None,
        needs_power_off: false,
        since,
        leaving: true,
        moving_to: None,
        waiting_for: None,
        code: None,
        uuid: None,
        address: None,
        device_path: None,
        offset_bytes: Some(ByteSize(span.offset)),
        size_bytes: Some(ByteSize(span.size)),
        shrinks_to_bytes: None,
        region: None,
        numa_node: None,
    }
}

/// One for each piece. What has left its host and is being cleared is still shown, as `cleaning`.
pub(super) fn claims(model: &Model, key: &CompositionKey) -> Vec<rest::Claim> {
    let mut claims = Vec::new();
    for bank in model.banks_of(key) {
        let (answer, place) = (model.bank_answer(bank), bank.place.clone().unwrap_or_default());
        claims.extend(bank.seats.iter().map(|seat| {
            rest::Claim {
                phase: bank.phase.into(),
                reached: match bank.phase {
                    Phase::Preparing => Some(Milestone::Bound.into()),
                    Phase::Ready => Some(Milestone::DriverReady.into()),
                    _ => None,
                },
                needs_power_off: matches!(answer, Some(HostOutcome::Vital(_))),
                leaving: bank.is_leaving(),
                waiting_for: waiting_for(model, bank),
                code: matches!(answer, Some(HostOutcome::Busy(_) | HostOutcome::Vital(_)))
                    .then(|| Code::DeviceBusy.into()),
                device_path: place.device_path.clone(),
                shrinks_to_bytes: Some(bank.planned.unwrap_or(bank.kept))
                    .filter(|it| *it < bank.each && !bank.is_leaving()),
                region: bank.request.region.clone(),
                numa_node: place.numa_node,
                ..bare_claim(model, seat.device, seat.span, &bank.host, bank.since)
            }
        }));
    }
    claims.extend(model.left_by(key).filter_map(|piece| {
        let (waste, waiting_for) = (piece.waste()?, Some(clearing(model, piece)));
        let host = &waste.left_by.as_ref()?.1;
        Some(rest::Claim {
            waiting_for,
            ..bare_claim(model, piece.device, piece.span, host, waste.since)
        })
    }));
    claims
}

/// Why `got` is more than `asked`, on these devices and for a host that maps `step` at a time.
fn rounding<'a>(
    (asked, got): (ByteSize, u64),
    devices: impl Iterator<Item = &'a Device>,
    host: Option<&Host>,
    ways: usize,
) -> Option<String> {
    let chunks = devices.filter_map(|device| Some((device.id, device.memory.as_ref()?)));
    let (id, facts) = chunks.max_by_key(|(_, facts)| facts.chunk).filter(|_| got > asked.0)?;
    let why = match host.map(|host| (&host.name, ByteSize(planner::step_of(host)))) {
        _ if facts.partitioning == Partitioning::Whole => format!("{id} is lent only whole"),
        Some((name, step)) if step > facts.chunk => format!("{name} maps {step} at a time"),
        Some(_) => format!("{id} is lent in chunks of {}", facts.chunk),
        None => format!("it is in whole chunks of {}, and whole blocks of each host", facts.chunk),
    };
    let striped = if ways > 1 { format!(", on each of {ways} devices") } else { String::new() };
    Some(format!("rounded up by {}, because {why}{striped}", ByteSize(got - asked.0)))
}

/// The kernel's own data cannot go in movable memory, so it runs out with much free.
pub(super) fn movable_warning(model: &Model, host: &Host) -> Option<Finding> {
    let ram = model.banks_on(&host.name).filter(|bank| bank.request.mode == MemoryMode::Ram);
    let (movable, ordinary) =
        (ram.map(Bank::size).sum::<u64>(), host.facts.as_ref()?.memory.ordinary_bytes);
    (ordinary.0 > 0 && movable > ordinary.0.saturating_mul(MOVABLE_RATIO)).then(|| {
        let detail = format!(
            "{} has {} of movable memory beside {ordinary} of ordinary RAM. Page tables, pinned \
             buffers and about {} to track the pages must fit in the ordinary RAM, so it can run \
             out of memory with much free",
            host.name,
            ByteSize(movable),
            ByteSize(movable / 64),
        );
        let fix = format!(
            "Keep to {MOVABLE_RATIO} times the ordinary RAM, or take the rest with `mode: dax`"
        );
        FindingCode::MovableMemory.found(Severity::Warning, detail, fix)
    })
}

fn no_coherence() -> Finding {
    FindingCode::NoCoherence.found(
        Severity::Warning,
        "CXL 2.0 does not keep hosts' caches coherent: one may go on reading old data after another has written, and locks do not work between them",
        "Let one host write, flush and then publish, while the others only read",
    )
}

pub(super) fn of_composition(
    model: &Model,
    Composition { key, shape, .. }: &Composition,
) -> Vec<rest::Memory> {
    let entry = |(host, entry @ (_, request)): (&HostName, (usize, &MemoryRequest))| {
        let mut banks = model.banks_for((key, host), entry);
        banks.retain(|bank| !bank.is_leaving());
        let (ways, size) = (banks.first()?.seats.len(), banks.iter().map(|bank| bank.size()).sum());
        let devices =
            banks.iter().flat_map(|bank| &bank.seats).map(|it| &*model.devices[&it.device]);
        let places = || {
            banks
                .iter()
                .filter(|it| it.phase == Phase::Ready && !is_lost(model, it))
                .filter_map(|it| it.place.as_ref())
        };
        let finding = match (request.mode, &request.region) {
            (MemoryMode::Ram, _) => movable_warning(model, &model.hosts[host]),
            (MemoryMode::Dax, region) => region.as_ref().map(|_| no_coherence()),
        };
        let emptied = banks.iter().find(|it| it.was_emptied && request.mode == MemoryMode::Dax);
        let emptied = emptied.map(|bank| {
            let detail = format!("a power cut has emptied {bank} on {host} since it was lent");
            FindingCode::ContentsLost.found(Severity::Warning, detail, "Write its data again")
        });
        Some(rest::Memory {
            host: host.clone(),
            mode: request.mode.into(),
            region: request.region.clone(),
            read_only: request.read_only,
            interleave: ways.try_into().ok()?,
            requested_bytes: request.size,
            size_bytes: ByteSize(size),
            rounding: request
                .size
                .and_then(|asked| rounding((asked, size), devices, Some(&model.hosts[host]), ways)),
            phase: banks
                .iter()
                .map(|it| it.phase)
                .min_by_key(|it| (*it == Phase::Ready, *it))?
                .into(),
            numa_nodes: Vec::from_iter(
                places().filter_map(|it| it.numa_node).collect::<BTreeSet<_>>(),
            ),
            device_paths: places().filter_map(|place| place.device_path.clone()).collect(),
            findings: finding.into_iter().chain(emptied).collect(),
        })
    };
    let all = shape.hosts.iter().flat_map(|host| shape.memory().map(move |it| (host, it)));
    all.filter_map(entry).collect()
}

pub fn regions<'a>(
    model: &'a Model,
    tenant: &'a TenantName,
    cursor: Option<RegionName>,
) -> impl Iterator<Item = &'a Region> {
    let from =
        model.regions.range(after(cursor.map(|name| RegionKey { tenant: tenant.clone(), name })));
    from.map(|(_, region)| &**region).filter(move |region| region.key.tenant == *tenant)
}

pub fn region(model: &Model, region: &Region) -> rest::Region {
    let Region { key, spec, stripes, .. } = region;
    let attachment = |bank: &Bank| {
        Some(rest::RegionAttachment {
            host: bank.host.clone(),
            composition: bank.owner.as_ref()?.name.clone(),
            phase: bank.phase.into(),
            read_only: bank.request.read_only,
            device_path: bank.place.as_ref().and_then(|place| place.device_path.clone()),
        })
    };
    let mut attachments: Vec<_> = model.sharers(key).filter_map(attachment).collect();
    attachments.sort_by(|a, b| a.host.cmp(&b.host));
    let reason = model.region_trouble(region);
    let state = match reason {
        _ if region.lost.is_some() => RegionState::Lost,
        _ if !attachments.is_empty() => RegionState::Composed,
        Some(_) => RegionState::Unavailable,
        None => RegionState::Idle,
    };
    let devices = stripes.iter().map(|stripe| &*model.devices[&stripe.device]);
    rest::Region {
        name: key.name.clone(),
        tenant: key.tenant.clone(),
        state: state.into(),
        reason,
        spec: serde_json::to_value(spec).unwrap_or_default(),
        size_bytes: ByteSize(region.size()),
        rounding: rounding((spec.size, region.size()), devices, None, stripes.len()),
        fabric: model.devices[&stripes[0].device].place.fabric.clone(),
        pieces: stripes
            .iter()
            .map(|it| rest::RegionPiece { device: it.device, span: it.span })
            .collect(),
        max_hosts: model.region_limit(region, |facts| facts.max_sharers),
        enforces_read_only: model.region_limit(region, |facts| facts.enforces_read_only),
        attachments,
        findings: vec![no_coherence()],
        labels: spec.labels.clone(),
        etag: region.etag.clone(),
        created_at: region.created_at,
        created_by: region.created_by.clone(),
    }
}
