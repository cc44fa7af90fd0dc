//! Who did what. Events are written with the change that they tell of, and read from a pool of
//! their own so that no reader holds up the writer.

use std::ops::RangeInclusive;

use laneyard_api::rest::Event;
use laneyard_api::{CompositionName, DeviceId, HostName, TenantName};
use sqlx::{AssertSqlSafe, SqliteConnection, SqlitePool};

use super::StoreError;

#[derive(Clone)]
pub(crate) struct History(pub(super) SqlitePool);

#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    pub(crate) tenant: Option<TenantName>,
    pub(crate) composition: Option<CompositionName>,
    pub(crate) device: Option<DeviceId>,
    pub(crate) host: Option<HostName>,
}

fn text(value: Option<&impl ToString>) -> Option<String> {
    value.map(ToString::to_string)
}

pub(super) async fn append(
    connection: &mut SqliteConnection,
    events: &[Event],
) -> Result<(), StoreError> {
    for event in events {
        sqlx::query("INSERT INTO events VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(event.sequence.cast_signed())
            .bind(text(event.tenant.as_ref()))
            .bind(text(event.composition.as_ref()))
            .bind(text(event.device.as_ref()))
            .bind(text(event.host.as_ref()))
            .bind(serde_json::to_string(event)?)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}

impl History {
    /// The whole database, as of one moment, without holding up the writer.
    pub(crate) async fn copy_all(&self, path: &std::path::Path) -> Result<(), StoreError> {
        Ok(sqlx::query("VACUUM INTO $1")
            .bind(path.to_string_lossy())
            .execute(&self.0)
            .await
            .map(drop)?)
    }

    pub(crate) async fn close(&self) {
        self.0.close().await;
    }

    pub(crate) async fn read(
        &self,
        filter: &Filter,
        sequences: RangeInclusive<u64>,
        newest_first: bool,
        limit: u32,
    ) -> Result<Vec<Event>, StoreError> {
        let wanted = [
            ("tenant", text(filter.tenant.as_ref())),
            ("composition", text(filter.composition.as_ref())),
            ("device", text(filter.device.as_ref())),
            ("host", text(filter.host.as_ref())),
        ];
        let wanted: Vec<_> =
            wanted.into_iter().filter_map(|(name, it)| Some((name, it?))).collect();
        let tests =
            wanted.iter().zip(4..).map(|((name, _), number)| format!(" AND {name} = ${number}"));
        let sql = format!(
            "SELECT body FROM events WHERE sequence BETWEEN $1 AND $2{} ORDER BY sequence {} LIMIT $3",
            tests.collect::<String>(),
            if newest_first { "DESC" } else { "ASC" },
        );
        let bound = |sequence: &u64| i64::try_from(*sequence).unwrap_or(i64::MAX);
        let mut query = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql))
            .bind(bound(sequences.start()))
            .bind(bound(sequences.end()))
            .bind(i64::from(limit));
        for (_, value) in wanted {
            query = query.bind(value);
        }
        let bodies = query.fetch_all(&self.0).await?;
        Ok(bodies.iter().map(|body| serde_json::from_str(body)).collect::<Result<_, _>>()?)
    }
}
