//! `claimant map`.

use serde_json::{Value, json};

use super::{at_80_columns, claimant, list, node, object, one_gpu, pod, with};

fn in_rack(name: &str, rack: &str, gpus: usize) -> [Value; 2] {
    let [node, slice] = node(name, gpus);
    [with(node, "metadata.labels", json!({"rack": rack, "host": name})), slice]
}

/// A pod of the Job, and its claim with these results.
fn holder(name: &str, job: &str, node: &str, results: &[Value]) -> [Value; 2] {
    let spec = json!({"nodeName": node, "resourceClaims": [{"name": "gpu", "resourceClaimName": name}]});
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true});
    let complete = |result: &Value| {
        let result = with(with(result.clone(), "request", "gpu"), "driver", "gpu.example.com");
        with(result, "pool", node)
    };
    let allocation = json!({"devices": {"results": Value::from_iter(results.iter().map(complete))}});
    let status = json!({"allocation": allocation, "reservedFor": [{"resource": "pods", "name": name}]});
    [
        with(object("Pod", name, spec), "metadata.ownerReferences", json!([owner])),
        with(object("ResourceClaim", name, one_gpu()), "status", status),
    ]
}

fn whole(count: usize) -> Vec<Value> {
    (0..count).map(|index| json!({"device": format!("gpu-{index}")})).collect()
}

fn basics() -> [Value; 2] {
    [
        object("DeviceClass", "gpu", json!({})),
        object("ResourceClaimTemplate", "gpu", json!({"spec": one_gpu()})),
    ]
}

/// Nodes in every state but saved, and a pod that waits and needs one rack.
fn mixed() -> String {
    let [cordoned, its_slice] = in_rack("n10", "r1", 4);
    let [down, other_slice] = in_rack("n5", "r2", 4);
    let [broken, mut tainted] = in_rack("n6", "r2", 4);
    tainted["spec"]["devices"][0]["taints"] = json!([{"key": "ecc", "effect": "NoSchedule"}]);
    let terms = json!({"claimant/required-topology": "rack", "claimant/preferred-topology": "host"});
    list(
        [
            basics(),
            in_rack("n1", "r1", 4),
            in_rack("n2", "r1", 4),
            in_rack("n3", "r1", 4),
            in_rack("n4", "r2", 4),
            [with(cordoned, "spec.unschedulable", true), its_slice],
            [with(down, "status.conditions", json!([{"type": "Ready", "status": "False"}])), other_slice],
            [broken, tainted],
            holder("a", "train", "n1", &whole(4)),
            holder("b", "train", "n4", &whole(1)),
            holder("c", "<b>\u{1b}[2J", "n2", &whole(2)),
            [with(pod("next"), "metadata.annotations", terms), object("Node", "plain", json!({}))],
        ]
        .concat(),
    )
}

#[test]
fn each_node_is_a_cell_that_needs_no_colour() {
    let expected = "\
28 devices of gpu.example.com on 7 nodes: 7 in use, 0 saved. One more node has
  none.
o 1 free   ▄ 2 partly used   █ 1 full   ! 1 with broken devices
C 1 cordoned   X 1 down

by rack
r1 █▄oC  r2 ▂X!
";
    assert_eq!(at_80_columns("map -f -", mixed()), expected);
    assert!(claimant("map -f - --by=", mixed()).stdout.ends_with("\n█▄o▂X!C\n"));
    claimant("map -f - --by rak", mixed()).assert_refused(&["node label rak", "rack?"]);
    claimant("map -f - --driver gpu", mixed()).assert_refused(&["driver gpu"]);
}

#[test]
fn a_job_that_is_split_over_racks_says_so_and_the_queue_is_beside_it() {
    let map = claimant("map -f - -o json", mixed()).json();
    let train = json!({"namespace": "default", "name": "train", "allocated": 5, "saved": 0, "nodes": 2, "domains": 2});
    assert_eq!(map["jobs"][0], train);
    assert_eq!(map["queue"][0]["name"], "next");
}

#[test]
fn text_stays_text_in_the_page() {
    let page = claimant("map -f - -o html", mixed()).stdout;
    assert!(page.contains("default/&lt;b&gt;") && !page.contains('\u{1b}'), "{page}");
    assert!(page.contains("default-src 'none'") && !page.contains("src=") && !page.contains("href="));
}

#[test]
fn shares_partitions_and_a_plugins_gpus_are_in_proportion() {
    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let half = |name: &str| json!({"name": name, "consumesCounters": [{"counterSet": "card", "counters": memory("40")}]});
    let shared = json!({"name": "shared", "allowMultipleAllocations": true, "capacity": memory("80")});
    let [node, slice] = in_rack("a", "r", 0);
    let slice = with(slice, "spec.devices", json!([shared, half("left"), half("right")]));
    let slice = with(slice, "spec.sharedCounters", json!([{"name": "card", "counters": memory("80")}]));
    let mut with_plugin = object("Node", "b", json!({}));
    with_plugin["status"]["allocatable"]["nvidia.com/gpu"] = 2.into();
    let container = json!({"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let share = json!({"device": "shared", "shareID": "00000000-0000-4000-8000-000000000000", "consumedCapacity": {"memory": "20"}});
    let objects = [
        basics(),
        [node, slice],
        holder("p", "one", "a", &[share, json!({"device": "left"})]),
        [with_plugin, object("Pod", "q", json!({"nodeName": "b", "containers": [container]}))],
    ];
    let map = claimant("map -f - -o json", list(objects.concat())).json();
    let devices =
        map["nodes"].as_array().unwrap().iter().flat_map(|node| node["devices"].as_array().unwrap());
    let sizes = Value::from_iter(devices.map(|device| json!([device["name"], device["parts"][0]["size"]])));
    assert_eq!(
        sizes,
        json!([["shared", 0.25], ["card", 0.5], ["nvidia.com/gpu", 1], ["nvidia.com/gpu", null]])
    );
}

#[test]
fn five_thousand_nodes_fit_a_few_screens() {
    let nodes = (0..5000).flat_map(|index| in_rack(&format!("n{index}"), &format!("r{}", index / 20), 1));
    let shown = at_80_columns("map -f - --by rack", list(nodes));
    assert!(shown.lines().count() < 96, "{shown}");
    assert_eq!(shown.split("by rack").last().unwrap().matches('o').count(), 5000);
}
