//! Lending memory: first a chunk, then its connection, and back in reverse. Only chunks that bear
//! our label, and that nobody has, are ever deleted.

use laneyard_api::Span;
use laneyard_api::agent::{Loan, Sharing};
use serde_json::json;

use super::connections::Connection;
use super::device::Device;
use super::pool::{Chunk, Label, Pool, Source};
use super::service::Call;
use super::topology::{Party, Topology};
use super::walk::{Resource, Walk, link_to};
use super::{Profile, Redfish, domains, seagate};
use crate::CommandError::{self, Refused, Unknown};
use crate::http::Method;

/// One memory device, as it is just before a request.
struct View {
    topology: Topology,
    connections: Vec<Connection>,
    /// None if the port has no memory.
    pool: Option<Pool>,
}

impl View {
    fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.pool.iter().flat_map(|it| &it.chunks)
    }

    /// With those whose place is not known.
    fn every_chunk(&self) -> Vec<&Resource> {
        match self.pool.as_ref().map(|it| &it.source) {
            Some(Source::Blocks(appliance)) => appliance.chunks.iter().collect(),
            _ => self.chunks().map(|it| &it.resource).collect(),
        }
    }

    /// Those that are there, or that were meant to be.
    fn chunks_near(&self, span: Span) -> impl Iterator<Item = &Chunk> {
        self.chunks().filter(move |it| it.span.overlaps(span) || it.meant_for == span.offset)
    }

    fn chunk_for(&self, loan: &Loan) -> Option<&Chunk> {
        let wanted = (loan.span, loan.span.offset, Some(Label::of(loan)));
        self.chunks().find(|it| (it.span, it.meant_for, it.label) == wanted)
    }

    fn connection(&self, loan: &Loan, chunk: &str, profile: Profile) -> Result<Call, String> {
        let host = link_to(self.topology.initiator(&loan.upstream)?);
        let mut info = json!({"MemoryChunk": link_to(chunk)});
        let links = match profile {
            Profile::Seagate => json!({"TargetEndpoints": [host]}),
            Profile::Standard => {
                info["AccessCapabilities"] = match loan.access {
                    Sharing::ReadOnly => json!(["Read"]),
                    _ => json!(["Read", "Write"]),
                };
                json!({"InitiatorEndpoints": [host], "TargetEndpoints": self.targets(loan, chunk)})
            }
        };
        let body = json!({"ConnectionType": "Memory", "MemoryChunkInfo": [info], "Links": links});
        Ok(Call::post(&self.topology.fabric.required_link("/Connections")?, body))
    }

    /// A device with several logical devices has an endpoint for each, and the chunk says which.
    fn targets(&self, loan: &Loan, chunk: &str) -> Vec<serde_json::Value> {
        let mut all = self.topology.paths_at(&loan.port);
        let chunk = self.chunks().find(|it| it.resource.path == chunk);
        let own =
            chunk.and_then(|it| it.resource.links("/Links/Endpoints").ok()).unwrap_or_default();
        if all.iter().any(|it| own.contains(it)) {
            all.retain(|it| own.contains(it));
        }
        all.iter().map(|it| link_to(it)).collect()
    }
}

impl Redfish {
    async fn view(&self, loan: &Loan) -> Result<View, String> {
        let walk = Walk::begin(&self.service).await?.unexpanded();
        let topology = self.topology(&walk).await?;
        let connections = Connection::read_all(&walk, &topology, self.profile).await?;
        let pool = match self.profile {
            Profile::Seagate => Some(seagate::read(&walk, &self.book).await?),
            Profile::Standard => {
                match Device::read(&walk, topology.endpoints_at(&loan.port)).await?.domains {
                    none if none.is_empty() => None,
                    paths => Some(domains::read(&walk, &paths).await?),
                }
            }
        };
        Ok(View { topology, connections, pool })
    }

    async fn delete(&self, resource: &Resource) -> Result<(), CommandError> {
        self.writer.send(&self.service, &resource.call(Method::DELETE, None)).await.map(drop)
    }

    pub(super) async fn lend(&self, loan: &Loan) -> Result<(), CommandError> {
        if loan.access != Sharing::Private && self.max_sharers == 1 {
            return Err(Refused("this fabric is not configured to share memory".to_owned()));
        }
        let view = self.view(loan).await.map_err(Refused)?;
        view.topology.initiator(&loan.upstream).map_err(Refused)?;
        let lent = self.connect(view, loan).await;
        if !matches!(lent, Err(Unknown(_))) {
            self.sweep(loan).await.map_err(Unknown)?;
        }
        lent
    }

    /// A private chunk is never used again, because a request to delete it may be on its way.
    async fn connect(&self, mut view: View, loan: &Loan) -> Result<(), CommandError> {
        if loan.access == Sharing::Private || view.chunk_for(loan).is_none() {
            view = self.carve(view, loan).await?;
        }
        let chunk = view.chunk_for(loan).map(|it| it.resource.path.as_str());
        let chunk = chunk.ok_or_else(|| Refused("its chunk has gone".to_owned()))?;
        let call = view.connection(loan, chunk, self.profile).map_err(Refused)?;
        self.writer.send(&self.service, &call).await.map(drop)
    }

    /// The director lends only what is free, so an idle chunk of ours in the way has been given up.
    async fn carve(&self, mut view: View, loan: &Loan) -> Result<View, CommandError> {
        let old: Vec<_> = view.chunks().filter(|it| it.span.overlaps(loan.span)).collect();
        if let Some(it) = old.iter().find(|it| it.label.is_none() || !it.is_idle(&view.connections))
        {
            return Err(Refused(format!("someone else has {}", it.resource.path)));
        }
        for chunk in &old {
            self.delete(&chunk.resource).await?;
        }
        if !old.is_empty() {
            view = self.view(loan).await.map_err(Refused)?;
        }
        let (span, label) = (loan.span, Label::of(loan));
        let call = match view.pool.as_ref().map(|it| &it.source) {
            Some(Source::Domains(all)) => domains::creation(all, span, label),
            Some(Source::Blocks(appliance)) => appliance.creation(&self.book, span, label),
            None => Err(format!("port {} has no memory", loan.port)),
        };
        let made = self.writer.send(&self.service, &call.map_err(Refused)?).await?;

        let after = self.view(loan).await.map_err(Unknown)?;
        if after.chunk_for(loan).is_some() {
            self.revise(&after, span).map_err(Refused)?;
            return Ok(after);
        }
        let is_made = |it: &&Resource| {
            made.as_ref() == Some(&it.path)
                && view.every_chunk().iter().all(|old| old.path != it.path)
        };
        if let Some(misfit) = after.every_chunk().into_iter().find(is_made) {
            self.delete(misfit).await?;
        }
        Err(Refused(format!("the service did not make a chunk of {span} under the name given")))
    }

    pub(super) async fn withdraw(&self, loan: &Loan) -> Result<(), CommandError> {
        let (view, host) =
            (self.view(loan).await.map_err(Refused)?, Party::Host(loan.upstream.clone()));
        let is_meant = |it: &&Chunk| {
            let tag = it.label.and_then(|it| it.tag);
            it.span == loan.span && tag.zip(loan.tag).is_none_or(|(a, b)| a == b)
        };
        let gives = |connection: &&Connection| {
            let mut chunks = view.chunks().filter(is_meant);
            connection.users.contains(&host)
                && chunks.any(|it| connection.lets_write(&it.resource.path).is_some())
        };
        let going: Vec<_> = view.connections.iter().filter(gives).collect();
        if let Some(it) = going.iter().find(|it| !it.is_single()) {
            return Err(Refused(format!("{} serves other hosts or chunks too", it.resource.path)));
        }
        for connection in going {
            self.delete(&connection.resource).await?;
        }
        self.sweep(loan).await.map_err(Unknown)
    }

    /// Deletes the private chunk that a loan has left without a connection. Other loans' chunks are
    /// left alone, since their connections may be on their way.
    pub(super) async fn sweep(&self, loan: &Loan) -> Result<(), String> {
        let mut view = self.view(loan).await?;
        let is_scrap = |it: &&Chunk| it.is_scrap(&view.connections);
        let scrap: Vec<_> = view.chunks_near(loan.span).filter(is_scrap).collect();
        for chunk in &scrap {
            match self.delete(&chunk.resource).await {
                Err(Unknown(why)) => return Err(why),
                // It counts as free, and goes when its memory is next lent.
                Err(Refused(why)) => tracing::warn!("cannot delete an unused chunk: {why}"),
                Ok(()) => {}
            }
        }
        if !scrap.is_empty() && self.profile == Profile::Seagate {
            view = self.view(loan).await?;
        }
        self.revise(&view, loan.span)
    }

    fn revise(&self, view: &View, settled: Span) -> Result<(), String> {
        match view.pool.as_ref().map(|it| &it.source) {
            Some(Source::Blocks(appliance)) => appliance.revise(&self.book, settled),
            _ => Ok(()),
        }
    }
}
