//! Volumes and RuntimeClasses in files.

use super::{Ran, Value, claimant, cluster, json, list, node, object, pod, with};

fn simulate(objects: impl IntoIterator<Item = Value>) -> Ran {
    let [b, slice] = node("b", 4);
    let b = with(b, "metadata.labels", json!({"disk": "ssd"}));
    claimant("simulate -o json -f -", list(cluster(4).into_iter().chain([b, slice]).chain(objects)))
}

fn class(name: &str, mode: &str) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
           "provisioner": "disk.example.com", "volumeBindingMode": mode,
           "allowedTopologies": [{"matchLabelExpressions": [{"key": "disk", "values": ["ssd"]}]}]})
}

fn claim(name: &str, class: Value) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    with(object("PersistentVolumeClaim", name, spec), "apiVersion", "v1")
}

fn using(claim: &str) -> Value {
    with(pod(claim), "spec.volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]))
}

fn stateful_set(class: Value, pod: Value) -> Value {
    let spec = json!({"replicas": 2, "template": {"spec": pod["spec"]}, "volumeClaimTemplates": [claim("data", class)]});
    with(object("StatefulSet", "db", spec), "apiVersion", "apps/v1")
}

#[test]
fn a_stateful_set_gets_new_volumes_of_the_default_class_and_keeps_those_that_it_has() {
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let default = with(class("fast", "WaitForFirstConsumer"), "metadata.annotations", default);
    // The template of the claims takes the place of the pod's own volume.
    let set = stateful_set(Value::Null, using("missing"));
    let ran = simulate([default.clone(), set.clone()]);
    assert_eq!((ran.each("node"), ran.each("unchecked")), (vec![json!("b"); 2], vec![Value::Null; 2]));

    let on_a =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]}]});
    let volume = object("PersistentVolume", "old", json!({"nodeAffinity": {"required": on_a}}));
    let kept = with(claim("data-db-1", "fast".into()), "spec.volumeName", "old");
    assert_eq!(simulate([default, set, kept, with(volume, "apiVersion", "v1")]).each("node"), ["b", "a"]);
}

#[test]
fn a_claim_that_keeps_its_pod_waiting_is_named() {
    let claims = [claim("eager", "eager".into()), claim("classless", "absent".into())];
    let pods = ["eager", "classless", "missing"].map(using);
    let ran = simulate([class("eager", "Immediate")].into_iter().chain(claims).chain(pods));
    assert_eq!(ran.each("reason"), ["VolumeClaimNotBound", "VolumeClaimNotBound", "VolumeClaimNotFound"]);
    let messages = ran.each("message");
    for (message, words) in
        messages.iter().zip(["eager is not bound", "StorageClass absent", "missing does not exist"])
    {
        assert!(message.to_string().contains(words), "{message}");
    }
}

#[test]
fn what_the_files_leave_out_is_listed_as_unchecked() {
    let eager = vec![class("eager", "Immediate"), stateful_set("eager".into(), pod(""))];
    for objects in [vec![using("data")], vec![claim("data", "fast".into()), using("data")], eager] {
        let ran = simulate(objects);
        assert_eq!((ran.status, &ran.each("unchecked")[0]), (0, &json!(["spec.volumes"])));
    }
}

#[test]
fn a_slip_in_a_class_is_refused() {
    simulate([class("fast", "WaitForConsumer")]).assert_refused(&["StorageClass fast", "volumeBindingMode"]);
    simulate([with(class("fast", "Immediate"), "allowedTopology", json!([]))])
        .assert_refused(&["allowedTopology"]);
}

#[test]
fn a_runtime_class_adds_its_overhead_tolerations_and_node_selector() {
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}, "handler": "vm",
                       "overhead": {"podFixed": {"cpu": "3"}},
                       "scheduling": {"nodeSelector": {"vm": "yes"}, "tolerations": [{"key": "vm", "operator": "Exists"}]}});
    let [c, slice] = node("c", 4);
    let c = with(
        with(c, "metadata.labels.vm", "yes"),
        "spec.taints",
        json!([{"key": "vm", "effect": "NoSchedule"}]),
    );
    let single = with(pod("p"), "spec.runtimeClassName", "vm");
    let job = object("Job", "j", json!({"parallelism": 2, "template": {"spec": single["spec"]}}));
    let ran = simulate([c, slice, single.clone(), with(job, "apiVersion", "batch/v1"), class.clone()]);
    assert_eq!(ran.each("node"), [json!("c"), json!("c"), Value::Null]);

    assert!(simulate([single.clone()]).stderr.contains("RuntimeClass vm is not in the input"));
    let conflicting = with(single, "spec.nodeSelector.vm", "no");
    simulate([class, conflicting]).assert_refused(&[
        "Pod default/p",
        "spec.nodeSelector.vm",
        "RuntimeClass vm",
    ]);
}
