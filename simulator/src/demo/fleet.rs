//! Racks of fake hardware with real agents on them, which serve a director through its public API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::{DirectorUrl, Settings, StateDir, is_enrolled};
use laneyard_api::agent::AgentId;
use laneyard_api::{Invalid, Port};
use laneyard_client::{Client, Method};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::backends::{Host, Press, Rig};
use super::switch::Switch;
use super::{Channel, Error};
use crate::rack::{Layout, Rack};

const POLL: Duration = Duration::from_millis(10);
/// Thousands of hosts share this machine, so they look at what is ready only as often as a real one
/// sends its readings.
const REST: Duration = Duration::from_secs(30);

/// Dropping it stops the agents.
pub struct Fleet {
    /// Each set has one task.
    agents: BTreeMap<AgentId, JoinSet<()>>,
    pub(super) rigs: BTreeMap<AgentId, Arc<Rig>>,
    pub(super) failures: Channel<laneyard_agent::Error>,
    pub(super) presses: Channel<Press>,
    client: Client,
    agents_url: DirectorUrl,
    folder: PathBuf,
    /// Whether the hardware takes no time.
    pub(super) instant: bool,
    /// Whether the hardware's state is kept in the folder, beside the agents' ledgers.
    pub(super) keeps_hardware: bool,
    pub(super) rest: Duration,
}

impl Fleet {
    /// Its hardware is instant, and lasts only as long as it does.
    pub fn new(client: Client, agents_url: DirectorUrl, folder: PathBuf) -> Self {
        Self {
            agents: BTreeMap::new(),
            rigs: BTreeMap::new(),
            failures: mpsc::channel(1),
            presses: mpsc::channel(16),
            client,
            agents_url,
            folder,
            instant: true,
            keeps_hardware: false,
            rest: REST,
        }
    }

    /// Returns once every agent has reported and every fabric is adopted.
    pub async fn install(&mut self, rack: &Rack, copies: u32) -> Result<(), Error> {
        let mut awaited = Vec::new();
        for copy in 1..=copies {
            awaited.extend(self.add_rack(rack.lay_out(copy)?).await?);
            // The first rack reports first, so that its devices have the same ids every time.
            if copy == 1 {
                self.welcome(std::mem::take(&mut awaited)).await?;
            }
        }
        self.welcome(awaited).await
    }

    /// Returns once the director has a report from every agent that is running.
    pub async fn await_agents(&mut self) -> Result<(), Error> {
        for id in Vec::from_iter(self.agents.keys().cloned()) {
            self.await_report(&id).await?;
        }
        Ok(())
    }

    pub fn agents(&self) -> impl Iterator<Item = &AgentId> {
        self.rigs.keys()
    }

    /// What the PCIe switches themselves say: how many commands they have carried out, and which
    /// ports are bound.
    pub fn commands_and_bindings(&self) -> (usize, Vec<Port>) {
        let is_pcie = |(id, rig): &(&AgentId, &Arc<Rig>)| {
            matches!(id, AgentId::Fabric(_)) && rig.cxl_agent.as_ref() != Some(id)
        };
        let racks = || self.rigs.iter().filter(is_pcie).map(|(_, rig)| rig.hardware());
        (racks().map(|it| it.commands).sum(), racks().flat_map(|it| it.bound_ports()).collect())
    }

    /// Returns the agents that it has started, the fabrics' first.
    async fn add_rack(&mut self, layout: Layout) -> Result<Vec<AgentId>, Error> {
        let fabrics = layout.fabrics.iter().cloned().map(AgentId::Fabric);
        let cxl_agent = fabrics.clone().nth(1);
        let all: Vec<_> = fabrics.chain(layout.hosts.keys().cloned().map(AgentId::Host)).collect();
        let folder = self.folder.join("hardware").join(all[0].name());
        let state = self.keeps_hardware.then(|| StateDir::open(&folder)).transpose()?;
        let rig = Rig::new(layout.build(), cxl_agent, state, self.instant, self.presses.0.clone());
        let rig = Arc::new(rig?);
        for id in &all {
            self.rigs.insert(id.clone(), Arc::clone(&rig));
            self.start_agent(id).await?;
        }
        Ok(all)
    }

    /// Unless its host is off, or runs none.
    pub async fn start_agent(&mut self, id: &AgentId) -> Result<(), Error> {
        let rig = Arc::clone(&self.rigs[id]);
        if let AgentId::Host(name) = id
            && !rig
                .hardware()
                .servers
                .get(name)
                .is_some_and(|it| it.has_agent && it.condition.is_on)
        {
            return Ok(());
        }
        let (settings, failures) = (self.settings(id).await?, self.failures.0.clone());
        let rest = self.rest;
        let agent = async move {
            let Err(error) = match settings.id.clone() {
                AgentId::Fabric(_) => {
                    let is_cxl = rig.cxl_agent.as_ref() == Some(&settings.id);
                    laneyard_fabric_agent::run(&settings, Arc::new(Switch(rig, is_cxl))).await
                }
                AgentId::Host(name) => {
                    laneyard_host_agent::run(
                        &settings,
                        Host { rig, name, rest },
                        laneyard_host_agent::PATIENCE,
                    )
                    .await
                }
            };
            let _ = failures.send(error).await;
        };
        self.agents
            .entry(id.clone())
            .or_default()
            .spawn(agent.instrument(tracing::warn_span!("agent", %id)));
        Ok(())
    }

    /// As abruptly as a kill.
    pub async fn stop_agent(&mut self, id: &AgentId) {
        if let Some(mut task) = self.agents.remove(id) {
            task.shutdown().await;
        }
    }

    pub(super) async fn press(&mut self, (host, is_on, done): Press) -> Result<(), Error> {
        let id = AgentId::Host(host.clone());
        let rig = Arc::clone(&self.rigs[&id]);
        if rig.hardware().servers[&host].condition.is_on != is_on {
            self.stop_agent(&id).await;
            rig.hardware().set_power(&host, is_on);
            rig.save().await?;
            self.start_agent(&id).await?;
        }
        // Its fabric's agent may have been restarted since it asked.
        let _ = done.send(());
        Ok(())
    }

    async fn settings(&self, id: &AgentId) -> Result<Settings, Error> {
        let state_dir = self.folder.join(format!("{}s", id.kind())).join(id.name());
        let mut token = None;
        if !is_enrolled(&state_dir) {
            let request = self.client.request(Method::POST, &["enrolments"]);
            let reply = request.json(&json!({"kind": id.kind(), "name": id.name()})).send().await?;
            token = Some(reply.json["token"].as_str().unwrap_or_default().parse()?);
        }
        Ok(Settings { id: id.clone(), director: self.agents_url.clone(), token, state_dir })
    }

    /// Waits for agents to report, adopts new fabrics, and says which hosts have no agent.
    async fn welcome(&mut self, agents: Vec<AgentId>) -> Result<(), Error> {
        for id in agents {
            let shown = if self.agents.contains_key(&id) {
                self.await_report(&id).await?
            } else {
                json!({})
            };
            let request = match &id {
                AgentId::Fabric(name) if shown["adopted"] == false => {
                    self.client.request(Method::POST, &["fabrics", name.as_str(), "adopt"])
                }
                AgentId::Host(name) if !self.rigs[&id].hardware().servers[name].has_agent => self
                    .client
                    .request(Method::PATCH, &["hosts", name.as_str()])
                    .json(&json!({"agentless": true})),
                _ => continue,
            };
            request.send().await?;
        }
        Ok(())
    }

    async fn await_report(&mut self, id: &AgentId) -> Result<serde_json::Value, Error> {
        loop {
            let shown = match self.client.get(&[&format!("{}s", id.kind()), id.name()]).send().await
            {
                Ok(reply) => reply.json,
                Err(laneyard_client::Error::Refused(_)) => json!({}),
                Err(other) => return Err(other.into()),
            };
            if let Some(problem) = shown["agent"]["problem"].as_str() {
                return Err(Invalid(format!("{id} cannot act: {problem}")).into());
            }
            if shown["agent"]["state"] == "online" {
                return Ok(shown);
            }
            tokio::select! {
                Some(error) = self.failures.1.recv() => return Err(error.into()),
                () = tokio::time::sleep(POLL) => {}
            }
        }
    }
}
