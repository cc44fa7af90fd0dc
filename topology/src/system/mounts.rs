//! The mount table, followed down through partitions, arrays and device-mapper to PCI functions.
//!
//! Only sysfs is consulted: a mount whose server or drive has gone would hang whoever touched it.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::Address;
use laneyard_api::machine::{Layer, Member, MountFacts, Transport};

use super::{Reader, flag, last_part, word};

pub(crate) const TABLE: &str = "/proc/self/mountinfo";

/// The options whose values are kept. Others can hold passwords and keys.
const VALUED_OPTIONS: [&str; 4] = ["data=", "proto=", "dax=", "vers="];
/// Those without a block device of their own that people keep data on.
const DEVICELESS: [&str; 13] = [
    "nfs",
    "nfs4",
    "lustre",
    "beegfs",
    "gpfs",
    "wekafs",
    "fuse.hf3fs",
    "ceph",
    "cifs",
    "smb3",
    "zfs",
    "btrfs",
    "virtiofs",
];
/// The block devices under one mount.
const BLOCK_DEVICES: usize = 1024;
/// The file systems that are followed down.
const FILE_SYSTEMS: usize = 1024;

/// A line of the table.
pub(crate) struct Entry<'a> {
    /// `MAJOR:MINOR`.
    pub(crate) number: &'a str,
    pub(crate) escaped_point: &'a str,
    pub(crate) facts: MountFacts,
}

impl<'a> Entry<'a> {
    pub(crate) fn parse(line: &'a str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, number, _, point, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let [kind, source, more, ..] = file_system.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_kept =
            |it: &&str| !it.contains('=') || VALUED_OPTIONS.iter().any(|key| it.starts_with(key));
        // Lustre names its network in its source, and NFS in this option.
        let network = (kind == "lustre" && source.contains("@tcp")).then_some("proto=tcp");
        let options: BTreeSet<_> =
            options.split(',').chain(more.split(',')).chain(network).filter(is_kept).collect();
        let facts = MountFacts {
            mount_point: unescape(point),
            device: if source.starts_with("/dev/") { word(source) } else { String::new() },
            file_system: word(kind),
            options: options.into_iter().map(word).collect(),
            ..MountFacts::default()
        };
        Some(Self { number, escaped_point: point, facts })
    }
}

/// Whether someone might read a data set from it.
pub(crate) fn holds_data(mount: &MountFacts) -> bool {
    let kind = mount.file_system.as_str();
    let is_image = matches!(kind, "squashfs" | "erofs" | "iso9660" | "vfat" | "fuse" | "devtmpfs");
    let is_boot = mount.mount_point == "/boot" || mount.mount_point.starts_with("/boot/");
    (!mount.device.is_empty() || DEVICELESS.contains(&kind)) && !is_image && !is_boot
}

fn unescape(text: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(text.to_owned(), |text, (escape, plain)| text.replace(escape, plain))
}

pub(super) fn read(files: Reader) -> Vec<MountFacts> {
    let (table, mut mounts) = (files.text(TABLE).unwrap_or_default(), BTreeMap::new());
    let mut stacks = BTreeMap::new();
    for Entry { number, mut facts, .. } in table.lines().filter_map(Entry::parse) {
        if holds_data(&facts) && !number.starts_with("0:") && stacks.len() < FILE_SYSTEMS {
            let stack = stacks.entry(number).or_insert_with(|| stack(files, number));
            (facts.layers, facts.members) = stack.clone();
        }
        // A later mount hides an earlier one at the same point.
        mounts.insert(facts.mount_point.clone(), facts);
    }
    mounts.into_values().collect()
}

fn stack(files: Reader, number: &str) -> (Vec<Layer>, Vec<Member>) {
    let (mut layers, mut members, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut ahead = vec![format!("/sys/dev/block/{number}")];
    while let Some(link) = ahead.pop() {
        let Some(mut folder) = files.target(&link).filter(|_| seen.len() < BLOCK_DEVICES) else {
            return (layers, Vec::new());
        };
        if files.0.read(&format!("{folder}/partition")).is_ok() {
            folder.truncate(folder.rfind('/').unwrap_or(0));
        }
        if !seen.insert(folder.clone()) {
            continue;
        }
        let layer = match last_part(&folder) {
            name if name.starts_with("dm-") => Some(Layer::DeviceMapper),
            name if name.starts_with("md") => {
                files.value(&format!("{folder}/md/level")).map(Layer::Raid)
            }
            _ => {
                members.extend(disk(files, &folder));
                continue;
            }
        };
        let (Some(layer), Ok(below)) = (layer, files.0.list(&format!("{folder}/slaves"))) else {
            return (layers, Vec::new());
        };
        if !layers.contains(&layer) {
            layers.push(layer);
        }
        ahead.extend(below.iter().rev().map(|name| format!("{folder}/slaves/{name}")));
    }
    (layers, members)
}

/// One member for each controller that leads to the disk.
fn disk(files: Reader, folder: &str) -> Vec<Member> {
    let (parent, name) = folder.rsplit_once('/').unwrap_or_default();
    let has_integrity =
        flag(files.text(&format!("{folder}/integrity/device_is_integrity_capable")));
    let unknown = Member { name: word(name), has_integrity, ..Member::default() };
    let through = |controller: &str| {
        let function = controller.rsplit('/').find_map(|part| part.parse::<Address>().ok());
        let transport = match name.starts_with("nvme") {
            false => Some(Transport::Other),
            true => match files.value(&format!("{controller}/transport")).as_deref() {
                Some("pcie") => Some(Transport::Pcie),
                Some("rdma") => Some(Transport::Rdma),
                Some("tcp") => Some(Transport::Tcp),
                Some(_) => Some(Transport::Other),
                None => function.map(|_| Transport::Pcie),
            },
        };
        Member { transport, function, ..unknown.clone() }
    };
    if !last_part(parent).starts_with("nvme-subsys") {
        return vec![through(parent)];
    }
    // With multipath the disk belongs to a subsystem, which links to its controllers.
    let is_controller =
        |it: &&String| it.strip_prefix("nvme").is_some_and(|n| n.parse::<u32>().is_ok());
    let names = files.0.list(parent).unwrap_or_default();
    let controllers =
        names.iter().filter(is_controller).map(|it| files.target(&format!("{parent}/{it}")));
    let members: Vec<_> =
        controllers.map(|it| it.map_or_else(|| unknown.clone(), |it| through(&it))).collect();
    if members.is_empty() { vec![unknown] } else { members }
}
