//! Printing. Results go to standard output and all else to standard error. Text from the director
//! is stripped of control characters, so that it stays text in a terminal.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use laneyard_api::list;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const DRY_RUN: &str = "This was a dry run; nothing has changed.";

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) is_json: bool,
}

/// A reader that has gone, such as `head`, ends the command quietly.
pub(crate) fn print(text: impl Display) {
    if writeln!(std::io::stdout(), "{text}").is_err() {
        std::process::exit(1);
    }
}

pub(crate) fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", clean(text));
}

/// Says what will be lost, and has the user type `word`. With nobody to ask, it refuses.
pub(crate) fn confirm(has_agreed: bool, loss: &str, word: &str) -> Result<()> {
    if has_agreed {
        return Ok(());
    }
    ensure!(std::io::stdin().is_terminal(), "nothing was done. {loss} Add --yes to go ahead");
    let _ = write!(std::io::stderr(), "{}", clean(format!("{loss}\nType {word} to go ahead: ")));
    let mut typed = String::new();
    std::io::stdin().read_line(&mut typed)?;
    ensure!(typed.trim() == word, "nothing was done");
    Ok(())
}

pub(crate) fn clean(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

pub(crate) fn decode<T: DeserializeOwned>(json: &Value) -> Result<T> {
    T::deserialize(json).context("the director's reply cannot be read; is it a later version?")
}

impl Output {
    /// Prints a reply as it came, or as `render` words it.
    pub(crate) fn show<T: DeserializeOwned>(
        self,
        json: &Value,
        render: impl FnOnce(T) -> String,
    ) -> Result<()> {
        print(if self.is_json { format!("{json:#}") } else { clean(render(decode(json)?)) });
        Ok(())
    }

    /// Prints a whole list, in the API's shape or as a table.
    pub(crate) fn list<T: DeserializeOwned, const N: usize>(
        self,
        items: Vec<Value>,
        if_empty: &str,
        header: [&str; N],
        row: impl Fn(T) -> [String; N],
    ) -> Result<()> {
        if items.is_empty() && !self.is_json {
            note(if_empty);
            return Ok(());
        }
        let page = json!({"items": items, "next": null});
        self.show(&page, |page: laneyard_api::rest::Page<T>| {
            table(header, page.items.into_iter().map(row))
        })
    }

    /// Says something that has no object to go with it.
    pub(crate) fn say(self, text: impl Display) {
        if self.is_json {
            note(text);
            print("null");
        } else {
            print(clean(text));
        }
    }

    pub(crate) fn error(self, error: &anyhow::Error) {
        if let Some(laneyard_client::Error::Refused(problem)) =
            error.downcast_ref().filter(|_| self.is_json)
        {
            print(format!("{:#}", json!(problem)));
        }
        note(format!("error: {error:#}"));
    }
}

/// Columns with nothing in them are left out.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<usize> =
        (0..N).filter(|at| rows.iter().any(|row| !row[*at].is_empty())).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if header.iter().any(|title| !title.is_empty()) {
        table.set_header(used.iter().map(|at| header[*at]));
    }
    for row in &rows {
        table.add_row(used.iter().map(|at| match row[*at].as_str() {
            "" => "-".to_owned(),
            text => clean(text).replace('\n', " "),
        }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Names and values, without those that are empty.
pub(crate) fn details(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let rows = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    table(["", ""], rows.map(|(name, value)| [format!("{name}:"), value]))
}

/// Parts with a blank line between them.
pub(crate) fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(crate) fn maybe(value: Option<impl Display>) -> String {
    list(value)
}

pub(crate) fn time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// How long it has been since then, as "3h 20m".
pub(crate) fn ago(time: jiff::Timestamp) -> String {
    let seconds = jiff::Timestamp::now().duration_since(time).as_secs().max(0).cast_unsigned();
    let rounded = if seconds < 60 { seconds } else { seconds / 60 * 60 };
    laneyard_api::Period(std::time::Duration::from_secs(rounded)).to_string()
}

/// One line. A cell that a spreadsheet would take for a formula gets an apostrophe before it.
pub(crate) fn csv(cells: &[String]) -> String {
    let cell = |text: &String| {
        let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        match format!("{guard}{}", clean(text)) {
            text if text.contains([',', '"', '\n']) => format!("\"{}\"", text.replace('"', "\"\"")),
            text => text,
        }
    };
    cells.iter().map(cell).collect::<Vec<_>>().join(",")
}

/// "4 GPUs, 2 NVMe drives".
pub(crate) fn tally(kinds: impl IntoIterator<Item = laneyard_api::Kind>) -> String {
    let mut counts = std::collections::BTreeMap::new();
    for kind in kinds {
        *counts.entry(kind).or_insert(0_usize) += 1;
    }
    list(counts.into_iter().map(|(kind, count)| laneyard_api::count_of(count, kind.noun())))
}
