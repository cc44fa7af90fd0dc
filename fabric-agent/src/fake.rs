//! The hardware behind every driver's fake: one switch with two hosts and some cards, and the
//! tricks that it can be made to play. Each fake puts a real wire protocol in front of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use laneyard_api::agent::Sharing;
use laneyard_api::{Partitioning, PciId, Span, Uuid};

/// The ports of hosts `h1` and `h2`.
pub const HOSTS: [u8; 2] = [0, 1];
/// A host's virtual ports for devices, and for memory. Each has its own number as its slot number.
pub const PLACES: [u8; 3] = [1, 2, 3];
pub const MEMORY_PLACES: [u8; 2] = [4, 5];
pub const MEMORY_BYTES: u64 = 4 << 30;
pub const CHUNK_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub pci_id: PciId,
    pub class: u32,
    pub serial: String,
    /// A fake shows only the memory that its protocol can lend.
    pub memory: Option<Partitioning>,
}

/// A card, or a span of one, as a host has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub card: u8,
    pub host: u8,
    /// None for an extent.
    pub place: Option<u8>,
    /// None for a card that is not memory.
    pub span: Option<Span>,
    pub tag: Option<Uuid>,
    pub access: Sharing,
}

impl Grant {
    pub fn of(card: u8, host: u8, place: u8) -> Self {
        Self { card, host, place: Some(place), span: None, tag: None, access: Sharing::Private }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Give(Grant),
    Take(Grant),
    Sanitize(u8, Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trick {
    /// An order is carried out, and the request that gave it gets no reply.
    LoseReply,
    /// An order is answered with success, and nothing happens.
    ChangeNothing,
    /// An order is taken, and stays unfinished until the trick ends.
    Slow,
    /// Every reply's content is noise.
    Garbage,
    /// Every reply's content stops early.
    Short,
}

/// What has become of an order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// It is done, but must not be answered.
    Unanswered,
    /// It ends once [`Board::is_busy`] is false.
    Pending,
    Refused(&'static str),
}

#[derive(Default)]
pub struct State {
    /// By port.
    pub cards: BTreeMap<u8, Card>,
    pub grants: Vec<Grant>,
    pub sanitized: Vec<(u8, Span)>,
    /// The orders that it has carried out.
    pub done: Vec<Order>,
    /// Every request that was not a mere reading, whatever came of it.
    pub writes: Vec<String>,
    trick: Option<Trick>,
    pending: Vec<Order>,
}

#[derive(Clone)]
pub struct Board(Arc<(Mutex<State>, Condvar)>);

impl Default for Board {
    /// GPUs at ports 4 and 5, a drive at 6, and memory of each sort that can be split at 8 and 9.
    fn default() -> Self {
        let card = |port: u8, (vendor, device), class, memory| {
            let serial = format!("{:#x}", 0x5e00 + u32::from(port));
            (port, Card { pci_id: PciId { vendor, device }, class, serial, memory })
        };
        let cards = [
            card(4, (0x10de, 0x2331), 0x03_02_00, None),
            card(5, (0x10de, 0x2331), 0x03_02_00, None),
            card(6, (0x144d, 0xa826), 0x01_08_02, None),
            card(8, (0x8086, 0x0d93), 0x05_02_10, Some(Partitioning::Logical)),
            card(9, (0x8086, 0x0d93), 0x05_02_10, Some(Partitioning::Dynamic)),
        ];
        Self(Arc::new((
            Mutex::new(State { cards: cards.into(), ..State::default() }),
            Condvar::new(),
        )))
    }
}

impl State {
    fn obstacle(&self, order: &Order) -> Option<&'static str> {
        let grant = match order {
            Order::Give(grant) => grant,
            Order::Take(grant) => return (!self.grants.contains(grant)).then_some("not bound"),
            Order::Sanitize(..) => return None,
        };
        let overlaps = |it: &&Grant| {
            it.card == grant.card && it.span.zip(grant.span).is_none_or(|(a, b)| a.overlaps(b))
        };
        let is_shared = |it: &Grant| {
            ![it.access, grant.access].contains(&Sharing::Private) && it.host != grant.host
        };
        let is_in_its_place =
            |it: &Grant| it.place.is_some() && (it.host, it.place) == (grant.host, grant.place);
        match () {
            () if !self.cards.contains_key(&grant.card) => Some("no such port"),
            () if !HOSTS.contains(&grant.host) => Some("no such host"),
            () if !self.grants.iter().filter(overlaps).all(is_shared) => Some("already bound"),
            () if self.grants.iter().any(is_in_its_place) => Some("place taken"),
            () => None,
        }
    }

    fn carry_out(&mut self, order: Order) {
        if self.obstacle(&order).is_some() {
            return;
        }
        self.done.push(order.clone());
        match order {
            Order::Give(grant) => self.grants.push(grant),
            Order::Take(grant) => self.grants.retain(|it| *it != grant),
            Order::Sanitize(card, span) => self.sanitized.push((card, span)),
        }
    }

    /// For a fabric that chooses by itself. It takes the last, so that nothing can rely on order.
    pub fn empty_place(&self, host: u8) -> Option<u8> {
        let is_taken = |place| self.grants.iter().any(|it| (it.host, it.place) == (host, place));
        PLACES.into_iter().rfind(|place| !is_taken(Some(*place)))
    }
}

impl Board {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A fake calls this for every request that is not a mere reading, before it looks further.
    pub fn note_write(&self, request: impl Into<String>) {
        self.state().writes.push(request.into());
    }

    pub fn submit(&self, order: Order) -> Verdict {
        let mut state = self.state();
        if let Some(why) = state.obstacle(&order) {
            return Verdict::Refused(why);
        }
        match state.trick {
            Some(Trick::ChangeNothing) => Verdict::Done,
            Some(Trick::Slow) => {
                state.pending.push(order);
                Verdict::Pending
            }
            trick => {
                state.carry_out(order);
                if trick == Some(Trick::LoseReply) { Verdict::Unanswered } else { Verdict::Done }
            }
        }
    }

    /// Whatever was pending is carried out.
    pub fn play(&self, trick: Option<Trick>) {
        let mut state = self.state();
        state.trick = trick;
        std::mem::take(&mut state.pending).into_iter().for_each(|order| state.carry_out(order));
        self.0.1.notify_all();
    }

    pub fn pending(&self) -> Vec<Order> {
        self.state().pending.clone()
    }

    /// For hardware that can call off an order that it has not finished.
    pub fn cancel(&self, order: &Order) {
        self.state().pending.retain(|it| it != order);
        self.0.1.notify_all();
    }

    pub fn is_busy(&self) -> bool {
        !self.state().pending.is_empty()
    }

    /// For a fake whose protocol answers only when the work is done.
    pub fn await_idle(&self) {
        drop(self.0.1.wait_while(self.state(), |state| !state.pending.is_empty()));
    }

    /// A fake passes the content of every reply through this, and frames what comes back.
    pub fn mangle(&self, mut content: Vec<u8>) -> Vec<u8> {
        match self.state().trick {
            Some(Trick::Garbage) => {
                fastrand::Rng::with_seed(content.len() as u64).fill(&mut content)
            }
            Some(Trick::Short) => content.truncate(content.len() / 2),
            _ => {}
        }
        content
    }
}

/// Serves HTTP on a loopback port, from a thread of its own, and returns the URL.
pub(crate) fn serve_http(router: axum::Router) -> std::io::Result<String> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await
        })
    });
    Ok(url)
}
