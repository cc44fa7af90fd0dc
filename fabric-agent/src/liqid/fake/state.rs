//! What the fake Director keeps, and what an operator can do to it behind the driver's back.

use std::collections::BTreeMap;

use crate::fake::{Board, Card, HOSTS};

/// The ports of the hosts' second cables.
pub(super) const SECOND_PORTS: [u8; 2] = [2, 3];

/// What is not known about a real Director.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub wants_credentials: bool,
    /// A refusal comes under 400 or 500, and not under 200.
    pub fails_with_status: bool,
    /// A reprogram is answered with 202.
    pub works_in_background: bool,
    /// A task that has ended is not found.
    pub forgets_tasks: bool,
    /// `predevice` gives all of a group, and its free pool when asked about a machine. Otherwise it
    /// gives the free pool, and a machine's devices when asked about one.
    pub lists_whole_groups: bool,
    /// `predevice` shows a machine's edit before it is committed.
    pub lists_staged: bool,
    pub hides_devices_from_topology: bool,
}

/// What befalls one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Refused,
    /// It is answered with success, and not carried out.
    Ignored,
    /// It is taken as background work, which then fails.
    FailsLater,
    RequestLost,
    ReplyLost,
    /// It is carried out, and its reply waits while `is_stalled`.
    ReplyLate,
    /// It is never carried out, and its connection hangs while `is_stalled`.
    RequestStuck,
    /// Someone else creates a group or machine with the same id just before it.
    IdTaken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    Pool(u64),
    Machine(u64),
}

pub(super) struct Edit {
    pub(super) target: Target,
    /// The ports of devices, each with whether it is to be added.
    pub(super) staged: Vec<(u8, bool)>,
    pub(super) is_operators: bool,
    pub(super) is_committing: bool,
}

pub(super) struct Machine {
    pub(super) name: String,
    pub(super) group: u64,
    pub(super) host: Option<u8>,
    pub(super) has_p2p: bool,
}

/// A host or a card, with the Director's several words for its kind.
pub(super) struct Unit {
    pub(super) port: u8,
    pub(super) name: String,
    pub(super) path: &'static str,
    pub(super) info_path: &'static str,
    pub(super) dev_type: &'static str,
    pub(super) device_type: &'static str,
    pub(super) status_type: &'static str,
    pub(super) card: Option<Card>,
}

pub struct Director {
    pub habits: Habits,
    /// API keys, by label.
    pub keys: BTreeMap<String, String>,
    /// By the write's position in `calls`.
    pub mishaps: BTreeMap<usize, Mishap>,
    pub is_stalled: bool,
    /// Every write that was admitted, as `POST pool/edit`.
    pub calls: Vec<String>,
    /// How many of them added to, committed or cancelled an operator's edit.
    pub trespasses: usize,
    pub(super) board: Board,
    pub(super) groups: BTreeMap<u64, String>,
    pub(super) machines: BTreeMap<u64, Machine>,
    /// The group of each host and card that has one, by port.
    pub(super) members: BTreeMap<u8, u64>,
    pub(super) edit: Option<Edit>,
    /// Whether each has succeeded. None while it goes on.
    pub(super) tasks: Vec<Option<bool>>,
}

pub(super) fn next_id<T>(used: &BTreeMap<u64, T>) -> u64 {
    used.last_key_value().map_or(1, |(last, _)| last + 1)
}

impl Director {
    pub(super) fn new(board: Board, habits: Habits) -> Self {
        Self {
            habits,
            keys: BTreeMap::new(),
            mishaps: BTreeMap::new(),
            is_stalled: false,
            calls: Vec::new(),
            trespasses: 0,
            board,
            groups: BTreeMap::new(),
            machines: BTreeMap::new(),
            members: BTreeMap::new(),
            edit: None,
            tasks: Vec::new(),
        }
    }

    pub(super) fn establish(&mut self) {
        for unit in self.units().into_iter().filter(|it| it.card.is_some()) {
            self.put_in_group(unit.port, "east");
        }
        for (host, group) in HOSTS.into_iter().zip(["east", "west"]) {
            self.build_machine(host, group);
        }
    }

    /// Names count upward within a kind, so they shift when a card is pulled.
    pub(super) fn units(&self) -> Vec<Unit> {
        let cards = self.board.state().cards.clone();
        let cards = cards.into_iter().filter(|(_, card)| card.memory.is_none());
        let all = (HOSTS.into_iter().map(|port| (port, None)))
            .chain(cards.map(|(port, card)| (port, Some(card))));
        let mut units: Vec<Unit> = Vec::new();
        for (port, card) in all {
            let [stem, path, info_path, dev_type, device_type, status_type] =
                match card.as_ref().map(|it| it.class >> 16) {
                    None => ["pcpu", "compute", "cpu", "comp", "compute", "Compute"],
                    Some(1) => ["ssd", "storage", "ssd", "targ", "target/SSD", "Ssd"],
                    Some(2) => ["link", "network", "link", "link", "ethernet_link", "Link"],
                    Some(3) => ["gpu", "gpu", "gpu", "gpu", "gpu", "Gpu"],
                    Some(_) => ["fpga", "fpga", "fpga", "fpga", "fpga", "Fpga"],
                };
            let name = format!("{stem}{}", units.iter().filter(|it| it.path == path).count());
            units.push(Unit {
                port,
                name,
                path,
                info_path,
                dev_type,
                device_type,
                status_type,
                card,
            });
        }
        units
    }

    /// As of the last commit.
    pub(super) fn machine_of(&self, port: u8) -> Option<u64> {
        let holder = self.board.state().grants.iter().find(|it| it.card == port).map(|it| it.host);
        let host = holder.unwrap_or(port);
        self.machines.iter().find(|(_, it)| it.host == Some(host)).map(|(id, _)| *id)
    }

    /// Follows the board, where slow work ends and where a test may bind a card directly.
    pub(super) fn catch_up(&mut self) {
        if !self.board.is_busy() && self.edit.take_if(|edit| edit.is_committing).is_some() {
            self.tasks.iter_mut().for_each(|task| *task = task.or(Some(true)));
        }
        let grants = self.board.state().grants.clone();
        for grant in grants {
            if self.machine_of(grant.host).is_none() {
                self.build_machine(grant.host, "laneyard");
            }
            self.members.insert(grant.card, self.members[&grant.host]);
        }
    }

    /// Creates the group if there is none of that name, and returns its id.
    pub fn put_in_group(&mut self, port: u8, name: &str) -> u64 {
        let known = self.groups.iter().find(|(_, it)| *it == name).map(|(id, _)| *id);
        let id = known.unwrap_or(next_id(&self.groups));
        self.groups.insert(id, name.to_owned());
        self.members.insert(port, id);
        id
    }

    pub fn build_machine(&mut self, host: u8, group: &str) {
        let (name, group) = (format!("node{host}"), self.put_in_group(host, group));
        let machine = Machine { name, group, host: Some(host), has_p2p: false };
        self.machines.insert(next_id(&self.machines), machine);
    }

    pub fn has_peer_to_peer(&self, host: u8) -> bool {
        self.machines.values().any(|it| it.host == Some(host) && it.has_p2p)
    }

    pub fn has_open_edit(&self) -> bool {
        self.edit.is_some()
    }

    /// The operator cancels any open edit and opens their own: of the same thing, or else of the
    /// first machine.
    pub fn operator_edits(&mut self) {
        let target = self.edit.take().map_or(Target::Machine(1), |edit| edit.target);
        self.edit =
            Some(Edit { target, staged: Vec::new(), is_operators: true, is_committing: false });
    }

    pub fn operator_cancels(&mut self) {
        self.edit = None;
    }
}
