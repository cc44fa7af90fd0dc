//! A job, and the composition that stands for it.

use anyhow::{Context as _, Result, ensure};
use laneyard_api::CompositionName;
use laneyard_api::rest::Composition;
use serde_json::{Value, json};

use super::hostlist;
use super::licence::{self, Licences, Resource};
use super::settings::Settings;

pub(super) const CLUSTER_LABEL: &str = "slurm/cluster";
const JOB_LABEL: &str = "slurm/job";
const USER_LABEL: &str = "slurm/user";
const RESTARTS_LABEL: &str = "slurm/restarts";

/// It has no count of restarts, because an epilog is told that of the next run.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Job {
    pub(super) cluster: String,
    pub(super) id: u32,
}

pub(super) fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("Slurm has not set {name}"))
}

fn number(name: &str) -> Result<u32> {
    variable(name)?.parse().with_context(|| format!("{name} is not a number"))
}

fn label<'a>(composition: &'a Composition, key: &str) -> Option<&'a str> {
    composition.spec["labels"][key].as_str()
}

/// What the controller's hooks are told that the job holds.
pub(super) fn licences() -> Result<Licences> {
    licence::parse(&std::env::var("SLURM_JOB_LICENSES").unwrap_or_default())
}

impl Job {
    pub(super) fn from_env() -> Result<Self> {
        Ok(Self { cluster: variable("SLURM_CLUSTER_NAME")?, id: number("SLURM_JOB_ID")? })
    }

    /// Only if both its labels and its name are as a prolog makes them.
    pub(super) fn of(composition: &Composition) -> Option<Self> {
        let cluster = label(composition, CLUSTER_LABEL)?.to_owned();
        let job = Self { cluster, id: label(composition, JOB_LABEL)?.parse().ok()? };
        (job.composition().ok()? == composition.name).then_some(job)
    }

    pub(super) fn composition(&self) -> Result<CompositionName> {
        Ok(format!("slurm.{}.{}", self.cluster.to_ascii_lowercase(), self.id).parse()?)
    }
}

/// One start of a job.
pub(super) struct Run {
    pub(super) restarts: u32,
    user: String,
    owner: String,
    nodes: Vec<String>,
}

impl Run {
    pub(super) fn from_env() -> Result<Self> {
        Ok(Self {
            restarts: number("SLURM_JOB_RESTART_COUNT").unwrap_or(0),
            user: variable("SLURM_JOB_USER")?,
            owner: format!("{}:{}", number("SLURM_JOB_UID")?, number("SLURM_JOB_GID")?),
            nodes: hostlist::expand(&variable("SLURM_JOB_NODELIST")?)?,
        })
    }

    pub(super) fn made(&self, composition: &Composition) -> bool {
        label(composition, USER_LABEL) == Some(&self.user)
            && label(composition, RESTARTS_LABEL) == Some(&self.restarts.to_string())
    }

    /// A prolog can outlive its slurmctld, and so meet the work of a later one.
    pub(super) fn is_older_than(&self, composition: &Composition) -> bool {
        label(composition, RESTARTS_LABEL).and_then(|it| it.parse().ok()) > Some(self.restarts)
    }

    pub(super) fn spec(&self, job: &Job, held: &Licences, settings: &Settings) -> Result<Value> {
        let (nodes, owner) = (self.nodes.len() as u64, &self.owner);
        let (mut devices, mut storage, mut memory, mut dax) = (Vec::new(), Vec::new(), 0, 0);
        for (licence, count) in held {
            ensure!(count % nodes == 0, "{licence}:{count} cannot be shared among {nodes} nodes");
            let count = count / nodes;
            match &licence.resource {
                Resource::Device(kind, model) => {
                    devices.push(json!({"kind": kind, "count": count, "model": model}));
                }
                Resource::Scratch => storage.push(json!({
                    "mount": settings.scratch(job.id),
                    "drives": count,
                    "gds": settings.gds(),
                    "owner": owner,
                })),
                Resource::Memory => memory += count,
                Resource::Dax => dax += count,
            }
        }
        let hosts = self.nodes.iter().map(|node| settings.host_of(node));
        Ok(json!({
            "hosts": hosts.collect::<Result<Vec<_>>>()?,
            "devices": devices,
            // An entry of size 0 asks for nothing.
            "memory": [
                {"size": format!("{}GiB", memory.saturating_sub(dax))},
                {"size": format!("{dax}GiB"), "mode": "dax", "owner": owner},
            ],
            "storage": storage,
            "labels": {
                CLUSTER_LABEL: job.cluster,
                JOB_LABEL: job.id.to_string(),
                USER_LABEL: self.user,
                RESTARTS_LABEL: self.restarts.to_string(),
            },
        }))
    }
}
