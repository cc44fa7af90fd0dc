//! A host's power, through its BMC.

use laneyard_api::Power;
use serde::Deserialize;

use crate::{CommandError, Context};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {}

pub(crate) struct Bmc {}

impl Bmc {
    /// Connects to nothing yet.
    pub(crate) fn open(_: &Config, _: &Context) -> Result<Self, String> {
        Err("not written".to_owned())
    }

    /// `Off` only on the BMC's plain word that the system is off.
    pub(crate) async fn read(&self) -> Result<Power, String> {
        Err("not written".to_owned())
    }

    /// Asks the system to start, or to shut down in good order. It never cuts the power, and does
    /// not wait for the system to get there.
    pub(crate) async fn switch(&self, _on: bool) -> Result<(), CommandError> {
        Err(CommandError::Refused("not written".to_owned()))
    }

    pub(crate) async fn close(&self) {}
}
