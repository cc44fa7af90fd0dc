//! Finds an entry's device in the PCI tree, and says what should happen to it next.

use std::fs::File;
use std::path::{Path, PathBuf};

use laneyard_api::agent::{Attachment, DeviceItem, HostOutcome};
use laneyard_api::{ByteSize, Kind, list};

use super::sysfs::{Function, functions};
use super::users::{Usage, hold_disks};

pub(super) enum Next {
    Report(HostOutcome),
    /// Write 1 to these files, in order, while holding those.
    Write {
        files: Vec<PathBuf>,
        held: Vec<File>,
        doing: &'static str,
    },
}

/// What the fabric has bound for an entry.
struct Bound {
    port: Option<Function>,
    functions: Vec<Function>,
}

fn serial_of(function: &Function) -> Option<String> {
    function.nvme()?.serial
}

/// Only a slot number or a serial will do. Any looser match could be the host's own device.
fn locate(root: &Path, item: &DeviceItem) -> Result<Bound, String> {
    let all = functions(root)?;
    let is_the_port =
        |it: &&Function| it.hotplug_port().is_some_and(|port| Some(port.slot) == item.slot);
    let ports: Vec<_> = all.iter().filter(is_the_port).collect();
    let those =
        |keep: &dyn Fn(&Function) -> bool| all.iter().filter(|it| keep(it)).cloned().collect();
    match (&ports[..], item.slot) {
        ([port], _) => {
            Ok(Bound { port: Some((*port).clone()), functions: those(&|it| it.is_below(port)) })
        }
        _ if all.iter().all(|it| it.pci_id() != Some(item.pci_id)) => {
            Ok(Bound { port: None, functions: Vec::new() })
        }
        (_, Some(slot)) if item.kind != Kind::Nvme || item.serial.is_none() => Err(format!(
            "the device is known by slot number {slot}, but {} hot-plug ports have that number",
            ports.len()
        )),
        _ => {
            let is_it = |it: &Function| {
                it.pci_id() == Some(item.pci_id)
                    && serial_of(it).is_some()
                    && serial_of(it) == item.serial
            };
            Ok(Bound { port: None, functions: those(&is_it) })
        }
    }
}

/// `overdue` is whether hot-plug has had time to finish by itself: the kernel lists a device
/// before it places the BARs, and a drive before its namespaces.
pub(super) fn for_use(
    root: &Path,
    item: &DeviceItem,
    needs_driver: bool,
    overdue: bool,
    usage: &Usage,
) -> Next {
    let Bound { port, functions } = match locate(root, item) {
        Ok(bound) => bound,
        Err(why) => return Next::Report(HostOutcome::Failed(why)),
    };
    let mut alike: Vec<_> =
        functions.iter().filter(|it| it.pci_id() == Some(item.pci_id)).collect();
    alike.dedup_by(|a, b| a.is_same_device(b));
    let by_serial = alike.iter().find(|it| item.serial.is_some() && serial_of(it) == item.serial);
    let Some(function) = by_serial.or(alike.get(item.index)) else {
        // A device that was removed for a release, since withdrawn, comes back only by a rescan.
        return match port.and_then(|port| port.rescan_file()).filter(|_| overdue) {
            Some(file) => Next::Write { files: vec![file], held: Vec::new(), doing: "find it" },
            None => Next::Report(HostOutcome::Waiting("the kernel to find it".to_owned())),
        };
    };
    let mut outcome = readiness(root, item, function, needs_driver, overdue);
    if let HostOutcome::Ready(found) = &mut outcome {
        let mut parts = functions.iter().filter(|other| other.is_same_device(function));
        found.in_use = parts.any(|part| usage.user_of(root, part).is_some());
    }
    Next::Report(outcome)
}

fn readiness(
    root: &Path,
    item: &DeviceItem,
    function: &Function,
    needs_driver: bool,
    overdue: bool,
) -> HostOutcome {
    let (address, bars) = (function.address.to_string(), function.bars());
    if let Some(what) = unplaced(&item.bars, &bars) {
        if !overdue {
            return HostOutcome::Waiting(format!("the kernel to place {what}"));
        }
        return HostOutcome::Failed(format!(
            "the kernel found no room at {address} for {what}; its hot-plug port needs a larger window"
        ));
    }
    let driver = function.driver();
    if needs_driver && driver.is_none() {
        return HostOutcome::Waiting(format!("a driver to take {address} ({})", item.pci_id));
    }
    let mut node = function.character_devices(root).into_iter().next();
    let mut serial = None;
    if driver.as_deref() == Some("nvme") {
        let Some(nvme) = function.nvme().filter(|nvme| nvme.is_live) else {
            return HostOutcome::Waiting("its controller to start".to_owned());
        };
        match (&item.serial, nvme.serial) {
            (Some(known), Some(serial)) if *known != serial => {
                return HostOutcome::Stranger { serial };
            }
            (_, found) => serial = found,
        }
        match nvme.disks.into_iter().next() {
            Some(disk) if root.join("dev").join(&disk).exists() => node = Some(disk),
            None if overdue => {}
            _ => return HostOutcome::Waiting("its disk to appear".to_owned()),
        }
    }
    HostOutcome::Ready(Attachment {
        address,
        device_path: node.map(|node| format!("/dev/{node}")),
        serial,
        uuid: function.nvidia(root, "GPU UUID"),
        bars,
        in_use: false,
    })
}

/// Compared by size, because the kernel lists a BAR that it could not place as no BAR at all.
fn unplaced(expected: &[ByteSize], placed: &[ByteSize]) -> Option<String> {
    let (mut expected, mut spare) = (expected.to_vec(), placed.to_vec());
    expected.sort();
    spare.sort();
    expected
        .retain(|size| spare.iter().position(|it| it >= size).map(|at| spare.remove(at)).is_none());
    match expected[..] {
        [] if placed.is_empty() => Some("its BARs".to_owned()),
        [] => None,
        [size] => Some(format!("its {size} BAR")),
        _ => Some(format!("its BARs of {}", list(expected))),
    }
}

/// The whole port is about to be unbound, so everything behind it is checked before any is removed.
pub(super) fn for_release(root: &Path, item: &DeviceItem) -> Next {
    let functions = match locate(root, item) {
        Ok(bound) if bound.functions.is_empty() => return Next::Report(HostOutcome::Released),
        Ok(bound) => bound.functions,
        Err(why) => return Next::Report(HostOutcome::Failed(why)),
    };
    let usage = Usage::read(root);
    let mut held = Vec::new();
    for function in &functions {
        let hold = || hold_disks(root, function);
        match usage.user_of(root, function).map_or_else(hold, Err) {
            Ok(disks) => held.extend(disks),
            Err(user) => return Next::Report(HostOutcome::Busy(user)),
        }
    }
    let files =
        functions.iter().rev().map(|it| it.path.join("remove")).filter(|file| file.exists());
    Next::Write { files: files.collect(), held, doing: "remove it" }
}
