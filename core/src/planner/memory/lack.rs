//! What stands in the way of memory: in words, in amounts, and as the least to give up.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::{
    ByteSize, DECODER_BYTES, HostName, Kind, MemoryRequest, Obstacle, ObstacleKind, Spec,
};

use crate::model::Model;
use crate::model::records::{Device, Holder};
use crate::planner::pool::View;
use crate::planner::refusal::Obstruction;

#[derive(Debug)]
pub(in crate::planner) enum Lack {
    /// The amounts are for all the hosts together.
    Bytes {
        entry: usize,
        request: MemoryRequest,
        hosts: Vec<HostName>,
        held: u64,
        free: u64,
        limits: BTreeSet<String>,
    },
    Window {
        entry: usize,
        host: HostName,
        needed: u64,
        window: u64,
    },
    Region {
        why: String,
    },
    /// The host maps in order, and the change is out of it.
    Order {
        host: HostName,
        why: String,
    },
}

impl From<Lack> for Obstruction {
    fn from(lack: Lack) -> Self {
        Self::Memory(Box::new(lack))
    }
}

pub(super) fn amounts(what: ObstacleKind, requested: u64, available: u64) -> Obstacle {
    let bytes = |amount| Some(usize::try_from(amount).unwrap_or(usize::MAX));
    let kind = Some(Kind::Memory);
    Obstacle {
        kind,
        requested: bytes(requested),
        available: bytes(available),
        ..Obstacle::new(what)
    }
}

/// Where the rest of these devices' chunks have gone.
pub(super) fn whereabouts<'a>(
    model: &Model,
    devices: impl Iterator<Item = &'a Device>,
) -> Vec<String> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for device in devices {
        let mut add = |what: &str, bytes| *sums.entry(what.to_owned()).or_default() += bytes;
        let hindrance = model.hindrance(device).map(|(state, why)| format!("{state}: {why}"));
        let mut free: u64 = model.holes(device).iter().map(|hole| hole.size).sum();
        let mut poisoned = device.whole_span().size.saturating_sub(free);
        for piece in model.pieces_on(device.id) {
            poisoned = poisoned.saturating_sub(piece.span.size);
            match piece.holder {
                Holder::Bank(_) => add("claimed", piece.span.size),
                Holder::Region(_) => add("in regions", piece.span.size),
                Holder::Waste(_)
                    if model.loans_of(device).any(|it| it.span == piece.span)
                        && model.banks_with(piece).is_empty() =>
                {
                    add("foreign", piece.span.size);
                }
                Holder::Waste(_) if hindrance.is_some() => free += piece.span.size,
                Holder::Waste(_) => add("dirty", piece.span.size),
            }
        }
        add("poisoned", poisoned);
        hindrance.into_iter().for_each(|why| add(&why, free));
    }
    let notes = sums.into_iter().filter(|(_, bytes)| *bytes > 0);
    notes.map(|(what, bytes)| format!("{} {what}", ByteSize(bytes))).collect()
}

impl Lack {
    pub(in crate::planner) fn describe(&self, model: &Model, view: View) -> String {
        match self {
            Self::Bytes { request, hosts, held, free, limits, .. } => {
                let size =
                    request.size.map(|size| ByteSize(size.0.saturating_mul(hosts.len() as u64)));
                let needed = MemoryRequest { size, owner: None, ..request.clone() };
                let who = match &hosts[..] {
                    [host] => format!("{host} needs {needed}"),
                    _ => format!("{} hosts need {needed} in all", hosts.len()),
                };
                let has = match (held, hosts.len()) {
                    (0, _) => String::new(),
                    (_, 1) => format!(" and has {}", ByteSize(*held)),
                    _ => format!(" and have {}", ByteSize(*held)),
                };
                let fabrics: BTreeSet<_> =
                    hosts.iter().flat_map(|host| model.adapters(host)).map(|(it, _)| it).collect();
                let reach = fabrics.into_iter().flat_map(|fabric| model.memory_in(fabric));
                let reach =
                    reach.map(|(device, _)| device).filter(|it| it.present && view == View::Now);
                let mut notes = whereabouts(model, reach);
                notes.extend(limits.iter().take(3).cloned());
                let notes = if notes.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", notes.join("; "))
                };
                let amount = if *free == 0 {
                    "none".to_owned()
                } else {
                    format!("only {}", ByteSize(*free))
                };
                let state = match view {
                    _ if !limits.is_empty() => "to be had",
                    View::Now => "free",
                    View::Idle => "within reach",
                };
                let how = if request.interleave.is_some() { " in equal pieces" } else { "" };
                format!("{who}{has}, but {amount} is {state}{how}{notes}")
            }
            Self::Window { host, needed, window, .. } => format!(
                "{host} would need a CXL window of {}{} but it has {}. Set a larger one in its \
                 firmware setup",
                ByteSize(*needed),
                if view == View::Now { ", counting what it has now," } else { "," },
                ByteSize(*window)
            ),
            Self::Region { why } | Self::Order { why, .. } => why.clone(),
        }
    }

    pub(in crate::planner) fn obstacle(&self) -> Obstacle {
        match self {
            Self::Bytes { request, hosts, held, free, .. } => {
                let requested =
                    request.size.unwrap_or_default().0.saturating_mul(hosts.len() as u64);
                let host = hosts.first().filter(|_| hosts.len() == 1).cloned();
                Obstacle { host, ..amounts(ObstacleKind::Memory, requested, held + free) }
            }
            Self::Window { host, needed, window, .. } => Obstacle {
                host: Some(host.clone()),
                ..amounts(ObstacleKind::CxlWindow, *needed, *window)
            },
            Self::Region { .. } => Obstacle::new(ObstacleKind::Region),
            Self::Order { host, .. } => {
                Obstacle { host: Some(host.clone()), ..Obstacle::new(ObstacleKind::Host) }
            }
        }
    }

    pub(in crate::planner) fn relax(&self, spec: &mut Spec) -> Option<()> {
        let (entry, fits) = match self {
            Self::Bytes { entry, hosts, held, free, .. } => {
                (*entry, (held + free) / hosts.len() as u64)
            }
            Self::Window { entry, needed, window, .. } => {
                (*entry, spec.memory[*entry].size?.0.saturating_sub(needed - window))
            }
            Self::Region { .. } | Self::Order { .. } => return None,
        };
        let asked = spec.memory[entry].size?.0;
        // One host's rounding up can leave the next short, though there is enough for both.
        let fits = if fits < asked { fits } else { asked - asked.div_ceil(8) };
        let step = if fits >= 16 << 30 { 1 << 30 } else { DECODER_BYTES };
        match fits / step * step {
            0 if spec.memory[entry].interleave.take().is_some() => {}
            0 => drop(spec.memory.remove(entry)),
            size => spec.memory[entry].size = Some(ByteSize(size)),
        }
        Some(())
    }
}
