//! Files that no API server has seen.

use super::*;

fn simulate(objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant("simulate -f - -o json", list(objects))
}

/// The usual cluster, with the field at `path` set in the object at `position`.
fn cluster_with(position: usize, path: &str, value: Value) -> Vec<Value> {
    let mut objects = cluster(1);
    objects[position] = with(objects[position].take(), path, value);
    objects
}

#[test]
fn a_misplaced_field_is_the_error_of_its_pods_and_has_its_line() {
    let flat = json!([{"name": "gpu", "deviceClassName": "gpu"}]);
    for (objects, words) in [
        (cluster_with(1, "spec.spec.tolerations", json!([])), "spec.spec.tolerations: unknown field"),
        (cluster_with(1, "spec.spec.devices.requests", flat), "belongs under `exactly`"),
        (cluster_with(0, "spec.driverName", json!("x")), "spec.driverName: unknown field"),
    ] {
        let ran = simulate(objects.iter().cloned().chain([pinned("p")]));
        assert_eq!((ran.status, ran.each("outcome")), (1, vec!["error".into()]));
        assert!(ran.each("message")[0].to_string().contains(words), "{}", ran.stdout);
        assert!(ran.stderr.contains("line 1") && ran.stderr.contains(words), "{}", ran.stderr);
        simulate(objects).assert_refused(&[words]);
    }
}

#[test]
fn an_invalid_slice_or_pod_stops_the_reading() {
    let devices = json!([{"name": "gpu", "attributes": {"firmware": {"version": "6.10.5.1"}}}]);
    simulate(cluster_with(3, "spec.devices", devices))
        .assert_refused(&["attributes.firmware.version", "semantic"]);
    let containers = json!([{"name": "main", "resources": {"claims": [{"name": "gpus"}]}}]);
    simulate([with(pod("p"), "spec.containers", containers)])
        .assert_refused(&["containers[0].resources.claims[0]", "gpus"]);
}

#[test]
fn a_dump_from_a_newer_cluster_opens() {
    let newer = |object| with(with(object, "metadata.resourceVersion", "7"), "spec.selector", "new");
    let ran = simulate(cluster(1).into_iter().chain([pinned("p")]).map(newer));
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
}

#[test]
fn no_objects_at_all_is_an_error() {
    claimant("simulate -f -", "# nothing\n").assert_refused(&["no object"]);
    claimant("simulate -f - -f examples/shares.yaml", "").assert_refused(&["standard input", "no object"]);
    assert_eq!(claimant("simulate -f - -f examples/shares.yaml", list([])).status, 0);
}

#[test]
fn without_nodes_the_slices_name_them() {
    let containers = json!([{"name": "main", "resources": {"requests": {"cpu": 1}}}]);
    let objects = cluster(1).into_iter().filter(|object| object["kind"] != "Node");
    let ran = simulate(objects.chain([with(pod("p"), "spec.containers", containers)]));
    assert_eq!((ran.status, ran.each("node")), (0, vec!["a".into()]));
    assert!(ran.stderr.contains("the input has no Node"), "{}", ran.stderr);
}

#[test]
fn a_template_in_another_namespace_is_pointed_out() {
    for pod in [pod("p"), pinned("p")] {
        let ran = simulate(cluster_with(1, "metadata.namespace", json!("ml")).into_iter().chain([pod]));
        let message = ran.each("message")[0].to_string();
        assert!(
            message.contains("in namespace default") && message.contains("one in namespace ml"),
            "{message}"
        );
    }
}

#[test]
fn a_pod_has_the_priority_of_its_class() {
    let class = |name, value, default| json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value, "globalDefault": default});
    let of = |class| with(pinned(class), "spec.priorityClassName", class);
    let stated = with(of("high"), "spec.priority", -5);
    let pods = [
        with(stated, "metadata.name", "stated"),
        of("missing"),
        of("low"),
        pinned("default"),
        of("high"),
        of("system-node-critical"),
    ];
    let ran = simulate(cluster(1).into_iter().chain(pods).chain([
        class("high", 9, false),
        class("usual", 5, true),
        class("low", 1, false),
    ]));
    assert_eq!(ran.each("name"), ["system-node-critical", "high", "default", "low", "missing", "stated"]);
    assert!(ran.stderr.contains("PriorityClass missing"), "{}", ran.stderr);
}

#[test]
fn a_huge_value_is_quoted_in_part() {
    let huge = json!("9x".repeat(500_000));
    let in_slice =
        cluster_with(3, "spec.devices", json!([{"name": "gpu", "capacity": {"memory": {"value": huge}}}]));
    for (objects, cause) in [
        (in_slice, "not a quantity"),
        (vec![with(pod("p"), "spec.priority", huge.clone())], "expected i32"),
        (vec![with(pod("p"), "metadata.name", huge)], "at most 253"),
    ] {
        let ran = simulate(objects);
        ran.assert_refused(&["…", cause]);
        assert!(ran.stderr.len() < 1200, "{}", ran.stderr.len());
    }
}
