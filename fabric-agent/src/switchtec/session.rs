//! Requests to a switch, one at a time, through the tape and within a time limit, and the dumps
//! that take several of them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};

use super::codec::chip::Generation;
use super::codec::database::Subject;
use super::codec::fabric::{self, Topology};
use super::codec::{Call, Decoded, Malformed, Request};
use crate::{CommandError, Context, Tape};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// A way to reach a switch. Either call may be dropped at any `await`.
pub(super) trait Backend: Send {
    /// Connects if need be, and sends no request.
    fn prepare(&mut self) -> BoxFuture<'_, io::Result<()>>;

    /// Follows `prepare`. Gives the return code and the output, never those of an earlier call.
    fn exchange<'a>(
        &'a mut self,
        request: &'a Request,
        chip: u8,
    ) -> BoxFuture<'a, io::Result<Vec<u8>>>;
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Unsent(String),
    /// The firmware has answered with an error, so the command has ended.
    #[error("{0}")]
    Declined(String),
    /// There was no reply, or none that makes sense.
    #[error("{0}")]
    Unclear(String),
}

impl Fault {
    pub(super) fn before_change(self) -> CommandError {
        CommandError::Refused(self.to_string())
    }

    pub(super) fn of_change(self) -> CommandError {
        match self {
            Self::Unsent(why) | Self::Declined(why) => CommandError::Refused(why),
            Self::Unclear(why) => CommandError::Unknown(why),
        }
    }

    pub(super) fn after_change(self) -> CommandError {
        CommandError::Unknown(self.to_string())
    }
}

impl From<Malformed> for io::Error {
    fn from(why: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, format!("the reply {why}"))
    }
}

/// Paces a loop that asks until something has happened.
pub(super) struct Wait {
    end: Instant,
    pause: Duration,
}

impl Wait {
    pub(super) fn new(limit: Duration) -> Self {
        Self { end: Instant::now() + limit, pause: FIRST_PAUSE }
    }

    /// False once the time is up.
    pub(super) async fn again(&mut self) -> bool {
        if Instant::now() >= self.end {
            return false;
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        true
    }
}

pub(super) struct Session {
    backend: Box<dyn Backend>,
    tape: Arc<Tape>,
    patience: Duration,
    /// The chip on which a dump has been started and not ended, and what ends it.
    unfinished: Option<(u8, Call<()>)>,
}

impl Session {
    pub(super) fn new(backend: Box<dyn Backend>, context: &Context) -> Self {
        let (tape, patience) = (Arc::clone(&context.tape), context.patience);
        Self { backend, tape, patience, unfinished: None }
    }

    pub(super) async fn ask<T>(&mut self, chip: u8, call: Call<T>) -> Result<T, Fault> {
        let Call { purpose, request, decode } = call;
        let (backend, patience) = (&mut self.backend, self.patience);
        let live = async {
            within(patience, backend.prepare()).await.map_err(CommandError::Refused)?;
            within(patience, backend.exchange(&request, chip)).await.map_err(CommandError::Unknown)
        };
        let channel = if matches!(request, Request::Register(_)) { "register" } else { "mrpc" };
        let reply = self.tape.pass_bytes(channel, &request.bytes(chip), live).await;
        let reply = reply.map_err(|error| match error {
            CommandError::Refused(why) => Fault::Unsent(format!("cannot reach the switch: {why}")),
            CommandError::Unknown(why) => {
                Fault::Unclear(format!("the request to {purpose} failed: {why}"))
            }
        })?;
        let unclear = |why| Fault::Unclear(format!("the reply to the request to {purpose} {why}"));
        match request.output(&reply).map_err(unclear)? {
            Ok(output) => decode(output).map_err(unclear),
            Err(why) => Err(Fault::Declined(format!("the switch would not {purpose}: {why}"))),
        }
    }

    /// For what a switch may well decline, such as a command that its firmware lacks.
    pub(super) async fn try_ask<T>(&mut self, chip: u8, call: Call<T>) -> Result<Option<T>, Fault> {
        match self.ask(chip, call).await {
            Err(Fault::Declined(_)) => Ok(None),
            result => result.map(Some),
        }
    }

    pub(super) async fn topology(
        &mut self,
        chip: u8,
        generation: Generation,
    ) -> Result<Topology, Fault> {
        self.start_dump(chip, fabric::topology_start, fabric::topology_finish()).await?;
        let mut wait = Wait::new(self.patience);
        let size = loop {
            match self.ask(chip, fabric::topology_size()).await? {
                Some(size) => break size,
                None if wait.again().await => {}
                None => return Err(bad_dump(chip, "never became ready")),
            }
        };
        let mut dump = Vec::new();
        while let Some(offset) = u16::try_from(dump.len()).ok().filter(|it| *it < size) {
            let piece = self.ask(chip, fabric::topology_piece(generation, offset)).await?;
            if piece.is_empty() {
                return Err(bad_dump(chip, "stops early"));
            }
            dump.extend(piece);
        }
        self.end_dump(chip, fabric::topology_finish()).await?;
        dump.truncate(size.into());
        fabric::topology(&dump).map_err(|why| bad_dump(chip, why))
    }

    pub(super) async fn database<T>(
        &mut self,
        chip: u8,
        subject: Subject,
        decode: fn(&[u8]) -> Decoded<T>,
    ) -> Result<T, Fault> {
        let size = self.start_dump(chip, || subject.start(), subject.finish()).await?;
        let mut dump = Vec::new();
        while let Some(offset) = u32::try_from(dump.len() / 4).ok().filter(|it| *it < size) {
            let piece = self.ask(chip, subject.piece(offset)).await?;
            if piece.data.is_empty() || piece.offset_dwords != offset {
                return Err(bad_dump(chip, format!("lacks its piece at dword {offset}")));
            }
            dump.extend(piece.data);
        }
        self.end_dump(chip, subject.finish()).await?;
        dump.truncate(size as usize * 4);
        decode(&dump).map_err(|why| bad_dump(chip, why))
    }

    async fn start_dump<T>(
        &mut self,
        chip: u8,
        start: impl Fn() -> Call<T>,
        finish: Call<()>,
    ) -> Result<T, Fault> {
        self.end_abandoned_dump().await;
        self.unfinished = Some((chip, finish));
        if let Some(started) = self.try_ask(chip, start()).await? {
            return Ok(started);
        }
        // An earlier run, or another tool, may have left one open, and of any kind.
        self.try_ask(chip, fabric::topology_finish()).await?;
        for subject in Subject::EACH {
            self.try_ask(chip, subject.finish()).await?;
        }
        self.ask(chip, start()).await
    }

    async fn end_dump(&mut self, chip: u8, finish: Call<()>) -> Result<(), Fault> {
        self.ask(chip, finish).await?;
        self.unfinished = None;
        Ok(())
    }

    /// Tries only once, since the chip may have left the fabric.
    pub(super) async fn end_abandoned_dump(&mut self) {
        if let Some((chip, finish)) = self.unfinished.take() {
            let _ = self.ask(chip, finish).await;
        }
    }
}

pub(super) fn bad_dump(chip: u8, why: impl std::fmt::Display) -> Fault {
    Fault::Unclear(format!("a dump from chip {chip} {why}"))
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> Result<T, String> {
    let result = timeout(limit, work).await.map_err(|_| format!("no answer in {limit:?}"))?;
    result.map_err(|error| error.to_string())
}
