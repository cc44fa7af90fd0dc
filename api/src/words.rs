//! What people write in their own words: models, references to devices, reasons and labels.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::DeviceId;
use crate::document::checked;
use crate::limits::{LABELS, NAME_BYTES, TEXT_BYTES};
use crate::text::{Invalid, list, quote};

fn plain_text<'a>(text: &'a str, what: &str) -> Result<&'a str, Invalid> {
    let text = text.trim();
    if text.len() > TEXT_BYTES || text.contains(char::is_control) {
        return Err(Invalid(format!(
            "{} is not a valid {what}: use up to {TEXT_BYTES} bytes on one line",
            quote(text)
        )));
    }
    Ok(text)
}

/// Whole words of a model's name, in any case: `h100` matches "NVIDIA H100 PCIe", and `A10` does
/// not match "A100".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(example = "H100")]
pub struct ModelQuery(String);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

impl ModelQuery {
    pub fn matches(&self, vendor: Option<&str>, model: &str) -> bool {
        let name = || words(model).chain(words(vendor.unwrap_or_default()));
        words(&self.0).all(|wanted| name().any(|word| word.eq_ignore_ascii_case(wanted)))
    }

    /// More words match fewer models.
    pub fn specificity(&self) -> usize {
        words(&self.0).count()
    }
}

impl FromStr for ModelQuery {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = plain_text(text, "model")?;
        if words(text).next().is_none() {
            return Err(Invalid(format!("{} is not a model, such as H100", quote(text))));
        }
        Ok(Self(text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_uppercase()))
    }
}

impl fmt::Display for ModelQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(ModelQuery);

/// A device's id, serial number or UUID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(example = "gpu-7")]
pub struct DeviceRef(String);

impl DeviceRef {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<DeviceId> for DeviceRef {
    fn from(id: DeviceId) -> Self {
        Self(id.to_string())
    }
}

impl FromStr for DeviceRef {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match plain_text(text, "device id, serial or UUID")? {
            "" => Err(Invalid("a device id, serial or UUID cannot be empty".into())),
            text => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Display for DeviceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(DeviceRef);

/// Why an operator did something, in one line.
#[derive(Clone, Debug, PartialEq, Eq, ToSchema)]
#[schema(example = "the fan is being replaced")]
pub struct Reason(String);

impl FromStr for Reason {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match plain_text(text, "reason")? {
            "" => Err(Invalid("a reason cannot be empty; leave it out instead".into())),
            text => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Reason);

/// Keys and values for people and schedulers to select by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every label of `wanted` is here with the same value.
    pub fn include(&self, wanted: &Self) -> bool {
        wanted.0.iter().all(|(key, value)| self.0.get(key) == Some(value))
    }

    pub fn insert(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        let key = key.trim();
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-' | '/');
        if key.is_empty() || key.len() > NAME_BYTES || !key.chars().all(allowed) {
            return Err(Invalid(format!(
                "{} is not a valid label key: use up to {NAME_BYTES} letters, digits and . _ - /",
                quote(key)
            )));
        }
        if self.0.len() >= LABELS && !self.0.contains_key(key) {
            return Err(Invalid(format!("the labels are over the limit of {LABELS}")));
        }
        self.0.insert(key.to_owned(), plain_text(value, "label value")?.to_owned());
        Ok(())
    }

    /// Adds one label written as `key=value`.
    pub fn insert_pair(&mut self, pair: &str) -> Result<(), Invalid> {
        let (key, value) = pair.split_once('=').ok_or_else(|| {
            Invalid(format!("{} is not a label, such as team=vision", quote(pair)))
        })?;
        self.insert(key, value)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(self.0.iter().map(|(key, value)| format!("{key}={value}"))))
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, |pairs: BTreeMap<String, String>| {
            let mut labels = Self::default();
            for (key, value) in pairs {
                labels.insert(&key, &value).map_err(|invalid| invalid.0)?;
            }
            Ok(labels)
        })
    }
}
