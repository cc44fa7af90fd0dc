//! The director's side at one moment, and what follows from it. No I/O but the first reading.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::rest::{
    AgentState, Claim, Composition, CompositionState, Device, DeviceState, Host, Phase,
};
use laneyard_api::{Code, CompositionName, DeviceId, HostName};
use laneyard_client::{Client, Error};

use crate::order::{CLUSTER_LABEL, Order, claim_of};

pub(super) struct Pool {
    /// This cluster's own.
    pub(super) compositions: BTreeMap<CompositionName, Composition>,
    pub(super) devices: BTreeMap<DeviceId, Device>,
    pub(super) hosts: BTreeMap<HostName, Host>,
}

/// The device that kept a composition from coming up. The failed composition is the only record
/// of that, and so is what makes it outlast the controller.
pub(super) fn culprit(composition: &Composition) -> Option<DeviceId> {
    composition.last_error.as_ref()?.obstacle.as_ref()?.device
}

/// Whether it would be given a device now, with no restart.
pub(super) fn takes_devices(host: &Host) -> bool {
    host.agent.state.is(AgentState::Online)
        && host.hot_plug == Some(true)
        && host.maintenance.is_none()
        && host.closed.is_none()
        && host.max_devices.is_none_or(|most| host.devices.len() < most as usize)
}

impl Pool {
    pub(super) async fn read(director: &Client, cluster: &str) -> Result<Self, Error> {
        let list = director.get(&["compositions"]).query("paths", [false]);
        let compositions: Vec<Composition> =
            list.query("label", [format!("{CLUSTER_LABEL}={cluster}")]).read_all().await?;
        let own = compositions.into_iter().filter(|it| claim_of(it).is_some());
        let devices: Vec<Device> = director.get(&["devices"]).read_all().await?;
        let hosts: Vec<Host> = director.get(&["hosts"]).read_all().await?;
        Ok(Self {
            compositions: own.map(|it| (it.name.clone(), it)).collect(),
            devices: devices.into_iter().map(|it| (it.id, it)).collect(),
            hosts: hosts.into_iter().map(|it| (it.name.clone(), it)).collect(),
        })
    }

    fn holder(&self, device: &Device) -> Option<(&Composition, Option<&Claim>)> {
        let holder = self.compositions.get(device.composition.as_ref()?)?;
        Some((holder, holder.claims.iter().find(|it| it.device == device.id)))
    }

    /// What the scheduler may count on: all that is free, and what it has given out that is well.
    /// Devices on one port are lent together, so the first stands for them all.
    pub(super) fn offer(&self, wanted: &BTreeSet<&CompositionName>) -> Vec<&Device> {
        let culprits: BTreeSet<_> = self.compositions.values().filter_map(culprit).collect();
        let is_well =
            |it: &Claim| !it.leaving && (!it.phase.is(Phase::Ready) || it.waiting_for.is_none());
        let is_fit = |device: &Device| {
            let is_at_hand = match self.holder(device) {
                Some((holder, claim)) => wanted.contains(&holder.name) && claim.is_none_or(is_well),
                None => device.state.is(DeviceState::Free),
            };
            let is_withheld = device.quarantine.is_some() || device.maintenance.is_some();
            is_at_hand && !is_withheld && !culprits.contains(&device.id)
        };
        let leads_fit_port = |device: &&Device| {
            let follows =
                |id: &DeviceId| *id > device.id && self.devices.get(id).is_some_and(is_fit);
            is_fit(device) && device.shares_port_with.iter().all(follows)
        };
        self.devices.values().filter(leads_fit_port).collect()
    }

    /// Kubernetes offers a device again the moment that its pod has gone, while it is still being
    /// erased and unbound. That is worth waiting for, unless something is holding on to it.
    pub(super) fn on_its_way_back(
        &self,
        order: &Order,
        wanted: &BTreeSet<&CompositionName>,
    ) -> Option<DeviceId> {
        let is_busy = |it: &Claim| it.code.as_ref().is_some_and(|code| code.is(Code::DeviceBusy));
        let is_returning = |device: &&Device| match self.holder(device) {
            Some((holder, claim)) => {
                let is_over = holder.state.is(CompositionState::Decomposing)
                    || holder.last_error.is_some()
                    || !wanted.contains(&holder.name);
                is_over && !claim.is_some_and(is_busy)
            }
            None => device.state.is(DeviceState::Dirty),
        };
        let picked = order.picks.iter().filter_map(|(id, _)| self.devices.get(id));
        picked.filter(is_returning).map(|device| device.id).next()
    }
}
