//! The settings that a leader has published, as a dump has them.

use super::*;

fn lease(annotations: Value) -> Value {
    let metadata = json!({"name": "claimant", "namespace": "claimant-system", "annotations": annotations});
    let spec = json!({"holderIdentity": "leader_1", "leaseTransitions": 3});
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
}

pub fn publishing(settings: impl ToString) -> Value {
    lease(json!({"claimant/settings": settings.to_string(), "claimant/settings-term": "3"}))
}

/// A pod that is pinned to a cordoned node, and so is served only under `--ignore-node-taints`.
fn on_a_cordoned_node(lease: Value) -> String {
    let mut objects = cluster(1);
    objects[2]["spec"]["unschedulable"] = true.into();
    list(objects.into_iter().chain([pinned("p"), lease]))
}

#[test]
fn each_command_follows_them_unless_a_flag_says_otherwise() {
    let input = on_a_cordoned_node(publishing(json!({"ignoreNodeTaints": true, "ofALaterRelease": 1})));
    assert_eq!(claimant("explain p -f - -o json", &input).json()["state"], "fits");
    assert_eq!(claimant("status -f - -o json", &input).json()["waiting"][0]["reason"], "NotServedYet");
    assert_eq!(claimant("simulate -f - -o json", &input).each("outcome"), ["allocated"]);
    let overridden = claimant("explain p -f - -o json --ignore-node-taints=false", &input);
    assert_eq!(overridden.json()["reason"], "NodeUnschedulable");
}

#[test]
fn a_lease_of_an_earlier_release_means_the_defaults() {
    let of_0_1_0 = json!({"claimant/guard-address": "10.0.0.1:8443"});
    let of_0_2_0 = json!({"claimant/secret-paths": "true", "claimant/guard-in-force": "true"});
    let taken_over =
        json!({"claimant/settings": r#"{"ignoreNodeTaints":true}"#, "claimant/settings-term": "2"});
    for annotations in [of_0_1_0, of_0_2_0, taken_over] {
        let ran = claimant("status -f - -o json", on_a_cordoned_node(lease(annotations)));
        assert_eq!(ran.stderr, "");
        assert_eq!(ran.json()["leader"]["state"], "leading");
        assert_eq!(ran.json()["waiting"][0]["reason"], "NodeUnschedulable");
    }
}

#[test]
fn settings_that_cannot_be_read_are_named_and_left_out() {
    for (settings, cause) in [
        ("{".to_owned(), "EOF"),
        (json!({"ignoreNodeTaints": true, "placement": "worst-fit"}).to_string(), "settings.placement"),
        (json!({"ignoreNodeTaints": true, "config": {"scorng": {}}}).to_string(), "scorng"),
        (json!({"ignoreNodeTaints": true, "padding": "x".repeat(20_000)}).to_string(), "16 KiB"),
    ] {
        let ran = claimant("explain p -f - -o json", on_a_cordoned_node(publishing(settings)));
        assert_eq!(ran.json()["reason"], "NodeUnschedulable");
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
        assert!(ran.stderr.contains("claimant/settings") && ran.stderr.contains(cause), "{}", ran.stderr);
    }
}

#[test]
fn a_leader_that_preempts_does_so_in_a_simulation() {
    let mut holder = object("ResourceClaim", "held", one_gpu());
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"});
    holder["status"] = json!({
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "low"}],
    });
    let low =
        with(pinned("low"), "spec.resourceClaims", json!([{"name": "gpu", "resourceClaimName": "held"}]));
    let rest = [holder, low, with(pod("high"), "spec.priority", 10), publishing(json!({"preemption": true}))];
    let input = list(cluster(1).into_iter().chain(rest));
    assert_eq!(claimant("simulate -f - -o json", &input).each("victims")[0][0]["name"], "low");
    assert_eq!(
        claimant("simulate -f - -o json --preemption=false", &input).each("outcome")[0],
        "unallocatable"
    );
}

#[test]
fn without_the_guard_only_a_dedicated_node_has_free_devices() {
    let settings = json!({"dedicatedNodesOnly": true});
    let mut objects = cluster(2);
    objects[2]["spec"]["taints"] =
        json!([{"key": "claimant/serve", "value": "true", "effect": "NoSchedule"}]);
    let input = list(objects.into_iter().chain(node("b", 1)).chain([publishing(settings)]));
    let class = &claimant("status -f - -o json", input).json()["classes"][0];
    assert_eq!([&class["free"], &class["unavailable"]], [2, 1]);
}
