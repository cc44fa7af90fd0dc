//! The database: load everything, commit a batch, page the history. It is also the backstop, and
//! refuses a deposed director and a device given out twice whatever the core has decided.

mod history;
mod rows;
#[cfg(test)]
mod tests;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use laneyard_api::Generation;
use laneyard_api::rest::Event;
use laneyard_core::{Change, Model};
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Connection, SqliteConnection};

pub(crate) use self::history::{Filter, History};
use crate::authority::AuthorityPem;

const READERS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot open the database {path}: {cause}")]
    Open { path: String, cause: String },
    #[error("another director has taken over the database")]
    Deposed,
    #[error("the database refused a change to {0}")]
    Refused(String),
    #[error("the database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the database failed: {0}")]
    Sql(#[from] sqlx::Error),
}

pub(crate) struct Store {
    connection: SqliteConnection,
    history: History,
    epoch: i64,
}

impl Store {
    pub(crate) async fn open(path: &Path) -> Result<Self, StoreError> {
        let failed = |cause: String| StoreError::Open { path: path.display().to_string(), cause };
        // It holds the authority's key, and SQLite's side files take their mode from it.
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
        drop(file.map_err(|error| failed(error.to_string()))?);
        // Anything less than FULL can lose a commit that an agent has already acted on.
        let options = (SqliteConnectOptions::new().filename(path))
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let connection = SqliteConnection::connect_with(&options).await;
        let mut connection = connection.map_err(|error| failed(error.to_string()))?;
        sqlx::migrate!().run_direct(None, &mut connection, false).await.map_err(
            |error| match error {
                MigrateError::VersionMissing(_) => {
                    failed("a later version of Laneyard wrote it".into())
                }
                other => failed(other.to_string()),
            },
        )?;
        let readers = SqlitePoolOptions::new().max_connections(READERS);
        let history = History(readers.connect_lazy_with(options.read_only(true)));
        Ok(Self { connection, history, epoch: 0 })
    }

    pub(crate) fn history(&self) -> History {
        self.history.clone()
    }

    /// The stored authority, which is `first` if there was none.
    pub(crate) async fn authority(
        &mut self,
        first: AuthorityPem,
    ) -> Result<AuthorityPem, StoreError> {
        sqlx::query("INSERT INTO authority VALUES (1, $1, $2) ON CONFLICT DO NOTHING")
            .bind(first.certificate)
            .bind(first.key)
            .execute(&mut self.connection)
            .await?;
        let stored = sqlx::query_as("SELECT certificate_pem, key_pem FROM authority");
        let (certificate, key) = stored.fetch_one(&mut self.connection).await?;
        Ok(AuthorityPem { certificate, key })
    }

    /// Raises the epoch and then loads, so that no earlier director can write behind its back.
    pub(crate) async fn take_over(&mut self) -> Result<Model, StoreError> {
        let raise = "UPDATE leader SET epoch = epoch + 1 WHERE $1 IN (0, epoch) \
                     RETURNING epoch, generation, sequence";
        let raised = sqlx::query_as(raise).bind(self.epoch).fetch_all(&mut self.connection).await?;
        let &(epoch, generation, sequence): &(i64, i64, i64) =
            raised.first().ok_or(StoreError::Deposed)?;
        self.epoch = epoch;
        let records = rows::load(&mut self.connection).await?;
        Ok(Model::load(Generation(generation.cast_unsigned()), sequence.cast_unsigned(), records))
    }

    /// Stores the changes that lead from `before` to `after`, and their history, or nothing.
    pub(crate) async fn commit(
        &mut self,
        (before, after): (&Model, &Model),
        changes: &[Change],
        events: &[Event],
    ) -> Result<(), StoreError> {
        let mut tx = self.connection.begin().await?;
        let advance = "UPDATE leader SET generation = $1, sequence = $2 \
                       WHERE epoch = $3 AND generation = $4";
        let advanced = sqlx::query(advance)
            .bind(after.generation().0.cast_signed())
            .bind(after.sequence().cast_signed())
            .bind(self.epoch)
            .bind(before.generation().0.cast_signed())
            .execute(&mut *tx)
            .await?;
        if advanced.rows_affected() != 1 {
            return Err(StoreError::Deposed);
        }
        for change in changes {
            rows::apply(&mut tx, change).await?;
        }
        history::append(&mut tx, events).await?;
        Ok(tx.commit().await?)
    }
}
