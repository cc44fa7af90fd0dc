//! What belongs to a tenant, and how much it holds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use laneyard_api::rest::{DeviceState, Limit};
use laneyard_api::{DeviceId, HostName, Kind, TenantName};

use super::Model;
use super::records::{Composition, CompositionKey, Device, Holding, Meter, Region, Volume};

const DAY_SECONDS: i64 = 24 * 3600;

impl Model {
    pub(crate) fn owner_of(&self, host: &HostName) -> Option<&TenantName> {
        self.by.host_owner.get(host).next()
    }

    pub(crate) fn reserver_of(&self, device: DeviceId) -> Option<&TenantName> {
        self.by.device_owner.get(&device).next()
    }

    pub(crate) fn is_reserved_against(&self, device: &Device, tenant: &TenantName) -> bool {
        self.reserver_of(device.id).is_some_and(|owner| owner != tenant)
    }

    /// A device that is set aside is free only to its own tenant.
    pub(crate) fn standing_for(
        &self,
        device: &Device,
        tenant: Option<&TenantName>,
    ) -> (DeviceState, Option<String>) {
        match (self.standing(device), self.reserver_of(device.id)) {
            ((DeviceState::Free, _), Some(owner)) if Some(owner) != tenant => {
                let whom = if tenant.is_some() { "another tenant" } else { owner.as_str() };
                (DeviceState::Reserved, Some(format!("it is set aside for {whom}")))
            }
            (standing, _) => standing,
        }
    }

    pub(crate) fn compositions_of(
        &self,
        tenant: &TenantName,
    ) -> impl Iterator<Item = &Composition> {
        self.by.tenant.get(tenant).map(|key| &*self.compositions[key])
    }

    /// Those in its volumes are left to them.
    fn devices_of(&self, key: &CompositionKey) -> impl Iterator<Item = &Device> + use<'_> {
        let all = self.allocations_of(key).map(|it| &*self.devices[&it.id.device]);
        all.filter(|device| device.volume.is_none())
    }

    /// Likewise without its regions.
    fn memory_of(&self, key: &CompositionKey) -> u64 {
        self.banks_of(key).filter(|it| it.region().is_none()).map(|it| it.total(it.each)).sum()
    }

    /// What is leaving counts until it has left, or keeping it busy would be a way round.
    pub(crate) fn held_under(&self, tenant: &TenantName, limit: &Limit) -> u64 {
        let keys = self.compositions_of(tenant).map(|it| &it.key);
        if limit.kind == Kind::Memory {
            let regions = self.regions.values().filter(|it| it.key.tenant == *tenant);
            return keys.map(|key| self.memory_of(key)).chain(regions.map(|it| it.size())).sum();
        }
        let volumes = self.volumes.keys().filter(|key| key.tenant == *tenant);
        let all = keys.flat_map(|key| self.devices_of(key));
        let all = all.chain(volumes.flat_map(|key| self.drives_of(key)));
        all.filter(|it| it.is_under(limit)).count() as u64
    }

    pub(crate) fn holdings_of(&self, key: &CompositionKey) -> Vec<Holding> {
        holdings(self.devices_of(key), self.memory_of(key))
    }

    pub(crate) fn volume_meter(&self, volume: &Volume) -> Meter {
        Meter { since: volume.created_at, holdings: holdings(self.drives_of(&volume.key), 0) }
    }
}

impl Device {
    pub(crate) fn is_under(&self, limit: &Limit) -> bool {
        limit.covers(self.id.kind, self.vendor(), &self.model)
    }
}

impl Region {
    pub(crate) fn meter(&self) -> Meter {
        Meter { since: self.created_at, holdings: holdings([].into_iter(), self.size()) }
    }
}

fn holdings<'a>(devices: impl Iterator<Item = &'a Device>, memory_bytes: u64) -> Vec<Holding> {
    let mut counts = BTreeMap::new();
    for device in devices {
        *counts.entry((device.id.kind, Some(&*device.model))).or_default() += 1;
    }
    counts.extend((memory_bytes > 0).then_some(((Kind::Memory, None), memory_bytes >> 20)));
    let holding = |((kind, model), amount): ((_, Option<&String>), _)| Holding {
        kind,
        model: model.cloned(),
        amount,
    };
    counts.into_iter().map(holding).collect()
}

pub(crate) fn day_of(time: Timestamp) -> Date {
    time.to_zoned_datetime(TimeZone::UTC).date()
}

impl Meter {
    /// How many seconds it has run for on each day, the latest first.
    pub(crate) fn days(&self, until: Timestamp) -> impl Iterator<Item = (Date, u64)> + use<> {
        let start = if self.holdings.is_empty() { until } else { self.since }.as_second();
        let mut end = until.as_second();
        std::iter::from_fn(move || {
            let begin = start.max((end - 1).div_euclid(DAY_SECONDS) * DAY_SECONDS);
            let seconds = u64::try_from(end - begin).ok().filter(|it| *it > 0)?;
            end = begin;
            Some((day_of(Timestamp::from_second(begin).ok()?), seconds))
        })
    }
}
