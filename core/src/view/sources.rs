//! Sources, and a mount's copies, as their users see them. No secret gets past this.

use laneyard_api::agent::HostOutcome;
use laneyard_api::rest::{self, MissingClient};
use laneyard_api::{Finding, FindingCode, Severity, Transfers, count_of};

use crate::model::Model;
use crate::model::records::{Mount, Source};
use crate::planner;

const MISSING_CLIENTS: usize = 100;

pub fn source(model: &Model, source: &Source) -> rest::Source {
    let Source { key, spec, .. } = source;
    let open =
        model.hosts.keys().filter(|host| planner::off_limits(model, host, &key.tenant).is_none());
    let missing = open.filter_map(|host| {
        let lacks = planner::missing_client(model, host, spec)?.to_owned();
        Some(MissingClient { host: host.clone(), lacks })
    });
    rest::Source {
        name: key.name.clone(),
        tenant: key.tenant.clone(),
        kind: spec.kind.into(),
        address: spec.address.clone(),
        transport: spec.transport.into(),
        options: spec.options.clone(),
        read_only: spec.read_only,
        has_secret: source.secret.is_some(),
        staged: spec.why_staged().map(str::to_owned),
        compositions: model.users_of(key).into_iter().map(|it| it.name.clone()).collect(),
        missing_clients: missing.take(MISSING_CLIENTS).collect(),
        labels: source.labels.clone(),
        etag: source.etag.clone(),
        created_at: source.created_at,
        created_by: source.created_by.clone(),
    }
}

/// What is done, as it was recorded, and the rest as the host has it.
pub(super) fn transfers(model: &Model, mount: &Mount) -> Transfers {
    let (said, copies) = (model.transfers(mount).cloned().unwrap_or_default(), &mount.copies);
    let restores = mount.request.checkpoints.as_ref().is_some_and(|it| it.restore);
    let mut checkpoints = said.checkpoints;
    for sending in checkpoints.iter_mut().filter(|it| it.newest_sent.is_none()) {
        sending.newest_sent.clone_from(&copies.newest_sent);
    }
    Transfers {
        stage_in: copies.staged.clone().or(said.stage_in),
        restore: copies.restored.clone().or(said.restore).filter(|_| restores),
        checkpoints,
    }
}

pub(super) fn findings(model: &Model, mount: &Mount, transfers: &Transfers) -> Vec<Finding> {
    let (point, host) = (&mount.point, &mount.host);
    let warn = |code: FindingCode, detail: String, fix| code.found(Severity::Warning, detail, fix);
    let skipped = transfers.stage_in.as_ref().and_then(|it| {
        let (count, first) = (count_of(it.skipped, "object"), it.first_skipped.as_ref()?);
        let detail = format!(
            "{point} on {host} is without {count} whose keys cannot be paths there, such as {first}"
        );
        Some(warn(
            FindingCode::SkippedObjects,
            detail,
            "Rename them in the store, if they are needed",
        ))
    });
    let unsent = transfers.checkpoints.as_ref().and_then(|it| {
        let detail =
            format!("{point} on {host} cannot send its checkpoints: {}", it.trouble.as_ref()?);
        Some(warn(
            FindingCode::UnsentCheckpoints,
            detail,
            "Restore access to the store. They stay on the drives until then",
        ))
    });
    let lacks_pnfs =
        matches!(model.mount_answer(mount), Some(HostOutcome::Mounted(it)) if it.lacks_pnfs);
    let pnfs = lacks_pnfs.then(|| {
        let detail = format!(
            "{point} on {host} has no pNFS layout, so all its data goes through one server"
        );
        warn(FindingCode::Pnfs, detail, "Turn pNFS on for the export")
    });
    [unsent, skipped, pnfs].into_iter().flatten().collect()
}
