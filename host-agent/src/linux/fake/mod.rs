//! A folder laid out as Linux lays out `sys`, `proc` and `dev`, with stand-ins for the tools, for
//! tests that must stop the kernel mid-step or need a GPU. The `kernel` lab suite runs the same back end against Linux itself.

use std::fs;
use std::io::Result;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

/// Each logs its arguments to `tools/log`, and takes its mood from the files beside it.
const TOOLS: [(&str, &str); 4] = [
    ("nvme", include_str!("nvme")),
    ("nvidia-smi", include_str!("nvidia-smi")),
    ("dd", include_str!("dd")),
    ("modprobe", "#!/bin/sh\necho \"modprobe $*\" >>\"${0%/*}/log\"\n"),
];
const DISK_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct FakeKernel {
    pub root: PathBuf,
}

impl FakeKernel {
    /// With a hot-plug root port for each slot number. Slot N's device is on bus N.
    pub fn new(root: PathBuf, slots: &[u16]) -> Result<Self> {
        for folder in ["sys/bus/pci/devices", "sys/class/block", "proc/1", "dev"] {
            fs::create_dir_all(root.join(folder))?;
        }
        for (name, script) in TOOLS {
            write_program(root.join("tools").join(name), script)?;
        }
        let kernel = Self { root };
        for &slot in slots {
            kernel.set_slot_number(slot, slot)?;
            let port = kernel.port(slot);
            write(port.join("secondary_bus_number"), slot.to_string())?;
            write(kernel.rescan_file(slot), "")?;
            kernel.list(port)?;
        }
        Ok(kernel)
    }

    /// Lets it make ext4 on one drive, and mount that and the sources of these `clients`.
    pub fn add_storage_tools(&self, clients: &[&str]) -> Result<()> {
        let tools = ["blkid", "mdadm", "mkfs.ext4", "mount", "umount", "stat", "systemctl"];
        for name in tools.iter().chain(clients) {
            write_program(self.root.join("tools").join(name), include_str!("storage"))?;
        }
        write(self.root.join("proc/self/mountinfo"), "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n")
    }

    /// Makes a port give another number, as careless firmware does.
    pub fn set_slot_number(&self, slot: u16, number: u16) -> Result<()> {
        let mut config = [0; 256];
        config[0x34] = 0x40;
        config[0x40..0x44].copy_from_slice(&[0x10, 0, 0x42, 0x01]);
        config[0x54..0x58].copy_from_slice(&(u32::from(number) << 19 | 0x7b).to_le_bytes());
        write(self.port(slot).join("config"), config)
    }

    fn port(&self, slot: u16) -> PathBuf {
        self.root.join(format!("sys/devices/pci0000:00/0000:00:{slot:02x}.0"))
    }

    pub fn device(&self, slot: u16) -> PathBuf {
        self.port(slot).join(format!("0000:{slot:02x}:00.0"))
    }

    pub fn rescan_file(&self, slot: u16) -> PathBuf {
        self.port(slot).join(format!("pci_bus/0000:{slot:02x}/rescan"))
    }

    fn link_to(&self, function: &std::path::Path) -> PathBuf {
        self.root.join("sys/bus/pci/devices").join(function.file_name().unwrap_or_default())
    }

    fn list(&self, function: PathBuf) -> Result<()> {
        symlink(&function, self.link_to(&function))
    }

    /// A device without a driver, whose BARs of these sizes have been placed.
    pub fn enumerate(&self, slot: u16, (vendor, device): (u16, u16), bars: &[u64]) -> Result<()> {
        let folder = self.device(slot);
        let line = |size: &u64| {
            format!("{:#018x} {:#018x} {:#018x}\n", 1_u64 << 40, (1 << 40) + size - 1, 0x200)
        };
        write(folder.join("vendor"), format!("{vendor:#06x}\n"))?;
        write(folder.join("device"), format!("{device:#06x}\n"))?;
        write(folder.join("resource"), bars.iter().map(line).collect::<String>())?;
        write(folder.join("remove"), "")?;
        write(folder.join("reset"), "")?;
        write(folder.join("driver_override"), "(null)\n")?;
        self.list(folder)
    }

    pub fn bind_driver(&self, slot: u16, driver: &str) -> Result<()> {
        let folder = self.device(slot).join("drivers").join(driver);
        write(folder.join("unbind"), "")?;
        symlink(folder, self.device(slot).join("driver"))
    }

    /// Starts an NVIDIA GPU as minor N, with UUID `GPU-N`.
    pub fn start_gpu(&self, slot: u16) -> Result<()> {
        let information =
            format!("Model: \t\t H100\nGPU UUID: \t GPU-{slot}\nDevice Minor: \t {slot}\n");
        write(
            self.root.join(format!("proc/driver/nvidia/gpus/0000:{slot:02x}:00.0/information")),
            information,
        )?;
        write(self.root.join(format!("dev/nvidia{slot}")), "")?;
        self.bind_driver(slot, "nvidia")
    }

    /// Takes a device from its driver, if that has been asked for.
    pub fn unbind_if_asked(&self, slot: u16) -> Result<()> {
        let device = self.device(slot);
        if fs::read(device.join("driver/unbind")).is_ok_and(|written| !written.is_empty()) {
            fs::remove_file(device.join("driver"))?;
            let _ = fs::remove_dir_all(device.join("nvme"));
        }
        Ok(())
    }

    /// Starts a drive with multipath naming: controller `nvme9N`, disk `nvmeNn1`, device `259:N`.
    pub fn start_drive(&self, slot: u16, serial: &str) -> Result<()> {
        let (controller, disk) =
            (self.device(slot).join(format!("nvme/nvme9{slot}")), format!("nvme{slot}n1"));
        write(controller.join(format!("nvme{slot}c9{slot}n1/hidden")), "1\n")?;
        write(controller.join("serial"), format!("{serial:20}\n"))?;
        write(controller.join("state"), "live\n")?;
        for (name, value) in [
            ("dev", format!("259:{slot}")),
            ("nsid", "1".into()),
            ("size", (DISK_BYTES / 512).to_string()),
        ] {
            write(self.root.join("sys/class/block").join(&disk).join(name), value)?;
        }
        write(self.root.join("dev").join(disk), vec![0xaa; DISK_BYTES])?;
        write(self.root.join(format!("dev/ng{slot}n1")), "")?;
        write(self.root.join(format!("dev/nvme9{slot}")), format!("{serial:20}"))?;
        self.bind_driver(slot, "nvme")
    }

    /// Mounts these slots' drives at `/data`, and unmounts the rest.
    pub fn mount(&self, slots: &[u16]) -> Result<()> {
        let line = |slot| format!("30 1 259:{slot} / /data rw - xfs /dev/nvme{slot}n1 rw\n");
        write(self.root.join("proc/1/mountinfo"), slots.iter().map(line).collect::<String>())
    }

    pub fn has(&self, slot: u16) -> bool {
        self.link_to(&self.device(slot)).exists()
    }

    pub fn is_asked_to_remove(&self, slot: u16) -> bool {
        fs::read(self.device(slot).join("remove")).is_ok_and(|written| written.starts_with(b"1"))
    }

    pub fn remove(&self, slot: u16) -> Result<()> {
        // Moved first, so that a late write to `remove` finds nothing, as it would in sysfs.
        let (device, leaving) = (self.device(slot), self.port(slot).join("leaving"));
        let _ = fs::remove_dir_all(&leaving);
        fs::rename(&device, leaving)?;
        fs::remove_file(self.link_to(&device))
    }
}

pub fn write(path: PathBuf, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    fs::write(path, content)
}

fn write_program(path: PathBuf, script: &str) -> Result<()> {
    write(path.clone(), script)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}
