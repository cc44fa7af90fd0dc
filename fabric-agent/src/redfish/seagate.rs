//! Seagate's memory appliance: equal resource blocks, which are composed into chunks.
//!
//! A chunk there takes no name and is not known to say which blocks it has, so a book in the state
//! folder says which chunks are ours, and where.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use laneyard_api::Span;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pool::{Chunk, Label, MIB, Pool, Source};
use super::service::Call;
use super::walk::{Resource, Walk, link_to};

/// The appliance's memory is behind no port, so it is given this one.
pub(super) const POOL_PORT: u32 = 999;

/// Written before its chunk is asked for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    blocks: Vec<String>,
    label: Label,
    chunk: Trace,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Trace {
    At(String),
    /// It has been asked for, at a time when there were these.
    NoneOf(Vec<String>),
}

pub(super) struct Book(Option<PathBuf>);

impl Book {
    pub(super) fn new(state_dir: Option<&Path>) -> Self {
        Self(state_dir.map(|it| it.join("redfish-chunks.json")))
    }

    fn read(&self) -> Result<Vec<Entry>, String> {
        let Some(path) = &self.0 else { return Ok(Vec::new()) };
        let entries = match std::fs::read(path) {
            Err(why) if why.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            bytes => bytes.and_then(|it| Ok(serde_json::from_slice(&it)?)),
        };
        entries.map_err(|why| format!("cannot read {}: {why}", path.display()))
    }

    /// It blocks, because a write that was left to finish by itself could undo a later one.
    fn write(&self, entries: &[Entry]) -> Result<(), String> {
        let path = self.0.as_ref().ok_or("lending memory needs a state folder")?;
        let write = || laneyard_agent::write_private(path, &serde_json::to_vec(entries)?);
        write().map_err(|why| format!("cannot write {}: {why}", path.display()))
    }
}

pub(super) struct Appliance {
    systems: String,
    /// In the order of their offsets.
    blocks: Vec<Resource>,
    block_bytes: u64,
    pub(super) chunks: Vec<Resource>,
}

fn state(block: &Resource) -> Option<&str> {
    block.text("/CompositionStatus/CompositionState")
}

fn is_free(block: &Resource) -> bool {
    state(block) == Some("Unused") && block.value("/CompositionStatus/Reserved") != true
}

async fn block_bytes(walk: &Walk<'_>, blocks: &[Resource]) -> Result<u64, String> {
    let block = blocks.first().ok_or("the appliance lists no blocks of memory")?;
    let mut mib = 0;
    for path in block.links("/Memory")? {
        mib += walk.get(&path).await?.number::<u32>("/CapacityMiB").map_or(0, u64::from);
    }
    // All the blocks' offsets must fit too.
    let fits = |it: &u64| *it > 0 && it.checked_mul(blocks.len() as u64).is_some();
    mib.checked_mul(MIB).filter(fits).ok_or_else(|| block.malformed("Memory"))
}

pub(super) async fn read(walk: &Walk<'_>, book: &Book) -> Result<Pool, String> {
    // A chunk that is made or deleted meanwhile is in the book either before or after.
    let before = book.read()?;
    let systems = walk.root.required_link("/Systems")?;
    let mut chunks = Vec::new();
    for system in walk.members(&systems).await? {
        for domain in walk.members(&format!("{}/MemoryDomains", system.path)).await? {
            chunks.extend(walk.members(&format!("{}/MemoryChunks", domain.path)).await?);
        }
    }
    let mut blocks = walk.members("/redfish/v1/CompositionService/ResourceBlocks").await?;
    blocks
        .retain(|it| it.list("/ResourceBlockType").is_ok_and(|all| all.contains(&"Memory".into())));
    blocks.sort_by_key(|it| (it.path.len(), it.path.clone()));
    let block_bytes = block_bytes(walk, &blocks).await?;
    Ok(Appliance { systems, blocks, block_bytes, chunks }
        .into_pool(&[book.read()?, before].concat()))
}

impl Appliance {
    fn placed(&self) -> impl Iterator<Item = (Span, &Resource)> {
        let span = |at: u64| Span { offset: at * self.block_bytes, size: self.block_bytes };
        (0..).map(span).zip(&self.blocks)
    }

    /// Neighbours are joined.
    fn spans(&self, is_wanted: impl Fn(&Resource) -> bool) -> Vec<Span> {
        let whole = Span::between(0, self.block_bytes * self.blocks.len() as u64);
        whole.without(self.placed().filter(|(_, it)| !is_wanted(it)).map(|(span, _)| span))
    }

    /// An entry's chunk, if it still has one.
    fn find(&self, entry: &Entry) -> Option<(&Resource, Span)> {
        let [span] =
            self.spans(|it| entry.blocks.contains(&it.path) && state(it) != Some("Unused"))[..]
        else {
            return None;
        };
        let mut fitting = self.chunks.iter().filter(|it| {
            it.number("/MemoryChunkSizeMiB") == Some(span.size / MIB)
                && match &entry.chunk {
                    Trace::At(path) => it.path == *path,
                    Trace::NoneOf(earlier) => !earlier.contains(&it.path),
                }
        });
        let is_whole = span.size / self.block_bytes == entry.blocks.len() as u64;
        fitting.next().filter(|_| is_whole && fitting.next().is_none()).map(|it| (it, span))
    }

    fn into_pool(self, entries: &[Entry]) -> Pool {
        let mut chunks: Vec<Chunk> = Vec::new();
        for entry in entries {
            let Some((resource, span)) = self.find(entry) else { continue };
            if chunks.iter().all(|it| it.resource.path != resource.path) {
                let (resource, label) = (resource.clone(), Some(entry.label));
                chunks.push(Chunk { resource, span, label, meant_for: span.offset });
            }
        }
        let is_ours = |block: &Resource| entries.iter().any(|it| it.blocks.contains(&block.path));
        let has_failed = |block: &Resource| state(block) == Some("Failed");
        Pool {
            size: self.block_bytes * self.blocks.len() as u64,
            step: Some(self.block_bytes),
            chunks,
            taken: self.spans(|it| !is_free(it) && !is_ours(it) && !has_failed(it)),
            failed: self.spans(has_failed),
            fault: None,
            source: Source::Blocks(self),
        }
    }

    /// The book's entries that have a chunk, and those that still may. No request for `settled` is
    /// under way.
    fn standing(&self, entries: &[Entry], settled: Span) -> Vec<Entry> {
        let keep = |entry: &Entry| match (self.find(entry), &entry.chunk) {
            (Some((it, _)), _) => {
                Some(Entry { chunk: Trace::At(it.path.clone()), ..entry.clone() })
            }
            (None, Trace::At(_)) => None,
            (None, Trace::NoneOf(_)) => {
                let spans = self.spans(|it| entry.blocks.contains(&it.path));
                (!spans.iter().any(|it| it.overlaps(settled))).then(|| entry.clone())
            }
        };
        entries.iter().filter_map(keep).collect()
    }

    /// Brings the book up to date, lest someone's later chunk be taken for one of ours.
    pub(super) fn revise(&self, book: &Book, settled: Span) -> Result<(), String> {
        let old = book.read()?;
        let new = self.standing(&old, settled);
        if new == old { Ok(()) } else { book.write(&new) }
    }

    /// Enters a chunk in the book, and gives the request that makes it.
    pub(super) fn creation(&self, book: &Book, span: Span, label: Label) -> Result<Call, String> {
        let within = |it: Span| span.offset <= it.offset && it.end() <= span.end();
        let free = self.placed().filter(|(it, block)| within(*it) && is_free(block));
        let blocks: Vec<_> = free.map(|(_, it)| it.path.clone()).collect();
        if blocks.len() as u64 * self.block_bytes != span.size {
            return Err(format!("{span} is not made of unused blocks"));
        }
        let links: Vec<_> = blocks.iter().map(|it| link_to(it)).collect();
        let mut entries = self.standing(&book.read()?, span);
        let chunk = Trace::NoneOf(self.chunks.iter().map(|it| it.path.clone()).collect());
        entries.push(Entry { blocks, label, chunk });
        book.write(&entries)?;
        Ok(Call::post(&self.systems, json!({"Links": {"ResourceBlocks": links}})))
    }
}
