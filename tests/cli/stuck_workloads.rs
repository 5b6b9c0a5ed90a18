//! `explain` of a workload or selector, and the causes outside the allocator.

use insta::assert_snapshot;

use super::*;

fn stored(object: Value) -> Value {
    let uid = format!("uid-{}", object["metadata"]["name"].as_str().unwrap());
    with(with(object, "metadata.resourceVersion", "7"), "metadata.uid", uid)
}

fn owned(object: Value, kind: &str, name: &str) -> Value {
    let owner = json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": "owner", "controller": true}]);
    with(object, "metadata.ownerReferences", owner)
}

fn job(name: &str, pods: u64) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod("")["spec"]});
    with(object("Job", name, json!({"parallelism": pods, "template": template})), "apiVersion", "batch/v1")
}

fn quota(resource: &str, used: u64) -> Value {
    let quota = with(object("ResourceQuota", "team", json!({"hard": {resource: 2}})), "apiVersion", "v1");
    with(quota, "status.used", json!({resource: used}))
}

fn explain(arguments: &str, gpus: usize, objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant(&format!("explain {arguments} -f -"), list(cluster(gpus).into_iter().chain(objects)))
}

fn reasons(report: &Value) -> Vec<&str> {
    report["causes"].as_array().unwrap().iter().map(|cause| cause["reason"].as_str().unwrap()).collect()
}

#[test]
fn pods_with_one_cause_are_told_once() {
    let input = list(cluster(0).into_iter().chain([job("train", 5), pod("other")]));
    assert_snapshot!(at_80_columns("explain job/train -f -", input));
    for subject in ["jobs/train", "Job.batch/train", "-l app=train"] {
        let summary = explain(&format!("{subject} -o json"), 0, [job("train", 5), pod("other")]).json();
        assert_eq!(summary["groups"].as_array().unwrap().len(), 1);
        assert_eq!(summary["groups"][0]["pods"].as_array().unwrap().len(), 5);
    }
}

#[test]
fn owners_are_followed() {
    let run = owned(stored(job("nightly-1", 1)), "CronJob", "nightly");
    let pods = [owned(pod("a"), "Job", "nightly-1"), owned(pod("b"), "ReplicaSet", "web-5d8f"), pod("c")];
    let template = json!({"jobTemplate": {"spec": job("x", 1)["spec"]}});
    let cron = with(stored(object("CronJob", "nightly", template)), "apiVersion", "batch/v1");
    let web = json!({"replicas": 1, "template": job("x", 1)["spec"]["template"]});
    let web = with(stored(object("Deployment", "web", web)), "apiVersion", "apps/v1");
    let objects: Vec<_> = [run, cron, web].into_iter().chain(pods).collect();
    for (subject, pod) in [("cj/nightly", "default/a"), ("deploy/web", "default/b")] {
        let summary = explain(&format!("{subject} -o json"), 1, objects.clone()).json();
        assert_eq!(summary["groups"][0]["pods"], json!([pod]));
    }
}

#[test]
fn the_pods_of_a_job_set_and_a_leader_worker_set_are_found() {
    let spec = &job("", 2)["spec"];
    let job_set = json!({"replicatedJobs": [{"name": "workers", "replicas": 2, "template": {"spec": spec}}]});
    let leader_worker =
        json!({"replicas": 1, "leaderWorkerTemplate": {"size": 3, "workerTemplate": spec["template"]}});
    let objects = [
        with(object("JobSet", "train", job_set), "apiVersion", "jobset.x-k8s.io/v1alpha2"),
        with(object("LeaderWorkerSet", "serve", leader_worker), "apiVersion", "leaderworkerset.x-k8s.io/v1"),
    ];
    for (subject, pods) in [("js/train", 4), ("lws/serve", 3)] {
        let summary = explain(&format!("{subject} -o json"), 0, objects.clone()).json();
        assert_eq!(summary["groups"][0]["pods"].as_array().unwrap().len(), pods, "{summary}");
    }
}

#[test]
fn a_workload_says_why_it_makes_no_pods() {
    let summary = |objects: Vec<Value>| explain("job/train -o json", 1, objects).json();
    let train = stored(job("train", 1));
    assert_eq!(reasons(&summary(vec![with(train.clone(), "spec.suspend", true)])), ["Suspended"]);
    assert_eq!(reasons(&summary(vec![train.clone(), quota("pods", 2)])), ["QuotaExceeded"]);
    assert_eq!(reasons(&summary(vec![train, quota("pods", 1)])), ["PodsNotCreated"]);
}

#[test]
fn a_pod_that_fits_says_what_else_holds_it_back() {
    let report = |objects: Vec<Value>| explain("p -o json", 1, objects).json();
    let devices = "gpu.deviceclass.resource.k8s.io/devices";
    assert_eq!(reasons(&report(vec![pinned("p"), quota(devices, 2)])), ["QuotaExceeded"]);
    assert!(reasons(&report(vec![pinned("p"), quota(devices, 1)])).is_empty());
    assert_eq!(reasons(&report(vec![stored(pod("p"))])), ["NotScheduled"]);
    let gated = with(pod("p"), "spec.schedulingGates", json!([{"name": "example.com/queue"}]));
    assert_snapshot!(at_80_columns("explain p -f -", list(cluster(1).into_iter().chain([gated]))));
}

#[test]
fn a_deferred_pod_is_judged_on_its_node() {
    let deferred = with(pod("p"), "metadata.annotations", json!({"claimant/pinned-node": "a"}));
    let deferred = with(deferred, "spec.schedulerName", "claimant");
    let report = explain("p -o json", 0, node("b", 1).into_iter().chain([deferred])).json();
    assert_eq!([&report["state"], &report["node"]], ["waiting", "a"]);
    assert_eq!(reasons(&report), ["Deferred"]);
}

#[test]
fn saved_devices_are_in_the_way_of_others_only() {
    let result = json!({"request": "saved", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"});
    let devices = json!({"devices": {"results": [result]}});
    let nomination = json!({
        "namespace": "default", "pods": [{"name": "big", "uid": "uid-big", "node": "a"}], "priority": 0,
        "created": "2026-01-01T00:00:00Z", "means": "await", "devices": devices, "victims": [], "displaces": [],
    });
    let metadata = json!({
        "name": "claimant-saved-uid-big", "namespace": "claimant-system", "labels": {"claimant/saved-for": "uid-big"},
        "annotations": {"claimant/saved-for-pod": "default/big", "claimant/nomination": nomination.to_string()},
    });
    let placeholder = stored(with(object("ResourceClaim", "", one_gpu()), "metadata", metadata));
    let objects = [pinned("small"), stored(pinned("big")), placeholder];
    assert_eq!(explain("big -o json", 1, objects.clone()).json()["state"], "fits");
    assert_eq!(explain("small -o json", 1, objects.clone()).json()["state"], "waiting");
    let simulated = claimant("simulate -f - -o json", list(cluster(1).into_iter().chain(objects)));
    assert_eq!(simulated.each("name"), ["small", "big"]);
    assert_eq!(simulated.each("outcome"), ["unallocatable", "allocated"]);
}

#[test]
fn a_slip_gets_the_nearest_name() {
    let refused = |subject, hint| explain(subject, 1, [job("train", 1)]).assert_refused(&[hint]);
    refused("job/trian", "did you mean train?");
    refused("jbo/train", "did you mean job/train?");
    refused("trian-0", "did you mean train-0?");
}

#[test]
fn a_namespace_may_be_named_like_a_kind() {
    let report = explain("jobs/p -o json", 1, [with(pod("p"), "metadata.namespace", "jobs")]).json();
    assert_eq!([&report["namespace"], &report["name"]], ["jobs", "p"]);
}
