//! Which chunks a new region gets, and whether a host can be attached to one.

use std::collections::BTreeSet;

use laneyard_api::limits::INTERLEAVE;
use laneyard_api::{
    ByteSize, Code, DECODER_BYTES, DeviceId, Obstacle, Problem, RegionSpec, Span, count_of,
};

use super::lack::{amounts, whereabouts};
use super::stock::{Cut, Stock};
use super::{Entry, Lack, Order, step_of};
use crate::model::Model;
use crate::model::records::RegionKey;
use crate::planner::pool::{Pool, View};
use crate::planner::refusal::Obstruction;

/// `planned` counts the hosts that this plan has attached so far.
pub(super) fn attach(
    pool: &Pool,
    order: &mut Order,
    entry @ (_, request): Entry,
    planned: &mut usize,
) -> Result<(), Obstruction> {
    let (model, host) = (pool.model, &order.room.host.name);
    let refuse = |why| Err(Lack::Region { why }.into());
    let Some(name) = request.region.clone() else { return Ok(()) };
    let key = RegionKey { tenant: pool.key.tenant.clone(), name };
    let region = model.region(&key).map_err(|unknown| Lack::Region { why: unknown.detail })?;
    if let Some(bank) = order.banks(pool, entry).first() {
        order.provision.kept.push((bank.id, bank.each));
        return Ok(());
    }
    let sharers: Vec<_> = model.sharers(&key).filter(|_| pool.view == View::Now).collect();
    let most = model.region_limit(region, |facts| facts.max_sharers) as usize;
    let stripes = region.stripes.iter().map(|it| (&*model.devices[&it.device], it.span));
    let cut = Cut { pieces: stripes.collect(), each: region.stripes[0].span.size };
    let obstacle = cut.pieces.iter().find_map(|(device, _)| {
        order.room.obstacle(device, device.memory.as_ref()?, cut.pieces.len())
    });
    if let Some(why) = &region.lost {
        return refuse(format!("{key} is lost: {why}. Delete it, and create it again"));
    }
    if request.read_only && !model.region_limit(region, |facts| facts.enforces_read_only) {
        return refuse(format!("the devices of {key} cannot enforce `read_only`"));
    }
    if let Some(other) = sharers.iter().find(|bank| bank.host == *host) {
        let owner = other.owner.as_ref().unwrap_or(pool.key);
        return refuse(match other.is_leaving() {
            true => format!("{key} is still leaving {host}"),
            false if owner == pool.key => {
                format!("{host} has {key} already; to change `read_only`, first take it out")
            }
            false => format!("{host} has {key} already, in {owner}"),
        });
    }
    if let Some(why) = model.region_trouble(region).filter(|_| pool.view == View::Now).or(obstacle)
    {
        return refuse(format!("{host} cannot have {key}: {why}"));
    }
    if sharers.len() + *planned >= most {
        return refuse(format!("{key} can be on at most {} at once", count_of(most, "host")));
    }
    order.check(pool)?;
    *planned += 1;
    order.provision.new.extend(order.room.seat(&cut, entry));
    Ok(())
}

/// One cut, since its hosts must see a single range: over as few devices as can hold it.
pub(crate) fn stripes_for(
    model: &Model,
    spec: &RegionSpec,
) -> Result<Vec<(DeviceId, Span)>, Problem> {
    let fabric = spec.fabric.as_ref().map(|name| model.fabric(name)).transpose()?;
    let devices = model.all_memory().filter(|(device, facts)| {
        device.present
            && facts.max_sharers > 1
            && fabric.is_none_or(|it| it.name == device.place.fabric)
    });
    let devices: Vec<_> = devices.collect();
    let fabrics: BTreeSet<_> = devices.iter().map(|(device, _)| &device.place.fabric).collect();
    let adapters =
        fabrics.into_iter().flat_map(|it| &model.fabrics[it].inventory).flat_map(|it| &it.adapters);
    let step = adapters.map(|it| step_of(&model.hosts[&it.host])).max().unwrap_or(DECODER_BYTES);
    let all_ways = (0..=INTERLEAVE.ilog2()).map(|power| 1 << power);
    let all_ways = all_ways.filter(|ways| spec.interleave.is_none_or(|asked| asked == *ways));
    let best = |view| {
        let mut stock = Stock::default();
        devices.iter().for_each(|(device, _)| stock.look_at(model, device, view));
        let cuts = all_ways
            .clone()
            .filter_map(|ways| stock.choose(&devices, (spec.size.0, ways as usize), step));
        cuts.min_by_key(|cut| spec.size.0.saturating_sub(cut.size()))
    };
    let size = |cut: &Option<Cut>| cut.as_ref().map_or(0, Cut::size);
    let (code, available, state) = match (best(View::Now), best(View::Idle)) {
        (Some(cut), _) if cut.size() >= spec.size.0 => {
            return Ok(cut.pieces.into_iter().map(|(device, span)| (device.id, span)).collect());
        }
        (now, ever) if size(&ever) >= spec.size.0 => {
            let notes = whereabouts(model, devices.iter().map(|(device, _)| *device));
            (Code::InsufficientCapacity, size(&now), format!("now ({})", notes.join("; ")))
        }
        (_, ever) => (Code::Unsatisfiable, size(&ever), "at any time".to_owned()),
    };
    let detail = match devices[..] {
        [] => "no memory device within reach can be shared among hosts".to_owned(),
        _ => format!(
            "the region needs {} in equal pieces on {} devices, but can have at most {} {state}",
            spec.size,
            spec.interleave.map_or("1, 2, 4, 8 or 16".to_owned(), |ways| ways.to_string()),
            ByteSize(available),
        ),
    };
    let obstacle: Obstacle = amounts(laneyard_api::ObstacleKind::Memory, spec.size.0, available);
    Err(Problem { obstacle: Some(Box::new(obstacle)), ..code.because(detail) })
}
