//! The kernel, the processor and the GPU software of a machine.

use laneyard_api::machine::{Cpu, Fact, Machine, NvidiaDriver, NvidiaFs};

use super::{Reader, fact, flag, word};
use crate::cufile::read_cufile_json;
use crate::files::Missing;
use crate::tree::{AMD, is_gpu, vendor};

pub const CUFILE_JSON: &str = "/etc/cufile.json";
pub(crate) const SYMBOLS: &str = "/proc/kallsyms";
pub(crate) const NVIDIA_VERSION: &str = "/proc/driver/nvidia/version";
pub(crate) const NVIDIA_PARAMETERS: &str = "/proc/driver/nvidia/params";
pub(crate) const NVFS_MODULES: &str = "/proc/driver/nvidia-fs/modules";
pub(crate) const NVFS_PEERS: &str = "/proc/driver/nvidia-fs/peer_distance";
pub(crate) const MULTIPATH: &str = "/sys/module/nvme_core/parameters/multipath";
pub(crate) const PEERMEM: [&str; 4] = [
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
    "/sys/kernel/mm/memory_peers/amdkfd/version",
];

pub(super) fn read(files: Reader, machine: &mut Machine) {
    machine.kernel = files.value("/proc/sys/kernel/osrelease");
    machine.cpu = cpu(files).unwrap_or_default();
    machine.has_p2pdma = has_p2pdma(files, machine.kernel.as_deref());
    if machine.has_p2pdma == Some(true) && is_at_least(&machine.kernel, &[6, 2]) == Some(false) {
        machine.has_p2pdma_backport = has_symbol(files, "p2pdma_pgmap_ops");
    }
    machine.nvme_multipath = match files.text(MULTIPATH) {
        // Until the first drive loads the module, nothing shows how it will be set.
        Err(Missing::Absent) if files.0.list("/sys/module/nvme_core/parameters").is_err() => None,
        read => flag(read),
    };
    machine.nvidia = fact(nvidia(files));
    machine.nvidia_fs = fact(nvidia_fs(files));
    let peermem = PEERMEM.map(|path| files.text(path).err());
    machine.has_peermem = match peermem.contains(&None) {
        true => Some(true),
        false => (!peermem.contains(&Some(Missing::Unreadable))).then_some(false),
    };
    if machine.functions.values().any(|it| is_gpu(it) && vendor(it) == Some(AMD)) {
        machine.has_amd_storage = has_symbol(files, "kfd_ais_rw_file");
    }
    machine.cufile = match files.0.read(CUFILE_JSON) {
        // A container or a sandbox without `/proc` says nothing of its host.
        Err(Missing::Absent) if machine.kernel.is_none() => Fact::Unknown,
        read => fact(read.map(|bytes| read_cufile_json(&bytes))),
    };
}

/// Compares the numbers that a version such as `6.8.0-64-generic` starts with.
pub(crate) fn is_at_least(version: &Option<String>, least: &[u32]) -> Option<bool> {
    let numbers = version.as_deref()?.split(['.', '-', '+']).map_while(|it| it.parse().ok());
    let numbers: Vec<u32> = numbers.collect();
    (!numbers.is_empty()).then(|| *numbers >= *least)
}

/// From `cpu:type:x86,ven0002fam0019mod0011:feature:...`. Unlike `/proc/cpuinfo`, it costs the
/// same however many processors there are.
fn cpu(files: Reader) -> Option<Cpu> {
    let alias = files.value("/sys/devices/system/cpu/modalias")?;
    let kind = alias.strip_prefix("cpu:type:")?.split(':').next()?;
    let Some(numbers) = kind.strip_prefix("x86,") else {
        return Some(Cpu { architecture: Some(kind.to_owned()), ..Cpu::default() });
    };
    let number = |name| u32::from_str_radix(numbers.split_once(name)?.1.get(..4)?, 16).ok();
    let vendor = number("ven").map(|vendor| match vendor {
        0 => "GenuineIntel",
        2 => "AuthenticAMD",
        _ => "other",
    });
    let architecture = Some("x86_64".to_owned());
    Some(Cpu { architecture, vendor: vendor.map(str::to_owned), family: number("fam") })
}

fn has_p2pdma(files: Reader, kernel: Option<&str>) -> Option<bool> {
    const OPTIONS: [&str; 2] = ["CONFIG_PCI_P2PDMA=y", "CONFIG_PCI_P2PDMA is not set"];
    let config = kernel.and_then(|it| files.0.search(&format!("/boot/config-{it}"), &OPTIONS).ok());
    match config.filter(|lines| !lines.is_empty()) {
        Some(lines) => Some(lines.contains(OPTIONS[0])),
        // A function, because not every kernel lists its data.
        None => has_symbol(files, "pci_p2pdma_add_resource"),
    }
}

fn has_symbol(files: Reader, symbol: &str) -> Option<bool> {
    // Every kernel has this one, so a table without it is empty or hidden.
    let lines = files.0.search(SYMBOLS, &[symbol, " _stext"]).ok().filter(|it| !it.is_empty())?;
    Some(lines.contains(symbol))
}

/// From `NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  575.57.08  Release Build ...`.
fn nvidia(files: Reader) -> Result<NvidiaDriver, Missing> {
    let text = files.text(NVIDIA_VERSION)?;
    let line = text.lines().next().unwrap_or_default();
    let is_version =
        |it: &&str| it.contains('.') && it.split('.').all(|n| n.parse::<u32>().is_ok());
    let parameters = files.text(NVIDIA_PARAMETERS).unwrap_or_default();
    let registry = parameters.lines().find_map(|line| line.strip_prefix("RegistryDwords:"));
    Ok(NvidiaDriver {
        version: line.split_whitespace().find(is_version).map(word),
        is_open: line.contains("Kernel Module").then(|| line.contains("Open Kernel Module")),
        registry: registry.map(|value| word(value.trim().trim_matches('"'))),
    })
}

fn nvidia_fs(files: Reader) -> Result<NvidiaFs, Missing> {
    let version = files.text("/proc/driver/nvidia-fs/version")?;
    let names =
        |text: String| text.lines().filter_map(|it| Some(word(it.split_once(':')?.0))).collect();
    let addresses = |text: String| {
        let pairs = text.lines().flat_map(|line| line.split_whitespace().take(2));
        pairs.filter_map(|address| address.parse().ok()).collect()
    };
    Ok(NvidiaFs {
        // Only the module's own has the third number.
        version: (files.value("/sys/module/nvidia_fs/version"))
            .or_else(|| version.strip_prefix("version: ").map(word)),
        modules: files.text(NVFS_MODULES).ok().map(names),
        ranked: files.text(NVFS_PEERS).ok().map(addresses),
    })
}
