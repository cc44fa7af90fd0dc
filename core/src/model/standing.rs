//! Whether a device can be lent, and if not, why; and who could clean one that needs it.

use std::collections::BTreeSet;

use laneyard_api::agent::{AgentId, Binding, HostOutcome};
use laneyard_api::rest::{CompositionState, DeviceState};
use laneyard_api::{HostName, Kind, TenantName};

use super::Model;
use super::records::{Allocation, Device, Holder};

impl Model {
    /// A device's state and, unless it is free or claimed, the reason.
    pub(crate) fn standing(&self, device: &Device) -> (DeviceState, Option<String>) {
        let (state, reason) = match self.allocation(device.id) {
            _ if device.id.kind == Kind::Memory => return self.memory_standing(device),
            Some(allocation) if allocation.composition().is_some() => {
                return (DeviceState::Claimed, None);
            }
            Some(job) => {
                let host = self.claim(device.id).map(|claim| &claim.host).or(job.goal.host());
                let on = host.map(|host| format!(" on {host}")).unwrap_or_default();
                match &device.quarantine {
                    Some(why) => (DeviceState::Quarantined, why.clone()),
                    None => (DeviceState::Dirty, format!("it is being cleaned{on}")),
                }
            }
            None => match self.hindrance(device) {
                Some(hindrance) => hindrance,
                None if device.volume.is_some() => {
                    (DeviceState::Reserved, "it belongs to a volume".into())
                }
                None if device.dirt.is_some() => {
                    (DeviceState::Dirty, "it waits to be cleaned".into())
                }
                None => return (DeviceState::Free, None),
            },
        };
        (state, Some(reason))
    }

    /// That of its busiest chunks, unless none of it can be lent.
    fn memory_standing(&self, device: &Device) -> (DeviceState, Option<String>) {
        let any =
            |is_it: fn(&Holder) -> bool| self.pieces_on(device.id).any(|it| is_it(&it.holder));
        let (state, reason) = match self.hindrance(device) {
            _ if self.banks_from(device.id).any(|bank| bank.owner.is_some()) => {
                return (DeviceState::Claimed, None);
            }
            _ if let Some(loan) = self.foreign_loans(device).next() => {
                (DeviceState::Foreign, format!("someone else has lent its {}", loan.span))
            }
            Some(hindrance) => hindrance,
            None if device.memory.is_none() => {
                (DeviceState::Unreachable, "its fabric's driver cannot lend memory".to_owned())
            }
            None if any(|it| matches!(it, Holder::Waste(_))) => {
                (DeviceState::Dirty, "some of its chunks wait to be cleaned".to_owned())
            }
            None if any(|_| true) => (DeviceState::Reserved, "it holds a region".to_owned()),
            None if self.holes(device).is_empty() => {
                (DeviceState::Quarantined, "all its chunks have poison".to_owned())
            }
            None => return (DeviceState::Free, None),
        };
        (state, Some(reason))
    }

    /// What keeps a device without an owner from being bound, be it only to be cleaned.
    pub(crate) fn hindrance(&self, device: &Device) -> Option<(DeviceState, String)> {
        let name = &device.place.fabric;
        let fabric = self.fabrics.get(name)?;
        let adopt = || format!("`laneyard fabrics adopt {name}`");
        Some(if !device.present {
            (DeviceState::Unreachable, "it is no longer in its slot".to_owned())
        } else if let Some(Binding::Bound { upstream, .. }) = self.binding(device)
            && !self.devices_at(&device.place.fabric_port()).any(|it| self.claim(it.id).is_some())
        {
            let host = self.host_at(name, upstream);
            let to = host.map_or_else(|| format!("port {upstream}"), HostName::to_string);
            (DeviceState::Foreign, format!("someone else has bound it to {to}"))
        } else if let Some(why) = &device.quarantine {
            (DeviceState::Quarantined, why.clone())
        } else if let Some(fault) = device.memory.as_ref().and_then(|it| it.fault.as_ref()) {
            (DeviceState::Quarantined, format!("it still reports a fault: {fault}"))
        } else if let Some(why) = self.agent_trouble(&AgentId::Fabric(name.clone())) {
            (DeviceState::Unreachable, why)
        } else if self.binding(device).is_some() {
            (DeviceState::Unreachable, "the switch has yet to show that its port is unbound".into())
        } else if fabric.frozen {
            (DeviceState::Maintenance, format!("its fabric is frozen until {}", adopt()))
        } else if !fabric.adopted {
            (DeviceState::Maintenance, format!("its fabric is only observed until {}", adopt()))
        } else {
            (DeviceState::Maintenance, self.maintenance(device)?)
        })
    }

    pub(crate) fn maintenance(&self, device: &Device) -> Option<String> {
        let (fabric, chassis) = (self.fabrics.get(&device.place.fabric)?, &device.place.chassis);
        let of_chassis =
            || Some(format!("{chassis} is in maintenance: {}", fabric.maintenance.get(chassis)?));
        device.maintenance.clone().or_else(of_chassis)
    }

    /// The tenants that have compositions on a host, or devices still leaving it.
    pub(crate) fn tenants_on(&self, host: &HostName) -> BTreeSet<&TenantName> {
        let owners = self.load_of(host).filter_map(|it| self.allocation(it.id)?.composition());
        let owners = owners.chain(self.banks_on(host).filter_map(|bank| bank.owner.as_ref()));
        // One that has failed stays listed, and holds nothing.
        let is_live = |key: &&_| self.compositions[*key].state != CompositionState::Failed;
        owners.chain(self.compositions_on(host).filter(is_live)).map(|key| &key.tenant).collect()
    }

    /// A device that a host has only to clean it, and whose data is not this tenant's.
    pub(crate) fn others_waste_on(&self, host: &HostName, tenant: &TenantName) -> Option<&Device> {
        let seats = self.banks_on(host).flat_map(|bank| &bank.seats);
        let mut pieces = seats.filter_map(|seat| self.piece_at(seat.device, seat.span));
        if let Some(piece) =
            pieces.find(|it| it.waste().is_some_and(|it| it.tenant.as_ref() != Some(tenant)))
        {
            return Some(&self.devices[&piece.device]);
        }
        self.load_of(host).find(|device| {
            let is_a_job = self.allocation(device.id).and_then(Allocation::composition).is_none();
            is_a_job && device.dirt.as_ref().is_some_and(|it| it.tenant.as_ref() != Some(tenant))
        })
    }

    /// A step that has hung on a host. It may hold the lock that all hot-plug there needs.
    pub(crate) fn stuck_on(&self, host: &HostName) -> Option<String> {
        self.host_report(host)?.answers.iter().find_map(|(entry, answer)| match &answer.outcome {
            HostOutcome::Stuck(what) => Some(format!("{entry} is waiting for {what}")),
            _ => None,
        })
    }
}
