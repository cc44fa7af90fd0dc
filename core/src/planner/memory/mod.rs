//! Chooses each host's memory: which of its banks it keeps, and which chunks make up the rest.
//!
//! A kernel gives back only whole banks. To shrink by less than one, RAM gets a smaller bank first,
//! for its pages to move into. With no room for that, and for dax, a bank is cut down instead.

mod lack;
mod region;
mod room;
mod stock;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use laneyard_api::{
    ByteSize, FabricName, HostName, MemoryFacts, MemoryMode, MemoryRequest, Port, Spec, Uuid,
};

pub(super) use self::lack::Lack;
pub(crate) use self::region::stripes_for;
use self::room::Room;
pub(crate) use self::room::{hindrances, room_to_zero, step_of};
pub(super) use self::stock::Stock;
use self::stock::{Cut, granule};
use super::pool::{Pool, View};
use super::refusal::Obstruction;
use crate::model::numbered;
use crate::model::records::{Bank, Device, Seat, Terms};

/// One host's memory.
#[derive(Clone, Default)]
pub(crate) struct Provision {
    /// The banks that stay, with how much of each piece.
    pub(crate) kept: Vec<(Uuid, ByteSize)>,
    pub(crate) new: Vec<Draft>,
}

/// A bank to be made.
#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) request: Terms,
    pub(crate) nth: usize,
    pub(crate) fabric: FabricName,
    pub(crate) upstream: Port,
    pub(crate) seats: Vec<Seat>,
    pub(crate) each: ByteSize,
}

/// One host while its memory is being chosen.
#[derive(Clone)]
struct Order<'a> {
    room: Room<'a>,
    provision: Provision,
}

/// What one entry came to on one host.
#[derive(Default)]
struct Tally {
    held: u64,
    added: u64,
    /// Why no more could be added, besides there being no more.
    limits: BTreeSet<String>,
}

type Entry<'a> = (usize, &'a MemoryRequest);

/// Fills each entry for all hosts before the next, and takes from the pool only if all fit.
pub(super) fn provide(
    pool: &mut Pool,
    hosts: &[&HostName],
    spec: &Spec,
) -> Result<Vec<Provision>, Obstruction> {
    if spec.memory.is_empty() {
        return Ok(vec![Provision::default(); hosts.len()]);
    }
    let (mut stock, mut sharers) = (pool.stock.clone(), pool.sharers.clone());
    let order = |host| Order {
        room: Room::new(pool.model, host, pool.view),
        provision: Provision::default(),
    };
    let mut orders: Vec<_> = hosts.iter().copied().map(order).collect();
    for (at, entry @ (_, request)) in numbered(spec).enumerate() {
        let (wanted, mut total, mut is_short) =
            (request.size.unwrap_or_default().0, Tally::default(), false);
        for order in &mut orders {
            if let Some(name) = &request.region {
                region::attach(pool, order, entry, sharers.entry(name.clone()).or_default())?;
            } else {
                let Tally { held, added, limits } = order.fill(pool, &mut stock, entry)?;
                is_short |= held + added < wanted;
                total.held += held;
                total.added += added;
                total.limits.extend(limits);
            }
            let Room { host, window, used, .. } = order.room;
            if used > window && !order.provision.new.is_empty() && !is_short {
                return Err(Lack::Window {
                    entry: at,
                    host: host.name.clone(),
                    needed: used,
                    window,
                }
                .into());
            }
        }
        if is_short {
            let (hosts, request) =
                (hosts.iter().map(|it| (*it).clone()).collect(), request.clone());
            let Tally { held, added, limits } = total;
            return Err(Lack::Bytes { entry: at, request, hosts, held, free: added, limits }.into());
        }
    }
    let provisions = orders.into_iter().map(|order| order.provision).collect();
    (pool.stock, pool.sharers) = (stock, sharers);
    Ok(provisions)
}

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

impl<'a> Order<'a> {
    fn banks<'m>(&self, pool: &Pool<'m>, entry: Entry) -> Vec<&'m Bank> {
        let mut banks = pool.model.banks_for((pool.key, &self.room.host.name), entry);
        banks.retain(|it| pool.view == View::Now && (!it.is_leaving() || it.can_call_back()));
        banks
    }

    /// A host that is only to keep or lose memory need be neither online nor well set up.
    fn check(&self, pool: &Pool) -> Result<(), Obstruction> {
        let host = &self.room.host.name;
        pool.check_host(host)?;
        self.room
            .hindrance()
            .map_or(Ok(()), |why| Err(Obstruction::Host { host: host.clone(), why }))
    }

    fn fill(
        &mut self,
        pool: &Pool<'a>,
        stock: &mut Stock,
        entry: Entry,
    ) -> Result<Tally, Obstruction> {
        let (mut banks, wanted) = (self.banks(pool, entry), entry.1.size.unwrap_or_default().0);
        let spec = pool.model.compositions.get(pool.key).map(|it| &it.shape.spec);
        let asked = banks.first().zip(spec).and_then(|(bank, spec)| bank.entry_in(spec)?.size);
        // The same request swaps nothing.
        if asked == entry.1.size && banks.iter().map(|bank| bank.size()).sum::<u64>() >= wanted {
            let staying = banks.iter().filter(|bank| !bank.is_leaving());
            self.provision.kept.extend(staying.map(|it| (it.id, it.planned.unwrap_or(it.kept))));
            return Ok(Tally { held: wanted, ..Tally::default() });
        }
        // Dax keeps its oldest files, which is where a program expects its data to stay.
        let is_ram = entry.1.mode == MemoryMode::Ram;
        banks.sort_by_key(|bank| is_ram && bank.fault.is_some());
        let mut largest_first = banks.clone();
        largest_first.sort_by_key(|bank| (bank.fault.is_some(), Reverse(most(bank))));
        let (left, kept, rest) = match (fit(&banks, wanted), fit(&largest_first, wanted)) {
            (oldest, largest) if is_ram && largest.0 < oldest.0 => largest,
            (oldest, _) => oldest,
        };
        self.provision.kept.extend(kept.iter().map(|bank| (bank.id, most(bank))));
        let spare = rest.into_iter().min_by_key(|bank| is_ram.then(|| most(bank)));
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
        if entry.1.mode == MemoryMode::Ram {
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
        (cuts, reach.iter().filter_map(limit).collect())
    }
}
