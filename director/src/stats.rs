//! What this director has counted since it took over, from the events that it has committed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use laneyard_api::rest::Event;
use laneyard_api::{CompositionName, TenantName, TokenName};

/// In seconds: from simulated hardware to the sanitize of a large drive.
pub(crate) const BUCKETS: [f64; 11] =
    [0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0, 3600.0];

#[derive(Clone, Default)]
pub(crate) struct Histogram {
    /// How many took no longer than each of `BUCKETS`.
    pub(crate) within: [u64; BUCKETS.len()],
    pub(crate) count: u64,
    pub(crate) sum: f64,
}

#[derive(Clone, Default)]
pub(crate) struct OfTenant {
    pub(crate) composing: Histogram,
    pub(crate) decomposing: Histogram,
    pub(crate) rollbacks: u64,
    begun: BTreeMap<CompositionName, Timestamp>,
}

#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) tenants: BTreeMap<TenantName, OfTenant>,
    /// By problem code.
    pub(crate) refusals: BTreeMap<String, u64>,
    pub(crate) failing_webhooks: BTreeMap<TokenName, bool>,
}

#[derive(Clone, Default)]
pub(crate) struct Stats(Arc<Mutex<Counts>>);

impl Stats {
    pub(crate) fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn webhook_failing(&self, name: &TokenName, is_failing: bool) {
        self.counts().failing_webhooks.insert(name.clone(), is_failing);
    }

    pub(crate) fn follow(&self, event: &Event) {
        let about = event.tenant.as_ref().zip(event.composition.as_ref());
        let Some(((tenant, name), step)) = about.zip(event.kind.strip_prefix("composition."))
        else {
            return;
        };
        let mut counts = self.counts();
        let own = counts.tenants.entry(tenant.clone()).or_default();
        let histogram = match step {
            "created" | "resized" | "decomposing" => {
                own.begun.insert(name.clone(), event.time);
                return;
            }
            "ready" => &mut own.composing,
            "gone" => &mut own.decomposing,
            "rolled_back" => {
                own.rollbacks += 1;
                own.begun.remove(name);
                return;
            }
            _ => return,
        };
        let Some(begun) = own.begun.remove(name) else { return };
        let seconds = event.time.duration_since(begun).as_secs_f64();
        (histogram.count, histogram.sum) = (histogram.count + 1, histogram.sum + seconds);
        let buckets = histogram.within.iter_mut().zip(BUCKETS);
        buckets.for_each(|(count, bound)| *count += u64::from(seconds <= bound));
    }
}
