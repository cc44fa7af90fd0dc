//! Machines as a director holds them: cut down to what judging needs, or made up.

use std::collections::BTreeSet;

use laneyard_api::Address;
use laneyard_api::machine::{
    Cpu, Fact, Iommu, LinkState, Machine, NvidiaDriver, NvidiaFs, PortRole, Upstream,
};

use crate::rules::links::keeps_its_speed;
use crate::tree::{is_bridge, is_gpu, is_nic, is_nvme};

/// A machine that is judged as this one is, but is small and does not change while it idles. It
/// has the GPUs, drives, NICs and bridges, the `functions` named and the mounts at `mount_points`.
pub fn pruned(machine: &Machine, functions: &[Address], mount_points: &[&str]) -> Machine {
    let mut machine = machine.clone();
    machine.mounts.retain(|mount| mount_points.contains(&mount.mount_point.as_str()));
    let members = machine.mounts.iter().flat_map(|mount| &mount.members);
    let named: BTreeSet<_> =
        members.filter_map(|it| it.function).chain(functions.iter().copied()).collect();
    let mut root_buses = BTreeSet::new();
    machine.functions.retain(|address, function| {
        // The kernel knows a host bridge by the first function on its bus.
        let is_first = function.upstream == Upstream::HostBridge
            && root_buses.insert((address.domain, address.bus));
        let kinds = [is_gpu, is_nvme, is_nic, is_bridge];
        is_first || named.contains(address) || kinds.iter().any(|is_kind| is_kind(function))
    });
    for function in machine.functions.values_mut() {
        // A port's link is that of the function below it, which may be a GPU.
        if matches!(function.role, Some(PortRole::RootPort | PortRole::DownstreamPort)) {
            function.link = LinkState::default();
        } else if !keeps_its_speed(function) && function.link_limit.generation.is_some() {
            function.link.generation = None;
        }
    }
    machine
}

/// The software of an x86 host on which the nvfs route is open, with the IOMMU in passthrough.
/// It has no functions yet.
pub fn healthy_host() -> Machine {
    let text = |text: &str| Some(text.to_owned());
    let modules = ["nvme", "nvme_rdma", "rpcrdma"].map(str::to_owned).into();
    Machine {
        kernel: text("6.8.0"),
        cpu: Cpu { architecture: text("x86_64"), vendor: text("AuthenticAMD"), family: Some(0x19) },
        iommu: Some(Iommu::Passthrough),
        has_p2pdma: Some(true),
        nvme_multipath: Some(true),
        nvidia: Fact::Present(NvidiaDriver {
            version: text("575.57.08"),
            is_open: Some(true),
            registry: text(""),
        }),
        nvidia_fs: Fact::Present(NvidiaFs {
            version: text("2.25.7"),
            modules: Some(modules),
            ranked: None,
        }),
        has_peermem: Some(false),
        cufile: Fact::Absent,
        ..Machine::default()
    }
}
