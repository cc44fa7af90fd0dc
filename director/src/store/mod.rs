//! The database: load everything, commit a batch, page the history. It is also the backstop, and
//! refuses a deposed director and a device given out twice whatever the core has decided.

mod bulk;
mod copy;
mod database;
mod history;
mod leader;
mod rows;
#[cfg(test)]
mod tests;

use std::time::Duration;

use laneyard_api::Generation;
use laneyard_api::rest::Event;
use laneyard_core::{Change, Model};
use sqlx::{AnyConnection, Connection};

pub(crate) use self::database::Database;
pub(crate) use self::history::Filter;
pub(crate) use self::leader::{Lead, Line};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot open the database {path}: {cause}")]
    Open { path: String, cause: String },
    #[error("a later version of Laneyard wrote the database {0}; upgrade, or restore a backup")]
    Later(String),
    #[error("another director has taken over the database")]
    Deposed,
    #[error("the database refused a change to {0}")]
    Refused(String),
    #[error("the database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
    #[error("the database failed: {}", .0.as_database_error().map_or(.0.to_string(), |it| it.message().into()))]
    Sql(#[from] sqlx::Error),
    #[error("the database does not answer")]
    OutOfReach,
}

impl StoreError {
    /// For any caller, so with no address and no record in it.
    pub(crate) fn in_brief(&self) -> String {
        match self {
            Self::Sql(sqlx::Error::Database(_)) | Self::Deposed => self.to_string(),
            Self::Refused(_) | Self::Record(_) | Self::Later(_) => {
                "the database has refused one".into()
            }
            Self::Open { .. } | Self::Sql(_) | Self::OutOfReach => Self::OutOfReach.to_string(),
        }
    }
}

/// The leader's way to the database. All that it does fails once the epoch is another's.
pub(crate) struct Store {
    line: Line,
    epoch: i64,
    max_events: u64,
}

impl Store {
    pub(crate) fn new(database: &Database, epoch: i64, max_events: u64) -> Self {
        Self { line: Line::to(database), epoch, max_events }
    }

    /// For a database that no other director can be using.
    pub(crate) async fn take(database: &Database, url: &str) -> Result<Self, StoreError> {
        let mut line = Line::to(database);
        let lead = line.lead().await?;
        let epoch = line.seize(&lead, url).await?.ok_or(StoreError::Deposed)?;
        Ok(Self { line, epoch, max_events: u64::MAX })
    }

    /// It writes first, which waits for the outcome of any commit that was cut short.
    pub(crate) async fn load(&mut self) -> Result<Model, StoreError> {
        self.line.beat(self.epoch).await?;
        let load = async |connection: &mut AnyConnection| {
            let counts = sqlx::query_as("SELECT generation, sequence FROM leader");
            let (generation, sequence): (i64, i64) = counts.fetch_one(&mut *connection).await?;
            let mut model =
                Model::load(Generation(generation.cast_unsigned()), sequence.cast_unsigned(), []);
            rows::load(connection, &mut model).await.map(|()| model)
        };
        tokio::time::timeout(PATIENCE, self.line.with(load))
            .await
            .unwrap_or(Err(StoreError::OutOfReach))
    }

    /// Stores the changes that lead from `before` to `after`, and their history, or nothing.
    pub(crate) async fn commit(
        &mut self,
        (before, after): (&Model, &Model),
        changes: &[Change],
        events: &[Event],
    ) -> Result<(), StoreError> {
        let advance = "UPDATE leader SET generation = $1, sequence = $2, beat = beat + 1 \
                       WHERE epoch = $3 AND generation = $4";
        let advance = (sqlx::query(advance).bind(after.generation().0.cast_signed()))
            .bind(after.sequence().cast_signed())
            .bind(self.epoch)
            .bind(before.generation().0.cast_signed());
        let max_events = self.max_events;
        let commit = async |connection: &mut AnyConnection| {
            let mut tx = connection.begin().await?;
            if advance.execute(&mut *tx).await?.rows_affected() != 1 {
                return Err(StoreError::Deposed);
            }
            rows::apply(&mut tx, changes).await?;
            history::append(&mut tx, events).await?;
            history::make_room(&mut tx, before.sequence()..after.sequence(), max_events).await?;
            Ok(tx.commit().await?)
        };
        tokio::time::timeout(PATIENCE, self.line.with(commit))
            .await
            .unwrap_or(Err(StoreError::OutOfReach))
    }
}
