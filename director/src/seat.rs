//! A director before it leads: its folder and database, and waiting for its turn. With SQLite that
//! turn is at once.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use laneyard_api::Fingerprint;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::authority::{Authority, ServerConfigs};
use crate::store::{Database, Lead, Line, Store, StoreError};
use crate::tenure::Beats;
use crate::writer::Writer;
use crate::{Config, Director, Error, chores, http, serve, webhooks};

const DATABASE: &str = "laneyard.db";
/// What a SQLite database is renamed to once its site has moved to PostgreSQL.
pub(crate) const MOVED: &str = "moved-to-postgres.db";
/// How many times the leader beats, and a standby looks, in the time that a failover waits.
const BEATS: u32 = 12;

/// A data folder, which one process has at a time.
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    lock: File,
}

impl Folder {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        let lock = created.and_then(|()| File::open(path)).map_err(|it| Error::file(path, it))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.to_owned()),
            TryLockError::Error(error) => Error::file(path, error),
        })?;
        Ok(Self { path: path.to_owned(), lock })
    }

    /// Tasks that are ending may keep the folder a little longer than the director does.
    pub(crate) fn release(&self) {
        let _ = self.lock.unlock();
    }

    pub(crate) fn sqlite(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub(crate) fn database(&self, config: &Config) -> Result<Database, Error> {
        match &config.database {
            Some(url) => Ok(Database::postgres(url)?),
            None if self.path.join(MOVED).exists() && !self.sqlite().exists() => Err(Error::Setup(
                "this site has moved to PostgreSQL; set `database` in the configuration".into(),
            )),
            None => Ok(Database::sqlite(&self.sqlite())?),
        }
    }
}

pub struct Seat {
    pub(crate) folder: Folder,
    pub(crate) database: Database,
    pub(crate) authority: Authority,
    pub(crate) config: Config,
    /// Where others reach this director.
    pub(crate) url: String,
}

impl Seat {
    /// Makes the folder, the database and the authority if need be.
    pub async fn open(data_dir: &Path, config: Config, url: String) -> Result<Arc<Self>, Error> {
        let folder = Folder::open(data_dir)?;
        let database = folder.database(&config)?;
        let is_new = database.version().await? == 0 || database.authority().await?.is_none();
        if is_new && database.is_shared() && folder.sqlite().exists() {
            return Err(Error::Setup(format!(
                "{} is empty, and this site is in {}; run `laneyard director move-to-postgres`",
                database.name(),
                folder.sqlite().display()
            )));
        }
        // Under a leader of an earlier version, a shared schema must stay as it is.
        if is_new || !database.is_shared() {
            database.upgrade(data_dir).await?;
        }
        if is_new {
            database.offer_authority(Authority::generate()?).await?;
        }
        let stored = database.authority().await?;
        let authority = Authority::from_pem(stored.ok_or(StoreError::Deposed)?)?;
        let public = data_dir.join("ca.pem");
        if std::fs::read_to_string(&public).ok().as_deref() != Some(authority.certificate_pem()) {
            let written = std::fs::write(&public, authority.certificate_pem());
            written.map_err(|error| Error::file(&public, error))?;
        }
        Ok(Arc::new(Self { folder, database, authority, config, url }))
    }

    /// The fingerprint that clients pin.
    pub fn authority(&self) -> Fingerprint {
        self.authority.fingerprint()
    }

    pub fn database_name(&self) -> &str {
        self.database.name()
    }

    pub(crate) fn tls(&self) -> Result<ServerConfigs, Error> {
        let own = url::Url::parse(&self.url).ok();
        let own = own.and_then(|it| Some(it.host_str()?.trim_matches(['[', ']']).to_owned()));
        let names = Vec::from_iter(self.config.names.iter().cloned().chain(own));
        self.authority.server_configs(&names, self.config.tls.as_ref())
    }

    /// Leads if no other director could be leading.
    pub async fn lead_now(self: &Arc<Self>) -> Result<Option<Director>, Error> {
        let mut line = Line::to(&self.database);
        let lead = line.lead().await?;
        if self.database.is_shared() && lead.epoch > 0 {
            return Ok(None);
        }
        self.take_over(&mut line, &lead).await
    }

    /// Points callers to the leader until that has gone quiet, and then takes its place.
    pub async fn stand_by(self: &Arc<Self>, listener: TcpListener) -> Result<Director, Error> {
        let (leader, mut tasks) = (watch::Sender::new(None), JoinSet::new());
        let routes = http::Routes::standby(leader.subscribe());
        tasks.spawn(serve::accept(listener, Some(self.tls()?), routes));
        tasks.spawn(chores::stay_listed(self.clone()));
        let (mut line, mut complaint) = (Line::to(&self.database), String::new());
        tracing::info!("standing by until the last leader has gone quiet");
        loop {
            let attempt = async {
                let quiet = self.await_silence(&mut line, &leader).await?;
                self.take_over(&mut line, &quiet).await
            };
            match attempt.await {
                Ok(Some(director)) => return Ok(director),
                Ok(None) => {}
                Err(Error::Store(error))
                    if !matches!(error, StoreError::Later(_) | StoreError::Record(_)) =>
                {
                    if std::mem::replace(&mut complaint, error.to_string()) != complaint {
                        tracing::warn!("{error}; trying again");
                    }
                    sleep(self.config.failover_after() / BEATS).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// An error starts the wait again, so that after an outage the leader has time to stir.
    async fn await_silence(
        &self,
        line: &mut Line,
        leader: &watch::Sender<Option<String>>,
    ) -> Result<Lead, Error> {
        let patience = self.config.failover_after();
        let (mut last, mut since) = (None, Instant::now());
        loop {
            let lead =
                timeout(patience, line.lead()).await.unwrap_or(Err(StoreError::OutOfReach))?;
            leader.send_replace(lead.url.clone().filter(|url| *url != self.url));
            if last.as_ref() != Some(&lead) {
                (last, since) = (Some(lead), Instant::now());
            } else if since.elapsed() >= patience {
                return Ok(lead);
            }
            sleep(patience / BEATS / 2).await;
        }
    }

    async fn take_over(
        self: &Arc<Self>,
        line: &mut Line,
        seen: &Lead,
    ) -> Result<Option<Director>, Error> {
        // One that could not read the database must not depose whoever can.
        self.database.version().await?;
        let beats = Beats::since(Instant::now(), self.config.failover_after());
        let tenure = self.database.is_shared().then(|| beats.tenure());
        let Some(epoch) = line.seize(seen, &self.url).await? else { return Ok(None) };
        let (doubt, mut tasks) = (Arc::new(Notify::new()), JoinSet::new());
        if self.database.is_shared() {
            tasks.spawn(self.clone().keep_lead(epoch, beats, doubt.clone()));
            tasks.spawn(chores::stay_listed(self.clone()));
            self.database.upgrade(&self.folder.path).await?;
        }
        let store = Store::new(&self.database, epoch, self.config.max_events());
        let (writer, handle) = Writer::start(store, doubt).await?;
        tasks.spawn(writer.run());
        tasks.spawn(chores::trim_history(self.clone(), handle.clone()));
        for hook in &self.config.webhooks {
            tasks.spawn(webhooks::Courier::new(hook, &self.database, &handle).await?.run());
        }
        Ok(Some(Director { app: http::App::new(self.clone(), handle, tenure)?, tasks }))
    }

    /// A leader that is cut off from the database has the writer let go of its agents, so that
    /// they can find the next.
    async fn keep_lead(
        self: Arc<Self>,
        epoch: i64,
        mut beats: Beats,
        doubt: Arc<Notify>,
    ) -> Result<(), Error> {
        let (patience, mut line) = (self.config.failover_after(), Line::to(&self.database));
        let mut confirmed = Some(Instant::now());
        loop {
            let began = Instant::now();
            match timeout(patience, line.beat(epoch)).await {
                Ok(Ok(())) => {
                    beats.landed(began);
                    confirmed = Some(Instant::now());
                }
                Ok(Err(error @ StoreError::Deposed)) => {
                    tracing::warn!("{error}");
                    return Err(error.into());
                }
                _ => {
                    beats.missed(began);
                    if confirmed.take_if(|it| it.elapsed() >= patience).is_some() {
                        doubt.notify_one();
                    }
                }
            }
            sleep(patience / BEATS).await;
        }
    }
}
