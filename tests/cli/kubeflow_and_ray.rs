//! The workloads of Kubeflow and Ray, and NVIDIA's ComputeDomain.

use super::*;

fn simulate(objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant("simulate -f - -o json", list(cluster(16).into_iter().chain(objects)))
}

fn custom(version: &str, kind: &str, spec: Value) -> Value {
    with(object(kind, "x", spec), "apiVersion", version)
}

fn template() -> Value {
    with(json!({"spec": pod("")["spec"]}), "spec.containers", json!([{"name": "node"}]))
}

fn role(replicas: u32) -> Value {
    json!({"replicas": replicas, "template": template()})
}

fn pytorch_job(roles: Value) -> Value {
    custom("kubeflow.org/v1", "PyTorchJob", json!({"pytorchReplicaSpecs": roles}))
}

fn mpi_job(version: &str) -> Value {
    custom(version, "MPIJob", json!({"mpiReplicaSpecs": {"Launcher": role(1), "Worker": role(2)}}))
}

/// A head, and one group `g` of workers with these fields.
fn ray_spec(group: Value) -> Value {
    let group = with(with(group, "groupName", "g"), "template", template());
    json!({"headGroupSpec": {"template": template()}, "workerGroupSpecs": [group]})
}

fn ray_cluster(group: Value) -> Value {
    custom("ray.io/v1", "RayCluster", ray_spec(group))
}

fn ray_job() -> Value {
    custom("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray_spec(json!({"replicas": 1}))}))
}

/// The last of the replicated jobs is the trainer.
fn runtime(policy: Value, jobs: &[&str]) -> Value {
    let entry = |name: &&str| {
        let step = (jobs.last() == Some(name))
            .then(|| json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}));
        json!({"name": name, "template": {"metadata": {"labels": step}, "spec": {"template": template()}}})
    };
    let job_set = json!({"spec": {"replicatedJobs": Value::from_iter(jobs.iter().map(entry))}});
    custom(
        "trainer.kubeflow.org/v1alpha1",
        "ClusterTrainingRuntime",
        json!({"mlPolicy": policy, "template": job_set}),
    )
}

fn train_job(trainer: Value) -> Value {
    custom(
        "trainer.kubeflow.org/v1alpha1",
        "TrainJob",
        json!({"runtimeRef": {"name": "x"}, "trainer": trainer}),
    )
}

/// The names of the pods that a selector matches, without the workload's.
fn selected(objects: &[Value], selector: &str) -> String {
    let ran = claimant(
        &format!("explain -l {selector} -f - -o json"),
        list(cluster(16).into_iter().chain(objects.to_vec())),
    );
    let groups = ran.json()["groups"].as_array().unwrap().clone();
    let pods = groups.iter().flat_map(|group| group["pods"].as_array().unwrap());
    let mut names = Vec::from_iter(pods.map(|pod| pod.as_str().unwrap().replace("default/x-", "")));
    names.sort();
    names.join(" ")
}

#[test]
fn each_kind_makes_the_pods_of_its_controller() {
    let service =
        custom("ray.io/v1", "RayService", json!({"rayClusterConfig": ray_spec(json!({"minReplicas": 1}))}));
    for (workload, expected) in [
        (
            pytorch_job(json!({"Worker": role(2), "Master": {"template": template()}})),
            "master-0 worker-0 worker-1",
        ),
        (mpi_job("kubeflow.org/v2beta1"), "launcher-0 worker-0 worker-1"),
        (with(mpi_job("kubeflow.org/v1"), "spec.mpiReplicaSpecs.Worker.replicas", Value::Null), "launcher-0"),
        (ray_cluster(json!({})), "head-0"),
        (
            ray_cluster(json!({"replicas": 5, "maxReplicas": 1, "numOfHosts": 2})),
            "head-0 g-worker-0 g-worker-1",
        ),
        (ray_cluster(json!({"replicas": 5, "suspend": true})), "head-0"),
        (ray_job(), "head-0 g-worker-0 submitter-0"),
        (with(ray_job(), "spec.submissionMode", "HTTPMode"), "head-0 g-worker-0"),
        (custom("ray.io/v1", "RayJob", json!({"clusterSelector": {"ray.io/cluster": "c"}})), "submitter-0"),
        (service, "head-0 g-worker-0"),
    ] {
        let ran = simulate([workload.clone()]);
        assert_eq!(
            ran.each("name"),
            Vec::from_iter(expected.split(' ').map(|it| format!("x-{it}"))),
            "{workload}"
        );
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
        let target = format!("explain {}/x -f - -o json", workload["kind"].as_str().unwrap());
        assert_eq!(
            claimant(&target, list(cluster(1).into_iter().chain([workload]))).json()["groups"][0]["example"]
                ["state"],
            "fits"
        );
    }
}

#[test]
fn pods_have_the_labels_of_their_role_and_rank() {
    let kubeflow = |selector: &str| selector.replace('@', "training.kubeflow.org/");
    let both = pytorch_job(json!({"Master": role(1), "Worker": role(2)}));
    let as_worker = with(mpi_job("kubeflow.org/v2beta1"), "spec.runLauncherAsWorker", true);
    let hosts = ray_cluster(json!({"replicas": 2, "numOfHosts": 2, "labels": {"own": "label"}}));
    for (workload, selector, expected) in [
        (&both, "@replica-type=worker,@replica-index=1,@job-name=x", "worker-1"),
        (&both, "@job-role=master", "master-0"),
        (&pytorch_job(json!({"Worker": role(2)})), "@job-role=master", "worker-0"),
        (&mpi_job("kubeflow.org/v1"), "@replica-type=launcher,@job-role=master", "launcher-0"),
        (&mpi_job("kubeflow.org/v2beta1"), "@job-role=worker,@replica-index=0", "worker-0"),
        (&as_worker, "@replica-index=0,job-name=x-launcher", "launcher-0"),
        (&as_worker, "@replica-index=2", "worker-1"),
        (&hosts, "ray.io/group=headgroup,ray.io/node-type=head,ray.io/cluster=x", "head-0"),
        (&hosts, "ray.io/group=g,ray.io/worker-group-replica-index=1,own=label", "g-worker-2 g-worker-3"),
        (&hosts, "ray.io/replica-host-index=1", "g-worker-1 g-worker-3"),
    ] {
        assert_eq!(selected(std::slice::from_ref(workload), &kubeflow(selector)), expected, "{selector}");
    }
}

#[test]
fn a_train_job_is_the_job_set_of_its_runtime() {
    let of = |job: &str| format!("jobset.sigs.k8s.io/replicatedjob-name={job}");
    let torch = runtime(json!({"numNodes": 2, "torch": {}}), &["init", "node"]);
    let mpi = runtime(json!({"mpi": {"runLauncherAsNode": true}}), &["node", "launcher"]);
    let three = train_job(json!({"numNodes": 3}));
    assert_eq!(selected(&[train_job(json!({})), torch.clone()], &of("node")), "1 2");
    assert_eq!(selected(&[three.clone(), torch.clone()], &of("node")), "1 2 3");
    assert_eq!(selected(&[three.clone(), mpi.clone()], &of("node")), "0 1");
    assert_eq!(selected(&[three.clone(), mpi], &of("launcher")), "2");

    let large = train_job(json!({"resourcesPerNode": {"requests": {"cpu": 5}}}));
    assert_eq!(simulate([large, torch.clone()]).each("outcome"), ["allocated", "allocated", "unallocatable"]);

    let pods = json!({"metadata": {"labels": {"a": "b"}}});
    let entry = json!({"name": "init", "template": {"spec": {"template": pods}}});
    let patch = json!({"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [entry]}}}});
    let earlier = with(pods, "targetJobs", json!([{"name": "init"}]));
    for (field, patch) in [("spec.runtimePatches", patch), ("spec.podTemplateOverrides", earlier)] {
        assert_eq!(selected(&[with(three.clone(), field, json!([patch])), torch.clone()], "a=b"), "0");
    }

    let namespaced = with(three.clone(), "spec.runtimeRef.kind", "TrainingRuntime");
    assert_eq!(simulate([namespaced.clone(), torch.clone()]).status, 1);
    assert_eq!(simulate([namespaced, with(torch.clone(), "kind", "TrainingRuntime")]).each("name").len(), 4);
    let summary =
        claimant("explain trainjob/x -f - -o json", list(cluster(1).into_iter().chain([three, torch])));
    assert_eq!(summary.json()["groups"][0]["pods"].as_array().unwrap().len(), 4);
}

#[test]
fn a_launcher_and_its_workers_are_one_group() {
    let sized = |size: &str| {
        let annotate = |job, role| {
            with(
                job,
                &format!("spec.mpiReplicaSpecs.{role}.template.metadata.annotations.claimant/group-size"),
                size,
            )
        };
        annotate(annotate(mpi_job("kubeflow.org/v2beta1"), "Launcher"), "Worker")
    };
    let on = |gpus, job| claimant("simulate -f - -o json", list(cluster(gpus).into_iter().chain([job])));
    assert_eq!(on(3, sized("3")).status, 0);
    assert_eq!(on(2, sized("3")).each("outcome"), ["unallocatable"; 3]);
    let late = with(sized("3"), "spec.launcherCreationPolicy", "WaitForWorkersReady");
    assert!(on(3, late).stdout.contains("makes its launcher only once"));
    assert!(on(4, sized("4")).stdout.contains("makes 3 pods"));
}

#[test]
fn only_the_missing_pods_of_a_stored_workload_are_added() {
    let stored = |object| with(object, "metadata.resourceVersion", "1");
    let owned = |object, kind, name| {
        with(
            stored(object),
            "metadata.ownerReferences",
            json!([{"kind": kind, "name": name, "controller": true}]),
        )
    };
    let running =
        |name, labels| with(object("Pod", name, json!({"nodeName": "a"})), "metadata.labels", labels);
    let job = stored(pytorch_job(json!({"Master": role(1), "Worker": role(2)})));
    let labels =
        json!({"training.kubeflow.org/replica-type": "worker", "training.kubeflow.org/replica-index": "0"});
    let worker = owned(running("x-worker-0", labels), "PyTorchJob", "x");
    assert_eq!(simulate([job.clone(), worker]).each("name"), ["x-master-0", "x-worker-1"]);
    for at_rest in [
        with(job.clone(), "spec.runPolicy.suspend", true),
        with(job, "status.conditions", json!([{"type": "Succeeded", "status": "True"}])),
        with(stored(ray_job()), "status.jobDeploymentStatus", "Complete"),
        with(stored(train_job(json!({}))), "spec.suspend", true),
    ] {
        let ran = simulate([at_rest]);
        assert_eq!((ran.status, ran.each("name").len()), (0, 0), "{}", ran.stderr);
    }
    let parent = with(stored(ray_job()), "status.rayClusterName", "c");
    let child = owned(with(ray_cluster(json!({"replicas": 1})), "metadata.name", "c"), "RayJob", "x");
    let head = owned(running("c-head-q", json!({"ray.io/node-type": "head"})), "RayCluster", "c");
    assert_eq!(simulate([parent.clone(), head.clone()]).each("name"), ["x-g-worker-0", "x-submitter-0"]);
    assert_eq!(simulate([parent, child, head]).each("name"), ["x-submitter-0", "c-g-worker-0"]);
}

#[test]
fn a_fault_names_its_field() {
    for (workload, words) in [
        (pytorch_job(json!({"Chief": role(1)})), "spec.pytorchReplicaSpecs.Chief: must be Master or Worker"),
        (pytorch_job(json!({})), "spec.pytorchReplicaSpecs: is required"),
        (pytorch_job(json!({"Worker": {"replicas": -1}})), "Worker.replicas: -1 is negative"),
        (ray_cluster(json!({"numOfHost": 2})), "did you mean numOfHosts"),
        (ray_cluster(json!({"replicas": i32::MAX, "numOfHosts": i32::MAX})), "1,000,000"),
        (custom("ray.io/v1", "RayService", json!({})), "spec.rayClusterConfig: is required"),
        (train_job(json!({"numNodes": "2"})), "spec.trainer.numNodes"),
        (runtime(json!({}), &[]), "spec.template.spec.replicatedJobs: is required"),
        (
            custom("resource.nvidia.com/v1beta1", "ComputeDomain", json!({})),
            "resourceClaimTemplate.name: is required",
        ),
    ] {
        simulate([workload]).assert_refused(&[words]);
    }
}

#[test]
fn a_compute_domain_stands_for_its_template() {
    let spec = json!({"channel": {"resourceClaimTemplate": {"name": "link"}}});
    let domain = custom("resource.nvidia.com/v1beta1", "ComputeDomain", spec);
    let class = object("DeviceClass", "compute-domain-default-channel.nvidia.com", json!({}));
    let user = object(
        "Pod",
        "p",
        json!({"resourceClaims": [{"name": "link", "resourceClaimTemplateName": "link"}]}),
    );
    let request =
        |ran: Ran| ran.each("claims")[0][0]["allocation"]["devices"]["results"][0]["request"].clone();
    assert_eq!(request(simulate([domain.clone(), class, user.clone()])), "channel");
    let made = object("ResourceClaimTemplate", "link", json!({"spec": one_gpu()}));
    assert_eq!(request(simulate([made, domain, user])), "gpu");
}
