//! What the director is told of a host's memory. Lending it some changes none of this.

use std::path::Path;

use laneyard_api::{ByteSize, HostMemory, LocalMemory};

use super::blocks;
use super::bus::{Bus, Object, firmware_ram, targets};
use crate::linux::sysfs::{Function, functions};

/// Whatever is under a hot-plug port may be the fabric's.
pub(super) struct Ports(Vec<(u16, Function)>);

impl Ports {
    pub(super) fn among(all: &[Function]) -> Self {
        Self(all.iter().filter_map(|it| Some((it.slot()?, it.clone()))).collect())
    }

    pub(super) fn numbered(&self, slot: u16) -> Result<&Function, String> {
        match self.0.iter().filter(|it| it.0 == slot).collect::<Vec<_>>()[..] {
            [(_, port)] => Ok(port),
            ref ports => Err(format!(
                "it is known by slot number {slot}, but {} hot-plug ports have that number",
                ports.len()
            )),
        }
    }

    fn cover(&self, memdev: &Object) -> bool {
        self.0.iter().any(|(_, port)| memdev.0.starts_with(&port.path))
    }

    /// Whether some of a region is on a device inside the host.
    pub(super) fn is_local(&self, bus: &Bus, region: &Object) -> Result<bool, String> {
        let targets = targets(region)?;
        let local = bus.all("mem").filter(|it| !self.cover(it));
        let mut decoders = local
            .filter_map(|memdev| bus.endpoint_of(memdev))
            .flat_map(|endpoint| bus.children(endpoint, "decoder"));
        Ok(decoders.any(|decoder| targets.contains(&decoder.name())))
    }

    /// The region of each of a host bridge's decoders, in order, without the host's own.
    pub(super) fn pooled_regions(
        &self,
        bus: &Bus,
        bridge: &Object,
    ) -> Result<Vec<Option<Object>>, String> {
        let mut regions = Vec::new();
        for decoder in bus.children(bridge, "decoder") {
            match decoder.text("region")?.and_then(|name| bus.named(&name).ok()) {
                Some(region) if self.is_local(bus, &region).unwrap_or(false) => {}
                region => regions.push(region),
            }
        }
        Ok(regions)
    }
}

pub(in crate::linux) fn host_memory(root: &Path) -> Result<HostMemory, String> {
    let (bus, ports) = (Bus::read(root, "cxl")?, Ports::among(&functions(root)?));
    let (ram, windows) = (firmware_ram(root), bus.windows()?);
    let mut window_bytes = 0_u64;
    for window in &windows {
        let has_port = |bridge| ports.0.iter().any(|(_, port)| port.path.starts_with(bridge));
        if window.bridges.iter().all(has_port) {
            let mut taken = ram.clone();
            for region in bus.children(&window.decoder, "region") {
                if ports.is_local(&bus, &region)? {
                    taken.push(region.addresses("resource")?);
                }
            }
            let free = window.addresses.without(taken).into_iter().map(|it| it.size);
            window_bytes = free.fold(window_bytes, u64::saturating_add);
        }
    }
    let describe = |memdev: &Object| {
        Ok(LocalMemory {
            address: memdev.parent().name(),
            serial: memdev.text("serial")?.filter(|serial| serial != "0x0"),
            size_bytes: ByteSize(
                memdev.number("ram/size")?.saturating_add(memdev.number("pmem/size")?),
            ),
        })
    };
    let local = bus.all("mem").filter(|it| !ports.cover(it)).map(describe);
    let mut local = local.collect::<Result<Vec<_>, String>>()?;
    local.sort_by(|a, b| a.address.cmp(&b.address));
    // The fabric's adapter is under one of them, and mapping will say if that one has fewer.
    let decoders = bus.bridges().map(|it| ports.pooled_regions(&bus, &it).map(|all| all.len()));
    let decoders = decoders.collect::<Result<Vec<_>, _>>()?.into_iter().max();
    Ok(HostMemory {
        max_ranges: decoders.filter(|count| *count > 0).and_then(|count| count.try_into().ok()),
        ordinary_bytes: ByteSize(ram.iter().map(|it| it.size).fold(0, u64::saturating_add)),
        block_bytes: blocks::size(root).map(ByteSize),
        window_bytes: ByteSize(window_bytes),
        auto_online: blocks::auto_online(root),
        firmware_takes_memory: windows.iter().any(|window| window.overlaps(&ram)),
        // No released kernel has an interface for them.
        takes_extents: false,
        local,
    })
}
