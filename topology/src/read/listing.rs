//! What lspci lists, one function after another: plain, with `-v` to `-vvv`, and with `-x`.
//!
//! This file finds where each entry starts and ends. Indentation does not survive pasting, so it
//! is not used.

use laneyard_api::machine::PortRole;
use laneyard_api::{Address, count_of};

use super::entry::{Ending, Entry};
use super::evidence::Evidence;
use super::paste::is_break;

#[derive(Default)]
struct Listing {
    entry: Option<Entry>,
    /// Whether a blank line has followed the entry's last line.
    is_after_blank: bool,
    /// Whether a blank line follows every line, as after a conversion of line ends gone wrong.
    is_double_spaced: bool,
    run: Run,
    was_verbose: bool,
    cut: Vec<Address>,
    denied: usize,
}

/// Entries that follow each other in order, with nothing between them.
#[derive(Default)]
struct Run {
    last: Option<Address>,
    /// How many were on the first bus, and whether the chipset was among them.
    on_first_bus: usize,
    has_chipset: bool,
    /// Whether a bridge may have gone by unseen.
    has_gap: bool,
}

pub(super) fn read(text: &str, evidence: &mut Evidence) {
    let mut listing = Listing::default();
    for line in text.split_inclusive('\n') {
        if evidence.is_full() {
            return;
        }
        listing.line(line.trim(), line.ends_with('\n'), evidence);
    }
    listing.close(false, evidence);
    if let [first, others @ ..] = &listing.cut[..] {
        let what = match others.len() {
            0 => format!("the entry for {first}"),
            more => format!("the entries for {first} and {more} more"),
        };
        evidence.warn(format!("{what} may be cut off or filtered; what is not shown is unknown"));
    }
    if listing.denied > 0 {
        evidence.warn(format!(
            "lspci ran without root, so ACS and links are unknown for {}; run `sudo lspci -vvv`",
            count_of(listing.denied, "function")
        ));
    }
}

impl Listing {
    fn line(&mut self, line: &str, is_whole: bool, evidence: &mut Evidence) {
        if line.is_empty() {
            self.is_after_blank |= is_whole;
            return;
        }
        if let Some(next) = Entry::start(line) {
            self.close(true, evidence);
            self.entry = Some(next);
        } else if let Some(entry) = &mut self.entry {
            if entry.is_bare() {
                self.is_double_spaced = self.is_after_blank;
            }
            if is_break(line) || (self.is_after_blank && !self.is_double_spaced) {
                self.close(false, evidence);
                if !is_whole && is_start_of_address(line) {
                    evidence.warn("the lspci listing is cut off in its last line");
                }
                self.run = Run::default();
                self.was_verbose = false;
            } else {
                entry.line(line, is_whole);
            }
        }
        self.is_after_blank = false;
    }

    fn close(&mut self, has_next: bool, evidence: &mut Evidence) {
        let Some(entry) = self.entry.take() else { return };
        let ending = match (self.is_after_blank, has_next) {
            (true, true) => Ending::Seen,
            (true, false) if !self.is_double_spaced => Ending::Likely,
            _ => Ending::Abrupt,
        };
        if entry.is_cut(ending) || (self.was_verbose && entry.is_bare()) {
            self.cut.push(entry.address);
        }
        self.was_verbose = entry.is_verbose();
        self.denied += usize::from(entry.is_denied());
        let (address, is_verbose) = (entry.address, entry.is_verbose());
        let (function, buses) = entry.finish(ending, evidence);
        let has_buses = buses.is_some_and(|(secondary, subordinate)| {
            evidence.add_buses(address, secondary, subordinate);
            true
        });

        let run = &mut self.run;
        if run.last.is_some_and(|last| last >= address) {
            *run = Run::default();
        }
        let class = function.class.map(|class| class >> 8);
        if (address.domain, address.bus) == (0, 0) {
            run.on_first_bus += 1;
            run.has_chipset |= matches!(class, Some(0x0600 | 0x0601));
        }
        // lspci lists a bridge before what is behind it. So in a listing that is whole up to here,
        // a bus that no bridge leads to is a root bus, unless this could be a card in a slot.
        let is_whole = run.has_chipset && run.on_first_bus > 1 && !run.has_gap && is_verbose;
        let is_switch =
            matches!(function.role, Some(PortRole::UpstreamPort | PortRole::DownstreamPort));
        if is_whole && !is_switch && (address.device != 0 || has_buses || class == Some(0x0600)) {
            evidence.add_root_bus(address);
        }
        run.has_gap |= !is_verbose || (class == Some(0x0604) && !has_buses);
        run.last = Some(address);
        evidence.add(address, function);
    }
}

fn is_start_of_address(line: &str) -> bool {
    let word = line.split(' ').next().unwrap_or(line);
    word.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f' | ':' | '.'))
}
