//! A composition as its user asks for it. Reading one validates it and puts it in one spelling.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::document::{Distinct, Located, at, checked, distinct};
use crate::limits::{
    DEVICE_REQUESTS, DEVICES_PER_HOST, HOSTS_PER_COMPOSITION, LABELS, NAME_BYTES, TEXT_BYTES,
};
use crate::text::{Invalid, count_of, list, quote};
use crate::{CompositionName, DeviceId, HostName, Kind, Number};

/// What one or more hosts should have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Spec {
    /// May be left out of a request, whose path gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<CompositionName>,
    pub hosts: Hosts,
    /// What each host gets.
    #[schema(required = false)]
    pub devices: Vec<DeviceRequest>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schema(required = false)]
    pub labels: Labels,
}

impl Spec {
    /// Whether the two ask for the same thing, in whatever order.
    pub fn same_request(&self, other: &Self) -> bool {
        let sorted = |spec: &Self| {
            let mut spec = spec.clone();
            spec.devices.iter_mut().for_each(|request| request.ids.sort());
            spec.devices.sort();
            if let Hosts::Named(names) = &mut spec.hosts {
                names.sort();
            }
            spec
        };
        sorted(self) == sorted(other)
    }

    /// Reads back a spec that the director wrote. Moves can take one past the limit on entries,
    /// and a limit on input must never make a database unreadable.
    pub fn stored<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            name: Option<CompositionName>,
            hosts: Hosts,
            devices: Vec<DeviceRequest>,
            #[serde(default)]
            labels: Labels,
        }
        let Stored { name, hosts, devices, labels } = Stored::deserialize(input)?;
        Ok(Self { name, hosts, devices, labels })
    }

    fn check(fields: SpecFields) -> Result<Self, String> {
        let SpecFields { name, hosts, devices: entries, labels, .. } = fields;
        let (mut devices, mut total) = (Vec::new(), 0);
        for entry in entries.into_iter().flatten().filter(|entry| entry.value.count > 0) {
            let refuse = |why: String| Err(at(&entry, why).to_string());
            total += entry.value.count;
            if devices.len() == DEVICE_REQUESTS {
                return refuse(format!("`devices` is over the limit of {DEVICE_REQUESTS} entries"));
            }
            if total > DEVICES_PER_HOST {
                return refuse(format!(
                    "{total} devices are over the limit of {DEVICES_PER_HOST} a host"
                ));
            }
            if hosts.count() > 1 && !entry.value.ids.is_empty() {
                return refuse(
                    "`ids` needs a single host, because a device can be on only one".into(),
                );
            }
            devices.push(entry.value);
        }
        Ok(Self { name, hosts, devices, labels: labels.unwrap_or_default() })
    }
}

/// "4 GPUs on each of node-1, node-2".
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices =
            if self.devices.is_empty() { "nothing".to_owned() } else { list(&self.devices) };
        let each = if self.hosts.count() > 1 { "each of " } else { "" };
        write!(f, "{devices} on {each}{}", self.hosts)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpecFields {
    name: Option<CompositionName>,
    hosts: Hosts,
    devices: Option<Vec<Located<DeviceRequest>>>,
    labels: Option<Labels>,
    #[serde(default, rename = "memory", deserialize_with = "no_memory")]
    _memory: (),
    #[serde(default, rename = "storage", deserialize_with = "no_storage")]
    _storage: (),
    #[serde(default, rename = "lease", deserialize_with = "no_lease")]
    _lease: (),
}

fn no_memory<'de, D: Deserializer<'de>>(input: D) -> Result<(), D::Error> {
    unsupported(input, "`memory` is not supported yet: this version composes PCIe devices only")
}

fn no_storage<'de, D: Deserializer<'de>>(input: D) -> Result<(), D::Error> {
    unsupported(
        input,
        "`storage` is not supported yet: ask for raw drives, as devices of kind nvme",
    )
}

fn no_lease<'de, D: Deserializer<'de>>(input: D) -> Result<(), D::Error> {
    unsupported(input, "`lease` is not supported yet: a composition lasts until it is decomposed")
}

/// An empty value asks for nothing, so it passes.
fn unsupported<'de, D: Deserializer<'de>>(input: D, why: &str) -> Result<(), D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Value {
        List(Vec<IgnoredAny>),
        Other(IgnoredAny),
    }
    match Option::<Value>::deserialize(input)? {
        None => Ok(()),
        Some(Value::List(items)) if items.is_empty() => Ok(()),
        Some(_) => Err(de::Error::custom(why)),
    }
}

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

/// The hosts by name, or how many to choose among those with some labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Hosts {
    Named(Vec<HostName>),
    Selected {
        count: u32,
        #[serde(skip_serializing_if = "Labels::is_empty")]
        #[schema(required = false)]
        labels: Labels,
    },
}

impl Hosts {
    pub fn count(&self) -> usize {
        match self {
            Self::Named(names) => names.len(),
            Self::Selected { count, .. } => *count as usize,
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => f.write_str(&list(names)),
            Self::Selected { count, labels } if labels.is_empty() => {
                f.write_str(&count_of(count, "host"))
            }
            Self::Selected { count, labels } => {
                write!(f, "{} with {labels}", count_of(count, "host"))
            }
        }
    }
}

struct HostsVisitor;

impl<'de> de::Visitor<'de> for HostsVisitor {
    type Value = Hosts;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of host names, or `count` and `labels`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Hosts, E> {
        name.parse().map(|name| Hosts::Named(vec![name])).map_err(E::custom)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Hosts, A::Error> {
        const MAX: usize = HOSTS_PER_COMPOSITION as usize;
        match Distinct::<HostName, MAX>(PhantomData).visit_seq(items)? {
            names if names.is_empty() => Err(de::Error::custom("`hosts` names no host")),
            names => Ok(Hosts::Named(names)),
        }
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Hosts, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Fields {
            count: Number<1, HOSTS_PER_COMPOSITION>,
            labels: Option<Labels>,
        }
        let Fields { count, labels } = Fields::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Hosts::Selected { count: count.get(), labels: labels.unwrap_or_default() })
    }
}

impl<'de> Deserialize<'de> for Hosts {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(HostsVisitor)
    }
}

keywords! {
    /// What the devices of one entry must share. Without it they are as close as possible.
    Locality, "locality" {
        Switch = "switch",
        Chassis = "chassis",
        Any = "any",
    }
}

/// Some devices of one kind, by count or by id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct DeviceRequest {
    pub kind: Kind,
    /// Defaults to the number of `ids`, or to 1.
    #[schema(required = false, maximum = 256)]
    pub count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelQuery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locality: Option<Locality>,
    /// Exactly these devices. Needs a single host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub ids: Vec<DeviceRef>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeviceRequestFields {
    kind: Kind,
    #[serde(default, deserialize_with = "present")]
    count: Option<Option<Number<0, DEVICES_PER_HOST>>>,
    model: Option<ModelQuery>,
    locality: Option<Locality>,
    #[serde(default, deserialize_with = "listed_ids")]
    ids: Option<Vec<DeviceRef>>,
}

/// Tells a key with no value from one that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

fn listed_ids<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<DeviceRef>>, D::Error> {
    distinct::<_, _, { DEVICES_PER_HOST as usize }>(input).map(Some)
}

impl DeviceRequest {
    fn check(fields: DeviceRequestFields) -> Result<Self, String> {
        let DeviceRequestFields { kind, count, model, locality, ids } = fields;
        if kind == Kind::Memory {
            return Err(
                "memory is not supported yet: this version composes PCIe devices only".into()
            );
        }
        let listed = ids.as_ref().map(|ids| u32::try_from(ids.len()).unwrap_or(u32::MAX));
        let count = match (count.flatten().map(Number::get), listed) {
            // Most likely a template's variable was empty, so 1 would be a guess.
            (None, None) if count.is_some() => return Err("`count` has no value".into()),
            (None, Some(0)) => return Err("`ids` names no device".into()),
            (Some(count), Some(listed @ 1..)) if count != listed => {
                return Err(format!("`count` is {count} but `ids` names {listed}; give only one"));
            }
            (count, listed) => count.or(listed).unwrap_or(1),
        };
        Ok(Self { kind, count, model, locality, ids: ids.unwrap_or_default() })
    }

    /// "GPU" or "H100 GPU".
    pub fn noun(&self) -> String {
        match &self.model {
            Some(model) => format!("{model} {}", self.kind.noun()),
            None => self.kind.noun().to_owned(),
        }
    }
}

impl fmt::Display for DeviceRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.ids.is_empty() {
            return f.write_str(&list(&self.ids));
        }
        f.write_str(&count_of(self.count, self.noun()))?;
        match self.locality {
            Some(Locality::Switch) => f.write_str(" under one switch"),
            Some(Locality::Chassis) => f.write_str(" in one chassis"),
            Some(Locality::Any) | None => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for DeviceRequest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        checked(input, Self::check)
    }
}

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
