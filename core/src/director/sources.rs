//! Defining and deleting sources. Nothing here reaches the storage itself.

use laneyard_api::agent::AgentId;
use laneyard_api::limits::SOURCES_PER_TENANT;
use laneyard_api::{Code, Problem, SourceRequest, SourceSpec, Uuid, list};

use super::compose;
use crate::model::records::{Source, SourceKey};
use crate::model::{Model, Subject, Transaction};

fn refuse_if_used(model: &Model, key: &SourceKey, consequence: &str) -> Result<(), Problem> {
    match list(model.users_of(key)) {
        none if none.is_empty() => Ok(()),
        users => Err(Code::Conflict.because(format!("{key} is used by {users}, so {consequence}"))),
    }
}

fn without_access_key(spec: &SourceSpec) -> SourceSpec {
    let mut spec = spec.clone();
    spec.options.remove("access_key");
    spec
}

pub(super) fn put(
    tx: &mut Transaction,
    key: &SourceKey,
    request: SourceRequest,
) -> Result<(), Problem> {
    let SourceRequest { spec, secret, labels } = request;
    tx.tenant(&key.tenant)?;
    let old = tx.source(key).ok().cloned();
    // A secret is never sent to servers that it was not given for.
    let is_for_the_same =
        |it: &&Source| it.spec.kind == spec.kind && it.spec.parts().0 == spec.parts().0;
    let secret = secret.or_else(|| old.as_ref().filter(is_for_the_same)?.secret.clone());
    spec.check_secret(secret.as_ref()).map_err(|why| Code::InvalidRequest.because(why))?;
    let etag = compose::etag(tx);
    let (verb, source) = match old {
        Some(old) if (&old.spec, &old.secret, &old.labels) == (&spec, &secret, &labels) => {
            return Ok(());
        }
        Some(old) => {
            if without_access_key(&old.spec) != without_access_key(&spec) {
                refuse_if_used(tx, key, "only its secret, access key and labels can change")?;
            }
            ("changed", Source { spec, secret, labels, etag, ..old })
        }
        None if tx.sources_of(&key.tenant, None).count() >= SOURCES_PER_TENANT => {
            let why =
                format!("tenant {} is at the limit of {SOURCES_PER_TENANT} sources", key.tenant);
            return Err(Code::InvalidRequest.because(why));
        }
        None => {
            let (id, key) = (Uuid::of(format!("source {etag} {}", key.name)), key.clone());
            let (created_at, created_by) = (tx.now, tx.actor.clone());
            ("created", Source { key, id, spec, secret, labels, etag, created_at, created_by })
        }
    };
    let message = format!("{verb} {key}: {} at {}", source.spec.kind, source.spec.address);
    tx.event(format!("source.{verb}"), Subject::Tenant(&key.tenant), message);
    tx.put(source);
    for host in Vec::from_iter(tx.mounts_using(key).map(|mount| mount.host.clone())) {
        tx.notify(AgentId::Host(host));
    }
    Ok(())
}

/// Deleting what is already gone succeeds, so that the request can be repeated.
pub(super) fn delete(tx: &mut Transaction, key: &SourceKey) -> Result<(), Problem> {
    let Ok(source) = tx.source(key).cloned() else { return Ok(()) };
    refuse_if_used(tx, key, "it cannot be deleted")?;
    tx.event("source.deleted", Subject::Tenant(&key.tenant), format!("deleted {key}"));
    tx.delete(source);
    Ok(())
}
