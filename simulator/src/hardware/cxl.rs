//! The CXL switch and its memory devices. They lend and clear whatever chunks they are asked to.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::agent::Loan;
use laneyard_api::{Endpoint, HostName, Inventory, MemoryFacts, Partitioning, Port, Span, Uuid};
use laneyard_core::agent::fabric::{MemoryCommand, Observation};
use serde::{Deserialize, Serialize};

use super::{Deed, Flaw, Hardware};

/// One memory device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub loans: Vec<Loan>,
    /// What has been written, and by whom: the tag of a bank or a region.
    pub marks: Vec<(Span, Uuid)>,
    pub flaws: BTreeSet<Flaw>,
    pub poisoned: Vec<Span>,
    power_cuts: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Cxl {
    /// The cabling, and each device as it left the factory.
    pub layout: Inventory,
    pub modules: BTreeMap<Port, Module>,
    pub is_dark: bool,
}

impl Module {
    /// Returns what it has overwritten.
    pub fn write(&mut self, span: Span, mark: Option<Uuid>) -> Vec<(Span, Uuid)> {
        let mut lost = Vec::new();
        for (old, tag) in std::mem::take(&mut self.marks) {
            let rest = old.without([span]);
            lost.extend(old.without(rest.clone()).into_iter().map(|it| (it, tag)));
            self.marks.extend(rest.into_iter().map(|it| (it, tag)));
        }
        self.marks.extend(mark.map(|mark| (span, mark)));
        lost
    }
}

impl Cxl {
    pub fn new(layout: Inventory) -> Self {
        let modules = layout.slots().map(|(_, slot)| (slot.port.clone(), Module::default()));
        Self { modules: modules.collect(), layout, is_dark: false }
    }

    pub fn endpoint(&self, port: &Port) -> Option<&Endpoint> {
        self.layout.slots().find(|(_, slot)| slot.port == *port)?.1.endpoints.first()
    }

    pub fn facts(&self, port: &Port) -> Option<&MemoryFacts> {
        self.endpoint(port)?.memory.as_deref()
    }

    pub fn upstream(&self, host: &HostName) -> Option<&Port> {
        self.layout.adapters.iter().find(|it| it.host == *host).map(|it| &it.port)
    }

    pub fn loans(&self) -> impl Iterator<Item = &Loan> {
        self.modules.values().flat_map(|module| &module.loans)
    }

    /// # Panics
    /// If the rack has no such device.
    pub fn module(&mut self, port: &Port) -> &mut Module {
        self.modules.get_mut(port).expect("the rack has this memory device")
    }

    pub fn observe(&self) -> Result<Observation, String> {
        if self.is_dark {
            return Err("it has no power (a simulated fault)".to_owned());
        }
        let mut seen = Observation { inventory: self.layout.clone(), ..Observation::default() };
        for slot in seen.inventory.chassis.iter_mut().flat_map(|chassis| &mut chassis.slots) {
            let module = &self.modules[&slot.port];
            slot.endpoints.retain(|_| !module.flaws.contains(&Flaw::Pull));
            for facts in slot.endpoints.iter_mut().filter_map(|endpoint| endpoint.memory.as_mut()) {
                (facts.power_epoch, facts.poisoned) =
                    (Some(module.power_cuts), module.poisoned.clone());
                let is_broken = module.flaws.contains(&Flaw::Broken);
                facts.fault = is_broken.then(|| "media errors (a simulated fault)".to_owned());
            }
            seen.loans.extend(module.loans.iter().cloned());
        }
        Ok(seen)
    }
}

impl Hardware {
    pub fn carry_out_memory(&mut self, command: &MemoryCommand) -> Result<(), String> {
        let (port, span) = command.chunks();
        let module = self.cxl.modules.get(port).ok_or("there is no such port")?;
        let has = |flaw| module.flaws.contains(&flaw);
        if self.cxl.is_dark || has(Flaw::Pull) {
            return Err("it does not answer (a simulated fault)".to_owned());
        }
        match command {
            MemoryCommand::Lend(_) if has(Flaw::Bind) => {
                return Err("the link does not train (a simulated fault)".to_owned());
            }
            MemoryCommand::Lend(loan) => self.lend(loan)?,
            MemoryCommand::Withdraw(loan) => {
                let lent =
                    module.loans.iter().find(|it| it.is(loan)).ok_or("that is not lent")?.clone();
                if self.withdraw(&lent) {
                    self.deeds.push(Deed::Hurt(port.clone(), "unbound"));
                }
            }
            MemoryCommand::Sanitize(..) if has(Flaw::Wipe) => {
                return Err("the media would not clear (a simulated fault)".to_owned());
            }
            MemoryCommand::Sanitize(..) => {
                if module.loans.iter().any(|loan| loan.span.overlaps(span)) {
                    self.deeds.push(Deed::Hurt(port.clone(), "sanitized"));
                }
                self.clear(port, span);
            }
        }
        self.commands += 1;
        Ok(())
    }

    pub(super) fn clear(&mut self, port: &Port, span: Span) {
        let marks = self.cxl.module(port).write(span, None);
        self.deeds.push(Deed::Cleared { port: port.clone(), marks });
    }

    /// Also what someone else's tool would do. It refuses only what no such device could do.
    pub fn lend(&mut self, loan: &Loan) -> Result<(), String> {
        let facts = self.cxl.facts(&loan.port).ok_or("there is no such port")?;
        let size = self.cxl.endpoint(&loan.port).and_then(|it| it.size_bytes).unwrap_or_default();
        let (Span { offset, size: length }, is_dynamic) =
            (loan.span, facts.partitioning == Partitioning::Dynamic);
        if !offset.is_multiple_of(facts.alignment.0)
            || !length.is_multiple_of(facts.chunk.0)
            || loan.span.end() > size.0
        {
            return Err(format!("{} is not in whole chunks of the device", loan.span));
        }
        let is_in_the_way =
            |it: &Loan| it.upstream == loan.upstream && it.slot.is_some() && it.slot == loan.slot;
        if loan.slot.is_none() != is_dynamic || self.cxl.loans().any(is_in_the_way) {
            return Err("the host has no such empty port".to_owned());
        }
        // Only extents carry tags.
        let loan = Loan { tag: loan.tag.filter(|_| is_dynamic), ..loan.clone() };
        self.cxl.module(&loan.port).loans.push(loan);
        Ok(())
    }

    /// Returns whether its host was using it.
    pub fn withdraw(&mut self, loan: &Loan) -> bool {
        self.cxl.module(&loan.port).loans.retain(|it| it != loan);
        let ranges = self.servers.values_mut().flat_map(|server| &mut server.condition.ranges);
        let mut was_in_use = false;
        for range in ranges.filter(|range| range.loans.contains(loan)) {
            was_in_use |= range.is_in_use() && !range.is_stale;
            range.is_stale = true;
        }
        was_in_use
    }

    /// A device without power forgets its loans and its contents.
    fn cut_power(&mut self, port: &Port) {
        self.cxl.modules[port].loans.clone().iter().for_each(|loan| _ = self.withdraw(loan));
        let module = self.cxl.module(port);
        (module.marks, module.power_cuts) = (Vec::new(), module.power_cuts + 1);
    }

    pub fn set_cxl_dark(&mut self, is_dark: bool) {
        self.cxl.is_dark = is_dark;
        for port in self.cxl.modules.keys().filter(|_| is_dark).cloned().collect::<Vec<_>>() {
            self.cut_power(&port);
        }
    }

    pub(super) fn set_memory_flaw(&mut self, port: &Port, flaw: Flaw, has_it: bool) {
        let flaws = &mut self.cxl.module(port).flaws;
        if !has_it {
            flaws.remove(&flaw);
        } else if flaws.insert(flaw) && flaw == Flaw::Pull {
            self.cut_power(port);
        }
    }
}
