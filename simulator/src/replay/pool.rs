//! The pool, as the real planner fills it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::limits::{DEVICES_PER_HOST, HOSTS_PER_COMPOSITION, LEASE};
use laneyard_api::{DeviceRequest, Hosts, Kind, Labels, Period, Spec};
use laneyard_core::records::CompositionKey;
use laneyard_core::{Model, Sketch};

use super::run::Side;
use super::trace::Job;
use super::{Settings, shape};
use crate::site::key;

/// The year 9000, which leaves room for any lease.
const LAST_SECOND: u64 = 222_000_000_000;

pub(super) struct Pool {
    sketch: Sketch,
    /// These spare the planner the requests that could not fit.
    free: u32,
    held: BTreeMap<usize, u32>,
    server_gpus: u32,
    settings: Settings,
}

fn name(number: usize) -> CompositionKey {
    key(&number.to_string())
}

impl Pool {
    pub(super) fn new(model: Model, gpus: u32, server_gpus: u32, settings: &Settings) -> Self {
        let (sketch, held) = (Sketch::new(model), BTreeMap::new());
        Self { sketch, free: gpus, held, server_gpus, settings: settings.clone() }
    }
}

impl Side for Pool {
    fn start(&mut self, number: usize, job: &Job, now: u64) -> Option<bool> {
        let (hosts, count) = shape(job, self.server_gpus);
        if hosts * count > self.free || hosts > HOSTS_PER_COMPOSITION || count > DEVICES_PER_HOST {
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
        let shares = self.sketch.compose(&name(number), spec, now)?;
        self.held.insert(number, hosts * count);
        self.free -= hosts * count;
        let mut gpus = shares.iter().map(|all| all.iter().filter(|it| it.id.kind == Kind::Gpu));
        Some(gpus.any(|mut gpus| {
            let first = gpus.next().map(|it| &it.place.port.switch);
            gpus.any(|it| Some(&it.place.port.switch) != first)
        }))
    }

    fn end(&mut self, number: usize) {
        self.free += self.held.remove(&number).unwrap_or(0);
        self.sketch.release(&name(number));
    }
}
