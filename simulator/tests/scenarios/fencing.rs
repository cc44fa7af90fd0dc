//! The fencing rules, each against the story that it exists for.

use std::time::Duration;

use laneyard_api::agent::{
    AgentMessage, Answer, DirectorMessage, Hello, HostOutcome, HostReport, PROTOCOL_VERSION,
};
use laneyard_api::rest::Phase;
use laneyard_api::{Code, Fingerprint, Generation};
use laneyard_core::agent::{Refusal, fabric};
use laneyard_core::{Action, Input, SessionId, desired, view};
use laneyard_simulator::Site;
use laneyard_simulator::site::{FABRIC, Pending};

use crate::racks::*;

fn site() -> Site {
    Site::new(rack(2, &["H100"]))
}

fn phase(site: &Site) -> String {
    site.get("a").unwrap().claims[0].phase.to_string()
}

#[test]
fn rules_2_to_4_agents_refuse_old_orders_even_after_a_restart() {
    let mut site = site();
    site.compose("a", ONE_GPU);
    let (Some(DirectorMessage::Fabric(bind)), Some(DirectorMessage::Host(take))) =
        (desired(&site.model, &site.id(FABRIC)), desired(&site.model, &site.id(0)))
    else {
        panic!("no orders")
    };
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "gone");
    site.restart_agent(FABRIC);
    site.restart_agent(0);
    assert!(matches!(site.fabric.machine.accept(bind.clone()), Err(Refusal::Older { .. })));
    assert!(matches!(site.hosts[0].machine.accept(take.desired), Err(Refusal::Older { .. })));

    let mut forged = site.fabric.ledger.desired.clone().unwrap();
    forged.entries = bind.entries;
    assert!(matches!(site.fabric.machine.accept(forged), Err(Refusal::Different(_))));
    site.settle();
    assert!(site.hardware.bound_ports().is_empty());
}

#[test]
fn rule_3_a_command_is_in_the_journal_before_it_is_issued() {
    let mut site = site();
    site.put("a", ONE_GPU).unwrap();
    site.run_except(|it| matches!(it, Pending::Fabric(_)));
    site.fabric.machine.handle(fabric::Input::Observed(site.hardware.observe()), site.now);
    let [fabric::Action::Save(ledger), fabric::Action::Issue(port, command)] =
        &site.fabric.machine.actions(site.now)[..]
    else {
        panic!("not saved, then issued")
    };
    assert_eq!(ledger.journal.get(port), Some(command));
}

#[test]
fn rule_5_released_counts_only_from_the_claims_host_for_its_generation() {
    let mut site = site();
    site.compose("a", ONE_GPU);
    site.job("a/1", true);
    site.delete("a", None);
    site.settle();
    let gpu = site.device("gpu-1").id;
    let current = site.model.claim(gpu).unwrap().order.unwrap().generation;
    for (agent, generation, expected) in [
        (0, Generation(current.0 - 1), Phase::Draining),
        (1, current, Phase::Draining),
        (0, current, Phase::Unbinding),
    ] {
        let answers =
            [(gpu.into(), Answer { generation, outcome: HostOutcome::Released(None) })].into();
        let session = site.model.session(&site.id(agent)).unwrap();
        let report = AgentMessage::HostReport(HostReport { answers, ..Default::default() });
        site.happen(Pending::Message(agent, session, report));
        assert_eq!(phase(&site), expected.as_str());
    }
}

#[test]
fn rule_6_silence_degrades_but_never_releases() {
    let mut site = site();
    site.compose("a", ONE_GPU);
    site.cut(0);
    assert_eq!(site.outcome("a"), "degraded: gpu-1@h1");
    site.connect(0);
    assert_eq!(site.outcome("a"), "ready: gpu-1@h1");

    site.cut(0);
    site.delete("a", None);
    site.pass_time(Duration::from_secs(1_000_000));
    assert_eq!(site.outcome("a"), "decomposing: gpu-1@h1");
    assert_eq!(
        site.get("a").unwrap().claims[0].waiting_for.as_deref(),
        Some("the agent of host h1, which is offline")
    );
    assert_eq!(site.hardware.bound_ports().len(), 1);
}

#[test]
fn rules_7_and_8_a_bind_in_flight_keeps_the_claim_though_the_switch_shows_nothing() {
    let mut site = site();
    site.put("a", ONE_GPU).unwrap();
    let is_command = |it: &Pending| matches!(it, Pending::Command(_));
    site.run_except(is_command);
    site.delete("a", None);
    for _ in 0..3 {
        site.restart_agent(FABRIC);
        site.pass_time(Duration::from_secs(60));
        site.run_except(is_command);
    }
    assert!(site.hardware.bound_ports().is_empty());
    assert_eq!(phase(&site), "draining");
    assert_eq!(site.outcome("a"), "gone");
    assert_eq!((site.hardware.commands, site.hardware.bound_ports().len()), (2, 0));
}

#[test]
fn rule_7_unbound_said_of_an_earlier_claim_frees_nothing() {
    use laneyard_api::agent::{FabricOutcome, FabricReport};

    let mut site = site();
    let earlier = site.model.generation();
    site.compose("a", ONE_GPU);
    site.delete("a", None);
    site.run_except(|it| matches!(it, Pending::Command(_)));
    let answer = Answer { generation: earlier, outcome: FabricOutcome::Unbound };
    let report =
        FabricReport { answers: [(site.device("gpu-1").id, answer)].into(), ..Default::default() };
    let session = site.model.session(&site.id(FABRIC)).unwrap();
    site.happen(Pending::Message(FABRIC, session, AgentMessage::FabricReport(report)));
    assert_eq!(phase(&site), "unbinding");
}

#[test]
fn restarts_send_the_switch_nothing() {
    let mut site = site();
    site.compose("a", ONE_GPU);
    site.restart_director();
    site.agents().into_iter().for_each(|agent| site.restart_agent(agent));
    assert_eq!((site.outcome("a").as_str(), site.hardware.commands), ("ready: gpu-1@h1", 1));
}

#[test]
fn an_agent_that_has_lost_its_ledger_only_reports() {
    let mut site = site();
    site.put("a", ONE_GPU).unwrap();
    site.fabric.machine = fabric::Machine::new(None);
    assert_eq!(site.outcome("a"), "composing: gpu-1@h1");
    assert_eq!(site.hardware.commands, 0);
    assert!(
        site.get("a").unwrap().claims[0].waiting_for.as_ref().unwrap().contains("ledger is lost")
    );
}

#[test]
fn two_live_agents_with_one_identity_raise_an_alarm() {
    let mut site = site();
    for (session, instance) in [(101, 7), (102, 0)] {
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            version: "0".into(),
            instance,
            boot_id: None,
            last: None,
        };
        let (session, certificate) = (SessionId(session), Fingerprint::of("h1"));
        site.input(Input::Connected { agent: site.id(0), session, certificate, hello }).unwrap();
    }
    let host = view::host(
        &site.model,
        view::hosts(&site.model, None).next().unwrap(),
        &Default::default(),
    );
    assert!(host.agent.problem.unwrap().contains("two agents"));
    assert!(site.put("a", ONE_GPU).is_err());
}

#[test]
fn a_new_fabric_is_only_observed_and_what_others_bound_is_left_alone() {
    let mut site = Site::unadopted(rack(1, &["H100 H100"]));
    site.bind_behind_our_back(&port("a/1"), 0, 1);
    site.settle();
    let refusal = site.put("a", ONE_GPU).unwrap_err();
    assert!(
        refusal.code.is(Code::InsufficientCapacity) && refusal.detail.contains("fabrics adopt f"),
        "{refusal}"
    );

    site.act(Action::AdoptFabric { name: name("f"), erase_drives: false }).unwrap();
    assert_eq!(site.compose("a", ONE_GPU), "ready: gpu-2@h1");
    site.delete("a", None);
    assert_eq!(site.outcome("a"), "gone");
    assert_eq!(site.device("gpu-1").state.to_string(), "foreign");
    assert_eq!(site.hardware.bound_ports(), [port("a/1")]);
}

#[test]
fn a_hosts_entries_come_up_in_order_and_go_down_in_reverse() {
    use laneyard_api::agent::HostWant;
    use laneyard_core::agent::host::{Action, Input, Machine};

    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.compose("a", &gpus("h1", 2));
    let mut orders = site.hosts[0].ledger.desired.clone().unwrap();
    orders.entries[0].needs = vec![orders.entries[1].id.clone()];
    let (mut machine, mut ran, host) =
        (Machine::new(Default::default(), site.now), Vec::new(), name("h1"));
    for want in [HostWant::Use, HostWant::Release] {
        orders.stamp.generation = orders.stamp.generation.next();
        orders
            .entries
            .iter_mut()
            .for_each(|it| (it.want, it.generation) = (want, orders.stamp.generation));
        machine.accept(orders.clone()).unwrap();
        for _ in 0..30 {
            for action in machine.actions(site.now) {
                let (Action::Look(entry) | Action::Do(entry, _)) = action.clone() else { continue };
                let item = &entry.item;
                ran.push(format!("{want:?} {}", entry.id));
                let input = match action {
                    Action::Do(_, step) => {
                        Input::Done(entry.id, site.hardware.perform(&host, item, step))
                    }
                    _ => Input::Seen(entry.id, site.hardware.look(&host, item)),
                };
                machine.handle(input, site.now);
            }
        }
    }
    ran.dedup();
    assert_eq!(ran, ["Use gpu-2", "Use gpu-1", "Release gpu-1", "Release gpu-2"]);
}

#[test]
fn a_slot_that_the_host_has_orders_about_is_not_given_again_though_it_is_empty() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.compose("a", ONE_GPU);
    let slot_of = |site: &Site, at| site.hardware.cards[&port(at)].bound.as_ref().map(|it| it.slot);
    let first = slot_of(&site, "a/1");
    site.delete("a", None);
    let is_work = |it: &Pending| matches!(it, Pending::Work { .. });
    site.run_except(is_work);
    site.hardware.unbind(&port("a/1"));
    assert!(site.bind_behind_our_back(&port("a/1"), 0, 99));
    site.pass_time(std::time::Duration::from_secs(3));
    site.run_except(is_work);

    site.put("b", ONE_GPU).unwrap();
    site.run_except(is_work);
    assert!(slot_of(&site, "a/2").is_some_and(|slot| Some(slot) != first));
}

#[test]
fn an_agent_may_be_one_protocol_behind_and_any_other_is_told_which_side_to_upgrade() {
    let mut site = site();
    let mut connect = |protocol| {
        let hello = Hello { protocol, version: "0".into(), instance: 0, boot_id: None, last: None };
        let (session, certificate) = (SessionId(100 + u64::from(protocol)), Fingerprint::of("h1"));
        site.input(Input::Connected { agent: site.id(0), session, certificate, hello })
    };
    connect(PROTOCOL_VERSION - 1).unwrap();
    says(connect(PROTOCOL_VERSION - 2).unwrap_err(), "upgrade the agent");
    says(connect(PROTOCOL_VERSION + 1).unwrap_err(), "upgrade the directors");
}
