//! `If-Match` and `If-None-Match: *`, judged in the same step as the change.

use laneyard_api::{Code, Problem};

use crate::model::Model;
use crate::model::records::{CompositionKey, RegionKey, SourceKey, VolumeKey};

#[derive(Clone, Debug, Default)]
pub struct Precondition {
    /// ETags without their quotes, or `*`.
    pub matches: Option<Vec<String>>,
    pub absent: bool,
}

impl Precondition {
    pub(super) fn check(&self, model: &Model, key: &CompositionKey) -> Result<(), Problem> {
        let etag = model.compositions.get(key).map(|found| found.etag.as_str());
        self.check_tag(&format!("composition {key}"), etag)
    }

    pub(super) fn check_volume(&self, model: &Model, key: &VolumeKey) -> Result<(), Problem> {
        self.check_tag(&key.to_string(), model.volumes.get(key).map(|found| found.etag.as_str()))
    }

    pub(super) fn check_region(&self, model: &Model, key: &RegionKey) -> Result<(), Problem> {
        self.check_tag(&key.to_string(), model.regions.get(key).map(|found| found.etag.as_str()))
    }

    pub(super) fn check_source(&self, model: &Model, key: &SourceKey) -> Result<(), Problem> {
        self.check_tag(&key.to_string(), model.sources.get(key).map(|found| found.etag.as_str()))
    }

    /// `etag` is that of the thing, if it exists.
    pub(super) fn check_tag(&self, thing: &str, etag: Option<&str>) -> Result<(), Problem> {
        let why = match (etag, &self.matches) {
            (Some(_), _) if self.absent => "already exists",
            (None, Some(_)) => "does not exist",
            (Some(etag), Some(tags)) if !tags.iter().any(|tag| tag == "*" || tag == etag) => {
                "has changed since it was read"
            }
            _ => return Ok(()),
        };
        Err(Code::PreconditionFailed.because(format!("{thing} {why}")))
    }
}
