//! The promises, checked against the hardware. It reads the database only to learn what has been
//! claimed and what users have asked for, never what the director believes of a device.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::{DeviceId, Kind, Port};
use laneyard_core::records::{Device, Goal, Record};
use laneyard_core::{Action, Change, Model, view};

use super::Outstanding;
use crate::hardware::{Deed, Hardware};

/// Starts the message of the panic that a broken promise causes.
pub const BROKEN: &str = "a promise is broken";

type Place = (Port, usize);

#[derive(Clone, Default)]
pub(super) struct Judge {
    /// A mark for each card's present users. It lasts through moves, until the card is given up
    /// or its volume deleted.
    users: BTreeMap<Port, u64>,
    marks: u64,
    /// Drives whose data someone has agreed to lose.
    consent: BTreeSet<Place>,
    /// Drives put in behind a composition's back, which it can read until their serial is known.
    planted: BTreeMap<Place, u64>,
    /// Drives with checkpoints, until a volume has them.
    tiered: BTreeSet<Place>,
    forced: BTreeSet<Port>,
    /// Bindings that this database never ordered, or has disowned.
    foreign: BTreeSet<Port>,
}

fn behind<'a>(model: &'a Model, port: &'a Port) -> impl Iterator<Item = &'a Device> {
    view::devices(model, None).filter(move |device| device.place.port == *port)
}

fn place(device: &Device) -> Place {
    (device.place.port.clone(), device.place.index)
}

fn goal(model: &Model, id: DeviceId) -> Option<&Goal> {
    model.allocation(id).filter(|it| it.composition().is_some()).map(|it| &it.goal)
}

impl Judge {
    pub(super) fn is_forced(&self, port: &Port) -> bool {
        self.forced.contains(port)
    }

    pub(super) fn new_mark(&mut self) -> u64 {
        self.marks += 1;
        self.marks
    }

    pub(super) fn note_commit(
        &mut self,
        before: &Model,
        after: &Model,
        changes: &[Change],
        request: Option<&Action>,
    ) {
        let is_about_lending = |change: &Change| {
            let (Change::Insert(record) | Change::Update(record) | Change::Delete(record)) = change;
            matches!(record, Record::Allocation(_) | Record::Claim(_))
        };
        if request.is_none() && !changes.iter().any(is_about_lending) {
            return;
        }
        let (users, forced) = (std::mem::take(&mut self.users), std::mem::take(&mut self.forced));
        let is_by_force =
            matches!(request, Some(Action::Reclaim(_) | Action::Decompose { force: true, .. }));
        for device in view::devices(after, None) {
            let port = &device.place.port;
            let has_users = goal(after, device.id).is_some() || device.volume.is_some();
            if has_users && !self.users.contains_key(port) {
                let mark = users.get(port).copied().unwrap_or_else(|| self.new_mark());
                self.users.insert(port.clone(), mark);
            }
            if after.claim(device.id).is_some_and(|it| it.is_forced)
                && (is_by_force || forced.contains(port))
            {
                self.forced.insert(port.clone());
            }
            // A restored database may have ordered a bind before it learnt that it was behind.
            let is_disowned = before.claim(device.id).is_some() && after.claim(device.id).is_none();
            let was_frozen = before.fabric(&device.place.fabric).is_ok_and(|it| it.frozen);
            if is_disowned && was_frozen && matches!(request, Some(Action::AdoptFabric { .. })) {
                self.foreign.insert(port.clone());
                // Its mount is forgotten, and what is on it is for the operator to save.
                self.tiered.remove(&place(device));
            }
            if device.volume.is_some() {
                self.tiered.remove(&place(device));
            }
            if device.volume.is_some() && device.present {
                self.consent.remove(&place(device));
            } else if request.is_some_and(|action| gives_up(action, device, before, after))
                || leaves_the_queue_with(device, before, after)
            {
                self.consent.insert(place(device));
            }
        }
    }

    /// Whoever lets a grace period run out has given up the data.
    pub(super) fn note_expiries(
        &mut self,
        before: &Model,
        changes: &[Change],
        now: jiff::Timestamp,
    ) {
        for change in changes {
            if let Change::Delete(Record::Volume(volume)) = change
                && volume.expires_at.is_some_and(|end| end <= now)
            {
                let is_its = |it: &&Device| it.volume.as_ref() == Some(&volume.key);
                self.consent.extend(view::devices(before, None).filter(is_its).map(place));
            }
        }
    }

    /// Consent is left as it is: it is about the data that is there now.
    pub(super) fn note_restore(&mut self, then: Self, restored: &Model, hardware: &mut Hardware) {
        (self.users, self.forced) = (then.users, then.forced);
        self.tiered.clear();
        for port in hardware.bound_ports() {
            let card = hardware.card(&port);
            let mut claims = behind(restored, &port).filter_map(|it| restored.claim(it.id));
            // Nothing can tell one user of a host from another that the database has forgotten.
            if claims
                .any(|claim| Some(&claim.upstream) == card.bound.as_ref().map(|it| &it.upstream))
            {
                card.units.iter_mut().for_each(|unit| unit.data = None);
            }
            drop(claims);
            self.foreign.insert(port);
        }
    }

    pub(super) fn note_checkpoint(&mut self, drives: Vec<Place>) {
        self.tiered.extend(drives);
    }

    pub(super) fn note_foreign(&mut self, port: &Port) {
        self.foreign.insert(port.clone());
    }

    pub(super) fn note_swap(&mut self, place: Place) {
        self.consent.remove(&place);
        self.planted.extend(self.users.get(&place.0).map(|mark| (place, *mark)));
    }

    /// Whoever adopts a device takes its data with it.
    pub(super) fn note_adoption(&mut self, port: &Port, hardware: &mut Hardware) {
        hardware
            .card(port)
            .units
            .iter_mut()
            .for_each(|unit| unit.data = unit.data.and(self.users.get(port).copied()));
    }

    /// A job reads its device and writes to it.
    pub(super) fn note_job(&mut self, place: Place, hardware: &mut Hardware, stored: &Model) {
        let (port, index) = &place;
        let Some(&mark) = self.users.get(port).filter(|it| self.planted.get(&place) != Some(it))
        else {
            return;
        };
        let unit = &mut hardware.card(port).units[*index];
        let device = behind(stored, port)
            .find(|it| it.place.index == *index && goal(stored, it.id).is_some());
        // A binding from a lost history is not the composition's that the database names.
        let Some(device) = device.filter(|_| matches!(unit.kind, Kind::Nvme | Kind::Gpu)) else {
            return;
        };
        if self.foreign.contains(port) && unit.data.is_some_and(|data| data != mark) {
            return;
        }
        assert!(
            unit.data.replace(mark).is_none_or(|data| data == mark),
            "{BROKEN}: a job read another user's data on {port}"
        );
        if matches!(goal(stored, device.id), Some(Goal::Keep(_))) {
            self.consent.remove(&place);
        }
    }

    /// `command` is the one that the switch has just carried out, if any.
    pub(super) fn examine(
        &mut self,
        hardware: &mut Hardware,
        stored: &Model,
        command: Option<&Outstanding>,
    ) {
        let is_waived = command.is_some_and(|it| it.is_forced || it.is_lost);
        self.foreign.extend(command.filter(|it| it.is_lost).map(|it| it.port.clone()));
        for deed in std::mem::take(&mut hardware.deeds) {
            match deed {
                Deed::Hurt(..) | Deed::ChangedLive(_) if is_waived => {}
                Deed::Hurt(port, how) => panic!("{BROKEN}: {port} was {how} while in use"),
                Deed::ChangedLive(port) => panic!(
                    "{BROKEN}: {port} came or went on a host that was on, and cannot hot-plug"
                ),
                Deed::Cleared { .. } | Deed::Read { .. } => {}
                Deed::Erased { port, index, data, unsent_checkpoints } => {
                    assert!(
                        !self.tiered.remove(&(port.clone(), index)) || unsent_checkpoints == 0,
                        "{BROKEN}: {port} was erased with a checkpoint that had not been sent"
                    );
                    let is_drive = hardware.cards[&port].units[index].kind == Kind::Nvme;
                    let is_asked = self.consent.contains(&(port.clone(), index));
                    assert!(
                        data.is_none() || !is_drive || is_asked,
                        "{BROKEN}: {port} was erased, and nobody had asked"
                    );
                }
            }
        }
        self.foreign.retain(|port| hardware.cards[port].bound.is_some());
        for (port, card) in hardware.cards.iter().filter(|(port, _)| !self.foreign.contains(port)) {
            let Some(bound) = &card.bound else { continue };
            let mut claims = behind(stored, port).filter_map(|device| stored.claim(device.id));
            assert!(
                claims.any(|claim| claim.upstream == bound.upstream),
                "{BROKEN}: {port} is visible to the host at {}, which holds no claim on it",
                bound.upstream
            );
        }
    }
}

/// Whether a request agrees to the loss of a drive's data.
fn gives_up(action: &Action, device: &Device, before: &Model, after: &Model) -> bool {
    let is_going =
        |model| matches!(goal(model, device.id), None | Some(Goal::Retire(_) | Goal::Release));
    let owner = before.allocation(device.id).and_then(|it| it.composition());
    match action {
        // Scratch that is never ready goes with a rollback.
        Action::Compose { .. } if owner.is_none() => !is_going(after),
        Action::Decompose { key, .. }
        | Action::Compose { key, allow_erase: true, .. }
        | Action::Remove { key, allow_erase: true, .. } => owner == Some(key) && is_going(after),
        Action::Reclaim(_) => owner.is_some() && !is_going(before) && is_going(after),
        Action::Erase(named) => before.device(named).is_ok_and(|it| it.id == device.id),
        Action::DeleteVolume { key, .. } => {
            before.device(&device.id.into()).is_ok_and(|it| it.volume.as_ref() == Some(key))
        }
        Action::AdoptFabric { erase_drives, .. } => {
            *erase_drives && goal(after, device.id).is_none()
        }
        _ => false,
    }
}

/// A queued request agrees to a rollback as any other does, only earlier.
fn leaves_the_queue_with(device: &Device, before: &Model, after: &Model) -> bool {
    let owner = after.allocation(device.id).and_then(|it| it.composition());
    owner.is_some_and(|key| before.composition(key).is_ok_and(|it| it.ticket.is_some()))
}
