//! Which Workloads are admitted, and what the others are told.

use anyhow::Result;
use claimant_e2e::objects::{With, object};
use claimant_e2e::{Sandbox, Scenario, items, scenarios};
use serde_json::{Value, json};

use super::player::{API, FLAVOR, GATE, OTHER_CHECK, WORKLOAD, has, workloads};
use super::{
    answer, gang, is_active, reference, remove, submit, until_deactivated, until_saved, until_told,
    workload_for,
};
use crate::commands::assert_says;
use crate::group_life::{Cluster, racks, set_up, until_running, until_waiting};
use crate::placing::{STOCK, gpu_pod};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        one_rack_admits_one_gang_at_a_time,
        places_are_kept_for_its_own_pods,
        another_check_may_bring_nodes,
        a_flavor_limits_the_nodes,
        a_group_follows_a_partial_admission,
        plain_pods_are_one_group,
        what_is_not_checked_is_told_so,
    ]
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

async fn pass_other_check(s: &Sandbox, name: &str) -> Result<()> {
    let pass = async || {
        let mut workload = workloads(s).get(name).await?;
        workload["status"]["admissionChecks"][0]["state"] = "Ready".into();
        workloads(s).patch(&format!("{name}/status"), workload).await.map(drop)
    };
    s.until("the other check to pass", pass).await
}

async fn one_rack_admits_one_gang_at_a_time(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2), ("b", 1)]).await?;
    submit(s, gang(s, "first", 2), 10).await?;
    until_told(s, "first", "Ready Reserved").await?;
    for (name, priority) in [("older", 0), ("urgent", 5)] {
        submit(s, gang(s, name, 2), priority).await?;
        assert_says(&answer(&until_deactivated(s, name).await?), &["Pending DevicesInUse", "rack"]);
    }
    submit(s, gang(s, "small", 1), 0).await?;
    assert_eq!(racks(&until_running(s, "small", 1).await?), ["b"]);
    assert_eq!(racks(&until_running(s, "first", 2).await?), ["a"]);
    s.event("older", "DevicesInUse").await?;

    remove(s, "first").await?;
    until_running(s, "urgent", 2).await?;
    let older = workloads(s).get("older").await?;
    assert_eq!(older["metadata"]["generation"], 2, "it was woken in vain: {older}");
    remove(s, "urgent").await?;
    until_running(s, "older", 2).await?;
    assert!(workloads(s).get("older").await?["metadata"]["annotations"]["claimant/deactivated"].is_null());
    until_saved(s, 0).await
}

async fn places_are_kept_for_its_own_pods(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2)]).await?;
    s.create(workload_for(s, gang(s, "train", 2), 0).await?.with(annotated(OTHER_CHECK, "other"))).await?;
    let workload = until_told(s, "train", "Ready Reserved").await?;
    assert_eq!(workload["status"]["admissionChecks"][0]["state"], "Pending");
    s.create(gpu_pod(s, "forged-pod", STOCK).with(annotated(WORKLOAD, "train"))).await?;
    s.create(gang(s, "train-forged", 1).with(json!({"spec": {"template": annotated(WORKLOAD, "train")}})))
        .await?;
    until_waiting(s, "forged-pod", 1, "DevicesInUse").await?;
    until_waiting(s, "train-forged", 1, "DevicesInUse").await?;
    until_saved(s, 2).await?;
    pass_other_check(s, "train").await?;
    until_running(s, "train", 2).await?;
    until_waiting(s, "", 2, "DevicesInUse").await?;
    until_running(s, "train-forged", 0).await?;
    until_saved(s, 0).await
}

async fn another_check_may_bring_nodes(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1)]).await?;
    s.create(workload_for(s, gang(s, "train", 2), 0).await?.with(annotated(OTHER_CHECK, "other"))).await?;
    until_told(s, "train", "in one rack").await?;
    submit(s, gang(s, "later", 2), 0).await?;
    until_deactivated(s, "later").await?;
    assert!(is_active(&workloads(s).get("train").await?));
    pass_other_check(s, "train").await?;
    until_deactivated(s, "train").await.map(drop)
}

async fn a_flavor_limits_the_nodes(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1), ("b", 1)]).await?;
    s.create(gpu_pod(s, "holder", STOCK).with(json!({"spec": {"nodeSelector": {"rack": "b"}}}))).await?;
    until_running(s, "holder", 1).await?;
    s.create(workload_for(s, gang(s, "train", 1), 0).await?.with(annotated(FLAVOR, &s.name))).await?;
    until_told(s, "train", "Pending NotSeenYet").await?;
    s.create(object(API, "ResourceFlavor", &s.name).with(json!({"spec": {"nodeLabels": {"rack": "b"}}})))
        .await?;
    until_deactivated(s, "train").await?;
    s.finish("holder").await?;
    until_running(s, "train", 1).await.map(drop)
}

async fn a_group_follows_a_partial_admission(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 2)]).await?;
    let mut workload = workload_for(s, gang(s, "train", 4), 0).await?;
    workload["spec"]["podSets"][0]["minCount"] = 2.into();
    s.create(workload).await?;
    until_running(s, "train", 2).await.map(drop)
}

/// Their Workload has neither their labels nor their annotations.
async fn plain_pods_are_one_group(s: &Sandbox, _: &Cluster) -> Result<()> {
    set_up(s, &[("a", 1), ("b", 1)]).await?;
    let member = json!({
        "metadata": {
            "labels": {"kueue.x-k8s.io/pod-group-name": "plain"},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2", "claimant/required-topology": "rack"},
        },
        "spec": {"schedulingGates": [{"name": GATE}]},
    });
    let mut owners = Vec::new();
    for name in ["plain-0", "plain-1"] {
        owners.push(reference("v1", "Pod", &s.create(gpu_pod(s, name, STOCK).with(member.clone())).await?));
    }
    let set = json!({"name": "role", "count": 2, "template": {"spec": gpu_pod(s, "", STOCK)["spec"]}});
    let fields = json!({"metadata": {"ownerReferences": owners}, "spec": {"active": true, "podSets": [set]}});
    s.create(object(API, "Workload", "plain").with(fields)).await?;
    until_deactivated(s, "plain").await?;
    crate::placing::add_to_rack(s, "b", 1, 1).await?;
    assert_eq!(racks(&until_running(s, "plain", 2).await?), ["b"]);
    Ok(())
}

async fn what_is_not_checked_is_told_so(s: &Sandbox, _: &Cluster) -> Result<()> {
    submit(s, gang(s, "unlabelled", 1), 0).await?;
    assert_says(&answer(&until_told(s, "unlabelled", "Ready NotChecked").await?), &["claimant/mode=place"]);
    set_up(s, &[]).await?;
    s.create(object(API, "ResourceFlavor", &s.name).with(json!({"spec": {"topologyName": "racks"}}))).await?;
    s.create(workload_for(s, gang(s, "pinned", 1), 0).await?.with(annotated(FLAVOR, &s.name))).await?;
    assert_says(&answer(&until_told(s, "pinned", "Ready NotChecked").await?), &["topologyName"]);
    for (name, field, value, words) in [
        ("faulty", "/template/spec/resourceClaims", json!(7), "spec.podSets[0].template.spec.resourceClaims"),
        ("huge", "/count", json!(1u64 << 40), "at most 4096"),
        ("half", "/count", json!(1), "only some of the pods"),
    ] {
        let mut workload = workload_for(s, gang(s, name, 2), 0).await?;
        workload["spec"]["podSets"][0].pointer_mut(field).into_iter().for_each(|old| *old = value.clone());
        workload["metadata"]["ownerReferences"] = json!([]);
        s.create(workload).await?;
        let told = workloads(s).until(name, "to be admitted", |it| has(it, "Admitted")).await?;
        assert_says(&answer(&told), &["Ready NotChecked", words]);
        assert_eq!(items(&told["status"]["admissionChecks"]).len(), 1);
    }
    Ok(())
}
