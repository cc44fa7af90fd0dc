//! Once the faults stop, an operator with nothing but the public commands gets every device back.

use std::time::Duration;

use laneyard_api::rest::{Claim, CompositionState, DeviceState, PieceState};
use laneyard_core::{Action, Target, view};

use super::Run;
use super::memory::REGIONS;
use super::requests::NAMES;

/// Each round may need a host to be switched off and on.
const ROUNDS: usize = 8;

impl Run {
    pub(super) fn recover(&mut self) {
        self.note(|| "THE FAULTS STOP".to_owned());
        let told = self.site.history.len();
        self.site.doom = None;
        for (port, card) in self.site.hardware.cards.clone() {
            self.mend_card(&port);
            (0..card.units.len()).for_each(|index| _ = self.site.set_job(&port, index, false));
        }
        self.mend_memory(true);
        for port in self.site.hardware.cxl.modules.clone().keys() {
            self.site.set_memory_job(port, false);
        }
        self.mend_the_rest();
        self.site.run_except(|_| false);
        self.site.agents().into_iter().for_each(|agent| self.site.connect(agent));

        self.tend_until("come to rest", told, |run| {
            let is_at_rest = |name: &&str| {
                run.site.get(name).is_none_or(|it| {
                    let moving = [CompositionState::Composing, CompositionState::Decomposing];
                    !moving.into_iter().any(|state| it.state.is(state))
                        && it.claims.iter().all(|it| !it.leaving)
                        && it.mounts.iter().all(|it| !it.leaving)
                })
            };
            NAMES.iter().all(is_at_rest)
        });
        self.tend_until("give everything back", self.site.history.len(), |run| {
            run.give_back();
            let is_back = |it: &laneyard_api::rest::Device| {
                it.state.is(DeviceState::Free) || it.state.is(DeviceState::Unreachable)
            };
            let devices = run.site.devices();
            let free = devices.iter().filter(|it| it.state.is(DeviceState::Free)).count();
            let all: usize = run.site.hardware.cards.values().map(|card| card.units.len()).sum();
            let is_whole = |it: &&laneyard_api::rest::Device| {
                it.free_bytes.is_some() && it.free_bytes == it.size_bytes
            };
            let modules = run.site.hardware.cxl.modules.len();
            NAMES.iter().all(|name| run.site.get(name).is_none())
                && devices.iter().filter(is_whole).count() == modules
                && devices.iter().all(is_back)
                && free == all + modules
        });

        let hardware = &self.site.hardware;
        assert_eq!(hardware.bound_ports(), [], "these ports are still bound");
        for (port, card) in &hardware.cards {
            assert!(
                card.units.iter().all(|unit| unit.data.is_none()),
                "{port} is free, with someone's data on it"
            );
        }
        for (port, module) in &hardware.cxl.modules {
            assert_eq!(module.loans, [], "these chunks are still lent");
            assert_eq!(module.marks, [], "{port} is free, with someone's data on it");
        }
        for (host, server) in &hardware.servers {
            assert!(server.condition.remotes.is_empty(), "{host} still has a source");
            assert!(
                server.condition.ranges.iter().all(|it| it.is_stale),
                "{host} still maps memory"
            );
            assert_ne!(
                server.condition.exporter,
                Some(false),
                "the exporter of {host} was left stopped"
            );
        }
    }

    fn tend_until(&mut self, what: &str, mut told: usize, is_done: fn(&mut Self) -> bool) {
        for _ in 0..ROUNDS {
            self.site.run_except(|_| false);
            for name in self.site.fabrics().into_iter().filter(|_| self.has_restored) {
                let _ = self.site.act(Action::AdoptFabric { name, erase_drives: false });
            }
            self.site.run_except(|_| false);
            self.unmount_what_was_forgotten();
            self.part_twins();
            self.give_up_what_holds_twins_back();
            self.switch_off_if_asked();
            self.wait_out_deadlines();
            self.site.settle();
            self.mend_the_rest();
            self.site.run_except(|_| false);
            for (kind, message) in
                &self.site.history[std::mem::replace(&mut told, self.site.history.len())..]
            {
                self.note(|| format!("    {kind}: {message}"));
            }
            if is_done(self) {
                return;
            }
        }
        let claims = NAMES.iter().filter_map(|name| self.site.get(name)).flat_map(|it| it.claims);
        let claims =
            claims.map(|it| format!("{} is {}: {:?}", it.device, it.phase, it.waiting_for));
        let mounts = NAMES.iter().filter_map(|name| self.site.get(name)).flat_map(|it| it.mounts);
        let claims = claims
            .chain(mounts.map(|it| format!("{} is {}: {:?}", it.mount, it.phase, it.waiting_for)));
        let devices = self
            .site
            .devices()
            .into_iter()
            .filter_map(|it| Some(format!("{} is {}: {}", it.id, it.state, it.reason?)));
        panic!(
            "the site would not {what}: {}",
            claims.chain(devices).collect::<Vec<_>>().join("; ")
        );
    }

    /// Checkpoints on drives that cannot be mounted are waited for, by default for an hour.
    fn wait_out_deadlines(&mut self) {
        let mounts = NAMES.iter().filter_map(|name| self.site.get(name)).flat_map(|it| it.mounts);
        let mut awaited = mounts.filter_map(|it| it.sends_until.and(it.waiting_for));
        if awaited.any(|it| it.contains("or else their deadline") || it.contains("its drives hold"))
        {
            self.site.pass_time(Duration::from_secs(3600));
        }
    }

    /// A restored database leaves the mounts that it has lost track of to an operator.
    fn unmount_what_was_forgotten(&mut self) {
        for agent in (0..3).filter(|_| self.has_restored) {
            self.site.hardware.unmount_all(&self.site.host_name(agent));
        }
    }

    /// A host that cannot tell two devices apart needs one detached with the fabric's own tool:
    /// a foreign one, if there is any.
    fn part_twins(&mut self) {
        let is_lost =
            |what: &Option<String>| what.iter().any(|it| it.contains("cannot tell them apart"));
        let claims = NAMES.iter().filter_map(|name| self.site.get(name)).flat_map(|it| it.claims);
        let lost: Vec<_> =
            claims.filter(|it| is_lost(&it.waiting_for)).map(|it| it.device).collect();
        let devices = self.site.devices();
        let lost: Vec<_> =
            devices.iter().filter(|it| lost.contains(&it.id) || is_lost(&it.reason)).collect();
        let foreign =
            devices.iter().filter(|it| it.state.is(DeviceState::Foreign) && it.memory.is_none());
        let foreign: Vec<_> = foreign.filter(|_| !lost.is_empty()).collect();
        for device in if foreign.is_empty() { lost } else { foreign } {
            self.site.hardware.unbind(&device.port);
        }
    }

    /// A faulty device that its host has never found keeps others of its model waiting.
    fn give_up_what_holds_twins_back(&mut self) {
        let all: Vec<_> =
            NAMES.iter().filter_map(|name| Some((*name, self.site.get(name)?))).collect();
        let claims =
            || all.iter().flat_map(|(name, it)| it.claims.iter().map(move |it| (*name, it)));
        let says = |claim: &Claim, what: &str| claim.waiting_for.iter().any(|it| it.contains(what));
        for (name, faulty) in claims().filter(|(_, it)| says(it, "a fault to clear")) {
            if claims().any(|(_, it)| says(it, &format!("to find {} first", faulty.device))) {
                self.site.delete(name, None);
            }
        }
    }

    fn give_back(&mut self) {
        for tenant in
            Vec::from_iter(view::tenants(&self.site.model, None).map(|it| it.name.clone()))
        {
            let volumes = view::volumes(&self.site.model, &tenant, None)
                .map(|it| format!("{tenant}/{}", it.key.name));
            Vec::from_iter(volumes).iter().for_each(|name| drop(self.site.delete_volume(name)));
            let _ = self.site.put_tenant(tenant.as_str(), "");
        }
        REGIONS.iter().for_each(|name| drop(self.site.delete_region(name)));
        for device in self.site.devices().into_iter().filter(|it| it.memory.is_some()) {
            // Whoever lent what is foreign takes it back.
            let pieces = device.memory.iter().flat_map(|memory| &memory.pieces);
            for piece in pieces.filter(|piece| piece.state.is(PieceState::Foreign)) {
                let lent = self
                    .site
                    .hardware
                    .cxl
                    .loans()
                    .filter(|it| it.touches(&device.port, piece.span));
                lent.cloned()
                    .collect::<Vec<_>>()
                    .iter()
                    .for_each(|loan| _ = self.site.hardware.withdraw(loan));
            }
            let _ = self.site.act(Action::Admit { device: device.id.into(), as_is: false });
        }
        for agent in 0..3 {
            self.site.must(Action::Maintain {
                target: Target::Host(self.site.host_name(agent)),
                reason: None,
            });
        }
        for ids in self.foreign_cards() {
            // Where it cannot be adopted, whoever bound it unbinds it.
            if self.site.adopt(NAMES[0], &ids).is_err() {
                let port = self.site.device(ids.split(' ').next().unwrap_or_default()).port;
                self.site.hardware.unbind(&port);
            }
        }
        NAMES.iter().for_each(|name| self.site.delete(name, None));
        for device in self.site.devices() {
            if device.state.is(DeviceState::Quarantined) || device.state.is(DeviceState::Dirty) {
                let _ = self.site.act(Action::Erase(device.id.into()));
            }
        }
    }
}
