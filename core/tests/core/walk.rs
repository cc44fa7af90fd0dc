//! Seeded random runs. Messages are lost, repeated and reordered, switch commands land late, and
//! anything may restart. The promises are judged by the hardware, not by what anyone believes.

use fastrand::Rng;
use laneyard_core::agent::fabric::CommandError;
use laneyard_core::{check, view};

use crate::hardware::{port, rack};
use crate::world::{Pending, World};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn request(world: &mut World, rng: &mut Rng) {
    let (name, host) = (NAMES[rng.usize(..3)], format!("h{}", rng.u8(1..=2)));
    let devices = ["gpu-1", "gpu-2", "gpu-3", "nvme-1 nvme-2"][rng.usize(..4)];
    let hosts = if rng.u8(..5) == 0 { "{count: 2}" } else { &host };
    let wanted =
        format!("[{{kind: gpu, count: {}}}, {{kind: nvme, count: {}}}]", rng.u8(..3), rng.u8(..2));
    // Many of these are refused, which must be just as safe.
    match rng.u8(..10) {
        0..4 => drop(world.put(name, &format!("hosts: {hosts}, devices: {wanted}"))),
        4..6 => world.delete(name, None),
        6 => world.delete(name, Some(&host)),
        7 => drop(world.remove(name, devices)),
        _ => drop(world.move_to(name, devices)),
    }
}

fn disturb(world: &mut World, rng: &mut Rng) {
    assert_eq!(check(&world.model), [""; 0]);
    let agent = rng.choice(world.agents()).unwrap();
    match rng.u8(..16) {
        0 => world.restart_director(&world.model.clone()),
        1..4 => world.restart_agent(agent),
        4 => world.cut_off(agent),
        5..9 => world.connect(agent),
        9..12 => {
            if let Some(port) = world.awaited.pop_first() {
                world
                    .queue
                    .push(Pending::Finished(port, Err(CommandError::Unknown("timed out".into()))));
            }
        }
        12 if world.hardware.broken.remove(&port("a/2")) => {}
        12 => drop(world.hardware.broken.insert(port("a/2"))),
        _ => world.pass_time(rng.u64(1..40)),
    }
}

fn walk(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(rack(2, &["H100 H100", "L40S PM174X+PM174X"]));
    let mut echoes = Vec::new();
    for _ in 0..1500 {
        match rng.u8(..100) {
            0..4 => request(&mut world, &mut rng),
            4..9 => disturb(&mut world, &mut rng),
            // A job takes any device that its kernel has, whatever the director thinks.
            9..14 => world.hardware.in_use.extend(rng.choice(&world.hardware.in_kernel).cloned()),
            14..20 => world.hardware.in_use.clear(),
            20..23 => rng.choice(&echoes).cloned().into_iter().for_each(|echo| world.happen(echo)),
            _ if world.queue.is_empty() => world.pass_time(1),
            _ => match world.queue.remove(rng.usize(..world.queue.len())) {
                slow @ Pending::Command(_) if rng.u8(..8) > 0 => world.queue.push(slow),
                message @ (Pending::Orders(..) | Pending::Message(..)) => {
                    echoes.push(message.clone());
                    echoes.drain(..echoes.len().saturating_sub(24));
                    if rng.u8(..20) > 0 {
                        world.happen(message);
                    }
                }
                other => world.happen(other),
            },
        }
        world.turn();
        for device in view::devices(&world.model, None) {
            if let Some(bound_to) = world.hardware.bound.get(&device.place.port) {
                let claimed_for = world.model.claim(device.id).map(|claim| &claim.upstream);
                assert_eq!(claimed_for, Some(bound_to), "{} is visible without a claim", device.id);
            }
        }
    }
    assert_eq!(check(&world.model), [""; 0]);

    // Once the faults stop, everything comes to rest, and then everything comes back.
    world.hardware.in_use.clear();
    world.hardware.broken.clear();
    world.run_except(|_| false);
    world.agents().into_iter().for_each(|agent| world.connect(agent));
    for name in NAMES {
        let outcome = world.outcome(name);
        assert!(
            outcome.starts_with("ready") || outcome == "failed: " || outcome == "gone",
            "{outcome}"
        );
        world.delete(name, None);
        assert_eq!(world.outcome(name), "gone");
    }
    assert!(world.hardware.bound.is_empty());
    world.hardware.commands
}

#[test]
fn no_run_of_faults_breaks_a_promise_or_leaks_a_device() {
    let seeds = std::env::var("LANEYARD_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    let run = |seed| {
        std::panic::catch_unwind(|| walk(seed)).unwrap_or_else(|_| panic!("with seed {seed}"))
    };
    let commands: usize = (0..seeds).map(run).sum();
    assert!(
        commands as u64 > 10 * seeds,
        "only {commands} switch commands: the runs do too little"
    );
}
