//! The exchanges with a switch: passed through, recorded, or played back in place of the switch.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::CommandError;

/// A request with its reply, or with why there was none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    pub request: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Default)]
pub enum Tape {
    #[default]
    Off,
    Recording(Mutex<Vec<Exchange>>),
    /// Holds those that have not been asked for yet.
    Replaying(Mutex<Vec<Exchange>>),
}

fn lock(exchanges: &Mutex<Vec<Exchange>>) -> MutexGuard<'_, Vec<Exchange>> {
    exchanges.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tape {
    pub fn exchanges(&self) -> Vec<Exchange> {
        match self {
            Self::Off => Vec::new(),
            Self::Recording(all) | Self::Replaying(all) => lock(all).clone(),
        }
    }

    pub(crate) fn is_replaying(&self) -> bool {
        matches!(self, Self::Replaying(_))
    }

    /// `live` does all the I/O, connecting included, and is not run in a replay. It fails with
    /// `Refused` only if nothing was sent. `request` must be the same in every run, and neither it
    /// nor what `shown` makes of a reply may hold a secret.
    pub(crate) async fn pass<T>(
        &self,
        request: impl FnOnce() -> String,
        live: impl Future<Output = Result<T, CommandError>>,
        shown: impl FnOnce(&T) -> String,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, CommandError> {
        match self {
            Self::Off => live.await,
            Self::Recording(all) => {
                let result = live.await;
                let error = result.as_ref().err().map(ToString::to_string);
                let reply = result.as_ref().ok().map(shown);
                lock(all).push(Exchange { request: request(), reply, error });
                result
            }
            Self::Replaying(left) => {
                let (request, mut left) = (request(), lock(left));
                let found = left.iter().position(|it| it.request == request);
                let found = found.map(|at| left.remove(at));
                let reply = found.as_ref().and_then(|it| read(it.reply.as_ref()?));
                reply.ok_or_else(|| {
                    let missing = || format!("the recording has no reply to `{request}`");
                    CommandError::Unknown(found.and_then(|it| it.error).unwrap_or_else(missing))
                })
            }
        }
    }

    /// For a binary protocol. `channel` tells apart requests with the same bytes.
    pub(crate) async fn pass_bytes(
        &self,
        channel: &str,
        request: &[u8],
        live: impl Future<Output = Result<Vec<u8>, CommandError>>,
    ) -> Result<Vec<u8>, CommandError> {
        let request = || format!("{channel} {}", hex::encode(request));
        self.pass(request, live, |reply| hex::encode(reply), |text| hex::decode(text).ok()).await
    }
}
