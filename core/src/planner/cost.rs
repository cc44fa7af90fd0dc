//! Which of two ways to fill a host is better, and the same in words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::{HostName, Hosts, Kind, Locality, Spec, count_of, list};

use super::basket::Basket;
use super::pool::{self, Area, Pool, Tie, Unit};
use crate::model::Model;
use crate::model::records::{Composition, CompositionKey};

/// One GPU for all the time that the new composition lasts. Whole numbers keep plans repeatable.
pub(super) const WHOLE_GPU: usize = 1000;

/// Lower is better, and each field outranks those after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    kept: Reverse<usize>,
    chassis: usize,
    switches: usize,
    /// Each of our paths on a link shares it with all the others there.
    traffic: usize,
    /// Devices that come along on a shared port.
    passengers: usize,
    /// The GPUs beside ours that would be free, on average, for as long as we stay. Keeping this
    /// small fills small holes, and puts together jobs that end together: both leave switches
    /// whole for large jobs.
    hole: usize,
    /// The part of that which is free now.
    gpus_left: usize,
    devices_left: usize,
}

/// The time that a plan is made for.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    now: Timestamp,
    /// How long the composition will last, if that is known.
    length: Option<Duration>,
}

impl Outlook {
    pub(super) fn new(model: &Model, key: &CompositionKey, spec: &Spec, now: Timestamp) -> Self {
        let running = model.compositions.get(key).filter(|it| it.lease.is_some());
        let left = running.and_then(|it| model.time_left(it, now));
        Self { now, length: left.or_else(|| model.lease_length(&key.tenant, spec)) }
    }

    /// For how much of that time a GPU of this other composition will be free again.
    pub(super) fn returning(self, model: &Model, other: &Composition) -> usize {
        match (model.time_left(other, self.now), self.length) {
            (None, _) => 0,
            (Some(_), None) => WHOLE_GPU,
            (Some(left), Some(length)) => {
                let free = length.saturating_sub(left).as_millis() * WHOLE_GPU as u128;
                usize::try_from(free / length.as_millis().max(1)).unwrap_or(WHOLE_GPU)
            }
        }
    }
}

/// How many GPUs, and devices in all, are free under each switch.
pub(super) struct Holes<'a>(BTreeMap<Area<'a>, (usize, usize)>);

fn count(unit: &Unit) -> (usize, usize) {
    (unit.devices.iter().filter(|it| it.id.kind == Kind::Gpu).count(), unit.devices.len())
}

fn sum(counts: impl Iterator<Item = (usize, usize)>) -> (usize, usize) {
    counts.fold((0, 0), |all, it| (all.0 + it.0, all.1 + it.1))
}

impl<'a> Holes<'a> {
    pub(super) fn of(free: &[Unit<'a>]) -> Self {
        let mut holes = BTreeMap::new();
        for unit in free {
            let hole = holes.entry(unit.area(Locality::Switch)).or_default();
            *hole = sum([*hole, count(unit)].into_iter());
        }
        Self(holes)
    }

    pub(super) fn cost(&self, pool: &Pool, basket: &Basket<'a>) -> Cost {
        let switches = basket.areas(Locality::Switch);
        let free = sum(switches.iter().filter_map(|switch| self.0.get(switch)).copied());
        let taken = sum(basket.units.iter().filter(|unit| unit.tie == Tie::Free).map(count));
        let returning: usize = switches.iter().map(|switch| pool.returning(*switch)).sum();
        Cost {
            kept: Reverse(basket.units.iter().filter(|unit| unit.tie != Tie::Free).count()),
            chassis: basket.areas(Locality::Chassis).len(),
            switches: switches.len(),
            traffic: (pool::crossings(basket.contents()).into_iter())
                .map(|(switch, ours)| ours * (ours + pool.traffic(switch)))
                .sum(),
            passengers: basket.passengers(),
            hole: (free.0 - taken.0) * WHOLE_GPU + returning,
            gpus_left: free.0 - taken.0,
            devices_left: free.1 - taken.1,
        }
    }
}

fn switches(basket: &Basket) -> String {
    let all = basket.areas(Locality::Switch);
    let noun = if all.len() == 1 { "switch" } else { "switches" };
    format!("{noun} {}", list(all.into_iter().flatten().map(|(_, name)| name)))
}

/// `rival` is the best of those under other switches.
pub(super) fn explain(best: &(Cost, Basket), rival: Option<&(Cost, Basket)>) -> Option<String> {
    let (ours, basket) = best;
    basket.units.first()?;
    let why = match rival {
        Some((theirs, other)) => {
            format!(". The next best, {}, {}", switches(other), drawback(theirs, ours))
        }
        None if basket.units.iter().all(Unit::is_held) => ", where it has them already".to_owned(),
        None if ours.switches > 1 => ": no one switch has them all free".to_owned(),
        None => ": there is no other choice".to_owned(),
    };
    Some(format!("{} gets its devices under {}{why}.", basket.host, switches(basket)))
}

fn drawback(theirs: &Cost, ours: &Cost) -> String {
    let has_leases = |it: &Cost| it.hole != it.gpus_left * WHOLE_GPU;
    let left = |what, theirs, ours| {
        format!(
            "would leave {} free there, not {ours}; large gaps are kept for large requests",
            count_of(theirs, what)
        )
    };
    if theirs.kept != ours.kept {
        "would keep fewer of the devices that it has".to_owned()
    } else if theirs.chassis != ours.chassis {
        format!("would span {} chassis, not {}", theirs.chassis, ours.chassis)
    } else if theirs.switches != ours.switches {
        format!("would span {} switches, not {}", theirs.switches, ours.switches)
    } else if theirs.traffic != ours.traffic {
        "would put more paths on busy links between switches".to_owned()
    } else if theirs.passengers != ours.passengers {
        "would tie up more devices that share a port".to_owned()
    } else if theirs.hole != ours.hole && (has_leases(theirs) || has_leases(ours)) {
        let [theirs, ours] = [theirs, ours].map(|it| it.hole as f64 / WHOLE_GPU as f64);
        format!(
            "would on average have {theirs:.1} GPUs free beside it as other leases end, not {ours:.1}; large gaps are kept for large requests"
        )
    } else if theirs.gpus_left != ours.gpus_left {
        left("GPU", theirs.gpus_left, ours.gpus_left)
    } else if theirs.devices_left != ours.devices_left {
        left("device", theirs.devices_left, ours.devices_left)
    } else {
        "would do as well".to_owned()
    }
}

/// For a plan that was made for all the hosts together.
pub(super) fn explain_sharing(basket: &Basket) -> Option<String> {
    basket.units.first()?;
    let (host, switches) = (basket.host, switches(basket));
    Some(format!("{host} gets its devices under {switches}, so that every host has enough."))
}

/// `passed_over` hosts came before it, and could not have the devices.
pub(super) fn explain_host(
    pool: &Pool,
    asked: &Hosts,
    host: &HostName,
    passed_over: usize,
) -> Option<String> {
    match asked {
        Hosts::Named(_) => None,
        _ if pool.current_hosts.contains(host) => None,
        _ if passed_over == 0 => Some(format!("{host} is the idlest host that matches.")),
        _ => Some(format!(
            "{host} is the idlest host that matches, after {passed_over} that could not have the devices."
        )),
    }
}
