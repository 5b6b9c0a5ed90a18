//! `simulate --clone-node` and `--drain`.

use insta::assert_snapshot;

use super::*;

/// Node `a`, whose only GPU the pod `old` has.
fn busy() -> Vec<Value> {
    let old = object(
        "Pod",
        "old",
        json!({"nodeName": "a", "resourceClaims": [{"name": "gpu", "resourceClaimName": "held"}]}),
    );
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"resource": "pods", "name": "old"}]});
    cluster(1)
        .into_iter()
        .chain([old, with(object("ResourceClaim", "held", one_gpu()), "status", status)])
        .collect()
}

fn simulate(flags: &str, more: impl IntoIterator<Item = Value>) -> Ran {
    claimant(&format!("simulate -f - {flags}"), list(busy().into_iter().chain(more)))
}

#[test]
fn copies_are_empty_and_have_pools_of_their_own() {
    let pods = || ["p", "q", "r"].map(pod);
    let ran = simulate("--clone-node a=1 --clone-node a=1 -o json", pods());
    assert_eq!(ran.each("node"), [json!("a"), json!("a-copy-1"), json!("a-copy-2"), Value::Null]);
    assert_eq!(ran.each("claims")[2][0]["allocation"]["devices"]["results"][0]["pool"], "a-copy-2");
    let table = simulate("--clone-node a=3", pods()).stdout;
    assert!(table.lines().all(|line| line.len() <= 80));
    assert_snapshot!(table);
}

#[test]
fn a_pool_that_spans_nodes_is_not_copied() {
    let pool = json!({"name": "fabric", "generation": 1, "resourceSliceCount": 1});
    let spec =
        json!({"driver": "gpu.example.com", "allNodes": true, "pool": pool, "devices": [{"name": "far"}]});
    let more = ["p", "q", "r", "s"].map(pod).into_iter().chain([object("ResourceSlice", "fabric", spec)]);
    let ran = simulate("--clone-node a=2 -o json", more);
    assert_eq!(ran.each("outcome"), ["allocated", "allocated", "allocated", "allocated", "unallocatable"]);
}

#[test]
fn a_drained_nodes_pods_are_placed_anew_and_its_daemons_go() {
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true}]);
    let daemon = with(object("Pod", "daemon", json!({"nodeName": "a"})), "metadata.ownerReferences", owner);
    let more =
        || [daemon.clone(), object("Pod", "plain", json!({"nodeName": "a"}))].into_iter().chain(node("b", 1));
    let ran = simulate("--drain a -o json", more());
    assert_eq!(ran.each("name"), ["old", "plain"]);
    assert_eq!(ran.each("node"), ["b", "b"]);
    assert_eq!(ran.each("drainedFrom"), ["a", "a"]);
    assert_eq!(ran.each("claims")[0][0]["allocation"]["devices"]["results"][0]["pool"], "b");
    let table = simulate("--drain a", more()).stdout;
    assert!(table.lines().all(|line| line.len() <= 80));
    assert_snapshot!(table);
    assert_eq!(simulate("--drain a --drain b", more()).status, 1);
}

#[test]
fn a_wrong_node_or_count_is_refused() {
    let more = || node("gpu-7", 1);
    simulate("--drain gpu7", more()).assert_refused(&["did you mean gpu-7?"]);
    simulate("--clone-node gpu7=1", more()).assert_refused(&["did you mean gpu-7?"]);
    simulate("--clone-node a=10000 --clone-node gpu-7=1", more()).assert_refused(&["limit of 10,000"]);
    assert!(simulate("--clone-node a", more()).stderr.contains("expected NAME=COUNT"));
}
