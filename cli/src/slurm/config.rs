//! What Slurm must be told, from the inventory as it is now. All names in it are plain words, so
//! nothing needs quoting but the hook's paths.

use std::collections::BTreeMap;
use std::path::{Path, absolute};

use anyhow::{Context as _, Result, ensure};
use clap::ValueEnum;
use laneyard_api::rest::{Device, Host};
use laneyard_api::{FabricName, list};
use serde_json::Value;

use super::Site;
use super::licence::{self, Licence, Resource};
use super::pools::{self, Pool, Pools};
use super::settings::Settings;
use crate::args::{Slurm, SlurmPart};
use crate::job::shell_word;
use crate::output::{Output, note};
use crate::services::usual_path;

const PLUGIN: &str = include_str!("job_submit.lua");
const HOOK: &str = "slurm-hook";
/// What a hook may take beyond its own timeout, to tell Slurm why it failed.
const LEEWAY_SECONDS: u64 = 180;

pub(super) async fn print(
    site: &Site,
    flags: &Slurm,
    only: Option<SlurmPart>,
    out: Output,
) -> Result<()> {
    let (pools, settings) = (survey(site).await?, &site.settings);
    let file = absolute(flags.config.clone().unwrap_or_else(|| usual_path("slurm")))?;
    let mut parts = Vec::new();
    for part in SlurmPart::value_variants().iter().filter(|it| only.is_none_or(|only| only == **it))
    {
        let text = match part {
            SlurmPart::SlurmConf => slurm_conf(&pools, settings, &file.with_file_name(HOOK))?,
            SlurmPart::GresConf => gres_conf(&pools, settings),
            SlurmPart::Plugin => plugin(&pools, settings)?,
            SlurmPart::Hook => hook(&file, &flags.run_dir)?,
        };
        parts.extend(part.to_possible_value().map(|it| (it.get_name().to_owned(), text)));
    }
    out.show(&parts.iter().cloned().collect(), |_: Value| {
        let titled = parts.iter().map(|(name, text)| match only {
            Some(_) => text.trim_end().to_owned(),
            None => format!("==> {name} <==\n{}", text.trim_end()),
        });
        titled.collect::<Vec<_>>().join("\n\n")
    })
}

async fn survey(Site { client, settings, .. }: &Site) -> Result<Pools> {
    let devices: Vec<Device> = client.get(&["devices"]).read_all().await?;
    let (known, mut hosts) = (client.get(&["hosts"]).read_all::<Host>().await?, Vec::new());
    for name in settings.renamed_hosts() {
        ensure!(
            known.iter().any(|it| it.name == *name),
            "`nodes` is as {{NODE: HOST}}, but no host is named {name}"
        );
    }
    for host in known {
        if host.cleaning || settings.host_labels.iter().any(|it| !host.labels.include(it)) {
            continue;
        }
        if host.hot_plug != Some(true) || host.agentless {
            note(format!("{} is left out: no agent has said that it can hot-plug.", host.name));
            continue;
        }
        let check = client.get(&["hosts", host.name.as_str(), "check"]).read().await?;
        hosts.push((host, check));
    }
    let pools = pools::divide(&devices, &hosts, settings.gds());
    ensure!(!pools.by_fabric.is_empty(), "no host can be lent anything; see `laneyard hosts`");
    Ok(pools)
}

/// Nodes that can take the same share a line.
fn alike<'a>(pools: &'a Pools, settings: &Settings) -> Vec<(String, &'a BTreeMap<Resource, u64>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (host, room) in pools.by_fabric.values().flat_map(|pool| &pool.hosts) {
        groups.entry(room).or_default().push(settings.node_of(host));
    }
    let mut groups = Vec::from_iter(groups.into_iter().map(|(room, all)| (all.join(","), room)));
    groups.sort();
    groups
}

/// Memory is a count of bytes, so that a job can ask for `512G`.
fn amount(resource: &Resource, count: u64) -> String {
    format!("{count}{}", if resource.is_memory() { "G" } else { "" })
}

/// Which partitions draw on which pool. With one pool, all do.
fn partitions<'a>(pools: &'a Pools, settings: &Settings) -> Result<Vec<(String, &'a Pool)>> {
    let own = |fabric: &FabricName| (fabric.to_string(), fabric.clone());
    let named = settings.partitions.clone().filter(|it| !it.is_empty());
    let usual = || pools.by_fabric.keys().filter(|_| pools.by_fabric.len() > 1).map(own).collect();
    let with_pool = |(partition, fabric): (String, FabricName)| {
        let pool = pools.by_fabric.get(&fabric).with_context(|| {
            let known = list(pools.by_fabric.keys());
            format!("`partitions` gives {partition} the fabric {fabric}, but the pools are {known}")
        })?;
        Ok((partition, pool))
    };
    named.unwrap_or_else(usual).into_iter().map(with_pool).collect()
}

fn slurm_conf(pools: &Pools, settings: &Settings, hook: &Path) -> Result<String> {
    let mut types = Vec::from_iter(pools.totals.keys().map(|it| it.resource.gres()));
    types.dedup();
    let hook = hook.display().to_string();
    ensure!(shell_word(&hook) == hook, "Slurm cannot run {hook}; use a folder with a plain name");
    let hooks = ["PrologSlurmctld", "Prolog", "TaskProlog", "Epilog", "EpilogSlurmctld"];
    let mut lines = vec![
        "# Where slurm.conf has one of these lists already, add to it.".to_owned(),
        format!("GresTypes={}", types.join(",")),
        format!("Licenses={}", licence::list(&pools.totals)),
        "JobSubmitPlugins=lua".into(),
        "SchedulerParameters=bf_licenses,nohold_on_prolog_fail".into(),
        "PrologFlags=Alloc".into(),
        format!("PrologEpilogTimeout={}", settings.timeout().as_secs() + LEEWAY_SECONDS),
    ];
    lines.extend(hooks.map(|name| format!("{name}={hook}")));
    lines.push("# Add each Gres to those nodes' own lines.".into());
    for (nodes, room) in alike(pools, settings) {
        let each = room.iter().map(|(it, count)| {
            let model = it.model().map(|model| format!(":{model}")).unwrap_or_default();
            format!("{}{model}:{}", it.gres(), amount(it, *count))
        });
        lines.push(format!("NodeName={nodes} Gres={}", each.collect::<Vec<_>>().join(",")));
    }
    for (name, pool) in partitions(pools, settings)? {
        let nodes = Vec::from_iter(pool.hosts.keys().map(|host| settings.node_of(host)));
        lines.push(format!("PartitionName={name} Nodes={}", nodes.join(",")));
    }
    Ok(lines.join("\n"))
}

fn gres_conf(pools: &Pools, settings: &Settings) -> String {
    let mut lines = Vec::new();
    for (nodes, room) in alike(pools, settings) {
        lines.extend(room.iter().map(|(it, count)| {
            let model = it.model().map(|model| format!(" Type={model}")).unwrap_or_default();
            let (name, count) = (it.gres(), amount(it, *count));
            format!("NodeName={nodes} Name={name}{model} Count={count} Flags=CountOnly")
        }));
    }
    lines.join("\n")
}

fn plugin(pools: &Pools, settings: &Settings) -> Result<String> {
    let mut named = partitions(pools, settings)?;
    if named.is_empty() {
        named.extend(pools.by_fabric.values().map(|pool| ("*".to_owned(), pool)));
    }
    let mut table = "local POOLS = {\n".to_owned();
    for (partition, Pool { sources, grain, .. }) in named {
        table += &format!("  [\"{partition}\"] = {{\n    grain = {grain},\n");
        for (resource, fabric) in sources {
            let licence = Licence { resource: resource.clone(), fabric: fabric.clone() };
            let (gres, model) = (resource.gres(), resource.model().unwrap_or_default());
            let total = pools.totals[&licence];
            table += &format!(
                "    {{ gres = {gres:?}, model = {model:?}, licence = \"{licence}\", total = {total} }},\n"
            );
        }
        table += "  },\n";
    }
    Ok(PLUGIN.replacen("local POOLS = {}", &(table + "}"), 1))
}

/// Slurm gives a hook no arguments, and the controller's no `PATH` or `SLURM_CONF`.
fn hook(settings: &Path, run_dir: &Path) -> Result<String> {
    let word = |path: &Path| anyhow::Ok(shell_word(&absolute(path)?.to_string_lossy()));
    let search = std::env::var_os("PATH").unwrap_or_default();
    let tools = std::env::split_paths(&search).find(|folder| folder.join("scontrol").exists());
    let mut text = format!(
        "#!/bin/sh\n# All five of Slurm's hooks.\nexport PATH={}\n",
        word(&tools.unwrap_or_else(|| "/usr/bin".into()))?
    );
    if let Some(file) = std::env::var_os("SLURM_CONF").filter(|it| !it.is_empty()) {
        text += &format!("export SLURM_CONF={}\n", word(file.as_ref())?);
    }
    let (binary, settings) = (word(&std::env::current_exe()?)?, word(settings)?);
    Ok(text + &format!("exec {binary} slurm --config {settings} --run-dir {}", word(run_dir)?))
}
