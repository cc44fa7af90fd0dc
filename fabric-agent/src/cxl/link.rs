//! Commands to a switch and its devices, one at a time, through the tape.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::codec::component::GetBackground;
use super::codec::message::{Call, Response, Target};
use super::codec::{Code, Command, Fields};
use super::transport::{Deadline, Failure, Transport};
use crate::CommandError::{self, Refused, Unknown};
use crate::{Context, Tape};

/// How often a question is put again to a component that asks for that.
const RETRIES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Link {
    line: Arc<Mutex<Line>>,
    tape: Arc<Tape>,
    patience: Duration,
}

struct Line {
    transport: Box<dyn Transport>,
    tag: u8,
}

/// The growing pauses between looks at work that may take a moment or an hour.
pub(super) struct Pace(Duration);

impl Pace {
    pub(super) fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    pub(super) async fn pause(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = LAST_PAUSE.min(self.0 * 2);
    }
}

pub(super) fn refusal<C: Command>(target: Target, code: Code) -> String {
    format!("{target} answered {} with: {code}", C::NAME)
}

impl Link {
    pub(super) fn new(transport: Box<dyn Transport>, context: &Context) -> Self {
        // A reply to the run before this one may still be on its way.
        let line = Arc::new(Mutex::new(Line { transport, tag: fastrand::u8(..) }));
        Self { line, tape: Arc::clone(&context.tape), patience: context.patience }
    }

    /// The thread keeps the line until its exchange ends, even if this future is dropped.
    async fn live(&self, call: Call) -> Result<Vec<u8>, CommandError> {
        let (mut line, patience) = (Arc::clone(&self.line).lock_owned().await, self.patience);
        let exchange = tokio::task::spawn_blocking(move || {
            let Line { transport, tag } = &mut *line;
            *tag = tag.wrapping_add(1);
            transport.exchange(&call, *tag, Deadline::after(patience))
        });
        match exchange.await.map_err(|error| Unknown(error.to_string()))? {
            Ok(Response { code, payload }) => Ok([&code.0.to_le_bytes()[..], &payload].concat()),
            Err(Failure::Unsent(why)) => Err(Refused(why)),
            Err(Failure::Unanswered(why)) => Err(Unknown(why)),
        }
    }

    pub(super) async fn send<C: Command>(
        &self,
        target: Target,
        command: &C,
    ) -> Result<Response, CommandError> {
        let (call, what) = (Call::new(target, command), format!("{} to {target}", C::NAME));
        let reply = self.tape.pass_bytes(&what, &call.payload, self.live(call.clone())).await;
        let reply = reply.map_err(|error| match error {
            Refused(why) => Refused(format!("{what}: {why}")),
            Unknown(why) => Unknown(format!("{what}: {why}")),
        })?;
        let code = Code(Fields(&reply).u16(0).map_err(Unknown)?);
        Ok(Response { code, payload: reply[2..].to_vec() })
    }

    /// Puts a question. None if the code that comes back is one that `is_no_answer` accepts.
    pub(super) async fn ask_unless<C: Command>(
        &self,
        target: Target,
        command: &C,
        is_no_answer: fn(Code) -> bool,
    ) -> Result<Option<C::Reply>, String> {
        let mut pace = Pace::new();
        for _ in 0..=RETRIES {
            let Response { code, payload } =
                self.send(target, command).await.map_err(|error| error.to_string())?;
            let malformed = |why| format!("the reply of {target} to {} is bad: {why}", C::NAME);
            match code {
                Code::SUCCESS => {
                    return command.decode(Fields(&payload)).map(Some).map_err(malformed);
                }
                Code::RETRY => pace.pause().await,
                _ if is_no_answer(code) => return Ok(None),
                _ => return Err(refusal::<C>(target, code)),
            }
        }
        Err(refusal::<C>(target, Code::RETRY))
    }

    /// None if the target has no such command.
    pub(super) async fn try_ask<C: Command>(
        &self,
        target: Target,
        command: &C,
    ) -> Result<Option<C::Reply>, String> {
        self.ask_unless(target, command, Code::is_unsupported).await
    }

    pub(super) async fn ask<C: Command>(
        &self,
        target: Target,
        command: &C,
    ) -> Result<C::Reply, String> {
        self.try_ask(target, command).await?.ok_or_else(|| refusal::<C>(target, Code::UNSUPPORTED))
    }

    /// Sends a command that changes something, and says whether it goes on in the background.
    pub(super) async fn start<C: Command>(
        &self,
        target: Target,
        command: &C,
    ) -> Result<bool, CommandError> {
        match self.send(target, command).await?.code {
            Code::SUCCESS => Ok(false),
            Code::STARTED => Ok(true),
            code => Err(Refused(refusal::<C>(target, code))),
        }
    }

    /// Waits for the end of a command that has started, and says whether the target vouches for
    /// it. It cannot if it keeps no status, or if that is already about another command.
    pub(super) async fn finish<C: Command>(&self, target: Target) -> Result<bool, CommandError> {
        let mut pace = Pace::new();
        loop {
            let status = self.try_ask(target, &GetBackground).await.map_err(Unknown)?;
            match status.filter(|it| it.opcode == C::OPCODE) {
                None => return Ok(false),
                Some(status) if status.is_running => pace.pause().await,
                Some(status) if status.code == Code::SUCCESS => return Ok(true),
                Some(status) => return Err(Refused(refusal::<C>(target, status.code))),
            }
        }
    }

    /// Fails while the target says that one of these commands is running.
    pub(super) async fn check_idle(&self, target: Target, opcodes: &[u16]) -> Result<(), String> {
        match self.try_ask(target, &GetBackground).await? {
            Some(status) if status.is_running && opcodes.contains(&status.opcode) => {
                Err(format!("{target} is still at work, and {}% done", status.percent))
            }
            _ => Ok(()),
        }
    }
}
