//! What waits for a time, or for its turn.

use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::{Spec, TenantName};

use super::Model;
use super::records::{Composition, CompositionKey, Stage, Ticket, Volume, VolumeKey};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    Composition(CompositionKey),
    Volume(VolumeKey),
    /// A mount's checkpoints.
    Sending(laneyard_api::Uuid),
}

impl Composition {
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        let lease = self.lease.filter(|_| self.stage != Stage::Decomposing);
        let queued = self.ticket.as_ref().map(|it| it.expires_at);
        queued.or(lease.map(|it| it.warns_at.unwrap_or(it.expires_at)))
    }
}

impl Model {
    /// Of the lease that a new composition would get.
    pub(crate) fn lease_length(&self, tenant: &TenantName, spec: &Spec) -> Option<Duration> {
        let most = self.tenants.get(tenant).and_then(|it| it.max_lease);
        spec.lease.into_iter().chain(most).min().map(|length| length.0)
    }

    /// Until its lease ends, be it one that has yet to begin.
    pub(crate) fn time_left(&self, it: &Composition, now: Timestamp) -> Option<Duration> {
        match it.lease {
            Some(lease) => {
                Some(lease.expires_at.duration_since(now).try_into().unwrap_or_default())
            }
            None if it.ready_revision.is_some() => None,
            None => self.lease_length(&it.key.tenant, &it.shape.spec),
        }
    }

    pub(crate) fn due_by(&self, now: Timestamp) -> impl Iterator<Item = &Due> {
        self.by.deadlines.iter().take_while(move |(time, _)| *time <= now).map(|(_, due)| due)
    }

    pub(crate) fn temporary_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.by.deadlines.iter().filter_map(|(_, due)| match due {
            Due::Volume(key) => Some(&*self.volumes[key]),
            Due::Composition(_) | Due::Sending(_) => None,
        })
    }

    /// The oldest first.
    pub(crate) fn queue(&self) -> impl Iterator<Item = (&Composition, &Ticket)> {
        let all = self.by.queue.iter().map(|(_, key)| &*self.compositions[key]);
        all.filter_map(|it| Some((it, it.ticket.as_ref()?)))
    }
}
