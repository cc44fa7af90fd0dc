//! The zones, chunks and connections of a fake fabric, kept in step with its board.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use laneyard_api::agent::Sharing;
use laneyard_api::{Partitioning, Span};
use serde_json::Value;

use super::Variant;
use super::front::{Answer, Backend};
use super::pages::Pages;
use crate::fake::{Board, Card, Grant};

pub(super) struct Zone {
    pub(super) name: String,
    pub(super) host: u8,
    /// A card shows only while the board has granted it.
    pub(super) cards: BTreeSet<u8>,
    /// It is being made or deleted, and will exist afterwards only if it has a card.
    pub(super) is_fleeting: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::redfish) struct Chunk {
    pub(in crate::redfish) card: u8,
    pub(in crate::redfish) span: Span,
    pub(in crate::redfish) name: Option<String>,
}

pub(super) struct Connection {
    pub(super) chunk: u32,
    pub(super) grant: Grant,
}

/// What the pages were drawn from.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Hardware {
    pub(super) cards: BTreeMap<u8, Card>,
    pub(super) grants: Vec<Grant>,
    is_busy: bool,
}

pub(in crate::redfish) struct Rack {
    pub(super) board: Board,
    pub(super) variant: Variant,
    pub(super) hardware: Hardware,
    pub(super) zones: BTreeMap<u32, Zone>,
    pub(in crate::redfish) chunks: BTreeMap<u32, Chunk>,
    pub(super) connections: BTreeMap<u32, Connection>,
    last_id: u32,
    pages: Option<Arc<Pages>>,
}

impl Hardware {
    pub(super) fn binding(&self, card: u8, host: u8) -> Option<&Grant> {
        self.grants.iter().find(|it| (it.card, it.host, it.span) == (card, host, None))
    }
}

impl Rack {
    pub(super) fn new(board: &Board, variant: Variant) -> Self {
        let (hardware, zones, chunks, connections) = Default::default();
        let board = board.clone();
        Self { board, variant, hardware, zones, chunks, connections, last_id: 0, pages: None }
    }

    pub(super) fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Drops what the board did not grant, and shows what else it has as someone else's work.
    fn follow_board(&mut self) {
        let is_busy = self.board.is_busy();
        let (mut cards, grants) = {
            let state = self.board.state();
            (state.cards.clone(), state.grants.clone())
        };
        cards.retain(|_, card| match card.memory {
            Some(sort) => sort == Partitioning::Logical,
            None => self.variant != Variant::Seagate,
        });
        let now = Hardware { cards, grants, is_busy };
        if self.pages.is_some() && self.hardware == now {
            return;
        }
        (self.pages, self.hardware) = (None, now.clone());
        if is_busy {
            return;
        }
        self.connections.retain(|_, it| now.grants.contains(&it.grant));
        self.zones.retain(|_, zone| {
            zone.cards.retain(|card| now.binding(*card, zone.host).is_some());
            !(std::mem::take(&mut zone.is_fleeting) && zone.cards.is_empty())
        });
        for grant in now.grants.iter().filter(|it| now.cards.contains_key(&it.card)) {
            self.show(grant);
        }
    }

    fn show(&mut self, grant: &Grant) {
        let Grant { card, host, .. } = *grant;
        let is_zoned = |it: &Zone| it.host == host && it.cards.contains(&card);
        match grant.span {
            None if self.zones.values().any(is_zoned) => {}
            None => {
                let name = format!("Zone of host {host}");
                let found = self.zones.iter().find(|(_, it)| it.name == name).map(|(id, _)| *id);
                let id = found.unwrap_or_else(|| self.new_id());
                let new = Zone { name, host, cards: BTreeSet::new(), is_fleeting: false };
                self.zones.entry(id).or_insert(new).cards.insert(card);
            }
            Some(_) if self.connections.values().any(|it| it.grant == *grant) => {}
            Some(span) => {
                let found = self.chunks.iter().find(|(_, it)| (it.card, it.span) == (card, span));
                let chunk = found.map(|(id, _)| *id).unwrap_or_else(|| self.new_id());
                self.chunks.entry(chunk).or_insert(Chunk { card, span, name: None });
                let id = self.new_id();
                self.connections.insert(id, Connection { chunk, grant: grant.clone() });
            }
        }
    }

    pub(super) fn rights(grant: &Grant) -> &'static [&'static str] {
        if grant.access == Sharing::ReadOnly { &["Read"] } else { &["Read", "Write"] }
    }
}

impl Backend for Rack {
    fn pages(&mut self) -> Arc<Pages> {
        self.follow_board();
        let pages = self.pages.take().unwrap_or_else(|| Arc::new(self.draw()));
        Arc::clone(self.pages.insert(pages))
    }

    fn write(&mut self, method: &str, path: &str, body: &Value) -> Answer {
        let pages = self.pages();
        self.pages = None;
        self.change(&pages, method, path, body).unwrap_or_else(|refusal| refusal)
    }
}
