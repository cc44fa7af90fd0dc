//! Every path of a machine, judged and summed up.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::doctor::{
    FunctionPath, MachineReport, MountPath, MountSummary, Part, SystemSummary,
};
use laneyard_api::limits::{REPORT_GPUS, REPORT_PEERS};
use laneyard_api::machine::{Fact, Iommu, Layer, Machine, MountFacts, Upstream};
use laneyard_api::{Address, list};

use crate::rules::note::Tally;
use crate::rules::{Draft, gpu, links, notes_without_gpu, pair};
use crate::system::mounts::holds_data;
use crate::tree::{Chain, nics, nvme_controllers};

impl crate::Reading {
    /// The report on its machine, with what was noticed in reading it.
    pub fn report(&self, gpus: &[Address]) -> MachineReport {
        let report = report(&self.machine, gpus);
        MachineReport {
            formats: self.formats.iter().map(ToString::to_string).collect(),
            warnings: [&self.warnings[..], &report.warnings].concat(),
            ..report
        }
    }
}

/// The paths from `gpus`, which need not be GPUs by their class.
pub fn report(machine: &Machine, gpus: &[Address]) -> MachineReport {
    let (nvme, nics, mounts) = (nvme_controllers(machine), nics(machine), data_mounts(machine));
    let parts =
        |addresses: &[Address]| addresses.iter().filter_map(|it| part(machine, *it)).collect();
    let chains = [gpus, &nvme, &nics].into_iter().flatten().map(|it| Chain::of(machine, *it));
    let bridges: BTreeSet<_> =
        chains.flat_map(|it| it.steps.into_iter().skip(1)).map(|it| it.0).collect();
    let mut report = MachineReport {
        system: system(machine),
        gpus: parts(gpus),
        nvme: parts(&nvme),
        nics: parts(&nics),
        bridges: parts(&Vec::from_iter(bridges)),
        mounts: mounts.iter().map(|mount| summary(mount)).collect(),
        ..MachineReport::default()
    };
    for gpu in &mut report.gpus {
        gpu.bar1_bytes = gpu::window(&machine.functions[&gpu.address]);
    }

    let warnings = &mut report.warnings;
    let gpus = first(gpus, REPORT_GPUS, "GPUs", warnings);
    let nvme = first(&nvme, REPORT_PEERS, "drives", warnings);
    let nics = first(&nics, REPORT_PEERS, "NICs", warnings);
    let mounts = first(&mounts, REPORT_PEERS, "mounts", warnings);
    let mut tally = Tally::default();
    for &from in gpus {
        let peers =
            gpus.iter().filter(|to| **to != from).map(|&to| (to, Draft::peer(machine, from, to)));
        let drives = nvme.iter().map(|&to| (to, Draft::drive(machine, from, to)));
        let nics = nics.iter().map(|&to| (to, Draft::nic(machine, from, to)));
        for (to, draft) in peers.chain(drives).chain(nics) {
            // Most servers have a plain NIC for management, and nothing is wrong with that.
            if !machine.functions.get(&to).is_some_and(is_plain_nic) {
                tally.add(&draft.notes);
            }
            report.paths.push(FunctionPath { from, to, judgement: draft.judgement() });
        }
        for mount in mounts {
            let draft = Draft::mount(machine, from, mount);
            tally.add(&draft.notes);
            let (mount, judgement) = (mount.mount_point.clone(), draft.judgement());
            report.mount_paths.push(MountPath { from, mount, judgement });
        }
        tally.add(&Draft::alone(machine, from));
    }
    if gpus.is_empty() {
        tally.add(&notes_without_gpu(machine, mounts));
    }
    report.findings = tally.findings();
    report
}

/// The best path from one of `gpus` to the mount that holds `directory`, a path without links.
pub fn best_path_to(machine: &Machine, gpus: &[Address], directory: &str) -> Option<MountPath> {
    let holds = |mount: &&MountFacts| {
        let rest = directory.strip_prefix(mount.mount_point.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let mount = machine.mounts.iter().filter(holds).max_by_key(|mount| mount.mount_point.len())?;
    let drafts = gpus.iter().map(|gpu| (*gpu, Draft::mount(machine, *gpu, mount)));
    let (from, draft) = drafts.min_by_key(|(_, draft)| draft.rank())?;
    Some(MountPath { from, mount: mount.mount_point.clone(), judgement: draft.judgement() })
}

fn is_plain_nic(function: &laneyard_api::machine::Function) -> bool {
    const MELLANOX: u16 = 0x15b3;
    function.rdma == Fact::Absent && crate::tree::vendor(function) != Some(MELLANOX)
}

fn first<'a, T>(all: &'a [T], limit: usize, what: &str, warnings: &mut Vec<String>) -> &'a [T] {
    if all.len() > limit {
        warnings.push(format!("only the first {limit} of {} {what} are judged", all.len()));
    }
    &all[..all.len().min(limit)]
}

/// Each file system once, at its shortest mount point.
fn data_mounts(machine: &Machine) -> Vec<&MountFacts> {
    let mut found = BTreeMap::<_, &MountFacts>::new();
    for mount in machine.mounts.iter().filter(|mount| holds_data(mount)) {
        let key = if mount.device.is_empty() { &mount.mount_point } else { &mount.device };
        let kept = found.entry(key).or_insert(mount);
        if mount.mount_point.len() < kept.mount_point.len() {
            *kept = mount;
        }
    }
    let mut mounts: Vec<_> = found.into_values().collect();
    mounts.sort_by_key(|mount| &mount.mount_point);
    mounts
}

fn summary(mount: &MountFacts) -> MountSummary {
    let layer = |layer: &Layer| match layer {
        Layer::Raid(level) => level.clone(),
        Layer::DeviceMapper => "device-mapper".to_owned(),
    };
    let mut disks: Vec<_> = mount.members.iter().map(|member| member.name.clone()).collect();
    disks.dedup();
    MountSummary {
        mount: mount.mount_point.clone(),
        file_system: mount.file_system.clone(),
        layers: mount.layers.iter().map(layer).collect(),
        disks,
    }
}

fn part(machine: &Machine, address: Address) -> Option<Part> {
    let (function, chain) = (machine.functions.get(&address)?, Chain::of(machine, address));
    let link = links::link_above(&chain, 0).map(|link| link.state()).unwrap_or_default();
    Some(Part {
        address,
        pci_id: function.id,
        model: gpu::model(function).map(str::to_owned),
        bridge: match function.upstream {
            Upstream::Bridge(bridge) => Some(bridge),
            Upstream::HostBridge | Upstream::Unknown => None,
        },
        root_bus: chain.root.map(|root| format!("{:04x}:{:02x}", root.domain, root.bus)),
        numa_node: chain.numa_node(),
        link_generation: link.generation,
        link_lanes: link.lanes,
        acs_redirect: pair::redirects(function),
        driver: function.driver.present().cloned(),
        bar1_bytes: None,
    })
}

fn system(machine: &Machine) -> SystemSummary {
    fn module<T>(fact: &Fact<T>, details: impl Fn(&T) -> [Option<String>; 2]) -> Option<String> {
        match fact {
            Fact::Unknown => None,
            Fact::Absent => Some("not loaded".to_owned()),
            Fact::Present(it) => {
                let [version, more] = details(it);
                Some(list([version.unwrap_or("loaded".to_owned())].into_iter().chain(more)))
            }
        }
    }
    let iommu = machine.iommu.map(|state| match state {
        Iommu::Off => "off",
        Iommu::Passthrough => "passthrough",
        Iommu::Translating => "translating",
    });
    SystemSummary {
        kernel: machine.kernel.clone(),
        iommu: iommu.map(str::to_owned),
        nvidia_driver: module(&machine.nvidia, |it| {
            let kind = it.is_open.map(|is_open| if is_open { "open" } else { "proprietary" });
            [it.version.clone(), kind.map(str::to_owned)]
        }),
        nvidia_fs: module(&machine.nvidia_fs, |it| {
            let served = it.modules.as_ref().filter(|modules| !modules.is_empty());
            [it.version.clone(), served.map(|modules| format!("serving {}", list(modules)))]
        }),
    }
}
