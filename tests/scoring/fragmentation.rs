//! `LeastFragmentation`: what it learns from the pods that exist, and which node and device it then takes.

use std::collections::BTreeSet;

use claimant::{
    fragmentation::{Mix, Tracking},
    model::Object,
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::*;

const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

fn asking(fields: Value) -> Value {
    json!({"requests": [{"name": "gpu", "exactly": with(json!({"deviceClassName": "gpu"}), fields)}]})
}

fn large_node(name: &str) -> Value {
    with(node(name), json!({"status": {"allocatable": {"cpu": "64", "memory": "256Gi"}}}))
}

/// With a template `share-N` for each tenth of a GPU.
fn with_shares(config: &str) -> World {
    let mut world = World::new(config);
    for percent in (10..100).step_by(10) {
        world.add(template(
            &format!("share-{percent}"),
            asking(json!({"capacity": {"requests": {"compute": percent}}})),
        ));
    }
    world
}

/// Shared GPUs, of which so many percent are free.
fn add_shared(world: &mut World, name: &str, free: &[u32]) {
    let device = json!({"allowMultipleAllocations": true, "capacity": {"compute": {"value": "100"}}});
    world.add(large_node(name)).add(slice(name, vec![device; free.len()]));
    for (gpu, free) in free.iter().enumerate().filter(|(_, free)| **free < 100) {
        world.add(holder(name, gpu, json!({"shareID": "s", "consumedCapacity": {"compute": 100 - free}})));
    }
}

/// Pods that run on a node that is not offered.
fn add_running(world: &mut World, template: &str, count: usize, spec: Value) {
    for i in 0..count {
        let running = pod(&format!("{template}-{i}"), claiming(template, on("elsewhere", spec.clone())));
        world.add(with(running, json!({"status": {"phase": "Running"}})));
    }
}

/// The pool, which has its node's name, and the device.
fn given(world: &mut World, pod: &Value) -> String {
    let stored = world.run(pod).unwrap();
    let Some(Object::Claim(claim)) = stored.first() else { panic!("the pod has no claim") };
    let result = &claim.allocation.as_ref().unwrap().results()[0];
    format!("{}/{}", result.pool, result.device)
}

fn needing(template: &str) -> Value {
    pod("p", claiming(template, json!({})))
}

#[test]
fn a_share_goes_where_other_pods_can_use_what_it_leaves() {
    for (config, expected) in [("", "a/gpu-1"), (MOST_ALLOCATED, "a/gpu-0")] {
        let mut world = with_shares(config);
        add_shared(&mut world, "a", &[50, 80]);
        add_running(&mut world, "share-50", 4, json!({}));
        assert_eq!(given(&mut world, &needing("share-30")), expected, "{config}");
    }
    let mut world = with_shares("");
    add_shared(&mut world, "a", &[50]);
    add_shared(&mut world, "b", &[80]);
    add_running(&mut world, "share-50", 4, json!({}));
    assert_eq!(given(&mut world, &needing("share-30")), "b/gpu-0");
}

#[test]
fn where_nothing_has_been_seen_used_nodes_and_devices_fill_first() {
    let mut world = World::new("");
    world.add(node("a-small")).add(gpus("a-small", 2)).add(node("b-idle")).add(gpus("b-idle", 8));
    world.add(node("c-used")).add(gpus("c-used", 8)).add(holder("c-used", 0, json!({})));
    assert_eq!(world.order(&needing("gpus-1")), ["c-used", "a-small", "b-idle"]);
    let mut world = World::new("");
    world.add(node("a")).add(node("b")).add(pod("other", on("b", sized(2, 2))));
    assert_eq!(world.order(&pod("p", sized(1, 1))), ["b", "a"]);
}

/// Runs the pod, and gives its node.
fn node_given(world: &mut World, pod: &Value) -> String {
    let Some(Object::Pod(running)) = world.run(pod).unwrap().pop() else { panic!("no pod is stored") };
    running.node.unwrap().to_string()
}

fn amounts(millicores: u32, mebibytes: u32) -> Value {
    json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")})
}

#[test]
fn alike_pods_on_alike_nodes_open_as_few_as_they_can() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let gpus_per_node = [1, 2, 3, 4, 6, 8, 16][rng.usize(..7)];
        let (device, request, by_devices) = if rng.bool() {
            let count = rng.u32(1..=(gpus_per_node / 2).max(1));
            (json!({}), json!({"count": count}), gpus_per_node / count)
        } else {
            let percent = rng.u32(21..=90);
            let device = json!({"allowMultipleAllocations": true, "capacity": {"compute": {"value": "100"}}});
            (device, json!({"capacity": {"requests": {"compute": percent}}}), gpus_per_node * (100 / percent))
        };
        // From none at all to three times what the node has for each pod that its GPUs take.
        let room = 96_000;
        let requests = [(); 2].map(|()| (room / by_devices * rng.u32(..=12).pow(2) / 48).min(room));
        let per_node =
            requests.iter().filter_map(|request| room.checked_div(*request)).fold(by_devices, u32::min);

        let mut world = World::new("");
        world.add(template("alike", asking(request)));
        for name in ["a", "b", "c", "d"] {
            world.add(with(node(name), json!({"status": {"allocatable": amounts(room, room)}})));
            world.add(slice(name, vec![device.clone(); gpus_per_node as usize]));
        }
        let container = json!({"name": "main", "resources": {"requests": amounts(requests[0], requests[1])}});
        let spec = claiming("alike", json!({"containers": [container]}));
        let mut used = BTreeSet::new();
        for count in 1..=2 * per_node {
            used.insert(node_given(&mut world, &pod(&format!("p{count}"), spec.clone())));
            assert_eq!(used.len() as u32, count.div_ceil(per_node), "seed {seed}, pod {count}");
        }
    }
}

#[test]
fn an_idle_node_is_kept_before_any_large_pod_has_been_seen() {
    let mut world = World::new("");
    for name in ["a", "b"] {
        world.add(large_node(name)).add(gpus(name, 8));
    }
    // The pods of 12 CPUs leave GPUs short of CPU on the used node, and would not on the idle one.
    add_running(&mut world, "gpus-1", 40, sized(6, 1));
    for (i, cpu) in [6, 12, 12, 12, 6, 12].into_iter().enumerate() {
        assert_eq!(node_given(&mut world, &pod(&format!("p{i}"), claiming("gpus-1", sized(cpu, 1)))), "a");
    }
}

#[test]
fn a_pod_without_devices_does_not_starve_free_gpus() {
    let mut world = World::new("");
    world.add(node("a-free")).add(gpus("a-free", 2)).add(pod("busy", on("a-free", sized(2, 2))));
    world.add(node("b-full")).add(gpus("b-full", 1)).add(holder("b-full", 0, json!({})));
    add_running(&mut world, "gpus-1", 4, sized(3, 1));
    assert_eq!(world.order(&pod("p", sized(4, 1))), ["b-full", "a-free"]);
}

#[test]
fn a_pod_that_takes_any_model_leaves_the_one_that_others_need() {
    let mut world = World::new("");
    let expression = format!("device.attributes['{DRIVER}'].model == 'rare'");
    world.add(template("rare", asking(json!({"selectors": [{"cel": {"expression": expression}}]}))));
    for (name, model) in [("a", "rare"), ("b", "common")] {
        world.add(node(name)).add(slice(name, vec![json!({"attributes": {"model": {"string": model}}}); 2]));
    }
    assert_eq!(world.order(&needing("gpus-1")), ["a", "b"]);
    add_running(&mut world, "rare", 2, json!({}));
    assert_eq!(world.order(&needing("gpus-1")), ["b", "a"]);
}

#[test]
fn a_pod_that_needs_no_nic_leaves_the_gpu_beside_one() {
    let mut world = World::new("");
    let on_root = |root: &str| json!({"attributes": {PCIE_ROOT: {"string": root}}});
    let nics = json!({"metadata": {"name": "nics"}, "spec": {"driver": "nic.example.com"}});
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}, {"name": "nic", "exactly": {"deviceClassName": "nic"}}]);
    world.add(class("nic", "device.driver == 'nic.example.com'"));
    world
        .add(template("pair", json!({"requests": requests, "constraints": [{"matchAttribute": PCIE_ROOT}]})));
    world
        .add(node("a"))
        .add(slice("a", ["near", "far"].map(on_root)))
        .add(with(slice("a", [on_root("near")]), nics));
    add_running(&mut world, "pair", 1, json!({}));
    assert_eq!(given(&mut world, &needing("gpus-1")), "a/gpu-1");
    assert_eq!(given(&mut world, &pod("q", claiming("pair", json!({})))), "a/gpu-0");
}

#[test]
fn the_last_node_that_takes_a_large_pod_is_kept_for_one() {
    let mut world = World::new("");
    world.add(large_node("a")).add(gpus("a", 4)).add(node("b")).add(gpus("b", 4));
    add_running(&mut world, "gpus-4", 1, sized(32, 1));
    add_running(&mut world, "gpus-1", 40, json!({}));
    assert_eq!(world.order(&needing("gpus-1")), ["b", "a"]);
}

#[test]
fn a_flood_of_waiting_pods_does_not_dictate_the_mix() {
    for spec in [json!({}), on("elsewhere", json!({}))] {
        let mut world = with_shares("");
        add_shared(&mut world, "a", &[50, 80]);
        add_running(&mut world, "share-50", 100, json!({}));
        let in_flood = json!({"metadata": {"namespace": "flood"}});
        world.add(with(
            template("most", asking(json!({"capacity": {"requests": {"compute": 80}}}))),
            in_flood.clone(),
        ));
        for i in 0..4000 {
            world.add(with(pod(&format!("w{i}"), claiming("most", spec.clone())), in_flood.clone()));
        }
        assert_eq!(given(&mut world, &needing("share-30")), "a/gpu-1");
    }
}

#[test]
fn the_mix_depends_on_the_pods_that_exist_and_not_on_their_history() {
    let cluster = || {
        let mut world = with_shares("");
        add_shared(&mut world, "a", &[50, 100]);
        add_shared(&mut world, "b", &[80, 70]);
        world
    };
    let mut seasoned = cluster();
    add_running(&mut seasoned, "share-20", 3, json!({}));
    let earlier = seasoned.rank(&needing("share-30"));
    (0..3).for_each(|i| seasoned.delete("Pod", &format!("share-20-{i}")));
    let mut restarted = cluster();
    for world in [&mut seasoned, &mut restarted] {
        add_running(world, "share-50", 3, json!({}));
    }
    assert_eq!(seasoned.rank(&needing("share-30")), restarted.rank(&needing("share-30")));
    assert_ne!(seasoned.rank(&needing("share-30")), earlier);
}

#[test]
fn what_is_free_is_broken_down_by_why_no_pod_can_use_it() {
    let mut world = with_shares("");
    for (name, free) in [("a", &[20, 100][..]), ("b", &[60]), ("c", &[70])] {
        add_shared(&mut world, name, free);
    }
    world.add(pod("cpu", on("b", sized(63, 1)))).add(pod("memory", on("c", sized(1, 255))));
    add_running(&mut world, "share-50", 1, sized(2, 2));
    world.needs(&needing("share-50"));
    let mix =
        Mix::learn(Tracking::All, world.ledger.pods(), &world.ledger, &world.snapshot.scorer().selectors);
    assert_eq!(
        serde_json::to_value(world.snapshot.breakdown(&mix)[DRIVER].rounded()).unwrap(),
        json!({"total": 4.0, "allocated": 1.5, "usable": 1.0, "unwanted": 0.0, "tooSmall": 0.2, "shortOfCpu": 0.6, "shortOfMemory": 0.7})
    );
}
