//! Whom a message blames when a pod or group does not fit.

use super::{
    groups::{group, racks, whole},
    status::{holding, nomination},
    *,
};

/// The reason and the message of the last pod that does not fit, without the random ends of generated claims' names.
#[track_caller]
fn told(flags: &str, parts: &[Vec<Value>]) -> String {
    let report = claimant(&format!("simulate -f - -o json{flags}"), list(parts.concat())).json();
    let waiting =
        report["pods"].as_array().unwrap().iter().rfind(|pod| pod["outcome"] != "allocated").unwrap();
    let text = format!("{}: {}", waiting["reason"].as_str().unwrap(), waiting["message"].as_str().unwrap());
    regex::Regex::new(r"-gpu-\w{5}").unwrap().replace_all(&text, "-gpu").into_owned()
}

#[track_caller]
fn assert_ends(message: &str, end: &str) {
    assert!(message.starts_with("DevicesInUse: ") && message.ends_with(end), "{message}");
}

fn on(node: &str, pod: Value) -> Value {
    with(pod, "spec.nodeName", node)
}

fn gang(size: usize) -> Vec<Value> {
    group("g", size, json!({"claimant/group-size": size.to_string()}))
}

#[test]
fn a_pods_own_claim_is_no_holder_to_wait_for() {
    let entries = json!([{"name": "first", "resourceClaimName": "first"}, {"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
    let unbound = with(pod("p"), "spec.resourceClaims", entries);
    for pod in [on("a", unbound.clone()), unbound] {
        let own = vec![holding("default", "first", "a", "gpu-0"), pod];
        assert_ends(
            &told("", &[cluster(1), own.clone()]),
            "1 in use). Those in use are the pod's own, in claim first.",
        );
        assert_ends(
            &told("", &[cluster(2), own.clone(), vec![holding("ml", "secret", "a", "gpu-1")]]),
            "Held by 1 claim in another namespace. Some of those in use are the pod's own, in claim first.",
        );
        let input = list([cluster(1), own].concat());
        let shown = claimant("explain p -f -", &input).stdout;
        assert!(shown.contains("(held by the pod itself)") && !shown.contains("Free devices"), "{shown}");
        let report = claimant("explain p -f - -o json", &input).json();
        let loss = &report["diagnosis"]["requests"][0]["alternatives"][0]["losses"][0];
        assert_eq!([&loss["holders"], &loss["ownHolders"]], [&Value::Null, &json!({"default/first": "pod"})]);
    }
}

#[test]
fn members_that_compete_are_not_each_others_holders() {
    assert_ends(&told("", &[cluster(2), gang(3)]), "2 in use). Those in use go to pods of the same group.");
    assert!(!told(" --node a", &[cluster(2), gang(3)]).contains("Held by"));
}

#[test]
fn a_running_member_is_no_holder_to_wait_for() {
    let members = |pins_last: bool| {
        let mut members = gang(2);
        members[0] = on("a", members[0].take());
        if pins_last {
            members[1] = on("a", members[1].take());
        }
        members
    };
    for (flags, pins_last) in [("", false), (" --node a", false), ("", true)] {
        assert_ends(
            &told(flags, &[cluster(1), members(pins_last)]),
            "1 in use). Those in use go to pods of the same group.",
        );
    }
    let mut members = whole("g", 3);
    members[0] = on("r0-0", members[0].take());
    assert_ends(
        &told("", &[racks(&[3]), vec![on("r0-1", pod("notebook"))], members]),
        "held by: pod notebook. The group has some of the devices there already.",
    );
}

#[test]
fn a_pods_own_placeholder_is_not_said_to_save_for_another() {
    let mut members = gang(2);
    members[1]["metadata"]["name"] = "large".into();
    members[1]["metadata"]["uid"] = "7".into();
    let freed = holding("claimant-system", "claimant-saved-7-0", "a", "gpu-0");
    let freed = with(freed, "metadata.labels", json!({"claimant/saved-for": "7"}));
    let saved = vec![nomination("claimant-system", "a", &["gpu-0"]), freed];
    assert_ends(
        &told("", &[cluster(1), saved, members]),
        "1 in use). Those in use go to pods of the same group.",
    );
}

#[test]
fn a_placeholder_is_no_holder_to_end() {
    let saved = vec![nomination("claimant-system", "a", &["gpu-0"])];
    assert_ends(
        &told("", &[cluster(2), saved.clone(), gang(2)]),
        "the cluster has 1. Some devices there are saved for a pod that waits for them.",
    );
    let shown = claimant("explain p -f -", list([cluster(1), saved, vec![pod("p")]].concat())).stdout;
    assert!(shown.contains("Wait for the pod that the devices are saved for."), "{shown}");
}

/// Sets a field of the spec of these nodes.
fn with_spec(mut objects: Vec<Value>, nodes: &[&str], field: &str, value: Value) -> Vec<Value> {
    let is_named = |object: &&mut Value| {
        object["kind"] == "Node" && nodes.iter().any(|name| object["metadata"]["name"] == *name)
    };
    objects.iter_mut().filter(is_named).for_each(|node| node["spec"][field] = value.clone());
    objects
}

fn tainted(objects: Vec<Value>, nodes: &[&str]) -> Vec<Value> {
    with_spec(objects, nodes, "taints", json!([{"key": "repair", "effect": "NoSchedule"}]))
}

fn cordoned(objects: Vec<Value>, nodes: &[&str]) -> Vec<Value> {
    let taints = json!([{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]);
    with_spec(with_spec(objects, nodes, "taints", taints), nodes, "unschedulable", true.into())
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.starts_with("DevicesInUse: ") && message.contains(words), "{message}");
}

#[test]
fn a_pod_is_told_of_the_tainted_node_that_would_take_it() {
    // The first tainted node has no devices, so its taint is not the cause.
    let nodes = || [cluster(1), tainted(node("b", 0).into(), &["b"]), node("c", 1).into()].concat();
    let pods = vec![pinned("holder"), pod("p")];
    assert_says(
        &told("", &[tainted(nodes(), &["c"]), pods.clone()]),
        "The pod would fit but for the taint repair:NoSchedule of node c. On a: ",
    );
    assert_says(
        &told("", &[cordoned(nodes(), &["c"]), pods.clone()]),
        "would fit but for the cordon of node c.",
    );

    let full = told("", &[tainted(nodes(), &["c"]), vec![holding("ml", "other", "c", "gpu-0")], pods]);
    assert!(!full.contains("would fit"), "{full}");
    let too_large =
        with(pod("p"), "spec.containers", json!([{"name": "main", "resources": {"requests": {"cpu": 9}}}]));
    let elsewhere = with(pod("p"), "spec.nodeSelector.zone", "x");
    for pod in [too_large, elsewhere] {
        assert!(!told("", &[tainted(nodes(), &["c"]), vec![pod]]).contains("would fit"));
    }
}

#[test]
fn a_group_is_told_of_a_tainted_node_that_it_needs() {
    // Rack r0 is too small even with its tainted node.
    let of_rack = |nodes| told("", &[nodes, vec![on("r1-0", pod("notebook"))], whole("g", 3)]);
    assert_says(
        &of_rack(tainted(racks(&[2, 4]), &["r0-0", "r1-2"])),
        "has 2. It would fit in r1 but for the taint repair:NoSchedule of node r1-2. The other devices",
    );
    assert_says(
        &of_rack(cordoned(racks(&[2, 4]), &["r1-2"])),
        "It would fit in r1 but for the cordon of node r1-2.",
    );
    assert!(!of_rack(tainted(racks(&[2, 3]), &["r0-0", "r1-2"])).contains("would fit"));

    assert_says(
        &told("", &[tainted(racks(&[4]), &["r0-1", "r0-2", "r0-3"]), gang(3)]),
        "It would fit but for the taint repair:NoSchedule of node r0-2, and the taints or cordons of other nodes.",
    );
}
