//! Findings before their addresses are filled in, so that those of many paths can be merged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use laneyard_api::{Address, Finding, FindingCode, Severity, Verdict, list};

/// How many addresses a sentence names. A command names them all.
const NAMED: usize = 4;

/// In its texts, `{at}` stands for the functions that it is about, and `{at;}` for the same as
/// the kernel's command line lists them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Note {
    pub(crate) severity: Severity,
    pub(crate) code: FindingCode,
    detail: String,
    fix: String,
    needs_reboot: bool,
    source: Option<String>,
    at: BTreeSet<Address>,
}

impl Note {
    fn new(severity: Severity, code: FindingCode, detail: impl Into<String>) -> Self {
        let (detail, fix, at) = (detail.into(), String::new(), BTreeSet::new());
        Self { severity, code, detail, fix, needs_reboot: false, source: None, at }
    }

    pub(super) fn problem(code: FindingCode, detail: impl Into<String>) -> Self {
        Self::new(Severity::Problem, code, detail)
    }

    pub(super) fn warning(code: FindingCode, detail: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, detail)
    }

    pub(super) fn unknown(code: FindingCode, detail: impl Into<String>) -> Self {
        Self::new(Severity::Unknown, code, detail)
    }

    /// For a fact that any user of the machine can read, but that a capture may leave out.
    pub(super) fn unread(code: FindingCode, what: &str) -> Self {
        Self::unknown(code, format!("{what} could not be read"))
            .fix("run `laneyard doctor` on the machine itself, outside any container")
    }

    pub(super) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub(super) fn fix_and_reboot(self, fix: impl Into<String>) -> Self {
        Self { needs_reboot: true, ..self.fix(fix) }
    }

    pub(super) fn read_from(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// It is about this function, and was read from this file of it.
    pub(super) fn at(mut self, address: Address, file: &str) -> Self {
        self.at.insert(address);
        self.read_from(format!("/sys/bus/pci/devices/{{at}}/{file}"))
    }

    /// Says which route it is about, where more than one is reported.
    pub(super) fn on_route(self, route: impl std::fmt::Display) -> Self {
        Self { detail: format!("the {route} route is closed: {}", self.detail), ..self }
    }

    fn finding(&self) -> Finding {
        let mut named = list(self.at.iter().take(NAMED));
        if self.at.len() > NAMED {
            named += &format!(" and {} more", self.at.len() - NAMED);
        }
        let fill = |text: &str| {
            text.replace("{at}", &named).replace("{at;}", &list(&self.at).replace(", ", ";"))
        };
        let folder = if self.at.len() == 1 { &named } else { "*" };
        Finding {
            needs_reboot: self.needs_reboot,
            source: self.source.as_ref().map(|source| source.replace("{at}", folder)),
            ..self.code.found(self.severity, fill(&self.detail), fill(&self.fix))
        }
    }
}

/// The notes of one path or many, with those that differ only in where they were seen made one.
#[derive(Default)]
pub(crate) struct Tally(BTreeMap<Note, (BTreeSet<Address>, usize)>);

impl Tally {
    pub(crate) fn add(&mut self, path: &[Note]) {
        let mut counted = BTreeSet::new();
        for note in path {
            let wording = Note { at: BTreeSet::new(), ..note.clone() };
            let (at, paths) = self.0.entry(wording.clone()).or_default();
            at.extend(&note.at);
            *paths += usize::from(counted.insert(wording));
        }
    }

    /// The gravest first, and then those on the most paths.
    pub(crate) fn findings(self) -> Vec<Finding> {
        let mut notes = Vec::from_iter(self.0);
        notes.sort_by_key(|(note, (_, paths))| (note.severity, Reverse(*paths)));
        notes.into_iter().map(|(note, (at, _))| Note { at, ..note }.finding()).collect()
    }
}

pub(super) fn findings(notes: &[Note]) -> Vec<Finding> {
    let mut tally = Tally::default();
    tally.add(notes);
    tally.findings()
}

pub(super) fn verdict(notes: &[Note]) -> Verdict {
    let verdict = |note: &Note| match note.severity {
        Severity::Problem => Verdict::CompatOnly,
        Severity::Unknown => Verdict::Unknown,
        // By nvidia-fs's source the table only feeds its statistics and its choice among NICs.
        Severity::Warning if note.code == FindingCode::StalePeerTable => Verdict::Ready,
        Severity::Warning => Verdict::Degraded,
    };
    notes.iter().map(verdict).max().unwrap_or(Verdict::Ready)
}
