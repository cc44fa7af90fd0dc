//! The driver for a CXL switch, through the Fabric Manager API.
//!
//! `codec` makes commands into bytes, `transport` carries them, and `link` joins the two. The
//! rest reads and changes the fabric in their terms, and never resizes a logical device.

mod bindings;
mod codec;
mod config;
#[cfg(test)]
mod drivers;
mod extents;
pub mod fake;
#[doc(hidden)]
pub mod fuzz;
mod layout;
mod link;
mod media;
mod reading;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use futures_util::future::BoxFuture;
use laneyard_api::agent::{Loan, Sharing};
use laneyard_api::{Port, Span};

use self::bindings::{Bindings, Seat};
use self::codec::switch::{Attached, PortState};
pub(crate) use self::config::Config;
use self::config::Settings;
use self::extents::{Deal, Pool};
use self::layout::{Layout, Piece};
use self::link::Link;
use self::reading::Known;
use self::transport::Transport;
use crate::CommandError::{self, Refused};
use crate::Context;
use crate::protocol::{Change, Place, Protocol, Reading};

struct Cxl {
    link: Link,
    settings: Settings,
    /// By port.
    known: Mutex<BTreeMap<u8, Known>>,
    waits: Mutex<BTreeMap<Loan, Wait>>,
}

/// For a host to answer about an extent.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Since(Instant),
    /// The question is void, but stays in the host's log until the host reads it.
    Forced,
}

impl Protocol for Cxl {
    fn read(&self) -> BoxFuture<'_, Result<Reading, String>> {
        Box::pin(self.read_fabric())
    }

    fn apply<'a>(&'a self, change: &'a Change) -> BoxFuture<'a, Result<(), CommandError>> {
        Box::pin(async move {
            let bindings = Bindings::read(&self.link).await.map_err(Refused)?;
            let (link, removal) = (&self.link, self.settings.removal);
            match self.step(&bindings, change).await.map_err(Refused)? {
                Step::Bind(seat) => bindings.bind(link, seat).await,
                Step::Unbind(seat) => bindings.unbind(link, seat, removal).await,
                Step::Offer(deal) => deal.offer().await,
                Step::Recall(deal) => deal.recall().await,
                Step::Clear(port, piece) => media::clear(link, port, piece).await,
            }
        })
    }

    fn conclude<'a>(
        &'a self,
        change: &'a Change,
        has_landed: bool,
    ) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let (port, span) = match change {
                Change::Bind { .. } | Change::Unbind { .. } => {
                    return bindings::check_settled(&self.link).await;
                }
                Change::Lend(loan, _) | Change::Withdraw(loan, _) => (&loan.port, loan.span),
                Change::Sanitize(port, span) => (port, *span),
            };
            let bindings = Bindings::read(&self.link).await?;
            // A device that has gone has taken its unfinished work with it.
            let Ok(state) = self.memory_port(&bindings, port) else {
                return bindings::check_settled(&self.link).await;
            };
            match (change, self.layout(state).await?) {
                (Change::Lend(loan, _) | Change::Withdraw(loan, _), Layout::Dynamic(pool)) => {
                    if !has_landed {
                        let is_offer = matches!(change, Change::Lend(..));
                        self.await_host(&bindings, state, &pool, loan, is_offer).await?;
                    }
                    self.waits().retain(|it, wait| it != loan || *wait == Wait::Forced);
                    Ok(())
                }
                (Change::Sanitize(..), layout) => match piece_at(&layout, span) {
                    Ok(piece) => media::check_cleared(&self.link, state.id, piece).await,
                    Err(_) => Ok(()),
                },
                _ => bindings::check_settled(&self.link).await,
            }
        })
    }
}

/// A change, in the switch's terms.
enum Step<'a> {
    Bind(Seat),
    Unbind(Seat),
    Offer(Deal<'a>),
    Recall(Deal<'a>),
    Clear(u8, Piece),
}

fn piece_at(layout: &Layout, span: Span) -> Result<Piece, String> {
    (layout.pieces().into_iter().find(|it| it.span == span))
        .ok_or_else(|| format!("{span} is neither the whole device nor one logical device"))
}

impl Cxl {
    fn new(transport: Box<dyn Transport>, settings: Settings, context: &Context) -> Self {
        let link = Link::new(transport, context);
        Self { link, settings, known: Mutex::default(), waits: Mutex::default() }
    }

    fn port(&self, id: u8) -> Port {
        Port { switch: self.settings.switch.clone(), number: id.into() }
    }

    fn id(&self, port: &Port) -> Result<u8, String> {
        (u8::try_from(port.number).ok().filter(|_| port.switch == self.settings.switch))
            .ok_or_else(|| format!("the switch has no port {port}"))
    }

    fn seat(
        &self,
        port: &Port,
        ld: Option<u8>,
        upstream: &Port,
        place: Option<Place>,
    ) -> Result<Seat, String> {
        let vppb = place.and_then(|it| it.try_into().ok());
        let vppb = vppb.ok_or_else(|| format!("no virtual port of {upstream} is given for it"))?;
        Ok(Seat { port: self.id(port)?, ld, upstream: self.id(upstream)?, vppb })
    }

    fn memory_port<'a>(&self, all: &'a Bindings, port: &Port) -> Result<&'a PortState, String> {
        (all.port(self.id(port)?).filter(|it| matches!(it.attached, Attached::Sld | Attached::Mld)))
            .ok_or_else(|| format!("there is no memory device on port {port}"))
    }

    async fn layout(&self, state: &PortState) -> Result<Layout, String> {
        Layout::read(&self.link, state, self.settings.memory_sizes.get(&state.id).copied()).await
    }

    /// The logical device through which a host reaches dynamic capacity, if it has one.
    fn attachment(
        &self,
        bindings: &Bindings,
        state: &PortState,
        host: &Port,
    ) -> Result<Option<u8>, String> {
        let seats = bindings.seats(state).ok_or("the switch does not say who has the device")?;
        let seat = seats.iter().find(|it| self.port(it.upstream) == *host);
        Ok(seat.map(|it| it.ld.unwrap_or(0)))
    }

    async fn step(&self, bindings: &Bindings, change: &Change) -> Result<Step<'_>, String> {
        let (loan, place, is_lend) = match change {
            Change::Bind { port, upstream, place } => {
                return self.seat(port, None, upstream, *place).map(Step::Bind);
            }
            Change::Unbind { port, upstream, place } => {
                return self.seat(port, None, upstream, *place).map(Step::Unbind);
            }
            Change::Sanitize(port, span) => {
                let state = self.memory_port(bindings, port)?;
                return Ok(Step::Clear(state.id, piece_at(&self.layout(state).await?, *span)?));
            }
            Change::Lend(loan, place) => (loan, *place, true),
            Change::Withdraw(loan, place) => (loan, *place, false),
        };
        let Loan { port, upstream, .. } = loan;
        let state = self.memory_port(bindings, port)?;
        let layout = self.layout(state).await?;
        if is_lend && loan.access != Sharing::Private {
            return Err("this driver does not share memory among hosts".to_owned());
        }
        if is_lend && let Some(fault) = layout.facts().and_then(|(_, facts)| facts.fault) {
            return Err(fault);
        }
        if let Layout::Dynamic(pool) = &layout {
            let ld = self.attachment(bindings, state, upstream)?.ok_or_else(|| {
                format!("bind a logical device of {port} to {upstream} with the switch's own tools")
            })?;
            let deal = pool.deal(&self.link, ld, loan)?;
            self.waits().remove(loan);
            return Ok(if is_lend { Step::Offer(deal) } else { Step::Recall(deal) });
        }
        let seat = self.seat(port, piece_at(&layout, loan.span)?.ld, upstream, place)?;
        Ok(if is_lend { Step::Bind(seat) } else { Step::Unbind(seat) })
    }

    /// Succeeds once a host has no question about an extent left to answer. No other change can be
    /// made until then, so a host that stays silent loses the extent.
    async fn await_host(
        &self,
        bindings: &Bindings,
        state: &PortState,
        pool: &Pool,
        loan: &Loan,
        is_offer: bool,
    ) -> Result<(), String> {
        let ld = self.attachment(bindings, state, &loan.upstream)?;
        // Without these, nothing can have been sent, or nobody is there to answer.
        let Some(deal) = ld.and_then(|ld| pool.deal(&self.link, ld, loan).ok()) else {
            return Ok(());
        };
        let is_open = if is_offer {
            // What the host holds it has answered for, and it may not be ours to take.
            deal.is_offered().await? && !deal.is_held().await?
        } else {
            deal.is_recalled().await?
        };
        if !is_open {
            return Ok(());
        }
        let wait = *self.waits().entry(loan.clone()).or_insert(Wait::Since(Instant::now()));
        match wait {
            Wait::Forced => {}
            Wait::Since(then) if then.elapsed() < self.settings.force_after => {
                return Err(format!("the host on {} has not answered the device", loan.upstream));
            }
            Wait::Since(_) => {
                tracing::warn!("taking back {loan} by force, since the host does not answer");
                deal.force().await?;
                self.waits().insert(loan.clone(), Wait::Forced);
            }
        }
        Ok(())
    }

    fn waits(&self) -> MutexGuard<'_, BTreeMap<Loan, Wait>> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
