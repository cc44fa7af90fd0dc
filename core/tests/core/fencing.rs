//! The fencing rules, each against the story that it exists for.

use laneyard_api::agent::{AgentMessage, Answer, DirectorMessage, Hello, HostOutcome, HostReport};
use laneyard_api::rest::Phase;
use laneyard_api::{Code, Fingerprint, Generation};
use laneyard_core::agent::{Refusal, fabric};
use laneyard_core::{Input, SessionId, desired, view};

use crate::hardware::{port, rack, upstream};
use crate::world::{FABRIC, Pending, World, id};

const ONE_GPU: &str = "hosts: h1, devices: [{kind: gpu}]";

fn world() -> World {
    World::new(rack(2, &["H100"]))
}

fn phase(world: &World) -> String {
    world.get("a").unwrap().claims[0].phase.to_string()
}

#[test]
fn rules_2_to_4_agents_refuse_old_orders_even_after_a_restart() {
    let mut world = world();
    world.compose("a", ONE_GPU);
    let (Some(DirectorMessage::Fabric(bind)), Some(DirectorMessage::Host(take))) =
        (desired(&world.model, &id(FABRIC)), desired(&world.model, &id(0)))
    else {
        panic!("no orders")
    };
    world.delete("a", None);
    assert_eq!(world.outcome("a"), "gone");
    world.restart_agent(FABRIC);
    world.restart_agent(0);
    assert!(matches!(world.fabric.0.accept(bind.clone()), Err(Refusal::Older { .. })));
    assert!(matches!(world.hosts[0].0.accept(take), Err(Refusal::Older { .. })));

    let mut forged = world.fabric.1.desired.clone().unwrap();
    forged.entries = bind.entries;
    assert!(matches!(world.fabric.0.accept(forged), Err(Refusal::Different(_))));
    world.settle();
    assert!(world.hardware.bound.is_empty());
}

#[test]
fn rule_3_a_command_is_in_the_journal_before_it_is_issued() {
    let mut world = world();
    world.put("a", ONE_GPU).unwrap();
    world.run_except(|it| matches!(it, Pending::Observed(_)));
    world.happen(Pending::Observed(world.hardware.observe()));
    let [fabric::Action::Save(ledger), fabric::Action::Issue(port, command)] =
        &world.fabric.0.actions(world.now)[..]
    else {
        panic!("not saved, then issued")
    };
    assert_eq!(ledger.journal.get(port), Some(command));
}

#[test]
fn rule_5_released_counts_only_from_the_claims_host_for_its_generation() {
    let mut world = world();
    world.compose("a", ONE_GPU);
    world.hardware.in_use.insert(port("a/1"));
    world.delete("a", None);
    world.settle();
    let gpu = world.device("gpu-1").id;
    let current = world.model.claim(gpu).unwrap().order.unwrap().generation;
    for (agent, generation, expected) in [
        (0, Generation(current.0 - 1), Phase::Draining),
        (1, current, Phase::Draining),
        (0, current, Phase::Unbinding),
    ] {
        let answers = [(gpu.into(), Answer { generation, outcome: HostOutcome::Released })].into();
        let session = world.model.session(&id(agent)).unwrap();
        world.happen(Pending::Message(
            agent,
            session,
            AgentMessage::HostReport(HostReport { problem: None, answers }),
        ));
        assert_eq!(phase(&world), expected.as_str());
    }
}

#[test]
fn rule_6_silence_degrades_but_never_releases() {
    let mut world = world();
    world.compose("a", ONE_GPU);
    world.cut_off(0);
    assert_eq!(world.outcome("a"), "degraded: gpu-1@h1");
    world.connect(0);
    assert_eq!(world.outcome("a"), "ready: gpu-1@h1");

    world.cut_off(0);
    world.delete("a", None);
    world.pass_time(1_000_000);
    assert_eq!(world.outcome("a"), "decomposing: gpu-1@h1");
    assert_eq!(
        world.get("a").unwrap().claims[0].waiting_for.as_deref(),
        Some("the agent of host h1, which is offline")
    );
    assert_eq!(world.hardware.bound.len(), 1);
}

#[test]
fn rules_7_and_8_a_bind_in_flight_keeps_the_claim_though_the_switch_shows_nothing() {
    let mut world = world();
    world.put("a", ONE_GPU).unwrap();
    let is_command = |it: &Pending| matches!(it, Pending::Command(_));
    world.run_except(is_command);
    world.delete("a", None);
    for _ in 0..3 {
        world.restart_agent(FABRIC);
        world.pass_time(60);
        world.run_except(is_command);
    }
    assert!(world.hardware.bound.is_empty());
    assert_eq!(phase(&world), "draining");
    assert_eq!(world.outcome("a"), "gone");
    assert_eq!((world.hardware.commands, world.hardware.bound.len()), (2, 0));
}

#[test]
fn rule_7_unbound_said_of_an_earlier_claim_frees_nothing() {
    use laneyard_api::agent::{FabricOutcome, FabricReport};

    let mut world = world();
    let earlier = world.model.generation();
    world.compose("a", ONE_GPU);
    world.delete("a", None);
    world.run_except(|it| matches!(it, Pending::Command(_)));
    let answer = Answer { generation: earlier, outcome: FabricOutcome::Unbound };
    let report =
        FabricReport { answers: [(world.device("gpu-1").id, answer)].into(), ..Default::default() };
    let session = world.model.session(&id(FABRIC)).unwrap();
    world.happen(Pending::Message(FABRIC, session, AgentMessage::FabricReport(report)));
    assert_eq!(phase(&world), "unbinding");
}

#[test]
fn restarts_send_the_switch_nothing() {
    let mut world = world();
    world.compose("a", ONE_GPU);
    world.restart_director(&world.model.clone());
    world.agents().into_iter().for_each(|agent| world.restart_agent(agent));
    assert_eq!((world.outcome("a").as_str(), world.hardware.commands), ("ready: gpu-1@h1", 1));
}

#[test]
fn a_restored_database_gives_no_orders_to_agents_that_have_seen_its_future() {
    let mut world = world();
    world.put("a", ONE_GPU).unwrap();
    let backup = world.model.clone();
    world.delete("a", None);
    world.settle();
    world.restart_director(&backup);
    // However far it counts, these generations are not the ones that the agent saw.
    for number in 0..20 {
        world.input(Input::Takeover(laneyard_api::TermId(100 + number))).unwrap();
    }
    world.connect(FABRIC);
    world.settle();
    assert!(world.hardware.bound.is_empty());
    assert!(
        world.device("gpu-1").hosts == ["h1".parse().unwrap()]
            && desired(&world.model, &id(FABRIC)).is_none()
    );
}

#[test]
fn an_agent_that_has_lost_its_ledger_only_reports() {
    let mut world = world();
    world.put("a", ONE_GPU).unwrap();
    world.fabric.0 = fabric::Machine::new(None);
    assert_eq!(world.outcome("a"), "composing: gpu-1@h1");
    assert_eq!(world.hardware.commands, 0);
    assert!(
        world.get("a").unwrap().claims[0].waiting_for.as_ref().unwrap().contains("ledger is lost")
    );
}

#[test]
fn two_live_agents_with_one_identity_raise_an_alarm() {
    let mut world = world();
    for (session, instance) in [(101, 7), (102, 0)] {
        let hello = Hello { protocol: 1, version: "0".into(), instance, boot_id: None, last: None };
        let (session, certificate) = (SessionId(session), Fingerprint::of("h1"));
        world.input(Input::Connected { agent: id(0), session, certificate, hello }).unwrap();
    }
    let host = view::host(
        &world.model,
        view::hosts(&world.model, None).next().unwrap(),
        &Default::default(),
    );
    assert!(host.agent.problem.unwrap().contains("two agents"));
    assert!(world.put("a", ONE_GPU).is_err());
}

#[test]
fn a_new_fabric_is_only_observed_and_what_others_bound_is_left_alone() {
    let mut world = World::unadopted(rack(1, &["H100 H100"]));
    world.hardware.bound.insert(port("a/1"), upstream(0));
    world.settle();
    let refusal = world.put("a", ONE_GPU).unwrap_err();
    assert!(
        refusal.code.is(Code::InsufficientCapacity) && refusal.detail.contains("fabrics adopt f"),
        "{refusal}"
    );

    world.act(laneyard_core::Action::Adopt("f".parse().unwrap())).unwrap();
    assert_eq!(world.compose("a", ONE_GPU), "ready: gpu-2@h1");
    world.delete("a", None);
    assert_eq!(world.outcome("a"), "gone");
    assert_eq!(world.device("gpu-1").state.to_string(), "foreign");
    assert_eq!(world.hardware.bound.keys().collect::<Vec<_>>(), [&port("a/1")]);
}

#[test]
fn a_hosts_entries_come_up_in_order_and_go_down_in_reverse() {
    use laneyard_api::agent::HostWant;
    use laneyard_core::agent::host::{Action, Input, Machine};

    let mut world = World::new(rack(1, &["H100 H100"]));
    world.compose("a", "hosts: h1, devices: [{kind: gpu, count: 2}]");
    let mut orders = world.hosts[0].1.desired.clone().unwrap();
    orders.entries[0].needs = vec![orders.entries[1].id.clone()];
    let (mut machine, mut ran) = (Machine::new(Default::default(), world.now), Vec::new());
    for want in [HostWant::Use, HostWant::Release] {
        orders.stamp.generation = orders.stamp.generation.next();
        orders
            .entries
            .iter_mut()
            .for_each(|it| (it.want, it.generation) = (want, orders.stamp.generation));
        machine.accept(orders.clone()).unwrap();
        for _ in 0..2 {
            let mut runs =
                machine.actions(world.now).into_iter().filter(|it| matches!(it, Action::Run(_)));
            let (Some(Action::Run(entry)), None) = (runs.next(), runs.next()) else {
                panic!("not one at a time")
            };
            ran.push(entry.id.to_string());
            let answer = Answer {
                generation: entry.generation,
                outcome: world.hardware.converge(0, &entry),
            };
            machine.handle(Input::Finished(entry.id, answer), world.now);
        }
    }
    assert_eq!(ran, ["gpu-2", "gpu-1", "gpu-1", "gpu-2"]);
}
