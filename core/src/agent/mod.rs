//! The agents' state machines. Each takes inputs, then says what to do in order; a `Save` must be
//! on disk before anything after it is done and before the next report is sent (rule 3).
//!
//! Time is the time since the agent started.

pub mod fabric;
pub mod host;

use std::cmp::Ordering;

use laneyard_api::Generation;
use laneyard_api::agent::Stamp;

/// Why an agent will not take a desired state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("generation {offered} is older than generation {held}, which is in the ledger")]
    Older { offered: Generation, held: Generation },
    #[error("generation {0} differs from the generation {0} in the ledger")]
    Different(Generation),
}

/// Returns whether `offered` is newer than `held`.
fn is_newer<D: PartialEq>(
    offered: &D,
    held: Option<&D>,
    stamp: fn(&D) -> Stamp,
) -> Result<bool, Refusal> {
    let Some(held) = held else { return Ok(true) };
    let (new, old) = (stamp(offered).generation, stamp(held).generation);
    match new.cmp(&old) {
        Ordering::Greater => Ok(true),
        Ordering::Equal if offered == held => Ok(false),
        Ordering::Equal => Err(Refusal::Different(new)),
        Ordering::Less => Err(Refusal::Older { offered: new, held: old }),
    }
}
