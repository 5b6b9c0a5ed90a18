//! `--preemption`, `--without`, and what `explain` says of evictions.

use serde_json::{Value, json};

use super::{claimant, cluster, list, object, one_gpu, pinned, pod, with};

/// A pod that runs on one GPU of node `a`, with its claim.
pub fn holder(name: &str, priority: i32, device: usize) -> [Value; 2] {
    let spec = json!({"nodeName": "a", "priority": priority, "resourceClaims": [{"name": "gpu", "resourceClaimName": name}]});
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": format!("gpu-{device}")});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"resource": "pods", "name": name}]});
    [
        with(object("Pod", name, spec), "metadata.labels.app", "old"),
        with(object("ResourceClaim", name, one_gpu()), "status", status),
    ]
}

/// Node `a` is full with `low` and `middle`.
fn full(more: impl IntoIterator<Item = Value>) -> String {
    list(cluster(2).into_iter().chain(holder("low", 1, 0)).chain(holder("middle", 2, 1)).chain(more))
}

fn urgent(pod: Value) -> Value {
    with(pod, "spec.priority", 10)
}

fn budget(spec: Value) -> Value {
    let spec = with(spec, "selector.matchLabels.app", "old");
    with(object("PodDisruptionBudget", "old", spec), "apiVersion", "policy/v1")
}

fn victims(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"namespace": "default", "name": name})).collect()
}

#[test]
fn victims_are_gone_for_later_pods() {
    let input = full([pod("p"), pinned("q"), pod("r")].map(urgent));
    let ran = claimant("simulate -f - -o json --preemption", &input);
    assert_eq!(ran.each("name"), ["p", "q", "r"]);
    assert_eq!(ran.each("victims"), [victims(&["low"]), victims(&["middle"]), victims(&[])]);
    assert_eq!(ran.each("outcome"), ["allocated", "allocated", "unallocatable"]);
    let table = claimant("simulate -f - --preemption", &input).stdout;
    assert!(table.contains("Evicted") && table.contains("default/middle  default/q"), "{table}");

    let ran = claimant("simulate -f - -o json", &input);
    assert_eq!(ran.each("outcome")[..3], ["unallocatable"; 3]);
    assert!(ran.each("victims").iter().all(Value::is_null));
}

#[test]
fn a_pod_group_has_the_priority_of_its_class() {
    let class = with(
        with(object("PriorityClass", "high", Value::Null), "apiVersion", "scheduling.k8s.io/v1"),
        "value",
        10,
    );
    let spec = json!({"schedulingPolicy": {"basic": {}}, "priorityClassName": "high"});
    let group = with(object("PodGroup", "g", spec), "apiVersion", "scheduling.k8s.io/v1beta1");
    let member = with(pod("p"), "spec.schedulingGroup.podGroupName", "g");
    let ran = claimant("simulate -f - -o json --preemption", full([class, group, member]));
    assert_eq!(ran.each("victims")[0], victims(&["low"]), "{}", ran.stderr);
}

#[test]
fn a_budget_is_used_up_by_earlier_victims() {
    for spec in [json!({"maxUnavailable": 1}), json!({"minAvailable": "50%"})] {
        let ran = claimant(
            "simulate -f - -o json --preemption",
            full([budget(spec), urgent(pod("p")), urgent(pod("q"))]),
        );
        assert_eq!(ran.each("name"), ["p", "q", "middle"]);
        assert_eq!(ran.each("victims")[..2], [victims(&["low"]), victims(&[])]);
        assert!(ran.each("message")[1].to_string().contains("PodDisruptionBudget"), "{}", ran.stdout);
    }
}

#[test]
fn a_faulty_budget_is_refused() {
    for (spec, words) in [
        (json!({"minAvailable": "half"}), ["spec.minAvailable", "half"]),
        (json!({"maxUnavailable": -1}), ["spec.maxUnavailable", "-1"]),
        (json!({"minAvailble": 1}), ["minAvailble", "minAvailable?"]),
        (json!({"minAvailable": 1, "maxUnavailable": 1}), ["PodDisruptionBudget default/old", "both"]),
    ] {
        claimant("simulate -f - --preemption", full([budget(spec)])).assert_refused(&words);
    }
}

#[test]
fn a_priority_class_gives_its_policy() {
    for (policy, expected) in [("Never", victims(&[])), ("PreemptLowerPriority", victims(&["low"]))] {
        let class = json!({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10, "preemptionPolicy": policy});
        let pod = with(pod("p"), "spec.priorityClassName", "high");
        let job =
            with(object("Job", "j", json!({"template": {"spec": pod["spec"]}})), "apiVersion", "batch/v1");
        for wanting in [pod, job] {
            let ran = claimant("simulate -f - -o json --preemption", full([class.clone(), wanting]));
            assert_eq!(ran.each("victims")[0], expected);
        }
    }
}

#[test]
fn a_group_evicts_only_if_all_of_it_then_fits() {
    let group = |size: usize| {
        let member = move |index| {
            let pod = with(urgent(pod(&format!("p{index}"))), "metadata.labels.claimant/group", "g");
            with(pod, "metadata.annotations.claimant/group-size", size.to_string())
        };
        claimant("simulate -f - -o json --preemption", full((0..size).map(member)))
    };
    assert_eq!(group(2).each("outcome"), ["allocated"; 2]);
    assert_eq!(group(2).each("victims")[0].as_array().unwrap().len(), 2);
    assert_eq!(group(3).each("name")[3..], ["middle", "low"]);
}

#[test]
fn without_takes_pods_out_whatever_their_priority() {
    let input = full([pod("p")]);
    let ran = claimant("simulate -f - -o json --without default/middle", &input);
    assert_eq!((ran.status, ran.each("name")), (0, vec!["low".into(), "p".into()]));
    let report = claimant("explain p -f - -o json --without default/middle", &input).json();
    assert_eq!(report["allocations"][0]["allocation"]["devices"]["results"][0]["device"], "gpu-1");

    claimant("simulate -f - --without default/nobody", &input)
        .assert_refused(&["--without", "default/nobody"]);
    claimant("explain p -f - --without default/p", &input).assert_refused(&["--without", "default/p"]);
    assert!(claimant("simulate -f - --without middle", &input).stderr.contains("NAMESPACE/NAME"));
}

#[test]
fn explain_says_whose_eviction_would_help() {
    for wanting in [pod("p"), pinned("p")] {
        let input = full([urgent(wanting)]);
        assert_eq!(
            claimant("explain p -f - -o json", &input).json()["eviction"]["victims"],
            victims(&["low"])
        );
        assert!(
            claimant("explain p -f -", &input)
                .stdout
                .contains("on a after the eviction of 1 pod: default/low.")
        );
    }
    let protected = full([urgent(pod("p")), budget(json!({"maxUnavailable": 0}))]);
    assert!(claimant("explain p -f -", protected).stdout.contains("PodDisruptionBudget"));
    assert_eq!(claimant("explain p -f - -o json", full([pod("p")])).json()["eviction"], Value::Null);
}
