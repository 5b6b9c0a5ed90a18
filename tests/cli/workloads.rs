//! Deployments, Jobs and the like, which stand for their pods.

use super::*;

fn simulate(objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant("simulate -f - -o json", list(cluster(16).into_iter().chain(objects)))
}

#[track_caller]
fn names(objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let ran = simulate(objects);
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    ran.each("name")
}

fn template() -> Value {
    json!({"spec": pod("")["spec"]})
}

/// The template goes wherever the kind has it.
fn workload(kind: &str, name: &str, spec: Value) -> Value {
    let (version, path) = match kind {
        "Job" => ("batch/v1", "spec.template"),
        "CronJob" => ("batch/v1", "spec.jobTemplate.spec.template"),
        "LeaderWorkerSet" => ("leaderworkerset.x-k8s.io/v1", "spec.leaderWorkerTemplate.workerTemplate"),
        _ => ("apps/v1", "spec.template"),
    };
    with(with(object(kind, name, spec), "apiVersion", version), path, template())
}

/// Two Jobs `NAME-w-0` and `NAME-w-1` of two pods each.
fn job_set(name: &str, template: Value) -> Value {
    let job = json!({"spec": {"parallelism": 2, "completions": 2, "template": template}});
    let spec = json!({"replicatedJobs": [{"name": "w", "replicas": 2, "template": job}]});
    with(object("JobSet", name, spec), "apiVersion", "jobset.x-k8s.io/v1alpha2")
}

fn stored(object: Value) -> Value {
    with(object, "metadata.resourceVersion", "1")
}

fn owned(object: Value, kind: &str, name: &str) -> Value {
    with(
        stored(object),
        "metadata.ownerReferences",
        json!([{"kind": kind, "name": name, "controller": true}]),
    )
}

/// A pod that is only load, so that it is not listed.
fn running(name: &str, kind: &str, owner: &str) -> Value {
    with(owned(object("Pod", name, json!({"nodeName": "a"})), kind, owner), "status.phase", "Running")
}

#[test]
fn each_kind_makes_as_many_pods_as_its_controller() {
    let sized = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3}});
    for (object, count) in [
        (workload("Deployment", "x", json!({})), 1),
        (workload("Deployment", "x", json!({"replicas": 0})), 0),
        (workload("ReplicaSet", "x", json!({"replicas": 3})), 3),
        (workload("StatefulSet", "x", json!({"replicas": 3})), 3),
        (workload("DaemonSet", "x", json!({})), 1),
        (workload("Job", "x", json!({"completions": 5})), 1),
        (workload("Job", "x", json!({"parallelism": 3, "suspend": true})), 3),
        (workload("Job", "x", json!({"parallelism": 3, "completions": 2})), 2),
        (workload("CronJob", "x", json!({"jobTemplate": {"spec": {"parallelism": 2}}})), 2),
        (job_set("x", template()), 4),
        (workload("LeaderWorkerSet", "x", sized), 6),
    ] {
        let expected = Vec::from_iter((0..count).map(|number| format!("x-{number}")));
        assert_eq!(names([object.clone()]), expected, "{object}");
    }
}

#[test]
fn pods_keep_the_place_age_and_priority_of_their_workload() {
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    let job = |name| workload("Job", name, json!({}));
    let old = with(job("old"), "metadata.creationTimestamp", "2020-01-01T00:00:00Z");
    let urgent = with(job("urgent"), "spec.template.spec.priorityClassName", "high");
    let objects = [pod("first"), job("job"), pod("last"), old, urgent, class];
    assert_eq!(names(objects), ["urgent-0", "old-0", "first", "job-0", "last"]);
}

#[test]
fn explain_knows_the_pods_of_a_workload() {
    let input = list(cluster(1).into_iter().chain([workload("Deployment", "x", json!({"replicas": 2}))]));
    assert_eq!(claimant("explain x-1 -f - -o json", input).json()["state"], "fits");
}

#[test]
fn a_name_is_given_once_and_a_clash_is_told() {
    let two = || json!({"replicas": 2});
    let ran = simulate([workload("Deployment", "x", two()), workload("StatefulSet", "x", two()), pod("x-2")]);
    assert_eq!(ran.each("name"), ["x-3", "x-4", "x-0", "x-1", "x-2"]);
    assert!(ran.stderr.contains("Deployment default/x: the name x-0"), "{}", ran.stderr);
    let ran = simulate([workload("StatefulSet", "x", two()), pod("x-0")]);
    assert_eq!(ran.each("name"), ["x-1", "x-0"]);
    assert!(ran.stderr.contains("StatefulSet default/x: the name x-0"), "{}", ran.stderr);
}

#[test]
fn a_daemon_set_has_one_pod_on_each_node_that_suits_it() {
    let mut objects = vec![
        with(workload("DaemonSet", "d", json!({})), "spec.template.spec.nodeSelector.gpu", "many"),
        with(running("d-x7k2p", "DaemonSet", "d"), "spec.nodeName", "served"),
    ];
    let taint = |key| json!({"taints": [{"key": key, "effect": "NoSchedule"}]});
    for (name, gpus, spec) in [
        ("cordoned", 1, json!({"unschedulable": true})),
        ("dedicated", 1, taint("team")),
        ("empty", 0, json!({})),
        ("served", 1, json!({})),
        ("unwell", 4, taint("node.kubernetes.io/disk-pressure")),
    ] {
        let [node, slice] = node(name, gpus);
        objects.extend([with(with(node, "metadata.labels.gpu", "many"), "spec", spec), slice]);
    }
    assert_eq!(simulate(objects).each("node"), [json!("cordoned"), Value::Null, json!("unwell")]);
}

#[test]
fn without_nodes_a_daemon_set_runs_where_the_slices_are() {
    let objects = cluster(8).into_iter().chain(node("b", 8)).filter(|object| object["kind"] != "Node");
    let ran = claimant("simulate -f - -o json", list(objects.chain([workload("DaemonSet", "d", json!({}))])));
    assert_eq!(ran.each("node"), ["a", "b"]);
    assert!(ran.stderr.contains("DaemonSet default/d: the input has no Node"), "{}", ran.stderr);
}

#[test]
fn affinity_sees_the_labels_that_controllers_add() {
    let apart_by = |key: &str| {
        let term = json!({"labelSelector": {}, "matchLabelKeys": [key], "topologyKey": "host"});
        with(
            template(),
            "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            json!([term]),
        )
    };
    let sized = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 2}});
    let leaders = |key| {
        with(
            workload("LeaderWorkerSet", "x", sized.clone()),
            "spec.leaderWorkerTemplate.workerTemplate",
            apart_by(key),
        )
    };
    for (workload, placed) in [
        (job_set("x", apart_by("jobset.sigs.k8s.io/job-key")), [true, false, true, false]),
        (job_set("x", apart_by("batch.kubernetes.io/job-completion-index")), [true, true, false, false]),
        (job_set("x", apart_by("absent")), [true, false, false, false]),
        (leaders("leaderworkerset.sigs.k8s.io/group-key"), [false; 4]),
        (leaders("leaderworkerset.sigs.k8s.io/worker-index"), [true, true, false, false]),
    ] {
        let mut objects = cluster(4);
        objects[2] = with(objects[2].take(), "metadata.labels.host", "a");
        let ran = claimant("simulate -f - -o json", list(objects.into_iter().chain([workload.clone()])));
        assert_eq!(
            Vec::from_iter(ran.each("outcome").iter().map(|it| it == "allocated")),
            placed,
            "{workload}"
        );
    }
}

#[test]
fn a_dump_of_a_deployment_counts_each_pod_once() {
    let deployment = stored(workload("Deployment", "x", json!({"replicas": 3})));
    let replica_set = |name, revision| {
        let set = owned(workload("ReplicaSet", name, json!({"replicas": 2})), "Deployment", "x");
        with(set, "metadata.annotations", json!({"deployment.kubernetes.io/revision": revision}))
    };
    let sets = [replica_set("x-new", "10"), replica_set("x-old", "9")];
    let failed = with(running("x-new-f", "ReplicaSet", "x-new"), "status.phase", "Failed");
    let pods = [running("x-new-a", "ReplicaSet", "x-new"), running("x-old-a", "ReplicaSet", "x-old"), failed];
    assert_eq!(names([&pods[..], &sets, std::slice::from_ref(&deployment)].concat()), ["x-0"]);
    assert_eq!(names([&pods[..], &[deployment]].concat()), ["x-0"]);
    assert_eq!(names([&pods[..], &sets].concat()), ["x-new-0"]);
}

#[test]
fn a_dump_lacks_only_the_ordinals_and_indexes_that_are_missing() {
    let set = stored(workload("StatefulSet", "s", json!({"replicas": 3, "ordinals": {"start": 1}})));
    assert_eq!(names([set, running("s-2", "StatefulSet", "s")]), ["s-1", "s-3"]);

    let spec = json!({"parallelism": 3, "completions": 2_000_000_000, "completionMode": "Indexed"});
    let status = json!({"succeeded": 1_999_999_996, "completedIndexes": "0,3-1999999997"});
    let job = with(stored(workload("Job", "j", spec)), "status", status);
    let index = json!({"batch.kubernetes.io/job-completion-index": "1"});
    assert_eq!(
        names([job, with(running("j-1-a", "Job", "j"), "metadata.labels", index)]),
        ["j-2", "j-1999999998"]
    );
}

#[test]
fn a_dump_of_nested_workloads_counts_each_pod_once() {
    let job = |name, kind, owner| owned(workload("Job", name, json!({"parallelism": 2})), kind, owner);
    let cron = [
        stored(workload("CronJob", "c", json!({}))),
        job("c-77", "CronJob", "c"),
        running("p", "Job", "c-77"),
    ];
    assert_eq!(names(cron), ["c-77-0"]);

    let set = [stored(job_set("x", template())), job("x-w-0", "JobSet", "x"), running("p", "Job", "x-w-0")];
    assert_eq!(names(set), ["x-2", "x-3", "x-w-0-0"]);

    let set = stored(workload("LeaderWorkerSet", "l", json!({"leaderWorkerTemplate": {"size": 3}})));
    let workers = workload("StatefulSet", "l-0", json!({"replicas": 2, "ordinals": {"start": 1}}));
    let mut dump = vec![
        set,
        owned(workload("StatefulSet", "l", json!({})), "LeaderWorkerSet", "l"),
        owned(workers, "Pod", "l-0"),
        running("l-0", "StatefulSet", "l"),
        running("l-0-1", "StatefulSet", "l-0"),
    ];
    assert_eq!(names(dump.clone()), ["l-2"]);
    dump.drain(1..3);
    for pod in &mut dump[1..] {
        pod["metadata"]["labels"] = json!({"leaderworkerset.sigs.k8s.io/name": "l"});
    }
    assert_eq!(names(dump), ["l-2"]);
}

#[test]
fn a_stored_workload_at_rest_makes_no_pods() {
    let job = || stored(workload("Job", "j", json!({})));
    assert_eq!(names([job()]), ["j-0"]);
    for at_rest in [
        with(job(), "spec.suspend", true),
        with(job(), "spec.managedBy", "kueue.x-k8s.io/multikueue"),
        with(job(), "status.succeeded", 1),
        with(job(), "status.conditions", json!([{"type": "Failed", "status": "True"}])),
        with(job(), "metadata.deletionTimestamp", "2026-01-01T00:00:00Z"),
        with(stored(job_set("x", template())), "status.terminalState", "Completed"),
        stored(workload("CronJob", "c", json!({}))),
    ] {
        assert_eq!(names([at_rest.clone()]), [""; 0], "{at_rest}");
    }
}

#[test]
fn a_fault_names_its_line_object_and_field() {
    let read = |spec: &str| {
        claimant(
            "simulate -f -",
            format!("apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: x}}\nspec:\n{spec}"),
        )
    };
    for (spec, words) in [
        ("  replicas: -1\n", ["line 5", "spec.replicas: -1 is negative"]),
        ("  replicas: two\n", ["line 5", "a whole number"]),
        ("  replica: 2\n", ["line 5", "did you mean replicas"]),
        ("  replicas: 2\n", ["line 4", "spec.template: is required"]),
        ("  template:\n    spec:\n      priority: high\n", ["line 7", "spec.template.spec.priority"]),
        (
            "  template:\n    spec: {}\n    resourceClaims: []\n",
            ["line 7", "spec.template.resourceClaims: unknown"],
        ),
    ] {
        read(spec).assert_refused(&[&["standard input", "Deployment default/x"], &words[..]].concat());
    }
    simulate([job_set("x", with(template(), "metadata.annotations.claimant/group-size", 4))]).assert_refused(
        &["spec.replicatedJobs[0].template.spec.template.metadata.annotations.claimant/group-size"],
    );
    simulate([workload("Deploymnet", "x", json!({}))]).assert_refused(&["did you mean Deployment"]);
}

#[test]
fn too_many_pods_are_refused() {
    let half = |name| workload("Deployment", name, json!({"replicas": 500_001}));
    simulate([half("x"), half("y")]).assert_refused(&["Deployment default/y", "1000002 pods", "1,000,000"]);
    let huge = json!({"replicas": i32::MAX, "leaderWorkerTemplate": {"size": i32::MAX}});
    simulate([workload("LeaderWorkerSet", "x", huge)]).assert_refused(&["1,000,000"]);
    let labels = Value::from_iter((0..1000).map(|number| (format!("l{number}"), "v")));
    simulate([with(half("x"), "spec.template.metadata.labels", labels)]).assert_refused(&["50,000,000"]);
}

#[test]
fn a_workload_that_is_not_understood_is_named_and_fails() {
    let template = json!({"template": {"spec": {"containers": [{"name": "main"}]}}});
    let other = |kind, version, spec| with(object(kind, "x", spec), "apiVersion", version);
    let gpus = json!({"resources": {"limits": {"nvidia.com/gpu": 1}}});
    for unknown in [
        other("Job", "batch.volcano.sh/v1alpha1", json!({"tasks": [template]})),
        other("ReplicationController", "v1", template.clone()),
        other("SparkApplication", "sparkoperator.k8s.io/v1beta2", json!({"image": "spark"})),
        other("Model", "example.com/v1", json!({"server": gpus})),
        other("TuningJob", "example.com/v1", json!({})),
        other("TrainJob", "trainer.kubeflow.org/v1alpha1", json!({"runtimeRef": {"name": "absent"}})),
    ] {
        let named = format!("{} default/x", unknown["kind"].as_str().unwrap());
        let input = list(cluster(1).into_iter().chain([unknown, pod("p")]));
        for command in ["simulate", "explain p", "status"] {
            let ran = claimant(&format!("{command} -f - -o json"), &input);
            assert!(ran.status == 1 && ran.stderr.contains(&named), "{command}, {named}: {}", ran.stderr);
        }
        let ran = claimant("simulate -f - -o json", &input);
        assert_eq!(ran.each("outcome"), ["allocated"]);
        assert!(ran.json()["notUnderstood"][0].as_str().unwrap().contains(&named));
    }
    let ran = simulate([
        other("Service", "v1", json!({"ports": [{"port": 80}]})),
        with(other("ConfigMap", "v1", json!({})), "data.image", "app"),
        other("HorizontalPodAutoscaler", "autoscaling/v2", json!({"maxReplicas": 3})),
        other("Workload", "kueue.x-k8s.io/v1beta2", json!({"podSets": [template]})),
        stored(other("Rollout", "argoproj.io/v1alpha1", template)),
        owned(pod("p"), "Rollout", "x"),
    ]);
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
}

#[test]
fn a_no_break_space_or_a_foreign_comment_is_named_with_its_line() {
    let yaml = "# a\u{a0}note\napiVersion: v1\nkind: Pod\nmetadata:\n  name: p\n  annotations: {see: \"a // b\u{a0}c\"}\nspec:\n  priority: 1\n";
    let json = "{\n\"kind\": \"Pod\",\n\"metadata\": {\"name\": \"p\"}\n}";
    assert_ne!(claimant("simulate -f -", yaml).status, 2);
    for (text, words) in [
        (yaml.replace("  priority", "\u{a0}\u{a0}priority"), ["line 8: column 1", "no-break space"]),
        (yaml.replace("kind: ", "kind:\u{a0}"), ["line 3: column 6", "no-break space"]),
        (json.replace("\"kind\": ", "\"kind\":\u{a0}"), ["line 2: column 8", "no-break space"]),
        (format!("// mine\n{yaml}"), ["line 1: column 1", "// comment"]),
        (yaml.replace(": 1", ": 1 // low"), ["line 8: column 15", "// comment"]),
        (format!("// mine\n{json}"), ["line 1: column 1", "// comment"]),
        (json.replace("\"Pod\",", "\"Pod\", // one"), ["line 2: column 16", "// comment"]),
        (yaml.replace("priority", "priorty"), ["line 8", "did you mean priority"]),
    ] {
        claimant("simulate -f -", text).assert_refused(&words);
    }
}
