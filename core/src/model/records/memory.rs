//! Pieces of memory, the banks that hosts have them in, and regions, as they are stored.

use std::fmt;

use jiff::Timestamp;
use laneyard_api::agent::{HostWant, Mapped, Sharing};
use laneyard_api::rest::Phase;
use laneyard_api::{
    ByteSize, DeviceId, FabricName, FileOwner, Generation, HostName, MemoryMode, MemoryRequest,
    Port, RegionName, RegionSpec, Span, TenantName, Uuid,
};
use serde::{Deserialize, Serialize};

use super::{Aim, CompositionKey};

/// The allocation of a range of chunks. What no piece covers is free, and clean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub device: DeviceId,
    pub span: Span,
    pub holder: Holder,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Bank(Uuid),
    Region(RegionKey),
    Waste(Waste),
}

/// Chunks that may hold someone's data, and wait to be cleared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waste {
    /// Whose, if that is known.
    pub tenant: Option<TenantName>,
    pub since: Timestamp,
    /// Answers to earlier orders to sanitize these chunks do not count.
    pub generation: Generation,
    /// The composition that waits for them to be cleared, and the host that they left.
    pub left_by: Option<(CompositionKey, HostName)>,
    /// The bank in which a host is writing zeros to them.
    pub job: Option<Uuid>,
    /// The hosts that could not, each with the reason.
    pub tried: Vec<(HostName, String)>,
}

impl Piece {
    pub fn waste(&self) -> Option<&Waste> {
        match &self.holder {
            Holder::Waste(waste) => Some(waste),
            Holder::Bank(_) | Holder::Region(_) => None,
        }
    }

    /// What the fabric agent knows the order to sanitize it by.
    pub(crate) fn entry(&self) -> Uuid {
        Uuid::of(format!("{} {}", self.device, self.span.offset))
    }
}

/// The claims on one piece, or on several striped together, that a host maps as one range. Memory
/// grows and shrinks by banks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bank {
    pub id: Uuid,
    /// None for a job that puts waste on a host only to have it zeroed there.
    pub owner: Option<CompositionKey>,
    pub request: Terms,
    /// Its entry's number, among those on the same terms.
    pub nth: usize,
    pub host: HostName,
    // Copied when it is made, so that it can be undone whatever becomes of the inventory.
    pub fabric: FabricName,
    pub upstream: Port,
    pub seats: Vec<Seat>,
    /// How much of each piece the host maps.
    pub each: ByteSize,
    /// How much of that is to stay. While this is less, the bank is off its host to be cut down.
    pub kept: ByteSize,
    /// What `kept` becomes once the additions are ready.
    pub planned: Option<ByteSize>,
    pub aim: Aim,
    pub born: Generation,
    pub phase: Phase,
    pub since: Timestamp,
    /// When the fabric agent's entry last changed. Answers to earlier ones do not count.
    pub fabric_generation: Generation,
    /// What the host agent has been told, and when.
    pub order: Option<(HostWant, Generation)>,
    pub fault: Option<String>,
    /// Where its host last had it. Once there is one, it may hold its owner's data.
    pub place: Option<Mapped>,
    /// A power cut has emptied it since.
    pub was_emptied: bool,
    pub is_forced: bool,
    /// Its host has zeroed it, and not had it open since.
    pub is_clean: bool,
}

/// What a memory entry asks for, apart from its size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub mode: MemoryMode,
    pub region: Option<RegionName>,
    pub interleave: Option<u32>,
    pub read_only: bool,
    /// The one term that can change under a bank.
    pub owner: Option<FileOwner>,
}

impl Terms {
    pub(crate) fn of(request: &MemoryRequest) -> Self {
        let MemoryRequest { mode, region, interleave, read_only, owner, .. } = request.clone();
        Self { mode, region, interleave, read_only, owner }
    }

    pub(crate) fn suit(&self, request: &MemoryRequest) -> bool {
        *self == Self { owner: self.owner, ..Self::of(request) }
    }
}

/// One piece of a bank, and where the host gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub device: DeviceId,
    pub port: Port,
    pub span: Span,
    pub slot: Option<u16>,
}

impl Bank {
    pub(crate) fn want(&self) -> Option<HostWant> {
        self.order.map(|(want, _)| want)
    }

    /// Among the ranges of a host that maps them in order.
    pub(crate) fn position(&self) -> Option<u32> {
        self.place.as_ref()?.position
    }

    /// Whether it should be on its host now.
    pub(crate) fn is_wanted(&self) -> bool {
        self.aim != Aim::Release && self.kept == self.each
    }

    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.aim, Aim::Retire | Aim::Release)
    }

    pub(crate) fn is_well(&self) -> bool {
        self.is_wanted() && self.phase == Phase::Ready && self.fault.is_none()
    }

    /// Once cleaning or unbinding has begun, a release cannot be withdrawn.
    pub(crate) fn can_call_back(&self) -> bool {
        self.phase <= Phase::Draining
    }

    /// `each` of its pieces together.
    pub(crate) fn total(&self, each: ByteSize) -> u64 {
        each.0 * self.seats.len() as u64
    }

    /// What it comes to once the latest change is carried out.
    pub(crate) fn size(&self) -> u64 {
        if self.is_leaving() { 0 } else { self.total(self.planned.unwrap_or(self.kept)) }
    }

    /// RAM's pages move elsewhere as it leaves, but what programs put in a dax file goes with it.
    pub(crate) fn loses_data(&self) -> bool {
        let is_a_file = self.request.mode == MemoryMode::Dax && self.request.region.is_none();
        is_a_file && self.place.is_some() && self.size() < self.total(self.each)
    }

    pub(crate) fn region(&self) -> Option<RegionKey> {
        let (tenant, name) = (self.owner.as_ref()?.tenant.clone(), self.request.region.clone()?);
        Some(RegionKey { tenant, name })
    }

    pub(crate) fn sharing(&self) -> Sharing {
        match self.request.region {
            None => Sharing::Private,
            Some(_) if self.request.read_only => Sharing::ReadOnly,
            Some(_) => Sharing::ReadWrite,
        }
    }
}

/// "512 GiB of memory-1", or "region kv".
impl fmt::Display for Bank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices = laneyard_api::list(self.seats.iter().map(|seat| seat.device));
        match self.region() {
            Some(region) => region.fmt(f),
            None => write!(f, "{} of {devices}", ByteSize(self.total(self.each))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RegionKey {
    pub tenant: TenantName,
    pub name: RegionName,
}

impl fmt::Display for RegionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "region {}", self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub key: RegionKey,
    /// Never used twice, as its name may be.
    pub tag: Uuid,
    pub spec: RegionSpec,
    pub stripes: Vec<Stripe>,
    /// Why its contents have gone.
    pub lost: Option<String>,
    pub etag: String,
    pub created_at: Timestamp,
    pub created_by: String,
}

/// One of a region's pieces, which are all of one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stripe {
    pub device: DeviceId,
    pub span: Span,
    /// The device's when the region was made.
    pub power_epoch: Option<u64>,
}

impl Region {
    pub(crate) fn size(&self) -> u64 {
        self.stripes.iter().map(|stripe| stripe.span.size).sum()
    }
}
