//! `nvidia.com/gpu`, from a device plugin or from DRA: packing, groups, victims, and the claims that are still to come.

use std::collections::BTreeSet;

use claimant::{
    model::{ClaimKey, Object},
    scheduler::{
        Query, schedule,
        victims::{Method, Rules, choose_victims},
    },
};
use serde_json::{Value, json};

use crate::{
    victims::{in_group, rules},
    world::*,
};

const GPU: &str = "nvidia.com/gpu";

fn plugin_node(name: &str, gpus: u32, cpu: u32) -> Value {
    with(node(name), json!({"status": {"allocatable": {GPU: gpus, "cpu": cpu}}}))
}

fn asking(gpus: u32, cpu: u32) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": {GPU: gpus, "cpu": cpu}}}]})
}

fn running(name: &str, node: &str, spec: Value) -> Value {
    with(pod(name, on(node, spec)), json!({"status": {"phase": "Running"}}))
}

/// The class `gpu` backs the resource on every node without a plugin.
fn backed(config: &str) -> World {
    let mut world = World::new(config);
    world.add(with(class("gpu", "true"), json!({"spec": {"extendedResourceName": GPU}})));
    world
}

/// A pod as it is once claimant has lifted its gate.
fn placed(name: &str, node: &str, gpus: u32) -> Value {
    let condition = json!({"type": "claimant/DevicesAllocated", "status": "True"});
    let annotations = json!({"claimant/placed": format!("{node}@2100-01-01T00:00:00Z")});
    with(
        pod(name, asking(gpus, 1)),
        json!({"metadata": {"annotations": annotations}, "status": {"conditions": [condition]}}),
    )
}

fn owned_by(claim: Value, pod: &str) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": true});
    let annotations = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    with(claim, json!({"metadata": {"ownerReferences": [owner], "annotations": annotations}}))
}

impl World {
    fn node_given(&mut self, pod: &Value) -> String {
        let Some(Object::Pod(pod)) = self.run(pod).unwrap().pop() else { panic!("no pod was stored") };
        pod.node.unwrap().to_string()
    }

    /// The names of the victims, and the nodes that the pods then get.
    fn room_for(&mut self, pods: &[Value], method: Method) -> (Vec<String>, BTreeSet<String>) {
        let pods = Vec::from_iter(pods.iter().map(|pod| self.needs(pod)));
        let found =
            choose_victims(&pods, &self.scenario(), Query::default(), &Rules { method, ..rules() }).unwrap();
        let victims = BTreeSet::from_iter(found.victims.iter().map(|pod| pod.key.name.to_string()));
        (Vec::from_iter(victims), found.placed.pods.iter().map(|pod| pod.node.to_string()).collect())
    }
}

#[test]
fn each_strategy_weighs_a_plugins_gpus() {
    let least_allocated = "scoring: {strategy: LeastAllocated}";
    for (config, expected) in [("", "b"), (MOST_ALLOCATED, "b"), (least_allocated, "a")] {
        let mut world = World::new(config);
        world.add(plugin_node("a", 8, 64)).add(plugin_node("b", 8, 64));
        world.add(running("more-cpu", "a", asking(1, 6))).add(running("more-gpus", "b", asking(6, 2)));
        assert_eq!(world.order(&pod("p", asking(1, 1)))[0], expected, "{config}");
    }
}

#[test]
fn small_pods_fill_one_node_of_either_kind_before_the_next() {
    let mut world = backed("");
    for name in ["a", "b"] {
        world.add(plugin_node(name, 4, 8));
    }
    for name in ["c", "d"] {
        world.add(node(name)).add(gpus(name, 4));
    }
    let nodes = Vec::from_iter((0..16).map(|i| world.node_given(&pod(&format!("p{i}"), asking(1, 1)))));
    assert!(nodes.chunks(4).all(|chunk| chunk.iter().all(|node| *node == chunk[0])), "{nodes:?}");
    assert!(world.run(&pod("last", asking(1, 1))).is_none());
}

#[test]
fn a_pod_without_gpus_starves_none() {
    let mut world = World::new("");
    world.add(plugin_node("a", 4, 16)).add(plugin_node("b", 0, 64));
    world.add(running("trainer", "a", asking(1, 4)));
    assert_eq!(world.order(&pod("web", asking(0, 12))), ["b", "a"]);

    let mut uncounted = World::new("");
    uncounted.ledger.extended_resources = "".parse().unwrap();
    uncounted.add(plugin_node("a", 4, 16)).add(plugin_node("b", 0, 64));
    uncounted.add(running("trainer", "a", asking(1, 4)));
    assert_eq!(uncounted.order(&pod("web", asking(0, 12))), ["a", "b"]);
}

#[test]
fn the_message_is_about_a_node_that_has_such_gpus() {
    let mut world = World::new("");
    world.add(node("a")).add(plugin_node("b", 2, 8)).add(running("holder", "b", asking(2, 1)));
    let message = world.rank(&pod("p", asking(1, 1))).summary().message().to_owned();
    assert!(
        message.ends_with("On b: The pod requests 1 of nvidia.com/gpu, and 0 of the node's 2 is free."),
        "{message}"
    );
}

#[test]
fn a_large_group_takes_the_fewest_racks_within_a_quick_search() {
    let mut world = World::new("");
    for i in 0..200 {
        let name = format!("r{}-{i:03}", i % 10);
        world.add(with(plugin_node(&name, 8, 64), json!({"metadata": {"labels": {"rack": name[..2]}}})));
        if i % 10 < 8 && i % 3 == 0 {
            world.add(running(&name, &name, asking(5, 1)));
        }
    }
    let mut place = |size: usize, topology: &str| {
        let member = |i| {
            with(
                in_group(pod(&format!("m{i}"), asking(4, 8)), "job", size),
                json!({"metadata": {"annotations": {topology: "rack"}}}),
            )
        };
        let pods = Vec::from_iter((0..size).map(|i| world.needs(&member(i))));
        let placed = schedule(&pods, &world.snapshot, Query { quick: true, ..Query::default() });
        placed.map(|placed| BTreeSet::from_iter(placed.pods.iter().map(|pod| pod.node[..2].to_owned())))
    };
    assert_eq!(Vec::from_iter(place(80, "claimant/preferred-topology").unwrap()), ["r8", "r9"]);
    let message = place(41, "claimant/required-topology").unwrap_err().cause().message;
    assert!(message.contains("room for 41 pods that each have 4 free of nvidia.com/gpu"), "{message}");
    assert!(message.contains("has room for 40"), "{message}");
}

#[test]
fn the_fewest_holders_of_a_plugins_gpus_are_evicted_among_many_nodes() {
    let mut world = World::new("");
    for name in (0..100).map(|i| format!("n{i:02}")) {
        let each = if ["n70", "n90"].contains(&name.as_str()) { 4 } else { 1 };
        world.add(plugin_node(&name, 4, 8)).add(running(&format!("{name}-web"), &name, asking(0, 1)));
        (0..4 / each).for_each(|i| _ = world.add(running(&format!("{name}-{i}"), &name, asking(each, 1))));
    }
    let member = |name| in_group(pod(name, with(asking(4, 1), json!({"priority": 10}))), "job", 2);
    assert_eq!(world.room_for(&[member("x"), member("y")], Method::Evict).0, ["n70-0", "n90-0"]);
}

#[test]
fn a_pod_saves_up_where_it_lacks_the_fewest_gpus() {
    let mut world = World::new("");
    world.add(plugin_node("a", 4, 8)).add(running("one-large", "a", asking(4, 1)));
    world.add(plugin_node("b", 4, 8)).add(running("small-0", "b", asking(1, 1))).add(running(
        "small-1",
        "b",
        asking(1, 1),
    ));
    assert_eq!(Vec::from_iter(world.room_for(&[pod("p", asking(4, 1))], Method::WaitForExit).1), ["b"]);
}

#[test]
fn a_placed_pod_has_its_devices_counted_once_whichever_its_scheduler_takes() {
    let mut world = backed("");
    world.add(node("a")).add(gpus("a", 4)).add(placed("first", "a", 1)).add(placed("second", "a", 1));
    let most = |world: &mut World| {
        let fits =
            |count: &u32| world.verdict(&pod("p", claiming(&format!("gpus-{count}"), json!({})))) == "fits";
        (1..=4).take_while(fits).count()
    };
    assert_eq!(most(&mut world), 2);
    assert_eq!(world.verdict(&placed("second", "a", 3)), "fits", "what is kept for a pod is its own");
    world.add(owned_by(holder("a", 0, json!({})), "second"));
    assert_eq!(most(&mut world), 2);
    world.add(pod("first", asking(1, 1)));
    assert_eq!(most(&mut world), 3);
}

#[test]
fn placed_nominees_of_one_node_may_have_each_others_saved_devices_and_nobody_else_may() {
    let mut world = backed("");
    world.ledger.set_own_namespace("default".into());
    world.add(node("a")).add(gpus("a", 3));
    for (device, name) in ["first", "second", "gated"].into_iter().enumerate() {
        let nomination = json!({
            "namespace": "default", "pods": [{"name": name, "uid": name, "node": "a"}], "priority": 10,
            "created": "2000-01-01T00:00:00Z", "means": "await", "victims": [], "displaces": [],
            "devices": holder("a", device, json!({}))["status"]["allocation"],
        });
        let annotations = json!({"claimant/saved-for-pod": format!("default/{name}"), "claimant/nomination": nomination.to_string()});
        let metadata = json!({"name": format!("claimant-saved-{name}"), "labels": {"claimant/saved-for": name}, "annotations": annotations});
        world.add(with(holder("a", device, json!({})), json!({"metadata": metadata, "status": null})));
    }
    world.add(placed("first", "a", 1)).add(placed("second", "a", 1)).add(placed("other", "a", 1));
    world.add(with(
        pod("gated", asking(1, 1)),
        json!({"spec": {"schedulingGates": [{"name": "claimant/placement"}]}}),
    ));
    let mut admitted = |pod: &str| {
        world.add(with(owned_by(holder("a", 0, json!({})), pod), json!({"status": null})));
        let claim = world.ledger.claim(&ClaimKey::new("default", "a-0")).unwrap();
        let allocation =
            |device| serde_json::from_value(holder("a", device, json!({}))["status"]["allocation"].take());
        [0, 1, 2].map(|device| world.ledger.would_admit(claim, &allocation(device).unwrap()).is_ok())
    };
    assert_eq!(admitted("second"), [true, true, false]);
    assert_eq!(admitted("other"), [false; 3]);
}
