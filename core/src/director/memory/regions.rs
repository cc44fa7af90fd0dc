//! Creating and deleting regions. Only deleting one lets its chunks be cleared.

use std::collections::BTreeSet;

use laneyard_api::{ByteSize, Code, Problem, RegionSpec, Uuid, list};

use super::waste;
use crate::director::{compose, usage};
use crate::model::records::{Holder, Piece, Region, RegionKey, Stripe};
use crate::model::{Subject, Transaction};
use crate::planner;

pub(in crate::director) fn put(
    tx: &mut Transaction,
    key: &RegionKey,
    spec: RegionSpec,
) -> Result<(), Problem> {
    tx.tenant(&key.tenant)?;
    if let Ok(existing) = tx.region(key).cloned() {
        return repeat(tx, existing, spec);
    }
    let stripe = |(device, span)| {
        let power_epoch = tx.devices[&device].memory.as_ref().and_then(|it| it.power_epoch);
        Stripe { device, span, power_epoch }
    };
    let region = Region {
        key: key.clone(),
        tag: Uuid::of(format!("region {} {}", compose::etag(tx), key.name)),
        stripes: planner::stripes_for(tx, &spec)?.into_iter().map(stripe).collect(),
        spec,
        lost: None,
        etag: compose::etag(tx),
        created_at: tx.now,
        created_by: tx.actor.clone(),
    };
    let devices = list(region.stripes.iter().map(|stripe| stripe.device));
    let message = format!("created {key}: {} of {devices}", ByteSize(region.size()));
    tx.event("region.created", Subject::Tenant(&key.tenant), message);
    for &Stripe { device, span, .. } in &region.stripes {
        tx.put(Piece { device, span, holder: Holder::Region(key.clone()) });
    }
    tx.put(region);
    Ok(())
}

/// Only its labels can change.
fn repeat(tx: &mut Transaction, existing: Region, spec: RegionSpec) -> Result<(), Problem> {
    let key = &existing.key;
    if let Some(why) = &existing.lost {
        return Err(Code::Conflict.because(format!("{key} is lost: {why}. Delete it first")));
    }
    if spec != (RegionSpec { labels: spec.labels.clone(), ..existing.spec.clone() }) {
        return Err(Code::AlreadyExists.because(format!(
            "{key} already exists with another request, and a region cannot be resized; create \
             another, and copy the data"
        )));
    }
    if spec != existing.spec {
        tx.put(Region { spec, etag: compose::etag(tx), ..existing });
    }
    Ok(())
}

/// Deleting what is already gone succeeds, so that the request can be repeated.
pub(in crate::director) fn delete(tx: &mut Transaction, key: &RegionKey) -> Result<(), Problem> {
    let Ok(region) = tx.region(key).cloned() else { return Ok(()) };
    let users: BTreeSet<_> = tx.sharers(key).filter_map(|bank| bank.owner.as_ref()).collect();
    if !users.is_empty() {
        return Err(Code::Conflict.because(format!(
            "{key} is composed in {}; take it out of each, or decompose them, first",
            list(users)
        )));
    }
    tx.event("region.deleted", Subject::Tenant(&key.tenant), format!("deleted {key}"));
    for &Stripe { device, span, .. } in &region.stripes {
        // After a restore it may hold another's data.
        let tenant = Some(key.tenant.clone())
            .filter(|_| region.lost.is_none() && tx.devices[&device].dirt.is_none());
        tx.put(Piece { device, span, holder: Holder::Waste(waste::of(tx, tenant)) });
    }
    usage::charge(tx, &key.tenant, &region.meter());
    tx.delete(region);
    Ok(())
}
