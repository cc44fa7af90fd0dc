//! A fabric's switches, ports and endpoints, under names that depend on nothing but their own.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::limits::NAME_BYTES;
use laneyard_api::{Fingerprint, Port, SwitchName};

use super::Profile;
use super::walk::{Resource, Walk, leaf};

/// What is at the far end of a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Host,
    Device,
    Switch,
}

pub(super) struct Jack {
    pub(super) side: Side,
    pub(super) resource: Resource,
    pub(super) endpoints: Vec<Resource>,
}

/// Whom an endpoint stands for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Party {
    Host(Port),
    Target,
    /// It may be a host, and is on no port that is listed.
    Stranger,
}

pub(super) struct Topology {
    pub(super) fabric: Resource,
    pub(super) switches: BTreeMap<SwitchName, Resource>,
    pub(super) ports: BTreeMap<Port, Jack>,
    parties: BTreeMap<String, Party>,
}

fn switch_name(path: &str) -> SwitchName {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let name: String = leaf(path).chars().take(NAME_BYTES).map(plain).collect();
    name.trim_start_matches('-').parse().unwrap_or_else(|_| crate::name("switch"))
}

/// Its position in the list would change when another port came or went, so a port that has no
/// number gets seven digits from its name.
fn port_number(port: &Resource) -> u32 {
    let name = leaf(&port.path);
    let given = port.text("/PortId").into_iter().chain([name]).find_map(|it| it.parse().ok());
    given.unwrap_or_else(|| {
        let hash = u32::from_str_radix(&Fingerprint::of(name).hex()[..8], 16).unwrap_or(0);
        1_000_000 + hash % 9_000_000
    })
}

fn is_only(endpoint: &Resource, property: &str, value: &str) -> bool {
    let entities = endpoint.list("/ConnectedEntities").unwrap_or_default();
    !entities.is_empty() && entities.iter().all(|it| it[property] == value)
}

fn side(port: &Resource, endpoints: &[Resource], profile: Profile) -> Option<Side> {
    let has = |role| endpoints.iter().any(|it| is_only(it, "EntityRole", role));
    match port.text("/PortType") {
        Some("ManagementPort") => None,
        _ if profile == Profile::Seagate => Some(Side::Host),
        Some("UpstreamPort") => Some(Side::Host),
        Some("DownstreamPort") => Some(Side::Device),
        Some("InterswitchPort") => Some(Side::Switch),
        _ if has("Initiator") => Some(Side::Host),
        _ => has("Target").then_some(Side::Device),
    }
}

/// Some services list on a port what it can reach, beside what is cabled to it.
fn is_cabled(endpoint: &Resource, side: Side, profile: Profile) -> bool {
    match side {
        Side::Host => profile == Profile::Seagate || !is_only(endpoint, "EntityRole", "Target"),
        Side::Device => {
            !is_only(endpoint, "EntityRole", "Initiator")
                && !is_only(endpoint, "EntityType", "Switch")
        }
        Side::Switch => false,
    }
}

impl Topology {
    pub(super) async fn read(
        walk: &Walk<'_>,
        fabric: Resource,
        profile: Profile,
    ) -> Result<Self, String> {
        let (mut switches, mut listed) = (BTreeMap::new(), Vec::new());
        for switch in walk.members(&fabric.required_link("/Switches")?).await? {
            let name = switch_name(&switch.path);
            for port in walk.children(&switch, "/Ports").await? {
                listed.push((Port { switch: name.clone(), number: port_number(&port) }, port));
            }
            if switches.insert(name.clone(), switch).is_some() {
                return Err(format!("two switches would both be called {name}"));
            }
        }
        if listed.is_empty() {
            return Err(format!("{} has no ports", fabric.path));
        }
        listed.sort_by(|a, b| a.0.cmp(&b.0));

        let mut endpoints = walk.members(&fabric.required_link("/Endpoints")?).await?;
        let mut cables = BTreeSet::new();
        for (_, port) in &listed {
            let ends = port.links("/Links/AssociatedEndpoints")?;
            cables.extend(ends.into_iter().map(|end| (port.path.clone(), end)));
        }
        let named = cables.iter().map(|(_, end)| end.clone()).collect();
        endpoints.extend(walk.unlisted(&endpoints, named).await?);
        for end in &endpoints {
            let ports = [end.links("/Links/ConnectedPorts")?, end.links("/Links/Ports")?].concat();
            cables.extend(ports.into_iter().map(|port| (port, end.path.clone())));
        }
        let mut topology =
            Self { fabric, switches, ports: BTreeMap::new(), parties: BTreeMap::new() };
        topology.wire(listed, endpoints, &cables, profile)?;
        Ok(topology)
    }

    /// An endpoint that is on several ports belongs to the first.
    fn wire(
        &mut self,
        ports: Vec<(Port, Resource)>,
        endpoints: Vec<Resource>,
        cables: &BTreeSet<(String, String)>,
        profile: Profile,
    ) -> Result<(), String> {
        let mut loose: BTreeMap<_, _> =
            endpoints.into_iter().map(|it| (it.path.clone(), it)).collect();
        for (port, resource) in ports {
            let here = cables.range((resource.path.clone(), String::new())..);
            let here = here.take_while(|(it, _)| *it == resource.path);
            let mut endpoints: Vec<_> =
                here.filter_map(|(_, end)| loose.get(end).cloned()).collect();
            let Some(side) = side(&resource, &endpoints, profile) else { continue };
            endpoints.retain(|it| is_cabled(it, side, profile));
            let party = if side == Side::Host { Party::Host(port.clone()) } else { Party::Target };
            for endpoint in &endpoints {
                loose.remove(&endpoint.path);
                self.parties.insert(endpoint.path.clone(), party.clone());
            }
            let path = resource.path.clone();
            if let Some(twin) = self.ports.insert(port.clone(), Jack { side, resource, endpoints })
            {
                return Err(format!("{} and {path} would both be port {port}", twin.resource.path));
            }
        }
        loose.retain(|_, it| is_only(it, "EntityRole", "Target"));
        self.parties.extend(loose.into_keys().map(|path| (path, Party::Target)));
        Ok(())
    }

    pub(super) fn party(&self, endpoint: &str) -> Party {
        self.parties.get(endpoint).cloned().unwrap_or(Party::Stranger)
    }

    pub(super) fn endpoints_at(&self, port: &Port) -> &[Resource] {
        self.ports.get(port).map_or(&[], |it| &it.endpoints)
    }

    pub(super) fn paths_at(&self, port: &Port) -> Vec<String> {
        self.endpoints_at(port).iter().map(|it| it.path.clone()).collect()
    }

    /// The endpoint to which a host's devices and memory are given.
    pub(super) fn initiator(&self, host: &Port) -> Result<&str, String> {
        let found = self.endpoints_at(host).first().map(|it| it.path.as_str());
        found.ok_or_else(|| format!("port {host} has no endpoint of its own"))
    }

    /// The members of one of the fabric's collections, with any that only an endpoint knows of.
    pub(super) async fn gather(
        &self,
        walk: &Walk<'_>,
        name: &str,
    ) -> Result<Vec<Resource>, String> {
        let mut found = walk.children(&self.fabric, &format!("/{name}")).await?;
        let mut named = BTreeSet::new();
        for endpoint in self.ports.values().flat_map(|it| &it.endpoints) {
            named.extend(endpoint.links(&format!("/Links/{name}"))?);
        }
        found.extend(walk.unlisted(&found, named).await?);
        Ok(found)
    }

    /// The port of another switch that this one is cabled to.
    pub(super) fn peer(&self, jack: &Jack) -> Option<Port> {
        let links = |at| jack.resource.links(at).unwrap_or_default();
        let far = [links("/Links/ConnectedSwitchPorts"), links("/Links/ConnectedPorts")].concat();
        let is_far = |it: &Jack| it.side == Side::Switch && far.contains(&it.resource.path);
        self.ports.iter().find(|(_, it)| is_far(it)).map(|(port, _)| port.clone())
    }
}
