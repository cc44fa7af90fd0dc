//! Charging tenants for what they hold, whenever that changes.

use laneyard_api::TenantName;
use laneyard_api::limits::USAGE_DAYS;

use crate::model::records::{Composition, Holding, Meter, Usage};
use crate::model::{Transaction, day_of};

/// Brings a composition's meter up to date with what it holds.
pub(super) fn follow(tx: &mut Transaction, composition: &mut Composition) {
    let holdings = tx.holdings_of(&composition.key);
    if holdings != composition.meter.holdings {
        let old = std::mem::replace(&mut composition.meter, Meter { since: tx.now, holdings });
        charge(tx, &composition.key.tenant, &old);
    }
}

pub(super) fn charge(tx: &mut Transaction, tenant: &TenantName, meter: &Meter) {
    for (day, seconds) in meter.days(tx.now).take(USAGE_DAYS) {
        let known = tx.usage.get(&(day, tenant.clone())).map(|it| it.totals.clone());
        let mut totals = known.unwrap_or_default();
        for held in &meter.holdings {
            let amount = held.amount.saturating_mul(seconds);
            match totals.iter_mut().find(|it| (it.kind, &it.model) == (held.kind, &held.model)) {
                Some(total) => total.amount = total.amount.saturating_add(amount),
                None => totals.push(Holding { amount, ..held.clone() }),
            }
        }
        tx.put(Usage { tenant: tenant.clone(), day, totals });
    }
}

/// One row for each tick is soon enough.
pub(super) fn forget_old(tx: &mut Transaction) {
    let Some(((day, _), oldest)) = tx.usage.get_min() else { return };
    let age = day_of(tx.now).duration_since(*day).as_secs() / (24 * 3600);
    if usize::try_from(age).is_ok_and(|days| days >= USAGE_DAYS) {
        tx.delete(Usage::clone(oldest));
    }
}
