//! Who did what. Events are written with the change that they tell of, and read from a pool of
//! their own so that no reader holds up the writer.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use laneyard_api::rest::Event;
use laneyard_api::{CompositionName, DeviceId, HostName, TenantName};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::bulk::{self, Value};
use super::{Database, StoreError};

/// So many are dropped at a time, so that the writer never waits long.
const BATCH: u32 = 1000;
/// And so many by the writer itself.
const STRIDE: u64 = 256;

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
    connection: &mut AnyConnection,
    events: &[Event],
) -> Result<(), StoreError> {
    let row = |event: &Event| {
        Ok(vec![
            Value::number(event.sequence),
            Value::Text(text(event.tenant.as_ref())),
            Value::Text(text(event.composition.as_ref())),
            Value::Text(text(event.device.as_ref())),
            Value::Text(text(event.host.as_ref())),
            Value::Text(Some(serde_json::to_string(event)?)),
        ])
    };
    let rows = events.iter().map(row).collect::<Result<_, StoreError>>()?;
    let insert = "INSERT INTO events SELECT * FROM {rows} WHERE column1 IS NOT NULL";
    bulk::run(connection, insert, rows).await.map(drop)
}

/// Drops the oldest events as new ones come, so that no load can outrun the limit on their number.
pub(super) async fn make_room(
    connection: &mut AnyConnection,
    new: Range<u64>,
    most: u64,
) -> Result<(), StoreError> {
    let [from, to] = [new.start, new.end].map(|it| it.saturating_sub(most) / STRIDE * STRIDE);
    if from < to {
        // Any that are older still are left from a higher limit, and are `forget`'s to drop.
        let delete = "DELETE FROM events WHERE sequence <= $1 AND sequence < (SELECT MIN(sequence) FROM events) + $2";
        let delete = sqlx::query(delete).bind(to.cast_signed()).bind((to - from).cast_signed());
        delete.execute(connection).await?;
    }
    Ok(())
}

impl Database {
    /// Drops the events from before a time, and those up to a number.
    pub(crate) async fn forget(&self, before: Timestamp, up_to: u64) -> Result<(), StoreError> {
        loop {
            let oldest = self.events(&Filter::default(), 0..=u64::MAX, false, BATCH).await?;
            let old = oldest.iter().take_while(|it| it.time < before || it.sequence <= up_to);
            let Some(last) = old.last() else { return Ok(()) };
            let delete = sqlx::query("DELETE FROM events WHERE sequence <= $1");
            delete.bind(last.sequence.cast_signed()).execute(&self.pool).await?;
        }
    }

    /// The last event that a webhook has been sent.
    pub(crate) async fn sent_to(&self, webhook: &str) -> Result<Option<u64>, StoreError> {
        let sent = sqlx::query_scalar("SELECT sequence FROM webhooks WHERE name = $1");
        Ok(sent.bind(webhook.to_owned()).fetch_optional(&self.pool).await?.map(i64::cast_unsigned))
    }

    pub(crate) async fn note_sent(&self, webhook: &str, sequence: u64) -> Result<(), StoreError> {
        let put =
            "INSERT INTO webhooks VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sequence = $2";
        let put = sqlx::query(put).bind(webhook.to_owned()).bind(sequence.cast_signed());
        Ok(put.execute(&self.pool).await.map(drop)?)
    }

    pub(crate) async fn events(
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
        let bodies = query.fetch_all(&self.pool).await?;
        Ok(bodies.iter().map(|body| serde_json::from_str(body)).collect::<Result<_, _>>()?)
    }
}
