//! What each route of GPUDirect Storage needs of a machine's software.

use laneyard_api::machine::{CufileSettings, Fact, Machine, NvidiaDriver};
use laneyard_api::{Address, FindingCode as Code};

use super::data::Era;
use super::gpu::{ENLARGE_BAR, Gpu, check_open, not_loaded};
use super::note::Note;
use super::pair::{Platform, platform};
use crate::system::software::{
    CUFILE_JSON, MULTIPATH, NVFS_MODULES, NVFS_PEERS, NVIDIA_PARAMETERS, NVIDIA_VERSION, SYMBOLS,
    is_at_least,
};

/// Rules G2 and N1. `module` is the storage driver that must have registered.
pub(super) fn nvfs(machine: &Machine, module: &str) -> Vec<Note> {
    let loaded = machine.nvidia_fs.present();
    let is_old = loaded.and_then(|it| is_at_least(&it.version, &[2, 17, 5])) == Some(false);
    let mut notes =
        Vec::from_iter(machine.nvidia.present().filter(|_| !is_old).and_then(check_open));
    let note = match (&machine.nvidia_fs, loaded.and_then(|it| it.modules.as_ref())) {
        (Fact::Absent, _) => {
            let fix =
                "install nvidia-fs (the package nvidia-gds has it), and run `modprobe nvidia_fs`";
            not_loaded(machine, Code::NvidiaFs, "nvidia_fs", fix)
        }
        (_, None) => Note::unread(Code::NvidiaFs, "which storage drivers nvidia_fs serves"),
        (_, Some(modules)) if modules.contains(module) => return notes,
        _ if module == "nvme" && awaits_first_drive(machine) => Note::unknown(
            Code::StorageDriver,
            "the nvme module is not loaded until there is a drive",
        )
        .fix("have the one from DOCA or MLNX_OFED installed"),
        (_, Some(modules)) => {
            let others =
                if modules.is_empty() { "none".to_owned() } else { laneyard_api::list(modules) };
            let detail = format!(
                "nvidia_fs is loaded, but {module} has not registered with it (registered: {others})"
            );
            let note = Note::problem(Code::StorageDriver, detail);
            match module {
                "nvme" | "nvme_rdma" | "rpcrdma" => note.fix_and_reboot(format!(
                    "install the {module} driver from DOCA or MLNX_OFED, and rebuild the initramfs \
                     so that it replaces the stock one"
                )),
                _ => note.fix("install a client for this file system that is built for GDS"),
            }
        }
    };
    notes.push(note.read_from(NVFS_MODULES));
    notes
}

fn awaits_first_drive(machine: &Machine) -> bool {
    machine.nvme_multipath.is_none()
        && machine.functions.values().all(|it| !crate::tree::is_nvme(it) || it.is_planned)
}

/// Whether nvidia-fs has seen these functions, which it has not if they came after it loaded.
pub(super) fn check_peer_table(machine: &Machine, functions: &[Address]) -> Vec<Note> {
    let Some(ranked) = machine.nvidia_fs.present().and_then(|it| it.ranked.as_ref()) else {
        return Vec::new();
    };
    let is_here = |it: &&Address| machine.functions.get(it).is_some_and(|it| !it.is_planned);
    let note = |address: &Address| {
        Note::warning(
            Code::StalePeerTable,
            "nvidia_fs was loaded before {at} arrived, and has no distances for it",
        )
        .fix("while nothing uses GDS, run `modprobe -r nvidia_fs && modprobe nvidia_fs`")
        .at(*address, "")
        .read_from(NVFS_PEERS)
    };
    functions.iter().filter(is_here).filter(|it| !ranked.contains(it)).map(note).collect()
}

pub(super) fn check_kernel_has_p2pdma(machine: &Machine) -> Option<Note> {
    let note = match machine.has_p2pdma {
        Some(true) => return None,
        Some(false) => {
            Note::problem(Code::KernelP2pdma, "the kernel was built without CONFIG_PCI_P2PDMA")
                .fix_and_reboot("boot a kernel that has it, 6.2 or newer")
        }
        None => Note::unread(Code::KernelP2pdma, "whether the kernel has CONFIG_PCI_P2PDMA"),
    };
    Some(note.read_from(format!("/boot/config-*, or {SYMBOLS}")))
}

/// Rule P1.
fn check_kernel(machine: &Machine) -> Option<Note> {
    check_kernel_has_p2pdma(machine).or_else(|| {
        let release = machine.kernel.as_deref().unwrap_or_default();
        let note = match (is_at_least(&machine.kernel, &[6, 2]), machine.has_p2pdma_backport) {
            (Some(true), _) | (_, Some(true)) => return None,
            (Some(false), Some(false)) => Note::problem(
                Code::KernelP2pdma,
                format!("Linux {release} has no direct I/O to peer memory"),
            )
            .fix_and_reboot("boot Linux 6.2 or newer"),
            _ => {
                Note::unread(Code::KernelP2pdma, "whether the kernel has direct I/O to peer memory")
            }
        };
        Some(note.read_from(SYMBOLS))
    })
}

/// Rule P5.
fn check_multipath(machine: &Machine) -> Option<Note> {
    let note = match machine.nvme_multipath {
        Some(false) => return None,
        Some(true) => Note::problem(Code::NvmeMultipath, "the NVMe driver's multipath is on")
            .fix_and_reboot("boot with nvme_core.multipath=N"),
        None => Note::unread(Code::NvmeMultipath, "whether NVMe multipath is on"),
    };
    Some(note.read_from(MULTIPATH))
}

/// Rule P3.
fn check_registry(driver: &NvidiaDriver, era: Option<Era>) -> Option<Note> {
    let Some(registry) = &driver.registry else {
        let note = Note::unread(Code::DriverRegistry, "the NVIDIA driver's RegistryDwords");
        return Some(note.read_from(NVIDIA_PARAMETERS));
    };
    let mut wanted = vec!["RMForceStaticBar1=1", "RmForceDisableIomapWC=1"];
    wanted.extend(era.is_some_and(|era| era < Era::HopperOrLater).then_some("ForceP2P=0"));
    let plain = registry.replace(' ', "").replace("=0x", "=");
    if wanted.iter().all(|wanted| plain.split(';').any(|set| set.eq_ignore_ascii_case(wanted))) {
        return None;
    }
    let detail = format!("the NVIDIA driver's RegistryDwords is \"{registry}\"");
    let fix = format!(
        "put `options nvidia NVreg_RegistryDwords=\"{}\"` in /etc/modprobe.d, and rebuild the initramfs",
        wanted.join(";")
    );
    Some(
        Note::problem(Code::DriverRegistry, detail)
            .fix_and_reboot(fix)
            .read_from(NVIDIA_PARAMETERS),
    )
}

/// Rules P2 and P4.
fn check_p2pdma_gpu(gpu: &Gpu) -> Option<Note> {
    if gpu.era()? < Era::AmpereOrAda {
        let note = Note::problem(Code::GpuModel, "the GPU at {at} is older than Ampere");
        return Some(note.fix("use the nvfs route").at(gpu.address, "device"));
    }
    let (window, memory) = (gpu.window()?, gpu.memory());
    let note = match memory {
        Some(memory) if window >= memory => return None,
        None if !gpu.has_small_window() => Note::unknown(
            Code::SmallBar,
            format!("BAR1 of the GPU at {{at}} is {window}, and its memory is not known"),
        )
        .fix("check in `nvidia-smi -q` that BAR1 is as large as the memory"),
        _ => Note::problem(
            Code::SmallBar,
            format!("BAR1 of the GPU at {{at}} is {window}, less than its memory"),
        )
        .fix_and_reboot(ENLARGE_BAR),
    };
    Some(note.at(gpu.address, "resource"))
}

/// Rules G2 and P1 to P5, for one GPU or for any.
pub(super) fn p2pdma(machine: &Machine, gpu: Option<&Gpu>) -> Vec<Note> {
    let is_x86 = platform(machine).is_none_or(|it| it == Platform::X86);
    let mut notes = vec![check_kernel(machine), gpu.and_then(check_p2pdma_gpu)];
    notes.push(check_multipath(machine).filter(|_| is_x86));
    if let Some(driver) = machine.nvidia.present() {
        let version = driver.version.as_deref().unwrap_or_default();
        let age = match is_at_least(&driver.version, &[565]) {
            Some(true) => None,
            Some(false) => Some(
                Note::problem(Code::GpuDriver, format!("the NVIDIA driver is {version}"))
                    .fix_and_reboot("install NVIDIA's open kernel driver, 565 or newer"),
            ),
            None => Some(Note::unread(Code::GpuDriver, "the NVIDIA driver's version")),
        };
        notes.extend([check_open(driver), age.map(|note| note.read_from(NVIDIA_VERSION))]);
        notes.push(check_registry(driver, gpu.and_then(Gpu::era)).filter(|_| is_x86));
    }
    notes.into_iter().flatten().collect()
}

/// Rule P6.
pub(super) fn check_p2pdma_is_asked_for(settings: &CufileSettings) -> Option<Note> {
    let keys = [("properties", settings.use_p2pdma), ("block.nvme", settings.use_p2pdma_for_nvme)];
    let off =
        keys.iter().filter(|(_, is_on)| !is_on).map(|(key, _)| format!("{key}.use_pci_p2pdma"));
    let off = Some(off.collect::<Vec<_>>().join(" or ")).filter(|off| !off.is_empty())?;
    let note = Note::problem(Code::CufileSettings, format!("cufile.json does not set {off}"));
    Some(
        note.fix("set both properties.use_pci_p2pdma and block.nvme.use_pci_p2pdma to true")
            .read_from(CUFILE_JSON),
    )
}

/// Rule F2, on the p2pdma route.
pub(super) fn raid0_on_p2pdma(machine: &Machine) -> Note {
    let is_newer = is_at_least(&machine.kernel, &[7, 1]) == Some(true);
    let note = if is_newer || platform(machine) == Some(Platform::Grace) {
        Note::unknown(
            Code::Raid,
            "RAID 0 is said to stay direct on this platform, but that is not confirmed",
        )
    } else {
        Note::problem(Code::Raid, "RAID 0 is direct only on the nvfs route")
    };
    note.fix("mount each drive by itself").read_from("/sys/block/md*/md/level")
}

pub(super) fn hipfile(machine: &Machine) -> Vec<Note> {
    let has_driver =
        machine.functions.values().any(|it| it.driver.present().is_some_and(|it| it == "amdgpu"));
    let storage = match machine.has_amd_storage {
        Some(true) => None,
        Some(false) if has_driver => Some(
            Note::problem(
                Code::GpuDriver,
                "the amdgpu driver lacks kfd_ais_rw_file, which hipFile calls",
            )
            .fix_and_reboot("install the amdgpu driver of ROCm 7.2 or newer"),
        ),
        _ => Some(Note::unread(Code::GpuDriver, "whether the amdgpu driver supports hipFile")),
    };
    let storage = storage.map(|note| note.read_from(SYMBOLS));
    [check_kernel_has_p2pdma(machine), check_multipath(machine), storage]
        .into_iter()
        .flatten()
        .collect()
}
