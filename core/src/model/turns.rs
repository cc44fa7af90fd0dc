//! Why a claim's binding may not change yet: its host must be off first, or must first have worked
//! out where a device like it has landed.

use laneyard_api::agent::{AgentId, Binding, FabricOutcome, HostOutcome, PowerOutcome};
use laneyard_api::rest::Phase;
use laneyard_api::{DeviceId, FabricName, HostName};

use super::Model;
use super::records::{Claim, Device, FabricPort, Host};

impl Model {
    pub(crate) fn claims_on(&self, host: &HostName) -> impl Iterator<Item = &Claim> + use<'_> {
        self.claims_at(&AgentId::Host(host.clone()))
    }

    pub(crate) fn needs_power_off(&self, claim: &Claim) -> bool {
        let host = &self.hosts[&claim.host];
        let has_done_all_it_can = match self.host_answer(claim) {
            Some(outcome) => *outcome == HostOutcome::Released(None),
            None => self.host_report(&claim.host).is_none(),
        };
        let is_ready_for_it = match claim.phase {
            Phase::Binding => claim.is_parked && self.ahead_of(claim).is_none(),
            Phase::Draining | Phase::Cleaning => claim.order.is_some() && has_done_all_it_can,
            _ => false,
        };
        host.changes_only_while_off() && !host.keep_off && is_ready_for_it
    }

    pub(crate) fn may_restart_for(&self, claim: &Claim) -> bool {
        let owner = self.allocations[&claim.allocation].composition();
        owner.is_some_and(|key| self.compositions[key].may_restart)
    }

    /// The fabric whose agent can switch a host off and on.
    pub(crate) fn bmc_of(&self, host: &HostName) -> Option<&FabricName> {
        let mut adapters = self.adapters(host).into_iter();
        let found = adapters.find(|(name, it)| it.has_bmc && self.fabrics[*name].adopted);
        found.map(|(fabric, _)| fabric)
    }

    pub(crate) fn power_answer(&self, host: &Host) -> Option<&PowerOutcome> {
        let job = host.power.as_ref().filter(|job| !self.is_frozen(&job.fabric))?;
        let answer = self.fabric_report(&job.fabric)?.power.get(&host.name)?;
        (answer.generation == job.generation).then_some(&answer.outcome)
    }

    pub(crate) fn must_find_slots(&self, host: &HostName, fabric: &FabricName) -> bool {
        self.adapter(host, fabric).is_some_and(|it| it.hides_slots) && !self.hosts[host].agentless
    }

    /// Whether a host could take what is behind one port for what is behind the other.
    fn are_alike(&self, ours: &FabricPort, theirs: &FabricPort) -> bool {
        let is_like_ours = |it: &Device| self.devices_at(ours).any(|own| own.pci_id == it.pci_id);
        ours != theirs && self.devices_at(theirs).any(is_like_ours)
    }

    pub(crate) fn twins_of<'a>(
        &'a self,
        claim: &Claim,
    ) -> impl Iterator<Item = &'a Claim> + use<'a> {
        let ours = claim.fabric_port();
        self.claims_on(&claim.host).filter(move |it| self.are_alike(&ours, &it.fabric_port()))
    }

    /// Whether its host could have it where it expects a twin whose binding is lost. Told to release
    /// it, the host would not look there, and would say that it had.
    pub(crate) fn may_be_in_a_lost_slot(&self, claim: &Claim) -> bool {
        let is_in_doubt = |twin: &Claim| {
            twin.order.is_some_and(|order| order.slot.is_some())
                && !matches!(self.fabric_answer(twin), Some(FabricOutcome::Bound(_)))
                && !matches!(self.host_answer(twin), Some(HostOutcome::Released(_)))
        };
        claim.is_unfound() && self.twins_of(claim).any(is_in_doubt)
    }

    /// The slots of the claims that a host must not take for this one.
    pub(crate) fn slots_besides(&self, claim: &Claim) -> Vec<u16> {
        let others =
            self.claims_on(&claim.host).filter(|it| it.fabric_port() != claim.fabric_port());
        others.filter_map(|it| it.slot).collect()
    }

    /// A device like this one that someone else has bound to the same host.
    pub(crate) fn foreign_twin(&self, device: &Device, host: &HostName) -> Option<DeviceId> {
        let (fabric, ours) = (&device.place.fabric, device.place.fabric_port());
        let upstream = &self.adapter(host, fabric)?.port;
        let is_here =
            |it: &Binding| matches!(it, Binding::Bound { upstream: to, .. } if to == upstream);
        let here = self.fabric_report(fabric)?.bindings.iter().filter(|(_, it)| is_here(it));
        let mut ports = here.map(|(port, _)| (fabric.clone(), port.clone()));
        ports.find_map(|port| {
            let is_ours = self.devices_at(&port).any(|it| self.claim(it.id).is_some());
            let twin = self.devices_at(&port).find(|it| it.present).map(|it| it.id);
            twin.filter(|_| !is_ours && self.are_alike(&ours, &port))
        })
    }

    /// A claimed device like this one whose slot its host has yet to find.
    pub(crate) fn unfound_twin(&self, device: &Device, host: &HostName) -> Option<DeviceId> {
        let mut unfound = self.claims_on(host).filter(|it| it.slot.is_none() && it.order.is_some());
        unfound
            .find(|it| self.are_alike(&device.place.fabric_port(), &it.fabric_port()))
            .map(Claim::device)
    }

    /// Where a fabric does not say where devices land, a host knows a newcomer only by its being the
    /// one device of its model that is not accounted for. This is what would spoil that.
    pub(crate) fn ahead_of(&self, claim: &Claim) -> Option<DeviceId> {
        let ours = claim.fabric_port();
        let is_under_way = |it: &Claim| it.fabric_port() == ours && !it.is_parked;
        if !claim.finds_slot || self.claims_on(&claim.host).any(is_under_way) {
            return None;
        }
        let is_accounted_for = |it: &Claim| match (it.slot, it.phase) {
            (Some(_), phase) if phase == Phase::Unbinding || !it.finds_slot => true,
            // If its binding is lost, the newcomer could land in its slot.
            (Some(_), _) if !matches!(self.fabric_answer(it), Some(FabricOutcome::Bound(_))) => {
                false
            }
            // A host that is off will have its new orders before it opens anything.
            (Some(_), _) if self.hosts[&it.host].keep_off => true,
            (Some(_), phase) => phase == Phase::Ready || self.host_answer(it).is_some(),
            (None, Phase::Binding) => {
                it.is_parked && self.fabric_answer(it) == Some(&FabricOutcome::Unbound)
            }
            (None, _) => false,
        };
        (self.twins_of(claim).find(|it| !is_accounted_for(it)).map(Claim::device))
            .or_else(|| self.foreign_twin(&self.devices[&claim.device()], &claim.host))
    }
}
