//! Finding sources, and what uses them.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use laneyard_api::{Problem, SourceName, TenantName, Transfers};

use super::records::{Backing, CompositionKey, Device, Mount, Source, SourceKey};
use super::{Model, no_such};

impl Model {
    pub fn source(&self, key: &SourceKey) -> Result<&Source, Problem> {
        self.sources.get(key).map(Arc::as_ref).ok_or_else(|| {
            let theirs = self.sources_of(&key.tenant, None).map(|it| it.key.name.as_str());
            no_such("source", key.name.as_str(), theirs)
        })
    }

    /// By name.
    pub fn sources_of(
        &self,
        tenant: &TenantName,
        after: Option<SourceName>,
    ) -> impl Iterator<Item = &Source> + use<'_> {
        let key = |name| SourceKey { tenant: tenant.clone(), name };
        // No valid name sorts before "0".
        let first = "0".parse().map_or(Bound::Unbounded, |name| Bound::Included(key(name)));
        let from = after.map_or(first, |name| Bound::Excluded(key(name)));
        let (all, tenant) = (self.sources.range((from, Bound::Unbounded)), tenant.clone());
        all.map(|(_, it)| &**it).take_while(move |it| it.key.tenant == tenant)
    }

    /// One of its tenant's.
    pub(crate) fn source_for(&self, mount: &Mount, name: &SourceName) -> Option<&Source> {
        self.sources.get(&mount.owner.source(name)).map(Arc::as_ref)
    }

    /// The source that it mounts.
    pub(crate) fn source_under(&self, mount: &Mount) -> Option<&Source> {
        let Backing::Source(key) = &mount.backing else { return None };
        self.sources.get(key).map(Arc::as_ref)
    }

    pub(crate) fn is_read_only(&self, mount: &Mount) -> bool {
        mount.request.read_only || self.source_under(mount).is_some_and(|it| it.spec.read_only)
    }

    /// Those that mount it, or copy from or to it.
    pub(crate) fn mounts_using(&self, key: &SourceKey) -> impl Iterator<Item = &Mount> + use<'_> {
        self.by.mount_source.get(key).map(|id| &*self.mounts[id])
    }

    /// The compositions that use it, or would after a rollback.
    pub(crate) fn users_of(&self, key: &SourceKey) -> BTreeSet<&CompositionKey> {
        self.mounts_using(key).map(|it| &it.owner).chain(self.by.proven_source.get(key)).collect()
    }

    /// How far its host says that a mount's copies have come.
    pub(crate) fn transfers(&self, mount: &Mount) -> Option<&Transfers> {
        self.mount_answer(mount)?;
        self.host_report(&mount.host)?.transfers.get(&mount.id.into())
    }

    /// Whether a drive stays on its host, wanted or not, until checkpoints have been sent from it.
    pub(crate) fn is_held_for_sending(&self, drive: &Device) -> bool {
        self.mount_over(drive).is_some_and(|mount| mount.copies.may_have_unsent)
    }
}
