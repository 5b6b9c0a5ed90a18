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
    assert_ends(&told("", &[cluster(1), saved, members]), "1 in use). Those in use are saved for this pod.");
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
