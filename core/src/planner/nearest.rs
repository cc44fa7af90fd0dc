//! The request nearest to a refused one that fits now.

use laneyard_api::{DeviceRef, DeviceRequest, Gds, Hosts, Labels, Layout, Spec};

use super::pool::View;
use super::refusal::Obstruction;
use super::{attempt, suits};
use crate::model::Model;
use crate::model::records::CompositionKey;

/// How often a request is relaxed in search of one that fits.
const RELAXATIONS: usize = 24;

pub(super) fn nearest(
    model: &Model,
    key: &CompositionKey,
    mut spec: Spec,
    first: &Obstruction,
) -> Option<Spec> {
    let was_named = matches!(spec.hosts, Hosts::Named(_));
    first.relax(model, key, &mut spec)?;
    for _ in 0..RELAXATIONS {
        spec.devices.retain(|request| request.count > 0);
        match attempt(model, key, &spec, View::Now) {
            Ok(_)
                if spec.devices.is_empty() && spec.memory.is_empty() && spec.storage.is_empty() =>
            {
                return None;
            }
            Ok(plan) if was_named => {
                let hosts = Hosts::Named(plan.into_iter().map(|share| share.host).collect());
                return Some(Spec { hosts, ..spec });
            }
            Ok(_) => return Some(spec),
            Err(next) => next.relax(model, key, &mut spec)?,
        }
    }
    None
}

impl Obstruction {
    /// Gives up as little of the request as gets it past this obstacle.
    fn relax(&self, model: &Model, key: &CompositionKey, spec: &mut Spec) -> Option<()> {
        match self {
            // With too few to give each host even one, fewer hosts get all that they asked for.
            Self::Devices { request, hosts, available, .. }
                if (1..hosts.len()).contains(available) =>
            {
                let served = (available / request.count as usize).max(1);
                match &mut spec.hosts {
                    Hosts::Named(names) => names.truncate(served),
                    Hosts::Selected { count, .. } => *count = u32::try_from(served).ok()?,
                }
            }
            Self::Devices { entry, purpose: Some(_), hosts, available, .. } => {
                let scratch = &mut spec.storage[entry - spec.devices.len()].scratch;
                let each = u32::try_from(available / hosts.len()).ok().filter(|each| *each > 0)?;
                (scratch.drives, scratch.size, scratch.throughput) = (Some(each), None, None);
            }
            // Only RAID may be in the way, and then a mount for each drive is direct.
            Self::Gds { entry, .. } => {
                let (at, mut apart) = (entry - spec.devices.len(), spec.clone());
                let entry = &mut apart.storage[at];
                let can_split = entry.is_scratch() && entry.sources().next().is_none();
                entry.layout = can_split.then_some(Layout::Separate);
                match attempt(model, key, &apart, View::Now) {
                    Ok(_) => *spec = apart,
                    Err(_) => spec.storage[at].gds = Gds::Prefer,
                }
            }
            Self::Memory(lack) => lack.relax(spec)?,
            Self::Mount { .. } | Self::Volume { .. } | Self::Source { .. } => return None,
            Self::Devices { entry, hosts, available, .. } => {
                let request = &mut spec.devices[*entry];
                let each = u32::try_from(available / hosts.len()).ok()?;
                if each > 0 || request.model.take().is_none() {
                    request.count = each;
                }
            }
            Self::Locality { entry, .. } => spec.devices[*entry].locality = None,
            Self::Device { device, .. } => {
                let id = model.device(device).ok()?.id;
                let is_it = |other: &DeviceRef| model.device(other).is_ok_and(|it| it.id == id);
                let request = spec.devices.iter_mut().find(|it| it.ids.iter().any(is_it))?;
                request.ids.retain(|other| !is_it(other));
                let count = u32::try_from(request.ids.len()).ok()?;
                let any =
                    DeviceRequest { count: request.count - count, ids: vec![], ..request.clone() };
                request.count = count;
                spec.devices.push(any);
            }
            Self::Hosts { available, .. } => {
                let Hosts::Selected { count, .. } = &mut spec.hosts else { return None };
                *count = u32::try_from(*available).ok().filter(|count| *count > 0)?;
            }
            Self::Host { host, .. } => match &mut spec.hosts {
                Hosts::Named(names) if names.len() > 1 => names.retain(|name| name != host),
                Hosts::Named(_) => {
                    spec.hosts = Hosts::Selected { count: 1, labels: Labels::default() }
                }
                Hosts::Selected { .. } => return None,
            },
            Self::HostLimit { needed, limit, .. } => {
                let request = spec.devices.iter_mut().max_by_key(|request| request.count)?;
                // By halves, because a device that goes may take its port's others with it.
                let fewer = u32::try_from((needed - limit).div_ceil(2)).ok()?;
                request.count = request.count.saturating_sub(fewer);
                request.ids.truncate(request.count as usize);
            }
            Self::Port { device, .. } | Self::Power { device, .. } => {
                let is_it =
                    |other: &DeviceRef| model.device(other).is_ok_and(|it| it.id == *device);
                let chose_it = |it: &&mut DeviceRequest| match &it.ids[..] {
                    [] => suits(it, &model.devices[device]),
                    ids => ids.iter().any(is_it),
                };
                let request = spec
                    .devices
                    .iter_mut()
                    .filter(chose_it)
                    .max_by_key(|it| (it.ids.len(), it.model.is_some()))?;
                request.ids.retain(|other| !is_it(other));
                request.count -= 1;
            }
        }
        Some(())
    }
}
