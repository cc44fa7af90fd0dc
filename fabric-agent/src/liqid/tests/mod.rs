//! The driver against its fake: what the tests share, and the suite that every driver passes.

mod changes;
mod edits;
mod readings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use laneyard_api::Port;
use tempfile::TempDir;

use super::fake::{Fake, Mishap, Variant};
use crate::conformance::{self, Wired};
use crate::fake::Board;
use crate::{AnyDriver, Command, CommandError, Driver, Observation};

const PATIENCE: Duration = Duration::from_secs(20);

/// What it takes to give a card in the system's pool to a host that is in no group.
const FIRST_BIND: [&str; 12] = [
    "POST group",
    "POST pool/edit",
    "POST predevice/compute",
    "POST pool/done",
    "POST pool/edit",
    "POST predevice/gpu",
    "POST pool/done",
    "POST machine",
    "POST fabric/edit",
    "POST relate/compute",
    "POST relate/gpu",
    "POST fabric/reprogram",
];

struct Rig {
    fake: Fake,
    wired: Wired,
    _folder: TempDir,
}

fn port(number: u32) -> Port {
    format!("plx0/{number}").parse().unwrap()
}

fn to(host: u32) -> Command {
    Command::Bind { upstream: port(host), slot: None }
}

fn from(host: u32) -> Command {
    Command::Unbind { upstream: port(host) }
}

#[track_caller]
fn refusal(result: Result<(), CommandError>) -> String {
    match result {
        Err(CommandError::Refused(why)) => why,
        other => panic!("not refused: {other:?}"),
    }
}

async fn until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < 3 * PATIENCE, "gave up waiting");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

impl Rig {
    fn new(variant: Variant) -> Self {
        let (board, folder) = (Board::default(), tempfile::tempdir().unwrap());
        let (fake, config) = Fake::start(&board, folder.path(), variant).unwrap();
        let wired = Wired { board, config, state_dir: folder.path().to_owned() };
        Self { fake, wired, _folder: folder }
    }

    fn configured(mut self, old: &str, new: &str) -> Self {
        assert!(self.wired.config.contains(old));
        self.wired.config = self.wired.config.replace(old, new);
        self
    }

    fn driver(&self) -> AnyDriver {
        self.wired.driver(Arc::default(), PATIENCE)
    }

    async fn observe(&self) -> Observation {
        self.driver().observe().await.unwrap()
    }

    async fn issue(&self, card: u32, command: Command) -> Result<(), CommandError> {
        self.driver().issue(&port(card), &command).await
    }

    /// `step` counts from the next write.
    fn befall(&self, step: usize, mishap: Mishap) {
        let mut director = self.fake.director();
        let at = director.calls.len() + step;
        director.mishaps.insert(at, mishap);
    }

    fn calls(&self) -> Vec<String> {
        self.fake.director().calls.clone()
    }

    /// Cards, each with its host.
    fn grants(&self) -> Vec<(u8, u8)> {
        self.wired.board.state().grants.iter().map(|it| (it.card, it.host)).collect()
    }
}

async fn conforms(variant: Variant) {
    let rig = Rig::new(variant);
    assert_eq!(conformance::check(&rig.wired).await, 1);
    rig.issue(4, to(0)).await.unwrap();
    rig.wired.check_replay().await;
    assert!(!rig.fake.director().has_open_edit());
}

#[tokio::test]
async fn it_conforms_on_a_bare_director() {
    conforms(Variant::Bare).await;
}

#[tokio::test]
async fn it_conforms_on_an_established_director() {
    conforms(Variant::Established).await;
}

#[tokio::test]
async fn it_conforms_on_a_forgetful_director() {
    conforms(Variant::Forgetful).await;
}
