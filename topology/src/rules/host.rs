//! What a host's software allows, before any path is known, and the cufile.json that suits it.

use laneyard_api::machine::{Fact, Machine, MountFacts};
use laneyard_api::{Finding, GdsRoute, Verdict};

use super::gpu::nvidia_driver;
use super::note::{Note, findings, verdict};
use super::pair::check_iommu;
use super::{Gpu, route_notes, routes, storage};
use crate::cufile::p2pdma_keys;
use crate::tree::{AMD, gpus, vendor};

/// One route to local NVMe drives, as a host's software leaves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteOutlook {
    pub route: GdsRoute,
    /// `None` if nothing is known to close it, but something could not be read.
    pub is_open: Option<bool>,
    pub raid0_is_direct: bool,
    /// What closes it, or could not be read.
    pub findings: Vec<Finding>,
}

/// The routes for the makers of a machine's GPUs, planned ones included, and NVIDIA's if it has
/// none. cufile.json is left out of it, since the caller can write its own.
pub fn gds_routes(machine: &Machine) -> Vec<RouteOutlook> {
    let outlook = |route, mut notes: Vec<Note>| {
        notes.extend(check_iommu(machine, machine.iommu, None));
        if route != GdsRoute::Hipfile {
            nvidia_driver(machine, &mut notes);
        }
        let is_open = match verdict(&notes) {
            Verdict::Unknown => None,
            verdict => Some(verdict != Verdict::CompatOnly),
        };
        let raid0_is_direct = route == GdsRoute::Nvfs;
        RouteOutlook { route, is_open, raid0_is_direct, findings: findings(&notes) }
    };
    let are_amd: Vec<_> =
        gpus(machine).iter().map(|it| vendor(&machine.functions[it]) == Some(AMD)).collect();
    let mut outlooks = Vec::new();
    if are_amd.is_empty() || are_amd.contains(&false) {
        outlooks.push(outlook(GdsRoute::Nvfs, routes::nvfs(machine, "nvme")));
        outlooks.push(outlook(GdsRoute::P2pdma, routes::p2pdma(machine, None)));
    }
    if are_amd.contains(&true) {
        outlooks.push(outlook(GdsRoute::Hipfile, routes::hipfile(machine)));
    }
    outlooks
}

/// A cufile.json for jobs that read `mounts`. It asks for p2pdma only where that may work and
/// nvfs may not, because libcufile prefers p2pdma once asked, and RAID 0 is not direct on it.
///
/// To judge with it, set a machine's `cufile` to what [`crate::read_cufile_json`] makes of it.
pub fn cufile_json(machine: &Machine, mounts: &[MountFacts], allow_compat: bool) -> String {
    let nvfs = verdict(&routes::nvfs(machine, "nvme"));
    let unset = Machine { cufile: Fact::Unknown, ..machine.clone() };
    let may_serve = |mount: &MountFacts| {
        let is_open = |gpu: Option<&Gpu>| {
            verdict(&route_notes(&unset, gpu, mount, &[], GdsRoute::P2pdma)) != Verdict::CompatOnly
        };
        let gpus = gpus(machine);
        gpus.iter().any(|gpu| is_open(Some(&Gpu::at(machine, *gpu))))
            || gpus.is_empty() && is_open(None)
    };
    let mut local = mounts.iter().filter(|mount| !storage::is_remote(mount));
    let use_p2pdma = match nvfs {
        Verdict::Ready | Verdict::Degraded => false,
        Verdict::Unknown => local.all(may_serve) && !mounts.is_empty(),
        Verdict::CompatOnly => local.any(may_serve),
    };
    let mut file = p2pdma_keys(use_p2pdma, use_p2pdma);
    file["properties"]["allow_compat_mode"] = allow_compat.into();
    if mounts.iter().any(storage::is_remote) && !machine.rdma_addresses.is_empty() {
        file["properties"]["rdma_dev_addr_list"] = serde_json::json!(machine.rdma_addresses);
    }
    format!("{file:#}\n")
}
