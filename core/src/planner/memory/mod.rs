//! Chooses the memory of a spec's hosts.

mod decoders;
mod lack;
mod order;
mod region;
mod room;
mod stock;

use laneyard_api::{ByteSize, FabricName, HostName, Port, Spec, Uuid};

pub(crate) use self::decoders::gap;
pub(super) use self::lack::Lack;
use self::order::{Entry, Order, Tally};
pub(crate) use self::region::stripes_for;
use self::room::Room;
pub(crate) use self::room::{hindrances, room_to_zero, step_of};
pub(super) use self::stock::Stock;
use super::pool::Pool;
use super::refusal::Obstruction;
use crate::model::number_entries;
use crate::model::records::{Seat, Terms};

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
    let numbers = number_entries(spec, pool.model.composition(pool.key).ok());
    for (at, entry @ (_, request)) in numbers.into_iter().zip(&spec.memory).enumerate() {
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
    orders.iter().try_for_each(|order| order.check_returns(pool))?;
    let provisions = orders.into_iter().map(|order| order.provision).collect();
    (pool.stock, pool.sharers) = (stock, sharers);
    Ok(provisions)
}
