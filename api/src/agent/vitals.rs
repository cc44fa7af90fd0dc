//! How a host's drives and mounts are doing. Nothing is decided by it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::EntryId;

/// What could not be read is left out.
pub type Vitals = BTreeMap<EntryId, Vital>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vital {
    Drive {
        /// Of its rated life. It may pass 100.
        worn_percent: u8,
        kelvin: u16,
        /// Its maker's own alarm, such as for spare blocks or heat.
        has_warning: bool,
    },
    Mount {
        size_bytes: u64,
        free_bytes: u64,
    },
}
