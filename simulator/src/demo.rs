//! A whole site in one process. Its agents enrol and connect as any do, and it sets itself up
//! through the public API.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use laneyard_agent::{DirectorUrl, Settings, StateDir, is_enrolled};
use laneyard_api::Invalid;
use laneyard_api::agent::AgentId;
use laneyard_client::tls::Trust;
use laneyard_client::{Client, Method};
use laneyard_director::{Director, listen};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::hardware::{Hardware, Host, Switch};
use crate::rack::{Layout, Rack};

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
    /// Stopped before the director, so that they do not complain of losing it.
    agents: JoinSet<Result<Infallible, laneyard_agent::Error>>,
    director: Director,
    client: Client,
    agents_url: DirectorUrl,
    state: StateDir,
}

/// A rack may grow between runs. But without its agent, a host could never give its devices back.
fn refuse_another_rack(folder: &Path, layouts: &[Layout]) -> Result<(), Error> {
    let fabrics = layouts.iter().map(|layout| ("fabric", layout.fabric.as_str()));
    let hosts =
        layouts.iter().flat_map(|layout| &layout.hosts).map(|it| ("host", it.name.as_str()));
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
        (users, address): (TcpListener, SocketAddr),
    ) -> Result<Self, Error> {
        let mut director = Director::open(&state.path().join("director")).await?;
        let token = match state.read::<String>(TOKEN)?.filter(|token| director.accepts(token)) {
            Some(token) => token,
            None => director.create_admin_token().await?,
        };
        state.write(TOKEN, &token).await?;
        let (agents, agents_address) = listen((Ipv4Addr::LOCALHOST, 0).into()).await?;
        director.serve_tls(agents, &[], None)?;
        director.serve_plain(users);
        let url = format!("http://{address}");
        let parsed = url.parse().map_err(|_| Invalid(format!("{url} is not a URL")))?;
        Ok(Self {
            client: Client::new(parsed, &token, &Trust::System)?,
            agents_url: format!("https://{agents_address}").parse()?,
            agents: JoinSet::new(),
            url,
            token,
            director,
            state,
        })
    }

    async fn add_rack(&mut self, layout: Layout, instant: bool) -> Result<Vec<AgentId>, Error> {
        let (fabric, hosts) = (AgentId::Fabric(layout.fabric.clone()), layout.hosts.clone());
        let state = StateDir::open(&self.state.path().join("hardware").join(fabric.name()))?;
        let hardware = Arc::new(Hardware::new(layout, state, instant)?);
        let span = |id: &AgentId| tracing::warn_span!("agent", %id);

        let (settings, switch) = (self.settings(&fabric).await?, Switch(Arc::clone(&hardware)));
        let agent = async move { laneyard_fabric_agent::run(&settings, switch).await };
        self.agents.spawn(agent.instrument(span(&fabric)));
        let mut started = vec![fabric];
        for entry in hosts {
            let id = AgentId::Host(entry.name.clone());
            let (settings, host) =
                (self.settings(&id).await?, Host { hardware: Arc::clone(&hardware), entry });
            let patience = laneyard_host_agent::PATIENCE;
            let agent = async move { laneyard_host_agent::run(&settings, host, patience).await };
            self.agents.spawn(agent.instrument(span(&id)));
            started.push(id);
        }
        Ok(started)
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

    /// Waits for agents to report, and adopts their fabrics.
    async fn welcome(&mut self, agents: Vec<AgentId>) -> Result<(), Error> {
        for id in agents {
            let list = format!("{}s", id.kind());
            loop {
                let status = match self.client.get(&[&list, id.name()]).send().await {
                    Ok(mut reply) => reply.json["agent"].take(),
                    Err(laneyard_client::Error::Refused(_)) => json!({}),
                    Err(other) => return Err(other.into()),
                };
                if let Some(problem) = status["problem"].as_str() {
                    return Err(Invalid(format!("{id} cannot act: {problem}")).into());
                }
                if status["state"] == "online" {
                    break;
                }
                tokio::select! {
                    error = self.failure() => return Err(error),
                    () = tokio::time::sleep(POLL) => {}
                }
            }
            if let AgentId::Fabric(name) = id {
                self.client
                    .request(Method::POST, &["fabrics", name.as_str(), "adopt"])
                    .send()
                    .await?;
            }
        }
        Ok(())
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

    /// Resolves only if some part can go on no longer.
    pub async fn failure(&mut self) -> Error {
        tokio::select! {
            error = self.director.failure() => error.into(),
            Some(ended) = self.agents.join_next() => {
                let Err(error) = ended.map_err(laneyard_agent::Error::from).flatten();
                error.into()
            }
        }
    }
}
