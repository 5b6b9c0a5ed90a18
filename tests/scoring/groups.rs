use std::sync::atomic::AtomicBool;

use claimant::{
    claims::Verdict,
    scheduler::{Evidence, Query, Ranking, schedule},
};
use serde_json::{Value, json};

use crate::world::*;

fn place(world: &mut World, specs: &[Value]) -> Result<(Vec<String>, f64), (usize, Ranking)> {
    let pods: Vec<_> =
        specs.iter().enumerate().map(|(i, spec)| pod(&format!("p{i}"), spec.clone())).collect();
    let before = world.rank(&pods[0]);
    let needs: Vec<_> = pods.iter().map(|pod| world.needs(pod)).collect();
    let placement = schedule(&needs, &world.snapshot, Query::default()).map_err(|why| match why.evidence {
        Evidence::NoRoom(shortage) => (shortage.pod, shortage.ranking),
        _ => panic!("{}", why.refusal),
    });
    assert_eq!(world.rank(&pods[0]), before, "placing holds nothing");
    placement.map(|found| (found.pods.iter().map(|pod| pod.node.to_string()).collect(), found.score.unwrap()))
}

fn cluster(config: &str, sizes: &[usize]) -> World {
    let mut world = World::new(config);
    for (name, count) in ["a", "b", "c"].iter().zip(sizes) {
        world.add(node(name)).add(gpus(name, *count));
    }
    world
}

fn asking(counts: &[u32]) -> Vec<Value> {
    counts.iter().map(|count| claiming(&format!("gpus-{count}"), sized(2, 4))).collect()
}

#[test]
fn each_pod_sees_the_devices_of_the_others() {
    let (pod, ranking) = place(&mut cluster("", &[2, 2]), &asking(&[2, 2, 1])).unwrap_err();
    assert_eq!((pod, ranking.summary().reason.as_str()), (2, "DevicesInUse"));
}

#[test]
fn an_early_choice_is_taken_back_when_a_later_pod_needs_it() {
    let (nodes, _) = place(&mut cluster("", &[3, 4]), &asking(&[2, 2, 3])).unwrap();
    assert_eq!(nodes, ["b", "b", "a"]);
}

#[test]
fn a_placement_is_scored_over_all_its_nodes_and_pods() {
    // On c: 4 of 8 CPUs, 8 of 16Gi and 4 of 4 GPUs. The first pod alone would prefer a.
    let (nodes, score) = place(&mut cluster(MOST_ALLOCATED, &[2, 3, 4]), &asking(&[2, 2])).unwrap();
    assert_eq!((nodes, score), (vec!["c".into(), "c".into()], 66.6667));
    // On b and c: 12 of 16 CPUs, 24 of 32Gi and 4 of 8 GPUs stay free.
    let (nodes, score) =
        place(&mut cluster("scoring: {strategy: LeastAllocated}", &[2, 4, 4]), &asking(&[2, 2])).unwrap();
    assert_eq!((nodes, score), (vec!["b".into(), "c".into()], 66.6667));
}

#[test]
fn pods_that_share_a_claim_stay_together_on_one_device() {
    let mut world = cluster("scoring: {strategy: LeastAllocated}", &[1, 1]);
    world.add(with(holder("shared", 0, json!({})), json!({"status": null})));
    let spec =
        with(sized(1, 1), json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared-0"}]}));
    assert_eq!(place(&mut world, &[spec.clone(), spec]).unwrap().0, ["a", "a"]);
}

#[test]
fn a_device_that_all_nodes_reach_is_given_once() {
    let mut world = cluster("", &[0, 0]);
    world.add(with(gpus("fabric", 1), json!({"spec": {"nodeName": null, "allNodes": true}})));
    assert!(place(&mut world, &asking(&[1])).is_ok());
    assert_eq!(place(&mut world, &asking(&[1, 1])).unwrap_err().0, 1);
}

#[test]
fn a_search_that_is_stopped_is_undecided_for_one_pod_or_many() {
    for counts in [&[1][..], &[1, 1]] {
        let mut world = cluster("", &[2, 2]);
        let needs: Vec<_> = asking(counts)
            .into_iter()
            .zip(["p", "q"])
            .map(|(spec, name)| world.needs(&pod(name, spec)))
            .collect();
        let solve = |stopped: bool| {
            let query = Query { stop: Some(&AtomicBool::new(stopped)), ..Query::default() };
            schedule(&needs, &world.snapshot, query)
        };
        assert_eq!(solve(true).unwrap_err().verdict(), Verdict::Undecided);
        assert!(solve(false).is_ok());
    }
}

#[test]
fn a_snapshot_stays_as_it_was_while_the_ledger_moves_on() {
    let mut world = cluster("", &[1]);
    let asked = pod("p", claiming("gpus-1", json!({})));
    let needs = world.needs(&asked);
    let earlier = world.snapshot.clone();
    assert_eq!(world.add(holder("a", 0, json!({}))).verdict(&asked), "DevicesInUse");
    assert_eq!(earlier.rank(&needs, Query::default()).fits.len(), 1);
    assert_eq!(world.verdict(&asked), "DevicesInUse");
}
