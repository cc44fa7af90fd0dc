//! Placeholder.

pub(crate) mod bmc;
pub mod fake;
mod service;
mod walk;

use serde::Deserialize;

use crate::Context;
use crate::protocol::Protocol;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {}

impl Config {
    pub(crate) fn open(self, _: &Context) -> Result<Box<dyn Protocol>, String> {
        Err("not written".to_owned())
    }
}
