//! The ways to reach a switch. Each blocks, opens nothing until it is used, and gives what the
//! standard would: an emulator's oddities go no further than its own adapter.

pub(super) mod cse;
pub(super) mod ioctl;
pub(super) mod mailbox;
pub(super) mod mctp;
pub(super) mod opencis;
pub(super) mod qtest;
pub(super) mod stream;

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use super::codec::message::{Call, Response};

/// Between looks at something that gives no signal.
const POLL: Duration = Duration::from_millis(1);

pub(crate) trait Transport: Send {
    /// No two calls in a row have the same `tag`.
    fn exchange(&mut self, call: &Call, tag: u8, deadline: Deadline) -> Result<Response, Failure>;
}

#[derive(Debug, PartialEq)]
pub(crate) enum Failure {
    Unsent(String),
    /// The request may have arrived.
    Unanswered(String),
}

impl Failure {
    fn unsent(what: impl Display, error: io::Error) -> Self {
        Self::Unsent(format!("{what}: {error}"))
    }
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Unanswered(why)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unanswered(if is_late(&error) {
            "no reply in time".into()
        } else {
            error.to_string()
        })
    }
}

fn is_late(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    pub(crate) fn after(patience: Duration) -> Self {
        Self(Instant::now() + patience)
    }

    /// Never so little that a socket would take it for no limit.
    fn left(self) -> io::Result<Duration> {
        let left = self.0.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        Ok(left.max(POLL))
    }

    fn poll<T>(self, mut look: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
        loop {
            if let Some(found) = look()? {
                return Ok(found);
            }
            self.left()?;
            std::thread::sleep(POLL);
        }
    }
}
