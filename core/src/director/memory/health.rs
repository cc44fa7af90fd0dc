//! What becomes of memory that fails, loses its power, goes away or is lent by someone else, and
//! an administrator's ways back.

use laneyard_api::{Code, DeviceId, FabricName, Problem, Span, list};

use super::{banks, waste};
use crate::director::withholding;
use crate::model::records::{Bank, Device, Holder, Region, RegionKey};
use crate::model::{Model, Subject, Transaction};

/// Takes in a device's new record. `before` is its old one, unless it is new.
pub(in crate::director) fn review(
    tx: &mut Transaction,
    id: DeviceId,
    before: Option<&Device>,
    is_blank: bool,
) {
    let device = Device::clone(&tx.devices[&id]);
    let Some(facts) = &device.memory else { return };
    let known = before.filter(|it| it.present && it.memory.is_some());
    if !device.present {
        return lose_regions(tx, id, &format!("{id} left its slot"), |_| true);
    }
    if !is_blank {
        let trusted = known.map_or(0, |known| known.whole_span().end());
        waste::distrust(tx, id, Span::between(trusted, device.whole_span().end()));
    }
    let old = known.and_then(|known| known.memory.as_ref());
    if old.and_then(|old| old.power_epoch).zip(facts.power_epoch).is_some_and(|(a, b)| a != b) {
        tx.event("memory.lost", Subject::Device(id), format!("{id} has lost its contents"));
        let private = tx.banks_from(id).filter(|it| it.place.is_some() && it.region().is_none());
        for bank in private.cloned().collect::<Vec<_>>() {
            banks::record(tx, "memory.lost", &bank, "has lost its contents");
            tx.put(Bank { was_emptied: true, ..bank });
        }
        lose_regions(tx, id, &format!("{id} lost its power"), |_| true);
    }
    if let Some(fault) =
        facts.fault.as_ref().filter(|it| old.is_none_or(|old| old.fault.as_ref() != Some(it)))
    {
        let affected = affected(tx, id, device.whole_span());
        tx.event(
            "memory.failed",
            Subject::Device(id),
            format!("{id} reports a fault: {fault}{affected}"),
        );
        withholding::quarantine(tx, id, format!("it reports a fault: {fault}"));
    }
    take_out_poison(tx, id);
}

/// `known`, and the chunks in which a device lists poison, as few ranges as they make.
fn with_listed_poison(device: &Device, known: &[Span]) -> Vec<Span> {
    let whole = device.whole_span();
    let listed = device.memory.iter().flat_map(|facts| {
        let chunk = facts.chunk.0;
        let end = move |it: &Span| it.end().min(whole.end()).next_multiple_of(chunk);
        facts.poisoned.iter().map(move |it| Span::between(it.offset / chunk * chunk, end(it)))
    });
    whole.without(whole.without(listed.chain(known.iter().copied())))
}

/// The chunks stay out even once the device stops listing them, as it does after a sanitize.
fn take_out_poison(tx: &mut Transaction, id: DeviceId) {
    let device = Device::clone(&tx.devices[&id]);
    let poisoned = with_listed_poison(&device, &device.poisoned);
    for span in poisoned.iter().flat_map(|span| span.without(device.poisoned.clone())) {
        let message =
            format!("{id} has poison, so its {span} is out of the pool{}", affected(tx, id, span));
        tx.event("memory.poisoned", Subject::Device(id), message);
    }
    tx.change_device(id, |device| device.poisoned = poisoned);
}

/// Who has some chunks, as the end of a sentence.
fn affected(model: &Model, id: DeviceId, span: Span) -> String {
    let mut names = Vec::new();
    for piece in model.pieces_on(id).filter(|piece| piece.span.overlaps(span)) {
        if let Holder::Region(key) = &piece.holder {
            names.push(format!("{key} of tenant {}", key.tenant));
        }
        names.extend(model.banks_with(piece).into_iter().filter_map(|bank| {
            let key = bank.owner.as_ref()?;
            Some(format!("{}/{key} on {}", key.tenant, bank.host))
        }));
    }
    names.dedup();
    format!("; this affects {}", if names.is_empty() { "nobody".to_owned() } else { list(names) })
}

fn regions_on(model: &Model, id: DeviceId) -> impl Iterator<Item = &Region> {
    model.pieces_on(id).filter_map(|piece| match &piece.holder {
        Holder::Region(key) => Some(&*model.regions[key]).filter(|it| it.lost.is_none()),
        Holder::Bank(_) | Holder::Waste(_) => None,
    })
}

fn lose_regions(
    tx: &mut Transaction,
    id: DeviceId,
    why: &str,
    is_lost: impl Fn(&RegionKey) -> bool,
) {
    for region in regions_on(tx, id).filter(|it| is_lost(&it.key)).cloned().collect::<Vec<_>>() {
        let message = format!("{} is lost: {why}", region.key);
        tx.event("region.lost", Subject::Tenant(&region.key.tenant), message);
        tx.put(Region { lost: Some(why.to_owned()), ..region });
    }
}

pub(in crate::director) fn notice_foreign(tx: &mut Transaction, fabric: &FabricName) {
    for id in tx.memory_in(fabric).map(|(device, _)| device.id).collect::<Vec<_>>() {
        waste::distrust_loans(tx, id);
    }
}

/// The regions that a restored database cannot vouch for: no host had them, to show that they
/// were still there.
fn doubted(model: &Model, id: DeviceId) -> Vec<RegionKey> {
    let is_restored = model.devices[&id].dirt.is_some();
    let idle =
        regions_on(model, id).filter(|it| is_restored && model.sharers(&it.key).next().is_none());
    idle.map(|region| region.key.clone()).collect()
}

/// Ends a quarantine, and has whatever is dirty cleared. What is lent stays as it is.
pub(in crate::director) fn erase(tx: &mut Transaction, id: DeviceId) {
    let doubted = doubted(tx, id);
    lose_regions(tx, id, &format!("{id} was erased after a restore"), |key| doubted.contains(key));
    tx.event(
        "device.erase_requested",
        Subject::Device(id),
        format!("asked for what is dirty of {id} to be cleaned"),
    );
    tx.change_device(id, |device| (device.quarantine, device.dirt) = (None, None));
    waste::try_again(tx, id);
}

/// The same, but regions are kept, and chunks that the device no longer calls poisoned come back.
pub(in crate::director) fn admit(
    tx: &mut Transaction,
    id: DeviceId,
    as_is: bool,
) -> Result<(), Problem> {
    if let doubted @ [_, ..] = &doubted(tx, id)[..]
        && !as_is
    {
        return Err(Code::Conflict.because(format!(
            "since the backup, the chunks of {} may have gone to someone else; `laneyard devices \
             admit {id} --as-is` keeps what they hold, and `laneyard devices erase {id}` gives it up",
            list(doubted)
        )));
    }
    let device = &tx.devices[&id];
    let poisoned = with_listed_poison(device, &[]);
    let refuse = |what: String| {
        Err(Code::Conflict.because(format!("{id} still reports {what}; repair it first")))
    };
    if let Some(fault) = device.memory.as_ref().and_then(|facts| facts.fault.as_ref()) {
        return refuse(format!("a fault ({fault})"));
    }
    if device.quarantine.is_none() && poisoned == device.poisoned {
        return poisoned.first().map_or(Ok(()), |span| refuse(format!("poison in its {span}")));
    }
    tx.event("device.admitted", Subject::Device(id), format!("admitted {id} to the pool"));
    tx.change_device(id, |it| (it.quarantine, it.dirt, it.poisoned) = (None, None, poisoned));
    waste::try_again(tx, id);
    Ok(())
}
