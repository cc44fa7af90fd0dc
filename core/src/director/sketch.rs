//! A model in which a plan takes effect at once, with no agent asked. It is for replaying a trace
//! through the planner, and is never stored.

use jiff::Timestamp;
use laneyard_api::Spec;

use super::{compose, leases};
use crate::model::records::{Allocation, Composition, CompositionKey, Device, Goal};
use crate::model::{Model, Transaction};
use crate::planner;

pub struct Sketch(Model);

impl Sketch {
    pub fn new(model: Model) -> Self {
        Self(model)
    }

    /// Returns each host's devices, or nothing if they are not to be had now.
    pub fn compose(
        &mut self,
        key: &CompositionKey,
        spec: Spec,
        now: Timestamp,
    ) -> Option<Vec<Vec<&Device>>> {
        let plan = planner::plan_if_possible(&self.0, key, &spec, now)?;
        self.change(now, |tx| {
            let hosts = plan.iter().map(|share| share.host.clone()).collect();
            let new = compose::create(tx, key, spec, hosts);
            tx.put(Composition { lease: leases::start(tx, &new), ..new });
            for share in &plan {
                for id in &share.devices {
                    tx.put(Allocation::whole(*id, key.clone(), Goal::Keep(share.host.clone())));
                }
            }
        });
        let device = |id| &*self.0.devices[id];
        Some(plan.iter().map(|share| share.devices.iter().map(device).collect()).collect())
    }

    pub fn release(&mut self, key: &CompositionKey) {
        self.change(Timestamp::UNIX_EPOCH, |tx| {
            let held: Vec<_> = tx.allocations_of(key).cloned().collect();
            held.into_iter().for_each(|allocation| tx.delete(allocation));
            if let Ok(composition) = tx.composition(key).cloned() {
                tx.delete(composition);
            }
        });
    }

    fn change(&mut self, now: Timestamp, change: impl FnOnce(&mut Transaction)) {
        // With no other copy of the model, its maps are changed in place.
        let mut tx = Transaction::begin(&std::mem::take(&mut self.0), String::new(), now);
        change(&mut tx);
        self.0 = tx.finish().model;
    }
}
