//! Listing and showing compositions.

use std::collections::BTreeSet;

use anyhow::Result;
use laneyard_api::rest::{Claim, Composition, Milestone, Phase, Queued};
use laneyard_api::{HostName, Kind, Spec, count_of, list};
use serde::Deserialize;

use crate::args::{CompositionFilter, Compositions};
use crate::output::{DRY_RUN, details, maybe, sections, table, time};
use crate::{Context, memory, paths, volumes};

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
    let header = [
        "NAME",
        "STATE",
        "HOSTS",
        "DEVICES",
        "MOUNTS",
        "CREATED",
        "LEASE ENDS",
        "QUEUE",
        "LAST ERROR",
    ];
    cx.out.list(
        request.query("label", filter.label).all().await?,
        "No compositions.",
        header,
        |it: Composition| {
            let devices = memory::holdings(&it.claims);
            [
                it.name.to_string(),
                it.state.to_string(),
                host_names(&it.hosts),
                devices,
                list(it.mounts.iter().map(|it| &it.mount).collect::<BTreeSet<_>>()),
                time(it.created_at),
                maybe(it.expires_at.map(time)),
                maybe(it.queue.as_ref().map(place)),
                maybe(it.last_error),
            ]
        },
    )
}

pub(crate) async fn queue(cx: &Context) -> Result<()> {
    let items = cx.client.get(&["queue"]).send().await?.json["items"].take();
    let row = |it: Composition| {
        let [place, why, end] = it.queue.map_or_else(Default::default, |it| {
            [it.position.to_string(), it.waiting_for.to_string(), time(it.expires_at)]
        });
        let asks = serde_json::from_value::<Spec>(it.spec).ok();
        [place, it.tenant.to_string(), it.name.to_string(), maybe(asks), end, why]
    };
    let header = ["PLACE", "TENANT", "NAME", "ASKS FOR", "UNTIL", "WAITING FOR"];
    cx.out.list(serde_json::from_value(items)?, "Nothing is queued.", header, row)
}

/// "number 2: node-1 needs...".
pub(crate) fn place(it: &Queued) -> String {
    format!("number {}: {}", it.position, it.waiting_for)
}

fn claims(composition: &Composition) -> String {
    let header = [
        "DEVICE",
        "MODEL",
        "CHUNKS",
        "HOST",
        "SWITCH",
        "PHASE",
        "REACHED",
        "ADDRESS",
        "PATH",
        "WAITING FOR",
    ];
    table(
        header,
        composition.claims.iter().map(|it| {
            [
                it.device.to_string(),
                it.model.clone(),
                memory::chunks(it),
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
    if let Some(it) = &composition.queue {
        return format!("{name} is queued until {}, as {}.", time(it.expires_at), place(it));
    }
    let lease = maybe(composition.expires_at.map(|it| format!(" Its lease ends at {}.", time(it))));
    let is_going = |claim: &&Claim| claim.leaving && claim.moving_to.is_none();
    let (going, staying): (Vec<_>, Vec<_>) = composition.claims.iter().partition(is_going);
    let [going, staying] = [going, staying].map(memory::holdings);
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
    sections([
        claims(composition),
        memory::of_composition(composition),
        paths::mounts(composition),
        paths::predictions(composition, false),
        format!("{name} is {state}: {holds}.{doubt}{lease}"),
    ])
}

pub(crate) fn dry_run(composition: Composition) -> String {
    let rows = composition.claims.iter().map(|it| {
        let change = match &it.moving_to {
            Some(host) => format!("move to {host}"),
            None if it.kind == Kind::Memory && it.leaving && it.region.is_none() => {
                "release and clear".to_owned()
            }
            None if it.kind == Kind::Memory && it.leaving => "detach".to_owned(),
            None if let Some(size) = it.shrinks_to_bytes => format!("cut down to {size}"),
            None if it.kind != Kind::Memory && composition.erases.contains(&it.device) => {
                "erase and release".to_owned()
            }
            None if it.leaving => "release".to_owned(),
            None if it.phase.is(Phase::Ready) => "keep".to_owned(),
            None => "add".to_owned(),
        };
        [
            it.device.to_string(),
            it.model.clone(),
            memory::chunks(it),
            it.host.to_string(),
            it.switch.to_string(),
            change,
        ]
    });
    let plan = match &composition.queue {
        Some(it) => format!("It would be queued, as {}.", place(it)),
        None => table(["DEVICE", "MODEL", "CHUNKS", "HOST", "SWITCH", "CHANGE"], rows),
    };
    let loss = match &composition.erases[..] {
        [] => String::new(),
        all => {
            let name = |id: &laneyard_api::DeviceId| match id.kind {
                Kind::Memory => format!("dax memory on {id}"),
                _ => id.to_string(),
            };
            format!("This erases {}.", list(all.iter().map(name)))
        }
    };
    let mounts = composition.mounts.iter().map(|it| {
        let change = match (it.leaving, &it.volume) {
            (true, Some(_)) => "unmount, and keep its data",
            (true, None) if it.source.is_some() => "unmount, and keep its data",
            (true, None) if it.transfers.checkpoints.is_some() => {
                "send checkpoints, unmount and erase"
            }
            (true, None) => "unmount and erase",
            _ if it.device_path.is_some() => "keep",
            _ if it.contents.uuid.is_some() || it.contents.filesystem.is_none() => "mount",
            _ => "format and mount",
        };
        let format = maybe(it.source.is_none().then(|| volumes::format(&it.contents)));
        [
            it.mount.to_string(),
            it.host.to_string(),
            maybe(it.volume.as_ref()),
            maybe(it.source.as_ref()),
            format,
            volumes::size(&it.contents),
            list(&it.drives),
            change.to_owned(),
        ]
    });
    let mounts =
        table(["MOUNT", "HOST", "VOLUME", "SOURCE", "FORMAT", "SIZE", "DRIVES", "CHANGE"], mounts);
    let cold = composition.claims.iter().filter(|it| it.needs_power_off).map(|it| &it.host);
    let restart = match list(cold.collect::<BTreeSet<_>>()) {
        none if none.is_empty() => none,
        hosts => format!("This needs {hosts} to be switched off, which ends every job there."),
    };
    sections([
        plan,
        composition.reasons.join("\n"),
        memory::of_composition(&composition),
        mounts,
        paths::predictions(&composition, false),
        loss,
        restart,
        DRY_RUN.to_owned(),
    ])
}

fn in_full(it: Composition) -> String {
    // A later director's spec may have keys that this version cannot word.
    let spec = laneyard_api::Spec::deserialize(&it.spec).ok();
    let facts = details([
        ("Name", it.name.to_string()),
        ("Tenant", it.tenant.to_string()),
        ("State", it.state.to_string()),
        ("Last error", maybe(it.last_error.as_ref())),
        ("Queue", maybe(it.queue.as_ref().map(place))),
        ("Gives up", maybe(it.queue.as_ref().map(|it| time(it.expires_at)))),
        ("Lease ends", maybe(it.expires_at.map(time))),
        ("Hosts", list(&it.hosts)),
        (
            "Each host",
            spec.as_ref().map_or_else(|| it.spec.to_string(), |spec| spec.for_each_host()),
        ),
        ("Labels", maybe(spec.map(|spec| spec.labels))),
        ("Revision", it.revision.to_string()),
        ("Created", format!("{} by {}", time(it.created_at), it.created_by)),
    ]);
    sections([
        facts,
        claims(&it),
        memory::of_composition(&it),
        paths::mounts(&it),
        paths::predictions(&it, true),
        paths::measured(&it),
    ])
}
