//! Finding things in a list by the words that people know them by.

use std::fmt::{Display, Write};
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

use super::{Composition, Device, Event, Fabric, Host, Region, Source, Volume};
use crate::document::parsed;
use crate::limits::TEXT_BYTES;
use crate::{Invalid, list};

/// Words that must each be somewhere in a thing's text, in any case. With none, all is found.
#[derive(Clone, Debug, Default)]
pub struct Search(Vec<String>);

impl Search {
    pub fn finds(&self, thing: &impl Searchable) -> bool {
        self.0.is_empty() || {
            let text = thing.text().to_lowercase();
            self.0.iter().all(|word| text.contains(word))
        }
    }
}

impl FromStr for Search {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > TEXT_BYTES {
            return Err(Invalid(format!("a search is over the limit of {TEXT_BYTES} bytes")));
        }
        Ok(Self(text.split_whitespace().map(str::to_lowercase).collect()))
    }
}

impl<'de> Deserialize<'de> for Search {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        parsed(input)
    }
}

pub trait Searchable {
    fn text(&self) -> String;
}

fn words(parts: &[&dyn Display]) -> String {
    parts.iter().fold(String::new(), |mut text, part| {
        let _ = write!(text, "{part} ");
        text
    })
}

impl Searchable for Device {
    fn text(&self) -> String {
        let pieces = || self.memory.iter().flat_map(|memory| &memory.pieces);
        words(&[
            &self.id,
            &self.model,
            &self.state,
            &self.fabric,
            &self.chassis,
            &self.port,
            &self.pci_id,
            &list([&self.vendor, &self.serial, &self.uuid, &self.reason].into_iter().flatten()),
            &list(&self.hosts),
            &list(self.composition.iter().chain(pieces().flat_map(|it| &it.composition))),
            &list(&self.volume),
            &list(pieces().flat_map(|it| &it.region)),
        ])
    }
}

impl Searchable for Host {
    fn text(&self) -> String {
        words(&[
            &self.name,
            &self.agent.state,
            &self.labels,
            &list(self.kernel.iter().chain(&self.maintenance)),
            &list(self.adapters.iter().map(|adapter| &adapter.fabric)),
            &list(&self.compositions),
            &list(&self.devices),
        ])
    }
}

impl Searchable for Fabric {
    fn text(&self) -> String {
        words(&[
            &self.name,
            &self.agent.state,
            &list(&self.driver),
            &list(self.switches.iter().map(|switch| &switch.name)),
            &list(self.chassis.iter().map(|chassis| &chassis.name)),
            &list(self.adapters.iter().map(|adapter| &adapter.host)),
        ])
    }
}

impl Searchable for Composition {
    fn text(&self) -> String {
        let labels = self.spec["labels"].as_object().into_iter().flatten();
        words(&[
            &self.name,
            &self.state,
            &self.created_by,
            &list(labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or("")))),
            &list(&self.hosts),
            &list(self.claims.iter().map(|claim| format!("{} {}", claim.device, claim.model))),
            &list(self.mounts.iter().map(|mount| &mount.mount)),
        ])
    }
}

impl Searchable for Volume {
    fn text(&self) -> String {
        words(&[
            &self.name,
            &self.state,
            &self.fabric,
            &self.labels,
            &list(&self.drives),
            &list(&self.composition),
            &list(&self.host),
            &list(&self.mount),
        ])
    }
}

impl Searchable for Source {
    fn text(&self) -> String {
        let Self { name, kind, address, transport, labels, compositions, .. } = self;
        words(&[name, kind, address, transport, labels, &list(compositions)])
    }
}

impl Searchable for Region {
    fn text(&self) -> String {
        words(&[
            &self.name,
            &self.state,
            &self.fabric,
            &self.labels,
            &list(self.pieces.iter().map(|piece| piece.device)),
            &list(self.attachments.iter().map(|it| format!("{} {}", it.host, it.composition))),
        ])
    }
}

impl Searchable for Event {
    fn text(&self) -> String {
        words(&[
            &self.actor,
            &self.kind,
            &self.message,
            &list(&self.composition),
            &list(self.device),
            &list(&self.host),
            &list(&self.fabric),
        ])
    }
}
