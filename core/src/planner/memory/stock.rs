//! The allocator: which free chunks make up an amount.
//!
//! It takes from the smallest hole that is enough, and failing that all of the largest. So large
//! holes stay whole, and an amount comes in as few pieces as it can.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use laneyard_api::{DECODER_BYTES, DeviceId, MemoryFacts, Partitioning, Span};

use crate::model::Model;
use crate::model::records::Device;
use crate::planner::basket::group_by;
use crate::planner::pool::View;

/// What is free of the devices that a plan has looked at, less what it has taken.
#[derive(Clone, Default)]
pub(in crate::planner) struct Stock(BTreeMap<DeviceId, Shelf>);

#[derive(Clone)]
struct Shelf {
    holes: Vec<Span>,
    pieces: u32,
}

/// Pieces of one size on as many devices, to be striped in this order.
#[derive(Clone, Debug)]
pub(super) struct Cut<'a> {
    pub(super) pieces: Vec<(&'a Device, Span)>,
    /// How much of each a host can map, which of a device that is bound whole may not be all.
    pub(super) each: u64,
}

impl Cut<'_> {
    pub(super) fn size(&self) -> u64 {
        self.each * self.pieces.len() as u64
    }
}

/// What a piece's size must be a multiple of, for a host that maps `step` at a time.
pub(super) fn granule(facts: &MemoryFacts, step: u64) -> u64 {
    match facts.partitioning {
        Partitioning::Whole => facts.chunk.0,
        Partitioning::Logical | Partitioning::Dynamic => facts.chunk.0.max(step).max(DECODER_BYTES),
    }
}

impl Stock {
    pub(super) fn look_at(&mut self, model: &Model, device: &Device, view: View) {
        self.0.entry(device.id).or_insert_with(|| match view {
            View::Idle => Shelf { holes: vec![device.whole_span()], pieces: 0 },
            View::Now if model.hindrance(device).is_some() => {
                Shelf { holes: Vec::new(), pieces: 0 }
            }
            View::Now => Shelf {
                holes: model.holes(device),
                pieces: model.pieces_on(device.id).count().try_into().unwrap_or(u32::MAX),
            },
        });
    }

    pub(super) fn is_out_of_pieces(&self, device: &Device, facts: &MemoryFacts) -> bool {
        let shelf = &self.0[&device.id];
        shelf.pieces >= facts.max_pieces && !shelf.holes.is_empty()
    }

    /// The largest piece that each hole of a device could give.
    fn offers(&self, device: &Device, facts: &MemoryFacts, step: u64) -> Vec<Span> {
        let (shelf, granule) = (&self.0[&device.id], granule(facts, step));
        let alignment = facts.alignment.0.max(facts.chunk.0);
        let offer = |hole: &Span| {
            let offset = hole.offset.next_multiple_of(alignment);
            let most = if facts.has_fixed_pieces { facts.chunk.0 } else { u64::MAX };
            Span { offset, size: hole.end().saturating_sub(offset).min(most) / granule * granule }
        };
        let holes = shelf.holes.iter().filter(|_| shelf.pieces < facts.max_pieces);
        holes.map(offer).filter(|offer| offer.size >= step).collect()
    }

    /// The best next cut towards `wanted` bytes, over `ways` of these devices. It may be less.
    pub(super) fn choose<'a>(
        &self,
        devices: &[(&'a Device, &MemoryFacts)],
        (wanted, ways): (u64, usize),
        step: u64,
    ) -> Option<Cut<'a>> {
        let alike = group_by(devices, |(device, facts)| {
            (&device.place.fabric, facts.partitioning, granule(facts, step), facts.can_sanitize)
        });
        let cuts = alike.into_iter().filter_map(|((_, partitioning, granule, _), devices)| {
            let share = wanted.div_ceil(ways as u64).next_multiple_of(granule);
            let rank = |offer: &Span| (share.saturating_sub(offer.size), offer.size);
            let best = devices.into_iter().filter_map(|(device, facts)| {
                Some((*device, self.offers(device, facts, step).into_iter().min_by_key(rank)?))
            });
            let mut best: Vec<_> = best.collect();
            best.sort_by_key(|(_, offer)| rank(offer));
            let mut pieces = best.get(..ways)?.to_vec();
            let holes: u64 = pieces.iter().map(|(_, offer)| offer.size).sum();
            let size = pieces.iter().map(|(_, offer)| offer.size).min()?.min(share);
            pieces.iter_mut().for_each(|(_, span)| span.size = size);
            pieces.sort_by_key(|(device, _)| device.id);
            let cut = Cut { pieces, each: size / step * step };
            // A whole device that is too large is the last resort: what is over is lost to others.
            let excess = cut.size().saturating_sub(wanted);
            let is_lavish = partitioning == Partitioning::Whole && excess >= step * ways as u64;
            let rank = (
                is_lavish,
                wanted.saturating_sub(cut.size()),
                excess,
                holes,
                Reverse(partitioning),
            );
            Some((rank, cut))
        });
        cuts.min_by_key(|(rank, _)| *rank).map(|(_, cut)| cut)
    }

    pub(super) fn take(&mut self, cut: &Cut) {
        for (device, span) in &cut.pieces {
            let Some(shelf) = self.0.get_mut(&device.id) else { continue };
            shelf.holes = shelf.holes.iter().flat_map(|hole| hole.without([*span])).collect();
            shelf.pieces += 1;
        }
    }
}
