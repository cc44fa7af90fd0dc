//! What lies between two functions: ACS, the IOMMU and the host bridge.

use laneyard_api::machine::{Acs, Function, Iommu, Machine, PortRole, Upstream};
use laneyard_api::{Address, FindingCode as Code, PathClass};

use super::data::{LOCALLY_TRUSTED_HOST_BRIDGES, TRUSTED_AMD_FAMILY, TRUSTED_HOST_BRIDGES};
use super::note::Note;
use crate::tree::{Chain, INTEL, NVIDIA, vendor};

/// Request redirect, completion redirect and egress control.
const REDIRECTS: u16 = 0x2c;
const AMD_PROCESSORS: u16 = 0x1022;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Platform {
    X86,
    Grace,
    Other,
}

/// A capture that names no processor still shows who made its host bridges.
pub(super) fn platform(machine: &Machine) -> Option<Platform> {
    let has_root = |vendors: &[u16]| {
        // Those of the first bus will do, and this is asked for every path.
        let first = machine.functions.values().take(256);
        let mut roots = first.filter(|it| it.upstream == Upstream::HostBridge);
        roots.any(|it| {
            it.class.is_some_and(|class| class >> 16 == 0x06)
                && vendor(it).is_some_and(|vendor| vendors.contains(&vendor))
        })
    };
    match machine.cpu.architecture.as_deref() {
        Some("x86_64") => Some(Platform::X86),
        Some("aarch64" | "arm64") if has_root(&[NVIDIA]) => Some(Platform::Grace),
        Some(_) => Some(Platform::Other),
        None => has_root(&[INTEL, AMD_PROCESSORS]).then_some(Platform::X86),
    }
}

pub(crate) fn redirects(function: &Function) -> Option<bool> {
    function.acs.map(|acs| matches!(acs, Acs::Control(control) if control & REDIRECTS != 0))
}

/// Rule T2, for one function or, with none, for whatever arrives.
pub(super) fn check_iommu(
    machine: &Machine,
    state: Option<Iommu>,
    at: Option<Address>,
) -> Option<Note> {
    let note = match (state, platform(machine)) {
        (None, _) => Note::unread(Code::Iommu, "the IOMMU's state"),
        (Some(Iommu::Translating), Some(Platform::Grace)) => return None,
        (Some(_), Some(Platform::Grace)) => {
            Note::warning(Code::Iommu, "the IOMMU does not translate, and on Grace it should")
                .fix_and_reboot("boot with iommu.passthrough=0")
        }
        (Some(Iommu::Off | Iommu::Passthrough), _) => return None,
        (Some(Iommu::Translating), Some(Platform::X86)) => Note::problem(
            Code::Iommu,
            "the IOMMU translates DMA addresses, so direct transfers can fail or lose data",
        )
        .fix_and_reboot("boot with iommu=pt, or turn the IOMMU off in the firmware"),
        (Some(Iommu::Translating), _) => Note::unknown(
            Code::Iommu,
            "the IOMMU translates DMA addresses, and no rule covers that on this processor",
        )
        .fix("measure it with `laneyard doctor --verify DIR`"),
    };
    Some(match at {
        Some(address) => note.at(address, "iommu_group/type"),
        None => note.read_from("/sys/kernel/iommu_groups/*/type"),
    })
}

/// A GPU, and the function that exchanges data with it.
pub(super) struct Pair<'a> {
    machine: &'a Machine,
    pub(super) gpu: Chain<'a>,
    pub(super) peer: Chain<'a>,
    pub(super) meeting: Option<(usize, usize)>,
}

impl<'a> Pair<'a> {
    pub(super) fn new(machine: &'a Machine, gpu: Address, peer: Address) -> Self {
        let (gpu, peer) = (Chain::of(machine, gpu), Chain::of(machine, peer));
        Self { machine, meeting: gpu.meeting(&peer), gpu, peer }
    }

    pub(super) fn class(&self) -> PathClass {
        self.gpu.class(&self.peer)
    }

    /// Those whose ACS the kernel tests: both ends, their lowest shared bridge and all between.
    fn gates(&self) -> impl Iterator<Item = &(Address, &'a Function)> {
        let (gpu, peer) = self.meeting.map_or((0, 0), |(gpu, peer)| (gpu + 1, peer));
        let gates = self.gpu.steps[..gpu].iter().chain(&self.peer.steps[..peer]);
        gates.filter(|(_, function)| !function.is_planned || function.acs.is_some())
    }

    pub(super) fn crosses_host_bridge(&self) -> Option<bool> {
        if self.meeting.is_none() {
            return self.gpu.root.and(self.peer.root).map(|_| true);
        }
        let states: Vec<_> = self.gates().map(|(_, function)| redirects(function)).collect();
        states.contains(&Some(true)).then_some(true).or((!states.contains(&None)).then_some(false))
    }

    /// Rules T1 and T2, which hold for every kind of direct transfer.
    pub(super) fn check(&self, notes: &mut Vec<Note>) {
        let states = [&self.gpu, &self.peer].map(|chain| chain.iommu(self.machine));
        for (chain, state) in [&self.gpu, &self.peer].into_iter().zip(states) {
            notes.extend(check_iommu(self.machine, state, chain.steps.first().map(|it| it.0)));
        }
        if self.meeting.is_none() && self.crosses_host_bridge().is_none() {
            let detail = "the bridges on the way are not all known";
            notes.push(
                Note::unknown(Code::TreeUnknown, detail)
                    .fix("capture the whole machine, with `sudo laneyard doctor --capture FILE`"),
            );
        }
        // Without the redirect, a translated address is taken for a physical one.
        let is_untranslated =
            states.iter().all(|it| matches!(it, Some(Iommu::Off | Iommu::Passthrough)));
        let is_safe = is_untranslated || platform(self.machine) == Some(Platform::Grace);
        let also = if is_safe { "" } else { "iommu=pt and " };
        for (address, function) in self.gates() {
            let note = match function.acs {
                Some(Acs::Control(control)) if control & REDIRECTS != 0 => Note::warning(
                    Code::AcsRedirect,
                    format!("ACS (control {control:#06x}) on {{at}} sends peer traffic up to the processor"),
                )
                .fix_and_reboot(format!(
                    "boot with {also}pci=disable_acs_redir={{at;}} at the cost of the isolation \
                     that passing devices to virtual machines needs"
                )),
                Some(_) => continue,
                None => Note::unknown(Code::AcsRedirect, "ACS could not be read on {at}")
                    .fix("run `laneyard doctor`, or `lspci -vvv`, as root on the machine itself"),
            };
            notes.push(note.at(*address, "config"));
        }
    }

    /// The kernel's own decision, which binds the p2pdma route and AMD's GPUs.
    pub(super) fn check_host_bridge(&self) -> Option<Note> {
        let (crosses, cpu) = (self.crosses_host_bridge(), &self.machine.cpu);
        let is_amd = cpu.vendor.as_deref() == Some("AuthenticAMD");
        if crosses == Some(false) || is_amd && cpu.family >= Some(TRUSTED_AMD_FAMILY) {
            return None;
        }
        let is_local = self.gpu.root == self.peer.root;
        let roots = [self.gpu.root, self.peer.root].map(|root| self.host_bridge(root?));
        let is_trusted = |function: &Function| {
            function.id.is_some_and(|id| {
                id.vendor == INTEL
                    && (TRUSTED_HOST_BRIDGES.contains(&id.device)
                        || is_local && LOCALLY_TRUSTED_HOST_BRIDGES.contains(&id.device))
            })
        };
        if roots.iter().all(|root| root.is_some_and(|(_, function)| is_trusted(function))) {
            return None;
        }
        // Another maker's bridge may sit on an AMD processor, whose family is what counts.
        let is_refused = |function: &Function| {
            let is_not_zen = vendor(function) == Some(INTEL) && !is_amd || cpu.family.is_some();
            !is_trusted(function) && is_not_zen
        };
        let refused = roots.into_iter().flatten().find(|(_, function)| is_refused(function));
        Some(
            match (refused.and_then(|(address, function)| Some((address, function.id?))), crosses) {
                (Some((address, id)), Some(true)) => Note::problem(
                    Code::HostBridge,
                    format!(
                        "Linux allows no peer-to-peer DMA through the host bridge {id} at {{at}}"
                    ),
                )
                .fix("put both devices under one switch, with no ACS redirect between them")
                .at(address, "device"),
                _ => Note::unknown(
                    Code::HostBridge,
                    "whether Linux allows peer-to-peer DMA on this path is not known",
                )
                .fix("run `laneyard doctor` as root on the machine itself"),
            },
        )
    }

    /// The function by which the kernel knows a host bridge: the first on its bus.
    fn host_bridge(&self, root: Address) -> Option<(Address, &'a Function)> {
        let (address, function) = self.machine.functions.range(root..).next()?;
        let is_on_bus = (address.domain, address.bus) == (root.domain, root.bus);
        // A capture may leave out the true first, unless it came from sysfs.
        let is_first = *address == root
            || function.role == Some(PortRole::RootPort) && self.machine.kernel.is_some();
        (is_on_bus && is_first).then_some((*address, function))
    }
}

/// Whether traffic between two functions goes up to a host bridge, because they share no switch
/// or because ACS redirects it. `None` if what decides it could not be read.
pub fn crosses_host_bridge(machine: &Machine, a: Address, b: Address) -> Option<bool> {
    Pair::new(machine, a, b).crosses_host_bridge()
}
