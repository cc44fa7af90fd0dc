//! The requests that change a fake fabric.

use std::collections::BTreeSet;

use laneyard_api::Span;
use laneyard_api::agent::Sharing;
use serde_json::Value;

use super::Variant;
use super::front::{Answer, Timing};
use super::layout::{BLOCKS, FABRIC, endpoint};
use super::pages::{Pages, etag, unlink};
use super::rack::{Chunk, Connection, Rack, Zone};
use crate::fake::{CHUNK_BYTES, Grant, HOSTS, MEMORY_BYTES, MEMORY_PLACES, Order, Verdict};

/// An error is a refusal.
type Outcome<T = Answer> = Result<T, Answer>;

fn bad(what: &str) -> Answer {
    Answer::error(400, &format!("wrong or missing: {what}"))
}

fn conflict(why: &str) -> Answer {
    Answer::error(409, why)
}

/// The numbers at the ends of links into one collection.
fn numbers<T: std::str::FromStr>(links: &Value, collection: &str) -> Outcome<Vec<T>> {
    let number = |link| unlink(link)?.strip_prefix(collection)?.strip_prefix('/')?.parse().ok();
    let all = links.as_array().and_then(|all| all.iter().map(number).collect());
    all.ok_or_else(|| bad(collection))
}

fn ports(links: &Value) -> Outcome<Vec<u8>> {
    numbers(links, &format!("{FABRIC}/Endpoints"))
}

/// A zone has one host.
fn zone_members(body: &Value) -> Outcome<(u8, BTreeSet<u8>)> {
    let ports = ports(&body["Links"]["Endpoints"])?;
    let (hosts, cards): (Vec<_>, Vec<_>) = ports.into_iter().partition(|it| HOSTS.contains(it));
    let [host] = hosts[..] else { return Err(bad("one initiator")) };
    Ok((host, cards.into_iter().collect()))
}

impl Rack {
    pub(super) fn change(
        &mut self,
        pages: &Pages,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Outcome {
        let (path, action) = path.split_once("/Actions/").unwrap_or((path, ""));
        let page = pages.0.get(path).ok_or_else(|| Answer::error(404, "no such resource"))?;
        let is_appliance = self.variant == Variant::Seagate;
        let parts: Vec<_> = path.split('/').skip(1).collect();
        let id = parts.last().and_then(|it| it.parse().ok()).unwrap_or(0);
        match (method, &parts[..], action) {
            ("POST", [.., "Zones"], "") if !is_appliance => self.make_zone(body),
            ("POST", [.., "Zones", _], "Zone.AddEndpoint" | "Zone.RemoveEndpoint")
                if self.variant == Variant::Standard =>
            {
                if body["ZoneETag"].as_str().is_some_and(|it| it != etag(page)) {
                    return Err(Answer::error(412, "stale ETag"));
                }
                let named = BTreeSet::from_iter(ports(&[body["Endpoint"].clone()].into())?);
                let cards = &self.zones[&id].cards;
                let cards =
                    if action == "Zone.AddEndpoint" { cards | &named } else { cards - &named };
                self.rezone(id, &cards, Answer::done())
            }
            ("PATCH", [.., "Zones", _], "") => match zone_members(body)? {
                (host, cards) if host == self.zones[&id].host => {
                    self.rezone(id, &cards, Answer::done())
                }
                _ => Err(bad("the zone's initiator")),
            },
            ("DELETE", [.., "Zones", _], "") => {
                self.zones.entry(id).and_modify(|it| it.is_fleeting = true);
                self.rezone(id, &BTreeSet::new(), Answer::done())
            }
            ("POST", ["Systems"], "") => self.compose(body),
            ("POST", [.., card, "MemoryChunks"], "") if !is_appliance => {
                let bytes = |name| {
                    body[name]
                        .as_u64()
                        .and_then(|it| it.checked_mul(1 << 20))
                        .ok_or_else(|| bad(name))
                };
                let span = Span {
                    offset: bytes("AddressRangeOffsetMiB")?,
                    size: bytes("MemoryChunkSizeMiB")?,
                };
                let name = body["DisplayName"].as_str().map(str::to_owned);
                self.make_chunk(Chunk { card: card.parse().unwrap_or(0), span, name })
            }
            ("DELETE", [.., "MemoryChunks", _], "") => {
                if self.connections.values().any(|it| it.chunk == id) {
                    return Err(conflict("the chunk has a connection"));
                }
                self.chunks.remove(&id);
                Ok(Answer::done())
            }
            ("POST", [.., "Connections"], "") => self.connect(body),
            ("DELETE", [.., "Connections", _], "") => {
                self.submit(Order::Take(self.connections[&id].grant.clone()), Answer::done())
            }
            _ => Err(Answer::error(405, "it cannot be changed so")),
        }
    }

    fn submit(&self, order: Order, answer: Answer) -> Outcome {
        match self.board.submit(order) {
            Verdict::Done => Ok(answer),
            Verdict::Unanswered => Ok(Answer { timing: Timing::Never, ..answer }),
            Verdict::Pending => Ok(Answer { timing: Timing::WhenIdle, ..answer }),
            Verdict::Refused(why) => Err(conflict(why)),
        }
    }

    fn make_zone(&mut self, body: &Value) -> Outcome {
        if body["ZoneType"] != "ZoneOfEndpoints" {
            return Err(bad("ZoneType"));
        }
        let ((host, cards), id) = (zone_members(body)?, self.new_id());
        let name = body["Name"].as_str().unwrap_or("Zone").to_owned();
        self.zones.insert(id, Zone { name, host, cards: BTreeSet::new(), is_fleeting: true });
        self.rezone(id, &cards, Answer::created(&format!("{FABRIC}/Zones/{id}")))
    }

    fn rezone(&mut self, id: u32, cards: &BTreeSet<u8>, mut answer: Answer) -> Outcome {
        let (host, old) = (self.zones[&id].host, self.zones[&id].cards.clone());
        for grant in old.difference(cards).filter_map(|card| self.hardware.binding(*card, host)) {
            answer = self.submit(Order::Take(grant.clone()), answer)?;
        }
        for card in cards.difference(&old) {
            let place = self.board.state().empty_place(host);
            let place = place.ok_or_else(|| conflict("the host has no room"))?;
            answer = self.submit(Order::Give(Grant::of(*card, host, place)), answer)?;
            self.zones.entry(id).and_modify(|it| _ = it.cards.insert(*card));
        }
        Ok(answer)
    }

    /// The board has no way to join blocks that are apart.
    fn compose(&mut self, body: &Value) -> Outcome {
        let blocks: Vec<u8> = numbers(&body["Links"]["ResourceBlocks"], BLOCKS)?;
        let first =
            blocks.first().filter(|_| blocks.is_sorted_by(|a, b| a.checked_add(1) == Some(*b)));
        let offset = u64::from(*first.ok_or_else(|| bad("neighbouring blocks"))?) * CHUNK_BYTES;
        let card = *self.hardware.cards.keys().next().ok_or_else(|| bad("memory"))?;
        let span = Span { offset, size: blocks.len() as u64 * CHUNK_BYTES };
        self.make_chunk(Chunk { card, span, name: None })
    }

    fn make_chunk(&mut self, chunk: Chunk) -> Outcome {
        let Chunk { card, span, .. } = chunk;
        if span.size == 0
            || span.end() > MEMORY_BYTES
            || (span.offset | span.size) % CHUNK_BYTES > 0
        {
            return Err(bad("the chunk's size or offset"));
        }
        if self.chunks.values().any(|it| it.card == card && it.span.overlaps(span)) {
            return Err(conflict("another chunk is there"));
        }
        let id = self.new_id();
        self.chunks.insert(id, chunk);
        Ok(Answer::created(&self.chunk(id)))
    }

    fn connect(&mut self, body: &Value) -> Outcome {
        let (info, links) = (&body["MemoryChunkInfo"][0], &body["Links"]);
        let found = self
            .chunks
            .iter()
            .find(|(id, _)| unlink(&info["MemoryChunk"]) == Some(&self.chunk(**id)));
        let (&chunk, Chunk { card, span, name }) = found.ok_or_else(|| bad("MemoryChunk"))?;
        let hosts = match self.variant {
            Variant::Seagate if links["InitiatorEndpoints"].is_null() => &links["TargetEndpoints"],
            Variant::Standard | Variant::Plain
                if unlink(&links["TargetEndpoints"][0]) == Some(&endpoint(*card)) =>
            {
                &links["InitiatorEndpoints"]
            }
            _ => return Err(bad("TargetEndpoints")),
        };
        let (&[host], true) = (&ports(hosts)?[..], body["ConnectionType"] == "Memory") else {
            return Err(bad("one host, and the type Memory"));
        };
        // The board wants to know what is shared, and on the wire only a chunk's name says.
        let is_shared = name.as_ref().is_some_and(|it| it.contains("shared"));
        let access = match info["AccessCapabilities"].as_array() {
            Some(rights) if !rights.contains(&"Write".into()) => Sharing::ReadOnly,
            _ if is_shared => Sharing::ReadWrite,
            _ => Sharing::Private,
        };
        let grant = Grant { span: Some(*span), access, ..Grant::of(*card, host, MEMORY_PLACES[0]) };
        let id = self.new_id();
        let answer = Answer::created(&format!("{FABRIC}/Connections/{id}"));
        let answer = self.submit(Order::Give(grant.clone()), answer)?;
        self.connections.insert(id, Connection { chunk, grant });
        Ok(answer)
    }
}
