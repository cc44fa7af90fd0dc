//! One statement for many rows. A statement costs a trip to the database's thread or server, which
//! is several times what a row does.

use std::fmt::Write;

use sqlx::{AnyConnection, AssertSqlSafe};

use super::StoreError;

/// Rows are made up to one of these counts with nulls, so that few statements need preparing.
const SIZES: [usize; 4] = [1, 4, 16, 64];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Text(Option<String>),
    Number(Option<i64>),
}

impl Value {
    pub(super) fn number(value: u64) -> Self {
        Self::Number(Some(value.cast_signed()))
    }

    fn blank(&self) -> Self {
        match self {
            Self::Text(_) => Self::Text(None),
            Self::Number(_) => Self::Number(None),
        }
    }
}

/// Runs `statement`, in which `{rows}` stands for a table `new` of `column1`, `column2` and so on.
/// It must pass over the rows whose `column1` is null. Returns how many rows it has affected.
pub(super) async fn run(
    connection: &mut AnyConnection,
    statement: &str,
    rows: Vec<Vec<Value>>,
) -> Result<u64, StoreError> {
    let Some(first) = rows.first() else { return Ok(0) };
    let blank: Vec<_> = first.iter().map(Value::blank).collect();
    // SQLite looks each numbered parameter up in a list, which for hundreds is slow.
    let is_numbered = connection.backend_name() != "SQLite";
    let (mut rows, mut affected) = (rows.into_iter(), 0);
    while rows.len() > 0 {
        let size = SIZES.into_iter().find(|size| *size >= rows.len()).unwrap_or(SIZES[3]);
        let sql = statement.replace("{rows}", &table(size, blank.len(), is_numbered));
        let padded = rows.by_ref().chain(std::iter::repeat_with(|| blank.clone())).take(size);
        let query =
            padded.flatten().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
                Value::Text(text) => query.bind(text),
                Value::Number(number) => query.bind(number),
            });
        affected += query.execute(&mut *connection).await?.rows_affected();
    }
    Ok(affected)
}

fn table(rows: usize, columns: usize, is_numbered: bool) -> String {
    let mut sql = "(VALUES (".to_owned();
    for at in 0..rows * columns {
        sql += match at {
            0 => "",
            _ if at % columns == 0 => "), (",
            _ => ", ",
        };
        let _ = if is_numbered { write!(sql, "${}", at + 1) } else { sql.write_char('?') };
    }
    sql + ")) AS new"
}
