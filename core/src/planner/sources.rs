//! Whether a host can use the sources that a storage entry names, and whether it gets a NIC for them.

use laneyard_api::{
    DeviceRequest, HostName, Kind, SourceKind, SourceName, SourceSpec, SourceTransport, Spec,
    StorageRequest,
};

use super::pool::{Pool, View};
use crate::model::Model;
use crate::model::records::{Aim, CompositionKey, Mount, Source};

/// What a host lacks for a source. Nothing is known of one whose agent has never reported.
pub(crate) fn missing_client(
    model: &Model,
    host: &HostName,
    spec: &SourceSpec,
) -> Option<&'static str> {
    let has = &model.hosts[host].facts.as_ref()?.clients;
    spec.clients().into_iter().find(|it| !has.contains(it)).map(|it| it.in_words())
}

/// `old` is the mount that answers the entry already, which is not judged again for what it has.
pub(super) fn check(
    pool: &Pool,
    host: &HostName,
    (spec, request): (&Spec, &StorageRequest),
    old: Option<&Mount>,
) -> Result<(), String> {
    let find = |name: &SourceName| {
        let source = pool.model.source(&pool.key.source(name)).map_err(|unknown| unknown.detail)?;
        let is_new = old.is_none_or(|old| old.request.sources().all(|it| it != name));
        match missing_client(pool.model, host, &source.spec).filter(|_| is_new) {
            Some(client) => {
                Err(format!("{host} lacks {client}, which {} needs; install that", source.key))
            }
            None => Ok(source),
        }
    };
    let store = |name| match find(name)? {
        source if source.spec.kind == SourceKind::S3 => Ok(source),
        Source { key, spec, .. } => {
            Err(format!("{key} is {}, and only S3 is copied; mount it with `source`", spec.kind))
        }
    };
    request.stage_in.iter().try_for_each(|it| store(&it.from.source).map(drop))?;
    if let Some(checkpoints) = &request.checkpoints
        && let source = store(&checkpoints.to.source)?
        && source.spec.read_only
        && !checkpoints.restore
    {
        return Err(format!(
            "{} is read-only, so checkpoints can only be restored from it",
            source.key
        ));
    }
    let Some(source) = request.source.as_ref().map(find).transpose()? else { return Ok(()) };
    match source.spec.kind {
        SourceKind::S3 => {
            Err(format!("{} is S3, which is not mounted; copy it with `stage_in`", source.key))
        }
        SourceKind::Nvmeof if old.is_none() => check_namespace(pool, host, (spec, request), source),
        _ => Ok(()),
    }
}

/// XFS and ext4 are not for sharing: a writer beside any other user ruins the data or what is read.
fn check_namespace(
    pool: &Pool,
    host: &HostName,
    (spec, request): (&Spec, &StorageRequest),
    source: &Source,
) -> Result<(), String> {
    let (model, key, writes) =
        (pool.model, &source.key, !request.read_only && !source.spec.read_only);
    let is_same_subsystem = |it: &&Source| {
        it.spec.kind == SourceKind::Nvmeof && it.spec.parts().1 == source.spec.parts().1
    };
    let named = spec
        .storage
        .iter()
        .filter_map(|it| model.source(&pool.key.source(it.source.as_ref()?)).ok());
    if named.filter(is_same_subsystem).count() > 1 {
        return Err(format!(
            "a host connects to the subsystem of {key} only once, so mount it only once"
        ));
    }
    if writes && spec.hosts.count() > 1 {
        return Err(format!(
            "{key} is one disk, so several hosts can have it only with `read_only`"
        ));
    }
    let twins = model.sources.values().map(|it| &**it).filter(is_same_subsystem);
    for twin in twins.filter(|_| pool.view == View::Now) {
        let is_same_disk = twin.spec.namespace() == source.spec.namespace();
        for other in model.mounts_using(&twin.key) {
            let user = match other.owner.tenant == pool.key.tenant {
                true => other.owner.to_string(),
                false => "another tenant".to_owned(),
            };
            if other.host == *host {
                // The one that it replaces goes first.
                if other.owner == *pool.key && other.point.overlaps(&request.mount) {
                    continue;
                }
                return Err(format!("{user} has the subsystem of {key} on {host} already"));
            }
            if is_same_disk && (writes || !other.request.read_only && !twin.spec.read_only) {
                return Err(format!(
                    "{user} has {key} mounted, and it is shared only while all have `read_only`"
                ));
            }
        }
    }
    Ok(())
}

/// The same spec with a NIC for each host, if its GPUs read a source over RDMA and it asks for none.
pub(super) fn with_nic(model: &Model, key: &CompositionKey, spec: &Spec) -> Option<Spec> {
    let asks_for = |kind| spec.devices.iter().any(|it| it.kind == kind);
    let mut sources =
        spec.storage.iter().filter_map(|it| model.source(&key.source(it.source.as_ref()?)).ok());
    let has_use = sources.any(|it| it.spec.transport == SourceTransport::Rdma)
        && (asks_for(Kind::Gpu) || relies_on_nic(model, key, spec));
    let nic =
        DeviceRequest { kind: Kind::Nic, count: 1, model: None, locality: None, ids: Vec::new() };
    (has_use && !asks_for(Kind::Nic))
        .then(|| Spec { devices: [&spec.devices[..], &[nic]].concat(), ..spec.clone() })
}

/// Whether a source that is to stay mounted may be coming through one of the composition's NICs.
pub(super) fn relies_on_nic(model: &Model, key: &CompositionKey, spec: &Spec) -> bool {
    let stays = |mount: &Mount| {
        mount.request.source.is_some()
            && mount.aim != Aim::Release
            && spec.storage.iter().any(|it| it.is_same_mount(&mount.request))
    };
    model.mounts_of(key).any(stays)
        && model
            .allocations_of(key)
            .any(|it| it.id.device.kind == Kind::Nic && it.goal.host().is_some())
}
