//! The next step towards a change, chosen from a fresh look at the rack. It sends nothing.
//!
//! A device goes from the system's free pool into a group, and from there into a machine. So does
//! a host, the first time that it is given something.

use std::fmt;

use laneyard_api::Port;

use super::config::Groups;
use super::rack::{Device, Rack, Seat};
use super::wire::{Group, Machine, Whole};

/// One edit.
pub(super) struct Move<'a> {
    pub(super) group: &'a Whole<Group>,
    /// With none, the move is between the group and the system's free pool.
    pub(super) machine: Option<&'a Whole<Machine>>,
    pub(super) devices: Vec<&'a Device>,
    pub(super) is_inward: bool,
}

pub(super) enum Step<'a> {
    CreateGroup(&'a str),
    CreateMachine(String, &'a Group),
    Move(Move<'a>),
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Move { group, machine, devices, is_inward } = match self {
            Self::CreateGroup(name) => return write!(f, "create group {name:?}"),
            Self::CreateMachine(name, _) => return write!(f, "create machine {name:?}"),
            Self::Move(it) => it,
        };
        let names: Vec<_> = devices.iter().map(|it| it.status.name.as_str()).collect();
        write!(f, "move {} {} ", names.join(" and "), if *is_inward { "into" } else { "out of" })?;
        match machine {
            Some(machine) => write!(f, "machine {:?}", machine.mach_name),
            None => write!(f, "group {:?}", group.group_name),
        }
    }
}

pub(super) struct Planner<'a> {
    pub(super) rack: &'a Rack,
    pub(super) ours: &'a Groups,
}

impl<'a> Planner<'a> {
    pub(super) fn bind(&self, port: &Port, upstream: &Port) -> Result<Step<'a>, String> {
        let (host, device) = (self.device(upstream)?, self.device(port)?);
        let source = match self.seat(device)? {
            (_, Some(machine)) => {
                return Err(format!(
                    "{} is in machine {:?}",
                    device.status.name, machine.mach_name
                ));
            }
            (group, None) => group,
        };
        let pool_move = |device, group, is_inward| {
            Step::Move(Move { group, machine: None, devices: vec![device], is_inward })
        };
        let (Some(group), machine) = self.seat(host)? else {
            let home = self.rack.groups.values().find(|it| it.group_name == self.ours.home());
            return Ok(match home {
                Some(home) => pool_move(host, home, true),
                None => Step::CreateGroup(self.ours.home()),
            });
        };
        match source {
            Some(source) if source.grp_id == group.grp_id => {}
            Some(source) => return Ok(pool_move(device, source, false)),
            None => return Ok(pool_move(device, group, true)),
        }
        let (machine, devices) = match machine {
            Some(machine) => (self.of_host(machine, upstream)?, vec![device]),
            None => {
                // Some releases allow only letters and digits.
                let mut name = format!("laneyard{}", host.status.name);
                name.retain(|it| it.is_ascii_alphanumeric());
                match self.empty_machine(&name, group)? {
                    Some(machine) => (machine, vec![host, device]),
                    None => return Ok(Step::CreateMachine(name, group)),
                }
            }
        };
        Ok(Step::Move(Move { group, machine: Some(machine), devices, is_inward: true }))
    }

    /// The device stays in the group, where it is free, so that the next bind there is one edit.
    pub(super) fn unbind(&self, port: &Port, upstream: &Port) -> Result<Step<'a>, String> {
        let device = self.device(port)?;
        let (Some(group), Some(machine)) = self.seat(device)? else {
            return Err(format!("{} is in no machine", device.status.name));
        };
        let machine = Some(self.of_host(machine, upstream)?);
        Ok(Step::Move(Move { group, machine, devices: vec![device], is_inward: false }))
    }

    /// The machine that needs peer-to-peer switched on, now that the device at `port` has moved.
    /// The Director offers it only with two GPUs or more.
    pub(super) fn lacks_peer_to_peer(
        &self,
        port: &Port,
        upstream: &Port,
    ) -> Option<&'a Whole<Machine>> {
        self.rack.device_at(port).filter(|it| it.sort.is_gpu())?;
        let machine = self.seat(self.rack.device_at(upstream)?).ok()?.1?;
        let members = self.rack.members(machine.mach_id).filter_map(|it| self.rack.devices.get(it));
        let gpus = members.filter(|it| it.sort.is_gpu()).count();
        (gpus >= 2 && !machine.has_peer_to_peer()).then_some(machine)
    }

    fn device(&self, port: &Port) -> Result<&'a Device, String> {
        self.rack
            .device_at(port)
            .ok_or_else(|| format!("the Director lists nothing on port {port}"))
    }

    /// Every step rests on this, which refuses whatever is in a group that is not ours.
    fn seat(&self, device: &Device) -> Result<Containers<'a>, String> {
        let name = &device.status.name;
        let (group, machine) = match self.rack.seat(name) {
            Seat::Free => return Ok((None, None)),
            Seat::Group(id) => (id, None),
            Seat::Machine(id) => (self.rack.machines[&id].grp_id, self.rack.machines.get(&id)),
            Seat::Unknown => return Err(format!("the Director does not say who has {name}")),
        };
        let group = &self.rack.groups[&group];
        if !self.ours.contains(&group.group_name) {
            return Err(format!(
                "{name} is in group {:?}; add that to `groups` if Laneyard may change it",
                group.group_name
            ));
        }
        Ok((Some(group), machine))
    }

    fn of_host(
        &self,
        machine: &'a Whole<Machine>,
        upstream: &Port,
    ) -> Result<&'a Whole<Machine>, String> {
        if self.rack.upstream(machine.mach_id) != Some(upstream) {
            return Err(format!("machine {:?} is not for {upstream} alone", machine.mach_name));
        }
        Ok(machine)
    }

    /// A host that joined a machine with devices in it would be given them too.
    fn empty_machine(
        &self,
        name: &str,
        group: &Group,
    ) -> Result<Option<&'a Whole<Machine>>, String> {
        match self.rack.machines.values().find(|it| it.mach_name == name) {
            Some(it) if it.grp_id != group.grp_id || self.rack.members(it.mach_id).count() > 0 => {
                Err(format!("machine {name:?} is in other use; delete it, or put the host in one"))
            }
            found => Ok(found),
        }
    }
}

type Containers<'a> = (Option<&'a Whole<Group>>, Option<&'a Whole<Machine>>);
