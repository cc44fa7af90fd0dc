//! What every driver must do, as checks that panic. They run a driver against fake hardware, and
//! judge by the hardware.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use laneyard_api::agent::{Binding, Loan, Sharing};
use laneyard_api::{Partitioning, Port, Span, document};

use crate::fake::{Board, Trick};
use crate::{
    AnyDriver, Command, CommandError, Context, Driver, Fabric, MemoryCommand, Observation, Tape,
};

/// How long a driver waits for a reply that is not going to come.
const SHORT_PATIENCE: Duration = Duration::from_millis(150);
const PATIENCE: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(60);

/// Fake hardware with at least two hosts and one free device, and a way to start its driver.
pub trait Bench {
    type Driver: Driver;

    /// A new run of the driver, with whatever the last one kept on disk.
    fn start(&self, patience: Duration) -> Self::Driver;
    /// Ends the trick before it, whose unfinished work is then done.
    fn play(&self, trick: Option<Trick>);
    /// How many bindings and loans the hardware has.
    fn grants(&self) -> usize;
    /// How many requests that could change something it has had.
    fn writes(&self) -> usize;
    /// Whether it has taken an order that it has not finished.
    fn is_busy(&self) -> bool;
}

/// A driver's fake over a [`Board`], with the configuration that points at it.
pub struct Wired {
    pub board: Board,
    pub config: String,
    pub state_dir: PathBuf,
}

impl Wired {
    pub fn driver(&self, tape: Arc<Tape>, patience: Duration) -> AnyDriver {
        let fabric: Fabric = document::read(self.config.as_bytes()).unwrap();
        fabric.driver(&Context { tape, state_dir: Some(self.state_dir.clone()), patience }).unwrap()
    }

    /// A reading that is played back, with the hardware talking nonsense, is the same reading.
    pub async fn check_replay(&self) {
        let tape = Arc::new(Tape::Recording(Default::default()));
        let seen = self.driver(Arc::clone(&tape), PATIENCE).observe().await.unwrap();
        self.play(Some(Trick::Garbage));
        let replay = Arc::new(Tape::Replaying(tape.exchanges().into()));
        assert_eq!(self.driver(replay, PATIENCE).observe().await, Ok(seen));
        self.play(None);
    }
}

impl Bench for Wired {
    type Driver = AnyDriver;

    fn start(&self, patience: Duration) -> AnyDriver {
        self.driver(Arc::default(), patience)
    }

    fn play(&self, trick: Option<Trick>) {
        self.board.play(trick);
    }

    fn grants(&self) -> usize {
        self.board.state().grants.len()
    }

    fn writes(&self) -> usize {
        self.board.state().writes.len()
    }

    fn is_busy(&self) -> bool {
        self.board.is_busy()
    }
}

/// Something that one host can be given.
#[derive(Clone, Debug)]
enum Subject {
    Device { port: Port, upstream: Port, slot: Option<u16> },
    Memory(Loan),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Give,
    Take,
}

impl Subject {
    /// The first device, and a chunk of each sort of memory, for the host at this position.
    fn all(seen: &Observation, host: usize) -> Vec<Self> {
        let (adapter, mut sorts, mut all) =
            (&seen.inventory.adapters[host], Vec::new(), Vec::new());
        for (_, slot) in seen.inventory.slots() {
            let Some(memory) = slot.endpoints.first().map(|it| &it.memory) else { continue };
            let sort = memory.as_ref().map(|it| it.partitioning);
            if sorts.contains(&sort) {
                continue;
            }
            sorts.push(sort);
            let (port, upstream) = (slot.port.clone(), adapter.port.clone());
            all.push(match memory {
                None => Self::Device { port, upstream, slot: adapter.slots.last().copied() },
                Some(facts) => Self::Memory(Loan {
                    port,
                    span: Span { offset: 0, size: facts.chunk.0 },
                    upstream,
                    slot: (adapter.memory_slots.last().copied())
                        .filter(|_| facts.partitioning != Partitioning::Dynamic),
                    tag: "6c616e65-7961-4264-8000-000000000001".parse().ok(),
                    access: Sharing::Private,
                }),
            });
        }
        all
    }

    async fn call(
        &self,
        driver: &impl Driver,
        way: Way,
        settles: bool,
    ) -> Result<(), CommandError> {
        match self.clone() {
            Self::Device { port, upstream, slot } => {
                let command = match way {
                    Way::Give => Command::Bind { upstream, slot },
                    Way::Take => Command::Unbind { upstream },
                };
                if settles {
                    driver.settle(&port, &command).await
                } else {
                    driver.issue(&port, &command).await
                }
            }
            Self::Memory(loan) => {
                let command = match way {
                    Way::Give => MemoryCommand::Lend(loan),
                    Way::Take => MemoryCommand::Withdraw(loan),
                };
                if settles {
                    driver.settle_memory(&command).await
                } else {
                    driver.issue_memory(&command).await
                }
            }
        }
    }

    /// Whether its host has it, where it was asked for. `None` if the reading does not say.
    fn is_given(&self, seen: &Observation) -> Option<bool> {
        let port = match self {
            Self::Device { port, .. } | Self::Memory(Loan { port, .. }) => port,
        };
        seen.inventory.slots().find(|(_, it)| it.port == *port && !it.endpoints.is_empty())?;
        match (self, seen.bindings.get(port)) {
            (_, Some(Binding::Unknown)) => None,
            (Self::Memory(loan), _) => {
                Some(seen.loans.iter().any(|it| it.is(loan) && it.slot == loan.slot))
            }
            (
                Self::Device { upstream: ours, slot, .. },
                Some(Binding::Bound { upstream, landing }),
            ) => Some(upstream == ours && (slot.is_none() || landing.slot == *slot)),
            (Self::Device { .. }, None) => Some(false),
        }
    }
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

struct Trial<'a, B> {
    bench: &'a B,
    subject: Subject,
    /// The same, for another host.
    rival: Subject,
}

impl<B: Bench> Trial<'_, B> {
    async fn expect(&self, driver: &B::Driver, way: Way, story: &str) {
        let (is_given, subject) = (way == Way::Give, &self.subject);
        let what = format!("{story}: {way:?} {subject:?}");
        assert_eq!(self.bench.grants(), usize::from(is_given), "{what}: in the hardware");
        let is_read =
            async || driver.observe().await.is_ok_and(|it| subject.is_given(&it) == Some(is_given));
        eventually(&what, is_read).await;
    }

    async fn carry_out(&self, way: Way, story: &str) {
        let driver = self.bench.start(PATIENCE);
        assert_eq!(self.subject.call(&driver, way, false).await, Ok(()), "{story}: {way:?}");
        self.expect(&driver, way, story).await;
    }

    async fn await_end(&self, driver: &B::Driver, way: Way, story: &str) {
        let has_ended = async || self.subject.call(driver, way, true).await.is_ok();
        eventually(&format!("{story}: {way:?} to be settled"), has_ended).await;
    }

    /// On a busy machine an impatient driver may give up before it has sent anything.
    async fn send(
        &self,
        driver: &B::Driver,
        way: Way,
        has_arrived: impl Fn() -> bool,
    ) -> Result<(), CommandError> {
        let mut result = Ok(());
        eventually("an order to arrive", async || {
            result = self.subject.call(driver, way, false).await;
            if matches!(result, Err(CommandError::Unknown(_))) && !has_arrived() {
                eventually("an end", async || {
                    has_arrived() || self.subject.call(driver, way, true).await.is_ok()
                })
                .await;
            }
            has_arrived()
        })
        .await;
        result
    }

    async fn repeated(&self) {
        for way in [Way::Give, Way::Take] {
            self.carry_out(way, "the first time").await;
            self.carry_out(way, "the second time").await;
        }
    }

    async fn lost_reply(&self) {
        for way in [Way::Give, Way::Take] {
            let (driver, before) = (self.bench.start(SHORT_PATIENCE), self.bench.grants());
            self.bench.play(Some(Trick::LoseReply));
            let result = self.send(&driver, way, || self.bench.grants() != before).await;
            assert!(!matches!(result, Err(CommandError::Refused(_))), "a lost reply: {result:?}");
            self.bench.play(None);
            self.await_end(&driver, way, "a lost reply").await;
            self.expect(&driver, way, "a lost reply").await;
        }
    }

    async fn empty_success(&self) {
        for (way, still) in [(Way::Give, Way::Take), (Way::Take, Way::Give)] {
            let (driver, writes) = (self.bench.start(SHORT_PATIENCE), self.bench.writes());
            self.bench.play(Some(Trick::ChangeNothing));
            let result = self.send(&driver, way, || self.bench.writes() > writes).await;
            assert!(result.is_err(), "{way:?} was believed, though it changed nothing");
            self.expect(&driver, still, "success that changed nothing").await;
            self.bench.play(None);
            if let Err(CommandError::Unknown(_)) = result {
                self.await_end(&driver, way, "success that changed nothing").await;
            }
            self.carry_out(way, "after success that changed nothing").await;
        }
    }

    async fn slow(&self, restarts: bool) {
        let story = if restarts { "a restart mid-command" } else { "a slow switch" };
        for way in [Way::Give, Way::Take] {
            let mut driver = self.bench.start(SHORT_PATIENCE);
            self.bench.play(Some(Trick::Slow));
            let result = self.send(&driver, way, || self.bench.is_busy()).await;
            assert!(matches!(result, Err(CommandError::Unknown(_))), "{story}: {result:?}");
            if restarts {
                drop(driver);
                driver = self.bench.start(SHORT_PATIENCE);
            }
            let early = self.subject.call(&driver, way, true).await;
            assert!(matches!(early, Err(CommandError::Unknown(_))), "{story}: settled: {early:?}");
            self.bench.play(None);
            self.await_end(&driver, way, story).await;
            self.expect(&driver, way, story).await;
        }
    }

    async fn foreign(&self) {
        let (theirs, ours) = (self.bench.start(PATIENCE), self.bench.start(PATIENCE));
        self.rival.call(&theirs, Way::Give, false).await.unwrap();
        let writes = self.bench.writes();
        let result = self.subject.call(&ours, Way::Give, false).await;
        assert!(matches!(result, Err(CommandError::Refused(_))), "a foreign binding: {result:?}");
        let _ = self.subject.call(&ours, Way::Take, false).await;
        assert_eq!(self.rival.is_given(&ours.observe().await.unwrap()), Some(true));
        assert_eq!((self.bench.grants(), self.bench.writes()), (1, writes), "a foreign binding");
        self.rival.call(&theirs, Way::Take, false).await.unwrap();
    }

    async fn nonsense(&self, trick: Trick) {
        self.carry_out(Way::Give, "before nonsense").await;
        let driver = self.bench.start(SHORT_PATIENCE);
        self.expect(&driver, Way::Give, "before nonsense").await;
        self.bench.play(Some(trick));
        if let Ok(seen) = driver.observe().await {
            let is_listed = seen.inventory.slots().next().is_some();
            assert!(is_listed, "{trick:?} was read as an empty fabric");
            assert_ne!(self.subject.is_given(&seen), Some(false), "{trick:?} was read as free");
        }
        let result = self.subject.call(&driver, Way::Take, false).await;
        assert!(result.is_err() || self.bench.grants() == 0, "{trick:?} was read as success");
        self.bench.play(None);
        if let Err(CommandError::Unknown(_)) = result {
            self.await_end(&driver, Way::Take, "after nonsense").await;
        }
        let now = if self.bench.grants() == 0 { Way::Take } else { Way::Give };
        self.expect(&driver, now, "after nonsense").await;
        self.carry_out(Way::Take, "after nonsense").await;
    }
}

/// Runs every check on a device and on each sort of memory, and returns how many that makes.
pub async fn check(bench: &impl Bench) -> usize {
    let seen = bench.start(PATIENCE).observe().await.unwrap();
    assert_eq!(bench.writes(), 0, "reading changed something");
    seen.inventory.validate().unwrap();
    let (declared, subjects) = (seen.inventory.capabilities, Subject::all(&seen, 0));
    let lends = subjects.iter().any(|it| matches!(it, Subject::Memory(_)));
    assert!(declared.memory || !lends, "it offers memory, but does not declare that it can");

    for (subject, rival) in subjects.iter().cloned().zip(Subject::all(&seen, 1)) {
        let trial = Trial { bench, subject, rival };
        trial.repeated().await;
        trial.lost_reply().await;
        trial.empty_success().await;
        trial.slow(false).await;
        trial.slow(true).await;
        trial.foreign().await;
        trial.nonsense(Trick::Garbage).await;
        trial.nonsense(Trick::Short).await;
    }
    subjects.len()
}
