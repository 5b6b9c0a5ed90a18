//! `--moves`, and what `explain` and `status` say of moves without it.

use serde_json::{Value, json};

use super::{claimant, list, node, object, with};

fn template(gpus: usize) -> Value {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": gpus}});
    object(
        "ResourceClaimTemplate",
        &format!("gpus-{gpus}"),
        json!({"spec": {"devices": {"requests": [request]}}}),
    )
}

fn wanting(name: &str, template: &str) -> Value {
    object("Pod", name, json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}))
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

/// A pod of the ReplicaSet `owner` that runs on one GPU of the node, with its claim.
fn resident(name: &str, owner: &str, node: &str, gpu: usize) -> [Value; 2] {
    let spec = json!({"nodeName": node, "resourceClaims": [{"name": "gpu", "resourceClaimName": name}]});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": true});
    let pod = with(object("Pod", name, spec), "metadata.ownerReferences", json!([owner]));
    let result =
        json!({"request": "gpu", "driver": "gpu.example.com", "pool": node, "device": format!("gpu-{gpu}")});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"resource": "pods", "name": name}]});
    let claim = with(object("ResourceClaim", name, template(1)["spec"]["spec"].take()), "status", status);
    [annotated(with(pod, "metadata.labels.app", "api"), "claimant/movable", "true"), claim]
}

/// Nodes of four GPUs, each with one pod `on-NODE`, which `change` may alter.
fn scattered(
    nodes: &[&str],
    change: impl Fn(Value) -> Value,
    more: impl IntoIterator<Item = Value>,
) -> String {
    let each = nodes.iter().flat_map(|name| {
        let [pod, claim] = resident(&format!("on-{name}"), "api", name, 0);
        node(name, 4).into_iter().chain([change(pod), claim])
    });
    list(
        [object("DeviceClass", "gpu", json!({})), template(1), template(4)]
            .into_iter()
            .chain(each)
            .chain(more),
    )
}

/// The moves of the last pod, as `NAME>NODE`, if it is allocated.
fn moves_in(input: &str) -> Option<Vec<String>> {
    let ran = claimant("simulate -f - -o json --moves", input);
    let pods = ran.json()["pods"].take();
    let pods = pods.as_array().unwrap();
    let all = pods.iter().flat_map(|pod| pod["moves"].as_array().unwrap());
    let moves = all.map(|one| format!("{}>{}", one["name"].as_str().unwrap(), one["to"].as_str().unwrap()));
    Some(moves.collect()).filter(|_| ran.status == 0)
}

fn large() -> [Value; 1] {
    [wanting("large", "gpus-4")]
}

#[test]
fn the_pod_that_loses_the_least_moves() {
    let age = |pod: Value| {
        let day =
            if pod["spec"]["nodeName"] == "b" { "2020-01-02T00:00:00Z" } else { "2020-01-01T00:00:00Z" };
        with(pod, "status.startTime", day)
    };
    let input = scattered(&["a", "b"], age, large());
    let ran = claimant("simulate -f - -o json --moves", &input);
    assert_eq!(
        ran.each("moves")[2],
        json!([{"namespace": "default", "name": "on-b", "from": "b", "to": "a"}])
    );
    assert_eq!(ran.each("node")[2], "b");
    assert!(
        claimant("simulate -f - --moves", &input).stdout.contains("default/on-b  b     a   default/large")
    );
    let without = claimant("simulate -f - -o json", &input);
    assert_eq!((without.status, without.each("moves")), (1, vec![Value::Null; 3]));
}

#[test]
fn a_mover_takes_its_new_devices_from_later_pods() {
    let later = (0..3).map(|index| wanting(&format!("small-{index}"), "gpus-1"));
    let ran = claimant(
        "simulate -f - -o json --moves",
        scattered(&["a", "b"], |it| it, large().into_iter().chain(later)),
    );
    assert_eq!(ran.each("outcome")[2..], ["allocated", "allocated", "allocated", "unallocatable"]);
}

#[test]
fn each_condition_alone_keeps_a_pod_in_place() {
    let own_node = |pod: Value| {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
        let path =
            "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        with(pod, path, json!([term]))
    };
    let changes: [&dyn Fn(Value) -> Value; 5] = [
        &|pod| annotated(pod, "claimant/movable", "false"),
        &|pod| with(pod, "metadata.ownerReferences", json!([])),
        &|pod| with(pod, "spec.priority", 1),
        &|pod| with(pod, "spec.containers", json!([{"name": "main", "resources": {"requests": {"cpu": 5}}}])),
        &own_node,
    ];
    for (position, change) in changes.into_iter().enumerate() {
        assert_eq!(moves_in(&scattered(&["a", "b"], change, large())), None, "{position}");
    }
    let young = |pod| with(pod, "status.startTime", "2020-01-01T00:00:00Z");
    let input = scattered(&["a", "b"], young, large());
    assert_eq!(claimant("simulate -f - --moves --min-run-time=1000y", &input).status, 1);
    assert_eq!(claimant("simulate -f - --moves --min-run-time=1y", &input).status, 0);
}

#[test]
fn a_budget_need_allow_only_one_pod_at_a_time() {
    let input = |unavailable: u32| {
        let spec = json!({"maxUnavailable": unavailable, "selector": {"matchLabels": {"app": "api"}}});
        let budget = with(object("PodDisruptionBudget", "api", spec), "apiVersion", "policy/v1");
        let member = |name| {
            let pod = annotated(wanting(name, "gpus-4"), "claimant/group-size", "2");
            with(pod, "metadata.labels", json!({"claimant/group": "g"}))
        };
        scattered(&["a", "b", "c"], |it| it, [budget, member("m0"), member("m1")])
    };
    assert_eq!(moves_in(&input(1)).map(|moves| moves.len()), Some(2));
    assert_eq!(moves_in(&input(0)), None);
}

#[test]
fn a_move_comes_before_preemption() {
    let input = scattered(&["a", "b"], |it| it, large().map(|pod| with(pod, "spec.priority", 9)));
    let ran = claimant("simulate -f - -o json --moves --preemption", input);
    assert_eq!((&ran.each("victims")[0], ran.each("moves")[0].as_array().unwrap().len()), (&json!([]), 1));
}

#[test]
fn a_group_moves_whole_or_by_segments() {
    let input = |segments: bool| {
        let members = [("a", 0), ("a", 1), ("b", 0), ("b", 1)].into_iter().enumerate().flat_map(
            |(index, (node, gpu))| {
                let [pod, claim] = resident(&format!("m{index}"), "train", node, gpu);
                let pod =
                    with(pod, "metadata.labels", json!({"apps.kubernetes.io/pod-index": index.to_string()}));
                let pod = annotated(pod, "claimant/group-size", "4");
                let cut = annotated(
                    annotated(pod.clone(), "claimant/segment-size", "2"),
                    "claimant/segment-topology",
                    "host",
                );
                [if segments { cut } else { pod }, claim]
            },
        );
        let nodes = [("a", 4), ("b", 4), ("c", 2)].into_iter().flat_map(|(name, gpus)| {
            let [node, slice] = node(name, gpus);
            [with(node, "metadata.labels.host", name), slice]
        });
        list(
            [object("DeviceClass", "gpu", json!({})), template(4)]
                .into_iter()
                .chain(nodes)
                .chain(members)
                .chain(large()),
        )
    };
    assert_eq!(moves_in(&input(true)).map(|moves| moves.len()), Some(2));
    assert_eq!(moves_in(&input(false)).map(|moves| moves.len()), Some(4));
}

#[test]
fn two_half_empty_gpus_become_one_full_and_one_free() {
    let asking = |memory: &str| {
        json!({"devices": {"requests": [
        {"name": "gpu", "exactly": {"deviceClassName": "gpu", "capacity": {"requests": {"memory": memory}}}}]}})
    };
    let [node, mut slice] = node("a", 2);
    for device in slice["spec"]["devices"].as_array_mut().unwrap() {
        device["allowMultipleAllocations"] = true.into();
        device["capacity"] = json!({"memory": {"value": "80"}});
    }
    let halves = [0, 1].into_iter().flat_map(|gpu| {
        let [pod, mut claim] = resident(&format!("half-{gpu}"), "api", "a", gpu);
        claim["spec"] = asking("40");
        let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
        result["shareID"] = format!("00000000-0000-0000-0000-00000000000{gpu}").into();
        result["consumedCapacity"] = json!({"memory": "40"});
        [pod, claim]
    });
    let whole = object("ResourceClaimTemplate", "whole", json!({"spec": asking("80")}));
    let cluster = [object("DeviceClass", "gpu", json!({})), node, slice, whole];
    let moves =
        moves_in(&list(cluster.into_iter().chain(halves).chain([wanting("large", "whole")]))).unwrap();
    assert!(moves.len() == 1 && moves[0].ends_with(">a"), "{moves:?}");
}

#[test]
fn a_device_plugins_gpus_move_too() {
    let asking = |count: u32| json!([{"name": "main", "resources": {"limits": {"nvidia.com/gpu": count}}}]);
    let each = ["a", "b"].into_iter().flat_map(|name| {
        let [mut node, _] = node(name, 0);
        node["status"]["allocatable"]["nvidia.com/gpu"] = 4.into();
        let [pod, _] = resident(&format!("on-{name}"), "api", name, 0);
        [node, with(pod, "spec", json!({"nodeName": name, "containers": asking(2)}))]
    });
    let input = list(each.chain([object("Pod", "large", json!({"containers": asking(4)}))]));
    assert_eq!(moves_in(&input).unwrap(), ["on-a>b"]);
}

#[test]
fn explain_and_status_advise_with_no_flag() {
    let input = scattered(&["a", "b", "c"], |it| it, large());
    let advice = claimant("explain large -f - -o json", &input).json()["moving"].take();
    assert_eq!(advice["moves"][0]["allowed"], true, "{advice}");
    assert!(claimant("explain large -f -", &input).stdout.contains("--moves"));
    assert_eq!(claimant("status -f - -o json", &input).json()["freeable"]["allowed"]["nodes"], 2);
    assert!(claimant("status -f -", &input).stdout.contains("Moves could free 2 more nodes."));

    let input = scattered(&["a", "b", "c"], |pod| annotated(pod, "claimant/movable", "no"), large());
    let advice = claimant("explain large -f - -o json", &input).json()["moving"].take();
    assert_eq!(advice["moves"][0]["allowed"], false, "{advice}");
    assert!(
        advice["message"].as_str().unwrap().contains("lacks the annotation claimant/movable"),
        "{advice}"
    );
    assert!(claimant("status -f -", &input).stdout.contains("2 more nodes, if their pods allowed it"));
}

/// A Job that comes so many minutes after the start, and runs for an hour.
fn job(name: &str, minute: u32, gpus: usize, limit: u32) -> Value {
    let mut template = annotated(wanting(name, &format!("gpus-{gpus}")), "claimant/replay-duration", "1h");
    template["spec"]["activeDeadlineSeconds"] = limit.into();
    template["spec"]["terminationGracePeriodSeconds"] = 0.into();
    let template = annotated(template, "claimant/movable", "true");
    let template =
        json!({"metadata": {"annotations": template["metadata"]["annotations"]}, "spec": template["spec"]});
    let job = with(object("Job", name, json!({"template": template})), "apiVersion", "batch/v1");
    with(job, "metadata.creationTimestamp", format!("2020-01-01T00:{minute:02}:00Z"))
}

#[test]
fn a_replay_moves_unless_the_job_starts_within_minutes_anyway() {
    let history = |minute| {
        let filler = with(
            job("filler", 0, 3, 3600),
            "spec.template.metadata.annotations",
            json!({"claimant/replay-duration": "2m"}),
        );
        let jobs = [filler, job("x", 0, 1, 3600), job("y", 1, 1, 3600), job("large", minute, 4, 3600)];
        let cluster = [object("DeviceClass", "gpu", json!({})), template(1), template(3), template(4)];
        list(cluster.into_iter().chain(node("a", 4)).chain(node("b", 4)).chain(jobs))
    };
    let start_and_moves = |flags: &str, minute| {
        let report =
            claimant(&format!("replay -f - -o json --restart-cost=5m{flags}"), history(minute)).json();
        let start = report["pods"][3]["runs"][0]["startedAt"].as_str().unwrap()[11..16].to_owned();
        (start, report["summary"]["moves"].as_u64().unwrap())
    };
    assert_eq!(start_and_moves("", 10), ("01:00".into(), 0));
    assert_eq!(start_and_moves(" --moves", 10), ("00:10".into(), 1));
    assert_eq!(start_and_moves(" --moves --save-up-after=5m", 10), ("00:15".into(), 1));
    assert_eq!(start_and_moves(" --moves --min-run-time=20m", 10), ("00:20".into(), 1));
    assert_eq!(start_and_moves(" --moves", 55), ("01:00".into(), 0));
}
