//! One function's entry in an lspci listing.
//!
//! An entry may be cut off or filtered through grep, so that something is absent only counts if
//! the entry was seen whole.

use laneyard_api::machine::{Acs, Fact, Function, LinkState, PortRole};
use laneyard_api::{Address, Bar, ByteSize};

use super::evidence::Evidence;
use super::paste::{between, hex, label};
use super::{Format, names};
use crate::decode_config;
use crate::system::functions::generation;

/// The flags of an `ACSCtl` line, from bit 0 up.
const ACS_FLAGS: [&str; 7] =
    ["SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans"];
const CONFIG_ROW_BYTES: usize = 16;
/// What `-x` prints of most functions and of CardBus bridges, then `-xxx` and `-xxxx`.
const CONFIG_BYTES: [usize; 4] = [64, 128, 256, 4096];
/// A line with no end may have been cut, unless it names one of these.
const USUAL_DRIVERS: [&str; 7] =
    ["nvidia", "amdgpu", "nouveau", "nvme", "mlx5_core", "pcieport", "vfio-pci"];

/// What followed an entry's last line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// A blank line and the next entry.
    Seen,
    /// A blank line, which could also have been added after a cut.
    Likely,
    Abrupt,
}

/// The parts of a verbose entry, in the order in which lspci prints them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Heading,
    Registers,
    Capabilities,
    ExtendedCapabilities,
    Kernel,
}

pub(super) struct Entry {
    pub address: Address,
    function: Function,
    buses: Option<(u8, u8)>,
    config: Vec<u8>,
    part: Part,
    has_lines: bool,
    /// Whether it has the line that every verbose entry starts with, which grep would drop.
    has_registers: bool,
    has_broken_line: bool,
    is_denied: bool,
    is_integrated: bool,
    /// Whether ACS is among the capabilities, or could be among some that are not shown.
    may_have_acs: bool,
    /// Whether there should be more capabilities than have been shown.
    awaits_capabilities: bool,
    /// Each memory BAR that has an address, if its size is shown.
    bars: Vec<Option<Bar>>,
    /// One bit for each BAR that is listed with an address.
    placed: u8,
    /// Whether the capability being read lists the function's resizable BARs.
    lists_own_bars: bool,
    has_unplaced_bar: bool,
}

impl Entry {
    /// Reads `19:00.0 3D controller: NVIDIA Corporation Device 2330 (rev a1)`.
    pub(super) fn start(line: &str) -> Option<Self> {
        let (first, rest) = line.split_once(' ')?;
        let address = address(first)?;
        let (class_name, description) = rest.trim_start().split_once(": ")?;
        let class = names::class(class_name);
        // Other tools also start lines with an address, but do not go on with words and a colon.
        let is_words = class_name.chars().all(|c| c.is_ascii_alphabetic() || " -/".contains(c));
        if class.is_none() && !(is_words && class_name.starts_with(char::is_uppercase)) {
            return None;
        }
        let interface = between(description, " (prog-if ", &[' ', ')']).and_then(|it| hex(it, 2));
        let description = description.split(" (prog-if").next()?.split(" (rev").next()?;
        let (id, name) = names::device(description);
        let class = class.map(|class| u32::from(class) << 8 | interface.unwrap_or(0));
        Some(Self {
            address,
            function: Function { id, class, name, ..Function::default() },
            buses: None,
            config: Vec::new(),
            part: Part::Heading,
            has_lines: false,
            has_registers: false,
            has_broken_line: false,
            is_denied: false,
            is_integrated: false,
            may_have_acs: false,
            awaits_capabilities: false,
            bars: Vec::new(),
            placed: 0,
            lists_own_bars: false,
            has_unplaced_bar: false,
        })
    }

    pub(super) fn is_bare(&self) -> bool {
        !self.has_lines
    }

    pub(super) fn is_verbose(&self) -> bool {
        self.has_registers || !self.config.is_empty()
    }

    pub(super) fn is_denied(&self) -> bool {
        self.is_denied
    }

    pub(super) fn is_cut(&self, ending: Ending) -> bool {
        if !self.config.is_empty() {
            let stops_early = ending == Ending::Abrupt && self.config.len() < CONFIG_BYTES[3];
            return self.has_broken_line
                || stops_early
                || !CONFIG_BYTES.contains(&self.config.len());
        }
        self.has_broken_line
            || (self.has_lines && ending == Ending::Abrupt && self.part != Part::Kernel)
    }

    /// `is_whole` is false for a last line with no end, in which `x1` may be what is left of `x16`.
    pub(super) fn line(&mut self, line: &str, is_whole: bool) {
        self.has_lines = true;
        let (key, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.trim_start();
        if let Some(offset) = hex::<usize>(key, key.len().clamp(2, 3)) {
            match config_row(value).filter(|_| offset == self.config.len()) {
                Some(row) => self.config.extend(row),
                None => self.has_broken_line = true,
            }
        } else if key == "Kernel driver in use" && (is_whole || USUAL_DRIVERS.contains(&value)) {
            if self.part != Part::Kernel {
                self.function.driver = Fact::Present(label(value));
            }
            self.part = Part::Kernel;
        } else if key == "Kernel modules" {
            // The driver in use would have come first.
            if self.part != Part::Kernel && self.has_registers {
                self.function.driver = Fact::Absent;
            }
            self.part = Part::Kernel;
        } else if self.part == Part::Kernel {
            // Nothing else follows in an entry, so this is some other command's output.
        } else if key == "ACSCtl" {
            self.may_have_acs = true;
            self.function.acs = self.function.acs.or(acs_control(value).map(Acs::Control));
        } else if !is_whole {
            self.has_broken_line = true;
        } else if key == "Capabilities" {
            self.capability(value);
        } else {
            self.register(line, key, value);
        }
    }

    fn register(&mut self, line: &str, key: &str, value: &str) {
        let function = &mut self.function;
        let is_header = self.part <= Part::Registers;
        match key {
            "Control" | "Flags" if self.part == Part::Heading => {
                (self.part, self.has_registers) = (Part::Registers, true);
                function.numa_node = number(value, "NUMA node ");
            }
            "Status" if is_header => self.awaits_capabilities = value.starts_with("Cap+"),
            "NUMA node" => function.numa_node = function.numa_node.or(value.parse().ok()),
            "Bus" => {
                let bus = |name| hex(between(value, name, &[','])?, 2);
                self.buses = self.buses.or(bus("secondary=").zip(bus("subordinate=")));
            }
            "LnkCap" if function.link_limit == LinkState::default() => {
                function.link_limit = link(value);
            }
            "LnkSta" if function.link == LinkState::default() => function.link = link(value),
            _ if line.starts_with("MaxPayload ") => {
                function.max_payload_bytes =
                    function.max_payload_bytes.or(number(line, "MaxPayload "));
            }
            // Regions among the capabilities are those of virtual functions.
            _ if is_header
                && (line.starts_with("Memory at ") || value.starts_with("Memory at ")) =>
            {
                self.region(line);
            }
            // Recent versions leave out a BAR that found no room, but still show it as resizable.
            _ if value.starts_with("current size") && self.part == Part::ExtendedCapabilities => {
                let is_missing = |bar: u8| bar < 6 && self.placed & 1 << bar == 0;
                self.has_unplaced_bar |=
                    self.lists_own_bars && number(key, "BAR ").is_some_and(is_missing);
            }
            _ => {}
        }
    }

    fn region(&mut self, line: &str) {
        if line.contains("Memory at <") {
            self.has_unplaced_bar = true;
        } else if self.bars.len() < 6 {
            let prefetchable = !line.contains("non-prefetchable");
            let size = line.split_once("[size=").and_then(|(_, rest)| rest.split_once(']'));
            let size = size.and_then(|(size, _)| byte_size(size));
            self.bars.push(size.map(|size| Bar { size, prefetchable }));
            let index = number::<u8>(line, "Region ").filter(|index| *index < 6);
            self.placed |= index.map_or(0, |index| 1 << index);
        }
    }

    fn capability(&mut self, value: &str) {
        let (place, name) = value.split_once("] ").unwrap_or_default();
        let is_extended = place.split(' ').next().is_some_and(|at| at.len() > "[ff".len());
        self.is_denied |= value.contains("access denied");
        self.may_have_acs |= name.is_empty()
            || name.starts_with("Access Control Services")
            || name.starts_with("<chain");
        self.lists_own_bars = self.has_registers && name.starts_with("Physical Resizable BAR");
        if is_extended {
            (self.part, self.awaits_capabilities) = (Part::ExtendedCapabilities, false);
        } else if name.starts_with("Express ") {
            // The list of extended ones is just as empty when it cannot be reached.
            (self.part, self.awaits_capabilities) = (Part::Capabilities, true);
            self.is_integrated = name.contains("Root Complex");
            self.function.role = Some(role(name));
        } else {
            self.part = self.part.max(Part::Capabilities);
            self.awaits_capabilities = self.function.role.is_some();
        }
    }

    /// The function, and for a bridge the first and last bus behind it.
    pub(super) fn finish(
        self,
        ending: Ending,
        evidence: &mut Evidence,
    ) -> (Function, Option<(u8, u8)>) {
        let mut function = self.function;
        let is_whole = self.has_registers
            && (ending == Ending::Seen || self.part == Part::Kernel || !self.config.is_empty());
        if is_whole && !self.may_have_acs && !self.awaits_capabilities {
            function.acs = Some(Acs::Absent);
        }
        if is_whole || (self.has_registers && self.part > Part::Registers) {
            function.bars = self.bars.into_iter().collect();
            // A resizable BAR further down could still turn out to be missing.
            function.has_unplaced_bar = is_whole.then_some(false);
        }
        if self.has_unplaced_bar {
            function.has_unplaced_bar = Some(true);
        }
        if self.is_integrated {
            evidence.add_root_bus(self.address);
        }
        if self.config.len() < CONFIG_BYTES[0] {
            evidence.found(Format::LspciText);
            return (function, self.buses);
        }
        evidence.found(Format::LspciHex);
        // The bytes outrank the words, which misplace the ACS register of some Intel chipsets.
        let decoded = decode_config(&self.config);
        let known = |link: LinkState| Some(link).filter(|link| *link != LinkState::default());
        let function = Function {
            id: decoded.id.or(function.id),
            class: decoded.class.or(function.class),
            role: decoded.role.or(function.role),
            link: known(decoded.link).unwrap_or(function.link),
            link_limit: known(decoded.link_limit).unwrap_or(function.link_limit),
            max_payload_bytes: decoded.max_payload_bytes.or(function.max_payload_bytes),
            acs: decoded.acs.or(function.acs),
            ..function
        };
        (function, buses(&self.config).or(self.buses))
    }
}

/// Reads an address with or without its domain, and the last of a path as `lspci -PP` prints it.
fn address(text: &str) -> Option<Address> {
    if text.len() < "00:00.0".len() || text.as_bytes()[text.len() - 2] != b'.' {
        return None;
    }
    let mut first = text.split('/').next()?.rsplit(':');
    let domain = first.nth(2).unwrap_or("0000");
    let mut last = text.rsplit('/').next()?.rsplit([':', '.']);
    let (function, device, bus) = (last.next()?, last.next()?, last.next()?);
    Some(Address {
        domain: hex(domain, domain.len().max(4))?,
        bus: hex(bus, 2)?,
        device: hex(device, 2).filter(|device| *device < 32)?,
        function: hex(function, 1).filter(|function| *function < 8)?,
    })
}

fn config_row(text: &str) -> Option<[u8; CONFIG_ROW_BYTES]> {
    let (mut row, mut words) = ([0; CONFIG_ROW_BYTES], text.split_ascii_whitespace());
    for byte in &mut row {
        *byte = hex(words.next()?, 2)?;
    }
    Some(row)
}

fn buses(config: &[u8]) -> Option<(u8, u8)> {
    const HEADER_TYPE: usize = 0x0e;
    const SECONDARY_BUS: usize = 0x19;
    let is_bridge = matches!(config.get(HEADER_TYPE)? & 0x7f, 1 | 2);
    is_bridge.then_some((*config.get(SECONDARY_BUS)?, *config.get(SECONDARY_BUS + 1)?))
}

fn number<T: std::str::FromStr>(text: &str, after: &str) -> Option<T> {
    between(text, after, &[' ', ',', ':'])?.parse().ok()
}

fn byte_size(text: &str) -> Option<ByteSize> {
    let digits = text.trim_end_matches(['K', 'M', 'G', 'T']);
    let power = ["", "K", "M", "G", "T"].iter().position(|unit| *unit == &text[digits.len()..])?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)).map(ByteSize)
}

fn role(capability: &str) -> PortRole {
    let roles = [
        ("Root Port", PortRole::RootPort),
        ("Upstream Port", PortRole::UpstreamPort),
        ("Downstream Port", PortRole::DownstreamPort),
        ("Endpoint", PortRole::Endpoint),
    ];
    let found = roles.into_iter().find(|(name, _)| capability.contains(name));
    found.map_or(PortRole::Other, |(_, role)| role)
}

fn link(text: &str) -> LinkState {
    LinkState {
        generation: between(text, "Speed ", &['G']).and_then(generation),
        lanes: number(text, "Width x").filter(|lanes| (1..=32).contains(lanes)),
    }
}

fn acs_control(text: &str) -> Option<u16> {
    let mut words = text.split_ascii_whitespace();
    ACS_FLAGS.iter().enumerate().try_fold(0, |control, (bit, flag)| {
        match words.next()?.strip_prefix(flag)? {
            "+" => Some(control | 1 << bit),
            "-" => Some(control),
            _ => None,
        }
    })
}
