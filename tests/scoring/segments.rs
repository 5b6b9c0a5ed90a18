//! Runs of ranks that share a domain, and the order of ranks.

use std::collections::BTreeSet;

use claimant::scheduler::{
    Query,
    victims::{Method, Rules, choose_victims},
};
use serde_json::{Value, json};

use crate::{
    group_model::{Case, machine_of},
    group_topology::{members, racks, racks_taken, refusal},
    victims::{reserved, result, rules, running},
    world::{World, on, with},
};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn labelled(pod: Value, labels: Value) -> Value {
    with(pod, json!({"metadata": {"labels": labels}}))
}

fn annotations(count: usize, size: usize) -> Value {
    json!({"claimant/group-size": count.to_string(), "claimant/segment-size": size.to_string(), "claimant/segment-topology": "rack"})
}

/// Each pod takes a whole node.
fn in_segments(count: usize, size: usize) -> Vec<Value> {
    let pods = members(count, 8, annotations(count, size)).into_iter().enumerate();
    pods.map(|(index, pod)| labelled(pod, json!({INDEX: index.to_string()}))).collect()
}

/// Has a pod of low priority take all of the node's devices.
fn fill(world: &mut World, machine: usize) {
    let node = format!("n{machine:02}");
    let name = format!("on-{node}");
    world.add(reserved(&name, (0..8).map(|device| result(&node, device)).collect(), &[&name]));
    world.add(running(&name, &node, -1, 0, &[&name]));
}

/// Puts a member on a node, whose devices are then taken.
fn run_on(world: &mut World, pod: &Value, machine: usize) {
    fill(world, machine);
    world.add(with(pod.clone(), json!({"spec": on(&format!("n{machine:02}"), json!({}))})));
}

fn runs(racks: &[usize]) -> Vec<(usize, usize)> {
    racks.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect()
}

#[test]
fn segments_are_never_split_and_the_last_may_be_short() {
    let case = racks(&[14, 18, 16]);
    let taken = |count| runs(&racks_taken(&case, &mut case.world(), &in_segments(count, 16)));
    assert_eq!(taken(32), [(1, 16), (2, 16)]);
    assert_eq!(taken(44), [(1, 16), (2, 16), (0, 12)]);
    assert_eq!(taken(18), [(1, 18)]);
}

#[test]
fn the_groups_own_topology_holds_around_its_segments() {
    let case = racks(&[4, 3, 5, 4]);
    for key in ["claimant/required-topology", "claimant/preferred-topology"] {
        let close = |pod| with(pod, json!({"metadata": {"annotations": {key: "block"}}}));
        let pods = Vec::from_iter(in_segments(8, 4).into_iter().map(close));
        assert_eq!(runs(&racks_taken(&case, &mut case.world(), &pods)), [(2, 4), (3, 4)], "{key}");
    }
}

#[test]
fn a_refusal_counts_the_segments() {
    let case = racks(&[14, 18, 15]);
    let said = |count| refusal(&mut case.world(), &in_segments(count, 16));
    assert!(
        said(32).contains("needs 2 segments of 16 pods, each in one rack; the cluster has room for 1."),
        "{}",
        said(32)
    );
    assert!(
        said(40).contains("needs 3 segments of up to 16 pods, each in one rack; the cluster has room for 2.")
    );
}

#[test]
fn many_segments_of_two_sizes_are_refuted_by_counting() {
    let case = racks(&[5; 19]);
    let role = |(index, pod): (usize, Value)| {
        let (name, size) = if index < 40 { ("actor", "4") } else { ("learner", "3") };
        let labels = json!({"training.kubeflow.org/replica-type": name, INDEX: (index % 40).to_string()});
        with(labelled(pod, labels), json!({"metadata": {"annotations": {"claimant/segment-size": size}}}))
    };
    let pods = Vec::from_iter(in_segments(70, 4).into_iter().enumerate().map(role));
    assert!(refusal(&mut case.world(), &pods).contains("needs 20 segments of up to 4 pods"));
}

#[test]
fn ranks_are_counted_through_the_replicas_of_a_role() {
    let case = racks(&[4, 4]);
    let of_job = |(at, pod): (usize, Value)| {
        let labels =
            json!({"jobset.sigs.k8s.io/job-index": (at % 4).to_string(), INDEX: (at / 4).to_string()});
        labelled(pod, labels)
    };
    let pods = Vec::from_iter(in_segments(8, 4).into_iter().enumerate().map(of_job));
    assert_eq!(racks_taken(&case, &mut case.world(), &pods), [0, 0, 1, 1, 0, 0, 1, 1]);
}

#[test]
fn a_replacement_rejoins_its_segment_with_or_without_an_index() {
    let case = racks(&[3, 3, 2]);
    for pods in [in_segments(4, 2), members(4, 8, annotations(4, 2))] {
        let mut world = case.world();
        pods.iter().zip([0, 1, 3]).for_each(|(pod, machine)| run_on(&mut world, pod, machine));
        assert_eq!(racks_taken(&case, &mut world, &pods[3..]), [1]);
        [4, 5].into_iter().for_each(|machine| fill(&mut world, machine));
        let said = refusal(&mut world, &pods[3..]);
        assert!(said.contains("the rest of the segment is in r1, which has 0."), "{said}");
    }
}

#[test]
fn victims_make_room_for_whole_segments() {
    // More nodes than are searched exhaustively. Racks 1 and 3 lack one node each, and the others three.
    let case = racks(&[4; 6]);
    let mut world = case.world();
    (0..24)
        .filter(|at| if [1, 3].contains(&(at / 4)) { at % 4 == 0 } else { at % 4 > 0 })
        .for_each(|at| fill(&mut world, at));
    let pods = Vec::from_iter(in_segments(8, 4).iter().map(|pod| world.needs(pod)));
    for method in [Method::Evict, Method::WaitForExit] {
        let found =
            choose_victims(&pods, &world.scenario(), Query::default(), &Rules { method, ..rules() }).unwrap();
        let victims = BTreeSet::from_iter(found.victims.iter().map(|pod| pod.key.name.as_str()));
        assert_eq!(victims, ["on-n04", "on-n12"].into());
        let taken = Vec::from_iter(found.placed.pods.iter().map(|pod| machine_of(&pod.node) / 4));
        assert_eq!(runs(&taken), [(1, 4), (3, 4)]);
    }
}

#[test]
fn bad_annotations_name_the_pod_and_the_key() {
    let case = racks(&[2]);
    for (size, label, problem) in [
        (json!("0"), json!("rack"), "claimant/segment-size of pod p1 is \"0\", which is no number"),
        (json!("2"), Value::Null, "claimant/segment-size of pod p1 needs claimant/segment-topology"),
        (Value::Null, json!("rack"), "claimant/segment-topology of pod p1 needs claimant/segment-size"),
        (json!("2"), json!("rack,block"), "claimant/segment-topology of pod p1 names several labels"),
        (
            json!("2"),
            json!("row"),
            "claimant/segment-topology of pod p0 names the label \"row\", which no node has",
        ),
    ] {
        let pods = members(2, 8, json!({"claimant/segment-size": size, "claimant/segment-topology": label}));
        let said = refusal(&mut case.world(), &pods);
        assert!(said.contains(problem), "{said}");
    }
}

fn replicas_in_racks(case: &Case, replicas: usize, size: usize) -> Vec<usize> {
    let pods =
        members(replicas * size, 8, json!({"claimant/preferred-topology": "rack"})).into_iter().enumerate();
    let of_replica = |(at, pod): (usize, Value)| {
        let labels = json!({"ray.io/worker-group-replica-index": (at / size).to_string(), "ray.io/replica-host-index": (at % size).to_string()});
        labelled(pod, labels)
    };
    racks_taken(case, &mut case.world(), &Vec::from_iter(pods.map(of_replica)))
}

#[test]
fn no_replica_is_split_where_that_takes_no_more_domains() {
    assert_eq!(runs(&replicas_in_racks(&racks(&[5, 3, 6]), 2, 4)), [(0, 4), (2, 4)]);
    // Whole replicas would take three racks.
    assert_eq!(runs(&replicas_in_racks(&racks(&[6, 6, 4]), 3, 4)), [(0, 6), (1, 6)]);
}
