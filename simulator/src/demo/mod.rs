//! A whole site in one process. Its agents enrol and connect as any do, and it sets itself up
//! through the public API.

mod backends;
mod faults;
mod fleet;
mod switch;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use laneyard_agent::{StateDir, is_enrolled};
use laneyard_api::Invalid;
use laneyard_client::Client;
use laneyard_client::tls::Trust;
use laneyard_director::{Director, Rehearsal, listen};
use serde_json::json;
use tokio::sync::mpsc;

pub use self::faults::FAULTS;
pub use self::fleet::Fleet;
use crate::rack::{Layout, Rack};

const BACKUP: &str = "backup.db";
const CLIENT: &str = "client.json";
const TOKEN: &str = "token.json";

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
    /// Stopped before the director, so that its agents do not complain of losing it.
    fleet: Fleet,
    /// Absent only while it is being restarted.
    director: Option<Director>,
    /// For users and for agents. They outlive a director, so that its restart refuses no caller.
    listeners: [TcpListener; 2],
    rehearsals: Channel<Rehearsal>,
    client: Client,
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
        (demo.fleet.instant, demo.fleet.keeps_hardware) = (options.instant, true);
        demo.fleet.rest = std::time::Duration::ZERO;
        tokio::select! {
            installed = demo.fleet.install(&options.rack, options.racks) => installed?,
            error = failure_of(&mut demo.director) => return Err(error),
        }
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
        let client = Client::new(&[parsed], &token, &Trust::System)?;
        let agents_url = format!("https://{agents_address}").parse()?;
        let mut demo = Self {
            fleet: Fleet::new(client.clone(), agents_url, state.path().to_owned()),
            client,
            director: None,
            listeners: [users.into_std()?, agents.into_std()?],
            rehearsals: mpsc::channel(16),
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
                Some(error) = self.fleet.failures.1.recv() => return error.into(),
                Some(rehearsal) = self.rehearsals.1.recv() => self.rehearse(rehearsal).await,
                Some(press) = self.fleet.presses.1.recv() => self.fleet.press(press).await,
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
