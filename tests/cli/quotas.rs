//! ResourceQuotas in `simulate` and `explain`.

use super::{Value, claimant, cluster, groups::group, json, list, object, one_gpu, pod, with};

const DEVICES: &str = "gpu.deviceclass.resource.k8s.io/devices";

fn quota(resource: &str, hard: u64, used: u64) -> Value {
    let quota = with(object("ResourceQuota", "team", json!({"hard": {resource: hard}})), "apiVersion", "v1");
    with(quota, "status.used", json!({resource: used}))
}

fn sized(name: &str, size: usize) -> Vec<Value> {
    group(name, size, json!({"claimant/group-size": size.to_string()}))
}

fn reasons(parts: &[Vec<Value>]) -> Vec<Value> {
    claimant("simulate -o json -f -", list(parts.concat())).each("reason")
}

#[test]
fn the_quota_goes_to_the_first_that_fits_it_and_the_cluster() {
    let pods = [sized("vast", 5), sized("first", 3), sized("second", 2), vec![pod("small")]].concat();
    let expected =
        [vec!["QuotaExceeded"; 5], vec!["Allocated"; 3], vec!["QuotaExceeded"; 2], vec!["Allocated"]]
            .concat();
    assert_eq!(reasons(&[cluster(8), vec![quota(DEVICES, 4, 0)], pods]), expected);
}

#[test]
fn a_pod_that_is_yet_to_be_created_is_charged_too() {
    let pods = vec![quota("pods", 3, 2), pod("a"), pod("b")];
    assert_eq!(reasons(&[cluster(8), pods]), ["Allocated", "QuotaExceeded"]);
}

#[test]
fn a_quota_with_scopes_refuses_nothing() {
    let scoped = with(quota("pods", 0, 0), "spec.scopes", json!(["Terminating"]));
    assert_eq!(reasons(&[cluster(1), vec![scoped, pod("a")]]), ["Allocated"]);
}

#[test]
fn the_unallocated_claim_of_a_gated_pod_counts_as_free() {
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "stuck", "uid": "u", "controller": true}]);
    let claim = with(object("ResourceClaim", "stuck-gpu", one_gpu()), "metadata.ownerReferences", owner);
    let claim = with(claim, "metadata.annotations", json!({"resource.kubernetes.io/pod-claim-name": "gpu"}));
    let stuck =
        with(with(pod("stuck"), "metadata.uid", "u"), "spec.nodeSelector", json!({"absent": "label"}));
    let gated = with(stuck.clone(), "spec.schedulingGates", json!([{"name": "claimant/placement"}]));
    for (holder, expected) in [(gated, "Allocated"), (stuck, "QuotaExceeded")] {
        let objects = vec![quota(DEVICES, 1, 1), claim.clone(), holder, pod("next")];
        assert_eq!(reasons(&[cluster(1), objects])[1], expected);
    }
}

#[test]
fn half_made_jobs_are_named() {
    let told = json!([{"type": "claimant/DevicesAllocated", "status": "False", "reason": "GroupIncomplete"}]);
    let halves = ["x", "y"].map(|name| with(sized(name, 2).remove(0), "status.conditions", told.clone()));
    let job = object("Job", "x", json!({"parallelism": 2, "template": {"spec": pod("")["spec"]}}));
    let job = with(with(job, "apiVersion", "batch/v1"), "metadata.resourceVersion", "1");
    let input = list([cluster(4), vec![quota("pods", 2, 2), job], halves.into()].concat());
    let said = claimant("explain job/x -o json -f -", input).json()["causes"][0]["message"].to_string();
    assert!(
        said.contains("half made") && said.contains("group x, group y") && said.contains("Kueue"),
        "{said}"
    );
}
