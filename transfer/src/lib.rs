//! Copies data sets and checkpoints between S3 and a mount.
//!
//! Each errand is a process of its own, so that a drive that hangs holds up nothing else, and the
//! agent keeps none of its memory. It may be killed at any moment: what it has done is recorded on
//! the mount itself, and nothing that it reads from there or from the store can lead outside it.

mod board;
mod checkpoints;
mod checksum;
mod fetch;
mod stage;
mod store;
mod tree;

use std::io::{self, BufRead};
use std::path::PathBuf;
use std::sync::Arc;

use laneyard_api::agent::Errand;
use laneyard_api::{FileOwner, Secret};
use serde::{Deserialize, Serialize};

use self::board::Board;
pub use self::checkpoints::unsent;
use self::store::Store;
use self::tree::Tree;

/// The first line of the process's standard input, which keeps the secret off its command line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub errand: Errand,
    pub secret: Option<Secret>,
    pub mount: PathBuf,
    pub owner: Option<FileOwner>,
    /// Differs each time that the file system is mounted.
    pub instance: u64,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    /// It may well work if it is tried again.
    #[error("{0}")]
    Passing(String),
    #[error("{why}")]
    Refused { status: u16, why: String },
    #[error("what was read of {0:?} does not match its checksum")]
    Corrupt(String),
    #[error("{0}")]
    Unable(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Names what a file operation was about.
trait About<T> {
    fn about(self, path: &str) -> Result<T>;
}

impl<T> About<T> for io::Result<T> {
    fn about(self, path: &str) -> Result<T> {
        self.map_err(|error| Error::Unable(format!("{path:?}: {error}")))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

/// Carries out the [`Job`] on standard input, and prints a line of
/// [`Transfers`](laneyard_api::Transfers) whenever there is news. After a failure the last line has
/// the cause. The process ends at once if standard input closes, as it does when the agent dies.
pub async fn serve() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    // The parser's own complaint might quote the secret.
    let job: Job = serde_json::from_str(&line).map_err(|_| io::Error::other("that is no job"))?;
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    let board = Board::new(job.errand.kind());
    let result = run(&job, &board).await.map_err(|error| error.to_string());
    board.finish(result.as_ref().err());
    result.map_err(io::Error::other)
}

async fn run(job: &Job, board: &Arc<Board>) -> Result<()> {
    let tree = Arc::new(Tree::open(&job.mount, job.owner)?);
    let _lock = tree.lock(job.errand.kind())?;
    let store = Store::new(job.errand.source(), job.secret.as_ref(), Arc::clone(board))?;
    let fetcher = || fetch::Fetcher::new(&store, &tree, board, job.instance);
    match &job.errand {
        Errand::Stage(staging) => stage::stage(&fetcher()?, staging).await,
        Errand::Restore(tiering) => checkpoints::restore(&fetcher()?, tiering).await,
        Errand::Send(tiering) => checkpoints::send(&store, &tree, board, tiering).await,
    }
}
