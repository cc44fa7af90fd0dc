//! Reaching SQLite or PostgreSQL, and its schema. Every query elsewhere suits both.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::Migrator;
use sqlx::{AnyConnection, AnyPool, Connection, Executor};
use url::Url;

use super::StoreError;
use crate::authority::AuthorityPem;

static MIGRATOR: Migrator = sqlx::migrate!();
const READERS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Database {
    options: AnyConnectOptions,
    /// For all but the writer, so that nothing else can hold that up.
    pub(super) pool: AnyPool,
    /// Without any password.
    name: String,
}

impl Database {
    pub(crate) fn sqlite(path: &Path) -> Result<Self, StoreError> {
        let name = path.display().to_string();
        // It holds the authority's key, and SQLite's side files take their mode from it.
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
        let url = file.and_then(|_| std::path::absolute(path)).map(Url::from_file_path);
        let cause = |why: String| StoreError::Open { path: name.clone(), cause: why };
        let url =
            url.map_err(|it| cause(it.to_string()))?.map_err(|()| cause("a bad path".into()))?;
        Self::new(&format!("sqlite://{}", url.path()), name)
    }

    pub(crate) fn postgres(url: &Url) -> Result<Self, StoreError> {
        let port = url.port().map(|it| format!(":{it}")).unwrap_or_default();
        Self::new(
            url.as_str(),
            format!("postgres://{}{port}{}", url.host_str().unwrap_or_default(), url.path()),
        )
    }

    fn new(url: &str, name: String) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        let options: AnyConnectOptions = url.parse()?;
        let pool = AnyPoolOptions::new().max_connections(READERS).acquire_timeout(PATIENCE);
        Ok(Self { pool: pool.connect_lazy_with(options.clone()), options, name })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether other directors may be using it.
    pub(crate) fn is_shared(&self) -> bool {
        self.options.database_url.scheme() != "sqlite"
    }

    pub(super) fn unusable(&self, cause: impl ToString) -> StoreError {
        // That line is of PostgreSQL's own source.
        let mut cause = cause.to_string();
        cause.truncate(cause.rfind(" at line ").unwrap_or(cause.len()));
        StoreError::Open { path: self.name.clone(), cause }
    }

    /// Anything less durable can lose a commit that an agent has already acted on.
    pub(super) async fn connect(&self) -> Result<AnyConnection, StoreError> {
        let settings = match self.is_shared() {
            true => {
                "SELECT set_config('synchronous_commit', 'on', false) \
                     WHERE current_setting('synchronous_commit') = 'off'"
            }
            false => {
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; \
                 PRAGMA wal_autocheckpoint = 4096; \
                 PRAGMA journal_size_limit = 33554432"
            }
        };
        let connect = async {
            let mut connection = AnyConnection::connect_with(&self.options).await?;
            connection.execute(sqlx::raw_sql(settings)).await.map(|_| connection)
        };
        let connected = tokio::time::timeout(PATIENCE, connect).await;
        connected.map_err(|_| self.unusable("it does not answer"))?.map_err(|it| self.unusable(it))
    }

    pub(crate) async fn close(&self) {
        self.pool.close().await;
    }

    /// 0 if it is empty. One that a later version wrote is refused.
    pub(crate) async fn version(&self) -> Result<i64, StoreError> {
        let mut connection = self.connect().await?;
        let exists = match self.is_shared() {
            true => "SELECT 1 WHERE to_regclass('_sqlx_migrations') IS NOT NULL",
            false => "SELECT 1 FROM sqlite_master WHERE name = '_sqlx_migrations'",
        };
        let mut version = None;
        if sqlx::query(exists).fetch_optional(&mut connection).await?.is_some() {
            let latest = "SELECT version FROM _sqlx_migrations ORDER BY version DESC LIMIT 1";
            version = sqlx::query_scalar(latest).fetch_optional(&mut connection).await?;
        }
        connection.close().await?;
        match version.unwrap_or(0) {
            later if later > newest() => Err(StoreError::Later(self.name.clone())),
            version => Ok(version),
        }
    }

    /// Brings the schema up to date, having first copied anything in it to `folder`.
    pub(crate) async fn upgrade(&self, folder: &Path) -> Result<(), StoreError> {
        let version = self.version().await?;
        if (1..newest()).contains(&version) && self.authority().await?.is_some() {
            let path = folder.join(format!("schema-{version}.db"));
            self.back_up(&path).await?;
            tracing::info!("upgrading the database; {} is a backup from before", path.display());
        }
        self.migrate_to(newest()).await
    }

    pub(super) async fn migrate_to(&self, version: i64) -> Result<(), StoreError> {
        let mut connection = self.connect().await?;
        let migrated = MIGRATOR.run_direct(Some(version), &mut connection, false).await;
        migrated.map_err(|error| self.unusable(error))?;
        Ok(connection.close().await?)
    }

    /// Only a database that a director has used has one.
    pub(crate) async fn authority(&self) -> Result<Option<AuthorityPem>, StoreError> {
        let stored = sqlx::query_as("SELECT certificate_pem, key_pem FROM authority");
        let stored = stored.fetch_optional(&self.pool).await?;
        Ok(stored.map(|(certificate, key)| AuthorityPem { certificate, key }))
    }

    /// Stores it, unless another director has just stored its own.
    pub(crate) async fn offer_authority(&self, first: AuthorityPem) -> Result<(), StoreError> {
        let insert = sqlx::query("INSERT INTO authority VALUES (1, $1, $2) ON CONFLICT DO NOTHING");
        insert.bind(first.certificate).bind(first.key).execute(&mut self.connect().await?).await?;
        Ok(())
    }
}

pub(super) fn newest() -> i64 {
    MIGRATOR.iter().map(|it| it.version).max().unwrap_or(0)
}
