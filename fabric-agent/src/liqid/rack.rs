//! One look at the Director: what it has, and who holds it. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::Port;
use laneyard_api::limits::DEVICES_PER_FABRIC;
use serde_json::Value;

use super::api::Api;
use super::topology::{Facing, Topology};
use super::wire::{self, Group, Holding, Machine, SORTS, Sort, Status, Whole};

/// Groups and machines together. Each costs a request in every reading.
const CONTAINERS: usize = 1024;

/// Where the Director keeps a device. Any id is that of a listed group or machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Seat {
    /// In the system's free pool.
    Free,
    /// In a group's free pool.
    Group(u32),
    Machine(u32),
    /// It is listed nowhere or in two places, as when it moves during a reading.
    Unknown,
}

/// To the Director, a host is a device too.
pub(super) struct Device {
    pub(super) sort: &'static Sort,
    pub(super) status: Whole<Status>,
}

pub(super) struct Rack {
    pub(super) topology: Topology,
    /// By name.
    pub(super) devices: BTreeMap<String, Device>,
    pub(super) groups: BTreeMap<u32, Whole<Group>>,
    pub(super) machines: BTreeMap<u32, Whole<Machine>>,
    seats: BTreeMap<String, Seat>,
    /// A machine keeps its host even while the Director gives no status for it.
    hosts: BTreeSet<String>,
}

/// A host's second port is named after its first: `pcpu0-2` goes with `pcpu0`.
pub(super) fn first_port_of(name: &str) -> Option<&str> {
    name.rsplit_once('-').filter(|(_, count)| count.parse::<u8>().is_ok()).map(|(first, _)| first)
}

impl Rack {
    pub(super) async fn read(api: &Api) -> Result<Self, String> {
        let topology = Topology::from_nodes(&api.one::<Vec<Value>>("fabric/topology").await?)?;
        let mut devices = BTreeMap::new();
        for sort in &SORTS {
            let path = format!("status/{}?filter=false", sort.path);
            for status in api.list::<Whole<Status>>(&path).await? {
                if devices.insert(status.name.clone(), Device { sort, status }).is_some() {
                    return Err(format!("`{path}` lists a device with the name of another"));
                }
            }
        }
        let groups = api.list::<Whole<Group>>("group").await?;
        let machines = api.list::<Whole<Machine>>("machine").await?;
        if devices.len() > DEVICES_PER_FABRIC || groups.len() + machines.len() > CONTAINERS {
            return Err(format!(
                "the limits are {DEVICES_PER_FABRIC} devices, and {CONTAINERS} groups and machines"
            ));
        }
        let hosts = devices.iter().filter(|(_, it)| it.sort.is_host());
        let mut rack = Self {
            topology,
            hosts: hosts.map(|(name, _)| name.clone()).collect(),
            devices,
            groups: groups.into_iter().map(|it| (it.grp_id, it)).collect(),
            machines: machines.into_iter().map(|it| (it.mach_id, it)).collect(),
            seats: BTreeMap::new(),
        };
        rack.place_the_rest();
        rack.topology.drop_spare_ports();
        rack.read_holdings(api).await?;
        rack.read_free_pool(api).await?;
        Ok(rack)
    }

    fn place_the_rest(&mut self) {
        let mut sharers = BTreeMap::new();
        for device in self.devices.values() {
            *sharers.entry(device.status.port_gid.0).or_insert(0) += 1;
        }
        for (name, Device { sort, status }) in &self.devices {
            let facing = if sort.is_host() { Facing::Host } else { Facing::Device };
            if sharers[&status.port_gid.0] == 1 {
                self.topology.place(name, facing, status.port_gid);
            }
        }
    }

    /// Accounts differ on what each query lists, so both are asked, and only the rows believed.
    async fn read_holdings(&mut self, api: &Api) -> Result<(), String> {
        let of_groups = self.groups.keys().map(|group| format!("predevice?grp_id={group}"));
        let of_machines = (self.machines.values())
            .map(|it| format!("predevice?grp_id={}&mach_id={}", it.grp_id, it.mach_id));
        for path in of_groups.chain(of_machines).collect::<Vec<_>>() {
            for row in api.list::<Holding>(&path).await? {
                if row.dev_type.as_deref() == Some("comp") {
                    self.topology.place(&row.name, Facing::Host, row.port_gid);
                    self.hosts.insert(row.name.clone());
                }
                let seat = self.seat_in(&row);
                let known = self.seats.entry(row.name).or_insert(seat);
                if *known != seat {
                    *known = Seat::Unknown;
                }
                if self.seats.len() > DEVICES_PER_FABRIC {
                    return Err(format!("groups hold over {DEVICES_PER_FABRIC} devices"));
                }
            }
        }
        Ok(())
    }

    fn seat_in(&self, row: &Holding) -> Seat {
        match wire::id(&row.mach_id).and_then(|id| self.machines.get(&id)) {
            _ if !self.groups.contains_key(&row.grp_id) => Seat::Unknown,
            Some(machine) if machine.grp_id == row.grp_id => Seat::Machine(machine.mach_id),
            None if row.mach_id == "n/a" => Seat::Group(row.grp_id),
            _ => Seat::Unknown,
        }
    }

    /// A device that no group lists is free only if the Director says so.
    async fn read_free_pool(&mut self, api: &Api) -> Result<(), String> {
        for sort in &SORTS {
            let mut unseated = self.devices.iter().filter(|it| !self.seats.contains_key(it.0));
            if unseated.any(|(_, it)| it.sort == sort) {
                let path = format!("status/{}?filter=true", sort.path);
                for status in api.list::<Status>(&path).await? {
                    self.seats.entry(status.name).or_insert(Seat::Free);
                }
            }
        }
        Ok(())
    }

    pub(super) fn seat(&self, name: &str) -> Seat {
        self.seats.get(name).copied().unwrap_or(Seat::Unknown)
    }

    pub(super) fn device_at(&self, port: &Port) -> Option<&Device> {
        let (name, _) = self.topology.occupants.iter().find(|(_, it)| *it == port)?;
        self.devices.get(name)
    }

    /// The names of all that a machine has, its host included.
    pub(super) fn members(&self, machine: u32) -> impl Iterator<Item = &str> {
        let seats = self.seats.iter().filter(move |(_, seat)| **seat == Seat::Machine(machine));
        seats.map(|(name, _)| name.as_str())
    }

    /// The port of a machine's host. None unless it has exactly one, whose port is known.
    pub(super) fn upstream(&self, machine: u32) -> Option<&Port> {
        let is_in = |name: &str| self.seat(name) == Seat::Machine(machine);
        let is_first = |name: &&String| is_in(name) && !first_port_of(name).is_some_and(is_in);
        match self.hosts.iter().filter(is_first).collect::<Vec<_>>()[..] {
            [host] => self.topology.occupants.get(host),
            _ => None,
        }
    }

    /// Whether it is certain that no host is in a machine.
    pub(super) fn is_hostless(&self, machine: u32) -> bool {
        let seats = [Seat::Machine(machine), Seat::Unknown];
        !self.hosts.iter().any(|host| seats.contains(&self.seat(host)))
    }
}
