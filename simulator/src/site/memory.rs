//! The promises about memory, checked against the hardware as `judge` checks those about devices.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::agent::Loan;
use laneyard_api::rest::CompositionState;
use laneyard_api::{Port, Span, TenantName, Uuid};
use laneyard_core::agent::fabric::MemoryCommand;
use laneyard_core::records::{Aim, Bank, Holder, Record, RegionKey};
use laneyard_core::{Action, Change, Model, view};

use super::BROKEN;
use crate::hardware::{Deed, Hardware};

/// A command that a memory device has taken but not carried out.
#[derive(Clone, Debug)]
pub struct Unfinished {
    pub command: MemoryCommand,
    /// Whether the present run of the fabric agent is waiting for it.
    pub(super) is_awaited: bool,
    /// It was forced, or ordered by a history that the database has since lost or disowned.
    pub(super) is_waived: bool,
}

#[derive(Clone, Default)]
pub(super) struct MemoryJudge {
    /// Loans that this database never ordered, or has disowned.
    foreign: Vec<Loan>,
    /// The users that a restored database has never heard of, by device. Only an administrator can
    /// give up their data.
    forgotten: BTreeMap<Port, BTreeSet<Uuid>>,
    /// Data that its user gave up after the backup was taken. Clearing it may still be under way.
    given_up: Vec<(Port, Span, Uuid)>,
    has_restored: bool,
    /// Whose each mark is. A cleaning job's is nobody's: its host may read what it is to zero.
    tenants: BTreeMap<Uuid, Option<TenantName>>,
}

fn banks_at<'a>(model: &'a Model, port: &'a Port) -> impl Iterator<Item = &'a Bank> {
    let devices =
        view::devices(model, None).filter(move |it| it.memory.is_some() && it.place.port == *port);
    devices.flat_map(|device| model.banks_from(device.id))
}

fn bank_with<'a>(model: &'a Model, loan: &'a Loan) -> Option<&'a Bank> {
    banks_at(model, &loan.port).find(|bank| {
        bank.upstream == loan.upstream
            && bank.seats.iter().any(|it| (&it.port, it.span) == (&loan.port, loan.span))
    })
}

/// The mark that a bank's user leaves.
fn tag(model: &Model, bank: &Bank) -> Option<Uuid> {
    let tenant = bank.owner.as_ref()?.tenant.clone();
    match bank.request.region.clone() {
        Some(name) => model.region(&RegionKey { tenant, name }).ok().map(|region| region.tag),
        None => Some(bank.id),
    }
}

/// The chunks of a device whose data someone still wants, with their mark.
fn wanted(model: &Model, port: &Port) -> Vec<(Span, Uuid)> {
    let devices =
        view::devices(model, None).filter(|it| it.memory.is_some() && it.place.port == *port);
    let pieces = devices.flat_map(|device| model.pieces_on(device.id));
    let wanted = pieces.filter_map(|piece| match &piece.holder {
        Holder::Bank(id) => {
            let bank =
                model.banks_from(piece.device).find(|it| it.id == *id && it.aim != Aim::Release)?;
            Some((Span { size: bank.kept.0, ..piece.span }, *id))
        }
        Holder::Region(key) => Some((piece.span, model.region(key).ok()?.tag)),
        Holder::Waste(_) => None,
    });
    wanted.collect()
}

pub(super) fn is_forced(model: &Model, command: &MemoryCommand) -> bool {
    matches!(command, MemoryCommand::Withdraw(loan) if bank_with(model, loan).is_some_and(|it| it.is_forced))
}

impl MemoryJudge {
    pub(super) fn note_changes(&mut self, model: &Model, changes: &[Change]) {
        for change in changes {
            if let Change::Insert(Record::Bank(bank)) = change {
                let tenant = bank.owner.as_ref().map(|key| key.tenant.clone());
                self.tenants.insert(tag(model, bank).unwrap_or(bank.id), tenant);
            }
        }
    }

    /// Returns whether banks have been disowned.
    pub(super) fn note_request(
        &mut self,
        action: &Action,
        before: &Model,
        after: &Model,
        hardware: &Hardware,
    ) -> bool {
        let by_force = matches!(action, Action::Reclaim(_) | Action::Decompose { force: true, .. });
        for record in after.records().filter(|_| !by_force && !hardware.cxl.modules.is_empty()) {
            let Record::Bank(bank) = record else { continue };
            let was = |it: &Bank| it.id == bank.id && it.is_forced;
            assert!(
                !bank.is_forced || before.banks_from(bank.seats[0].device).any(was),
                "{BROKEN}: {bank} is forced, and nobody had asked"
            );
        }
        match action {
            Action::Erase(device) | Action::Admit { device, .. } => {
                before
                    .device(device)
                    .iter()
                    .for_each(|it| drop(self.forgotten.remove(&it.place.port)));
            }
            Action::AdoptFabric { name, erase_drives } if name.as_str() == super::CXL_NAME => {
                self.forgotten.retain(|_, _| !erase_drives);
                let is_thawed = before.fabric(name).is_ok_and(|fabric| fabric.frozen);
                self.foreign.extend(hardware.cxl.loans().filter(|_| is_thawed).cloned());
                return is_thawed;
            }
            _ => {}
        }
        false
    }

    pub(super) fn note_restore(&mut self, lost: &Model, restored: &Model, hardware: &Hardware) {
        self.has_restored = true;
        for (port, module) in &hardware.cxl.modules {
            let known: Vec<_> = banks_at(restored, port)
                .filter_map(|it| tag(restored, it))
                .chain(wanted(restored, port).into_iter().map(|it| it.1))
                .collect();
            let users =
                wanted(lost, port).into_iter().map(|(_, tag)| tag).filter(|it| !known.contains(it));
            self.forgotten.entry(port.clone()).or_default().extend(users);
            let kept = wanted(lost, port);
            for (span, tag) in wanted(restored, port) {
                let gone = span.without(kept.iter().filter(|it| it.1 == tag).map(|it| it.0));
                self.given_up.extend(gone.into_iter().map(|span| (port.clone(), span, tag)));
            }
            self.foreign.extend(module.loans.iter().cloned());
        }
    }

    pub(super) fn note_foreign(&mut self, loan: Loan) {
        self.foreign.push(loan);
    }

    /// `command` is the one that a device has just carried out, if any.
    pub(super) fn examine(
        &mut self,
        hardware: &mut Hardware,
        stored: &Model,
        command: Option<&Unfinished>,
    ) {
        let is_waived = command.is_some_and(|it| it.is_waived);
        let is_memory = |deed: &mut Deed| match deed {
            Deed::Hurt(port, _) => hardware.cxl.modules.contains_key(port),
            other => matches!(other, Deed::Cleared { .. } | Deed::Read { .. }),
        };
        for deed in hardware.deeds.extract_if(.., is_memory).filter(|_| !is_waived) {
            match deed {
                Deed::Hurt(port, how) => panic!("{BROKEN}: {port} was {how} while in use"),
                Deed::Cleared { port, marks } => self.judge_clearing(&port, &marks, stored),
                Deed::Read { port, by, found } => {
                    self.given_up.retain(|(at, _, tag)| (at, *tag) != (&port, by));
                    // Nothing can tell one user of a host from another that the database has forgotten.
                    let is_lost = |span: Span| {
                        self.has_restored && self.foreign.iter().any(|it| it.touches(&port, span))
                    };
                    let is_fair = self.tenants.get(&by) == Some(&None)
                        || found.iter().all(|(span, mark)| *mark == by || is_lost(*span));
                    assert!(is_fair, "{BROKEN}: a job read another user's data on {port}");
                }
                Deed::ChangedLive(_) | Deed::Erased { .. } => {}
            }
        }
        match command.map(|it| &it.command) {
            Some(MemoryCommand::Lend(loan)) if is_waived => self.foreign.push(loan.clone()),
            Some(MemoryCommand::Lend(loan)) => self.judge_lending(loan, hardware, stored),
            _ => {}
        }
        self.foreign.retain(|loan| hardware.cxl.loans().any(|it| it.is(loan)));
        for loan in hardware.cxl.loans().filter(|loan| !self.foreign.iter().any(|it| it.is(loan))) {
            assert!(
                bank_with(stored, loan).is_some(),
                "{BROKEN}: {loan} is lent, and that host holds no claim on it"
            );
        }
    }

    fn judge_clearing(&self, port: &Port, marks: &[(Span, Uuid)], stored: &Model) {
        let wanted = wanted(stored, port);
        for (span, mark) in marks {
            let given_up = self.given_up.iter().filter(|it| (&it.0, &it.2) == (port, mark));
            let left = span.without(given_up.map(|it| it.1));
            let is_theirs = |theirs: &Span| left.iter().any(|it| it.overlaps(*theirs));
            let is_wanted = wanted.iter().any(|(theirs, tag)| tag == mark && is_theirs(theirs))
                || self.forgotten.get(port).is_some_and(|users| users.contains(mark));
            assert!(!is_wanted, "{BROKEN}: {span} of {port} was erased, and nobody had asked");
        }
    }

    /// A host's root can read what it is lent, whether or not its agent maps it.
    fn judge_lending(&mut self, loan: &Loan, hardware: &Hardware, stored: &Model) {
        let Some(bank) = bank_with(stored, loan) else { return };
        let own = tag(stored, bank);
        let marks = hardware.cxl.modules[&loan.port].marks.iter();
        let mut others =
            marks.filter(|(span, mark)| span.overlaps(loan.span) && Some(*mark) != own);
        let guests = stored.records().filter_map(|record| match record {
            // One that has failed was never given the host, and must be admitted again to get it.
            Record::Composition(it) if it.state == CompositionState::Failed => None,
            Record::Composition(it) if it.shape.hosts.contains(&bank.host) => {
                Some(it.key.tenant.clone())
            }
            _ => None,
        });
        let guests: Vec<_> = guests.filter(|_| own.is_none()).collect();
        let may_see = |(_, mark): &(_, Uuid)| {
            let owner = self.tenants.get(mark).and_then(Option::as_ref);
            own.is_none() && owner.is_none_or(|owner| guests.iter().all(|guest| guest == owner))
        };
        assert!(others.all(may_see), "{BROKEN}: {loan} was lent with another user's data");
    }
}
