//! The fake Director's rules: one edit at a time, no move outside its edit, and nothing in effect
//! before the commit.

use serde_json::{Value, json};

use super::Answer;
use super::reads::{FABRIC, coordinates};
use super::state::{Director, Edit, Machine, Mishap, Target};
use crate::fake::{Grant, HOSTS, Order, Verdict};

const LAST_MACHINE: u64 = 16_383;

type Outcome<T = Answer> = Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Director {
    pub(super) fn receive(&mut self, call: &str, body: &Value) -> Answer {
        let mishap = self.mishaps.remove(&self.calls.len());
        self.calls.push(call.to_owned());
        self.is_stalled |= matches!(mishap, Some(Mishap::ReplyLate | Mishap::RequestStuck));
        match mishap {
            Some(Mishap::Refused) => return Answer::Refusal("internal error"),
            Some(Mishap::Ignored) => return Answer::Data(vec![body.clone()]),
            Some(Mishap::FailsLater) => return self.task(Some(false)),
            Some(Mishap::RequestLost | Mishap::RequestStuck) => return Answer::Silence,
            Some(Mishap::IdTaken) => {
                let mut theirs = body.clone();
                for key in ["group_name", "mach_name"] {
                    theirs[key] = json!(format!("theirs{}", self.calls.len()));
                }
                drop(self.write(call, &theirs));
            }
            Some(Mishap::ReplyLost | Mishap::ReplyLate) | None => {}
        }
        let answer = self.write(call, body).unwrap_or_else(Answer::Refusal);
        if mishap == Some(Mishap::ReplyLost) { Answer::Silence } else { answer }
    }

    fn task(&mut self, has_succeeded: Option<bool>) -> Answer {
        self.tasks.push(has_succeeded);
        Answer::Accepted(self.tasks.len() - 1)
    }

    fn write(&mut self, call: &str, body: &Value) -> Outcome {
        match call.split([' ', '/']).collect::<Vec<_>>()[..] {
            ["POST", "group"] => self.create_group(body)?,
            ["DELETE", "group", id] => self.delete_group(id.parse().or(Err("no such group"))?)?,
            ["POST", "machine"] => self.create_machine(body)?,
            ["POST", "machine", "p2p"] => return self.set_p2p(body),
            ["POST", "pool", "edit"] => self.open(self.pool_in(body)?)?,
            ["POST", "pool", "done"] => self.finish_pool(self.pool_in(body)?)?,
            ["POST", "pool", "cancel"] => self.cancel(self.pool_in(body)?)?,
            ["POST", "fabric", "edit"] => self.open(Target::Machine(self.machine_in(body)?))?,
            ["POST", "fabric", "reprogram"] => return self.reprogram(self.machine_in(body)?),
            ["POST", "fabric", "edit", "cancel"] => {
                self.cancel(Target::Machine(self.machine_in(body)?))?;
            }
            [method @ ("POST" | "DELETE"), "predevice", kind] => {
                self.stage_in_pool(kind, body, method == "POST")?;
            }
            [method @ ("POST" | "DELETE"), "relate", kind] => {
                self.stage_in_machine(kind, body, method == "POST")?;
            }
            ["POST", "digest", label] => {
                let key = format!("{:032x}", fastrand::u128(..));
                self.keys.insert(label.to_owned(), key.clone());
                return Ok(Answer::Data(vec![json!({"digest_key": key, "digest_label": label})]));
            }
            ["DELETE", "digest", label] => drop(self.keys.remove(label).ok_or("no such key")?),
            _ => return Ok(Answer::NotFound),
        }
        Ok(Answer::Data(vec![body.clone()]))
    }

    fn group_in(&self, body: &Value) -> Outcome<u64> {
        require(body["fabr_id"] == FABRIC, "no such fabric")?;
        body["grp_id"].as_u64().filter(|id| self.groups.contains_key(id)).ok_or("no such group")
    }

    fn pool_in(&self, body: &Value) -> Outcome<Target> {
        require(body["coordinates"] == coordinates(), "no such coordinates")?;
        self.group_in(body).map(Target::Pool)
    }

    fn machine_in(&self, body: &Value) -> Outcome<u64> {
        require(body["connection_history"].is_array(), "the machine is not whole")?;
        let id = body["mach_id"].as_u64().filter(|id| self.machines.contains_key(id));
        id.ok_or("no such machine")
    }

    /// The port of a device, and the id of a group.
    fn relator_in(&self, kind: &str, body: &Value) -> Outcome<(u8, u64)> {
        require(body.is_object(), "the request has no body")?;
        let mut units = self.units().into_iter().filter(|it| it.path == kind);
        let unit = units.find(|it| it.status() == body["deviceStatus"]).ok_or("no such device")?;
        Ok((unit.port, self.group_in(&body["group"])?))
    }

    fn create_group(&mut self, body: &Value) -> Outcome<()> {
        let (id, name) = (body["grp_id"].as_u64().zip(body["group_name"].as_str()))
            .filter(|(id, _)| *id > 0 && body["fabr_id"] == FABRIC)
            .ok_or("that is not a group")?;
        require(self.groups.iter().all(|it| *it.0 != id && it.1 != name), "the group exists")?;
        self.groups.insert(id, name.to_owned());
        Ok(())
    }

    fn delete_group(&mut self, id: u64) -> Outcome<()> {
        let is_edited = self.edit.as_ref().is_some_and(|edit| match edit.target {
            Target::Pool(group) => group == id,
            Target::Machine(machine) => {
                self.machines.get(&machine).is_some_and(|it| it.group == id)
            }
        });
        require(!is_edited, "the group is being edited")?;
        self.groups.remove(&id).ok_or("no such group")?;
        self.machines.retain(|_, machine| machine.group != id);
        self.members.retain(|_, group| *group != id);
        self.board.state().grants.retain(|it| self.members.contains_key(&it.card));
        Ok(())
    }

    fn create_machine(&mut self, body: &Value) -> Outcome<()> {
        let (id, name) = (body["mach_id"].as_u64().zip(body["mach_name"].as_str()))
            .filter(|(id, name)| {
                (1..=LAST_MACHINE).contains(id) && name.chars().all(char::is_alphanumeric)
            })
            .ok_or("that is not a machine")?;
        let is_new = self.machines.iter().all(|it| *it.0 != id && it.1.name != name);
        require(is_new, "the machine exists")?;
        let (name, group) = (name.to_owned(), self.group_in(body)?);
        self.machines.insert(id, Machine { name, group, host: None, has_p2p: false });
        Ok(())
    }

    fn set_p2p(&mut self, body: &Value) -> Outcome {
        let (id, is_wanted) = (self.machine_in(body)?, body["p2p"] == "on");
        let has_gpus = self.gpus_in(id) >= 2;
        let machine = self.machines.get_mut(&id).ok_or("no such machine")?;
        require(machine.has_p2p != is_wanted, "p2p has that value already")?;
        machine.has_p2p = is_wanted && has_gpus;
        Ok(Answer::Data(vec![self.machine(id)]))
    }

    fn gpus_in(&self, machine: u64) -> usize {
        let gpus = self.units().into_iter().filter(|it| it.path == "gpu");
        gpus.filter(|it| self.machine_of(it.port) == Some(machine)).count()
    }

    fn open(&mut self, target: Target) -> Outcome<()> {
        require(self.edit.is_none(), "another edit is open")?;
        self.edit =
            Some(Edit { target, staged: Vec::new(), is_operators: false, is_committing: false });
        Ok(())
    }

    /// Like a real Director, it lets anyone use an edit.
    fn edit_of(&mut self, target: Target) -> Outcome<&mut Edit> {
        let edit = self.edit.as_mut().filter(|it| it.target == target && !it.is_committing);
        let edit = edit.ok_or("it is not being edited")?;
        self.trespasses += usize::from(edit.is_operators);
        Ok(edit)
    }

    fn cancel(&mut self, target: Target) -> Outcome<()> {
        self.edit_of(target)?;
        self.edit = None;
        Ok(())
    }

    fn stage_in_pool(&mut self, kind: &str, body: &Value, is_added: bool) -> Outcome<()> {
        let (port, group) = self.relator_in(kind, body)?;
        let source = (!is_added).then_some(group);
        let is_there =
            self.members.get(&port).copied() == source && self.machine_of(port).is_none();
        let edit = self.edit_of(Target::Pool(group))?;
        require(is_there, "the device is not in the free pool")?;
        edit.staged.push((port, is_added));
        Ok(())
    }

    fn stage_in_machine(&mut self, kind: &str, body: &Value, is_added: bool) -> Outcome<()> {
        let (port, group) = self.relator_in(kind, &body["groupDeviceRelator"])?;
        let id = self.machine_in(&body["machine"])?;
        let is_member =
            self.members.get(&port) == Some(&group) && self.machines[&id].group == group;
        let holder = self.machine_of(port);
        let edit = self.edit_of(Target::Machine(id))?;
        match is_added {
            true => require(is_member && holder.is_none(), "it is not in the group's free pool")?,
            false => require(holder == Some(id), "the machine lacks the device")?,
        }
        edit.staged.push((port, is_added));
        Ok(())
    }

    fn finish_pool(&mut self, target: Target) -> Outcome<()> {
        for (port, is_added) in std::mem::take(&mut self.edit_of(target)?.staged) {
            match target {
                Target::Pool(group) if is_added => self.members.insert(port, group),
                _ => self.members.remove(&port),
            };
        }
        self.edit = None;
        Ok(())
    }

    /// It switches peer-to-peer off, which is the worst that a real one may do.
    fn reprogram(&mut self, id: u64) -> Outcome {
        let staged = self.edit_of(Target::Machine(id))?.staged.clone();
        let machine = self.machines.get_mut(&id).ok_or("no such machine")?;
        let (hosts, cards): (Vec<_>, Vec<_>) =
            staged.into_iter().partition(|it| HOSTS.contains(&it.0));
        let joined = hosts.iter().find(|(_, is_added)| *is_added).map(|(host, _)| *host);
        let host = joined.or(machine.host);
        let mut verdicts = Vec::new();
        for (card, is_added) in cards {
            let host = host.ok_or("the machine has no host")?;
            let order = if is_added {
                let place = self.board.state().empty_place(host).ok_or("the host is full")?;
                Order::Give(Grant::of(card, host, place))
            } else {
                let held = self.board.state().grants.iter().find(|it| it.card == card).cloned();
                Order::Take(held.ok_or("the machine lacks the device")?)
            };
            match self.board.submit(order) {
                Verdict::Refused(why) => return Err(why),
                verdict => verdicts.push(verdict),
            }
        }
        machine.host = if hosts.is_empty() { host } else { joined };
        machine.has_p2p = false;
        self.edit_of(Target::Machine(id))?.is_committing = true;
        Ok(match self.habits.works_in_background {
            _ if verdicts.contains(&Verdict::Unanswered) => Answer::Silence,
            true => self.task(None),
            false => Answer::Later(self.machine(id)),
        })
    }
}
