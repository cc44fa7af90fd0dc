//! `dra.yaml`, which the controller and the node plugin share.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use laneyard_api::document::{self, given};
use laneyard_api::rest::Device;
use laneyard_api::{
    ChassisName, DeviceId, FabricName, HostName, Kind, ModelQuery, Period, TenantName,
};
use laneyard_client::Client;
use laneyard_client::tls::Trust;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    director: String,
    ca: Option<String>,
    token: String,
    tenant: Option<TenantName>,
    /// An empty one would offer the whole pool, which is the opposite of what it looks like.
    #[serde(default, deserialize_with = "given")]
    share: Option<Vec<Part>>,
    /// The hosts of those nodes that have other names in Kubernetes.
    nodes: Option<BTreeMap<String, HostName>>,
    retry_after: Option<Period>,
    nvidia_cdi: Option<bool>,
}

/// The devices that meet all that it says.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Part {
    #[serde(default, deserialize_with = "given")]
    kind: Option<Kind>,
    #[serde(default, deserialize_with = "given")]
    model: Option<ModelQuery>,
    #[serde(default, deserialize_with = "given")]
    fabric: Option<FabricName>,
    #[serde(default, deserialize_with = "given")]
    chassis: Option<ChassisName>,
    #[serde(default, deserialize_with = "given")]
    ids: Option<Vec<DeviceId>>,
}

impl Part {
    fn includes(&self, device: &Device) -> bool {
        let Device { id, vendor, model, fabric, chassis, .. } = device;
        self.kind.is_none_or(|it| it == id.kind)
            && self.model.as_ref().is_none_or(|it| it.matches(vendor.as_deref(), model))
            && self.fabric.as_ref().is_none_or(|it| it == fabric)
            && self.chassis.as_ref().is_none_or(|it| it == chassis)
            && self.ids.as_ref().is_none_or(|ids| ids.contains(id))
    }
}

impl Settings {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(document::read_from(File::open(path)?)?)
    }

    pub(crate) fn client(&self) -> Result<Client> {
        let trust = self.ca.as_deref().map_or(Ok(Trust::System), Trust::from_setting)?;
        Ok(Client::new(&laneyard_client::parse_urls(&self.director)?, &self.token, &trust)?
            .in_tenant(self.tenant.clone()))
    }

    /// Memory is lent by size, and a slice has only whole devices.
    pub(crate) fn shares(&self, device: &Device) -> bool {
        device.kind != Kind::Memory
            && self.share.as_ref().is_none_or(|parts| parts.iter().any(|it| it.includes(device)))
    }

    /// Finds what is probably misspelt. It may also be yet to come, so this stops nothing.
    pub(crate) fn check_against<'a>(
        &self,
        devices: impl Iterator<Item = &'a Device> + Clone,
        is_host: impl Fn(&HostName) -> bool,
    ) -> Result<()> {
        for (part, number) in self.share.iter().flatten().zip(1..) {
            let is_of_use = devices.clone().any(|it| self.shares(it) && part.includes(it));
            ensure!(is_of_use, "entry {number} of `share` matches no device that can be offered");
        }
        for host in self.nodes.iter().flat_map(BTreeMap::values) {
            ensure!(is_host(host), "`nodes` is as {{NODE: HOST}}, but no host is named {host}");
        }
        Ok(())
    }

    pub(crate) fn host_of(&self, node: &str) -> Option<HostName> {
        self.nodes.as_ref().and_then(|nodes| nodes.get(node).cloned()).or_else(|| node.parse().ok())
    }

    pub(crate) fn retry_after(&self) -> Duration {
        self.retry_after.map_or(Duration::from_secs(600), |it| it.0)
    }

    pub(crate) fn nvidia_cdi(&self) -> bool {
        self.nvidia_cdi != Some(false)
    }
}
