//! Values that travel as text, and the phrases that error messages are made of.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Why a piece of text is not the value it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Serde through `Display` and `FromStr`, so that files, URLs and flags share one parser.
macro_rules! serde_as_text {
    ($name:ident) => {
        serde_as_text!($name, collect_str, std::convert::identity);
    };
    // Quicker, for what has its text already.
    ($name:ident, $write:ident, $text:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.$write($text(self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_str($crate::text::Parse::new())
            }
        }
    };
}

/// Describes a struct that travels as text to OpenAPI, which would otherwise list its fields.
macro_rules! schema_as_text {
    ($name:ident, $example:literal) => {
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new();
                text.schema_type(utoipa::openapi::Type::String).examples([$example]).into()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}

/// An enum of words, read in any case.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
        #[schema(rename_all = "snake_case")]
        pub enum $name {
            $($(#[$doc])* $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let same = |known: &Self| known.as_str().eq_ignore_ascii_case(text.trim());
                Self::ALL.iter().copied().find(same).ok_or_else(|| {
                    let (text, words) = ($crate::text::quote(text), [$($word),+].join(", "));
                    $crate::Invalid(format!("{text} is not a {}; use one of {words}", $what))
                })
            }
        }

        serde_as_text!($name, serialize_str, |it: &Self| it.as_str());
    };
}

/// Parses inside the visitor, because that is where a YAML reader still knows the line.
pub(crate) struct Parse<T>(Option<fn(u64) -> T>);

impl<T> Parse<T> {
    pub(crate) fn new() -> Self {
        Self(None)
    }

    /// Quicker, for a type of which any whole number is a value.
    pub(crate) fn or_from_number(make: fn(u64) -> T) -> Self {
        Self(Some(make))
    }
}

impl<T: std::str::FromStr<Err = Invalid>> serde::de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<T, E> {
        match self.0 {
            Some(make) => Ok(make(number)),
            None => self.visit_str(&number.to_string()),
        }
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: serde::de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// A word from a set that a newer director may have added to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Open<T> {
    Known(T),
    Newer(String),
}

impl<T> From<T> for Open<T> {
    fn from(known: T) -> Self {
        Self::Known(known)
    }
}

impl<T: PartialEq> Open<T> {
    pub fn is(&self, word: T) -> bool {
        *self == Self::Known(word)
    }
}

impl<T: Display> Display for Open<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(word) => word.fmt(f),
            Self::Newer(word) => word.fmt(f),
        }
    }
}

/// Someone's input, short and printable enough to stand in a message.
pub(crate) fn quote(text: &str) -> String {
    const SHOWN: usize = 60;
    let start: String = text.chars().take(SHOWN).collect();
    let cut = if start.len() < text.len() { "..." } else { "" };
    format!("`{}{cut}`", start.escape_debug())
}

/// "; did you mean `x`?" for the known word closest to `word`, or nothing if none stands out.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.to_lowercase().chars().take(crate::limits::NAME_BYTES).collect();
    let mut close: Vec<_> = (known.into_iter())
        .map(|known| (strsim::damerau_levenshtein(&word, known), known))
        .filter(|(distance, known)| *distance <= known.len().div_ceil(3))
        .collect();
    close.sort();
    match close[..] {
        [] => String::new(),
        [(first, _), (second, _), ..] if first == second => String::new(),
        [(_, known), ..] => format!("; did you mean `{known}`?"),
    }
}

/// "1 host", "2 hosts".
pub fn count_of(count: impl Display, noun: impl Display) -> String {
    let count = count.to_string();
    let plural = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// "a, b, c".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
