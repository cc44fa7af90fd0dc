//! What is behind a port, as far as its endpoints and their links say.

use std::collections::BTreeSet;

use laneyard_api::{ByteSize, Endpoint, PciId};
use serde_json::Value;

use super::walk::{Resource, Walk, target};
use crate::protocol::{UNIDENTIFIED, endpoint};

pub(super) const CXL_MEMORY: u32 = 0x05_02_10;
const MEMORY_CONTROLLERS: u32 = 0x05;

#[derive(Default)]
pub(super) struct Device {
    pub(super) endpoints: Vec<Endpoint>,
    /// Its `PCIeDevice`, or failing that whatever its endpoint links to.
    pub(super) card: Option<Resource>,
    /// Empty unless it is nothing but memory. An accelerator is bound whole, with its memory.
    pub(super) domains: BTreeSet<String>,
}

fn hex(value: &Value) -> Option<u32> {
    u32::from_str_radix(value.as_str()?.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
}

fn pci_id(ids: &Value) -> Option<PciId> {
    let part = |name| u16::try_from(hex(&ids[name])?).ok();
    Some(PciId { vendor: part("VendorId")?, device: part("DeviceId")? })
}

fn class_of(entity: &Value) -> Option<u32> {
    match entity["EntityType"].as_str()? {
        "Drive" => Some(0x01_08_02),
        "NetworkController" => Some(0x02_00_00),
        "DisplayController" => Some(0x03_02_00),
        _ => None,
    }
}

/// A GCXLID begins with the PCIe serial number, by which Linux knows a memory device.
fn cxl_serial(entity: &Value) -> Option<String> {
    let names = entity["Identifiers"].as_array()?;
    let name = names.iter().find(|it| it["DurableNameFormat"] == "GCXLID")?;
    let (serial, _) = name["DurableName"].as_str()?.split_once(':')?;
    Some(format!("{:#x}", u64::from_str_radix(&serial.replace('-', ""), 16).ok()?))
}

async fn first_function(walk: &Walk<'_>, of: &Resource) -> Result<Option<Resource>, String> {
    if of.text("/VendorId").is_some() {
        return Ok(Some(of.clone()));
    }
    let linked = of.links("/Links/PCIeFunctions")?.into_iter().min();
    let listed = match linked {
        None => walk.follow(of.link("/PCIeFunctions")).await?,
        Some(_) => None,
    };
    let listed = listed.map(|it| it.links("/Members")).transpose()?;
    walk.follow(linked.or_else(|| listed?.into_iter().min())).await
}

impl Device {
    pub(super) async fn read(walk: &Walk<'_>, endpoints: &[Resource]) -> Result<Self, String> {
        let (mut device, mut cards, mut serial) = (Self::default(), BTreeSet::new(), None);
        for end in endpoints.iter().filter(|it| it.text("/Status/State") != Some("Absent")) {
            let (found, card) = device.identify(walk, end).await?;
            // Functions and logical devices have an endpoint each, and are one device.
            if cards.insert(card.as_ref().unwrap_or(end).path.clone()) {
                device.endpoints.push(found);
            }
            device.card = device.card.or(card);
            serial = serial.or(end.list("/ConnectedEntities")?.iter().find_map(cxl_serial));
        }
        let is_memory = |it: &Endpoint| it.class == 0 || it.class >> 16 == MEMORY_CONTROLLERS;
        if !device.endpoints.iter().all(is_memory) {
            device.domains.clear();
        }
        if !device.domains.is_empty() {
            device.endpoints.truncate(1);
            device
                .endpoints
                .iter_mut()
                .for_each(|it| (it.class, it.serial) = (CXL_MEMORY, serial.clone()));
        }
        Ok(device)
    }

    async fn identify(
        &mut self,
        walk: &Walk<'_>,
        end: &Resource,
    ) -> Result<(Endpoint, Option<Resource>), String> {
        let entities = end.list("/ConnectedEntities")?;
        let (chunks, parts): (Vec<_>, Vec<_>) =
            entities.iter().partition(|it| it["EntityType"] == "MemoryChunk");
        let chunks = chunks.iter().filter_map(|it| target(&it["EntityLink"]));
        // The standard fixes a chunk's path, and gives it no link to its domain.
        self.domains
            .extend(chunks.filter_map(|it| Some(it.rsplit_once("/MemoryChunks/")?.0.into())));

        let part = walk.follow(parts.iter().find_map(|it| target(&it["EntityLink"]))).await?;
        let function = match &part {
            Some(part) => first_function(walk, part).await?,
            None => None,
        };
        for resource in part.iter().chain(&function) {
            self.domains.extend(resource.links("/Links/MemoryDomains")?);
        }
        let card = function.iter().chain(&part).find_map(|it| it.link("/Links/PCIeDevice"));
        let card = match card {
            Some(path) if part.as_ref().is_some_and(|it| it.path == path) => None,
            link => walk.follow(link).await?,
        };

        let ids: Vec<_> = (function.iter().map(|it| it.value("")))
            .chain(entities.iter().map(|it| &it["EntityPciId"]))
            .chain([end.value("/PciId")])
            .collect();
        let id = ids.iter().find_map(|it| pci_id(it));
        let class = ids.iter().find_map(|it| hex(&it["ClassCode"]));
        let class = class.or_else(|| entities.iter().find_map(class_of));
        let text = |at| part.iter().chain(&card).find_map(|it| it.text(at)).map(str::to_owned);
        let found = Endpoint {
            serial: text("/SerialNumber"),
            // Often a part number, which must not hide the name that a PCI id has.
            model: text("/Model").filter(|_| id.is_none()),
            size_bytes: part.as_ref().and_then(|it| it.number("/CapacityBytes")).map(ByteSize),
            ..endpoint(id.unwrap_or(UNIDENTIFIED), class.unwrap_or(0))
        };
        Ok((found, card.or(part)))
    }
}
