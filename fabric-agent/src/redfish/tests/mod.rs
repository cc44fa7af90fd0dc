mod bmc;
mod memory;
mod service;
mod zones;

use std::sync::Arc;
use std::time::Duration;

use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::{Port, Span, Uuid};
use serde_json::Value;
use tempfile::TempDir;

use super::fake::front::{Answer, Backend, Served};
use super::fake::pages::Pages;
use super::fake::rack::Rack;
use super::fake::{self, Variant};
use crate::conformance::{self, Wired};
use crate::fake::{Board, CHUNK_BYTES};
use crate::{AnyDriver, Command, CommandError, Context, Driver, MemoryCommand, Observation};

const PATIENCE: Duration = Duration::from_secs(20);

type Edit = Box<dyn FnMut(&mut Pages) + Send>;
/// It may change a request's body, or answer in the service's place.
type Intercept = Box<dyn FnMut(&str, &mut Value) -> Option<Answer> + Send>;

/// A fake that can be made to misbehave.
pub(super) struct Quirky<B> {
    inner: B,
    edit: Option<Edit>,
    intercept: Option<Intercept>,
}

impl<B> Quirky<B> {
    fn new(inner: B) -> Self {
        Self { inner, edit: None, intercept: None }
    }
}

impl<B: Backend> Backend for Quirky<B> {
    fn pages(&mut self) -> Arc<Pages> {
        let mut pages = self.inner.pages();
        self.edit.iter_mut().for_each(|edit| edit(Arc::make_mut(&mut pages)));
        pages
    }

    fn write(&mut self, method: &str, path: &str, body: &Value) -> Answer {
        let mut body = body.clone();
        let answer =
            self.intercept.as_mut().and_then(|it| it(&format!("{method} {path}"), &mut body));
        answer.unwrap_or_else(|| self.inner.write(method, path, &body))
    }
}

/// Pages that never change, and take any request.
impl Backend for Arc<Pages> {
    fn pages(&mut self) -> Arc<Pages> {
        Arc::clone(self)
    }

    fn write(&mut self, _: &str, _: &str, _: &Value) -> Answer {
        Answer::done()
    }
}

pub(super) fn context() -> Context {
    Context { tape: Arc::default(), state_dir: None, patience: PATIENCE }
}

fn page<'a>(pages: &'a mut Pages, path: &str) -> &'a mut Value {
    pages.0.get_mut(path).unwrap_or_else(|| panic!("there is no {path}"))
}

fn port(number: u32) -> Port {
    Port { switch: crate::name("sw"), number }
}

#[track_caller]
fn assert_refused(result: Result<(), CommandError>, words: &str) {
    let is_so = matches!(&result, Err(CommandError::Refused(why)) if why.contains(words));
    assert!(is_so, "{result:?} is no refusal with `{words}`");
}

pub(super) struct Rig {
    pub(super) wired: Wired,
    pub(super) served: Served<Quirky<Rack>>,
    driver: AnyDriver,
    variant: Variant,
    folder: TempDir,
}

impl Rig {
    pub(super) fn new(variant: Variant) -> Self {
        let (board, folder) = (Board::default(), tempfile::tempdir().unwrap());
        let (served, config) = fake::serve(&board, folder.path(), variant, Quirky::new).unwrap();
        let wired = Wired { board, config, state_dir: folder.path().into() };
        Self { driver: wired.driver(Arc::default(), PATIENCE), wired, served, variant, folder }
    }

    fn restart(&mut self, patience: Duration) {
        self.driver = self.wired.driver(Arc::default(), patience);
    }

    fn edit(&self, edit: impl FnMut(&mut Pages) + Send + 'static) {
        self.served.front().backend.edit = Some(Box::new(edit));
    }

    fn intercept(&self, how: impl FnMut(&str, &mut Value) -> Option<Answer> + Send + 'static) {
        self.served.front().backend.intercept = Some(Box::new(how));
    }

    /// Those since it was last asked.
    fn writes(&self) -> Vec<String> {
        std::mem::take(&mut self.wired.board.state().writes)
    }

    fn grants(&self) -> Vec<(u8, u8)> {
        self.wired.board.state().grants.iter().map(|it| (it.card, it.host)).collect()
    }

    async fn seen(&self) -> Observation {
        self.driver.observe().await.unwrap()
    }

    pub(super) async fn bind(&self, card: u32, host: u32) -> Result<(), CommandError> {
        self.driver.issue(&port(card), &Command::Bind { upstream: port(host), slot: None }).await
    }

    async fn unbind(&self, card: u32, host: u32) -> Result<(), CommandError> {
        self.driver.issue(&port(card), &Command::Unbind { upstream: port(host) }).await
    }

    /// Of a range of chunks.
    pub(super) fn loan(&self, chunks: std::ops::Range<u64>, host: u32, tag: u8) -> Loan {
        Loan {
            port: port(if self.variant == Variant::Seagate { 999 } else { 8 }),
            span: Span::between(chunks.start * CHUNK_BYTES, chunks.end * CHUNK_BYTES),
            upstream: port(host),
            slot: Some(4),
            tag: Some(Uuid([tag; 16])),
            access: Sharing::Private,
        }
    }

    pub(super) async fn lend(&self, loan: &Loan) -> Result<(), CommandError> {
        self.driver.issue_memory(&MemoryCommand::Lend(loan.clone())).await
    }

    async fn withdraw(&self, loan: &Loan) -> Result<(), CommandError> {
        self.driver.issue_memory(&MemoryCommand::Withdraw(loan.clone())).await
    }
}

async fn conforms(variant: Variant, subjects: usize) {
    let rig = Rig::new(variant);
    assert_eq!(conformance::check(&rig.wired).await, subjects);
    assert_eq!(rig.served.front().backend.inner.chunks, [].into(), "a chunk has leaked");
    rig.lend(&rig.loan(1..3, 0, 1)).await.unwrap();
    rig.wired.check_replay().await;
}

#[tokio::test]
async fn a_standard_service_conforms() {
    conforms(Variant::Standard, 2).await;
}

#[tokio::test]
async fn a_plain_service_conforms() {
    conforms(Variant::Plain, 2).await;
}

#[tokio::test]
async fn the_appliance_conforms() {
    conforms(Variant::Seagate, 1).await;
}
