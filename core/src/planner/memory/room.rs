//! A host's room for memory: its kernel's settings, its CXL window and its ports. What is leaving
//! still takes up room.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::limits::PIECES_PER_HOST;
use laneyard_api::{
    Adapter, ByteSize, DECODER_BYTES, FabricName, Finding, FindingCode, HostMemory, HostName,
    MemoryFacts, MemoryMode, MemoryRequest, Partitioning, Severity, Span,
};

use super::Draft;
use super::decoders::Decoders;
use super::stock::{Cut, granule};
use crate::model::Model;
use crate::model::records::{Device, Host, Seat, Terms};
use crate::planner::pool::View;

/// What keeps a host from taking memory that it could give back. Nothing, until it has reported.
pub(crate) fn hindrances(host: &Host) -> Vec<Finding> {
    let (name, mut found) = (&host.name, Vec::new());
    let mut add = |code: FindingCode, detail: String, fix: &str, needs_reboot| {
        found.push(Finding { needs_reboot, ..code.found(Severity::Warning, detail, fix) });
    };
    if host.changes_only_while_off() {
        let detail =
            format!("{name} changes only while it is off, and memory is lent to running hosts");
        add(FindingCode::MemoryHotPlug, detail, "Run an agent on it, with `hot_plug` on", false);
        return found;
    }
    let Some(memory) = host.facts.as_ref().map(|facts| &facts.memory) else { return found };
    if memory.window_bytes.0 == 0 {
        let detail = format!("{name} has no CXL window for memory that is added while it runs");
        let fix = "Turn on CXL hot-plug in its firmware setup, and load the cxl_acpi module";
        add(FindingCode::CxlWindow, detail, fix, true);
    } else if memory.block_bytes.is_none() {
        let detail = format!("the kernel of {name} cannot add or remove memory");
        add(FindingCode::MemoryHotPlug, detail, "Boot one with CONFIG_MEMORY_HOTREMOVE", true);
    } else if memory.auto_online.as_deref() != Some("offline") {
        let setting = memory.auto_online.as_deref().unwrap_or("unknown");
        let detail = format!(
            "{name} puts new memory online by itself (auto_online_blocks is {setting}), so it might \
             never come back"
        );
        let fix = "Run `echo offline > /sys/devices/system/memory/auto_online_blocks`, and keep it \
                   so with the kernel option `memhp_default_state=offline`";
        add(FindingCode::AutoOnline, detail, fix, false);
    }
    if memory.firmware_takes_memory {
        let detail = format!(
            "the firmware of {name} makes ordinary RAM of CXL memory, so after a restart it could \
             not come back"
        );
        let fix = "Boot with UEFI, and have the firmware mark CXL memory as special-purpose \
                   (EFI_MEMORY_SP); that may take an update";
        add(FindingCode::FirmwareMemory, detail, fix, true);
    }
    found
}

/// How much a host maps at a time. Dax is rounded like RAM, so that what follows it stays aligned.
pub(crate) fn step_of(host: &Host) -> u64 {
    let block = host.facts.as_ref().and_then(|facts| facts.memory.block_bytes);
    block.and_then(|it| it.0.checked_next_power_of_two()).unwrap_or(0).clamp(DECODER_BYTES, 1 << 40)
}

#[derive(Clone)]
pub(super) struct Room<'a> {
    pub(super) host: &'a Host,
    pub(super) step: u64,
    pub(super) window: u64,
    /// Of the window.
    pub(super) used: u64,
    pieces: usize,
    decoders: Option<Decoders>,
    takes_extents: bool,
    /// With the ports that are free.
    adapters: BTreeMap<&'a FabricName, (&'a Adapter, Vec<u16>)>,
}

impl<'a> Room<'a> {
    pub(super) fn new(model: &'a Model, name: &HostName, view: View) -> Self {
        let host = &*model.hosts[name];
        let memory: Option<&HostMemory> = host.facts.as_ref().map(|facts| &facts.memory);
        let banks = || model.banks_on(name).filter(|_| view == View::Now);
        let free = |(fabric, adapter): (&'a FabricName, &'a Adapter)| {
            let seats = banks().filter(|it| it.fabric == *fabric).flat_map(|bank| &bank.seats);
            let report = model.fabric_report(fabric).filter(|_| view == View::Now);
            let loans = report.into_iter().flat_map(|report| &report.loans);
            let lent = loans.filter(|it| it.upstream == adapter.port).map(|loan| loan.slot);
            let taken: BTreeSet<_> = seats.map(|seat| seat.slot).chain(lent).flatten().collect();
            let free = adapter.memory_slots.iter().rev().filter(|slot| !taken.contains(slot));
            (fabric, (adapter, free.copied().collect()))
        };
        Self {
            host,
            step: step_of(host),
            window: memory.map_or(u64::MAX, |it| it.window_bytes.0),
            used: banks().map(|bank| bank.total(bank.each)).sum(),
            pieces: banks().map(|bank| bank.seats.len()).sum(),
            decoders: if view == View::Now {
                Decoders::now(model, host)
            } else {
                Decoders::idle(host)
            },
            takes_extents: memory.is_none_or(|it| it.takes_extents),
            adapters: model.adapters(name).into_iter().map(free).collect(),
        }
    }

    pub(super) fn fabrics(&self) -> impl Iterator<Item = &'a FabricName> + use<'a, '_> {
        self.adapters.keys().copied()
    }

    /// The first of its hindrances, with the fix.
    pub(super) fn hindrance(&self) -> Option<String> {
        hindrances(self.host).first().map(|found| format!("{}. {}", found.detail, found.fix))
    }

    /// Why it cannot take so many more pieces of a device like this one.
    pub(super) fn obstacle(
        &self,
        device: &Device,
        facts: &MemoryFacts,
        count: usize,
    ) -> Option<String> {
        let (name, fabric) = (&self.host.name, &device.place.fabric);
        Some(match self.adapters.get(fabric) {
            None => format!("{name} is not cabled to fabric {fabric}"),
            _ if self.pieces + count > PIECES_PER_HOST => {
                format!("{name} would be over the limit of {PIECES_PER_HOST} pieces")
            }
            _ if facts.partitioning == Partitioning::Dynamic && self.takes_extents => return None,
            _ if facts.partitioning == Partitioning::Dynamic => {
                format!("the kernel of {name} cannot take dynamic capacity")
            }
            Some((adapter, free)) if free.len() < count => format!(
                "each piece takes one of the {} of {name}, and too few are left",
                laneyard_api::count_of(adapter.memory_slots.len(), "CXL port")
            ),
            Some(_) => return self.decoders.as_ref()?.obstacle(self.host),
        })
    }

    /// Gives each piece a port. `obstacle` has said that there are enough.
    pub(super) fn seat(
        &mut self,
        cut: &Cut,
        (nth, request): (usize, &MemoryRequest),
    ) -> Option<Draft> {
        let fabric = &cut.pieces.first()?.0.place.fabric;
        let (adapter, free) = self.adapters.get_mut(fabric)?;
        let seat = |&(device, span): &(&Device, Span)| {
            let is_extent = device.memory.as_ref()?.partitioning == Partitioning::Dynamic;
            let slot = if is_extent { None } else { Some(free.pop()?) };
            Some(Seat { device: device.id, port: device.place.port.clone(), span, slot })
        };
        let seats: Vec<Seat> = cut.pieces.iter().map(seat).collect::<Option<_>>()?;
        self.decoders.iter_mut().for_each(|it| it.used += u32::from(seats[0].slot.is_some()));
        (self.used, self.pieces) = (self.used + cut.size(), self.pieces + cut.pieces.len());
        let (request, fabric, upstream) =
            (Terms::of(request), fabric.clone(), adapter.port.clone());
        Some(Draft { request, nth, fabric, upstream, seats, each: ByteSize(cut.each) })
    }
}

/// A bank in which a host could zero these chunks, or as many of the first as its window holds.
pub(crate) fn room_to_zero(
    model: &Model,
    host: &HostName,
    device: &Device,
    span: Span,
) -> Result<Draft, String> {
    let mut room = Room::new(model, host, View::Now);
    let facts = device.memory.as_ref().ok_or("its driver no longer describes it")?;
    if let Some(why) =
        hindrances(room.host).pop().map(|it| it.detail).or(room.obstacle(device, facts, 1))
    {
        return Err(why);
    }
    let (left, granule) = (room.window.saturating_sub(room.used), granule(facts, DECODER_BYTES));
    let size = if span.size <= left { span.size } else { left / granule * granule };
    let request = MemoryRequest { mode: MemoryMode::Dax, ..MemoryRequest::of(ByteSize(size)) };
    let cut = Cut { pieces: vec![(device, Span { size, ..span })], each: size };
    room.seat(&cut, (0, &request))
        .filter(|_| size > 0)
        .ok_or_else(|| format!("the CXL window of {host} has no room for them"))
}
