//! What users, their jobs and administrators do. Much of it is refused, which must be just as safe.

use laneyard_api::rest::{DeviceState, Phase};
use laneyard_api::{Port, list};
use laneyard_core::{Action, Target, view};

use super::Run;

pub(super) const NAMES: [&str; 3] = ["a", "b", "other/c"];

const VOLUMES: [&str; 2] = ["v", "other/v"];

impl Run {
    fn some_storage(&mut self) -> &'static str {
        let entries = [
            "",
            "{mount: /data}",
            "{mount: /data, drives: 2}",
            "{mount: /data, drives: 2, gds: require, owner: 1}",
            "{mount: /data, drives: 2, layout: separate}",
            "{mount: /data, volume: v}",
            "{mount: /ckpt, volume: v}",
            "{mount: /ckpt, volume: v, gds: off}, {mount: /tmp/s}",
            "{mount: /run1, checkpoints: lake/a}",
            "{mount: /run1, checkpoints: {to: lake/a, restore: true, deadline: 20s}}",
            "{mount: /data, stage_in: lake/b}",
            "{mount: /data, source: nas}",
            "{mount: /data, source: target}, {mount: /run1, checkpoints: lake/a}",
        ];
        if self.has_storage { entries[self.rng.usize(..entries.len())] } else { "" }
    }

    fn tend_a_volume(&mut self) {
        let (name, ids) = (VOLUMES[self.rng.usize(..4) / 3], self.some_ids().replace(' ', ", "));
        let spec = match self.rng.u8(..6) {
            0 => None,
            1 => Some(format!("ids: [{ids}], import: true")),
            2 | 3 => Some("redundancy: mirror".to_owned()),
            _ => Some(format!("drives: {}", self.rng.u8(1..3))),
        };
        let result = match &spec {
            // After a restore, importing it again would vouch for data that may be anyone's.
            Some(_) if self.site.volume(name).is_some() => return,
            Some(spec) => self.site.put_volume(name, spec),
            None => self.site.delete_volume(name),
        };
        self.note(|| format!("volume {name} ({spec:?}): {:?}", result.map_err(|it| it.detail)));
    }

    /// The ids of the devices on some card.
    fn some_ids(&mut self) -> String {
        let port = self.some_place().0;
        let on_card = view::devices(&self.site.model, None).filter(|it| it.place.port == port);
        let ours: Vec<_> = on_card
            .filter(|it| it.present || self.site.model.allocation(it.id).is_some())
            .map(|it| it.id)
            .collect();
        if ours.is_empty() { "gpu-1".to_owned() } else { list(ours).replace(',', "") }
    }

    pub(super) fn some_place(&mut self) -> (Port, usize) {
        let (port, card) = self.rng.choice(&self.site.hardware.cards).expect("the rack has cards");
        (port.clone(), self.rng.usize(..card.units.len()))
    }

    pub(super) fn request(&mut self) {
        if self.has_storage && self.rng.u8(..6) == 0 {
            return self.tend_a_volume();
        }
        if self.has_memory && self.rng.u8(..6) == 0 {
            return self.tend_a_region();
        }
        let name = NAMES[self.rng.usize(..NAMES.len())];
        // Mostly the same host, so that releases are called off as well as moved.
        let usual = self
            .site
            .get(name)
            .and_then(|it| it.hosts.first().cloned())
            .filter(|_| self.rng.u8(..4) > 0);
        let host = usual.unwrap_or_else(|| self.site.host_name(self.rng.usize(..3))).to_string();
        let (storage, memory) = (self.some_storage(), self.some_memory());
        let is_spread = self.rng.u8(..if memory.contains("region") { 3 } else { 8 }) == 0
            && !storage.contains("volume");
        let hosts = if is_spread { "{count: 2}" } else { &host };
        let (gpus, drives, allow_erase) =
            (self.rng.u8(..3), self.rng.u8(..2), self.rng.u8(..4) > 0);
        let drives = if storage.contains(',') { 0 } else { drives };
        let lease = if self.has_limits && self.rng.bool() { "10s" } else { "null" };
        let spec = format!(
            "hosts: {hosts}, devices: [{{kind: gpu, count: {gpus}}}, {{kind: nvme, count: {drives}}}], \
             memory: [{memory}], storage: [{storage}], lease: {lease}"
        );
        let (ids, choice) = (self.some_ids(), self.rng.u8(..12));
        let result = match choice {
            0..3 if self.has_limits => self.site.queue(name, &spec, "40s"),
            5 if self.has_limits => self.site.renew(name, self.rng.bool().then_some("5s")),
            0..6 => self.site.put_allowing(name, &spec, allow_erase),
            6..9 => {
                self.site.delete(name, (choice == 6).then_some(&host));
                Ok(())
            }
            9 if self.has_memory && self.rng.bool() => {
                self.site.remove(name, "memory-1", allow_erase)
            }
            9 => self.site.remove(name, &ids, allow_erase),
            _ => self.site.move_to(name, &ids),
        };
        if result.is_ok() && self.rng.bool() {
            self.site.allow_restart(name);
        }
        self.note(|| {
            format!(
                "request {choice} of {name} ({spec}; {ids}): {:?}",
                result.map_err(|it| it.detail)
            )
        });
    }

    pub(super) fn administer(&mut self) {
        let (ids, agent) = (self.some_ids(), self.rng.usize(..3));
        let is_memory = self.has_memory && self.rng.bool();
        let id = if is_memory { ["memory-1", "memory-2"][self.rng.usize(..2)] } else { &ids };
        let device = id.split(' ').next().and_then(|id| id.parse().ok()).expect("an id");
        let (host, name) = (self.site.host_name(agent), NAMES[self.rng.usize(..NAMES.len())]);
        let is_off = !self.site.hardware.servers[&host].condition.is_on;
        let action = match self.rng.u8(..12) {
            0 => return self.site.force(name),
            1 => Action::Reclaim(host),
            2 => Action::Erase(device),
            3 if self.has_restored && self.has_storage => return,
            3 => Action::Admit { device, as_is: false },
            4 => {
                let reason = self.rng.bool().then(|| "a rehearsal".to_owned());
                Action::Maintain { target: Target::Host(host), reason }
            }
            5 => return drop(self.site.adopt(name, &ids)),
            6 | 7 if self.has_restored => Action::AdoptFabric {
                name: self.rng.choice(self.site.fabrics()).expect("there is a fabric"),
                erase_drives: self.rng.bool(),
            },
            8 if self.has_storage => Action::Verify(crate::site::key(name)),
            _ if is_off => Action::DeclareOff { host, is_off },
            _ => return self.switch_off_if_asked(),
        };
        self.note(|| format!("{action:?}"));
        let _ = self.site.act(action);
    }

    pub(super) fn switch_off_if_asked(&mut self) {
        let claims = NAMES.iter().filter_map(|name| self.site.get(name)).flat_map(|it| it.claims);
        let hosts: Vec<_> =
            claims.filter(|claim| claim.needs_power_off).map(|claim| claim.host).collect();
        for agent in
            (0..3).filter(|agent| hosts.contains(&self.site.host_name(*agent))).collect::<Vec<_>>()
        {
            self.note(|| format!("host {agent} is switched off"));
            self.site.set_power(agent, false);
            let _ = self
                .site
                .act(Action::DeclareOff { host: self.site.host_name(agent), is_off: true });
        }
    }

    /// Jobs are drawn to devices that are on their way out.
    pub(super) fn start_job(&mut self) {
        if let Some(port) = self.some_module().filter(|_| self.rng.u8(..3) == 0) {
            if self.site.set_memory_job(&port, true) {
                self.note(|| format!("a job holds memory of {port}"));
                self.count("job holds memory");
            }
            return;
        }
        let model = &self.site.model;
        let is_leaving = |id| model.claim(id).is_some_and(|claim| claim.phase >= Phase::Draining);
        let leaving = view::devices(model, None).filter(|device| is_leaving(device.id));
        let mut leaving = leaving.map(|device| (device.place.port.clone(), device.place.index));
        let open =
            leaving.find(|(port, index)| self.site.hardware.cards[port].units[*index].is_open());
        drop(leaving);
        let is_mid_drain = open.is_some();
        let (port, index) = open.unwrap_or_else(|| self.some_place());
        if self.site.set_job(&port, index, true) {
            self.note(|| format!("a job starts on {port} {index}"));
            self.count(if is_mid_drain { "job starts mid-drain" } else { "job starts" });
        }
    }

    pub(super) fn end_job(&mut self) {
        let name = NAMES[self.rng.usize(..NAMES.len())];
        if self.has_storage && self.site.finish_checkpoint(name) {
            self.note(|| format!("{name} finishes a checkpoint"));
            self.count("job finishes a checkpoint");
        }
        if let Some(port) = self.some_module() {
            self.site.set_memory_job(&port, false);
        }
        for _ in 0..4 {
            let (port, index) = self.some_place();
            self.site.set_job(&port, index, false);
        }
    }

    pub(super) fn foreign_cards(&self) -> Vec<String> {
        let foreign: Vec<_> = self
            .site
            .devices()
            .into_iter()
            .filter(|it| it.state.is(DeviceState::Foreign) && it.memory.is_none())
            .collect();
        let cards = foreign.chunk_by(|a, b| a.port == b.port);
        cards.map(|card| list(card.iter().map(|it| it.id)).replace(',', "")).collect()
    }
}
