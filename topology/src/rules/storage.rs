//! The rules about a file system and what lies under it.

use laneyard_api::machine::{CufileSettings, Layer, Member, MountFacts, Transport};
use laneyard_api::{FindingCode as Code, list};

use super::data::NVFS_REMOTES;
use super::note::Note;
use crate::system::mounts::TABLE;
use crate::system::software::CUFILE_JSON;

const LOCAL_FILE_SYSTEMS: [&str; 2] = ["xfs", "ext4"];

/// The storage driver that moves a mount's data, as nvidia-fs names it.
pub(super) fn driver(mount: &MountFacts) -> &'static str {
    let remote = NVFS_REMOTES.iter().find(|(kind, _)| *kind == mount.file_system);
    let is_fabric = mount.members.iter().any(|it| it.transport == Some(Transport::Rdma));
    remote.map_or(if is_fabric { "nvme_rdma" } else { "nvme" }, |(_, module)| module)
}

/// Whether its data comes through a NIC.
pub(super) fn is_remote(mount: &MountFacts) -> bool {
    driver(mount) != "nvme"
        || mount.file_system == "fuse.hf3fs"
        || mount.members.iter().any(|it| it.transport == Some(Transport::Tcp))
}

/// Whether it is known to use the kernel's network stack, to which RDMA ports are nothing.
pub(super) fn is_over_tcp(mount: &MountFacts) -> bool {
    mount.options.iter().any(|it| it.starts_with("proto=tcp"))
        || mount.members.iter().any(|it| it.transport == Some(Transport::Tcp))
}

pub(super) fn is_striped(mount: &MountFacts) -> bool {
    mount.layers.iter().any(|layer| matches!(layer, Layer::Raid(level) if level == "raid0"))
}

/// Rule F1, and its like for remote file systems.
fn check_file_system(mount: &MountFacts) -> Option<Note> {
    let MountFacts { mount_point, file_system, options, .. } = mount;
    let has = |prefix: &str| options.iter().find(|option| option.starts_with(prefix));
    let (detail, fix) = match file_system.as_str() {
        "ext4" if has("data=ordered").is_none() => (
            format!(
                "{mount_point} is ext4 with {}",
                has("data=").map_or("no data= option", |it| it)
            ),
            "mount it with data=ordered: libcufile must see the option, even where it is the default",
        ),
        "nfs" | "nfs4" if has("proto=rdma").is_none() => (
            format!(
                "{mount_point} is NFS with {}",
                has("proto=").map_or("no proto= option", |it| it)
            ),
            "mount it with proto=rdma,port=20049, which for a source is `--transport rdma`",
        ),
        "lustre" if has("proto=tcp").is_some() => (
            format!("{mount_point} is Lustre over TCP, which is never direct"),
            "reach its servers on an o2ib network",
        ),
        "wekafs" if has("proto=tcp").is_some() => (
            format!("{mount_point} is WEKA in UDP mode, which is never direct"),
            "name an RDMA interface in its option `net`",
        ),
        "fuse.hf3fs" => (
            format!(
                "{mount_point} is 3FS, which uses RDMA but stages its data through host memory"
            ),
            "copy what the GPU reads to a local NVMe drive",
        ),
        kind if LOCAL_FILE_SYSTEMS.contains(&kind) => return None,
        kind if NVFS_REMOTES.iter().any(|(remote, _)| *remote == kind) => return None,
        _ => (
            format!("{mount_point} is {file_system}"),
            "keep the data on XFS, or on ext4 mounted with data=ordered",
        ),
    };
    Some(Note::problem(Code::FileSystem, detail).fix(fix).read_from(TABLE))
}

/// Rules F2 and F3.
fn check_layer(mount_point: &str, layer: &Layer) -> Option<Note> {
    Some(match layer {
        Layer::Raid(level) if level == "raid0" => return None,
        Layer::Raid(level) => Note::problem(Code::Raid, format!("{mount_point} is on {level}"))
            .fix("use RAID 0 or single drives for what the GPU reads; no other level is direct")
            .read_from("/sys/block/md*/md/level"),
        Layer::DeviceMapper => Note::problem(
            Code::DeviceMapper,
            format!("{mount_point} is on device-mapper (LVM, dm-crypt or dm-multipath)"),
        )
        .fix("put the file system straight on the drive, a partition or an md RAID 0")
        .read_from("/sys/block/dm-*/slaves"),
    })
}

/// Rules F4 and F5.
fn check_member(mount_point: &str, member: &Member) -> Option<Note> {
    let Member { name, transport, function, has_integrity } = member;
    let integrity = format!("/sys/block/{name}/integrity/device_is_integrity_capable");
    Some(match (transport, has_integrity) {
        (Some(Transport::Tcp), _) => Note::problem(
            Code::Transport,
            format!("{mount_point} is on NVMe over TCP, which is never direct"),
        )
        .fix("connect to it over RDMA")
        .read_from("/sys/class/nvme/*/transport"),
        (Some(Transport::Other), _) => Note::problem(
            Code::Transport,
            format!("{mount_point} is on {name}, which is not NVMe over PCIe or RDMA"),
        )
        .fix("keep the data on an NVMe drive")
        .read_from(format!("/sys/block/{name}")),
        (_, Some(true)) => {
            Note::problem(Code::Integrity, format!("{name} is formatted with integrity metadata"))
                .fix("`nvme format` it with a block format that has no metadata, which erases it")
                .read_from(integrity)
        }
        (Some(Transport::Pcie), _) if function.is_none() => unresolved(mount_point),
        (None, _) => unresolved(mount_point),
        (_, None) => Note::unread(Code::Integrity, &format!("the block format of {name}"))
            .read_from(integrity),
        (Some(_), Some(false)) => return None,
    })
}

fn unresolved(mount_point: &str) -> Note {
    Note::unread(Code::Transport, &format!("what lies under {mount_point}"))
        .read_from("/sys/dev/block")
}

/// Rules F1 to F5, less what RAID 0 asks of the route.
pub(super) fn check(mount: &MountFacts, notes: &mut Vec<Note>) {
    let point = &mount.mount_point;
    notes.extend(check_file_system(mount));
    notes.extend(mount.layers.iter().filter_map(|layer| check_layer(point, layer)));
    if LOCAL_FILE_SYSTEMS.contains(&mount.file_system.as_str()) {
        notes.extend(mount.members.iter().filter_map(|member| check_member(point, member)));
        notes.extend(mount.members.is_empty().then(|| unresolved(point)));
    }
}

/// Rule F6.
pub(super) fn check_settings(settings: &CufileSettings, mount: &MountFacts) -> Option<Note> {
    let is_denied = |kind: &str, entry: &str| match kind {
        // A bare drive has no mount point.
        "mounts" if mount.mount_point.is_empty() => false,
        "mounts" => entry.trim_end_matches('/') == mount.mount_point.trim_end_matches('/'),
        "filesystems" => entry == mount.file_system,
        "drivers" => entry == driver(mount),
        _ => {
            let is_member = |name| mount.members.iter().any(|member| member.name == name);
            entry == mount.device || entry.strip_prefix("/dev/").is_some_and(is_member)
        }
    };
    let entries =
        settings.denied.iter().flat_map(|(kind, all)| all.iter().map(move |it| (kind, it)));
    let denied = entries.filter(|(kind, entry)| !entry.is_empty() && is_denied(kind, entry));
    let denied = list(denied.map(|(kind, entry)| format!("{entry} in denylist.{kind}")));
    let (detail, fix) = match &settings.fault {
        Some(fault) => (format!("cufile.json is not valid: {fault}"), "correct the file"),
        None if settings.force_compat_mode => (
            "force_compat_mode is on".to_owned(),
            "set properties.force_compat_mode to false, and unset CUFILE_FORCE_COMPAT_MODE",
        ),
        None if !denied.is_empty() => (format!("cufile.json has {denied}"), "take it off the list"),
        None => return None,
    };
    Some(Note::problem(Code::CufileSettings, detail).fix(fix).read_from(CUFILE_JSON))
}
