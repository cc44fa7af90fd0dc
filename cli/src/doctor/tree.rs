//! The branches of a PCI tree that lead to GPUs, drives and NICs.

use std::collections::BTreeMap;

use console::style;
use laneyard_api::Address;
use laneyard_api::doctor::{MachineReport, Part};

const MODEL_CHARS: usize = 40;
/// Deeper than any real tree goes.
const INDENT_CHARS: usize = 96;

fn model(part: &Part) -> String {
    let name = part.model.clone().or(part.pci_id.map(|id| id.to_string())).unwrap_or_default();
    console::truncate_str(name.trim_start_matches("NVMe "), MODEL_CHARS, "…").into_owned()
}

/// Each GPU, drive and NIC, with what it is called here.
pub(super) fn devices(report: &MachineReport) -> impl Iterator<Item = (String, &Part)> {
    let gpus = report.gpus.iter().enumerate().map(|(n, gpu)| (format!("GPU{n}"), gpu));
    let nvme = report.nvme.iter().map(|drive| ("NVMe".to_owned(), drive));
    gpus.chain(nvme).chain(report.nics.iter().map(|nic| ("NIC".to_owned(), nic)))
}

struct Tree<'a> {
    kinds: BTreeMap<Address, String>,
    children: BTreeMap<Address, Vec<&'a Part>>,
    lines: Vec<String>,
}

/// A function as it is drawn, with the port above it, which gets no line of its own.
struct Node<'a> {
    part: &'a Part,
    port: Option<&'a Part>,
}

pub(super) fn render(report: &MachineReport) -> String {
    let kinds = devices(report).map(|(kind, part)| (part.address, kind)).collect();
    let mut tree = Tree { kinds, children: BTreeMap::new(), lines: Vec::new() };
    let parts: BTreeMap<_, _> = devices(report)
        .map(|(_, it)| it)
        .chain(&report.bridges)
        .map(|it| (it.address, it))
        .collect();
    let mut roots = BTreeMap::<_, Vec<_>>::new();
    for part in parts.values() {
        match part.bridge.filter(|bridge| parts.contains_key(bridge)) {
            Some(bridge) => tree.children.entry(bridge).or_default().push(*part),
            None => roots
                .entry((part.root_bus.is_none(), part.numa_node, &part.root_bus))
                .or_default()
                .push(*part),
        }
    }
    for ((_, node, bus), tops) in roots {
        let place = bus
            .as_ref()
            .map_or("Place in the tree unknown".to_owned(), |bus| format!("Host bridge {bus}"));
        tree.lines
            .push(place + &node.map(|node| format!(", NUMA node {node}")).unwrap_or_default());
        tree.draw(&tops, "");
    }
    tree.lines.join("\n")
}

impl<'a> Tree<'a> {
    fn below(&self, part: &Part) -> &[&'a Part] {
        self.children.get(&part.address).map_or(&[], Vec::as_slice)
    }

    /// A port leads to one card or switch, however many functions that has.
    fn is_port(&self, part: &Part) -> bool {
        let below = self.below(part);
        let card = |it: &Part| Address { function: 0, ..it.address };
        let is_one_card = below.iter().all(|it| card(it) == card(below[0]));
        !self.kinds.contains_key(&part.address) && !below.is_empty() && is_one_card
    }

    fn draw(&mut self, parts: &[&'a Part], indent: &str) {
        if indent.chars().count() > INDENT_CHARS {
            return;
        }
        let nodes = parts.iter().flat_map(|&part| match self.is_port(part) {
            true => self
                .below(part)
                .iter()
                .map(|&below| Node { part: below, port: Some(part) })
                .collect(),
            false => vec![Node { part, port: None }],
        });
        let nodes: Vec<_> = nodes.map(|node| (self.describe(&node), node.part)).collect();
        // Devices that differ only in their address share a line.
        let runs: Vec<_> =
            nodes.chunk_by(|a, b| a.0 == b.0 && self.kinds.contains_key(&a.1.address)).collect();
        for (n, run) in runs.iter().enumerate() {
            let ((text, part), is_last) = (&run[0], n + 1 == runs.len());
            let (branch, stem) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let more = if run.len() > 1 {
                format!("  (and {} more)", run.len() - 1)
            } else {
                String::new()
            };
            self.lines.push(format!("{indent}{branch}{}  {text}{more}", part.address));
            let below = self.below(part).to_vec();
            self.draw(&below, &format!("{indent}{stem}"));
        }
    }

    fn describe(&self, Node { part, port }: &Node) -> String {
        let name = match self.kinds.get(&part.address) {
            Some(kind) => format!("{} {}", style(kind).bold(), model(part)).trim_end().to_owned(),
            None => "switch".to_owned(),
        };
        let link = part.link_generation.map(|it| format!("Gen{it}")).into_iter();
        let link: Vec<_> = link.chain(part.link_lanes.map(|lanes| format!("x{lanes}"))).collect();
        let redirecting =
            [*port, Some(*part)].into_iter().flatten().filter(|it| it.acs_redirect == Some(true));
        let mut words = vec![name, link.join(" ")];
        words.extend(part.bar1_bytes.map(|size| format!("BAR1 {size}")));
        words.extend(redirecting.map(|it| format!("ACS redirect on {}", it.address)));
        words.retain(|word| !word.is_empty());
        words.join(", ")
    }
}
