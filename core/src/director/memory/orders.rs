//! What agents are told about memory.

use laneyard_api::agent::{
    AgentId, EntryId, Expected, HostEntry, HostItem, HostWant, MemoryEntry, MemoryItem, MemoryTask,
    PieceItem,
};
use laneyard_api::rest::Phase;
use laneyard_api::{ByteSize, FabricName, MemoryMode};

use super::waste;
use crate::model::Model;
use crate::model::records::{Bank, Seat};

pub(in crate::director) fn for_fabric(model: &Model, fabric: &FabricName) -> Vec<MemoryEntry> {
    let banks = model.banks_at(&AgentId::Fabric(fabric.clone())).map(|bank| lending(model, bank));
    let pieces = model.memory_in(fabric).flat_map(|(device, _)| {
        model.pieces_on(device.id).filter(|it| waste::is_ordered(device, it)).filter_map(|piece| {
            let expected = Expected { serial: device.serial.clone(), power_epoch: None };
            let task = MemoryTask::Sanitize(device.place.port.clone(), piece.span, expected);
            Some(MemoryEntry { id: piece.entry(), generation: piece.waste()?.generation, task })
        })
    });
    banks.chain(pieces).collect()
}

fn lending(model: &Model, bank: &Bank) -> MemoryEntry {
    let region = bank.region().map(|key| &model.regions[&key]);
    let loan = |(at, seat): (usize, &Seat)| {
        let serial = model.devices[&seat.device].serial.clone();
        let power_epoch = region.and_then(|region| region.stripes[at].power_epoch);
        (model.loan(bank, seat), Expected { serial, power_epoch })
    };
    let loans = bank.seats.iter().enumerate().map(loan).collect();
    let task = match bank.phase {
        Phase::Binding | Phase::Preparing | Phase::Ready => MemoryTask::Lend(loans),
        Phase::Draining | Phase::Cleaning => MemoryTask::Hold(loans),
        Phase::Unbinding => MemoryTask::Withdraw(loans),
    };
    MemoryEntry { id: bank.id, generation: bank.fabric_generation, task }
}

pub(in crate::director) fn for_host(model: &Model, bank: &Bank) -> Option<HostEntry> {
    let (want, generation) = bank.order?;
    let piece = |seat: &Seat| PieceItem {
        slot: seat.slot,
        serial: model.devices[&seat.device].serial.clone(),
    };
    let mut item = MemoryItem {
        pieces: bank.seats.iter().map(piece).collect(),
        each: bank.each,
        tag: model.tag(bank),
        mode: bank.request.mode,
        access: bank.sharing(),
        owner: bank.request.owner,
    };
    if want == HostWant::Clean {
        (item.each, item.mode, item.owner) =
            (ByteSize(bank.seats[0].span.size), MemoryMode::Dax, None);
    }
    let (id, item) = (EntryId::of_memory(bank.id), HostItem::Memory(item));
    Some(HostEntry { id, generation, want, needs: Vec::new(), item })
}
