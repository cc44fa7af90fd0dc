//! The driver for Microchip Switchtec switches, which take commands in a form called MRPC.
//!
//! A PFX or PSX is one chip, split into [`partitions`]. A PAX belongs to a [`fabric`] of chips.

mod codec;
mod config;
mod device;
mod ethernet;
mod fabric;
pub mod fake;
mod gauges;
mod partitions;
mod session;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures_util::future::BoxFuture;
use laneyard_api::{Capabilities, Port, SwitchName};
use tokio::sync::Mutex;

use self::codec::chip::{self, Family, Generation, Model};
#[doc(hidden)]
pub use self::codec::fuzz;
use self::codec::{LOCAL, Spot};
pub(crate) use self::config::Config;
use self::gauges::Gauges;
use self::session::{Backend, Fault, Session, Wait};
use crate::protocol::{Change, Protocol, Reading};
use crate::{CommandError, Context};

const CAPABILITIES: Capabilities =
    Capabilities { hot_plug: true, serials: false, memory: false, sharing: false, telemetry: true };
/// A change that the switch has taken may need this many times as long as a reply.
const CHANGE_PATIENCE: u32 = 3;

struct Switchtec {
    /// Held for a whole reading, since a chip has room for one dump at a time.
    session: Mutex<Session>,
    gauges: Mutex<Gauges>,
    empty_ports: Vec<u8>,
    patience: Duration,
}

/// A change, in the switch's own numbers.
#[derive(Clone, Copy)]
struct Order {
    binds: bool,
    device: Spot,
    host: Spot,
    /// Unknown only for a change that an earlier run may have sent.
    logical: Option<u8>,
}

impl Order {
    fn of(change: &Change) -> Result<Self, String> {
        let (Change::Bind { port, upstream, place } | Change::Unbind { port, upstream, place }) =
            change
        else {
            return Err("a Switchtec switch lends no memory".to_owned());
        };
        let spot = |port| Spot::of(port).ok_or_else(|| format!("the switch has no port {port}"));
        Ok(Self {
            binds: matches!(change, Change::Bind { .. }),
            device: spot(port)?,
            host: spot(upstream)?,
            logical: place.and_then(|place| place.try_into().ok()),
        })
    }

    fn logical(self) -> Result<u8, Fault> {
        self.logical.ok_or_else(|| Fault::Unsent("no logical port has been chosen".to_owned()))
    }
}

fn switch_name(chip: u8) -> SwitchName {
    crate::name(&format!("sw{chip}"))
}

impl Spot {
    fn of(port: &Port) -> Option<Self> {
        let chip = port.switch.as_str().strip_prefix("sw")?.parse().ok()?;
        Some(Self { chip, port: port.number.try_into().ok()? })
    }

    fn name(self) -> Port {
        Port { switch: switch_name(self.chip), number: self.port.into() }
    }
}

/// Asked anew each time, since the switch may have been replaced or have restarted.
async fn identify(session: &mut Session) -> Result<Model, Fault> {
    let model = session.ask(LOCAL, chip::model()).await?;
    if model.generation != Generation::Three {
        session.ask(LOCAL, chip::ping()).await?;
    }
    Ok(model)
}

impl Switchtec {
    fn new(backend: Box<dyn Backend>, empty_ports: Vec<u8>, context: &Context) -> Self {
        Self {
            session: Mutex::new(Session::new(backend, context)),
            gauges: Mutex::default(),
            empty_ports,
            patience: context.patience,
        }
    }

    async fn model(&self) -> Result<Model, Fault> {
        identify(&mut *self.session.lock().await).await
    }

    fn wait_for_change(&self) -> Wait {
        Wait::new(self.patience * CHANGE_PATIENCE)
    }

    async fn survey(&self) -> Result<Reading, Fault> {
        let (session, gauges) = (&mut *self.session.lock().await, &mut *self.gauges.lock().await);
        let model = identify(session).await?;
        let reading = match model.family {
            Family::Partitioned => {
                partitions::read(session, gauges, model.generation, &self.empty_ports).await?
            }
            Family::Fabric => fabric::read(session, gauges, model.generation).await?,
        };
        Ok(Reading { capabilities: CAPABILITIES, ..reading })
    }
}

impl Protocol for Switchtec {
    fn read(&self) -> BoxFuture<'_, Result<Reading, String>> {
        Box::pin(async { self.survey().await.map_err(|fault| fault.to_string()) })
    }

    fn apply<'a>(&'a self, change: &'a Change) -> BoxFuture<'a, Result<(), CommandError>> {
        Box::pin(async {
            let order = Order::of(change).map_err(CommandError::Refused)?;
            let model = self.model().await.map_err(Fault::before_change)?;
            match model.family {
                Family::Partitioned => partitions::apply(self, model.generation, order).await,
                Family::Fabric => fabric::apply(self, order).await,
            }
        })
    }

    fn conclude<'a>(
        &'a self,
        change: &'a Change,
        has_landed: bool,
    ) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            // What cannot be put into a command has never been sent.
            let Ok(order) = Order::of(change) else { return Ok(()) };
            match self.model().await.map_err(|fault| fault.to_string())?.family {
                Family::Partitioned => partitions::conclude(self, order).await,
                Family::Fabric if has_landed => Ok(()),
                Family::Fabric => fabric::conclude(self).await,
            }
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.session.lock().await.end_abandoned_dump().await })
    }
}
