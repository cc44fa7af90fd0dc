//! Dynamic capacity: lending extents to the hosts that a device's logical devices are bound to.
//!
//! Each logical device has addresses of its own, and the device chooses the media behind them. A
//! span is therefore an offset into one region, which is the same for every host, and names no
//! media once it has been released.

use laneyard_api::agent::Loan;
use laneyard_api::{ByteSize, DECODER_BYTES, MemoryFacts, Partitioning, Span};

use super::codec::Code;
use super::codec::capacity::{
    CapacityEvent, DcdInfo, Extent, GetExtents, GetRegions, Offer, Region, Release,
};
use super::codec::component::GetEvents;
use super::codec::message::Target;
use super::layout::MAX_LDS;
use super::link::{Link, Pace, refusal};
use crate::CommandError::{self, Refused, Unknown};

const REGIONS_PER_PAGE: u8 = 4;
const MAX_REGIONS: u8 = 8;
/// A device whose messages are too small for this many gives fewer.
const EXTENTS_PER_PAGE: u32 = 32;
const MAX_EXTENTS: u32 = 4096;
/// Every extent is read each time, so few are made.
const MAX_PIECES: u32 = 512;

pub(super) struct Pool {
    port: u8,
    bytes: u64,
    is_prescriptive: bool,
    max_extents: u32,
    /// The region that is lent from, for each logical device in order.
    regions: Vec<Option<Region>>,
}

/// The first region that is private and writable, and the limit on extents.
async fn read_region(link: &Link, port: u8, ld: u8) -> Result<(Option<Region>, u32), String> {
    let mut first = 0;
    loop {
        let request = GetRegions { ld, first, limit: REGIONS_PER_PAGE };
        let page = link.ask(Target::Device { port }, &request).await?;
        let is_plain = |it: &Region| !it.is_sharable && !it.is_read_only && it.span.size > 0;
        let found = page.list.into_iter().find(is_plain);
        first += REGIONS_PER_PAGE;
        if found.is_some() || first >= page.total.min(MAX_REGIONS) {
            return Ok((found, page.max_extents));
        }
    }
}

async fn read_extents(link: &Link, port: u8, ld: u8) -> Result<Vec<Extent>, String> {
    let device = Target::Device { port };
    let page = |first| GetExtents { ld, first, limit: EXTENTS_PER_PAGE };
    let mut all = link.ask(device, &page(0)).await?;
    if all.total > MAX_EXTENTS {
        return Err(format!("{device} has more than the limit of {MAX_EXTENTS} extents"));
    }
    while let Some(first) = u32::try_from(all.list.len()).ok().filter(|it| *it < all.total) {
        let next = link.ask(device, &page(first)).await?;
        if next.list.is_empty() || (next.total, next.generation) != (all.total, all.generation) {
            return Err(format!("the extents of {device} changed while they were read"));
        }
        all.list.extend(next.list);
    }
    Ok(all.list)
}

impl Pool {
    pub(super) async fn read(link: &Link, port: u8, info: &DcdInfo) -> Result<Self, String> {
        if !(1..=MAX_LDS).contains(&info.hosts) {
            return Err(format!("the device on port {port} claims {} hosts", info.hosts));
        }
        let (mut regions, mut max_extents) = (Vec::new(), MAX_PIECES);
        for ld in 0..info.hosts {
            let (region, limit) = read_region(link, port, ld).await?;
            regions.push(region);
            max_extents = max_extents.min(limit);
        }
        let DcdInfo { bytes, is_prescriptive, .. } = *info;
        Ok(Self { port, bytes, is_prescriptive, max_extents, regions })
    }

    pub(super) fn facts(&self) -> (u64, MemoryFacts) {
        let regions = || self.regions.iter().flatten();
        let chunk = regions().map(|it| it.block_bytes).fold(DECODER_BYTES, u64::max);
        let size = regions().map(|it| it.span.size).fold(self.bytes, u64::min) / chunk * chunk;
        let fault = match () {
            () if !self.is_prescriptive => Some("it does not let its manager choose addresses"),
            () if regions().next().is_none() => {
                Some("it has no private region that can be written")
            }
            // Zeros written later to the same addresses might land on other media.
            () if self.regions.len() > 1 && !regions().all(|it| it.sanitizes_on_release) => Some(
                "it would pass one host's data to the next; with the switch's own tools, turn on \
                 Sanitize on Release for its regions",
            ),
            () => None,
        };
        let facts = MemoryFacts {
            chunk: ByteSize(chunk),
            alignment: ByteSize(chunk),
            max_pieces: self.max_extents,
            fault: fault.map(str::to_owned),
            ..MemoryFacts::new(Partitioning::Dynamic, ByteSize(size))
        };
        (size, facts)
    }

    /// Every extent in the regions that are lent from, as an offset, with its logical device.
    pub(super) async fn extents(&self, link: &Link) -> Result<Vec<(u8, Extent)>, String> {
        let mut all = Vec::new();
        for (ld, region) in (0..MAX_LDS).zip(&self.regions) {
            let Some(Region { span: region, .. }) = *region else { continue };
            for extent in read_extents(link, self.port, ld).await? {
                if let Some(offset) = extent.span.offset.checked_sub(region.offset)
                    && offset < region.size
                {
                    all.push((ld, Extent { span: Span { offset, ..extent.span }, ..extent }));
                }
            }
        }
        Ok(all)
    }

    pub(super) fn deal<'a>(&self, link: &'a Link, ld: u8, loan: &Loan) -> Result<Deal<'a>, String> {
        let region = self.regions.get(usize::from(ld)).copied().flatten();
        let region = region.filter(|it| loan.span.end() <= it.span.size).ok_or_else(|| {
            format!("logical device {ld} has no private region that holds {}", loan.span)
        })?;
        let span =
            Span { offset: region.span.offset.saturating_add(loan.span.offset), ..loan.span };
        Ok(Deal { link, port: self.port, ld, extent: Extent { span, tag: loan.tag, sequence: 0 } })
    }
}

/// One extent and one host. The device only passes on what it is told, and the host answers.
pub(super) struct Deal<'a> {
    link: &'a Link,
    port: u8,
    ld: u8,
    extent: Extent,
}

impl Deal<'_> {
    fn device(&self) -> Target {
        Target::Device { port: self.port }
    }

    pub(super) async fn is_held(&self) -> Result<bool, String> {
        let extents = read_extents(self.link, self.port, self.ld).await?;
        Ok(extents.iter().any(|it| it.span.overlaps(self.extent.span)))
    }

    /// Whether the host's event log may hold a question about the extent. None if it is unreadable.
    async fn is_in_log(&self) -> Result<Option<bool>, String> {
        let host = Target::Logical { port: self.port, ld: self.ld };
        let events = self.link.try_ask(host, &GetEvents { log: CapacityEvent::LOG }).await?;
        let is_ours =
            |it: &CapacityEvent| it.is_question() && it.extent.span.overlaps(self.extent.span);
        Ok(events.map(|events| {
            events.has_more || events.records.iter().flat_map(|it| &it.capacity).any(is_ours)
        }))
    }

    /// An offer is in no list, but counts against the extents that are spare.
    pub(super) async fn is_offered(&self) -> Result<bool, String> {
        let (ld, device) = (self.ld, self.device());
        // In this order, a host that answers in between cannot hide an offer that is still open.
        let counts = self.link.ask(device, &GetRegions { ld, first: 0, limit: 1 }).await?;
        let listed = self.link.ask(device, &GetExtents { ld, first: 0, limit: 0 }).await?.total;
        let used = counts.max_extents.saturating_sub(counts.spare_extents);
        Ok(used > listed || self.is_in_log().await? == Some(true))
    }

    /// Only the host's log shows a request to release.
    pub(super) async fn is_recalled(&self) -> Result<bool, String> {
        Ok(self.is_in_log().await? != Some(false))
    }

    pub(super) async fn offer(&self) -> Result<(), CommandError> {
        self.link.start(self.device(), &Offer { ld: self.ld, extent: self.extent }).await?;
        let mut pace = Pace::new();
        loop {
            let is_open = self.is_offered().await.map_err(Unknown)?;
            match self.is_held().await.map_err(Unknown)? {
                true => return Ok(()),
                false if is_open => pace.pause().await,
                false => return Err(Refused("the host did not accept the extent".to_owned())),
            }
        }
    }

    pub(super) async fn recall(&self) -> Result<(), CommandError> {
        let release = Release { ld: self.ld, extent: self.extent, is_forced: false };
        self.link.start(self.device(), &release).await?;
        let mut pace = Pace::new();
        loop {
            let is_open = self.is_recalled().await.map_err(Unknown)?;
            match self.is_held().await.map_err(Unknown)? {
                false => return Ok(()),
                true if is_open => pace.pause().await,
                true => return Err(Refused("the host has kept the extent".to_owned())),
            }
        }
    }

    /// Takes the extent, or the offer of it, from a host that does not answer.
    pub(super) async fn force(&self) -> Result<(), String> {
        let release = Release { ld: self.ld, extent: self.extent, is_forced: true };
        match self.link.send(self.device(), &release).await.map_err(|it| it.to_string())?.code {
            Code::SUCCESS => Ok(()),
            // The device knows no such extent or offer, and the host has none left to read.
            Code::BAD_ADDRESS | Code::BAD_EXTENTS
                if self.is_in_log().await? != Some(true) && !self.is_held().await? =>
            {
                Ok(())
            }
            code => Err(refusal::<Release>(self.device(), code)),
        }
    }
}
