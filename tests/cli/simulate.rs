use std::collections::BTreeSet;

use insta::assert_snapshot;

use super::*;

fn simulate(flags: &str, gpus: usize, more: impl IntoIterator<Item = Value>) -> Ran {
    claimant(format!("simulate -f - -o json {flags}").trim_end(), list(cluster(gpus).into_iter().chain(more)))
}

fn asking(pod: Value, cpu: u32) -> Value {
    with(pod, "spec.containers", json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]))
}

#[test]
fn the_examples_read_well() {
    for (name, path, status) in
        [("cluster", "gpu-cluster", 1), ("partitions", "partitions.yaml", 1), ("shares", "shares.yaml", 0)]
    {
        let ran = claimant(&format!("simulate -f examples/{path}"), "");
        assert_eq!((ran.status, ran.stderr.as_str()), (status, ""));
        assert_snapshot!(name, ran.stdout);
    }
}

#[test]
fn pods_go_by_priority_then_age_then_input_order() {
    let created = |name, time: &str| with(pinned(name), "metadata.creationTimestamp", time);
    let pods = [
        pinned("unborn-z"),
        created("young", "2025-06-01T00:00:00Z"),
        pinned("unborn-a"),
        created("old", "2025-01-01T00:00:00Z"),
        with(pinned("urgent"), "spec.priority", 10),
    ];
    let ran = simulate("", 4, pods);
    assert_eq!(ran.each("name"), ["urgent", "old", "young", "unborn-z", "unborn-a"]);
    assert_eq!(ran.each("reason"), ["Allocated", "Allocated", "Allocated", "Allocated", "DevicesInUse"]);
    let device = |claims: &Value| claims[0]["allocation"]["devices"]["results"][0]["device"].to_string();
    assert_eq!(ran.each("claims")[..4].iter().map(device).collect::<BTreeSet<_>>().len(), 4);
    assert!(ran.each("decisionMicros").iter().all(|micros| micros.as_u64() > Some(0)));
    assert_eq!(ran.status, 1);
}

#[test]
fn pods_that_name_one_claim_share_its_device() {
    let entries = json!([{"name": "gpu", "resourceClaimName": "ours"}]);
    let user = |name| with(pinned(name), "spec.resourceClaims", entries.clone());
    let ran = simulate("", 1, [object("ResourceClaim", "ours", one_gpu()), user("first"), user("second")]);
    let claims = ran.each("claims");
    assert_eq!((ran.status, &claims[0]), (0, &claims[1]));
    assert_eq!(claims[0][0]["name"], "ours");
}

#[test]
fn each_share_gets_a_uuid_of_its_own() {
    let claims = claimant("simulate -f examples/shares.yaml -o json", "").each("claims");
    let id = |claims: &Value| {
        uuid::Uuid::parse_str(claims[0]["allocation"]["devices"]["results"][0]["shareID"].as_str().unwrap())
    };
    assert_eq!(claims.iter().map(|claims| id(claims).unwrap()).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn only_a_pod_without_a_node_may_wait_for_binding_conditions() {
    let [host, slice] = node("b", 0);
    let slice = with(slice, "spec.devices", json!([{"name": "far", "bindingConditions": ["Attached"]}]));
    let pods = [with(pod("pinned"), "spec.nodeName", "b"), pod("unbound")];
    let ran = simulate(
        "--node b --ignore-node-taints",
        0,
        [with(host, "spec.unschedulable", true), slice].into_iter().chain(pods),
    );
    assert_eq!(ran.each("reason"), ["BindingRequired", "Allocated"]);
}

#[test]
fn finished_and_claimless_pinned_pods_are_left_out_and_only_the_latter_is_load() {
    let finished = with(asking(pinned("finished"), 8), "status.phase", "Succeeded");
    let load = asking(object("Pod", "load", json!({"nodeName": "a"})), 6);
    let plain = |name| asking(object("Pod", name, json!({})), 2);
    let ran = simulate("", 1, [plain("fits"), plain("late"), finished, load]);
    assert_eq!(ran.each("name"), ["fits", "late"]);
    assert_eq!(ran.each("reason"), ["Allocated", "InsufficientResources"]);
    assert_eq!(ran.each("node"), [json!("a"), Value::Null]);
    let left = &ran.json()["nodes"][0];
    assert_eq!(left["resources"]["cpu"], json!({"free": "0", "total": "8"}));
    assert_eq!(left["devices"]["gpu.example.com"], json!({"free": "1", "total": "1"}));
}

#[test]
fn the_config_decides_between_packing_and_spreading() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("scoring.yaml");
    let flag = format!("--config {}", config.display());
    let objects = || node("b", 2).into_iter().chain([pod("first"), pod("second")]);
    assert_eq!(simulate("", 2, objects()).each("node"), ["a", "a"]);

    std::fs::write(&config, "\u{feff}scoring:\r\n  strategy: LeastAllocated\r\n").unwrap();
    assert_eq!(simulate(&flag, 2, objects()).each("node"), ["a", "b"]);

    std::fs::write(&config, "scoring: {strategy: Least}").unwrap();
    simulate(&flag, 2, objects()).assert_refused(&["scoring.yaml", "scoring.strategy", "Least"]);
}

#[test]
fn a_topology_object_rules_out_a_node_whose_zones_are_too_small() {
    let zone = |name| {
        let cpu = json!({"name": "cpu", "capacity": 4, "allocatable": 4, "available": 4});
        json!({"name": name, "type": "Node", "resources": [cpu]})
    };
    let topology = json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "metadata": {"name": "a"},
        "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
        "zones": [zone("node-0"), zone("node-1")],
    });
    let guaranteed = json!([{"name": "main", "resources": {"limits": {"cpu": 6, "memory": "1Gi"}}}]);
    let wide = with(pod("wide"), "spec.containers", guaranteed);
    assert_eq!(simulate("", 1, [wide.clone()]).each("reason"), ["Allocated"]);
    assert_eq!(simulate("", 1, [wide, topology]).each("reason"), ["TopologyMismatch"]);
}

#[test]
fn a_missing_node_is_named() {
    let ran = simulate("--node nowhere", 1, [pod("p")]);
    assert_eq!((ran.status, ran.each("message")), (1, vec!["There is no Node named nowhere.".into()]));
}

#[test]
fn input_without_pods_says_what_it_had_instead() {
    let ran = simulate(
        "",
        1,
        [json!({"apiVersion": "example.com/v1", "kind": "Job", "spec": {"containers": [{}]}})],
    );
    assert_eq!((ran.status, ran.each("name").len()), (1, 0));
    assert!(ran.stderr.contains("no Pod") && ran.stderr.contains("the pods of Job"), "{}", ran.stderr);
}

#[test]
fn a_node_whose_kubelet_would_take_the_cpus_from_the_gpus_zone_comes_first() {
    let mut objects = cluster(0);
    // The first would win by its name, and as the fuller.
    for (name, zone, gpus) in [("apart", 1, 1), ("close", 0, 2)] {
        let [node, mut slice] = node(name, gpus);
        for device in slice["spec"]["devices"].as_array_mut().unwrap() {
            device["attributes"] = json!({"resource.kubernetes.io/numaNode": {"int": zone}});
        }
        let resources = json!([{"name": "cpu", "available": 4}, {"name": "memory", "available": "8Gi"}]);
        let topology = json!({
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": name},
            "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
            "zones": (["node-0", "node-1"].map(|name| json!({"name": name, "type": "Node", "resources": resources}))),
        });
        objects.extend([node, slice, topology]);
    }
    let guaranteed = json!([{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}]);
    objects.push(with(pod("p"), "spec.containers", guaranteed));
    assert_eq!(claimant("simulate -f - -o json", list(objects)).each("node"), ["close"]);
}
