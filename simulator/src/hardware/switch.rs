//! The switch: it binds and unbinds whatever it is asked to.

use laneyard_api::agent::{Binding, Landing};
use laneyard_api::{Hop, HostName, Port, Power, Telemetry};
use laneyard_core::agent::fabric::{Command, Observation};

use super::{Bound, Deed, Flaw, Hardware};

impl Hardware {
    pub fn observe(&mut self) -> Result<Observation, String> {
        if self.is_dark {
            return Err("it has no power (a simulated fault)".to_owned());
        }
        let mut seen = Observation { inventory: self.layout.clone(), ..Observation::default() };
        for slot in seen.inventory.chassis.iter_mut().flat_map(|chassis| &mut chassis.slots) {
            let Some(card) = self.cards.get_mut(&slot.port) else { continue };
            let units = card.units.iter().filter(|_| !card.flaws.contains(&Flaw::Pull));
            slot.endpoints = units.map(|unit| unit.endpoint.clone()).collect();
            if let Some(Bound { upstream, slot: number }) = card.bound.clone() {
                let mut adapters = self.layout.adapters.iter();
                let is_hidden = adapters.any(|it| it.port == upstream && it.hides_slots);
                let landing = Landing { slot: Some(number).filter(|_| !is_hidden) };
                seen.bindings.insert(slot.port.clone(), Binding::Bound { upstream, landing });
            }
            card.errors += 3 * u64::from(card.flaws.contains(&Flaw::Errors));
            // Sound links are left out, which keeps a large rack's reports small.
            let is_narrow = card.flaws.contains(&Flaw::Narrow);
            let (lanes, errors) = (Some(if is_narrow { 4 } else { 16 }), Some(card.errors));
            let link = Telemetry { lanes, max_lanes: Some(16), errors, ..Telemetry::default() };
            seen.telemetry
                .extend((is_narrow || card.errors > 0).then(|| (slot.port.to_string(), link)));
            seen.hops.extend((is_narrow || card.errors > 0).then(|| Hop {
                name: slot.port.to_string(),
                lanes,
                ends: [Some(16); 2],
                errors,
            }));
        }
        let warm = Telemetry { watts: Some(30), celsius: Some(45), ..Telemetry::default() };
        seen.telemetry
            .extend(self.layout.switches.iter().map(|it| (it.name.to_string(), warm.clone())));
        Ok(seen)
    }

    /// The host's kernel notices a bind only at `enumerate`.
    pub fn carry_out(&mut self, port: &Port, command: &Command) -> Result<(), String> {
        if self.is_dark {
            return Err("it has no power (a simulated fault)".to_owned());
        }
        let (Command::Bind { upstream, .. } | Command::Unbind { upstream }) = command;
        match command {
            Command::Bind { slot, .. } => self.bind(port, upstream, *slot)?,
            Command::Unbind { .. }
                if self.cards[port].bound.as_ref().is_none_or(|it| it.upstream != *upstream) =>
            {
                return Err("the port is not bound there".to_owned());
            }
            Command::Unbind { .. } => {
                if self.cards[port].units.iter().any(|unit| unit.is_in_use()) {
                    self.deeds.push(Deed::Hurt(port.clone(), "unbound"));
                }
                self.unbind(port);
            }
        }
        let mut servers = self.servers.values().filter(|it| it.condition.upstream == *upstream);
        let can_hot_plug = self.layout.capabilities.hot_plug;
        if servers
            .any(|it| it.condition.is_on && !(can_hot_plug && it.facts.hot_plug && it.has_agent))
        {
            self.deeds.push(Deed::ChangedLive(port.clone()));
        }
        self.commands += 1;
        Ok(())
    }

    /// Also what someone else's tool would do.
    pub fn bind(&mut self, port: &Port, upstream: &Port, slot: Option<u16>) -> Result<(), String> {
        let card = self.cards.get(port).ok_or("there is no such port")?;
        if card.flaws.contains(&Flaw::Bind) {
            return Err("the link does not train (a simulated fault)".to_owned());
        }
        if card.bound.is_some() {
            return Err("the port is bound already".to_owned());
        }
        let adapters = self.layout.adapters.iter().filter(|adapter| adapter.port == *upstream);
        let ports = adapters.flat_map(|adapter| &self.servers[&adapter.host].facts.ports);
        let any = ports.map(|port| port.slot).filter(|_| slot.is_none());
        let mut places =
            slot.into_iter().chain(any).map(|slot| Bound { upstream: upstream.clone(), slot });
        let empty =
            places.find(|place| self.cards.values().all(|it| it.bound.as_ref() != Some(place)));
        self.card(port).bound = Some(empty.ok_or("the host has no such empty hot-plug port")?);
        Ok(())
    }

    pub fn unbind(&mut self, port: &Port) {
        let card = self.card(port);
        card.bound = None;
        card.units.iter_mut().for_each(|unit| unit.function = None);
    }

    /// What a host's BMC says.
    pub fn power(&self, host: &HostName) -> Power {
        if self.servers[host].condition.is_on { Power::On } else { Power::Off }
    }

    /// A switch forgets its bindings when its power goes.
    pub fn set_dark(&mut self, is_dark: bool) {
        self.is_dark = is_dark;
        for port in self.cards.keys().filter(|_| is_dark).cloned().collect::<Vec<_>>() {
            self.unbind(&port);
        }
    }

    pub fn bound_ports(&self) -> Vec<Port> {
        self.cards
            .iter()
            .filter(|(_, card)| card.bound.is_some())
            .map(|(port, _)| port.clone())
            .collect()
    }
}
