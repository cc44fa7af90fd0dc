//! What users ask of memory, and what befalls it.

use laneyard_api::agent::{AgentMessage, HostOutcome, Loan, Sharing};
use laneyard_api::{Partitioning, Port, Span};

use super::Run;
use super::requests::NAMES;
use crate::hardware::Flaw;
use crate::site::Pending;

pub(super) const REGIONS: [&str; 2] = ["r", "other/r"];
/// The slot that someone else's tool lends to, which the fabric is not given.
const FOREIGN_SLOT: u16 = 98;

/// One chassis, small enough to run out, of one of several makes.
pub(super) fn chassis(rng: &mut fastrand::Rng) -> &'static str {
    let makes = [
        "{kind: memory, size: 8GiB, count: 2}",
        "{kind: memory, size: 8GiB, count: 2, partitioning: logical, max_pieces: 4, max_sharers: 2}",
        "{kind: memory, size: 8GiB, count: 2, sanitize: false}",
        "{kind: memory, size: 8GiB, partitioning: logical, max_sharers: 3, sanitize: false},
         {kind: memory, size: 4GiB, partitioning: whole, count: 2}",
    ];
    makes[rng.usize(..makes.len())]
}

impl Run {
    pub(super) fn some_memory(&mut self) -> String {
        let size = self.rng.u8(1..8);
        match self.rng.u8(..10) {
            _ if !self.has_memory => String::new(),
            0 => String::new(),
            1..4 => format!("{{size: {size}GiB}}"),
            5 => format!("{{size: {size}GiB, mode: dax}}"),
            4 => format!("{{size: 1GiB, mode: dax}}, {{size: {size}GiB, mode: dax}}"),
            6 => format!("{{size: {size}GiB, interleave: 2}}"),
            7 => "{region: r, read_only: true}".to_owned(),
            8 => "{region: r}".to_owned(),
            _ => format!("{{region: r, owner: {size}}}, {{size: 1GiB}}"),
        }
    }

    pub(super) fn tend_a_region(&mut self) {
        let name = REGIONS[self.rng.usize(..4) / 3];
        let spec =
            ["", "size: 1GiB", "size: 2GiB", "size: 2GiB, interleave: 2"][self.rng.usize(..4)];
        let result = if spec.is_empty() {
            self.site.delete_region(name)
        } else {
            self.site.put_region(name, spec)
        };
        self.note(|| format!("region {name} ({spec}): {:?}", result.map_err(|it| it.detail)));
    }

    pub(super) fn some_module(&mut self) -> Option<Port> {
        self.rng.choice(self.site.hardware.cxl.modules.keys()).cloned()
    }

    pub(super) fn memory_flaw(&mut self, flaw: Flaw) -> bool {
        self.some_module().map(|port| self.site.hardware.set_flaw(&port, flaw, true)).is_some()
    }

    pub(super) fn poison(&mut self) -> bool {
        let span = Span { offset: self.rng.u64(..4 << 30), size: 64 };
        self.some_module()
            .map(|port| self.site.hardware.cxl.module(&port).poisoned.push(span))
            .is_some()
    }

    /// Someone else's tool lends chunks that the director has no use for just now.
    pub(super) fn lend_behind_our_back(&mut self) -> Option<()> {
        let (port, host) = (self.some_module()?, self.site.host_name(self.rng.usize(..2)));
        let (cxl, slot) = (&self.site.hardware.cxl, FOREIGN_SLOT);
        let facts = cxl.facts(&port)?;
        let size = facts.chunk.0.max(1 << 30);
        let offset =
            if facts.partitioning == Partitioning::Whole { 0 } else { size * self.rng.u64(..4) };
        let slot = (facts.partitioning != Partitioning::Dynamic).then_some(slot);
        let (span, upstream) = (Span { offset, size }, cxl.upstream(&host)?.clone());
        let loan = Loan { port, span, upstream, slot, tag: None, access: Sharing::Private };
        self.site.lend_behind_our_back(loan).then_some(())
    }

    /// Memory is given up, called back and given up again, and its host's reports arrive only afterwards.
    pub(super) fn flap_memory(&mut self) -> Option<()> {
        let (name, with, without) = (NAMES[0], "hosts: h1, memory: [{size: 1GiB}]", "hosts: h1");
        self.has_memory.then(|| self.site.put_allowing(name, with, true))?.ok()?;
        self.site.run_except(|_| false);
        let is_report = |it: &Pending| matches!(it, Pending::Message(0, ..));
        let says_released = |it: &Pending| match it {
            Pending::Message(0, _, AgentMessage::HostReport(report)) => {
                report.answers.values().any(|it| matches!(it.outcome, HostOutcome::Released(_)))
            }
            _ => false,
        };
        self.site.put(name, without).ok()?;
        self.site.run_except(says_released);
        self.site.queue.iter().find(|it| says_released(it))?;
        self.site.put(name, with).ok()?;
        self.site.run_except(is_report);
        self.site.put(name, without).ok()?;
        self.site.run_except(|it| is_report(it) || matches!(it, Pending::Work { .. }));
        Some(())
    }

    pub(super) fn mend_memory(&mut self, is_thorough: bool) {
        self.site.hardware.set_cxl_dark(false);
        for (port, module) in self.site.hardware.cxl.modules.clone() {
            if is_thorough || self.rng.bool() {
                module
                    .flaws
                    .iter()
                    .for_each(|flaw| self.site.hardware.set_flaw(&port, *flaw, false));
                self.site.hardware.cxl.module(&port).poisoned.clear();
            }
        }
    }
}
