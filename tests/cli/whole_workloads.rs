//! Groups of the size `all`, and those whose workloads make their pods one after another.

use super::{
    groups::{fates, racks},
    preemption::holder,
    *,
};

const JOB_SET_EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

fn simulate(sizes: &[usize], objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant("simulate -f - -o json", list(racks(sizes).into_iter().chain(objects)))
}

fn sized(size: &str) -> Value {
    json!({"metadata": {"annotations": {"claimant/group-size": size}}, "spec": pod("")["spec"]})
}

fn in_rack(size: &str) -> Value {
    with(sized(size), "metadata.annotations.claimant/required-topology", "rack")
}

fn labelled(template: Value) -> Value {
    with(template, "metadata.labels.claimant/group", "g")
}

fn workload(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": "x", "resourceVersion": "1"}, "spec": spec})
}

fn job_spec(count: usize, template: &Value) -> Value {
    json!({"parallelism": count, "completions": count, "template": template})
}

fn entry(name: &str, replicas: usize, count: usize, template: &Value) -> Value {
    json!({"name": name, "replicas": replicas, "template": {"spec": job_spec(count, template)}})
}

fn after(entry: Value, earlier: &str, status: &str) -> Value {
    with(entry, "dependsOn", json!([{"name": earlier, "status": status}]))
}

fn job_set(entries: &[Value]) -> Value {
    workload("JobSet", json!({"replicatedJobs": entries}))
}

fn exclusive(mut workload: Value, key: &str) -> Value {
    workload["metadata"]["annotations"][key] = "rack".into();
    workload
}

/// A gated pod of this template, as its controller makes it.
fn made(name: &str, template: &Value, (kind, owner): (&str, &str), labels: &[(&str, &str)]) -> Value {
    let mut pod = with(with(template.clone(), "kind", "Pod"), "metadata.name", name);
    pod["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": owner, "controller": true}]);
    labels.iter().for_each(|(key, value)| pod["metadata"]["labels"][key] = (*value).into());
    with(pod, "spec.schedulingGates", json!([{"name": "claimant/placement"}]))
}

/// Unlike other files, a dump has only the pods that exist.
fn on_dump(arguments: &str, sizes: &[usize], objects: &[Value]) -> Ran {
    let dump = json!({"kind": "List", "claimant": {}, "items": ([&racks(sizes), objects].concat())});
    claimant(&format!("{arguments} -f - -o json"), dump.to_string())
}

#[test]
fn all_is_as_many_as_the_workload_runs_at_once() {
    let all = in_rack("all");
    let named = labelled(all.clone());
    let cron_job = workload("CronJob", json!({"jobTemplate": {"spec": job_spec(3, &all)}}));
    for workload in [
        workload("Job", with(job_spec(3, &all), "completions", 9)),
        workload("Job", with(job_spec(3, &all), "parallelism", 9)),
        with(cron_job, "metadata.resourceVersion", Value::Null),
        workload("Deployment", json!({"replicas": 3, "template": all})),
        workload("StatefulSet", json!({"replicas": 3, "template": all})),
        job_set(&[entry("a", 1, 3, &all)]),
        job_set(&[entry("a", 1, 1, &named), after(entry("b", 2, 1, &named), "a", "Ready")]),
    ] {
        assert_eq!(fates(&simulate(&[2, 3], [workload.clone()])), ["r1"; 3], "{workload}");
        assert!(
            !fates(&simulate(&[2, 2], [workload.clone()])).iter().any(|it| it.starts_with('r')),
            "{workload}"
        );
    }
}

#[test]
fn a_job_sets_groups_are_its_jobs_or_its_stages() {
    let all = in_rack("all");
    assert_eq!(
        fates(&simulate(&[2, 3], [job_set(&[entry("a", 1, 2, &all), entry("b", 1, 3, &all)])])),
        ["r0", "r0", "r1", "r1", "r1"]
    );
    let named = labelled(all);
    let staged = job_set(&[entry("a", 1, 1, &named), after(entry("b", 1, 3, &named), "a", "Complete")]);
    assert_eq!(fates(&simulate(&[1, 3], [staged.clone()])), ["r0", "r1", "r1", "r1"]);
    let first = made("p", &named, ("Job", "x-a-0"), &[("jobset.sigs.k8s.io/jobset-name", "x")]);
    assert_eq!(fates(&on_dump("simulate", &[1], &[staged, first])), ["r0"]);
}

#[test]
fn all_is_refused_with_the_cause() {
    let all = sized("all");
    let huge = workload("Job", job_spec(5000, &all));
    for (objects, words) in [
        (vec![made("p", &all, ("PyTorchJob", "x"), &[])], "belongs to PyTorchJob x"),
        (
            vec![with(made("p", &all, ("", ""), &[]), "metadata.ownerReferences", Value::Null)],
            "has no controller",
        ),
        (vec![made("p", &all, ("Job", "x"), &[])], "Job x cannot be read"),
        (vec![made("p", &all, ("Job", "x"), &[]), huge], "5000 pods"),
    ] {
        let ran = on_dump("simulate", &[1], &objects);
        assert!(fates(&ran) == ["InvalidGroup"] && ran.stdout.contains(words), "{}", ran.stdout);
    }
}

/// Workloads of three pods, each with the only one that it has made.
fn begun() -> Vec<[Value; 2]> {
    let template = in_rack("3");
    let named = labelled(template.clone());
    let in_set = [("jobset.sigs.k8s.io/jobset-name", "x"), ("batch.kubernetes.io/job-completion-index", "0")];
    let in_order = with(
        job_set(&[entry("a", 1, 1, &named), entry("b", 1, 2, &named)]),
        "spec.startupPolicy.startupPolicyOrder",
        "InOrder",
    );
    let mut first_of_job = made("p", &sized("3"), ("Job", "x-a-0"), &in_set);
    first_of_job = exclusive(first_of_job, JOB_SET_EXCLUSIVE);

    let lws = |key: &str| format!("leaderworkerset.sigs.k8s.io/{key}");
    let replicas = |template| {
        workload("LeaderWorkerSet", json!({"leaderWorkerTemplate": {"size": 3, "workerTemplate": template}}))
    };
    let leader = |template| {
        let labels = [(&*lws("name"), "x"), (&lws("group-index"), "0"), (&lws("worker-index"), "0")];
        let mut pod = made("p", template, ("StatefulSet", "x"), &labels);
        pod["metadata"]["annotations"][lws("size")] = "3".into();
        pod
    };
    let plain = json!({"spec": pod("")["spec"]});
    vec![
        [
            workload("StatefulSet", json!({"replicas": 3, "template": template})),
            made("x-0", &template, ("StatefulSet", "x"), &[]),
        ],
        [
            job_set(&[entry("a", 1, 1, &named), after(entry("b", 2, 1, &named), "a", "Ready")]),
            made("p", &named, ("Job", "x-a-0"), &in_set),
        ],
        [in_order, made("p", &named, ("Job", "x-a-0"), &in_set)],
        [exclusive(job_set(&[entry("a", 1, 3, &sized("3"))]), JOB_SET_EXCLUSIVE), first_of_job],
        [with(replicas(&named), "spec.startupPolicy", "LeaderReady"), leader(&named)],
        [
            exclusive(replicas(&plain), &lws("exclusive-topology")),
            exclusive(leader(&plain), &lws("exclusive-topology")),
        ],
    ]
}

#[test]
fn the_first_pod_goes_where_there_is_room_for_those_to_come() {
    for [workload, first] in begun() {
        let explain = format!("explain {}", first["metadata"]["name"].as_str().unwrap());
        let objects = [workload, first, with(pod("rival"), "spec.nodeSelector.rack", "r1")];
        assert_eq!(fates(&on_dump("simulate", &[2, 3], &objects)), ["r1", "DevicesInUse"], "{}", objects[0]);
        assert!(on_dump(&explain, &[2, 3], &objects).json()["node"].as_str().unwrap().starts_with("r1"));
        let refused = on_dump(&explain, &[2, 2], &objects).json();
        assert!(refused["state"] == "waiting" && refused["reason"] != "GroupIncomplete", "{refused}");
        assert_eq!(fates(&simulate(&[2, 3], [objects[0].clone()])), ["r1"; 3], "{}", objects[0]);
    }
}

#[test]
fn the_first_pod_preempts_for_those_to_come() {
    for [workload, first] in begun() {
        let explain = format!("explain {}", first["metadata"]["name"].as_str().unwrap());
        let [low, claim] =
            holder("low", -1, 0).map(|it| it.to_string().replace("\"a\"", "\"r0-2\"").parse().unwrap());
        let objects = [workload, first, low, claim];
        assert_eq!(
            on_dump("simulate --preemption", &[3], &objects).each("victims")[0][0]["name"],
            "low",
            "{}",
            objects[0]
        );
        assert_eq!(on_dump(&explain, &[3], &objects).json()["eviction"]["victims"][0]["name"], "low");
    }
}

#[test]
fn a_workload_that_makes_its_pods_at_once_or_too_few_is_waited_for() {
    let [set, first] = begun().remove(0);
    for set in [with(set.clone(), "spec.podManagementPolicy", "Parallel"), with(set, "spec.replicas", 2)] {
        assert_eq!(fates(&on_dump("simulate", &[3], &[set, first.clone()])), ["GroupIncomplete"]);
    }
}

#[test]
fn each_job_has_its_exclusive_domain_to_itself() {
    for template in [sized("all"), labelled(sized("all"))] {
        let set = exclusive(job_set(&[entry("a", 2, 2, &template)]), JOB_SET_EXCLUSIVE);
        let mut racks = fates(&simulate(&[1, 4, 1, 2], [set.clone()]));
        assert!(racks[0] == racks[1] && racks[2] == racks[3], "{racks:?}");
        racks.sort();
        assert_eq!(racks, ["r1", "r1", "r3", "r3"]);
        assert_eq!(simulate(&[1, 4, 1], [set]).status, 1);
    }
}
