//! Finds an entry's pieces and what has been made of them. Nothing here changes anything.

use std::collections::BTreeSet;
use std::path::Path;

use laneyard_api::agent::{HostWant, Mapped, MemoryItem, PieceItem, Sharing};
use laneyard_api::{ByteSize, MemoryMode, Span};
use laneyard_core::agent::host::{Exposure, Mapping, Range, Setback};

use super::blocks::{self, Block};
use super::bus::{Bus, Object, firmware_ram, targets};
use super::dax::{KMEM, has_file};
use super::facts::Ports;
use super::placement::STRIPE_BYTES;
use crate::linux::Host;
use crate::linux::child::unable;
use crate::linux::sysfs::{Function, functions};

pub(super) struct Piece {
    pub(super) slot: u16,
    pub(super) memdev: Object,
    pub(super) endpoint: Object,
    /// At least one.
    pub(super) decoders: Vec<Object>,
}

/// An entry's memory as the kernel has it, from the bottom up.
#[derive(Default)]
pub(super) struct Layers {
    /// Those that are there, and are the ones meant.
    pub(super) pieces: Vec<Piece>,
    pub(super) missing: Option<String>,
    pub(super) obstacle: Option<String>,
    /// Whether anything at all has been made of them.
    pub(super) is_mapped: bool,
    pub(super) regions: BTreeSet<Object>,
    pub(super) daxes: Vec<Object>,
    pub(super) blocks: Vec<Block>,
    /// Among the pooled regions of its host bridge.
    position: Option<u32>,
    /// The kernel has had it as RAM since it booted.
    is_fixed: bool,
    /// What must happen before it can be known whether firmware has mapped a piece.
    doubt: Option<String>,
}

enum Found {
    Piece(Piece),
    Absent(String),
    /// A device is there, but its decoders cannot be read.
    Unread(String),
    Wrong(String),
}

/// The host's PCI functions, and what its CXL drivers have made of them.
struct Scene {
    functions: Vec<Function>,
    ports: Ports,
    bus: Bus,
}

impl Scene {
    fn find(&self, piece: &PieceItem, each: ByteSize) -> Result<Found, String> {
        let Some(slot) = piece.slot else {
            return Ok(Found::Wrong("it is an extent, which this host cannot take".to_owned()));
        };
        let (port, mut memdevs) =
            (self.ports.numbered(slot)?, self.bus.all("mem").collect::<Vec<_>>());
        memdevs.retain(|it| it.0.starts_with(&port.path));
        let memdev = match memdevs[..] {
            [memdev] => memdev,
            [] => {
                return Ok(match self.functions.iter().find(|it| it.is_below(port)) {
                    Some(it) => Found::Unread(format!("the cxl_pci driver to take {}", it.address)),
                    None => Found::Absent(format!("the kernel to find a device in slot {slot}")),
                });
            }
            _ => return Ok(Found::Wrong(format!("slot {slot} holds several memory devices"))),
        };
        let (serial, size) = (memdev.text("serial")?, ByteSize(memdev.number("ram/size")?));
        if let Some((found, meant)) = serial.zip(piece.serial.as_ref())
            && !found.eq_ignore_ascii_case(meant)
        {
            return Ok(Found::Wrong(format!("slot {slot} holds serial {found}, not {meant}")));
        }
        if size < each {
            return Ok(Found::Wrong(format!("slot {slot} holds {size} of memory, not {each}")));
        }
        let endpoint = self.bus.endpoint_of(memdev);
        Ok(match endpoint.map(|it| (it.clone(), self.bus.children(it, "decoder"))) {
            Some((endpoint, decoders)) if !decoders.is_empty() => {
                Found::Piece(Piece { slot, memdev: memdev.clone(), endpoint, decoders })
            }
            _ => Found::Unread(format!(
                "the cxl_mem driver to find a way to {} in slot {slot}",
                memdev.name()
            )),
        })
    }

    /// Whether the host may be using CXL memory that its CXL drivers know nothing of.
    fn may_hide_a_mapping(&self, root: &Path) -> Result<bool, String> {
        let (windows, mut used) = (self.bus.windows()?, firmware_ram(root));
        let has_region = |dax: &Object| self.bus.all("region").any(|it| dax.0.starts_with(&it.0));
        for dax in Bus::read(root, "dax")?.all("dax").filter(|dax| !has_region(dax)) {
            used.push(dax.addresses("resource")?);
        }
        Ok(windows.is_empty() || windows.iter().any(|window| window.overlaps(&used)))
    }
}

impl Layers {
    /// The core has looked just before, but the kernel will not check this by itself.
    pub(super) fn check_idle(&self, host: &Host) -> Result<(), Setback> {
        let online = self.blocks.iter().find(|it| it.is_online);
        let why = match online {
            _ if self.is_fixed => Some("the host's firmware has made RAM of it".to_owned()),
            Some(block) => Some(format!("block {} is online", block.folder.name())),
            None => host.dax_users(&self.daxes).map_err(unable)?.into_iter().next(),
        };
        why.map_or(Ok(()), |why| Err(Setback::Failed(why)))
    }

    pub(super) fn has_kmem(&self) -> bool {
        self.daxes.iter().any(|dax| dax.driver().as_deref() == Some(KMEM))
    }

    /// Whether it is just what the entry asks for, whoever made it.
    fn is_whole(&self, item: &MemoryItem) -> Result<bool, String> {
        let [region] = self.regions.iter().collect::<Vec<_>>()[..] else { return Ok(false) };
        let ways = item.pieces.len() as u64;
        let may_stripe_freely = ways == 1 || item.access == Sharing::Private;
        Ok(self.pieces.len() == item.pieces.len()
            && !self.daxes.is_empty()
            && (self.blocks.is_empty() || self.has_kmem())
            && region.number("commit")? == 1
            && region.number("size")? == item.each.0.saturating_mul(ways)
            && (may_stripe_freely || region.number("interleave_granularity")? == STRIPE_BYTES)
            && targets(region)?.into_iter().eq(self.pieces.iter().map(|it| it.decoders[0].name())))
    }
}

impl Host {
    pub(super) fn layers(&self, item: &MemoryItem) -> Result<Layers, String> {
        let (functions, bus) = (functions(&self.root)?, Bus::read(&self.root, "cxl")?);
        let (scene, mut layers) =
            (Scene { ports: Ports::among(&functions), functions, bus }, Layers::default());
        for piece in &item.pieces {
            match scene.find(piece, item.each)? {
                Found::Piece(piece) => layers.pieces.push(piece),
                Found::Absent(what) => _ = layers.missing.get_or_insert(what),
                Found::Unread(what) => {
                    if scene.may_hide_a_mapping(&self.root)? {
                        layers.doubt.get_or_insert(what.clone());
                    }
                    layers.missing.get_or_insert(what);
                }
                Found::Wrong(why) => _ = layers.obstacle.get_or_insert(why),
            }
        }
        let mut stretches = BTreeSet::new();
        for decoder in layers.pieces.iter().flat_map(|piece| &piece.decoders) {
            let region = decoder.text("region")?.map(|name| scene.bus.named(&name)).transpose()?;
            stretches.extend(Some(decoder.addresses("start")?).filter(|it| it.size > 0));
            layers.is_mapped |= region.is_some() || decoder.number("dpa_size")? > 0;
            layers.regions.extend(region);
        }
        for region in &layers.regions {
            if scene.ports.is_local(&scene.bus, region)? {
                return Err(format!("{} stripes it with the host's own memory", region.name()));
            }
        }
        for bridge in scene.bus.bridges() {
            let regions = scene.ports.pooled_regions(&scene.bus, &bridge)?;
            let at = regions
                .iter()
                .position(|it| it.as_ref().is_some_and(|it| layers.regions.contains(it)));
            layers.position = layers.position.max(at.and_then(|at| at.try_into().ok()));
        }
        // By address too, since `dax_hmem` may have claimed it from firmware's tables.
        let is_ours = |span: Span| stretches.iter().any(|it| it.overlaps(span));
        for dax in Bus::read(&self.root, "dax")?.all("dax") {
            match dax.addresses("resource") {
                Ok(addresses) => layers.daxes.extend(is_ours(addresses).then(|| dax.clone())),
                Err(why) if dax.0.exists() => return Err(why),
                Err(_) => {}
            }
        }
        for stretch in &stretches {
            layers.blocks.extend(blocks::within(&self.root, *stretch)?);
        }
        layers.is_fixed = firmware_ram(&self.root).into_iter().any(is_ours)
            || layers.daxes.is_empty() && !layers.blocks.is_empty();
        Ok(layers)
    }

    pub(super) fn mapping(&self, want: HostWant, item: &MemoryItem) -> Result<Mapping, String> {
        let layers = self.layers(item)?;
        if let Some(what) = layers.doubt.as_ref().filter(|_| want != HostWant::Use) {
            return Err(format!("firmware may have made RAM of it, and to tell needs {what}"));
        }
        let (exposure, is_ram) = (self.exposure(&layers), item.mode == MemoryMode::Ram);
        let range = match layers.daxes.first() {
            _ if layers.is_fixed => Range::Fixed,
            _ if !layers.is_mapped => Range::None,
            Some(dax) if layers.is_whole(item)? => Range::Whole {
                instance: dax.arrival(),
                exposure,
                place: Mapped {
                    numa_node: dax
                        .text("target_node")?
                        .and_then(|it| it.parse().ok())
                        .filter(|_| is_ram),
                    device_path: (!is_ram).then(|| format!("/dev/{}", dax.name())),
                    position: layers.position,
                },
            },
            _ => Range::Broken(exposure),
        };
        let is_staying = want == HostWant::Use && matches!(range, Range::Whole { .. });
        let obstacle = match range {
            Range::None => layers.obstacle.or_else(|| blocks::objection(&self.root)),
            _ => layers.obstacle,
        };
        let (unmovable, users) = if is_staying {
            (blocks::unmovable(&layers.blocks)?, Vec::new())
        } else {
            (None, self.dax_users(&layers.daxes)?)
        };
        Ok(Mapping { missing: layers.missing, obstacle, range, unmovable, users })
    }

    fn exposure(&self, layers: &Layers) -> Exposure {
        let count = |is_online| {
            let blocks = layers.blocks.iter().filter(|it| it.is_online == is_online);
            blocks.count().try_into().unwrap_or(u32::MAX)
        };
        let files: Vec<_> = layers.daxes.iter().filter(|it| has_file(it)).collect();
        if layers.has_kmem() || !layers.blocks.is_empty() {
            Exposure::Ram { online: count(true), offline: count(false) }
        } else if files.is_empty() {
            Exposure::Hidden
        } else if files.iter().all(|dax| self.is_hidden(dax)) {
            Exposure::Blocked
        } else {
            Exposure::Dax
        }
    }
}
