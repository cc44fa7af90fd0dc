//! Finding pieces, banks and regions, and what is left of a memory device.

use std::sync::Arc;

use laneyard_api::agent::{AgentId, EntryId, HostOutcome, Loan, MemoryOutcome};
use laneyard_api::{
    DeviceId, FabricName, Generation, HostName, Kind, MemoryFacts, MemoryRequest, Problem, Span,
    Spec, Uuid,
};

use super::records::{
    Bank, Composition, CompositionKey, Device, Holder, Piece, Region, RegionKey, Seat, Shape, Terms,
};
use super::{Model, no_such};

/// The number that each of a spec's memory entries has, among those on the same terms. An entry
/// takes over that of one which a composition has: first one of its size, and else the next in
/// order. So adding, dropping or moving an entry leaves the others their banks.
pub(crate) fn number_entries(spec: &Spec, current: Option<&Composition>) -> Vec<usize> {
    let shapes = current.into_iter().flat_map(|it| [Some(&it.shape), it.proven.as_ref()]).flatten();
    let old: Vec<_> = shapes.flat_map(Shape::memory).collect();
    let mut numbers: Vec<Option<usize>> = vec![None; spec.memory.len()];
    for round in [Match::Size, Match::Terms, Match::None] {
        for (at, request) in spec.memory.iter().enumerate() {
            let terms = Terms::of(request);
            let is_free = |number: &usize| {
                !spec
                    .memory
                    .iter()
                    .zip(&numbers)
                    .any(|(it, its)| terms.suit(it) && *its == Some(*number))
            };
            let alike = old.iter().filter(|(_, it)| {
                terms.suit(it) && (round != Match::Size || it.size == request.size)
            });
            let unused = (0..).take(if round == Match::None { usize::MAX } else { 0 });
            numbers[at] = numbers[at]
                .or_else(|| alike.map(|(number, _)| *number).chain(unused).find(is_free));
        }
    }
    numbers.into_iter().flatten().collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Match {
    Size,
    Terms,
    None,
}

impl Shape {
    /// Its memory entries, each with its number.
    pub(crate) fn memory(&self) -> impl Iterator<Item = (usize, &MemoryRequest)> {
        self.memory_numbers.iter().copied().zip(&self.spec.memory)
    }
}

impl Bank {
    /// The entry that it is for.
    pub(crate) fn entry_in<'a>(&self, shape: &'a Shape) -> Option<&'a MemoryRequest> {
        shape.memory().find(|(nth, it)| *nth == self.nth && self.request.suit(it)).map(|it| it.1)
    }
}

impl Device {
    pub(crate) fn whole_span(&self) -> Span {
        Span { offset: 0, size: self.size_bytes.unwrap_or_default().0 }
    }

    pub(crate) fn can_sanitize(&self) -> bool {
        self.memory.as_ref().is_some_and(|facts| facts.can_sanitize)
    }
}

impl Model {
    pub fn region(&self, key: &RegionKey) -> Result<&Region, Problem> {
        let theirs = self.regions.keys().filter(|other| other.tenant == key.tenant);
        let found = self.regions.get(key).map(Arc::as_ref);
        found.ok_or_else(|| no_such("region", key.name.as_str(), theirs.map(|it| it.name.as_str())))
    }

    /// Those that have gone too.
    pub(crate) fn memory_in(
        &self,
        fabric: &FabricName,
    ) -> impl Iterator<Item = (&Device, &MemoryFacts)> + use<'_> {
        let devices = self.by.memory.get(fabric).map(|id| &*self.devices[id]);
        devices.filter_map(|device| Some((device, device.memory.as_deref()?)))
    }

    pub(crate) fn all_memory(&self) -> impl Iterator<Item = (&Device, &MemoryFacts)> {
        let [first, last] = [0, u32::MAX].map(|number| DeviceId { kind: Kind::Memory, number });
        self.devices.range(first..=last).filter_map(|(_, it)| Some((&**it, it.memory.as_deref()?)))
    }

    /// By offset.
    pub fn pieces_on(&self, device: DeviceId) -> impl Iterator<Item = &Piece> {
        self.pieces.range((device, 0)..=(device, u64::MAX)).map(|(_, piece)| &**piece)
    }

    pub(crate) fn piece_at(&self, device: DeviceId, span: Span) -> Option<&Piece> {
        self.pieces.get(&(device, span.offset)).map(Arc::as_ref)
    }

    /// What is neither allocated nor poisoned.
    pub(crate) fn holes(&self, device: &Device) -> Vec<Span> {
        let taken = self.pieces_on(device.id).map(|piece| piece.span);
        device.whole_span().without(taken.chain(device.poisoned.iter().copied()))
    }

    pub(crate) fn dirty_memory(&self) -> impl Iterator<Item = DeviceId> {
        self.by.dirty_memory.keys().copied()
    }

    /// The waste that a composition waits to see cleared.
    pub(crate) fn left_by(&self, key: &CompositionKey) -> impl Iterator<Item = &Piece> + use<'_> {
        self.by.left_by.get(key).map(|id| &*self.pieces[id])
    }

    pub(crate) fn banks_of(&self, key: &CompositionKey) -> impl Iterator<Item = &Bank> + use<'_> {
        self.by.bank_owner.get(key).map(|id| &*self.banks[id])
    }

    pub(crate) fn banks_on(&self, host: &HostName) -> impl Iterator<Item = &Bank> + use<'_> {
        self.by.bank_host.get(host).map(|id| &*self.banks[id])
    }

    /// Those that have chunks of a device.
    pub fn banks_from(&self, device: DeviceId) -> impl Iterator<Item = &Bank> {
        self.by.bank_device.get(&device).map(|id| &*self.banks[id])
    }

    pub(crate) fn banks_at(&self, agent: &AgentId) -> impl Iterator<Item = &Bank> + use<'_> {
        let ids = match agent {
            AgentId::Fabric(fabric) => self.by.bank_fabric.get(fabric).collect::<Vec<_>>(),
            AgentId::Host(host) => self.by.bank_host.get(host).collect(),
        };
        ids.into_iter().map(|id| &*self.banks[id])
    }

    pub(crate) fn sharers(&self, key: &RegionKey) -> impl Iterator<Item = &Bank> + use<'_> {
        self.by.bank_region.get(key).map(|id| &*self.banks[id])
    }

    /// The oldest first, and those that are leaving too.
    pub(crate) fn banks_for(
        &self,
        (key, host): (&CompositionKey, &HostName),
        (nth, request): (usize, &MemoryRequest),
    ) -> Vec<&Bank> {
        let is_it = |it: &&Bank| it.nth == nth && it.request.suit(request);
        let ours = self.banks_on(host).filter(|bank| bank.owner.as_ref() == Some(key));
        let mut banks: Vec<_> = ours.filter(is_it).collect();
        banks.sort_by_key(|bank| (bank.born, bank.seats[0].device, bank.seats[0].span));
        banks
    }

    /// The banks in which hosts have a piece, be it only to zero it.
    pub(crate) fn banks_with(&self, piece: &Piece) -> Vec<&Bank> {
        match &piece.holder {
            Holder::Bank(id) => vec![&self.banks[id]],
            Holder::Region(key) => self.sharers(key).collect(),
            Holder::Waste(waste) => waste.job.iter().map(|id| &*self.banks[id]).collect(),
        }
    }

    /// A newer range that must leave a host before this one could be mapped there again.
    pub(crate) fn awaited_by(&self, bank: &Bank) -> Option<&Bank> {
        let position = bank.position().filter(|_| !bank.is_leaving())?;
        let mut leaving =
            self.banks_on(&bank.host).filter(|it| !it.is_wanted() && it.order.is_some());
        leaving.find(|other| other.position() > Some(position))
    }

    pub(crate) fn tag(&self, bank: &Bank) -> Uuid {
        bank.region().map_or(bank.id, |key| self.regions[&key].tag)
    }

    pub(crate) fn loan(&self, bank: &Bank, Seat { port, span, slot, .. }: &Seat) -> Loan {
        let (upstream, tag) = (bank.upstream.clone(), Some(self.tag(bank)));
        Loan { port: port.clone(), span: *span, upstream, slot: *slot, tag, access: bank.sharing() }
    }

    /// What the fabric agent sees lent from a device, whoever lent it.
    pub(crate) fn loans_of<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = &'a Loan> {
        let report = self.fabric_report(&device.place.fabric).filter(|_| device.present);
        report.into_iter().flat_map(|it| &it.loans).filter(|it| it.port == device.place.port)
    }

    /// Those of them that no bank accounts for.
    pub(crate) fn foreign_loans<'a>(
        &'a self,
        device: &'a Device,
    ) -> impl Iterator<Item = &'a Loan> {
        let is_of =
            |bank: &Bank, loan: &Loan| bank.seats.iter().any(|it| self.loan(bank, it).is(loan));
        self.loans_of(device)
            .filter(move |loan| !self.banks_from(device.id).any(|it| is_of(it, loan)))
    }

    /// As for a claim, an answer counts only for the generation that it echoes.
    pub(crate) fn memory_answer(
        &self,
        fabric: &FabricName,
        (id, generation): (Uuid, Generation),
    ) -> Option<&MemoryOutcome> {
        let answer = self.fabric_report(fabric)?.memory.get(&id)?;
        (answer.generation == generation && !self.is_frozen(fabric)).then_some(&answer.outcome)
    }

    pub(crate) fn lender_answer(&self, bank: &Bank) -> Option<&MemoryOutcome> {
        self.memory_answer(&bank.fabric, (bank.id, bank.fabric_generation))
    }

    pub(crate) fn bank_answer(&self, bank: &Bank) -> Option<&HostOutcome> {
        let answer = self.host_report(&bank.host)?.answers.get(&EntryId::of_memory(bank.id))?;
        let is_current = bank.order.is_some_and(|(_, generation)| generation == answer.generation);
        (is_current && !self.is_frozen(&bank.fabric)).then_some(&answer.outcome)
    }

    /// What has gone wrong with some chunks of a device.
    pub(crate) fn damage(&self, id: DeviceId, span: Span) -> Option<String> {
        let device = &self.devices[&id];
        let poison = || device.poisoned.iter().find(|it| it.overlaps(span));
        match device.memory.as_ref().and_then(|facts| facts.fault.as_ref()) {
            _ if !device.present => Some(format!("{id} has left its slot")),
            Some(fault) => Some(format!("{id} reports a fault: {fault}")),
            None => Some(format!("{id} has poison in its {}", poison()?)),
        }
    }

    /// Why a region cannot be given to another host now.
    pub(crate) fn region_trouble(&self, region: &Region) -> Option<String> {
        let trouble = |id: DeviceId| {
            let (state, why) = self.hindrance(&self.devices[&id])?;
            Some(format!("{id} is {state}: {why}"))
        };
        let mut stripes = region.stripes.iter();
        let found =
            stripes.find_map(|it| self.damage(it.device, it.span).or_else(|| trouble(it.device)));
        region.lost.clone().or(found)
    }

    /// The least of what each of its devices allows.
    pub(crate) fn region_limit<T: Ord + Default>(
        &self,
        region: &Region,
        of: fn(&MemoryFacts) -> T,
    ) -> T {
        let facts =
            region.stripes.iter().filter_map(|it| self.devices[&it.device].memory.as_deref());
        facts.map(of).min().unwrap_or_default()
    }
}
