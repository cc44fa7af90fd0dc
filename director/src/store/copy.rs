//! Copying a whole database. A backup is a SQLite file, whichever database it is of.

use std::path::Path;

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor, Row};

use super::{Database, StoreError};

const ROWS_PER_STATEMENT: usize = 200;

/// Its name, and each column's with whether it holds numbers.
struct Table(String, Vec<(String, bool)>);

impl Database {
    /// Writes the database as it is at one moment, without holding up the writer. The file appears
    /// whole, over any earlier one.
    pub(crate) async fn back_up(&self, path: &Path) -> Result<(), StoreError> {
        let trouble = |it: std::io::Error| StoreError::Open {
            path: path.display().to_string(),
            cause: it.to_string(),
        };
        let folder = path.parent().unwrap_or(path);
        let scratch = tempfile::TempDir::with_prefix_in(".unfinished-", folder).map_err(trouble)?;
        let unfinished = scratch.path().join("backup");
        let copy = Self::sqlite(&unfinished)?;
        if self.is_shared() {
            copy.migrate_to(self.version().await?).await?;
            copy.replace_with(self).await?;
        } else {
            let vacuum =
                sqlx::query("VACUUM INTO $1").bind(unfinished.to_string_lossy().into_owned());
            vacuum.execute(&self.pool).await?;
        }
        copy.close().await;
        let keep = || {
            std::fs::File::open(&unfinished)?.sync_all()?;
            std::fs::rename(&unfinished, path)?;
            std::fs::File::open(folder)?.sync_all()
        };
        keep().map_err(trouble)
    }

    /// Replaces all its rows, or none. Both have the same schema, and one of them is SQLite.
    pub(crate) async fn replace_with(&self, source: &Self) -> Result<(), StoreError> {
        let (mut from, mut to) = (source.connect().await?, self.connect().await?);
        let tables = tables(if self.is_shared() { &mut from } else { &mut to }).await?;
        let (mut reading, mut writing) = (from.begin().await?, to.begin().await?);
        if source.is_shared() {
            reading.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        }
        let epoch: i64 =
            sqlx::query_scalar("SELECT epoch FROM leader").fetch_one(&mut *writing).await?;
        for Table(name, _) in tables.iter().rev() {
            writing.execute(AssertSqlSafe(format!("DELETE FROM {name}"))).await?;
        }
        for table in &tables {
            let select = format!("SELECT {} FROM {}", table.columns(), table.0);
            let mut batches = sqlx::query(AssertSqlSafe(select))
                .fetch(&mut *reading)
                .try_chunks(ROWS_PER_STATEMENT);
            while let Some(rows) = batches.try_next().await.map_err(|it| it.1)? {
                table.insert(&mut writing, &rows).await?;
            }
        }
        // No director that led the old contents may take the new for its own.
        sqlx::query("UPDATE leader SET epoch = epoch + $1")
            .bind(epoch)
            .execute(&mut *writing)
            .await?;
        writing.commit().await?;
        reading.rollback().await?;
        from.close().await?;
        Ok(to.close().await?)
    }

    /// Refuses a SQLite file that is damaged.
    pub(crate) async fn check_integrity(&self) -> Result<(), StoreError> {
        let check = sqlx::query_scalar::<_, String>("PRAGMA integrity_check(1)");
        match check.fetch_one(&self.pool).await.map_err(|it| self.unusable(it))? {
            fine if fine == "ok" => Ok(()),
            fault => Err(self.unusable(fault)),
        }
    }
}

/// In the order in which they were made, which puts each after those that it refers to.
async fn tables(sqlite: &mut AnyConnection) -> Result<Vec<Table>, StoreError> {
    let columns = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c \
                   WHERE t.type = 'table' AND t.name != '_sqlx_migrations' ORDER BY t.rowid, c.cid";
    let columns: Vec<(String, String, String)> = sqlx::query_as(columns).fetch_all(sqlite).await?;
    let is_plain = |it: &str| it.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    if let Some((table, ..)) = columns.iter().find(|it| !is_plain(&it.0) || !is_plain(&it.1)) {
        return Err(StoreError::Refused(format!("{table:?}, which is no table of Laneyard's")));
    }
    let table = |all: &[(String, String, String)]| {
        Table(all[0].0.clone(), all.iter().map(|it| (it.1.clone(), it.2 == "BIGINT")).collect())
    };
    Ok(columns.chunk_by(|a, b| a.0 == b.0).map(table).collect())
}

impl Table {
    fn columns(&self) -> String {
        Vec::from_iter(self.1.iter().map(|(name, _)| name.as_str())).join(", ")
    }

    async fn insert(&self, to: &mut AnyConnection, rows: &[AnyRow]) -> Result<(), StoreError> {
        let numbers = Vec::from_iter((1..=rows.len() * self.1.len()).map(|it| format!("${it}")));
        let tuples =
            Vec::from_iter(numbers.chunks(self.1.len()).map(|it| format!("({})", it.join(", "))));
        let sql =
            format!("INSERT INTO {} ({}) VALUES {}", self.0, self.columns(), tuples.join(", "));
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for row in rows {
            for (at, (_, is_number)) in self.1.iter().enumerate() {
                query = match is_number {
                    true => query.bind(row.try_get::<Option<i64>, _>(at)?),
                    false => query.bind(row.try_get::<Option<String>, _>(at)?),
                };
            }
        }
        Ok(query.execute(to).await.map(drop)?)
    }
}
