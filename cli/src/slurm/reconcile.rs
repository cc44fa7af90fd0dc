//! Makes up for hooks that did not run, and keeps Slurm's count to what can be lent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use laneyard_api::rest::{Composition, CompositionState, Device, DeviceState, Tenant, Token};
use laneyard_api::{Code, CompositionName};
use laneyard_client::Method;
use serde_json::{Value, json};

use super::Site;
use super::commands::{self, Active};
use super::job::{CLUSTER_LABEL, Job};
use super::licence::{self, GIB, Licence, Licences, Resource};
use crate::output::{DRY_RUN, Output, note};

/// What one round has done.
#[derive(Default)]
struct Round {
    released: Vec<CompositionName>,
    withheld: Licences,
    has_changed_count: bool,
}

pub(super) async fn run(site: &Site, once: bool, dry_run: bool, out: Output) -> Result<()> {
    if once {
        let round = round(site, dry_run).await?;
        let withheld = round.withheld.iter().map(|(it, count)| (it.to_string(), json!(count)));
        let json = json!({"released": round.released, "withheld": Value::from_iter(withheld)});
        let last = dry_run.then(|| DRY_RUN.to_owned());
        let lines = round.releases().chain([round.count()]).chain(last);
        return out.show(&json, |_: Value| lines.collect::<Vec<_>>().join("\n"));
    }
    crate::services::serve("warn", async {
        let (mut complaint, mut is_first) = (None, true);
        loop {
            let done = round(site, false).await;
            let now = done.as_ref().err().map(|error| format!("error: {error:#}"));
            if let Ok(round) = done {
                round.releases().for_each(note);
                if round.has_changed_count || is_first || complaint.is_some() {
                    note(round.count());
                }
            }
            now.iter().filter(|_| now != complaint).for_each(note);
            (complaint, is_first) = (now, false);
            tokio::time::sleep(site.settings.pace()).await;
        }
    })
    .await
}

impl Round {
    fn releases(&self) -> impl Iterator<Item = String> {
        self.released.iter().map(|name| format!("Released {name}, whose job is not running."))
    }

    fn count(&self) -> String {
        match licence::list(&self.withheld) {
            none if none.is_empty() => "Nothing is withheld from Slurm.".to_owned(),
            some => format!("Withheld from Slurm: {some}."),
        }
    }
}

async fn round(site: &Site, dry_run: bool) -> Result<Round> {
    let (cluster, mut round) = (commands::cluster().await?, Round::default());
    // Listed first: then each was made for a job that had started by the time Slurm is asked.
    let list = site.client.get(&["compositions"]).query("paths", [false]);
    let list = list.query("label", [format!("{CLUSTER_LABEL}={cluster}")]);
    let compositions: Vec<Composition> = list.read_all().await?;
    let jobs = commands::active_jobs(None).await?;

    let mut orphans = BTreeSet::new();
    for it in compositions {
        if Job::of(&it).is_none_or(|job| jobs.contains_key(&job.id)) {
            continue;
        }
        if !it.state.is(CompositionState::Decomposing) {
            // A job that has started again since has a new composition of the same name.
            let delete = site.client.request(Method::DELETE, &["compositions", it.name.as_str()]);
            match delete.if_match(&it.etag).flag("dry_run", dry_run).send().await {
                Err(error) if error.is(Code::PreconditionFailed) => continue,
                done => done.map(|_| round.released.push(it.name.clone()))?,
            }
        }
        orphans.insert(it.name);
    }

    let devices: Vec<Device> = site.client.get(&["devices"]).read_all().await?;
    let holders = Holders { cluster, jobs, orphans, tenant: own_tenant(site).await? };
    let shortfalls = commands::totals().await?.into_iter().map(|(licence, total)| {
        let missing = total.saturating_sub(holders.at_slurms_disposal(&licence, &devices));
        (licence, missing)
    });
    round.withheld =
        shortfalls.filter(|(it, missing)| *missing > 0 && it.resource != Resource::Dax).collect();
    let before = commands::withheld().await?;
    round.has_changed_count = before.clone().unwrap_or_default() != round.withheld;
    if round.has_changed_count && !dry_run {
        commands::withhold(&round.withheld, before.is_some()).await?;
    }
    Ok(round)
}

async fn own_tenant(Site { client, settings, .. }: &Site) -> Result<Tenant> {
    let home = client.get(&["whoami"]).read::<Token>().await?.tenant;
    Ok(client.get(&["tenants", settings.tenant.as_ref().unwrap_or(&home).as_str()]).read().await?)
}

struct Holders {
    cluster: String,
    jobs: BTreeMap<u32, Active>,
    orphans: BTreeSet<CompositionName>,
    tenant: Tenant,
}

impl Holders {
    fn job_of(&self, name: &CompositionName) -> Option<u32> {
        let id = name.as_str().rsplit_once('.')?.1.parse().ok()?;
        let job = Job { cluster: self.cluster.clone(), id };
        (job.composition().ok()? == *name && !self.orphans.contains(name)).then_some(id)
    }

    /// What is free and within the quota, and what jobs hold that Slurm has counted. A device that will be withheld
    /// once it is released is left out already, since Slurm would give it to the next job at once.
    fn at_slurms_disposal(&self, licence: &Licence, devices: &[Device]) -> u64 {
        let unit = if licence.resource.is_memory() { GIB } else { 1 };
        let (mut free, mut held) = (0, BTreeMap::<u32, u64>::new());
        let mut hold = |owner: &Option<CompositionName>, amount| {
            if let Some(job) = owner.as_ref().and_then(|name| self.job_of(name)) {
                *held.entry(job).or_default() += amount;
            }
        };
        let is_sound = |it: &&Device| it.quarantine.is_none() && it.maintenance.is_none();
        for device in devices.iter().filter(|it| licence.covers(it)).filter(is_sound) {
            match &device.memory {
                Some(memory) => {
                    free += device.free_bytes.unwrap_or_default().0;
                    memory.pieces.iter().for_each(|it| hold(&it.composition, it.span.size));
                }
                None if device.state.is(DeviceState::Free) => free += 1,
                None => hold(&device.composition, 1),
            }
        }
        let room = |it: &Device| self.tenant.room_for(it.kind, it.vendor.as_deref(), &it.model);
        let free =
            devices.iter().filter(|it| licence.covers(it)).filter_map(room).fold(free, u64::min);
        // Rounding, and devices that share a port, give a job more than its licences cover.
        let counted = held.into_iter().map(|(job, amount)| match self.jobs.get(&job) {
            Some(job) => amount.min(job.licences.get(licence).unwrap_or(&0) * unit),
            None => amount,
        });
        (free + counted.sum::<u64>()) / unit
    }
}
