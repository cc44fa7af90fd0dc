//! The faults. Each says whether it had anything to act on, so that the counts are of real ones.

use std::time::Duration;

use laneyard_api::agent::{AgentMessage, Answer, HostOutcome};
use laneyard_core::records::Record;

use super::Run;
use super::requests::NAMES;
use crate::hardware::Flaw;
use crate::site::{DIRECTOR, FABRIC, Pending};

/// The slot that someone else's tool binds to, which the fabric is not given.
const FOREIGN_SLOT: u16 = 99;

/// Without a name, it is counted when it falls.
pub(super) struct Fault(Option<&'static str>, fn(&mut Run) -> bool);

const fn fault(name: &'static str, inject: fn(&mut Run) -> bool) -> Fault {
    Fault(Some(name), inject)
}

const CRASHES: [&str; 4] = [
    "director crashes; commit lost",
    "director crashes; commit stored",
    "fabric agent crashes mid-step",
    "host agent crashes mid-step",
];

pub(super) const ALL: &[Fault] = &[
    // To the director, a commit with an unknown result is one of these two: it loads again.
    Fault(None, |run| run.doom(DIRECTOR, 4)),
    Fault(None, |run| run.doom(FABRIC, 2)),
    Fault(None, |run| {
        let agent = run.rng.usize(..2);
        run.doom(agent, 2)
    }),
    fault("director restarts", |run| always(run.site.restart_director())),
    fault("paused old leader wakes", |run| match std::mem::take(&mut run.unsent) {
        unsent if unsent.is_empty() => !always(run.unsent = run.site.depose_director()),
        unsent => always(unsent.into_iter().for_each(|orders| run.happen(orders))),
    }),
    fault("database rolled back", Run::roll_back),
    fault("fabric agent restarts", |run| always(run.site.restart_agent(FABRIC))),
    fault("host agent restarts", |run| always(run.site.restart_agent(run.rng.usize(..2)))),
    fault("host reboots", |run| run.reboot(false)),
    fault("host reboots without its ledger", |run| run.reboot(true)),
    fault("host dies", |run| always(run.site.set_power(run.rng.usize(..3), false))),
    fault("agent cut off", |run| {
        run.rng.choice(run.site.agents()).map(|agent| run.site.cut(agent)).is_some()
    }),
    fault("message lost", |run| {
        run.take_message().map(|(agent, _)| run.site.queue.push(Pending::Connect(agent))).is_some()
    }),
    fault("message overtakes", |run| {
        run.take_message().map(|(_, message)| run.happen(message)).is_some()
    }),
    fault("old message repeated", |run| run.echo()),
    fault("old orders reach a restarted agent", |run| {
        let agent = run.rng.choice(run.site.agents()).unwrap_or(FABRIC);
        run.site.restart_agent(agent);
        run.site.connect(agent);
        let old =
            run.echoes.iter().filter(|it| matches!(it, Pending::Orders(to, _) if *to == agent));
        let old = run.rng.choice(old.cloned().collect::<Vec<_>>());
        run.slow = Some(|it| matches!(it, Pending::Orders(..)));
        old.map(|orders| run.happen(orders)).is_some()
    }),
    fault("switch command lands late", |run| run.site.time_out()),
    fault("switch refuses a bind", |run| run.flaw(Flaw::Bind)),
    fault("switch loses power", |run| always(run.site.hardware.set_dark(true))),
    fault("someone else binds", |run| {
        let (port, host) = (run.some_place().0, run.rng.usize(..2));
        run.site.bind_behind_our_back(&port, host, FOREIGN_SLOT)
    }),
    fault("device swapped", |run| {
        let (port, index) = run.some_place();
        always(run.site.swap(&port, index))
    }),
    fault("device pulled", |run| run.flaw(Flaw::Pull)),
    fault("device breaks", |run| run.flaw(Flaw::Broken)),
    fault("BAR finds no room", |run| run.flaw(Flaw::Bar)),
    fault("driver does not work", |run| run.flaw(Flaw::Driver)),
    fault("removal hangs", |run| run.flaw(Flaw::Hang)),
    fault("look hangs", |run| run.flaw(Flaw::Wedge)),
    fault("blocking is refused", |run| run.flaw(Flaw::Persistence)),
    fault("wipe does nothing", |run| run.flaw(Flaw::Wipe)),
    fault("exporter holds GPUs", |run| {
        let host = run.site.host_name(run.rng.usize(..2));
        let is_new =
            run.site.hardware.server(&host).condition.exporter.get_or_insert(true).to_owned();
        run.site.hardware.let_exporter_in(&host);
        is_new
    }),
    fault("a move flaps while reports lag", |run| run.flap().is_some()),
    fault("everything stalls", |run| {
        always(run.site.pass_time(Duration::from_secs(run.rng.u64(5..90))))
    }),
];

/// The name of every fault that a long run should count.
pub fn fault_names() -> impl Iterator<Item = &'static str> {
    ALL.iter().filter_map(|fault| fault.0).chain(CRASHES).chain(["job starts mid-drain"])
}

fn always((): ()) -> bool {
    true
}

impl Run {
    pub(super) fn inject(&mut self) {
        let Some(Fault(name, inject)) = self.rng.choice(&self.faults).copied() else { return };
        self.note(|| format!("FAULT {name:?}"));
        if let Some(name) = inject(self).then_some(*name).flatten() {
            self.count(name);
        }
    }

    pub(super) fn count_crashes(&mut self) {
        for crash in std::mem::take(&mut self.site.crashes) {
            let name = CRASHES[match crash {
                (DIRECTOR, was_stored) => usize::from(was_stored),
                (FABRIC, _) => 2,
                _ => 3,
            }];
            self.note(|| format!("FAULT {name}"));
            self.count(name);
        }
    }

    fn doom(&mut self, who: usize, most_effects: usize) -> bool {
        always(self.site.doom = Some((who, self.rng.usize(..=most_effects))))
    }

    fn flaw(&mut self, flaw: Flaw) -> bool {
        let port = self.some_place().0;
        always(self.site.set_flaw(&port, flaw, true))
    }

    fn must_stay_off(&self, agent: usize) -> bool {
        self.site.host(self.site.hosts[agent].name.as_str()).keep_off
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
        always(self.site.set_power(agent, true))
    }

    fn take_message(&mut self) -> Option<(usize, Pending)> {
        let (at, agent) =
            self.site.queue.iter().enumerate().rev().find_map(|(at, it)| match it {
                Pending::Orders(agent, _) | Pending::Message(agent, ..) => Some((at, *agent)),
                _ => None,
            })?;
        // What has been overtaken arrives last, and is corrected only by the next session.
        self.site.queue.push(Pending::Connect(agent));
        Some((agent, self.site.queue.remove(at)))
    }

    fn echo(&mut self) -> bool {
        let Some(echo) = self.rng.choice(&self.echoes).cloned() else { return false };
        if let Pending::Message(agent, ..) = echo {
            self.site.queue.push(Pending::Connect(agent));
        }
        always(self.happen(echo))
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
        let claim = self.site.get(from)?.claims.into_iter().find(|it| it.waiting_for.is_none())?;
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
            return !always(self.backup = Some(self.site.back_up()));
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
        self.mend_the_rest();
    }

    pub(super) fn mend_card(&mut self, port: &laneyard_api::Port) {
        for flaw in self.site.hardware.cards[port].flaws.clone() {
            self.site.set_flaw(port, flaw, false);
        }
    }

    pub(super) fn mend_the_rest(&mut self) {
        self.site.hardware.set_dark(false);
        for agent in 0..3 {
            let is_on = self.site.hardware.servers[&self.site.hosts[agent].name].condition.is_on;
            if !is_on && !self.must_stay_off(agent) {
                self.site.set_power(agent, true);
            }
        }
        self.site.cut_off.clone().into_iter().for_each(|agent| self.site.connect(agent));
    }
}
