//! `lspci -t`, with or without names and numbers.
//!
//! Pasting often loses the columns, so they are only a check. `+-` opens a branch and `\-` closes it:
//! a line continues the innermost open one, and has one `|` for each that is open around that.

use laneyard_api::Address;
use laneyard_api::machine::{Function, Upstream};

use super::evidence::{BRIDGE_CLASS, Evidence};
use super::paste::hex;
use super::{Format, names};

/// As many as there are buses.
const BRANCHES: usize = 256;

#[derive(Clone, Copy)]
struct Bus {
    domain: u32,
    number: u8,
    upstream: Upstream,
}

#[derive(Clone, Copy)]
struct Branch {
    /// Nothing above the root buses.
    bus: Option<Bus>,
    last: Option<Address>,
    /// How far it is drawn to the right of the outermost open branch.
    indent: usize,
}

#[derive(Default)]
struct Tree {
    open: Vec<Branch>,
    has_names: bool,
    is_cut: bool,
    lost_lines: usize,
}

pub(super) fn read(text: &str, evidence: &mut Evidence) {
    let mut tree = Tree::default();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if evidence.is_full() {
            return;
        }
        let drawn = line.trim_start_matches([' ', '|']);
        if !is_drawn(drawn) {
            tree.end();
        } else if tree.line(&line[..line.len() - drawn.len()], drawn, evidence).is_none() {
            tree.lost_lines += 1;
            tree.open.clear();
        }
    }
    tree.end();
    if tree.lost_lines > 0 {
        evidence.advise("this is only part of what `lspci -tv` prints; capture all of it");
        evidence.warn(format!(
            "the lspci tree has lines missing or damaged, so {} could not be placed",
            laneyard_api::count_of(tree.lost_lines, "line")
        ));
    } else if tree.is_cut {
        evidence.warn("the lspci tree is cut off; devices after the cut are missing");
    }
}

fn is_drawn(line: &str) -> bool {
    let rest = line.trim_start_matches(['-', '+', '\\']);
    line[..line.len() - rest.len()].ends_with('-')
        && (bus_label(rest).is_some() || (slot(rest).is_some() && !line.starts_with('-')))
}

/// Reads `[0000:15]`.
fn bus_label(text: &str) -> Option<(u32, u8, &str)> {
    let (label, rest) = text.strip_prefix('[')?.split_once(']')?;
    let (domain, bus) = label.split_once(':')?;
    Some((hex(domain, domain.len().max(4))?, hex(bus, 2)?, rest))
}

/// Reads `1c.0`.
fn slot(text: &str) -> Option<(u8, u8, &str)> {
    let (device, function) = text.get(..4)?.split_once('.')?;
    let (device, function) = (hex(device, 2)?, hex(function, 1)?);
    (device < 32 && function < 8).then_some((device, function, &text[4..]))
}

/// Reads `[16]` or `[16-1c]`, in which old versions also print the domain.
fn bus_range(text: &str) -> Option<(u8, u8, &str)> {
    let (range, rest) = text.strip_prefix('[')?.split_once(']')?;
    let range = range.rsplit(':').next()?;
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    Some((hex(first, 2)?, hex(last, 2)?, rest))
}

impl Tree {
    fn end(&mut self) {
        self.is_cut |= !self.open.is_empty();
        self.open.clear();
    }

    /// The bus that a line starts on, which is none for a line that starts with a root bus.
    fn resume(&mut self, margin: &str, line: &str) -> Option<Branch> {
        // Whatever hangs from a bridge is drawn further in than this.
        const NESTED_COLUMN: usize = 13;
        let top = Branch { bus: None, last: None, indent: 0 };
        let bars = margin.matches('|').count();
        let indent = margin.trim_start().len();
        let is_in_column =
            |open: &Branch| open.indent == indent || !margin.trim_start().contains("  ");
        if line.starts_with('-') {
            self.end();
            self.has_names = false;
            Some(top)
        } else if bars + 1 == self.open.len() && self.open.last().is_some_and(is_in_column) {
            self.open.pop()
        } else {
            // After a gap, a root bus is the one thing that can still be placed.
            self.is_cut = true;
            self.open.clear();
            let is_root = bus_label(line.trim_start_matches(['+', '\\', '-'])).is_some();
            (is_root && bars == 0 && margin.len() < NESTED_COLUMN).then_some(top)
        }
    }

    fn line(&mut self, margin: &str, mut rest: &str, evidence: &mut Evidence) -> Option<()> {
        let Branch { mut bus, mut last, .. } = self.resume(margin, rest)?;
        // Columns are counted from the end of the line: where the outermost open branch is drawn.
        let mut outermost = rest.len() + margin.trim_start().len();
        let mut empty_bus = None;
        loop {
            let token = rest.trim_start_matches(['-', '+', '\\']);
            let joint = &rest[..rest.len() - token.len()];
            let fork = joint.find('+').map(|at| rest.len() - at);
            if let Some(column) = fork {
                if self.open.is_empty() {
                    outermost = column;
                }
                (self.open.len() < BRANCHES).then_some(())?;
                self.open.push(Branch { bus, last: None, indent: outermost - column });
            }
            if token.trim().is_empty() {
                // Only an empty bus ends a line without a device.
                self.is_cut |= Some(joint) != empty_bus;
                return Some(());
            }
            if let Some((domain, number, after)) = bus_label(token) {
                let upstream = bus.map_or(Upstream::HostBridge, |bus| bus.upstream);
                (bus, rest) = (Some(Bus { domain, number, upstream }), after);
                // The first root bus is drawn whether or not it exists.
                empty_bus = (number == 0).then_some("-");
                continue;
            }
            let (device, function, after) = slot(token)?;
            let Bus { domain, number, upstream } = bus?;
            let address = Address { domain, bus: number, device, function };
            // Devices come in order, so one that does not belongs to a bus that was left out.
            if last.take().is_some_and(|last| last >= address) {
                return None;
            }
            if fork.is_some() {
                self.open.last_mut()?.last = Some(address);
            }
            evidence.found(Format::LspciTree);
            let Some(bridge) = after.strip_prefix('-') else {
                let (id, name) = names::device(after);
                self.is_cut |= self.has_names && after.trim().is_empty();
                self.has_names = !after.trim().is_empty();
                evidence.add(address, Function { upstream, id, name, ..Function::default() });
                return Some(());
            };
            let class = Some(BRIDGE_CLASS);
            evidence.add(address, Function { upstream, class, ..Function::default() });
            let Some((secondary, subordinate, after)) = bus_range(bridge) else {
                // A bridge that was given no bus is drawn with no range.
                return (bridge.trim_end() == "-").then_some(());
            };
            evidence.add_buses(address, secondary, subordinate).then_some(())?;
            bus = Some(Bus { domain, number: secondary, upstream: Upstream::Bridge(address) });
            (rest, empty_bus) = (after, Some("--"));
        }
    }
}
