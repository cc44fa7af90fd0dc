//! Tools that show no PCI tree, but add to one: `gdscheck -p`, `nvidia-smi` and `lscpu`.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::machine::{CufileSettings, Fact, Iommu, Machine, NvidiaDriver, NvidiaFs};

use super::Format;
use super::evidence::Evidence;
use super::paste::{between, is_break, label};

/// gdscheck's name for each storage driver, and the module that registers with nvidia-fs.
const DRIVERS: [(&str, &str); 6] = [
    ("NVMe", "nvme"),
    ("NVMeOF", "nvme_rdma"),
    ("DDN EXAScaler", "lnet"),
    ("IBM Spectrum Scale", "mmfslinux"),
    ("NFS", "rpcrdma"),
    ("BeeGFS", "beegfs"),
];

/// How a line of other output starts, and why that output is no help.
const OF_NO_USE: [(&str, &str); 8] = [
    ("ACSCtl:", "these ACS lines do not say which ports they belong to"),
    ("Slot:", "this is `lspci -vmm`, which shows no PCI tree"),
    ("Machine (", "this is lstopo's drawing, not the XML that `lstopo --whole-io FILE.xml` writes"),
    ("hca_id:", "this is `ibv_devinfo`, which shows no PCI tree"),
    ("IoType:", "this is a gdsio result, which shows no PCI tree"),
    ("node distances:", "this is `numactl`, which shows no PCI tree"),
    ("[P2P (Peer-to-Peer)", "this is a bandwidth test, which shows no PCI tree"),
    ("GRUB_CMDLINE_LINUX", "boot options do not show what the kernel made of them"),
];

/// More than these tools print. A page with several runs of one is read up to here.
const LINES: usize = 200;

pub(super) fn read(text: &str, evidence: &mut Evidence) {
    // A last line with no end may have been cut.
    let mut lines = text[..text.rfind('\n').unwrap_or(0)].lines().map(str::trim);
    let mut runs = 0..LINES;
    while let Some(line) = lines.next() {
        let output = lines.clone().filter(|line| !line.is_empty()).take(LINES);
        let read = if line.starts_with("GDS release version:") {
            gdscheck
        } else if line.starts_with("Architecture:") {
            lscpu
        } else if line.starts_with("| NVIDIA-SMI ") {
            driver_version
        } else if line.starts_with("GPU0 ") && line.contains("CPU Affinity") {
            matrix
        } else {
            if let Some((_, why)) = OF_NO_USE.iter().find(|(start, _)| line.starts_with(start)) {
                evidence.advise(*why);
            }
            continue;
        };
        if runs.next().is_none() {
            return;
        }
        let is_next = |next: &&str| next.get(..12) == line.get(..12);
        let ends = |next: &&str| is_next(next) || (is_break(next) && !next.starts_with("--"));
        let output: Vec<_> = output.take_while(|next| !ends(next)).collect();
        let format = read(line, &output, evidence);
        evidence.found(format);
        evidence.advise(format!("this is the output of {format}, which shows no PCI tree"));
    }
}

/// The first value of each `key: value` line.
fn fields<'a>(lines: &[&'a str]) -> BTreeMap<&'a str, &'a str> {
    let pairs = lines.iter().rev().filter_map(|line| line.split_once(':'));
    let mut fields = BTreeMap::new();
    fields.extend(pairs.map(|(key, value)| (key.trim(), value.trim())));
    fields
}

fn gdscheck(_: &str, lines: &[&str], evidence: &mut Evidence) -> Format {
    let fields = fields(lines);
    let field = |key: &str| fields.get(key).copied();
    let mut host = Machine::default();

    // Up to 1.15 a driver is `Supported`; later versions list its routes.
    let is_direct = |it: &str| it == "Supported" || it.split([',', ' ']).any(|it| it == "nvfs");
    let modules = field("CUFILE CONFIGURATION").map(|_| {
        let direct = DRIVERS.iter().filter(|(name, _)| field(name).is_some_and(is_direct));
        direct.map(|(_, module)| (*module).to_owned()).collect::<BTreeSet<_>>()
    });
    let serves_nvme = modules.as_ref().is_none_or(|modules| modules.contains("nvme"));
    if let Some(version) = field("nvidia_fs version").and_then(|it| it.split(' ').next()) {
        host.nvidia_fs = Fact::Present(NvidiaFs {
            version: Some(label(version)),
            modules,
            ..NvidiaFs::default()
        });
    }
    // The deny list is not printed, so the settings count only where they already rule GDS out.
    let flag = |key| field(key).and_then(|value| value.parse::<bool>().ok());
    let force_compat_mode = flag("properties.force_compat_mode") == Some(true);
    if force_compat_mode || (!serves_nvme && flag("properties.use_pci_p2pdma") == Some(false)) {
        let use_p2pdma = flag("properties.use_pci_p2pdma") == Some(true);
        host.cufile = Fact::Present(CufileSettings {
            force_compat_mode,
            use_p2pdma,
            use_p2pdma_for_nvme: flag("block.nvme.use_pci_p2pdma").unwrap_or(use_p2pdma),
            ..CufileSettings::default()
        });
    }
    host.has_peermem = field("--Mellanox PeerDirect").map(|state| state == "Enabled");
    if field("PLATFORM INFO").is_none() {
        evidence.warn("the output of gdscheck is cut off; what is not shown is unknown");
    }
    // Passthrough and translating share one label.
    host.iommu = (field("IOMMU") == Some("disabled")).then_some(Iommu::Off);
    if field("Nvidia Driver Info Status") == Some("Supported(Nvidia Open Driver Installed)") {
        host.nvidia =
            Fact::Present(NvidiaDriver { is_open: Some(true), ..NvidiaDriver::default() });
    }
    if let Some(platform) =
        lines.iter().find(|line| line.starts_with("Platform:") && line.ends_with(')'))
    {
        host.cpu.architecture = between(platform, "Arch: ", &['(']).map(label);
        host.kernel = between(platform, "(Linux ", &[')']).map(label);
    }
    evidence.add_host(host);
    Format::Gdscheck
}

fn lscpu(first: &str, lines: &[&str], evidence: &mut Evidence) -> Format {
    let (fields, mut host) = (fields(lines), Machine::default());
    host.cpu.architecture = first.split_once(':').map(|(_, name)| label(name));
    if let Some(family) = fields.get("CPU family") {
        host.cpu.vendor = fields.get("Vendor ID").map(|vendor| label(vendor));
        host.cpu.family = family.parse().ok();
    }
    evidence.has_one_node |= fields.get("NUMA node(s)") == Some(&"1");
    evidence.add_host(host);
    Format::Lscpu
}

fn driver_version(first: &str, _: &[&str], evidence: &mut Evidence) -> Format {
    let version = between(first, "Driver Version: ", &[' ']).map(label);
    let nvidia = Fact::Present(NvidiaDriver { version, ..NvidiaDriver::default() });
    evidence.add_host(Machine { nvidia, ..Machine::default() });
    Format::NvidiaSmi
}

/// Takes only the GPUs' NUMA nodes from `nvidia-smi topo -m`: the classes are ours to work out.
fn matrix(heading: &str, lines: &[&str], evidence: &mut Evidence) -> Format {
    let columns: Vec<_> = heading.split_whitespace().take_while(|name| *name != "CPU").collect();
    if heading.contains("NUMA Affinity") {
        let gpus = columns.iter().filter(|name| name.starts_with("GPU"));
        let rows = gpus.enumerate().map(|(row, gpu)| {
            let mut cells = lines.get(row)?.split_whitespace();
            cells.next().filter(|name| name == gpu)?;
            cells.nth(columns.len() + 1)?.parse().ok()
        });
        evidence.gpu_nodes = rows.collect();
    }
    Format::NvidiaSmi
}
