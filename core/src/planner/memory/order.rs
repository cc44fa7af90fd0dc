//! One host's memory, entry by entry: which of its banks it keeps, and which chunks make up the rest.
//!
//! A kernel gives back only whole banks. To shrink by less than one, RAM gets a smaller bank first,
//! for its pages to move into. With no room for that, and for dax, a bank is cut down instead.
//! A host that maps in order gives up its newest first, so that it can grow again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use laneyard_api::{ByteSize, MemoryFacts, MemoryMode, MemoryRequest, count_of};

use super::room::Room;
use super::stock::{Cut, Stock, granule};
use super::{Lack, Provision, decoders};
use crate::model::records::{Bank, Device};
use crate::planner::pool::{Pool, View};
use crate::planner::refusal::Obstruction;

/// One host while its memory is being chosen.
#[derive(Clone)]
pub(super) struct Order<'a> {
    pub(super) room: Room<'a>,
    pub(super) provision: Provision,
}

/// What one entry came to on one host.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) held: u64,
    pub(super) added: u64,
    /// Why no more could be added, besides there being no more.
    pub(super) limits: BTreeSet<String>,
}

pub(super) type Entry<'a> = (usize, &'a MemoryRequest);

/// The most of each piece that a bank can still be asked to keep.
fn most(bank: &Bank) -> ByteSize {
    if bank.can_call_back() { bank.each } else { bank.kept }
}

/// Splits banks into those that fit in `wanted`, taken in order, and the rest. Also what is left.
fn fit<'a>(banks: &[&'a Bank], mut wanted: u64) -> (u64, Vec<&'a Bank>, Vec<&'a Bank>) {
    let (kept, rest) = banks.iter().partition(|bank| {
        wanted.checked_sub(bank.total(most(bank))).map(|left| wanted = left).is_some()
    });
    (wanted, kept, rest)
}

/// Which banks stay whole, what is wanted beyond them, and the bank that has more than that.
fn choose(mut banks: Vec<&Bank>, wanted: u64, is_ram: bool) -> (Vec<&Bank>, u64, Option<&Bank>) {
    if banks.iter().any(|bank| bank.position().is_some()) {
        banks.sort_by_key(|bank| bank.position().unwrap_or(u32::MAX));
        let first_too_large = (0..banks.len()).find(|at| !fit(&banks[..=*at], wanted).2.is_empty());
        let (left, kept, _) = fit(&banks[..first_too_large.unwrap_or(banks.len())], wanted);
        return (kept, left, first_too_large.map(|at| banks[at]));
    }
    // Dax keeps its oldest files, which is where a program expects its data to stay.
    banks.sort_by_key(|bank| is_ram && bank.fault.is_some());
    let mut largest_first = banks.clone();
    largest_first.sort_by_key(|bank| (bank.fault.is_some(), Reverse(most(bank))));
    let (left, kept, rest) = match (fit(&banks, wanted), fit(&largest_first, wanted)) {
        (oldest, largest) if is_ram && largest.0 < oldest.0 => largest,
        (oldest, _) => oldest,
    };
    (kept, left, rest.into_iter().min_by_key(|bank| is_ram.then(|| most(bank))))
}

impl<'a> Order<'a> {
    /// A bank that is cut down must be mapped again, which it cannot be under a newer one.
    pub(super) fn check_returns(&self, pool: &Pool) -> Result<(), Obstruction> {
        let (model, Provision { kept, new }) = (pool.model, &self.provision);
        let stays = |it: &&Bank| match it.owner.as_ref() == Some(pool.key) {
            true => kept.iter().any(|(id, _)| *id == it.id),
            false => !it.is_leaving(),
        };
        for (id, each) in kept {
            let bank = &model.banks[id];
            let added =
                new.iter().find(|it| it.seats[0].slot.is_some() && bank.position().is_some());
            let newer = decoders::above(model, bank).find(stays).map(|it| {
                match it.owner.as_ref().filter(|owner| owner.tenant == pool.key.tenant) {
                    Some(owner) => format!("{it} in {owner}"),
                    None => it.to_string(),
                }
            });
            if let Some(newer) = newer
                .or(added.map(|_| "what this request adds".to_owned()))
                .filter(|_| *each < bank.kept)
            {
                let why = format!(
                    "{bank} cannot be cut down, because the kernel of {} could not map it again \
                     under {newer}, which is newer; give that up first",
                    bank.host
                );
                return Err(Lack::Order { host: bank.host.clone(), why }.into());
            }
        }
        Ok(())
    }

    pub(super) fn banks<'m>(&self, pool: &Pool<'m>, entry: Entry) -> Vec<&'m Bank> {
        let mut banks = pool.model.banks_for((pool.key, &self.room.host.name), entry);
        banks.retain(|it| pool.view == View::Now && (!it.is_leaving() || it.can_call_back()));
        banks
    }

    /// A host that is only to keep or lose memory need be neither online nor well set up.
    pub(super) fn check(&self, pool: &Pool) -> Result<(), Obstruction> {
        let host = &self.room.host.name;
        pool.check_host(host)?;
        self.room
            .hindrance()
            .map_or(Ok(()), |why| Err(Obstruction::Host { host: host.clone(), why }))
    }

    pub(super) fn fill(
        &mut self,
        pool: &Pool<'a>,
        stock: &mut Stock,
        entry: Entry,
    ) -> Result<Tally, Obstruction> {
        let (banks, wanted) = (self.banks(pool, entry), entry.1.size.unwrap_or_default().0);
        let shape = pool.model.compositions.get(pool.key).map(|it| &it.shape);
        let asked = banks.first().zip(shape).and_then(|(bank, shape)| bank.entry_in(shape)?.size);
        // The same request swaps nothing.
        if asked == entry.1.size && banks.iter().map(|bank| bank.size()).sum::<u64>() >= wanted {
            let staying = banks.iter().filter(|bank| !bank.is_leaving());
            self.provision.kept.extend(staying.map(|it| (it.id, it.planned.unwrap_or(it.kept))));
            return Ok(Tally { held: wanted, ..Tally::default() });
        }
        let (kept, left, spare) = choose(banks, wanted, entry.1.mode == MemoryMode::Ram);
        self.provision.kept.extend(kept.iter().map(|bank| (bank.id, most(bank))));
        match spare {
            _ if left == 0 => {}
            None => {
                return Ok(Tally { held: wanted - left, ..self.grow(pool, stock, entry, left)? });
            }
            Some(bank) => self.shrink(pool, stock, entry, bank, left)?,
        }
        Ok(Tally { held: wanted, ..Tally::default() })
    }

    /// Leaves the host with `left` in place of a bank that has more.
    fn shrink(
        &mut self,
        pool: &Pool<'a>,
        stock: &mut Stock,
        entry: Entry,
        bank: &Bank,
        left: u64,
    ) -> Result<(), Obstruction> {
        let facts =
            bank.seats.iter().filter_map(|it| pool.model.devices[&it.device].memory.as_ref());
        let granule =
            facts.map(|facts| granule(facts, self.room.step)).max().unwrap_or(most(bank).0);
        let each = ByteSize(left.div_ceil(bank.seats.len() as u64).next_multiple_of(granule))
            .min(most(bank));
        // A newer bank in its place would leave a gap, which is worth avoiding while the pages that
        // stay can be expected to fit in the host's own RAM.
        let is_ours =
            |it: &Bank| (&it.owner, it.nth, &it.request) == (&bank.owner, bank.nth, &bank.request);
        let own_ram = self.room.host.facts.as_ref().map_or(0, |it| it.memory.ordinary_bytes.0);
        let is_better_cut = bank.position().is_some()
            && left <= own_ram / 2
            && decoders::above(pool.model, bank).all(is_ours);
        if entry.1.mode == MemoryMode::Ram && !is_better_cut {
            let (mut order, mut rest) = (self.clone(), stock.clone());
            let added = order.grow(pool, &mut rest, entry, left).map_or(0, |tally| tally.added);
            let is_better = added < bank.total(most(bank)) && added <= bank.total(each);
            if added >= left && is_better && order.room.used <= order.room.window {
                (*self, *stock) = (order, rest);
                return Ok(());
            }
        }
        if each < most(bank) {
            self.check(pool)?;
        }
        self.provision.kept.push((bank.id, each));
        Ok(())
    }

    /// Adds as much of `wanted` as it can.
    fn grow(
        &mut self,
        pool: &Pool<'a>,
        stock: &mut Stock,
        entry: Entry,
        wanted: u64,
    ) -> Result<Tally, Obstruction> {
        let reach = self.room.fabrics().flat_map(|fabric| pool.model.memory_in(fabric));
        let reach: Vec<_> = reach.filter(|(device, _)| device.present).collect();
        if reach.is_empty() {
            let why = format!("{} is not cabled to a fabric with memory", self.room.host.name);
            return Ok(Tally { limits: [why].into(), ..Tally::default() });
        }
        self.check(pool)?;
        reach.iter().for_each(|(device, _)| stock.look_at(pool.model, device, pool.view));
        let (mut cuts, limits) = self.clone().cut(&reach, &mut stock.clone(), entry, wanted);
        // A whole device at the end can make a smaller cut before it needless.
        let mut added: u64 = cuts.iter().map(Cut::size).sum();
        cuts.retain(|cut| {
            let is_needless = added - cut.size() >= wanted;
            added -= if is_needless { cut.size() } else { 0 };
            !is_needless
        });
        for cut in &cuts {
            stock.take(cut);
            self.provision.new.extend(self.room.seat(cut, entry));
        }
        Ok(Tally { held: 0, added, limits: if added < wanted { limits } else { BTreeSet::new() } })
    }

    /// Also says what stood in the way of more.
    fn cut(
        mut self,
        reach: &[(&'a Device, &MemoryFacts)],
        stock: &mut Stock,
        entry: Entry,
        mut wanted: u64,
    ) -> (Vec<Cut<'a>>, BTreeSet<String>) {
        let (ways, mut cuts) = (entry.1.ways() as usize, Vec::new());
        while wanted > 0 {
            let is_open = |(device, facts): &(&Device, &MemoryFacts)| {
                self.room.obstacle(device, facts, ways).is_none()
            };
            let open: Vec<_> = reach.iter().copied().filter(is_open).collect();
            let Some(cut) = stock.choose(&open, (wanted, ways), self.room.step) else { break };
            stock.take(&cut);
            self.room.seat(&cut, entry);
            wanted = wanted.saturating_sub(cut.size());
            cuts.push(cut);
        }
        let limit = |&(device, facts): &(&Device, &MemoryFacts)| {
            let (id, name, step) = (device.id, &self.room.host.name, ByteSize(self.room.step));
            match self.room.obstacle(device, facts, ways) {
                None if stock.is_out_of_pieces(device, facts) => {
                    Some(format!("{id} is at its limit of {} pieces", facts.max_pieces))
                }
                None if device.whole_span().size < step.0 => {
                    Some(format!("{id} is smaller than the {step} that {name} maps at a time"))
                }
                obstacle => obstacle,
            }
        };
        let few = (reach.len() < ways)
            .then(|| format!("it reaches only {}", count_of(reach.len(), "memory device")));
        (cuts, reach.iter().filter_map(limit).chain(few).collect())
    }
}
