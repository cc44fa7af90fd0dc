//! Records as rows. SQL is put together only from the names in this file; values are always bound.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, TryStreamExt};
use laneyard_core::records::Record;
use laneyard_core::{Change, Model};
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use tokio::task::spawn_blocking;

use super::StoreError;
use super::bulk::{self, Value};

/// Each comes after those that it refers to.
const TABLES: [&str; 16] = [
    "terms",
    "tenants",
    "tokens",
    "agents",
    "fabrics",
    "hosts",
    "devices",
    "compositions",
    "allocations",
    "claims",
    "volumes",
    "mounts",
    "banks",
    "regions",
    "sources",
    "usage",
];

const LOAD_ROWS: usize = 512;

type Key = Vec<(&'static str, Value)>;

/// A table, and a row of it.
type Place = (&'static str, Key);

fn locate(record: &Record) -> Place {
    let text = |column, value: &dyn ToString| (column, Value::Text(Some(value.to_string())));
    let number = |column, value: u64| (column, Value::number(value));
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

pub(super) async fn load(
    connection: &mut AnyConnection,
    model: &mut Model,
) -> Result<(), StoreError> {
    macro_rules! load {
        ($($table:literal => $kind:ident),+) => {$(
            let rows = sqlx::query(concat!("SELECT body FROM ", $table)).fetch(&mut *connection);
            load_table(rows, Record::$kind, model).await?;
        )+};
    }
    load!(
        "terms" => Term, "tenants" => Tenant, "tokens" => Token, "agents" => Agent,
        "fabrics" => Fabric, "hosts" => Host, "devices" => Device, "compositions" => Composition,
        "allocations WHERE device NOT LIKE 'memory-%'" => Allocation, "claims" => Claim,
        "allocations WHERE device LIKE 'memory-%'" => Piece, "banks" => Bank, "regions" => Region,
        "volumes" => Volume, "mounts" => Mount, "usage" => Usage, "sources" => Source
    );
    Ok(())
}

/// Rows are parsed on other threads, while this one builds the indexes.
async fn load_table<T: DeserializeOwned + 'static>(
    rows: BoxStream<'_, sqlx::Result<AnyRow>>,
    kind: fn(Arc<T>) -> Record,
    model: &mut Model,
) -> Result<(), StoreError> {
    let parse = move |row: AnyRow| Ok(kind(Arc::new(serde_json::from_str(row.try_get(0)?)?)));
    let chunks = rows.try_chunks(LOAD_ROWS).map_err(|stopped| stopped.1).map_ok(|chunk| {
        spawn_blocking(move || chunk.into_iter().map(parse).collect::<Result<Vec<_>, StoreError>>())
            .map(|parsed| parsed.map_err(|_| sqlx::Error::WorkerCrashed))
    });
    let mut chunks = chunks.try_buffered(4);
    while let Some(records) = chunks.try_next().await? {
        model.extend(records?);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Delete,
    Insert,
    Update,
}

/// What some changes come to for each row.
fn net(changes: &[Change]) -> Result<BTreeMap<Place, (Verb, &Record)>, StoreError> {
    let mut rows = BTreeMap::new();
    for change in changes {
        let (Change::Insert(record) | Change::Update(record) | Change::Delete(record)) = change;
        let row = locate(record);
        let verb = match (rows.remove(&row).map(|(verb, _)| verb), change) {
            (Some(Verb::Insert), Change::Delete(_)) => continue,
            (None, Change::Insert(_)) | (Some(Verb::Insert), Change::Update(_)) => Verb::Insert,
            (None | Some(Verb::Update), Change::Update(_))
            | (Some(Verb::Delete), Change::Insert(_)) => Verb::Update,
            (None | Some(Verb::Update), Change::Delete(_)) => Verb::Delete,
            _ => return Err(refusal(row.0, &[row.1])),
        };
        rows.insert(row, (verb, record));
    }
    Ok(rows)
}

/// Each row must be found as the model had it. If one is not, the two have parted ways.
pub(super) async fn apply(
    connection: &mut AnyConnection,
    changes: &[Change],
) -> Result<(), StoreError> {
    let mut groups: BTreeMap<_, (Vec<Key>, Vec<&Record>)> = BTreeMap::new();
    for (number, ((table, key), (verb, record))) in net(changes)?.into_iter().enumerate() {
        let rank = TABLES.iter().position(|it| *it == table).unwrap_or(TABLES.len());
        let rank = if verb == Verb::Delete { TABLES.len() - rank } else { rank };
        // A statement does not see its own rows, so pieces, which could overlap, go one by one.
        let alone = (verb == Verb::Insert && matches!(record, Record::Piece(_))).then_some(number);
        let (keys, records) = groups.entry((verb, rank, table, alone)).or_default();
        keys.push(key);
        records.push(record);
    }
    for ((verb, _, table, _), (keys, records)) in groups {
        let mut rows = Vec::new();
        for (key, record) in keys.iter().zip(records) {
            let body = (verb != Verb::Delete).then(|| serde_json::to_string(record)).transpose()?;
            let key = key.iter().map(|(_, value)| value.clone());
            rows.push(key.chain(body.map(|it| Value::Text(Some(it)))).collect());
        }
        if bulk::run(connection, &statement(verb, table, &keys[0]), rows).await?
            != keys.len() as u64
        {
            return Err(refusal(table, &keys));
        }
    }
    Ok(())
}

fn statement(verb: Verb, table: &str, key: &Key) -> String {
    let each = |part: &dyn Fn(&str, usize) -> String, separator| {
        let parts = key.iter().zip(1..).map(|((column, _), number)| part(column, number));
        parts.collect::<Vec<_>>().join(separator)
    };
    let columns = each(&|column, _| column.to_owned(), ", ");
    match verb {
        Verb::Delete => {
            format!("DELETE FROM {table} WHERE ({columns}) IN (SELECT * FROM {{rows}})")
        }
        Verb::Insert => format!(
            "INSERT INTO {table} ({columns}, body) SELECT * FROM {{rows}} WHERE column1 IS NOT NULL{}",
            match table {
                "allocations" => {
                    " AND NOT EXISTS (SELECT 1 FROM allocations \
                     WHERE device = column1 AND last_chunk >= column2 AND first_chunk <= column3)"
                }
                _ => "",
            }
        ),
        Verb::Update => format!(
            "UPDATE {table} SET body = column{} FROM {{rows}} WHERE {}",
            key.len() + 1,
            each(&|column, number| format!("{column} = column{number}"), " AND "),
        ),
    }
}

/// Without bodies, because this is logged, and a source's has a secret.
fn refusal(table: &str, keys: &[Key]) -> StoreError {
    let name = |key: &Key| {
        let parts = key.iter().filter_map(|(_, value)| match value {
            Value::Text(text) => text.clone(),
            Value::Number(number) => number.map(|it| it.to_string()),
        });
        parts.collect::<Vec<_>>().join("/")
    };
    StoreError::Refused(format!("{table}, at one of {}", laneyard_api::list(keys.iter().map(name))))
}
