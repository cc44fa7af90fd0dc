//! Turns a failed plan into a refusal: the obstacle, the amounts, whether waiting could help, and
//! the nearest request that fits.

use std::collections::BTreeSet;

use laneyard_api::rest::DeviceState;
use laneyard_api::{
    ByteSize, ChassisName, Code, DeviceId, DeviceRef, DeviceRequest, Gds, HostName, Hosts,
    Locality, Obstacle, ObstacleKind, Problem, Spec, StorageRequest, count_of, list,
};
use laneyard_topology::Misfit;

use super::basket::group_by;
use super::memory::Lack;
use super::nearest::nearest;
use super::pool::View;
use super::{attempt, suits};
use crate::model::Model;
use crate::model::records::{CompositionKey, Device};

pub(super) const POOLED_DEVICE: &str = "pooled device";

#[derive(Debug)]
pub(super) enum Obstruction {
    /// `available` is for all the hosts together.
    Devices {
        entry: usize,
        request: DeviceRequest,
        /// The storage entry that the drives are for.
        purpose: Option<Box<StorageRequest>>,
        hosts: BTreeSet<HostName>,
        available: usize,
    },
    Locality {
        entry: usize,
        request: DeviceRequest,
        host: HostName,
        available: usize,
    },
    Device {
        device: DeviceRef,
        why: String,
    },
    Hosts {
        hosts: Hosts,
        available: usize,
    },
    Host {
        host: HostName,
        why: String,
    },
    HostLimit {
        host: HostName,
        needed: usize,
        limit: usize,
        what: &'static str,
    },
    /// `slot` is the best port that is left, and `fitting` how many would do but go to others.
    Port {
        host: HostName,
        device: DeviceId,
        slot: u16,
        misfit: Misfit,
        fitting: usize,
    },
    Power {
        chassis: ChassisName,
        device: DeviceId,
        needed: u32,
        budget: u32,
    },
    Mount {
        host: HostName,
        why: String,
    },
    Volume {
        why: String,
    },
    Source {
        why: String,
    },
    Memory(Box<Lack>),
    Gds {
        entry: usize,
        host: HostName,
        why: String,
    },
}

pub(super) fn explain(
    model: &Model,
    key: &CompositionKey,
    spec: &Spec,
    now: Obstruction,
) -> Problem {
    let nearest = nearest(model, key, spec.clone(), &now);
    let mut problem = verdict(model, now, attempt(model, key, spec, View::Idle).err());
    if let Some(nearest) = nearest {
        let stop = if problem.detail.ends_with('?') { "" } else { "." };
        let tight = |spec: &Spec| spec.devices.iter().filter(|it| it.locality.is_some()).count();
        let apart = if tight(&nearest) < tight(spec) { ", further apart" } else { "" };
        let strict = |spec: &Spec| spec.storage.iter().filter(|it| it.gds == Gds::Require).count();
        let laxer = if strict(&nearest) < strict(spec) { ", with `gds: prefer`" } else { "" };
        problem.detail +=
            &format!("{stop} The nearest request that fits now is {nearest}{apart}{laxer}");
        problem.nearest = serde_json::to_value(nearest).ok().map(Box::new);
    }
    problem
}

/// What would stand in the way even of an idle rack outranks what does now.
pub(super) fn verdict(model: &Model, now: Obstruction, ever: Option<Obstruction>) -> Problem {
    let (code, found, view) = match ever {
        // It is the host's doing either way, and this one names a GPU that is really on offer.
        Some(Obstruction::Gds { .. }) if matches!(now, Obstruction::Gds { .. }) => {
            (Code::Unsatisfiable, now, View::Now)
        }
        Some(ever) => (Code::Unsatisfiable, ever, View::Idle),
        None => (Code::InsufficientCapacity, now, View::Now),
    };
    let obstacle = Some(Box::new(found.obstacle(model)));
    Problem { obstacle, ..code.because(found.describe(model, view)) }
}

impl Obstruction {
    pub(super) fn describe(&self, model: &Model, view: View) -> String {
        match self {
            Self::Devices { request, purpose, hosts, available, .. } => {
                let mut needed = count_of(hosts.len() * request.count as usize, request.noun());
                if let Some(StorageRequest { mount, scratch, .. }) = purpose.as_deref() {
                    needed += &match (scratch.size, scratch.throughput) {
                        (None, None) => format!(" for {mount}"),
                        _ => format!(" of one model and known size for {mount} ({scratch})"),
                    };
                }
                let who = match hosts.first() {
                    Some(host) if hosts.len() == 1 => format!("{host} needs {needed}"),
                    _ => format!("{} hosts need {needed} in all", hosts.len()),
                };
                let fabrics = hosts.iter().flat_map(|host| model.adapters(host)).map(|(it, _)| it);
                let fabrics: BTreeSet<_> = fabrics.collect();
                let reach = fabrics.into_iter().flat_map(|fabric| model.devices_in(fabric));
                let reach = reach.filter(|it| it.present && it.id.kind == request.kind).collect();
                format!("{who}, but {}", shortage(model, request, reach, *available, view))
            }
            Self::Locality { request, host, available, .. } => {
                let area = request.locality.unwrap_or(Locality::Switch);
                let free = if view == View::Now { " free" } else { "" };
                format!("{host} needs {request}, but no {area} has more than {available}{free}")
            }
            Self::Hosts { hosts, available } => {
                let able = if view == View::Now {
                    "online, cabled and open to this tenant"
                } else {
                    "known, cabled, able to hot-plug and open to this tenant"
                };
                format!("the request is for {hosts}, but {} {able}", only(*available))
            }
            Self::HostLimit { host, needed, limit, what } => {
                let others = if view == View::Now { ", counting what it has now," } else { "" };
                let setting = if *what == POOLED_DEVICE { " (`max_devices`)" } else { "" };
                format!(
                    "{host} would need {}{others} but its limit is {limit}{setting}",
                    count_of(needed, what)
                )
            }
            Self::Port { host, device, slot, misfit, fitting } => {
                let (needs, has, fix) = misfit_in_words(*misfit);
                let port = match fitting {
                    0 if view == View::Idle => format!("the best hot-plug port of {host}"),
                    0 => format!("the best free hot-plug port of {host}"),
                    _ => format!(
                        "{host} has only {} like that, and the next best",
                        count_of(fitting, "port")
                    ),
                };
                let model = &model.devices[device].model;
                format!(
                    "{device} ({model}) needs {needs}, but {port}, slot {slot}, has {has}. {fix}"
                )
            }
            Self::Power { chassis, needed, budget, .. } => {
                let others = if view == View::Now { ", counting what it has lent," } else { "" };
                format!(
                    "{chassis} would have to supply {needed} W{others} but its budget is {budget} W (`power_budget`)"
                )
            }
            Self::Memory(lack) => lack.describe(model, view),
            Self::Gds { host, why, .. } => format!("GDS is required, but on {host} {why}"),
            Self::Device { why, .. }
            | Self::Host { why, .. }
            | Self::Mount { why, .. }
            | Self::Source { why }
            | Self::Volume { why } => why.clone(),
        }
    }

    fn obstacle(&self, model: &Model) -> Obstacle {
        let amounts = |what, requested, available| Obstacle {
            requested: Some(requested),
            available: Some(available),
            ..Obstacle::new(what)
        };
        let of = |request: &DeviceRequest, host: Option<&HostName>, amounts| Obstacle {
            host: host.cloned(),
            kind: Some(request.kind),
            model: request.model.as_ref().map(ToString::to_string),
            ..amounts
        };
        match self {
            Self::Devices { request, hosts, available, .. } => {
                let requested = hosts.len() * request.count as usize;
                let host = hosts.first().filter(|_| hosts.len() == 1);
                of(request, host, amounts(ObstacleKind::Devices, requested, *available))
            }
            Self::Locality { request, host, available, .. } => {
                let requested = request.count as usize;
                of(request, Some(host), amounts(ObstacleKind::Locality, requested, *available))
            }
            Self::Device { device, .. } => Obstacle {
                device: model.device(device).ok().map(|device| device.id),
                ..Obstacle::new(ObstacleKind::Device)
            },
            Self::Hosts { hosts, available } => {
                amounts(ObstacleKind::Hosts, hosts.count(), *available)
            }
            Self::Host { host, .. } => {
                Obstacle { host: Some(host.clone()), ..Obstacle::new(ObstacleKind::Host) }
            }
            Self::Mount { host, .. } => {
                Obstacle { host: Some(host.clone()), ..Obstacle::new(ObstacleKind::Mount) }
            }
            Self::Gds { host, .. } => {
                Obstacle { host: Some(host.clone()), ..Obstacle::new(ObstacleKind::Gds) }
            }
            Self::Memory(lack) => lack.obstacle(),
            Self::Source { .. } => Obstacle::new(ObstacleKind::Source),
            Self::Volume { .. } => Obstacle::new(ObstacleKind::Volume),
            Self::HostLimit { host, needed, limit, .. } => Obstacle {
                host: Some(host.clone()),
                ..amounts(ObstacleKind::HostLimit, *needed, *limit)
            },
            Self::Port { host, device, misfit, .. } => {
                let bytes = |size: ByteSize| usize::try_from(size.0).unwrap_or(usize::MAX);
                let amounts = match *misfit {
                    Misfit::Window { has, needed, .. } => {
                        amounts(ObstacleKind::Window, bytes(needed), bytes(has))
                    }
                    Misfit::BusNumbers { has, needed } => {
                        amounts(ObstacleKind::BusNumbers, needed.into(), has.into())
                    }
                };
                Obstacle { host: Some(host.clone()), device: Some(*device), ..amounts }
            }
            Self::Power { device, needed, budget, .. } => Obstacle {
                device: Some(*device),
                ..amounts(ObstacleKind::Power, *needed as usize, *budget as usize)
            },
        }
    }
}

/// What is needed, what there is, and the setting to change.
fn misfit_in_words(misfit: Misfit) -> (String, String, String) {
    let fix = |option: String| {
        format!(
            "Reserve more in the host's firmware setup or with the kernel option `pci={option}`, \
             or set `hot_plug: false` to attach it at boot"
        )
    };
    match misfit {
        Misfit::BusNumbers { has, needed } => (
            format!("{needed} bus numbers for its card's own switch"),
            has.to_string(),
            fix(format!("assign-busses,hpbussize={needed}")),
        ),
        Misfit::Window { has, needed, prefetchable } => {
            let (kind, option) = match prefetchable {
                true => ("a prefetchable", "hpmmioprefsize"),
                false => ("an ordinary", "hpmmiosize"),
            };
            let size = match needed.0.div_ceil(1 << 20).next_power_of_two() {
                mebibytes @ ..1024 => format!("{mebibytes}M"),
                mebibytes => format!("{}G", mebibytes >> 10),
            };
            // Rounding could make the two sizes look the same.
            let has = match has.to_string() {
                same if same == needed.to_string() => {
                    format!("{} less", ByteSize(needed.0 - has.0))
                }
                has => has,
            };
            (
                format!("{kind} window of {needed} with its alignment"),
                has,
                fix(format!("realloc,{option}={size}")),
            )
        }
    }
}

pub(super) fn only(count: usize) -> String {
    match count {
        0 => "none is".to_owned(),
        1 => "only 1 is".to_owned(),
        _ => format!("only {count} are"),
    }
}

/// Says how many there are, and where the rest have gone. `reach` is all devices of the kind.
fn shortage(
    model: &Model,
    request: &DeviceRequest,
    reach: Vec<&Device>,
    available: usize,
    view: View,
) -> String {
    let (suitable, others): (Vec<_>, Vec<_>) = reach.into_iter().partition(|it| suits(request, it));
    let mut notes = Vec::new();
    let set_aside = suitable.iter().filter(|it| model.reserver_of(it.id).is_some()).count();
    if set_aside > 0 {
        notes.push(format!("{set_aside} set aside for particular tenants"));
    }
    if view == View::Now {
        for (state, devices) in group_by(&suitable, |device| model.standing(device).0) {
            let reason = model.standing(devices[0]).1.map(|why| format!(": {why}"));
            if state != DeviceState::Free {
                notes.push(format!("{} {state}{}", devices.len(), reason.unwrap_or_default()));
            }
        }
    } else if suitable.len() > available + set_aside {
        notes.push("the request's other entries take the rest".to_owned());
    } else if !others.is_empty() {
        let models = group_by(others, |device| device.model.clone());
        let models = models.iter().map(|(name, devices)| format!("{} {name}", devices.len()));
        notes.push(format!("the others are {}", list(models)));
    }
    let state = if view == View::Now { "available" } else { "within reach" };
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    format!("{} {state}{notes}", only(available))
}
