//! What people do to a site, in few words. Text that does not parse is a mistake in a scenario.

use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use laneyard_api::agent::Loan;
use laneyard_api::rest::{Composition, Device, Host, Mount, Path, Region, Volume};
use laneyard_api::{DeviceRef, Period, Port, Problem, TenantName, VolumeSpec, document, list};
use laneyard_core::records::{CompositionKey, RegionKey, SourceKey, VolumeKey};
use laneyard_core::{Action, Input, Precondition, view};
use serde::de::DeserializeOwned;

use super::{Pending, Site};
use crate::hardware::Flaw;

pub(super) fn name<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().expect("a scenario's names are valid")
}

/// `NAME` or `TENANT/NAME`.
pub fn key(text: &str) -> CompositionKey {
    let (tenant, composition) = text.split_once('/').unwrap_or(("default", text));
    CompositionKey { tenant: name(tenant), name: name(composition) }
}

fn volume_key(text: &str) -> VolumeKey {
    let CompositionKey { tenant, name: volume } = key(text);
    VolumeKey { tenant, name: name(volume.as_str()) }
}

fn region_key(text: &str) -> RegionKey {
    let CompositionKey { tenant, name: region } = key(text);
    RegionKey { tenant, name: name(region.as_str()) }
}

fn source_key(text: &str) -> SourceKey {
    let CompositionKey { tenant, name: source } = key(text);
    SourceKey { tenant, name: name(source.as_str()) }
}

fn references(ids: &str) -> Vec<DeviceRef> {
    ids.split(' ').map(name).collect()
}

fn read<T: DeserializeOwned>(yaml: &str) -> T {
    document::read(format!("{{{yaml}}}").as_bytes()).expect("a scenario's specs are valid")
}

fn always() -> Precondition {
    Precondition::default()
}

impl Site {
    pub fn act(&mut self, action: Action) -> Result<(), Problem> {
        self.input(Input::Request { actor: "operator".into(), action })
    }

    /// # Panics
    /// If it is refused.
    pub fn must(&mut self, action: Action) {
        self.act(action).expect("the director allows it");
    }

    /// `spec` is YAML without its outer braces.
    pub fn put(&mut self, composition: &str, spec: &str) -> Result<(), Problem> {
        self.put_allowing(composition, spec, false)
    }

    pub fn put_allowing(
        &mut self,
        composition: &str,
        spec: &str,
        allow_erase: bool,
    ) -> Result<(), Problem> {
        self.ask(composition, spec, allow_erase, None)
    }

    pub fn queue(&mut self, composition: &str, spec: &str, patience: &str) -> Result<(), Problem> {
        self.ask(composition, spec, false, Some(name::<Period>(patience).0))
    }

    fn ask(
        &mut self,
        composition: &str,
        spec: &str,
        allow_erase: bool,
        queue_for: Option<Duration>,
    ) -> Result<(), Problem> {
        let (key, only_if, spec) = (key(composition), always(), read(spec));
        self.act(Action::Compose { key, only_if, spec, may_resize: true, allow_erase, queue_for })
    }

    /// Without a period, the lease never ends.
    pub fn renew(&mut self, composition: &str, period: Option<&str>) -> Result<(), Problem> {
        let expires_at = period.map(|it| self.time() + name::<Period>(it).0);
        self.act(Action::Renew { key: key(composition), only_if: always(), expires_at })
    }

    pub fn put_tenant(&mut self, tenant: &str, settings: &str) -> Result<(), Problem> {
        self.act(Action::PutTenant {
            name: name(tenant),
            only_if: always(),
            settings: Some(read(settings)),
        })
    }

    pub fn delete(&mut self, composition: &str, host: Option<&str>) {
        let _ = self.act(Action::Decompose {
            key: key(composition),
            only_if: always(),
            host: host.map(name),
            force: false,
        });
    }

    pub fn allow_restart(&mut self, composition: &str) {
        if let Some(it) = self.get(composition) {
            let _ = self.act(Action::AllowRestart(key(composition), it.id));
        }
    }

    pub fn force(&mut self, composition: &str) {
        let _ = self.act(Action::Decompose {
            key: key(composition),
            only_if: always(),
            host: None,
            force: true,
        });
    }

    /// `ids` are separated by spaces.
    pub fn move_to(&mut self, composition: &str, ids: &str) -> Result<(), Problem> {
        self.act(Action::Move {
            key: key(composition),
            only_if: always(),
            devices: references(ids),
        })
    }

    pub fn remove(
        &mut self,
        composition: &str,
        ids: &str,
        allow_erase: bool,
    ) -> Result<(), Problem> {
        self.act(Action::Remove {
            key: key(composition),
            only_if: always(),
            devices: references(ids),
            allow_erase,
        })
    }

    pub fn adopt(&mut self, composition: &str, ids: &str) -> Result<(), Problem> {
        let owner = |site: &Self, id| {
            site.stored.allocation(site.stored.device(&name(id)).ok()?.id).cloned()
        };
        let loose: Vec<_> = ids.split(' ').filter(|id| owner(self, id).is_none()).collect();
        let result = self.act(Action::AdoptDevices {
            key: key(composition),
            only_if: always(),
            devices: references(ids),
        });
        // It may have been stored by a director that then crashed.
        for id in loose.into_iter().filter(|id| owner(self, id).is_some()).collect::<Vec<_>>() {
            self.judge.note_adoption(&self.device(id).port, &mut self.hardware);
        }
        result
    }

    pub fn put_volume(&mut self, volume: &str, spec: &str) -> Result<(), Problem> {
        let spec: VolumeSpec = read(spec);
        let (key, is_import) = (volume_key(volume), spec.import);
        let is_new = self.stored.volume(&key).is_err();
        let result = self.act(Action::PutVolume { key: key.clone(), only_if: always(), spec });
        let drives = self.stored.volume(&key).ok().filter(|_| is_import && is_new);
        for id in drives.map(|it| it.array.drives.clone()).unwrap_or_default() {
            self.judge.note_adoption(&self.device(&id.to_string()).port, &mut self.hardware);
        }
        result
    }

    pub fn delete_volume(&mut self, volume: &str) -> Result<(), Problem> {
        self.act(Action::DeleteVolume { key: volume_key(volume), only_if: always() })
    }

    pub fn volume(&self, volume: &str) -> Option<Volume> {
        self.model.volume(&volume_key(volume)).ok().map(|it| view::volume(&self.model, it))
    }

    pub fn put_source(&mut self, source: &str, request: &str) -> Result<(), Problem> {
        self.act(Action::PutSource {
            key: source_key(source),
            only_if: always(),
            request: read(request),
        })
    }

    pub fn delete_source(&mut self, source: &str) -> Result<(), Problem> {
        self.act(Action::DeleteSource { key: source_key(source), only_if: always() })
    }

    /// A job finishes one on each of these mounts that has been ready, even if it is leaving.
    /// Returns whether any did.
    pub fn finish_checkpoint(&mut self, composition: &str) -> bool {
        let found =
            self.stored.composition(&key(composition)).map(|it| view::outline(&self.stored, it));
        let is_open = |it: &Mount| it.contents.uuid.is_some() && it.volume.is_none();
        let mounts = found.into_iter().flat_map(|it| it.mounts).filter(is_open);
        let mut drives = Vec::new();
        for Mount { host, mount, drives: ids, contents, .. } in mounts {
            // After a restore, another composition's file system may be there.
            let found = self.hardware.servers[&host].condition.mounts.get(&mount);
            let is_its_own = found.map(|it| it.format.uuid) == contents.uuid;
            // Force is leave to cut a job off.
            let is_cut_off =
                ids.iter().any(|id| self.stored.claim(*id).is_none_or(|it| it.is_forced));
            if is_its_own && !is_cut_off {
                drives.extend(self.hardware.finish_checkpoint(&host, &mount));
            }
        }
        let has_any = !drives.is_empty();
        self.judge.note_checkpoint(drives);
        has_any
    }

    pub fn put_region(&mut self, region: &str, spec: &str) -> Result<(), Problem> {
        let spec = read(spec);
        self.act(Action::PutRegion { key: region_key(region), only_if: always(), spec })
    }

    pub fn delete_region(&mut self, region: &str) -> Result<(), Problem> {
        self.act(Action::DeleteRegion { key: region_key(region), only_if: always() })
    }

    pub fn region(&self, region: &str) -> Option<Region> {
        self.model.region(&region_key(region)).ok().map(|it| view::region(&self.model, it))
    }

    /// Starts or ends a job on whatever hosts have of a memory device. Returns whether it could.
    pub fn set_memory_job(&mut self, port: &Port, is_running: bool) -> bool {
        let did = self.hardware.set_memory_job(port, is_running);
        self.memory_judge.examine(&mut self.hardware, &self.stored, None);
        did
    }

    /// Lends chunks that nobody has, or is about to get, with the device's own tool.
    pub fn lend_behind_our_back(&mut self, loan: Loan) -> bool {
        let is_taken = self.hardware.cxl.loans().any(|it| it.touches(&loan.port, loan.span))
            || self.unfinished.iter().any(|it| *it.command.chunks().0 == loan.port)
            || self.queue.iter().any(|it| matches!(it, Pending::Cxl(_)));
        let is_lent = !is_taken && !self.hardware.cxl.is_dark && self.hardware.lend(&loan).is_ok();
        if is_lent {
            self.memory_judge.note_foreign(loan);
            // Nothing can stop a command that is decided on before the agent's next reading.
            self.cxl.machine.handle(
                laneyard_core::agent::fabric::Input::Observed(self.hardware.cxl.observe()),
                self.now,
            );
        }
        is_lent
    }

    /// Composes, lets everything happen, and says what came of it.
    ///
    /// # Panics
    /// If it is refused.
    pub fn compose(&mut self, composition: &str, spec: &str) -> String {
        self.put(composition, spec).expect("the director accepts it");
        self.outcome(composition)
    }

    /// Lets everything happen, and returns "STATE: DEVICE@HOST, ...".
    pub fn outcome(&mut self, composition: &str) -> String {
        self.settle();
        self.get(composition).map_or("gone".to_owned(), |it| {
            format!(
                "{}: {}",
                it.state,
                list(it.claims.iter().map(|it| format!("{}@{}", it.device, it.host)))
            )
        })
    }

    /// Without its paths.
    pub fn get(&self, composition: &str) -> Option<Composition> {
        self.model.composition(&key(composition)).ok().map(|it| view::outline(&self.model, it))
    }

    pub fn paths(&self, composition: &str) -> Vec<Path> {
        let found = self.model.composition(&key(composition));
        found.map(|it| view::composition(&self.model, it).paths).unwrap_or_default()
    }

    /// # Panics
    /// If there is none.
    pub fn device(&self, id: &str) -> Device {
        view::device(&self.model, self.model.device(&name(id)).expect("it is known"), None)
    }

    pub fn devices(&self) -> Vec<Device> {
        view::devices(&self.model, None).map(|it| view::device(&self.model, it, None)).collect()
    }

    /// # Panics
    /// If there is none.
    pub fn host(&self, host: &str) -> Host {
        view::host(
            &self.model,
            self.model.host(&name(host)).expect("it is known"),
            &TenantName::default(),
        )
    }

    /// Starts or ends a job on a device. Returns false if the device is not open to it. A drive
    /// that is meant for a file system is used only through that.
    pub fn set_job(&mut self, port: &Port, index: usize, is_running: bool) -> bool {
        let mut here = view::devices(&self.stored, None)
            .filter(|it| (&it.place.port, it.place.index) == (port, index));
        let is_raw = !here.any(|it| it.volume.is_some() || self.stored.mount_over(it).is_some());
        let function = &self.hardware.cards[port].units[index].function;
        let can = !is_running || is_raw || function.as_ref().is_some_and(|it| it.is_mounted);
        drop(here);
        let did = can && self.hardware.set_job(port, index, is_running);
        if did && is_running {
            self.judge.note_job((port.clone(), index), &mut self.hardware, &self.stored);
        }
        did
    }

    pub fn set_flaw(&mut self, port: &Port, flaw: Flaw, has_it: bool) {
        self.hardware.set_flaw(port, flaw, has_it);
        self.queue
            .extend((flaw == Flaw::Pull && !has_it).then(|| Pending::Enumerate(port.clone())));
    }

    /// Replaces a device with one from elsewhere, which has someone's data on it.
    pub fn swap(&mut self, port: &Port, index: usize) {
        self.hardware.swap(port, index, self.judge.new_mark());
        self.judge.note_swap((port.clone(), index));
        self.queue.push(Pending::Enumerate(port.clone()));
    }

    /// Binds a card with the switch's own tool. Returns whether the switch did it.
    pub fn bind_behind_our_back(&mut self, port: &Port, host: usize, slot: u16) -> bool {
        let upstream = self.hardware.servers[&self.hosts[host].name].condition.upstream.clone();
        let is_bound =
            !self.hardware.is_dark && self.hardware.bind(port, &upstream, Some(slot)).is_ok();
        if is_bound {
            self.judge.note_foreign(port);
            self.queue.push(Pending::Enumerate(port.clone()));
        }
        is_bound
    }
}
