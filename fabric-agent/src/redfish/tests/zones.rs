//! Ports, devices and zones.

use laneyard_api::Telemetry;
use laneyard_api::agent::Binding;
use serde_json::json;

use super::*;
use crate::fake::Grant;
use crate::protocol::UNIDENTIFIED;
use crate::redfish::fake::pages::link;

const ZONES: &str = "/Fabrics/F/Zones";
const PORTS: &str = "/Fabrics/F/Switches/SW/Ports";

fn zone(pages: &mut Pages, id: &str, mut zone: Value, endpoints: &[&str]) {
    let endpoints = endpoints.iter().map(|it| link(format!("/Fabrics/F/Endpoints/{it}")));
    zone["Links"]["Endpoints"] = endpoints.collect();
    pages.add(&format!("{ZONES}/{id}"), "Zone.v1_6_0", zone);
}

#[tokio::test]
async fn it_reads_what_is_on_the_board() {
    let rig = Rig::new(Variant::Standard);
    let seen = rig.seen().await;
    let slots: Vec<_> =
        seen.inventory.slots().map(|(_, it)| (it.number, it.endpoints.len())).collect();
    assert_eq!(slots, [(4, 1), (5, 1), (6, 1), (7, 0), (8, 1)]);
    for (_, slot) in seen.inventory.slots().filter(|(_, it)| it.number != 7) {
        let card = rig.wired.board.state().cards[&slot.number.try_into().unwrap()].clone();
        let found = &slot.endpoints[0];
        assert_eq!(
            (found.pci_id, found.class, &found.serial),
            (card.pci_id, card.class, &Some(card.serial))
        );
    }
    let expected = Telemetry {
        lanes: Some(16),
        max_lanes: Some(16),
        generation: Some(5),
        errors: Some(0),
        firmware: Some("1.0".to_owned()),
        watts: Some(70),
        celsius: Some(40),
    };
    let of = |name: &str| seen.telemetry[name].clone();
    assert_eq!((of("sw/4"), of("sw").watts, of("sw/7").lanes), (expected, Some(39), None));
}

#[tokio::test]
async fn ids_are_found_on_an_endpoint_or_through_its_device() {
    let seen = Rig::new(Variant::Plain).seen().await;
    let found = seen.inventory.slots().flat_map(|(_, it)| &it.endpoints);
    let found: Vec<_> = found
        .map(|it| format!("{} {:06x} {}", it.pci_id, it.class, it.serial.as_deref().unwrap_or("-")))
        .collect();
    let gpu = "10de:2331 030200 -";
    assert_eq!(found, [gpu, gpu, "144d:a826 010802 0x5e06", "8086:0d93 050210 0x5e08"]);
}

#[tokio::test]
async fn a_device_that_cannot_be_named_is_still_listed() {
    let rig = Rig::new(Variant::Standard);
    rig.edit(|pages| {
        pages.0.remove("/Chassis/Box/PCIeDevices/4/PCIeFunctions/0");
        page(pages, &format!("{PORTS}/P5"))["Links"] = json!({});
    });
    let seen = rig.seen().await;
    let ids: Vec<_> =
        seen.inventory.slots().take(2).map(|(_, it)| it.endpoints[0].pci_id).collect();
    assert_eq!(ids, [UNIDENTIFIED; 2]);
    assert_eq!(seen.bindings, [(port(5), Binding::Unknown)].into());
}

#[tokio::test]
async fn a_port_keeps_its_number_whatever_else_is_listed() {
    let mut rig = Rig::new(Variant::Standard);
    let numbers = async |rig: &Rig| -> Vec<_> {
        rig.seen().await.inventory.slots().map(|(_, it)| it.number).collect()
    };
    rig.edit(|pages| page(pages, &format!("{PORTS}/P6"))["PortId"] = Value::Null);
    // From the SHA-256 of "P6".
    assert_eq!(numbers(&rig).await, [4, 5, 7, 8, 1_430_284]);
    rig.restart(PATIENCE);
    rig.wired.board.state().cards.remove(&4);
    rig.edit(|pages| {
        page(pages, &format!("{PORTS}/P6"))["PortId"] = Value::Null;
        page(pages, PORTS)["Members"].as_array_mut().unwrap().reverse();
    });
    assert_eq!(numbers(&rig).await, [5, 7, 8, 1_430_284]);
    rig.edit(|pages| page(pages, &format!("{PORTS}/P6"))["PortId"] = "5".into());
    assert!(rig.driver.observe().await.unwrap_err().contains("both be port sw/5"));
}

#[tokio::test]
async fn a_hosts_devices_share_a_zone_that_goes_with_the_last() {
    for (variant, add, remove) in [
        (
            Variant::Standard,
            "POST /1/Actions/Zone.AddEndpoint",
            "POST /1/Actions/Zone.RemoveEndpoint",
        ),
        (Variant::Plain, "PATCH /1", "PATCH /1"),
    ] {
        let rig = Rig::new(variant);
        for (card, host) in [(4, 0), (5, 0), (6, 1)] {
            rig.bind(card, host).await.unwrap();
        }
        rig.unbind(4, 0).await.unwrap();
        assert_eq!(rig.grants(), [(5, 0), (6, 1)]);
        rig.unbind(5, 0).await.unwrap();
        let writes: Vec<_> = rig.writes().iter().map(|it| it.replace(ZONES, "")).collect();
        assert_eq!(writes, ["POST ", add, "POST ", remove, "DELETE /1"]);
    }
}

#[tokio::test]
async fn someone_elses_zone_loses_only_the_device_that_is_unbound() {
    for variant in [Variant::Standard, Variant::Plain] {
        let rig = Rig::new(variant);
        rig.wired.board.state().grants.extend([Grant::of(4, 0, 1), Grant::of(5, 0, 2)]);
        rig.unbind(4, 0).await.unwrap();
        assert_eq!(rig.grants(), [(5, 0)]);
        rig.bind(6, 0).await.unwrap();
        assert_eq!(rig.writes()[1], format!("POST {ZONES}"), "it joined their zone");
        rig.unbind(5, 0).await.unwrap();
        assert!(rig.served.front().backend.pages().0.contains_key(&format!("{ZONES}/1")));
    }
}

#[tokio::test]
async fn a_zone_that_has_changed_since_it_was_read_is_left_alone() {
    let rig = Rig::new(Variant::Plain);
    rig.bind(4, 0).await.unwrap();
    let mut edits = 0;
    rig.edit(move |pages| {
        edits += 1;
        page(pages, &format!("{ZONES}/1"))["Description"] = edits.to_string().into();
    });
    assert_refused(rig.bind(5, 0).await, "412");
    assert_refused(rig.unbind(4, 0).await, "412");
    assert_eq!(rig.grants(), [(4, 0)]);
}

#[tokio::test]
async fn someone_elses_zone_is_not_rewritten_without_an_etag() {
    let rig = Rig::new(Variant::Plain);
    rig.served.front().manners.demands_etags = false;
    rig.wired.board.state().grants.push(Grant::of(4, 0, 1));
    assert_refused(rig.unbind(4, 0).await, "no ETag");
    assert_eq!(rig.writes(), [""; 0]);
}

#[tokio::test]
async fn a_device_that_others_may_reach_is_neither_free_nor_one_hosts() {
    let cases: [fn(&mut Pages); 6] = [
        |pages| zone(pages, "a", json!({}), &["0", "1", "4"]),
        |pages| zone(pages, "a", json!({}), &["0", "unlisted", "4"]),
        |pages| zone(pages, "a", json!({"Status": {"State": "Updating"}}), &["0", "4"]),
        |pages| {
            zone(
                pages,
                "a",
                json!({"ZoneType": "Default", "DefaultRoutingEnabled": true}),
                &["0", "4"],
            )
        },
        |pages| {
            zone(pages, "a", json!({}), &["0", "4"]);
            zone(pages, "b", json!({}), &["1"]);
            let inner = [link(format!("{ZONES}/a")), link(format!("{ZONES}/b"))];
            zone(
                pages,
                "c",
                json!({"ZoneType": "ZoneOfZones", "Links": {"ContainsZones": inner}}),
                &[],
            );
        },
        |pages| {
            zone(pages, "a", json!({}), &["0", "1", "4"]);
            page(pages, ZONES)["Members"] = json!([]);
            page(pages, "/Fabrics/F/Endpoints/4")["Links"] =
                json!({"Zones": [link(format!("{ZONES}/a"))]});
        },
    ];
    let rig = Rig::new(Variant::Standard);
    for (case, edit) in cases.into_iter().enumerate() {
        rig.edit(edit);
        assert_eq!(rig.seen().await.bindings, [(port(4), Binding::Unknown)].into(), "case {case}");
        assert_refused(rig.unbind(4, 0).await, "who has");
    }
    assert_eq!(rig.writes(), [""; 0]);
    rig.edit(|pages| zone(pages, "a", json!({"ZoneType": "Default"}), &["0", "1", "4"]));
    assert_eq!(rig.seen().await.bindings, [].into(), "a default zone routes nothing");
}
