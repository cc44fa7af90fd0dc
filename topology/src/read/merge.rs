//! One account out of several. What they contradict each other on becomes unknown.

use laneyard_api::machine::{Cpu, Fact, Function, LinkState, Machine, NvidiaDriver, Upstream};
use laneyard_api::{Address, list};

/// Each fact that was given in two ways, with its function unless it is the machine's own.
#[derive(Default)]
pub(super) struct Disputes(std::collections::BTreeSet<(Option<Address>, &'static str)>);

const PLACE: &str = "place";

impl Disputes {
    pub(super) fn misplace(&mut self, address: Address) {
        self.0.insert((Some(address), PLACE));
    }

    pub(super) fn is_misplaced(&self, address: Address) -> bool {
        self.0.contains(&(Some(address), PLACE))
    }

    pub(super) fn warning(&self) -> Option<String> {
        const SHOWN: usize = 3;
        let shown = self.0.iter().take(SHOWN).map(|(of, fact)| match of {
            Some(address) => format!("the {fact} of {address}"),
            None => format!("the {fact}"),
        });
        let more = match self.0.len().saturating_sub(SHOWN) {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        (!self.0.is_empty()).then(|| {
            format!(
                "there are contradictions about {}{more}, now taken as unknown; is it all from one \
                 machine and one boot?",
                list(shown)
            )
        })
    }
}

struct Accounts<'a, A> {
    all: &'a [A],
    of: Option<Address>,
    disputes: &'a mut Disputes,
}

impl<'a, A> Accounts<'a, A> {
    /// The value that all who know it give. The default of each type stands for unknown.
    fn agreed<T>(&mut self, fact: &'static str, get: impl Fn(&'a A) -> T) -> T
    where
        T: Default + PartialEq,
    {
        let mut known = self.all.iter().map(get).filter(|value| *value != T::default());
        let first = known.next().unwrap_or_default();
        if known.all(|other| other == first) {
            return first;
        }
        self.disputes.0.insert((self.of, fact));
        T::default()
    }

    /// For what two tools may word differently, or see more or less of. The first is kept.
    fn first<T: Default + PartialEq>(&self, get: impl Fn(&'a A) -> T) -> T {
        self.all.iter().map(get).find(|value| *value != T::default()).unwrap_or_default()
    }
}

pub(super) fn merge_functions(of: Address, all: &[Function], disputes: &mut Disputes) -> Function {
    let mut accounts = Accounts { all, of: Some(of), disputes };
    // Only some tools show the programming interface.
    let subclass = accounts.agreed("class", |it| it.class.map(|class| class >> 8));
    let upstream: Upstream = accounts.agreed(PLACE, |it| it.upstream);
    Function {
        upstream,
        id: accounts.agreed("id", |it| it.id),
        class: subclass.and(all.iter().filter_map(|it| it.class).max()),
        name: accounts.first(|it| it.name.clone()),
        numa_node: accounts.agreed("NUMA node", |it| it.numa_node),
        role: accounts.agreed("port type", |it| it.role),
        link: LinkState {
            // An idle link slows down, so two speeds are no contradiction.
            generation: all.iter().filter_map(|it| it.link.generation).max(),
            lanes: accounts.agreed("link width", |it| it.link.lanes),
        },
        link_limit: LinkState {
            generation: accounts.agreed("link", |it| it.link_limit.generation),
            lanes: accounts.agreed("link", |it| it.link_limit.lanes),
        },
        max_payload_bytes: accounts.agreed("payload size", |it| it.max_payload_bytes),
        acs: accounts.agreed("ACS setting", |it| it.acs),
        iommu: accounts.agreed("IOMMU mode", |it| it.iommu),
        bars: accounts.agreed("BARs", |it| it.bars.clone()),
        // Not every tool can see one.
        has_unplaced_bar: all.iter().filter_map(|it| it.has_unplaced_bar).max(),
        driver: accounts.agreed("driver", |it| it.driver.clone()),
        rdma: accounts.agreed("RDMA port", |it| it.rdma.clone()),
        ..all.first().cloned().unwrap_or_default()
    }
}

pub(super) fn merge_hosts(all: &[Machine], disputes: &mut Disputes) -> Machine {
    let mut accounts = Accounts { all, of: None, disputes };
    let nvidia = match accounts.agreed("NVIDIA driver", |it| is_present(&it.nvidia)) {
        None => Fact::Unknown,
        Some(false) => Fact::Absent,
        Some(true) => Fact::Present(NvidiaDriver {
            version: accounts.agreed("NVIDIA driver", |it| it.nvidia.present()?.version.clone()),
            is_open: accounts.agreed("NVIDIA driver", |it| it.nvidia.present()?.is_open),
            registry: accounts.agreed("NVIDIA driver", |it| it.nvidia.present()?.registry.clone()),
        }),
    };
    let serves_nvme = |host: &Machine| match &host.nvidia_fs {
        Fact::Present(module) => Some(module.modules.as_ref()?.contains("nvme")),
        other => is_present(other),
    };
    let is_told = all.iter().any(|it| serves_nvme(it).is_some());
    let is_agreed = accounts.agreed("nvidia-fs module", serves_nvme).is_some() || !is_told;
    Machine {
        kernel: accounts.agreed("kernel", |it| it.kernel.clone()),
        cpu: Cpu {
            architecture: accounts.agreed("processor", |it| it.cpu.architecture.clone()),
            vendor: accounts.agreed("processor", |it| it.cpu.vendor.clone()),
            family: accounts.agreed("processor", |it| it.cpu.family),
        },
        iommu: accounts.agreed("IOMMU mode", |it| it.iommu),
        has_p2pdma: accounts.agreed("kernel", |it| it.has_p2pdma),
        has_p2pdma_backport: accounts.agreed("kernel", |it| it.has_p2pdma_backport),
        nvme_multipath: accounts.agreed("NVMe multipath setting", |it| it.nvme_multipath),
        nvidia,
        nvidia_fs: if is_agreed {
            accounts.first(|it| it.nvidia_fs.clone())
        } else {
            Fact::Unknown
        },
        has_peermem: accounts.agreed("peer memory module", |it| it.has_peermem),
        has_amd_storage: accounts.agreed("AMD driver", |it| it.has_amd_storage),
        cufile: accounts.agreed("cuFile settings", |it| it.cufile.clone()),
        mounts: accounts.agreed("mounts", |it| it.mounts.clone()),
        ..all.first().cloned().unwrap_or_default()
    }
}

fn is_present<T>(fact: &Fact<T>) -> Option<bool> {
    match fact {
        Fact::Unknown => None,
        Fact::Absent => Some(false),
        Fact::Present(_) => Some(true),
    }
}
