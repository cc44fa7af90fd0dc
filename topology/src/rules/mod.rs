//! The GPUDirect rules: what a machine's facts predict of a path from one of its GPUs.
//!
//! A known blocker outranks what is unknown, and what is unknown is never taken for fine. Distance
//! gives a path its class and never a finding. `docs/doctor.md` lists the rules by the numbers that
//! the comments here use.

pub(crate) mod data;
pub(crate) mod gpu;
mod host;
pub(crate) mod links;
pub(crate) mod note;
pub(crate) mod pair;
mod rdma;
mod routes;
mod storage;

use std::sync::LazyLock;

use laneyard_api::machine::{CufileSettings, Fact, Function, Machine, MountFacts};
use laneyard_api::{
    Address, Ceiling, FindingCode as Code, GdsRoute, Judgement, PathClass, Verdict,
};

use self::data::USERSPACE_RDMA_REMOTES;
use self::gpu::{ENLARGE_BAR, Gpu};
pub use self::host::{RouteOutlook, cufile_json, gds_routes};
use self::note::{Note, findings, verdict};
use self::pair::Pair;
use crate::system::software::CUFILE_JSON;
use crate::tree::{Chain, nics, vendor};

/// From a GPU to a file system. A remote one is judged as far as the NIC.
pub fn judge_mount(machine: &Machine, gpu: Address, mount: &MountFacts) -> Judgement {
    Draft::mount(machine, gpu, mount).judgement()
}

/// From a GPU to an NVMe controller, supposing that it gets a suitable file system.
pub fn judge_drive(machine: &Machine, gpu: Address, nvme: Address) -> Judgement {
    Draft::drive(machine, gpu, nvme).judgement()
}

/// GPUDirect RDMA.
pub fn judge_nic(machine: &Machine, gpu: Address, nic: Address) -> Judgement {
    Draft::nic(machine, gpu, nic).judgement()
}

/// Peer-to-peer copies over PCIe. NVLink and xGMI are not seen.
pub fn judge_peer(machine: &Machine, gpu: Address, peer: Address) -> Judgement {
    Draft::peer(machine, gpu, peer).judgement()
}

impl<'a> Gpu<'a> {
    fn at(machine: &'a Machine, address: Address) -> Self {
        static UNLISTED: LazyLock<Function> = LazyLock::new(Function::default);
        Self { address, function: machine.functions.get(&address).unwrap_or(&UNLISTED) }
    }
}

/// A judgement whose notes can still be merged with those of other paths.
pub(crate) struct Draft {
    class: PathClass,
    route: Option<GdsRoute>,
    ceiling: Option<Ceiling>,
    pub(crate) notes: Vec<Note>,
}

impl Draft {
    pub(crate) fn mount(machine: &Machine, gpu: Address, mount: &MountFacts) -> Self {
        let (gpu, mut notes) = (Gpu::at(machine, gpu), Vec::new());
        let mut peers: Vec<_> = mount.members.iter().filter_map(|member| member.function).collect();
        storage::check(mount, &mut notes);
        if storage::is_remote(mount) {
            if peers.is_empty() {
                peers.extend(best_nic(machine, gpu.address));
            }
            notes.extend(peers.iter().filter_map(|nic| rdma::check_port(machine, *nic)));
            if !storage::is_over_tcp(mount) {
                notes.extend(peers.iter().filter_map(|nic| rdma::check_mtu(machine, *nic)));
            }
            notes.extend(peers.is_empty().then(|| no_nic(machine)));
        } else {
            notes.extend(peers.iter().filter_map(|drive| check_drive(machine, *drive)));
        }
        gpu.check(machine, &mut notes);
        if !gpu.is_amd() {
            notes.extend(match settings(machine) {
                Some(settings) => storage::check_settings(settings, mount),
                None => {
                    Some(Note::unread(Code::CufileSettings, "cufile.json").read_from(CUFILE_JSON))
                }
            });
        }
        let pairs: Vec<_> =
            peers.iter().map(|peer| Pair::new(machine, gpu.address, *peer)).collect();
        let route = choose_route(machine, &gpu, mount, &pairs, &mut notes);
        Self::along(&pairs, route, notes)
    }

    pub(crate) fn drive(machine: &Machine, gpu: Address, nvme: Address) -> Self {
        Self::mount(machine, gpu, &MountFacts::planned("", "xfs", &[nvme]))
    }

    pub(crate) fn nic(machine: &Machine, gpu: Address, nic: Address) -> Self {
        let (pair, gpu, mut notes) =
            (Pair::new(machine, gpu, nic), Gpu::at(machine, gpu), Vec::new());
        gpu.check(machine, &mut notes);
        notes.extend(gpu.check_room_for_buffers());
        notes.extend(rdma::check_port(machine, nic));
        notes.extend(rdma::check_registration(machine, &gpu));
        notes.extend(gpu.is_amd().then(|| pair.check_host_bridge()).flatten());
        Self::along(&[pair], None, notes)
    }

    pub(crate) fn peer(machine: &Machine, gpu: Address, peer: Address) -> Self {
        let (pair, mut notes) = (Pair::new(machine, gpu, peer), Vec::new());
        let gpus = [gpu, peer].map(|address| Gpu::at(machine, address));
        gpus.iter().for_each(|gpu| gpu.check(machine, &mut notes));
        if vendor(gpus[0].function).zip(vendor(gpus[1].function)).is_some_and(|(a, b)| a != b) {
            let note = Note::problem(Code::GpuModel, "GPUs of different makers cannot be peers");
            notes.push(note.fix("give each job GPUs of one maker"));
        } else if gpus[0].is_amd() {
            notes.extend(routes::check_kernel_has_p2pdma(machine));
            notes.extend(pair.check_host_bridge());
            notes.extend(gpus.iter().filter(|gpu| gpu.has_small_window()).map(|gpu| {
                let detail =
                    "the BAR of the GPU at {at} is 256 MiB or less, and peers need all its memory";
                Note::problem(Code::SmallBar, detail)
                    .fix_and_reboot(ENLARGE_BAR)
                    .at(gpu.address, "resource")
            }));
        }
        Self::along(&[pair], None, notes)
    }

    /// Adds what every path is asked, and takes the class of the farthest peer.
    fn along(pairs: &[Pair], route: Option<GdsRoute>, mut notes: Vec<Note>) -> Self {
        pairs.iter().for_each(|pair| pair.check(&mut notes));
        let is_blocked = verdict(&notes) == Verdict::CompatOnly;
        Self {
            class: pairs.iter().map(Pair::class).max().unwrap_or(PathClass::Unknown),
            route: route.filter(|_| !is_blocked),
            ceiling: links::ceiling(pairs, is_blocked, &mut notes),
            notes,
        }
    }

    /// What would stand on any path from a GPU, even if it has none.
    pub(crate) fn alone(machine: &Machine, gpu: Address) -> Vec<Note> {
        let state = Chain::of(machine, gpu).iommu(machine);
        let mut notes = Vec::from_iter(pair::check_iommu(machine, state, Some(gpu)));
        Gpu::at(machine, gpu).check(machine, &mut notes);
        notes
    }

    /// Lower is better.
    pub(crate) fn rank(&self) -> (Verdict, PathClass) {
        (verdict(&self.notes), self.class)
    }

    pub(crate) fn judgement(self) -> Judgement {
        Judgement {
            class: self.class.into(),
            route: self.route.map(Into::into),
            estimated_ceiling: self.ceiling,
            verdict: verdict(&self.notes).into(),
            findings: findings(&self.notes),
        }
    }
}

/// What would stand in the way of any GPU that a machine were given.
pub(crate) fn notes_without_gpu(machine: &Machine, mounts: &[&MountFacts]) -> Vec<Note> {
    let iommu = machine.iommu.and_then(|state| pair::check_iommu(machine, Some(state), None));
    let mut notes = Vec::from_iter(iommu);
    mounts.iter().for_each(|mount| storage::check(mount, &mut notes));
    notes
}

fn settings(machine: &Machine) -> Option<&CufileSettings> {
    static DEFAULTS: LazyLock<CufileSettings> = LazyLock::new(CufileSettings::default);
    machine.cufile.present().or((machine.cufile == Fact::Absent).then_some(&DEFAULTS))
}

/// The nearest of those that are likeliest to work.
fn best_nic(machine: &Machine, gpu: Address) -> Option<Address> {
    let rank = |nic: &Address| {
        let port = verdict(rdma::check_port(machine, *nic).as_slice());
        (port, crate::path_class(machine, gpu, *nic))
    };
    nics(machine).into_iter().min_by_key(rank)
}

fn no_nic(machine: &Machine) -> Note {
    match machine.kernel {
        Some(_) => Note::problem(Code::RdmaPort, "there is no NIC").fix("add one that has RDMA"),
        None => Note::unread(Code::RdmaPort, "which NICs there are"),
    }
}

fn check_drive(machine: &Machine, drive: Address) -> Option<Note> {
    let function =
        machine.functions.get(&drive).filter(|it| crate::tree::is_nvme(it) && !it.is_planned)?;
    let detail = match &function.driver {
        Fact::Present(driver) if driver != "nvme" => {
            format!("the drive at {{at}} is bound to {driver}")
        }
        Fact::Absent => "no driver is bound to the drive at {at}".to_owned(),
        _ => return None,
    };
    Some(Note::problem(Code::StorageDriver, detail).fix("bind it to nvme").at(drive, "driver"))
}

/// What stands in the way of one route alone.
fn route_notes(
    machine: &Machine,
    gpu: Option<&Gpu>,
    mount: &MountFacts,
    pairs: &[Pair],
    route: GdsRoute,
) -> Vec<Note> {
    let driver = storage::driver(mount);
    let verify = "measure it with `laneyard doctor --verify DIR`";
    let mut notes = match route {
        GdsRoute::Nvfs => routes::nvfs(machine, driver),
        GdsRoute::P2pdma => routes::p2pdma(machine, gpu),
        GdsRoute::Hipfile => routes::hipfile(machine),
    };
    match route {
        GdsRoute::Nvfs => {
            let ends = pairs.iter().flat_map(|pair| [&pair.gpu, &pair.peer]);
            let ends: Vec<_> = ends.filter_map(|chain| Some(chain.steps.first()?.0)).collect();
            notes.extend(routes::check_peer_table(machine, &ends));
            notes.extend(gpu.and_then(Gpu::check_room_for_buffers));
            if USERSPACE_RDMA_REMOTES.contains(&mount.file_system.as_str()) {
                notes.extend(gpu.and_then(|gpu| rdma::check_registration(machine, gpu)));
                notes.extend(settings(machine).filter(|it| !it.has_rdma_addresses).map(|_| {
                    Note::problem(Code::CufileSettings, "cufile.json has no rdma_dev_addr_list")
                        .fix("list the addresses of this host's RDMA ports there")
                        .read_from(CUFILE_JSON)
                }));
            }
            return notes;
        }
        GdsRoute::P2pdma => {
            notes.extend(settings(machine).and_then(routes::check_p2pdma_is_asked_for));
            notes.extend(storage::is_striped(mount).then(|| routes::raid0_on_p2pdma(machine)));
            notes.extend((driver == "nvme_rdma").then(|| {
                Note::unknown(Code::Transport, "NVIDIA's documents disagree on p2pdma over NVMe-oF")
                    .fix(verify)
            }));
        }
        GdsRoute::Hipfile => {
            notes.extend(storage::is_striped(mount).then(|| {
                Note::unknown(Code::Raid, "AMD does not say whether hipFile is direct on RAID 0")
                    .fix("mount each drive by itself")
            }));
            notes.extend(storage::is_remote(mount).then(|| {
                Note::problem(Code::Transport, "hipFile is direct only from local NVMe drives")
                    .fix("copy what the GPU reads to a local NVMe drive")
            }));
        }
    }
    notes.extend(pairs.iter().filter_map(Pair::check_host_bridge));
    notes
}

/// Adds the notes of the best route or, if all are closed, of each: opening any one will do.
fn choose_route(
    machine: &Machine,
    gpu: &Gpu,
    mount: &MountFacts,
    pairs: &[Pair],
    notes: &mut Vec<Note>,
) -> Option<GdsRoute> {
    let candidates: &[_] = match storage::driver(mount) {
        _ if gpu.is_amd() => &[GdsRoute::Hipfile],
        "nvme" | "nvme_rdma" => &[GdsRoute::Nvfs, GdsRoute::P2pdma],
        _ => &[GdsRoute::Nvfs],
    };
    let tried = candidates
        .iter()
        .map(|route| (*route, route_notes(machine, Some(gpu), mount, pairs, *route)));
    let (closed, others): (Vec<_>, Vec<_>) =
        tried.partition(|(_, notes)| verdict(notes) == Verdict::CompatOnly);
    // libcufile takes p2pdma when both are open. When neither is sure, nvfs is the usual one.
    let best = others.into_iter().min_by_key(|(route, notes)| match verdict(notes) {
        Verdict::Unknown => (2, notes.len()),
        _ => (u8::from(*route != GdsRoute::P2pdma), 0),
    });
    if let Some((route, found)) = best {
        notes.extend(found);
        return Some(route);
    }
    for (route, found) in closed {
        let found =
            found.into_iter().filter(|note| note.severity == laneyard_api::Severity::Problem);
        notes.extend(
            found.map(|note| if candidates.len() > 1 { note.on_route(route) } else { note }),
        );
    }
    None
}
