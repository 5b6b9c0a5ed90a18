//! Workloads that make their pods one after another, and groups of the size `all`.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Api, OtherWebhook, Sandbox, Scenario, condition, scenarios, text};
use serde_json::{Value, json};

use super::places::queue_up;
use super::players::kubelet::{SLOW_TO_START, mark};
use super::workloads::{annotated, in_group, job, job_set, member, plain, service};
use super::{Cluster, racks, set_up, uids, until_pods, until_running, until_waiting};
use crate::placing::{STOCK, add_to_rack, gpu_pod, node_of};
use crate::preemption::{bound_among, rivals, until_no_placeholder, until_saved};

const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        an_ordered_stateful_set_has_room_for_each_pod,
        an_ordered_stateful_set_keeps_to_its_spread,
        a_job_that_depends_on_another_has_room,
        the_followers_of_an_exclusive_job_have_room,
        all_follows_the_workload,
        all_waits_for_the_workload,
    ]
}

/// Each starts a claimant of its own.
pub fn with_other_flags() -> Vec<Scenario<Cluster>> {
    scenarios![a_reservation_lapses, the_first_pod_preempts_for_the_rest, the_first_pod_saves_up_for_the_rest]
}

fn all(s: &Sandbox) -> Value {
    annotated(member(s, 1), "claimant/group-size", "all")
}

fn ordered(replicas: usize, template: Value) -> Value {
    service("StatefulSet", replicas, template).with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}))
}

fn slow(template: Value) -> Value {
    annotated(template, SLOW_TO_START, "")
}

async fn until_bound(s: &Sandbox, prefix: &str, count: usize) -> Result<Vec<Value>> {
    until_pods(s, prefix, count, "to be bound", |pod| !node_of(pod).is_empty()).await
}

async fn scale(s: &Sandbox, plural: &str, replicas: usize) -> Result<()> {
    s.collection("apps/v1", plural).patch("serve", json!({"spec": {"replicas": replicas}})).await.map(drop)
}

async fn an_ordered_stateful_set_has_room_for_each_pod(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 3)]).await?;
    s.create(ordered(4, slow(all(s)))).await?;
    until_waiting(s, "serve", 1, "The group needs 4").await?;
    scale(s, "statefulsets", 3).await?;
    let first = until_bound(s, "serve", 1).await?;
    until_saved(s, 2).await?;
    queue_up(s).await?;
    let stock = rivals(s, 1).await?;
    for count in 1..=3 {
        let pods = until_bound(s, "serve", count).await?;
        until_saved(s, 3 - count).await?;
        mark(s, &pods[count - 1], SLOW_TO_START, false).await?;
    }
    assert!(uids(&until_running(s, "serve", 3).await?).is_superset(&uids(&first)));
    assert_eq!(bound_among(&stock).await?, 0);
    until_no_placeholder(s).await
}

async fn an_ordered_stateful_set_keeps_to_its_spread(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2), ("b", 2)]).await?;
    let selector = json!({"matchLabels": {"app": "serve"}});
    let spread = json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    let template = annotated(plain(s), "claimant/group-size", "4");
    s.create(ordered(4, template.with(json!({"spec": {"topologySpreadConstraints": [spread]}})))).await?;
    assert_eq!(racks(&until_running(s, "serve", 4).await?[..2]), ["a", "b"]);
    until_no_placeholder(s).await
}

async fn a_job_that_depends_on_another_has_room(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1), ("b", 3)]).await?;
    let mut set = job_set(s);
    let entries = &mut set["spec"]["replicatedJobs"];
    entries[0]["template"]["spec"] = job("", 1, slow(in_group(all(s), "train")))["spec"].take();
    entries[1]["template"]["spec"] = job("", 2, in_group(all(s), "train"))["spec"].take();
    entries[1]["dependsOn"] = json!([{"name": "launcher", "status": "Ready"}]);
    s.create(set).await?;
    let launcher = until_bound(s, "train", 1).await?.remove(0);
    until_saved(s, 2).await?;
    s.create(job("other", 2, member(s, 2))).await?;
    until_waiting(s, "other", 2, "DevicesInUse").await?;
    mark(s, &launcher, SLOW_TO_START, false).await?;
    assert_eq!(racks(&until_running(s, "train", 3).await?), ["b"]);
    until_no_placeholder(s).await
}

/// JobSet's webhook refuses a Job's other pods until its first is bound.
async fn hold_followers(s: &Sandbox) -> Result<OtherWebhook> {
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": s.name}});
    let entry = OtherWebhook::on("CREATE", "pods").with(json!({"namespaceSelector": here}));
    let api: Api = s.namespaced(&s.name);
    let answer = move |request: Value| {
        let api = api.clone();
        async move {
            let index =
                &request["object"]["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"];
            let pods = api.pods().list().await.unwrap_or_default();
            json!({"allowed": index == "0" || pods.iter().any(|pod| !node_of(pod).is_empty())})
        }
    };
    OtherWebhook::start(s, "Validating", entry, answer).await
}

async fn the_followers_of_an_exclusive_job_have_room(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2), ("b", 2)]).await?;
    let webhook = hold_followers(s).await?;
    let template = annotated(annotated(plain(s), "claimant/group-size", "all"), EXCLUSIVE, "rack");
    let entry = json!({"name": "workers", "template": {"spec": job("", 3, template)["spec"]}});
    let exclusive =
        json!({"metadata": {"annotations": {EXCLUSIVE: "rack"}}, "spec": {"replicatedJobs": [entry]}});
    s.create(job_set(s).with(exclusive)).await?;
    webhook.until_called(2).await?;
    until_waiting(s, "train", 1, "The group needs 3").await?;
    add_to_rack(s, "b", 2, 1).await?;
    assert_eq!(racks(&until_running(s, "train", 3).await?), ["b"]);
    until_no_placeholder(s).await?;
    webhook.remove().await
}

async fn all_follows_the_workload(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2)]).await?;
    s.create(service("Deployment", 3, all(s))).await?;
    until_waiting(s, "serve", 3, "The group needs 3").await?;
    scale(s, "deployments", 2).await?;
    until_running(s, "serve", 2).await?;
    scale(s, "deployments", 4).await?;
    until_waiting(s, "serve", 2, "DevicesInUse").await?;
    add_to_rack(s, "a", 2, 1).await?;
    until_waiting(s, "serve", 2, "has 1").await?;
    add_to_rack(s, "a", 3, 1).await?;
    until_running(s, "serve", 4).await.map(drop)
}

async fn all_waits_for_the_workload(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1)]).await?;
    // Its owner is of a kind that the garbage collector cannot look up, so the pod stays.
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Job", "name": "late", "uid": "late", "controller": true});
    let metadata = all(s)["metadata"].take().with(json!({"ownerReferences": [owner]}));
    s.create(gpu_pod(s, "early", STOCK).with(json!({"metadata": metadata}))).await?;
    s.waiting("early", "GroupIncomplete", &["Job late has not been seen yet"]).await?;
    s.create(job("late", 1, plain(s)).with(json!({"spec": {"suspend": true}}))).await?;
    until_running(s, "early", 1).await.map(drop)
}

async fn a_reservation_lapses(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.launch.start().await?;
    set_up(s, &[("a", 2)]).await?;
    s.create(ordered(2, slow(all(s)))).await?;
    let has_lapsed = |pod: &Value| text(&condition(pod)["message"]).contains("has lapsed");
    let first = until_pods(s, "serve", 1, "to be told of the lapse", has_lapsed).await?.remove(0);
    until_no_placeholder(s).await?;
    s.create(gpu_pod(s, "notebook", STOCK)).await?;
    until_running(s, "notebook", 1).await?;
    mark(s, &first, SLOW_TO_START, false).await?;
    until_waiting(s, "serve-1", 1, "has lapsed").await?;
    s.pods().delete("notebook").await?;
    assert!(uids(&until_bound(s, "serve", 2).await?).contains(text(&first["metadata"]["uid"])));
    claimant.stop().await
}

/// Fills one rack of two nodes with single pods.
async fn fill(s: &Sandbox) -> Result<Vec<Value>> {
    set_up(s, &[("a", 2)]).await?;
    s.create_all(["old-0", "old-1"].map(|name| gpu_pod(s, name, STOCK))).await?;
    until_running(s, "old", 2).await
}

async fn the_first_pod_preempts_for_the_rest(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    s.create(object("scheduling.k8s.io/v1", "PriorityClass", &s.name).with(json!({"value": 100}))).await?;
    let claimant = cluster.launch.clone().flags(["--preemption"]).start().await?;
    fill(s).await?;
    s.create(ordered(2, slow(all(s)).with(json!({"spec": {"priorityClassName": s.name}})))).await?;
    until_bound(s, "serve", 1).await?;
    until_bound(s, "old", 0).await?;
    claimant.stop().await
}

async fn the_first_pod_saves_up_for_the_rest(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.launch.clone().flags(["--save-up-after=1s"]).start().await?;
    let old = fill(s).await?;
    s.create(ordered(2, all(s))).await?;
    until_waiting(s, "serve", 1, "SavingUp").await?;
    s.finish(name_of(&old[0])).await?;
    until_saved(s, 1).await?;
    until_waiting(s, "serve-0", 1, "SavingUp").await?;
    s.finish(name_of(&old[1])).await?;
    until_running(s, "serve", 2).await?;
    until_no_placeholder(s).await?;
    claimant.stop().await
}
