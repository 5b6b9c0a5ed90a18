//! Keeping nodes in classes, and remembering what their victims cost, may not change an answer.

use claimant::{
    claims::Needs,
    model::{NodeName, Timestamp},
    scheduler::{
        Placed, Query, schedule,
        victims::{KnownBounds, Rules, choose_victims},
    },
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::*;

const NODES: usize = 72;

fn name(index: usize) -> String {
    format!("n{index:02}")
}

/// Most nodes are alike, and a few differ in each way that a verdict can depend on.
fn vary(world: &mut World, index: usize, rng: &mut Rng) {
    let name = name(index);
    let taint = |effect| json!({"spec": {"taints": [{"key": "k", "effect": effect}]}});
    let labels =
        json!({"metadata": {"labels": {"rack": format!("r{}", index / 4), "tier": (index % 2).to_string()}}});
    let odd = match rng.u8(..60) {
        0 => taint("NoSchedule"),
        1 => taint("PreferNoSchedule"),
        2 => json!({"spec": {"unschedulable": true}}),
        3 => json!({"status": {"allocatable": {"cpu": "4"}}}),
        4 => json!({"status": {"allocatable": {"pods": "2"}}}),
        5 => json!({"status": {"allocatable": {"nvidia.com/gpu": "2"}}}),
        _ => json!({}),
    };
    world.add(with(with(node(&name), labels), odd)).add(gpus(&name, if rng.u8(..20) == 0 { 2 } else { 4 }));
    if rng.u8(..60) == 0 {
        world.add(topology(&name, "pod", &[(rng.u32(..6), 8), (rng.u32(..6), 8)]));
    }
}

fn spec(rng: &mut Rng) -> Value {
    let spec = claiming(&format!("gpus-{}", rng.u8(1..=4)), sized(rng.u32(1..5), 1));
    match rng.u8(..8) {
        0 => with(spec, json!({"nodeSelector": {"tier": "1"}})),
        1 => with(spec, json!({"tolerations": [{"operator": "Exists"}]})),
        2 => json!({"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}),
        _ => spec,
    }
}

fn nodes_of(placed: Placed) -> Vec<NodeName> {
    placed.pods.into_iter().map(|pod| pod.node).collect()
}

#[test]
fn a_shortlist_gives_the_nodes_that_a_look_at_all_would() {
    let mut shortened = 0;
    for (seed, config) in (0..).zip(["", MOST_ALLOCATED, "scoring: {strategy: LeastAllocated}"]) {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(config);
        (0..NODES).for_each(|index| vary(&mut world, index, &mut rng));
        for step in 0..120 {
            match rng.u8(..10) {
                0 => vary(&mut world, rng.usize(..NODES), &mut rng),
                1 => world.delete("Node", &name(rng.usize(..NODES))),
                _ => {}
            }
            let spec = spec(&mut rng);
            let size = [1, 1, 2, 3][rng.usize(..4)];
            let mut terms = json!({"claimant/group-size": size.to_string()});
            if rng.bool() {
                terms["claimant/required-topology"] = "rack".into();
            }
            let metadata = json!({"metadata": {"labels": {"claimant/group": "g"}, "annotations": terms}});
            let member = |index| with(pod(&format!("member-{index}"), spec.clone()), metadata.clone());
            let pods: Vec<Needs> = (0..size).map(|index| world.needs(&member(index))).collect();
            let place = |ranks_all| schedule(&pods, &world.snapshot, Query { ranks_all, ..Query::default() });
            let expected = place(true).map(nodes_of).map_err(|why| why.cause());
            for _ in 0..2 {
                let placed = place(false);
                let judged = placed.iter().map(|placed| &placed.pods[0].ranking);
                shortened +=
                    judged.filter(|it| (2..NODES / 2).contains(&(it.fits.len() + it.refused.len()))).count();
                assert_eq!(
                    placed.map(nodes_of).map_err(|why| why.cause()),
                    expected,
                    "seed {seed}, step {step}"
                );
            }
            if rng.bool() {
                world.run(&pod(&format!("pod-{step}"), spec));
            }
        }
    }
    assert!(shortened > 50, "only {shortened} rankings were of a shortlist");
}

#[test]
fn known_bounds_give_the_victims_that_fresh_ones_would() {
    let mut rng = Rng::with_seed(0);
    let mut world = World::new("");
    (0..20).for_each(|index| vary(&mut world, index, &mut rng));
    let known = KnownBounds::default();
    let mut evicted = 0;
    for step in 0..150 {
        let priority = json!({"priority": rng.i32(..).rem_euclid(2) + if step < 80 { 0 } else { 2 }});
        let pod = pod(
            &format!("pod-{step}"),
            with(claiming(&format!("gpus-{}", rng.u8(1..3)), json!({})), priority),
        );
        let pods = [world.needs(&pod)];
        let scenario = world.scenario();
        let victims = |known_bounds| {
            let rules = Rules { known_bounds, ..Rules::what_if(Timestamp::MIN) };
            choose_victims(&pods, &scenario, Query::default(), &rules).map(|chosen| chosen.victims)
        };
        let expected = victims(None);
        assert_eq!(victims(Some(&known)), expected, "step {step}");
        let gone = expected.unwrap_or_default();
        evicted += gone.len();
        world.ledger = scenario.after_evicting(&gone).ledger().clone();
        world.run(&pod);
    }
    assert!(evicted > 40, "only {evicted} pods were evicted");
}
