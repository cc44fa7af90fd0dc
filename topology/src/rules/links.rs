//! The links of a path, and an estimate of the most that they can carry.

use std::collections::BTreeMap;

use laneyard_api::machine::{Function, LinkState, PortRole};
use laneyard_api::{Address, Ceiling, FindingCode as Code};

use super::note::Note;
use super::pair::Pair;
use crate::tree::{AMD, Chain, is_bridge, is_nic, is_nvme, vendor};

/// The payload of a packet, unless a function on the path is set to less.
const PAYLOAD_BYTES: u16 = 256;

/// Estimated payload bytes a second, one way.
pub fn line_rate(link: LinkState) -> Option<u64> {
    rate(link, PAYLOAD_BYTES)
}

fn rate(link: LinkState, payload_bytes: u16) -> Option<u64> {
    // Megatransfers a second, the share of them that carries packets, and a packet's overhead.
    let (transfers, (useful, of), overhead): (u64, _, _) = match link.generation? {
        1 => (2_500, (8, 10), 24),
        2 => (5_000, (8, 10), 24),
        generation @ 3..=5 => (1_000 << generation, (128, 130), 24),
        6 => (64_000, (236, 256), 16),
        _ => return None,
    };
    let (lanes, payload) = (u64::from(link.lanes?), u64::from(payload_bytes));
    let bytes = transfers * 125_000 * lanes * useful / of;
    Some(bytes * payload / (payload + overhead)).filter(|rate| *rate > 0)
}

/// Whether a low speed on its link means anything. A GPU slows its link while idle, and so does
/// the switch that is built into AMD's.
pub(crate) fn keeps_its_speed(function: &Function) -> bool {
    is_nvme(function) || is_nic(function) || is_bridge(function) && vendor(function) != Some(AMD)
}

/// A link, known by its lower end.
pub(crate) struct Link<'a> {
    pub(crate) address: Address,
    function: &'a Function,
    /// What the port above supports.
    port_limit: LinkState,
    /// Whether a capture shows that port's place and none of its registers.
    is_port_unread: bool,
}

/// The link above one step of a chain, unless that step is a port and its link leads down.
pub(crate) fn link_above<'a>(chain: &Chain<'a>, step: usize) -> Option<Link<'a>> {
    let (address, function) = *chain.steps.get(step)?;
    let is_lower_end = match function.role {
        Some(PortRole::RootPort | PortRole::DownstreamPort) => false,
        Some(_) => true,
        // Ports and what is cabled to them alternate.
        None => step.is_multiple_of(2),
    };
    let port = chain.steps.get(step + 1).filter(|(_, it)| it.role != Some(PortRole::UpstreamPort));
    let port_limit = port.map(|(_, port)| port.link_limit).unwrap_or_default();
    let is_port_unread =
        port.is_some_and(|(_, it)| it.role.is_none() && port_limit.lanes.is_none());
    is_lower_end.then_some(Link { address, function, port_limit, is_port_unread })
}

impl Link<'_> {
    /// As it will run under load.
    pub(crate) fn state(&self) -> LinkState {
        let (now, own, port) = (self.function.link, self.function.link_limit, self.port_limit);
        let least = |own: Option<u8>, port: Option<u8>| own.map(|own| own.min(port.unwrap_or(own)));
        let best = least(own.generation, port.generation);
        let generation = match keeps_its_speed(self.function) {
            true => now.generation.or(best),
            false => best.or(now.generation.filter(|generation| *generation > 1)),
        };
        LinkState { generation, lanes: now.lanes.or(least(own.lanes, port.lanes)) }
    }

    fn check(&self, notes: &mut Vec<Note>) {
        let (now, own, port) = (self.function.link, self.function.link_limit, self.port_limit);
        let short = |now: Option<u8>, own: Option<u8>, port: Option<u8>| {
            now.zip(own.min(port)).filter(|(now, best)| now < best)
        };
        let fix = "reseat the card or its cable, and check the slot's settings in the firmware";
        if let Some((now, best)) = short(now.lanes, own.lanes, port.lanes) {
            let detail = format!("the link of {{at}} runs at x{now}; both ends support x{best}");
            notes.push(
                Note::warning(Code::NarrowLink, detail)
                    .fix(fix)
                    .at(self.address, "current_link_width"),
            );
        }
        if let Some((now, own)) =
            short(now.lanes, own.lanes, own.lanes).filter(|_| self.is_port_unread)
        {
            let detail =
                format!("the link of {{at}} runs at x{now} of x{own}; its port is not shown");
            notes.push(
                Note::unknown(Code::NarrowLink, detail)
                    .fix("capture the whole machine, to see whether the port is that narrow")
                    .at(self.address, "current_link_width"),
            );
        }
        let slow = short(now.generation, own.generation, port.generation);
        if let Some((now, best)) = slow.filter(|_| keeps_its_speed(self.function)) {
            let detail =
                format!("the link of {{at}} runs at Gen{now}; both ends support Gen{best}");
            notes.push(
                Note::warning(Code::SlowLink, detail)
                    .fix(fix)
                    .at(self.address, "current_link_speed"),
            );
        }
    }
}

/// Checks the links that data crosses from each peer to the GPU, and finds the narrowest. The
/// peers send equal shares, as the members of a stripe do, so a link counts for all who share it.
pub(super) fn ceiling(
    pairs: &[Pair],
    through_host: bool,
    notes: &mut Vec<Note>,
) -> Option<Ceiling> {
    // By lower end and direction, since each direction has lanes of its own.
    let mut loads = BTreeMap::<_, (Link, u64)>::new();
    let (mut payload, mut are_ends_known) = (PAYLOAD_BYTES, true);
    for pair in pairs {
        let turn =
            pair.meeting.filter(|_| !through_host && pair.crosses_host_bridge() != Some(true));
        let (down, up) = turn.unwrap_or((pair.gpu.steps.len(), pair.peer.steps.len()));
        for (chain, height, is_up) in [(&pair.gpu, down, false), (&pair.peer, up, true)] {
            are_ends_known &=
                link_above(chain, 0).is_some_and(|it| line_rate(it.state()).is_some());
            for link in (0..height).filter_map(|step| link_above(chain, step)) {
                payload = payload.min(link.function.max_payload_bytes.unwrap_or(payload).max(128));
                loads.entry((link.address, is_up)).or_insert((link, 0)).1 += 1;
            }
        }
    }
    let mut limits = Vec::new();
    for (link, sharers) in loads.values() {
        link.check(notes);
        let state = link.state();
        if let (Some(rate), Some(generation), Some(lanes)) =
            (rate(state, payload), state.generation, state.lanes)
        {
            limits.push((rate, *sharers, link.address, Width::Lanes(generation, lanes)));
        }
        if let Some(gigabits) = link.function.rdma.present().and_then(|it| it.gigabits_per_second) {
            limits.push((
                u64::from(gigabits) * 125_000_000,
                *sharers,
                link.address,
                Width::Port(gigabits),
            ));
        }
    }
    let total =
        |(rate, sharers, ..): &(u64, u64, _, _)| rate.saturating_mul(pairs.len() as u64) / sharers;
    let narrowest = limits.iter().min_by_key(|limit| total(limit)).filter(|_| are_ends_known)?;
    let narrowest_link = match *narrowest {
        (.., address, Width::Lanes(generation, lanes)) => {
            format!("{address}, Gen{generation} x{lanes}")
        }
        (.., address, Width::Port(gigabits)) => format!("{address}, {gigabits} Gb/s port"),
    };
    let (bytes_per_second, address) = (total(narrowest), Some(narrowest.2));
    Some(Ceiling { bytes_per_second, narrowest_link, address, ports: Vec::new() })
}

#[derive(Clone, Copy)]
enum Width {
    /// A generation, and its lanes.
    Lanes(u8, u8),
    /// Gigabits a second on the network.
    Port(u32),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_rates_allow_for_encoding_and_headers() {
        let x16 = |generation| LinkState { generation: Some(generation), lanes: Some(16) };
        let tenths = |rate: Option<u64>| rate.map(|rate| (rate + 50_000_000) / 100_000_000);
        let rates = [1, 2, 3, 4, 5, 6].map(|generation| tenths(line_rate(x16(generation))));
        assert_eq!(rates, [37, 73, 144, 288, 576, 1111].map(Some));
        assert_eq!(tenths(rate(x16(4), 128)), Some(265));
        assert_eq!(line_rate(LinkState { lanes: None, ..x16(4) }), None);
    }
}
