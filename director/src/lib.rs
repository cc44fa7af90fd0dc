//! The director's shell around the pure core: HTTP, agent sessions and the store.
//!
//! One task, the writer, owns the model. Everything else sends it inputs and reads the snapshot
//! that it publishes after each commit. There is no orderly shutdown, because none is needed: what
//! has been acknowledged is on disk.

mod authority;
mod chores;
mod config;
mod http;
mod offline;
mod seat;
mod secret;
mod serve;
mod stats;
mod store;
mod tenure;
mod turnstile;
mod webhooks;
mod writer;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use laneyard_api::rest::Role;
use laneyard_api::{Fingerprint, Problem, TenantName};
use laneyard_client::tls::Trust;
use laneyard_core::records::Token;
use laneyard_core::{Action, Input, view};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub use self::config::{Config, SiteCertificate};
pub use self::http::{Rehearsal, openapi};
pub use self::offline::{move_to_postgres, restore};
pub use self::seat::Seat;
use self::store::StoreError;

/// After a restart, every agent calls at once.
const BACKLOG: u32 = 4096;
/// For a webhook's receiver or an OpenID provider to answer in.
const OUTSIDE_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("another director is using {0}")]
    Locked(PathBuf),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: String },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    Store(StoreError),
    #[error("the database breaks the director's rules, so it will not act on it: {0}")]
    Inconsistent(String),
    #[error(transparent)]
    Refused(#[from] Box<Problem>),
    #[error("a task has failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Error {
    fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }

    pub fn is_deposed(&self) -> bool {
        matches!(self, Self::Store(StoreError::Deposed))
    }
}

/// One that leads. Dropping it stops it.
pub struct Director {
    app: http::App,
    tasks: JoinSet<Result<(), Error>>,
}

impl Director {
    /// Takes over the SQLite database in `data_dir`, making both if need be.
    pub async fn open(data_dir: &Path, url: String) -> Result<Self, Error> {
        let seat = Seat::open(data_dir, Config::lasting(), url).await?;
        seat.lead_now().await?.ok_or_else(|| Error::Locked(data_dir.to_owned()))
    }

    pub fn has_tokens(&self) -> bool {
        self.app.writer.snapshot().has_tokens()
    }

    pub fn accepts(&self, token: &str) -> bool {
        self.app.writer.snapshot().token(Fingerprint::of(token)).is_some()
    }

    /// For whoever can read the data folder. The secret is not kept.
    pub async fn create_admin_token(&self) -> Result<String, Error> {
        let (model, tenant) = (self.app.writer.snapshot(), TenantName::default());
        let numbered = (2..).map(|number| format!("admin-{number}"));
        let name = (std::iter::once("admin".to_owned()).chain(numbered))
            .filter_map(|name| name.parse().ok())
            .find(|name| view::tokens(&model, &tenant, None).all(|token| token.name != *name))
            .expect("there are more numbers than tokens");
        let token = secret::token();
        let action =
            Action::CreateToken(Token::new(tenant, name, Role::Admin, Fingerprint::of(&token)));
        let input = Input::Request { actor: "director".to_owned(), action };
        self.app.writer.submit(input).await.map_err(Box::new)?;
        Ok(token)
    }

    /// Serves users and agents.
    pub fn serve_tls(&mut self, listener: TcpListener) -> Result<(), Error> {
        let tls = self.app.seat.tls()?;
        self.tasks.spawn(serve::accept(
            listener,
            Some(tls),
            http::Routes::leading(self.app.clone()),
        ));
        Ok(())
    }

    /// Serves users on this machine. Agents have no certificate to show here, so they are refused.
    /// It is for the demo, which is passed the faults that an administrator asks for.
    pub fn serve_plain(&mut self, listener: TcpListener, rehearsals: mpsc::Sender<Rehearsal>) {
        self.tasks.spawn(serve::accept(listener, None, http::Routes::demo(&self.app, rehearsals)));
    }

    /// Stops as abruptly as dropping it does, but returns only once its folder is free.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.app.seat.database.close().await;
        self.app.seat.folder.release();
    }

    /// Copies the database as it stands, over any earlier copy.
    pub async fn back_up(&self, path: &Path) -> Result<(), Error> {
        Ok(self.app.seat.database.back_up(path).await?)
    }

    /// Resolves only if the director can go on no longer.
    pub async fn failure(&mut self) -> Error {
        while let Some(ended) = self.tasks.join_next().await {
            if let Err(error) = ended.map_err(Error::from).flatten() {
                return error;
            }
        }
        std::future::pending().await
    }
}

/// Binds first, so that an address in use is found before anything has been created.
pub async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let bound = socket.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
    });
    let (actual, listener) = bound.map_err(|e| Error::Listen { address, cause: e.to_string() })?;
    Ok((listener, actual))
}

/// For a service that the configuration names.
fn outside_client(url: &url::Url, ca: Option<&str>) -> Result<reqwest::Client, Error> {
    let trust = ca.map_or(Ok(Trust::System), Trust::from_setting);
    let trust = trust.map_err(|it| Error::Tls(it.to_string()))?;
    let built = laneyard_client::http_for(url, &trust).timeout(OUTSIDE_PATIENCE).build();
    built.map_err(|it| Error::Tls(laneyard_client::root_cause(&it)))
}
