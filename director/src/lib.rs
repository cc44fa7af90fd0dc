//! The director's shell around the pure core: HTTP, agent sessions and the store.
//!
//! One task, the writer, owns the model. Everything else sends it inputs and reads the snapshot
//! that it publishes after each commit. There is no orderly shutdown, because none is needed: what
//! has been acknowledged is on disk.

mod authority;
mod config;
mod http;
mod secret;
mod serve;
mod store;
mod writer;

use std::fs::{DirBuilder, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use laneyard_api::rest::Role;
use laneyard_api::{Fingerprint, Problem, TenantName};
use laneyard_core::{Action, Input, view};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::authority::Authority;
pub use self::config::{Config, SiteCertificate};
pub use self::http::{Rehearsal, openapi};
use self::store::{Store, StoreError};
use self::writer::Writer;

const DATABASE: &str = "laneyard.db";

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
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the database breaks the director's rules, so it will not act on it: {0}")]
    Inconsistent(String),
    #[error(transparent)]
    Refused(#[from] Box<Problem>),
    #[error("a task has failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl Error {
    fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Dropping it stops it.
pub struct Director {
    app: http::App,
    tasks: JoinSet<Result<(), Error>>,
    _lock: File,
}

impl Director {
    /// Takes over the database in `data_dir`, making both if need be.
    pub async fn open(data_dir: &Path) -> Result<Self, Error> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(data_dir);
        let lock = created.and_then(|()| File::open(data_dir));
        let lock = lock.map_err(|error| Error::file(data_dir, error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(data_dir.to_owned()),
            TryLockError::Error(error) => Error::file(data_dir, error),
        })?;

        let mut store = Store::open(&data_dir.join(DATABASE)).await?;
        let authority = Authority::from_pem(store.authority(Authority::generate()?).await?)?;
        let public = data_dir.join("ca.pem");
        std::fs::write(&public, authority.certificate_pem())
            .map_err(|e| Error::file(&public, e))?;

        let history = store.history();
        let (writer, handle) = Writer::start(store).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(writer.run());
        Ok(Self { app: http::App::new(handle, history, Arc::new(authority)), tasks, _lock: lock })
    }

    /// The fingerprint that clients pin.
    pub fn authority(&self) -> Fingerprint {
        self.app.authority.fingerprint()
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
            Action::CreateToken { tenant, name, role: Role::Admin, hash: Fingerprint::of(&token) };
        let input = Input::Request { actor: "director".to_owned(), action };
        self.app.writer.submit(input).await.map_err(Box::new)?;
        Ok(token)
    }

    /// Serves users and agents. `names` go into the director's own certificate.
    pub fn serve_tls(
        &mut self,
        listener: TcpListener,
        names: &[String],
        site: Option<&SiteCertificate>,
    ) -> Result<(), Error> {
        let tls = self.app.authority.server_configs(names, site)?;
        self.tasks.spawn(serve::accept(listener, Some(tls), http::tls_router(self.app.clone())));
        Ok(())
    }

    /// Serves users on this machine. Agents have no certificate to show here, so they are refused.
    /// It is for the demo, which is passed the faults that an administrator asks for.
    pub fn serve_plain(&mut self, listener: TcpListener, rehearsals: mpsc::Sender<Rehearsal>) {
        self.tasks.spawn(serve::accept(
            listener,
            None,
            http::demo_router(self.app.clone(), rehearsals),
        ));
    }

    /// Stops as abruptly as dropping it does, but returns only once its folder is free.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.app.history.close().await;
    }

    /// Copies the database as it stands, over any earlier copy.
    pub async fn back_up(&self, path: &Path) -> Result<(), Error> {
        // It holds the authority's key. SQLite fills an empty file, and keeps its mode.
        let _ = std::fs::remove_file(path);
        let file = File::options().create_new(true).write(true).mode(0o600).open(path);
        drop(file.map_err(|error| Error::file(path, error))?);
        Ok(self.app.history.copy_all(path).await?)
    }

    /// Replaces the database of a director that has stopped.
    pub fn put_back(data_dir: &Path, backup: &Path) -> Result<(), Error> {
        for suffix in ["-wal", "-shm", ""] {
            let _ = std::fs::remove_file(data_dir.join(format!("{DATABASE}{suffix}")));
        }
        std::fs::copy(backup, data_dir.join(DATABASE))
            .map(drop)
            .map_err(|error| Error::file(backup, error))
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
    let bound = TcpListener::bind(address).await.and_then(|it| Ok((it.local_addr()?, it)));
    let (actual, listener) = bound.map_err(|e| Error::Listen { address, cause: e.to_string() })?;
    Ok((listener, actual))
}
