//! The PCI tree as sysfs shows it.

use std::collections::BTreeMap;

use laneyard_api::machine::{Fact, Function, Iommu, LinkState, Machine, RdmaPort, Upstream};
use laneyard_api::{Address, PciId};

use super::{Reader, fact, last_part, word};
use crate::files::Missing;
use crate::tree::{is_bridge, is_gpu, is_nic, is_nvme};
use crate::{decode_config, placed_bars, unplaced_bars};

const DEVICES: &str = "/sys/bus/pci/devices";

pub(super) fn read(files: Reader, machine: &mut Machine) {
    // With one node, the kernel often gives devices none.
    let only_node = files.value("/sys/devices/system/node/online").and_then(|it| it.parse().ok());
    for name in files.0.list(DEVICES).unwrap_or_default() {
        let link = format!("{DEVICES}/{name}");
        let real = files.target(&link).unwrap_or(link);
        // An archive may have a bridge's folder without its link, so the way up is followed too.
        let (mut next, mut folder) = (name.parse().ok(), real.as_str());
        while let Some(address) = next.filter(|it| !machine.functions.contains_key(it)) {
            let mut function = function(files, address, folder);
            function.numa_node = function.numa_node.or(only_node);
            machine.functions.insert(address, function);
            folder = folder.rsplit_once('/').unwrap_or_default().0;
            next = last_part(folder).parse().ok();
        }
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for state in machine.functions.values().filter_map(|function| function.iommu) {
        *counts.entry(state).or_default() += 1;
    }
    // Some functions have no group even while the IOMMU is on.
    let usual = counts.into_iter().max_by_key(|(state, count)| (*state != Iommu::Off, *count));
    machine.iommu = usual.map(|(state, _)| state);
}

fn function(files: Reader, address: Address, folder: &str) -> Function {
    let value = |name: &str| files.value(&format!("{folder}/{name}"));
    let hex = |name| u32::from_str_radix(value(name)?.strip_prefix("0x")?, 16).ok();
    let id = || {
        Some(PciId {
            vendor: hex("vendor")?.try_into().ok()?,
            device: hex("device")?.try_into().ok()?,
        })
    };
    let upstream = match folder.rsplit('/').nth(1) {
        Some(parent) if parent.starts_with("pci") => Upstream::HostBridge,
        parent => parent.and_then(|it| it.parse().ok()).map_or(Upstream::Unknown, Upstream::Bridge),
    };
    let named = Function { upstream, id: id(), class: hex("class"), ..Function::default() };
    // A processor has hundreds of functions of its own, and configuration space is slow to read.
    let is_in_processor = upstream == Upstream::HostBridge
        && named.class.is_some_and(|class| matches!(class >> 16, 0x08 | 0x11 | 0x13));
    let config =
        (!is_in_processor).then(|| files.0.config(&format!("{folder}/config")).ok()).flatten();

    let mut function = decode_config(config.as_deref().unwrap_or_default());
    function.upstream = upstream;
    function.id = named.id.or(function.id);
    function.class = named.class.or(function.class);
    function.numa_node = value("numa_node").and_then(|node| node.parse().ok());
    if is_in_processor {
        return function;
    }
    let link = |which: &str, decoded: LinkState| LinkState {
        generation: decoded
            .generation
            .or_else(|| generation(&value(&format!("{which}_link_speed"))?)),
        lanes: decoded.lanes.or_else(|| {
            value(&format!("{which}_link_width"))?.parse().ok().filter(|it| (1..=32).contains(it))
        }),
    };
    function.link = link("current", function.link);
    function.link_limit = link("max", function.link_limit);
    function.iommu = iommu(files, folder);
    if is_bridge(&function) {
        return function;
    }
    let driver = files.0.link(&format!("{folder}/driver"));
    function.driver = fact(driver.map(|target| word(last_part(&target))));
    // Fewer than six lines is a file that was cut.
    let resource =
        files.text(&format!("{folder}/resource")).ok().filter(|it| it.lines().count() >= 6);
    function.bars = resource.as_deref().map(placed_bars);
    // Old devices at fixed addresses keep other things where their BARs would be.
    if is_gpu(&function)
        || is_nvme(&function)
        || is_nic(&function)
        || upstream != Upstream::HostBridge
    {
        function.has_unplaced_bar = (resource.zip(config.filter(|config| config.len() >= 64)))
            .map(|(resource, config)| !unplaced_bars(address, &resource, &config, "").is_empty());
    }
    if is_nic(&function) {
        function.rdma = rdma_port(files, folder);
    }
    function
}

/// From `16.0 GT/s PCIe`, or an older kernel's `8 GT/s`.
pub(crate) fn generation(speed: &str) -> Option<u8> {
    let whole = speed.split(['.', ' ']).next()?;
    (1..).zip(["2", "5", "8", "16", "32", "64"]).find(|(_, it)| *it == whole).map(|(it, _)| it)
}

/// The kernel's command line is no guide: it can ask for two things at once.
fn iommu(files: Reader, folder: &str) -> Option<Iommu> {
    if files.0.link(&format!("{folder}/iommu_group")) == Err(Missing::Absent) {
        return Some(Iommu::Off);
    }
    match files.value(&format!("{folder}/iommu_group/type"))?.as_str() {
        "identity" => Some(Iommu::Passthrough),
        "DMA" | "DMA-FQ" | "unmanaged" => Some(Iommu::Translating),
        _ => None,
    }
}

fn rdma_port(files: Reader, folder: &str) -> Fact<RdmaPort> {
    let best = || {
        let mut found = Vec::new();
        for device in files.0.list(&format!("{folder}/infiniband"))? {
            let ports = format!("{folder}/infiniband/{device}/ports");
            for port in files.0.list(&ports)? {
                // `4: ACTIVE`, and `400 Gb/sec (4X NDR)`.
                let is_active = files.text(&format!("{ports}/{port}/state"))?.starts_with("4:");
                let rate = files.value(&format!("{ports}/{port}/rate")).filter(|_| is_active);
                let rate = rate.and_then(|rate| rate.split(['.', ' ']).next()?.parse().ok());
                let is_roce = files
                    .value(&format!("{ports}/{port}/link_layer"))
                    .is_some_and(|it| it == "Ethernet");
                found.push(RdmaPort {
                    is_active,
                    gigabits_per_second: rate.filter(|it| *it > 0),
                    ethernet_mtu: is_roce.then(|| smallest_mtu(files, folder)).flatten(),
                });
            }
        }
        found.into_iter().max().ok_or(Missing::Absent)
    };
    fact(best())
}

fn smallest_mtu(files: Reader, folder: &str) -> Option<u32> {
    let interfaces = files.0.list(&format!("{folder}/net")).ok()?.into_iter();
    interfaces.filter_map(|it| files.value(&format!("{folder}/net/{it}/mtu"))?.parse().ok()).min()
}
