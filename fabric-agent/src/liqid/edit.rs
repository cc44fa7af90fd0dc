//! Edits, and whose they are. No other module opens, commits or cancels one.
//!
//! An edit has no owner or token, and no call shows whether one is open. So an edit is known to be
//! ours only from the reply that opened it until we send a call that may have closed it, and only
//! within that run of the agent. After that it is never touched, since someone else's may have
//! taken its place. What remains is to open another, which the Director allows only once the one in
//! doubt has gone.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use laneyard_agent::write_private;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, Ending, Scope, Task, Write};
use super::plan::Move;
use super::wire::{Group, Machine, Whole};
use crate::CommandError::{self, Refused, Unknown};

pub(super) const FILE: &str = "liqid-edit.json";

/// An edit that may be open. It is on disk from before it is asked for until it is seen to end.
#[derive(Serialize, Deserialize)]
struct Record {
    scope: Scope,
    id: u32,
    /// Its commit, if that goes on after the reply.
    task: Option<Task>,
}

/// A group or a machine, as the calls that open and close an edit want it.
struct Subject {
    scope: Scope,
    id: u32,
    title: String,
    body: Value,
}

pub(super) struct Editor<'a> {
    pub(super) api: &'a Api,
    pub(super) file: PathBuf,
}

impl Editor<'_> {
    /// Any earlier edit must have been [resolved](Self::resolve).
    pub(super) async fn carry_out(&self, change: &Move<'_>) -> Result<(), CommandError> {
        let subject = match change.machine {
            Some(machine) => of_machine(machine),
            None => self.of_group(change.group).await.map_err(Refused)?,
        };
        self.record(&subject, None).await.map_err(Refused)?;
        match self.open(&subject).await {
            Ok(()) => {}
            Err(Refused(why)) => {
                self.forget().await?;
                let hint = "if someone has an edit open, they must finish it first";
                return Err(Refused(format!("{why}; {hint}")));
            }
            Err(why) => return Err(left_alone(&subject, &why)),
        }
        if let Err(why) = self.stage(&subject, change).await {
            self.cancel(&subject).await?;
            return Err(Refused(why.to_string()));
        }
        self.commit(&subject).await
    }

    async fn open(&self, subject: &Subject) -> Result<(), CommandError> {
        match self.api.write(Write::Open(subject.scope), &subject.body).await? {
            Ending::Succeeded => Ok(()),
            _ => Err(Unknown("the Director does not say whether it has opened an edit".to_owned())),
        }
    }

    async fn stage(&self, subject: &Subject, change: &Move<'_>) -> Result<(), CommandError> {
        for device in &change.devices {
            let mut body = json!({"deviceStatus": device.status.raw, "group": change.group.raw});
            if let Some(machine) = change.machine {
                body = json!({"groupDeviceRelator": body, "machine": machine.raw});
            }
            let write = if change.is_inward { Write::Add } else { Write::Remove };
            self.api.write(write(subject.scope, device.sort), &body).await?;
        }
        Ok(())
    }

    async fn commit(&self, subject: &Subject) -> Result<(), CommandError> {
        let task = match self.api.begin(Write::Commit(subject.scope), &subject.body).await {
            Ok(Some(task)) => task,
            Ok(None) => return self.forget().await,
            Err(Refused(why)) => {
                // Should a refusal close the edit, nobody must have time to open another.
                self.api.skip_pause();
                return self.cancel(subject).await.and(Err(Refused(why)));
            }
            Err(why) => return Err(why),
        };
        self.record(subject, Some(task.clone())).await.map_err(Unknown)?;
        match self.api.await_end(&task).await? {
            Ending::Succeeded => self.forget().await,
            Ending::Forgotten => self.prove_closed(subject).await,
            // It failed at some time since the last poll, and may have closed the edit then.
            Ending::Failed => {
                let why = format!("the Director failed to commit the edit of {}", subject.title);
                self.prove_closed(subject).await.map_err(|it| Unknown(format!("{why}; {it}")))?;
                Err(Refused(why))
            }
        }
    }

    /// Only for an edit that is known to be ours. It is not tried twice, since by then it is not.
    async fn cancel(&self, subject: &Subject) -> Result<(), CommandError> {
        match self.api.write(Write::Cancel(subject.scope), &subject.body).await {
            Ok(_) => self.forget().await,
            Err(why) => Err(left_alone(subject, &why)),
        }
    }

    async fn prove_closed(&self, subject: &Subject) -> Result<(), CommandError> {
        self.open(subject).await.map_err(|why| left_alone(subject, &why))?;
        self.cancel(subject).await
    }

    /// Succeeds once no edit that this run or an earlier one asked for can be open or at work.
    pub(super) async fn resolve(&self) -> Result<(), String> {
        let Some(Record { scope, id, task }) = self.recall()? else { return Ok(()) };
        if let Some(task) = task {
            match self.api.ending(&task).await {
                Ok(None) => return Err("the Director is still committing an edit".to_owned()),
                Err(Unknown(why)) => return Err(why),
                // A Director that has restarted may refuse to speak of it.
                Ok(Some(_)) | Err(Refused(_)) => {}
            }
        }
        let resolved = match self.subject(scope, id).await? {
            Some(subject) => self.prove_closed(&subject).await,
            None => self.forget().await,
        };
        resolved.map_err(|why| why.to_string())
    }

    /// None if it has been deleted.
    async fn subject(&self, scope: Scope, id: u32) -> Result<Option<Subject>, String> {
        if scope == Scope::Machine {
            let machines = self.api.list::<Whole<Machine>>("machine").await?;
            return Ok(machines.iter().find(|it| it.mach_id == id).map(of_machine));
        }
        match self.api.list::<Group>("group").await?.iter().find(|it| it.grp_id == id) {
            Some(group) => self.of_group(group).await.map(Some),
            None => Ok(None),
        }
    }

    async fn of_group(&self, group: &Group) -> Result<Subject, String> {
        let coordinates: Value = self.api.one("coordinates").await?;
        let Group { grp_id, fabr_id, group_name } = group;
        Ok(Subject {
            scope: Scope::Group,
            id: *grp_id,
            title: format!("group {group_name:?}"),
            body: json!({"grp_id": grp_id, "fabr_id": fabr_id, "coordinates": coordinates}),
        })
    }

    fn recall(&self) -> Result<Option<Record>, String> {
        let read = std::fs::read(&self.file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        match read {
            Err(why) if why.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|why| {
                format!(
                    "cannot read {}: {why}; see that the Director has no edit open, then delete it",
                    self.file.display()
                )
            }),
        }
    }

    async fn record(&self, subject: &Subject, task: Option<Task>) -> Result<(), String> {
        let record = Record { scope: subject.scope, id: subject.id, task };
        self.on_disk(move |file| write_private(&file, &serde_json::to_vec(&record)?)).await
    }

    /// A record that a power cut brings back costs only one empty edit.
    async fn forget(&self) -> Result<(), CommandError> {
        self.on_disk(std::fs::remove_file).await.map_err(Unknown)
    }

    async fn on_disk(
        &self,
        work: impl FnOnce(PathBuf) -> io::Result<()> + Send + 'static,
    ) -> Result<(), String> {
        let file = self.file.clone();
        let done = tokio::task::spawn_blocking(move || work(file)).await;
        (done.map_err(io::Error::from).flatten())
            .map_err(|why| format!("cannot write {}: {why}", self.file.display()))
    }
}

fn of_machine(machine: &Whole<Machine>) -> Subject {
    Subject {
        scope: Scope::Machine,
        id: machine.mach_id,
        title: format!("machine {:?}", machine.mach_name),
        body: machine.raw.clone(),
    }
}

fn left_alone(subject: &Subject, why: &CommandError) -> CommandError {
    Unknown(format!(
        "an edit of {} may be open, and Laneyard cannot tell whose; if nobody is using it, cancel \
         it in the Director, and Laneyard will go on ({why})",
        subject.title
    ))
}
