//! What the readers have seen, and the one machine that it adds up to.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::machine::{Function, Machine, PortRole, Upstream};
use laneyard_api::{Address, count_of, list};

use super::merge::{Disputes, merge_functions, merge_hosts};
use super::paste::label;
use super::{CAPTURE_FUNCTIONS, Format, Reading, Unreadable, names};
use crate::tree::{Chain, NVIDIA, is_bridge, vendor};

pub(super) const BRIDGE_CLASS: u32 = 0x06_04_00;
const WARNINGS: usize = 20;

/// A domain and a bus number.
type Bus = (u32, u8);

#[derive(Default)]
pub(super) struct Evidence {
    /// Each account of each function.
    accounts: BTreeMap<Address, Vec<Function>>,
    /// The functions of an NCCL file, which may be made up, and so only count where nothing else does.
    outline: BTreeMap<Address, Vec<Function>>,
    count: usize,
    /// Each bridge with the first and last bus behind it.
    ranges: BTreeSet<(Address, u8, u8)>,
    root_buses: BTreeSet<Bus>,
    /// Accounts of the machine as a whole, without functions.
    hosts: Vec<Machine>,
    /// The node of each NVIDIA GPU, in the order of their addresses.
    pub gpu_nodes: Vec<Option<u32>>,
    pub has_one_node: bool,
    pub has_content: bool,
    formats: BTreeSet<Format>,
    warnings: Vec<String>,
    advice: Option<String>,
    /// The name of the capture being read, if there are several, and whether it has been of use.
    capture: Option<(String, bool)>,
}

impl Evidence {
    pub(super) fn start_capture(&mut self, name: &str) {
        self.capture = Some((label(name), false));
    }

    pub(super) fn end_capture(&mut self) {
        if let Some((_, false)) = self.capture {
            self.warn("nothing in it is of use here");
        }
        self.capture = None;
    }

    pub(super) fn found(&mut self, format: Format) {
        self.formats.insert(format);
        self.capture.iter_mut().for_each(|(_, is_useful)| *is_useful = true);
    }

    pub(super) fn warn(&mut self, warning: impl Into<String>) {
        let name = self.capture.as_ref().map_or(String::new(), |(name, _)| format!("{name}: "));
        let warning = name + &warning.into();
        if self.warnings.len() < WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// What to say if no function turns up at all.
    pub(super) fn advise(&mut self, advice: impl Into<String>) {
        self.advice.get_or_insert_with(|| advice.into());
    }

    pub(super) fn is_full(&self) -> bool {
        self.count > CAPTURE_FUNCTIONS
    }

    pub(super) fn add(&mut self, address: Address, function: Function) {
        self.count += 1;
        if !self.is_full() {
            self.accounts.entry(address).or_default().push(function);
        }
    }

    pub(super) fn add_to_outline(&mut self, address: Address, function: Function) {
        self.count += 1;
        if !self.is_full() {
            self.outline.entry(address).or_default().push(function);
        }
    }

    /// Returns whether the range is one that a working bridge could have.
    pub(super) fn add_buses(&mut self, bridge: Address, first: u8, last: u8) -> bool {
        let is_sound = bridge.bus < first && first <= last;
        if is_sound && !self.is_full() {
            self.ranges.insert((bridge, first, last));
        }
        is_sound
    }

    /// Notes that a function's bus is a root bus, unless some bridge turns out to lead to it.
    pub(super) fn add_root_bus(&mut self, of: Address) {
        self.root_buses.insert((of.domain, of.bus));
    }

    pub(super) fn add_host(&mut self, mut host: Machine) {
        for (address, function) in std::mem::take(&mut host.functions) {
            self.add(address, function);
        }
        if host != Machine::default() && self.hosts.len() < CAPTURE_FUNCTIONS {
            self.hosts.push(host);
        }
    }

    pub(super) fn finish(mut self) -> Result<Reading, Unreadable> {
        if self.is_full() {
            return Err(Unreadable::TooManyFunctions);
        }
        // An archive of a machine without PCI is still a true account of it.
        if self.count == 0 && !self.formats.contains(&Format::Sysfs) {
            return Err(match self.advice {
                Some(advice) => Unreadable::NoDevices(advice),
                None if self.has_content => Unreadable::Unrecognised,
                None => Unreadable::Empty,
            });
        }
        let mut disputes = Disputes::default();
        let mut machine = merge_hosts(&self.hosts, &mut disputes);
        machine.is_outline = self.accounts.is_empty() && !self.outline.is_empty();
        if machine.is_outline {
            self.accounts = std::mem::take(&mut self.outline);
        } else if !self.outline.is_empty() {
            self.warn("the NCCL file is left out, since its switches need not be the real ones");
        }
        for (address, accounts) in &self.accounts {
            let mut function = merge_functions(*address, accounts, &mut disputes);
            function.class = (function.class)
                .or_else(|| names::evident_class(function.id, function.name.as_deref()));
            machine.functions.insert(*address, function);
        }
        if !machine.is_outline {
            self.place(&mut machine, &mut disputes);
        }
        self.spread_nodes(&mut machine);
        if let Some(warning) = disputes.warning() {
            self.warnings.insert(0, warning);
        }
        self.warn_of_gaps(&machine);
        Ok(Reading {
            machine,
            formats: self.formats.into_iter().collect(),
            warnings: self.warnings,
        })
    }

    /// Finds what each function hangs from, where its own account does not say.
    fn place(&self, machine: &mut Machine, disputes: &mut Disputes) {
        let mut buses = BTreeMap::<Bus, Vec<Address>>::new();
        for address in machine.functions.keys() {
            buses.entry((address.domain, address.bus)).or_default().push(*address);
        }
        let mut leading = BTreeMap::<Bus, BTreeSet<Address>>::new();
        for (bridge, first, _) in &self.ranges {
            leading.entry((bridge.domain, *first)).or_default().insert(*bridge);
        }
        for (bus, addresses) in buses {
            let found = self.upstream(bus, &addresses, machine);
            let bridges = leading.remove(&bus).unwrap_or_default();
            for address in addresses {
                let Some(function) = machine.functions.get_mut(&address) else { continue };
                if function.upstream == Upstream::Unknown {
                    function.upstream = found;
                }
                if bridges.iter().any(|bridge| function.upstream != Upstream::Bridge(*bridge)) {
                    disputes.misplace(address);
                }
                if disputes.is_misplaced(address) {
                    function.upstream = Upstream::Unknown;
                }
            }
        }
    }

    fn upstream(&self, (domain, bus): Bus, on_bus: &[Address], machine: &Machine) -> Upstream {
        let start = |bus| (Address { domain, bus, device: 0, function: 0 }, 0, 0);
        let above = (self.ranges.range(start(0)..start(bus)))
            .filter(|(_, first, last)| (*first..=*last).contains(&bus));
        let functions = || on_bus.iter().map(|address| &machine.functions[address]);
        let Some((bridge, first, _)) = above.max_by_key(|(_, first, _)| first) else {
            let is_root = bus == 0
                || self.root_buses.contains(&(domain, bus))
                || functions().any(|it| {
                    it.role == Some(PortRole::RootPort) || it.upstream == Upstream::HostBridge
                });
            return if is_root { Upstream::HostBridge } else { Upstream::Unknown };
        };
        // Virtual functions spill over onto the buses after their card's, with no bridge of their own.
        let is_spill = || {
            let card = machine.functions.get(&start(*first).0).filter(|card| !is_bridge(card));
            let maker = |function: &Function| function.id.map(|id| id.vendor);
            card.is_some_and(|card| {
                card.class.is_some() && functions().all(|it| maker(it) == maker(card))
            })
        };

        if *first == bus || is_spill() { Upstream::Bridge(*bridge) } else { Upstream::Unknown }
    }

    /// A root bus is on one NUMA node, so what is known of one function holds for all below it.
    fn spread_nodes(&self, machine: &mut Machine) {
        let mut gpus = crate::gpus(machine);
        gpus.retain(|gpu| vendor(&machine.functions[gpu]) == Some(NVIDIA));
        if gpus.len() == self.gpu_nodes.len() {
            for (gpu, node) in gpus.into_iter().zip(&self.gpu_nodes) {
                machine.functions.entry(gpu).and_modify(|it| it.numa_node = it.numa_node.or(*node));
            }
        }
        let roots: Vec<_> =
            machine.functions.keys().map(|address| Chain::of(machine, *address).root).collect();
        let mut nodes = BTreeMap::<_, BTreeSet<_>>::new();
        for (root, function) in roots.iter().zip(machine.functions.values()) {
            if let Some(root) = root.filter(|_| !machine.is_outline) {
                nodes.entry(root).or_default().extend(function.numa_node);
            }
        }
        for (root, function) in roots.iter().zip(machine.functions.values_mut()) {
            let agreed = root.and_then(|root| nodes.get(&root)).filter(|nodes| nodes.len() == 1);
            function.numa_node = (function.numa_node)
                .or(agreed.and_then(|nodes| nodes.first().copied()))
                .or(self.has_one_node.then_some(0));
        }
    }

    fn warn_of_gaps(&mut self, machine: &Machine) {
        const SHOWN: usize = 3;
        let loose = machine.functions.iter().filter(|(_, it)| it.upstream == Upstream::Unknown);
        let loose: Vec<_> = loose.map(|(address, _)| address).collect();
        if !loose.is_empty() {
            let more = if loose.len() > SHOWN { ", ..." } else { "" };
            self.warn(format!(
                "the bridges above {} are not shown ({}{more}); capture every device, or add the \
                 output of `lspci -tv`",
                count_of(loose.len(), "function"),
                list(loose.iter().take(SHOWN))
            ));
        }
        if machine.functions.is_empty() {
            self.warn("the archive has no PCI device under /sys/bus/pci/devices");
        } else if machine.functions.values().all(|it| it.class.is_none() || is_bridge(it)) {
            self.warn("it does not show what its devices are; add the output of `lspci -nn`");
        }
    }
}
