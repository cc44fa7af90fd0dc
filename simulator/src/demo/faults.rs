//! Faults by command, so that operators can rehearse.

use std::sync::Arc;

use laneyard_api::agent::{AgentId, Loan, Sharing};
use laneyard_api::rest::{Device, PieceState};
use laneyard_api::{Code, HostName, Partitioning, Problem, Span, did_you_mean};
use laneyard_director::Rehearsal;
use laneyard_fabric_agent::fake::Trick;

use super::backends::Rig;
use super::{BACKUP, Demo, Error};
use crate::hardware::{Flaw, Hardware};

/// The slot that someone else's tool lends memory to, which the fabric is not given.
const FOREIGN_SLOT: u16 = 1000;

pub struct Fault {
    pub name: &'static str,
    /// What it takes, such as `DEVICE HOST`.
    pub targets: &'static str,
    pub effect: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Flaw(Flaw),
    Job,
    Poison,
    Swap,
    Foreign,
    Exporter,
    Checkpoint,
    Outage,
    Reboot,
    Iommu,
    Acs,
    Off,
    Miscable,
    Silence,
    Restart,
    Slow,
    Trick(Trick),
    PowerCut,
    Crash,
    Backup,
    Restore,
}

const fn fault(
    name: &'static str,
    targets: &'static str,
    kind: Kind,
    effect: &'static str,
) -> Fault {
    Fault { name, targets, effect, kind }
}

const fn flaw(name: &'static str, flaw: Flaw, effect: &'static str) -> Fault {
    fault(name, "DEVICE", Kind::Flaw(flaw), effect)
}

pub const FAULTS: &[Fault] = &[
    fault("job", "DEVICE", Kind::Job, "a job has it open, or has pinned its memory"),
    fault("poison", "DEVICE", Kind::Poison, "a line of its memory is poisoned"),
    flaw("bind", Flaw::Bind, "the switch refuses to bind it"),
    flaw("bar", Flaw::Bar, "no host finds room for its BAR"),
    flaw("shrink", Flaw::Shrink, "the kernel shrinks its BAR"),
    flaw("driver", Flaw::Driver, "its driver takes it, but does not work"),
    flaw("broken", Flaw::Broken, "it has fallen off the bus, or its media have failed"),
    flaw("wedge", Flaw::Wedge, "reading its state hangs"),
    flaw("hang", Flaw::Hang, "removing it hangs"),
    flaw("persistence", Flaw::Persistence, "its persistence mode cannot be turned off"),
    flaw("wipe", Flaw::Wipe, "erasing, resetting or sanitizing it does nothing"),
    flaw("mkfs", Flaw::Mkfs, "making a file system on it fails"),
    flaw("narrow", Flaw::Narrow, "its link runs at x4"),
    flaw("errors", Flaw::Errors, "its link's count of errors grows"),
    flaw("pull", Flaw::Pull, "it is out of its slot"),
    fault("swap", "DEVICE", Kind::Swap, "another of its model takes its slot"),
    fault("foreign", "DEVICE HOST", Kind::Foreign, "someone else binds it to the host"),
    fault("exporter", "HOST", Kind::Exporter, "a metrics exporter keeps every GPU open"),
    fault("checkpoint", "HOST", Kind::Checkpoint, "its job finishes a checkpoint"),
    fault("outage", "HOST", Kind::Outage, "it reaches no source or store"),
    fault("reboot", "HOST", Kind::Reboot, "it restarts"),
    fault("iommu", "HOST", Kind::Iommu, "it restarts, and its IOMMU translates"),
    fault("acs", "HOST", Kind::Acs, "it restarts, and its ports redirect peer traffic"),
    fault("off", "HOST", Kind::Off, "it is off, or dead"),
    fault("miscable", "HOST HOST", Kind::Miscable, "their cables change places"),
    fault("silence", "HOST|FABRIC", Kind::Silence, "its agent is cut off, and all else runs on"),
    fault("restart", "HOST|FABRIC", Kind::Restart, "its agent crashes, and starts again"),
    fault("slow", "FABRIC", Kind::Slow, "each command takes 5 s more"),
    fault(
        "late",
        "FABRIC",
        Kind::Trick(Trick::Slow),
        "each command times out, and lands 10 s later",
    ),
    fault("mute", "FABRIC", Kind::Trick(Trick::LoseReply), "each command works, and gets no reply"),
    fault(
        "deaf",
        "FABRIC",
        Kind::Trick(Trick::ChangeNothing),
        "each command succeeds, and does nothing",
    ),
    fault("garble", "FABRIC", Kind::Trick(Trick::Garbage), "its replies make no sense"),
    fault(
        "power-cut",
        "FABRIC",
        Kind::PowerCut,
        "the switch is off, and forgets bindings and memory",
    ),
    fault("crash", "", Kind::Crash, "the director crashes, and starts again"),
    fault("backup", "", Kind::Backup, "the database is copied, for `restore`"),
    fault("restore", "", Kind::Restore, "the director starts again from that copy"),
];

impl Fault {
    /// Then the request for it gets no reply.
    pub fn stops_the_director(&self) -> bool {
        matches!(self.kind, Kind::Crash | Kind::Restore)
    }

    /// Whether it goes on until it is cleared.
    pub fn lasts(&self) -> bool {
        use Kind::{Backup, Checkpoint, Crash, Reboot, Restart, Restore, Swap};
        !matches!(self.kind, Swap | Checkpoint | Reboot | Restart | Crash | Backup | Restore)
    }
}

fn invalid(why: String) -> Error {
    refused(Code::InvalidRequest.because(why))
}

fn refused(problem: Problem) -> Error {
    laneyard_client::Error::Refused(Box::new(problem)).into()
}

fn upset_memory(
    hardware: &mut Hardware,
    kind: Kind,
    device @ Device { id, port, .. }: &Device,
    host: Option<HostName>,
    is_on: bool,
) -> Result<(), Error> {
    let conflict = |why: String| refused(Code::Conflict.because(why));
    let facts = hardware.cxl.facts(port).cloned();
    let facts = facts.ok_or_else(|| invalid(format!("{id} is not memory")))?;
    let loans = hardware.cxl.modules[port].loans.clone();
    match kind {
        Kind::Flaw(flaw @ (Flaw::Bind | Flaw::Driver | Flaw::Broken | Flaw::Wipe | Flaw::Pull)) => {
            hardware.set_flaw(port, flaw, is_on);
        }
        Kind::Job if hardware.set_memory_job(port, is_on) => {}
        Kind::Job => return Err(conflict(format!("no job can use {id}: no host has it mapped"))),
        Kind::Poison => {
            let line = Span { offset: loans.first().map_or(0, |loan| loan.span.offset), size: 64 };
            hardware.cxl.module(port).poisoned = Vec::from_iter(is_on.then_some(line));
        }
        Kind::Foreign if let Some(host) = host.filter(|_| is_on) => {
            // The last chunk, which is the least likely to be ours.
            let size =
                hardware.cxl.endpoint(port).and_then(|it| it.size_bytes).unwrap_or_default().0;
            let step = facts.chunk.max(facts.alignment).0;
            let span = Span { offset: (size / step).saturating_sub(1) * step, size: facts.chunk.0 };
            let upstream = hardware
                .cxl
                .upstream(&host)
                .filter(|_| loans.iter().all(|it| !it.span.overlaps(span)));
            let upstream = upstream
                .cloned()
                .ok_or_else(|| conflict(format!("the last chunk of {id} is lent already")))?;
            let slot = (facts.partitioning != Partitioning::Dynamic).then_some(FOREIGN_SLOT);
            let loan = Loan {
                port: port.clone(),
                span,
                upstream,
                slot,
                tag: None,
                access: Sharing::Private,
            };
            hardware.lend(&loan).map_err(conflict)?;
        }
        Kind::Foreign => {
            let pieces = device.memory.iter().flat_map(|memory| &memory.pieces);
            for piece in pieces.filter(|piece| piece.state.is(PieceState::Foreign)) {
                let lent = loans.iter().filter(|loan| loan.span.overlaps(piece.span));
                lent.for_each(|loan| _ = hardware.withdraw(loan));
            }
        }
        _ => return Err(invalid(format!("{id} is memory, which this fault is not for"))),
    }
    Ok(())
}

impl Demo {
    /// Fails only if the demo itself cannot go on.
    pub(super) async fn rehearse(
        &mut self,
        Rehearsal { fault, targets, clear, reply }: Rehearsal,
    ) -> Result<(), Error> {
        let result = match self.inject(&fault, &targets, clear).await {
            Err(Error::Client(laneyard_client::Error::Refused(problem))) => Err(*problem),
            other => Ok(other?),
        };
        let _ = reply.send(result);
        Ok(())
    }

    async fn inject(
        &mut self,
        name: &str,
        targets: &[String],
        clear: bool,
    ) -> Result<String, Error> {
        let hint = || did_you_mean(name, FAULTS.iter().map(|fault| fault.name));
        let fault = FAULTS.iter().find(|fault| fault.name.eq_ignore_ascii_case(name));
        let fault =
            fault.ok_or_else(|| invalid(format!("there is no fault `{name:.40}`{}", hint())))?;
        if clear && !fault.lasts() {
            return Err(invalid(format!(
                "`{name}` is over once it has happened, so there is nothing to clear"
            )));
        }
        let can_spare_one = clear && fault.kind == Kind::Foreign && targets.len() == 1;
        if targets.len() != fault.targets.split_whitespace().count() && !can_spare_one {
            return Err(invalid(format!(
                "write it as `{}`",
                format!("{name} {}", fault.targets).trim()
            )));
        }
        let rig = match fault.targets {
            "" => return self.upset_director(fault).await,
            device if device.starts_with("DEVICE") => {
                self.upset_device(fault.kind, targets, !clear).await?
            }
            _ => self.upset_agent(fault, targets, !clear).await?,
        };
        rig.save().await?;
        let targets = targets.join(" and ");
        Ok(if clear {
            format!("{targets}: `{name}` is cleared")
        } else {
            format!("{targets}: {}", fault.effect)
        })
    }

    fn agent_named(&self, name: &str, kinds: &str) -> Result<(AgentId, Arc<Rig>), Error> {
        let is_it =
            |id: &AgentId| id.name() == name && kinds.contains(&id.kind().as_str().to_uppercase());
        let (id, rig) = self.fleet.rigs.iter().find(|(id, _)| is_it(id)).ok_or_else(|| {
            let what = kinds
                .split(' ')
                .next_back()
                .unwrap_or_default()
                .to_lowercase()
                .replace('|', " or ");
            refused(Code::NotFound.because(format!("there is no {what} `{name:.128}`")))
        })?;
        Ok((id.clone(), Arc::clone(rig)))
    }

    fn host_beside(&self, name: &str, rig: &Arc<Rig>) -> Result<HostName, Error> {
        match self.agent_named(name, "HOST")? {
            (AgentId::Host(host), theirs) if Arc::ptr_eq(rig, &theirs) => Ok(host),
            _ => Err(invalid(format!("{name} is in another rack"))),
        }
    }

    async fn upset_device(
        &mut self,
        kind: Kind,
        targets: &[String],
        is_on: bool,
    ) -> Result<Arc<Rig>, Error> {
        let json = self.client.get(&["devices", &targets[0]]).send().await?.json;
        let device: Device =
            serde_json::from_value(json).map_err(|error| invalid(error.to_string()))?;
        let Device { id, fabric, port, serial, shares_port_with, .. } = device.clone();
        let rig = self.agent_named(fabric.as_str(), "FABRIC")?.1;
        let host = targets.get(1).map(|name| self.host_beside(name, &rig)).transpose()?;
        let mut hardware = rig.hardware();
        if id.kind == laneyard_api::Kind::Memory || kind == Kind::Poison {
            upset_memory(&mut hardware, kind, &device, host, is_on)?;
            drop(hardware);
            return Ok(rig);
        }
        let units = &hardware
            .cards
            .get(&port)
            .ok_or_else(|| invalid(format!("this rack has no slot for {id}")))?
            .units;
        let by_serial = units.iter().position(|unit| Some(&unit.serial) == serial.as_ref());
        let index = by_serial
            .unwrap_or(shares_port_with.iter().filter(|it| **it < id).count())
            .min(units.len() - 1);
        let conflict = |why: String| refused(Code::Conflict.because(why));
        match (kind, host) {
            (Kind::Flaw(flaw), _) => hardware.set_flaw(&port, flaw, is_on),
            (Kind::Job, _) if hardware.set_job(&port, index, is_on) => {}
            (Kind::Job, _) => {
                return Err(conflict(format!(
                    "no job can open {id}: no host has it open to users"
                )));
            }
            (Kind::Swap, _) => hardware.swap(&port, index, 0),
            (_, Some(host)) if is_on => {
                let upstream = hardware.servers[&host].condition.upstream.clone();
                hardware.bind(&port, &upstream, None).map_err(conflict)?;
            }
            _ => hardware.unbind(&port),
        }
        if matches!(kind, Kind::Flaw(Flaw::Pull) | Kind::Swap | Kind::Foreign) {
            hardware.enumerate(&port);
        }
        drop(hardware);
        Ok(rig)
    }

    async fn upset_agent(
        &mut self,
        fault: &Fault,
        targets: &[String],
        is_on: bool,
    ) -> Result<Arc<Rig>, Error> {
        let (id, rig) = self.agent_named(&targets[0], fault.targets)?;
        let is_cxl = rig.cxl_agent.as_ref() == Some(&id);
        match (fault.kind, &id) {
            (Kind::Slow, _) => rig.pace(is_cxl).is_slow = is_on,
            (Kind::Trick(trick), _) => {
                _ = rig.pace(is_cxl).trick.send_replace(is_on.then_some(trick))
            }
            (Kind::PowerCut, _) if is_cxl => rig.hardware().set_cxl_dark(is_on),
            (Kind::PowerCut, _) => rig.hardware().set_dark(is_on),
            (Kind::Exporter, AgentId::Host(host)) => {
                let mut hardware = rig.hardware();
                hardware.server(host).condition.exporter = is_on.then_some(true);
                hardware.let_exporter_in(host);
            }
            (Kind::Outage, AgentId::Host(host)) => {
                rig.hardware().server(host).condition.has_outage = is_on
            }
            (Kind::Checkpoint, AgentId::Host(host)) => {
                let mut hardware = rig.hardware();
                let points =
                    Vec::from_iter(hardware.servers[host].condition.mounts.keys().cloned());
                if points.iter().flat_map(|point| hardware.finish_checkpoint(host, point)).count()
                    == 0
                {
                    return Err(refused(
                        Code::Conflict.because(format!("no mount on {host} sends checkpoints")),
                    ));
                }
            }
            (Kind::Miscable, AgentId::Host(host)) => {
                let other = self.host_beside(&targets[1], &rig)?;
                if other == *host {
                    return Err(invalid("name two different hosts".to_owned()));
                }
                rig.hardware().miscable(host, &other, is_on);
            }
            (kind, _) => {
                let runs = !matches!(kind, Kind::Off | Kind::Silence) || !is_on;
                self.fleet.stop_agent(&id).await;
                if let (Kind::Reboot | Kind::Off | Kind::Iommu | Kind::Acs, AgentId::Host(host)) =
                    (kind, &id)
                {
                    let mut hardware = rig.hardware();
                    let setup = &mut hardware.server(host).condition.setup;
                    match kind {
                        Kind::Iommu => setup.translates = is_on,
                        Kind::Acs => setup.redirects = is_on,
                        _ => {}
                    }
                    hardware.set_power(host, runs);
                }
                if runs {
                    self.fleet.start_agent(&id).await?;
                }
            }
        }
        Ok(rig)
    }

    async fn upset_director(&mut self, fault: &Fault) -> Result<String, Error> {
        let backup = self.state.path().join(BACKUP);
        match (fault.kind, &self.director) {
            (Kind::Backup, Some(director)) => director.back_up(&backup).await?,
            (Kind::Restore, _) if !backup.exists() => {
                return Err(refused(
                    Code::Conflict
                        .because("there is no backup; run `laneyard demo fault backup` first"),
                ));
            }
            (kind, _) => self.restart_director((kind == Kind::Restore).then_some(&backup)).await?,
        }
        Ok(fault.effect.to_owned())
    }
}
