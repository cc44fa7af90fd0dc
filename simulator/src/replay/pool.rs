//! The pool, as the real planner fills it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::limits::{DEVICES_PER_HOST, HOSTS_PER_COMPOSITION, LEASE};
use laneyard_api::{DeviceRequest, Hosts, Kind, Labels, Period, Spec};
use laneyard_core::records::CompositionKey;
use laneyard_core::{Model, Sketch};

use super::Settings;
use super::run::Side;
use super::trace::Job;
use crate::site::key;

/// The year 9000, which leaves room for any lease.
const LAST_SECOND: u64 = 222_000_000_000;

pub(super) struct Pool {
    sketch: Sketch,
    /// These spare the planner the requests that could not fit.
    free: u32,
    hosts: usize,
    held: BTreeMap<usize, u32>,
    server_gpus: u32,
    settings: Settings,
}

/// A job has a composition for the hosts that it fills, and one for the rest of its GPUs.
fn names(number: usize) -> [CompositionKey; 2] {
    ["full", "rest"].map(|part| key(&format!("{number}-{part}")))
}

impl Pool {
    pub(super) fn new(
        model: Model,
        (gpus, hosts): (u32, usize),
        server_gpus: u32,
        settings: &Settings,
    ) -> Self {
        let (sketch, held) = (Sketch::new(model), BTreeMap::new());
        Self { sketch, free: gpus, hosts, held, server_gpus, settings: settings.clone() }
    }

    /// Returns whether it is split.
    fn compose(
        &mut self,
        name: &CompositionKey,
        (hosts, count): (u32, u32),
        job: &Job,
        now: u64,
    ) -> Option<bool> {
        if hosts * count == 0 {
            return Some(false);
        }
        if hosts > HOSTS_PER_COMPOSITION || count > DEVICES_PER_HOST {
            return None;
        }
        let lease = job.limit.filter(|_| self.settings.has_leases).map(Duration::from_secs);
        let spec = Spec {
            name: None,
            hosts: Hosts::Selected { count: hosts, labels: Labels::default() },
            devices: vec![DeviceRequest {
                kind: Kind::Gpu,
                count,
                model: None,
                locality: None,
                ids: Vec::new(),
            }],
            memory: Vec::new(),
            storage: Vec::new(),
            lease: lease.map(|it| Period((it + self.settings.compose_time).min(LEASE))),
            labels: Labels::default(),
        };
        let now = Timestamp::UNIX_EPOCH + Duration::from_secs(now.min(LAST_SECOND));
        let shares = self.sketch.compose(name, spec, now)?;
        let mut gpus = shares.iter().map(|all| all.iter().filter(|it| it.id.kind == Kind::Gpu));
        Some(gpus.any(|mut gpus| {
            let first = gpus.next().map(|it| &it.place.port.switch);
            gpus.any(|it| Some(&it.place.port.switch) != first)
        }))
    }
}

impl Side for Pool {
    fn start(&mut self, number: usize, job: &Job, now: u64) -> Option<bool> {
        let (each, [full, rest]) = (self.server_gpus, names(number));
        if job.gpus > self.free || job.gpus.div_ceil(each) as usize > self.hosts {
            return None;
        }
        let is_split = self.compose(&full, (job.gpus / each, each), job, now)?;
        let Some(is_rest_split) = self.compose(&rest, (1, job.gpus % each), job, now) else {
            self.sketch.release(&full);
            return None;
        };
        self.held.insert(number, job.gpus);
        self.free -= job.gpus;
        Some(is_split || is_rest_split)
    }

    fn end(&mut self, number: usize) {
        self.free += self.held.remove(&number).unwrap_or(0);
        names(number).iter().for_each(|name| self.sketch.release(name));
    }
}
