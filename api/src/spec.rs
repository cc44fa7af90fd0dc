//! A composition as its user asks for it. Reading one validates it and puts it in one spelling.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::document::{Distinct, Located, at, checked, distinct};
use crate::limits::{
    DEVICE_REQUESTS, DEVICES_PER_HOST, HOSTS_PER_COMPOSITION, LEASE, MEMORY_REQUESTS,
    STORAGE_REQUESTS,
};
use crate::text::{count_of, list};
use crate::{
    ByteSize, CompositionName, DeviceRef, HostName, Kind, Labels, MemoryRequest, ModelQuery,
    Number, Period, StorageRequest,
};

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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub memory: Vec<MemoryRequest>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub storage: Vec<StorageRequest>,
    /// How long it lasts from when it is first ready. After that, only renewing changes its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Period>,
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
            spec.memory.sort();
            spec.storage.sort();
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
            memory: Vec<MemoryRequest>,
            #[serde(default)]
            storage: Vec<StorageRequest>,
            lease: Option<Period>,
            #[serde(default)]
            labels: Labels,
        }
        let Stored { name, hosts, devices, memory, storage, lease, labels } =
            Stored::deserialize(input)?;
        Ok(Self { name, hosts, devices, memory, storage, lease, labels })
    }

    fn check(fields: SpecFields) -> Result<Self, String> {
        let SpecFields { name, hosts, devices: entries, memory, storage, labels, lease } = fields;
        if lease.is_some_and(|it| it.0.as_secs() == 0 || it.0 > LEASE) {
            return Err(format!("`lease` must be from 1s to {}", Period(LEASE)));
        }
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
        let storage = check_storage(storage.unwrap_or_default(), &hosts)?;
        let memory = check_memory(memory.unwrap_or_default())?;
        Ok(Self {
            name,
            hosts,
            devices,
            memory,
            storage,
            lease,
            labels: labels.unwrap_or_default(),
        })
    }

    /// What each host gets, such as "4 GPUs, /data on 2 drives".
    pub fn for_each_host(&self) -> String {
        let devices = self.devices.iter().map(ToString::to_string);
        let memory = self.memory.iter().map(ToString::to_string);
        list(devices.chain(memory).chain(self.storage.iter().map(ToString::to_string)))
    }
}

fn check_memory(entries: Vec<Located<MemoryRequest>>) -> Result<Vec<MemoryRequest>, String> {
    let mut memory: Vec<MemoryRequest> = Vec::new();
    for entry in entries.into_iter().filter(|entry| entry.value.size != Some(ByteSize(0))) {
        let region = &entry.value.region;
        let why = if memory.len() == MEMORY_REQUESTS {
            format!("`memory` is over the limit of {MEMORY_REQUESTS} entries")
        } else if region.is_some() && memory.iter().any(|other| other.region == *region) {
            "this region is listed twice".to_owned()
        } else {
            memory.push(entry.value);
            continue;
        };
        return Err(at(&entry, why).to_string());
    }
    Ok(memory)
}

fn check_storage(
    entries: Vec<Located<StorageRequest>>,
    hosts: &Hosts,
) -> Result<Vec<StorageRequest>, String> {
    let mut storage: Vec<StorageRequest> = Vec::new();
    for entry in entries {
        let StorageRequest { mount, volume, .. } = &entry.value;
        let why = if let Err(why) = mount.check() {
            why
        } else if storage.len() == STORAGE_REQUESTS {
            format!("`storage` is over the limit of {STORAGE_REQUESTS} entries")
        } else if let Some(other) = storage.iter().find(|other| other.mount.overlaps(mount)) {
            format!("the mount points {} and {mount} overlap", other.mount)
        } else if volume.is_some() && hosts.count() > 1 {
            "`volume` needs a single host, because a volume can be on only one".to_owned()
        } else if volume.is_some() && storage.iter().any(|other| other.volume == *volume) {
            "this volume is listed twice".to_owned()
        } else {
            storage.push(entry.value);
            continue;
        };
        return Err(at(&entry, why).to_string());
    }
    Ok(storage)
}

/// "4 GPUs on each of node-1, node-2".
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.for_each_host();
        let all = if all.is_empty() { "nothing" } else { &all };
        let each = if self.hosts.count() > 1 { "each of " } else { "" };
        let pause = if self.storage.is_empty() { "" } else { "," };
        write!(f, "{all}{pause} on {each}{}", self.hosts)?;
        self.lease.map_or(Ok(()), |it| write!(f, ", for {it}"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpecFields {
    name: Option<CompositionName>,
    hosts: Hosts,
    devices: Option<Vec<Located<DeviceRequest>>>,
    memory: Option<Vec<Located<MemoryRequest>>>,
    storage: Option<Vec<Located<StorageRequest>>>,
    labels: Option<Labels>,
    lease: Option<Period>,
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
                "memory is lent by size, not by device; use `--memory 512GiB`, or a `memory` entry"
                    .into(),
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
