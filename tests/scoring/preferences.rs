//! Preferred affinities, soft spread, `PreferNoSchedule` taints and declared features.

use serde_json::{Value, json};

use crate::{
    group_model::place,
    spread::{web, zones},
    world::{World, claiming, gpus, holder, node, on, pod, sized, with},
};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Two nodes of two GPUs in each of the zones `a` and `b`.
fn two_zones() -> World {
    let mut world = zones(&[2, 2]);
    ["a0", "a1", "b0", "b1"].into_iter().for_each(|name| _ = world.add(gpus(name, 2)));
    world
}

fn liking_zone(zone: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]});
    json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}})
}

fn soft_spread() -> Value {
    json!({"topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
                                          "labelSelector": {"matchLabels": {"app": "web"}}}]})
}

fn in_one_zone(pod: Value) -> Value {
    with(pod, json!({"metadata": {"annotations": {"claimant/required-topology": "zone"}}}))
}

fn nodes_of(world: &mut World, count: usize, member: impl Fn(&str) -> Value) -> Vec<String> {
    let pods: Vec<_> = (0..count).map(|i| member(&format!("p{i}"))).collect();
    place(world, &pods, None).unwrap().pods.iter().map(|pod| pod.node.to_string()).collect()
}

#[test]
fn node_affinity_chooses_among_nodes_that_pack_equally_well_and_no_further() {
    let mut world = two_zones();
    let liking = pod("p", claiming("gpus-1", liking_zone("b")));
    let agent = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": "50m"}}}]});
    world.add(pod("agent", on("a1", agent)));
    assert_eq!(world.order(&pod("p", claiming("gpus-1", json!({})))), ["a1", "a0", "b0", "b1"]);
    assert_eq!(world.order(&liking), ["b0", "b1", "a1", "a0"]);
    assert_eq!(
        Vec::from_iter(world.rank(&liking).fits.iter().map(|fit| fit.is_preferred)),
        [true, true, false, false]
    );
    world.add(holder("a0", 0, json!({})));
    assert_eq!(world.order(&liking), ["a0", "b0", "b1", "a1"]);
}

#[test]
fn pod_affinity_counts_each_pod_that_it_finds() {
    let mut world = zones(&[1, 1, 1]);
    for (name, node) in [("x", "a0"), ("y", "c0"), ("z", "c0")] {
        world.add(web(name, on(node, json!({}))));
    }
    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
    let preferring = |kind: &str| {
        pod("p", json!({"affinity": {kind: {PREFERRED: [{"weight": 5, "podAffinityTerm": term}]}}}))
    };
    assert_eq!(world.order(&preferring("podAffinity")), ["c0", "a0", "b0"]);
    assert_eq!(world.order(&preferring("podAntiAffinity")), ["b0", "a0", "c0"]);
    world.add(node("0-unlabelled"));
    assert_eq!(world.order(&web("p", soft_spread())), ["b0", "a0", "c0", "0-unlabelled"]);
}

#[test]
fn a_group_follows_its_preferences_as_it_opens_nodes() {
    let mut world = two_zones();
    assert_eq!(
        nodes_of(&mut world, 4, |name| web(name, claiming("gpus-1", soft_spread()))),
        ["a0", "a0", "b0", "b0"]
    );
    let liking = |name: &str| pod(name, claiming("gpus-2", liking_zone("b")));
    assert_eq!(nodes_of(&mut world, 3, liking), ["b0", "b1", "a0"]);
    assert_eq!(nodes_of(&mut world, 2, |name| in_one_zone(liking(name))), ["b0", "b1"]);
}

#[test]
fn a_node_that_prefers_no_pods_is_taken_last() {
    let mut world = two_zones();
    let taint = json!({"key": "draining", "effect": "PreferNoSchedule"});
    world.add(with(node("a0"), json!({"metadata": {"labels": {"zone": "a"}}, "spec": {"taints": [taint]}})));
    world.add(holder("a0", 0, json!({})));
    let small = |name: &str| pod(name, claiming("gpus-1", sized(1, 1)));
    assert_eq!(world.order(&small("p")), ["a1", "b0", "b1", "a0"]);
    assert_eq!(
        world.order(&with(small("p"), json!({"spec": {"tolerations": [{"operator": "Exists"}]}})))[0],
        "a0"
    );
    // Zone a would be the tighter fit.
    assert_eq!(nodes_of(&mut world, 3, |name| in_one_zone(small(name))), ["b0", "b0", "b1"]);
    assert_eq!(nodes_of(&mut world, 7, small).last().unwrap(), "a0");
}

#[test]
fn a_pod_needs_its_features_declared_once_any_node_declares_one() {
    let mut world = zones(&[3]);
    let rule = json!({"action": "RestartAllContainers"});
    let restarting = pod("p", json!({"initContainers": [{"name": "watch", "restartPolicyRules": [rule]}]}));
    let isolated = pod("p", json!({"hostNetwork": true, "hostUsers": false}));
    assert_eq!(world.order(&restarting).len(), 3);
    for (name, feature) in
        [("a1", "RestartAllContainersOnContainerExits"), ("a2", "UserNamespacesHostNetworkSupport")]
    {
        world.add(with(node(name), json!({"status": {"declaredFeatures": ["Other", feature]}})));
    }
    assert_eq!(world.order(&restarting), ["a1"]);
    assert_eq!(world.order(&isolated), ["a2"]);
    assert_eq!(world.rank(&isolated).refused[0].1.reason.as_str(), "NodeFeatureMissing");
    assert_eq!(world.order(&pod("p", json!({"hostUsers": false}))).len(), 3);
}
