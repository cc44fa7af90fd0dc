//! Connections: who may use which chunks.

use std::collections::BTreeSet;

use super::Profile;
use super::topology::{Party, Topology};
use super::walk::{Resource, Walk, target};

pub(super) struct Connection {
    pub(super) resource: Resource,
    /// Never empty.
    pub(super) users: BTreeSet<Party>,
    pub(super) targets: Vec<String>,
    /// Each with whether it may be written.
    pub(super) chunks: Vec<(String, bool)>,
}

impl Connection {
    pub(super) async fn read_all(
        walk: &Walk<'_>,
        topology: &Topology,
        profile: Profile,
    ) -> Result<Vec<Self>, String> {
        let found = topology.gather(walk, "Connections").await?;
        found.into_iter().map(|it| Self::new(it, topology, profile)).collect()
    }

    fn new(resource: Resource, topology: &Topology, profile: Profile) -> Result<Self, String> {
        let targets = resource.links("/Links/TargetEndpoints")?;
        let users = match profile {
            Profile::Standard => resource.links("/Links/InitiatorEndpoints")?,
            Profile::Seagate => targets.clone(),
        };
        let mut users: BTreeSet<_> = users.iter().map(|it| topology.party(it)).collect();
        if users.is_empty() || !resource.list("/Links/InitiatorEndpointGroups")?.is_empty() {
            users.insert(Party::Stranger);
        }
        let chunks = resource.list("/MemoryChunkInfo")?.iter().map(|info| {
            let rights = info["AccessCapabilities"].as_array();
            let is_writable = rights.is_none_or(|all| all.iter().any(|it| it == "Write"));
            Some((target(&info["MemoryChunk"])?, is_writable))
        });
        let chunks = chunks.collect::<Option<_>>();
        let chunks = chunks.ok_or_else(|| resource.malformed("MemoryChunkInfo"))?;
        Ok(Self { resource, users, targets, chunks })
    }

    pub(super) fn reaches(&self, endpoints: &[String]) -> bool {
        self.targets.iter().any(|it| endpoints.contains(it))
    }

    /// None if it does not give that chunk.
    pub(super) fn lets_write(&self, chunk: &str) -> Option<bool> {
        self.chunks.iter().find(|(path, _)| path == chunk).map(|(_, is_writable)| *is_writable)
    }

    /// Whether deleting it would take one chunk from one host, and nothing else from anyone.
    pub(super) fn is_single(&self) -> bool {
        let is_empty = |at| self.resource.list(at).is_ok_and(<[_]>::is_empty);
        (self.users.len(), self.chunks.len()) == (1, 1)
            && ["/MemoryRegionInfo", "/VolumeInfo"].into_iter().all(is_empty)
    }
}
