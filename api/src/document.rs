//! The one reader for what people write: compositions, racks, configuration and request bodies.
//!
//! JSON is read as the YAML that it is, so both get the same limits and the same messages.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, UserMessageFormatter};

use crate::limits::{DOCUMENT_BYTES, DOCUMENT_DEPTH, DOCUMENT_NODES};
use crate::text::{did_you_mean, list, quote};

/// What is wrong with a document, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct DocumentError {
    pub line: Option<u64>,
    pub cause: String,
}

impl fmt::Display for DocumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, DocumentError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(DocumentError {
            line: Some(1 + text[..at].matches('\n').count() as u64),
            cause: "this is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8".into(),
        }),
        None => Ok(text),
    }
}

/// Reads YAML or JSON, in any encoding that [`text`] reads.
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DocumentError> {
    let whole = |cause: &str| DocumentError { line: None, cause: cause.to_owned() };
    if bytes.len() > DOCUMENT_BYTES {
        return Err(whole("it is larger than the limit of 1 MiB"));
    }
    let text = text(bytes)?;
    if text.trim().is_empty() {
        return Err(whole("it is empty"));
    }
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Otherwise a host named `n` or a label of `no` would turn into a boolean.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        budget: serde_saphyr::budget! {
            max_depth: DOCUMENT_DEPTH,
            max_nodes: DOCUMENT_NODES,
            max_total_scalar_bytes: 4 * DOCUMENT_BYTES,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: DOCUMENT_NODES },
    };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        let cause = explain(error.original_error());
        // Serde carries only text, so an error made by `at` arrives with its line written out.
        let written = cause.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
        match written.and_then(|(line, cause)| Some((line.parse().ok()?, cause.to_owned()))) {
            Some((line, cause)) => DocumentError { line: Some(line), cause },
            None => {
                let line = error.location().and_then(|at| line_of(&at));
                let found = line.and_then(|line| text.lines().nth(usize::try_from(line - 1).ok()?));
                DocumentError { line, cause: cause + found.map_or("", pasting_hint) }
            }
        }
    })
}

/// Reads JSON that a program wrote, of any size, though an editor may have saved it since.
pub fn read_json<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)
}

/// What a web page or a chat leaves in a line, which the parser's complaint would not reveal.
fn pasting_hint(line: &str) -> &'static str {
    match line.trim_start() {
        _ if line.contains('\u{a0}') => " (this line has a non-breaking space; use a plain one)",
        rest if rest.starts_with("```") => " (remove the Markdown fence)",
        rest if rest.starts_with("//") => " (comments start with #)",
        _ => "",
    }
}

/// Reads a file of up to the size limit, however large it really is.
pub fn read_from<T: DeserializeOwned>(file: impl std::io::Read) -> Result<T, DocumentError> {
    use std::io::Read;
    let mut bytes = Vec::new();
    (file.take(DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| DocumentError { line: None, cause: error.to_string() })?;
    read(&bytes)
}

/// Reads a value through its `FromStr`, so that a complaint gets the value's line.
pub fn parsed<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err = crate::Invalid>,
{
    input.deserialize_str(crate::text::Parse::new())
}

/// For a key whose default would be unsafe as a guess, such as a limit. With no value it is
/// refused, because most likely a template's variable was empty.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let missing = || de::Error::custom("this key has no value; give one, or leave the key out");
    Option::deserialize(input)?.ok_or_else(missing).map(Some)
}

/// For a list that a director keeps many of. One that is read has room for at least four items.
pub fn snug<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    let mut items = Vec::deserialize(input)?;
    items.shrink_to_fit();
    Ok(items)
}

/// The same for a map, whose nodes are left half empty by keys that come in order.
pub(crate) fn snug_map<'de, D, K, V>(input: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Ord,
    V: Deserialize<'de>,
{
    Ok(BTreeMap::<K, V>::deserialize(input)?.into_iter().collect())
}

/// A value that remembers its line, for rules that can be checked only once more has been read.
pub type Located<T> = serde_saphyr::Spanned<T>;

pub fn at<T>(value: &Located<T>, cause: impl Into<String>) -> DocumentError {
    DocumentError { line: line_of(&value.referenced), cause: cause.into() }
}

fn line_of(location: &serde_saphyr::Location) -> Option<u64> {
    Some(location.line()).filter(|line| *line > 0)
}

fn explain(error: &Error) -> String {
    let too_deep = || format!("it nests deeper than the limit of {DOCUMENT_DEPTH} levels");
    match error {
        Error::SerdeUnknownField { field, expected, .. } => {
            let hint = match did_you_mean(field, expected.iter().copied()) {
                hint if hint.is_empty() => format!("; the keys here are {}", list(expected)),
                hint => hint,
            };
            format!("unknown key {}{hint}", quote(field))
        }
        Error::SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            format!("the key {} appears twice", quote(key))
        }
        Error::MultipleDocuments { .. } => "a second document starts; use one file for each".into(),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!(
                "it is too large with its aliases expanded; the limit is {DOCUMENT_NODES} values"
            )
        }
        Error::Unexpected { expected: "sequence start", .. } => "expected a list here".into(),
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected keys and values here, as `key: value`".into()
        }
        Error::Unexpected { expected: "string scalar", .. } => {
            "expected a single value here".into()
        }
        other => {
            use serde_saphyr::MessageFormatter;
            match UserMessageFormatter.format_message(other) {
                // The scanner has a ceiling of its own, and looks ahead of the budget.
                message if message.contains("recursion limit") => too_deep(),
                message => message.into_owned(),
            }
        }
    }
}

/// Reads a map as `Raw` and converts it while the reader is still on that map, so that a rule
/// which spans several keys is reported with a line too.
pub fn checked<'de, D, Raw, T>(
    input: D,
    convert: fn(Raw) -> Result<T, String>,
) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    Raw: Deserialize<'de>,
{
    struct Visitor<Raw, T>(fn(Raw) -> Result<T, String>);

    impl<'de, Raw: Deserialize<'de>, T> de::Visitor<'de> for Visitor<Raw, T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("keys and values")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            self.0(Raw::deserialize(MapAccessDeserializer::new(map))?).map_err(de::Error::custom)
        }
    }

    input.deserialize_map(Visitor(convert))
}

/// Reads a list of up to `MAX` different values. One value may stand without brackets.
pub fn distinct<'de, D, T, const MAX: usize>(input: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + PartialEq + fmt::Display,
{
    input.deserialize_any(Distinct::<T, MAX>(PhantomData))
}

pub(crate) struct Distinct<T, const MAX: usize>(pub(crate) PhantomData<T>);

impl<'de, T, const MAX: usize> de::Visitor<'de> for Distinct<T, MAX>
where
    T: Deserialize<'de> + PartialEq + fmt::Display,
{
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        T::deserialize(de::value::StrDeserializer::new(text)).map(|one| vec![one])
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut all = Vec::new();
        while let Some(item) = items.next_element::<T>()? {
            if all.contains(&item) {
                return Err(de::Error::custom(format!("`{item}` is listed twice")));
            }
            if all.len() == MAX {
                return Err(de::Error::custom(format!("the list is over the limit of {MAX}")));
            }
            all.push(item);
        }
        Ok(all)
    }
}
