//! Records as rows. SQL is put together only from the names in this file; values are always bound.

use std::sync::Arc;

use laneyard_core::Change;
use laneyard_core::records::Record;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::StoreError;

enum Value {
    Text(String),
    Number(u64),
}

type Key = Vec<(&'static str, Value)>;

fn locate(record: &Record) -> (&'static str, Key) {
    let text = |column, value: &dyn ToString| (column, Value::Text(value.to_string()));
    let number = |column, value: u64| (column, Value::Number(value));
    match record {
        Record::Term(it) => ("terms", vec![text("id", &it.id)]),
        Record::Tenant(it) => ("tenants", vec![text("name", &it.name)]),
        Record::Token(it) => ("tokens", vec![text("tenant", &it.tenant), text("name", &it.name)]),
        Record::Agent(it) => ("agents", vec![text("id", &it.id)]),
        Record::Fabric(it) => ("fabrics", vec![text("name", &it.name)]),
        Record::Host(it) => ("hosts", vec![text("name", &it.name)]),
        Record::Device(it) => ("devices", vec![text("id", &it.id)]),
        Record::Composition(it) => {
            ("compositions", vec![text("tenant", &it.key.tenant), text("name", &it.key.name)])
        }
        Record::Allocation(it) => {
            let (first, last) = (it.id.first_chunk.into(), it.last_chunk.into());
            let device = text("device", &it.id.device);
            ("allocations", vec![device, number("first_chunk", first), number("last_chunk", last)])
        }
        Record::Claim(it) => {
            let first = number("first_chunk", it.allocation.first_chunk.into());
            ("claims", vec![text("device", &it.device()), first, text("host", &it.host)])
        }
        Record::Volume(it) => {
            ("volumes", vec![text("tenant", &it.key.tenant), text("name", &it.key.name)])
        }
        Record::Source(it) => {
            ("sources", vec![text("tenant", &it.key.tenant), text("name", &it.key.name)])
        }
        Record::Mount(it) => ("mounts", vec![text("id", &it.id)]),
        Record::Piece(it) => {
            let (first, last) = (it.span.offset, it.span.end().saturating_sub(1));
            let device = text("device", &it.device);
            ("allocations", vec![device, number("first_chunk", first), number("last_chunk", last)])
        }
        Record::Usage(it) => ("usage", vec![text("tenant", &it.tenant), text("day", &it.day)]),
        Record::Bank(it) => ("banks", vec![text("id", &it.id)]),
        Record::Region(it) => {
            ("regions", vec![text("tenant", &it.key.tenant), text("name", &it.key.name)])
        }
    }
}

pub(super) async fn load(connection: &mut AnyConnection) -> Result<Vec<Record>, StoreError> {
    let mut records = Vec::new();
    macro_rules! load {
        ($($table:literal => $kind:ident),+) => {$(
            let bodies = sqlx::query_scalar::<_, String>(concat!("SELECT body FROM ", $table));
            for body in bodies.fetch_all(&mut *connection).await? {
                records.push(Record::$kind(Arc::new(serde_json::from_str(&body)?)));
            }
        )+};
    }
    load!(
        "terms" => Term, "tenants" => Tenant, "tokens" => Token, "agents" => Agent,
        "fabrics" => Fabric, "hosts" => Host, "devices" => Device, "compositions" => Composition,
        "allocations WHERE device NOT LIKE 'memory-%'" => Allocation, "claims" => Claim,
        "allocations WHERE device LIKE 'memory-%'" => Piece, "banks" => Bank, "regions" => Region,
        "volumes" => Volume, "mounts" => Mount, "usage" => Usage, "sources" => Source
    );
    Ok(records)
}

/// Each change must touch exactly one row. If it does not, model and database have parted ways.
pub(super) async fn apply(
    connection: &mut AnyConnection,
    change: &Change,
) -> Result<(), StoreError> {
    const NO_OVERLAP: &str = "WHERE NOT EXISTS (SELECT 1 FROM allocations \
                              WHERE device = $1 AND last_chunk >= $2 AND first_chunk <= $3)";
    let (Change::Insert(record) | Change::Update(record) | Change::Delete(record)) = change;
    let (table, key) = locate(record);
    let each = |part: fn(&str, usize) -> String, separator| {
        let parts = key.iter().zip(1..).map(|((column, _), number)| part(column, number));
        parts.collect::<Vec<_>>().join(separator)
    };
    let this_row = || each(|column, number| format!("{column} = ${number}"), " AND ");
    let body = key.len() + 1;
    let sql = match change {
        Change::Insert(_) => format!(
            "INSERT INTO {table} ({}, body) SELECT {}, ${body} {}",
            each(|column, _| column.to_owned(), ", "),
            each(|_, number| format!("${number}"), ", "),
            if matches!(record, Record::Allocation(_) | Record::Piece(_)) {
                NO_OVERLAP
            } else {
                ""
            },
        ),
        Change::Update(_) => format!("UPDATE {table} SET body = ${body} WHERE {}", this_row()),
        Change::Delete(_) => format!("DELETE FROM {table} WHERE {}", this_row()),
    };
    let mut query = sqlx::query(AssertSqlSafe(sql));
    for (_, value) in &key {
        query = match value {
            Value::Text(text) => query.bind(text.clone()),
            Value::Number(number) => query.bind(number.cast_signed()),
        };
    }
    if !matches!(change, Change::Delete(_)) {
        query = query.bind(serde_json::to_string(record)?);
    }
    match query.execute(connection).await?.rows_affected() {
        1 => Ok(()),
        // This is logged, and a source may have a secret.
        _ if let Record::Source(it) = record => Err(StoreError::Refused(it.key.to_string())),
        _ => Err(StoreError::Refused(format!("{table}: {}", serde_json::to_string(record)?))),
    }
}
