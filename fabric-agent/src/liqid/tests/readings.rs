use laneyard_api::agent::Binding;
use laneyard_api::{ByteSize, Kind, Telemetry, document};
use serde_json::json;

use super::*;
use crate::fake::{Card, Grant};
use crate::liqid::fake::{KEY, PASSWORD};
use crate::liqid::topology::Topology;
use crate::{Fabric, Tape};

fn serials(seen: &Observation) -> Vec<(u32, Option<&str>)> {
    let slots = seen.inventory.slots().map(|(_, slot)| slot);
    slots.filter_map(|it| Some((it.port.number, it.endpoints.first()?.serial.as_deref()))).collect()
}

fn upstream(seen: &Observation, card: u32) -> Option<String> {
    seen.bindings.get(&port(card)).map(|binding| match binding {
        Binding::Bound { upstream, .. } => upstream.to_string(),
        Binding::Unknown => "unknown".to_owned(),
    })
}

impl Rig {
    /// A twin of one card, at another port.
    fn plug(&self, port: u8, like: u8, serial: &str) {
        let mut state = self.wired.board.state();
        let card = Card { serial: serial.to_owned(), ..state.cards[&like].clone() };
        state.cards.insert(port, card);
    }

    /// A reading in which the replies to some requests have been tampered with.
    async fn observe_with(
        &self,
        request: &str,
        old: &str,
        new: &str,
    ) -> Result<Observation, String> {
        let tape = Arc::new(Tape::Recording(Default::default()));
        self.wired.driver(Arc::clone(&tape), PATIENCE).observe().await.unwrap();
        let mut exchanges = tape.exchanges();
        let exchange = exchanges.iter_mut().find(|it| it.request.ends_with(request)).unwrap();
        let reply = exchange.reply.as_mut().unwrap();
        assert!(reply.contains(old), "{reply}");
        *reply = reply.replace(old, new);
        self.wired.driver(Arc::new(Tape::Replaying(exchanges.into())), PATIENCE).observe().await
    }
}

#[tokio::test]
async fn a_reading_has_ids_serials_widths_errors_and_firmware() {
    let seen = Rig::new(Variant::Established).observe().await;
    assert_eq!(serials(&seen), [(4, Some("0x5e04")), (5, Some("0x5e05")), (6, Some("0x5e06"))]);
    let drive = &seen.inventory.slots().nth(2).unwrap().1.endpoints[0];
    assert_eq!(drive.pci_id.to_string(), "144d:a826");
    assert_eq!((drive.kind, drive.size_bytes), (Some(Kind::Nvme), Some(ByteSize(1 << 40))));
    let gpu = Telemetry {
        lanes: Some(16),
        generation: Some(4),
        errors: Some(3),
        firmware: Some("2.4.1".to_owned()),
        ..Telemetry::default()
    };
    assert_eq!(seen.telemetry["plx0/5"], gpu);
    assert_eq!(seen.telemetry["plx0"].firmware.as_deref(), Some("director 3.4.0"));
    let lanes = ["plx0/0", "plx0/2", "plx0/6", "plx0/7"].map(|it| seen.telemetry[it].lanes);
    assert_eq!(lanes, [Some(16), Some(4), Some(8), None]);
    assert!(seen.bindings.is_empty() && !seen.inventory.capabilities.memory);
}

#[tokio::test]
async fn labels_say_what_the_director_calls_things() {
    let AnyDriver::Managed(driver) = Rig::new(Variant::Bare).driver() else { unreachable!() };
    assert_eq!(driver.read().await.unwrap().ports[&port(5)].label.as_deref(), Some("gpu1"));
    let rig = Rig::new(Variant::Established);
    let AnyDriver::Managed(driver) = rig.driver() else { unreachable!() };
    let label = driver.read().await.unwrap().ports[&port(1)].label.clone();
    assert_eq!(label.unwrap(), "pcpu1, server-1, machine node1, group west");
}

#[tokio::test]
async fn drives_on_one_card_have_ports_of_their_own_that_outlast_their_names() {
    let rig = Rig::new(Variant::Bare);
    rig.plug(7, 6, "second");
    rig.issue(1006, to(1)).await.unwrap();
    assert_eq!(rig.grants(), [(7, 1)]);
    assert_eq!(upstream(&rig.observe().await, 6), None);

    rig.wired.board.state().cards.retain(|port, _| ![4, 6].contains(port));
    let seen = rig.observe().await;
    assert_eq!(serials(&seen), [(5, Some("0x5e05")), (1006, Some("second"))]);
    assert_eq!(upstream(&seen, 1006).unwrap(), "plx0/1");
}

#[tokio::test]
async fn a_switch_without_devices_is_no_chassis() {
    let rig = Rig::new(Variant::Bare);
    rig.wired.board.state().cards.clear();
    let inventory = rig.observe().await.inventory;
    assert_eq!((inventory.chassis.len(), inventory.adapters.len()), (0, 2));
}

#[tokio::test]
async fn a_serial_that_names_no_one_device_is_dropped() {
    let rig = Rig::new(Variant::Bare);
    rig.plug(5, 4, "0x5e04");
    rig.plug(6, 6, "N/A");
    let seen = rig.observe().await;
    assert_eq!(serials(&seen), [(4, None), (5, None), (6, None)]);
    assert!(!seen.inventory.capabilities.serials);

    let rig = Rig::new(Variant::Bare).configured("pause: 0s", "serials: false");
    assert_eq!(serials(&rig.observe().await), [(4, None), (5, None), (6, None)]);
}

#[tokio::test]
async fn what_the_topology_leaves_out_is_found_by_its_port_or_stops_the_reading() {
    let rig = Rig::new(Variant::Established);
    rig.issue(6, to(0)).await.unwrap();
    let whole = rig.observe().await;
    rig.fake.director().habits.hides_devices_from_topology = true;
    assert_eq!(rig.observe().await, whole);
    rig.plug(7, 6, "second");
    let why = rig.driver().observe().await.unwrap_err();
    assert!(why.contains("\"ssd0\" is in a machine"), "{why}");
}

#[tokio::test]
async fn a_device_is_free_only_on_the_directors_word() {
    let rig = Rig::new(Variant::Bare);
    rig.wired.board.state().grants.push(Grant::of(4, 0, 1));
    let (machine, gpu) = ("mach_id=1", r#""name":"gpu0""#);
    for (request, old, new, expected) in [
        (machine, gpu, gpu, "plx0/0"),
        (machine, gpu, r#""name":"gone""#, "unknown"),
        (machine, r#""mach_id":"1""#, r#""mach_id":"9""#, "unknown"),
        (machine, r#""mach_id":"1""#, r#""mach_id":null"#, "unknown"),
        (machine, r#""name":"pcpu0-2""#, r#""name":"pcpu1""#, "unknown"),
        ("grp_id=1", "[]", r#"[{"name":"gpu0","grp_id":1,"mach_id":"n/a"}]"#, "unknown"),
        // A host that is off may be missing from either.
        ("topology", r#""cpu":{"name":"pcpu0","#, r#""was":{"#, "plx0/0"),
        ("compute?filter=false", r#""name":"pcpu0""#, r#""name":"other""#, "plx0/0"),
    ] {
        let seen = rig.observe_with(request, old, new).await.unwrap();
        assert_eq!(upstream(&seen, 4).as_deref(), Some(expected), "{new}");
    }
}

#[tokio::test]
async fn a_reply_that_makes_no_sense_is_named() {
    let rig = Rig::new(Variant::Established);
    for (request, old, new, expected) in [
        ("topology", r#""ports""#, r#""other""#, "no switch"),
        ("topology", "port-05", "port-04", "two ports with one number"),
        ("topology", "port-05", "port-99999999999", "number cannot be read"),
        ("/group", r#""grp_id":1"#, r#""grp_id":-1"#, "`group` makes no sense"),
        ("/group", r#""code":0"#, r#""code":3"#, "refuses `group`: code 3"),
        ("/machine", r#""data":"#, r#""other":"#, "`machine` (status 200) makes no sense"),
        ("/machine", r#""status":200"#, r#""status":404"#, "is `url` a Liqid Director's?"),
    ] {
        let why = rig.observe_with(request, old, new).await.unwrap_err();
        assert!(why.contains(expected), "{why}");
    }
    let older = rig.observe_with("info/ssd", r#""status":200"#, r#""status":404"#).await.unwrap();
    assert_eq!(serials(&older)[2], (6, None));
}

#[test]
fn ports_are_numbered_by_switch_port_and_bridge() {
    let bridge = |gid, name| json!({"gid": gid, "device": {"name": name}});
    let bridges = [bridge("0x18", "link0"), bridge("0x18", "link1"), bridge("0x1B", "ssd0")];
    let ports = json!([{"type": "DOWNSTREAM", "index": "port-16", "switches": bridges}]);
    let node = json!({"hardwareComponent": {"swit_gid": "0x00000A", "ports": ports}});
    let topology = Topology::from_nodes(&[node, json!(null)]).unwrap();
    let ports: Vec<_> = topology.occupants.values().map(Port::to_string).collect();
    assert_eq!(ports, ["plx10/16", "plx10/1000016", "plx10/3016"]);
}

#[tokio::test]
async fn credentials_stay_off_the_tape_and_a_refusal_says_which_were_refused() {
    for (variant, refused) in
        [(Variant::Established, "user admin"), (Variant::Forgetful, "revoked")]
    {
        let (rig, tape) = (Rig::new(variant), Arc::new(Tape::Recording(Default::default())));
        let driver = rig.wired.driver(Arc::clone(&tape), PATIENCE);
        driver.issue(&port(4), &to(0)).await.unwrap();
        let recorded = format!("{:?}", tape.exchanges());
        assert!(!recorded.contains(KEY) && !recorded.contains(PASSWORD));

        std::fs::write(rig.wired.state_dir.join("liqid-secret"), "outdated").unwrap();
        let why = driver.observe().await.unwrap_err();
        assert!(why.contains(refused) && !why.contains("outdated"), "{why}");
    }
    let rig = Rig::new(Variant::Bare);
    rig.fake.director().habits.wants_credentials = true;
    assert!(rig.driver().observe().await.unwrap_err().contains("wants `user` and `password`"));
}

#[test]
fn a_wrong_configuration_is_refused() {
    for (option, expected) in [
        ("user: admin", "`user` with `password`"),
        ("user: a, password: {env: A}, key: {env: B}", "`user` with `password`"),
        ("key: hunter2", "where the secret is kept"),
        ("groups: []", "`groups` takes names"),
        ("groups: [a, a]", "listed twice"),
        ("pause: 5m", "30s at most"),
        ("p2p: true", "unknown key"),
    ] {
        let text = format!("liqid: {{url: 'http://127.0.0.1:1', {option}}}");
        let why = document::read::<Fabric>(text.as_bytes()).unwrap_err().to_string();
        assert!(why.contains(expected) && !why.contains("hunter2"), "{why}");
    }
}
