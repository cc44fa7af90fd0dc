//! The care that every real switch gets: one change at a time, nothing sent that a fresh reading
//! does not call for, nothing believed until it is read back, and a time-out taken as unknown.

use std::collections::BTreeMap;
use std::time::Duration;

use laneyard_api::agent::Loan;
use laneyard_api::{HostName, Port, Power};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::cabling::Cabling;
use crate::protocol::{Change, Holder, Protocol, Reading};
use crate::redfish::bmc::Bmc;
use crate::{Command, CommandError, Context, Driver, MemoryCommand, Observation, PowerCall};

/// A reading or a change is many exchanges, and may take this many times as long as one.
const EXCHANGES: u32 = 6;
/// A device clears itself at some gigabytes a second.
const SANITIZE_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Managed {
    name: &'static str,
    protocol: Box<dyn Protocol>,
    cabling: Cabling,
    bmcs: BTreeMap<HostName, Bmc>,
    limit: Duration,
    /// The right to change the switch, with the change that may still be under way.
    doubt: Mutex<Option<Change>>,
}

/// Whether a reading shows what a change was for. `None` if it cannot tell.
fn shows(reading: &Reading, change: &Change) -> Option<bool> {
    let holder = |port| reading.holder(port).filter(|it| **it != Holder::Unknown);
    let is_bound = |port, host: &Port| {
        holder(port).map(|it| matches!(it, Holder::Host { upstream, .. } if upstream == host))
    };
    let is_lent = |loan: &Loan| {
        let is_readable = reading.holder(&loan.port) == Some(&Holder::Nobody);
        is_readable.then(|| reading.loans.iter().any(|(it, _)| it.is(loan)))
    };
    match change {
        Change::Bind { port, upstream, .. } => is_bound(port, upstream),
        Change::Unbind { port, .. } if reading.holder(port).is_none() => Some(true),
        Change::Unbind { port, upstream, .. } => is_bound(port, upstream).map(|it| !it),
        Change::Lend(loan, _) => is_lent(loan),
        Change::Withdraw(loan, _) => is_lent(loan).map(|it| !it),
        Change::Sanitize(port, _) => holder(port).map(|_| false),
    }
}

/// Who stands in the way of a change. Some switches would take the device from them.
fn rival(reading: &Reading, change: &Change) -> Option<String> {
    let mut loans = reading.loans.iter().map(|(loan, _)| loan);
    match change {
        Change::Bind { port, .. } => match reading.holder(port)? {
            Holder::Host { upstream, .. } => Some(format!("{port} is bound to {upstream}")),
            _ => loans.find(|it| it.port == *port).map(|it| format!("there is a loan of {it}")),
        },
        Change::Lend(loan, _) => loans
            .find(|it| it.touches(&loan.port, loan.span) && !loan.can_share_with(it))
            .map(|it| format!("there is a loan of {it}")),
        Change::Sanitize(port, span) => {
            loans.find(|it| it.touches(port, *span)).map(|it| format!("there is a loan of {it}"))
        }
        Change::Unbind { .. } | Change::Withdraw(..) => None,
    }
}

impl Managed {
    pub(crate) fn new(
        name: &'static str,
        protocol: Box<dyn Protocol>,
        cabling: Cabling,
        context: &Context,
    ) -> Result<Self, String> {
        let bmcs = cabling.hosts.iter().filter_map(|it| {
            let bmc = Bmc::open(it.bmc.as_ref()?, context);
            let failed = |why| format!("the BMC of {}: {why}", it.host);
            Some(bmc.map(|bmc| (it.host.clone(), bmc)).map_err(failed))
        });
        let (bmcs, limit) = (bmcs.collect::<Result<_, _>>()?, context.patience * EXCHANGES);
        Ok(Self { name, protocol, cabling, bmcs, limit, doubt: Mutex::new(None) })
    }

    pub(crate) async fn read(&self) -> Result<Reading, String> {
        let late = || format!("a reading took more than {:?}", self.limit);
        timeout(self.limit, self.protocol.read()).await.unwrap_or_else(|_| Err(late()))
    }

    pub(crate) fn cabling(&self) -> &Cabling {
        &self.cabling
    }

    /// How the cabling contradicts a reading, if it does.
    pub(crate) fn mismatch(&self, reading: Reading) -> Option<String> {
        let absent = self.cabling.hosts.iter().find(|it| !reading.ports.contains_key(&it.port));
        let absent = absent.map(|it| {
            format!(
                "{} is configured on {}, a port that the switch does not list",
                it.host, it.port
            )
        });
        let hopeful = self.cabling.hosts.iter().find(|it| !it.memory_slots.is_empty());
        let hopeful = hopeful.filter(|_| !reading.capabilities.memory);
        let hopeful =
            hopeful.map(|it| format!("{} has `memory_slots`, but no memory is on offer", it.host));
        absent.or(hopeful).or_else(|| self.cabling.observation(self.name, reading).err())
    }

    pub(crate) async fn close(&self) {
        // The switch will drop the session by itself in the end.
        let bmcs = futures_util::future::join_all(self.bmcs.values().map(Bmc::close));
        let _ = timeout(self.limit, async { tokio::join!(self.protocol.close(), bmcs) }).await;
    }

    async fn conclude(&self, change: &Change) -> Result<(), String> {
        let has_landed = shows(&self.read().await?, change) == Some(true);
        let late = || format!("the switch has not said whether `{change}` has ended");
        (timeout(self.limit, self.protocol.conclude(change, has_landed)).await)
            .unwrap_or_else(|_| Err(late()))
    }

    async fn carry_out(&self, order: Change) -> Result<(), CommandError> {
        use CommandError::{Refused, Unknown};
        let mut doubt = self.doubt.lock().await;
        if let Some(earlier) = &*doubt {
            let busy = |why| Refused(format!("`{earlier}` may still be under way: {why}"));
            self.conclude(earlier).await.map_err(busy)?;
            *doubt = None;
        }
        let before = self.read().await.map_err(Refused)?;
        match shows(&before, &order) {
            Some(true) => return Ok(()),
            Some(false) => {}
            None => return Err(Refused("the switch does not say who has the device".to_owned())),
        }
        if let Some(why) = rival(&before, &order) {
            return Err(Refused(why));
        }
        let change = self.cabling.place(order, &before).map_err(Refused)?;

        *doubt = Some(change.clone());
        let is_sanitize = matches!(change, Change::Sanitize(..));
        let limit = if is_sanitize { SANITIZE_TIMEOUT } else { self.limit };
        let late = || Unknown(format!("the switch has not finished after {limit:?}"));
        let applied = timeout(limit, self.protocol.apply(&change)).await;
        let applied = applied.unwrap_or_else(|_| Err(late()));
        if !matches!(applied, Err(Unknown(_))) {
            *doubt = None;
        }
        if applied.is_err() || is_sanitize {
            return applied;
        }
        match shows(&self.read().await.map_err(Unknown)?, &change) {
            Some(true) => Ok(()),
            Some(false) => Err(Refused("the switch reported success, but shows no change".into())),
            None => Err(Unknown("the switch reported success, but cannot be read back".into())),
        }
    }

    async fn await_end(&self, order: Change) -> Result<(), CommandError> {
        let mut doubt = self.doubt.lock().await;
        // Only the run that sent it knows which place it chose.
        let sent = doubt.clone().filter(|sent| unplaced(sent) == unplaced(&order));
        let is_the_doubt = sent.is_some();
        let ended = self.conclude(&sent.unwrap_or_else(|| order.clone())).await;
        match ended {
            Ok(()) if is_the_doubt => *doubt = None,
            Err(_) if doubt.is_none() => *doubt = Some(order),
            _ => {}
        }
        ended.map_err(CommandError::Unknown)
    }

    fn order(&self, port: &Port, command: &Command) -> Change {
        let port = port.clone();
        match command.clone() {
            Command::Bind { upstream, slot } => {
                Change::Bind { place: self.cabling.place_of(&upstream, slot), port, upstream }
            }
            Command::Unbind { upstream } => Change::Unbind { port, upstream, place: None },
        }
    }

    fn memory_order(&self, command: &MemoryCommand) -> Change {
        let place = |loan: &Loan| self.cabling.place_of(&loan.upstream, loan.slot);
        match command.clone() {
            MemoryCommand::Lend(loan) => Change::Lend(loan.clone(), place(&loan)),
            MemoryCommand::Withdraw(loan) => Change::Withdraw(loan.clone(), place(&loan)),
            MemoryCommand::Sanitize(port, span) => Change::Sanitize(port, span),
        }
    }
}

fn unplaced(change: &Change) -> Change {
    let mut change = change.clone();
    match &mut change {
        Change::Bind { place, .. }
        | Change::Unbind { place, .. }
        | Change::Lend(_, place)
        | Change::Withdraw(_, place) => *place = None,
        Change::Sanitize(..) => {}
    }
    change
}

impl Driver for Managed {
    async fn observe(&self) -> Result<Observation, String> {
        self.cabling.observation(self.name, self.read().await?)
    }

    async fn issue(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        self.carry_out(self.order(port, command)).await
    }

    async fn settle(&self, port: &Port, command: &Command) -> Result<(), CommandError> {
        self.await_end(self.order(port, command)).await
    }

    async fn issue_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        self.carry_out(self.memory_order(command)).await
    }

    async fn settle_memory(&self, command: &MemoryCommand) -> Result<(), CommandError> {
        self.await_end(self.memory_order(command)).await
    }

    async fn power(&self, host: &HostName, call: PowerCall) -> Result<Power, String> {
        let bmc = self.bmcs.get(host).ok_or_else(|| format!("{host} has no `bmc` any more"))?;
        let result = timeout(self.limit, async {
            if call == PowerCall::Read {
                return bmc.read().await;
            }
            let asked = bmc.switch(call == PowerCall::Start).await;
            asked.map(|()| Power::Unknown).map_err(|why| why.to_string())
        });
        result.await.unwrap_or_else(|_| Err(format!("no answer came in {:?}", self.limit)))
    }
}
