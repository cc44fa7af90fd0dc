//! The life of a bank. No other module changes its phase.
//!
//! ```text
//! binding -> preparing -> ready -> draining -> cleaning -> unbinding -> (gone)
//!    ^                               | \______________________/^ |
//!    +----- release withdrawn -------+   the device will clean   |
//!    +----- cut down --------------------------------------------+
//! ```
//!
//! The rules are a claim's: each step rests on an agent's answer to the current generation, or on
//! an administrator's word.

use laneyard_api::agent::{Cleaning, HostOutcome, HostWant, MemoryOutcome};
use laneyard_api::rest::Phase;
use laneyard_api::{Span, Uuid};

use super::waste;
use crate::director::withholding;
use crate::model::records::{Aim, Bank, Holder, Piece, Terms};
use crate::model::{Model, Subject, Transaction};

pub(super) fn begin(tx: &mut Transaction, bank: Bank) {
    enter(tx, Phase::Binding, bank);
}

/// Takes a bank one step. Any change brings it back for another.
pub(in crate::director) fn advance(tx: &mut Transaction, id: Uuid) {
    let Some(bank) = tx.banks.get(&id).map(|it| Bank::clone(it)) else { return };
    let generation = tx.new_generation;
    match bank.phase {
        Phase::Unbinding if tx.lender_answer(&bank) == Some(&MemoryOutcome::Withdrawn) => {
            end(tx, bank);
        }
        Phase::Unbinding => {}
        Phase::Cleaning => leave(tx, bank),
        Phase::Draining if bank.is_wanted() => {
            let order = bank.order.map(|_| (HostWant::Use, generation));
            enter(tx, Phase::Binding, Bank { fabric_generation: generation, order, ..bank });
        }
        Phase::Draining => drain(tx, bank),
        _ if bank.is_wanted() => attach(tx, bank),
        _ => enter(tx, Phase::Draining, Bank { fabric_generation: generation, ..bank }),
    }
}

fn attach(tx: &mut Transaction, bank: Bank) {
    if tx.hosts[&bank.host].keep_off {
        tx.hosts_to_review.insert(bank.host.clone());
    }
    let told = |want| Some((want, tx.new_generation));
    let shape = bank.owner.as_ref().map(|key| &tx.compositions[key].shape);
    let owner = shape.and_then(|it| bank.entry_in(it)).map_or(bank.request.owner, |it| it.owner);
    if owner != bank.request.owner {
        let (request, order) = (Terms { owner, ..bank.request }, told(HostWant::Use));
        return tx.put(Bank { request, order: bank.order.and(order), ..bank });
    }
    match (bank.phase, tx.lender_answer(&bank).cloned()) {
        (_, Some(MemoryOutcome::Failed(why))) => {
            set_fault(tx, &bank, Some(damage(tx, &bank).unwrap_or(why)));
        }
        // A cleaning job is a bank that leaves as soon as it has arrived.
        (Phase::Binding, Some(MemoryOutcome::Lent)) if bank.owner.is_none() => {
            let bank = Bank { order: told(HostWant::Clean), aim: Aim::Release, ..bank };
            enter(tx, Phase::Cleaning, bank);
        }
        (Phase::Binding, Some(MemoryOutcome::Lent)) => {
            enter(tx, Phase::Preparing, Bank { order: told(HostWant::Use), ..bank });
        }
        (Phase::Binding, _) => {}
        _ => follow_host(tx, bank),
    }
}

fn damage(model: &Model, bank: &Bank) -> Option<String> {
    let lost = bank.region().and_then(|key| model.regions[&key].lost.clone());
    let lost = lost.map(|why| format!("it is lost: {why}"));
    lost.or_else(|| bank.seats.iter().find_map(|seat| model.damage(seat.device, seat.span)))
}

fn follow_host(tx: &mut Transaction, bank: Bank) {
    let was_ready = bank.phase == Phase::Ready;
    let fault = match tx.bank_answer(&bank).cloned() {
        Some(HostOutcome::Mapped(place)) if !was_ready || bank.place.as_ref() != Some(&place) => {
            let bank = Bank { place: Some(place), ..bank };
            return if was_ready { tx.put(bank) } else { enter(tx, Phase::Ready, bank) };
        }
        Some(HostOutcome::Mapped(_)) => None,
        Some(HostOutcome::Failed(why)) => Some(why),
        Some(HostOutcome::Stuck(what)) => Some(format!("the host is waiting for {what}")),
        Some(HostOutcome::Waiting(what)) if was_ready => {
            Some(format!("the host is waiting for {what}"))
        }
        None if bank.aim != Aim::Add && tx.observed.silent.contains(&bank.host) => {
            Some("the host's agent has gone silent".to_owned())
        }
        _ => bank.fault.clone(),
    };
    set_fault(tx, &bank, damage(tx, &bank).or(fault));
}

fn set_fault(tx: &mut Transaction, bank: &Bank, fault: Option<String>) {
    match (&bank.fault, &fault) {
        (None, Some(why)) => record(tx, "claim.fault", bank, &format!("has a fault: {why}")),
        (Some(_), None) => record(tx, "claim.ready", bank, "is ready again"),
        _ => {}
    }
    match fault {
        Some(why) if bank.owner.is_none() => {
            waste::note_attempt(tx, bank, why);
            tx.put(Bank { aim: Aim::Release, ..bank.clone() });
        }
        fault => tx.put(Bank { fault, ..bank.clone() }),
    }
}

/// The fabric holds still before the host lets go, so that nothing can arrive after it has looked.
fn drain(tx: &mut Transaction, bank: Bank) {
    match (bank.want(), tx.lender_answer(&bank)) {
        (Some(HostWant::Use), _) if tx.awaited_by(&bank).is_some() => {}
        (None, Some(MemoryOutcome::Withdrawn)) => unbind(tx, bank),
        (None | Some(HostWant::Use), Some(MemoryOutcome::Lent | MemoryOutcome::Withdrawn)) => {
            tx.put(Bank { order: Some((HostWant::Release, tx.new_generation)), ..bank });
        }
        (None | Some(HostWant::Use), _) => {}
        (Some(_), _) => leave(tx, bank),
    }
}

/// Silence is not release: however long a host says nothing, its kernel may be using the memory.
fn leave(tx: &mut Transaction, bank: Bank) {
    let is_hopeless = match tx.bank_answer(&bank).cloned() {
        Some(HostOutcome::Released(_)) if is_to_be_zeroed(tx, &bank) => {
            let order = Some((HostWant::Clean, tx.new_generation));
            return enter(tx, Phase::Cleaning, Bank { order, ..bank });
        }
        Some(HostOutcome::Released(result)) => {
            let is_clean = bank.phase == Phase::Cleaning && conclude(tx, &bank, result);
            return unbind(tx, Bank { is_clean, ..bank });
        }
        Some(HostOutcome::Busy(_) | HostOutcome::Stuck(_) | HostOutcome::Failed(_)) => true,
        Some(_) => false,
        None => tx.host_report(&bank.host).is_none() && !tx.is_frozen(&bank.fabric),
    };
    if tx.hosts[&bank.host].keep_off {
        unbind(tx, bank);
    } else if bank.is_forced && is_hopeless {
        record(tx, "claim.forced", &bank, "is taken by force");
        unbind(tx, bank);
    }
}

/// The departing host writes the zeros only where neither the device nor a cleaning host will.
fn is_to_be_zeroed(model: &Model, bank: &Bank) -> bool {
    let devices = || bank.seats.iter().map(|seat| &model.devices[&seat.device]);
    (bank.phase, bank.aim) == (Phase::Draining, Aim::Release)
        && bank.owner.is_some()
        && bank.place.is_some()
        && bank.request.region.is_none()
        && model.lender_answer(bank) == Some(&MemoryOutcome::Lent)
        && devices().all(|device| !device.can_sanitize())
        && model.cleaning_hosts(&bank.fabric).next().is_none()
}

/// Takes in what a host made of an order to clean. Returns whether the chunks are clean.
fn conclude(tx: &mut Transaction, bank: &Bank, result: Option<Cleaning>) -> bool {
    match result {
        Some(Cleaning::Done { method, .. }) => {
            record(tx, "device.cleaned", bank, &format!("has been cleaned: {method}"));
            return true;
        }
        Some(Cleaning::Failed(why)) => {
            record(tx, "device.clean_failed", bank, &format!("would not be cleaned: {why}"));
            for seat in &bank.seats {
                let why = format!("cleaning it failed on {}: {why}", bank.host);
                withholding::quarantine(tx, seat.device, why);
            }
        }
        Some(Cleaning::Skipped(why)) => {
            record(tx, "device.not_cleaned", bank, &format!("could not be cleaned: {why}"));
            waste::note_attempt(tx, bank, why);
        }
        Some(Cleaning::Stranger { .. }) | None => {}
    }
    false
}

fn unbind(tx: &mut Transaction, bank: Bank) {
    enter(tx, Phase::Unbinding, Bank { fabric_generation: tx.new_generation, order: None, ..bank });
}

/// The fabric agent has said that no piece is lent, and that no command is outstanding.
fn end(tx: &mut Transaction, mut bank: Bank) {
    if bank.aim != Aim::Release {
        let (mut seats, holder) = (bank.seats.clone(), Holder::Bank(bank.id));
        for seat in seats.iter_mut().filter(|_| bank.kept < bank.each) {
            let (device, whole) = (seat.device, seat.span);
            seat.span.size = bank.kept.0;
            tx.delete(Piece { device, span: whole, holder: holder.clone() });
            tx.put(Piece { device, span: seat.span, holder: holder.clone() });
            waste::leave_behind(tx, &bank, device, Span::between(seat.span.end(), whole.end()));
        }
        (bank.seats, bank.each, bank.fabric_generation) = (seats, bank.kept, tx.new_generation);
        return begin(tx, bank);
    }
    record(tx, "claim.released", &bank, "is released");
    tx.delete(bank.clone());
    for seat in bank.seats.iter().filter(|_| bank.request.region.is_none()) {
        match tx.piece_at(seat.device, seat.span).cloned() {
            Some(piece) if bank.is_clean => tx.delete(piece),
            _ if bank.owner.is_none() => waste::end_job(tx, &bank),
            _ => waste::leave_behind(tx, &bank, seat.device, seat.span),
        }
    }
}

/// Lets the banks that are being given up go without their hosts' word, if they cannot have that.
pub(in crate::director) fn force<'a>(banks: impl Iterator<Item = &'a Bank>) -> Vec<Bank> {
    let going = banks.filter(|bank| bank.aim == Aim::Release && !bank.is_forced);
    going.map(|bank| Bank { is_forced: true, ..bank.clone() }).collect()
}

fn enter(tx: &mut Transaction, phase: Phase, bank: Bank) {
    record(tx, &format!("claim.{phase}"), &bank, &format!("is {phase}"));
    tx.put(Bank { phase, since: tx.now, fault: None, ..bank });
}

pub(super) fn record(tx: &mut Transaction, kind: &str, bank: &Bank, news: &str) {
    let about = Subject::Claim(bank.owner.as_ref(), bank.seats[0].device, &bank.host);
    tx.event(kind, about, format!("{bank} on {} {news}", bank.host));
}
