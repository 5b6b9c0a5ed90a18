use serde_json::{Value, json};

use crate::world::*;

const CLASS: &str = "deviceclass.resource.kubernetes.io/gpu";

fn load(world: &mut World, pod: &Value) -> f64 {
    world.rank(pod).fits[0].load
}

/// With the pod, 4 of 8 CPUs, 4 of 16Gi and 3 of 4 GPUs are in use: 50%, 25% and 75%.
#[test]
fn each_strategy_gives_the_weighted_mean() {
    let weights =
        format!("resources: [{{name: cpu, weight: 2}}, {{name: memory}}, {{name: {CLASS}, weight: 5}}]");
    let ratio = "strategy: RequestedToCapacityRatio, \
                 shape: [{utilization: 30, score: 2}, {utilization: 70, score: 10}, {utilization: 80, score: 0}]";
    let cases = [
        (String::new(), (50.0 + 25.0 + 75.0) / 3.0),
        (format!("strategy: MostAllocated, {weights}"), (2.0 * 50.0 + 25.0 + 5.0 * 75.0) / 8.0),
        (format!("strategy: LeastAllocated, {weights}"), (2.0 * 50.0 + 75.0 + 5.0 * 25.0) / 8.0),
        (format!("{ratio}, {weights}"), (2.0 * 60.0 + 20.0 + 5.0 * 50.0) / 8.0),
        ("resources: [{name: cpu}, {name: hugepages-2Mi, weight: 9}]".into(), 50.0),
        ("resources: [{name: memory}, {name: example.com/nic, weight: 9}]".into(), 25.0),
    ];
    for (scoring, expected) in cases {
        let mut world = World::new(&format!("scoring: {{{scoring}}}"));
        world.add(with(node("a"), json!({"status": {"allocatable": {"example.com/nic": 2}}})));
        world.add(gpus("a", 4)).add(holder("a", 1, json!({}))).add(pod("old", on("a", sized(3, 1))));
        assert_eq!(load(&mut world, &pod("p", claiming("gpus-2", sized(1, 3)))), expected, "{scoring}");
    }
}

#[test]
fn a_device_resource_counts_only_for_a_pod_that_asks_for_it() {
    let mut world = World::new(&format!(
        "scoring: {{resources: [{{name: cpu}}, {{name: {CLASS}}}, {{name: example.com/nic}}]}}"
    ));
    world.add(with(node("a"), json!({"status": {"allocatable": {"example.com/nic": 4}}})));
    world.add(gpus("a", 2)).add(holder("a", 0, json!({})));
    assert_eq!(load(&mut world, &pod("p", sized(2, 1))), 25.0);
    let nics =
        json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "example.com/nic": 3}}}]});
    assert_eq!(load(&mut world, &pod("p", nics)), 50.0);
}

#[test]
fn shares_and_partitions_count_by_what_they_consume() {
    let config = format!("scoring: {{resources: [{{name: {CLASS}}}]}}");
    let mut world = World::new(&config);
    let shared = json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "80Gi"}}});
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "capacity": {"requests": {"memory": "20Gi"}}}});
    world
        .add(node("a"))
        .add(slice("a", [shared.clone(), shared]))
        .add(template("share", json!({"requests": [request]})));
    world.add(holder("a", 0, json!({"shareID": "s", "consumedCapacity": {"memory": "40Gi"}})));
    assert_eq!(load(&mut world, &pod("p", claiming("share", json!({})))), 100.0 * 60.0 / 160.0);

    let mut world = World::new(&config);
    let part = |size: u32| json!({"consumesCounters": [{"counterSet": "card", "counters": {"slices": {"value": size}}}]});
    let card = json!({"spec": {"sharedCounters": [{"name": "card", "counters": {"slices": {"value": 8}}}]}});
    world.add(node("a")).add(with(slice("a", [8, 4, 1, 1].map(part)), card)).add(holder("a", 1, json!({})));
    assert_eq!(load(&mut world, &pod("p", claiming("gpus-1", json!({})))), 100.0 * 5.0 / 8.0);
}

#[test]
fn an_earlier_alternative_outranks_a_fuller_node_and_names_break_ties() {
    let mut world = World::new("");
    let alternative = |name, count| json!({"name": name, "deviceClassName": "gpu", "count": count});
    let request = json!({"name": "gpu", "firstAvailable": [alternative("two", 2), alternative("one", 1)]});
    world.add(template("either", json!({"requests": [request]})));
    for (name, count) in [("a", 1), ("b", 8), ("c", 4), ("d", 8)] {
        world.add(node(name)).add(gpus(name, count));
    }
    assert_eq!(world.order(&pod("p", claiming("either", json!({})))), ["c", "b", "d", "a"]);
}

#[test]
fn idle_devices_keep_their_cpu_and_memory() {
    let mut world = World::new("proportional: [{deviceClass: gpu, cpu: 2, memory: 4Gi}]");
    world.add(node("a")).add(gpus("a", 4)).add(holder("a", 0, json!({})));
    let cases = [
        (sized(2, 4), "fits"),
        (sized(3, 4), "ReservedForDevices"),
        (sized(2, 5), "ReservedForDevices"),
        (claiming("gpus-1", sized(8, 16)), "fits"),
    ];
    for (spec, expected) in cases {
        assert_eq!(world.verdict(&pod("p", spec.clone())), expected, "{spec}");
    }
    assert_eq!(world.add(holder("a", 1, json!({}))).verdict(&pod("p", sized(4, 8))), "fits");
}

#[test]
fn a_summary_gives_the_refusal_of_the_node_that_came_closest() {
    let mut world = World::new("");
    world.add(node("a")).add(node("b")).add(node("c")).add(gpus("c", 1)).add(holder("c", 0, json!({})));
    let summary = world.rank(&pod("p", claiming("gpus-1", json!({})))).summary().to_string();
    assert!(
        summary.starts_with("DevicesInUse: No node fits (1 DevicesInUse, 2 NoMatchingDevices). On c: "),
        "{summary}"
    );
    assert!(summary.contains("c-0"), "{summary}");
}
