//! Reading the whole machine, and measuring its mounts.

use std::time::Duration;

use laneyard_api::agent::{Measured, MountItem, Trial};
use laneyard_api::{Address, ByteSize, Gate, MountPoint, PciId};
use laneyard_core::agent::host::Survey;
use laneyard_topology::{pruned, read_machine};

use super::sysfs::{Function, functions};
use super::{Host, cxl, lock, network};
use crate::{Gpu, verify};

const SCRATCH_BYTES: u64 = 1 << 30;
/// For each GPU.
const MEASURE_WITHIN: Duration = Duration::from_secs(60);

impl Host {
    /// While an earlier one hangs, everything is unknown.
    pub(super) fn survey(&self, devices: &[Address], mounts: &[MountPoint]) -> Survey {
        let Ok(files) = self.files.try_lock() else { return Survey::default() };
        let mounts: Vec<_> = mounts.iter().map(MountPoint::as_str).collect();
        let mut machine = pruned(&read_machine(&*files), devices, &mounts);
        machine.rdma_addresses = network::rdma_addresses(&self.root);
        *lock(&self.clients) = self.clients();
        let mut surveyed = lock(&self.surveyed);
        surveyed.clone_from(&machine);
        if let Err(error) = self.write_cufiles(&surveyed) {
            tracing::warn!("cannot write a cufile.json: {error}");
        }
        // What was true before is better than what was read as a region came or went.
        match cxl::host_memory(&self.root) {
            Ok(memory) => *lock(&self.memory.facts) = memory,
            Err(why) => tracing::debug!("its CXL memory cannot be described: {why}"),
        }
        let held = if self.facts.gate == Gate::Missing { Vec::new() } else { self.held() };
        Survey { held, machine }
    }

    pub(super) fn measure(&self, item: &MountItem, trial: &Trial) -> Measured {
        let folder = self.on_host(item.point.as_str());
        let settings = item.cufile.as_ref().map(|cufile| self.on_host(&cufile.path()));
        // Its users must not run out of room for it.
        let free =
            rustix::fs::statvfs(&folder).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize));
        let size = ByteSize(SCRATCH_BYTES.min(free / 8));
        let gpus =
            trial.gpus.iter().copied().map(Some).chain(trial.gpus.is_empty().then_some(None));
        let results = gpus.map(|gpu| {
            (
                gpu,
                verify(
                    &folder,
                    gpu.map_or(Gpu::None, Gpu::At),
                    size,
                    MEASURE_WITHIN,
                    settings.as_deref(),
                ),
            )
        });
        Measured { asked: trial.asked, results: results.collect() }
    }

    /// What the gate holds, by slot number.
    fn held(&self) -> Vec<(u16, PciId)> {
        let all = functions(&self.root).unwrap_or_default();
        let slot_of = |function: &Function| {
            let above =
                all.iter().filter(|it| function.is_below(it)).map(|it| it.address.to_string());
            let ports = above.filter_map(|address| {
                self.facts.ports.iter().find(|it| it.address == address && it.gated)
            });
            ports.last().map(|port| port.slot)
        };
        all.iter()
            .filter(|it| it.is_gated())
            .filter_map(|it| slot_of(it).zip(it.pci_id()))
            .collect()
    }
}
