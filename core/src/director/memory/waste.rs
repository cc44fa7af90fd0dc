//! How chunks that may hold someone's data become free: the device sanitizes them or, where it
//! cannot, a host that may see that data writes zeros to them.

use laneyard_api::agent::MemoryOutcome;
use laneyard_api::{DeviceId, HostName, Span, TenantName};

use super::banks;
use crate::director::{cleaning, withholding};
use crate::model::records::{Bank, Device, Holder, Piece, Waste};
use crate::model::{Model, Subject, Transaction};
use crate::planner::{self, Draft};

pub(super) fn of(tx: &Transaction, tenant: Option<TenantName>) -> Waste {
    let (left_by, job, tried) = Default::default();
    Waste { tenant, since: tx.now, generation: tx.new_generation, left_by, job, tried }
}

/// A composition has given these chunks up.
pub(super) fn leave_behind(tx: &mut Transaction, bank: &Bank, device: DeviceId, span: Span) {
    let tenant = bank.owner.as_ref().map(|key| key.tenant.clone());
    let left_by = bank.owner.clone().map(|key| (key, bank.host.clone()));
    tx.put(Piece { device, span, holder: Holder::Waste(Waste { left_by, ..of(tx, tenant) }) });
}

/// Anyone may have written to whatever of this is free.
pub(super) fn distrust(tx: &mut Transaction, device: DeviceId, span: Span) {
    let end = span.end().min(tx.devices[&device].whole_span().end());
    for span in Span::between(span.offset, end).without(tx.pieces_on(device).map(|it| it.span)) {
        tx.put(Piece { device, span, holder: Holder::Waste(of(tx, None)) });
    }
}

/// Whatever someone else has lent, its host may have written to.
pub(super) fn distrust_loans(tx: &mut Transaction, id: DeviceId) {
    let lent = tx.loans_of(&tx.devices[&id]).map(|loan| loan.span);
    let unknown = lent.filter(|span| tx.piece_at(id, *span).is_none_or(|it| it.span != *span));
    for span in unknown.collect::<Vec<_>>() {
        distrust(tx, id, span);
    }
}

fn change(tx: &mut Transaction, piece: &Piece, change: impl FnOnce(&mut Waste)) {
    let mut piece = piece.clone();
    if let Holder::Waste(waste) = &mut piece.holder {
        change(waste);
        tx.put(piece);
    }
}

fn change_job(tx: &mut Transaction, job: &Bank, how: impl FnOnce(&mut Waste)) {
    if let Some(piece) = tx.piece_at(job.seats[0].device, job.seats[0].span).cloned() {
        change(tx, &piece, how);
    }
}

/// Each host is tried once, so that chunks which none can zero do not go round for ever.
pub(super) fn note_attempt(tx: &mut Transaction, job: &Bank, why: String) {
    change_job(tx, job, |waste| {
        if waste.tried.iter().all(|(host, _)| *host != job.host) {
            waste.tried.push((job.host.clone(), why));
        }
    });
}

pub(super) fn end_job(tx: &mut Transaction, job: &Bank) {
    note_attempt(tx, job, "they left the host uncleaned".to_owned());
    change_job(tx, job, |waste| waste.job = None);
}

/// Gives the device, and every host, another try.
pub(in crate::director) fn try_again(tx: &mut Transaction, device: DeviceId) {
    let generation = tx.new_generation;
    for piece in tx.pieces_on(device).cloned().collect::<Vec<_>>() {
        change(tx, &piece, |waste| (waste.generation, waste.tried) = (generation, Vec::new()));
    }
}

/// Whether the fabric agent is told to sanitize a piece. Like all orders, it rests on records alone.
pub(super) fn is_ordered(device: &Device, piece: &Piece) -> bool {
    let is_unattended = piece.waste().is_some_and(|waste| waste.job.is_none());
    is_unattended && device.can_sanitize() && device.present && device.quarantine.is_none()
}

/// Takes one of a device's dirty pieces one step. Any change brings the device back for another.
pub(in crate::director) fn tend(tx: &mut Transaction, id: DeviceId) {
    // A report is not repeated, and may have come before its device did.
    distrust_loans(tx, id);
    let dirty = tx.pieces_on(id).filter(|it| it.waste().is_some_and(|it| it.job.is_none()));
    for piece in dirty.cloned().collect::<Vec<_>>() {
        let (device, span) = (Device::clone(&tx.devices[&id]), piece.span);
        let lent = tx.loans_of(&device).map(|loan| loan.span).find(|lent| lent.overlaps(span));
        // What someone else has lent holds up only itself.
        let fixed = device.memory.iter().filter(|facts| facts.has_fixed_pieces);
        let mut edges = (lent.into_iter().flat_map(|lent| [lent.offset, lent.end()]))
            .chain(fixed.map(|facts| span.offset.saturating_add(facts.chunk.0)));
        if let Some(at) = edges.find(|at| span.offset < *at && *at < span.end()) {
            split(tx, &piece, at);
            continue;
        }
        let is_under_way = match lent {
            Some(_) => false,
            None if device.can_sanitize() => sanitize(tx, &device, &piece),
            None => dispatch(tx, &piece),
        };
        if !is_under_way {
            change(tx, &piece, |waste| waste.left_by = None);
        }
    }
}

/// Returns the first part.
fn split(tx: &mut Transaction, piece: &Piece, at: u64) -> Piece {
    let (Span { offset, .. }, generation) = (piece.span, tx.new_generation);
    let part = |span| Piece { span, ..piece.clone() };
    let parts = [part(Span::between(offset, at)), part(Span::between(at, piece.span.end()))];
    tx.delete(piece.clone());
    parts.iter().for_each(|part| change(tx, part, |waste| waste.generation = generation));
    part(Span::between(offset, at))
}

pub(crate) fn answer<'a>(model: &'a Model, piece: &Piece) -> Option<&'a MemoryOutcome> {
    let device = &model.devices[&piece.device];
    let entry = (piece.entry(), piece.waste()?.generation);
    model.memory_answer(&device.place.fabric, entry).filter(|_| is_ordered(device, piece))
}

fn sanitize(tx: &mut Transaction, device: &Device, piece: &Piece) -> bool {
    let (id, span) = (device.id, piece.span);
    let left_by = piece.waste().and_then(|waste| waste.left_by.as_ref());
    let about =
        left_by.map_or(Subject::Device(id), |(key, host)| Subject::Claim(Some(key), id, host));
    match answer(tx, piece).cloned() {
        Some(MemoryOutcome::Sanitized) => {
            tx.event("device.cleaned", about, format!("{id} has sanitized its {span}"));
            tx.delete(piece.clone());
        }
        Some(MemoryOutcome::Failed(why)) => {
            let why = format!("sanitizing its {span} failed: {why}");
            tx.event("device.clean_failed", about, format!("{id}: {why}"));
            withholding::quarantine(tx, id, why);
        }
        _ => return is_ordered(device, piece),
    }
    true
}

fn dispatch(tx: &mut Transaction, piece: &Piece) -> bool {
    let Ok((host, draft)) = zeroer(tx, piece).map(|(host, draft)| (host.clone(), draft)) else {
        return false;
    };
    // A host with a small window takes it in parts.
    let head = draft.seats[0].span;
    let piece = if head == piece.span { piece.clone() } else { split(tx, piece, head.end()) };
    let job = super::create(tx, None, &host, draft);
    change(tx, &piece, |waste| waste.job = Some(job.id));
    banks::begin(tx, job);
    true
}

/// The host to zero a piece on. The error says why there is none, unless that is the device.
pub(crate) fn zeroer<'a>(
    model: &'a Model,
    piece: &Piece,
) -> Result<(&'a HostName, Draft), Option<String>> {
    let (device, waste) = (&model.devices[&piece.device], piece.waste().ok_or(None)?);
    if model.hindrance(device).is_some() {
        return Err(None);
    }
    let (fabric, owners) = (&device.place.fabric, [waste.tenant.as_ref()]);
    let take = |host: &HostName| planner::room_to_zero(model, host, device, piece.span);
    cleaning::choose_host(model, fabric, &waste.tried, &owners, take).map_err(Some)
}
