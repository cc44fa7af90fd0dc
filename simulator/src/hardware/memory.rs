//! What a host's kernel makes of the memory that it is lent. Like Linux, it gives a new range to
//! its RAM driver unasked, stops part-way through going offline, and keeps what has been pulled.

use laneyard_api::agent::{Loan, Mapped, MemoryItem, PieceItem};
use laneyard_api::{HostName, MemoryMode, Port, Span, Uuid};
use laneyard_core::agent::host::{
    Exposure, Mapping, MemoryStep, Range, Setback, Sight, StepResult,
};
use serde::{Deserialize, Serialize};

use super::{Deed, Flaw, Hardware};

/// The node after those of two sockets.
const NODE: u32 = 2;

/// Addresses that a kernel has mapped to some pieces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappedRange {
    instance: u64,
    /// Of its device file.
    number: usize,
    /// Of its decoder, on a host that has few.
    position: Option<u32>,
    pub loans: Vec<Loan>,
    each: u64,
    pub tag: Uuid,
    pub exposure: Exposure,
    /// A job has pinned a page of it, or mapped its file.
    pub has_job: bool,
    /// A piece has been pulled from under it.
    pub is_stale: bool,
    is_fixed: bool,
}

impl MappedRange {
    pub fn is_in_use(&self) -> bool {
        self.has_job || matches!(self.exposure, Exposure::Ram { online: 1.., .. })
    }

    pub fn is_open(&self) -> bool {
        !self.is_stale && matches!(self.exposure, Exposure::Dax | Exposure::Ram { online: 1.., .. })
    }

    fn path(&self) -> String {
        format!("/dev/dax{}.0", self.number)
    }

    fn spans(&self) -> Vec<(Port, Span)> {
        self.loans.iter().map(|it| (it.port.clone(), Span { size: self.each, ..it.span })).collect()
    }

    fn belongs_to(&self, item: &MemoryItem) -> bool {
        self.loans.iter().any(|loan| item.pieces.iter().any(|piece| is_at(loan, piece, item)))
    }
}

fn is_at(loan: &Loan, piece: &PieceItem, item: &MemoryItem) -> bool {
    loan.slot == piece.slot && (loan.slot.is_some() || loan.tag == Some(item.tag))
}

impl Hardware {
    fn loans_for(&self, host: &HostName, item: &MemoryItem) -> Vec<Option<&Loan>> {
        let upstream = self.cxl.upstream(host);
        let serial = |loan: &Loan| self.cxl.endpoint(&loan.port).and_then(|it| it.serial.as_ref());
        let find = |piece: &PieceItem| {
            let mut here = self.cxl.loans().filter(|it| Some(&it.upstream) == upstream);
            let is_it = |loan| piece.serial.is_none() || serial(loan) == piece.serial.as_ref();
            here.find(|it| is_at(it, piece, item) && is_it(it))
        };
        item.pieces.iter().map(find).collect()
    }

    pub(super) fn look_at_memory(&self, host: &HostName, item: &MemoryItem) -> Sight {
        let (server, loans) = (&self.servers[host], self.loans_for(host, item));
        let mut mapping = Mapping {
            missing: loans.contains(&None).then(|| "the kernel to find it".to_owned()),
            ..Mapping::default()
        };
        if loans.iter().flatten().any(|loan| loan.span.size < item.each.0) {
            mapping.obstacle = Some("the kernel has found a smaller piece".to_owned());
        }
        if server.facts.memory.auto_online.as_deref() != Some("offline") {
            mapping.obstacle = Some("the kernel would put it online by itself".to_owned());
        }
        // What is in a piece's place, but from another device, is left alone unless it is stale.
        let is_ours = |it: &&MappedRange| {
            it.belongs_to(item)
                && (it.is_stale || it.loans.iter().any(|it| loans.contains(&Some(it))))
        };
        if let Some(range) = server.condition.ranges.iter().find(is_ours) {
            let is_ram = matches!(range.exposure, Exposure::Ram { .. });
            let is_as_asked =
                range.each == item.each.0 && range.loans.iter().map(Some).eq(loans.iter().copied());
            let place = Mapped {
                numa_node: (item.mode == MemoryMode::Ram).then_some(NODE),
                device_path: (item.mode == MemoryMode::Dax).then(|| range.path()),
                position: range.position,
            };
            mapping.range = match range.exposure {
                _ if range.is_fixed => Range::Fixed,
                exposure if range.is_stale || !is_as_asked => Range::Broken(exposure),
                exposure => Range::Whole { instance: range.instance, exposure, place },
            };
            let user = format!("process 4242 (python) has {} mapped", range.path());
            mapping.users.extend((range.has_job && !is_ram).then_some(user));
        }
        Sight::Mapping(mapping.into())
    }

    fn blocks(&self, host: &HostName, bytes: u64) -> u32 {
        let block = self.servers[host].facts.memory.block_bytes.map_or(1 << 30, |it| it.0.max(1));
        (bytes / block).try_into().unwrap_or(u32::MAX)
    }

    /// Like Linux, it uses its decoders as a stack, and none while there is a gap in that.
    fn next_decoder(&self, host: &HostName, loans: &[Loan]) -> Result<Option<u32>, Setback> {
        let server = &self.servers[host];
        let Some(most) = server.facts.memory.max_ranges.filter(|_| loans[0].slot.is_some()) else {
            return Ok(None);
        };
        let live = server.condition.ranges.iter().filter(|range| !range.is_stale);
        let used: Vec<_> = live.filter_map(|range| range.position).collect();
        let next = used.iter().max().map_or(0, |top| top + 1);
        let refusal = || Setback::Failed("no decoder can be had, in order".to_owned());
        (next < most && next as usize == used.len()).then_some(Some(next)).ok_or_else(refusal)
    }

    fn map(
        &mut self,
        host: &HostName,
        loans: Vec<Loan>,
        each: u64,
        tag: Uuid,
    ) -> Result<(), Setback> {
        let position = self.next_decoder(host, &loans)?;
        self.counter += 1;
        let (instance, offline) = (self.counter, self.blocks(host, each * loans.len() as u64));
        let ranges = &mut self.server(host).condition.ranges;
        let number = (0..=ranges.len()).find(|it| ranges.iter().all(|range| range.number != *it));
        let (exposure, number) = (Exposure::Ram { online: 0, offline }, number.unwrap_or_default());
        let (has_job, is_stale, is_fixed) = Default::default();
        ranges.push(MappedRange {
            instance,
            number,
            position,
            loans,
            each,
            tag,
            exposure,
            has_job,
            is_stale,
            is_fixed,
        });
        Ok(())
    }

    /// A kernel starts with no ranges, but for those that a greedy firmware makes.
    pub(super) fn boot_memory(&mut self, host: &HostName) {
        let server = self.server(host);
        server.condition.ranges.clear();
        let is_greedy = server.condition.is_on && server.facts.memory.firmware_takes_memory;
        let lent = self
            .cxl
            .loans()
            .filter(|it| is_greedy && Some(&it.upstream) == self.cxl.upstream(host));
        for loan in lent.cloned().collect::<Vec<_>>() {
            let (size, tag) = (loan.span.size, loan.tag.unwrap_or(Uuid([0; 16])));
            let _ = self.map(host, vec![loan], size, tag);
        }
        for range in &mut self.server(host).condition.ranges {
            (range.is_fixed, range.exposure) = (true, Exposure::Ram { online: 1, offline: 0 });
        }
    }

    pub(super) fn work_on_memory(
        &mut self,
        host: &HostName,
        item: &MemoryItem,
        step: MemoryStep,
    ) -> StepResult {
        let gone = || Setback::Unable("it has gone".to_owned());
        let at = self.servers[host].condition.ranges.iter().position(|it| it.belongs_to(item));
        let Some(at) = at.filter(|_| step != MemoryStep::Map) else {
            let loans = self.loans_for(host, item).into_iter().map(Option::<&Loan>::cloned);
            let loans =
                loans.collect::<Option<_>>().filter(|_| step == MemoryStep::Map && at.is_none());
            self.map(host, loans.ok_or_else(gone)?, item.each.0, item.tag)?;
            return Ok(None);
        };
        let range = self.servers[host].condition.ranges[at].clone();
        let (all, spans) =
            (self.blocks(host, range.each * range.loans.len() as u64), range.spans());
        let has = |flaw| spans.iter().any(|(port, _)| self.cxl.modules[port].flaws.contains(&flaw));
        let fail = |why: String| Err(Setback::Failed(format!("{why} (a simulated fault)")));
        let is_online = matches!(range.exposure, Exposure::Ram { online: 1.., .. });
        let (exposure, result) = match step {
            MemoryStep::Online | MemoryStep::Open | MemoryStep::Zero if range.is_stale => {
                return Err(gone());
            }
            MemoryStep::Online if all == 0 => return fail("no whole block fits in it".to_owned()),
            MemoryStep::Online | MemoryStep::Open if has(Flaw::Driver) && !is_online => {
                return fail("its driver would not take it".to_owned());
            }
            MemoryStep::Open | MemoryStep::Block | MemoryStep::Zero | MemoryStep::Unmap
                if is_online =>
            {
                return fail("it is online".to_owned());
            }
            MemoryStep::Online => (Exposure::Ram { online: all, offline: 0 }, Ok(None)),
            MemoryStep::Offline if range.has_job => {
                let offline = 8.min(all.saturating_sub(1));
                let why = format!("memory block {} will not go offline", 4096 + offline);
                (Exposure::Ram { online: all - offline, offline }, fail(why))
            }
            MemoryStep::Offline => (Exposure::Ram { online: 0, offline: all }, Ok(None)),
            MemoryStep::Open => (Exposure::Dax, Ok(None)),
            MemoryStep::Block => (Exposure::Blocked, Ok(None)),
            MemoryStep::Zero if has(Flaw::Wipe) => {
                return fail("what was written before can still be read".to_owned());
            }
            MemoryStep::Zero => {
                (range.exposure, Ok(Some("zeros written, read back (simulated)".to_owned())))
            }
            MemoryStep::Map | MemoryStep::Unmap => (Exposure::Hidden, Ok(None)),
        };
        self.server(host).condition.ranges[at].exposure = exposure;
        if range.has_job && matches!(step, MemoryStep::Zero | MemoryStep::Unmap) {
            self.deeds.push(Deed::Hurt(spans[0].0.clone(), "unmapped, or zeroed,"));
        }
        match step {
            MemoryStep::Unmap => drop(self.server(host).condition.ranges.remove(at)),
            MemoryStep::Zero => spans.iter().for_each(|(port, span)| self.clear(port, *span)),
            MemoryStep::Online => self.touch(&range),
            _ => {}
        }
        result
    }

    /// Its user reads it all, and writes to it.
    fn touch(&mut self, range: &MappedRange) {
        for (port, span) in range.spans() {
            let found = self.cxl.module(&port).write(span, Some(range.tag));
            self.deeds.push(Deed::Read { port, by: range.tag, found });
        }
    }

    /// Starts or ends a job on each range that has chunks of a device. Returns whether there was one.
    pub fn set_memory_job(&mut self, port: &Port, is_running: bool) -> bool {
        let ranges = self.servers.values_mut().flat_map(|server| &mut server.condition.ranges);
        let mut used = Vec::new();
        for range in ranges.filter(|it| it.loans.iter().any(|loan| loan.port == *port)) {
            range.has_job = is_running && (range.has_job || range.is_open());
            used.extend((is_running && range.is_open()).then(|| range.clone()));
        }
        used.iter().for_each(|range| self.touch(range));
        !is_running || !used.is_empty()
    }
}
