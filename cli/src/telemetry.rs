//! What a fabric's driver can do, and what its switches say of how things are running.

use std::collections::BTreeMap;

use laneyard_api::{Capabilities, Port, Telemetry, list};

use crate::output::{maybe, table};

pub(crate) fn abilities(it: Capabilities) -> String {
    let all = [
        (it.hot_plug, "hot-plug"),
        (it.serials, "read serials"),
        (it.memory, "lend memory"),
        (it.sharing, "share memory"),
        (it.telemetry, "report telemetry"),
    ];
    list(all.into_iter().filter(|(can, _)| *can).map(|(_, what)| what))
}

/// The link, its errors, the firmware, the power and the temperature.
pub(crate) fn cells(telemetry: Option<&Telemetry>) -> [String; 5] {
    let Some(it) = telemetry else { return Default::default() };
    let link = it.lanes.map(|lanes| {
        let generation = it.generation.map(|generation| format!("Gen{generation} "));
        let of = it.max_lanes.filter(|most| *most != lanes).map(|most| format!(" of x{most}"));
        format!("{}x{lanes}{}", maybe(generation), maybe(of))
    });
    [
        maybe(link.or_else(|| it.max_lanes.map(|_| "down".to_owned()))),
        maybe(it.errors),
        maybe(it.firmware.as_ref()),
        maybe(it.watts.map(|watts| format!("{watts} W"))),
        maybe(it.celsius.map(|celsius| format!("{celsius} °C"))),
    ]
}

pub(crate) fn of_fabric(all: &BTreeMap<String, Telemetry>) -> String {
    let mut all: Vec<_> = all.iter().collect();
    all.sort_by_key(|(name, _)| name.parse::<Port>().ok());
    let rows = all.into_iter().map(|(name, it)| {
        let [link, errors, firmware, power, heat] = cells(Some(it));
        [name.clone(), link, errors, firmware, power, heat]
    });
    table(["SWITCH OR PORT", "LINK", "ERRORS", "FIRMWARE", "POWER", "TEMPERATURE"], rows)
}
