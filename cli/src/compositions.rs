//! Listing and showing compositions.

use anyhow::Result;
use laneyard_api::rest::{Claim, Composition, Milestone, Phase};
use laneyard_api::{HostName, count_of, list};
use serde::Deserialize;

use crate::Context;
use crate::args::{CompositionFilter, Compositions};
use crate::output::{details, maybe, sections, table, tally, time};

pub(crate) async fn compositions(
    cx: &Context,
    action: Option<Compositions>,
    filter: CompositionFilter,
) -> Result<()> {
    if let Some(Compositions::Show { name }) = action {
        return cx
            .out
            .show(&cx.client.get(&["compositions", name.as_str()]).send().await?.json, in_full);
    }
    let request =
        cx.client.get(&["compositions"]).query("state", filter.state).query("host", filter.host);
    let header = ["NAME", "STATE", "HOSTS", "DEVICES", "CREATED", "LAST ERROR"];
    cx.out.list(
        request.query("label", filter.label).all().await?,
        "No compositions.",
        header,
        |it: Composition| {
            let devices = tally(it.claims.iter().map(|claim| claim.kind));
            [
                it.name.to_string(),
                it.state.to_string(),
                host_names(&it.hosts),
                devices,
                time(it.created_at),
                maybe(it.last_error),
            ]
        },
    )
}

fn claims(composition: &Composition) -> String {
    let header =
        ["DEVICE", "MODEL", "HOST", "SWITCH", "PHASE", "REACHED", "ADDRESS", "PATH", "WAITING FOR"];
    table(
        header,
        composition.claims.iter().map(|it| {
            [
                it.device.to_string(),
                it.model.clone(),
                it.host.to_string(),
                it.switch.to_string(),
                format!("{}{}", it.phase, if it.unconfirmed { " (unconfirmed)" } else { "" }),
                // Of one that is ready, the phase says as much.
                maybe(it.reached.as_ref().filter(|reached| {
                    it.waiting_for.is_some() || reached.is(Milestone::Advertised)
                })),
                maybe(it.address.as_ref()),
                maybe(it.device_path.as_ref()),
                maybe(it.waiting_for.as_ref()),
            ]
        }),
    )
}

/// A count, where the names would not fit on a line.
fn host_names(hosts: &[HostName]) -> String {
    if hosts.len() > 5 { count_of(hosts.len(), "host") } else { list(hosts) }
}

pub(crate) fn summary(composition: &Composition) -> String {
    let Composition { name, state, hosts, .. } = composition;
    let is_going = |claim: &&Claim| claim.leaving && claim.moving_to.is_none();
    let (going, staying): (Vec<_>, Vec<_>) = composition.claims.iter().partition(is_going);
    let [going, staying] = [going, staying].map(|it| tally(it.iter().map(|claim| claim.kind)));
    let hosts = host_names(hosts);
    let holds = match (staying.as_str(), going.as_str()) {
        ("", "") => format!("no devices on {hosts}"),
        ("", going) => format!("{going} to go"),
        (staying, "") => format!("{staying} on {hosts}"),
        (staying, going) => format!("{staying} on {hosts}, and {going} to go"),
    };
    let is_unconfirmed = composition.claims.iter().any(|claim| claim.unconfirmed);
    let doubt =
        if is_unconfirmed { " Where a host runs no agent, only the switch says so." } else { "" };
    sections([claims(composition), format!("{name} is {state}: {holds}.{doubt}")])
}

pub(crate) fn dry_run(composition: Composition) -> String {
    let rows = composition.claims.into_iter().map(|it| {
        let change = match &it.moving_to {
            Some(host) => format!("move to {host}"),
            None if composition.erases.contains(&it.device) => "erase and release".to_owned(),
            None if it.leaving => "release".to_owned(),
            None if it.phase.is(Phase::Ready) => "keep".to_owned(),
            None => "add".to_owned(),
        };
        [it.device.to_string(), it.model, it.host.to_string(), it.switch.to_string(), change]
    });
    let plan = table(["DEVICE", "MODEL", "HOST", "SWITCH", "CHANGE"], rows);
    sections([plan, "This was a dry run; nothing has changed.".to_owned()])
}

fn in_full(it: Composition) -> String {
    // A later director's spec may have keys that this version cannot word.
    let spec = laneyard_api::Spec::deserialize(&it.spec).ok();
    let facts = details([
        ("Name", it.name.to_string()),
        ("Tenant", it.tenant.to_string()),
        ("State", it.state.to_string()),
        ("Last error", maybe(it.last_error.as_ref())),
        ("Hosts", list(&it.hosts)),
        (
            "Each host",
            spec.as_ref().map_or_else(|| it.spec.to_string(), |spec| list(&spec.devices)),
        ),
        ("Labels", maybe(spec.map(|spec| spec.labels))),
        ("Revision", it.revision.to_string()),
        ("Created", format!("{} by {}", time(it.created_at), it.created_by)),
    ]);
    sections([facts, claims(&it)])
}
