//! The row that says who leads. It decides only when to take over: safety rests on the epoch,
//! which every write checks.

use jiff::Timestamp;
use laneyard_api::rest::Director;
use sqlx::{AnyConnection, AssertSqlSafe, Executor};

use super::{Database, StoreError};

/// A director that has not been seen for so long is no longer listed.
const FORGOTTEN_SECONDS: i64 = 7 * 24 * 3600;
/// A leader that freezes in mid-transaction holds the row's lock for no longer than this.
const IDLE_IN_TRANSACTION: &str = "2s";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lead {
    pub(crate) epoch: i64,
    beat: i64,
    pub(crate) url: Option<String>,
}

/// A connection that is made when it is needed, and dropped after any failure.
pub(crate) struct Line {
    database: Database,
    connection: Option<AnyConnection>,
}

impl Line {
    pub(crate) fn to(database: &Database) -> Self {
        Self { database: database.clone(), connection: None }
    }

    /// Whatever is cut short, by an error or by being dropped, takes the connection with it.
    pub(super) async fn with<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut AnyConnection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Self::open(&self.database).await?,
        };
        let result = work(&mut connection).await?;
        self.connection = Some(connection);
        Ok(result)
    }

    async fn open(database: &Database) -> Result<AnyConnection, StoreError> {
        let mut connection = database.connect().await?;
        if database.is_shared() {
            let limit =
                format!("SET idle_in_transaction_session_timeout = '{IDLE_IN_TRANSACTION}'");
            connection.execute(AssertSqlSafe(limit)).await?;
        }
        Ok(connection)
    }

    pub(crate) async fn lead(&mut self) -> Result<Lead, StoreError> {
        let read = sqlx::query_as("SELECT epoch, beat, url FROM leader");
        let (epoch, beat, url) = self.with(async |it| Ok(read.fetch_one(it).await?)).await?;
        Ok(Lead { epoch, beat, url })
    }

    /// Takes the lead, unless the leader has stirred since `seen`. Returns the new epoch.
    pub(crate) async fn seize(
        &mut self,
        seen: &Lead,
        url: &str,
    ) -> Result<Option<i64>, StoreError> {
        let raise = "UPDATE leader SET epoch = epoch + 1, url = $1 WHERE epoch = $2 AND beat = $3";
        let raise = sqlx::query(raise).bind(url.to_owned()).bind(seen.epoch).bind(seen.beat);
        let raised = self.with(async |it| Ok(raise.execute(it).await?)).await?;
        Ok((raised.rows_affected() == 1).then_some(seen.epoch + 1))
    }

    pub(crate) async fn beat(&mut self, epoch: i64) -> Result<(), StoreError> {
        let beat = sqlx::query("UPDATE leader SET beat = beat + 1 WHERE epoch = $1").bind(epoch);
        let beaten = self.with(async |it| Ok(beat.execute(it).await?)).await?;
        if beaten.rows_affected() == 1 { Ok(()) } else { Err(StoreError::Deposed) }
    }
}

impl Database {
    /// Lists this director, so that clients and agents can be told of it.
    pub(crate) async fn announce(&self, url: &str) -> Result<(), StoreError> {
        let now = Timestamp::now().as_second();
        let put = "INSERT INTO directors VALUES ($1, $2, $3) \
                   ON CONFLICT (url) DO UPDATE SET version = $2, seen = $3";
        let put = sqlx::query(put).bind(url.to_owned()).bind(env!("CARGO_PKG_VERSION")).bind(now);
        put.execute(&self.pool).await?;
        let forget =
            sqlx::query("DELETE FROM directors WHERE seen < $1").bind(now - FORGOTTEN_SECONDS);
        Ok(forget.execute(&self.pool).await.map(drop)?)
    }

    pub(crate) async fn directors(&self, leader: &str) -> Result<Vec<Director>, StoreError> {
        let all = sqlx::query_as("SELECT url, version, seen FROM directors ORDER BY url");
        let director = |(url, version, seen): (String, String, i64)| Director {
            is_leader: url == leader,
            url,
            version,
            seen_at: Timestamp::from_second(seen).unwrap_or_default(),
        };
        Ok(all.fetch_all(&self.pool).await?.into_iter().map(director).collect())
    }
}
