//! Pooled CXL memory. Linux stacks it so, and only sysfs records how far an entry has got:
//!
//! ```text
//! hot-plug port > memN > endpointN > decoderN.0 > regionN > daxN.0 > kmem: blocks of RAM
//!                                                                  > device_dax: /dev/daxN.0
//! ```

mod blocks;
mod bus;
mod dax;
mod facts;
mod look;
mod placement;
mod regions;
#[cfg(test)]
mod tests;
mod zero;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use laneyard_api::agent::{EntryId, HostWant, MemoryItem};
use laneyard_api::{ByteSize, HostMemory};
use laneyard_core::agent::host::{MemoryStep, Setback, Sight, StepResult};

use self::dax::{DEVICE_DAX, KMEM, has_file};
pub(super) use self::facts::host_memory;
use self::look::Layers;
pub use self::zero::zero;
use super::child::{Runner, unable};
use super::{Host, lock};

/// What the entries of one host share.
pub(super) struct Memory {
    /// As the last survey found them.
    pub(super) facts: Mutex<HostMemory>,
    offline_within: Duration,
    /// Held while regions are made or deleted, since a port offers one decoder at a time.
    regions: Mutex<()>,
    /// Held while blocks change. The kernel takes one at a time, and a wait is not a block's fault.
    blocks: Mutex<()>,
    /// The block that last kept each entry from going offline.
    stubborn: Mutex<BTreeMap<EntryId, String>>,
}

impl Memory {
    pub(super) fn new(facts: HostMemory, offline_within: Duration) -> Self {
        let (regions, blocks, stubborn) = Default::default();
        Self { facts: facts.into(), offline_within, regions, blocks, stubborn }
    }

    pub(super) fn forget(&self, entry: &EntryId) {
        lock(&self.stubborn).remove(entry);
    }
}

impl Host {
    pub(super) fn look_at_memory(
        &self,
        want: HostWant,
        item: &MemoryItem,
    ) -> Result<Sight, String> {
        // Something may have come or gone as it was being read.
        let mapping = self.mapping(want, item).or_else(|_| self.mapping(want, item))?;
        Ok(Sight::Mapping(mapping.into()))
    }

    pub(super) fn work_on_memory(
        &self,
        id: &EntryId,
        item: &MemoryItem,
        step: MemoryStep,
    ) -> StepResult {
        let (runner, layers) = (self.tools.runner(Some(id))?, self.layers(item).map_err(unable)?);
        match step {
            MemoryStep::Map => self.map(&runner, item, &layers),
            MemoryStep::Online => self.make_ram(&runner, item, layers),
            MemoryStep::Open => self.make_file(&runner, item, &layers),
            MemoryStep::Offline => self.take_offline(id, &runner, &layers.blocks),
            MemoryStep::Block => layers.daxes.iter().try_for_each(|dax| self.hide(dax)),
            MemoryStep::Zero => {
                let bytes = ByteSize(item.each.0.saturating_mul(item.pieces.len() as u64));
                return self.write_zeros(&runner, &layers, bytes).map(Some);
            }
            MemoryStep::Unmap => self.unmap(&runner, item, &layers),
        }
        .map(|()| None)
    }

    fn make_ram(
        &self,
        runner: &Runner,
        item: &MemoryItem,
        mut layers: Layers,
    ) -> Result<(), Setback> {
        if !layers.has_kmem() {
            layers.check_idle(self)?;
            blocks::objection(&self.root).map_or(Ok(()), |why| Err(Setback::Failed(why)))?;
            for dax in &layers.daxes {
                self.bind_dax(runner, dax, KMEM)?;
            }
            layers = self.layers(item).map_err(unable)?;
        }
        let offline = layers.blocks.iter().filter(|it| !it.is_online).map(|it| &it.folder);
        self.put_online(runner, &offline.collect::<Vec<_>>())
    }

    fn make_file(
        &self,
        runner: &Runner,
        item: &MemoryItem,
        layers: &Layers,
    ) -> Result<(), Setback> {
        for dax in &layers.daxes {
            if !has_file(dax) {
                layers.check_idle(self)?;
                self.bind_dax(runner, dax, DEVICE_DAX)?;
            }
            self.unhide(dax)?;
            self.give_to_owner(dax, item)?;
        }
        Ok(())
    }
}
