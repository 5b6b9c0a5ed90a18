//! What the pods of workloads say of their groups.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    input::read,
    model::{Object, Pod},
};

fn pods(objects: Value) -> Vec<Pod> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, objects.to_string()).unwrap();
    let mut pods = Vec::new();
    read(&[file.path().into()], "default").unwrap().finish().unwrap().for_each_with_maker(|object, _| {
        if let Object::Pod(pod) = object {
            pods.push(pod);
        }
    });
    pods
}

/// For a group of 4, which `label` names unless it is empty.
fn template(label: &str) -> Value {
    json!({"metadata": {"labels": {"claimant/group": label}, "annotations": {"claimant/group-size": "4"}}, "spec": {}})
}

fn workload(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": "x"}, "spec": spec})
}

fn job_set(label: &str, order: &str) -> Value {
    let entry =
        |name| json!({"name": name, "template": {"spec": {"parallelism": 2, "template": template(label)}}});
    workload(
        "JobSet",
        json!({"replicatedJobs": [entry("a"), entry("b")], "startupPolicy": {"startupPolicyOrder": order}}),
    )
}

fn leader_worker_set(label: &str, policy: &str) -> Value {
    let templates = json!({"size": 4, "workerTemplate": template(label)});
    workload("LeaderWorkerSet", json!({"startupPolicy": policy, "leaderWorkerTemplate": templates}))
}

fn never_complete(pod: &Pod) -> Option<&str> {
    pod.scheduling().membership.as_ref().unwrap().never_complete.as_deref()
}

#[test]
fn pods_have_their_controllers_and_indexes() {
    let places = |workload| {
        let place =
            |pod: &Pod| format!("{} {}", pod.group_key().unwrap().name, pod.scheduling().index.unwrap());
        Vec::from_iter(pods(workload).iter().map(|pod| place(pod).replace("the group of ", "")))
    };
    assert_eq!(places(job_set("", "AnyOrder")), ["Job x-a-0 0", "Job x-a-0 1", "Job x-b-0 0", "Job x-b-0 1"]);
    assert_eq!(
        places(leader_worker_set("", "LeaderCreated")),
        [0, 1, 2, 3].map(|index| format!("replica 0 of LeaderWorkerSet x {index}"))
    );
}

#[test]
fn pods_share_what_is_equal() {
    let replicas = pods(workload("Deployment", json!({"replicas": 4, "template": template("")})));
    assert!(std::ptr::eq(replicas[0].scheduling(), replicas[3].scheduling()));
    let indexed = pods(leader_worker_set("g", "LeaderCreated"));
    assert!(Arc::ptr_eq(indexed[0].requirements(), indexed[3].requirements()));
}

#[test]
fn a_group_that_can_never_be_complete_says_why() {
    let set = |label, policy| {
        workload(
            "StatefulSet",
            json!({"replicas": 4, "podManagementPolicy": policy, "template": template(label)}),
        )
    };
    let job =
        |label| workload("Job", json!({"parallelism": 3, "completions": 4, "template": template(label)}));
    let mut in_stages = job_set("g", "AnyOrder");
    in_stages["spec"]["replicatedJobs"][1]["dependsOn"] = json!([{"name": "a", "status": "Complete"}]);
    for (objects, count, words) in [
        (set("", "OrderedReady"), 4, None),
        (job(""), 3, Some("Job x runs 3 pods at once")),
        (job("g"), 3, None),
        (workload("Deployment", json!({"template": template("")})), 1, Some("raise its replicas")),
        (job_set("", "AnyOrder"), 4, Some("label claimant/group")),
        (job_set("g", "AnyOrder"), 4, None),
        (job_set("g", "InOrder"), 4, None),
        (in_stages, 2, Some("creates b only once a has completed")),
        (leader_worker_set("", "LeaderCreated"), 4, None),
        (leader_worker_set("", "LeaderReady"), 4, None),
        (leader_worker_set("g", "LeaderCreated"), 4, None),
        (leader_worker_set("g", "LeaderReady"), 4, None),
    ] {
        let pods = pods(objects.clone());
        assert_eq!(pods.len(), count, "{objects}");
        for why in pods.iter().map(never_complete) {
            assert_eq!(why.is_some(), words.is_some(), "{objects}");
            assert!(why.unwrap_or_default().contains(words.unwrap_or_default()), "{why:?}");
        }
    }
}

#[test]
fn the_pods_of_a_dump_say_why_too() {
    let dump = |replicas: u32, phases: &[&str]| {
        let pod = |(ordinal, phase)| {
            let mut pod = template("");
            pod["kind"] = "Pod".into();
            pod["metadata"]["name"] = format!("x-{ordinal}").into();
            pod["metadata"]["ownerReferences"] =
                json!([{"kind": "StatefulSet", "name": "x", "controller": true}]);
            pod["status"] = json!({"phase": phase});
            pod
        };
        let set = workload("StatefulSet", json!({"replicas": replicas, "template": template("")}));
        let pods = pods(phases.iter().enumerate().map(pod).chain([set]).collect());
        Vec::from_iter(pods.iter().map(|pod| never_complete(pod).is_some()))
    };
    assert_eq!(dump(2, &["Pending"]), [true; 2]);
    assert_eq!(dump(4, &["Running"; 3]), [false; 4]);
}
