//! How a chip and its links are running. A gauge that cannot be read never fails a reading.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use laneyard_api::Telemetry;

use super::codec::chip::{self, Generation, Link, Seat};
use super::session::{Fault, Session};

/// These take more commands than all the rest of a reading, and change slowly.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// By chip.
#[derive(Default)]
pub(super) struct Gauges(BTreeMap<u8, (Instant, Health)>);

#[derive(Clone, Default)]
pub(super) struct Health {
    celsius: Option<i32>,
    errors: BTreeMap<Seat, u64>,
}

impl Gauges {
    pub(super) async fn read(
        &mut self,
        session: &mut Session,
        chip: u8,
        generation: Generation,
        links: &[Link],
    ) -> Health {
        if let Some((_, health)) = self.0.get(&chip).filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return health.clone();
        }
        // Stored first, so that gauges that use up a reading's time do not use up the next one's.
        let blank = (Instant::now(), Health::default());
        let (_, health) = self.0.entry(chip).insert_entry(blank).into_mut();
        if let Err(why) = health.measure(session, chip, generation, links).await {
            tracing::debug!("no telemetry: {why}");
        }
        health.clone()
    }
}

impl Health {
    /// Setting a counter up would change the switch, so it reads only those that the site has set.
    async fn measure(
        &mut self,
        session: &mut Session,
        chip: u8,
        generation: Generation,
        links: &[Link],
    ) -> Result<(), Fault> {
        if let Some(call) = chip::celsius(generation) {
            self.celsius = session.try_ask(chip, call).await?;
        }
        let stacks: BTreeSet<_> = links.iter().map(|link| link.seat.stack).collect();
        for stack in stacks {
            let ports = session.ask(chip, chip::error_counters(stack)).await?;
            if ports.iter().all(Option::is_none) {
                continue;
            }
            let counts = session.ask(chip, chip::counts(stack)).await?;
            for (port, count) in ports.into_iter().zip(counts) {
                let Some(port) = port else { continue };
                *self.errors.entry(Seat { stack, port }).or_default() += u64::from(count);
            }
        }
        Ok(())
    }

    pub(super) fn of_chip(&self, firmware: Option<String>) -> Telemetry {
        Telemetry { firmware, celsius: self.celsius, ..Telemetry::default() }
    }

    pub(super) fn of_link(&self, link: &Link) -> Telemetry {
        Telemetry {
            lanes: link.trained.map(|(lanes, _)| lanes.into()),
            max_lanes: Some(link.max_lanes.into()),
            generation: link.trained.map(|(_, generation)| generation),
            errors: self.errors.get(&link.seat).copied(),
            ..Telemetry::default()
        }
    }
}
