//! How links and devices are running. Nothing here can fail a reading.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use laneyard_api::Telemetry;

use super::walk::{Resource, Walk};

/// Metrics would be most of a reading's requests, and nothing waits for them.
const LIFE: Duration = Duration::from_secs(30);
/// Of each generation of PCI Express, from the first.
const LANE_GBPS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];

type Recent = BTreeMap<String, (Instant, Resource)>;

#[derive(Default)]
pub(super) struct Metrics(Mutex<Recent>);

/// A port's speed is that of all its lanes together.
fn generation(port: &Resource, lanes: u32) -> Option<u8> {
    let each = port.value("/CurrentSpeedGbps").as_f64()? / f64::from(lanes);
    (1..).zip(LANE_GBPS).find(|(_, gbps)| (each / gbps - 1.0).abs() < 0.05).map(|it| it.0)
}

fn sensor<T: std::str::FromStr>(metrics: &Resource, at: &str) -> Option<T> {
    metrics.value(at).as_f64()?.round().to_string().parse().ok()
}

impl Metrics {
    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Done once for each reading, so that paths which have gone are not kept.
    pub(super) fn expire(&self) {
        self.recent().retain(|_, (at, _)| at.elapsed() < LIFE);
    }

    async fn get(&self, walk: &Walk<'_>, link: Option<String>) -> Resource {
        let Some(path) = link else { return Resource::default() };
        if let Some((_, found)) = self.recent().get(&path) {
            return found.clone();
        }
        let found = walk.get(&path).await.unwrap_or_default();
        self.recent().insert(path, (Instant::now(), found.clone()));
        found
    }

    /// For a switch or a card.
    pub(super) async fn of_part(&self, walk: &Walk<'_>, part: &Resource) -> Telemetry {
        let metrics = self.get(walk, part.link("/EnvironmentMetrics")).await;
        Telemetry {
            firmware: part.text("/FirmwareVersion").map(str::to_owned),
            watts: sensor(&metrics, "/PowerWatts/Reading"),
            celsius: sensor(&metrics, "/TemperatureCelsius/Reading"),
            ..Telemetry::default()
        }
    }

    pub(super) async fn of_port(
        &self,
        walk: &Walk<'_>,
        port: &Resource,
        card: Option<&Resource>,
    ) -> Telemetry {
        let behind = match card {
            Some(card) => self.of_part(walk, card).await,
            None => Telemetry::default(),
        };
        let metrics = self.get(walk, port.link("/Metrics")).await;
        let sum = |names: &[&str]| {
            names.iter().filter_map(|at| metrics.number(at)).reduce(u64::saturating_add)
        };
        let pcie = [
            "/PCIeErrors/CorrectableErrorCount",
            "/PCIeErrors/NonFatalErrorCount",
            "/PCIeErrors/FatalErrorCount",
        ];
        let is_up = port.text("/LinkStatus").is_none_or(|it| it == "LinkUp");
        let lanes = port.number("/ActiveWidth").filter(|lanes| is_up && *lanes > 0);
        Telemetry {
            lanes,
            max_lanes: port.number("/Width"),
            generation: lanes.and_then(|lanes| generation(port, lanes)),
            errors: sum(&pcie).or_else(|| sum(&["/RXErrors", "/TXErrors"])),
            ..behind
        }
    }
}
