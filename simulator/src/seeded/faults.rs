//! The faults. One that finds nothing to act on is not counted.

use std::time::Duration;

use laneyard_api::agent::{AgentMessage, Answer, HostOutcome};
use laneyard_core::records::Record;

use self::Fault::{Always, Crash, IfAble};
use super::Run;
use super::requests::NAMES;
use crate::hardware::Flaw;
use crate::site::{CXL, DIRECTOR, FABRIC, Pending};

/// The slot that someone else's tool binds to, which the fabric is not given.
const FOREIGN_SLOT: u16 = 99;

pub(super) enum Fault {
    Always(&'static str, fn(&mut Run)),
    /// Says whether it had anything to act on.
    IfAble(&'static str, fn(&mut Run) -> bool),
    /// Who crashes, and the most effects that they get through. It is counted when it falls.
    Crash(&'static [usize], usize),
}

const CRASHES: [&str; 4] = [
    "director crashes; commit lost",
    "director crashes; commit stored",
    "fabric agent crashes mid-step",
    "host agent crashes mid-step",
];

pub(super) const ALL: &[Fault] = &[
    // To the director, a commit with an unknown result is such a crash: it loads the model again.
    Crash(&[DIRECTOR], 4),
    Crash(&[FABRIC, CXL], 2),
    Crash(&[0, 1], 2),
    Always("director restarts", |run| run.site.restart_director()),
    IfAble("paused old leader wakes", Run::depose_or_wake),
    IfAble("database rolled back", Run::roll_back),
    Always("fabric agent restarts", |run| run.site.restart_agent(FABRIC)),
    Always("host agent restarts", |run| run.site.restart_agent(run.rng.usize(..2))),
    IfAble("host reboots", |run| run.reboot(false)),
    IfAble("host reboots without its ledger", |run| run.reboot(true)),
    Always("host dies", |run| run.site.set_power(run.rng.usize(..3), false)),
    Always("agent cut off", |run| {
        run.site.cut(run.rng.choice(run.site.agents()).unwrap_or(FABRIC))
    }),
    IfAble("message lost", |run| run.take_message().is_some()),
    IfAble("message overtakes", |run| run.take_message().map(|it| run.happen(it)).is_some()),
    IfAble("old message repeated", Run::echo),
    IfAble("old orders reach a restarted agent", Run::echo_after_restart),
    IfAble("a move flaps while reports lag", |run| run.flap().is_some()),
    IfAble("switch command lands late", |run| run.site.time_out()),
    Always("switch refuses a bind", |run| run.flaw(Flaw::Bind)),
    Always("switch loses power", |run| run.site.hardware.set_dark(true)),
    IfAble("someone else binds", |run| {
        let (port, host) = (run.some_place().0, run.rng.usize(..2));
        run.site.bind_behind_our_back(&port, host, FOREIGN_SLOT)
    }),
    Always("device swapped", |run| {
        let (port, index) = run.some_place();
        run.site.swap(&port, index);
    }),
    Always("device pulled", |run| run.flaw(Flaw::Pull)),
    Always("device breaks", |run| run.flaw(Flaw::Broken)),
    Always("BAR finds no room", |run| run.flaw(Flaw::Bar)),
    Always("driver does not work", |run| run.flaw(Flaw::Driver)),
    Always("removal hangs", |run| run.flaw(Flaw::Hang)),
    Always("look hangs", |run| run.flaw(Flaw::Wedge)),
    Always("blocking is refused", |run| run.flaw(Flaw::Persistence)),
    Always("wipe does nothing", |run| run.flaw(Flaw::Wipe)),
    Always("mkfs fails", |run| run.flaw(Flaw::Mkfs)),
    Always("storage network fails", |run| {
        let host = run.site.host_name(run.rng.usize(..3));
        run.site.hardware.server(&host).condition.has_outage = true;
    }),
    Always("exporter holds GPUs", |run| {
        let host = run.site.host_name(run.rng.usize(..2));
        run.site.hardware.server(&host).condition.exporter.get_or_insert(true);
        run.site.hardware.let_exporter_in(&host);
    }),
    IfAble("memory's fabric agent restarts", |run| {
        run.has_memory.then(|| run.site.restart_agent(CXL)).is_some()
    }),
    IfAble("memory command lands late", |run| run.site.time_out_memory()),
    IfAble("memory chassis loses power", |run| {
        run.has_memory.then(|| run.site.hardware.set_cxl_dark(true)).is_some()
    }),
    IfAble("someone else lends memory", |run| run.lend_behind_our_back().is_some()),
    IfAble("memory device refuses to lend", |run| run.memory_flaw(Flaw::Bind)),
    IfAble("memory will not clear", |run| run.memory_flaw(Flaw::Wipe)),
    IfAble("memory will not come up", |run| run.memory_flaw(Flaw::Driver)),
    IfAble("memory device fails", |run| run.memory_flaw(Flaw::Broken)),
    IfAble("memory device pulled", |run| run.memory_flaw(Flaw::Pull)),
    IfAble("a release of memory flaps while reports lag", |run| run.flap_memory().is_some()),
    IfAble("memory is poisoned", Run::poison),
    Always("everything stalls", |run| run.site.pass_time(Duration::from_secs(run.rng.u64(5..90)))),
];

/// The name of every fault that a long run should count.
pub fn fault_names() -> impl Iterator<Item = &'static str> {
    let named = ALL.iter().filter_map(|fault| match fault {
        Always(name, _) | IfAble(name, _) => Some(*name),
        Crash(..) => None,
    });
    named.chain(CRASHES).chain([
        "job starts mid-drain",
        "job holds memory",
        "job finishes a checkpoint",
    ])
}

impl Run {
    pub(super) fn inject(&mut self) {
        let name = match self.rng.choice(&self.faults).copied() {
            Some(Always(name, inject)) => {
                inject(self);
                name
            }
            Some(IfAble(name, inject)) if inject(self) => name,
            Some(Crash(victims, most)) => {
                return self.site.doom =
                    self.rng.choice(*victims).map(|who| (*who, self.rng.usize(..=*most)));
            }
            _ => return,
        };
        self.note(|| format!("FAULT {name}"));
        self.count(name);
    }

    pub(super) fn count_crashes(&mut self) {
        for crash in std::mem::take(&mut self.site.crashes) {
            let name = CRASHES[match crash {
                (DIRECTOR, was_stored) => usize::from(was_stored),
                (FABRIC | CXL, _) => 2,
                _ => 3,
            }];
            self.note(|| format!("FAULT {name}"));
            self.count(name);
        }
    }

    fn flaw(&mut self, flaw: Flaw) {
        let port = self.some_place().0;
        self.site.set_flaw(&port, flaw, true);
    }

    fn depose_or_wake(&mut self) -> bool {
        let unsent = std::mem::take(&mut self.unsent);
        if unsent.is_empty() {
            self.unsent = self.site.depose_director();
            return false;
        }
        unsent.into_iter().for_each(|orders| self.happen(orders));
        true
    }

    fn must_stay_off(&self, agent: usize) -> bool {
        let host = self.site.host(self.site.hosts[agent].name.as_str());
        host.keep_off || host.restarting
    }

    fn reboot(&mut self, loses_ledger: bool) -> bool {
        // Most of all one that has just given a device up.
        let is_leaving = |agent: &usize| {
            let mut entries = self.site.hosts[*agent].machine.report().answers.into_values();
            entries.any(|it| matches!(it.outcome, HostOutcome::Released(_)))
        };
        let agent = (0..3).find(is_leaving).unwrap_or(self.rng.usize(..3));
        if self.must_stay_off(agent) {
            return false;
        }
        if loses_ledger {
            // With no ledger, only the session stands between a host and old orders.
            let is_old = |it: &Pending| matches!(it, Pending::Orders(to, _) if *to == agent);
            for kept in [&mut self.echoes, &mut self.unsent, &mut self.site.queue] {
                kept.retain(|it| !is_old(it));
            }
            self.site.hosts[agent].ledger = Default::default();
        }
        self.site.set_power(agent, true);
        true
    }

    fn take_message(&mut self) -> Option<Pending> {
        let (at, agent) =
            self.site.queue.iter().enumerate().rev().find_map(|(at, it)| match it {
                Pending::Orders(agent, _) | Pending::Message(agent, ..) => Some((at, *agent)),
                _ => None,
            })?;
        // What has been overtaken arrives last, and is corrected only by the next session.
        self.site.queue.push(Pending::Connect(agent));
        Some(self.site.queue.remove(at))
    }

    fn echo(&mut self) -> bool {
        let Some(echo) = self.rng.choice(&self.echoes).cloned() else { return false };
        if let Pending::Message(agent, ..) = echo {
            self.site.queue.push(Pending::Connect(agent));
        }
        self.happen(echo);
        true
    }

    fn echo_after_restart(&mut self) -> bool {
        let agent = self.rng.choice(self.site.agents()).unwrap_or(FABRIC);
        self.site.restart_agent(agent);
        self.site.connect(agent);
        self.slow = Some(|it| matches!(it, Pending::Orders(..)));
        let old =
            self.echoes.iter().filter(|it| matches!(it, Pending::Orders(to, _) if *to == agent));
        self.rng
            .choice(old.cloned().collect::<Vec<_>>())
            .map(|orders| self.happen(orders))
            .is_some()
    }

    /// A device is moved away, back, and away again, and its host's reports arrive only afterwards.
    fn flap(&mut self) -> Option<()> {
        let [from, to, _] = NAMES;
        for (name, spec) in [(from, "hosts: h1, devices: [{kind: gpu}]"), (to, "hosts: h2")] {
            if self.site.get(name).is_none() {
                self.site.put(name, spec).ok()?;
            }
        }
        self.site.run_except(|_| false);
        let mut claims = self.site.get(from)?.claims.into_iter();
        let claim = claims.find(|it| it.waiting_for.is_none() && it.offset_bytes.is_none())?;
        let (id, agent) = (
            claim.device.to_string(),
            self.site.hosts.iter().position(|it| it.name == claim.host)?,
        );
        let (port, is_report) = (
            self.site.device(&id).port,
            |it: &Pending| matches!(it, Pending::Message(of, ..) if *of == agent),
        );
        let says_released = |it: &Pending| match it {
            Pending::Message(_, _, AgentMessage::HostReport(report)) if is_report(it) => {
                matches!(
                    report.answers.get(&claim.device.into()),
                    Some(Answer { outcome: HostOutcome::Released(_), .. })
                )
            }
            _ => false,
        };
        self.site.set_job(&port, 0, false);
        self.site.move_to(to, &id).ok()?;
        self.site.run_except(says_released);
        self.site.queue.iter().find(|it| says_released(it))?;
        self.site.move_to(from, &id).ok()?;
        for _ in 0..2 {
            self.site.run_except(is_report);
            self.site.pass_time(Duration::from_secs(6));
        }
        self.site.run_except(is_report);
        self.site.set_job(&port, 0, true);
        self.site.move_to(to, &id).ok().map(|()| self.site.run_except(is_report))
    }

    fn roll_back(&mut self) -> bool {
        let Some(backup) = self.backup.take() else {
            self.backup = Some(self.site.back_up());
            return false;
        };
        (self.echoes, self.unsent, self.has_restored) = (Vec::new(), Vec::new(), true);
        self.site.restore(backup);
        let off = self.site.model.records().filter_map(|record| match record {
            Record::Host(host) if host.keep_off => Some(host.name.clone()),
            _ => None,
        });
        for host in off.collect::<Vec<_>>() {
            let agent = self.site.hosts.iter().position(|it| it.name == host);
            agent.into_iter().for_each(|agent| self.site.set_power(agent, false));
        }
        true
    }

    /// Ends the lasting faults of some card, some agent and the switch.
    pub(super) fn mend(&mut self) {
        self.note(|| "MEND".to_owned());
        let ports: Vec<_> =
            self.site.hardware.cards.keys().filter(|_| self.rng.bool()).cloned().collect();
        ports.iter().for_each(|port| self.mend_card(port));
        self.mend_memory(false);
        self.mend_the_rest();
    }

    pub(super) fn mend_card(&mut self, port: &laneyard_api::Port) {
        for flaw in self.site.hardware.cards[port].flaws.clone() {
            self.site.set_flaw(port, flaw, false);
        }
    }

    pub(super) fn mend_the_rest(&mut self) {
        self.site.hardware.set_dark(false);
        self.site.hardware.servers.values_mut().for_each(|it| it.condition.has_outage = false);
        for agent in 0..3 {
            let is_on = self.site.hardware.servers[&self.site.hosts[agent].name].condition.is_on;
            if !is_on && !self.must_stay_off(agent) {
                self.site.set_power(agent, true);
            }
        }
        self.site.cut_off.clone().into_iter().for_each(|agent| self.site.connect(agent));
    }
}
