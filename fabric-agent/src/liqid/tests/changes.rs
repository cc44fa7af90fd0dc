use laneyard_api::agent::Binding;

use super::*;
use crate::fake::Grant;

#[tokio::test]
async fn a_host_is_given_the_group_and_machine_that_it_lacks_once() {
    let rig = Rig::new(Variant::Bare);
    rig.issue(4, to(0)).await.unwrap();
    assert_eq!(rig.calls(), FIRST_BIND);
    rig.issue(4, from(0)).await.unwrap();
    rig.issue(4, to(0)).await.unwrap();
    let (open, commit) = ("POST fabric/edit", "POST fabric/reprogram");
    let both = [open, "DELETE relate/gpu", commit, open, "POST relate/gpu", commit];
    assert_eq!(rig.calls()[FIRST_BIND.len()..], both);
    assert_eq!(rig.grants(), [(4, 0)]);
}

#[tokio::test]
async fn a_device_crosses_between_our_groups_through_the_system_pool() {
    let rig = Rig::new(Variant::Established);
    rig.issue(6, to(1)).await.unwrap();
    let moves: Vec<_> = rig.calls().into_iter().filter(|it| it.ends_with("storage")).collect();
    assert_eq!(
        moves,
        ["DELETE predevice/storage", "POST predevice/storage", "POST relate/storage"]
    );
    assert_eq!(rig.grants(), [(6, 1)]);
}

#[tokio::test]
async fn nics_and_fpgas_move_too() {
    let rig = Rig::new(Variant::Bare);
    for (card, class) in [(4, 0x02_00_00), (5, 0x12_00_00)] {
        rig.wired.board.state().cards.get_mut(&card).unwrap().class = class;
        rig.issue(card.into(), to(0)).await.unwrap();
    }
    assert_eq!(rig.grants(), [(4, 0), (5, 0)]);
}

#[tokio::test]
async fn nothing_in_a_group_that_is_not_ours_is_free_or_changed() {
    let rig = Rig::new(Variant::Established).configured("[east, west]", "[east]");
    rig.fake.director().put_in_group(5, "west");
    rig.wired.board.state().grants.push(Grant::of(6, 1, 1));
    let seen = rig.observe().await;
    let Binding::Bound { upstream, .. } = &seen.bindings[&port(5)] else { panic!("{seen:?}") };
    assert_eq!(upstream.to_string(), "liqid-group/2");

    assert!(refusal(rig.issue(5, to(0)).await).contains("liqid-group/2"));
    assert!(refusal(rig.issue(4, to(1)).await).contains("pcpu1 is in group \"west\"; add that"));
    assert!(refusal(rig.issue(6, from(1)).await).contains("ssd0 is in group \"west\""));
    assert_eq!(rig.calls(), [""; 0]);
}

#[tokio::test]
async fn an_id_that_is_taken_is_asked_for_again_but_not_for_ever() {
    for step in [0, 7] {
        let rig = Rig::new(Variant::Bare);
        rig.befall(step, Mishap::IdTaken);
        rig.issue(4, to(0)).await.unwrap();
        assert_eq!(rig.calls()[step..step + 2], [FIRST_BIND[step]; 2]);
    }
    let rig = Rig::new(Variant::Bare);
    (0..9).for_each(|step| rig.befall(step, Mishap::IdTaken));
    assert!(refusal(rig.issue(4, to(0)).await).contains("the group exists"));
    assert_eq!(rig.calls(), ["POST group"; 3]);
}

#[tokio::test]
async fn a_move_that_is_ignored_is_noticed_and_not_repeated() {
    for step in [2, 5, 10] {
        let rig = Rig::new(Variant::Bare);
        rig.befall(step, Mishap::Ignored);
        assert!(refusal(rig.issue(4, to(0)).await).contains("shows no change"));
        assert_eq!(rig.calls(), FIRST_BIND[..step + 2]);
    }
}

#[tokio::test]
async fn peer_to_peer_is_switched_on_after_each_gpu_change_that_allows_it() {
    for variant in Variant::ALL {
        let rig = Rig::new(variant);
        let third = rig.wired.board.state().cards[&4].clone();
        rig.wired.board.state().cards.insert(7, third);
        for (card, command, is_on) in
            [(4, to(0), false), (5, to(0), true), (7, to(0), true), (4, from(0), true)]
        {
            rig.issue(card, command).await.unwrap();
            assert_eq!(rig.fake.director().has_peer_to_peer(0), is_on, "{variant:?}, {card}");
        }
        assert_eq!(rig.calls().iter().filter(|it| it.ends_with("p2p")).count(), 3);
    }
}

#[tokio::test]
async fn peer_to_peer_is_left_alone_unless_asked_for() {
    let rig = Rig::new(Variant::Established).configured("  peer_to_peer: true\n", "");
    rig.issue(4, to(0)).await.unwrap();
    rig.issue(5, to(0)).await.unwrap();
    assert!(!rig.calls().iter().any(|it| it.ends_with("p2p")));
}

#[tokio::test]
async fn peer_to_peer_fails_no_bind_and_is_made_good_on_settling() {
    let rig = Rig::new(Variant::Established);
    rig.issue(4, to(0)).await.unwrap();
    rig.befall(3, Mishap::Ignored);
    rig.issue(5, to(0)).await.unwrap();
    assert!(!rig.fake.director().has_peer_to_peer(0));
    for _ in 0..2 {
        rig.driver().settle(&port(5), &to(0)).await.unwrap();
        assert!(rig.fake.director().has_peer_to_peer(0));
    }
    assert_eq!(rig.calls()[6..], ["POST machine/p2p"; 2]);
}

#[tokio::test]
async fn writes_are_a_pause_apart() {
    let rig = Rig::new(Variant::Established).configured("pause: 0s", "pause: 150ms");
    let began = Instant::now();
    rig.issue(4, to(0)).await.unwrap();
    assert_eq!(rig.calls().len(), 3);
    assert!(began.elapsed() >= Duration::from_millis(300));
}

/// The rules that the driver never meets, because it keeps to them.
#[tokio::test]
async fn the_fake_refuses_what_a_director_would() {
    use crate::http::{Credentials, Method, Request, Server};
    use serde_json::{Value, json};

    let rig = Rig::new(Variant::Established);
    rig.fake.director().habits.wants_credentials = false;
    rig.fake.director().put_in_group(5, "west");
    let url = rig.wired.config.lines().find_map(|it| it.strip_prefix("  url: ")).unwrap();
    let context = crate::Context { tape: Arc::default(), state_dir: None, patience: PATIENCE };
    let server = Server::new(&url.to_owned().try_into().unwrap(), None, false, &context).unwrap();
    let call = async |call: &str, body: Option<&Value>| {
        let (method, path) = call.split_once(' ').unwrap();
        let (method, path) = (method.parse::<Method>().unwrap(), &format!("/liqid/api/v2/{path}"));
        let request =
            Request { method, path, credentials: Credentials::None, if_match: None, body };
        server.send(request).await.unwrap().body.unwrap()["response"].take()
    };
    let gpus = call("GET status/gpu", None).await["data"].take();
    let group = call("GET group", None).await["data"][0].take();
    let machine = call("GET machine", None).await["data"][0].take();
    let pooled = |gpu: usize| json!({"deviceStatus": gpus[gpu], "group": group});
    let related = |gpu| Some(json!({"groupDeviceRelator": pooled(gpu), "machine": machine}));
    for (request, body, expected) in [
        ("POST relate/gpu", related(0), Some("it is not being edited")),
        ("DELETE predevice/gpu", Some(pooled(0)), Some("it is not being edited")),
        ("POST machine/p2p", Some(machine.clone()), Some("p2p has that value already")),
        ("POST fabric/edit", Some(machine.clone()), None),
        ("POST fabric/edit", Some(machine.clone()), Some("another edit is open")),
        ("POST relate/gpu", related(1), Some("it is not in the group's free pool")),
        ("DELETE relate/gpu", related(0), Some("the machine lacks the device")),
        ("DELETE relate/gpu", None, Some("the request has no body")),
        ("DELETE group/1", None, Some("the group is being edited")),
        ("POST relate/gpu", related(0), None),
        ("POST fabric/edit/cancel", Some(machine.clone()), None),
        ("DELETE group/1", None, None),
        ("POST digest/ops", None, None),
        ("DELETE digest/ops", None, None),
    ] {
        let response = call(request, body.as_ref()).await;
        assert_eq!(response["errors"][0]["message"].as_str(), expected, "{request}");
    }
    assert_eq!(rig.grants(), []);
}
