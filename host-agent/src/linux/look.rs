//! Finds an entry's device in the PCI tree, and says how it stands. Nothing here changes anything.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use laneyard_api::Kind;
use laneyard_api::agent::{Attachment, DeviceItem, HostEntry, HostWant};
use laneyard_core::agent::host::{Access, Presence, Sight, Step, User};
use nix::fcntl::OFlag;

use super::gate;
use super::processes::{Identity, Processes};
use super::sysfs::{Function, functions, names, text};
use super::{Host, lock, network, nvidia, storage};

/// How stale the list of users may be when it only ranks devices for a resize.
const RECENT: Duration = Duration::from_secs(2);

/// An entry's device as the kernel has it.
pub(super) struct Device {
    pub(super) main: Function,
    /// All that goes with it, parents first: its functions and, if it has the port to itself,
    /// whatever else is behind that.
    pub(super) parts: Vec<Function>,
}

impl Device {
    /// Those that a driver makes something of.
    pub(super) fn endpoints(&self) -> impl DoubleEndedIterator<Item = &Function> {
        self.parts.iter().filter(|it| !it.is_bridge() && !it.is_virtual())
    }
}

/// The slot of the one gated port, other than those `taken`, that has such a device under it.
fn landing(
    root: &Path,
    all: &[Function],
    item: &DeviceItem,
    taken: &[u16],
) -> Result<Option<u16>, String> {
    let (_, gated) = gate::status(root, all);
    if gated.is_empty() {
        return Err("its fabric does not say where devices land, so it needs the gate".to_owned());
    }
    let is_pooled = |it: &&Function| gated.iter().any(|port| it.path.starts_with(port));
    let alike = all.iter().filter(|it| it.pci_id() == Some(item.pci_id)).filter(is_pooled);
    let slots = alike.filter_map(|device| {
        // A port's address is lower than those below it, so the nearest comes last.
        let above: Vec<_> =
            all.iter().filter(|it| device.is_below(it)).filter_map(Function::slot).collect();
        above.last().copied().filter(|_| !above.iter().any(|slot| taken.contains(slot)))
    });
    match slots.collect::<BTreeSet<_>>() {
        slots if slots.len() > 1 => Err(format!(
            "slots {} each have such a device, and the host cannot tell them apart",
            laneyard_api::list(slots)
        )),
        slots => Ok(slots.first().copied()),
    }
}

/// The hot-plug port and the device. Only a slot number or a serial will do: any looser match
/// could be the host's own device.
pub(super) fn locate(
    root: &Path,
    item: &DeviceItem,
) -> Result<(Option<Function>, Option<Device>), String> {
    let all = functions(root)?;
    let slot = match &item.besides {
        Some(taken) => landing(root, &all, item, taken)?,
        None => item.slot,
    };
    let is_the_port = |it: &&Function| slot.is_some() && it.slot() == slot;
    let ports: Vec<_> = all.iter().filter(is_the_port).collect();
    let has_serial =
        |it: &&Function| item.serial.is_some() && it.nvme().and_then(|it| it.serial) == item.serial;
    let is_near = |it: &&Function| !matches!(ports[..], [port] if !it.is_below(port));
    let near = all.iter().filter(is_near);
    let mut alike: Vec<_> = near.filter(|it| it.pci_id() == Some(item.pci_id)).collect();
    let (port, main) = match (&ports[..], slot) {
        ([port], _) => {
            alike.dedup_by(|a, b| a.is_same_device(b));
            let is_placed =
                |it: &&Function| !item.shares_port || it.place_below(port, &all) == item.index;
            let placed = || alike.iter().copied().find(is_placed);
            (Some(*port), alike.iter().copied().find(has_serial).or_else(placed))
        }
        _ if alike.is_empty() => (None, None),
        (_, Some(slot)) if item.kind != Kind::Nvme || item.serial.is_none() => {
            return Err(format!(
                "the device is known by slot number {slot}, but {} hot-plug ports have that number",
                ports.len()
            ));
        }
        _ => (None, alike.iter().copied().find(has_serial)),
    };
    let device = main.map(|main| {
        let whole_port = port.filter(|_| !item.shares_port);
        let is_part = |it: &&Function| {
            whole_port.map_or_else(|| it.is_same_device(main), |port| it.is_below(port))
        };
        Device { main: main.clone(), parts: all.iter().filter(is_part).cloned().collect() }
    });
    Ok((port.cloned(), device))
}

impl Host {
    pub(super) fn look(&self, entry: &HostEntry, item: &DeviceItem) -> Result<Sight, String> {
        let (port, Some(device)) = locate(&self.root, item)? else { return Ok(Sight::Absent) };
        let (main, arrival) = (&device.main, device.main.arrival());
        let access = self.access(&entry.id, &device);
        let is_leaving = entry.want != HostWant::Use;
        let (attachment, starting) = (self.attachment(main), self.starting(item, &device));
        let differs = |known: &Option<_>, seen: &Option<_>| {
            seen.is_some() && known.is_some() && known != seen
        };
        let is_stranger =
            differs(&item.serial, &attachment.serial) || differs(&item.uuid, &attachment.uuid);
        let is_new = lock(&self.arrivals).get(&main.address) != Some(&arrival);
        if starting.is_none() {
            lock(&self.arrivals).insert(main.address, arrival);
        }
        // Looking for users is most of a look, and a device that is only now coming up has none.
        let processes = match (is_leaving || is_stranger, is_new) {
            (true, _) => Some(Arc::new(Processes::read(&self.root)?)),
            (false, false) => Some(self.recent_processes()?),
            (false, true) => None,
        };
        let users = processes.as_ref().map(|it| self.users(item, &device, access, it));
        let users = users.unwrap_or_default();
        let mut unplaced = main.unplaced_bars("");
        if !unplaced.is_empty() || item.bars.is_empty() {
            unplaced = main.unplaced_bars(&self.kernel_log());
        }
        let found = Presence {
            arrival,
            access,
            attachment: Attachment {
                slot: port.and_then(|port| port.slot()),
                in_use: users.iter().any(|it| it.service.is_none()),
                ..attachment
            },
            unplaced,
            starting,
            broken: main.breakage(),
            vital: processes.filter(|_| is_leaving).and_then(|it| self.vital(&device, &it)),
            users,
            needless: self.needless(main),
        };
        // What is read of a device as it leaves says nothing about it.
        match main.arrival() {
            0 => Ok(Sight::Absent),
            now if now == arrival => Ok(Sight::Present(Box::new(found))),
            _ => self.look(entry, item),
        }
    }

    pub(super) fn attachment(&self, main: &Function) -> Attachment {
        let disk = main.nvme().and_then(|nvme| nvme.disks.into_iter().next());
        let node = disk.or_else(|| Some(main.nodes(&self.root).into_iter().next()?.name));
        Attachment {
            address: main.address.to_string(),
            slot: None,
            device_path: node.map(|node| format!("/dev/{node}")),
            serial: main.nvme().and_then(|nvme| nvme.serial),
            uuid: main.nvidia(&self.root, "GPU UUID"),
            bars: main.bars(),
            hops: main.hops(),
            in_use: false,
        }
    }

    fn needless(&self, main: &Function) -> Vec<Step> {
        let proof = (!nvidia::drives(main)).then_some(Step::Prove);
        proof
            .into_iter()
            .chain(self.hooks.after_attach.is_none().then_some(Step::Announce))
            .collect()
    }

    fn starting(&self, item: &DeviceItem, device: &Device) -> Option<String> {
        let main = &device.main;
        match main.driver().as_deref() {
            _ if self.driverless.contains(&item.pci_id) => None,
            None | Some("pci-stub") => {
                Some(format!("a driver to take {} ({})", main.address, item.pci_id))
            }
            Some("nvme") => {
                let Some(nvme) = main.nvme().filter(|nvme| nvme.state.as_deref() == Some("live"))
                else {
                    return Some("its controller to start".to_owned());
                };
                // It is listed before its namespaces are, but it may also have none.
                let has_node = |disk: &String| self.node_path(device, disk).exists();
                let is_whole = if nvme.disks.is_empty() {
                    nvme.has_had_time()
                } else {
                    nvme.disks.iter().all(has_node)
                };
                (!is_whole).then(|| "its disk to appear".to_owned())
            }
            Some(_) => None,
        }
    }

    fn recent_processes(&self) -> Result<Arc<Processes>, String> {
        let mut recent = lock(&self.recent);
        if let Some((_, processes)) = recent.as_ref().filter(|(read, _)| read.elapsed() < RECENT) {
            return Ok(Arc::clone(processes));
        }
        Ok(Arc::clone(&recent.insert((Instant::now(), Arc::new(Processes::read(&self.root)?))).1))
    }

    fn blocks(&self, device: &Device) -> Vec<String> {
        let disks = device.endpoints().filter_map(Function::nvme).flat_map(|nvme| nvme.disks);
        disks.flat_map(|disk| storage::with_partitions(&self.root, &disk)).collect()
    }

    fn users(
        &self,
        item: &DeviceItem,
        device: &Device,
        access: Access,
        processes: &Processes,
    ) -> Vec<User> {
        let (root, mut uses, mut holders) = (&self.root, Vec::new(), Vec::new());
        uses.extend(
            self.blocks(device).iter().flat_map(|block| storage::uses(root, processes, block)),
        );
        for part in device.endpoints() {
            uses.extend(network::uses(part, item.is_for_sources));
            uses.extend(nvidia::kernel_user(root, part));
            let count = text(part.path.join("sriov_numvfs")).filter(|count| count != "0");
            uses.extend(
                count.map(|count| format!("{} has {count} virtual functions", part.address)),
            );
            let nodes = part.nodes(root).into_iter().flat_map(|node| {
                let files = [node.number, Identity::of(&self.node_path(device, &node.name))];
                files.into_iter().flatten().map(move |file| (file, format!("/dev/{}", node.name)))
            });
            // A driver in user space maps the BARs through these.
            let bars = names(&part.path)
                .into_iter()
                .filter(|name| name.len() > 8 && name.starts_with("resource"));
            let bars = bars.filter_map(|name| {
                Some((Identity::of(&part.path.join(&name))?, format!("{name} of {}", part.address)))
            });
            for (file, name) in nodes.chain(bars) {
                holders.extend(
                    processes
                        .holders(root, file)
                        .into_iter()
                        .map(|(pid, command)| (pid, command, format!("has {name} open"))),
                );
            }
            holders.extend(part.amd_users(root).into_iter().map(|pid| {
                (
                    pid,
                    text(root.join(format!("proc/{pid}/comm"))).unwrap_or_default(),
                    format!("has memory on {}", part.address),
                )
            }));
        }
        // Blocking turns persistence off, and only then must its daemon have let go.
        holders.retain(|(_, command, _)| {
            access == Access::Blocked || command != nvidia::PERSISTENCE_DAEMON
        });
        holders.dedup();
        let holders = holders.into_iter().map(|(pid, command, deed)| User {
            service: self.services.iter().find(|it| it.runs(&command)).map(|it| it.name.clone()),
            what: format!("process {pid} ({command}) {deed}"),
        });
        uses.into_iter().map(|what| User { what, service: None }).chain(holders).collect()
    }

    fn vital(&self, device: &Device, processes: &Processes) -> Option<String> {
        (self
            .blocks(device)
            .iter()
            .find_map(|block| storage::system_on(&self.root, processes, block)))
        .or_else(|| {
            device.parts.iter().find_map(|part| network::lifeline(&self.root, part, &self.director))
        })
    }

    /// Each read gives one record, and one that has been overwritten meanwhile gives an error.
    fn kernel_log(&self) -> String {
        let opened = File::options()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(self.root.join("dev/kmsg"));
        let (mut log, mut record) = (Vec::new(), [0; 8192]);
        while let Ok(mut file) = opened.as_ref() {
            match file.read(&mut record) {
                Ok(length @ 1..) => log.extend(&record[..length]),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => break,
            }
        }
        String::from_utf8_lossy(&log).into_owned()
    }
}
