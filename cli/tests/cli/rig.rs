//! A real director and real agents, with a driver's fake on a real wire and simulated kernels.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use laneyard_fabric_agent::fake::{Board, Order};
use laneyard_fabric_agent::switchtec;
use laneyard_lab::{Process, Site, eventually};
use tokio::runtime::Runtime;

use crate::hosts::Hosts;

pub(crate) type Start<Variant> = fn(&Board, &Path, Variant) -> io::Result<String>;

pub(crate) struct Rig {
    /// The host agents, which are stopped first.
    pub(crate) runtime: Runtime,
    pub(crate) processes: Vec<Process>,
    pub(crate) board: Board,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) site: Site,
}

impl Rig {
    /// Nothing runs yet but the director. `edit` is given the fake's configuration.
    pub(crate) fn new<V>(
        start: Start<V>,
        variant: V,
        edit: impl FnOnce(&Site, String) -> String,
    ) -> Self {
        let site = crate::site();
        let director = site.start_director();
        let mut rig = Self::without_agents(site, start, variant, edit);
        rig.processes.push(director);
        rig
    }

    fn without_agents<V>(
        site: Site,
        start: Start<V>,
        variant: V,
        edit: impl FnOnce(&Site, String) -> String,
    ) -> Self {
        let board = Board::default();
        let config = start(&board, &site.path(""), variant).unwrap();
        site.configure("fabric", "f", &edit(&site, config));
        let (runtime, processes) = (Runtime::new().unwrap(), Vec::new());
        Self { runtime, processes, hosts: Hosts::new(&board), board, site }
    }

    /// Hosts `h1` and `h2`, with two GPUs and a drive free, under the site's running directors.
    pub(crate) fn under(site: Site) -> Self {
        let (start, variant) = (switchtec::fake::start, switchtec::fake::Variant::Pfx);
        let mut rig = Self::without_agents(site, start, variant, |_, config| config);
        rig.start_fabric_agent();
        ["h1", "h2"].into_iter().for_each(|host| rig.hosts.start(&rig.site, &rig.runtime, host));
        rig.site.ok("fabrics adopt f --erase-drives --yes");
        rig.await_all_free();
        rig
    }

    pub(crate) fn start_fabric_agent(&mut self) {
        self.processes.push(self.site.start_agent("fabric", "f"));
        self.site.await_agent("fabric", "f");
    }

    pub(crate) fn await_agents(&self) {
        for (kind, name) in [("fabric", "f"), ("host", "h1"), ("host", "h2")] {
            self.site.await_agent(kind, name);
        }
    }

    /// The hosts that have each card, by the card's port.
    pub(crate) fn grants(&self) -> Vec<(u8, u8)> {
        let mut all: Vec<_> =
            self.board.state().grants.iter().map(|it| (it.card, it.host)).collect();
        all.sort_unstable();
        all
    }

    pub(crate) fn await_all_free(&self) {
        let is_free = || self.site.listed("devices", "state").iter().all(|state| state == "free");
        eventually("every device to be free", || {
            (is_free() && self.grants().is_empty()).then_some(())
        });
    }

    /// By the switch's own record. Returns how many binds there have been.
    pub(crate) fn assert_nothing_was_bound_twice(&self) -> usize {
        let (mut bound, mut binds) = (BTreeSet::new(), 0);
        for order in &self.board.state().done {
            match order {
                Order::Give(grant) => {
                    assert!(bound.insert(grant.card), "{grant:?} came while the card was bound");
                    binds += 1;
                }
                Order::Take(grant) => assert!(bound.remove(&grant.card)),
                Order::Sanitize(..) => {}
            }
        }
        binds
    }
}
