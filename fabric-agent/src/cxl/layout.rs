//! How a memory device is divided, and so what can be lent of it.

use laneyard_api::{ByteSize, DECODER_BYTES, MemoryFacts, Partitioning, Span};

use super::codec::capacity::GetDcdInfo;
use super::codec::memory::{GetAllocations, GetCapacity, GetLdInfo};
use super::codec::message::Target;
use super::codec::switch::{Attached, PortState};
use super::extents::Pool;
use super::link::Link;

pub(super) const MAX_LDS: u8 = 16;
/// Such a page fits the smallest message, tunnel and all.
const LDS_PER_PAGE: u8 = 8;

pub(super) enum Layout {
    /// Nothing says how large it is.
    Opaque,
    Whole(u64),
    Logical {
        pieces: Vec<Piece>,
        capacity: u64,
    },
    Dynamic(Pool),
}

/// What is bound as one. Logical devices are taken to lie end to end, in order.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Piece {
    pub(super) ld: Option<u8>,
    pub(super) span: Span,
}

impl Piece {
    pub(super) fn target(self, port: u8) -> Target {
        self.ld.map_or(Target::Device { port }, |ld| Target::Logical { port, ld })
    }

    /// All of it, in its own addresses.
    pub(super) fn inside(self) -> Span {
        Span { offset: 0, size: self.span.size }
    }
}

async fn read_pieces(link: &Link, device: Target, count: u16) -> Result<Vec<Piece>, String> {
    let count = (u8::try_from(count).ok().filter(|it| *it <= MAX_LDS))
        .ok_or_else(|| format!("{device} claims {count} logical devices"))?;
    let (mut pieces, mut ld, mut offset) = (Vec::new(), 0, 0);
    while ld < count {
        let limit = LDS_PER_PAGE.min(count - ld);
        let page = link.ask(device, &GetAllocations { first: ld, limit }).await?;
        if page.list.is_empty() {
            return Err(format!("{device} does not give the size of logical device {ld}"));
        }
        for [low, high] in page.list {
            let span =
                Span { offset, size: low.saturating_add(high).saturating_mul(page.unit_bytes) };
            pieces.extend((span.size > 0).then_some(Piece { ld: Some(ld), span }));
            (ld, offset) = (ld + 1, span.end());
        }
    }
    Ok(pieces)
}

/// Why logical devices of these sizes cannot be lent.
fn unevenness(pieces: &[Piece], capacity: u64) -> Option<String> {
    let sizes = || pieces.iter().map(|it| ByteSize(it.span.size));
    let found = match sizes().min().zip(sizes().max()) {
        None => "no memory".to_owned(),
        Some((least, most)) if least != most => format!("from {least} to {most}"),
        Some((each, _)) if !each.0.is_power_of_two() => format!("{each} each"),
        _ if pieces.last()?.span.end() > capacity => {
            format!("more than its {}", ByteSize(capacity))
        }
        _ => return None,
    };
    Some(format!(
        "its logical devices have {found}; unbind them, and with the switch's own tools give them \
         all one size that is a power of two"
    ))
}

impl Layout {
    /// `told` is the size that the configuration gives it.
    pub(super) async fn read(
        link: &Link,
        state: &PortState,
        told: Option<ByteSize>,
    ) -> Result<Self, String> {
        let device = Target::Device { port: state.id };
        if let Some(info) = link.try_ask(device, &GetDcdInfo).await?.filter(|it| it.bytes > 0) {
            return Pool::read(link, state.id, &info).await.map(Self::Dynamic);
        }
        if state.attached == Attached::Sld {
            let size = link.try_ask(device, &GetCapacity).await?.or(told.map(|it| it.0));
            return Ok(size.map_or(Self::Opaque, Self::Whole));
        }
        let Some(info) = link.try_ask(device, &GetLdInfo).await? else { return Ok(Self::Opaque) };
        let pieces = read_pieces(link, device, info.count).await?;
        Ok(Self::Logical { pieces, capacity: info.bytes })
    }

    pub(super) fn pieces(&self) -> Vec<Piece> {
        match self {
            Self::Opaque | Self::Dynamic(_) => Vec::new(),
            Self::Whole(size) => vec![Piece { ld: None, span: Span { offset: 0, size: *size } }],
            Self::Logical { pieces, .. } => pieces.clone(),
        }
    }

    /// Its size and its facts. None if they are such that the director would refuse the fabric.
    pub(super) fn facts(&self) -> Option<(ByteSize, MemoryFacts)> {
        let (size, facts) = match self {
            Self::Opaque => return None,
            Self::Whole(size) => (*size, MemoryFacts::new(Partitioning::Whole, ByteSize(*size))),
            Self::Logical { pieces, capacity } => {
                let size = pieces.last().map_or(*capacity, |it| it.span.end());
                let fault = unevenness(pieces, *capacity);
                let even = pieces.first().filter(|_| fault.is_none());
                let chunk = ByteSize(even.map_or(DECODER_BYTES, |it| it.span.size));
                let facts = MemoryFacts {
                    chunk,
                    alignment: chunk,
                    max_pieces: pieces.len().max(1).try_into().ok()?,
                    has_fixed_pieces: true,
                    fault,
                    ..MemoryFacts::new(Partitioning::Logical, ByteSize(size))
                };
                (size, facts)
            }
            Self::Dynamic(pool) => pool.facts(),
        };
        facts.check(ByteSize(size)).ok().map(|()| (ByteSize(size), facts))
    }
}
