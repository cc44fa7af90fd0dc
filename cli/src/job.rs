//! What a composition's user runs once it is ready: `env` and `verify`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use laneyard_api::rest::{Claim, Composition, CompositionState, Phase};
use laneyard_api::{CompositionName, HostName, Kind, Proof, list};
use laneyard_client::Method;
use serde_json::{Map, Value};

use crate::args::Waiting;
use crate::output::{decode, note};
use crate::{Context, compose, paths, progress};

/// The host that is named, the only one, or this machine.
fn choose_host(it: &Composition, named: Option<HostName>) -> Result<HostName> {
    let own = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_own = |host: &&HostName| {
        [&own[..], own.split('.').next().unwrap_or_default()].contains(&host.as_str())
    };
    match (named, &it.hosts[..]) {
        (Some(host), hosts) if hosts.contains(&host) => Ok(host),
        (Some(host), hosts) => bail!("{} is not on {host}, but on {}", it.name, list(hosts)),
        (None, [only]) => Ok(only.clone()),
        (None, hosts) if let Some(host) = hosts.iter().find(is_own) => Ok(host.clone()),
        (None, hosts) => bail!("{} is on {}; choose one with --host", it.name, list(hosts)),
    }
}

pub(crate) const VARIABLES: [&str; 10] = [
    "LANEYARD_COMPOSITION",
    "CUDA_VISIBLE_DEVICES",
    "CUFILE_ENV_PATH_JSON",
    "LANEYARD_MOUNTS",
    "LANEYARD_DRIVES",
    "LANEYARD_NUMA_NODES",
    "LANEYARD_DAX",
    "LANEYARD_REGIONS",
    "LANEYARD_GPUS",
    "LANEYARD_NICS",
];

pub(crate) fn variables(it: &Composition, host: &HostName) -> Vec<(&'static str, String)> {
    let is_usable =
        |claim: &&Claim| claim.host == *host && !claim.leaving && claim.phase.is(Phase::Ready);
    let of_kind = |kind| it.claims.iter().filter(is_usable).filter(move |claim| claim.kind == kind);
    let mounts =
        it.mounts.iter().filter(|it| it.host == *host && !it.leaving && it.phase.is(Phase::Ready));
    let is_raw = |claim: &&Claim| {
        claim.volume.is_none()
            && it.mounts.iter().all(|mount| !mount.drives.contains(&claim.device))
    };
    // Indices shift as GPUs come and go, so only UUIDs will do.
    let uuids = of_kind(Kind::Gpu).filter_map(|gpu| gpu.uuid.clone());
    let addresses =
        |kind| of_kind(kind).filter_map(|it| it.address.clone()).collect::<Vec<_>>().join(",");
    let drives = of_kind(Kind::Nvme).filter(is_raw).filter_map(|it| it.device_path.clone());
    let memory = || it.memory.iter().filter(|memory| memory.host == *host);
    let nodes: BTreeSet<_> = memory().flat_map(|memory| &memory.numa_nodes).collect();
    let files = memory().filter(|it| it.region.is_none()).flat_map(|it| it.device_paths.clone());
    let regions = memory()
        .filter_map(|it| Some(format!("{}={}", it.region.as_ref()?, it.device_paths.first()?)));
    let all = [
        ("LANEYARD_COMPOSITION", it.name.to_string()),
        ("CUDA_VISIBLE_DEVICES", uuids.collect::<Vec<_>>().join(",")),
        (
            "CUFILE_ENV_PATH_JSON",
            mounts.clone().find_map(|it| it.cufile_json.clone()).unwrap_or_default(),
        ),
        ("LANEYARD_MOUNTS", mounts.map(|it| it.mount.as_str()).collect::<Vec<_>>().join(":")),
        ("LANEYARD_DRIVES", drives.collect::<Vec<_>>().join(":")),
        ("LANEYARD_NUMA_NODES", list(nodes).replace(' ', "")),
        ("LANEYARD_DAX", files.collect::<Vec<_>>().join(":")),
        ("LANEYARD_REGIONS", regions.collect::<Vec<_>>().join(":")),
        ("LANEYARD_GPUS", addresses(Kind::Gpu)),
        ("LANEYARD_NICS", addresses(Kind::Nic)),
    ];
    debug_assert!(all.iter().map(|it| it.0).eq(VARIABLES));
    all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Values come from hosts' agents, and the result is meant for `eval`.
pub(crate) fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+,:".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

pub(crate) async fn env(
    cx: &Context,
    name: &CompositionName,
    host: Option<HostName>,
) -> Result<()> {
    let it = compose::get(cx, name).await?;
    let is_going = it.state.is(CompositionState::Decomposing);
    ensure!(
        it.ready_revision.is_some() && !is_going,
        "{name} is {}, so there is nothing to use",
        it.state
    );
    let host = choose_host(&it, host)?;
    if !it.state.is(CompositionState::Ready) {
        note(format!("{name} is {}; `laneyard compositions show {name}` says why.", it.state));
    }
    let all = variables(&it, &host);
    let json: Map<_, _> =
        all.iter().map(|(key, value)| (key.to_string(), value.as_str().into())).collect();
    cx.out.show(&json.into(), |_: Value| {
        let lines = all.iter().map(|(key, value)| format!("export {key}={}", shell_word(value)));
        lines.collect::<Vec<_>>().join("\n")
    })
}

pub(crate) async fn verify(cx: &Context, name: &CompositionName, waiting: Waiting) -> Result<()> {
    let path = ["compositions", name.as_str()];
    let reply = cx.client.request(Method::POST, &[path[0], path[1], "verify"]).send().await?;
    if waiting.no_wait {
        let later = format!(
            "{name} is being measured; `laneyard compositions show {name}` will have the results."
        );
        return cx.out.show(&reply.json, |_: Value| later);
    }
    let pending = |it: &Composition| {
        let mount = it.mounts.iter().find(|mount| mount.verifying)?;
        Some(format!("measuring {} on {}", mount.mount, mount.host))
    };
    let json = progress::poll(cx, &path, waiting.timeout, pending).await?;
    let it: Composition = decode(&json)?;
    cx.out.show(&json, |it| paths::measured(&it))?;
    let all = paths::measurements(&it);
    let is_measured =
        |host: &str, mount: &str| all.iter().any(|(it, _)| it[0] == host && it[1] == mount);
    if let Some(mount) =
        it.mounts.iter().find(|it| !is_measured(it.host.as_str(), it.mount.as_str()))
    {
        bail!("{} on {} changed or failed before it had been measured", mount.mount, mount.host);
    }
    ensure!(all.iter().all(|(_, it)| !it.result.proof.is(Proof::Failed)), "a direct read failed");
    Ok(())
}

#[test]
fn a_value_stays_one_word_in_a_shell() {
    assert_eq!(shell_word("/data/0:/data/1"), "/data/0:/data/1");
    assert_eq!(shell_word("a'; $(reboot)"), r"'a'\''; $(reboot)'");
}
