//! Groups that ask for their nodes through a ProvisioningRequest.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{OptIn, Sandbox, Scenario, is_gated, items, process, scenarios};
use serde_json::{Value, json};

use super::player::{NodeGroup, answer, define_requests, gets_a_node, next_request, requests, templates};
use super::{Cluster, group, in_a_rack};
use crate::commands::{assert_says, claimant};
use crate::placing::{STOCK, add_to_rack, gpu_pod, node_of, rack_of, running};
use crate::stage::is_allocated;

pub fn on_a_new_cluster() -> Vec<Scenario<Cluster>> {
    scenarios![the_crd_and_the_first_rack_come_later]
}

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        a_rack_that_cannot_grow_is_passed_over,
        a_large_group_asks_for_whole_nodes,
        a_replacement_asks_in_its_own_rack,
        only_the_short_segment_gets_nodes,
        members_to_come_are_asked_for,
        a_deleted_group_leaves_nothing,
    ]
}

pub fn with_kills() -> Vec<Scenario<Cluster>> {
    scenarios![a_new_leader_goes_on_and_release_cleans_up]
}

/// Opts the sandbox in, and gives it racks of so many nodes with one GPU, which may grow to so many.
async fn set_up(s: &Sandbox, racks: &[(&'static str, usize, usize)]) -> Result<Vec<NodeGroup>> {
    s.opt_in(OptIn::Place).await?;
    for (rack, size, _) in racks {
        for index in 0..*size {
            add_to_rack(s, rack, index, 1).await?;
        }
    }
    Ok(racks.iter().map(|&(rack, _, most)| NodeGroup { rack, most, gpus: 1 }).collect())
}

/// The rack of each pod of the group `job`, once all run.
async fn racks(s: &Sandbox, size: usize) -> Result<String> {
    let mut racks = String::new();
    for index in 0..size {
        racks += rack_of(&running(s, &format!("job{index}")).await?);
    }
    Ok(racks)
}

async fn until_nothing_is_left(s: &Sandbox) -> Result<()> {
    templates(s).until_all("the templates to go", <[Value]>::is_empty).await?;
    assert_eq!(requests(s).list().await?, [] as [Value; 0]);
    let is_stand_in = |claim: &Value| claim["metadata"]["labels"]["claimant/provisioning"].is_string();
    assert!(!s.claims().list().await?.iter().any(is_stand_in));
    Ok(())
}

/// No node has the label `rack` yet.
async fn the_crd_and_the_first_rack_come_later(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let claimant = cluster.asking.start().await?;
    let groups = set_up(s, &[("a", 0, 9)]).await?;
    s.create_all(group(s, "job", 2, &in_a_rack())).await?;
    s.waiting("job0", "InvalidGroup", &["ProvisioningRequest cannot be made", "does not serve"]).await?;
    assert_says(&claimant.get("/readyz").await?.body, &["provisioningrequests"]);
    define_requests(&cluster.plane.api).await?;
    assert_eq!(answer(s, &groups).await?.as_deref(), Some("aa"));
    assert_eq!(racks(s, 2).await?, "aa");
    Ok(())
}

async fn a_rack_that_cannot_grow_is_passed_over(s: &Sandbox, _: &Cluster) -> Result<()> {
    let groups = set_up(s, &[("a", 1, 2), ("b", 3, 3), ("c", 2, 9)]).await?;
    s.create_all(group(s, "job", 4, &in_a_rack())).await?;
    s.waiting("job0", "DevicesInUse", &["through ProvisioningRequest claimant-"]).await?;
    assert!(!s.pods().list().await?.iter().any(gets_a_node));
    assert_eq!(answer(s, &groups).await?, None);
    assert_eq!(answer(s, &groups).await?.as_deref(), Some("cc"));
    s.claims().until_all("an allocation", |claims| claims.iter().any(is_allocated)).await?;
    assert_eq!(templates(s).list().await?, [] as [Value; 0]);
    assert_eq!(racks(s, 4).await?, "cccc");
    until_nothing_is_left(s).await
}

async fn a_large_group_asks_for_whole_nodes(s: &Sandbox, _: &Cluster) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 8).await?;
    s.create(gpu_pod(s, "holder", STOCK)).await?;
    running(s, "holder").await?;
    add_to_rack(s, "a", 1, 8).await?;
    s.create_all(group(s, "job", 40, &in_a_rack())).await?;
    assert_eq!(answer(s, &[NodeGroup { rack: "a", most: 9, gpus: 8 }]).await?.as_deref(), Some("aaaa"));
    assert_eq!(racks(s, 40).await?, "a".repeat(40));
    until_nothing_is_left(s).await
}

async fn a_replacement_asks_in_its_own_rack(s: &Sandbox, _: &Cluster) -> Result<()> {
    let groups = set_up(s, &[("a", 1, 9), ("b", 2, 9)]).await?;
    let pods = group(s, "job", 2, &in_a_rack());
    s.create_all(pods.clone()).await?;
    assert_eq!(racks(s, 2).await?, "bb");
    s.nodes().patch(node_of(&running(s, "job1").await?), json!({"spec": {"unschedulable": true}})).await?;
    s.pods().delete("job1").await?;
    s.pods().until_gone("job1").await?;
    s.create(pods[1].clone()).await?;
    assert_eq!(answer(s, &groups).await?.as_deref(), Some("b"));
    assert_eq!(racks(s, 2).await?, "bb");
    Ok(())
}

async fn only_the_short_segment_gets_nodes(s: &Sandbox, _: &Cluster) -> Result<()> {
    let groups = set_up(s, &[("a", 3, 9), ("b", 1, 9), ("c", 2, 9)]).await?;
    s.create_all(group(
        s,
        "job",
        6,
        &json!({"claimant/segment-size": "3", "claimant/segment-topology": "rack"}),
    ))
    .await?;
    assert_eq!(answer(s, &groups).await?.as_deref(), Some("c"));
    assert_eq!(racks(s, 6).await?.matches('c').count(), 3);
    Ok(())
}

/// The test makes the first pod, as the StatefulSet's controller would.
async fn members_to_come_are_asked_for(s: &Sandbox, _: &Cluster) -> Result<()> {
    let groups = set_up(s, &[("a", 1, 9)]).await?;
    let metadata = json!({"labels": {"app": "job"}, "annotations": in_a_rack().with(json!({"claimant/group-size": "3"}))});
    let pod =
        gpu_pod(s, "job-0", STOCK).with(json!({"metadata": metadata, "spec": {"restartPolicy": "Always"}}));
    let template = json!({"metadata": metadata, "spec": pod["spec"]});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"app": "job"}}, "template": template});
    let set = s.create(object("apps/v1", "StatefulSet", "job").with(json!({"spec": spec}))).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "job", "uid": set["metadata"]["uid"], "controller": true});
    let labels = json!({"apps.kubernetes.io/pod-index": "0", "statefulset.kubernetes.io/pod-name": "job-0"});
    s.create(pod.with(json!({"metadata": {"ownerReferences": [owner], "labels": labels}}))).await?;
    assert_eq!(answer(s, &groups).await?.as_deref(), Some("aa"));
    running(s, "job-0").await?;
    until_nothing_is_left(s).await
}

/// The owner of the request stays, so the garbage collector has no part in this.
async fn a_deleted_group_leaves_nothing(s: &Sandbox, _: &Cluster) -> Result<()> {
    let groups = set_up(s, &[("a", 1, 1)]).await?;
    s.create_all(group(s, "job", 2, &in_a_rack())).await?;
    assert_eq!(answer(s, &groups).await?, None);
    assert_eq!(answer(s, &groups).await?, None);
    s.waiting("job0", "DevicesInUse", &["The autoscaler has no capacity"]).await?;
    let request = requests(s).list().await?.remove(0);
    let is_owner = items(&request["metadata"]["ownerReferences"])[0]["name"] == "job0";
    s.pods().delete(if is_owner { "job1" } else { "job0" }).await?;
    until_nothing_is_left(s).await
}

async fn a_new_leader_goes_on_and_release_cleans_up(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let first = cluster.asking.start().await?;
    let groups = set_up(s, &[("a", 2, 2), ("b", 1, 9)]).await?;
    let pods = group(s, "job", 3, &in_a_rack());
    s.create_all(pods.clone()).await?;
    assert_eq!(answer(s, &groups).await?, None);
    let request = next_request(s).await?;
    drop(first);

    let second = cluster.asking.start().await?;
    let granted = json!({"conditions": [{"type": "Provisioned", "status": "True"}]});
    requests(s).patch_status(name_of(&request), granted).await?;
    s.waiting("job0", "DevicesInUse", &["has granted", name_of(&request)]).await?;
    drop(second);

    // As a crash leaves it between the templates and the request.
    requests(s).delete(name_of(&request)).await?;
    let is_owner = request["metadata"]["ownerReferences"][0]["name"] == "job2";
    let lost = &pods[if is_owner { 1 } else { 2 }];
    s.pods().delete(name_of(lost)).await?;
    let third = cluster.asking.start().await?;
    until_nothing_is_left(s).await?;
    s.create(lost.clone()).await?;
    let request = next_request(s).await?;
    drop(third);

    let release = |flags| {
        process::run(claimant(&cluster.plane.kubeconfig(), &format!("release -n {}{flags}", s.name))?)
    };
    assert_says(&release(" --dry-run=server")?, &[name_of(&request)]);
    assert_eq!(requests(s).list().await?.len(), 1);
    assert_says(&release("")?, &[&format!("ProvisioningRequest {}/{} deleted", s.name, name_of(&request))]);
    assert!(!s.pods().list().await?.iter().any(is_gated));
    until_nothing_is_left(s).await
}
