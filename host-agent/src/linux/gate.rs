//! Installing the gate, and seeing whether it has run. The gate itself is a shell script, so that
//! nothing which goes wrong with the agent can keep the host's own devices from their drivers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use laneyard_api::{Gate, HotplugPort, list};
use laneyard_core::agent::host::gate::{AT_BOOT, BootStep};

use super::sysfs::{Function, functions, text};

pub(super) const SCRIPT: &str = include_str!("../../../packaging/gate/gate");
const ARM: &str = include_str!("../../../packaging/gate/arm");
const STEPS_GO_HERE: &str = ": the installer puts the steps here";
const PORTS: &str = "etc/laneyard/gate.ports";
/// Drivers of the kinds of device that are pooled. One that was loaded before pci-stub wins.
const RIVALS: [&str; 14] = [
    "nvme",
    "nvidia",
    "nouveau",
    "amdgpu",
    "i915",
    "xe",
    "mlx5_core",
    "ice",
    "i40e",
    "bnxt_en",
    "ixgbe",
    "habanalabs",
    "xocl",
    "xclmgmt",
];

/// The folder that shows that a file is wanted, the file's place, and what it holds.
fn files(ports: &str) -> [(&'static str, &'static str, String); 7] {
    let steps = AT_BOOT.iter().map(|step| match step {
        BootStep::HoldPresent => "hold_present",
        BootStep::HoldArrivals => "hold_arrivals",
    });
    let (debian, dracut) = ("etc/initramfs-tools", "usr/lib/dracut");
    [
        (
            "",
            "usr/lib/laneyard/gate",
            SCRIPT.replace(STEPS_GO_HERE, &steps.collect::<Vec<_>>().join("\n    ")),
        ),
        ("", PORTS, ports.to_owned()),
        (
            "",
            "etc/udev/rules.d/60-laneyard-gate.rules",
            include_str!("../../../packaging/gate/60-laneyard-gate.rules").into(),
        ),
        (
            debian,
            "etc/initramfs-tools/hooks/laneyard-gate",
            include_str!("../../../packaging/gate/initramfs-tools-hook").into(),
        ),
        (debian, "etc/initramfs-tools/scripts/init-top/00-laneyard-gate", ARM.into()),
        (
            dracut,
            "usr/lib/dracut/modules.d/90laneyard-gate/module-setup.sh",
            include_str!("../../../packaging/gate/dracut-module-setup.sh").into(),
        ),
        (dracut, "usr/lib/dracut/modules.d/90laneyard-gate/arm.sh", ARM.into()),
    ]
}

/// How the gate stands in this boot, and the sysfs folders of the ports that it covers.
pub(super) fn status(root: &Path, functions: &[Function]) -> (Gate, Vec<PathBuf>) {
    let state = root.join("run/laneyard-gate");
    if !state.join("armed").exists() {
        return (Gate::Missing, Vec::new());
    }
    let [ports, ahead] = ["ports", "ahead"].map(|name| text(state.join(name)).unwrap_or_default());
    let covered =
        functions.iter().filter(|it| ports.lines().any(|port| port == it.address.to_string()));
    let rivals: Vec<_> = ahead.lines().filter(|driver| RIVALS.contains(driver)).collect();
    let gate = match &rivals[..] {
        _ if !root.join("sys/bus/pci/drivers/pci-stub").exists() => {
            Gate::Leaky("pci-stub has been unloaded".to_owned())
        }
        [] => Gate::Armed,
        rivals => Gate::Leaky(format!("{} was loaded before its gate", list(rivals))),
    };
    (gate, covered.map(|port| port.path.clone()).collect())
}

/// One of a host's hot-plug ports.
pub struct PortStatus {
    pub port: HotplugPort,
    /// The functions under it, other than bridges.
    pub occupants: Vec<String>,
    pub is_listed: bool,
}

/// How the gate stands on the host whose files are under `root`.
pub fn inspect(root: &Path) -> Result<(Gate, Vec<PortStatus>), String> {
    let all = functions(root)?;
    let ((gate, covered), listed) =
        (status(root, &all), text(root.join(PORTS)).unwrap_or_default());
    let describe = |bridge: &Function| {
        let port = HotplugPort {
            gated: covered.iter().any(|it| bridge.path.starts_with(it)),
            ..bridge.hotplug_port()?
        };
        let below = all.iter().filter(|it| it.is_below(bridge) && !it.is_bridge());
        let is_listed =
            listed.lines().any(|line| line == format!("{} {}", port.address, port.slot));
        Some(PortStatus {
            port,
            occupants: below.map(|it| it.address.to_string()).collect(),
            is_listed,
        })
    };
    Ok((gate, all.iter().filter_map(describe).collect()))
}

/// Writes the gate's files for exactly these slots, and returns their paths. It takes effect at the
/// next boot from a rebuilt initramfs.
pub fn install(root: &Path, slots: &[u16]) -> Result<Vec<PathBuf>, String> {
    let (_, ports) = inspect(root)?;
    let mut listing =
        "# The ports that Laneyard's gate holds: PCI address, and physical slot number.\n"
            .to_owned();
    for slot in slots {
        let PortStatus { port, occupants, is_listed } =
            match ports.iter().filter(|it| it.port.slot == *slot).collect::<Vec<_>>()[..] {
                [only] => only,
                [] if ports.is_empty() => {
                    return Err("this host shows no hot-plug port; only root can read them".into());
                }
                [] => {
                    return Err(format!(
                        "no hot-plug port is slot {slot}; the slots are {}",
                        list(ports.iter().map(|it| it.port.slot))
                    ));
                }
                _ => {
                    return Err(format!(
                        "several ports are slot {slot}; give each its own number in the firmware"
                    ));
                }
            };
        if !occupants.is_empty() && !is_listed {
            return Err(format!(
                "slot {slot} holds {}, which may be the host's own; only an empty slot can be added",
                list(occupants)
            ));
        }
        listing += &format!("{} {slot}\n", port.address);
    }
    let wanted = files(&listing).into_iter().filter(|(needs, ..)| root.join(needs).is_dir());
    wanted.map(|(_, place, content)| write(&root.join(place), &content)).collect()
}

/// Whole or not at all, since udev may run the script at any moment.
fn write(path: &Path, content: &str) -> Result<PathBuf, String> {
    let mode = if content.starts_with("#!") { 0o755 } else { 0o644 };
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| laneyard_agent::write_private(path, content.as_bytes()))
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    Ok(path.to_owned())
}

/// Removes what arms the gate, and returns the paths. The script and its udev rule stay while the
/// gate is armed, because the host's own devices need them until the restart.
pub fn uninstall(root: &Path) -> Result<Vec<PathBuf>, String> {
    let is_armed = root.join("run/laneyard-gate/ports").exists();
    let going = files("")
        .into_iter()
        .filter(|(needs, place, _)| !is_armed || !needs.is_empty() || *place == PORTS);
    let remove = |path: PathBuf| match fs::remove_file(&path) {
        Ok(()) => Ok(path),
        Err(error) => Err(format!("cannot remove {}: {error}", path.display())),
    };
    going.map(|(_, place, _)| root.join(place)).filter(|path| path.exists()).map(remove).collect()
}
