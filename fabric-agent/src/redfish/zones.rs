//! Zones: which host has a device, and the requests that change that and nothing else.

use std::collections::BTreeSet;

use laneyard_api::Port;
use serde_json::{Value, json};

use super::Profile;
use super::connections::Connection;
use super::service::Call;
use super::topology::{Party, Topology};
use super::walk::{Resource, Walk, link_to};
use crate::http::Method;
use crate::protocol::Holder;

/// Begins the name of each zone that we make.
const OURS: &str = "laneyard ";

struct Zone {
    resource: Resource,
    /// For a zone of zones, those of all its zones.
    endpoints: Vec<String>,
    is_direct: bool,
    /// Whether a zone of zones routes between it and others.
    is_nested: bool,
}

pub(super) struct Zoning {
    pub(super) topology: Topology,
    pub(super) connections: Vec<Connection>,
    /// Only those that let their endpoints reach one another.
    zones: Vec<Zone>,
}

fn links(paths: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    paths.into_iter().map(|it| link_to(it.as_ref())).collect()
}

fn routing(all: &[Resource]) -> Result<Vec<Zone>, String> {
    let (mut zones, mut nested) = (Vec::new(), BTreeSet::new());
    for resource in all {
        let mut endpoints = resource.links("/Links/Endpoints")?;
        let routes = resource.value("/DefaultRoutingEnabled").as_bool();
        let is_direct = match resource.text("/ZoneType") {
            Some("Default") if routes != Some(true) => continue,
            Some("ZoneOfZones") if routes == Some(false) => continue,
            kind => !matches!(kind, Some("Default" | "ZoneOfZones")),
        };
        let inner = resource.links("/Links/ContainsZones")?;
        for zone in all.iter().filter(|it| inner.contains(&it.path)) {
            endpoints.extend(zone.links("/Links/Endpoints")?);
        }
        nested.extend(inner);
        zones.push(Zone { resource: resource.clone(), endpoints, is_direct, is_nested: false });
    }
    zones.iter_mut().for_each(|it| it.is_nested = nested.contains(&it.resource.path));
    Ok(zones)
}

impl Zone {
    fn is_ours(&self) -> bool {
        self.resource.text("/Name").is_some_and(|name| name.starts_with(OURS))
    }

    /// An action names only the endpoint that it is about, so it cannot undo another's edit.
    fn action(&self, name: &str, endpoints: &[String]) -> Option<Call> {
        let target = self.resource.text(&format!("/Actions/#Zone.{name}/target"))?;
        let [endpoint] = endpoints else { return None };
        let mut body = json!({"Endpoint": link_to(endpoint)});
        if let Some(etag) = &self.resource.etag {
            body["ZoneETag"] = etag.as_str().into();
        }
        Some(Call::post(target, body))
    }

    /// None where it could undo an edit that someone has just made to their own zone.
    fn rewrite(&self, endpoints: Vec<&String>) -> Option<Call> {
        let body = json!({"Links": {"Endpoints": links(endpoints)}});
        (self.is_ours() || self.resource.etag.is_some())
            .then(|| self.resource.call(Method::PATCH, Some(body)))
    }
}

impl Zoning {
    pub(super) async fn read(
        walk: &Walk<'_>,
        topology: Topology,
        profile: Profile,
    ) -> Result<Self, String> {
        let zones = match profile {
            Profile::Standard => routing(&topology.gather(walk, "Zones").await?)?,
            Profile::Seagate => Vec::new(),
        };
        let connections = Connection::read_all(walk, &topology, profile).await?;
        Ok(Self { topology, connections, zones })
    }

    fn zones_with<'a>(&'a self, device: &'a [String]) -> impl Iterator<Item = &'a Zone> {
        self.zones.iter().filter(|zone| zone.endpoints.iter().any(|it| device.contains(it)))
    }

    fn hosts_in(&self, zone: &Zone) -> BTreeSet<Party> {
        let parties = zone.endpoints.iter().map(|it| self.topology.party(it));
        parties.filter(|it| *it != Party::Target).collect()
    }

    /// A host has a device only if nobody else can reach it, and leaving a zone would end that.
    pub(super) fn holder(&self, port: &Port) -> Holder {
        let device = self.topology.paths_at(port);
        let zones = || self.zones_with(&device);
        let direct: BTreeSet<_> =
            zones().filter(|it| it.is_direct).flat_map(|it| self.hosts_in(it)).collect();
        let connected = self.connections.iter().filter(|it| it.reaches(&device));
        let mut all = (zones().flat_map(|it| self.hosts_in(it)))
            .chain(connected.flat_map(|it| it.users.iter().cloned()));
        let is_clear =
            all.all(|it| direct.contains(&it)) && !zones().any(|it| it.resource.is_changing());
        match Vec::from_iter(&direct)[..] {
            [] if is_clear => Holder::Nobody,
            [Party::Host(host)] if is_clear => Holder::Host { upstream: host.clone(), place: None },
            _ => Holder::Unknown,
        }
    }

    /// A host's devices share one zone, so that they can reach one another too.
    pub(super) fn bind(&self, port: &Port, host: &Port) -> Result<Call, String> {
        let (device, initiator) = (self.topology.paths_at(port), self.topology.initiator(host)?);
        if device.is_empty() || self.holder(port) != Holder::Nobody {
            return Err(format!("port {port} has no free device"));
        }
        let party = Party::Host(host.clone());
        let is_bare =
            |zone: &Zone| zone.endpoints.iter().all(|it| self.topology.party(it) == party);
        let mut fit = self.zones.iter().filter(|zone| {
            (zone.is_direct && !zone.is_nested)
                && self.hosts_in(zone).iter().eq([&party])
                && (zone.is_ours() || is_bare(zone))
        });
        let joining = fit.find_map(|zone| {
            let all = || zone.endpoints.iter().chain(&device).collect();
            zone.action("AddEndpoint", &device).or_else(|| zone.rewrite(all()))
        });
        if let Some(call) = joining {
            return Ok(call);
        }
        let zone = json!({
            "Name": format!("{OURS}{host}"),
            "ZoneType": "ZoneOfEndpoints",
            "Links": {"Endpoints": links(device.iter().map(String::as_str).chain([initiator]))},
        });
        Ok(Call::post(&self.topology.fabric.required_link("/Zones")?, zone))
    }

    /// Only the device leaves. A zone is deleted only if we made it and no other device is in it.
    pub(super) fn unbind(&self, port: &Port, host: &Port) -> Result<Vec<Call>, String> {
        let (device, party) = (self.topology.paths_at(port), Party::Host(host.clone()));
        if self.holder(port) != (Holder::Host { upstream: host.clone(), place: None }) {
            return Err(format!("{port} is no longer bound to {host} alone"));
        }
        if let Some(it) = self.connections.iter().find(|it| it.reaches(&device)) {
            return Err(format!(
                "{} gives it to the host too; delete that first",
                it.resource.path
            ));
        }
        let leave = |zone: &Zone| {
            let (going, rest): (Vec<_>, Vec<_>) =
                zone.endpoints.iter().partition(|it| device.contains(it));
            let is_spent = rest.iter().all(|it| self.topology.party(it) == party);
            if zone.is_ours() && is_spent && !zone.is_nested {
                return Ok(zone.resource.call(Method::DELETE, None));
            }
            let going: Vec<_> = going.into_iter().cloned().collect();
            zone.action("RemoveEndpoint", &going).or_else(|| zone.rewrite(rest)).ok_or_else(|| {
                format!("{} is someone else's, and has no ETag to edit it by", zone.resource.path)
            })
        };
        let zones = self.zones_with(&device);
        zones.filter(|it| it.is_direct && self.hosts_in(it).contains(&party)).map(leave).collect()
    }
}
