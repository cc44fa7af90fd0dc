//! `slurm.yaml`, which is the same on the controller and on every node.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use laneyard_api::{FabricName, Gds, HostName, Labels, MountPoint, Number, Period, TenantName};
use serde::Deserialize;

use crate::args::Connection;
use crate::services::{read, usual_path};

const SHORTEST: Duration = Duration::from_secs(1);
/// Slurm's own timeout is a 16-bit number of seconds.
const LONGEST: Duration = Duration::from_secs(12 * 3600);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    director: Option<String>,
    ca: Option<String>,
    token: Option<String>,
    pub(super) tenant: Option<TenantName>,
    pub(super) host_labels: Option<Labels>,
    /// The hosts of those nodes that have other names in Slurm.
    nodes: Option<BTreeMap<String, HostName>>,
    pub(super) partitions: Option<BTreeMap<String, FabricName>>,
    scratch: Option<MountPoint>,
    gds: Option<Gds>,
    timeout: Option<Period>,
    attempts: Option<Number<1, 1000>>,
    reconcile_every: Option<Period>,
}

/// Whether it can stand in slurm.conf, and in a Lua string, as it is.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Settings {
    pub(super) fn read(named: Option<&Path>) -> Result<Self> {
        let usual = usual_path("slurm");
        let Some(path) = named.or(usual.exists().then_some(&usual)) else {
            return Ok(Self::default());
        };
        let settings = read::<Option<Self>>(path)?.unwrap_or_default();
        settings.check().with_context(|| path.display().to_string())?;
        Ok(settings)
    }

    fn check(&self) -> Result<()> {
        // Or the token would go to whichever director the user had last signed in to.
        ensure!(
            self.director.is_some() == self.token.is_some(),
            "give both `director` and `token`"
        );
        for (key, period) in [("timeout", self.timeout()), ("reconcile_every", self.pace())] {
            let range = format!("{} to {}", Period(SHORTEST), Period(LONGEST));
            ensure!((SHORTEST..=LONGEST).contains(&period), "`{key}` must be from {range}");
        }
        let partitions = self.partitions.iter().flat_map(BTreeMap::keys);
        for name in self.nodes.iter().flat_map(BTreeMap::keys).chain(partitions) {
            ensure!(is_plain(name), "{name:?} is not the name of one node or partition");
        }
        for (node, host) in self.nodes.iter().flatten() {
            let first = self.node_of(host);
            ensure!(first == *node, "the nodes {first} and {node} cannot both be {host}");
        }
        self.scratch(u32::MAX).check().map_err(|why| anyhow::anyhow!("`scratch`: {why}"))
    }

    /// The file outranks the environment, which may hold an administrator's own token.
    pub(super) fn complete(&self, usual: Connection) -> Connection {
        let usual = if self.director.is_some() { Connection::default() } else { usual };
        Connection {
            url: self.director.clone().or(usual.url),
            token: self.token.clone().or(usual.token),
            ca: self.ca.clone().or(usual.ca),
            tenant: self.tenant.clone().or(usual.tenant),
        }
    }

    pub(super) fn renamed_hosts(&self) -> impl Iterator<Item = &HostName> {
        self.nodes.iter().flat_map(BTreeMap::values)
    }

    pub(super) fn host_of(&self, node: &str) -> Result<HostName> {
        match self.nodes.as_ref().and_then(|nodes| nodes.get(node)) {
            Some(host) => Ok(host.clone()),
            None => Ok(node.to_ascii_lowercase().parse()?),
        }
    }

    pub(super) fn node_of(&self, host: &HostName) -> String {
        let named = self.nodes.iter().flatten().find(|(_, it)| *it == host);
        named.map_or_else(|| host.to_string(), |(node, _)| node.clone())
    }

    pub(super) fn scratch(&self, job: u32) -> MountPoint {
        let usual = || "/scratch".parse().expect("it is a plain path");
        self.scratch.clone().unwrap_or_else(usual).numbered(job as usize)
    }

    pub(super) fn gds(&self) -> Gds {
        self.gds.unwrap_or(Gds::Require)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(600), |it| it.0)
    }

    pub(super) fn attempts(&self) -> u32 {
        self.attempts.map_or(3, Number::get)
    }

    pub(super) fn pace(&self) -> Duration {
        self.reconcile_every.map_or(Duration::from_secs(15), |it| it.0)
    }
}
