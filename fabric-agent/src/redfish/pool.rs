//! A memory device in either profile: its chunks, which of them are ours, and who has them.

use std::collections::BTreeSet;

use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::{ByteSize, MemoryFacts, Partitioning, Port, Span, Uuid};
use serde::{Deserialize, Serialize};

use super::connections::Connection;
use super::domains::Domain;
use super::seagate::Appliance;
use super::topology::Party;
use super::walk::Resource;
use crate::protocol::Place;

pub(super) const MIB: u64 = 1 << 20;
/// Redfish does not say where in a host a chunk appears, so a host has one place for them.
const PLACE: Place = 0;

/// What marks a chunk as ours, and what it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Label {
    /// It is a region's, and is kept while nobody has it.
    pub(super) is_shared: bool,
    pub(super) tag: Option<Uuid>,
}

impl Label {
    pub(super) fn of(loan: &Loan) -> Self {
        Self { is_shared: loan.access != Sharing::Private, tag: loan.tag }
    }
}

pub(super) struct Chunk {
    pub(super) resource: Resource,
    pub(super) span: Span,
    /// None if it is someone else's.
    pub(super) label: Option<Label>,
    /// The offset that we asked for. It differs if the service chose another, or if a domain has
    /// come or gone since.
    pub(super) meant_for: u64,
}

impl Chunk {
    pub(super) fn is_idle(&self, connections: &[Connection]) -> bool {
        connections.iter().all(|it| it.lets_write(&self.resource.path).is_none())
    }

    /// Whether it holds nothing that anyone is to find again.
    pub(super) fn is_scrap(&self, connections: &[Connection]) -> bool {
        self.label.is_some_and(|it| !it.is_shared) && self.is_idle(connections)
    }
}

pub(super) enum Source {
    Domains(Vec<Domain>),
    Blocks(Appliance),
}

pub(super) struct Pool {
    pub(super) source: Source,
    pub(super) size: u64,
    /// The sizes of new chunks are multiples of this. None if we cannot make any.
    pub(super) step: Option<u64>,
    pub(super) chunks: Vec<Chunk>,
    /// In use by others, though no chunk is known to be there.
    pub(super) taken: Vec<Span>,
    pub(super) failed: Vec<Span>,
    pub(super) fault: Option<String>,
}

impl Pool {
    /// Its size and what it can do, if it can be lent.
    pub(super) fn facts(&self, max_sharers: u32) -> Option<(ByteSize, MemoryFacts)> {
        let least = MemoryFacts::new(Partitioning::Logical, ByteSize(self.size));
        let size = ByteSize(self.size - self.size % least.chunk.0);
        let chunk = least.chunk.max(ByteSize(self.step.filter(|it| it.is_power_of_two())?));
        let facts = MemoryFacts {
            chunk,
            alignment: chunk,
            max_sharers,
            enforces_read_only: max_sharers > 1,
            poisoned: self.failed.clone(),
            fault: self.fault.clone(),
            ..least
        };
        facts.check(size).is_ok().then_some((size, facts))
    }

    /// None if someone may have some of it that cannot be placed. What is taken, but by no host
    /// that is listed, is lent to the device's own port, so that the director keeps off it.
    pub(super) fn loans(
        &self,
        port: &Port,
        endpoints: &[String],
        connections: &[Connection],
    ) -> Option<BTreeSet<(Loan, Option<Place>)>> {
        let is_here = |path: &String| self.chunks.iter().any(|it| it.resource.path == *path);
        let is_understood = |it: &Connection| {
            let is_all_here = !it.chunks.is_empty() && it.chunks.iter().all(|it| is_here(&it.0));
            let is_concerned = matches!(self.source, Source::Blocks(_))
                || it.reaches(endpoints)
                || it.chunks.iter().any(|it| is_here(&it.0));
            !is_concerned || is_all_here && !it.resource.is_changing()
        };
        let is_astray = |it: &Chunk| it.meant_for != it.span.offset && !it.is_scrap(connections);
        if self.chunks.iter().any(is_astray) || !connections.iter().all(is_understood) {
            return None;
        }
        let withheld = |span| {
            let (port, upstream) = (port.clone(), port.clone());
            Loan { port, span, upstream, slot: None, tag: None, access: Sharing::Private }
        };
        let mut loans: BTreeSet<_> = self.taken.iter().map(|it| (withheld(*it), None)).collect();
        for Chunk { resource, span, label, .. } in &self.chunks {
            let giving =
                connections.iter().filter_map(|it| Some((it, it.lets_write(&resource.path)?)));
            let users: Vec<_> = giving
                .flat_map(|(it, is_writable)| it.users.iter().map(move |user| (user, is_writable)))
                .collect();
            if users.is_empty() && label.is_none() {
                loans.insert((withheld(*span), None));
            }
            for (user, is_writable) in users {
                let access = match label {
                    Some(Label { is_shared: true, .. }) if is_writable => Sharing::ReadWrite,
                    Some(Label { is_shared: true, .. }) => Sharing::ReadOnly,
                    _ => Sharing::Private,
                };
                loans.insert(match user {
                    Party::Host(host) => {
                        let (upstream, tag) = (host.clone(), label.and_then(|it| it.tag));
                        (Loan { upstream, tag, access, ..withheld(*span) }, Some(PLACE))
                    }
                    _ => (withheld(*span), None),
                });
            }
        }
        Some(loans)
    }
}
