//! The driver for a Liqid Director, through its REST API.
//!
//! It changes only the groups that the configuration gives it, and never commits or cancels an edit
//! that it did not open.

mod api;
mod config;
mod edit;
pub mod fake;
mod plan;
mod rack;
mod reading;
#[cfg(test)]
mod tests;
mod topology;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use laneyard_api::Port;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::api::{Api, Scope, Write};
pub(crate) use self::config::Config;
use self::config::Groups;
use self::edit::Editor;
use self::plan::{Planner, Step};
use self::rack::Rack;
use self::wire::Machine;
use crate::CommandError::{self, Refused, Unknown};
use crate::Context;
use crate::protocol::{Change, Protocol, Reading};

/// Someone else can take the next free id before we have used it.
const CREATE_ATTEMPTS: usize = 3;
/// The longest way is a group, a machine and four edits.
const STEPS: usize = 2 * CREATE_ATTEMPTS + 4;

struct Director {
    api: Api,
    groups: Groups,
    peer_to_peer: bool,
    serials: bool,
    state_dir: Option<PathBuf>,
}

struct Liqid {
    director: Arc<Director>,
    /// Writes run here, one job at a time, and go on when their caller's time is up: an edit that
    /// was dropped half way would lock the whole Director until a person cancelled it.
    work: Mutex<JoinSet<Result<(), CommandError>>>,
}

impl Config {
    pub(crate) fn open(self, context: &Context) -> Result<Box<dyn Protocol>, String> {
        let director = Director {
            api: Api::new(&self, context)?,
            groups: self.groups,
            peer_to_peer: self.peer_to_peer,
            serials: self.serials,
            state_dir: context.state_dir.clone(),
        };
        Ok(Box::new(Liqid { director: Arc::new(director), work: Mutex::default() }))
    }
}

impl Liqid {
    async fn see_through(
        &self,
        job: impl Future<Output = Result<(), CommandError>> + Send + 'static,
    ) -> Result<(), CommandError> {
        let mut work = self.work.lock().await;
        if let Some(Ok(Err(why))) = work.join_next().await {
            tracing::warn!("a change that outlasted its time has failed: {why}");
        }
        work.spawn(job);
        let ended = work.join_next().await.and_then(Result::ok);
        ended.unwrap_or_else(|| Err(Unknown("the change was cut short".to_owned())))
    }
}

impl Protocol for Liqid {
    fn read(&self) -> BoxFuture<'_, Result<Reading, String>> {
        let Director { api, groups, serials, .. } = &*self.director;
        Box::pin(reading::read(api, groups, *serials))
    }

    fn apply<'a>(&'a self, change: &'a Change) -> BoxFuture<'a, Result<(), CommandError>> {
        let (director, change) = (Arc::clone(&self.director), change.clone());
        Box::pin(self.see_through(async move { director.apply(&change).await }))
    }

    /// That a reading shows the change proves nothing, for it may show what is only staged.
    fn conclude<'a>(&'a self, change: &'a Change, _: bool) -> BoxFuture<'a, Result<(), String>> {
        let (director, change) = (Arc::clone(&self.director), change.clone());
        let job = async move { director.conclude(&change).await.map_err(Unknown) };
        Box::pin(async { self.see_through(job).await.map_err(|why| why.to_string()) })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.work.lock().await.join_next().await) })
    }
}

impl Director {
    fn editor(&self) -> Result<Editor<'_>, String> {
        let folder = self.state_dir.as_ref().ok_or("an edit needs a `state_dir` for its record")?;
        Ok(Editor { api: &self.api, file: folder.join(edit::FILE) })
    }

    /// Looks at the rack before every step, since the Director may report success for nothing.
    async fn apply(&self, change: &Change) -> Result<(), CommandError> {
        let (Change::Bind { port, upstream, .. } | Change::Unbind { port, upstream, .. }) = change
        else {
            return Err(Refused("the `liqid` driver cannot lend memory".to_owned()));
        };
        let editor = self.editor().map_err(Refused)?;
        editor.resolve().await.map_err(Refused)?;
        let (mut taken, mut failure) = (Vec::new(), None);
        loop {
            self.api.rest().await;
            let rack = Rack::read(&self.api).await.map_err(Refused)?;
            let planner = Planner { rack: &rack, ours: &self.groups };
            let step = match change {
                Change::Bind { .. } => planner.bind(port, upstream),
                _ => planner.unbind(port, upstream),
            };
            let step = step.map_err(Refused)?;

            let title = step.to_string();
            let allowed = if matches!(step, Step::Move(_)) { 1 } else { CREATE_ATTEMPTS };
            if taken.iter().filter(|it| **it == title).count() == allowed || taken.len() == STEPS {
                let idle = || "the Director reported success, but shows no change".to_owned();
                return Err(Refused(format!("cannot {title}: {}", failure.unwrap_or_else(idle))));
            }
            tracing::info!("asking the Director to {title}");
            taken.push(title);
            failure = match &step {
                Step::CreateGroup(name) => self.create_group(name).await.err(),
                Step::CreateMachine(name, group) => self.create_machine(name, group).await.err(),
                Step::Move(it) if it.machine.is_some() => break editor.carry_out(it).await?,
                Step::Move(it) => editor.carry_out(it).await.map(|()| None)?,
            };
        }
        self.keep_peer_to_peer(port, upstream).await;
        Ok(())
    }

    async fn conclude(&self, change: &Change) -> Result<(), String> {
        if let Change::Bind { port, upstream, .. } | Change::Unbind { port, upstream, .. } = change
        {
            self.editor()?.resolve().await?;
            self.keep_peer_to_peer(port, upstream).await;
        }
        Ok(())
    }

    async fn create_group(&self, name: &str) -> Result<(), String> {
        let fabric = self.id("fabric/id").await?;
        let id = self.id("group/nextid").await?;
        let body = json!({"grp_id": id, "group_name": name, "fabr_id": fabric, "pod_id": -1});
        self.write(Write::Create(Scope::Group), &body).await
    }

    async fn create_machine(&self, name: &str, group: &wire::Group) -> Result<(), String> {
        let body = json!({
            "mach_id": self.id("machine/nextid").await?,
            "mach_name": name,
            "comp_name": name,
            "grp_id": group.grp_id,
            "fabr_id": group.fabr_id,
            "p2p": "off",
        });
        self.write(Write::Create(Scope::Machine), &body).await
    }

    async fn id(&self, path: &str) -> Result<u32, String> {
        let found = self.api.one(path).await?;
        wire::id(&found).ok_or_else(|| format!("the reply to `{path}` is not an id"))
    }

    async fn write(&self, write: Write, body: &Value) -> Result<(), String> {
        self.api.write(write, body).await.map(drop).map_err(|why| why.to_string())
    }

    /// The device has moved whatever comes of this, so a failure is not the change's.
    async fn keep_peer_to_peer(&self, port: &Port, upstream: &Port) {
        if self.peer_to_peer
            && let Err(why) = self.switch_on_peer_to_peer(port, upstream).await
        {
            tracing::warn!("peer-to-peer may be off for the host on {upstream}: {why}");
        }
    }

    async fn switch_on_peer_to_peer(&self, port: &Port, upstream: &Port) -> Result<(), String> {
        let rack = Rack::read(&self.api).await?;
        let planner = Planner { rack: &rack, ours: &self.groups };
        let Some(machine) = planner.lacks_peer_to_peer(port, upstream) else { return Ok(()) };
        let mut body = machine.raw.as_object().cloned().unwrap_or_default();
        body.insert("p2p".to_owned(), "on".into());
        self.write(Write::PeerToPeer, &body.into()).await?;
        let machines = self.api.list::<Machine>("machine").await?;
        if !machines.iter().any(|it| it.mach_id == machine.mach_id && it.has_peer_to_peer()) {
            return Err("the Director took the call, but did nothing; is the host on?".to_owned());
        }
        Ok(())
    }
}
