//! What both agents share: enrolment, the link to the director, and the ledger on disk.

mod director;
mod enrol;
mod link;
mod state;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use laneyard_api::Problem;
use laneyard_api::agent::{AgentId, EnrolmentToken};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

pub use self::director::{DirectorUrl, Endpoint};
pub use self::enrol::is_enrolled;
pub use self::link::{Link, Status};
pub use self::state::{StateDir, write_private};

const LEDGER: &str = "ledger.json";
/// How long a report waits for work that is under way.
const LULL: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Driver(String),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("{0} is in use by another laneyard process")]
    Locked(PathBuf),
    #[error(
        "{0} has not enrolled; set `token` in its configuration to what `laneyard {kind}s enrol {name}` prints",
        kind = .0.kind(), name = .0.name()
    )]
    NoToken(AgentId),
    #[error("{path} belongs to {found}, not {wanted}; give each agent its own `state_dir`")]
    SomeoneElse { path: PathBuf, found: AgentId, wanted: AgentId },
    #[error("the director refused to enrol this agent: {0}")]
    Refused(Box<Problem>),
    #[error("cannot reach {0}")]
    Unreachable(String),
    #[error("cannot make or use this agent's key: {0}")]
    Key(String),
    #[error("a task has failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub id: AgentId,
    pub director: DirectorUrl,
    /// Used once. A token other than the one last used makes the agent enrol again.
    pub token: Option<EnrolmentToken>,
    pub state_dir: PathBuf,
}

/// Where a service keeps its state unless told otherwise: the folder that systemd made for it,
/// or one under `/var/lib` for root and under the home folder for anyone else.
pub fn default_state_dir(service: &str) -> PathBuf {
    match std::env::var_os("STATE_DIRECTORY") {
        Some(folder) => folder.into(),
        None if nix::unistd::geteuid().is_root() => Path::new("/var/lib/laneyard").join(service),
        None => user_dir("XDG_STATE_HOME", ".local/state").join(service),
    }
}

/// Laneyard's folder in one of the user's XDG base folders.
pub fn user_dir(variable: &str, under_home: &str) -> PathBuf {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    named
        .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(under_home))
        .join("laneyard")
}

/// An enrolled agent's connection and its ledger.
pub struct Agent {
    pub link: Link,
    state: Arc<StateDir>,
    started: Instant,
    report_due: Option<Instant>,
    _renewer: JoinSet<()>,
}

impl Agent {
    /// Enrols if need be, and returns the ledger unless it has been lost. Enrolling is an
    /// operator's word that this director is to be obeyed, so `forget` drops earlier orders.
    pub async fn start<L: Default + Serialize + DeserializeOwned>(
        settings: &Settings,
        boot_id: Option<String>,
        forget: fn(L) -> L,
    ) -> Result<(Self, Option<L>), Error> {
        let state = Arc::new(StateDir::open(&settings.state_dir)?);
        let mut ledger = state.read::<L>(LEDGER)?;
        let identity = match enrol::current(&state, settings)? {
            Some(identity) => identity,
            None => {
                let identity = enrol::request(&state, settings).await?;
                state
                    .write(LEDGER, ledger.insert(forget(state.read(LEDGER)?.unwrap_or_default())))
                    .await?;
                enrol::keep(&state, &identity).await?;
                identity
            }
        };
        let (tls, mut renewer) = (watch::Sender::new(Arc::new(identity.tls()?)), JoinSet::new());
        let link = Link::open(settings, tls.subscribe(), boot_id);
        renewer.spawn(
            enrol::keep_renewed(state.clone(), settings.clone(), identity, tls).in_current_span(),
        );
        Ok((
            Self { link, state, started: Instant::now(), report_due: None, _renewer: renewer },
            ledger,
        ))
    }

    /// Returns once the ledger would survive a power cut.
    pub async fn save(&self, ledger: &impl Serialize) -> Result<(), Error> {
        self.state.write(LEDGER, ledger).await
    }

    /// Tells the director how things stand. Most steps are over at once, so while any is under way
    /// the report waits a moment, and one message does for them all.
    pub fn report(&mut self, is_busy: bool, status: impl FnOnce() -> Status) {
        let now = Instant::now();
        let due = self.report_due.unwrap_or(now + LULL);
        self.report_due = Some(due).filter(|due| is_busy && now < *due);
        if self.report_due.is_none() {
            self.link.publish(status());
        }
    }

    /// The time that the state machines go by.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Resolves at that time, or when a report is due, or never.
    pub fn alarm(&self, at: Option<Duration>) -> impl Future<Output = ()> + use<> {
        let at = at.map(|at| self.started + at).into_iter().chain(self.report_due).min();
        async move {
            match at {
                Some(at) => tokio::time::sleep_until(at).await,
                None => std::future::pending().await,
            }
        }
    }
}

/// Pauses between attempts to reach the director, jittered so that a rack does not call at once.
#[derive(Default)]
struct Backoff {
    failures: u32,
    last_complaint: String,
}

impl Backoff {
    async fn pause(&mut self, complaint: String) {
        if complaint != self.last_complaint {
            tracing::warn!("{complaint}; trying again");
            self.last_complaint = complaint;
        }
        let ceiling = Duration::from_millis(50 << self.failures.min(6));
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
