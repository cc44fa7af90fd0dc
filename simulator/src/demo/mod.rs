//! A whole site in one process. Its agents enrol and connect as any do, and it sets itself up
//! through the public API.

mod backends;
mod faults;
mod switch;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::{DirectorUrl, Settings, StateDir, is_enrolled};
use laneyard_api::Invalid;
use laneyard_api::agent::AgentId;
use laneyard_client::tls::Trust;
use laneyard_client::{Client, Method};
use laneyard_director::{Director, Rehearsal, listen};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use self::backends::{Host, Press, Rig};
pub use self::faults::FAULTS;
use self::switch::Switch;
use crate::rack::{Layout, Rack};

const BACKUP: &str = "backup.db";
const CLIENT: &str = "client.json";
const TOKEN: &str = "token.json";
const POLL: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the demo has no TLS, so it listens on loopback only, not on {0}")]
    NotLoopback(SocketAddr),
    #[error(
        "{folder} is from a demo with {missing}, which this one lacks; give the same --rack and \
         --racks as before, or another --data-dir"
    )]
    AnotherRack { folder: PathBuf, missing: String },
    #[error("cannot listen: {0}")]
    Listen(#[from] std::io::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Director(#[from] laneyard_director::Error),
    #[error(transparent)]
    Agent(#[from] laneyard_agent::Error),
    #[error(transparent)]
    Client(#[from] laneyard_client::Error),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub rack: Rack,
    pub racks: u32,
    /// Whether the hardware takes no time.
    pub instant: bool,
}

/// Dropping it stops it.
pub struct Demo {
    pub url: String,
    pub token: String,
    /// Stopped before the director, so that they do not complain of losing it. Each set has one task.
    agents: BTreeMap<AgentId, JoinSet<()>>,
    /// Absent only while it is being restarted.
    director: Option<Director>,
    /// For users and for agents. They outlive a director, so that its restart refuses no caller.
    listeners: [TcpListener; 2],
    rigs: BTreeMap<AgentId, Arc<Rig>>,
    failures: Channel<laneyard_agent::Error>,
    rehearsals: Channel<Rehearsal>,
    presses: Channel<Press>,
    client: Client,
    agents_url: DirectorUrl,
    state: StateDir,
}

type Channel<T> = (mpsc::Sender<T>, mpsc::Receiver<T>);

/// A rack may grow between runs. But without its agent, a host could never give its devices back.
fn refuse_another_rack(folder: &Path, layouts: &[Layout]) -> Result<(), Error> {
    let fabrics =
        layouts.iter().flat_map(|layout| &layout.fabrics).map(|it| ("fabric", it.as_str()));
    let hosts =
        layouts.iter().flat_map(|layout| layout.hosts.keys()).map(|it| ("host", it.as_str()));
    let present: BTreeSet<_> = fabrics.chain(hosts).collect();
    for kind in ["fabric", "host"] {
        for agent in
            std::fs::read_dir(folder.join(format!("{kind}s"))).into_iter().flatten().flatten()
        {
            let name = agent.file_name().to_string_lossy().into_owned();
            if is_enrolled(&agent.path()) && !present.contains(&(kind, &name)) {
                let (folder, missing) = (folder.to_owned(), format!("{kind} {name}"));
                return Err(Error::AnotherRack { folder, missing });
            }
        }
    }
    Ok(())
}

impl Demo {
    /// Returns once every agent has reported and every fabric is adopted.
    pub async fn start(options: &Options) -> Result<Self, Error> {
        if !options.listen.ip().is_loopback() {
            return Err(Error::NotLoopback(options.listen));
        }
        let layouts = (1..=options.racks).map(|copy| options.rack.lay_out(copy));
        let layouts = layouts.collect::<Result<Vec<_>, _>>()?;
        refuse_another_rack(&options.data_dir, &layouts)?;
        let users = listen(options.listen).await?;
        let state = StateDir::open(&options.data_dir)?;
        // One from an earlier run would say that this one is ready.
        let _ = std::fs::remove_file(options.data_dir.join(CLIENT));
        let mut demo = Self::open(state, users).await?;

        let mut awaited = Vec::new();
        for (copy, layout) in layouts.into_iter().enumerate() {
            awaited.extend(demo.add_rack(layout, options.instant).await?);
            // The first rack reports first, so that its devices have the same ids in every demo.
            if copy == 0 {
                demo.welcome(std::mem::take(&mut awaited)).await?;
            }
        }
        demo.welcome(awaited).await?;
        Ok(demo)
    }

    async fn open(
        state: StateDir,
        (users, address): (tokio::net::TcpListener, SocketAddr),
    ) -> Result<Self, Error> {
        let url = format!("http://{address}");
        let director = Director::open(&state.path().join("director"), url.clone()).await?;
        let token = match state.read::<String>(TOKEN)?.filter(|token| director.accepts(token)) {
            Some(token) => token,
            None => director.create_admin_token().await?,
        };
        state.write(TOKEN, &token).await?;
        let (agents, agents_address) = listen((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let parsed = url.parse().map_err(|_| Invalid(format!("{url} is not a URL")))?;
        let mut demo = Self {
            client: Client::new(&[parsed], &token, &Trust::System)?,
            agents_url: format!("https://{agents_address}").parse()?,
            agents: BTreeMap::new(),
            director: None,
            listeners: [users.into_std()?, agents.into_std()?],
            rigs: BTreeMap::new(),
            failures: mpsc::channel(1),
            rehearsals: mpsc::channel(16),
            presses: mpsc::channel(16),
            url,
            token,
            state,
        };
        demo.serve(director)?;
        Ok(demo)
    }

    fn serve(&mut self, mut director: Director) -> Result<(), Error> {
        let [users, agents] =
            self.listeners.each_ref().map(|it| tokio::net::TcpListener::from_std(it.try_clone()?));
        director.serve_tls(agents?)?;
        director.serve_plain(users?, self.rehearsals.0.clone());
        self.director = Some(director);
        Ok(())
    }

    async fn restart_director(&mut self, backup: Option<&Path>) -> Result<(), Error> {
        let folder = self.state.path().join("director");
        if let Some(director) = self.director.take() {
            director.stop().await;
        }
        if let Some(backup) = backup {
            laneyard_director::restore(&folder, &Default::default(), backup).await?;
        }
        self.serve(Director::open(&folder, self.url.clone()).await?)
    }

    /// Returns the agents that it has started, the fabrics' first.
    async fn add_rack(&mut self, layout: Layout, instant: bool) -> Result<Vec<AgentId>, Error> {
        let fabrics = layout.fabrics.iter().cloned().map(AgentId::Fabric);
        let cxl_agent = fabrics.clone().nth(1);
        let all: Vec<_> = fabrics.chain(layout.hosts.keys().cloned().map(AgentId::Host)).collect();
        let state = StateDir::open(&self.state.path().join("hardware").join(all[0].name()))?;
        let rig =
            Arc::new(Rig::new(layout.build(), cxl_agent, state, instant, self.presses.0.clone())?);
        for id in &all {
            self.rigs.insert(id.clone(), Arc::clone(&rig));
            self.start_agent(id).await?;
        }
        Ok(all)
    }

    /// Unless its host is off, or runs none.
    async fn start_agent(&mut self, id: &AgentId) -> Result<(), Error> {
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
        let agent = async move {
            let Err(error) = match settings.id.clone() {
                AgentId::Fabric(_) => {
                    let is_cxl = rig.cxl_agent.as_ref() == Some(&settings.id);
                    laneyard_fabric_agent::run(&settings, Arc::new(Switch(rig, is_cxl))).await
                }
                AgentId::Host(name) => {
                    laneyard_host_agent::run(
                        &settings,
                        Host { rig, name },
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

    async fn stop_agent(&mut self, id: &AgentId) {
        if let Some(mut task) = self.agents.remove(id) {
            task.shutdown().await;
        }
    }

    async fn press(&mut self, (host, is_on, done): Press) -> Result<(), Error> {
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
        let state_dir = self.state.path().join(format!("{}s", id.kind())).join(id.name());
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
                error = failure_of(&mut self.director) => return Err(error),
                () = tokio::time::sleep(POLL) => {}
            }
        }
    }

    /// Puts `client.json` in the data folder, which scripts take as the sign that all is ready.
    pub fn announce(&self) -> Result<(), Error> {
        self.write_client_file(&self.state.path().join(CLIENT))
    }

    /// Writes what a client needs, for its owner's eyes only.
    pub fn write_client_file(&self, path: &Path) -> Result<(), Error> {
        let text = format!("{:#}\n", json!({"url": self.url, "token": self.token}));
        let failed = |error: std::io::Error| laneyard_agent::Error::File {
            path: path.to_owned(),
            cause: error.to_string(),
        };
        Ok(laneyard_agent::write_private(path, text.as_bytes()).map_err(failed)?)
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Injects the faults that are asked for. Resolves only if some part can go on no longer.
    pub async fn run(&mut self) -> Error {
        loop {
            let result = tokio::select! {
                error = failure_of(&mut self.director) => return error,
                Some(error) = self.failures.1.recv() => return error.into(),
                Some(rehearsal) = self.rehearsals.1.recv() => self.rehearse(rehearsal).await,
                Some(press) = self.presses.1.recv() => self.press(press).await,
            };
            if let Err(error) = result {
                return error;
            }
        }
    }
}

async fn failure_of(director: &mut Option<Director>) -> Error {
    match director {
        Some(director) => director.failure().await.into(),
        None => std::future::pending().await,
    }
}
