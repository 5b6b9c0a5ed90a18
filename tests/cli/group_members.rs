//! Which pods are one group, and which count toward its size.

use super::{
    Value,
    groups::{fates, group, in_one_rack, racks, simulate},
    json, object, pod, with,
};

/// A stored pod of this controller, in a group of `size` in one rack.
fn member(name: &str, size: usize, kind: &str, owner: &str) -> Value {
    let owner = json!({"kind": kind, "name": owner, "uid": owner, "controller": true});
    let metadata = json!({"name": name, "uid": name, "resourceVersion": "1", "ownerReferences": [owner]});
    with(with(pod(name), "metadata", metadata), "metadata.annotations", in_one_rack(size))
}

/// It needs no device, so it is only load, and is not listed.
fn on(pod: Value, node: &str, phase: &str) -> Value {
    with(with(pod, "spec", json!({"nodeName": node})), "status.phase", phase)
}

fn of_deployment(name: &str, size: usize, hash: &str) -> Value {
    with(
        member(name, size, "ReplicaSet", &format!("serve-{hash}")),
        "metadata.labels.pod-template-hash",
        hash,
    )
}

#[test]
fn the_finished_pods_of_an_earlier_run_do_not_count() {
    let run = |job: &str| {
        let labelled = |index| {
            with(member(&format!("{job}-{index}"), 3, "Job", job), "metadata.labels.claimant/group", "train")
        };
        Vec::from_iter((0..3).map(labelled))
    };
    let earlier = Vec::from_iter(run("monday").into_iter().map(|pod| on(pod, "r0-0", "Succeeded")));
    assert_eq!(fates(&simulate(&[racks(&[2]), earlier.clone(), run("tuesday")])), ["DevicesInUse"; 3]);
    assert_eq!(fates(&simulate(&[racks(&[2, 3]), earlier, run("tuesday")])), ["r1"; 3]);
}

#[test]
fn collected_pods_count_by_the_status_of_their_job() {
    let retry_after = |succeeded: usize| {
        let template = json!({"metadata": {"annotations": in_one_rack(3)}, "spec": pod("")["spec"]});
        let job = json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "uid": "train", "resourceVersion": "1"},
            "spec": {"parallelism": 3, "completions": 3, "template": template},
            "status": {"succeeded": succeeded, "failed": 1},
        });
        fates(&simulate(&[racks(&[1]), vec![job, member("retry", 3, "Job", "train")]]))
    };
    assert_eq!(retry_after(2), ["r0"]);
    // The Job makes another pod, and the two must start together.
    assert_eq!(retry_after(1), ["DevicesInUse"; 2]);
}

#[test]
fn the_replica_sets_of_a_deployment_are_one_group() {
    let beside_old_pod = |new: Value| {
        fates(&simulate(&[racks(&[1, 2]), vec![on(of_deployment("old", 2, "aaa"), "r1-0", "Running"), new]]))
    };
    assert_eq!(beside_old_pod(of_deployment("new", 2, "bbb")), ["r1"]);
    assert_eq!(beside_old_pod(member("new", 2, "ReplicaSet", "serve-bbb")), ["GroupIncomplete"]);
}

#[test]
fn the_newest_template_decides_the_size() {
    let resized = |old: usize, new: usize| {
        let pods =
            vec![on(of_deployment("old", old, "aaa"), "r0-0", "Running"), of_deployment("new", new, "bbb")];
        fates(&simulate(&[racks(&[3]), pods]))
    };
    assert_eq!(resized(3, 2), ["r0"]);
    assert_eq!(resized(2, 3), ["GroupIncomplete"]);
}

#[test]
fn each_replica_is_a_group_with_its_leader() {
    let spec = pod("")["spec"].take();
    let worker = json!({"metadata": {"annotations": {"claimant/required-topology": "rack"}}, "spec": spec});
    for policy in ["LeaderCreated", "LeaderReady"] {
        let templates = json!({"size": 3, "leaderTemplate": {"spec": spec}, "workerTemplate": worker});
        let spec = json!({"replicas": 2, "startupPolicy": policy, "leaderWorkerTemplate": templates});
        let set = with(object("LeaderWorkerSet", "serve", spec), "apiVersion", "leaderworkerset.x-k8s.io/v1");
        let ran = simulate(&[racks(&[2, 3]), vec![set]]);
        assert_eq!(fates(&ran), [["r1"; 3], ["DevicesInUse"; 3]].concat(), "{policy}");
    }
}

#[test]
fn any_choice_of_members_that_makes_the_group_whole_is_found() {
    let with_large_ones = |large: usize| {
        let mut members = group("g", 5, in_one_rack(3));
        for pod in &mut members[..large] {
            pod["spec"]["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": 9}}}]);
        }
        let ran = simulate(&[racks(&[5]), members]);
        let placed = ran.each("name").into_iter().zip(fates(&ran)).filter(|(_, fate)| fate == "r0");
        Vec::from_iter(placed.map(|(name, _)| name))
    };
    assert_eq!(with_large_ones(2), ["g-2", "g-3", "g-4"]);
    assert_eq!(with_large_ones(3), [""; 0]);
}
