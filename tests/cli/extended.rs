//! A device plugin's GPUs in `status`, `simulate` and `explain`.

use super::{leader_settings::publishing, *};

const GPU: &str = "nvidia.com/gpu";

fn plugin_node(name: &str, resource: &str, gpus: u32) -> Value {
    with(object("Node", name, json!({})), "status.allocatable", json!({"cpu": 8, resource: gpus}))
}

fn asking(name: &str, gpus: u32) -> Value {
    object("Pod", name, json!({"containers": [{"name": "main", "resources": {"limits": {GPU: gpus}}}]}))
}

/// Of twelve GPUs, three are held and four are on a node that is down.
fn objects() -> Vec<Value> {
    let down =
        with(plugin_node("c", GPU, 4), "status.conditions", json!([{"type": "Ready", "status": "False"}]));
    let down = with(down, "spec.unschedulable", true);
    let holder = with(asking("holder", 3), "spec.nodeName", "b");
    let finished = with(with(asking("finished", 4), "spec.nodeName", "a"), "status.phase", "Succeeded");
    vec![plugin_node("a", GPU, 4), plugin_node("b", GPU, 4), down, holder, finished]
}

fn class_names(arguments: &str, input: &str) -> Vec<Value> {
    let status = claimant(&format!("status -f - -o json{arguments}"), input).json();
    status["classes"].as_array().unwrap().iter().map(|class| class["name"].clone()).collect()
}

#[test]
fn status_has_a_row_with_its_holders_and_who_waits() {
    let status =
        claimant("status -f - -o json", list(objects().into_iter().chain([asking("large", 5)]))).json();
    let row = json!({"name": GPU, "total": 12, "free": 5, "partlyFree": 0, "allocated": 3, "saved": 0, "tainted": 0,
                     "unavailable": 4, "wholeNodesFree": 1, "largestPod": 4});
    assert_eq!(status["classes"], json!([row]));
    assert_eq!(status["namespaces"], json!([{"name": "default", "classes": {GPU: 3}}]));
    assert_eq!(
        [&status["waiting"][0]["name"], &status["waiting"][0]["reason"]],
        ["large", "InsufficientResources"]
    );
}

#[test]
fn the_leader_or_the_flag_says_which_resources_count() {
    let nodes = [plugin_node("a", GPU, 4), plugin_node("b", "example.com/tpu", 4)];
    assert_eq!(class_names("", &list(nodes.clone())), [GPU]);
    let input =
        list(nodes.into_iter().chain([publishing(json!({"extendedResources": ["example.com/tpu"]}))]));
    assert_eq!(class_names("", &input), ["example.com/tpu"]);
    assert_eq!(class_names(" --extended-resources nvidia.com/gpu,example.com/tpu", &input).len(), 2);
    assert!(class_names(" --extended-resources=", &input).is_empty());
    for name in ["cpu", "example.com/", "a/b/c", "example.com/\"", "deviceclass.resource.kubernetes.io/gpu"] {
        let ran = claimant(&format!("status -f - --extended-resources {name}"), &input);
        assert!(
            ran.status == 2 && ran.stderr.contains("is not a device plugin's resource"),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn simulate_packs_them_and_says_what_is_left() {
    let input = list(objects().into_iter().chain([asking("one", 1), asking("three", 3)]));
    let ran = claimant("simulate -f - -o json", &input);
    assert_eq!(ran.each("node"), ["b", "a"]);
    assert_eq!(ran.each("extendedResources"), [json!({GPU: 1}), json!({GPU: 3})]);
    let capacity = &ran.json()["capacity"][GPU];
    assert_eq!([&capacity["total"], &capacity["allocated"]], [12.0, 7.0]);
    assert!(claimant("simulate -f -", &input).stdout.contains("allocated  3 nvidia.com/gpu"));
}

#[test]
fn explain_names_the_holder_to_evict() {
    let urgent =
        with(with(asking("urgent", 4), "spec.priority", 10), "spec.nodeSelector", json!({"pool": "b"}));
    let mut objects = objects();
    objects[1]["metadata"]["labels"] = json!({"pool": "b"});
    let explained = claimant("explain urgent -f - -o json", list(objects.into_iter().chain([urgent]))).json();
    assert_eq!(explained["reason"], "InsufficientResources");
    assert_eq!(explained["eviction"]["victims"][0]["name"], "holder");
}
