//! Memory on a fabric whose recent past the database has lost. Nothing here ends a loan.

use laneyard_api::agent::AgentId;
use laneyard_api::rest::Phase;
use laneyard_api::{FabricName, Problem};

use super::{banks, waste};
use crate::director::withholding;
use crate::model::records::{Aim, Bank, Composition, Dirt, Holder, Piece};
use crate::model::{Model, Transaction};

/// Keeps only the banks that were at rest and are lent as recorded. All other chunks may have been
/// given to someone since, so they wait for an administrator.
pub(in crate::director) fn reconcile(tx: &mut Transaction, fabric: &FabricName, problem: &Problem) {
    let generation = tx.new_generation;
    for bank in tx.banks_at(&AgentId::Fabric(fabric.clone())).cloned().collect::<Vec<_>>() {
        if is_borne_out(tx, &bank) {
            let order = bank.order.map(|(want, _)| (want, generation));
            tx.put(Bank { fabric_generation: generation, order, ..bank });
            continue;
        }
        banks::record(tx, "claim.dropped", &bank, "is out of date, and dropped");
        if let Some(key) = bank.owner.as_ref().filter(|_| bank.aim != Aim::Release) {
            let owner = Composition::clone(&tx.compositions[key]);
            tx.put(Composition {
                has_lost_devices: true,
                last_error: Some(problem.clone()),
                ..owner
            });
        }
        tx.delete(bank);
    }
    for id in tx.memory_in(fabric).map(|(device, _)| device.id).collect::<Vec<_>>() {
        let is_doubted = |piece: &&Piece| match &piece.holder {
            Holder::Bank(bank) => !tx.banks.contains_key(bank),
            Holder::Waste(_) => true,
            Holder::Region(_) => false,
        };
        let doubted: Vec<_> = tx.pieces_on(id).filter(is_doubted).cloned().collect();
        doubted.into_iter().for_each(|piece| tx.delete(piece));
        waste::distrust(tx, id, tx.devices[&id].whole_span());
        if tx.pieces_on(id).any(|piece| tx.banks_with(piece).is_empty()) {
            tx.change_device(id, |device| device.dirt = Some(Dirt::default()));
            let why = "the database was restored, so its chunks may hold someone's data";
            withholding::quarantine(tx, id, why.to_owned());
        }
    }
}

fn is_borne_out(model: &Model, bank: &Bank) -> bool {
    let is_lent = |seat: &crate::model::records::Seat| {
        let ours = model.loan(bank, seat);
        let mut loans = model.loans_of(&model.devices[&seat.device]);
        loans.any(|it| it.is(&ours) && (it.slot, it.access) == (ours.slot, ours.access))
    };
    (bank.aim, bank.phase) == (Aim::Keep, Phase::Ready)
        && bank.is_wanted()
        && bank.seats.iter().all(is_lent)
}
