//! Where a new region can go.
//!
//! Every port between the processor and a piece spends one decoder on its region. Linux commits a
//! port's decoders in order, at rising addresses. One that is given up while a later one stays is
//! lost to it, and so are all the free ones, until the later one has gone too.

use std::path::Path;

use laneyard_api::{ByteSize, Span, list};

use super::bus::{Bus, Object, Window, firmware_ram};
use super::look::Piece;

/// Hosts that share a region must stripe it alike, or each would see the bytes in another order.
pub(super) const STRIPE_BYTES: u64 = 256;

pub(super) struct Placement {
    pub(super) window: Window,
    pub(super) stripe_bytes: u64,
    /// Linux takes the lowest addresses that fit. Regions of these sizes, made in this order, keep
    /// it from those that are not aligned to a block, or are below a region that is there already.
    pub(super) padding: Vec<u64>,
}

pub(super) struct Need<'a> {
    pub(super) pieces: &'a [Piece],
    pub(super) bytes: u64,
    pub(super) alignment: u64,
    pub(super) is_shared: bool,
}

pub(super) fn place(root: &Path, bus: &Bus, need: &Need) -> Result<Placement, String> {
    let floor =
        need.pieces.iter().try_fold(0, |it, piece| floor(bus, piece).map(|at| at.max(it)))?;
    let mut largest = None;
    for window in bus.windows()? {
        let stripe_bytes = match window.bridges.len() {
            1 => STRIPE_BYTES,
            _ => window.decoder.number("interleave_granularity")?,
        };
        let mut stripes = need.pieces.iter().zip(window.bridges.iter().cycle());
        if !need.pieces.len().is_multiple_of(window.bridges.len())
            || !stripes.all(|(piece, bridge)| piece.memdev.0.starts_with(bridge))
            || need.is_shared && stripe_bytes != STRIPE_BYTES
        {
            continue;
        }
        let mut taken = firmware_ram(root);
        for region in bus.children(&window.decoder, "region") {
            taken.push(region.addresses("resource")?);
        }
        let holes = window.addresses.without(taken);
        for (at, hole) in holes.iter().enumerate() {
            let start = hole.offset.max(floor).checked_next_multiple_of(need.alignment);
            let room = Span::between(start.unwrap_or(u64::MAX), hole.end());
            largest = largest.max(Some(room.size));
            if room.size >= need.bytes {
                let lower = holes[..at].iter().map(|it| it.size).chain([room.offset - hole.offset]);
                let padding = lower.filter(|size| *size > 0).collect();
                return Ok(Placement { window, stripe_bytes, padding });
            }
        }
        largest = largest.or(Some(0));
    }
    Err(match largest {
        Some(largest) => format!(
            "it needs {} of addresses in one stretch, and the host's CXL windows have {}",
            ByteSize(need.bytes),
            ByteSize(largest)
        ),
        None => format!(
            "the host's firmware has no CXL window that leads to slot {}",
            list(need.pieces.iter().map(|piece| piece.slot))
        ),
    })
}

/// The lowest address at which every port above a piece can take another region.
fn floor(bus: &Bus, piece: &Piece) -> Result<u64, String> {
    let ports = bus.all("port").filter(|port| piece.endpoint.0.starts_with(&port.0));
    let mut floor = 0;
    for port in ports {
        let decoders = bus.children(port, "decoder");
        let regions = decoders.iter().map(|it| it.text("region")).collect::<Result<Vec<_>, _>>()?;
        let used = regions.iter().take_while(|it| it.is_some()).count();
        let later: Vec<_> = regions[used..].iter().flatten().collect();
        let port = format!("{} above slot {}", port.name(), piece.slot);
        if !later.is_empty() {
            return Err(format!(
                "CXL {port} has given up older memory while keeping {}, and Linux maps nothing \
                 more through it until that has been given up too",
                list(later)
            ));
        }
        if used == decoders.len() {
            return Err(format!(
                "CXL {port} has no decoder left of its {used}, one for each range"
            ));
        }
        let end = |decoder: &Object| decoder.addresses("start").map(Span::end);
        floor = floor.max(decoders[..used].last().map(end).transpose()?.unwrap_or(0));
    }
    Ok(floor)
}
